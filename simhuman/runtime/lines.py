"""Sees which statements of the agent's own code run, for a gate that names one and to learn where an answer leads."""

import ast
import dis
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType, FrameType
from typing import Any

from simhuman._util.user_code import function_of, is_library_file
from simhuman.runtime.guard.hooks import Tracer

_LONGEST = 120


@cache
def statements_of(code: CodeType) -> dict[int, str]:
    """Each statement as "function: statement", by the offset at which it begins. That outlives edits to other lines."""
    function = None if is_library_file(code.co_filename) else function_of(code)
    if function is None:
        return {}
    own = [function.body] if isinstance(function, ast.Lambda) else list(_statements_in(function))
    starts, offsets = [item.lineno for item in own], dict[int, int]()
    for instruction in dis.get_instructions(code):
        line = instruction.positions.lineno if instruction.positions and instruction.opname != "RESUME" else None
        offsets.setdefault(bisect_right(starts, line or 0) - 1, instruction.offset)
    texts = (ast.unparse(item).partition("\n")[0][:_LONGEST] for item in own)
    return {offsets[index]: f"{code.co_name}: {text}" for index, text in enumerate(texts) if index in offsets}


def _statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            yield from _statements_in(child)


def holds(code: CodeType, statement: str) -> bool:
    """Whether a function, or one that it defines, has this statement."""
    inner = (item for item in code.co_consts if isinstance(item, CodeType))
    return statement in statements_of(code).values() or any(holds(item, statement) for item in inner)


def tracer(on_statement: Callable[[str, FrameType], None]) -> Tracer:
    def on_event(frame: FrameType, event: str, arg: Any) -> Any:
        statements = statements_of(frame.f_code)
        if event == "line" and frame.f_lasti in statements:
            on_statement(statements[frame.f_lasti], frame)
        return on_event

    return lambda frame: None if is_library_file(frame.f_code.co_filename) else on_event
