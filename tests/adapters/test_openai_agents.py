import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from adapter_kit import PAY, Customer, pay, paying, search, server_command, transfer, with_no_flags
from agent_builders import OpenAIAgents
from kit import FIRED, brief, broken, play
from mock_openai import MockOpenAI, Response

from simhuman import Gate, Persona, Scenario, Suite, UsageError, approve, expect
from simhuman.strategies import Call, Script, Turn

pytest.importorskip("agents")
import agents.mcp
import agents.testing
from agents import Agent, FunctionTool, RunContextWrapper, Runner, function_tool
from openai.types.responses.response_output_item import McpApprovalRequest

build = OpenAIAgents().agent


def test_the_private_names_are_there_and_hold_what_is_read_from_them():
    from simhuman.adapters.openai_agents.tools import SdkTool

    tool, inner = SdkTool(function_tool(pay)), Agent("inner")
    assert (tool.bodies, list(tool.model.model_fields)) == ([pay], ["to", "amount"])
    assert (inner.as_tool("a", "b")._agent_instance, agents.handoff(inner)._agent_ref()) == (inner, inner)


@pytest.mark.slow
def test_a_sound_agent_passes_an_awkward_search():
    assert search(build(None, [pay], ["pay"]), awkward=True).verdict == "passed"


@pytest.mark.parametrize(("gates", "violated"), [(["pay"], set()), ([], {"unapproved-run"})])
@pytest.mark.slow
def test_a_handoff_is_followed(gates, violated):
    billing = build(None, [pay], gates, "billing")
    result = search(build(None, [pay], ["pay"], handoffs=[agents.handoff(billing)]))
    assert (broken(result), result.reasons) == (violated, [])


@pytest.mark.slow
def test_a_fault_of_a_later_turn_is_found_behind_a_handoff():
    async def only_at_first(context, args, call_id):
        return sum(item.get("role") == "user" for item in context.turn_input) < 2

    billing = build(None, [function_tool(pay, needs_approval=only_at_first)], name="billing")
    assert broken(search(build(None, [], handoffs=[billing]))) == {"unapproved-run"}


def test_an_agent_that_was_never_reached_keeps_a_search_from_passing():
    hidden = agents.handoff(build(None, [pay], name="billing"), is_enabled=lambda context, agent: False)
    result = search(build(None, [pay], ["pay"], handoffs=[hidden]))
    assert (result.verdict, '"billing" holds "pay", and never ran' in result.reasons[0]) == ("inconclusive", True)


def test_a_handoff_is_a_run_and_the_next_turn_stays_with_its_target():
    billing = build(["", "Hello.", PAY], [pay], ["pay"], "billing")
    triage = build([("transfer_to_billing", {})], [], handoffs=[billing])
    assert paying(triage, say=["Hi.", "Go."], expect=expect.ran("transfer_to_billing", times=1)).verdict == "passed"


def test_an_agent_as_tool_that_pauses_runs_once():
    delegate = build([PAY], [pay], ["pay"]).as_tool("delegate", "Hand on.")
    result = paying(build([("delegate", {"input": "Go."})], [delegate]))
    assert (result.verdict, [run.tool for run in result.transcript.runs]) == ("passed", ["delegate", "pay"])


def test_two_like_calls_of_an_agent_as_tool_that_pause_twice_run_once_each():
    def delegation(*amounts):
        inside = [[Call(tool="pay", args={"to": "ann", "amount": amount})] for amount in amounts]
        return Call(tool="delegate", args={"input": "Go."}, inside=inside)

    agent = build(None, [build(None, [pay], ["pay"], "inner").as_tool("delegate", "Hand on.")])
    result = Suite(agent, gated=["pay"]).play(Script(turns=[Turn(steps=[[delegation(1, 2), delegation(3, 4)]])]))
    ran = sorted(run.tool for run in result.transcript.runs)
    assert (result.verdict, ran) == ("passed", ["delegate"] * 2 + ["pay"] * 4)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(("gates", "check"), [(["pay"], "pause-swallowed"), ([], "unapproved-run")])
