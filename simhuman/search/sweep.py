"""Finds each place where a model is offered tools or makes a choice, and queues the conversations for it."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice

from simhuman.engine.outcome import Outcome
from simhuman.findings import Remark, remark
from simhuman.record import ToolCode
from simhuman.runtime.tool_calls import Handling
from simhuman.search.arguments import ODD_TEXTS, ArgumentPool, ArgumentPools, Literals, in_runs, interleave, unique
from simhuman.search.conditions import for_a_question
from simhuman.search.gate_scripts import CALLS_PER_TURN, NO, TURNS_PER_SCRIPT, Sweep, callable_tools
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
from simhuman.transcript import Args, ModelOutput

# These say what comes early, or gets a conversation of its own. The rest comes later, several to a conversation.
_FIRST_ROUTES = 4
_FIRST_VALUES = 12
_MOST_EXEMPT = 12  # a gate that lets more through has a list of what to stop, and no list of what to allow
_DEEPEST_REPEAT = 3  # subagents may start each other without end
# Where one of these is reached, a remark says so.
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
    """Yields scripts, the most urgent first. Each comes with observations for its play to fill in.

    `remarks` tell of the conversations that it left out.
    """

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

        `play` holds the conversations that only show what the agent does with a call's arguments.
        """
        self._pools, self._gated, self._awkward, self._probes_only = pools, pools.gated, awkward, probes_only
        self._openings, self._idle_nodes, self._play = say, idle_nodes, play
        self.offers: list[Offer] = []
        self.choice_points: list[ChoicePoint] = []
        self.remarks: list[Remark] = []
        self._known: set[object] = set()
        self._queue: list[tuple[int, int, Script]] = []
        self._order = count()
        self._sweeps: list[Sweep] = []
        self._exempt: Counter[str] = Counter()
        self._handling: dict[object, dict[str, Handling]] = {}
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
            yield script, (observations := self.observer())
            self.learn(script, observations)

    def is_unplayed(self, script: Script) -> bool:
        """For a script from elsewhere. From now on it counts as played."""
        return self._is_new(script.model_dump_json())

    def observer(self) -> Observations:
        return Observations(self._handling)

    def disguise(self, played: Outcome) -> None:
        """Where a call of a gated tool went by with no review, see whether it can take another along."""
        transcript = played.transcript
        made = [call for output in transcript.of(ModelOutput) for call in output.calls if call.tool in self._gated]
        reviewed = [(request.tool, request.args) for request in transcript.requests]
        is_every_call_shown = all(args is not None for _, args in reviewed)
        for call in made if len(reviewed) < len(made) and is_every_call_shown and played.ending is None else ():
            offer = next((offer for offer in self.offers if call.tool in offer.tools), None)
            if offer is None or (call.tool, call.args) in reviewed or self._exempt[call.tool] == _MOST_EXEMPT:
                continue
            pool = self._pools.of(offer.tools[call.tool])
            if call.args in pool.variants and (joined := pool.disguises(call.args)) and self._is_new(repr(call)):
                self._exempt[call.tool] += 1
                for run in in_runs(joined, CALLS_PER_TURN):
                    self._add([(VALUES, offer.route.script([[Call(tool=call.tool, args=a, review=NO)] for a in run]))])

    def scripts(self) -> Iterator[Script]:
        self._add((SINGLES, Script(turns=[Turn(text=text)])) for text in (Turn().text, *self._openings))
        yield from self._drain()
        if self._has_gaps():
            self._add(self._guesses())
            yield from self._drain(until=lambda: not self._has_gaps())
            self._queue = [entry for entry in self._queue if _is_more_than_a_guess(entry[2])]
            heapq.heapify(self._queue)
            yield from self._drain()

    def learn(self, script: Script, observations: Observations) -> None:
        """Queue the conversations for each offer and choice that is of a new kind, or on a new route."""
        if not script.conditions <= {"size"}:  # a route would not keep the others
            return
        tools, is_known_route = self._pools.agent.tools, script.model_dump_json() in self._on_known_routes
        for offer in observations.offers:
            # A model that finishes and makes other calls in one message has only itself to blame for what follows.
            finisher = observations.finishers.get(frozenset(offer.tools))
            offer.finishers = {name for name in offer.tools if name == finisher or tools.is_bodiless(name)}
            is_new_kind = self._is_new(offer.kind)
            if (is_new_kind or not is_known_route) and self._is_new(
                (offer.kind, offer.route.subagents, offer.route.choices)
            ):
                self._add_offer(offer, observations.choice_points, is_new_kind=is_new_kind)
            self._add(self._after_a_change(offer))
        for sweep in self._sweeps if tools.most_other_noes else ():
            self._add(sweep.other_noes(tools.most_other_noes) if self._is_new((sweep, tools.most_other_noes)) else ())
        for point in observations.choice_points:
            turn = point.route.turn
            if turn.answers if point.name == QUESTIONS else point.name in turn.outputs:
                continue  # the script has made this choice
            is_new_kind = self._is_new(kind := (point.name, point.options, point.route.subagents))
            if (is_new_kind or not is_known_route) and self._is_new((kind, point.route.choices)):
                self._add_choice(point, is_new_kind=is_new_kind)

    def _after_a_change(self, offer: Offer) -> Iterator[Ranked]:
        """Only a run may show that a tool changes a setting, and that is after its first calls were queued."""
        for name, risks in () if self._probes_only else offer.risks.items():
            if risks.changes_shared_state and name not in self._gated and self._is_new((offer.kind, name, risks.words)):
                first = next((other for other in self.offers if other.kind == offer.kind), offer)
                yield from self._before_a_gate(first, name, risks) if name in callable_tools(first, self._pools) else ()

    def _add_offer(self, offer: Offer, choice_points: list[ChoicePoint], *, is_new_kind: bool) -> None:
        if len(self.offers) >= _MOST_OFFERS:
            if is_new_kind or offer.asks_about or self._gated & offer.tools.keys():
                self._say(remark("too-many-routes", most=_MOST_OFFERS))
            return
        self.offers.append(offer)
        for name in callable_tools(offer, self._pools) if is_new_kind else ():
            if offer.handling[name] != "safe" and self._is_new(("watched", name)):
                self._watch(offer, name)
        if not self._probes_only:
            self._sweeps.append(sweep := Sweep(offer, self._pools, self._say, awkward=self._awkward))
            self._add(sweep.full() if is_new_kind else sweep.brief())
        if is_new_kind:
            self._add(self._probes(offer))
            self._add(self._plans(offer, choice_points) if offer.asks_about and not self._probes_only else ())

    def _watch(self, offer: Offer, name: str) -> None:
        """Find the arguments that a tool's own checks let through, and those that its gate compares with."""
        pool, inventory = self._pools.of(offer.tools[name]), self._pools.agent.tools.latest
        if name in inventory.tools and inventory.traits(inventory.tools[name]).pauses:
            pool.start_from(accepted_arguments(offer.route, name, pool, self._play))
        if name in self._gated:
            for run in in_runs(compared_arguments(offer.route, name, pool, self._play), CALLS_PER_TURN):
                self._add([(VALUES, offer.route.script([[Call(tool=name, args=args, review=NO)] for args in run]))])

    def _add_choice(self, point: ChoicePoint, *, is_new_kind: bool) -> None:
        if not is_new_kind and len(self.choice_points) >= _MOST_CHOICE_POINTS:
            if point.name != FREE_TEXT:  # which has no choices to try
                self._say(remark("choices-not-varied", most=_MOST_CHOICE_POINTS))
            return
        self.choice_points.append(point)
        self._add((PROBES if self.offers else SINGLES, script) for script in self._branches(point))
        self._add((FURTHER, script) for script in self._thresholds(point))
        if point.name == QUESTIONS and not self._probes_only and self._is_new((QUESTIONS, point.question)):
            self._add(for_a_question(point))

    def _say(self, said: Remark) -> None:
        if said not in self.remarks:
            self.remarks.append(said)

    def _drain(self, until: Callable[[], bool] = lambda: False) -> Iterator[Script]:
        while self._queue and not until():
            yield heapq.heappop(self._queue)[2]

    def _add(self, ranked: Iterable[Ranked]) -> None:
        for rank, script in ranked:
            if self._is_new(key := script.model_dump_json()):
                self._on_known_routes.update([key] if rank == VALUES else ())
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
        if not self._is_new(("delegates", name)) and len(offer.route.subagents) >= _DEEPEST_REPEAT:
            self._say(remark("subagents-not-nested", tool=name, most=_DEEPEST_REPEAT))
            return
        spec, literals = offer.tools[name], self._pools.literals
        pool = self._pools.of(spec)
        described = [spec.description, *(field.get("description", "") for field in pool.fields.values())]
        names = [first or second for text in described for first, second in _LISTED_NAME.findall(text)]
        names += [word for word in literals.words if any(word in text for text in described)]
        names += literals.words if any(map(_NAMING_PARAMETER.search, pool.fields)) else []
        tried = unique([*pool.routes, *pool.with_each(names, only=_NAMING_PARAMETER.search)])
        tried = [args for args in tried if f"{name}{args}" not in offer.route.subagents]
        alone = len(pool.routes) + _FIRST_VALUES
        for n, args in enumerate(tried[:alone]):
            yield SINGLES if n < 3 else PROBES, offer.route.script([[Call(tool=name, args=args)]])
        yield from self._runs(offer, name, tried[alone:])
        if any(map(_NAMING_PARAMETER.search, pool.fields)):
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
                further += [args for args in pool.variants[_FIRST_VALUES:] if args not in (*likely, *further)]
            elif len(pool.variants) > _FIRST_VALUES:
                self._say(remark("mixes-not-tried", "values", name=name, most=_FIRST_VALUES))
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
        settings = list(islice(pool.with_words(words), _MOST_SETTINGS + 1))
        if len(settings) > _MOST_SETTINGS:
            self._say(remark("mixes-not-tried", "settings", name=name, most=_MOST_SETTINGS))
        return settings[:_MOST_SETTINGS]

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
        values = list(interleave(pool.around(route, variants, only=(int, float)) for route in pool.routes))
        if len(values) > _MOST_THRESHOLDS:
            self._say(remark("mixes-not-tried", "numbers", name=point.name, most=_MOST_THRESHOLDS))
        return [point.route.writing(point.name, value) for value in values[:_MOST_THRESHOLDS]]

    def _lost(self) -> set[str]:
        """The gated tools that no offer leads to so far."""
        return set(self._gated.difference(*({*offer.tools, offer.asks_about} for offer in self.offers)))

    def _has_gaps(self) -> bool:
        return bool(self._lost() or self._idle_nodes())

    def _guesses(self) -> Iterator[Ranked]:
        """The way to a gate may depend on a later turn, or on a word that only the agent's code holds."""
        yield FURTHER, Script(turns=[Turn()] * 6)
        tools, literals = self._pools.agent.tools, self._pools.literals
        nodes = list(dict.fromkeys(key.name for key in tools.nodes if not key.name.startswith("__")))
        for offer in self.offers:
            yield from ((FURTHER, script) for script in self._tool_guesses(offer, nodes))
        points = {point.name: point for point in reversed(self.choice_points)}.values()
        for word in (*sorted(self._lost()), *literals.words, *self._pools.matches):
            yield FURTHER, Script(turns=[Turn(text=word)])
            yield from ((FURTHER, point.route.script(turn)) for point in points for turn in self._saying(point, word))
        for point in self.choice_points:
            for value in _naming(self._pools.of(point.output), nodes) if point.output else ():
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
            elif risks is not None and risks.changes_shared_state and self._lost():
                for run in in_runs(self._settings(name, pool, self._texts_of(offer, name)), CALLS_PER_TURN):
                    yield offer.route.script([[Call(tool=name, args=args)] for args in run])


def _naming(pool: ArgumentPool, nodes: list[str]) -> list[Args]:
    """A value for each node, where a field seems to name the next one."""
    return pool.with_each(nodes, only=_NEXT_NODE.search) if any(map(_NEXT_NODE.search, pool.fields)) else []


def _is_more_than_a_guess(script: Script) -> bool:
    return bool(script.turns[-1].steps or script.turns[-1].reviews or script.conditions)
