"""Whether a crash came of a stub's placeholder. If so it is an error that asks for a stub, and not the agent's."""

import ast
import inspect
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import FunctionType, NoneType, TracebackType
from typing import Any

from pydantic import ValidationError

from simhuman._util.user_code import is_agent_code, is_framework
from simhuman.intercept.analysis.source_line import (
    FUNCTIONS,
    UNKNOWN,
    SourceLine,
    lookup_of,
    plain_attribute,
    stores_to,
)
from simhuman.intercept.stubs import DONE, Placeholder

_PLAIN_DATA = (NoneType, str, bytes, int, float, list, tuple, set, dict, re.Match)
_DATA_ERRORS = (ValueError, TypeError, LookupError, AttributeError, SyntaxError, ArithmeticError, StopIteration)
_BAD_CALL = re.compile(r"required (positional|keyword)|unexpected keyword|positional arguments? but|multiple values")
_HELPER_DEPTH = 3


def placeholders_behind(error: BaseException, placeholders: Sequence[Placeholder]) -> list[Placeholder]:
    """The placeholders that the failing operation worked on. One that merely lies in the state is not to blame."""
    errors = [error] if placeholders else []
    for current in errors:
        entries = _entries(current.__traceback__)
        own = [entry for entry in entries if is_agent_code(entry.tb_frame.f_globals.get("__name__"))]
        trace = _Trace(current, entries, placeholders)
        # Why a library raises is its own affair, but it may fail on a value as the agent's code does.
        for entry in (*own[-1:], *(last for last in entries[-1:] if not trace.is_raised_at(last))):
            if (found := trace.failure_at(entry)) or trace.met_other_text:
                return found
        # An error that the agent raises itself may quote a result that had no part in it.
        if not (own and trace.is_raised_at(own[-1])) and (found := trace.in_error()):
            return found
        causes = [current.__cause__ or current.__context__]
        causes += current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        errors += [cause for cause in causes if cause is not None and cause not in errors]
    return []


def _entries(entry: TracebackType | None) -> list[TracebackType]:
    entries = []
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


