"""Runs a suite's `Fuzz` and `Case` entries."""

import re
from collections.abc import Callable, Iterator
from shlex import join

from simhuman._util.imports import shown_path
from simhuman._util.secrets import MARK
from simhuman.checks import CHECKS, COMPARED_CHECKS, COMPARED_WARNINGS
from simhuman.checks.approvals import add_up, count_gates
from simhuman.engine import outcome
from simhuman.engine.agent import Agent
from simhuman.engine.holders import Holders
from simhuman.engine.outcome import Outcome
from simhuman.errors import UsageError
from simhuman.record import Blocked, CutByCondition, DeadEnd, StoppedAtEffect
from simhuman.results import GateCoverage, Result, Violation
from simhuman.runtime.scope import Remarks
from simhuman.search.arguments import ArgumentPools
from simhuman.search.asking import AskingPlaces
from simhuman.search.conditions import Tally, with_cause
from simhuman.search.coverage import CarryOver, LearnedGates, Untested
from simhuman.search.findings import Findings, Save
from simhuman.search.player import Player
from simhuman.search.stand_ins import Observations
from simhuman.search.sweep import Explorer
from simhuman.spec.plan import Options, Plan
from simhuman.spec.scenarios import Case, Fuzz, SavedCase
from simhuman.spec.script import FREE_TEXT, PREFACE, Script
from simhuman.spec.target import Outside
from simhuman.transcript import Disruption, Event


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
        self._gates: list[GateCoverage] = add_up([], self._agent.target.gates)
        self._untested = Untested(self._agent, self._explorer, remarks, holders)
        self._warnings: dict[str, Violation] = {}
        self._errors: list[str] = []
        self._doubts = dict.fromkeys(map(str, entry.unsettled))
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
            from simhuman.search.generate import Generator  # Hypothesis is slow to import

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
            self._gates = add_up([*self._gates, *count_gates(transcript, gated)], gated)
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


def places_of(script: Script, played: Outcome) -> dict[str, list[str]]:
    """For each tool of a script, the nodes whose models proposed it."""
    seen = sorted(played.remarks.visits.proposed_at)
    return {call.tool: [path for tool, path in seen if tool == call.tool] for call in script.calls()}


def why_stale(case: SavedCase, played: Outcome, pools: ArgumentPools) -> list[str]:
    if name := next((mark["name"] for mark in MARK.finditer(case.script.model_dump_json()) if mark["name"]), None):
        return [f"This case needs the secret {name}, which is not known here. Set it in .env or in the environment."]
    is_meant = isinstance(played.ending, CutByCondition) and played.ending.condition == "tool-failure"
    if isinstance(played.ending, DeadEnd) and not isinstance(played.ending, StoppedAtEffect) and not is_meant:
        return [played.ending.message]
    missed = next(_missed(case, played, pools), None)
    return [f"{missed}, so this case no longer tests what it did. Search again, or delete it."] if missed else []


def _missed(case: SavedCase, played: Outcome, pools: ArgumentPools) -> Iterator[str]:
    transcript, script, places = played.transcript, case.script, places_of(case.script, played)
    if played.ending is None:
        for tool in (tool for tool, paths in places.items() if not paths):
            yield f'No model was offered "{tool}"'
        for tool, paths in case.proposed_at.items():
            yield from (
                f'The model in "{path}" was not offered "{tool}"' for path in paths if path not in places.get(tool, ())
            )
    reached = {run.tool for run in transcript.runs} | {item.tool for item in transcript.requests if not item.invalid}
    for tool in (*places, *filter(None, [case.tool])):
        if tool not in reached and (tool == case.tool or tool in played.agent.target.gates):
            yield f'No call of "{tool}" came to a gate or to the tool'
    tools = played.agent.tools.latest
    for call in (call for call in script.calls() if tools.coerce(call.tool, call.args) is None):
        yield f'"{call.tool}" no longer takes the arguments {call.args}'
    for condition in sorted(script.conditions - transcript.conditions - {"size"}):
        yield f'The condition "{condition}" did not come about'
    for turn in script.turns:
        for name, values in turn.outputs.items():
            pool = pools.named(name)
            if name not in (FREE_TEXT, PREFACE) and values and (pool is None or not all(map(pool.is_valid, values))):
                yield f'No model was asked for an output "{name}" that takes {values[0]}'
        if turn.reviews and not transcript.requests and not reached:
            yield "No approval was asked for"
        if turn.answers and not transcript.questions:
            yield "No question was asked"
        if turn.disruption and not transcript.of(Disruption):
            yield "The agent did not pause"


