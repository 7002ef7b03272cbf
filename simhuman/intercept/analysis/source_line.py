"""The source and the values at one line of a traceback."""

import ast
import inspect
import linecache
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType, MemberDescriptorType, TracebackType
from typing import Any

UNKNOWN: Any = object()
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class SourceLine:
    """The source and the values of one frame of a traceback. None of the agent's code is run to read them."""

    def __init__(self, entry: TracebackType, caller: "SourceLine | None") -> None:
        frame, self.entry = entry.tb_frame, entry
        # A comprehension or a lambda may have a frame of its own, within that of its function.
        is_inner = frame.f_code.co_name.startswith("<") and caller is not None
        is_same_file = caller is not None and caller.entry.tb_frame.f_globals is frame.f_globals
        outer: dict[str, Any] = caller.values if caller and is_inner and is_same_file else frame.f_globals
        self.values: dict[str, Any] = {**outer, **frame.f_locals}
        self.parents: dict[ast.AST, ast.AST] = {}
        self.node: ast.AST | None = None
        first, last, start, end = next(islice(frame.f_code.co_positions(), max(entry.tb_lasti, 0) // 2, None))
        with suppress(SyntaxError, ValueError):
            tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
            for node in ast.walk(tree):  # from the outside in
                self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
                is_code = isinstance(node, ast.expr | ast.stmt) and start is not None
                if is_code and _start(node) <= (first, start) and (last, end) <= _end(node):
                    self.node = node

    def outwards(self, node: ast.AST | None) -> Iterator[ast.AST]:
        while node is not None:
            yield node
            node = self.parents.get(node)

    def value(self, node: ast.AST) -> Any:
        match node:
            case ast.Name(id=name):
                return self.values.get(name, UNKNOWN)
            case ast.Constant() | ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
                return ast.literal_eval(node)
            case ast.Attribute(value=owner, attr=name) if (held := self.value(owner)) is not UNKNOWN:
                return plain_attribute(held, name)
        if (lookup := lookup_of(node)) is not None:
            held, key = map(self.value, lookup)
            with suppress(LookupError, TypeError):
                if isinstance(held, dict):
                    return dict.get(held, key, UNKNOWN)
                return held[key] if type(held) in (list, tuple) else UNKNOWN
        return UNKNOWN

    def bindings(self, name: ast.Name) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Where a name may have got its value: each target with its source, or a parameter with its function."""
        enclosing = list(self.outwards(name))
        for scope in enclosing:
            for loop in getattr(scope, "generators", ()):
                if any(stores_to(target, name.id) for target in ast.walk(loop.target)) and loop.iter not in enclosing:
                    yield loop.target, loop.iter
                    return
            if not isinstance(scope, FUNCTIONS):
                continue
            targets = [node for node in ast.walk(scope) if stores_to(node, name.id)]
            for target in sorted(targets, key=_start, reverse=True):
                statement, source = self.assignment(target)
                if source is not None and _end(source) <= _start(name):
                    yield target, source
                    if statement in enclosing or self._precedes(statement, enclosing):
                        return  # it always runs first, so the earlier ones do not count
            for parameter in ast.walk(scope.args):
                if isinstance(parameter, ast.arg) and parameter.arg == name.id:
                    yield parameter, scope
                    return

    def _precedes(self, statement: ast.AST, enclosing: list[ast.AST]) -> bool:
        blocks = (block for _, block in ast.iter_fields(self.parents[statement]) if isinstance(block, list))
        return any(statement in block and not {*block}.isdisjoint(enclosing) for block in blocks)

    def assignment(self, target: ast.AST) -> tuple[ast.AST, ast.AST | None]:
        """The statement that assigns to a target, and what it assigns."""
        for node in self.outwards(target):
            if isinstance(node, ast.For | ast.AsyncFor | ast.comprehension):
                return node, node.iter
            if isinstance(node, ast.stmt | ast.NamedExpr):
                return node, getattr(node, "value", None)
        return target, None

    def guards(self, statement: ast.AST) -> list[ast.AST]:
        """The tests that led to a statement: of the nearest branch around it, and of the early exits before it."""
        block = self.parents[statement]
        if isinstance(block, ast.match_case):
            block = self.parents[block]
        if isinstance(block, ast.If | ast.Match):
            tests: list[ast.AST] = [block.test if isinstance(block, ast.If) else block.subject]
            is_elif = getattr(self.parents[block], "orelse", None) == [block]
            return tests + (self.guards(block) if is_elif else [])
        body = getattr(block, "body", [])
        before = body[: body.index(statement)] if isinstance(body, list) and statement in body else []
        exits = [item for item in before[-1:] if any(isinstance(part, ast.Return) for part in ast.walk(item))]
        return [getattr(item, name) for item in exits for name in ("test", "iter", "subject") if hasattr(item, name)]


def plain_attribute(owner: Any, name: str) -> Any:
    """An attribute that is data or a plain method. A property would run the agent's code."""
    found = inspect.getattr_static(owner, name, UNKNOWN)
    if isinstance(found, MemberDescriptorType):
        return getattr(owner, name, UNKNOWN)
    return found if isinstance(found, FunctionType) or not hasattr(type(found), "__get__") else UNKNOWN


def lookup_of(node: ast.AST) -> tuple[ast.AST, ast.AST] | None:
    """The container and the key of `a[b]` or `a.get(b)`."""
    match node:
        case ast.Subscript(value=owner, slice=key) | ast.Call(ast.Attribute(value=owner, attr="get"), [key, *_]):
            return owner, key
    return None


def stores_to(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)


def _start(node: Any) -> tuple[Any, Any]:
    return node.lineno, node.col_offset


def _end(node: Any) -> tuple[Any, Any]:
    return node.end_lineno, node.end_col_offset
