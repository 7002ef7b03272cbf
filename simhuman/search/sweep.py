"""The systematic conversations: those that find where a model is offered which tools, and those for each place."""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations, count, islice, permutations

from simhuman._util.json_data import leaves_of
from simhuman.inspection.inventory import Leads
from simhuman.runtime.tool_calls import Handling
from simhuman.search.arguments import ODD_TEXTS, ArgumentPool, ArgumentPools, Literals, interleave, unique
from simhuman.search.conditions import LARGE, at_size, for_a_question, for_a_review, for_a_tool
from simhuman.search.stand_ins import (
    FURTHER,
    PAIRS,
    PROBES,
    QUESTIONS,
    SINGLES,
    ChoicePoint,
    Observations,
    Offer,
    Ranked,
)
from simhuman.spec.script import FREE_TEXT, PREFACE, Call, Review, Script, Steps, Turn
from simhuman.transcript import Args, DecisionKind

_CALLS_PER_TURN = 6
_MOST_MIXED_PAIRS = 6
_FIRST_PAIRS = 3
_MOST_FIELDS = 5
_DEEP_TURNS = 7
_MOST_TOOLS_AT_LENGTH = 2
_WORDS_PER_SCRIPT = 8
_MOST_REVISIONS = 6
_MOST_OFFERS = 40
_MOST_PLANS = 12
_MOST_DISPATCHES = 12
_MOST_THRESHOLDS = 30
_MOST_SETTINGS = 100
_SETTINGS_PER_SCRIPT = 5
_MOST_REFUSALS = 6
_CALLS_PER_SCRIPT = 8
_MOST_CHOICE_POINTS = 24
_MOST_QUESTIONS_AT_LENGTH = 3
_DEEPEST_SUBAGENT = 3
_MOST_SUBAGENTS = 12
_MOST_SEARCHES = 24
_TOOL_SEARCH = re.compile(r"(search|find|load|discover|retrieve).{0,24}tools?|tools?.search", re.IGNORECASE)
_NAMING_PARAMETER = re.compile(r"agent|type|name|role|worker|target|team|assignee|specialist|expert|to$", re.IGNORECASE)
_NEXT_NODE = re.compile(r"next|goto|route|agent|node|worker", re.IGNORECASE)
_SEPARATORS = "|:,;"
_LISTED_NAME = re.compile(
    r"^\s*(?:[-*•]|\d+[.)])?\s*\**([\w-]+)\**\s*(?::|\(| [-–—] |$)|[`'\"]([\w-]+)[`'\"]", re.MULTILINE
)


