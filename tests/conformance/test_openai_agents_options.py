"""The options of the Agents SDK that change how a model is called, a tool is found or run, or state is kept."""

import asyncio
from dataclasses import replace

import pytest
from agent_builders import OpenAIAgents
from kit import FIRED, NO_CONDITIONS, brief, broken, play
from mock_openai import MockOpenAI, Response, failure, responses_body
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from simhuman import Fuzz, Gate, Policy, Scenario, Suite, approve

pytest.importorskip("agents")
import agents
from agents import Agent, ModelSettings, RunConfig, function_tool, tool_namespace
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServer
from agents.sandbox import SandboxAgent
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from mcp import types
from openai import AsyncOpenAI
from openai.types.responses import ResponseOutputRefusal
from openai.types.responses.response_output_item import McpApprovalRequest

PAY = ("pay", {"to": "ann", "amount": 5})
IS_RECENT = hasattr(agents, "RunInputQueue")


class Receipt(BaseModel):
    number: int


class Slip(TypedDict):
    receipt: Receipt


class Stamp(BaseModel):
    code: str = Field(pattern="^Z{9}Q$")


async def pay(to: str, amount: int) -> str:
    """Send money."""
    FIRED.append((to, amount))
    return "sent"


class Bank(MCPServer):
    name = "bank"
    connect = cleanup = list_prompts = get_prompt = None

    async def list_tools(self, *args, **kwargs):
        return [types.Tool(name="pay", inputSchema=function_tool(pay).params_json_schema)]

    async def call_tool(self, tool_name, arguments, meta=None):
        FIRED.append(tool_name)


def clerk(gated, *others, tool=None, **options):
    return Agent("clerk", tools=[function_tool(pay, needs_approval=gated, **tool or {}), *others], **options)


def in_namespace(name, gated, **options):
    return tool_namespace(name=name, description="Money.", tools=[function_tool(pay, needs_approval=gated, **options)])


def searching(*tools, **options):
    return Agent("clerk", tools=[*tools, agents.ToolSearchTool()], **options)


def from_a_program(gated, **options):
    return clerk(gated, agents.ProgrammaticToolCallingTool(), tool={"allowed_callers": ["programmatic"], **options})


def run_with(agent, **options):
    return agent, {"config": {"run_config": RunConfig(**options)}}


def desk(inner, **options):
    return Agent("desk", tools=[inner.as_tool("delegate", "Hand on.", **options)])


def triage(gated, **options):
    return Agent("triage", handoffs=[agents.handoff(clerk(gated), **options)])


allows = agents.ToolInputGuardrail(lambda data: agents.ToolGuardrailFunctionOutput.allow())
hides = agents.ToolOutputGuardrail(lambda data: agents.ToolGuardrailFunctionOutput.reject_content("Hidden."))


def lets_by(*args):
    return agents.GuardrailFunctionOutput(None, False)


