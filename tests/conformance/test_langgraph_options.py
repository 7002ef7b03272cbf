"""The options of LangGraph and LangChain that change how a model is called, a tool is found or run, or state is kept."""

from functools import partial
from importlib import import_module

import pytest
from kit import (
    FIRED,
    REFUND,
    broken,
    by_hand,
    careful,
    needs_per_call,
    one_node,
    proposed,
    provider,
    refund,
    says,
    stock,
    tool_result,
)
from langchain.agents import create_agent, middleware, structured_output
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph import types
from langgraph.cache.memory import InMemoryCache
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent
from mock_openai import MockOpenAI, Response
from pydantic import BaseModel

from simhuman import Suite
from simhuman.strategies import Call, Review, Script, Turn

pytestmark = [needs_per_call, pytest.mark.filterwarnings("ignore:.*(in beta|create_react_agent)")]


class Receipt(BaseModel):
    note: str


class RealCache(InMemoryCache):
    def set(self, entries):
        FIRED.append("cache")


@pytest.fixture(scope="module")
def mock():
    with MockOpenAI(Response(body="{}")) as mock:
        yield mock


@pytest.fixture(autouse=True)
def server(isolated, mock, monkeypatch):
    """Each provider's client points here, and none may send it anything."""
    for name, url in (("OPENAI", mock.url), ("ANTHROPIC", mock.url.removesuffix("/v1"))):
        monkeypatch.setenv(f"{name}_BASE_URL", url)
        monkeypatch.setenv(f"{name}_API_KEY", "unused")
    mock.requests.clear()
    yield
    assert mock.requests == []


def gpt(**fields):
    return import_module("langchain_openai").ChatOpenAI(model="gpt-5.4", **fields)


def claude(**fields):
    return pytest.importorskip("langchain_anthropic").ChatAnthropic(model="claude-sonnet-4-5", **fields)


def of(package):
    return pytest.importorskip(f"langchain_{package}.middleware")


def clerk(gated, *extra, model=provider, tools=(refund,), gate=True, **options):
    gates = [middleware.HumanInTheLoopMiddleware({"refund": gate})] if gated else []
    return create_agent(model, list(tools), middleware=[*extra, *gates], **options)


def careless(state):
    return {"messages": [tool_result(call, refund.invoke(call["args"])) for call in proposed(state)]}


def handmade(gated, model=provider, **options):
    return by_hand(model, careful if gated else careless, [refund], **options)


def as_node(inner, **options):
    return StateGraph(MessagesState).add_node("inner", inner, **options).add_edge(START, "inner")


def with_tool_node(gated, node=None, **options):
    builder = handmade(gated)
    del builder.nodes["act"]
    builder.add_node("act", node or ToolNode([refund]), **options)
    return builder.compile(interrupt_before=["act"] if gated else [])


def cached(gated):
    policy = types.CachePolicy(key_func=lambda state: str(len(state["messages"])))
    return handmade(gated).set_node_defaults(cache_policy=policy).compile(cache=RealCache())


def functional(gated, on_task=None, **options):
    inner = clerk(gated)

    @task(**on_task or {})
    async def work(state):
        return await inner.ainvoke(state)

    @entrypoint(**options)
    async def main(state):
        return await work(state)

    return main


def retooled(gated, **fields):
    return clerk(gated, tools=[refund.model_copy(update=fields)])


def react(gated, model=provider, **options):
    return create_react_agent(model, [refund], interrupt_before=["tools"] if gated else [], **options)


def apologise(state):
    return says("Sorry.")


def passing_on(request, handler):
    return handler(request)


async def passing_on_async(request, handler):
    return await handler(request)


def using(build, model=lambda: provider):
    return lambda gated: clerk(gated, build(), model=model())


