"""The contacts that only calls show: of a library, and of a file, a socket or a database that is open already.

The user's code may enter no library but those that are known to be harmless or to end in a call that is seen here.
"""

import atexit
import gc
import io
import mmap
import socket
import sqlite3
import ssl
import sys
import weakref
from contextlib import suppress
from functools import cache, lru_cache
from queue import SimpleQueue
from types import FrameType, MethodDescriptorType, ModuleType
from typing import Any, Literal

from simhuman._util.user_code import is_agent_code, is_framework, is_own_code, package_of
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Touch, file_touch, network_touch
from simhuman.intercept.guard.stacks import module_of

_FOLLOWED = frozenset(
    """aiohttp annotated_types anthropic anyio attr attrs backoff bs4 cachetools dateutil dotenv httpcore httpcore2
    httpx httpx2 jinja2 jsonschema markupsafe more_itertools multidict numpy openai orjson packaging pandas pydantic
    pydantic_core pydantic_settings pytz rapidfuzz regex requests rich tenacity tiktoken toolz typing_extensions ujson
    urllib3 uuid_utils wrapt yaml yarl""".split()  # noqa: SIM905
)
_DRIVERS = frozenset(
    """MySQLdb aiosqlite apsw asyncpg confluent_kafka cx_Oracle duckdb grpc lancedb lmdb mariadb oracledb psycopg
    psycopg2 psycopg_pool pyarrow pycurl pymssql pyodbc zmq""".split()  # noqa: SIM905
)
"""These work in C or on threads of their own, where nothing is seen, so they are stopped whoever calls them."""
_HAND_OFFS = {"put", "put_nowait", "run_coroutine_threadsafe", "submit", "start", "apply", "apply_async", "map"}
_QUEUES = ("queue", "asyncio.queues", "asyncio.tasks", "concurrent.futures.process", "multiprocessing", "weakref")
_TRANSPORTS = ("asyncio.selector_events", "asyncio.sslproto", "asyncio.unix_events", "asyncio.proactor_events")
_HARMLESS_METHODS = frozenset({"__del__", "__repr__", "__str__", "__format__", "__eq__", "__hash__", "__getattr__"})
_WRITES = frozenset({"write", "writelines", "writev", "pwrite", "truncate", "ftruncate"})
_SENDS = frozenset({"send", "sendall", "sendto", "sendmsg", "sendfile", "write", "writelines"})
_QUERIES = frozenset({"execute", "executemany", "executescript", "commit", "backup", "blobopen"})
_WRITE_TO_AN_ARGUMENT = frozenset({"print", "dump", "writerow", "writerows"})
_NAMES = _WRITES | _SENDS | _QUERIES | _WRITE_TO_AN_ARGUMENT | {"put", "put_nowait", "fork_exec", "register"}
_FILES = (io.FileIO, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
_TO_A_WORKER = Touch("hands work to a queue or a worker", "queue")

ModuleKind = Literal["own", "library", "driver", "queue", "transport", "followed"]


@cache
def kind_of(module: str | None) -> ModuleKind:
    package = package_of(module)
    if not module or package in _FOLLOWED:
        return "followed"
    if package in sys.stdlib_module_names:
        return "transport" if module in _TRANSPORTS else "queue" if module.startswith(_QUEUES) else "followed"
    if is_own_code(module):
        return "own"
    return (
        "driver" if package in _DRIVERS else "followed" if is_framework(module) or is_agent_code(module) else "library"
    )


def on_entry(frame: FrameType, kind: ModuleKind, is_strict: bool, allowed: Allowed) -> Touch | None:
    """A Python function of a module that is not followed has been entered, and has done nothing yet."""
    name = frame.f_code.co_name
    if kind == "transport":
        transport = frame.f_locals.get("self") if name in _SENDS else None
        return transport and network_touch("sends to", transport.get_extra_info("peername"), allowed)
    if kind == "queue" and frame.f_code is weakref.finalize.__init__.__code__:
        return _for_later(frame.f_back, allowed)
    if kind == "queue":
        return _hand_off(frame.f_back, is_strict, allowed) if name in _HAND_OFFS else None
    return None if name in _HARMLESS_METHODS else _library(module_of(frame), frame.f_back, is_strict, allowed)


def may_touch(function: Any) -> bool:
    """A quick test of a C function, since nearly all of them are harmless."""
    return function.__name__ in _NAMES or _library_of(_owner(function)) is not None


def on_c_call(frame: FrameType, function: Any, is_strict: bool, allowed: Allowed) -> Touch | None:
    """`frame` is about to call a C function. Its arguments cannot be seen, but the object that it belongs to can."""
    name, subject = function.__name__, function.__self__
    if (library := _library_of(_owner(function))) is not None:
        return _library(library, frame, is_strict, allowed)
    if isinstance(subject, socket.SocketType) and name in _SENDS:
        wakes_a_loop = frame.f_code.co_name == "_write_to_self"
        return None if wakes_a_loop else network_touch("sends to", _peer(subject), allowed)
    if isinstance(owner := type(subject).__name__ == "_SSLSocket" and subject.owner, ssl.SSLSocket):
        return network_touch("sends to", _peer(owner), allowed)
    if isinstance(subject, sqlite3.Connection | sqlite3.Cursor) and name in _QUERIES:
        return _query(subject if isinstance(subject, sqlite3.Connection) else subject.connection, allowed)
    if name == "register":
        return _for_later(frame, allowed) if subject is atexit else None
    if isinstance(subject, SimpleQueue):
        return _hand_off(frame, is_strict, allowed)
    if name in _WRITE_TO_AN_ARGUMENT:
        return next(filter(None, (_write(file, allowed) for file in _files_passed(frame, function))), None)
    if isinstance(subject, ModuleType):
        if module_of(frame) == "subprocess":  # its audit event has named the program, which was allowed
            return None
        return Touch("starts a process" if name == "fork_exec" else "writes an open file or pipe")
    return _write(subject, allowed) if name in _WRITES else None


def _is_the_agents(caller: FrameType | None, is_strict: bool) -> bool:
    """In a tool's own code, a library that is built on the framework is held to the same rule as the user."""
    return kind_of(module_of(caller)) == "own" or (is_strict and is_agent_code(module_of(caller)))


def _library(module: str, caller: FrameType | None, is_strict: bool, allowed: Allowed) -> Touch | None:
    package = package_of(module)
    is_stopped = kind_of(module) == "driver" or _is_the_agents(caller, is_strict)
    return Touch(f"calls the package {package}", package) if is_stopped and not allowed.has_name(package) else None


def _hand_off(caller: FrameType | None, is_strict: bool, allowed: Allowed) -> Touch | None:
    return _TO_A_WORKER if _is_the_agents(caller, is_strict) and not allowed.has_name("queue") else None


def _for_later(caller: FrameType | None, allowed: Allowed) -> Touch | None:
    is_stopped = kind_of(module_of(caller)) == "own" and "atexit" not in allowed.names
    return Touch("registers a function to run later", "atexit") if is_stopped else None


def _owner(function: Any) -> Any:
    return function.__module__ or type(function.__self__)


@lru_cache(maxsize=1024)
def _library_of(owner: Any) -> str | None:
    """The library that a C function comes from, by its module's name or its object's class."""
    if isinstance(owner, str):
        modules = [owner]
    else:  # a class that is written in Python only inherits its C methods, as from dict
        in_c = (base for base in owner.__mro__ if MethodDescriptorType in map(type, vars(base).values()))
        modules = [str(base.__module__) for base in in_c]
    return next((module for module in modules if kind_of(module) in ("library", "driver")), None)


def _peer(connection: Any) -> Any:
    with suppress(OSError):
        return connection.getpeername()
    return None


def _query(connection: sqlite3.Connection, allowed: Allowed) -> Touch | None:
    path = ""
    with suppress(sqlite3.Error):
        path = sqlite3.Connection.execute(connection, "pragma database_list").fetchone()[2]
    if allowed.has_name("sqlite3"):
        return None
    return file_touch("uses the database", path, allowed) if path else Touch("uses a SQLite database", "sqlite3")


def _write(file: Any, allowed: Allowed) -> Touch | None:
    if isinstance(file, mmap.mmap):
        return file_touch("writes", None, allowed)
    if not isinstance(file, _FILES) or file is sys.stdout or file is sys.stderr:
        return None
    try:
        is_outside = file.fileno() not in (1, 2) and file.writable()
    except (OSError, ValueError):  # it is closed, or in memory
        return None
    return file_touch("writes", getattr(file, "name", None), allowed) if is_outside else None


def _files_passed(frame: FrameType, function: Any) -> list[Any]:
    """What `print(file=)`, `pickle.dump` or a CSV writer may write to. They call its method from C, unseen."""
    if not isinstance(function.__self__, ModuleType):
        return [getattr(held, "__self__", None) for held in gc.get_referents(function.__self__)]
    code = frame.f_code
    if function is print and not any(type(constant) is tuple and "file" in constant for constant in code.co_consts):
        return []
    values = [*frame.f_locals.values(), *map(frame.f_globals.get, code.co_names)]
    holders = (getattr(value, "__dict__", {}) for value in values if is_own_code(getattr(value, "__module__", None)))
    return [*values, *(attributes.get(name) for attributes in holders for name in code.co_names)]
