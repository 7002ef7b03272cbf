"""Puts back the variables that an unlisted tool changed, so that one conversation does not leak into the next."""

import copy
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType, SimpleNamespace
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
    if value is os or value is os.environ:
        yield partial(_refill, os.environ, dict(os.environ))
    elif isinstance(value, ModuleType | type):
        if is_own_code(value.__name__ if isinstance(value, ModuleType) else value.__module__):
            settings = ((name, item) for name, item in vars(value).items() if not name.startswith("__"))
            for name, item in list(settings):
                if isinstance(item, str | int | float | dict | list | set | None):
                    yield partial(setattr, value, name, item)
                    yield from _contents(item, depth - 1)
    elif depth > 0 and isinstance(value, dict | list | set):
        yield partial(_refill, value, copy.copy(value))
        for item in value.values() if isinstance(value, dict) else value:
            yield from _contents(item, depth - 1)
    elif hasattr(value, "__dict__") and (type(value) is SimpleNamespace or is_own_code(type(value).__module__)):
        yield from _contents(vars(value), depth)


def _refill(container: Any, saved: Any) -> None:
    if isinstance(saved, dict):  # other threads may be reading it, so it is never empty in between
        for key in container.keys() - saved.keys():
            del container[key]
        container.update(saved)
    else:
        container.clear()
        (container.extend if isinstance(saved, list) else container.update)(saved)
