"""Matches each run to one earlier approval: of that tool, with those arguments."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from threading import RLock
from typing import Any, Protocol, TypeVar

from simhuman.dialects.payloads import walk
from simhuman.record import Declined
from simhuman.transcript import (
    Args,
    CaughtPause,
    Decision,
    Event,
    ModelOutput,
    Request,
    Run,
    Standing,
    ToolCall,
    Transcript,
)

Covers = Callable[[Args, bool], bool]
"""Whether some arguments describe a run. The flag says that they are a whole call, not just the part a pause showed."""


class _Positioned(Protocol):
    position: int


P = TypeVar("P", bound=_Positioned)


@dataclass
class _Entry:
    request: Request
    turn: int
    whole: bool
    is_proposed: bool
    wording: str
    confirms: Args | None = None
    """The arguments of the earlier review that this one confirms."""
    decision: Decision | None = None
    run: Run | None = None
    withdrawn: bool = False

    @property
    def is_yes(self) -> bool:
        return self.decision is not None and self.decision.is_yes

    @property
    def is_open(self) -> bool:
        return self.run is None and not self.withdrawn and self.is_yes

    @property
    def args(self) -> Args | None:
        """The arguments that the decision stands for."""
        own = self.decision.args if self.decision and self.decision.kind == "edit" else self.request.args
        return own if self.confirms is None else self.confirms | (own or {})

    def describes(self, covers: Covers) -> bool:
        return self.args is None or covers(self.args, self.whole)

    def shows(self, covers: Covers) -> bool:
        """Like `describes`, for the arguments before any edit."""
        return self.request.args is None or covers(self.request.args, self.whole)


@dataclass
class _Unmatched:
    run: Run
    covers: Covers
    earlier: list[_Entry]


class Ledger:
    """Writes one conversation's transcript, from any thread, and keeps its account of approvals."""

    def __init__(self, prefix: str = "r") -> None:
        """`prefix` starts the id of each request."""
        self.transcript = Transcript()
        self.listener: Callable[[Event], None] | None = None
        self.activity = 0
        """Counts decisions, answers and runs. A reply has to come after the last of them."""
        self.declined: dict[str, Declined] = {}
        """By the request's id."""
        self.failed_calls: list[ToolCall] = []
        self._lock = RLock()
        self._errors: dict[str | None, ToolCall | None] = {}
        self._sealed = False
        self._turn = 0
        self._prefix, self._requests = prefix, 0
        self._may_retry = False
        self._entries: dict[str, list[_Entry]] = {}
        self._this_turn: dict[str, _Entry] = {}
        self._proposed: list[ToolCall] = []
        self._waiting: list[ToolCall] = []
        self._plans: list[Any] = []
        self._unmatched: list[_Unmatched] = []
        self._positioned: list[_Positioned] = []

    def record(self, event: Event) -> None:
        with self._lock:
            if self._sealed:
                return
            self.transcript.events.append(event)
            if self.listener is not None:
                self.listener(event)
            self.activity += event.type in ("decision", "answer", "run")
            if isinstance(event, ModelOutput):
                self._proposed += event.calls
                self._waiting += event.calls
                self._may_retry &= not event.calls
                with suppress(ValueError):
                    self._plans.append(json.loads(event.output or ""))

    def now(self, item: P) -> P:
        """Give something that is no event the position of the next one, and keep that right through `retract`."""
        with self._lock:
            item.position = len(self.transcript.events)
            self._positioned.append(item)
        return item

    def seal(self) -> None:
        """End the transcript. A thread that wakes later changes nothing."""
        with self._lock:
            self._sealed = True

    @property
    def waiting_calls(self) -> list[ToolCall]:
        """This turn's proposed calls that have neither been reviewed nor run."""
        return list(self._waiting)

    def next_request_id(self) -> str:
        self._requests += 1
        return f"{self._prefix}{self._requests}"

    def request(self, request: Request, wording: str = "") -> None:
        """`wording` is that of its pause, which tells a second gate from a second call with the same arguments."""
        with self._lock:
            whole = any(call.tool == request.tool and call.args == request.args for call in self._proposed)
            is_proposed = self._stop_waiting(request.tool, lambda args: _shows(request.args, args))
            entry = _Entry(request, self._turn, whole, is_proposed, wording)
            for earlier in self._entries.setdefault(request.tool, []):
                if earlier.is_open and earlier.turn < self._turn:
                    earlier.withdrawn = True
            if not is_proposed and (first := self._first_review_of(entry)) is not None:
                first.withdrawn, entry.is_proposed, entry.confirms = True, first.is_proposed, first.args
                entry.whole = first.whole and (request.args or {}).keys() <= (first.args or {}).keys()
            self._entries[request.tool].append(entry)
            self._this_turn[request.id] = entry
            self.record(request)

    def decide(self, decision: Decision) -> None:
        with self._lock:
            entry = self._this_turn[decision.request_id]
            entry.decision = decision
            entry.withdrawn = decision.renamed_to is not None
            self.record(decision)

    def saw_rewritten(self, place: str) -> None:
        """Note that the latest review at a place showed a text which the model has since written anew."""
        with self._lock:
            entries = [entry for entry in self._this_turn.values() if entry.request.place == place]
            for entry in entries[-1:]:
                if entry.decision is not None and entry.is_yes:
                    entry.decision.is_outdated = True

    def was_requested(self, tool: str) -> bool:
        return tool in self._entries

    def arguments_seen(self, tools: Collection[str]) -> list[Args]:
        """All that this turn proposed, showed or edited for these tools, in that order."""
        with self._lock:
            entries = [entry for entry in self._this_turn.values() if entry.request.tool in tools]
            reviewed = [args or {} for entry in entries for args in (entry.request.args, entry.args)]
            return [call.args for call in self._proposed if call.tool in tools] + reviewed

    def edits_of(self, tool: str, covers: Covers) -> list[Args]:
        """What the open approvals of such a call stand for."""
        with self._lock:
            return [entry.args or {} for entry in self._entries.get(tool, []) if entry.is_open and entry.shows(covers)]

    def decline(self, tool: str, covers: Covers, how: Declined) -> None:
        """Note that a call ended without a run."""
        with self._lock:
            open_ones = [entry for entry in self._entries.get(tool, []) if entry.is_open]
            # An edited twin of this call shows the same arguments, and has an end of its own to come.
            exact = [entry for entry in open_ones if entry.describes(covers)]
            fitting = (entry.request.id for entry in (*exact, *(entry for entry in open_ones if entry.shows(covers))))
            if (request := next((item for item in fitting if item not in self.declined), None)) is not None:
                self.declined[request] = how

    def saw_error(self, call_id: str | None, call: ToolCall) -> None:
        """Note that a call's result is an error. It stays in the history, and counts only in the turn that it came."""
        with self._lock:
            if self._errors.setdefault(call_id, call) is call:
                self.failed_calls.append(call)

    def saw_failure(self) -> None:
        """Note that a tool raised. Until the model makes another call, a repeated run is a retry."""
        self._may_retry = True

    def admit_retry(self, run: Run, covers: Covers) -> bool:
        """Record a run on an approval that this turn has spent, if it is a retry and no open approval fits."""
        with self._lock:
            entries = (entry for entry in self._this_turn.values() if entry.request.tool == run.tool)
            fitting = [entry for entry in entries if entry.is_yes and not entry.withdrawn and entry.describes(covers)]
            if not (self._may_retry and fitting) or any(entry.is_open for entry in fitting):
                return False
            run.request_id, run.standing = fitting[0].request.id, "approved"
            self.record(run)
            return True

    def expects(self, tool: str, covers: Covers) -> bool:
        """Whether this turn proposed or reviewed such a call."""
        with self._lock:
            reviewed = (entry for entry in self._this_turn.values() if entry.request.tool == tool)
            return self._is_proposed(tool, covers) or any(entry.describes(covers) for entry in reviewed)

    def is_contested(self, tool: str, covers: Covers) -> bool:
        """Whether a call that found no approval may be one that was reviewed in this turn."""
        with self._lock:
            reviewed = [entry for entry in self._this_turn.values() if entry.request.tool == tool]
            is_another_call = self._is_proposed(tool, covers) and not any(entry.shows(covers) for entry in reviewed)
            return bool(reviewed) and not is_another_call

    def admit(self, run: Run, covers: Covers, *, held: bool = True, caller: Covers | None = None) -> bool:
        """Record a run and spend an approval on it, if one is open. `close_turn` explains the others.

        The run comes in as "unapproved" if it needs approval, or else as "ungated". An ungated run is still `held`
        to a decision that the agent asked for. An effect may fit several approvals, so `caller` describes the tool
        call that it came out of.
        """
        with self._lock:
            entries = self._entries.get(run.tool, [])
            matches = [entry for entry in entries if entry.is_open and entry.describes(covers)]
            if caller is not None:
                matches = [entry for entry in matches if entry.describes(caller) or entry.shows(caller)] or matches
            approval = max(matches, key=_how_exact, default=None)
            if approval is not None:
                approval.run, run.request_id, run.standing = run, approval.request.id, "approved"
            elif (approval := self._blanket_approval(run)) is not None:
                run.request_id, run.standing = approval.request.id, "approved"
            else:
                self._stop_waiting(run.tool, lambda args: covers(args, True))
                if held and entries:
                    self._unmatched.append(_Unmatched(run, covers, [entry for entry in entries if entry.decision]))
            self.record(run)
            return approval is not None

    def retract(self, run: Run | CaughtPause) -> None:
        """Take back a run that paused, as its body starts again on resume, or a caught pause that arrived after all."""
        with self._lock:
            if self._sealed:
                return
            events = self.transcript.events
            position = next(index for index in reversed(range(len(events))) if events[index] is run)
            del events[position]
            for later in (item for item in self._positioned if item.position > position):
                later.position -= 1
            if isinstance(run, CaughtPause):
                return
            self._unmatched = [unmatched for unmatched in self._unmatched if unmatched.run is not run]
            for entry in self._entries.get(run.tool, []):
                if entry.run is run:
                    entry.run = None

    def close_turn(self, is_runnable: Callable[[str, Args | None], bool]) -> None:
        """Explain the turn's unmatched runs, and mark the approvals that a run had to follow."""
        with self._lock:
            for unmatched in self._unmatched:
                self._explain(unmatched)
            for entry in self._this_turn.values():
                if entry.whole and entry.run is None and is_runnable(entry.request.tool, None):
                    entry.request.invalid = not is_runnable(entry.request.tool, entry.args)
                if entry.decision and entry.is_yes and not entry.withdrawn:
                    args = entry.args if entry.whole else None
                    is_owed = is_runnable(entry.request.tool, args) and not self._may_be_a_first_review(entry)
                    is_owed &= not (entry.request.is_open_ended and self._may_need_no_run(entry))
                    entry.decision.owed = entry.run is not None or is_owed
                if entry.is_open and self._got_an_error(entry):
                    self.declined.setdefault(entry.request.id, "error")
            self._turn, self._errors, self._may_retry = self._turn + 1, dict.fromkeys(self._errors), False
            self._this_turn, self._proposed, self._waiting, self._unmatched, self._plans = {}, [], [], [], []

    def forget_approvals(self) -> None:
        """Start another thread, which inherits nothing."""
        with self._lock:
            self._entries = {tool: [] for tool in self._entries}

    def _blanket_approval(self, run: Run) -> _Entry | None:
        """Return the approval that covers every later call of this tool in the turn, or None."""
        entries = [entry for entry in self._this_turn.values() if entry.request.tool == run.tool]
        if not entries or not entries[-1].is_yes or not entries[-1].request.is_open_ended:
            return None
        spent = {entry.request.id for entry in entries}
        covered = [other.args for other in self.transcript.runs if other.request_id in spent]
        # A plan that the model wrote may list the same step several times.
        steps = (len(part) for plan in self._plans for _, part in walk(plan) if isinstance(part, list))
        is_repeat = run.again or (bool(run.args) and covered.count(run.args) >= max([1, *steps]))
        return None if is_repeat else entries[-1]

    def _explain(self, unmatched: _Unmatched) -> None:
        # This waits for the end of the turn, since only then is it known which approvals stayed unused.
        run = unmatched.run
        standing, entry = next(self._explanations(run, unmatched.covers, unmatched.earlier), (run.standing, None))
        if entry is not None:
            run.standing, run.request_id = standing, entry.request.id
            if standing == "changed" and entry.run is None:
                entry.run = run

    def _explanations(self, run: Run, covers: Covers, earlier: list[_Entry]) -> Iterator[tuple[Standing, _Entry]]:
        """The decisions that a run with no approval may have gone against, the likeliest first."""
        is_gated = run.standing != "ungated"
        proposals = sum(call.tool == run.tool and covers(call.args, True) for call in self._proposed)
        if proposals and is_gated and run.args:  # a card with no arguments was about the call that it was spent on
            earlier = [item for item in earlier if item.args or not item.run or item.run.args in (None, run.args)]
        recent = [entry for entry in earlier if entry.turn == self._turn]
        shown = [entry for entry in recent if entry.shows(covers)]
        skipped_review = proposals > len(shown)
        if skipped_review and not is_gated:
            return
        # An old review is about another call if this one was proposed anew, or if `when=` lets only this one through.
        old = [entry for entry in earlier if entry.turn < self._turn and (is_gated or not entry.request.gated)]
        same = [entry for entry in (recent if proposals else old + recent) if entry.describes(covers)]
        spent = [entry for entry in same if entry.run is not None]
        loose = [] if skipped_review else recent
        yield from (("changed", entry) for entry in shown if entry.is_open)
        yield from (("repeated", entry) for entry in spent if self._ran_before_a_no(entry, same))
        same = [entry for entry in same if not any(self._is_overruled(entry, yes) for yes in spent)]
        yield from (("rejected", entry) for entry in same if not entry.is_yes)
        yield from (("repeated", entry) for entry in spent)
        yield from (("changed", entry) for entry in loose if entry.is_open)
        yield from (("changed", entry) for entry in shown if entry.is_yes)
        yield from (("rejected", entry) for entry in loose if is_gated and not entry.is_yes)

    def _ran_before_a_no(self, entry: _Entry, twins: list[_Entry]) -> bool:
        """Whether one of two identical calls ran before its twin was refused. The resume then ran it again."""
        gaps = (self._between(entry.run, twin.decision) for twin in twins if not twin.is_yes)
        return entry.is_proposed and any(gap and "model" not in gap for gap in gaps)

    def _is_overruled(self, no: _Entry, yes: _Entry) -> bool:
        """Whether a refused call was approved after all, in a later message of the model."""
        return not no.is_yes and "model" in self._between(no.decision, yes.request)

    def _between(self, first: Event | None, last: Event | None) -> list[str]:
        """The types of the events from one up to another."""
        positions = {id(event): position for position, event in enumerate(self.transcript.events)}
        return [event.type for event in self.transcript.events[positions[id(first)] : positions[id(last)]]]

    def _first_review_of(self, second: _Entry) -> _Entry | None:
        """The open approval of a call that now comes to a second gate. Only the last word on a call counts."""
        shown = second.request.args
        for peer in self._this_turn.values():
            if peer.request.tool == second.request.tool and peer.is_open:
                is_reworded = shown is not None and shown == peer.args and peer.wording != second.wording
                if _agree(shown, peer.args) if peer.is_proposed else is_reworded:
                    return peer
        return None

    def _may_be_a_first_review(self, first: _Entry) -> bool:
        """With no proposed call behind them, two like requests may be about two calls, or twice about one."""
        later = (entry for entry in self._this_turn.values() if entry.request.pause > first.request.pause)
        twins = (entry for entry in later if entry.request.tool == first.request.tool and not entry.is_proposed)
        return not first.is_proposed and any(_agree(entry.request.args, first.args) for entry in twins)

    def _may_need_no_run(self, approval: _Entry) -> bool:
        """For a yes to no particular call: a plan may not hold this step, and one run may serve several reviews."""
        peers = (entry for entry in self._this_turn.values() if entry.request.tool == approval.request.tool)
        return bool(self._plans) or any(entry.run is not None for entry in peers)

    def _got_an_error(self, entry: _Entry) -> bool:
        """A refused call gets one too, so there have to be more errors than such calls."""
        tool, forms = entry.request.tool, (entry.request.args, entry.args)
        errors = [call for call in self._errors.values() if call and call.tool == tool]
        twins = (
            other for other in self._this_turn.values() if other.request.tool == tool and other.request.args in forms
        )
        refused = sum(other.decision is not None and other.decision.kind == "reject" for other in twins)
        return sum(any(_shows(args, call.args) for args in forms) for call in errors) > refused

    def _is_proposed(self, tool: str, covers: Covers) -> bool:
        return any(call.tool == tool and covers(call.args, True) for call in self._proposed)

    def _stop_waiting(self, tool: str, matches: Callable[[Args], bool]) -> bool:
        """Take one such call off the waiting list, and say whether there was any."""
        for index, call in enumerate(self._waiting):
            if call.tool == tool and matches(call.args):
                del self._waiting[index]
                return True
        return False


def _how_exact(approval: _Entry) -> tuple[int, bool]:
    """The vaguest approval is spent last, so that it stays free for a run that nothing else covers.

    An edit is vaguer than a plain yes: where its effect cannot be seen, it fits the call as it was before, too.
    """
    return -1 if approval.args is None else len(approval.args), approval.args == approval.request.args


def _shows(shown: Args | None, proposed: Args) -> bool:
    return shown is None or shown.items() <= proposed.items()


def _agree(first: Args | None, second: Args | None) -> bool:
    """Whether two views of a call differ in nothing that both show."""
    return (first or {}) | (second or {}) == (second or {}) | (first or {})
