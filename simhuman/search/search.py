"""Runs a suite's `Fuzz` entry."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import pairwise

from simhuman._util import made_up
from simhuman.checks import COMPARED_WARNINGS
from simhuman.checks.coverage import (
    SearchRecord,
    add_up,
    beside_failures,
    count_gates,
    judge_search,
    on_a_reused_thread,
    search_notes,
)
from simhuman.checks.judge import sort_out, verdict_of
from simhuman.endings import CutByCondition, DeadEnd, MisfitPlaceholder, StoppedAtEffect, UnknownPause, Unobservable
from simhuman.engine.agent import Agent
from simhuman.engine.gated_nodes import GatedNodes
from simhuman.engine.outcome import Outcome, rules_of
from simhuman.findings import Remark, remark
from simhuman.record import AgentMap, NodeKey
from simhuman.results import Result, Violation, add_notes
from simhuman.runtime.scope import Visits
from simhuman.search.asking import AskingPlaces, takes_questions
from simhuman.search.cases import save_case
from simhuman.search.conditions import Conditions
from simhuman.search.findings import OF_ONE_CRASH, Findings
from simhuman.search.player import Player
from simhuman.search.stand_ins import Observations
from simhuman.search.sweep import Explorer
from simhuman.search.workers import Workers, sizes_in
from simhuman.spec.plan import Options, Plan
from simhuman.spec.scenarios import Fuzz
from simhuman.spec.script import Script, Turn
from simhuman.spec.target import effect_advice
from simhuman.transcript import Event

_LONGEST_EXAMPLE = 20
_MOST_EXAMPLES = 100
_QUIET_STRETCH = 20


class Search:
    """Each conversation adds its figures to the record. All else here changes only when one shows something new."""

    def __init__(self, agent: Agent, plan: Plan, entry: Fuzz, options: Options, tell: Callable[[Result], None]) -> None:
        self._agent, self._entry, self._options = agent, entry, options
        learned = (plan.flags or {}).get("learned")
        self._is_learned = learned is not None
        """What learned settings fail to cover is a doubt, and no error of the user's."""
        self._takes_messages = "messages" in (learned or {}).get("input", ["messages"])
        self._player = player = Player(agent, options.seed, entry.outside, trace=options.trace, start=entry.start)
        self._visits = Visits()
        self._nodes = GatedNodes(agent, self._visits)
        self._explorer = Explorer(
            player.pools, player.play, awkward=entry.awkward, say=entry.say, idle_nodes=self._nodes.never_ran
        )
        save = partial(save_case, plan, entry, options)
        self._findings = Findings(player, entry.name, save, tell, only_first=options.exit_first)
        self._conditions = Conditions(agent)
        self._places = AskingPlaces(player, lambda script, played: self._count(self._learn(script, played)))
        self._workers = Workers[SearchRecord](player, options, self._knowledge)
        gates = agent.target.gates
        let_through = [name for name, gate in gates.items() if gate.when == "asked" and gate.line is None]
        self._record = SearchRecord(gates=add_up([], gates), let_through=let_through)
        self._conversations = 0
        self._said: dict[Remark, None] = dict.fromkeys(entry.unsettled)
        self._warnings: dict[str, Violation] = {}
        self._errors: list[str] = []
        self._events_of_error: list[Event] = []
        self._unasked: set[str] = set()
        self._hosts: set[tuple[str, str]] = set()
        self._stops: dict[str | None, tuple[NodeKey, ...]] = {}
        """The nodes that the guard stopped, by the line."""
        self._first_runs: dict[str, Script] = {}
        """The first plain conversation in which each tool ran on an approval."""
        self._has_hung = self._is_finished = False
        self._behaviour: set[object] = set()
        self._since_news = 0
        """How many conversations in a row have shown no new behaviour."""

    def run(self) -> list[Result]:
        """One result for each distinct violation or, with none, a single result."""
        with closing(self._workers):
            for _ in self._conversations_in_turn():
                self._findings.settle()
                if self._has_hung or self._agent.cancelled.is_set() or self._findings.are_enough:
                    break
            else:
                self._is_finished = True
        worn_out = self._worn_out_tools() if self._is_finished and not self._errors else []
        self._findings.finish(worn_out)

        record = replace(self._record, agent=self._agent_map(), questions=self._places.rows, worn_out=worn_out)
        said = [*self._said, *self._player.pools.remarks]
        if results := self._findings.results():
            violations = [violation for result in results for violation in result.violations]
            doubts, notes = sort_out(beside_failures(record, said, violations), self._agent.target.ignore)
            for result in results:
                add_notes(result, notes)
                result.notes += self._errors
                add_notes(result, {doubt.message: doubt.id for doubt in doubts})
        else:
            results = [self._result_with_no_failure(record, said)]
        results[0].warnings = list(self._warnings.values())
        return list(map(self._with_figures, results))

    def findings(self) -> list[Result]:
        """The failures so far, each saved. Another thread may ask for them when the run is stopped."""
        return list(map(self._with_figures, self._findings.results(with_unshrunk=True)))

    def _result_with_no_failure(self, record: SearchRecord, said: list[Remark]) -> Result:
        rules = rules_of(self._agent.target, fuzzing=True)
        if self._errors:
            judged = search_notes(record)
        else:
            judged = judge_search(record, rules, said, is_learned=self._is_learned)
        doubts, notes = sort_out(said + judged, rules.ignore)
        return Result(
            name=self._entry.name,
            verdict=verdict_of([], self._errors, doubts),
            reasons=[*self._errors, *(doubt.message for doubt in doubts)],
            doubts=doubts,
            notes=list(notes),
            note_ids=notes,
            events=self._events_of_error if self._errors else record.example,
        )

    def _with_figures(self, result: Result) -> Result:
        result.kind, result.gates, result.conversations = "fuzz", self._record.gates, self._conversations
        result.unasked, hosts = sorted(self._unasked), sorted(self._hosts)
        result.hosts = {tool: [host for other, host in hosts if other == tool] for tool, _ in hosts}
        result.questions = self._places.rows
        result.conditions = self._conditions.rows(self._record, is_finished=self._is_finished)
        return result

    def _conversations_in_turn(self) -> Iterator[None]:
        """Yields whenever there may be a new failure."""
        for script in self._explorer.scripts():
            yield from self._hold(script, self._explore, lambda: self._explorer.queued)
        if (examples := self._entry.examples) != 0 and not self._errors:
            from simhuman.search.generate import Generator  # Hypothesis is slow to import

            conditions = self._conditions.working(self._record)
            generator = Generator(
                self._explorer, self._player.pools, awkward=self._entry.awkward, conditions=conditions
            )
            self._since_news = 0
            scripts = generator.draw(examples or _MOST_EXAMPLES, self._options.seed)
            drawn = deque(scripts if examples else filter(self._explorer.is_unplayed, scripts))
            while drawn and (examples is not None or self._since_news < _QUIET_STRETCH):
                yield from self._hold(drawn.popleft(), self._play, lambda: drawn)
        self._workers.close()
        if not self._errors:
            yield from self._compare_answers()

    def _hold(
        self, script: Script, play: Callable[[Script], SearchRecord], later: Callable[[], Iterable[Script]]
    ) -> Iterator[None]:
        if self._conditions.allows(script):
            self._since_news += 1
            self._count(self._workers.result(script, play, lambda: filter(self._conditions.allows, later())))
            yield

    def _explore(self, script: Script) -> SearchRecord:
        figures = self._play(script, observations := Observations())
        self._explorer.learn(script, observations)
        return figures

    def _play(self, script: Script, observations: Observations | None = None) -> SearchRecord:
        figures = self._learn(script, played := self._player.play_both_orders(script, observations))
        self._explorer.disguise(played)
        return figures

    def _compare_answers(self) -> Iterator[None]:
        target = self._agent.target
        for script, violation, played in self._places.compare(self._explorer.offers, self._explorer.choice_points):
            if violation.check in target.ignore:
                continue
            if violation.check in COMPARED_WARNINGS and not target.strict:
                self._warn(violation, played)
            else:
                self._findings.take_as_it_is(script, played, violation, self._conversations)
                yield

    def _knowledge(self) -> object:
        """A value that changes whenever a conversation shows something new."""
        agent, pools = self._agent, self._player.pools
        parts = (self._visits, self._findings, self._conditions, self._places, self._explorer, pools)
        return sizes_in(self, *parts, agent, agent.needs, agent.tools, agent.source), made_up.given()

    def _learn(self, script: Script, played: Outcome) -> SearchRecord:
        """Take in all that is new in a conversation, and return its figures."""
        if not (behaviour := _behaviour_in(played)) <= self._behaviour:
            self._behaviour, self._since_news = self._behaviour | behaviour, 0
        if not self._takes_messages and played.violations and not self._agent.target.strict:
            self._try_on_new_threads(script, played)
        self._findings.take(script, played, self._conversations + 1)
        seen, ending, stop = played.remarks, played.ending, played.transcript.stop
        self._visits.add(seen.visits)
        self._hosts.update((tool, host) for tool, hosts in seen.hosts.items() for host in hosts)
        self._stops |= {item.site: item.nodes for item in seen.contacts if item.fate == "stopped"}
        self._unasked.update(played.unasked)
        self._said |= dict.fromkeys(item for item in played.said if item.id != OF_ONE_CRASH)
        for warning in played.warnings:
            self._warn(warning, played)
        if not script.conditions:
            self._places.notice(script, played)
            self._first_runs = dict.fromkeys(_approved_runs(played), script) | self._first_runs
        if stop is not None and stop.reason == "timeout":  # each further hang would cost as long again
            self._has_hung = True
            self._said[remark("search-ended-at-a-hang")] = None
        figures = self._figures_of(script, played)
        if self._is_learned and isinstance(ending, UnknownPause | MisfitPlaceholder):
            figures.example = []
            if not any(item.id == "setting-not-learned" for item in self._said):
                self._said[remark("setting-not-learned", why=ending.message)] = None
        elif played.errors and not self._errors:
            self._errors, self._events_of_error = played.errors, played.transcript.events
        return figures

    def _figures_of(self, script: Script, played: Outcome) -> SearchRecord:
        ending, events = played.ending, played.transcript.events
        figures = SearchRecord(records=played.records, conditions=Counter(self._conditions.learn(script, played)))
        if not (isinstance(ending, CutByCondition) and ending.condition == "async"):
            figures.gates = count_gates(played.transcript, self._agent.target.gates)
        if not isinstance(ending, CutByCondition):
            figures.conversations = 1
            if isinstance(ending, DeadEnd | Unobservable) and not isinstance(ending, StoppedAtEffect):
                figures.cut_short = [ending.why]
            else:
                figures.replies_used_in = set(map(str, played.scope.models.callers))
        if not script.conditions and len(events) <= _LONGEST_EXAMPLE:
            figures.example = events
        return figures

    def _count(self, figures: SearchRecord) -> None:
        self._conversations += 1
        self._record.add(figures)
        for record in figures.records:  # a worker may have played it
            self._player.runs_seen.add(record.transcript)

    def _warn(self, warning: Violation, played: Outcome) -> None:
        """The first of each check stays, since a worker does not report a later one."""
        self._warnings.setdefault(warning.check, warning.with_conversation(played.transcript.events))

    def _try_on_new_threads(self, script: Script, played: Outcome) -> None:
        """A graph that takes no messages mostly gets a new thread for each run, so see which faults remain then."""

        def apart(turns: list[Turn]) -> list[Turn]:
            return [turn.but(new_thread=number > 0 and not turn.is_answer) for number, turn in enumerate(turns)]

        if (other := script.but(turns=apart(script.turns), other_user=apart(script.other_user))) != script:
            remaining = self._player.play_both_orders(other).violations
            played.violations, warnings = on_a_reused_thread(played.violations, remaining)
            played.warnings += warnings

    def _worn_out_tools(self) -> list[str]:
        """The gated tools that no longer run in the conversation in which they first did, as past a rate limit."""
        suspects = [gate.tool for gate in self._record.gates if gate.yes.ran < gate.yes.decided]
        scripts = {tool: self._first_runs[tool] for tool in suspects if tool in self._first_runs}
        return [tool for tool, script in scripts.items() if tool not in _approved_runs(self._player.play(script))]

    def _agent_map(self) -> AgentMap:
        agent, gates, tools = self._agent, self._agent.target.gates, self._agent.tools
        held = tools.latest.tools
        offered = {name for offer in self._explorer.offers for name in offer.tools}
        bodiless, in_stubs = self._explorer.unobservable, sorted(agent.target.stubs.keys() - gates.keys())
        known = {*offered, *(name for _, name in self._visits.called), *gates, *in_stubs}
        never_offered = sorted(name for name in held.keys() - known if not tools.is_from_a_library(name))
        ran = {run.tool for record in self._record.records for run in record.transcript.runs}
        stubbed = {*gates, *in_stubs, *self._record.stubbed}
        callable_here = {tool.name for name, tool in held.items() if name in offered and not tool.is_a_handoff}
        refused = sorted(callable_here - ran - stubbed)
        finder = agent.gate_finder  # each new one walks the agent again
        # A gated name that a model was offered is no typo, though no tool of that name was found.
        typos = [name for name in gates if not agent.has_tool(name) and name not in bodiless]
        unknown = [agent.unknown_tool(name, "gated=") for name in typos]
        without_a_body = [name for name in gates if name in bodiless]
        unknown += [remark("gated-tool-has-no-body", tool=name, advice=effect_advice(name)) for name in without_a_body]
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
                name: [gate for gate in finder.of_tool(held[name]).gated if gate != name]
                for name in {*never_offered, *refused, *stubbed} & held.keys()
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


def _behaviour_in(played: Outcome) -> set[object]:
    """What the agent did: which nodes ran, which kind of event followed which, and how each run and the whole ended."""
    events = played.transcript.events
    runs = {(run.tool, run.node, run.via, run.standing, run.again) for run in played.transcript.runs}
    steps = set(pairwise(event.type for event in events if event.type not in ("condition", "disruption")))
    found = {item.check for item in (*played.violations, *played.warnings)}
    return {*played.remarks.visits.ran, *runs, *steps, *found, type(played.ending)}


def _approved_runs(played: Outcome) -> set[str]:
    return {run.tool for run in played.transcript.runs if run.standing == "approved"}