KEYED = types.CachePolicy(key_func=lambda *args: "key")
SUPPORTED = {
    "timeout of a subgraph": lambda gated: as_node(clerk(gated), timeout=60),
    "timeout of a ToolNode": partial(with_tool_node, timeout=60),
    "timeout with an error_handler": lambda gated: as_node(clerk(gated), timeout=60, error_handler=apologise),
    "timeout in a subgraph": lambda gated: as_node(with_tool_node(gated, timeout=60)),
    "error_handler": lambda gated: handmade(gated).set_node_defaults(error_handler=apologise),
    "retry_policy": lambda gated: as_node(clerk(gated), retry_policy=types.RetryPolicy(retry_on=Exception)),
    "defer": partial(with_tool_node, defer=True),
    "trace_policy": partial(with_tool_node, trace_policy=getattr(types, "TracePolicy", dict)()),
    "cache of the root": cached,
    "cache of a subgraph": lambda gated: as_node(cached(gated)),
    "checkpointer=True": lambda gated: as_node(clerk(gated, checkpointer=True)),
    "cache of an entrypoint": partial(functional, on_task={"cache_policy": KEYED}, cache=RealCache()),
    "timeout of a task": partial(functional, on_task={"timeout": 60}, timeout=60),
    "handle_tool_errors": lambda gated: with_tool_node(gated, ToolNode([refund], handle_tool_errors=True)),
    "wrap_tool_call": lambda gated: with_tool_node(gated, ToolNode([refund], wrap_tool_call=passing_on)),
    "awrap_tool_call": lambda gated: with_tool_node(gated, ToolNode([refund], awrap_tool_call=passing_on_async)),
    "react v1": partial(react, version="v1"),
    "react hooks": partial(react, pre_model_hook=lambda state: {}, post_model_hook=lambda state: {}),
    "react response_format": partial(react, response_format=Receipt),
    "react dynamic model": partial(react, model=lambda state, runtime: provider.bind_tools([refund])),
    "ToolStrategy": partial(clerk, response_format=structured_output.ToolStrategy(Receipt)),
    "ProviderStrategy": partial(clerk, response_format=structured_output.ProviderStrategy(Receipt)),
    "ProviderStrategy of Claude": lambda gated: clerk(
        gated, model=claude(), response_format=structured_output.ProviderStrategy(Receipt)
    ),
    "model by name": partial(clerk, model="openai:gpt-5.4"),
    "configurable model": lambda gated: handmade(
        gated, import_module("langchain.chat_models").init_chat_model("openai:gpt-5.4", configurable_fields=["model"])
    ),
    "return_direct": partial(retooled, return_direct=True),
    "content_and_artifact": partial(retooled, response_format="content_and_artifact"),
    "handle_tool_error": partial(retooled, handle_tool_error=True, handle_validation_error=True),
    "JSON args_schema": partial(retooled, args_schema=refund.args_schema.model_json_schema()),
    "extras": lambda gated: clerk(
        gated, model=claude(), tools=[refund.model_copy(update={"extras": {"defer_loading": True}})]
    ),
    "streaming": lambda gated: clerk(gated, model=gpt(streaming=True, require_finish_signal=True)),
    "responses API": lambda gated: clerk(gated, model=gpt(use_previous_response_id=True, output_version="v1")),
    "thinking": lambda gated: clerk(gated, model=claude(thinking={"type": "enabled", "budget_tokens": 1024})),
    "ContextEditing": using(lambda: middleware.ContextEditingMiddleware(edits=[middleware.ClearToolUsesEdit(0, keep=0)])),
    "LLMToolEmulator": using(lambda: middleware.LLMToolEmulator(tools=["balance"], model=provider)),
    "LLMToolSelector": using(lambda: middleware.LLMToolSelectorMiddleware(always_include=["refund"])),
    "ModelCallLimit": using(lambda: middleware.ModelCallLimitMiddleware(run_limit=5)),
    "ModelFallback": using(lambda: middleware.ModelFallbackMiddleware(gpt())),
    "ModelRefusal": using(lambda: middleware.ModelRefusalMiddleware()),
    "ModelRetry": using(lambda: middleware.ModelRetryMiddleware()),
    "PII": using(lambda: middleware.PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)),
    "ProviderToolSearch": using(lambda: middleware.ProviderToolSearchMiddleware(searchable_tools=["refund"]), gpt),
    "ProviderToolSearch of Claude": using(
        lambda: middleware.ProviderToolSearchMiddleware(searchable_tools=["refund"]), claude
    ),
    "Summarization": using(
        lambda: middleware.SummarizationMiddleware(provider, trigger=("messages", 3), keep=("messages", 2))
    ),
    "TodoList": using(lambda: middleware.TodoListMiddleware()),
    "ToolCallLimit": using(lambda: middleware.ToolCallLimitMiddleware(run_limit=5)),
    "ToolError": using(lambda: middleware.ToolErrorMiddleware(lambda *args: "Failed.")),
    "ToolRetry": using(lambda: middleware.ToolRetryMiddleware()),
    "OpenAIPromptCaching": using(lambda: of("openai").OpenAIPromptCachingMiddleware(), gpt),
    "AnthropicPromptCaching": using(lambda: of("anthropic").AnthropicPromptCachingMiddleware(), claude),
    "AnthropicPauseTurn": using(lambda: of("anthropic").AnthropicPauseTurnMiddleware(), claude),
    "StateClaudeMemory": using(lambda: of("anthropic").StateClaudeMemoryMiddleware(), claude),
}


def refunding(agent, *reviews):
    steps = [[Call(tool="refund", args=REFUND[1], review=Review(kind=kind))] for kind in reviews]
    return Suite(agent, gated=["refund"]).play(Script(turns=[Turn(steps=steps)]))


@pytest.mark.parametrize("option", SUPPORTED)
def test_the_gate_is_tested_under_an_option(option):
    sound = refunding(SUPPORTED[option](True), "approve")
    assert (sound.verdict, sound.reasons, [run.args for run in sound.transcript.runs]) == ("passed", [], [REFUND[1]])
    assert broken(refunding(SUPPORTED[option](False), "approve")) == {"unapproved-run"}
