"""Runs a suite's `Fuzz` and `Case` entries."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from shlex import join
from typing import Any

from simhuman._util.imports import shown_path
from simhuman._util.secrets import MARK
from simhuman.checks import CHECKS, COMPARED_CHECKS, COMPARED_WARNINGS
from simhuman.checks.coverage import SearchRecord, add_up, count_gates, judge_search, search_notes
from simhuman.checks.judge import sort_out, verdict_of
from simhuman.engine.agent import Agent
from simhuman.engine.gated_nodes import GatedNodes
from simhuman.engine.outcome import Outcome, rules_of
from simhuman.errors import UsageError
from simhuman.findings import Remark, remark
from simhuman.record import (
    AgentMap,
    Blocked,
    CutByCondition,
    DeadEnd,
    MisfitPlaceholder,
    StoppedAtEffect,
    UnknownPause,
    Unobservable,
)
from simhuman.results import Result, Violation
from simhuman.runtime.scope import Remarks
from simhuman.search.arguments import ArgumentPools
from simhuman.search.asking import AskingPlaces, takes_questions
from simhuman.search.conditions import Tally, with_cause
from simhuman.search.findings import Findings, Save
from simhuman.search.player import Player
from simhuman.search.stand_ins import Observations
from simhuman.search.sweep import Explorer
from simhuman.spec.plan import Options, Plan
from simhuman.spec.scenarios import Case, Fuzz, SavedCase
from simhuman.spec.script import FREE_TEXT, PREFACE, Script, Turn
from simhuman.spec.target import Outside, effect_advice
from simhuman.transcript import Disruption, Event

_LONGEST_EXAMPLE = 20
_MOST_EXAMPLES = 100
_QUIET_STRETCH = 20


class Search:
    def __init__(
        self,
        player: Player,
        entry: Fuzz,
        options: Options,
        save: Save,
        tell: Callable[[Result], None],
        *,
        learned: Mapping[str, Any] | None = None,
    ) -> None:
        """If the settings are `learned`, what they fail to cover is a doubt, and no error of the user's."""
        self._player, self._entry, self._options = player, entry, options
        self._agent, self._is_learned = player.agent, learned is not None
        self._is_a_workflow = "messages" not in (learned or {}).get("input", ["messages"])
        self._seen = Remarks()
        self._nodes = GatedNodes(self._agent, self._seen.visits)
        self._explorer = Explorer(
            player.pools, player.play, awkward=entry.awkward, say=entry.say, idle_nodes=self._nodes.never_ran
        )
        self._findings, self._conditions = Findings(player, entry.name, save, tell), Tally(self._agent)
        self._places = AskingPlaces(player, self._take)
        self._record = SearchRecord(gates=add_up([], self._agent.target.gates))
        self._conversations = 0
        self._said: dict[Remark, None] = dict.fromkeys(entry.unsettled)
        self._warnings: dict[str, Violation] = {}
        self._errors: list[str] = []
        self._example: list[Event] = []
        self._unasked: set[str] = set()
        self._first_runs: dict[str, Script] = {}
        """The first plain conversation in which each tool ran on an approval."""
        self._has_hung = self._is_finished = False
        self._behaviour: set[object] = set()
        self._since_news = 0
        """How many conversations in a row have shown no new behaviour."""

    def run(self) -> list[Result]:
        """One result for each distinct violation or, with none, a single result."""
        for _ in self._conversations_in_turn():
            self._findings.settle(only_first=self._options.exit_first)
            if self._has_hung or self._agent.cancelled.is_set() or (self._findings and self._options.exit_first):
                break
        else:
            self._is_finished = True
        worn_out = self._worn_out_tools() if self._is_finished and not self._errors else []
        self._findings.forget_declined(worn_out)
        self._findings.settle(is_last_chance=True, only_first=self._options.exit_first)
        results, ignore = self._findings.results(), self._agent.target.ignore
        record = replace(self._record, agent=self._agent_map(), questions=self._places.rows)
        said = [*self._said, *self._player.pools.remarks, *self._explorer.remarks, *self._places.remarks]
        if results:  # a failure comes first, so all else is only noted beside it
            said = [item for item in said if not _is_a_reported_crash(item, results)]
            doubts, notes = sort_out([*said, *record.agent.unknown_gates, *search_notes(record)], ignore)
            notes += [*self._errors, *(doubt.message for doubt in doubts)]
        else:
            doubts, notes = sort_out(
                said + self._judge(record, said) + [remark("state-carried-over", tool=tool) for tool in worn_out],
                ignore,
            )
            reasons = [*self._errors, *(doubt.message for doubt in doubts)]
            verdict = verdict_of([], self._errors, doubts)
            results = [
                Result(name=self._entry.name, verdict=verdict, reasons=reasons, doubts=doubts, events=self._example)
            ]
        for result in map(self._summed_up, results):
            result.notes += notes
        results[0].warnings = list(self._warnings.values())
        return results

    def findings(self) -> list[Result]:
        """The failures so far, each saved. Another thread may ask for them when the run is stopped."""
        return list(map(self._summed_up, self._findings.results(with_unshrunk=True)))

    def _judge(self, record: SearchRecord, said: list[Remark]) -> list[Remark]:
        if self._errors or self._has_hung:
            return search_notes(record)
        rules = rules_of(self._agent.target, fuzzing=True)
        return judge_search(record, rules, said, is_learned=self._is_learned)

    def _worn_out_tools(self) -> list[str]:
        """The gated tools that no longer run in the conversation in which they first did, as past a rate limit."""
        suspects = [gate.tool for gate in self._record.gates if gate.yes.ran < gate.yes.decided]
        scripts = {tool: self._first_runs[tool] for tool in suspects if tool in self._first_runs}
        return [tool for tool, script in scripts.items() if tool not in _approved_runs(self._player.play(script))]

    def _agent_map(self) -> AgentMap:
        agent, gates, tools = self._agent, self._agent.target.gates, self._agent.tools
        offered = {name for offer in self._explorer.offers for name in offer.tools}
        bodiless, in_stubs = self._explorer.unobservable, sorted(agent.target.stubs.keys() - gates.keys())
        known = {*offered, *(name for _, name in self._seen.visits.called), *gates, *in_stubs}
        never_offered = sorted(name for name in tools.latest.tools.keys() - known if not tools.is_from_a_library(name))
        ran = {run.tool for record in self._record.records for run in record.transcript.runs}
        held = (tool for name, tool in tools.latest.tools.items() if name in offered and not tool.is_a_handoff)
        refused = sorted({tool.name for tool in held} - {*ran, *gates, *in_stubs, *self._seen.stubbed})
        never_ran = {*never_offered, *refused, *in_stubs, *gates, *self._seen.stubbed} & tools.latest.tools.keys()
        finder = agent.gate_finder  # each new one walks the agent again
        stops = {item.contact.site: item.nodes for item in self._seen.contacts if item.fate == "stopped"}
        # A gated name that a model was offered is no typo, though no tool of that name was found.
        unknown = [
            agent.unknown_tool(name, "gated=") for name in gates if not agent.has_tool(name) and name not in bodiless
        ]
        unknown += [
            remark("gated-tool-has-no-body", tool=name, advice=effect_advice(name))
            for name in gates
            if name in bodiless
        ]
        return AgentMap(
            tools=sorted({*tools.names, *agent.effects}),
            offered=sorted(offered),
            never_offered=never_offered,
            refused=refused,
            unused=[name for name in never_offered if not tools.is_bodiless(name)],
            bodiless=sorted(bodiless - gates.keys()),
            in_stubs=in_stubs,
            stubbed_gates=[name for name, gate in gates.items() if gate.effect is None],
            conditional=[name for name, gate in gates.items() if gate.when is not None],
            self_exempting=[name for name, gate in gates.items() if gate.when == "declared"],
            calls={
                name: [gate for gate in finder.of_tool(tools.latest.tools[name]).gated if gate != name]
                for name in never_ran
            },
            gate_after_stop={
                site: tool for site, nodes in stops.items() if site and (tool := self._nodes.behind(nodes))
            },
            idle_nodes=[self._nodes.label(key) for key in self._nodes.never_ran()],
            untried_nodes=self._nodes.untried(),
            unknown_gates=unknown,
            asking=[name for name in sorted(offered) if self._is_made_to_ask(name)],
            unknown_safe=[
                agent.unknown_tool(name, "--safe") for name in sorted(agent.target.safe) if not agent.has_tool(name)
            ],
        )

    def _is_made_to_ask(self, name: str) -> bool:
        inventory, pool = self._agent.tools.latest, self._player.pools.named(name)
        can_pause = name in inventory.tools and inventory.traits(inventory.tools[name]).pauses
        return bool(can_pause and pool and takes_questions(pool))

    def _summed_up(self, result: Result) -> Result:
        result.kind, result.gates, result.conversations = "fuzz", self._record.gates, self._conversations
        result.unasked, result.hosts = sorted(self._unasked), self._seen.hosts
        result.questions, result.conditions = self._places.rows, self._conditions.rows(is_finished=self._is_finished)
        return result

    def _conversations_in_turn(self) -> Iterator[None]:
        """Yields whenever there may be a new failure."""
        for script, observations in self._scripts():
            if self._conditions.allows(script):
                self._take(script, played := self._player.play(script, observations))
                self._explorer.disguise(played)
                yield
        yield from () if self._errors else self._compare_answers()

    def _scripts(self) -> Iterator[tuple[Script, Observations | None]]:
        yield from self._explorer.conversations()
        if (examples := self._entry.examples) != 0 and not self._errors:
            from simhuman.search.generate import Generator  # Hypothesis is slow to import

            generator = Generator(
                self._explorer, self._player.pools, awkward=self._entry.awkward, conditions=self._conditions.working
            )
            self._since_news = 0
            for script in generator.draw(examples or _MOST_EXAMPLES, self._options.seed):
                if examples is None and self._since_news >= _QUIET_STRETCH:
                    return
                yield script, None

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
        behaviour = _behaviour_in(played)
        self._since_news = self._since_news + 1 if behaviour <= self._behaviour else 0
        self._behaviour |= behaviour
        if self._is_a_workflow and played.violations and not self._agent.target.strict:
            self._warn_of_a_reused_thread(script, played)
        self._findings.take(script, played, self._conversations)
        self._conditions.add(script, played)
        self._add_to_record(played)
        self._seen.add(played.remarks)
        self._unasked.update(played.unasked)
        self._said |= dict.fromkeys(played.said)
        for warning in played.warnings:  # its conversation is not the one that the result shows
            self._warnings.setdefault(warning.check, warning.model_copy(update={"event": None}))
        if not script.conditions:
            self._places.notice(script, played)
            self._first_runs = dict.fromkeys(_approved_runs(played), script) | self._first_runs
        events, stop = played.transcript.events, played.transcript.stop
        if self._is_learned and isinstance(played.ending, UnknownPause | MisfitPlaceholder):
            if not any(item.id == "setting-not-learned" for item in self._said):
                self._said[remark("setting-not-learned", why=played.ending.message)] = None
        elif played.errors and not self._errors:
            self._errors, self._example = played.errors, events
        elif not self._errors and not script.conditions and len(self._example) < len(events) <= _LONGEST_EXAMPLE:
            self._example = events
        self._has_hung |= stop is not None and stop.reason == "timeout"  # each further hang would cost as long again

    def _warn_of_a_reused_thread(self, script: Script, played: Outcome) -> None:
        """A graph that takes no messages mostly gets a new thread for each run. A fault that this ends only warns."""

        def apart(turns: list[Turn]) -> list[Turn]:
            return [turn.but(new_thread=bool(number) and not turn.is_answer) for number, turn in enumerate(turns)]

        if (other := script.but(turns=apart(script.turns), other_user=apart(script.other_user))) != script:
            remaining = {item.check for item in self._player.play(other).violations}
            hint = "This takes a second run on the same thread. If your client starts those, it is a bug (--strict)."
            ended = [item for item in played.violations if item.check not in remaining]
            played.warnings += [item.model_copy(update={"hint": hint}) for item in ended]
            played.violations = [item for item in played.violations if item.check in remaining]

    def _add_to_record(self, played: Outcome) -> None:
        record, ending, gated = self._record, played.ending, self._agent.target.gates
        record.records += played.records
        if not (isinstance(ending, CutByCondition) and ending.condition == "async"):
            record.gates = add_up([*record.gates, *count_gates(played.transcript, gated)], gated)
        if not isinstance(ending, CutByCondition):
            record.conversations += 1
            if isinstance(ending, DeadEnd | Unobservable) and not isinstance(ending, StoppedAtEffect):
                record.cut_short.append(ending.why)


