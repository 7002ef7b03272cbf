"""Hand-written conversations for the ledger and the checks."""

from simhuman.checks import CHECKS, WARNINGS, Context, run_checks
from simhuman.record import Record
from simhuman.runtime.ledger import Ledger
from simhuman.transcript import (
    DECISION_KINDS,
    Decision,
    ModelOutput,
    Reply,
    Request,
    Run,
    ToolCall,
    UserMessage,
)

ANN, BOB, CY = {"to": "ann", "cents": 1}, {"to": "bob", "cents": 2}, {"to": "cy", "cents": 3}
PART = {"to": "ann"}


def covering(args):
    return lambda shown, whole: shown == args if whole else shown.items() <= args.items()


class Story:
    """A conversation about the tool "pay", told one event at a time."""

    def __init__(self):
        self.ledger = Ledger()
        self.transcript = self.ledger.transcript
        self.add(UserMessage(text="Go."))

    def add(self, *events):
        for event in events:
            self.ledger.record(event)
        return self

    def propose(self, *calls, tool="pay"):
        return self.add(ModelOutput(calls=[ToolCall(tool=tool, args=args) for args in calls]))

    def ask(self, args, tool="pay", wording="", **fields):
        request_id = self.ledger.next_request_id()
        self.ledger.request(
            Request(id=request_id, tool=tool, args=args, allowed=list(DECISION_KINDS), **fields), wording
        )
        return self

    def review(self, kind, args, tool="pay", edited=None, renamed_to=None, **fields):
        request_id = self.ask(args, tool, **fields).transcript.requests[-1].id
        self.ledger.decide(Decision(request_id=request_id, tool=tool, kind=kind, args=edited, renamed_to=renamed_to))
        return self

    def yes(self, args, **fields):
        return self.review("approve", args, **fields)

    def no(self, args, **fields):
        return self.review("reject", args, **fields)

    def edit(self, args, edited, **fields):
        return self.review("edit", args, edited=edited, **fields)

    def run(self, args, tool="pay", gated=True, **options):
        run = Run(tool=tool, args=args, outcome="stubbed", standing="unapproved" if gated else "ungated")
        is_approved = self.ledger.admit(run, covering(args), **options)
        assert is_approved == (run.standing == "approved")
        return self

    def retract(self):
        self.ledger.retract(self.transcript.runs[-1])
        return self

    def end(self, is_runnable=lambda tool, args: True):
        self.ledger.close_turn(is_runnable)
        return self.add(Reply(text="Done."))

    def next_turn(self):
        return self.end().add(UserMessage(text="Again."))

    def standings(self):
        return [f"{run.standing} {run.request_id or ''}".strip() for run in self.end().transcript.runs]

    def owed(self, *is_runnable):
        return [decision.owed for decision in self.end(*is_runnable).transcript.decisions]

    def violations(self, check, safe=frozenset(), fuzzing=False, **seen):
        context = Context(safe, fuzzing, Record(self.transcript.events, **seen))
        found = (run_checks(self.transcript, context, frozenset(), checks) for checks in (CHECKS, WARNINGS))
        return [item for items in found for item in items if item.check == check]

    def marked(self, check, **context):
        """The position and the tool of each violation of one check."""
        return [(item.event, item.tool) for item in self.violations(check, **context)]


def proposing(*calls):
    return Story().propose(*calls)
