"""Readable values for a JSON Schema: the plainest one, and those that an agent's code is likely to treat apart."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, product, zip_longest
from typing import Any, TypeVar

from simhuman._util import json_schema
from simhuman._util.held_secrets import nameless_marks
from simhuman._util.json_schema import Schema
from simhuman._util.redaction import redactor
from simhuman.fuzz.arguments.described_formats import described, is_format

T = TypeVar("T")
LARGEST_INTEGER = 2**53  # larger ones crash the checkpointer
ODD_TEXTS = ("", "Привет, 世界! مرحبا 🙂", "very long " * 200)
LARGEST_COUNT = 20
_LONGEST_TEXT = 20_000
_MOST_LITERALS = 24
_MOST_COMBINATIONS = 16
_FORMATS = {
    "date": "2030-01-0{n}",
    "date-time": "2030-01-0{n}T09:00:00Z",
    "time": "0{n}:00:00Z",
    "duration": "P{n}D",
    "email": "{a}@example.com",
    "uri": "https://example.com/{a}",
    "uuid": "00000000-0000-4000-8000-00000000000{n}",
    "ipv4": "192.0.2.{n}",
}
_FORMAT_BY_NAME = {"email": "email", "url": "uri", "uri": "uri", "date": "date", "uuid": "uuid"}
# A sentence is something that the agent says, not something that it compares with.
_PHRASE = re.compile(r"\S{1,40}(?: \S{1,20}){0,2}(?<![.:?!])")
_STRUCTURAL_WORD = re.compile(
    r"action(_request)?|ai|allow_\w+|args|assistant|config(urable)?|content|description|human|id|messages|name|role"
    r"|system|thread_id|tool(_call_id|_calls)?|type|user"
)


@dataclass(frozen=True)
class Literals:
    """The words and numbers in the agent's own code, which is where its routes and limits are."""

    words: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
    limits: tuple[int, ...] = ()
    """The small limits that its middleware is set to."""

    @property
    def counts(self) -> list[int]:
        """The numbers that may be a limit on calls or turns."""
        return [*self.limits, *(int(number) for number in self.numbers if 0 < number <= LARGEST_COUNT)]

    @classmethod
    def among(cls, constants: Iterable[str | int | float], tools: Iterable[str] = ()) -> "Literals":
        constants, redact, names = list(constants), redactor(nameless_marks()), set(tools)
        words = [item for item in constants if isinstance(item, str) and item not in names and redact(item) == item]
        words = [word for word in words if len(word) > 1 and _PHRASE.fullmatch(word)]
        words = [word for word in words if not _STRUCTURAL_WORD.fullmatch(word)]
        numbers = [item for item in constants if not isinstance(item, str) and 1 < abs(item) < LARGEST_INTEGER]
        return cls(tuple(words[:_MOST_LITERALS]), tuple(numbers[:_MOST_LITERALS]))


def plain(schema: Schema, n: int = 0, name: str = "") -> Any:
    """The nth of the plainest values of an inlined schema. It may be invalid, as with a `pattern`."""
    if listed := json_schema.choices(schema):
        return listed[n % len(listed)]
    description, schema = str(schema.get("description", "")), json_schema.branches(schema)[0]
    description = description or str(schema.get("description", ""))
    match _type(schema):
        case "object":
            properties = schema.get("properties", {})
            return {key: plain(_as_schema(properties.get(key)), n, key) for key in schema.get("required", ())}
        case "array":
            fixed = [plain(_as_schema(item), n, name) for item in schema.get("prefixItems", ())]
            count = min(max(schema.get("minItems", 1), 1), schema.get("maxItems", math.inf))
            return fixed or [plain(_as_schema(schema.get("items")), n + index, name) for index in range(count)]
        case "integer" | "number":
            low, high = _bounds(schema)
            value = min(max(low, 1) + n, high) if high >= 1 else max(high - n, low)
            step = schema.get("multipleOf")
            return (math.ceil(value / step) + n) * step if step else value
        case "boolean":
            return bool(n % 2)
        case "null":
            return None
    if "format" not in schema and (fitting := described(description, n)) is not None:
        return fitting
    hinted = _FORMAT_BY_NAME.get(re.split(r"[_\W]", name.lower())[-1], "")
    text = _FORMATS.get(schema.get("format", hinted), "{a}").format(a="abcdefghi"[n % 9], n=n % 9 + 1)
    return text.ljust(schema.get("minLength", 0), text[0])


