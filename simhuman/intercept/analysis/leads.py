"""How some code could matter to a gate.

This only chooses what to try under the guard, and what to doubt when the guard stops it. It lets nothing run unguarded.
"""

import logging
import re
from collections.abc import Callable, Iterable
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
from simhuman.protocol.adapter import Words

_DYNAMIC = frozenset({"getattr", "import_module", "__import__", "globals", "methodcaller"})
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


@dataclass(frozen=True)
class Leads:
    """`gated` are the gates whose tool or effect it may call itself. `memory` names what it changes and others read."""

    gated: tuple[str, ...]
    helpers: dict[CodeType, Helper]
    runs_an_agent: bool
    builds_an_agent: bool
    hands_over: bool
    changes_shared_state: bool
    memory: frozenset[str]
    is_worth_a_try: bool

    @property
    def hands_work_on(self) -> bool:
        return self.runs_an_agent or self.builds_an_agent or self.hands_over


def leads_of(found: Reach, gated: tuple[str, ...], helpers: dict[CodeType, Helper], others: Reach) -> Leads:
    """`others` is the agent's code outside its tools."""
    names, own, other = found.names | _keywords(found.functions), _own(found), _own(others)
    own_names = _keywords(own).union(*(_mentions(function).names for function in own))
    other_names = _keywords(other).union(others.constants, *(original_code(item).co_freevars for item in other))
    other_names |= {name for function in other for name in _mentions(function).names}

    def uses(some: set[Any], kind: Callable[[Words], frozenset[str]]) -> bool:
        return not frameworks.words(kind).isdisjoint(some)

    runs, updates = uses(found.names, lambda words: words.runs_an_agent), uses(names, lambda words: words.updates_state)
    builds = runs and uses(found.own_names, lambda words: words.builds_an_agent)
    hands_over = updates and uses(names, lambda words: words.hands_over)
    stores = uses(names, lambda words: words.uses_the_store) and not _STORES.isdisjoint(names)
    keys = {key for key in found.constants if isinstance(key, str) and key.isidentifier()} - {"messages"}
    shares_a_key = uses(own_names, lambda words: words.updates_state) and not keys.isdisjoint(other_names)
    shares_the_store = stores and uses(other_names, lambda words: words.uses_the_store)
    memory = frozenset(name for function in own for name in _mentions(function).writes if name in other_names)
    runs_an_agent = runs and bool(found.graphs)
    is_open_ended = uses(own_names, lambda words: words.runs_an_agent) or not _DYNAMIC.isdisjoint(own_names)
    has_state = updates or stores or uses(names, lambda words: words.reads_state)
    shares_work = any(helper.does_work for helper in helpers.values())
    is_worth_a_try = any([gated, memory, runs_an_agent, builds, is_open_ended, has_state, shares_work])
    changes_shared_state = shares_a_key or shares_the_store or bool(memory)
    return Leads(gated, helpers, runs_an_agent, builds, hands_over, changes_shared_state, memory, is_worth_a_try)


def shared_helpers(found: Reach, gate: Traits, but: Iterable[FunctionType] = ()) -> dict[CodeType, Helper]:
    """The functions that both some code and a gated tool may call. They go by their code, which closures share."""
    theirs = {original_code(function) for function in _candidates(gate.reach)}
    theirs -= {original_code(function) for function in (*gate.tool.bodies, *but)}
    helpers = {}
    for function in (item for item in _candidates(found) if original_code(item) in theirs):
        code, name = original_code(function), function.__name__
        ours, gated = (_arguments(name, side) for side in (found, gate.reach))
        if None not in ours | gated and ours and ours.isdisjoint(gated):
            continue  # each side calls it with constants of its own, as with the name to put in a log
        gets_input = None in gated or not gate.tool.parameters
        changes_memory = gets_input and name != "__init__" and bool(_mentions(function).writes)
        does_work = changes_memory or (gets_input and not _seems_pure(function))
        helpers[code] = Helper(name, gate.tool.name, does_work, changes_memory)
    return helpers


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


def _keywords(functions: list[FunctionType]) -> set[Any]:
    return {name for function in functions for name in _mentions(function).keywords}


def _mentions(function: FunctionType) -> Mentions:
    return mentions_of(original_code(function))