def search(agent: Agent, plan: Plan, entry: Fuzz, options: Options, tell: Callable[[Result], None]) -> Search:
    def save(result: Result, script: Script, played: Outcome) -> None:
        result.violations = [_with_caveat(item, script, plan) for item in result.violations]
        violation = result.violations[0]
        case = SavedCase(check=violation.check, suite=plan.label, flags=plan.flags, tool=violation.tool, script=script)
        case.message, case.start_of = violation.message, entry.name if entry.start else None
        case.outside, case.allow = played.scope.outside, list(entry.outside.allow)
        case.proposed_at = places_of(script, played)
        opt_out = ["--outside", "report"] if case.outside == "report" else []
        try:
            result.case = case.save().as_posix()
            result.rerun = join(["simhuman", "replay", result.case, *opt_out, *options.replay_flags()])
        except UsageError as error:
            result.notes.append(f"The case was not saved: {error}")

    player = Player(agent, options.seed, entry.outside, trace=options.trace, start=entry.start)
    return Search(player, entry, options, save, tell, is_learned=plan.is_learned)


def replay(agent: Agent, plan: Plan, entry: Case, options: Options) -> Result:
    saved, name = entry.saved.restored(), entry.saved.start_of
    if name is not None and name not in plan.starts:
        raise UsageError(f'{entry.path} begins at the start= of Fuzz("{name}"), which the suite no longer has.')
    # A case cannot turn the guard off. An old one says "report" although nobody chose that.
    outside = Outside("block" if saved.outside == "block" else plan.outside.mode, (*saved.allow, *plan.outside.allow))
    player = Player(agent, options.seed, outside, trace=options.trace, start=plan.starts.get(name or ""))
    played = play_script(player, saved.script)
    if saved.check in (*COMPARED_CHECKS, *COMPARED_WARNINGS, "repeated-question") and not played.violations:
        played = played if saved.script.conditions else _with_answers_compared(player, saved, played)
    if saved.check not in CHECKS:
        played.violations += [warning for warning in played.warnings if warning.check == saved.check]
        played.warnings = [warning for warning in played.warnings if warning.check != saved.check]
    if any(violation.check == saved.check for violation in played.violations):
        played.violations = [with_cause(violation, played.transcript) for violation in played.violations]
    if not played.violations and not played.errors and not isinstance(played.ending, Blocked):
        played.doubts += why_stale(saved, played, player.pools)
    played.remarks.notes |= dict.fromkeys(
        f"In a saved case: {note}" for note in Holders(agent, played.remarks.visits).notes()
    )
    return played.result(entry.name, kind="case", case=shown_path(entry.path))


def _with_answers_compared(player: Player, saved: SavedCase, played: Outcome) -> Outcome:
    places = AskingPlaces(player, take=lambda script, played: None)
    for _, finding in places.compare_in(saved.script):
        if finding.violation.check == saved.check:
            finding.played.violations.append(finding.violation)
            return finding.played
    if saved.check != "repeated-question":
        played.doubts += [row.note for row in places.rows if row.note]
        played.doubts += [] if places.rows else ["No question was asked, so this case no longer tests what it did."]
    return played


def play_script(player: Player, script: Script) -> Outcome:
    played = player.play(script)
    played.doubts += map(str, player.agent.unknown_gates()) if played.ending is None else []
    played.doubts += [played.ending.message] if isinstance(played.ending, Blocked) and not played.doubts else []
    return played


def _with_caveat(violation: Violation, script: Script, plan: Plan) -> Violation:
    """Says where a finding rests on what was learned."""
    learned, caveat = (plan.flags or {}).get("learned"), None
    if learned is not None and violation.check == "agent-crash":
        is_guessed = any(learned.get(name) for name in ("input", "config", "context"))
        if is_guessed or re.search("KeyError|NoneType|configur", violation.message):
            caveat = "The input was a guess, and may have caused this. Give yours with --input, --config or --context."
    elif learned is not None and len(script.turns) > 1 and "messages" not in learned.get("input", ["messages"]):
        caveat = "This takes a second run on the same thread, which your client may never start."
    elif learned is not None and violation.check == "unapproved-run" and len(list(script.calls())) < 2:
        caveat = f'"{violation.tool}" is gated since it is reviewed elsewhere. To exempt this call, use Gate(when=...).'
    return violation.model_copy(update={"hint": " ".join(filter(None, [violation.hint, caveat])) or None})
