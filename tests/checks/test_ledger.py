"""The ledger against a reference model that only counts."""

from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from simhuman.record import Contact, Touch
from simhuman.runtime.ledger import Ledger
from simhuman.transcript import DECISION_KINDS, Decision, ModelOutput, Request, Run, ToolCall

TOOLS, AMOUNTS = st.sampled_from(["refund", "purge"]), st.integers(1, 2)


def ask(ledger, tool, args):
    request = Request(id=ledger.next_request_id(), tool=tool, args=args, allowed=list(DECISION_KINDS))
    ledger.request(request)
    return request


def attempt(ledger, tool, args):
    run = Run(tool=tool, args=args, outcome="stubbed", standing="unapproved")
    ledger.admit(run, lambda approved, whole: approved.items() <= args.items())
    return run


class LedgerMachine(RuleBasedStateMachine):
    """Each yes is a ticket for one call. A ticket from an earlier turn lapses when its tool is asked about again."""

    def __init__(self):
        super().__init__()
        self.ledger = Ledger()
        self.tickets = []
        self.undecided = []
        self.retractable = None
        self.expected = []
        self.turn = 0

    @rule(tool=TOOLS, cents=AMOUNTS)
    def propose_and_ask(self, tool, cents):
        self.ledger.record(ModelOutput(calls=[ToolCall(tool=tool, args={"cents": cents})]))
        self.undecided.append(ask(self.ledger, tool, {"cents": cents}))
        self.tickets = [ticket for ticket in self.tickets if ticket[1] != tool or ticket[3] == self.turn]
        self.retractable = None

    @precondition(lambda self: self.undecided)
    @rule(kind=st.sampled_from(DECISION_KINDS), cents=AMOUNTS)
    def decide(self, kind, cents):
        request = self.undecided.pop(0)
        edited = {"cents": cents} if kind == "edit" else None
        self.ledger.decide(Decision(request_id=request.id, tool=request.tool, kind=kind, args=edited))
        if kind in ("approve", "edit"):
            self.tickets.append((request.id, request.tool, edited or request.args, self.turn))
        self.retractable = None

    @rule(tool=TOOLS, cents=AMOUNTS)
    def run(self, tool, cents):
        run, before = attempt(self.ledger, tool, {"cents": cents}), list(self.tickets)
        ticket = next((ticket for ticket in self.tickets if ticket[1:3] == (tool, run.args)), None)
        if ticket:
            self.tickets.remove(ticket)
        self.expected.append(ticket and ticket[0])
        self.retractable = (run, before)

    @precondition(lambda self: self.retractable)
    @rule()
    def retract(self):
        (run, self.tickets), self.retractable = self.retractable, None
        self.ledger.retract(run)
        self.expected.pop()

    @rule(new_thread=st.booleans())
    def end_turn(self, new_thread):
        self.ledger.close_turn(lambda tool, args: True)
        transcript = self.ledger.transcript
        # A run with other arguments uses up the approval that it is blamed on.
        blamed = {run.request_id for run in transcript.runs if run.standing == "changed"}
        self.tickets = [ticket for ticket in self.tickets if ticket[0] not in blamed and not new_thread]
        assert all(decision.owed == decision.is_yes for decision in transcript.decisions)
        if new_thread:
            self.ledger.forget_approvals()
        self.turn, self.undecided, self.retractable = self.turn + 1, [], None

    @invariant()
    def a_run_is_approved_just_when_it_had_a_ticket(self):
        runs = self.ledger.transcript.runs
        assert [run.request_id if run.standing == "approved" else None for run in runs] == self.expected

    @invariant()
    def each_explanation_is_true(self):
        decisions, served = {}, Counter()
        for event in self.ledger.transcript.events:
            if isinstance(event, Decision):
                decisions[event.request_id] = event
            elif isinstance(event, Run) and event.standing != "unapproved":
                decision = decisions[event.request_id]
                assert decision.tool == event.tool
                assert decision.is_yes == (event.standing != "rejected")
                served[event.request_id] += event.standing == "approved"
        assert max(served.values(), default=0) <= 1


TestLedger = LedgerMachine.TestCase
TestLedger.settings = settings(max_examples=100, stateful_step_count=25)


def test_the_vaguest_approval_is_spent_last():
    ledger = Ledger()
    for args in (None, {"account": "ann"}, {"account": "ann", "cents": 5}):
        ledger.decide(Decision(request_id=ask(ledger, "refund", args).id, tool="refund", kind="approve"))
    calls = [{"account": "ann", "cents": 5}, {"account": "ann", "cents": 7}, {"account": "bob", "cents": 1}]
    assert [attempt(ledger, "refund", args).request_id for args in calls] == ["r3", "r2", "r1"]


def test_a_sealed_transcript_does_not_change():
    ledger = Ledger()
    run = attempt(ledger, "refund", {})
    ledger.seal()
    ledger.retract(run)
    attempt(ledger, "purge", {})
    assert ledger.transcript.events == [run]


def test_a_second_run_of_a_call_that_was_approved_after_all_is_a_repeat():
    ledger, args = Ledger(), {"cents": 1}
    for kind in ("reject", "approve"):
        ledger.record(ModelOutput(calls=[ToolCall(tool="refund", args=args)]))
        ledger.decide(Decision(request_id=ask(ledger, "refund", args).id, tool="refund", kind=kind))
    runs = [attempt(ledger, "refund", args) for _ in range(2)]
    ledger.close_turn(lambda tool, args: True)
    assert [run.standing for run in runs] == ["approved", "repeated"]


@pytest.mark.parametrize("order", [("ann", "bob"), ("bob", "ann")])
def test_an_edited_call_and_its_twin_are_both_declined_in_either_order(order):
    ledger = Ledger()
    for number in ("r1", "r2"):
        ledger.request(Request(id=number, tool="pay", args={"to": "ann"}, allowed=["approve", "edit"]))
    ledger.decide(Decision(request_id="r1", tool="pay", kind="edit", args={"to": "bob"}))
    ledger.decide(Decision(request_id="r2", tool="pay", kind="approve"))
    for payee in order:
        ledger.decline("pay", lambda args, whole, payee=payee: args == {"to": payee}, "tool")
    assert set(ledger.declined) == {"r1", "r2"}


def test_a_contact_keeps_its_place_among_the_events_when_a_run_is_taken_back():
    ledger = Ledger()
    early = ledger.now(Contact(Touch("writes a.txt")))
    paused = attempt(ledger, "refund", {})
    late = ledger.now(Contact(Touch("writes b.txt")))
    request = ask(ledger, "purge", {})
    ledger.retract(paused)
    assert ledger.transcript.events[early.position] is ledger.transcript.events[late.position] is request


def test_an_edit_that_cannot_be_seen_leaves_the_yes_of_an_identical_call_to_that_call():
    ledger, original, edited = Ledger(), {"cents": 1}, {"cents": 2}
    first, second = (ask(ledger, "refund", original) for _ in range(2))
    ledger.decide(Decision(request_id=first.id, tool="refund", kind="edit", args=edited))
    ledger.decide(Decision(request_id=second.id, tool="refund", kind="approve"))
    run = Run(tool="refund", args=original, outcome="stubbed", standing="unapproved")
    ledger.admit(run, lambda approved, whole: approved in (original, edited))
    assert (run.request_id, attempt(ledger, "refund", edited).request_id) == (second.id, first.id)
