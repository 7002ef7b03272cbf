"""Follows a pause's answer through the agent's source, to the constants that it is compared with.

This only finds candidates. What they mean comes from their words, and what they do is seen by running the agent.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, EnumType
from types import CodeType
from typing import Any, get_args

from pydantic import BaseModel

from simhuman._util.phrases import APPROVAL_WORD
from simhuman._util.user_code import Function, Site, call_at, function_of, is_same_callee

EACH = "*"
CALL_ID = "{id}"
Path = tuple[str | int, ...]
"""The keys that lead to a part of the answer. `EACH` stands for every item of a list, and `CALL_ID` for a call's id."""
OwnCode = Sequence[tuple[CodeType, Mapping[str, Any]]]
"""The agent's functions, each with the values of the names that it uses."""
_Held = set[tuple[Path, int]]
"""The parts of the answer that a value may be, each with the number of containers around it."""

_TEXT_METHODS = {"strip", "lstrip", "rstrip", "lower", "upper", "casefold", "title", "split", "replace"}
_PASSING_CALLS = {"str", "bool", "dict", "list", "cast", "model_validate", "copy", "deepcopy"}
_COMMON_KEYS = {"messages", "content", "role", "args", "name", "id", "type"}
_ROUNDS = 5


@dataclass
class Use:
    """What the code does with one part of the answer. `names` are the variables and state keys that hold it."""

    constants: list[Any] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    is_typed: bool = False
    """It is stripped or lower-cased, as what people type is."""
    is_tested: bool = False
    """It is taken for true or false."""
    is_required: bool = False


def uses_of(callers: Sequence[Site], own_code: OwnCode) -> dict[Path, Use]:
    """`callers` is the stack of the pause, the innermost first."""
    chain = list(dict(filter(None, map(call_at, reversed(callers)))).items())[::-1]
    functions: dict[Function, Mapping[str, Any]] = {function: {} for function, _ in chain}
    functions |= {node: names for code, names in own_code if (node := function_of(code)) is not None}
    flow = _Flow(chain, functions)
    for _ in range(_ROUNDS if chain else 0):
        flow.spread()
    return dict(flow.uses)


