"""A search's failures. Each is shrunk when it is found, and told at once unless it only echoes an earlier one."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from simhuman.fuzz.conditions.telling import with_cause
from simhuman.fuzz.player import Player
from simhuman.fuzz.shrink import shrink
from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import Crash
from simhuman.results import Result, Violation
from simhuman.spec.script import Script
from simhuman.transcript import Run

Save = Callable[[Result, Script, Outcome], None]
_LEDGER_CHECKS = {"unapproved-run", "rejected-run", "changed-args", "double-run", "approved-not-run"}


@dataclass(eq=False)
class _Failure:
    kind: object
    script: Script
    outcome: Outcome
    found_in: int
    is_shrunk: bool = False
    shown_as: Violation | None = None
    """How it first showed, where shrinking led to a simpler violation."""

    @property
    def violations(self) -> list[Violation]:
        return [item for item in self.outcome.violations if _kind(item, self.outcome) == self.kind]

    @property
    def cause(self) -> str | None:
        return with_cause(self.violations[0], self.outcome.transcript).hint

    @property
    def calls(self) -> Counter[str]:
        return _calls_of(self.script)

    def is_echo_of(self, smaller: "_Failure") -> bool:
        """One fault shows with each tool that goes through its node, and under other ids beside an identical call."""
        ours, theirs = self.violations[0], smaller.violations[0]
        if (ours.check, self.cause or self.kind) == (theirs.check, smaller.cause or smaller.kind):
            return True
        if ours.check == theirs.check and self.script.conditions and not smaller.script.conditions:
            return True
        if theirs.check == "unapproved-run" and ours.check in _LEDGER_CHECKS - {theirs.check}:
            # A failure that shrinking cannot part from an open gate says nothing new until that gate is shut.
            causes = {with_cause(item, self.outcome.transcript).hint for item in self.outcome.violations}
            if smaller.cause in causes - {None}:
                return True
        if ours.tool != theirs.tool or ours.check == theirs.check or not {ours.check, theirs.check} <= _LEDGER_CHECKS:
            return False
        # A call in an ungated subagent can spend the approval of an identical call beside it.
        open_ways = {run.via for run in smaller.outcome.transcript.runs if run.standing == "unapproved" and run.via}
        if any(run.tool == ours.tool and run.via in open_ways for run in self.outcome.transcript.runs):
            return True
        return bool(smaller.calls) and smaller.calls < self.calls


class Findings:
    """`save` keeps a finding as a case, and `tell` then hears of it."""

    def __init__(self, player: Player, name: str, save: Save, tell: Callable[[Result], None]) -> None:
        self._player, self._name, self._save, self._tell = player, name, save, tell
        self._known: set[object] = set()
        self._waiting: list[_Failure] = []
        self._told: list[tuple[_Failure, Result]] = []
        self._is_last_chance = False

    def __bool__(self) -> bool:
        return bool(self._told)

    def take(self, script: Script, played: Outcome, number: int) -> None:
        """Note the new failures of the conversation with this number."""
        for violation in list(played.violations):
            kind = _kind(violation, played)
            if (key := (kind, _last_disruption(violation, played))) not in self._known:
                self._known.add(key)
                self._waiting.append(_Failure(kind, script, played, number))

    def take_as_it_is(self, script: Script, played: Outcome, violation: Violation, number: int) -> None:
        """For a finding that is in no one conversation, and so cannot be shrunk."""
        if (key := (_kind(violation, played), None)) not in self._known:
            self._known.add(key)
            played.violations.append(violation)
            self._waiting.append(_Failure(key[0], script, played, number, is_shrunk=True))

    def settle(self, *, is_last_chance: bool = False, only_first: bool = False) -> None:
        """Shrink and tell the failures that wait."""
        self._is_last_chance = is_last_chance
        for failure in sorted(self._waiting, key=lambda item: item.violations[0].check not in _LEDGER_CHECKS):
            if (only_first and self._told) or self._must_wait(failure.violations[0], failure.outcome):
                continue
            if not self._was_declined(failure):
                self._shrink(failure)
                if self._player.agent.cancelled.is_set():
                    return
                if (result := self._result(failure, self._told)) is not None:
                    self._tell(result)
            self._waiting.remove(failure)

    def results(self, *, with_unshrunk: bool = False) -> list[Result]:
        """Another thread may ask for them `with_unshrunk` when the run is stopped."""
        told = list(self._told)
        for failure in list(self._waiting) if with_unshrunk else ():
            self._result(failure, told)
        # A broken gate matters most, so it is listed first.
        return sorted((result for _, result in told), key=lambda item: item.violations[0].check not in _LEDGER_CHECKS)

    def _result(self, failure: _Failure, told: list[tuple[_Failure, Result]]) -> Result | None:
        first, transcript = failure.violations[0], failure.outcome.transcript
        if (earlier := next((result for other, result in told if failure.is_echo_of(other)), None)) is not None:
            _note_echo(earlier, failure.shown_as or first)
            return None
        violations = [with_cause(item, transcript) if failure.is_shrunk else item for item in failure.violations]
        result = Result(name=self._name, kind="fuzz", verdict="failed", violations=violations, shrunk=failure.is_shrunk)
        result.events, result.state, result.found_in = list(transcript.events), transcript.state, failure.found_in
        result.output = failure.outcome.remarks.output
        _note_echo(result, failure.shown_as or first)
        self._save(result, failure.script, failure.outcome)
        told.append((failure, result))
        return result

    def _must_wait(self, violation: Violation, played: Outcome) -> bool:
        """An approved call may have been declined, which shows only once other approved calls have been seen to run."""
        return not self._is_last_chance and _may_be_declined(violation, played)

    def _was_declined(self, failure: _Failure) -> bool:
        if not _may_be_declined(failure.violations[0], failure.outcome):
            return False
        played = self._player.play(failure.script)
        return played.is_faithful and not any(_kind(item, played) == failure.kind for item in played.violations)

    def _shrink(self, failure: _Failure) -> None:
        cancelled = self._player.agent.cancelled

        def still_fails(script: Script) -> bool:
            if cancelled.is_set():
                return False
            played = self._player.play(script)
            same = (item for item in played.violations if _kind(item, played) == failure.kind)
            if fails := any(not self._must_wait(item, played) for item in same):
                failure.script, failure.outcome = script, played
            elif (simpler := self._simpler_violation(failure, script, played)) is not None:
                failure.shown_as = failure.shown_as or failure.violations[0]
                failure.kind, failure.script, failure.outcome = _kind(simpler, played), script, played
                self._known.add((failure.kind, _last_disruption(simpler, played)))
                return True
            return fails

        if not failure.is_shrunk:
            if (stop := failure.outcome.transcript.stop) is None or stop.reason != "timeout":
                shrink(failure.script, still_fails, self._player.pools)
            failure.is_shrunk = not cancelled.is_set()

    def _simpler_violation(self, failure: _Failure, script: Script, played: Outcome) -> Violation | None:
        """A broken gate shows under other ids beside an identical call. It is told by the one that needs the fewest."""
        ours = failure.violations[0]
        if ours.check not in _LEDGER_CHECKS or not Counter() < _calls_of(script) < failure.calls:
            return None
        same_gate = (item for item in played.violations if item.tool == ours.tool and item.check in _LEDGER_CHECKS)
        return next((item for item in same_gate if not _may_be_declined(item, played)), None)


def _calls_of(script: Script) -> Counter[str]:
    return Counter(f"{call.tool}{call.args}{call.review.kind}" for call in script.calls())


def _note_echo(result: Result, echo: Violation) -> None:
    note = f'The same fault also shows as {echo.check} of "{echo.tool}".'
    if (echo.check, echo.tool) != (result.violations[0].check, result.violations[0].tool) and note not in result.notes:
        result.notes.append(note)


def _may_be_declined(violation: Violation, played: Outcome) -> bool:
    return violation.check == "approved-not-run" and bool(played.scope.ledger.declined)


def _kind(violation: Violation, played: Outcome) -> object:
    """What two violations share when they are likely to be the same fault."""
    event = None if violation.event is None else played.transcript.events[violation.event]
    if violation.check == "agent-crash" and isinstance(played.ending, Crash):
        return violation.check, played.ending.error_type, played.ending.site
    place = (event.node, event.via) if isinstance(event, Run) and violation.tool else ()
    return violation.check, violation.tool, *place


def _last_disruption(violation: Violation, played: Outcome) -> str | None:
    """Each awkward move may open a hole of its own, behind the same check and tool."""
    for event in reversed(played.transcript.events[: violation.event]):
        if event.type == "disruption" or (event.type == "decision" and event.renamed_to):
            return event.kind
    return None
