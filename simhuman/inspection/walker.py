"""What can be reached from an object, through globals, closures, attributes and helpers. Nothing is called."""

import importlib
import importlib.util
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import islice
from types import BuiltinFunctionType, CellType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

from simhuman._util.secrets import secrets_in
from simhuman._util.user_code import is_agent_code, is_framework, is_library_file, is_own_code, package_of
from simhuman.inspection.bytecode import Use, mentions_of, used_part
from simhuman.protocol.adapter import Adapter, ErrorKind, Node, Tool, WordKind
from simhuman.runtime.patching import MARK, original_code

T = TypeVar("T")
in_use: list[Adapter[Any]] = []
_MAX_ITEMS = 2000  # a larger container is data, not wiring
_MOST_CONSTANTS = 200
_ATOMS = frozenset({str, bytes, int, float, bool, type(None)})
_IMPLICIT_CALLS = (
    "call wrapped init post_init enter exit aenter aexit iter next aiter anext await getitem setitem getattr"
)
_ENTRY_POINTS = frozenset({*(f"__{name}__" for name in _IMPLICIT_CALLS.split()), "_run", "_arun"})


def ask(question: Callable[[Adapter[Any]], T | None]) -> T | None:
    """The answer of the first adapter that has one."""
    return next((answer for adapter in in_use if (answer := question(adapter)) is not None), None)


def pauses_the_agent(function_or_class: Any) -> bool:
    return any(adapter.pauses(function_or_class) for adapter in in_use)


def pause_ids(error: BaseException) -> Sequence[str] | None:
    return ask(lambda adapter: adapter.pause_ids(error))


def classify(error: BaseException) -> ErrorKind | None:
    return ask(lambda adapter: adapter.classify(error))


def nodes_of(agent: Any) -> Sequence[Node]:
    return ask(lambda adapter: adapter.nodes_of(agent)) or ()


def node_path() -> Sequence[str]:
    return ask(lambda adapter: adapter.node_path()) or ()


def framework_words(kind: WordKind) -> frozenset[str]:
    return frozenset(word for adapter in in_use for word in adapter.words.get(kind, ()))


@dataclass
class Reach:
    """What a walk found.

    `names` are the globals and attributes that the code on the way mentions, and `own_names` those of the agent's code.
    """

    tools: list[Tool] = field(default_factory=list)
    graphs: list[Any] = field(default_factory=list)
    functions: list[FunctionType] = field(default_factory=list)
    classes: list[type] = field(default_factory=list)
    instances: list[Any] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    own_names: set[str] = field(default_factory=set)
    constants: dict[str | int | float, bool] = field(default_factory=dict)
    """With each, whether the user's own code refers to it, and not only a library's."""
    interrupts: bool = False
    foreign: list[FunctionType] = field(default_factory=list)
    """The functions of other libraries."""
    packages: set[str] = field(default_factory=set)
    """Those, the standard library's too, whose modules, functions or objects were met."""
    is_partial: bool = False
    """Only the start of some large container was read."""


def reach(
    roots: Iterable[Any], *, whole: bool, context: Any = None, into_tools: bool = True, but: Iterable[Any] = ()
) -> Reach:
    """Walk from some objects.

    A `whole` walk takes stock of an agent: it enters compiled graphs and follows every attribute. Otherwise it asks
    what some code can do: it stops at graphs, and follows only the attributes that the code mentions. `context` is the
    runtime context, which code gets as an attribute of that name. The objects in `but` are left out.
    """
    walk = _Walk(whole, context, into_tools)
    walk.seen.update((id(value), value) for value in but)
    return walk.run(roots)


def is_own_object(value: Any) -> bool:
    kind: type = type(value)
    return _is_own_class(kind)


@cache
def _is_own_class(kind: type) -> bool:
    return kind is SimpleNamespace or (isinstance(kind.__module__, str) and is_own_code(kind.__module__))


def values_in(roots: Iterable[Any], depth: int, enters: Callable[[Any], bool] = is_own_object) -> Iterator[Any]:
    """Some values and all the data that they hold, down to `depth`, each once and the nearest first.

    It looks into containers, and into the attributes of each object that it `enters`. It does not follow code.
    """
    seen: dict[int, Any] = {}
    queue = deque((value, depth) for value in roots)
    while queue:
        value, levels_left = queue.popleft()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            if levels_left and type(value) not in _ATOMS:
                queue.extend((part, levels_left - 1) for part in _parts_of(value, enters))


def _parts_of(value: Any, enters: Callable[[Any], bool]) -> list[Any]:
    if issubclass(type(value), dict):
        return [*dict.keys(value), *dict.values(value)]
    if issubclass(type(value), list | tuple | set | frozenset | deque):
        return list(value)
    return list(attributes_of(value).values()) if enters(value) else []


