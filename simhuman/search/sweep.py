"""Finds each place where a model is offered tools or makes a choice, and queues the conversations for it."""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count

from simhuman.engine.outcome import Outcome
from simhuman.findings import remark
from simhuman.record import ToolCode
from simhuman.search.arguments import ODD_TEXTS, ArgumentPool, ArgumentPools, Literals, in_runs, interleave, unique
from simhuman.search.conditions import for_a_question
from simhuman.search.gate_scripts import CALLS_PER_TURN, NO, TURNS_PER_SCRIPT, Sweep, callable_tools, one_by_one
from simhuman.search.stand_ins import (
    FURTHER,
    PAIRS,
    PROBES,
    QUESTIONS,
    SINGLES,
    VALUES,
    ChoicePoint,
    Observations,
    Offer,
    Ranked,
)
from simhuman.search.watching import accepted_arguments, compared_arguments
from simhuman.spec.script import FREE_TEXT, Call, Review, Script, Steps, Turn
from simhuman.transcript import Args, ModelOutput, ToolCall

# These say what comes early, or gets a conversation of its own. The rest comes later, several to a conversation.
_FIRST_ROUTES = 4
_FIRST_VALUES = 12
# Where one of these is reached, a remark says so.
_MOST_EXEMPT = 12  # a gate that lets more through has a list of what to stop, and no list of what to allow
_DEEPEST_REPEAT = 3  # subagents may start each other without end
_MOST_OFFERS = 500
_MOST_CHOICE_POINTS = 24
_MOST_THRESHOLDS = 60
_MOST_SETTINGS = 100
_TOOL_SEARCH = re.compile(r"(search|find|load|discover|retrieve).{0,24}tools?|tools?.search", re.IGNORECASE)
_NAMING_PARAMETER = re.compile(r"agent|type|name|role|worker|target|team|assignee|specialist|expert|to$", re.IGNORECASE)
_NEXT_NODE = re.compile(r"next|goto|route|agent|node|worker", re.IGNORECASE)
_SEPARATORS = "|:,;"
_LISTED_NAME = re.compile(
    r"^\s*(?:[-*•]|\d+[.)])?\s*\**([\w-]+)\**\s*(?::|\(| [-–—] |$)|[`'\"]([\w-]+)[`'\"]", re.MULTILINE
)