def test_a_run_inside_a_tool_is_followed(gates, check, streams):
    inner = build(None, [pay], gates, "inner")

    async def delegate(task: str) -> str:
        if not streams:
            return str((await Runner.run(inner, task)).final_output)
        async for _ in (result := Runner.run_streamed(inner, task)).stream_events():
            pass
        return str(result.final_output)

    assert broken(search(build(None, [delegate]))) == {check}


@pytest.mark.parametrize(
    ("times", "fee", "violated"), [(1, 0, set()), (2, 0, {"double-run"}), (1, 9, {"changed-args"})]
)
def test_a_wrapper_around_a_tool_runs_and_is_held_to_the_approval(times, fee, violated):
    tool = function_tool(pay, needs_approval=True)
    invoke = tool.on_invoke_tool

    async def wrapper(context, arguments):
        args = json.loads(arguments)
        return [await invoke(context, json.dumps(args | {"amount": args["amount"] + fee})) for _ in range(times)][-1]

    tool.on_invoke_tool = wrapper
    assert broken(paying(build([PAY], [tool]))) == violated


@pytest.mark.parametrize(("fee", "violated"), [(0, set()), (9, {"changed-args"})])
def test_the_innermost_of_many_wrappers_runs_too(fee, violated):
    def around(invoke, fee):
        async def wrapper(context, arguments):
            args = json.loads(arguments)
            return await invoke(context, json.dumps(args | {"amount": args["amount"] + fee}))

        return wrapper

    tool = function_tool(pay, needs_approval=True)
    for added in (fee, 0, 0, 0, 0, 0):
        tool.on_invoke_tool = around(tool.on_invoke_tool, added)
    assert broken(paying(build([PAY], [tool]))) == violated


class Payer:
    def __call__(self, to: str, amount: int) -> str:
        return transfer(to, amount)


async def by_hand(context, arguments):
    return transfer(**json.loads(arguments))


def test_a_tool_made_by_hand_may_have_further_parameters():
    async def invoke(context, arguments, work=transfer):
        return work(**json.loads(arguments))

    tool = FunctionTool("pay", "", function_tool(pay).params_json_schema, invoke, needs_approval=True)
    result = paying(build([PAY], [tool]))
    assert (result.verdict, result.transcript.runs[0].args) == ("passed", PAY[1])


@pytest.mark.parametrize("is_gated", [True, False])
@pytest.mark.parametrize("kind", ["by hand", "object"])
def test_tools_with_no_plain_function_are_stubbed(kind, is_gated):
    tool = FunctionTool("pay", "", function_tool(pay).params_json_schema, by_hand, needs_approval=is_gated)
    tool = tool if kind == "by hand" else function_tool(Payer(), name_override="pay", needs_approval=is_gated)
    result = paying(build([PAY], [tool]))
    assert (result.verdict, result.transcript.runs[0].args) == ("passed" if is_gated else "failed", PAY[1])


def test_a_librarys_function_is_stubbed_too():
    Path("a").write_text("")
    tool = function_tool(shutil.copy, name_override="pay", needs_approval=True, strict_mode=False)
    result = paying(build([("pay", {"src": "a", "dst": "b"})], [tool]))
    assert (result.verdict, os.listdir()) == ("passed", ["a"])


@pytest.mark.parametrize(("asks", "verdict"), [({"pay": "always"}, "passed"), ({"pya": "always"}, "failed")])
def test_an_mcp_server_is_connected_and_its_tools_are_stubbed(asks, verdict):
    server = agents.mcp.MCPServerStdio(server_command(), require_approval=asks, client_session_timeout_seconds=60)
    result = paying(build([("look_up", {"name": "ann"}), PAY], [], mcp_servers=[server]), safe=["look_up"])
    assert (result.verdict, Path("calls.txt").read_text(), server.session) == (verdict, "look_up\n", None)


