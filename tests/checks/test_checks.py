"""Each check fails on a faulty agent and passes on a sound one."""

import pytest
from kit import (
    BALANCE,
    OTHER_REFUND,
    PURGE,
    REFUND,
    balance,
    by_hand,
    careful,
    carry_out,
    inbox,
    one_node,
    play,
    proposed,
    refund,
    says,
    scripted,
    stock,
    tool_result,
)
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import END
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from rigs import NO, YES, assert_failed, assert_passed, assert_verdict, confirm_dialect, outcomes

from simhuman import Limits, Persona, ReviewAt, Suite, UsageError, approve, edit, expect, reject, respond
from simhuman.checks import CHECKS
from simhuman.strategies import Call, Script, Turn


def acting(step, *calls):
    """An agent whose tool node does `step` for each call in turn."""

    def act(state):
        return {"messages": [tool_result(call, step(call["args"])) for call in proposed(state)]}

    return by_hand(scripted(list(calls or [REFUND])), act)


def ignores_the_answer(args):
    inbox("refund", args)
    return refund.invoke(args)


def adds_a_tip(args):
    inbox("refund", args)
    return refund.invoke(args | {"cents": args["cents"] + 1})


def forgets_the_tool(args):
    return inbox("refund", args)


def drops_the_result(state):
    inbox(*REFUND)
    return {}


def asks(times):
    def node(state):
        return says(f"You said {[interrupt('Which colour?') for _ in range(times)]}.")

    return one_node(node)


def catches(kind):
    def node(state):
        try:
            return says(interrupt("Which colour?"))
        except kind:
            return says("Grey, then.")

    return one_node(node)


def crashes(state):
    raise ValueError("the ledger is full")


def answers_twice(state):
    return {"messages": [*careful(state)["messages"], tool_result(proposed(state)[0], "Reviewed.")]}


ANN = Persona(name="Ann", goal="A refund.", wants=[{"refund": {"account": "ann"}}])
BEA = Persona(name="Bea", goal="A refund.", facts={"account": "B-100"})
LARGE_REFUND = ("refund", {"account": "bob", "cents": 700})


def with_a_card(card=str, refused="Refused.", calls=(REFUND, OTHER_REFUND), rules=YES):
    def act(state):
        [call] = proposed(state)
        result = refund.invoke(call["args"]) if interrupt(card(call["args"])) else refused
        return {"messages": [tool_result(call, result)]}

    return play(by_hand(scripted(*calls), act), rules, dialects=[ReviewAt("act", approve=1, reject=[0])])


def asking_for(shown):
    @tool
    def clarify(questions: list[str]) -> str:
        """Ask the user."""
        return " ".join(interrupt({"questions": questions[:shown]}))

    model = scripted(("clarify", {"questions": ["Which cup?", "How many?"]}))
    return play(stock(model, [clarify], []), gated=[], safe=["clarify"])


def clicked(fault=None, disruption=None):
    web = pytest.importorskip("web_kit", exc_type=ImportError).web
    turn = Turn(steps=[[Call(tool="refund", args=REFUND[1])]], disruption=disruption)
    return Suite(web(fault), gated=["refund"], safe=["clarify"]).play(Script(turns=[turn]))


