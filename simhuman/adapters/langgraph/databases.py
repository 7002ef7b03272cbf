"""Keeps an import or a factory from opening the database of its checkpointer or its store.

An SQLite file is swapped for a copy. A saver or a store on a server is swapped for one in memory, and the connection
that it is given stays unopened. The patches are never undone, and change nothing outside of `replaced`.
"""

import ast
import linecache
import os
import re
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial, wraps
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from simhuman._util.made_up import scratch
from simhuman._util.user_code import is_library_file
from simhuman.errors import HarnessError

_ON_A_SERVER = re.compile(r"langgraph\.(checkpoint|store)\.(postgres|redis|mongodb|mysql)(\.\w+)*")
_SAVER = re.compile(r"\w*(Sqlite|Postgres|Redis|MongoDB)(Saver|Store)\b")
_MARK = "__simhuman_database__"
_cleanup: ContextVar[ExitStack | None] = ContextVar("cleanup", default=None)
"""It is set while an agent is being loaded."""
_is_read = ContextVar("is_read", default=False)
"""Whether a start needs the threads in the agent's own checkpointer."""
_for_good = ExitStack()


@contextmanager
def replaced(cleanup: ExitStack | None = None) -> Iterator[None]:
    """The copies of files last until `cleanup` is closed, or else as long as the process."""
    import sqlite3  # noqa: F401

    if _AfterImport not in sys.meta_path:
        sys.meta_path.insert(0, _AfterImport)
    for name in list(sys.modules):
        if _is_patched(name):
            _patch(sys.modules[name])
    token = _cleanup.set(cleanup or _for_good)
    try:
        yield
    finally:
        _cleanup.reset(token)


@contextmanager
def read_by(starts: list[Any]) -> Iterator[None]:
    """If a start is only a config, its thread has to be read from the agent's own checkpointer."""
    token = _is_read.set(any(isinstance(start, dict) and "configurable" in start for start in starts))
    try:
        yield
    finally:
        _is_read.reset(token)