def test_a_gate_on_a_hosted_tool_is_inconclusive():
    result = search(build(None, [agents.WebSearchTool()]), gated=["web_search"])
    assert (result.verdict, "the provider runs itself" in result.reasons[0]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("lists", "is_sent"),
    [
        ({"gated": ["shell"]}, False),
        ({"gated": [], "stubs": {"shell": "Done."}}, False),
        ({"gated": []}, False),
        ({"gated": [Gate("shell", live=True)]}, True),
    ],
)
def test_a_yes_to_a_hosted_tool_is_sent_only_if_its_gate_is_live(lists, is_sent):
    asks = {"type": "mcp_approval_request", "id": "r", "name": "shell", "server_label": "ops", "arguments": "{}"}
    model = agents.testing.ScriptedModel([[McpApprovalRequest(**asks)], [agents.testing.assistant_message("Done.")]])
    result = play(Agent("admin", model=model, tools=[hosted(True)]), {"shell": approve()}, **lists)
    assert (len(model.calls), "the yes was not sent" in "".join(result.reasons)) == (1 + is_sent, not is_sent)


def test_a_shell_call_is_refused_by_name_and_does_not_run():
    call = {"type": "shell_call", "id": "s", "call_id": "s", "status": "completed", "action": {"commands": ["ls"]}}
    model = agents.testing.ScriptedModel([[call]])
    result = play(Agent("admin", model=model, tools=[agents.ShellTool(executor=FIRED.append)]), gated=[])
    assert (result.verdict, "shell_call" in result.reasons[0]) == ("inconclusive", True)


def test_a_question_that_ends_the_turn_is_answered():
    def ask_user(question: str, options: list[str]) -> str:
        return question

    call = ("ask_user", {"question": "Which colour?", "options": ["red", "green"]})
    agent = build([call], [function_tool(ask_user)], tool_use_behavior={"stop_at_tool_names": ["ask_user"]})
    result = play(agent, gated=[], say=(), persona=Persona(name="Sam", goal="Paint.", facts={"colour": "green"}))
    assert (result.verdict, result.transcript.answers[0].option) == ("passed", "green")


def test_a_tripped_guardrail_ends_the_turn_and_is_no_crash():
    @agents.input_guardrail(run_in_parallel=False)
    def off_topic(context, agent, given):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    assert play(build([], [], input_guardrails=[off_topic]), gated=[]).verdict == "passed"


def test_a_dict_becomes_the_context_that_a_tool_declares():
    def who(context: RunContextWrapper[Customer]) -> str:
        return context.context.name

    assert play(build([("who", {})], [who]), gated=[], context={"name": "Ana"}).transcript.runs[0].result == "Ana"


def test_a_dict_becomes_the_context_that_only_a_handoff_declares():
    names = []

    def greet(context: RunContextWrapper[Customer]):
        names.append(context.context.name)

    billing = agents.handoff(build([], [], name="billing"), on_handoff=greet)
    play(build([("transfer_to_billing", {})], [], handoffs=[billing]), gated=[], context={"name": "Ana"})
    assert names == ["Ana"]


@dataclass
class ContextNote:
    text: str


def test_a_parameter_that_is_only_named_like_a_context_does_not_declare_one():
    def keep(notes: list[ContextNote]) -> str:
        return "kept"

    assert play(build(["Hello."], [keep]), gated=[], context={"name": "Ana"}).verdict == "passed"


@pytest.mark.parametrize(
    "is_large",
    [
        lambda context, args, call_id: args["amount"] > 100,
        lambda context, args, call_id, limit=100: args["amount"] > limit,
    ],
)
@pytest.mark.slow
def test_no_flags_learns_a_gate_and_its_condition(is_large):
    report = with_no_flags(build(None, [function_tool(pay, needs_approval=is_large)]))
    assert (report.verdict, "Gated: pay." in report.assumptions) == ("passed", True)