class _Flow:
    """It ignores the order of statements, and takes the answer to flow wherever it may."""

    def __init__(self, chain: list[tuple[Function, ast.Call]], functions: dict[Function, Mapping[str, Any]]) -> None:
        self.uses: dict[Path, Use] = defaultdict(Use)
        self._chain, self._functions = chain, functions
        self._variables: dict[tuple[Function, str], _Held] = defaultdict(set)
        self._returned: dict[Function, _Held] = defaultdict(set)
        self._state: dict[object, _Held] = defaultdict(set)
        self._function: Function

    def spread(self) -> None:
        for function in self._functions:
            self._function = function
            if isinstance(self._function, ast.Lambda):
                self._returned[self._function] |= self._value(self._function.body)
            for node in _own_nodes(self._function):
                self._visit(node)

    def _visit(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self._assign(target, self._value(value))
            case ast.AnnAssign(target=target, value=value) | ast.NamedExpr(target=target, value=value) if value:
                self._assign(target, self._value(value))
            case ast.For(target=target, iter=source) | ast.comprehension(target=target, iter=source):
                self._loop(target, source)
            case ast.Return(value=value) if value:
                self._returned[self._function] |= self._value(value)
            case ast.Dict(keys=keys, values=values):
                for key, value in zip(keys, values, strict=True):
                    self._store(getattr(key, "value", None), self._value(value))
            case ast.Compare(left=left, comparators=[right]):
                self._compared(left, self._constants(right))
                self._compared(right, self._constants(left))
                flags = {
                    (path, depth) for path, depth in self._value(left) if path and APPROVAL_WORD.search(str(path[-1]))
                }
                self._note(flags, [True] if isinstance(right, ast.Constant) and right.value is None else [])
            case ast.Match(subject=subject, cases=cases):
                for case in cases:
                    self._matched(self._value(subject), case.pattern)
            case ast.Call() | ast.Subscript():
                self._value(node)
        for test in _tests_in(node):
            for use in self._uses(self._value(test)):
                use.is_tested = True

    def _value(self, node: ast.AST) -> _Held:
        match node:
            case ast.Name(id=name):
                return set() if self._is_another_answer(node) else set(self._variables[self._function, name])
            case ast.Subscript(value=owner, slice=key):
                part = self._part(owner, _key(key))
                for use in self._uses(part if self._value(owner) else set()):
                    use.is_required = True
                return part
            case ast.Attribute(value=owner, attr=name):
                return self._value(owner) if name == "value" and self._value(owner) else self._part(owner, name)
            case ast.Await(value=inner) | ast.NamedExpr(value=inner):
                return self._value(inner)
            case ast.BoolOp(values=parts):
                return set().union(*map(self._value, parts))
            case ast.IfExp(body=body, orelse=other):
                return self._value(body) | self._value(other)
            case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item) | ast.DictComp(value=item):
                return _wrapped(self._value(item))
            case ast.Call():
                return self._call(node)
        return set()

    def _call(self, call: ast.Call) -> _Held:
        for depth, (_, link) in enumerate(self._chain):
            if call is link:
                return set(self._returned[self._chain[depth - 1][0]]) if depth else {((), 0)}
        name, owner = _callee(call), getattr(call.func, "value", None)
        held = self._value(owner) if owner else set()
        if name in ("get", "pop") and owner and call.args:
            return self._part(owner, _key(call.args[0]))
        if name in _TEXT_METHODS or name == "values":
            for use in self._uses(held if name != "values" else set()):
                use.is_typed = True
            return held
        if name == "startswith" and owner and call.args:
            self._compared(owner, self._constants(call.args[0]))
        if name == "append" and owner and call.args:
            self._assign(owner, _wrapped(self._value(call.args[0])))
        kind = self._resolved(owner if owner and name == "model_validate" else call.func)
        is_parser = isinstance(kind, type) and issubclass(kind, Enum | BaseModel)
        given = [item.value for item in call.keywords if item.arg is None]
        given += call.args[-1:] if isinstance(kind, EnumType) or name in _PASSING_CALLS else []
        passed: _Held = set().union(*map(self._value, given))
        if is_parser and passed:
            self._parsed(passed, kind)
        return passed | self._passed_to(name, call)

    def _parsed(self, held: _Held, kind: Any) -> None:
        """A class that the answer is turned into names the values that it takes."""
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            for name, item in kind.model_fields.items():
                part = {((*path, name), depth) for path, depth in held if len(path) < 2}
                if part:
                    self._parsed(part, item.annotation)
                for use in self._uses(part):
                    use.is_required |= item.is_required()
        else:
            values = (
                [item.value for item in kind] if isinstance(kind, type) and issubclass(kind, Enum) else get_args(kind)
            )
            self._note(held, [value for value in values if isinstance(value, str)])

    def _passed_to(self, name: str | None, call: ast.Call) -> _Held:
        """A function that pauses is left out, since each of its calls has an answer of its own."""
        returned: _Held = set()
        for function in self._functions:
            if getattr(function, "name", "") == name and function not in dict(self._chain):
                parameters = [item.arg for item in function.args.args if item.arg not in ("self", "cls")]
                given = [*zip(parameters, call.args, strict=False), *((item.arg, item.value) for item in call.keywords)]
                for parameter, value in given:
                    if held := self._value(value):
                        self._variables[function, parameter or ""] |= held
                        returned |= self._returned[function]
        return returned

    def _part(self, owner: ast.AST, key: Any) -> _Held:
        if not (held := self._value(owner)):
            return set(self._state[key])
        parts = ((path, depth - 1) if depth else ((*path, key), 0) for path, depth in held)
        return {(path, depth) for path, depth in parts if len(path) <= 4 and isinstance(key, str | int)}

    def _assign(self, target: ast.AST, held: _Held) -> None:
        match target:
            case ast.Name(id=name):
                self._variables[self._function, name] |= held
                self._name(held, name)
            case ast.Subscript(slice=ast.Constant(value=key)) | ast.Attribute(attr=key):
                self._store(key, held)
            case ast.Subscript(value=owner):
                self._assign(owner, _wrapped(held))
            case ast.List(elts=[only]) | ast.Tuple(elts=[only]):
                self._assign(only, {(path, depth - 1) if depth else ((*path, 0), 0) for path, depth in held})

    def _loop(self, target: ast.AST, source: ast.expr) -> None:
        if isinstance(source, ast.Call) and isinstance(target, ast.Tuple) and _callee(source) in ("zip", "enumerate"):
            for pair in zip(target.elts[_callee(source) == "enumerate" :], source.args, strict=False):
                self._loop(*pair)
        elif self._value(source):
            self._assign(target, self._part(source, EACH))

    def _store(self, key: Any, held: _Held) -> None:
        if isinstance(key, str) and key not in _COMMON_KEYS:
            self._state[key] |= held
            self._name(held, key)

    def _name(self, held: _Held, name: str) -> None:
        for use in self._uses(held):
            use.names.add(name)

    def _compared(self, node: ast.AST, constants: list[Any]) -> None:
        self._note(self._value(node), constants)

    def _note(self, held: _Held, constants: list[Any]) -> None:
        for use in self._uses(held):
            use.constants += [item for item in constants if item not in use.constants]

    def _matched(self, held: _Held, pattern: ast.pattern) -> None:
        match pattern:
            case ast.MatchValue(value=value):
                self._note(held, self._constants(value))
            case ast.MatchSingleton(value=bool(flag)):
                self._note(held, [flag])
            case ast.MatchOr(patterns=patterns):
                for inner in patterns:
                    self._matched(held, inner)
            case ast.MatchMapping(keys=keys, patterns=patterns):
                for key, inner in zip(keys, patterns, strict=True):
                    self._matched({((*path, getattr(key, "value", EACH)), depth) for path, depth in held}, inner)

    def _constants(self, node: ast.AST) -> list[Any]:
        if isinstance(node, ast.Tuple | ast.List | ast.Set):
            return [constant for item in node.elts for constant in self._constants(item)]
        value = self._resolved(node)
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        items = list(items) if isinstance(items, list | tuple | dict) else [value]
        plain = (item.value if isinstance(item, Enum) else item for item in items)
        return [item for item in plain if type(item) in (str, bool)]

    def _resolved(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self._functions[self._function].get(name)
            case ast.Attribute(value=owner, attr=name) if isinstance(found := self._resolved(owner), type | Enum):
                return getattr(found, name, None)
        return None

    def _uses(self, held: _Held) -> list[Use]:
        return [self.uses[path] for path, depth in sorted(held, key=repr) if not depth]

    def _is_another_answer(self, name: ast.Name) -> bool:
        """Whether a variable was last given the answer to another pause of the same function."""
        if (ours := dict(self._chain).get(self._function)) is None:
            return False
        assignments = [node for node in _own_nodes(self._function) if isinstance(node, ast.Assign)]
        given = [
            (node.lineno, call is not ours)
            for node in assignments
            if (node.end_lineno or 0) < name.lineno and getattr(node.targets[0], "id", None) == name.id
            for call in ast.walk(node.value)
            if isinstance(call, ast.Call) and is_same_callee(call, ours)
        ]
        return max(given, default=(0, False))[1]


def _own_nodes(function: Function) -> Iterator[ast.AST]:
    level = list(ast.iter_child_nodes(function))
    for node in level:
        yield node
        level += () if isinstance(node, Function) else ast.iter_child_nodes(node)


def _tests_in(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.If(test=test) | ast.While(test=test) | ast.IfExp(test=test) | ast.UnaryOp(op=ast.Not(), operand=test):
            return [test]
        case ast.comprehension(ifs=tests) | ast.Call(func=ast.Name(id="bool"), args=tests):
            return tests
        case ast.BoolOp(op=ast.And(), values=[*tests, _]):
            return tests
    return []


def _key(node: ast.expr) -> Any:
    if isinstance(node, ast.Constant):
        return node.value
    return CALL_ID if re.search(r"(?:\b|_)id\W*$", ast.unparse(node)) else EACH


def _callee(call: ast.Call) -> str | None:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)


def _wrapped(held: _Held) -> _Held:
    return {(path, depth + 1) for path, depth in held if depth < 2}
