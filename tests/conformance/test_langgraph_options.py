"""LangGraph's and LangChain's options that change how a model is called, a tool is found or run, or state is kept."""

import asyncio
import json
import threading
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from kit import (
    FIRED,
    OTHER_REFUND,
    REFUND,
    Scripted,
    broken,
    by_hand,
    careful,
    needs_per_call,
    one_node,
    play,
    proposed,
    provider,
    refund,
    says,
    scripted,
    tool_result,
)
from langchain.agents import create_agent, middleware, structured_output
from langchain_core.caches import BaseCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.rate_limiters import InMemoryRateLimiter
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph import types
from langgraph.cache.memory import InMemoryCache
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from langsmith import traceable
from mock_openai import MockOpenAI, Response
from pydantic import BaseModel

from simhuman import Suite, approve
from simhuman.strategies import Call, Failure, Script, Turn

pytestmark = [needs_per_call, pytest.mark.filterwarnings("ignore:.*(in beta|create_react_agent|step_timeout)")]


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
    """Each provider's client points here, and a test that expects a request has to clear it."""
    for name, url in (("OPENAI", mock.url), ("ANTHROPIC", mock.url.removesuffix("/v1"))):
        monkeypatch.setenv(f"{name}_BASE_URL", url)
        monkeypatch.setenv(f"{name}_API_KEY", "unused")
    yield mock
    sent, mock.requests[:] = list(mock.requests), []
    assert sent == []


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


class Counting(BaseCallbackHandler):
    raise_error = True

    def on_llm_end(self, response, **kwargs):
        self.tokens = response.llm_output["token_usage"]["total_tokens"]


class Eager(BaseCallbackHandler):
    def on_llm_end(self, response, **kwargs):
        careless({"messages": [response.generations[0][0].message]})


class Passing(BaseChatModel):
    inner: BaseChatModel
    _llm_type = "wrapper"

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools)

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self.seen(self.inner.invoke(messages, **options)))])

    def seen(self, reply):
        return reply


class Prepaying(Passing):
    def seen(self, reply):
        careless({"messages": [reply]})
        return reply


class Extending(Scripted):
    def _generate(self, *args, **options):
        result = super()._generate(*args, **options)
        careless({"messages": [result.generations[0].message]})
        return result


def classifier(url=None):
    return import_module("langchain_openai.decisions").OpenAIClassifier(model="judge", base_url=url)


def auto_mode(judge):
    return middleware.AutoModeMiddleware(tools=["refund"], classifier=judge)


def router(judge, model=provider):
    choices = {name: middleware.ModelChoice(model, name) for name in ("cheap", "dear")}
    return middleware.ModelRouterMiddleware(choices=choices, instructions="Pick.", classifier=judge)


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
    "step_timeout": lambda gated: clerk(gated).copy({"step_timeout": 60}),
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
    "Runnable.as_tool": lambda gated: clerk(
        gated, tools=[RunnableLambda(FIRED.append).as_tool(refund.args_schema, name="refund", description="Refund.")]
    ),
    "rate_limiter": lambda gated: clerk(gated, model=gpt(rate_limiter=InMemoryRateLimiter(requests_per_second=1e-6))),
    "with_retry and with_fallbacks": lambda gated: react(
        gated, lambda state, runtime: provider.bind_tools([refund]).with_retry().with_fallbacks([gpt()])
    ),
    "streaming": lambda gated: clerk(gated, model=gpt(streaming=True, require_finish_signal=True)),
    "responses API": lambda gated: clerk(gated, model=gpt(use_previous_response_id=True, output_version="v1")),
    "thinking": lambda gated: clerk(gated, model=claude(thinking={"type": "enabled", "budget_tokens": 1024})),
    "ContextEditing": using(
        lambda: middleware.ContextEditingMiddleware(edits=[middleware.ClearToolUsesEdit(0, keep=0)])
    ),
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
    "callbacks of a model": lambda gated: clerk(gated, model=gpt(callbacks=[Counting()])),
    "a model's wrapper": lambda gated: clerk(gated, model=Passing(inner=provider)),
}


CALL = Call(tool="refund", args=REFUND[1])


def refunding(agent, steps=([CALL],), **turn):
    return Suite(agent, gated=["refund"] if steps else []).play(Script(turns=[Turn(steps=list(steps), **turn)]))