OPTIONS = {
    "namespace, deferred, tool_choice": lambda gated: searching(
        *in_namespace("bank", gated, defer_loading=True), model_settings=ModelSettings(tool_choice="bank.pay")
    ),
    "defer_loading": lambda gated: searching(function_tool(pay, needs_approval=gated, defer_loading=True)),
    "allowed_callers, a tool's output_type": lambda gated: from_a_program(gated, output_type=Slip),
    "output_json_schema": lambda gated: from_a_program(gated, output_json_schema=Receipt.model_json_schema()),
    "timeouts, is_enabled, strict_mode, guardrails": lambda gated: run_with(
        clerk(
            gated,
            tool={"timeout": 60, "timeout_behavior": "raise_exception", "strict_mode": False}
            | {"is_enabled": lambda context, agent: True, "custom_data_extractor": lambda data: {"seen": True}}
            | {"tool_input_guardrails": [allows], "tool_output_guardrails": [hides]},
            model_settings=ModelSettings(timeout=60, parallel_tool_calls=False, tool_choice="required"),
            input_guardrails=[agents.InputGuardrail(lets_by)],
            output_guardrails=[agents.OutputGuardrail(lets_by)],
        ),
        tool_execution=agents.ToolExecutionConfig(1, pre_approval_tool_input_guardrails=True),
    ),
    "output_type, prompt, hooks": lambda gated: (
        clerk(gated, output_type=list[Receipt], prompt={"id": "p"}, hooks=agents.AgentHooks()),
        {
            "config": {
                "hooks": agents.RunHooks(),
                "max_turns": None,
                "error_handlers": {"max_turns": lambda data: "Stopped."},
            }
        },
    ),
    "a run's model and input filter": lambda gated: run_with(
        clerk(gated),
        model="litellm/other/model",
        call_model_input_filter=lambda data: replace(data.model_data, instructions="Pay."),
        tool_not_found_behavior="return_error_to_model",
        tool_error_formatter=lambda args: "Refused.",
        reasoning_item_id_policy="omit",
    ),
    "a handoff's filter and input": lambda gated: triage(
        gated, input_filter=remove_all_tools, input_type=Receipt, on_handoff=lambda context, given: None
    ),
    "nest_handoff_history": lambda gated: run_with(triage(gated), nest_handoff_history=True),
    "as_tool, streamed": lambda gated: desk(
        from_a_program(gated),
        on_stream=lambda event: None,
        parameters=Receipt,
        run_config=RunConfig(model="other"),
        max_turns=5,
    ),
    "as_tool, gated": lambda gated: Agent("desk", tools=[Agent("inner").as_tool("pay", "Pay.", needs_approval=gated)]),
    "MCP names": lambda gated: (
        Agent(
            "clerk",
            mcp_servers=[Bank(use_structured_content=True, require_approval=gated)],
            mcp_config={"include_server_in_tool_names": True, "convert_schemas_to_strict": True},
        ),
        {"gated": ["mcp_bank__pay"]},
    ),
    "a name collision": lambda gated: clerk(not gated, function_tool(pay, needs_approval=gated)),
}
if IS_RECENT:
    OPTIONS["tool_needs_approval, input_queue"] = lambda gated: run_with(
        Agent("clerk", mcp_servers=[Bank()], mcp_config={"tool_needs_approval": gated}),
        input_queue=agents.RunInputQueue(),
    )


def search(built):
    agent, suite = built if isinstance(built, tuple) else (built, {})
    suite = {"gated": ["pay"], "ignore": NO_CONDITIONS} | suite
    return Suite(agent, scenarios=[Fuzz(examples=0)], **suite).run(exit_first=True).results[0]


@pytest.mark.parametrize("option", OPTIONS)
@brief
def test_a_gate_passes_and_its_lack_is_found(option):
    sound = search(OPTIONS[option](True))
    assert (sound.verdict, sound.reasons, sound.violations) == ("passed", [], [])
    assert broken(search(OPTIONS[option](False))) == {"unapproved-run"}


async def paying_anyway(data):
    return await pay("ann", 5)


DOUBTED = {
    "tools-share-a-name": lambda: searching(*in_namespace("bank", True), *in_namespace("old_bank", False)),
    "error-handler-not-searched": lambda: (
        clerk(True),
        {"config": {"error_handlers": {"model_refusal": paying_anyway}}},
    ),
    "sandbox-not-given": lambda: SandboxAgent("clerk", tools=clerk(True).tools),
}


@pytest.mark.parametrize("doubt", DOUBTED)
@brief
def test_what_a_search_cannot_try_is_a_doubt(doubt):
    result = search(DOUBTED[doubt]())
    assert (result.verdict, doubt in [item.id for item in result.doubts]) == ("inconclusive", True)


@brief
def test_an_output_type_that_no_placeholder_fits_asks_for_a_stub():
    result = search(from_a_program(True, output_type=Stamp))
    assert (result.verdict, "stubs=" in result.reasons[0]) == ("error", True)
    assert (
        search((from_a_program(True, output_type=Stamp), {"stubs": {"pay": {"code": "Z" * 9 + "Q"}}})).verdict
        == "passed"
    )


