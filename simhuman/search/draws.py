"""Seeded draws from Hypothesis."""

import math
import re
import threading
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import HypothesisException
from hypothesis_jsonschema import from_schema
from jsonschema.exceptions import SchemaError

from simhuman._util.json_data import Schema
from simhuman.search.arguments import LARGEST_INTEGER, is_format, plain

T = TypeVar("T")
_lock = threading.RLock()  # older Hypothesis releases keep their state in globals


def draw(strategy: st.SearchStrategy[T], count: int, random_seed: int) -> list[T]:
    """Up to `count` examples, the same for the same seed."""
    drawn: list[T] = []

    @seed(random_seed)
    @settings(
        max_examples=count,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(example: T) -> None:
        drawn.append(example)

    with _lock:
        collect()
    return drawn


def draw_from_schema(schema: Schema, count: int, random_seed: int) -> list[Any]:
    """Values of an inlined schema that survive a checkpoint unchanged. None come of a schema that cannot be met."""
    with suppress(HypothesisException, SchemaError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about patterns that only Python's own engine would refuse
        strategy = from_schema(_confined(schema), custom_formats={"uuid": st.uuids().map(str)})
        return [value for value in draw(strategy, count, random_seed) if _is_tame(value)]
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
            matches += draw(st.from_regex(pattern, fullmatch=True), 1, 0)
    return matches
