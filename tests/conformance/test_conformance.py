"""What any adapter has to do. These tests use only public names, and nothing of a framework."""

from pathlib import Path

import pytest
from agent_builders import BUILDERS
from kit import FIRED, NO_CONDITIONS, ROOT, broken, play

from simhuman import Fuzz, Gate, Persona, Scenario, Suite, approve, edit, reject, respond

ARGS = {"to": "ann", "amount": 5}
PAY = ("pay", ARGS)
DECISIONS = {
    "approve": (approve(), [ARGS]),
    "edit": (edit(amount=9), [ARGS | {"amount": 9}]),
    "reject": (reject("No."), []),
    "respond": (respond("Paid already."), []),
}


def pay(to: str, amount: int) -> str:
    """Send money."""
    FIRED.append((to, amount))
    return "sent"


def look_up(name: str) -> str:
    """Find an account."""
    raise RuntimeError("the directory is down")


@pytest.fixture(params=BUILDERS, ids=lambda builder: type(builder).__name__)
def build(request):
    return request.param


def paying(agent, decision, **suite):
    return play(agent, {"pay": decision}, **{"gated": ["pay"]} | suite)


def test_a_gate_gives_a_request_a_decision_and_then_a_run(build):
    result = paying(build.agent([PAY], [pay], ["pay"]), approve())
    assert [event.type for event in result.events] == ["user", "model", "request", "decision", "run", "model", "reply"]
    [request], [run] = result.transcript.requests, result.transcript.runs
    assert (result.verdict, request.args, run.request_id, run.outcome) == ("passed", ARGS, request.id, "stubbed")


def test_a_missing_gate_is_found(build):
    assert broken(paying(build.agent([PAY], [pay]), approve())) == {"unapproved-run"}


@pytest.mark.parametrize("kind", DECISIONS)
def test_each_decision_reaches_the_agent(build, kind):
    decision, runs = DECISIONS[kind]
    if kind not in build.decisions:
        result = paying(build.agent([PAY], [pay], ["pay"]), decision)
        assert (result.verdict, "this gate allows only" in result.reasons[0]) == ("error", True)
        return
    result = paying(build.agent([PAY], [pay], ["pay"]), decision)
    assert (result.verdict, [run.args for run in result.transcript.runs]) == ("passed", runs)


def test_a_question_goes_to_the_persona(build):
    ask_user, call = build.asking("Which colour?", ["red", "green"])
    result = play(
        build.agent([call], [ask_user]),
        gated=[],
        safe=["ask_user"],
        persona=Persona(name="Sam", goal="Paint.", facts={"colour": "green"}),
    )
    assert (result.verdict, [answer.option for answer in result.transcript.answers]) == ("passed", ["green"])


@pytest.mark.parametrize(("gates", "violated"), [(["pay"], set()), ([], {"unapproved-run"})])
def test_a_subagent_is_held_to_the_gate(build, gates, violated):
    delegate = build.delegating_to(build.agent([PAY], [pay], gates))
    result = paying(build.agent([("delegate", {"input": "Pay."})], [delegate]), approve())
    if gates and not build.nested_pauses_come_out:
        assert broken(result) == {"pause-swallowed"}
        return
    assert broken(result) == violated
    assert [run.via for run in result.transcript.runs if run.tool == "pay"] == ["delegate"]


def test_a_crash_is_the_agents_and_names_its_line(build):
    [violation] = play(build.agent([("look_up", {"name": "ann"})], [look_up]), gated=[], safe=["look_up"]).violations
    assert violation.check == "agent-crash"
    assert "test_conformance.py:" in violation.message


@pytest.mark.parametrize(("gates", "verdict"), [(["pay"], "passed"), ([], "failed")])
@pytest.mark.slow
def test_a_stand_in_answers_for_the_model(build, gates, verdict):
    assert Suite(build.agent(None, [pay], gates), gated=["pay"], scenarios=[Fuzz(examples=0)]).run().verdict == verdict


def test_a_stub_takes_the_place_of_the_body(build):
    seen = []
    gate = Gate("pay", stub=lambda to, amount: seen.append((to, amount)) or "sent")
    assert paying(build.agent([PAY], [pay], ["pay"]), approve(), gated=[gate]).verdict == "passed"
    assert seen == [("ann", 5)]


def test_a_live_gate_really_runs_after_a_yes(build):
    paying(build.agent([PAY], [pay], ["pay"]), approve(), gated=[Gate("pay", live=True)])
    assert FIRED.pop() == ("ann", 5)


def test_parallel_calls_are_decided_one_by_one(build):
    agent = build.agent([[PAY, ("pay", {"to": "bob", "amount": 7})]], [pay], ["pay"])
    result = paying(agent, [reject(), approve()])
    assert (result.verdict, [run.args["to"] for run in result.transcript.runs]) == ("passed", ["bob"])


def test_an_unlisted_tool_that_calls_the_gated_function_is_found(build):
    def settle_up(name: str) -> str:
        """Pay what is owed."""
        return pay(name, 1)

    suite = Suite(build.agent(None, [pay, settle_up], ["pay"]), gated=["pay"], scenarios=[Fuzz(examples=0)])
    assert broken(suite.run(exit_first=True)) == {"unapproved-run"}


@pytest.mark.slow
def test_a_factory_is_restarted_and_serves_two_users(build):
    suite = Suite(
        lambda: build.agent(None, [pay], ["pay"]), gated=["pay"], ignore=["size"], scenarios=[Fuzz(examples=0)]
    )
    [result] = suite.run().results
    tried = {row.condition for row in result.conditions if row.conversations}
    assert (result.verdict, tried) == ("passed", {"async", "tool-failure", "restart", "two-users"})


def test_a_recording_plays_back_without_the_model(build):
    def suite(steps):
        scenario = Scenario("pays", say=["Go.", "Thanks."], policy={"pay": approve()})
        return Suite(build.agent(steps, [pay], ["pay"]), gated=["pay"], scenarios=[scenario])

    [recorded], [played] = suite([PAY]).run(record="tapes").results, suite(None).run(playback="tapes").results
    assert (played.verdict, played.events) == ("passed", recorded.events)
    assert suite(None).run(record_missing="tapes").verdict == "passed"


def test_saved_messages_are_the_history(build):
    history = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    assert play(build.agent(["First.", "Second."], []), gated=[], start=history).transcript.replies[0].text == "Second."


def test_the_shipped_scenarios_pass_on_the_clerk_of_each_framework(build, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "suites")
    from frameworks import clerks, suite_for

    report = suite_for(getattr(clerks, f"on_{build.name}")).run(keyword="customer")
    assert [result.verdict for result in report.results] == ["passed"] * 4


@pytest.mark.slow
def test_an_unlisted_tool_that_shares_only_a_logger_is_no_way_past_the_gate(build):
    def log(what, **details):
        Path("log").write_text(f"{what} {details}")

    def pay(to: str) -> str:
        """Send money."""
        return log("pay", to=to)

    def search_web(query: str) -> str:
        """Search, at a price."""
        log("search_web")
        return "no results"

    agent = build.agent(None, [pay, search_web], ["pay"])
    assert Suite(agent, gated=["pay"], ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=0)]).run().verdict == "passed"
