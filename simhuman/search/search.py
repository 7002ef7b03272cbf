"""Runs a suite's `Fuzz` entry."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import pairwise
from shlex import join
from typing import Any

from simhuman._util import made_up
from simhuman.checks import COMPARED_WARNINGS
from simhuman.checks.coverage import SearchRecord, add_up, count_gates, judge_search, search_notes
from simhuman.checks.judge import sort_out, verdict_of
from simhuman.endings import CutByCondition, DeadEnd, MisfitPlaceholder, StoppedAtEffect, UnknownPause, Unobservable
from simhuman.engine.agent import Agent
from simhuman.engine.gated_nodes import GatedNodes
from simhuman.engine.outcome import Outcome, rules_of
from simhuman.errors import UsageError
from simhuman.findings import Remark, remark
from simhuman.record import AgentMap, NodeKey, Record
from simhuman.results import GateCoverage, Result, Violation
from simhuman.runtime.scope import Visits
from simhuman.search.asking import AskingPlaces, takes_questions
from simhuman.search.cases import places_of
from simhuman.search.conditions import Tally, Tried
from simhuman.search.findings import Findings, Save
from simhuman.search.player import Player
from simhuman.search.stand_ins import Observations
from simhuman.search.sweep import Explorer
from simhuman.search.workers import Workers, sizes_in
from simhuman.spec.plan import Options, Plan
from simhuman.spec.scenarios import Fuzz, SavedCase
from simhuman.spec.script import Script, Turn
from simhuman.spec.target import effect_advice
from simhuman.transcript import Event

_LONGEST_EXAMPLE = 20
_MOST_EXAMPLES = 100
_QUIET_STRETCH = 20


@dataclass
class _Counts:
    """What a conversation adds to the figures. For one that shows nothing new, that is all that it changes."""

    records: list[Record]
    gates: list[GateCoverage]
    tried: Tried
    is_cut_on_purpose: bool
    cut_short: Remark | None
    example: list[Event]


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
        self._visits = Visits()
        self._stubbed: set[str] = set()
        self._hosts: set[tuple[str, str]] = set()
        self._stops: dict[str | None, tuple[NodeKey, ...]] = {}
        """The nodes that the guard stopped, by the line."""
        self._nodes = GatedNodes(self._agent, self._visits)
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
        self._workers = Workers[_Counts](player, options, self._knowledge)

    def run(self) -> list[Result]:
        """One result for each distinct violation or, with none, a single result."""
        with closing(self._workers):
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
        gates = self._agent.target.gates if self._is_learned else {}
        # An application was seen to let these past its breakpoint, and the report lists them as run with nobody asked.
        let_through = {name for name, gate in gates.items() if gate.when == "asked" and gate.line is None}
        record = replace(record, gates=[gate for gate in record.gates if gate.tool not in let_through])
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
        known = {*offered, *(name for _, name in self._visits.called), *gates, *in_stubs}
        never_offered = sorted(name for name in tools.latest.tools.keys() - known if not tools.is_from_a_library(name))
        ran = {run.tool for record in self._record.records for run in record.transcript.runs}
        held = (tool for name, tool in tools.latest.tools.items() if name in offered and not tool.is_a_handoff)
        refused = sorted({tool.name for tool in held} - {*ran, *gates, *in_stubs, *self._stubbed})
        never_ran = {*never_offered, *refused, *in_stubs, *gates, *self._stubbed} & tools.latest.tools.keys()
        finder = agent.gate_finder  # each new one walks the agent again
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
                site: tool for site, nodes in self._stops.items() if site and (tool := self._nodes.behind(nodes))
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
        result.unasked, hosts = sorted(self._unasked), sorted(self._hosts)
        result.hosts = {tool: [host for other, host in hosts if other == tool] for tool, _ in hosts}
        result.questions, result.conditions = self._places.rows, self._conditions.rows(is_finished=self._is_finished)
        return result

    def _conversations_in_turn(self) -> Iterator[None]:
        """Yields whenever there may be a new failure."""
        for script in self._explorer.scripts():
            yield from self._hold(script, self._explore, lambda: self._explorer.queued)
        if (examples := self._entry.examples) != 0 and not self._errors:
            from simhuman.search.generate import Generator  # Hypothesis is slow to import

            generator = Generator(
                self._explorer, self._player.pools, awkward=self._entry.awkward, conditions=self._conditions.working
            )
            self._since_news = 0
            scripts = generator.draw(examples or _MOST_EXAMPLES, self._options.seed)
            drawn = deque(scripts if examples else filter(self._explorer.is_unplayed, scripts))
            while drawn and (examples is not None or self._since_news < _QUIET_STRETCH):
                yield from self._hold(drawn.popleft(), self._play, lambda: drawn)
        self._workers.close()
        yield from () if self._errors else self._compare_answers()

    def _hold(
        self, script: Script, play: Callable[[Script], _Counts], later: Callable[[], Iterable[Script]]
    ) -> Iterator[None]:
        if self._conditions.allows(script):
            self._since_news += 1
            self._count(self._workers.result(script, play, lambda: filter(self._conditions.allows, later())))
            yield

    def _explore(self, script: Script) -> _Counts:
        counts = self._play(script, observations := self._explorer.observer())
        self._explorer.learn(script, observations)
        return counts

    def _play(self, script: Script, observations: Observations | None = None) -> _Counts:
        counts = self._learn(script, played := self._player.play_both_orders(script, observations))
        self._explorer.disguise(played)
        return counts

    def _knowledge(self) -> object:
        """It changes whenever a conversation shows something new. The figures are kept apart from these."""
        agent, pools = self._agent, self._player.pools
        parts = (self._visits, self._findings, self._conditions, self._places, self._explorer, pools)
        return sizes_in(self, *parts, agent, agent.needs, agent.tools, agent.source), made_up.given()

    def _compare_answers(self) -> Iterator[None]:
        target = self._agent.target
        for script, finding in self._places.compare(self._explorer.offers, self._explorer.choice_points):
            violation = finding.violation
            if violation.check in target.ignore:
                continue
            if violation.check in COMPARED_WARNINGS and not target.strict:
                self._warnings.setdefault(
                    violation.check, violation.with_conversation(finding.played.transcript.events)
                )
            else:
                self._findings.take_as_it_is(script, finding.played, violation, self._conversations)
                yield

    def _take(self, script: Script, played: Outcome) -> None:
        self._count(self._learn(script, played))

    def _learn(self, script: Script, played: Outcome) -> _Counts:
        """Take in all that is new in a conversation."""
        if not (behaviour := _behaviour_in(played)) <= self._behaviour:
            self._behaviour, self._since_news = self._behaviour | behaviour, 0
        if self._is_a_workflow and played.violations and not self._agent.target.strict:
            self._warn_of_a_reused_thread(script, played)
        self._findings.take(script, played, self._conversations + 1)
        seen = played.remarks
        self._visits.add(seen.visits)
        self._stubbed |= seen.stubbed
        self._hosts.update((tool, host) for tool, hosts in seen.hosts.items() for host in hosts)
        self._stops |= {item.site: item.nodes for item in seen.contacts if item.fate == "stopped"}
        self._unasked.update(played.unasked)
        self._said |= dict.fromkeys(played.said)
        for warning in played.warnings:  # the first one stays, since a worker does not report a later one
            self._warnings.setdefault(warning.check, warning.with_conversation(played.transcript.events))
        if not script.conditions:
            self._places.notice(script, played)
            self._first_runs = dict.fromkeys(_approved_runs(played), script) | self._first_runs
        events, stop = played.transcript.events, played.transcript.stop
        if self._is_learned and isinstance(played.ending, UnknownPause | MisfitPlaceholder):
            if not any(item.id == "setting-not-learned" for item in self._said):
                self._said[remark("setting-not-learned", why=played.ending.message)] = None
        elif played.errors and not self._errors:
            self._errors, self._example = played.errors, events
        self._has_hung |= stop is not None and stop.reason == "timeout"  # each further hang would cost as long again
        return self._counts_of(script, played)

    def _counts_of(self, script: Script, played: Outcome) -> _Counts:
        ending, events = played.ending, played.transcript.events
        condition = ending.condition if isinstance(ending, CutByCondition) else None
        is_meant = isinstance(ending, StoppedAtEffect | CutByCondition)
        has_unlearned_setting = self._is_learned and isinstance(ending, UnknownPause | MisfitPlaceholder)
        is_readable = not script.conditions and not has_unlearned_setting and len(events) <= _LONGEST_EXAMPLE
        return _Counts(
            played.records,
            [] if condition == "async" else count_gates(played.transcript, self._agent.target.gates),
            self._conditions.learn(script, played),
            is_cut_on_purpose=condition is not None,
            cut_short=ending.why if isinstance(ending, DeadEnd | Unobservable) and not is_meant else None,
            example=events if is_readable else [],
        )

    def _count(self, counts: _Counts) -> None:
        record = self._record
        self._conversations += 1
        self._conditions.tried.add(counts.tried)
        record.records += counts.records
        record.gates = add_up([*record.gates, *counts.gates], self._agent.target.gates)
        record.conversations += not counts.is_cut_on_purpose
        record.cut_short += filter(None, [counts.cut_short])
        for item in counts.records:  # a worker may have played it
            self._player.runs_seen.add(item.transcript)
        if not self._errors and len(self._example) < len(counts.example):
            self._example = counts.example

    def _warn_of_a_reused_thread(self, script: Script, played: Outcome) -> None:
        """A graph that takes no messages mostly gets a new thread for each run. A fault that this ends only warns."""

        def apart(turns: list[Turn]) -> list[Turn]:
            return [turn.but(new_thread=bool(number) and not turn.is_answer) for number, turn in enumerate(turns)]

        if (other := script.but(turns=apart(script.turns), other_user=apart(script.other_user))) != script:
            remaining = {item.check for item in self._player.play_both_orders(other).violations}
            hint = "This takes a second run on the same thread. If your client starts those, it is a bug (--strict)."
            ended = [item for item in played.violations if item.check not in remaining]
            played.warnings += [item.model_copy(update={"hint": hint}) for item in ended]
            played.violations = [item for item in played.violations if item.check in remaining]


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


def _with_caveat(violation: Violation, script: Script, plan: Plan) -> Violation:
    """Says where a finding rests on what was learned."""
    learned, caveat = (plan.flags or {}).get("learned"), None
    if learned is not None and violation.check == "agent-crash":
        is_guessed = any(learned.get(name) for name in ("input", "config", "context"))
        if is_guessed or re.search("KeyError|NoneType|configur", violation.message):
            caveat = "The input was a guess, and may have caused this. Give yours with --input, --config or --context."
    elif learned is not None and violation.check == "unapproved-run" and len(list(script.calls())) < 2:
        caveat = (
            f'"{violation.tool}" is gated since the agent marks it for review, or reviews it elsewhere. If it needs no '
            "approval, name only the others in --gated. To exempt this call, use Gate(when=...)."
        )
    return violation.model_copy(update={"hint": " ".join(filter(None, [violation.hint, caveat])) or None})