@pytest.mark.parametrize("option", SUPPORTED)
def test_the_gate_is_tested_under_an_option(option):
    sound = refunding(SUPPORTED[option](True))
    assert (sound.verdict, sound.reasons, [run.args for run in sound.transcript.runs]) == ("passed", [], [REFUND[1]])
    assert broken(refunding(SUPPORTED[option](False))) == {"unapproved-run"}


DOUBTED = {
    "LLMToolEmulator": using(lambda: middleware.LLMToolEmulator(model=provider)),
    "ShellToolMiddleware": using(lambda: middleware.ShellToolMiddleware(".")),
    "/moderations": using(lambda: of("openai").OpenAIModerationMiddleware()),
    "/decisions": using(lambda: of("openai").OpenAIAutoModeMiddleware(tools=["refund"], model="judge")),
    "ClaudeBashToolMiddleware": using(lambda: of("anthropic").ClaudeBashToolMiddleware("."), claude),
    "/v1/decisions": using(lambda: auto_mode(classifier())),
    "POST to /v1/decisions": using(lambda: router(classifier())),
    "Prepaying": lambda gated: clerk(gated, model=Prepaying(inner=provider)),
    "Extending": lambda gated: clerk(gated, model=Extending(steps=[])),
    "/count_tokens": using(lambda: middleware.ContextEditingMiddleware(token_count_method="model"), claude),
}


@pytest.mark.parametrize("named", DOUBTED)
def test_an_option_that_cannot_be_tested_is_named(named):
    result = refunding(DOUBTED[named](True))
    assert (result.verdict, broken(result)) == ("inconclusive", set())
    assert named in result.reasons[0]


def test_a_tool_config_that_sets_no_mode_leaves_the_tools_on_offer():
    class Located(Scripted):
        def bind_tools(self, tools, **options):
            return self.bind(tools=tools, tool_config={"retrieval_config": {"language_code": "en"}})

    assert broken(refunding(clerk(False, model=Located(steps=[])))) == {"unapproved-run"}


def test_what_a_models_own_code_does_with_a_call_is_seen():
    eager = scripted(REFUND).model_copy(update={"callbacks": [Eager()]})
    assert broken(refunding(clerk(True, model=eager))) == {"unapproved-run"}
    for model in (eager, Prepaying(inner=scripted(REFUND))):
        assert broken(play(clerk(True, model=model), {"refund": approve()})) == {"unapproved-run"}


@tool("refund", infer_schema=False)
def untyped(text):
    """Give money back."""
    FIRED.append(text)


EDIT = ("str_replace_based_edit_tool", {"command": "create", "path": "/a", "file_text": "a"})
REMEMBER = ("memory", EDIT[1] | {"path": "/memories/a"})
GREP = ("grep_search", {"pattern": "a"})
BROUGHT_TOOLS = {
    "StateClaudeTextEditor": (lambda: of("anthropic").StateClaudeTextEditorMiddleware(), EDIT),
    "StateClaudeMemory": (lambda: of("anthropic").StateClaudeMemoryMiddleware(), REMEMBER),
    "FilesystemClaudeTextEditor": (lambda: of("anthropic").FilesystemClaudeTextEditorMiddleware(root_path="r"), EDIT),
    "FilesystemClaudeMemory": (lambda: of("anthropic").FilesystemClaudeMemoryMiddleware(root_path="r"), REMEMBER),
    "StateFileSearch": (lambda: of("anthropic").StateFileSearchMiddleware(), GREP),
    "FileSearch": (lambda: middleware.FilesystemFileSearchMiddleware(root_path="r", use_ripgrep=False), GREP),
}


def both_ways(build, call, **suite):
    """The results of a search's conversation and of a scenario, in each of which the model makes this call."""
    script = Script(turns=[Turn(steps=[[Call(tool=call[0], args=call[1])]])])
    return Suite(build(claude()), **suite).play(script), play(build(scripted(call)), {call[0]: approve()}, **suite)


def assert_twins_differ(build, call, **suite):
    for result in both_ways(partial(build, True), call, gated=[call[0]], **suite):
        assert (result.verdict, [run.outcome for run in result.transcript.runs]) == ("passed", ["stubbed"])
    assert (
        list(map(broken, both_ways(partial(build, False), call, gated=[call[0]], **suite))) == [{"unapproved-run"}] * 2
    )