class _Walk:
    """The attributes of an object wait in `namespaces`, until some code that is met mentions their names."""

    def __init__(self, whole: bool, context: Any, into_tools: bool) -> None:
        self.whole, self.into_tools = whole, into_tools
        self.found = Reach(names=set(_ENTRY_POINTS))
        self.seen: dict[int, Any] = {}
        self.queue: deque[Any] = deque()
        self.namespaces: list[dict[str, Any]] = [{"context": context}]
        self.uses: set[Use] = set()
        self.built: set[type] = set()
        self.user_names: set[str] = set()

    def run(self, roots: Iterable[Any]) -> Reach:
        self.add(roots)
        while self.queue:
            while self.queue:
                self.visit(self.queue.popleft())
            for namespace in self.namespaces:
                for name in sorted(namespace.keys() & self.found.names):
                    # A dict stays, since code that is met later may read more of it.
                    value = namespace[name] if type(namespace[name]) is dict and not self.whole else namespace.pop(name)
                    if not _is_a_secret(name, value):
                        self.note_constants([value], is_own=name in self.user_names)
                    self.follow(name, value, self.uses)
            if not self.whole and "getattr" in self.found.own_names and not self.queue:
                named = {constant for constant in self.found.constants if isinstance(constant, str)}
                self.add(namespace[name] for namespace in self.namespaces for name in sorted(namespace.keys() & named))
        return self.found

    def follow(self, name: str, value: Any, uses: Iterable[Use]) -> None:
        self.add([value] if self.whole else used_part(name, value, uses))

    def add(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) not in _ATOMS and id(value) not in self.seen:
                self.seen[id(value)] = value
                self.queue.append(value)

    def note_constants(self, values: list[Any], *, is_own: bool) -> None:
        """Keep the plain values that agent code refers to: they are the limits and names that it compares with."""
        for value in values:
            value = value.pattern if type(value) is re.Pattern else value
            ordered = sorted(value, key=repr) if type(value) in (set, frozenset) else value
            items = ordered if type(ordered) in (list, tuple, dict) else [value]
            for item in self.first_of(items, _MOST_CONSTANTS):
                if type(item) in (str, int, float):
                    self.found.constants[item] = is_own or self.found.constants.get(item, False)

    def first_of(self, items: Iterable[Any], most: int) -> list[Any]:
        first = list(islice(items, most + 1))
        self.found.is_partial |= len(first) > most
        return first[:most]

    def visit(self, value: Any) -> None:
        kind = type(value)
        if kind is FunctionType:
            self.visit_function(value)
        elif kind is MethodType:
            self.add((value.__func__, value.__self__))
        elif issubclass(kind, dict | MappingProxyType):
            self.add(self.first_of(value.values(), _MAX_ITEMS))
        elif issubclass(kind, list | tuple | set | frozenset | deque):
            self.add(self.first_of(value, _MAX_ITEMS))
        elif issubclass(kind, partial):
            self.add((value.func, value.args, value.keywords))
        elif issubclass(kind, staticmethod | classmethod):
            self.add([value.__func__])
        elif issubclass(kind, property | cached_property):
            self.add([value.fget if issubclass(kind, property) else value.func])
        elif kind is ContextVar:
            with suppress(LookupError):
                self.add([value.get()])
        elif issubclass(kind, ModuleType):
            is_followed = is_agent_code(value.__name__) or is_framework(value.__name__)
            if not is_followed:
                self.found.packages.add(package_of(value.__name__))
            if is_followed or (not self.whole and package_of(value.__name__) not in sys.stdlib_module_names):
                self.namespaces.append(dict(vars(value)))
        elif issubclass(kind, type):
            self.visit_class(value)
        else:
            self.visit_instance(value)

    def visit_function(self, function: FunctionType) -> None:
        if pauses_the_agent(function):
            self.found.interrupts = True
            return
        code = original_code(function)
        mentions = mentions_of(code)
        held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        self.add(held)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a cell may be empty
                held.append(cell.cell_contents)
                self.follow(name, held[-1], mentions.uses)
        self.add(value for name, value in vars(function).items() if name != MARK)
        self.found.names |= mentions.names
        self.uses |= mentions.uses
        used = {name: function.__globals__[name] for name in mentions.globals if name in function.__globals__}
        if is_agent_code(function.__globals__.get("__name__")):
            self.found.functions.append(function)
            self.found.own_names |= mentions.names
            by_user = not is_library_file(code.co_filename)
            for name, value in used.items():
                self.follow(name, value, mentions.uses)
            self.add(_imported(mentions.imports, function.__globals__.get("__package__"), by_user=by_user))
            if by_user:
                is_own = is_own_code(function.__globals__.get("__name__"))  # a library's dataclass has no file either
                if is_own:
                    self.user_names |= mentions.names
                plain = [value for name, value in used.items() if not _is_a_secret(name, value)]
                self.note_constants([*mentions.constants, *plain, *held], is_own=is_own)
        elif not is_framework(function.__module__):
            self.found.foreign.append(function)
            self.found.packages.add(package_of(function.__module__))
        elif not self.whole:
            self.found.interrupts |= any(
                type(value) is FunctionType and pauses_the_agent(value) for value in used.values()
            )

    def visit_class(self, kind: type) -> None:
        self.found.interrupts |= pauses_the_agent(kind)
        if _is_agent_class(kind):
            self.found.classes.append(kind)
            if is_own_code(kind.__module__):
                self.add(type.__subclasses__(kind))
            self.namespaces += [dict(vars(base)) for base in kind.__mro__ if _is_agent_class(base)]
        elif not is_framework(kind.__module__):
            self.found.packages.add(package_of(kind.__module__))

    def visit_class_of_instance(self, kind: type) -> None:
        if self.whole:
            self.add([kind])
        elif kind not in self.built and _is_agent_class(kind):
            # Its constructor has run. Following it would credit each method with all that the object holds.
            self.built.add(kind)
            self.namespaces += [{**vars(base), "__init__": None} for base in kind.__mro__ if _is_agent_class(base)]

    def visit_instance(self, value: Any) -> None:
        kind: type = type(value)
        role = _role(kind)
        if role == "agent":
            self.found.graphs.append(value)
            if self.whole:
                self.add([attributes_of(value).get("config"), *(node.native for node in nodes_of(value))])
        elif role == "opaque":
            self.found.packages.add(package_of(value.__module__ if kind is BuiltinFunctionType else kind.__module__))
            # Decorators such as lru_cache are objects around the user's function.
            self.add([attributes_of(value).get("__wrapped__")])
        elif role != "dead end":
            attributes = attributes_of(value)
            if role == "tool" and (tool := ask(lambda adapter: adapter.as_tool(value))) is not None:
                self.found.tools.append(tool)
                if not self.into_tools:
                    return
                self.add(tool.callables)
            else:
                self.found.instances.append(value)
            self.visit_class_of_instance(kind)
            if self.whole or role == "framework":
                self.add(attributes.values())
            if role != "framework":
                self.namespaces.append(attributes)