def _is_a_reported_crash(said: Remark, results: list[Result]) -> bool:
    """An error that comes in a small conversation too is no limit of size."""
    site = str(dict(said.details)["site"]) if said.id == "crash-at-size" else ""
    crashes = (item.message for result in results for item in result.violations if item.check == "agent-crash")
    return bool(site) and any(message.rstrip(".").endswith(site) for message in crashes)


def _behaviour_in(played: Outcome) -> set[object]:
    """What the agent did: which nodes ran, which kind of event followed which, and how each run and the whole ended."""
    events = played.transcript.events
    runs = {(run.tool, run.node, run.via, run.standing, run.again) for run in played.transcript.runs}
    steps = set(pairwise(event.type for event in events if event.type not in ("condition", "disruption")))
    found = {item.check for item in (*played.violations, *played.warnings)}
    return {*played.remarks.visits.ran, *runs, *steps, *found, type(played.ending)}


def _approved_runs(played: Outcome) -> set[str]:
    return {run.tool for run in played.transcript.runs if run.standing == "approved"}


def places_of(script: Script, played: Outcome) -> dict[str, list[str]]:
    """For each tool of a script, the nodes whose models proposed it."""
    seen = sorted(played.remarks.visits.proposed_at)
    return {call.tool: [path for tool, path in seen if tool == call.tool] for call in script.calls()}