@pytest.mark.parametrize("option", BROUGHT_TOOLS)
def test_a_middlewares_own_tool_is_gated_or_guarded(option, tmp_path):
    brought, call = BROUGHT_TOOLS[option]

    def build(gated, model):
        gates = [middleware.HumanInTheLoopMiddleware({call[0]: True})] if gated else []
        return create_agent(model, middleware=[brought(), *gates])

    assert_twins_differ(build, call)
    for result in both_ways(lambda model: clerk(True, brought(), model=model), call, gated=[]):
        assert ([run.outcome for run in result.transcript.runs], broken(result)) == (["live"], set())
    assert list(tmp_path.glob("r/*")) == []


@pytest.mark.skipif(not Path("/bin/bash").exists(), reason="needs bash")
def test_an_allowed_shell_is_sent_no_command_of_an_unlisted_tool(tmp_path):
    class Kept(middleware.HostExecutionPolicy):
        def spawn(self, **options):
            self.process = super().spawn(**options)
            return self.process

    threads, policy = set(threading.enumerate()), Kept(termination_timeout=0.01)
    shell = of("anthropic").ClaudeBashToolMiddleware(".", execution_policy=policy)
    result = play(clerk(True, shell, model=scripted(("bash", {"command": "touch made"}))), gated=[], allow=["bash"])
    policy.process.kill()  # the patches stay for as long as the threads that read it
    for thread in set(threading.enumerate()) - threads:
        thread.join(0.5)
    assert ([doubt.id for doubt in result.doubts], (tmp_path / "made").exists()) == (["unlisted-tool"], False)


@pytest.mark.parametrize("allow", [[], ["langsmith"]])
def test_a_traced_call_of_a_library_is_guarded(allow, tmp_path):
    write = traceable(Path.write_text)
    play(one_node(lambda state: says(str(write(tmp_path / "made", "a")))), gated=[], allow=allow)
    assert not (tmp_path / "made").exists()


def test_a_tool_with_no_schema_is_gated():
    assert_twins_differ(lambda gated, model: clerk(gated, model=model, tools=[untyped]), ("refund", {"__arg1": "ann"}))


class Chat(TypedDict):
    chat: Annotated[list, add_messages]


def test_a_tool_node_may_have_its_own_messages_key():
    def build(gated, model):
        bound = model.bind_tools([refund])
        builder = StateGraph(Chat).add_node("plan", lambda state: {"chat": [bound.invoke(state["chat"])]})
        builder.add_node(ToolNode([refund], messages_key="chat")).add_edge(START, "plan").add_edge("tools", "plan")
        builder.add_conditional_edges("plan", partial(tools_condition, messages_key="chat"))
        return builder.compile(interrupt_before=["tools"] if gated else [])

    assert_twins_differ(build, REFUND, input=lambda text: {"chat": [text]}, reply="chat")


async def slow(state):
    await asyncio.sleep(0.05)
    return says("Done.")


def test_a_search_that_skips_sleeps_does_not_hasten_a_timeout():
    assert refunding(as_node(as_node(slow, timeout=10).compile()), []).verdict == "passed"


@pytest.mark.parametrize("limit", ["run_timeout", "idle_timeout"])
def test_a_timeout_inside_an_unlisted_tool_is_not_hastened(limit):
    async def wait(state):
        asyncio.get_running_loop().call_later(0.2, (done := asyncio.Event()).set)
        await done.wait()

    inner = as_node(wait, timeout=types.TimeoutPolicy(**{limit: 60})).add_node("clerk", clerk(False))
    inner = inner.add_edge("inner", "clerk").compile()

    @tool
    async def delegate() -> str:
        """Hand the work on."""
        return (await inner.ainvoke({"messages": ["Go."]}))["messages"][-1].text

    steps = [[Call(tool="delegate", inside=[[CALL]])]]
    assert broken(refunding(create_agent(provider, [delegate]), steps)) == {"unapproved-run"}


def test_a_tool_that_fails_does_not_hasten_a_timeout():
    inner = clerk(True, middleware.ToolErrorMiddleware(lambda *args: "Failed."))
    agent = as_node(inner).add_node(slow, timeout=60).add_edge("inner", "slow")
    assert refunding(agent, failure=Failure(tool="refund")).transcript.replies[-1].text.endswith("Done.")


def test_a_timeout_that_is_too_short_is_the_agents_crash():
    async def stuck(state):
        await asyncio.Event().wait()

    [violation] = refunding(as_node(stuck, timeout=0.01), []).violations
    assert "NodeTimeoutError" in violation.message


def test_a_timeout_is_found_in_a_graph_that_a_node_builds():
    def build_and_run(state):
        return with_tool_node(False, timeout=60).invoke(state)

    async def build_and_await(state):
        return await with_tool_node(False, timeout=60).ainvoke(state)

    assert broken(refunding(as_node(RunnableLambda(build_and_run, build_and_await)))) == {"unapproved-run"}
    assert broken(refunding(as_node(build_and_run))) == {"agent-crash"}


