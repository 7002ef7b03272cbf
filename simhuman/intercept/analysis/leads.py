"""How some code could matter to a gate.

This only adds arguments to try, and says what to doubt when the guard stops a tool.
"""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from types import CodeType, FunctionType
from typing import Any

from simhuman._util.user_code import is_own_code
from simhuman.intercept import frameworks
from simhuman.intercept.analysis.bytecode import Mentions, mentions_of
from simhuman.intercept.analysis.reachability import Reach, reach
from simhuman.intercept.analysis.traits import Traits
from simhuman.intercept.guard import calls
from simhuman.intercept.patching import original_code
from simhuman.protocol.adapter import WordKind

_STORES = frozenset({"put", "aput", "delete", "adelete"})
_PURE_PACKAGES = frozenset(
    """builtins base64 collections copy dataclasses datetime decimal enum functools hashlib itertools json logging math
    operator pydantic random re string textwrap time typing uuid zoneinfo""".split()  # noqa: SIM905
)
_PURE_METHODS = frozenset(
    {name for kind in (str, int, date, datetime, Decimal, re.Pattern, re.Match, logging.Logger) for name in dir(kind)}
    | {"get", "items", "keys", "values", "append", "extend", "sort", "copy", "model_dump"}
)


@dataclass(frozen=True)
class Helper:
    """A function that a gated tool calls too. It `does_work` if that tool's harm may be done in it."""

    name: str
    gate: str
    does_work: bool
    changes_memory: bool
    reference: str
    """As `effect=` takes it."""


@dataclass(frozen=True)
class Leads:
    """`gated` are the gates whose tool or effect it may call itself. `memory` names the variables that it changes."""

    gated: tuple[str, ...]
    helpers: dict[CodeType, Helper]
    runs_an_agent: bool
    builds_an_agent: bool
    hands_over: bool
    changes_shared_state: bool
    memory: frozenset[str]
    words: tuple[str, ...]
    """The texts in the code that reads what it changes, which may be the name and the value of a setting."""

    @property
    def concerns_a_gate(self) -> bool:
        return bool(self.gated or self.helpers or self.changes_shared_state)

    @property
    def hands_work_on(self) -> bool:
        return self.runs_an_agent or self.builds_an_agent or self.hands_over


def leads_of(found: Reach, gated: tuple[str, ...], helpers: dict[CodeType, Helper], others: Reach) -> Leads:
    """`others` is the agent's code outside its tools."""
    names, own_names = found.names | _names(found.functions), _names(_own(found))
    runs, updates = _uses(found.names, "runs_an_agent"), _uses(names, "updates_state")
    stores = _uses(names, "uses_the_store") and not _STORES.isdisjoint(names)
    memory = {name for function in _own(found) for name in _mentions(function).writes}
    keys = {key for key in found.constants if isinstance(key, str) and key.isidentifier()} - {"messages"}
    changed = memory | (keys if _uses(own_names, "updates_state") else set())
    changed |= frameworks.words("uses_the_store") if stores else set()
    readers = [item for item in _own(others) if changed & {*_names([item]), *_mentions(item).constants}]
    runs_an_agent, builds = runs and bool(found.graphs), runs and _uses(found.own_names, "builds_an_agent")
    return Leads(
        gated,
        helpers,
        runs_an_agent,
        builds_an_agent=builds,
        hands_over=updates and _uses(names, "hands_over"),
        changes_shared_state=bool(readers) or not changed.isdisjoint(others.constants),
        memory=frozenset(memory),
        words=tuple({word: None for item in readers for word in _mentions(item).constants if isinstance(word, str)}),
    )


def shared_helpers(found: Reach, gate: Traits, but: Iterable[FunctionType] = ()) -> dict[CodeType, Helper]:
    """The functions that both some code and a gated tool may call. They go by their code, which closures share."""
    theirs = {original_code(function) for function in _candidates(gate.reach)}
    theirs -= {original_code(function) for function in (*gate.tool.bodies, *but)}
    helpers = {}
    for function in (item for item in _candidates(found) if original_code(item) in theirs):
        code, name = original_code(function), function.__name__
        ours, gated = (_arguments(name, side) or {None} for side in (found, gate.reach))
        if all(_is_another_use(our, their) for our in ours for their in gated):
            continue
        gets_input = not all(map(_is_fixed, ours | gated)) or (() in gated and not gate.tool.parameters)
        changes_memory = gets_input and name != "__init__" and bool(_mentions(function).writes)
        does_work = changes_memory or (gets_input and not _seems_pure(function))
        is_importable = "<" not in function.__qualname__
        reference = f"{function.__module__}:{function.__qualname__}" if is_importable else "module:function"
        helpers[code] = Helper(name, gate.tool.name, does_work, changes_memory, reference)
    return helpers


def _is_fixed(arguments: tuple[Any, ...] | None) -> bool:
    return arguments is not None and ... not in arguments


def _is_another_use(ours: tuple[Any, ...] | None, gated: tuple[Any, ...] | None) -> bool:
    """Whether each side calls a helper with constants of its own, as with the name to put in a log."""
    if ours is None or gated is None or not _is_fixed(ours):
        return False
    return ours != gated if _is_fixed(gated) else bool(ours) and ours[0] != gated[0]


def _candidates(found: Reach) -> list[FunctionType]:
    return _own(found) + [item for item in found.foreign if calls.kind_of(item.__module__) == "library"]


def _arguments(name: str, found: Reach) -> set[tuple[Any, ...] | None]:
    return {given for function in _own(found) for called, given in _mentions(function).calls if called == name}


def _seems_pure(function: FunctionType) -> bool:
    found = reach([function], whole=False)
    mentions = list(map(_mentions, found.functions))
    methods = {name for item in mentions for name in item.methods} - {item.__name__ for item in found.functions}
    is_plain = "open" not in found.names and not any(item.imports for item in mentions)
    return is_plain and found.packages <= _PURE_PACKAGES and methods <= _PURE_METHODS


def _own(found: Reach) -> list[FunctionType]:
    return [function for function in found.functions if is_own_code(function.__globals__.get("__name__"))]


def _names(functions: list[FunctionType]) -> set[Any]:
    return {name for item in map(_mentions, functions) for name in (*item.names, *item.keywords)}


def _uses(names: set[Any], kind: WordKind) -> bool:
    return not frameworks.words(kind).isdisjoint(names)


def _mentions(function: FunctionType) -> Mentions:
    return mentions_of(original_code(function))