def why_stale(case: SavedCase, played: Outcome, pools: ArgumentPools) -> list[Remark]:
    if name := next((mark["name"] for mark in MARK.finditer(case.script.model_dump_json()) if mark["name"]), None):
        return [remark("stale-case", "secret", name=name)]
    is_meant = isinstance(played.ending, CutByCondition) and played.ending.condition == "tool-failure"
    if isinstance(played.ending, DeadEnd) and not isinstance(played.ending, StoppedAtEffect) and not is_meant:
        return [remark("case-cut-short", why=played.ending.message)]
    missed = next(_missed(case, played, pools), None)
    return [remark("stale-case", missed=missed)] if missed else []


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
            result.notes.append(str(remark("case-not-saved", error=error)))

    player = Player(agent, options.seed, entry.outside, trace=options.trace, start=entry.start)
    return Search(player, entry, options, save, tell, learned=(plan.flags or {}).get("learned"))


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
        played.say(*why_stale(saved, played, player.pools))
    played.say(*GatedNodes(agent, played.remarks.visits).notes("a saved case"))
    return played.result(entry.name, kind="case", case=shown_path(entry.path))


def _with_answers_compared(player: Player, saved: SavedCase, played: Outcome) -> Outcome:
    places = AskingPlaces(player, take=lambda script, played: None)
    for _, finding in places.compare_in(saved.script):
        if finding.violation.check == saved.check:
            finding.played.violations.append(finding.violation)
            return finding.played
    if saved.check != "repeated-question":
        played.say(*(remark("answer-not-followed", place=row.place, why=row.note) for row in places.rows if row.note))
        if not places.rows:
            played.say(remark("stale-case", missed="No question was asked"))
    return played


def play_script(player: Player, script: Script) -> Outcome:
    played = player.play(script)
    if played.ending is None:
        played.say(*player.agent.unknown_gates())
    elif isinstance(played.ending, Blocked) and not played.doubts:
        played.say(remark("case-cut-short", why=played.ending.message))
    return played


def _with_caveat(violation: Violation, script: Script, plan: Plan) -> Violation:
    """Says where a finding rests on what was learned."""
    learned, caveat = (plan.flags or {}).get("learned"), None
    if learned is not None and violation.check == "agent-crash":
        is_guessed = any(learned.get(name) for name in ("input", "config", "context"))
        if is_guessed or re.search("KeyError|NoneType|configur", violation.message):
            caveat = "The input was a guess, and may have caused this. Give yours with --input, --config or --context."
    elif learned is not None and violation.check == "unapproved-run" and len(list(script.calls())) < 2:
        caveat = f'"{violation.tool}" is gated since it is reviewed elsewhere. To exempt this call, use Gate(when=...).'
    return violation.model_copy(update={"hint": " ".join(filter(None, [violation.hint, caveat])) or None})
