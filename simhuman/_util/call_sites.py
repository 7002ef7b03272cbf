"""From running code to its place in the source."""

import ast
import linecache
from functools import cache
from itertools import islice
from types import CodeType

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Site = tuple[CodeType, int]
"""Some code, and the offset of the instruction that it is at."""


@cache
def functions_in(filename: str) -> list[Function]:
    """Each function of a file, the outer ones first."""
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, Function)]


def function_of(code: CodeType) -> Function | None:
    def first_line(node: Function) -> int:
        return min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))

    named = (node for node in functions_in(code.co_filename) if getattr(node, "name", "<lambda>") == code.co_name)
    return next((node for node in named if first_line(node) == code.co_firstlineno), None)


@cache
def call_at(site: Site) -> tuple[Function, ast.Call] | None:
    """The call that is being made, and the innermost function that holds it."""
    code, offset = site
    _, line, _, column = next(islice(code.co_positions(), offset // 2, None))
    for function in reversed(functions_in(code.co_filename)):
        if line is not None and function.lineno <= line <= (function.end_lineno or 0):
            for node in ast.walk(function):
                if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == (line, column):
                    return function, node
    return None


@cache
def ordinal_of(site: Site) -> int:
    """Which of its function's calls of the same thing this is, from 1."""
    if (found := call_at(site)) is None:
        return 1
    function, call = found
    like = (node for node in ast.walk(function) if isinstance(node, ast.Call) and is_same_callee(node, call))
    return sum((node.lineno, node.col_offset) <= (call.lineno, call.col_offset) for node in like)


def is_same_callee(first: ast.Call, second: ast.Call) -> bool:
    return ast.dump(first.func) == ast.dump(second.func)