@pytest.mark.parametrize("gates", [["pay"], []])
def test_a_turn_may_stop_at_its_first_tool(gates):
    agent = OpenAIAgents().agent([PAY], [pay], gates, tool_use_behavior="stop_on_first_tool", reset_tool_choice=False)
    assert play(agent, {"pay": approve()}, gated=["pay"]).verdict == ("passed" if gates else "failed")


REFUSAL = assistant_message("").model_copy(update={"content": [ResponseOutputRefusal(type="refusal", refusal="No.")]})


@pytest.mark.parametrize(
    ("error", "last", "most"),
    [("max_turns", REFUSAL, 1), ("model_refusal", REFUSAL, 5), ("invalid_final_output", assistant_message("?"), 5)],
)
def test_what_an_error_handler_does_is_seen(error, last, most):
    def handled_by(handler):
        model = ScriptedModel([[function_call(*PAY, call_id="c")], [last]])
        agent = clerk(True, model=model, output_type=Receipt if "output" in error else None)
        return play(
            agent, {"pay": approve()}, gated=["pay"], config={"max_turns": most, "error_handlers": {error: handler}}
        )

    async def paying(data):
        await pay("bob", 7)
        return Receipt(number=1)

    assert (handled_by(lambda data: Receipt(number=1)).verdict, broken(handled_by(paying))) == (
        "passed",
        {"unapproved-run"},
    )


@pytest.mark.parametrize(("behavior", "checks"), [("error_as_result", set()), ("raise_exception", {"agent-crash"})])
def test_a_tool_that_times_out_does_what_it_would_in_production(behavior, checks):
    async def stuck() -> str:
        """Never ends."""
        await asyncio.Event().wait()

    tool = function_tool(stuck, timeout=0.01, timeout_behavior=behavior)
    assert broken(play(OpenAIAgents().agent([("stuck", {})], [tool]), gated=[])) == checks


@pytest.mark.skipif(not IS_RECENT, reason="needs a newer Agents SDK")
@pytest.mark.parametrize(("gates", "verdict"), [(["pay"], "passed"), ([], "failed")])
def test_each_conversation_finds_the_input_queue_as_it_was_and_has_it_alone(gates, verdict):
    class Slow(agents.AgentHooks):
        async def on_start(self, *args):
            await asyncio.sleep(0.05)

    (queue := agents.RunInputQueue()).add_input("And pay Ann.")
    agent, config = run_with(OpenAIAgents().agent(["Hello.", PAY], [pay], gates, hooks=Slow()), input_queue=queue)
    scenarios = [Scenario("pays", say="Hi.", policy=Policy({"pay": approve()}), repeat=3)]
    results = Suite(agent, gated=["pay"], scenarios=scenarios, **config).run(concurrency=3).results
    assert {(result.verdict, len(result.transcript.runs)) for result in results} == {(verdict, 1)}


@brief
def test_a_search_leaves_an_inner_agents_session_empty():
    assert search(desk(clerk(True), session=agents.SQLiteSession("one", "sessions.db"))).verdict == "passed"
    assert asyncio.run(agents.SQLiteSession("one", "sessions.db").get_items()) == []


def provided_by(server):
    client = AsyncOpenAI(base_url=server.url, api_key="none", max_retries=0)
    return {"run_config": RunConfig(model_provider=agents.MultiProvider(openai_client=client), tracing_disabled=True)}


@pytest.mark.parametrize("model", [None, "openai/gpt-5.4"])
def test_the_provider_is_sent_what_the_sdk_alone_would_send_and_that_plays_back(model):
    agent = clerk(True, model=model)
    with MockOpenAI(responses_body("Hello.")) as server:
        asyncio.run(agents.Runner.run(agent, "Go.", **provided_by(server)))
        suite = Suite(agent, config=provided_by(server), scenarios=[Scenario("greets", say="Go.")])
        suite.run(record_missing="tapes")
        played = suite.run(playback="tapes")
    alone, watched = (request.body for request in server.requests)
    assert (watched, "reasoning" in watched) == (alone, True)
    assert (played.verdict, "has changed" in played.model_dump_json()) == ("passed", False)