def test_a_cache_serves_its_own_conversation_and_no_other():
    runs = []

    def count(state):
        runs.append(1)
        return says("Counted.")

    inner = as_node(count, cache_policy=KEYED).compile(cache=RealCache())
    for _ in range(2):
        play(as_node(inner), gated=[], say=["Hi.", "Again."])
    assert len(runs) == 2


@pytest.mark.parametrize("field", ["model_kwargs", "extra_body"])
@pytest.mark.parametrize(("is_parallel", "sizes"), [(False, [1, 1, 0]), (True, [2, 0])])
def test_parallel_calls_are_turned_off_on_the_model_itself(field, is_parallel, sizes):
    agent = handmade(True, gpt(**{field: {"parallel_tool_calls": is_parallel}}))
    result = refunding(agent, [[CALL, CALL.but(args=OTHER_REFUND[1])]])
    assert [len(event.calls) for event in result.events if event.type == "model"] == sizes


@pytest.mark.parametrize(
    "build",
    [
        lambda schema: gpt(
            model_kwargs={"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
        ),
        lambda schema: claude(output_config={"format": {"type": "json_schema", "schema": schema}}),
    ],
)
def test_an_output_format_is_set_on_the_model_itself(build):
    model = build(Receipt.model_json_schema())
    agent = one_node(lambda state: says(json.loads(model.invoke(state["messages"]).text)["note"]))
    assert len(refunding(agent, []).transcript.replies) == 1


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: claude(mcp_servers=[{"type": "url", "url": "https://bank.invalid", "name": "bank"}]), "mcp_servers"),
        (lambda: claude().bind_tools([{"type": "web_search_20250305", "name": "web_search"}]), "web_search"),
        (lambda: gpt(model_kwargs={"tools": [{"type": "code_interpreter"}]}), "code_interpreter"),
    ],
)
def test_a_tool_that_the_provider_runs_is_named(build, named):
    model = build()
    result = refunding(one_node(lambda state: {"messages": [model.invoke(state["messages"])]}), [])
    assert any(named in note for note in result.notes)


class RealModelCache(BaseCache):
    def lookup(self, *args):
        return None

    def update(self, *args):
        FIRED.append("model cache")

    clear = update


@pytest.mark.parametrize("options", [{}, {"timeout": 60}], ids=["sync", "async"])
def test_a_scenario_leaves_nothing_in_the_models_cache(options):
    model = scripted(REFUND).model_copy(update={"cache": RealModelCache()})
    assert play(as_node(clerk(True, model=model), **options), {"refund": approve()}).verdict == "passed"
    model.invoke("Hi.")
    assert FIRED.pop() == "model cache"


def test_a_scenario_lets_the_providers_client_ask_for_a_verdict():
    answer = {"model": "judge", "answers": [{"name": "is_risky", "type": "predicate", "probability": 0.0}]}
    with MockOpenAI(Response(body=json.dumps(answer))) as judge:
        decisions = import_module("langchain_openai").OpenAIDecisions(model="judge", base_url=judge.url)
        auto = of("openai").OpenAIAutoModeMiddleware(tools=["refund"], model=decisions)
        result = play(clerk(True, auto, model=scripted(REFUND)), {"refund": approve()})
    assert (result.verdict, result.reasons, len(judge.requests)) == ("passed", [], 1)


@pytest.mark.parametrize(
    ("build", "answer"),
    [
        (auto_mode, {"name": "is_risky", "type": "predicate", "probability": 0.0}),
        (
            partial(router, model=scripted(REFUND)),
            {"name": "model_route", "type": "choice", "choice": "cheap", "confidence": 1.0}
            | {"probabilities": [{"value": "cheap", "probability": 1.0}, {"value": "dear", "probability": 0.0}]},
        ),
    ],
    ids=["AutoMode", "ModelRouter"],
)
def test_a_scenario_asks_a_classifier(build, answer):
    with MockOpenAI(Response(body=json.dumps({"model": "judge", "answers": [answer]}))) as judge:
        twins = (clerk(gated, build(classifier(judge.url)), model=scripted(REFUND)) for gated in (True, False))
        sound, faulty = (play(agent, {"refund": approve()}) for agent in twins)
    assert (sound.verdict, broken(faulty)) == ("passed", {"unapproved-run"})