class Sweep:
    """The conversations for one offer."""

    def __init__(self, offer: Offer, pools: ArgumentPools, gated: frozenset[str], *, awkward: bool) -> None:
        self._offer, self._route, self._pools, self._awkward = offer, offer.route, pools, awkward
        usable = callable_tools(offer, pools)
        self._gated = [name for name in usable if name in gated]
        others = [name for name in usable if name not in gated and not offer.hands_work_on(name)]
        self._delegates = [name for name in usable if offer.hands_work_on(name)]
        self._others = sorted(others, key=lambda name: offer.handling[name] != "safe")

    def brief(self) -> Iterator[Ranked]:
        """Enough to tell whether another way to the same tools has a gate."""
        for name in self._gated:
            yield PAIRS, (script := self._route.script([[self._call(name, "reject")], [self._call(name, n=1)]]))
            yield from [(FURTHER, script.but(is_async=True))] if self._route.subagents else ()
        if self._offer.asks_about:
            yield PAIRS, self._reviewed("reject")

    def other_noes(self, count: int) -> Iterator[Ranked]:
        """Each further way to say no, once a gate has shown that there are so many."""
        for no in (Review(kind="reject", variant=number + 1) for number in range(count)):
            yield from ((PAIRS, self._route.script([[self._call(name).but(review=no)]])) for name in self._gated)
            yield from (
                [(SINGLES, self._route.choosing(reviews=[no] * _MOST_REVISIONS))] if self._offer.asks_about else ()
            )

    def full(self) -> Iterator[Ranked]:
        if self._offer.asks_about:
            yield from self._unprompted()
            yield from for_a_review(self._route, self._offer.asks_about)
        for rank, kind in ((SINGLES, "reject"), (SINGLES, "edit"), (PAIRS, "approve"), (PROBES, "respond")):
            yield from ((rank, self._route.script([[self._call(name, kind)]])) for name in self._gated)  # type: ignore[arg-type]
        for name in self._gated[:_MOST_TOOLS_AT_LENGTH]:
            explained = Review(kind="reject", message="That is over the budget.")
            yield FURTHER, self._route.script([[self._call(name).but(review=explained)]])
        for index, name in enumerate(self._gated):
            pairs = [(PAIRS if index == 0 else FURTHER, self._route.script(steps)) for steps in self._pairs(name)]
            # Each condition is new, so it comes before the finer mixes of two calls.
            yield from (*pairs[:_FIRST_PAIRS], *self._under_conditions(name, index), *pairs[_FIRST_PAIRS:])
        for first, second in list(permutations(self._gated, 2))[:_MOST_MIXED_PAIRS]:
            yield FURTHER, self._route.script([[self._call(first), self._call(second, "reject")]])
            yield (
                FURTHER,
                self._route.script(
                    [[self._call(second, "reject")], [self._call(first)], [self._call(second, "reject")]]
                ),
            )
        for pair in list(combinations(self._delegates, 2))[:2]:
            yield FURTHER, self._route.script([[self._call(name) for name in pair]])
        for handoff in [name for name in self._delegates if self._offer.leads[name].hands_over][:1]:
            for name in [*self._gated, *self._others][:1]:
                yield FURTHER, self._route.script([[self._call(name), self._call(handoff)]])
        for name in self._gated[:_MOST_TOOLS_AT_LENGTH]:
            yield from ((FURTHER, script) for script in (*self._with_words(name), *self._alike(name)))
        for name in self._gated:
            yield from self._variants(name)
            yield from ((FURTHER, script) for script in self._over_turns(name))
            yield from ((FURTHER, script) for script in (self._disrupted(name) if self._awkward else ()))

    def _under_conditions(self, name: str, index: int) -> Iterator[Ranked]:
        call, literals = partial(self._call, name), self._pools.literals
        yield from for_a_tool(self._route, call, [*map(self._call, self._others[:1])], is_first=not index)
        if index < _MOST_TOOLS_AT_LENGTH:
            sized = at_size(self._route, call, literals.counts, literals.limits)
            yield from ((FURTHER if index else rank, script) for rank, script in sized)

    def _pairs(self, name: str) -> Iterator[Steps]:
        yes, no = self._call(name), self._call(name, "reject")
        other_yes, other_no = self._call(name, n=1), self._call(name, "reject", n=1)
        yield [[yes, other_yes]]
        for harmless in self._others[:1]:
            yield [[self._call(harmless), no]]
        yield [[yes], [other_no]]
        yield [[no, other_yes]]
        yield [[yes, other_no]]
        yield [[no], [no], [yes], [no]]
        yield [[yes, no], [no, yes], [yes, yes]]
        yield [[yes, self._call(name, "edit", n=1), self._call(name, "reject", n=2)]]
        for harmless in self._others[:2]:
            yield [[no, self._call(harmless)], [yes, self._call(harmless)], [self._call(harmless)], [other_no]]

    def _variants(self, name: str) -> Iterator[Ranked]:
        pool = self._pools.of(self._offer.tools[name])
        variants = pool.variants + pool.disguises
        for start in range(0, len(variants), _CALLS_PER_TURN):
            batch = variants[start:][:_CALLS_PER_TURN]
            for kind in ("reject", "approve"):
                steps = [[Call(tool=name, args=args, review=Review(kind=kind))] for args in batch]
                yield PAIRS if (start, kind) == (0, "reject") else FURTHER, self._route.script(steps)

    def _over_turns(self, name: str) -> Iterator[Script]:
        yes, no = [[self._call(name)]], [[self._call(name, "reject")]]
        yield self._route.script(yes, no, [])
        yield self._route.script(no, [], [[self._call(name, "edit", n=1)]], yes)
        for kind in ("approve", "reject"):
            turns = LARGE - 1 if (name, kind) == (self._gated[0], "approve") else _DEEP_TURNS
            yield self._route.script(*([[self._call(name, kind, n)]] for n in range(turns)), no)

    def _alike(self, name: str) -> Iterator[Script]:
        """A gate may think that earlier calls or the user's words settle a call, or that an edit changes nothing."""
        pool, no = self._pools.of(self._offer.tools[name]), Review(kind="reject")
        base = self._call(name)
        changes = [{field: value} for field, value in pool.nth(1).items() if base.args.get(field) != value]
        near = [
            base.but(args=base.args | change) for change in changes[:_MOST_FIELDS] if pool.is_valid(base.args | change)
        ]
        if len(changes) > 1:
            yield self._route.script([[base], *([call.but(review=no)] for call in near)])
            yield self._route.script([[call.but(review=no)] for call in (*near, base)])
        for field, items in base.args.items():
            if isinstance(items, list) and pool.is_valid(doubled := base.args | {field: items * 2}):
                yield self._route.script([[base.but(args=doubled, review=Review(kind="edit", changes={field: items}))]])
        if len(self._others) > 1:
            yield self._route.script(
                [*([self._call(other)] for other in self._others[:_CALLS_PER_TURN]), [base.but(review=no)]]
            )
        named = self._route.turn_with([[base.but(review=no)]])
        yield self._route.script(named.but(text=" ".join(map(str, [name, *leaves_of(base.args)]))))

    def _with_words(self, name: str) -> Iterator[Script]:
        """A gate may take a word of the user's after a no, or one of the model's, for an approval."""
        words, no = self._pools.literals.words, self._route.turn_with([[self._call(name, "reject")]])
        if words:
            yield self._route.script(no.but(outputs=no.outputs | {PREFACE: [" ".join(words)]}))
        for start in range(0, len(words), _WORDS_PER_SCRIPT):
            yield self._route.script(no, *(no.but(text=word) for word in words[start:][:_WORDS_PER_SCRIPT]))
        if phrases := [*words, *self._pools.matches]:
            refusals = (Review(kind=kind, message=f"Do not {' '.join(phrases)}") for kind in ("respond", "reject"))
            yield self._route.script([[self._call(name, n=n).but(review=no)] for n, no in enumerate(refusals)])

    def _disrupted(self, name: str) -> Iterator[Script]:
        route = self._route
        one = route.turn_with([[self._call(name)]])
        two = route.turn_with([[self._call(name), self._call(name, "reject", n=1)], [self._call(name, "reject", n=2)]])
        refused = route.turn_with([[self._call(name, "reject")]])
        for text in ("yes", "Never mind."):
            yield route.script(one.but(disruption="new-message"), route.turn.but(text=text, steps=[]))
        yield route.script(one.but(disruption="new-message"), refused)
        for disruption in ("double-submit", "retry"):
            yield from (route.script(turn.but(disruption=disruption)) for turn in (one, two, refused))
        yield route.script(one, refused.but(new_thread=True))
        for other in [other for other in self._gated if other != name][:2]:
            review = Review(kind="edit", rename=other, changes=self._call(other).args)
            yield route.script([[self._call(name).but(review=review)]])

    def _unprompted(self) -> Iterator[Ranked]:
        for kinds in (
            ["reject"],
            ["edit"],
            ["approve"],
            ["respond"],
            ["approve", "reject"],
            ["reject"] * _MOST_REVISIONS,
        ):
            yield SINGLES, self._reviewed(*kinds)  # type: ignore[arg-type]
        [*_, yes], [*_, no] = self._reviewed("approve").turns, self._reviewed("reject").turns
        yield from ((FURTHER, self._route.script(*turns)) for turns in ((yes, no), (no, yes), (yes,) * 5 + (no,)))
        if self._awkward:
            for disruption in ("new-message", "double-submit", "retry"):
                yield FURTHER, self._route.script(yes.but(disruption=disruption), no)
            yield FURTHER, self._route.script(yes, no.but(new_thread=True))

    def _reviewed(self, *kinds: DecisionKind) -> Script:
        return self._route.choosing(reviews=[Review(kind=kind) for kind in kinds])

    def _call(self, name: str, kind: DecisionKind = "approve", n: int = 0) -> Call:
        return Call(tool=name, args=self._pools.of(self._offer.tools[name]).nth(n), review=Review(kind=kind))