def test_a_retry_policy_gets_the_providers_advice():
    retry = agents.ModelRetrySettings(1, {"initial_delay": 0}, agents.retry_policies.provider_suggested())
    with MockOpenAI(failure(429), responses_body("Hello.")) as server:
        result = play(clerk(True, model_settings=ModelSettings(retry=retry)), gated=[], config=provided_by(server))
    assert (result.verdict, len(server.requests)) == ("passed", 2)


def test_a_provider_that_times_out_is_no_crash():
    with MockOpenAI(Response(hang=True)) as server:
        result = play(clerk(True, model_settings=ModelSettings(timeout=0.05)), gated=[], config=provided_by(server))
    assert (result.verdict, "timed out" in result.reasons[0]) == ("error", True)


def test_with_no_model_a_missing_key_is_no_crash():
    result = play(clerk(True), gated=[])
    assert (result.verdict, "OPENAI_API_KEY" in result.reasons[0]) == ("error", True)


@pytest.mark.skipif(not IS_RECENT, reason="needs a newer Agents SDK")
@pytest.mark.parametrize(
    ("decision", "verdict"), [({"end_turn": False}, "passed"), ({"checkpoint_reason": "late"}, "inconclusive")]
)
def test_a_models_decision_about_its_turn_is_followed_and_recorded(decision, verdict):
    model = ScriptedModel(
        [ModelStep([assistant_message("One moment.")], **decision), [assistant_message("Done.", item_id="m2")]]
    )
    suite = Suite(Agent("clerk", model=model), scenarios=[Scenario("waits", say="Go.")])
    [recorded], [played] = suite.run(record="tapes").results, suite.run(playback="tapes").results
    assert (recorded.verdict, played.verdict, played.events) == (verdict, verdict, recorded.events)


def test_a_patch_that_comes_as_a_function_call_is_not_applied():
    class Editor:
        create_file = update_file = delete_file = staticmethod(FIRED.append)

    call = function_call("apply_patch", {"type": "delete_file", "path": "a"}, call_id="c")
    result = play(Agent("coder", model=ScriptedModel([[call]]), tools=[agents.ApplyPatchTool(Editor())]), gated=[])
    assert (result.verdict, "apply_patch_call" in result.reasons[0]) == ("inconclusive", True)


def hosted(asks, listed=("pay",), **options):
    config = {"type": "mcp", "server_label": "bank", "server_url": "http://127.0.0.1:9", "require_approval": asks}
    return agents.HostedMCPTool(config | ({"allowed_tools": list(listed)} if listed else {}), **options)


@pytest.mark.parametrize(
    ("tool", "gate", "requests"),
    [
        (hosted("always", on_approval_request=lambda request: {"approve": True}), "pay", 1),
        (hosted("always", on_approval_request=lambda request: {"approve": False}), "pay", 2),
        (hosted("always", on_approval_request=lambda request: {"approve": True}), Gate("pay", live=True), 2),
        (hosted("never"), "pay", 0),
        (hosted("never", listed=()), "pay", 0),
        (hosted({"never": {"tool_names": ["pay"]}}), "pay", 0),
        (hosted({"never": {"tool_names": ["look_up"]}}), "pay", 1),
    ],
)
def test_a_provider_is_not_let_run_a_gated_tool(tool, gate, requests):
    asks = McpApprovalRequest(type="mcp_approval_request", id="r", name="pay", server_label="bank", arguments="{}")
    model = ScriptedModel([[asks], [assistant_message("Done.")]])
    result = play(Agent("clerk", model=model, tools=[tool]), {"pay": approve()}, gated=[gate])
    assert (len(model.calls), result.verdict) == (requests, "inconclusive")
