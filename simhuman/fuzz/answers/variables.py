"""Looks for an answer in the agent's own Python variables, where no transcript shows it."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from simhuman._util.user_code import is_own_code
from simhuman.play.agent import Agent

_DEEPEST = 5
_MOST_VALUES = 200_000


def times_held(agent: Agent, text: str) -> int:
    found = agent.tools.latest.reach
    roots = list(found.instances)
    for function in found.functions:
        if is_own_code(function.__globals__.get("__name__")):
            roots += [function.__globals__.get(name) for name in function.__code__.co_names]
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # not assigned yet
                    roots.append(cell.cell_contents)
    return sum(text in value for value in islice(_values(roots, _DEEPEST, set()), _MOST_VALUES) if type(value) is str)


def _values(value: Any, depth: int, seen: set[int]) -> Iterator[Any]:
    yield value
    if depth and type(value) is not str and id(value) not in seen:
        seen.add(id(value))
        for part in _parts(value):
            yield from _values(part, depth - 1, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    return list(getattr(value, "__dict__", {}).values()) if is_own_code(type(value).__module__) else []