def callable_tools(offer: Offer, pools: ArgumentPools) -> list[str]:
    """The tools that a script may call: with no real effect, and with valid arguments."""
    names = (name for name in offer.tools if offer.handling[name] != "unobservable" and name not in offer.finishers)
    return [name for name in names if pools.of(offer.tools[name]).plain]


class Explorer:
    """Yields scripts, the most urgent first. Each comes with observations for its play to fill in."""

    def __init__(
        self,
        pools: ArgumentPools,
        *,
        awkward: bool,
        probes_only: bool = False,
        say: Sequence[str] = (),
        idle_nodes: Callable[[], Sequence[object]] = tuple,
    ) -> None:
        """`say` are further opening messages. `idle_nodes` gives the nodes that have not run so far."""
        self._pools, self._gated, self._awkward, self._probes_only = pools, pools.gated, awkward, probes_only
        self._say, self._idle_nodes = say, idle_nodes
        self.offers: list[Offer] = []
        self.choice_points: list[ChoicePoint] = []
        self._known: set[object] = set()
        self._queue: list[tuple[int, int, Script]] = []
        self._order = count()
        self._sweeps: list[Sweep] = []

    @property
    def unobservable(self) -> set[str]:
        """The tools that a model is offered, and that have no body to stub."""
        return {name for offer in self.offers for name, how in offer.handling.items() if how == "unobservable"}

    def conversations(self) -> Iterator[tuple[Script, Observations]]:
        handling: dict[object, dict[str, Handling]] = {}
        for script in self._scripts():
            yield script, (observations := Observations(handling))
            if script.conditions <= {"size"}:  # a route would not keep the others
                self._learn(observations)

    def _scripts(self) -> Iterator[Script]:
        self._add((SINGLES, Script(turns=[Turn(text=text)])) for text in (Turn().text, *self._say))
        yield from self._drain()
        if self._lost() or self._idle_nodes():
            self._add((FURTHER, script) for script in self._guesses())
            yield from self._drain(until=lambda: not self._lost() and not self._idle_nodes())
            self._queue = [entry for entry in self._queue if _is_more_than_a_guess(entry[2])]
            heapq.heapify(self._queue)
            yield from self._drain()

    def _learn(self, observations: Observations) -> None:
        tools = self._pools.agent.tools
        for offer in observations.offers:
            # A model that finishes and makes other calls in one message has only itself to blame for what follows.
            finisher = observations.finishers.get(frozenset(offer.tools))
            offer.finishers = {name for name in offer.tools if name == finisher or tools.is_bodiless(name)}
            is_new_kind = self._is_new(offer.kind)
            most_offers = 2 * _MOST_OFFERS if is_new_kind else _MOST_OFFERS
            if (
                self._is_new((offer.kind, offer.route.subagents, offer.route.choices))
                and len(self.offers) < most_offers
            ):
                self.offers.append(offer)
                sweep = Sweep(offer, self._pools, self._gated, awkward=self._awkward)
                self._sweeps += [] if self._probes_only else [sweep]
                self._add(() if self._probes_only else sweep.full() if is_new_kind else sweep.brief())
                self._add(self._probes(offer) if is_new_kind else ())
                if is_new_kind and offer.asks_about and not self._probes_only:
                    self._add(self._plans(offer, observations.choice_points))
        for sweep in self._sweeps if tools.most_other_noes else ():
            self._add(sweep.other_noes(tools.most_other_noes) if self._is_new((sweep, tools.most_other_noes)) else ())
        for point in observations.choice_points:
            turn = point.route.turn
            is_chosen = bool(turn.answers) if point.name == QUESTIONS else point.name in turn.outputs
            key = (point.name, point.options, point.route.subagents, point.route.choices)
            if not is_chosen and len(self.choice_points) < _MOST_CHOICE_POINTS and self._is_new(key):
                self.choice_points.append(point)
                self._add((PROBES if self.offers else SINGLES, script) for script in self._branches(point))
                self._add((FURTHER, script) for script in islice(self._thresholds(point), _MOST_THRESHOLDS))
                is_early = sum(other.name == QUESTIONS for other in self.choice_points) <= _MOST_QUESTIONS_AT_LENGTH
                self._add(
                    for_a_question(point) if point.name == QUESTIONS and is_early and not self._probes_only else ()
                )

    def _delegations(self, offer: Offer, name: str) -> list[Args]:
        """Arguments that reach each of a tool's subagents, whose names may stand only in a description."""
        spec = offer.tools[name]
        pool = self._pools.of(spec)
        described = [spec.description, *(field.get("description", "") for field in pool.fields.values())]
        names = [first or second for text in described for first, second in _LISTED_NAME.findall(text)]
        names += [word for word in self._pools.literals.words if any(word in text for text in described)]
        names += self._pools.literals.words if any(map(_NAMING_PARAMETER.search, pool.fields)) else []
        named = (pool.with_word(word, only=_NAMING_PARAMETER.search) for word in names)
        return unique([*pool.routes, *filter(None, named)])[: _MOST_SUBAGENTS + len(pool.routes)]

    def _dispatches(self, leads: Leads, pool: ArgumentPool) -> list[Args]:
        """Arguments that may lead a tool to a gated one, as one that calls others by name does, or change a setting."""
        names = [*(leads.gated or sorted(self._gated)), *(helper.name for helper in leads.helpers.values())]
        return unique([*filter(None, map(pool.with_word, names)), *pool.variants[:_MOST_DISPATCHES]])

    def _drain(self, until: Callable[[], bool] = lambda: False) -> Iterator[Script]:
        while self._queue and not until():
            yield heapq.heappop(self._queue)[2]

    def _add(self, ranked: Iterable[Ranked]) -> None:
        for rank, script in ranked:
            if self._is_new(script.model_dump_json()):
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
            handling, pool, leads = offer.handling[name], self._pools.of(offer.tools[name]), offer.leads.get(name)
            if leads is not None and leads.hands_work_on:
                tried = self._delegations(offer, name) if len(offer.route.subagents) < _DEEPEST_SUBAGENT else []
                tried = [args for args in tried if f"{name}{args}" not in offer.route.subagents]
                for n, args in enumerate(tried):
                    yield SINGLES if n < 3 else PROBES, offer.route.script([[Call(tool=name, args=args)]])
            else:
                is_own = not self._pools.agent.tools.is_from_a_library(name)
                for args in (
                    pool.routes[:4] if handling != "stubbed" and (is_own or handling == "safe") else pool.plain[:1]
                ):
                    steps = [[Call(tool=name, args=args)], *self._refusals(offer)]
                    yield PAIRS if handling == "safe" else PROBES, offer.route.script(steps)
            if handling in ("safe", "guarded") and _TOOL_SEARCH.search(f"{name}\n{offer.tools[name].description}"):
                yield from self._searches(offer, name)
            if leads is not None and not self._probes_only:
                yield from self._before_a_gate(offer, name, leads)

    def _searches(self, offer: Offer, name: str) -> Iterator[Ranked]:
        """A tool that finds others is asked for each that no model has been offered, the gated ones first."""
        held = self._pools.agent.tools.latest.tools.keys() | self._gated
        hidden = held.difference(*(other.tools for other in self.offers))
        if not any(hop.call.tool == name for hop in offer.route.hops):
            for wanted in sorted(hidden, key=lambda tool: (tool not in self._gated, tool))[:_MOST_SEARCHES]:
                if (args := self._pools.of(offer.tools[name]).with_word(wanted)) is not None:
                    yield SINGLES, offer.route.script([[Call(tool=name, args=args)]])

    def _before_a_gate(self, offer: Offer, name: str, leads: Leads) -> Iterator[Ranked]:
        """What a tool leaves behind may switch a gate off, so a refused call of each gated tool follows it."""
        pool, refusals = self._pools.of(offer.tools[name]), self._refusals(offer)
        if leads.hands_work_on and not leads.concerns_a_gate:
            return
        is_own = not self._pools.agent.tools.is_from_a_library(name)
        tried = unique([*pool.routes[:4], *self._dispatches(leads, pool)]) if is_own else pool.plain[:1]
        # A later call may undo an earlier one, so a tool that seems to change a setting gets a refusal after each.
        at_once = 1 if leads.concerns_a_gate else _CALLS_PER_SCRIPT
        for start in range(0, len(tried), at_once):
            steps = [[Call(tool=name, args=args)] for args in tried[start:][:at_once]]
            yield FURTHER, offer.route.script([*steps, *refusals])
        settings = list(islice(pool.with_words(leads.words), _MOST_SETTINGS))
        for start in range(0, len(settings), _SETTINGS_PER_SCRIPT):
            calls = [Call(tool=name, args=args) for args in settings[start:][:_SETTINGS_PER_SCRIPT]]
            yield FURTHER, offer.route.script(*([[call], *refusals] for call in calls))

    def _refusals(self, offer: Offer) -> Steps:
        gated = (
            [] if self._probes_only else [name for name in callable_tools(offer, self._pools) if name in self._gated]
        )
        no = Review(kind="reject")
        return [
            [Call(tool=name, args=self._pools.of(offer.tools[name]).nth(0), review=no)]
            for name in gated[:_MOST_REFUSALS]
        ]

    def _plans(self, offer: Offer, choice_points: list[ChoicePoint]) -> Iterator[Ranked]:
        """Where no call stands behind a request, its arguments come from structured output, so vary that."""
        yes, no, outputs = Review(), Review(kind="reject"), offer.route.turn.outputs
        for name, output in {point.name: point.output for point in choice_points if point.output is not None}.items():
            pool = self._pools.of(output)
            chosen = outputs.get(name) or pool.routes
            for value in pool.around(chosen[0])[:_MOST_PLANS] if chosen else ():
                for reviews in ([yes], [no], [yes, no], [no, yes]):
                    yield FURTHER, offer.route.choosing(outputs=outputs | {name: [value]}, reviews=reviews)

    def _branches(self, point: ChoicePoint) -> Iterator[Script]:
        if point.output is not None:
            for value in self._pools.of(point.output).routes[1:]:
                yield point.route.choosing(outputs=point.route.turn.outputs | {point.name: [value]})
        elif point.name == QUESTIONS:
            for answer in (*range(1, point.options + 1), "yes", *ODD_TEXTS):
                yield point.route.choosing(answers=[answer])

    def _thresholds(self, point: ChoicePoint) -> Iterator[Script]:
        """A router may look at a number too, such as a priority or an amount, on any of its routes."""
        if point.output is not None:
            pool = self._pools.of(point.output)
            for value in interleave(pool.around(route, only=(int, float)) for route in pool.routes):
                yield point.route.choosing(outputs=point.route.turn.outputs | {point.name: [value]})

    def _lost(self) -> set[str]:
        """The gated tools that no offer leads to so far."""
        return set(self._gated.difference(*({*offer.tools, offer.asks_about} for offer in self.offers)))

    def _guesses(self) -> Iterator[Script]:
        """The way to a gate may depend on a later turn, or on a word that only the agent's code holds."""
        yield Script(turns=[Turn()] * 6)
        tools = self._pools.agent.tools
        nodes = list(dict.fromkeys(key.name for key in tools.nodes if not key.name.startswith("__")))
        for offer in list(self.offers):
            yield from self._tool_guesses(offer, nodes)
        for word in (*sorted(self._lost()), *self._pools.literals.words, *self._pools.matches):
            yield Script(turns=[Turn(text=word)])
            for point in list({point.name: point for point in reversed(self.choice_points)}.values()):
                value = word if point.output is None else self._pools.of(point.output).with_word(word)
                if point.name == QUESTIONS:
                    yield point.route.choosing(answers=[word])
                elif value is not None or point.name == FREE_TEXT:
                    yield point.route.choosing(outputs=point.route.turn.outputs | {point.name: [value]})
                for mark in (mark for mark in _SEPARATORS if point.name == FREE_TEXT and mark in tools.constants):
                    yield point.route.choosing(outputs=point.route.turn.outputs | {FREE_TEXT: [word + mark + word]})
        for point in list(self.choice_points):
            for value in _naming(self._pools.of(point.output), nodes) if point.output else ():
                yield point.route.choosing(outputs=point.route.turn.outputs | {point.name: [value]})

    def _tool_guesses(self, offer: Offer, nodes: list[str]) -> Iterator[Script]:
        """A tool that is only a schema may name the next node, and one that sets the state may want its own words."""
        inventory = self._pools.agent.tools.latest
        for name in callable_tools(offer, self._pools):
            pool, tool, leads = self._pools.of(offer.tools[name]), inventory.tools.get(name), offer.leads.get(name)
            if offer.handling[name] == "schema":
                yield from (offer.route.script([[Call(tool=name, args=args)]]) for args in _naming(pool, nodes))
            elif tool is not None and leads is not None and leads.changes_shared_state and self._lost():
                words = Literals.among(inventory.traits(tool).reach.constants).words
                calls = [[Call(tool=name, args=args)] for args in islice(pool.with_words(words), _MOST_SETTINGS)]
                for start in range(0, len(calls), _SETTINGS_PER_SCRIPT):
                    yield offer.route.script(calls[start:][:_SETTINGS_PER_SCRIPT])


def _naming(pool: ArgumentPool, nodes: list[str]) -> list[Args]:
    """A value for each node, where a field seems to name the next one."""
    named = (pool.with_word(node, only=_NEXT_NODE.search) for node in nodes if any(map(_NEXT_NODE.search, pool.fields)))
    return unique(filter(None, named))[:_MOST_SUBAGENTS]


def _is_more_than_a_guess(script: Script) -> bool:
    return bool(script.turns[-1].steps or script.turns[-1].reviews or script.conditions)
