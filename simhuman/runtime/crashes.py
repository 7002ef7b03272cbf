"""Tells an agent's crash from a fault of the harness, the simulator or the set-up."""

import ast
import inspect
import linecache
import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import FunctionType, MemberDescriptorType, NoneType, TracebackType
from typing import Any

from pydantic import ValidationError

from simhuman._util import provider_faults
from simhuman._util.imports import missing_key, missing_key_message, shown_path
from simhuman._util.redaction import redactor
from simhuman._util.user_code import is_agent_code, is_framework, is_library_file
from simhuman.errors import HarnessError, describe
from simhuman.protocol.adapter import ErrorKind
from simhuman.record import Crash, Ending, HarnessFault, MisfitPlaceholder, OverLimit, RefusedAnswer, Stopped
from simhuman.runtime import stubs
from simhuman.runtime.scope import Scope
from simhuman.runtime.stubs import DONE, Placeholder
from simhuman.spec.target import NO_WORLD

UNKNOWN: Any = object()
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_PLAIN_DATA = (NoneType, str, bytes, int, float, list, tuple, set, dict, re.Match)
_DATA_ERRORS = (ValueError, TypeError, LookupError, AttributeError, SyntaxError, ArithmeticError, StopIteration)
_BAD_CALL = re.compile(r"required (positional|keyword)|unexpected keyword|positional arguments? but|multiple values")
_HELPER_DEPTH = 3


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


def explain(error: BaseException, kind: ErrorKind | None, scope: Scope, steps: int) -> Ending:
    """Why an exception out of the agent ends the conversation."""
    frames = traceback.extract_tb(error.__traceback__)
    if kind == "step limit":
        return OverLimit("steps", steps)
    if kind == "bad answer":
        fix = "Fix the dialect or the persona's facts."
        return RefusedAnswer(f"The pause's response_schema refused the answer. {fix} {error}")
    if (excuse := _excuse(error, scope) or thread_advice(error, scope)) is not None:
        return HarnessFault(excuse)
    site = _site(frames)
    with suppress(Exception):  # a value that cannot be inspected must not hide the crash
        if blamed := placeholders_behind(error, scope.tools.placeholders):
            message = stubs.misfit_message(blamed, one_line(error) + (f" at {site}" if site else ""))
            return MisfitPlaceholder(message, tuple(item.name for item in blamed))
    key = error.args[0] if isinstance(error, KeyError) and error.args else None
    is_accident = isinstance(error, AttributeError | LookupError | TypeError)
    is_meant = bool(frames) and not is_accident and (frames[-1].line or "").startswith(("raise", "assert"))
    raised_by = f"{Path(frames[-1].filename).stem} {frames[-1].name}" if is_meant else None
    told = "".join(traceback.format_exception(error))
    return Crash(type(error).__name__, one_line(error), site, told, key, raised_by)


def of_exit(error: SystemExit, scope: Scope) -> Stopped:
    """End the conversation in which the agent tried to exit. An error that was never raised has the stack of now."""
    frames = traceback.extract_tb(error.__traceback__) or traceback.extract_stack()
    told = "".join(["Traceback (most recent call last):\n", *frames.format(), describe(error)])
    crash = Crash("SystemExit", one_line(error), _site(frames), told)
    if scope.life.status == "ended" and error.__traceback__ is None:
        scope.life.late_calls.append(f"{crash.stop.message}, after its conversation had ended.")
    return scope.life.abort(crash)


def _site(frames: traceback.StackSummary) -> str | None:
    own = [frame for frame in frames if not is_library_file(frame.filename)]
    return f"{shown_path(own[-1].filename)}:{own[-1].lineno}" if own else None


def thread_advice(error: BaseException, scope: Scope) -> str | None:
    """For a world that may be used only on the thread that made it."""
    if scope.world is NO_WORLD or "SQLite objects created in a thread" not in str(error):
        return None
    return "The world is used on the agent's own threads. Open it with sqlite3.connect(..., check_same_thread=False)."


def one_line(error: BaseException) -> str:
    return str(redactor()(describe(error))).partition("\n")[0][:300]


def _excuse(error: BaseException, scope: Scope) -> str | None:
    if isinstance(error, HarnessError):
        return str(error)
    if (name := missing_key(error)) is not None:
        return missing_key_message(name)
    from_model = (link for link in provider_faults.causes_of(error) if link in scope.models.failures)
    fault, is_from_model = (
        provider_faults.classify(failure := next(from_model, error)),
        failure in scope.models.failures,
    )
    if fault == "key" and (is_from_model or type(error).__name__.endswith("AuthenticationError")):
        return "The provider refused the key of the agent's own model (401). Set a valid one in the environment."
    if is_from_model and fault not in (None, "not JSON"):
        return f"The agent's own model is not available ({one_line(failure)}). Check its server, name and quota."
    return None
