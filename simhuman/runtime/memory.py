"""Sees what has changed in the agent's own memory, and puts it back."""

import builtins
import operator
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from types import CellType, ModuleType
from typing import Any

from pydantic import BaseModel

from simhuman._util.user_code import is_own_code
from simhuman.inspection.walker import Reach, attributes_of, is_own_object, values_in

MOST_VALUES = 20_000
_ABSENT = object()


class Snapshot:
    """What the agent's own variables, containers and objects hold, to see what a tool changes and to put that back."""

    def __init__(self, found: Sequence[Reach], world: Any) -> None:
        """The `world` is left out, since it is new for each conversation and the suite's checks read it afterwards."""
        functions = [
            item for reach in found for item in reach.functions if is_own_code(item.__globals__.get("__name__"))
        ]
        roots: list[Any] = [os.environ, *(item for reach in found for item in (*reach.instances, *reach.classes))]
        for function in functions:
            roots += [function.__globals__, *(function.__closure__ or ()), function.__defaults__]
        left_out = {id(vars(builtins)), id(sys.modules), *map(id, islice(values_in([world], MOST_VALUES), MOST_VALUES))}
        values = values_in(roots, MOST_VALUES, _has_own_attributes)
        holders = (value for value in islice(values, MOST_VALUES) if id(value) not in left_out)
        self._before = [(holder, held) for holder in holders if (held := _contents(holder)) is not None]
        self.is_partial = next(values, _ABSENT) is not _ABSENT

    @property
    def has_changed(self) -> bool:
        return next(self._changed(), None) is not None

    def changes(self, undo: ExitStack) -> set[str]:
        """The names and the keys of what has changed since. `undo` gets the job of putting each back."""
        names: set[Any] = set()
        changed: set[int] = set()
        for holder, before, keys in self._changed():
            changed.add(id(holder))
            names.update(keys)
            for key in keys:
                undo.callback(_put_back, holder, key, before.get(key, _ABSENT))
            if not keys:
                undo.callback(_refill, holder, before)
        for held in (held for _, held in self._before if changed and isinstance(held, dict)):
            names.update(key for key, value in held.items() if id(value) in changed)
        return {name for name in names if isinstance(name, str)}

    def _changed(self) -> Iterator[tuple[Any, Any, list[Any]]]:
        """Each holder that has changed, with what it held and, unless it is a list or a set, the keys that differ."""
        for holder, before in self._before:
            now = _contents(holder)
            if isinstance(before, dict):
                if keys := [key for key in before.keys() | now.keys() if _differs(key, before, now)]:
                    yield holder, before, keys
            elif len(before) != len(now) or not all(map(operator.is_, before, now)):
                yield holder, before, []


def _has_own_attributes(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, ModuleType | type):
        names = object.__getattribute__(value, "__dict__")  # any other way would load a lazy module
        module = names.get("__module__" if issubclass(kind, type) else "__name__")
        return isinstance(module, str) and is_own_code(module)
    return kind is CellType or issubclass(kind, threading.Event) or is_own_object(value)


def _contents(holder: Any) -> Any:
    """A dict or a list of what something holds, or None if it is not watched."""
    kind = type(holder)
    if holder is os.environ:
        return dict(holder)
    if issubclass(kind, dict):
        return dict(dict.items(holder))
    if issubclass(kind, list | set | deque):
        return list(holder)
    return attributes_of(holder) if _has_own_attributes(holder) else None


def _differs(key: Any, before: dict[Any, Any], now: dict[Any, Any]) -> bool:
    old, new = before.get(key, _ABSENT), now.get(key, _ABSENT)
    is_pythons_own = issubclass(type(new), ModuleType) or (isinstance(key, str) and key.startswith("__"))
    is_same_text = type(old) is type(new) is str and old == new  # the environment makes each text anew
    return old is not new and not is_same_text and not is_pythons_own


def _put_back(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, BaseModel) and key in (holder.__pydantic_private__ or ()):
        holder = holder.__pydantic_private__
    if holder is not os.environ and not isinstance(holder, dict):
        kind: Any = type if isinstance(holder, type) else object  # the agent's own __setattr__ must not run
        with suppress(AttributeError):
            kind.__delattr__(holder, key) if value is _ABSENT else kind.__setattr__(holder, key, value)
    elif value is _ABSENT:
        holder.pop(key, None)
    else:
        holder[key] = value


def _refill(holder: Any, items: list[Any]) -> None:
    holder.clear()
    (holder.update if isinstance(holder, set) else holder.extend)(items)