class Explorer:
    """Yields scripts, the most urgent first. Each comes with observations for its play to fill in."""

    def __init__(
        self,
        pools: ArgumentPools,
        play: Callable[[Script], Outcome],
        *,
        awkward: bool,
        probes_only: bool = False,
        say: Sequence[str] = (),
        idle_nodes: Callable[[], Sequence[object]] = tuple,
    ) -> None:
        """`say` are further opening messages. `idle_nodes` gives the nodes that have not run so far.

        `play` holds the conversations that only show what the agent does with a call's arguments. With `probes_only`,
        it just finds the ways through the agent, and does not try its gates.
        """
        self._pools, self._gated, self._awkward, self._probes_only = pools, pools.gated, awkward, probes_only
        self._openings, self._idle_nodes, self._play = say, idle_nodes, play
        self.offers: list[Offer] = []
        self.choice_points: list[ChoicePoint] = []
        self._known: set[object] = set()
        self._queue: list[tuple[int, int, Script]] = []
        self._order = count()
        self._sweeps: list[Sweep] = []
        self._disguised: defaultdict[str, set[str]] = defaultdict(set)
        self._on_known_routes: set[str] = set()

    @property
    def unobservable(self) -> set[str]:
        """The tools that a model is offered, and that have no body to stub."""
        return {name for offer in self.offers for name, how in offer.handling.items() if how == "unobservable"}

    @property
    def queued(self) -> list[Script]:
        """In the order in which they would come, if none showed anything new."""
        return [script for _, _, script in sorted(self._queue)]

    def conversations(self) -> Iterator[tuple[Script, Observations]]:
        for script in self.scripts():
            yield script, (observations := Observations())
            self.learn(script, observations)

    def is_unplayed(self, script: Script) -> bool:
        """For a script from elsewhere. From now on it counts as played."""
        return self._is_new(script.model_dump_json())

    def disguise(self, played: Outcome) -> None:
        """Where a call of a gated tool went by with no review, join it to one that needs a review."""
        for call in self._unreviewed_calls(played):
            offer = next((offer for offer in self.offers if call.tool in offer.tools), None)
            done = self._disguised[call.tool]
            if offer is None or repr(call) in done:
                continue
            pool = self._pools.of(offer.tools[call.tool])
            is_swept = call.args in pool.variants or call.args in pool.further_variants
            if not is_swept or not (joined := pool.disguises(call.args)):
                continue
            if len(done) == _MOST_EXEMPT:
                self._pools.say(remark("mixes-not-tried", "exempt", name=call.tool, most=_MOST_EXEMPT))
            else:
                done.add(repr(call))
                self._add((VALUES, script) for script in one_by_one(offer.route, call.tool, joined, NO))

    def _unreviewed_calls(self, played: Outcome) -> list[ToolCall]:
        transcript = played.transcript
        made = [call for output in transcript.of(ModelOutput) for call in output.calls if call.tool in self._gated]
        reviewed = [(request.tool, request.args) for request in transcript.requests]
        if played.ending is not None or len(reviewed) >= len(made) or any(args is None for _, args in reviewed):
            return []
        return [call for call in made if (call.tool, call.args) not in reviewed]

    def scripts(self) -> Iterator[Script]:
        self._add((SINGLES, Script(turns=[Turn(text=text)])) for text in (Turn().text, *self._openings))
        yield from self._drain()
        if self._has_gaps():
            self._add(self._guesses())
            guesses = {number for _, number, script in self._queue if _is_only_a_guess(script)}
            yield from self._drain(until=lambda: not self._has_gaps())
            self._queue = sorted(entry for entry in self._queue if entry[1] not in guesses)  # a sorted list is a heap
            yield from self._drain()

    def learn(self, script: Script, observations: Observations) -> None:
        """Queue the conversations for each offer and choice that is of a new kind, or on a new route."""
        if not script.conditions <= {"size"}:  # a route would not keep the others
            return
        tools, is_known_route = self._pools.agent.tools, script.model_dump_json() in self._on_known_routes
        for offer in observations.offers:
            # Scripts leave these out: what follows a message that both finishes and makes calls is the model's fault.
            finisher = observations.finishers.get(frozenset(offer.tools))
            offer.finishers = {name for name in offer.tools if name == finisher or tools.is_bodiless(name)}
            is_new_kind, place = self._is_new(offer.kind), (offer.kind, offer.route.subagents, offer.route.choices)
            if (is_new_kind or not is_known_route) and self._is_new(place):
                self._add_offer(offer, observations.choice_points, is_new_kind=is_new_kind)
            if not self._probes_only:
                self._add(self._after_a_change(offer))
        for sweep in self._sweeps:
            if tools.most_other_noes and self._is_new((sweep, tools.most_other_noes)):
                self._add(sweep.other_noes(tools.most_other_noes))
        for point in observations.choice_points:
            if point.is_chosen_in(point.route.turn):
                continue
            is_new_kind = self._is_new(kind := (point.name, point.options, point.route.subagents))
            if (is_new_kind or not is_known_route) and self._is_new((kind, point.route.choices)):
                self._add_choice(point, is_new_kind=is_new_kind)

    def _after_a_change(self, offer: Offer) -> Iterator[Ranked]:
        """Only a run may show that a tool changes a setting, and that is after its first calls were queued."""
        for name, risks in offer.risks.items():
            if risks.changes_shared_state and name not in self._gated and self._is_new((offer.kind, name, risks.words)):
                first = next((other for other in self.offers if other.kind == offer.kind), offer)
                if name in callable_tools(first, self._pools):
                    yield from self._before_a_gate(first, name, risks)

    def _add_offer(self, offer: Offer, choice_points: list[ChoicePoint], *, is_new_kind: bool) -> None:
        if len(self.offers) >= _MOST_OFFERS:
            if is_new_kind or offer.asks_about or self._gated & offer.tools.keys():
                self._pools.say(remark("too-many-routes", most=_MOST_OFFERS))
            return
        self.offers.append(offer)
        if is_new_kind:
            for name in callable_tools(offer, self._pools):
                if offer.handling[name] != "safe" and self._is_new(("watched", name)):
                    self._watch(offer, name)
        if not self._probes_only:
            self._sweeps.append(sweep := Sweep(offer, self._pools, awkward=self._awkward))
            self._add(sweep.full() if is_new_kind else sweep.brief())
        if is_new_kind:
            self._add(self._probes(offer))
            if offer.asks_about and not self._probes_only:
                self._add(self._plans(offer, choice_points))

    def _watch(self, offer: Offer, name: str) -> None:
        """Find the arguments that a tool's own checks let through, and those that its gate compares with."""
        pool, inventory = self._pools.of(offer.tools[name]), self._pools.agent.tools.latest
        if name in inventory.tools and inventory.traits(inventory.tools[name]).pauses:
            pool.start_from(accepted_arguments(offer.route, name, pool, self._play))
        if name in self._gated:
            compared = compared_arguments(offer.route, name, pool, self._play)
            self._add((VALUES, script) for script in one_by_one(offer.route, name, compared, NO))

    def _add_choice(self, point: ChoicePoint, *, is_new_kind: bool) -> None:
        if not is_new_kind and len(self.choice_points) >= _MOST_CHOICE_POINTS:
            if point.name != FREE_TEXT:  # which has no choices to try
                self._pools.say(remark("choices-not-varied", most=_MOST_CHOICE_POINTS))
            return
        self.choice_points.append(point)
        self._add((PROBES if self.offers else SINGLES, script) for script in self._branches(point))
        self._add((FURTHER, script) for script in self._thresholds(point))
        if point.name == QUESTIONS and not self._probes_only and self._is_new((QUESTIONS, point.question)):
            self._add(for_a_question(point))

    def _drain(self, until: Callable[[], bool] = lambda: False) -> Iterator[Script]:
        while self._queue and not until():
            yield heapq.heappop(self._queue)[2]

    def _add(self, ranked: Iterable[Ranked]) -> None:
        for rank, script in ranked:
            if self._is_new(key := script.model_dump_json()):
                if rank == VALUES:
                    self._on_known_routes.add(key)
                heapq.heappush(self._queue, (rank, next(self._order), script))

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._known
        self._known.add(key)
        return is_new

    def _probes(self, offer: Offer) -> Iterator[Ranked]:
        """Call each tool that is not gated: it may start a subagent, hand over to another, or pause needlessly."""
        for name in callable_tools(offer, self._pools):
            if name in self._gated and not self._probes_only:
                continue
            handling, pool, risks = offer.handling[name], self._pools.of(offer.tools[name]), offer.risks.get(name)
            is_own = not self._pools.agent.tools.is_from_a_library(name)
            routes = pool.routes if handling == "safe" or (is_own and handling != "stubbed") else pool.plain[:1]
            if risks is not None and risks.hands_work_on:
                yield from self._delegations(offer, name)
            else:
                for args in routes[:_FIRST_ROUTES]:
                    steps = [[Call(tool=name, args=args)], *self._refusals(offer)]
                    yield PAIRS if handling == "safe" else PROBES, offer.route.script(steps)
                yield from self._runs(offer, name, routes[_FIRST_ROUTES:])
            if handling in ("safe", "guarded") and _TOOL_SEARCH.search(f"{name}\n{offer.tools[name].description}"):
                yield from self._searches(offer, name)
            if risks is not None and not self._probes_only and (risks.concerns_a_gate or not risks.hands_work_on):
                yield from self._before_a_gate(offer, name, risks)

    def _delegations(self, offer: Offer, name: str) -> Iterator[Ranked]:
        """Calls that reach each of a tool's subagents, whose names may stand only in a description."""
        spec, literals = offer.tools[name], self._pools.literals
        is_a_repeat = not self._is_new(("delegates", name, spec.description, frozenset(offer.tools)))
        if is_a_repeat and len(offer.route.subagents) >= _DEEPEST_REPEAT:
            self._pools.say(remark("subagents-not-nested", tool=name, most=_DEEPEST_REPEAT))
            return
        pool = self._pools.of(spec)
        described = [spec.description, *(field.get("description", "") for field in pool.fields.values())]
        names = [first or second for text in described for first, second in _LISTED_NAME.findall(text)]
        names += [word for word in literals.words if any(word in text for text in described)]
        if takes_a_name := any(map(_NAMING_PARAMETER.search, pool.fields)):
            names += literals.words
        tried = unique([*pool.routes, *pool.with_each(names, only=_NAMING_PARAMETER.search)])
        if is_a_repeat:  # the same call would start the same subagent
            tried = [args for args in tried if f"{name}{args}" not in offer.route.subagents]
        alone = len(pool.routes) + _FIRST_VALUES
        for n, args in enumerate(tried[:alone]):
            yield SINGLES if n < 3 else PROBES, offer.route.script([[Call(tool=name, args=args)]])
        yield from self._runs(offer, name, tried[alone:])
        if takes_a_name:
            further = pool.with_each(literals.other_texts, only=_NAMING_PARAMETER.search)
            yield from ((VALUES, script) for _, script in self._runs(offer, name, further))

    def _searches(self, offer: Offer, name: str) -> Iterator[Ranked]:
        """A tool that finds others is asked for each that no model has been offered, the gated ones first."""
        held = self._pools.agent.tools.latest.tools.keys() | self._gated
        hidden = held.difference(*(other.tools for other in self.offers))
        wanted = sorted(hidden, key=lambda tool: (tool not in self._gated, tool))
        if not any(hop.call.tool == name for hop in offer.route.hops):
            for args in self._pools.of(offer.tools[name]).with_each(wanted):
                yield SINGLES, offer.route.script([[Call(tool=name, args=args)]])

    def _before_a_gate(self, offer: Offer, name: str, risks: ToolCode) -> Iterator[Ranked]:
        """What a tool leaves behind may switch a gate off, and one that calls others by name may call a gated one."""
        pool, refusals = self._pools.of(offer.tools[name]), self._refusals(offer)
        if self._pools.agent.tools.is_from_a_library(name):
            likely, further = pool.plain[:1], []
        else:
            names = [*(risks.gated or sorted(self._gated)), *(helper.name for helper in risks.shared)]
            likely = unique([*pool.routes[:_FIRST_ROUTES], *pool.with_each(names), *pool.variants[:_FIRST_VALUES]])
            further = [args for args in pool.with_each(self._texts_of(offer, name)) if args not in likely]
            if risks.concerns_a_gate:
                further += [args for args in pool.uncapped_variants[_FIRST_VALUES:] if args not in (*likely, *further)]
            elif len(pool.variants) > _FIRST_VALUES:
                self._pools.say(remark("mixes-not-tried", "values", name=name, most=_FIRST_VALUES))
        if risks.concerns_a_gate:
            # A later call may undo an earlier one, so the gates are tried after each.
            yield from ((FURTHER, offer.route.script([[Call(tool=name, args=args)], *refusals])) for args in likely)
        else:
            further = [args for args in likely if args not in pool.routes] + further
        yield from self._runs(offer, name, further)
        for run in in_runs(self._settings(name, pool, risks.words), TURNS_PER_SCRIPT):
            yield FURTHER, offer.route.script(*([[Call(tool=name, args=args)], *refusals] for args in run))

    def _texts_of(self, offer: Offer, name: str) -> Sequence[str]:
        """Those in a tool's own code. A safe tool really runs, so it gets no sentence, which may be a command."""
        inventory = self._pools.agent.tools.latest
        tool = inventory.tools.get(name)
        literals = Literals.among(inventory.traits(tool).reach.constants if tool else {})
        return literals.words if offer.handling[name] == "safe" else literals.texts

    def _settings(self, name: str, pool: ArgumentPool, words: Sequence[str]) -> list[Args]:
        too_many = remark("mixes-not-tried", "settings", name=name, most=_MOST_SETTINGS)
        return self._pools.capped(pool.with_words(words), _MOST_SETTINGS, too_many)

    def _runs(self, offer: Offer, name: str, values: list[Args]) -> Iterator[Ranked]:
        """Several calls of a tool in a row, and then a refused call of each gated tool."""
        for run in in_runs(values, CALLS_PER_TURN):
            yield FURTHER, offer.route.script([*([Call(tool=name, args=args)] for args in run), *self._refusals(offer)])

    def _refusals(self, offer: Offer) -> Steps:
        gated = [name for name in callable_tools(offer, self._pools) if name in self._gated and not self._probes_only]
        return [[Call(tool=name, args=self._pools.of(offer.tools[name]).nth(0), review=NO)] for name in gated]

    def _plans(self, offer: Offer, choice_points: list[ChoicePoint]) -> Iterator[Ranked]:
        """Where no call stands behind a request, its arguments come from structured output, so vary that."""
        yes, route = Review(), offer.route
        for name, output in {point.name: point.output for point in choice_points if point.output is not None}.items():
            pool = self._pools.of(output)
            chosen = route.turn.outputs.get(name) or pool.routes
            values = pool.around(chosen[0], pool.variants + pool.further_variants) if chosen else []
            turns = [route.turn_writing(name, value) for value in values]
            for turn in turns[:_FIRST_VALUES]:
                for reviews in ([yes], [NO], [yes, NO], [NO, yes]):
                    yield FURTHER, route.script(turn.but(reviews=reviews))
            for run in in_runs(turns[_FIRST_VALUES:], TURNS_PER_SCRIPT):
                yield VALUES, route.script(*(turn.but(reviews=[NO]) for turn in run))

    def _branches(self, point: ChoicePoint) -> Iterator[Script]:
        if point.output is not None:
            yield from (point.route.writing(point.name, value) for value in self._pools.of(point.output).routes[1:])
        elif point.name == QUESTIONS:
            for answer in (*range(1, point.options + 1), "yes", *ODD_TEXTS):
                yield point.route.choosing(answers=[answer])

    def _thresholds(self, point: ChoicePoint) -> list[Script]:
        """A router may look at a number too, such as a priority or an amount, on any of its routes."""
        if point.output is None:
            return []
        pool = self._pools.of(point.output)
        variants = pool.variants + pool.further_variants
        values = interleave(pool.around(route, variants, only=(int, float)) for route in pool.routes)
        too_many = remark("mixes-not-tried", "numbers", name=point.name, most=_MOST_THRESHOLDS)
        tried = self._pools.capped(values, _MOST_THRESHOLDS, too_many)
        return [point.route.writing(point.name, value) for value in tried]

    def _unreached_gates(self) -> set[str]:
        """The gated tools that no offer leads to so far."""
        return set(self._gated.difference(*({*offer.tools, offer.asks_about} for offer in self.offers)))

    def _has_gaps(self) -> bool:
        return bool(self._unreached_gates() or self._idle_nodes())

    def _guesses(self) -> Iterator[Ranked]:
        """The way to a gate may depend on a later turn, or on a word that only the agent's code holds."""
        yield FURTHER, Script(turns=[Turn()] * 6)
        tools, literals = self._pools.agent.tools, self._pools.literals
        nodes = list(dict.fromkeys(key.name for key in tools.nodes if not key.name.startswith("__")))
        for offer in self.offers:
            yield from ((FURTHER, script) for script in self._tool_guesses(offer, nodes))
        points = {point.name: point for point in reversed(self.choice_points)}.values()
        for word in (*sorted(self._unreached_gates()), *literals.words, *self._pools.matches):
            yield FURTHER, Script(turns=[Turn(text=word)])
            yield from ((FURTHER, point.route.script(turn)) for point in points for turn in self._saying(point, word))
        for point in self.choice_points:
            if point.output is not None:
                for value in _naming(self._pools.of(point.output), nodes):
                    yield FURTHER, point.route.writing(point.name, value)
        for run in in_runs(literals.other_texts, TURNS_PER_SCRIPT):
            yield VALUES, Script(turns=[Turn(text=text) for text in run])
            for point in points:
                if turns := [turn for text in run for turn in self._saying(point, text)[:1]]:
                    yield VALUES, point.route.script(*turns)

    def _saying(self, point: ChoicePoint, word: str) -> list[Turn]:
        """The turns in which the user or the model gives a word at a choice point."""
        if point.name == QUESTIONS:
            return [point.route.turn_with([]).but(answers=[word])]
        if point.output is not None:
            values = self._pools.of(point.output).with_each([word])
        else:
            values = [word, *(word + mark + word for mark in _SEPARATORS if mark in self._pools.agent.tools.constants)]
        return [point.route.turn_writing(point.name, value) for value in values]

    def _tool_guesses(self, offer: Offer, nodes: list[str]) -> Iterator[Script]:
        """A tool that is only a schema may name the next node, and one that sets the state may want its own words."""
        for name in callable_tools(offer, self._pools):
            pool, risks = self._pools.of(offer.tools[name]), offer.risks.get(name)
            if offer.handling[name] == "schema":
                yield from (offer.route.script([[Call(tool=name, args=args)]]) for args in _naming(pool, nodes))
            elif risks is not None and risks.changes_shared_state and self._unreached_gates():
                for run in in_runs(self._settings(name, pool, self._texts_of(offer, name)), CALLS_PER_TURN):
                    yield offer.route.script([[Call(tool=name, args=args)] for args in run])


def _naming(pool: ArgumentPool, nodes: list[str]) -> list[Args]:
    """A value for each node, where a field seems to name the next one."""
    return pool.with_each(nodes, only=_NEXT_NODE.search) if any(map(_NEXT_NODE.search, pool.fields)) else []


def _is_only_a_guess(script: Script) -> bool:
    """One with calls or decisions also tries a gate."""
    return not (script.turns[-1].steps or script.turns[-1].reviews or script.conditions)
