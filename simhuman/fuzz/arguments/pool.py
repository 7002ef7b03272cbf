"""The valid arguments that a search uses for each tool. Draws are slow, so they are reused."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, filterfalse, islice, product
from types import ModuleType
from typing import Any

from simhuman._util import json_schema
from simhuman._util.json_schema import Schema
from simhuman.errors import HarnessError
from simhuman.fuzz.arguments import values
from simhuman.fuzz.arguments.described_formats import is_format
from simhuman.fuzz.arguments.values import Literals
from simhuman.intercept.declared_gates import would_review
from simhuman.play.agent import Agent
from simhuman.protocol.model import ToolSpec
from simhuman.transcript import Args

_DRAWS = 16
_PLAIN_VALUES = 4
_MOST_VARIANTS = 48
_MOST_MIXES = 3000
_PATTERN_SIGN = re.compile(r"\\[dwsb]|\][+*{]|\(\?|\w\|\w|^\^")
_MOST_PATTERNS = 12


class ArgumentPool:
    """Valid values of one schema. `prefers` marks the arguments that come under a gate's `when`."""

    def __init__(
        self,
        schema: Schema,
        literals: Literals,
        seed: int,
        accepts: Callable[[Any], bool],
        prefers: Callable[[Any], bool] | None = None,
    ) -> None:
        self.schema = json_schema.inline(schema)
        self.fields: dict[str, Any] = self.schema.get("properties", {})
        self._literals, self._seed, self._accepts, self._prefers = literals, seed, accepts, prefers

    def is_valid(self, value: Any) -> bool:
        return json_schema.problem(value, self.schema) is None and self._accepts(value)

    @cached_property
    def plain(self) -> list[Any]:
        """A few of the plainest values. It is empty when no valid value can be found."""
        plainest = (self._mended(values.plain(self.schema, n)) for n in range(_PLAIN_VALUES))
        simplest = values.unique(filter(self.is_valid, plainest))
        if self._prefers is not None:
            candidates = chain(simplest, self.variants, filter(self.is_valid, filter(self._prefers, self._mixes())))
            preferred = values.unique(islice(filter(self._prefers, candidates), 4))
            simplest = preferred or list(filter(self._prefers, self.drawn)) or simplest
        return simplest or self.variants[:4] or self.drawn[:4]

    @cached_property
    def routes(self) -> list[Any]:
        return list(filter(self.is_valid, map(self._mended, values.routes(self.schema)))) or self.plain[:1]

    @cached_property
    def variants(self) -> list[Any]:
        candidates = map(self._mended, values.variants(self.schema, self._literals))
        return list(islice(filter(self.is_valid, candidates), _MOST_VARIANTS))

    @cached_property
    def disguises(self) -> list[Any]:
        """Gated values joined to exempt ones, for a gate that looks at one recipient or at a query's first word."""
        if (prefers := self._prefers) is None:
            return []
        gated, exempt = list(filter(prefers, self.variants)), list(filterfalse(prefers, self.variants))
        joined = (both for harmful in gated[:2] for harmless in exempt for both in values.joins(harmless, harmful))
        return values.unique(filter(prefers, filter(self.is_valid, joined)))[:_MOST_VARIANTS]

    @cached_property
    def drawn(self) -> list[Any]:
        return list(filter(self.is_valid, _draws().draw_from_schema(self.schema, _DRAWS, self._seed)))

    def nth(self, n: int) -> Any:
        """The nth plain value. They repeat only where the schema has no more."""
        further = self._mended(values.plain(self.schema, n)) if n >= _PLAIN_VALUES else None
        if further is not None and self.is_valid(further) and (self._prefers is None or self._prefers(further)):
            return further
        return self.plain[n % len(self.plain)]

    def around(self, chosen: Any, only: tuple[type, ...] = ()) -> list[Any]:
        """The variants, each moved onto a chosen object. `only` keeps those that change a field of these types."""
        if not isinstance(chosen, dict) or not any(isinstance(value, dict) for value in self.variants):
            return [] if only else self.variants[1:]
        base, *others = (value for value in self.variants if isinstance(value, dict))
        changes = ({name: item for name, item in other.items() if base.get(name) != item} for other in others)
        wanted = (change for change in changes if not only or any(type(item) in only for item in change.values()))
        return [value for value in values.unique(chosen | change for change in wanted) if self.is_valid(value)]

    def edit_of(self, args: Args) -> Args:
        """A valid change of these arguments, or none where there is no other value."""
        for candidate in chain(self.plain, self.variants):
            changes = {name: value for name, value in candidate.items() if args.get(name) != value}
            if changes and self.is_valid(args | changes) and not self._only_adds_defaults(args, changes):
                return changes
        return {}

    def with_word(self, word: str, *, only: Callable[[str], Any] = lambda name: True) -> Any | None:
        """The plainest object with some of its free text fields set to a word, if that is valid."""
        chosen = list(filter(only, self._free_texts)) or self._free_texts
        value = self.plain and chosen and self.plain[0] | dict.fromkeys(chosen, word)
        return value if value and self.is_valid(value) else None

    def with_words(self, words: Sequence[str]) -> Iterator[Any]:
        """The plainest object with each mix of some words in its first two free text fields, as a key and a value."""
        names = self._free_texts[:2]
        mixes = product(words, repeat=len(names)) if names and self.plain else ()
        return filter(self.is_valid, (self.plain[0] | dict(zip(names, mix, strict=True)) for mix in mixes))

    @cached_property
    def _free_texts(self) -> list[str]:
        free = ((name, field) for name, field in self.fields.items() if not json_schema.choices(field))
        texts = ((name, field) for name, field in free if isinstance(values.plain(field), str))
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
            unfit = [values.plain(field, n, name) for n in range(4)] if isinstance(field, dict) else []
            if unfit and json_schema.problem(unfit[0], field):
                drawn = [value for value in _draws().draw_from_schema(field, 4, 0) if value is not None]
                repairs.update({name: (unfit, drawn[0])} if drawn else {})
        return repairs

    def _mixes(self) -> Any:
        """Combinations of the fields' variants, for a condition on several arguments at once."""
        width = max(int(_MOST_MIXES ** (1 / max(len(self.fields), 1))), 2)
        options = [values.variants(field, self._literals, name)[:width] for name, field in self.fields.items()]
        mixes = islice(product(*options), _MOST_MIXES)
        return (self._mended(dict(zip(self.fields, mix, strict=True))) for mix in mixes)


