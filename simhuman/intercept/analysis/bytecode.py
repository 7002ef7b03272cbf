"""What a function's bytecode refers to."""

import dis
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from types import CodeType
from typing import Any

_LOADS_A_CONSTANT = ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST")
_LOADS_A_NAME = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD")

Use = tuple[str, str | None]
"""A name, and the key when it is used as `name["key"]`."""


@dataclass(frozen=True)
class Mentions:
    globals: tuple[str, ...]
    imports: tuple[str, ...]
    names: frozenset[str]
    constants: tuple[str | int | float, ...]
    uses: frozenset[Use]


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

    def operands(*opnames: str) -> tuple[str, ...]:
        return tuple(item.argval for item in instructions if item.opname in opnames)

    return Mentions(
        operands("LOAD_GLOBAL", "LOAD_NAME") + tuple(name for inner in nested for name in inner.globals),
        operands("IMPORT_NAME") + tuple(name for inner in nested for name in inner.imports),
        frozenset(code.co_names).union(*(inner.names for inner in nested)),
        tuple(flat) + tuple(constant for inner in nested for constant in inner.constants),
        uses.union(*(inner.uses for inner in nested)),
    )


def used_part(name: str, value: Any, uses: Iterable[Use]) -> list[Any]:
    """A value, or just some entries of a dict that is only ever read by fixed keys, as a registry of services is."""
    keys = {key for used, key in uses if used == name} if type(value) is dict else set()
    return [value] if not keys or None in keys else [item for key, item in value.items() if key in keys]


def _key(following: list[dis.Instruction]) -> str | None:
    match following:
        case [key, action] if key.opname == "LOAD_CONST" and isinstance(key.argval, str):
            return key.argval if action.opname == "BINARY_SUBSCR" or action.argrepr == "[]" else None
    return None


def _parts(constant: Any) -> list[Any]:
    if isinstance(constant, frozenset):
        return sorted(constant, key=repr)
    return list(constant) if isinstance(constant, tuple) else [constant]