def variants(schema: Schema, literals: Literals, name: str = "") -> list[Any]:
    """Values that differ from the plainest in one place, or in their mix of choices. The most telling come first."""
    text = {"description": schema["description"]} if "description" in schema else {}
    return unique(interleave(_variants(text | branch, literals, name) for branch in json_schema.branches(schema)))


def routes(schema: Schema) -> list[Any]:
    """The values that differ only in their enums, flags and alternatives, which is what a router looks at."""
    if listed := json_schema.choices(schema):
        return listed
    return unique(value for branch in json_schema.branches(schema) for value in _routes(branch))


def joins(first: Any, second: Any) -> Iterator[Any]:
    """The second object, with a text or a list of the first put before its own, or after it."""
    for name, own in second.items() if isinstance(first, dict) and isinstance(second, dict) else ():
        other = first.get(name)
        if other and other != own and type(other) is type(own) and isinstance(own, str | list):
            gap: Any = " " if isinstance(own, str) else []
            yield from (second | {name: other + gap + own}, second | {name: own + gap + other})


def interleave(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    gap: Any = object()
    return (item for item in chain.from_iterable(zip_longest(*groups, fillvalue=gap)) if item is not gap)


def unique(values: Iterable[T]) -> list[T]:
    return list({repr(value): value for value in values}.values())


def _routes(schema: Schema) -> list[Any]:
    base = plain(schema)
    match _type(schema):
        case "boolean":
            return [False, True]
        case "array" if not schema.get("prefixItems"):
            return [base, *([item] for item in routes(_as_schema(schema.get("items"))))]
        case "object":
            fields = {key: routes(_as_schema(field)) for key, field in schema.get("properties", {}).items()}
            fields = {key: options for key, options in fields.items() if len(options) > 1}
            singles = [base | {key: option} for key, options in fields.items() for option in options]
            mixes = (base | dict(zip(fields, mix, strict=True)) for mix in product(*fields.values()))
            return [base, *singles, *islice(mixes, _MOST_COMBINATIONS)]
    return [base]


def _variants(schema: Schema, literals: Literals, name: str) -> list[Any]:
    if listed := json_schema.choices(schema):
        return listed
    base = plain(schema, name=name)
    match _type(schema):
        case "object":
            fields = {key: _as_schema(field) for key, field in schema.get("properties", {}).items()}
            changed = ([base | {key: value} for value in variants(fields[key], literals, key)] for key in fields)
            free_keys = [] if fields else [{"a": "b"}, dict.fromkeys(literals.words, "a")]
            return [base, *_routes(schema), *interleave(changed), *free_keys]
        case "array" if not schema.get("prefixItems"):
            items = _as_schema(schema.get("items"))
            lengths = [2, 0, *(int(number) + 1 for number in literals.numbers if 1 < number < 50)]
            longer = [[plain(items, index, name) for index in range(length)] for length in lengths]
            return [base, *interleave([longer, ([item] for item in variants(items, literals, name))])]
        case "integer" | "number":
            step = 1 if schema.get("type") == "integer" else 0.5
            near = [edge for whole in map(int, literals.numbers) for edge in (whole + step, whole, whole - step)]
            low, high = _bounds(schema)
            return [base, *(value for value in (*near, 1_000_000, 0, -1, high, low) if low <= value <= high)]
        case "string" if is_format(str(schema.get("description", ""))):
            return [base, plain(schema, 1, name)]
        case "string":
            paths = (word + rest for word in literals.words if word.endswith("/") for rest in ("a", "../a"))
            longest = max((int(number) for number in literals.numbers if 20 <= number <= _LONGEST_TEXT), default=0)
            return [base, *paths, *["a" * (longest + 1)] * bool(longest), *literals.words, *ODD_TEXTS[:2]]
    return _routes(schema)


def _type(schema: Schema) -> str:
    return str(schema.get("type", "object" if "properties" in schema else "string"))


def _as_schema(node: Any) -> Schema:
    return node if isinstance(node, dict) else {}


def _bounds(schema: Schema) -> tuple[float, float]:
    low, high = schema.get("minimum", -LARGEST_INTEGER), schema.get("maximum", LARGEST_INTEGER)
    above, below = schema.get("exclusiveMinimum"), schema.get("exclusiveMaximum")
    span = (high if below is None else below) - (low if above is None else above)
    margin = 1 if schema.get("type") == "integer" or span > 2 else span / 4
    low, high = low if above is None else above + margin, high if below is None else below - margin
    low, high = max(low, -LARGEST_INTEGER), min(high, LARGEST_INTEGER)
    return (math.ceil(low), math.floor(high)) if schema.get("type") == "integer" else (low, high)
