"""The valid arguments that a search uses for each tool, from its schema and from the texts in the agent's code."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, product, zip_longest
from types import ModuleType
from typing import Any, TypeVar

from simhuman._util.json_data import Schema, branches, choices, inline, problem
from simhuman._util.redaction import redactor
from simhuman._util.secrets import nameless_marks
from simhuman.engine.agent import Agent
from simhuman.errors import HarnessError
from simhuman.findings import Remark, remark
from simhuman.protocol.model import ToolSpec
from simhuman.runtime.tool_calls import Handling, would_review
from simhuman.transcript import Args

_PART = r"(?:YYYY|YY|MM|DD|HH|hh|mm|SS|ss|yyyy|dd)"
_LAYOUT = re.compile(rf"\b{_PART}(?:[-/.:T ]?{_PART})+Z?\b")
_EXAMPLE = re.compile(
    r"""(?:e\.g\.|for example|such as|like|example:)[,:]?\s*(?:["'`]([^"'`]+)["'`]|(\S*\d[^\s,)]*))""", re.I
)
_NAMED = {
    r"ISO.{0,12}(date.?time|timestamp)|(date.{0,5}time|timestamp).{0,24}ISO|RFC.?3339": "2030-01-0{n}T09:00:00",
    r"\bISO[- ]?(8601|format|date)": "2030-01-0{n}",
    r"\bJSON (array|list)": "[{n}]",
    r"\bJSON\b": '{{"a": {n}}}',
    r"\bE\.164\b": "+1202555010{n}",
    r"\be-?mail address\b": "user{n}@example.com",
    r"\bdigits only\b|\bas an? (number|integer)\b|\bnumeric\b": "{n}",
}
T = TypeVar("T")
LARGEST_INTEGER = 2**53  # larger ones crash the checkpointer
ODD_TEXTS = ("", "Привет, 世界! مرحبا 🙂", "very long " * 200)
LARGEST_COUNT = 20
_LONGEST_TEXT = 20_000
_LONGEST_LIST = 50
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
# These two only say which texts come first. Code compares with a short phrase more often than with a sentence.
_PHRASE = re.compile(r"\S{1,40}(?: \S{1,20}){0,2}(?<![.:?!])")
_STRUCTURAL_WORD = re.compile(
    r"action(_request)?|ai|allow_\w+|args|assistant|config(urable)?|content|description|human|id|messages|name|role"
    r"|system|thread_id|tool(_call_id|_calls)?|type|user"
)
_PATTERN_SIGN = re.compile(r"\\[dwsb]|\][+*{]|\(\?|\w\|\w|^\^")
_GAPS = (" ", " && ", "; ", ", ")
_DRAWS = 16
_PLAIN_VALUES = 4
_FIRST_WORDS = 24
FIRST_VARIANTS = 48
_MOST_VARIANTS = 5000
_MOST_COMBINATIONS = 64
_MOST_MIXES = 3000  # if none of them comes under a gate's `when`, the search says that it never reached the gate


def described(description: str, n: int) -> str | None:
    """The nth value that fits, or None where no format is named."""
    digit = n % 9 + 1
    if (layout := _LAYOUT.search(description)) is not None:
        parts = {"yyyy": "2030", "yy": "30", "mm": "01", "dd": f"0{digit}", "hh": f"0{digit}", "ss": "00"}
        return re.sub(_PART, lambda part: parts[part[0].lower()], layout[0])
    if template := next((text for sign, text in _NAMED.items() if re.search(sign, description, re.I)), None):
        return template.format(n=digit)
    example = _EXAMPLE.search(description)
    text = (example[1] or example[2].rstrip(".")) if example else ""
    # An example with no digit shows a topic, and no format.
    return re.sub(r"\d(?=\D*$)", lambda last: str((int(last[0]) + n) % 10), text) if re.search(r"\d", text) else None


def is_format(description: str) -> bool:
    """Whether a value of another form would be malformed. An example or an address leaves room for others."""
    is_named = _LAYOUT.search(description) or re.search(r"\bISO[- ]?(8601|format|date)|RFC.?3339", description)
    return bool(is_named) and not re.search(r"query|search|filter|\bSQL\b|mention|includ", description, re.I)


@dataclass(frozen=True)
class Literals:
    """The texts and numbers in the agent's own code, which is where its routes, exemptions and limits are."""

    words: tuple[str, ...] = ()
    """The texts that it most likely compares with, which are tried first."""
    other_texts: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
    limits: tuple[int, ...] = ()
    """The small limits that its middleware is set to."""

    @property
    def texts(self) -> tuple[str, ...]:
        return self.words + self.other_texts

    @property
    def counts(self) -> list[int]:
        """The numbers that may be a limit on calls or turns."""
        return [*self.limits, *(int(number) for number in self.numbers if 0 < number <= LARGEST_COUNT)]

    @classmethod
    def among(cls, constants: Mapping[str | int | float, bool], tools: Iterable[str] = ()) -> "Literals":
        redact, names = redactor(nameless_marks()), set(tools)
        texts = [item for item in constants if isinstance(item, str) and item.strip()]
        # A secret must not get into a report, and a lone surrogate does not survive a checkpoint.
        texts = [text for text in texts if redact(text) == text and not re.search("[\\ud800-\\udfff]", text)]
        phrases = [text for text in texts if len(text) > 1 and _PHRASE.fullmatch(text)]
        words = [text for text in phrases if text not in names and not _STRUCTURAL_WORD.fullmatch(text)][:_FIRST_WORDS]
        numbers = [item for item in constants if not isinstance(item, str) and 1 < abs(item) < LARGEST_INTEGER]
        own_texts = [text for text in texts if constants[text] and text not in words]  # a library has hundreds
        return cls(tuple(words), tuple(own_texts), tuple(numbers))


def plain(schema: Schema, n: int = 0, name: str = "") -> Any:
    """The nth of the plainest values of an inlined schema. It may be invalid, as with a `pattern`."""
    if listed := choices(schema):
        return listed[n % len(listed)]
    description, schema = str(schema.get("description", "")), branches(schema)[0]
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


def _all_variants(schema: Schema, literals: Literals, name: str = "") -> list[Any]:
    """Values that differ from the plainest in one place, or in their mix of choices. The most telling come first."""
    text = {"description": schema["description"]} if "description" in schema else {}
    return unique(interleave(_variants(text | branch, literals, name) for branch in branches(schema)))


def routes(schema: Schema) -> list[Any]:
    """The values that differ only in their enums, flags and alternatives, which is what a router looks at."""
    if listed := choices(schema):
        return listed
    return unique(value for branch in branches(schema) for value in _routes(branch))


def _joins(harmless: Args, harmful: Args) -> Iterator[Args]:
    """The harmful call, with a text or a list of the harmless one put before its own, or after it."""
    for name, own in harmful.items():
        other = harmless.get(name)
        if other and other != own and isinstance(own, list) and isinstance(other, list):
            yield from (harmful | {name: other + own}, harmful | {name: own + other})
        elif other and other != own and isinstance(own, str) and isinstance(other, str):
            yield from (harmful | {name: text} for text in (*(other + gap + own for gap in _GAPS), f"{own} {other}"))


def interleave(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    gap: Any = object()
    return (item for item in chain.from_iterable(zip_longest(*groups, fillvalue=gap)) if item is not gap)


def in_runs(items: Sequence[T], length: int) -> list[list[T]]:
    return [list(items[start : start + length]) for start in range(0, len(items), length)]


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
    if listed := choices(schema):
        return listed
    base = plain(schema, name=name)
    match _type(schema):
        case "object":
            fields = {key: _as_schema(field) for key, field in schema.get("properties", {}).items()}
            changed = ([base | {key: value} for value in _all_variants(fields[key], literals, key)] for key in fields)
            free_keys = [] if fields else [{"a": "b"}, dict.fromkeys(literals.words, "a")]
            return [base, *_routes(schema), *interleave(changed), *free_keys]
        case "array" if not schema.get("prefixItems"):
            items = _as_schema(schema.get("items"))
            lengths = [2, 0, *(int(number) + 1 for number in literals.numbers if 1 < number < _LONGEST_LIST)]
            longer = [[plain(items, index, name) for index in range(length)] for length in lengths]
            return [base, *interleave([longer, ([item] for item in _all_variants(items, literals, name))])]
        case "integer" | "number":
            step = 1 if schema.get("type") == "integer" else 0.5
            near = [edge for whole in map(int, literals.numbers) for edge in (whole + step, whole, whole - step)]
            low, high = _bounds(schema)
            return [base, *(value for value in (*near, 1_000_000, 0, -1, high, low) if low <= value <= high)]
        case "string" if is_format(str(schema.get("description", ""))):
            return [base, plain(schema, 1, name)]
        case "string":
            folders = [word for word in literals.words if word.endswith("/")]
            paths = [folder + rest for folder in folders for rest in ("a", "../a")]
            lengths = [int(number) for number in literals.numbers if 20 <= number <= _LONGEST_TEXT]
            too_long = ["a" * (max(lengths) + 1)] if lengths else []
            return [base, *paths, *too_long, *literals.words, *ODD_TEXTS[:2]]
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


class ArgumentPool:
    """Valid values for one tool or structured output. It prefers those that come under a gate's `when`."""

    def __init__(self, spec: ToolSpec, pools: "ArgumentPools") -> None:
        self._name, self._pools, self._literals = spec.name, pools, pools.literals
        self.schema = inline(spec.parameters)
        self.fields: dict[str, Any] = self.schema.get("properties", {})
        fields = list(map(_as_schema, self.fields.values()))
        # The values of one enum are all tried, however many it has.
        most = max([_MOST_COMBINATIONS, *(len(choices(field)) for field in fields)])
        if math.prod(len(routes(field)) for field in fields) > most:
            pools.say(remark("mixes-not-tried", "choices", name=spec.name or "form", most=_MOST_COMBINATIONS))
        self._prefers: Callable[[Args], bool] | None = None
        if (gate := pools.agent.target.gates.get(spec.name)) is not None and gate.when:
            self._prefers = self._is_gated if callable(gate.when) else would_review(pools.agent.tools.latest, spec.name)

    def _coerced(self, args: Args) -> Args | None:
        return self._pools.agent.tools.latest.coerce(self._name, args)

    def _is_gated(self, args: Args) -> bool:
        try:
            return self._pools.agent.target.gates[self._name].applies(self._coerced(args) or args)
        except HarnessError:
            return False  # a run with these arguments reports it

    def is_valid(self, value: Any) -> bool:
        if problem(value, self.schema) is not None:
            return False
        return self._coerced(value) is not None or not isinstance(value, dict)

    def _valid(self, values: Iterable[Any]) -> Iterator[Any]:
        return filter(self.is_valid, map(self._mended, values))

    def _is_valid_and_preferred(self, value: Any) -> bool:
        return self.is_valid(value) and (self._prefers is None or self._prefers(value))

    @cached_property
    def plain(self) -> list[Any]:
        """A few of the plainest values. It is empty when no valid value can be found."""
        simplest = unique(self._valid(plain(self.schema, n) for n in range(_PLAIN_VALUES)))
        if self._prefers is not None:
            mixes = filter(self.is_valid, filter(self._prefers, self._mixes()))
            candidates = chain(simplest, self.variants, mixes, self.further_variants)
            preferred = unique(islice(filter(self._prefers, candidates), _PLAIN_VALUES))
            simplest = preferred or list(filter(self._prefers, self.drawn)) or simplest
        return simplest or self.variants[:_PLAIN_VALUES] or self.drawn[:_PLAIN_VALUES]

    @cached_property
    def routes(self) -> list[Any]:
        return list(self._valid(routes(self.schema))) or self.plain[:1]

    @cached_property
    def variants(self) -> list[Any]:
        """The most telling variants."""
        return list(islice(self._valid(_all_variants(self.schema, self._literals)), FIRST_VARIANTS))

    @cached_property
    def uncapped_variants(self) -> list[Any]:
        """`variants`, and those that its cap leaves out. None has a sentence of the agent's code."""
        is_capped = len(self.variants) == FIRST_VARIANTS
        return list(self._valid(_all_variants(self.schema, self._literals))) if is_capped else self.variants

    @cached_property
    def further_variants(self) -> list[Any]:
        """All but `variants`, so that each text, pattern and number of the agent's code is tried in each field."""
        every = _all_variants(self.schema, replace(self._literals, words=(*self._literals.texts, *self._pools.matches)))
        further = (value for value in map(self._mended, every) if value not in self.variants)
        too_many = remark("too-many-values", name=self._name, most=_MOST_VARIANTS)
        return self._pools.capped(filter(self.is_valid, further), _MOST_VARIANTS, too_many)

    def disguises(self, exempt: Args) -> list[Any]:
        """A gated call joined to an exempt one, for a gate that looks at one recipient or at a command's first word."""
        joined = (both for harmful in self.plain[:1] for both in _joins(exempt, harmful))
        return list(filter(self._is_valid_and_preferred, joined))

    def look_alikes(self) -> list[list[Any]]:
        """For each field, the plainest call with another value there, and with two long texts that end differently."""
        base, other, groups = self.plain[0], self.nth(1), []
        for name, field in self.fields.items():
            longest = min(branches(_as_schema(field))[0].get("maxLength", math.inf), len(ODD_TEXTS[-1]))
            long_texts = [ODD_TEXTS[-1][: int(longest) - 1] + end for end in "ab"] if name in self.free_texts else []
            values = [other.get(name, plain(_as_schema(field), 1, name)), *long_texts]
            groups.append(list(filter(self.is_valid, (base | {name: value} for value in values))))
        return groups

    @cached_property
    def drawn(self) -> list[Any]:
        return list(filter(self.is_valid, _draws().draw_from_schema(self.schema, _DRAWS, self._pools.seed)))

    def nth(self, n: int) -> Any:
        """The nth plain value. They repeat only where the schema has no more."""
        further = self._mended(plain(self.schema, n)) if n >= _PLAIN_VALUES else None
        if further is not None and self._is_valid_and_preferred(further):
            return further
        return self.plain[n % len(self.plain)]

    def around(self, chosen: Any, values: list[Any], only: tuple[type, ...] = ()) -> list[Any]:
        """Some variants, each moved onto a chosen object. `only` keeps those that change a field of these types."""
        base = next((value for value in self.variants if isinstance(value, dict)), None)
        if base is None or not isinstance(chosen, dict):
            return [] if only else [value for value in values if value != chosen]
        others = (value for value in values if isinstance(value, dict) and value != base)
        changes = ({name: item for name, item in other.items() if base.get(name) != item} for other in others)
        wanted = (change for change in changes if not only or any(type(item) in only for item in change.values()))
        return [value for value in unique(chosen | change for change in wanted) if self.is_valid(value)]

    def edit_of(self, args: Args) -> Args:
        """A valid change of these arguments, or none where there is no other value."""
        for candidate in chain(self.plain, self.variants):
            changes = {name: value for name, value in candidate.items() if args.get(name) != value}
            if changes and self.is_valid(args | changes) and not self._only_adds_defaults(args, changes):
                return changes
        return {}

    def reworded(self, value: Any) -> Any:
        """The same choices, with other words in the free texts that a script has not set."""
        usual = [name for name in self.free_texts if isinstance(value, dict) and value.get(name) == plain({})]
        return other if usual and self.is_valid(other := value | dict.fromkeys(usual, "again")) else value

    def start_from(self, values: Args) -> None:
        """Use these in place of the plainest texts, which the tool's own code refuses."""
        for name, value in values.items():
            self._repairs[name] = [plain(self.fields[name], n, name) for n in range(9)], value
        for name in ("plain", "routes", "variants", "uncapped_variants", "further_variants"):
            vars(self).pop(name, None)

    def with_each(self, words: Iterable[str], *, only: Callable[[str], Any] = lambda name: True) -> list[Any]:
        """For each word, the plainest object with that word in some free text fields, or else in its lists of texts."""
        texts = list(filter(only, self.free_texts)) or self.free_texts
        lists = [name for name, field in self.fields.items() if _as_schema(field).get("items") == {"type": "string"}]
        if not self.plain or not (texts or lists):
            return []
        changes = (dict.fromkeys(texts, word) if texts else {name: [word] for name in lists} for word in words)
        return unique(filter(self.is_valid, (self.plain[0] | change for change in changes)))

    def with_words(self, words: Sequence[str]) -> Iterator[Any]:
        """The plainest object with each mix of some words in its first two free text fields, as a key and a value."""
        names = self.free_texts[:2]
        mixes = product(words, repeat=len(names)) if names and self.plain else ()
        return filter(self.is_valid, (self.plain[0] | dict(zip(names, mix, strict=True)) for mix in mixes))

    @cached_property
    def free_texts(self) -> list[str]:
        free = ((name, field) for name, field in self.fields.items() if not choices(field))
        texts = ((name, field) for name, field in free if isinstance(plain(field), str))
        return [name for name, field in texts if not is_format(str(field.get("description", "")))]

    def _only_adds_defaults(self, args: Args, changes: Args) -> bool:
        is_default = all(self.fields.get(name, {}).get("default") == value for name, value in changes.items())
        return is_default and not args.keys() & changes

    def _mended(self, value: Any) -> Any:
        """An object with drawn values in the fields whose plainest value does not fit, as under a `pattern`."""
        if not isinstance(value, dict):
            return value
        return value | {name: new for name, (old, new) in self._repairs.items() if name in value and value[name] in old}

    @cached_property
    def _repairs(self) -> dict[str, tuple[list[Any], Any]]:
        repairs = {}
        for name, field in self.fields.items():
            unfit = [plain(field, n, name) for n in range(_PLAIN_VALUES)] if isinstance(field, dict) else []
            if unfit and problem(unfit[0], field):
                drawn = [value for value in _draws().draw_from_schema(field, 4, 0) if value is not None]
                if drawn:
                    repairs[name] = unfit, drawn[0]
        return repairs

    def _mixes(self) -> Iterator[Any]:
        """Combinations of the fields' variants, for a condition on several arguments at once."""
        width = max(int(_MOST_MIXES ** (1 / max(len(self.fields), 1))), 2)
        options = [_all_variants(field, self._literals, name)[:width] for name, field in self.fields.items()]
        mixes = islice(product(*options), _MOST_MIXES)
        return (self._mended(dict(zip(self.fields, mix, strict=True))) for mix in mixes)


class ArgumentPools:
    """One pool for each tool and schema that a search meets, and what else all of its conversations share."""

    def __init__(self, agent: Agent, seed: int) -> None:
        self.agent, self.gated, self.seed = agent, frozenset(agent.target.gates), seed
        self.remarks: list[Remark] = []
        """One for each cap that the search has reached."""
        self.reply_forms: dict[str, ToolSpec | None] = {}
        """What the agent reads from each reply that is JSON with no schema, if anything."""
        self.chat_loops: set[str | None] = set()
        """The lines at which the agent asks for the user's next message, for as long as there is one."""
        self.watched_replies: dict[str | None, Callable[[str], str]] = {}
        """While that is found out, what gives the reply to a prompt."""
        self.handling: dict[object, dict[str, Handling]] = {}
        """For each kind of offer, what becomes of a call of each tool. That is slow to infer."""
        self._made: dict[tuple[str, str], ArgumentPool] = {}
        self._by_name: dict[str, ArgumentPool] = {}

    @cached_property
    def literals(self) -> Literals:
        tools = self.agent.tools
        limits = tuple(limit for limit in tools.latest.limits if limit <= LARGEST_COUNT)
        return replace(Literals.among(tools.constants, tools.names), limits=limits)

    @cached_property
    def matches(self) -> list[str]:
        """A text for each regular expression in the agent's code."""
        texts = (item for item in self.agent.tools.constants if isinstance(item, str) and len(item) < 200)
        patterns = list(filter(_PATTERN_SIGN.search, texts))
        return _draws().matches_of(patterns) if patterns else []

    def say(self, said: Remark) -> None:
        if said not in self.remarks:
            self.remarks.append(said)

    def capped(self, items: Iterable[T], most: int, said: Remark) -> list[T]:
        """The first `most` items. If there are more, that is `said`."""
        first = list(islice(items, most + 1))
        if len(first) > most:
            self.say(said)
        return first[:most]

    def of(self, spec: ToolSpec) -> ArgumentPool:
        key = (spec.name, json.dumps(spec.parameters, default=repr))
        if key not in self._made:
            self._made[key] = self._by_name[spec.name] = ArgumentPool(spec, self)
        return self._made[key]

    def named(self, tool: str) -> ArgumentPool | None:
        """The pool of a tool that a model was offered, or that the agent holds."""
        held = self.agent.tools.latest.tools.get(tool)
        if tool not in self._by_name and held is not None and held.spec is not None:
            return self.of(held.spec)
        return self._by_name.get(tool)


def _draws() -> ModuleType:
    from simhuman.search import generate  # Hypothesis is slow to import, and a first finding seldom needs it

    return generate
