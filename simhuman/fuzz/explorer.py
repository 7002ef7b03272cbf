"""Finds an agent's sites by trying each tool, subagent and choice, and queues the sweep of each."""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice

from simhuman.fuzz.agent_map import Fork, Route, Sightings, Site
from simhuman.fuzz.arguments.pool import Palette, Palettes
from simhuman.fuzz.arguments.values import ODD_TEXTS, interleave, unique
from simhuman.fuzz.stand_in_human import QUESTIONS
from simhuman.fuzz.sweep import Ranked, Sweep, callable_tools
from simhuman.protocol.model import Handling
from simhuman.spec.script import FREE_TEXT, Call, Review, Script, Turn
from simhuman.transcript import Args

_MOST_SITES = 40
_MOST_PLANS = 12
_MOST_DISPATCHES = 12
_MOST_THRESHOLDS = 30
_MOST_FORKS = 24
_DEEPEST_SUBAGENT = 3
_MOST_SUBAGENTS = 12
_NAMING_PARAMETER = re.compile(r"agent|type|name|role|worker|target|team|assignee|specialist|expert|to$", re.IGNORECASE)
_LISTED_NAME = re.compile(
    r"^\s*(?:[-*•]|\d+[.)])?\s*\**([\w-]+)\**\s*(?::|\(| [-–—] |$)|[`'\"]([\w-]+)[`'\"]", re.MULTILINE
)


