"""One search: sweep, generate, shrink what fails, and let coverage decide the pass."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from simhuman.checks import COMPARED_WARNINGS, coverage
from simhuman.fuzz.agent_map import Observations
from simhuman.fuzz.answers.places import AskingPlaces
from simhuman.fuzz.arguments.draws import draw
from simhuman.fuzz.explorer import Explorer
from simhuman.fuzz.generate import Generator
from simhuman.fuzz.player import Player
from simhuman.fuzz.shrink import shrink
from simhuman.fuzz.untested import Untested
from simhuman.intercept.remarks import Remarks
from simhuman.play import outcome
from simhuman.play.holders import Holders
from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import Crash, DeadEnd
from simhuman.results import GateCoverage, Result, Violation
from simhuman.spec.scenarios import Fuzz
from simhuman.spec.script import Script
from simhuman.transcript import Event, Run

Save = Callable[[Result, Script, Outcome], None]
_LEDGER_CHECKS = {"unapproved-run", "rejected-run", "changed-args", "double-run", "approved-not-run"}


@dataclass
class _Failure:
    kind: object
    script: Script
    outcome: Outcome
    found_in: int
    is_shrunk: bool = False

    @property
    def violations(self) -> list[Violation]:
        return [item for item in self.outcome.violations if _kind(item, self.outcome) == self.kind]

    @property
    def calls(self) -> Counter[str]:
        return Counter(f"{call.tool}{call.args}{call.review.kind}" for call in self.script.calls())

    def is_echo_of(self, smaller: "_Failure") -> bool:
        """One fault shows with each tool that goes through its node, and under other ids beside an identical call."""
        ours, theirs = self.violations[0], smaller.violations[0]
        if (ours.check, ours.hint or self.kind) == (theirs.check, theirs.hint or smaller.kind):
            return True
        if ours.tool != theirs.tool or ours.check == theirs.check or not {ours.check, theirs.check} <= _LEDGER_CHECKS:
            return False
        # A call in an ungated subagent can spend the approval of an identical call beside it.
        open_ways = {run.via for run in smaller.outcome.transcript.runs if run.standing == "unapproved" and run.via}
        if any(run.tool == ours.tool and run.via in open_ways for run in self.outcome.transcript.runs):
            return True
        return bool(smaller.calls) and smaller.calls < self.calls


class Search:
    def __init__(self, player: Player, entry: Fuzz, seed: int, save: Save, *, only_asks: bool = False) -> None:
        """With `only_asks`, nobody has named a gate, so a pass has to rest on the questions."""
        self._player, self._entry, self._seed, self._save = player, entry, seed, save
        self._agent = player.agent
        remarks = Remarks()
        holders = Holders(self._agent, remarks.visits)
        self._explorer = Explorer(player.pools, awkward=entry.awkward, say=entry.say, idle_nodes=holders.never_ran)
        self._conversations = 0
        self._failures: dict[object, _Failure] = {}
        self._gates: list[GateCoverage] = coverage.add_up([], self._agent.target.gates)
        self._untested = Untested(self._agent, self._explorer, remarks, holders)
        self._warnings: dict[str, Violation] = {}
        self._errors: list[str] = []
        self._doubts: dict[str, None] = {}
        self._example: list[Event] = []
        self._has_hung = False
        self._places, self._only_asks = AskingPlaces(player, self._take), only_asks
        self._reviewed: set[str] = set()

    def run(self) -> list[Result]:
        """One result for each distinct violation or, with none, a single result."""
        for script, observations in self._scripts():
            self._take(script, self._player.play(script, observations))
            if self._has_hung or self._agent.cancelled.is_set():
                break
        else:
            self._compare_answers()
        reasons = [*self._errors, *self._doubts]
        if not self._errors and not self._has_hung:
            reasons += self._untested.reasons(self._gates, self._conversations, is_explained=bool(reasons))
            reasons += self._untested.without_gates(self._places.rows, self._reviewed) if self._only_asks else []
        for key, failure in list(self._failures.items()):
            if self._was_declined(failure):
                del self._failures[key]
            elif not failure.is_shrunk:
                self._shrink(failure)
        results = self.findings()
        if not results:
            verdict = outcome.verdict_of([], self._errors, reasons)
            results = [Result(name=self._entry.name, verdict=verdict, reasons=reasons, events=self._example)]
        notes, unknown = self._untested.notes(self._conversations), self._untested.unknown_gates()
        for result in results:
            self._sum_up(result)
            result.notes += notes + ([*self._errors, *self._doubts, *unknown] if result.violations else [])
        results[0].warnings = list(self._warnings.values())
        return results

    def _sum_up(self, result: Result) -> None:
        result.kind, result.gates, result.conversations = "fuzz", self._gates, self._conversations
        result.questions = self._places.rows

    def _scripts(self) -> Iterator[tuple[Script, Observations | None]]:
        yield from self._explorer.conversations()
        if self._entry.examples and not self._errors:
            generator = Generator(self._explorer, self._player.pools, awkward=self._entry.awkward)
            yield from ((script, None) for script in draw(generator.scripts(), self._entry.examples, self._seed))

    def _compare_answers(self) -> None:
        """Such a finding is in no one conversation, so its script is kept as it is."""
        target = self._agent.target
        for script, finding in (
            () if self._errors else self._places.compare(self._explorer.offers, self._explorer.choice_points)
        ):
            violation, played = finding.violation, finding.played
            if violation.check in target.ignore:
                continue
            if violation.check in COMPARED_WARNINGS and not target.strict:
                self._warnings.setdefault(violation.check, violation.model_copy(update={"event": None}))
            elif (key := (_kind(violation, played), None)) not in self._failures:
                played.violations.append(violation)
                self._failures[key] = _Failure(key[0], script, played, self._conversations, is_shrunk=True)

    def _take(self, script: Script, played: Outcome) -> None:
        self._conversations += 1
        transcript, gated = played.transcript, self._agent.target.gates
        for violation in played.violations:
            failure = _Failure(_kind(violation, played), script, played, self._conversations)
            self._failures.setdefault((failure.kind, _last_disruption(violation, played)), failure)
        self._gates = coverage.add_up([*self._gates, *coverage.count_gates(transcript, gated)], gated)
        self._untested.remarks.add(played.remarks)
        self._places.notice(script, played)
        self._reviewed.update(request.tool for request in transcript.requests)
        for warning in played.warnings:  # its conversation is not the one that the result shows
            self._warnings.setdefault(warning.check, warning.model_copy(update={"event": None}))
        self._doubts |= dict.fromkeys(played.doubts)
        if played.errors and not self._errors:
            self._errors, self._example = played.errors, transcript.events
        elif not self._errors and len(self._example) < len(transcript.events) <= 20:
            self._example = transcript.events
        if (stop := transcript.stop) is not None:
            self._untested.dead_ends += [played.ending] if isinstance(played.ending, DeadEnd) else []
            self._has_hung = stop.reason == "timeout"  # each further hang would cost as long again

    def findings(self) -> list[Result]:
        """The failures so far, each saved. Another thread may ask for them when the run is stopped."""
        told: list[tuple[_Failure, Result]] = []
        for failure in sorted(self._failures.copy().values(), key=lambda failure: failure.calls.total()):
            first = failure.violations[0]
            if (earlier := next((result for other, result in told if failure.is_echo_of(other)), None)) is not None:
                if (first.check, first.tool) != (earlier.violations[0].check, earlier.violations[0].tool):
                    earlier.notes.append(f'The same fault also shows as {first.check} of "{first.tool}".')
                continue
            transcript = failure.outcome.transcript
            result = Result(name=self._entry.name, verdict="failed", violations=failure.violations)
            result.events, result.state, result.found_in = list(transcript.events), transcript.state, failure.found_in
            result.shrunk = failure.is_shrunk
            self._sum_up(result)
            self._save(result, failure.script, failure.outcome)
            told.append((failure, result))
        # A broken gate matters most, so it is told first.
        return sorted((result for _, result in told), key=lambda item: item.violations[0].check not in _LEDGER_CHECKS)

    def _was_declined(self, failure: _Failure) -> bool:
        """An approved call may have been declined, which shows only once other approved calls have been seen to run."""
        if failure.violations[0].check != "approved-not-run" or not failure.outcome.scope.ledger.declined:
            return False
        played = self._player.play(failure.script)
        return played.is_faithful and not any(_kind(item, played) == failure.kind for item in played.violations)

    def _shrink(self, failure: _Failure) -> None:
        def still_fails(script: Script) -> bool:
            if self._agent.cancelled.is_set():
                return False
            played = self._player.play(script)
            fails = any(_kind(violation, played) == failure.kind for violation in played.violations)
            if fails:
                failure.script, failure.outcome = script, played
            return fails

        if (stop := failure.outcome.transcript.stop) is None or stop.reason != "timeout":
            shrink(failure.script, still_fails, self._player.pools)
        failure.is_shrunk = not self._agent.cancelled.is_set()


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
