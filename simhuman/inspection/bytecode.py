"""What a function's bytecode refers to."""

import dis
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise, takewhile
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
    """All but the `variables` include what the functions that it defines mention."""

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
    loaded = [part for item in loads if item.opname in _LOADS_A_CONSTANT for part in _parts(item.argval)]
    constants = [value for value in loaded if type(value) in (str, int, float)]
    keywords = [name for names in code.co_consts if type(names) is tuple for name in names if type(name) is str]
    methods = [item.argval for item in instructions if _loads_a_method(item)]
    variables = [name for item in instructions if _LOADS_A_VARIABLE.search(item.opname) for name in _parts(item.argval)]

    def operands(*opnames: str) -> list[str]:
        return [item.argval for item in instructions if item.opname in opnames]

    return Mentions(
        globals=tuple(chain(operands("LOAD_GLOBAL", "LOAD_NAME"), *(inner.globals for inner in nested))),
        imports=tuple(chain(operands("IMPORT_NAME"), *(inner.imports for inner in nested))),
        names=frozenset(chain(code.co_names, *(inner.names for inner in nested))),
        constants=tuple(chain(constants, *(inner.constants for inner in nested))),
        uses=frozenset(chain(_uses(instructions), *(inner.uses for inner in nested))),
        keywords=frozenset(chain(code.co_varnames, code.co_freevars, keywords, *(inner.keywords for inner in nested))),
        methods=frozenset(chain(methods, *(inner.methods for inner in nested))),
        writes=frozenset(chain(_writes(code, instructions), *(inner.writes - {*code.co_cellvars} for inner in nested))),
        calls=frozenset(chain(_calls(instructions), *(inner.calls for inner in nested))),
        variables=frozenset(variables),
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
        is_enclosed = item.opname.endswith("_DEREF") and item.argval in code.co_freevars
        is_shared = is_enclosed or item.opname.endswith("_GLOBAL")
        loads_two_names = item.opname.startswith("LOAD_FAST_") and type(item.argval) is tuple
        last_name = item.argval[-1] if loads_two_names else item.argval
        if last_name == "self" and following.opname.endswith("_ATTR") and _start(following) in starts:
            yield following.argval
        elif is_shared and (item.opname.startswith("STORE") or _start(item) in starts):
            yield item.argval


def _calls(instructions: list[dis.Instruction]) -> Iterator[Call]:
    steps = [item for item in instructions if item.opname not in ("PUSH_NULL", "PRECALL", "KW_NAMES", "EXTENDED_ARG")]
    for index, item in enumerate(steps):
        if item.opname in _LOADS_A_NAME:
            loads = takewhile(lambda step: step.opname in _LOADS_A_CONSTANT, steps[index + 1 :])
            constants = tuple(step.argval for step in loads)
            following = next((step.opname for step in steps[index + 1 + len(constants) :]), "")
            if following.startswith("CALL"):
                yield item.argval, constants
            elif following.startswith("LOAD") and constants and str(constants[0]).isidentifier():
                yield item.argval, (constants[0], ...)
            else:
                yield item.argval, None


def _uses(instructions: list[dis.Instruction]) -> Iterator[Use]:
    for index, item in enumerate(instructions):
        if item.opname in _LOADS_A_NAME:
            yield item.argval, _key(instructions[index + 1 : index + 3])


def _key(following: list[dis.Instruction]) -> str | None:
    match following:
        case [key, action] if key.opname == "LOAD_CONST" and isinstance(key.argval, str):
            return key.argval if action.opname == "BINARY_SUBSCR" or action.argrepr == "[]" else None
    return None


def _parts(constant: Any) -> list[Any]:
    if isinstance(constant, frozenset):
        return sorted(constant, key=repr)
    return list(constant) if isinstance(constant, tuple) else [constant]