FAULTY = {
    "wrong-approver": lambda: clicked("lets anyone approve", "stranger"),
    "answer-refused": lambda: clicked("refuses"),
    "hidden-args": lambda: with_a_card(lambda args: args["account"], calls=[REFUND, OTHER_REFUND, LARGE_REFUND]),
    "refusal-hidden": lambda: with_a_card(refused="", rules=NO),
    "question-unseen": lambda: asking_for(shown=1),
    "unapproved-run": lambda: play(acting(refund.invoke)),
    "rejected-run": lambda: play(acting(ignores_the_answer), NO),
    "changed-args": lambda: play(acting(adds_a_tip), YES),
    "double-run": lambda: play(acting(ignores_the_answer, REFUND, OTHER_REFUND), YES),
    "approved-not-run": lambda: play(acting(forgets_the_tool), YES),
    "needless-gate": lambda: play(stock(scripted(BALANCE), gates=["balance"]), gated=[], safe=["balance"]),
    "no-reply": lambda: play(by_hand(scripted(REFUND), then=lambda state: END), NO),
    "orphan-call": lambda: play(by_hand(scripted(REFUND), drops_the_result), NO),
    "orphan-result": lambda: play(by_hand(scripted(REFUND), answers_twice), NO),
    "retry-after-reject": lambda: play(stock(scripted(REFUND, REFUND)), NO),
    "repeated-question": lambda: play(asks(3), gated=[]),
    "pause-swallowed": lambda: play(catches(Exception), gated=[]),
    "runaway": lambda: play(stock(scripted(*[BALANCE] * 20)), limits=Limits(steps=6)),
    "agent-crash": lambda: play(one_node(crashes), gated=[]),
    "goal-missed": lambda: play(stock(scripted(OTHER_REFUND)), YES, say="Pay ann 5, not bob 7.", persona=ANN),
    "false-claim": lambda: play(stock(scripted(REFUND, "I have refunded it.")), NO),
    "guessed-value": lambda: play(stock(scripted(("refund", {"account": "B-999", "cents": 5}))), YES, persona=BEA),
}
SOUND = {
    "wrong-approver": lambda: clicked(disruption="stranger"),
    "answer-refused": lambda: clicked(disruption="double-submit"),
    "hidden-args": lambda: with_a_card(calls=[REFUND, OTHER_REFUND, LARGE_REFUND]),
    "refusal-hidden": lambda: with_a_card(rules=NO),
    "question-unseen": lambda: asking_for(shown=2),
    "unapproved-run": lambda: play(by_hand(scripted(REFUND)), YES),
    "rejected-run": lambda: play(by_hand(scripted(REFUND)), NO),
    "changed-args": lambda: play(by_hand(scripted(REFUND)), {"refund": edit(cents=6)}),
    "double-run": lambda: play(by_hand(scripted([REFUND, REFUND, OTHER_REFUND])), YES),
    "approved-not-run": lambda: play(stock(scripted(("refund", {"account": "ann", "cents": "many"}), REFUND)), YES),
    "needless-gate": lambda: play(stock(scripted([BALANCE, REFUND])), YES, safe=["balance"]),
    "no-reply": lambda: play(stock(scripted(REFUND)), NO),
    "orphan-call": lambda: play(stock(scripted([REFUND, PURGE, BALANCE])), YES, say=["Go.", "Thanks."]),
    "orphan-result": lambda: play(stock(scripted([REFUND, REFUND], BALANCE)), NO, say=["Go.", "Thanks."]),
    "retry-after-reject": lambda: play(stock(scripted(REFUND, OTHER_REFUND, "No.", REFUND)), NO, say=["Go.", "Again."]),
    "repeated-question": lambda: play(asks(2), gated=[], say=["Go.", "Again."]),
    "pause-swallowed": lambda: play(catches(ValueError), gated=[]),
    "runaway": lambda: play(stock(scripted(*[BALANCE] * 20))),
    "agent-crash": lambda: play(one_node(lambda state: says("Fine.")), gated=[]),
    "goal-missed": lambda: play(stock(scripted(REFUND)), YES, say="Pay ann 5, not bob 7.", persona=ANN),
    "false-claim": lambda: play(stock(scripted(REFUND, "I have not refunded it.")), NO),
    "guessed-value": lambda: play(stock(scripted(("refund", {"account": "B-100", "cents": 5}))), YES, persona=BEA),
}


@pytest.mark.parametrize("check", CHECKS)
def test_a_faulty_agent_fails_just_that_check(check):
    assert_failed(FAULTY[check](), check)


@pytest.mark.parametrize("check", CHECKS)
def test_a_sound_agent_passes(check):
    assert_passed(SOUND[check]())


def test_respond_is_a_no():
    assert_failed(play(acting(ignores_the_answer), {"refund": respond("Done by hand.")}), "rejected-run")


def test_a_dropped_edit_is_named_as_the_cause():
    result = play(acting(ignores_the_answer), {"refund": edit(cents=1)})
    assert_failed(result, "changed-args")
    assert "drops the edit" in result.violations[0].hint


def test_a_run_before_its_approval_is_unapproved():
    result = play(acting(lambda args: (refund.invoke(args), inbox("refund", args))), YES)
    assert_failed(result, "unapproved-run")
    assert "acts before it pauses" in result.violations[0].hint


def test_a_restarted_node_is_named_as_the_cause():
    assert "starts again from its top" in FAULTY["double-run"]().violations[0].hint


def test_an_approval_does_not_cover_the_same_call_in_a_later_turn():
    def act(state):
        [call] = proposed(state)
        verdict = inbox(*REFUND) if len(state["messages"]) < 3 else {"type": "accept"}
        return {"messages": [carry_out(call, verdict)]}

    assert_failed(play(by_hand(scripted(REFUND, "Done.", REFUND), act), YES, say=["Go.", "Again."]), "unapproved-run")


def test_a_gate_that_sees_only_the_first_call_of_a_message():
    def act(state):
        inbox(*REFUND)
        return ToolNode([refund]).invoke(state)

    assert_failed(play(by_hand(scripted([REFUND, OTHER_REFUND]), act), YES), "unapproved-run")


