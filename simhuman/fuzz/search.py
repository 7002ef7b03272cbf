"""One search: sweep, generate, compare answers, and let coverage decide the pass."""

from collections.abc import Callable, Iterator

from simhuman.checks import COMPARED_WARNINGS, coverage
from simhuman.fuzz.agent_map import Observations
from simhuman.fuzz.answers.places import AskingPlaces
from simhuman.fuzz.carry_over import CarryOver
from simhuman.fuzz.conditions.tally import Tally
from simhuman.fuzz.explorer import Explorer
from simhuman.fuzz.findings import Findings, Save
from simhuman.fuzz.learned_gates import LearnedGates
from simhuman.fuzz.player import Player
from simhuman.fuzz.untested import Untested
from simhuman.intercept.remarks import Remarks
from simhuman.play import outcome
from simhuman.play.holders import Holders
from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import CutByCondition, DeadEnd
from simhuman.results import GateCoverage, Result, Violation
from simhuman.spec.options import Options
from simhuman.spec.scenarios import Fuzz
from simhuman.spec.script import Script
from simhuman.transcript import Event


class Search:
    def __init__(
        self,
        player: Player,
        entry: Fuzz,
        options: Options,
        save: Save,
        tell: Callable[[Result], None],
        *,
        is_learned: bool = False,
    ) -> None:
        """If the settings are learned, what they fail to cover is a doubt, and no error of the user's."""
        self._player, self._entry, self._options = player, entry, options
        self._agent = player.agent
        remarks = Remarks()
        holders = Holders(self._agent, remarks.visits)
        self._explorer = Explorer(player.pools, awkward=entry.awkward, say=entry.say, idle_nodes=holders.never_ran)
        self._conversations = self._cut_on_purpose = 0
        self._findings, self._conditions = Findings(player, entry.name, save, tell), Tally(self._agent)
        self._gates: list[GateCoverage] = coverage.add_up([], self._agent.target.gates)
        self._untested = Untested(self._agent, self._explorer, remarks, holders)
        self._warnings: dict[str, Violation] = {}
        self._errors: list[str] = []
        self._doubts = dict.fromkeys(entry.unsettled)
        self._example: list[Event] = []
        self._has_hung = self._is_finished = False
        self._places = AskingPlaces(player, self._take)
        self._learned = LearnedGates(self._agent) if is_learned else None
        self._carry_over = CarryOver(player)

    def run(self) -> list[Result]:
        """One result for each distinct violation or, with none, a single result."""
        for _ in self._conversations_in_turn():
            self._findings.settle(only_first=self._options.exit_first)
            if self._has_hung or self._agent.cancelled.is_set() or (self._findings and self._options.exit_first):
                break
        else:
            self._is_finished = True
        self._findings.settle(is_last_chance=True, only_first=self._options.exit_first)
        results = self._findings.results()
        if not results:
            reasons = self._reasons()
            verdict = outcome.verdict_of([], self._errors, reasons)
            results = [Result(name=self._entry.name, verdict=verdict, reasons=reasons, events=self._example)]
        notes, unknown = self._untested.notes(self._conversations), self._untested.unknown_gates()
        for result in map(self._summed_up, results):
            result.notes += notes + ([*self._errors, *self._doubts, *unknown] if result.violations else [])
        results[0].warnings = list(self._warnings.values())
        return results

    def findings(self) -> list[Result]:
        """The failures so far, each saved. Another thread may ask for them when the run is stopped."""
        return list(map(self._summed_up, self._findings.results(with_unshrunk=True)))

    def _reasons(self) -> list[str]:
        reasons = [*self._errors, *self._doubts]
        if not self._errors and not self._has_hung:
            conversations = self._conversations - self._cut_on_purpose
            reasons += self._untested.reasons(self._gates, conversations, is_explained=bool(reasons))
            reasons += self._learned.reasons(self._places.rows) if self._learned and not reasons else []
            reasons += self._carry_over.doubts(self._gates)
        return reasons

    def _summed_up(self, result: Result) -> Result:
        result.kind, result.gates, result.conversations = "fuzz", self._gates, self._conversations
        result.unasked, result.hosts = sorted(self._untested.unasked), self._untested.remarks.hosts
        result.questions, result.conditions = self._places.rows, self._conditions.rows(is_finished=self._is_finished)
        return result

    def _conversations_in_turn(self) -> Iterator[None]:
        """Yields whenever there may be a new failure."""
        for script, observations in self._scripts():
            if self._conditions.allows(script):
                self._take(script, self._player.play(script, observations))
                yield
        yield from () if self._errors else self._compare_answers()

    def _scripts(self) -> Iterator[tuple[Script, Observations | None]]:
        yield from self._explorer.conversations()
        if self._entry.examples and not self._errors:
            from simhuman.fuzz.generate import Generator  # Hypothesis is slow to import

            generator = Generator(
                self._explorer, self._player.pools, awkward=self._entry.awkward, conditions=self._conditions.working
            )
            yield from ((script, None) for script in generator.draw(self._entry.examples, self._options.seed))

    def _compare_answers(self) -> Iterator[None]:
        target = self._agent.target
        for script, finding in self._places.compare(self._explorer.offers, self._explorer.choice_points):
            violation = finding.violation
            if violation.check in target.ignore:
                continue
            if violation.check in COMPARED_WARNINGS and not target.strict:
                self._warnings.setdefault(violation.check, violation.model_copy(update={"event": None}))
            else:
                self._findings.take_as_it_is(script, finding.played, violation, self._conversations)
                yield

    def _take(self, script: Script, played: Outcome) -> None:
        self._conversations += 1
        transcript, gated = played.transcript, self._agent.target.gates
        self._findings.take(script, played, self._conversations)
        self._conditions.add(script, played)
        self._carry_over.notice(script, played)
        if not (isinstance(played.ending, CutByCondition) and played.ending.condition == "async"):
            self._gates = coverage.add_up([*self._gates, *coverage.count_gates(transcript, gated)], gated)
        self._untested.notice(transcript, played.remarks)
        if not script.conditions:
            self._places.notice(script, played)
        for warning in played.warnings:  # its conversation is not the one that the result shows
            self._warnings.setdefault(warning.check, warning.model_copy(update={"event": None}))
        self._doubts |= dict.fromkeys(played.doubts)
        if self._learned is not None and self._learned.notice(played):
            self._doubts |= dict.fromkeys(self._learned.unknowns)
        elif played.errors and not self._errors:
            self._errors, self._example = played.errors, transcript.events
        elif not self._errors and not script.conditions and len(self._example) < len(transcript.events) <= 20:
            self._example = transcript.events
        if isinstance(played.ending, CutByCondition):
            self._cut_on_purpose += 1
        elif (stop := transcript.stop) is not None:
            self._untested.dead_ends += [played.ending] if isinstance(played.ending, DeadEnd) else []
            self._has_hung = stop.reason == "timeout"  # each further hang would cost as long again