class _AfterImport:
    """Patches a library as soon as it is imported, which may be inside of a factory."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if _cleanup.get() and _is_patched(name) else None
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            run = loader.exec_module
            loader.exec_module = lambda module: (run(module), _patch(module))
        return spec


def _is_patched(name: str) -> bool:
    drivers = ("sqlite3", "aiosqlite", "psycopg", "psycopg_pool", "pymongo")
    return name in drivers or (name.startswith("langgraph.") and bool(_ON_A_SERVER.fullmatch(name)))


def _patch(module: ModuleType) -> Any:
    names = getattr(module, "__dict__", {})
    if names.get("__name__") in ("sqlite3", "aiosqlite"):
        _wrap(module, "connect", _on_a_copy)
    elif names.get("__name__") == "psycopg":
        _wrap(module, "connect", _connection)
        _wrap(names.get("Connection"), "connect", _connection)
        _wrap(names.get("AsyncConnection"), "connect", _connection)
    for name, kind in list(names.items()):
        if name in ("ConnectionPool", "AsyncConnectionPool", "MongoClient", "AsyncMongoClient"):
            _wrap(kind, "__new__", _pool)
        elif isinstance(kind, type) and _ON_A_SERVER.fullmatch(kind.__module__) and name.endswith(("Saver", "Store")):
            _wrap(kind, "__new__", _in_memory)
            _wrap(kind, "from_conn_string", _in_memory)


def _wrap(owner: Any, name: str, instead: Callable[..., Any]) -> None:
    """While an agent is loaded, `instead` gets the real call, the owner and the arguments. None leaves it real."""
    original: Any = getattr(owner, name, None)
    if owner is None or original is None or hasattr(original, _MARK):
        return
    function = _allocate if name == "__new__" else getattr(original, "__func__", original)
    is_method = isinstance(owner, type)

    @wraps(function)
    def patched(*args: Any, **options: Any) -> Any:
        kind, given = (args[0], args[1:]) if is_method else (owner, args)
        call = kind if name == "__new__" else partial(function, kind) if is_method else function
        swapped = instead(call, kind, *given, **options) if _cleanup.get() else None
        return function(*args, **options) if swapped is None else swapped

    setattr(patched, _MARK, True)
    setattr(owner, name, staticmethod(patched) if name == "__new__" else classmethod(patched) if is_method else patched)


def _allocate(kind: type, /, *args: Any, **options: Any) -> Any:
    return object.__new__(kind)


def _on_a_copy(connect: Callable[..., Any], owner: Any, /, database: Any = "", *args: Any, **options: Any) -> Any:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    caller = next(module for module in modules if not module.startswith("simhuman."))
    is_the_savers_own = caller.startswith(("langgraph.checkpoint", "langgraph.store"))
    path = os.fsdecode(database)
    if not path or re.search(r":memory:|mode=memory", path) or not (is_the_savers_own or _is_for_a_saver()):
        return None
    if is_the_savers_own and not _is_read.get():
        return connect(":memory:", *args, **options)
    path = unquote(urlsplit(path).path) if options.get("uri") else path
    folder = tempfile.TemporaryDirectory(dir=scratch().name, ignore_cleanup_errors=True)
    copy = os.path.join((_cleanup.get() or _for_good).enter_context(folder), os.path.basename(path))
    for suffix in ("", "-wal"):
        with suppress(FileNotFoundError):
            shutil.copyfile(path + suffix, copy + suffix)
    return connect(copy, *args, **options)


def _connection(connect: Callable[..., Any], owner: Any, /, *args: Any, **options: Any) -> Any:
    is_async = owner.__name__.startswith("Async")
    if _is_read.get() or not _is_for_a_saver():
        return None
    return _Unopened(_refuse if is_async else partial(connect, *args, **options))


def _pool(make: Callable[..., Any], owner: Any, /, *args: Any, **options: Any) -> Any:
    """A pool often has a module of its own, so it is enough that a file on the way to it names a saver."""
    files = {frame.f_code.co_filename for frame in _own_stack()}
    if _is_read.get() or not any(_SAVER.search(line) for file in files for line in linecache.getlines(file)):
        return None
    return _Unopened(partial(make, *args, **options | ({"open": True} if "Pool" in owner.__name__ else {})))


def _refuse() -> Any:
    raise HarnessError(
        "The agent uses its checkpointer's connection for other work too, and simhuman has not opened it. "
        "Give the checkpointer a connection of its own, or let the factory take a `checkpointer`."
    )


class _Idle:
    """Can be awaited, entered, opened, set up and closed, by sync and by async code, and does nothing then."""

    def _nothing(self, *args: Any, **options: Any) -> Self:
        return self

    __enter__ = open = wait = close = aclose = setup = asetup = _nothing

    def __exit__(self, *error: object) -> None:
        return None

    def __await__(self) -> Generator[None, None, Self]:
        yield from ()
        return self

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        return None


class _Unopened(_Idle):
    """A connection or a pool. It is really opened only if the agent uses it for something else than a saver."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = cache(connect)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if _cleanup.get() and name in ("connection", "getconn") and _is_for_a_saver():
            return lambda *args, **options: _Unopened(_refuse)
        token = _cleanup.set(None)
        try:
            return getattr(self._connect(), name)
        finally:
            _cleanup.reset(token)

    def __getitem__(self, name: str) -> Any:
        """A MongoDB database."""
        return self.get_database(name)


def _in_memory(make: Callable[..., Any], owner: type, /, *args: Any, **options: Any) -> Any:
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.store.base import BaseStore
    from langgraph.store.memory import InMemoryStore

    if _is_read.get():
        return None
    if issubclass(owner, BaseStore):
        return _idle(InMemoryStore)(index=options.get("index"))
    return _idle(InMemorySaver)(serde=options.get("serde"))


@cache
def _idle(kind: type) -> type:
    return type(kind.__name__, (_Idle, kind), {"__module__": kind.__module__})


def _own_stack() -> Iterator[FrameType]:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return (frame for frame in frames if not is_library_file(frame.f_code.co_filename))


def _is_for_a_saver() -> bool:
    """Whether the agent's own code hands what it is now opening to a saver or a store."""
    return any(frame.f_lineno in _lines_for_savers(frame.f_code.co_filename) for frame in _own_stack())


@cache
def _lines_for_savers(file: str) -> set[int]:
    """Those that build a saver or a store, and those that assign what one is given."""
    source = "".join(linecache.getlines(file))
    nodes = list(ast.walk(ast.parse(source))) if _SAVER.search(source) else []
    calls = [node for node in nodes if isinstance(node, ast.Call) and _SAVER.search(ast.unparse(node.func))]
    given = {ast.unparse(item) for call in calls for item in (*call.args, *(named.value for named in call.keywords))}
    values: list[ast.expr] = [*calls]
    for node in nodes:
        match node:
            case (
                ast.Assign(targets=[target, *_], value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.withitem(optional_vars=ast.expr() as target, context_expr=value)
            ) if ast.unparse(target) in given:
                values.append(value)
    return {line for value in values for line in range(value.lineno, (value.end_lineno or 0) + 1)}