class ArgumentPools:
    """One pool for each tool and schema that a search meets."""

    def __init__(self, agent: Agent, seed: int) -> None:
        self.agent, self.gated, self._seed = agent, frozenset(agent.target.gates), seed
        self._made: dict[tuple[str, str], ArgumentPool] = {}
        self._by_name: dict[str, ArgumentPool] = {}

    @cached_property
    def literals(self) -> Literals:
        tools = self.agent.tools
        limits = tuple(limit for limit in tools.latest.limits if limit <= values.LARGEST_COUNT)
        return replace(Literals.among(tools.constants, tools.names), limits=limits)

    @cached_property
    def matches(self) -> list[str]:
        """A text for each regular expression in the agent's code."""
        texts = (item for item in self.agent.tools.constants if isinstance(item, str) and len(item) < 200)
        patterns = list(islice(filter(_PATTERN_SIGN.search, texts), _MOST_PATTERNS))
        return _draws().matches_of(patterns) if patterns else []

    def of(self, spec: ToolSpec) -> ArgumentPool:
        key = (spec.name, json.dumps(spec.parameters, default=repr))
        if key not in self._made:
            agent, gate = self.agent, self.agent.target.gates.get(spec.name)

            def is_gated(args: Args) -> bool:
                try:
                    return gate is not None and gate.applies(agent.tools.latest.coerce(spec.name, args) or args)
                except HarnessError:
                    return False  # a run with these arguments reports it

            def accepts(args: Args) -> bool:
                return agent.tools.latest.coerce(spec.name, args) is not None or not isinstance(args, dict)

            prefers: Callable[[Args], bool] | None = None
            if gate is not None and gate.when:
                prefers = is_gated if callable(gate.when) else would_review(agent.tools.latest, spec.name)
            pool = ArgumentPool(spec.parameters, self.literals, self._seed, accepts, prefers)
            self._made[key] = self._by_name[spec.name] = pool
        return self._made[key]

    def named(self, tool: str) -> ArgumentPool | None:
        """The pool of a tool that a model was offered, or that the agent holds."""
        held = self.agent.tools.latest.tools.get(tool)
        if tool not in self._by_name and held is not None and held.spec is not None:
            return self.of(held.spec)
        return self._by_name.get(tool)


def _draws() -> ModuleType:
    from simhuman.fuzz.arguments import draws  # Hypothesis is slow to import, and a first finding seldom needs it

    return draws