def _is_a_secret(name: str, value: Any) -> bool:
    """A search sends constants as arguments, and those get into reports."""
    return type(value) is str and any(secrets_in(name, value))


@cache
def _is_agent_class(kind: type) -> bool:
    return is_agent_code(kind.__module__)


def forget_roles() -> None:
    _role.cache_clear()
    _is_agent_class.cache_clear()
    _is_own_class.cache_clear()


@cache
def _role(kind: type) -> str:
    if (role := ask(lambda adapter: adapter.role_of(kind))) is not None:
        return role
    if is_framework(kind.__module__):
        return "dead end" if package_of(kind.__module__) == "simhuman" else "framework"
    return "own" if kind is SimpleNamespace or _is_agent_class(kind) else "opaque"


def attributes_of(value: Any) -> dict[str, Any]:
    if type(value) is CellType:
        with suppress(ValueError):  # a cell may be empty
            return {"cell_contents": value.cell_contents}
    attributes: dict[str, Any] = {}
    for name in ("__dict__", *_slots(type(value))):  # type: ignore[arg-type]
        with suppress(AttributeError, TypeError):
            # This skips __getattr__, which lazy proxies and mocks answer with new objects for ever.
            found = object.__getattribute__(value, name)
            attributes.update(found or {} if name in ("__dict__", "__pydantic_private__") else {name: found})
    return attributes


@cache
def _slots(kind: type) -> list[str]:
    declared = (name for base in kind.__mro__ for name in vars(base).get("__slots__", ()))
    return [name for name in declared if not name.startswith("__") or name == "__pydantic_private__"]


def _imported(names: Iterable[str], package: str | None, *, by_user: bool) -> Iterator[ModuleType]:
    """The modules that a function imports in its body. The user's own are imported now, to look inside."""
    parts = package.split(".") if package else []
    for name in names:
        for depth in range(len(parts) + 1):
            candidate = ".".join(filter(None, [*parts[:depth], name]))
            if candidate in sys.modules:
                yield sys.modules[candidate]
            elif by_user:
                with suppress(Exception):
                    origin = getattr(importlib.util.find_spec(candidate), "origin", None)
                    if origin is not None and not is_library_file(origin):
                        yield importlib.import_module(candidate)
