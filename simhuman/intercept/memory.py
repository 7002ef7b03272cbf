"""Puts back the variables that an unlisted tool changed, so that one conversation does not leak into the next."""

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

from simhuman._util.user_code import is_own_code
from simhuman.intercept.analysis.reachability import Reach
from simhuman.intercept.patching import original_code

_DEEPEST = 4


def remember(found: Reach, names: Collection[str]) -> Callable[[], None]:
    """Returns a function that restores the globals, shared variables and attributes of these names."""
    undo: list[Callable[[], Any]] = []
    namespaces = [function.__globals__ for function in found.functions]
    namespaces += [vars(item) for item in found.instances if hasattr(item, "__dict__")]
    for namespace in {id(namespace): namespace for namespace in namespaces}.values():
        for name in namespace.keys() & names:
            undo += [partial(namespace.__setitem__, name, namespace[name]), *_contents(namespace[name], _DEEPEST)]
    for function in found.functions:
        for name, cell in zip(original_code(function).co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a cell may be empty
                value = cell.cell_contents
                undo += (
                    [partial(setattr, cell, "cell_contents", value), *_contents(value, _DEEPEST)]
                    if name in names
                    else []
                )

    def restore() -> None:
        for step in undo:
            step()

    return restore


def _contents(value: Any, depth: int) -> Iterator[Callable[[], Any]]:
    if type(value) is SimpleNamespace or (is_own_code(type(value).__module__) and hasattr(value, "__dict__")):
        value = value if isinstance(value, dict | list | set) else vars(value)
    if depth and isinstance(value, dict | list | set):
        yield value.clear
        yield partial(value.extend if isinstance(value, list) else value.update, copy.copy(value))
        for item in value.values() if isinstance(value, dict) else value:
            yield from _contents(item, depth - 1)
