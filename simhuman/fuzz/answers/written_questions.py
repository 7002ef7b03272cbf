"""Questions for the stand-in model to ask, whose words and options can be told apart in what follows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from simhuman._util import json_schema
from simhuman.fuzz.arguments import values
from simhuman.fuzz.arguments.pool import ArgumentPool
from simhuman.spec.script import Call, Steps

_TOPICS = (
    ("city", ("Oslo", "Lima", "Cairo")),
    ("weekday", ("Monday", "Thursday", "Sunday")),
    ("colour", ("amber", "violet", "teal")),
)
_QUESTION = re.compile(r"question|clarif|prompt|query|message|text|ask", re.IGNORECASE)
_OPTIONS = re.compile(r"option|choice|suggest|answers|alternative", re.IGNORECASE)
_MOST_KINDS = 4
_MOST_ROUTES = 6


def takes_questions(pool: ArgumentPool) -> bool:
    return any(re.search("question|clarif", name, re.IGNORECASE) for name in pool.fields)


def asking_steps(tool: str, pool: ArgumentPool) -> Iterator[Steps]:
    """Several questions at once, with options and without, and then two rounds of one question."""
    for args in _written(pool, 0, 1, 2):
        yield [[Call(tool=tool, args=args)]]
    for first, second in zip(_written(pool, 0)[-1:], _written(pool, 1)[-1:], strict=False):
        yield [[Call(tool=tool, args=first)], [Call(tool=tool, args=second)]]


def asking_outputs(pool: ArgumentPool) -> list[Any]:
    """Structured outputs with several questions, on each route, since another field may say whether to ask."""
    written = (value for value in _written(pool, 0, 1, 2) if isinstance(value, dict))
    worded = [
        {name: item for name, item in value.items() if isinstance(item, list) or "?" in str(item)} for value in written
    ]
    routes = (route for route in pool.routes[:_MOST_ROUTES] if isinstance(route, dict))
    return values.unique(filter(pool.is_valid, (route | value for route in routes for value in worded)))


def _written(pool: ArgumentPool, *topics: int) -> list[Any]:
    styles = product((True, False), range(_MOST_KINDS))
    written = (_Writer(has_options, kind).value(pool.schema, "", topics) for has_options, kind in styles)
    return values.unique(filter(pool.is_valid, written))


@dataclass(frozen=True)
class _Writer:
    """`kind` picks among the values of an enum, such as "text" and "multiple_choice"."""

    has_options: bool
    kind: int

    def value(self, schema: Any, name: str, topics: Sequence[int], option: str | None = None) -> Any:
        schema = schema if isinstance(schema, dict) else {}
        if branches := [item for item in schema.get("anyOf", schema.get("oneOf", ())) if item.get("type") != "null"]:
            return self.value(branches[self.kind % len(branches)], name, topics, option)
        subject, options = _TOPICS[topics[0]]
        if schema.get("type") != "boolean" and (choices := json_schema.choices(schema)):
            return choices[self.kind % len(choices)]
        if fields := schema.get("properties"):
            wanted = (key for key in fields if key in schema.get("required", ()) or self._is_of_use(key))
            return {key: self.value(fields[key], key, topics, option) for key in wanted}
        if schema.get("type") == "array":
            items, most = schema.get("items"), schema.get("maxItems")
            if _OPTIONS.search(name):
                return [self.value(items, name, topics, text) for text in options[:most] if self.has_options]
            return [self.value(items, name, [topic], option) for topic in topics[:most]]
        if schema.get("type", "string") == "string":
            return option or (f"Which {subject}?" if _QUESTION.search(name) else subject)
        if schema.get("type") == "object":
            listed = {"options": list(options)} if self.has_options else {}
            return {"question": f"Which {subject}?", **listed} if _QUESTION.search(name) else {}
        return values.plain(schema, topics[0] if schema.get("type") == "integer" else 0)

    def _is_of_use(self, field: str) -> bool:
        return self.has_options if _OPTIONS.search(field) else bool(_QUESTION.search(field))
