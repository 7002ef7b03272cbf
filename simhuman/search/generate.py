"""All that a search draws with Hypothesis: whole conversations, a schema's values, and texts that fit a pattern."""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from hypothesis import strategies as st
from hypothesis.errors import HypothesisException
from hypothesis_jsonschema import from_schema
from jsonschema.exceptions import SchemaError

from simhuman._util.examples import examples
from simhuman._util.json_data import Schema
from simhuman.search.arguments import LARGEST_INTEGER, ODD_TEXTS, ArgumentPool, ArgumentPools, is_format, plain
from simhuman.search.gate_scripts import callable_tools
from simhuman.search.stand_ins import QUESTIONS, Offer, Route
from simhuman.search.sweep import Explorer
from simhuman.spec.script import Call, Failure, Review, Script, Steps, Turn
from simhuman.transcript import DECISION_KINDS, Args, ConditionName, DecisionKind

T = TypeVar("T")
Draw = Callable[[st.SearchStrategy[Any]], Any]
_KINDS: tuple[DecisionKind, ...] = ("approve", "reject", *DECISION_KINDS)
_DISRUPTIONS = (None, None, "new-message", "double-submit", "retry")


def draw_from_schema(schema: Schema, count: int, random_seed: int) -> list[Any]:
    """Values of an inlined schema that survive a checkpoint unchanged. None come of a schema that cannot be met."""
    with suppress(HypothesisException, SchemaError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about patterns that only Python's own engine would refuse
        strategy = from_schema(_confined(schema), custom_formats={"uuid": st.uuids().map(str)})
        return [value for value in examples(strategy, count, random_seed) if _is_tame(value)]
    return []


def _confined(node: Any) -> Any:
    """The schema with declared keys only, bounded numbers, and text where anything would do."""
    if not isinstance(node, dict):
        return node
    schema, text = dict(node), str(node.get("description", ""))
    if is_format(text) and (fitting := [item for n in range(9) if isinstance(item := plain(node, n), str)]):
        return {"enum": fitting}
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        if key in schema:
            schema[key] = [_confined(item) for item in schema[key]]
    if "prefixItems" in schema:
        schema["items"] = schema.pop("prefixItems")  # the older spelling, which is the one that the library reads
    elif schema.get("type") == "array":
        schema["items"] = _confined(schema.get("items", {}))
    if "properties" in schema:
        schema["properties"] = {name: _confined(field) for name, field in schema["properties"].items()}
        schema["additionalProperties"] = False
    elif schema.get("type") == "object":
        values = schema.get("additionalProperties")
        schema["additionalProperties"] = values is not False and _confined(values if isinstance(values, dict) else {})
    if schema.get("type") in ("integer", "number"):
        schema = {"minimum": -LARGEST_INTEGER, "maximum": LARGEST_INTEGER} | schema
    is_untyped = schema.keys().isdisjoint({"type", "enum", "const", "anyOf", "oneOf", "allOf", "properties"})
    return schema | {"type": "string"} if is_untyped else schema


def _is_tame(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_tame, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int | float) or (math.isfinite(value) and abs(value) <= LARGEST_INTEGER)


def matches_of(patterns: Iterable[str]) -> list[str]:
    """A text that fits each regular expression."""
    matches = []
    for pattern in patterns:
        with suppress(HypothesisException, re.error), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            matches += examples(st.from_regex(pattern, fullmatch=True), 1, 0)
    return matches


class Generator:
    """Draws scripts. Choices are made by index into prepared lists, which keeps a draw far cheaper than its play."""

    def __init__(
        self, explorer: Explorer, pools: ArgumentPools, *, awkward: bool, conditions: Sequence[ConditionName] = ()
    ) -> None:
        self._conditions = [name for name in conditions if name != "size"]
        self._explorer, self._pools, self._gated, self._awkward = explorer, pools, pools.gated, awkward
        self._texts = [*ODD_TEXTS, "yes", "no", "approve", *pools.literals.words]
        offers = explorer.offers or [Offer(Route())]
        with_a_gate = [offer for offer in offers if pools.gated & {*offer.tools, offer.asks_about}]
        self._offers = with_a_gate * 3 + offers  # what stands in a list several times is drawn more often
        self._menus: dict[int, list[str]] = {}
        self._arguments: dict[int, list[Any]] = {}
        for offer in offers:
            usable = callable_tools(offer, pools)
            leading = {name for name, risks in offer.risks.items() if risks.concerns_a_gate or risks.hands_work_on}
            favoured = [name for name in usable if name in pools.gated | leading or offer.handling[name] == "safe"]
            self._menus[id(offer)] = [name for name in usable if name in pools.gated] * 2 + favoured * 2 + usable
            for name in favoured:
                self._values(pools.of(offer.tools[name]))

    def draw(self, count: int, seed: int) -> list[Script]:
        return examples(self.scripts(), count, seed)

    def scripts(self, most_turns: int = 6) -> st.SearchStrategy[Script]:
        @st.composite
        def script(draw: Draw) -> Script:
            first = _pick(draw, self._offers)
            lengths = [length for length in (1, 2, 1, 2, 3, 1, 4, most_turns) if length <= most_turns]
            offers = [first, *(_pick(draw, self._offers) for _ in range(_pick(draw, lengths) - 1))]
            made: list[Call] = []
            turns = [self._turn(draw, offer, made, number > 0) for number, offer in enumerate(offers)]
            drawn = first.route.script(*turns)
            return self._under_a_condition(draw, drawn) if self._conditions and _chance(draw, 4) else drawn

        return script()

    def _under_a_condition(self, draw: Draw, script: Script) -> Script:
        *earlier, last = script.turns
        if any(turn.disruption or turn.new_thread for turn in script.turns):
            return script
        match _pick(draw, self._conditions):
            case "async":
                return script.but(is_async=True)
            case "restart":
                return script.but(turns=[*earlier, last.but(restart=True)])
            case "tool-failure" if tools := [call.tool for call in Script(turns=[last]).calls()]:
                failure = Failure(tool=_pick(draw, tools), error=_pick(draw, ["python", "client"]))
                return script.but(turns=[*earlier, last.but(failure=failure)])
            case "two-users" if earlier:
                return script.but(turns=earlier, other_user=[last], other_resumes_first=_chance(draw, 2))
        return script

    def _turn(self, draw: Draw, offer: Offer, made: list[Call], is_later: bool) -> Turn:
        turn = offer.route.turn_with(self._steps(draw, offer, made))
        changes: dict[str, Any] = {}
        if turn.text == Turn().text and _chance(draw, 3):
            changes["text"] = self._text(draw)
        if offer.asks_about or _chance(draw, 8):
            changes["reviews"] = [self._review(draw, offer, None) for _ in range(_pick(draw, [1, 2, 3]))]
        for point in {point.name: point for point in self._explorer.choice_points}.values():
            if _chance(draw, 8 if point.is_chosen_in(turn) else 2):
                if point.name == QUESTIONS:
                    changes["answers"] = [_pick(draw, [*range(point.options + 2), self._text(draw)]) for _ in range(2)]
                else:
                    values = self._texts if point.output is None else self._values(self._pools.of(point.output))
                    outputs = [_pick(draw, values) for _ in range(2 if values else 0)]
                    changes["outputs"] = changes.get("outputs", turn.outputs) | {point.name: outputs}
        if accidents := self._pools.agent.source.accidents:
            changes |= {"disruption": _pick(draw, (None, None, *accidents)), "disrupt_at": _pick(draw, [0, 0, 1])}
        elif self._awkward:
            changes |= {"disruption": _pick(draw, _DISRUPTIONS), "disrupt_at": _pick(draw, [0, 0, 1])}
            changes["new_thread"] = is_later and _chance(draw, 4)
        return turn.but(**changes)

    def _steps(self, draw: Draw, offer: Offer, made: list[Call]) -> Steps:
        if not self._menus[id(offer)]:
            return []
        widths = [_pick(draw, [1, 2, 1, 3]) for _ in range(_pick(draw, [1, 2, 1, 3, 0]))]
        return [[self._call(draw, offer, made) for _ in range(width)] for width in widths]

    def _call(self, draw: Draw, offer: Offer, made: list[Call]) -> Call:
        repeatable = [call for call in made if call.tool in offer.tools]
        if repeatable and _chance(draw, 4):
            call = _pick(draw, repeatable)
        else:
            name = _pick(draw, self._menus[id(offer)])
            inner = [other for other in self._explorer.offers if _entrance(offer, other) == name]
            if inner:
                other = _pick(draw, inner)
                entered = max(index for index, hop in enumerate(other.route.hops) if hop.enters)
                return Route(hops=other.route.hops[entered:]).turn_with(self._steps(draw, other, [])[:2]).steps[0][0]
            call = Call(tool=name, args=self._args(draw, offer, name))
        made.append(call)
        return call.but(review=self._review(draw, offer, call))

    def _args(self, draw: Draw, offer: Offer, name: str) -> Args:
        pool = self._pools.of(offer.tools[name])
        values = self._arguments.get(id(pool), pool.plain)
        args: Args = _pick(draw, values)
        if name in self._gated and len(args) > 1 and _chance(draw, 2):
            # A fault may hide behind two values at once, and each of these has only one that stands out.
            other, base = _pick(draw, values), pool.plain[0]
            mixed = args | {key: value for key, value in other.items() if value != base.get(key)}
            return mixed if pool.is_valid(mixed) else args
        return args

    def _review(self, draw: Draw, offer: Offer, call: Call | None) -> Review:
        kind = _pick(draw, _KINDS)
        if kind in ("reject", "respond"):
            return Review(kind=kind, message=self._text(draw) if _chance(draw, 3) else None)
        if kind == "approve" or call is None:
            return Review(kind=kind)
        others = [name for name in self._menus[id(offer)] if name in self._gated and name != call.tool]
        if self._awkward and others and _chance(draw, 4):
            other = _pick(draw, others)
            return Review(kind=kind, rename=other, changes=self._args(draw, offer, other))
        changes, pool = self._args(draw, offer, call.tool), self._pools.of(offer.tools[call.tool])
        is_valid = call.args.keys() <= changes.keys() or pool.is_valid(call.args | changes)
        return Review(kind=kind, changes=changes if is_valid else {})

    def _text(self, draw: Draw) -> str:
        return str(draw(st.text(max_size=20)) if _chance(draw, 4) else _pick(draw, self._texts))

    def _values(self, pool: ArgumentPool) -> list[Any]:
        if id(pool) not in self._arguments:
            self._arguments[id(pool)] = [*pool.plain * 4, *pool.variants, *pool.drawn]
        return self._arguments[id(pool)]


def _entrance(outer: Offer, inner: Offer) -> str | None:
    """The tool of `outer` whose subagent `inner` is."""
    if not inner.route.subagents or inner.route.subagents[:-1] != outer.route.subagents:
        return None
    return next(hop.call.tool for hop in reversed(inner.route.hops) if hop.enters)


def _pick(draw: Draw, options: Sequence[T]) -> T:
    return options[int(draw(st.integers(0, len(options) - 1)))]


def _chance(draw: Draw, one_in: int) -> bool:
    return bool(draw(st.integers(1, one_in)) == one_in)