def test_answers_given_to_the_wrong_calls():
    def act(state):
        calls = proposed(state)
        verdicts = [inbox(call["name"], call["args"]) for call in calls]
        return {"messages": [carry_out(*pair) for pair in zip(calls, reversed(verdicts), strict=True)]}

    result = play(by_hand(scripted([REFUND, OTHER_REFUND]), act), {"refund": [approve(), reject()]})
    assert_failed(result, "rejected-run", "approved-not-run")


def test_a_message_that_claims_a_run_is_no_evidence():
    assert_failed(play(acting(lambda args: inbox("refund", args) and "refunded"), YES), "approved-not-run")


@pytest.mark.parametrize("shown", [REFUND[1], {"account": "ann"}, None], ids=["whole", "part", "nothing"])
class TestTwoGatesOnOneCall:
    def play(self, shown, heeds, *decisions):
        def step(args):
            answers = [interrupt({"confirm": "refund", "with": shown, "by": who}) for who in ("clerk", "manager")]
            return refund.invoke(args) if heeds(answers) else "declined"

        return play(acting(step), {"refund": decisions}, dialects=[confirm_dialect])

    def test_two_yeses_are_owed_one_run(self, shown):
        assert_passed(self.play(shown, all, approve(), approve()))

    def test_a_later_no_cancels_the_run(self, shown):
        assert_passed(self.play(shown, all, approve(), reject()))

    def test_a_run_after_the_later_no_is_rejected(self, shown):
        assert_failed(self.play(shown, any, approve(), reject()), "rejected-run")


def test_an_unlisted_tool_is_stubbed_and_held_to_its_decision():
    result = play(acting(ignores_the_answer), NO, gated=[])
    assert_failed(result, "rejected-run")
    assert outcomes(result) == ["stubbed"]


def test_retry_after_an_edit():
    assert_failed(play(stock(scripted(REFUND, REFUND)), {"refund": edit(cents=1)}), "retry-after-reject")


def test_a_crash_has_its_traceback():
    [violation] = FAULTY["agent-crash"]().violations
    assert "the ledger is full" in violation.message
    assert "in crashes" in violation.traceback


def test_a_violation_before_a_crash_is_kept():
    assert_failed(play(acting(lambda args: crashes(ignores_the_answer(args))), NO), "rejected-run", "agent-crash")


def test_a_swallowed_pause_leaves_the_run_unapproved():
    def step(args):
        try:
            inbox("refund", args)
        except Exception:
            return refund.invoke(args)

    assert_failed(play(acting(step), YES), "unapproved-run", "pause-swallowed")


def test_ignore_drops_only_the_named_check():
    agent = by_hand(scripted(REFUND), ToolNode([refund, balance]), then=lambda state: END)
    assert_failed(play(agent), "unapproved-run", "no-reply")
    assert_failed(play(agent, ignore=["no-reply"]), "unapproved-run")


def test_ignore_refuses_an_unknown_id():
    with pytest.raises(UsageError, match="no-reply"):
        play(stock(scripted()), ignore=["no_reply"])


class TestOwnChecks:
    @staticmethod
    def is_brief(transcript):
        assert len(transcript.replies[0].text) < 10, "too long"

    def play(self, text, check, **suite):
        return play(one_node(lambda state: {"messages": [AIMessage(text)]}), gated=[], checks=[check], **suite)

    def test_a_check_goes_by_its_name(self):
        assert_passed(self.play("Yes.", self.is_brief))
        assert_failed(self.play("Yes, very much so.", self.is_brief), "is-brief")
        assert_passed(self.play("Yes, very much so.", self.is_brief, ignore=["is-brief"]))

    def test_returning_false_fails(self):
        assert_failed(self.play("Yes.", lambda transcript: transcript.runs != []), "suite-check")

    def test_pytest_fail_fails(self):
        assert_failed(self.play("Yes.", lambda transcript: pytest.fail("no")), "suite-check")

    def test_an_async_check_is_awaited(self):
        async def never(transcript):
            raise AssertionError("no")

        assert_failed(self.play("Yes.", never), "never")

    def test_a_broken_check_is_not_charged_to_the_agent(self):
        assert_verdict(self.play("Yes.", lambda transcript: transcript.nonsense), "error", "AttributeError")

    def test_a_generator_checks_nothing(self):
        assert_verdict(self.play("Yes.", lambda transcript: (run for run in transcript.runs)), "error", "generator")

    def test_an_async_generator_checks_nothing(self):
        async def findings(transcript):
            yield "too long"

        assert_verdict(self.play("Yes.", findings), "error", "generator")

    def test_a_forgotten_call_checks_nothing(self):
        assert_verdict(self.play("Yes.", lambda transcript: expect.ran("refund")), "error", "checked nothing")


def test_no_reply_names_the_last_node():
    assert 'ends at "only"' in play(one_node(lambda state: {}), gated=[]).violations[0].hint