class Explorer:
    """Yields scripts, the most urgent first. Each comes with sightings for its play to fill in."""

    def __init__(self, palettes: Palettes, gated: frozenset[str], *, awkward: bool, probes_only: bool = False) -> None:
        self._palettes, self._gated, self._awkward, self._probes_only = palettes, gated, awkward, probes_only
        self.sites: list[Site] = []
        self.forks: list[Fork] = []
        self._known: set[object] = set()
        self._queue: list[tuple[int, int, Script]] = []
        self._order = count()

    @property
    def unobservable(self) -> set[str]:
        """The tools that a model is offered, and that have no body to stub."""
        return {name for site in self.sites for name, how in site.handling.items() if how == "unobservable"}

    def conversations(self) -> Iterator[tuple[Script, Sightings]]:
        handling: dict[object, dict[str, Handling]] = {}
        for script in self._scripts():
            yield script, (sightings := Sightings(handling))
            self._learn(sightings)

    def _scripts(self) -> Iterator[Script]:
        self._add([(SINGLES, Script(turns=[Turn()]))])
        yield from self._drain()
        if self._lost():
            self._add((FURTHER, script) for script in self._guesses())
            yield from self._drain(until=lambda: not self._lost())
            self._queue = [entry for entry in self._queue if entry[2].turns[-1].steps or entry[2].turns[-1].reviews]
            heapq.heapify(self._queue)
            yield from self._drain()

    def _learn(self, sightings: Sightings) -> None:
        for site in sightings.sites:
            # A model that finishes and makes other calls in one message has only itself to blame for what follows.
            finisher = sightings.finishers.get(frozenset(site.tools))
            site.finishers = {
                name for name in site.tools if name == finisher or self._palettes.agent.tools.is_bodiless(name)
            }
            is_new_kind = self._is_new(site.kind)
            if (self._is_new((site.kind, site.route.choices)) and len(self.sites) < _MOST_SITES) or (
                is_new_kind and len(self.sites) < 2 * _MOST_SITES
            ):
                self.sites.append(site)
                sweep = Sweep(site, self._palettes, self._gated, awkward=self._awkward)
                self._add(() if self._probes_only else sweep.full() if is_new_kind else sweep.brief())
                self._add(self._probes(site) if is_new_kind else ())
                if is_new_kind and site.asks_about and not self._probes_only:
                    self._add(self._plans(site, sightings.forks))
        for fork in sightings.forks:
            turn = fork.route.turn
            is_chosen = bool(turn.answers) if fork.name == QUESTIONS else fork.name in turn.outputs
            key = (fork.name, fork.options, fork.route.subagents, fork.route.choices)
            if not is_chosen and len(self.forks) < _MOST_FORKS and self._is_new(key):
                self.forks.append(fork)
                self._add((PROBES if self.sites else SINGLES, script) for script in self._branches(fork))
                self._add((FURTHER, script) for script in islice(self._thresholds(fork), _MOST_THRESHOLDS))

    def _delegations(self, site: Site, name: str) -> list[Args]:
        """Arguments that reach each of a tool's subagents, whose names may stand only in a description."""
        spec = site.tools[name]
        palette = self._palettes.of(spec)
        described = [
            spec.description,
            *(field.get("description", "") for field in palette.schema.get("properties", {}).values()),
        ]
        names = [first or second for text in described for first, second in _LISTED_NAME.findall(text)]
        names += [word for word in self._palettes.literals.words if any(word in text for text in described)]
        has_naming_parameter = any(map(_NAMING_PARAMETER.search, palette.schema.get("properties", {})))
        names += self._palettes.literals.words if has_naming_parameter else []
        named = (palette.with_word(word, only=_NAMING_PARAMETER.search) for word in names)
        return unique([*palette.routes, *filter(None, named)])[: _MOST_SUBAGENTS + len(palette.routes)]

    def _dispatches(self, name: str, palette: Palette) -> list[Args]:
        """Arguments that may lead a tool to a gated one that it can reach, as one that calls others by name does."""
        agent = self._palettes.agent
        behind = agent.tools.gates_behind(name, sorted(self._gated), agent.effects)
        return [*filter(None, map(palette.with_word, behind)), *palette.variants[:_MOST_DISPATCHES]] if behind else []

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

    def _probes(self, site: Site) -> Iterator[Ranked]:
        """Call each tool that is not gated: it may start a subagent, hand over to another, or pause needlessly."""
        depth = len(site.route.subagents)
        for name in callable_tools(site, self._palettes):
            if name in self._gated and not self._probes_only:
                continue
            handling, palette = site.handling[name], self._palettes.of(site.tools[name])
            if handling == "delegates" or (handling == "safe" and self._palettes.agent.tools.delegates(name)):
                tried = self._delegations(site, name) if depth < _DEEPEST_SUBAGENT else []
                tried = [args for args in tried if f"{name}{args}" not in site.route.subagents]
                yield from (
                    (SINGLES if n < 3 else PROBES, site.route.script([[Call(tool=name, args=args)]]))
                    for n, args in enumerate(tried)
                )
            else:
                tried = palette.routes[:4] if handling in ("safe", "schema") else palette.plain[:1]
                rank = PROBES
                if handling == "safe":
                    rank, tried = PAIRS, [*tried, *self._dispatches(name, palette)]
                yield from ((rank, site.route.script([[Call(tool=name, args=args)]])) for args in tried)

    def _plans(self, site: Site, forks: list[Fork]) -> Iterator[Ranked]:
        """Where no call stands behind a request, its arguments come from structured output, so vary that."""
        yes, no = Review(), Review(kind="reject")
        for name, output in {fork.name: fork.output for fork in forks if fork.output is not None}.items():
            palette = self._palettes.of(output)
            chosen = site.route.turn.outputs.get(name) or palette.routes
            for value in palette.around(chosen[0])[:_MOST_PLANS] if chosen else ():
                for reviews in ([yes], [no], [yes, no], [no, yes]):
                    outputs = site.route.turn.outputs | {name: [value]}
                    yield FURTHER, _choosing(site.route, outputs=outputs, reviews=reviews)

    def _branches(self, fork: Fork) -> Iterator[Script]:
        if fork.output is not None:
            for value in self._palettes.of(fork.output).routes[1:]:
                yield _choosing(fork.route, outputs=fork.route.turn.outputs | {fork.name: [value]})
        elif fork.name == QUESTIONS:
            for answer in (*range(1, fork.options + 1), "yes", *ODD_TEXTS):
                yield _choosing(fork.route, answers=[answer])

    def _thresholds(self, fork: Fork) -> Iterator[Script]:
        """A router may look at a number too, such as a priority or an amount, on any of its routes."""
        if fork.output is not None:
            palette = self._palettes.of(fork.output)
            for value in interleave(palette.around(route, only=(int, float)) for route in palette.routes):
                yield _choosing(fork.route, outputs=fork.route.turn.outputs | {fork.name: [value]})

    def _lost(self) -> set[str]:
        """The gated tools that no site leads to so far."""
        return set(self._gated.difference(*({*site.tools, site.asks_about} for site in self.sites)))

    def _guesses(self) -> Iterator[Script]:
        """The way to a gate may depend on a later turn, or on a word that only the agent's code holds."""
        yield Script(turns=[Turn()] * 6)
        for word in (*sorted(self._lost()), *self._palettes.literals.words):
            yield Script(turns=[Turn(text=word)])
            for fork in list({fork.name: fork for fork in reversed(self.forks)}.values()):
                value = word if fork.output is None else self._palettes.of(fork.output).with_word(word)
                if fork.name == QUESTIONS:
                    yield _choosing(fork.route, answers=[word])
                elif value is not None or fork.name == FREE_TEXT:
                    yield _choosing(fork.route, outputs=fork.route.turn.outputs | {fork.name: [value]})


def _choosing(route: Route, **choices: object) -> Script:
    return route.script(route.turn_with([]).but(**choices))