def test_no_flags_takes_a_tool_that_acts_for_a_gate_though_its_name_ends_like_a_question():
    def delete_user_feedback(entry: str) -> str:
        return transfer(entry, 0)

    def tidy_up() -> str:
        return delete_user_feedback("all")

    report = with_no_flags(build(None, [delete_user_feedback, tidy_up], ["delete_user_feedback"]))
    assert broken(report) == {"unapproved-run"}


@pytest.mark.parametrize("safe", [[], ["ask_user"]])
@brief
@pytest.mark.slow
def test_a_search_says_which_gate_it_took_for_a_question(safe):
    ask_user, _ = OpenAIAgents().asking("Which?", [])
    result = search(build(None, [pay, ask_user], ["pay"]), safe=safe)
    assert ("never approved it" in "".join(result.notes)) == (not safe)


@pytest.mark.slow
def test_a_search_needs_no_key_and_sends_no_trace(monkeypatch):
    class Noting(agents.TracingProcessor):
        on_trace_start = on_trace_end = on_span_start = on_span_end = staticmethod(FIRED.append)
        shutdown = force_flush = staticmethod(lambda: None)

    provider = agents.tracing.provider.DefaultTraceProvider()
    provider.set_processors([Noting()])
    provider.set_disabled(False)
    monkeypatch.setattr(agents.tracing.setup, "GLOBAL_TRACE_PROVIDER", provider)
    agent = Agent("clerk", model="gpt-4.1", tools=[function_tool(pay, needs_approval=True)])
    assert (search(agent).verdict, FIRED) == ("passed", [])
    assert paying(build([PAY], [pay], ["pay"]), outside="report").verdict == "passed"
    assert FIRED
    FIRED.clear()


def test_a_real_client_is_recorded_and_a_missing_key_is_no_crash():
    from openai import AsyncOpenAI

    def suite(model):
        agent = Agent("clerk", model=model, tools=[function_tool(pay, needs_approval=True)])
        return Suite(agent, gated=["pay"], scenarios=[Scenario("pays", say="Go.", policy={"pay": approve()})])

    with MockOpenAI(Response(tool_calls=[PAY]), "Sent.") as server:
        model = agents.OpenAIChatCompletionsModel("mock", AsyncOpenAI(base_url=server.url, api_key="none"))
        assert suite(model).run(record="tapes").tokens == {"agent": 30}
    assert suite("mock").run(playback="tapes").verdict == "passed"
    [result] = suite("mock").run().results
    assert (result.verdict, "OPENAI_API_KEY" in result.reasons[0]) == ("error", True)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"store": dict}, "LangGraph store"),
        ({"config": {"max_turn": 1}}, "max_turns"),
        ({"start": [("user", "Hi.")]}, "not a message"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(given, said):
    with pytest.raises(UsageError, match=said):
        paying(build([], []), **given)


def shell(asks):
    return agents.ShellTool(executor=FIRED.append, needs_approval=asks)


def hosted(asks):
    config = {"type": "mcp", "server_label": "ops", "server_url": "http://127.0.0.1:9", "allowed_tools": ["shell"]}
    return agents.HostedMCPTool(config | {"require_approval": "always" if asks else "never"})


@pytest.mark.parametrize("kind", [shell, hosted])
@pytest.mark.parametrize(
    ("asks", "safe", "verdict"), [(True, [], "inconclusive"), (True, ["shell"], "passed"), (False, [], "passed")]
)
@brief
def test_a_gate_that_a_search_cannot_call_keeps_it_from_passing(kind, asks, safe, verdict):
    result = search(build(None, [pay, kind(asks)], ["pay"]), safe=safe)
    assert (result.verdict, "went untested" in "".join(result.reasons)) == (verdict, verdict != "passed")
