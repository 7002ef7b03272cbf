"""What a function's bytecode refers to."""

import dis
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, takewhile
from types import CodeType
from typing import Any

_LOADS_A_CONSTANT = ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST")
_LOADS_A_NAME = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD")
_LOADS_A_VARIABLE = re.compile("LOAD_(FAST|DEREF|CLOSURE)")
_STORES_INTO = ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_ATTR", "DELETE_ATTR")
_CHANGING_METHODS = {
    "append",
    "appendleft",
    "extend",
    "insert",
    "add",
    "update",
    "setdefault",
    "pop",
    "remove",
    "discard",
    "clear",
}

Use = tuple[str, str | None]
"""A name, and the key when it is used as `name["key"]`."""
Call = tuple[str, tuple[Any, ...] | None]
"""A name, and the arguments when they are all constants. `("pay", ...)` is a word, and then any others."""


@dataclass(frozen=True)
class Mentions:
    globals: tuple[str, ...]
    imports: tuple[str, ...]
    names: frozenset[str]
    constants: tuple[str | int | float, ...]
    uses: frozenset[Use]
    keywords: frozenset[str]
    """The names of its parameters and variables, and of the keywords in its calls."""
    methods: frozenset[str]
    writes: frozenset[str]
    """The globals, shared variables and attributes of `self` that it changes."""
    calls: frozenset[Call]
    variables: frozenset[str]
    """Those that it reads."""


@cache
def mentions_of(code: CodeType) -> Mentions:
    nested = [mentions_of(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    instructions = list(dis.get_instructions(code))
    # From Python 3.13 on, the names of a call's keywords are loaded like any other constant.
    loads = (item for item, following in pairwise([*instructions, instructions[0]]) if following.opname != "CALL_KW")
    loaded = [item.argval for item in loads if item.opname in _LOADS_A_CONSTANT]
    flat = [part for value in loaded for part in _parts(value) if type(part) in (str, int, float)]
    uses = frozenset(
        (item.argval, _key(instructions[index + 1 : index + 3]))
        for index, item in enumerate(instructions)
        if item.opname in _LOADS_A_NAME
    )

    keywords = [name for names in code.co_consts if type(names) is tuple for name in names if type(name) is str]

    def operands(*opnames: str) -> tuple[str, ...]:
        return tuple(item.argval for item in instructions if item.opname in opnames)

    return Mentions(
        operands("LOAD_GLOBAL", "LOAD_NAME") + tuple(name for inner in nested for name in inner.globals),
        operands("IMPORT_NAME") + tuple(name for inner in nested for name in inner.imports),
        frozenset(code.co_names).union(*(inner.names for inner in nested)),
        tuple(flat) + tuple(constant for inner in nested for constant in inner.constants),
        uses.union(*(inner.uses for inner in nested)),
        frozenset([*code.co_varnames, *code.co_freevars, *keywords]).union(*(inner.keywords for inner in nested)),
        frozenset(item.argval for item in instructions if _loads_a_method(item)).union(
            *(inner.methods for inner in nested)
        ),
        frozenset(_writes(code, instructions)).union(*(inner.writes - set(code.co_cellvars) for inner in nested)),
        frozenset(_calls(instructions)).union(*(inner.calls for inner in nested)),
        frozenset(
            name for item in instructions if _LOADS_A_VARIABLE.search(item.opname) for name in _parts(item.argval)
        ),
    )


def used_part(name: str, value: Any, uses: Iterable[Use]) -> list[Any]:
    """A value, or just some entries of a dict that is only ever read by fixed keys, as a registry of services is."""
    keys = {key for used, key in uses if used == name} if type(value) is dict else set()
    return [value] if not keys or None in keys else [item for key, item in value.items() if key in keys]


def _start(item: dis.Instruction) -> object:
    return item.positions and (item.positions.lineno, item.positions.col_offset)


def _loads_a_method(item: dis.Instruction) -> bool:
    return item.opname == "LOAD_METHOD" or (item.opname == "LOAD_ATTR" and "NULL|self" in item.argrepr)


def _writes(code: CodeType, instructions: list[dis.Instruction]) -> Iterator[str]:
    """An expression such as `a.b[c] = d` or `a.b.append(c)` begins where the name at its root does."""
    changes = (
        item
        for item in instructions
        if item.opname in _STORES_INTO or (_loads_a_method(item) and item.argval in _CHANGING_METHODS)
    )
    starts = set(map(_start, changes))
    for item, following in pairwise(instructions):
        is_shared = item.opname.endswith("_GLOBAL") or (
            item.opname.endswith("_DEREF") and item.argval in code.co_freevars
        )
        last_name = (
            item.argval[-1] if item.opname.startswith("LOAD_FAST_") and type(item.argval) is tuple else item.argval
        )
        if last_name == "self" and following.opname.endswith("_ATTR") and _start(following) in starts:
            yield following.argval
        elif is_shared and (item.opname.startswith("STORE") or _start(item) in starts):
            yield item.argval


def _calls(instructions: list[dis.Instruction]) -> Iterator[Call]:
    steps = [item for item in instructions if item.opname not in ("PUSH_NULL", "PRECALL", "KW_NAMES", "EXTENDED_ARG")]
    for index, item in enumerate(steps):
        if item.opname in _LOADS_A_NAME:
            constants = [
                step.argval for step in takewhile(lambda step: step.opname in _LOADS_A_CONSTANT, steps[index + 1 :])
            ]
            following = steps[index + 1 + len(constants) :][:1]
            opname = following[0].opname if following else ""
            is_labelled = opname.startswith("LOAD") and str(next(iter(constants), "")).isidentifier()
            yield (
                item.argval,
                tuple(constants) if opname.startswith("CALL") else (constants[0], ...) if is_labelled else None,
            )


def _key(following: list[dis.Instruction]) -> str | None:
    match following:
        case [key, action] if key.opname == "LOAD_CONST" and isinstance(key.argval, str):
            return key.argval if action.opname == "BINARY_SUBSCR" or action.argrepr == "[]" else None
    return None


def _parts(constant: Any) -> list[Any]:
    if isinstance(constant, frozenset):
        return sorted(constant, key=repr)
    return list(constant) if isinstance(constant, tuple) else [constant]
