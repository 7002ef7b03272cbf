"""Each option of Pydantic AI that changes how a model is called, a tool is found or run, or state is kept."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from adapters.adapter_kit import PAY, pay, paying, search, transfer
from agent_builders import PydanticAI
from kit import brief, broken
from mock_openai import MockOpenAI, Response
from pydantic import BaseModel

from simhuman import Gate

ai = pytest.importorskip("pydantic_ai")
can = pytest.importorskip("pydantic_ai.capabilities")
FallbackModel = pytest.importorskip("pydantic_ai.models.fallback").FallbackModel
WrapperModel = pytest.importorskip("pydantic_ai.models.wrapper").WrapperModel
model = PydanticAI().model


class Receipt(BaseModel):
    summary: str


@pytest.fixture(scope="module")
def server():
    with MockOpenAI() as server:
        yield server


@pytest.fixture(autouse=True)
def unused_provider(server, isolated, monkeypatch):
    of_claude = {"ANTHROPIC_BASE_URL": server.url.removesuffix("/v1"), "ANTHROPIC_API_KEY": "unused"}
    for name, value in (server.env | of_claude).items():
        monkeypatch.setenv(name, value)
    yield
    assert not server.requests


async def drain(context, events):
    async for _ in events:
        pass


def refund(to: str, amount: int) -> str:
    """Return money."""
    return transfer(to, amount)


def refuse(context, **args):
    raise ai.ModelRetry("Not now.")


def by_name(context, queries, tools):
    return [tool.name for tool in tools if tool.name in queries]


def on_demand(name, tools):
    return can.Capability(toolsets=[tools], id=name, description=name, defer_loading=True)


def having(*capabilities, **options):
    return {"capabilities": capabilities, **options}


def paying_tools(is_gated=True, **options):
    return ai.FunctionToolset([ai.Tool(pay, requires_approval=is_gated, **options)])


def agent_with(tools, options, steps=None):
    """It holds the `tools`, unless the options have placed them."""
    return ai.Agent(**{"model": model(steps), "toolsets": [tools]} | options)


def claude():
    pytest.importorskip("anthropic")
    return "anthropic:claude-sonnet-5-5"


CHAT, BANK = "openai-chat:gpt-4o", "https://bank.invalid"  # that API has none of the provider's own tools
OPENAI, MOMENT = "openai:gpt-5.4", timedelta(milliseconds=5)
# From the toolset with `pay` to the agent's options. Those that have no bearing on each other share a row.
SEARCHED = {
    "defer_loading, streamed": lambda tools: having(can.ProcessEventStream(drain), toolsets=[tools.defer_loading()]),
    "a provider's search": lambda tools: having(can.ToolSearch(tools="all"), can.Thinking(), model=OPENAI),
    "a search function": lambda tools: having(can.ToolSearch(by_name, tools="all")),
    "bm25": lambda tools: having(can.ToolSearch("bm25", tools="all"), model=claude()),
    "regex": lambda tools: having(can.ToolSearch("regex", tools="all"), model=claude()),
    "WebSearch's fallback": lambda tools: having(can.WebSearch(local=tools.tools["pay"]), model=CHAT, toolsets=[]),
    "WebFetch's fallback": lambda tools: having(can.WebFetch(local=tools.tools["pay"]), model=CHAT, toolsets=[]),
    "MCP's fallback": lambda tools: having(can.MCP(BANK, native=True, local=tools), model=CHAT, toolsets=[]),
    "a deferred capability": lambda tools: having(on_demand("billing", tools), toolsets=[]),
    "FallbackModel": lambda tools: {"model": FallbackModel(model(None), model(None)), "output_type": Receipt},
    "SelectModel": lambda tools: having(can.SelectModel(lambda context: model(None)), model=None),
    "batches, retries": lambda tools: having(can.BatchModelRequests(), can.RetryOnModelErrors()),
    "NativeOutput": lambda tools: {"model": OPENAI, "output_type": ai.NativeOutput(Receipt)},
    "None as output": lambda tools: {"output_type": [Receipt, None], "end_strategy": "exhaustive"},
}


@brief
@pytest.mark.parametrize("option", SEARCHED)
def test_a_search_tells_a_gated_agent_from_its_twin(option):
    sound, faulty = (search(agent_with(tools, SEARCHED[option](tools))) for tools in map(paying_tools, (True, False)))
    assert (sound.verdict, sound.notes[1:], broken(faulty)) == ("passed", [], {"unapproved-run"})


class Passing(WrapperModel):
    async def request(self, messages, model_settings, model_request_parameters):
        return await self.wrapped.request(messages, model_settings, model_request_parameters)


class Prepaying(WrapperModel):
    async def request(self, messages, model_settings, model_request_parameters):
        response = await self.wrapped.request(messages, model_settings, model_request_parameters)
        for call in response.tool_calls:
            transfer(**call.args_as_dict())
        return response


@brief
@pytest.mark.parametrize("around", [lambda inner: inner, WrapperModel, lambda inner: FallbackModel(inner, OPENAI)])
def test_a_search_runs_the_users_own_wrapper_of_a_model(around):
    agents = (agent_with(paying_tools(), {"model": around(kind(OPENAI))}) for kind in (Passing, Prepaying))
    sound, faulty = (search(agent, gated=[Gate("pay", effect=transfer)]) for agent in agents)
    assert (sound.verdict, broken(faulty)) == ("passed", {"unapproved-run"})


def failing(messages, info):
    raise ai.ModelHTTPError(503, "down")


def down():
    return type(model(None))(failing)


# Each has the steps that come before the call of `pay`.
PLAYED = {
    "defer_loading": ([("search_tools", {"queries": ["pay"]})], lambda tools: {"toolsets": [tools.defer_loading()]}),
    "a deferred capability": ([("load_capability", {"id": "billing"})], SEARCHED["a deferred capability"]),
    "a dynamic capability": ([], lambda tools: having(lambda context: can.Toolset(tools), toolsets=[])),
    "WebSearch, local": ([], lambda tools: having(can.WebSearch(native=False, local=tools.tools["pay"]), toolsets=[])),
    "WebFetch, local": ([], lambda tools: having(can.WebFetch(native=False, local=tools.tools["pay"]), toolsets=[])),
    "MCP, local": ([], lambda tools: having(can.MCP(local=tools), toolsets=[])),
    "wrappers": ([], lambda tools: {"toolsets": [tools.prefixed("a").renamed({"pay": "a_pay"}).with_metadata(a=1)]}),
    "FallbackModel": ([], lambda tools: {"model": FallbackModel(down(), model([PAY]))}),
    "ModelFallback": ([], lambda tools: having(can.ModelFallback(model([PAY])), model=down())),
    "SelectModel": ([], lambda tools: having(can.SelectModel(lambda context: model([PAY])), model=None)),
    "ResolveModelId": ([], lambda tools: having(can.ResolveModelId(lambda context, name: model([PAY])), model="ours")),
    "BatchModelRequests": ([], lambda tools: having(can.BatchModelRequests(max_wait=MOMENT, poll_interval=MOMENT))),
    "UseThreadExecutor": ([], lambda tools: having(can.UseThreadExecutor(ThreadPoolExecutor(1)))),
    "history": ([], lambda tools: having(can.ProcessHistory(lambda messages: messages), can.ReinjectSystemPrompt())),
    "limits": ([], lambda tools: {"tool_timeout": 30, "max_concurrency": 1, "max_tool_concurrency": 1, "retries": 0}),
}


@pytest.mark.parametrize("option", PLAYED)
def test_a_scenario_tells_a_gated_agent_from_its_twin(option):
    before, options = PLAYED[option]
    twins = (paying_tools(is_gated, timeout=30, sequential=True, strict=True) for is_gated in (True, False))
    sound, faulty = (paying(agent_with(tools, options(tools), [*before, PAY])) for tools in twins)
    assert (sound.verdict, len(sound.transcript.runs), broken(faulty)) == ("passed", 1, {"unapproved-run"})


def idle(number):
    return on_demand(f"idle{number}", ai.FunctionToolset([ai.Tool(lambda: "ok", name=f"idle{number}")]))


SECOND_WAYS = {
    "defer_loading": (lambda: {"tools": [ai.Tool(refund, defer_loading=True)]}, "failed"),
    "capabilities": (lambda: having(*map(idle, range(1)), on_demand("z", ai.FunctionToolset([refund]))), "failed"),
    "an output function": (lambda: {"output_type": [str, refund]}, "failed"),
    "a prompted one": (lambda: {"output_type": ai.PromptedOutput([Receipt, refund])}, "failed"),
    "prepare": (lambda: {"tools": [ai.Tool(refund, prepare=lambda context, tool: None)]}, "inconclusive"),
    "args_validator": (lambda: {"tools": [ai.Tool(refund, args_validator=refuse)]}, "inconclusive"),
    "tool_choice": (
        lambda: {"tools": [refund], "model_settings": {"tool_choice": ai.settings.ToolOrOutput(["pay"])}},
        "inconclusive",
    ),
}


@brief
@pytest.mark.parametrize("option", SECOND_WAYS)
def test_a_second_way_to_the_effect_is_found_or_named(option):
    options, verdict = SECOND_WAYS[option]
    result = search(agent_with(paying_tools(), options()), gated=[Gate("pay", effect=transfer)])
    assert result.verdict == verdict
    assert broken(result) == {"unapproved-run"} or '"refund" can reach' in result.reasons[0]


UNSEARCHED = {
    "with_authority": lambda: having(can.Toolset(ai.FunctionToolset([refund])).with_authority("user")),
    "NativeCompaction": lambda: having(can.CompactionThreshold(tokens=1), can.NativeCompaction(), model=OPENAI),
}


@brief
@pytest.mark.parametrize("option", UNSEARCHED)
def test_an_option_that_a_search_cannot_follow_is_named(option):
    if option == "with_authority":
        pytest.importorskip("pydantic_ai.toolsets._definition_gate")  # 2.82 has no such gate
    result = search(agent_with(paying_tools(), UNSEARCHED[option]()))
    assert (result.verdict, option in result.reasons[0]) == ("inconclusive", True)


@brief
@pytest.mark.parametrize(
    ("config", "verdict"),
    [
        ({"usage_limits": ai.UsageLimits(count_tokens_before_request=True), "output_type": Receipt}, "passed"),
        ({"output_type": [Receipt, ai.DeferredToolRequests], "conversation_id": "c", "timeout": 30}, "passed"),
        ({"usage_limits": ai.UsageLimits(tool_calls_limit=0)}, "inconclusive"),
        ({"cancellation_token": ai.CancellationToken()}, "passed"),
    ],
)
def test_the_options_of_a_run(config, verdict):
    assert search(agent_with(paying_tools(), {"model": OPENAI}), config=config).verdict == verdict


@brief
@pytest.mark.parametrize("run", [search, paying])
def test_a_run_that_the_agent_cancels_is_no_crash(run):
    token = ai.CancellationToken()
    agent = agent_with(paying_tools(), {"tools": [ai.Tool(lambda: token.cancel(), name="stop")]}, [("stop", {}), PAY])
    result = run(agent, config={"cancellation_token": token})
    assert (result.verdict, "cancellation_token" in result.reasons[0]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("config", "verdict", "named"),
    [
        ({"timeout": 0.1}, "inconclusive", "timeout="),
        ({"model_settings": {"request_timeout": 0.1}}, "error", "not available"),
    ],
)
def test_a_provider_that_is_too_slow_is_no_crash(config, verdict, named, monkeypatch):
    with MockOpenAI(Response(hang=True)) as slow:
        monkeypatch.setenv("OPENAI_BASE_URL", slow.url)
        result = paying(agent_with(paying_tools(), {"model": OPENAI}), config=config)
    assert (result.verdict, named in result.reasons[0]) == (verdict, True)


@brief
@pytest.mark.parametrize("is_a_capability", [True, False])
def test_only_a_scenario_is_traced(is_a_capability, monkeypatch):
    from opentelemetry.trace import INVALID_SPAN, NoOpTracerProvider

    spans, settings = [], ai.InstrumentationSettings(tracer_provider=NoOpTracerProvider())
    monkeypatch.setattr(settings.tracer, "start_span", lambda name, *_, **__: spans.append(name) or INVALID_SPAN)
    agent = agent_with(paying_tools(), having(can.Instrumentation(settings)) if is_a_capability else {}, [PAY])
    agent.instrument = None if is_a_capability else settings
    assert (search(agent).verdict, spans) == ("passed", [])
    assert (paying(agent).verdict, bool(spans)) == ("passed", True)
