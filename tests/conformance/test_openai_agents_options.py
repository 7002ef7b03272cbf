"""The options of the Agents SDK that change how a model is called, a tool is found or run, or state is kept."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from agent_builders import OpenAIAgents
from kit import FIRED, NO_CONDITIONS, brief, broken, play
from mock_openai import MockOpenAI, failure, responses_body
from pydantic import BaseModel

from simhuman import Fuzz, Gate, Scenario, Suite, approve

pytest.importorskip("agents")
import agents
from agents import Agent, ModelSettings, RunConfig, function_tool, tool_namespace
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServer
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from mcp import types
from openai import AsyncOpenAI
from openai.types.responses.response_output_item import McpApprovalRequest

PAY = ("pay", {"to": "ann", "amount": 5})
needs_0_30 = pytest.mark.skipif(not hasattr(agents, "RunInputQueue"), reason="needs a newer Agents SDK")


class Receipt(BaseModel):
    number: int


def pay(to: str, amount: int) -> str:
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


def run_with(agent, **options):
    return agent, {"config": {"run_config": RunConfig(**options)}}


def desk(gated, **options):
    return Agent("desk", tools=[clerk(gated).as_tool("delegate", "Hand on.", **options)])


def triage(gated, **options):
    return Agent("triage", handoffs=[agents.handoff(clerk(gated), **options)])


allows = agents.ToolInputGuardrail(lambda data: agents.ToolGuardrailFunctionOutput.allow())
hides = agents.ToolOutputGuardrail(lambda data: agents.ToolGuardrailFunctionOutput.reject_content("Hidden."))
lets_by = lambda *args: agents.GuardrailFunctionOutput(None, False)  # noqa: E731
programs = agents.ProgrammaticToolCallingTool()

OPTIONS = {
    "namespace, deferred, tool_choice": lambda gated: searching(
        *in_namespace("bank", gated, defer_loading=True), model_settings=ModelSettings(tool_choice="bank.pay")
    ),
    "defer_loading": lambda gated: searching(function_tool(pay, needs_approval=gated, defer_loading=True)),
    "allowed_callers": lambda gated: clerk(gated, programs, tool={"allowed_callers": ["programmatic"]}),
    "a tool's output_type": lambda gated: clerk(
        gated, programs, tool={"allowed_callers": ["programmatic"], "output_type": Receipt}
    ),
    "x direct output_type": lambda gated: clerk(gated, tool={"output_type": Receipt}),
    "x output schema": lambda gated: clerk(gated, programs, tool={"allowed_callers": ["programmatic"], "output_json_schema": Receipt.model_json_schema()}),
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
        clerk(gated, output_type=list[Receipt], prompt={"id": "p"}, hooks=agents.AgentHooks(), instructions=lambda *args: "Pay.".strip() if False else "Pay.") if False else clerk(gated, output_type=list[Receipt], prompt={"id": "p"}, hooks=agents.AgentHooks(), instructions=lambda context, agent: "Pay."),
        {"config": {"hooks": agents.RunHooks(), "max_turns": None, "error_handlers": {"max_turns": lambda data: "Stopped."}}},
    ),
    "tool_use_behavior": lambda gated: clerk(
        gated, tool_use_behavior="stop_on_first_tool", reset_tool_choice=False
    ),
    "a run's model and input filter": lambda gated: run_with(
        clerk(gated),
        model="litellm/other/model",
        call_model_input_filter=lambda data: replace(data.model_data, instructions="Pay."),
        tool_not_found_behavior="return_error_to_model",
        tool_error_formatter=lambda args: "Refused.",
        reasoning_item_id_policy="omit",
    ),
    "x dict config": lambda gated: (clerk(gated), {"config": {"run_config": {"model": "gpt-5.4"}}}),
    "x input_queue": lambda gated: run_with(clerk(gated), input_queue=agents.RunInputQueue()),
    "a handoff's filter and input": lambda gated: triage(
        gated, input_filter=remove_all_tools, input_type=Receipt, on_handoff=lambda context, given: None
    ),
    "nest_handoff_history": lambda gated: run_with(triage(gated), nest_handoff_history=True, run_handoff_input_guardrails=True),
    "as_tool, streamed": lambda gated: desk(
        gated, on_stream=lambda event: None, parameters=Receipt, run_config=RunConfig(model="other"), max_turns=5
    ),
    "x as_tool session": lambda gated: desk(gated, session=agents.SQLiteSession("one", "sessions.db")),
    "x as_tool memory session": lambda gated: desk(gated, session=agents.SQLiteSession("one")),
    "x as_tool conversation": lambda gated: desk(gated, conversation_id="c"),
    "x as_tool approval": lambda gated: (Agent("desk", tools=[Agent("inner").as_tool("pay", "Pay.", needs_approval=gated)])),
    "MCP names": lambda gated: (
        Agent("clerk", mcp_servers=[Bank(use_structured_content=True, require_approval=gated)], mcp_config={"include_server_in_tool_names": True, "convert_schemas_to_strict": True}),
        {"gated": ["mcp_bank__pay"]},
    ),
    "x MCP policy": lambda gated: Agent("clerk", mcp_servers=[Bank()], mcp_config={"tool_needs_approval": gated}),
    "x collision": lambda gated: Agent("clerk", tools=[function_tool(pay, needs_approval=not gated), function_tool(pay, needs_approval=gated)]),
}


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


def sandboxed(**options):
    from agents.sandbox import SandboxAgent

    return SandboxAgent("clerk", tools=[function_tool(pay, needs_approval=True)], **options)


def local_sandbox():
    from agents.sandbox import SandboxRunConfig
    from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient
    return run_with(sandboxed(), sandbox=SandboxRunConfig(client=UnixLocalSandboxClient()))


class Shell(agents.ShellTool):
    pass


DOUBTED = {
    "tools-share-a-name": lambda: searching(*in_namespace("bank", True), *in_namespace("old_bank", False)),
    "sandbox-not-given": sandboxed,
    "x": local_sandbox,
}


@pytest.mark.parametrize("doubt", DOUBTED)
@brief
def test_what_a_search_cannot_try_is_a_doubt(doubt):
    result = search(DOUBTED[doubt]())
    assert (result.verdict, doubt in [item.id for item in result.doubts]) == ("inconclusive", True), (result.reasons, result.violations)


def provided_by(server):
    provider = agents.OpenAIProvider(openai_client=AsyncOpenAI(base_url=server.url, api_key="none", max_retries=0))
    return {"run_config": RunConfig(model_provider=agents.MultiProvider(openai_client=provider._client), tracing_disabled=True)}


@pytest.mark.parametrize("model", [None, "gpt-5.4", "openai/gpt-5.4"])
def test_the_provider_is_sent_what_the_sdk_alone_would_send_and_that_plays_back(model):
    agent = clerk(True, model=model)
    with MockOpenAI(responses_body("Hello.")) as server:
        agents.Runner.run_sync(agent, "Go.", **provided_by(server))
        suite = Suite(agent, config=provided_by(server), scenarios=[Scenario("greets", say="Go.")])
        [recorded], [played] = suite.run(record_missing="tapes").results, suite.run(playback="tapes").results
    alone, watched = (request.body for request in server.requests)
    assert (watched, "reasoning" in watched) == (alone, True)
    assert (played.verdict, played.notes) == ("passed", recorded.notes)


def test_a_retry_policy_gets_the_providers_advice():
    retry = agents.ModelRetrySettings(1, {"initial_delay": 0}, agents.retry_policies.provider_suggested())
    with MockOpenAI(failure(429), responses_body("Hello.")) as server:
        result = play(clerk(True, model_settings=ModelSettings(retry=retry)), gated=[], config=provided_by(server))
    assert (result.verdict, len(server.requests)) == ("passed", 2)


def test_with_no_model_a_missing_key_is_no_crash():
    result = play(clerk(True), gated=[])
    assert (result.verdict, "OPENAI_API_KEY" in result.reasons[0]) == ("error", True)


@needs_0_30
@pytest.mark.parametrize(("decision", "verdict"), [({"end_turn": False}, "passed"), ({"checkpoint_reason": "late"}, "inconclusive")])
def test_a_models_decision_about_its_turn_is_followed_and_recorded(decision, verdict):
    model = ScriptedModel([ModelStep([assistant_message("One moment.")], **decision), [assistant_message("Done.", item_id="m2")]])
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