class _Trace:
    """Follows the operands of a failed operation back through their assignments, in search of a placeholder."""

    def __init__(self, error: BaseException, entries: list[TracebackType], placeholders: Sequence[Placeholder]) -> None:
        self._error, self._entries, self._placeholders = error, entries, placeholders
        self._lines: dict[TracebackType, SourceLine] = {}
        self._followed: set[ast.AST] = set()
        self.met_other_text = False
        """The operation worked on a message that is no placeholder, even if it reads like one."""

    def failure_at(self, entry: TracebackType) -> list[Placeholder]:
        line = self._line(entry)
        return self._first(line, self._operands(line))

    def is_raised_at(self, entry: TracebackType) -> bool:
        line = self._line(entry)
        return any(isinstance(node, ast.Raise | ast.Assert) for node in line.outwards(line.node))

    def in_error(self) -> list[Placeholder]:
        """The placeholders that the error itself names as the bad value."""
        error = self._error
        values = [*error.args, *vars(error).values(), getattr(error, "obj", None), getattr(error, "filename", None)]
        if isinstance(error, ValidationError):
            values += [item["input"] for item in error.errors()]
        elif DONE in re.split(r"[\n{\[=]", str(error))[0]:  # and not in a dump of the state
            values.append(DONE)
        return next(filter(None, (self._held(value, whole=True) for value in values)), [])

    def _line(self, entry: TracebackType) -> SourceLine:
        if entry not in self._lines:
            is_inner = entry.tb_frame.f_code.co_name.startswith("<")
            self._lines[entry] = SourceLine(entry, self._caller(entry) if is_inner else None)
        return self._lines[entry]

    def _caller(self, entry: TracebackType) -> SourceLine | None:
        index = self._entries.index(entry)
        return self._line(self._entries[index - 1]) if index else None

    def _operands(self, line: SourceLine) -> Sequence[ast.AST | None]:
        statement = next((node for node in line.outwards(line.node) if isinstance(node, ast.stmt)), None)
        if isinstance(statement, ast.Assert) and isinstance(self._error, AssertionError):
            return [statement.test]
        match line.node:
            case ast.Raise() as node:
                return line.guards(node)
            case ast.Name(id=name) if isinstance(self._error, UnboundLocalError):
                function = next(node for node in line.outwards(line.node) if isinstance(node, FUNCTIONS))
                skipped = [line.assignment(node) for node in ast.walk(function) if stores_to(node, name)]
                loops = [node.iter for node, _ in skipped if isinstance(node, ast.For)]
                return [*loops, *(test for node, _ in skipped for test in line.guards(node))]
            case ast.Tuple(ctx=ast.Store()) | ast.List(ctx=ast.Store()) as node:
                return [line.assignment(node)[1]]
            case ast.Call() as node:
                return self._arguments(line, node)
            case ast.Attribute() if not isinstance(getattr(self._error, "obj", None), _PLAIN_DATA):
                return []
            case ast.BinOp(right=divisor) if isinstance(self._error, ZeroDivisionError):
                return [divisor]
            case ast.Dict(keys=keys, values=values):
                return [value if key is None else key for key, value in zip(keys, values, strict=True)]
            case ast.For(iter=source):
                return [source]
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp() as node:
                return [loop.iter for loop in node.generators]
            case ast.expr() | ast.AugAssign() as node:
                return list(ast.iter_child_nodes(node))
        return []

    def _arguments(self, line: SourceLine, call: ast.Call) -> list[ast.AST]:
        """Those of a failed call's arguments that may be at fault."""
        error, deeper = self._error, self._entries[self._entries.index(line.entry) + 1 :]
        spread: list[ast.AST] = [item for item in call.args if isinstance(item, ast.Starred)]
        spread += [item.value for item in call.keywords if item.arg is None]
        receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        if not isinstance(error, _DATA_ERRORS):
            return []
        if isinstance(error, KeyError) or _BAD_CALL.search(str(error)):
            return [*spread, *(receiver if isinstance(error, KeyError) else ())]
        refused = {item["loc"][:1] for item in error.errors()} if isinstance(error, ValidationError) else None
        named = [item.value for item in call.keywords if refused is None or (item.arg,) in refused]
        # A framework passes a result on as it is, so its own error has to name it.
        if any(is_framework(entry.tb_frame.f_globals.get("__name__")) for entry in deeper):
            return [*spread, *(named if refused else ())]
        return [*spread, *receiver, *call.args, *named]

    def _first(self, line: SourceLine, nodes: Iterable[ast.AST | None]) -> list[Placeholder]:
        return next(filter(None, (self._origin(line, node) for node in nodes if node is not None)), [])

    def _origin(self, line: SourceLine, node: ast.AST, result: Any = UNKNOWN) -> list[Placeholder]:
        """The placeholders that an expression's value is, or was taken from. A call may have a known `result`."""
        if node in self._followed or isinstance(node, ast.Constant):
            return []
        self._followed.add(node)
        value, lookup = line.value(node), lookup_of(node)
        if isinstance(node, ast.Attribute) or lookup is not None:
            owner, key = (lookup[0], line.value(lookup[1])) if lookup else (node.value, node.attr)  # type: ignore[attr-defined]
            key = key if isinstance(key, str | int) else None  # an array cannot be compared
            if key in ("content", "text", "artifact") and (found := self._in_message(line.value(owner))) is not None:
                self.met_other_text |= not found
                return found
            if kept := [item for item in self._placeholders if item.is_equal(value) and key in item.keys]:
                return kept
        if value is not UNKNOWN and not isinstance(value, _PLAIN_DATA):
            return []
        if same := [item for item in self._placeholders if item.is_same(value)]:
            return same
        return self._source(line, node, result if value is UNKNOWN else value) or (
            [] if self.met_other_text else self._held(value)
        )

    def _source(self, line: SourceLine, node: ast.AST, value: Any) -> list[Placeholder]:
        match node:
            case ast.Name():
                return next(filter(None, (self._bound(line, *pair, value) for pair in line.bindings(node))), [])
            case ast.Call(func=function, args=args, keywords=keywords):
                depth = 0 if isinstance(value, dict) and value else _HELPER_DEPTH  # a helper filled that in itself
                receiver = [function.value] if isinstance(function, ast.Attribute) else []
                operands = [*receiver, *args, *(item.value for item in keywords)]
                messages = (self._in_message(line.value(operand)) for operand in args)
                found = self._called(line, function, depth) or self._first(line, operands)
                return found or next(filter(None, messages), [])
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp():
                return self._first(line, [node.elt, *(loop.iter for loop in node.generators)])
            case ast.BinOp(left=ast.Constant(value=str())) | ast.BinOp(right=ast.Constant(value=str())):
                return []  # text that is built around a result is the agent's own
            case ast.JoinedStr() | ast.Dict() | ast.List() | ast.Tuple() | ast.Set() | ast.Lambda():
                return []
        return self._first(line, ast.iter_child_nodes(node))

    def _bound(self, line: SourceLine, target: ast.AST, source: ast.AST, value: Any) -> list[Placeholder]:
        if not isinstance(target, ast.arg):
            return self._origin(line, source, value if isinstance(value, dict) else UNKNOWN)
        caller = self._caller(line.entry)
        if caller is None or not isinstance(call := caller.node, ast.Call) or not isinstance(source, FUNCTIONS):
            return []
        names = [item.arg for item in (*source.args.posonlyargs, *source.args.args) if item.arg not in ("self", "cls")]
        given = dict(zip(names, call.args, strict=False)) | {item.arg: item.value for item in call.keywords if item.arg}
        return self._first(caller, [given.get(target.arg)])

    def _called(self, line: SourceLine, function: ast.AST, depth: int) -> list[Placeholder]:
        """The placeholders that a call returns: that of a stubbed body, or of a helper that uses one."""
        callees = [line.value(function), *([line.value(function.value)] if isinstance(function, ast.Attribute) else [])]
        return [item for item in self._placeholders if any(_leads_to(callee, item, depth) for callee in callees)]

    def _in_message(self, message: Any) -> list[Placeholder] | None:
        """The placeholders that a message carries as a tool's result. None if it is no message."""
        content, call_id, name = (
            dict.get(message, key, UNKNOWN) if isinstance(message, dict) else plain_attribute(message, key)
            for key in ("content", "tool_call_id", "name")
        )
        if content is UNKNOWN or (isinstance(message, dict) and "role" not in message):
            return None
        alike = [item for item in self._placeholders if call_id is not UNKNOWN and item.is_content(content)]
        # The result of an effect reaches a message under the name of its tool, which is the name of its gate too.
        return [item for item in alike if name in (None, UNKNOWN, item.name)]

    def _held(self, value: Any, *, whole: bool = False) -> list[Placeholder]:
        is_text = isinstance(value, str) and (value == DONE if whole else DONE in value)
        same = [item for item in self._placeholders if item.is_same(value)]
        return same or [item for item in self._placeholders if is_text and item.is_equal(DONE)]


def _leads_to(callee: Any, placeholder: Placeholder, depth: int) -> bool:
    body = placeholder.body
    callee = getattr(callee, "__func__", callee) if inspect.ismethod(callee) else callee
    if any(callee is own for own in (body.native, *body.bodies)):
        return True
    if not depth or callee is UNKNOWN:
        return False
    if not isinstance(callee, FunctionType):  # a task or a partial
        return _leads_to(plain_attribute(callee, "func"), placeholder, depth - 1)
    if not is_agent_code(callee.__module__):
        return False
    with suppress(ValueError):  # a closure whose variable has no value yet
        used = inspect.getclosurevars(callee)
        return any(_leads_to(item, placeholder, depth - 1) for item in {**used.globals, **used.nonlocals}.values())
    return False
