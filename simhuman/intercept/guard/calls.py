"""The contacts that only calls show: into compiled code, to a worker, and on a file or a socket that is open."""

import asyncio
import atexit
import gc
import io
import mmap
import os
import queue
import socket
import sqlite3
import ssl
import sys
import threading
import weakref
from contextlib import suppress
from functools import cache, lru_cache
from types import CodeType, FrameType, MethodDescriptorType, ModuleType
from typing import Any, Literal

from simhuman._util.user_code import is_agent_code, is_framework, is_own_code, package_of
from simhuman.intercept.guard import compiled, databases
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Touch, file_touch, network_touch
from simhuman.intercept.guard.copies import is_open_copy
from simhuman.intercept.guard.stacks import REDIRECTS, module_of

ModuleKind = Literal["agent", "library", "compiled", "queue", "transport", "followed"]
"""Nothing has to be judged when "followed" code is entered."""

_COMMON_PACKAGES = frozenset(
    """annotated_types anthropic anyio attr attrs backoff bs4 cachetools dateutil dotenv httpcore httpcore2 httpx httpx2
    jinja2 jsonschema more_itertools openai packaging pydantic_settings pytz requests rich tenacity toolz tqdm
    typing_extensions urllib3""".split()  # noqa: SIM905
)
"""Pure Python that is called often, and whose queues and threads serve only the call at hand."""
_MCP = ("mcp", "fastmcp")
_HAND_OFFS = {"put", "put_nowait", "run_coroutine_threadsafe", "submit", "start", "apply", "apply_async", "map"}
_QUEUES = ("queue", "asyncio.queues", "asyncio.tasks", "concurrent.futures.process", "multiprocessing", "weakref")
_TRANSPORTS = ("asyncio.selector_events", "asyncio.sslproto", "asyncio.unix_events", "asyncio.proactor_events")
_HARMLESS_METHODS = frozenset({"__del__", "__repr__", "__str__", "__format__", "__eq__", "__hash__", "__getattr__"})
_WRITES = frozenset({"write", "writelines", "writev", "pwrite", "pwritev", "truncate", "ftruncate", "sendfile"})
_SENDS = frozenset({"send", "sendall", "sendto", "sendmsg", "sendfile", "write", "writelines"})
_WRITE_TO_AN_ARGUMENT = frozenset({"dump", "tofile", "writerow", "writerows"})
_WITHOUT_AN_EVENT = {
    **dict.fromkeys(("mkfifo", "mknod"), "makes a pipe or a device"),
    **dict.fromkeys(("copy_file_range", "splice", "posix_fallocate"), "writes an open file or pipe"),
    "fork_exec": "starts a process",
    "shm_open": "opens shared memory",
}
_NAMES = frozenset(
    {*_WRITES, *_SENDS, *databases.STATEMENTS, *_WRITE_TO_AN_ARGUMENT, *_WITHOUT_AN_EVENT}
    | {"backup", "blobopen", "put", "put_nowait", "register"}
)
_FILES = (io.FileIO, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
_JUDGED_BY_CALLER = ("subprocess", "shutil", REDIRECTS)
"""These have had their program or their file judged already."""
_UNKNOWN_ORIGIN = "?"
_HEAP_TYPE = 1 << 9
FOR_LATER = Touch("registers a function to run later", "atexit")

_unseen_in_libraries: dict[CodeType, str | None] = {}
made_under_guard: weakref.WeakSet[Any] = weakref.WeakSet()
"""Queues, threads and files. Whoever takes work from such a queue is guarded too."""


@cache
def kind_of(module: str | None) -> ModuleKind:
    package = package_of(module)
    if package in sys.stdlib_module_names:
        return "transport" if module in _TRANSPORTS else "queue" if str(module).startswith(_QUEUES) else "followed"
    if not module or is_own_code(module):
        return "agent"
    if is_framework(module) or package in _COMMON_PACKAGES:
        return "followed"
    if compiled.only_computes(module):
        return "library" if compiled.has_writers(module) else "followed"
    if compiled.ships_binaries(module):
        return "compiled"
    return "agent" if is_agent_code(module) else "compiled" if compiled.wraps_compiled_code(module) else "library"


def on_entry(frame: FrameType, kind: ModuleKind, allowed: Allowed) -> Touch | None:
    """A Python function that is not followed has been entered, and has done nothing yet."""
    name, module = frame.f_code.co_name, module_of(frame)
    if kind == "agent":
        return _unseen_call(compiled.unseen_package(frame), allowed)
    if kind == "transport":
        transport = frame.f_locals.get("self") if name in _SENDS else None
        return transport and network_touch("sends to", transport.get_extra_info("peername"), allowed)
    if kind == "queue":
        return _on_queue_call(frame, allowed)
    package = package_of(module)
    if package in _MCP:  # its client hands each request to a task that began before the guard
        return _unless_allowed("calls a tool of an MCP server", package, allowed) if "call_tool" in name else None
    if name in _HARMLESS_METHODS:
        return None
    if kind == "compiled" or compiled.is_a_writer(module, frame.f_code.co_qualname):
        return _unless_allowed(f"calls the compiled package {package}", package, allowed)
    if package != package_of(module_of(frame.f_back)) and package in _packages_with_a_worker():
        return _unless_allowed(f"calls {package}, whose own thread would do the work", package, allowed)
    if frame.f_code not in _unseen_in_libraries:
        _unseen_in_libraries[frame.f_code] = None if compiled.only_computes(module) else compiled.unseen_package(frame)
    return _unseen_call(_unseen_in_libraries[frame.f_code], allowed)


def _unseen_call(package: str | None, allowed: Allowed) -> Touch | None:
    is_stopped = package is not None and not allowed.has_name(package)
    return Touch(f"uses compiled code of {package}", package, is_certain=False) if is_stopped else None


def may_touch(function: Any) -> bool:
    """A quick test of a C function, since nearly all of them are harmless."""
    owner: Any = function.__module__ or type(function.__self__)
    return function.__name__ in _NAMES or _origin(owner) is not None


def on_c_call(frame: FrameType, function: Any, allowed: Allowed) -> Touch | None:
    """`frame` is about to call a C function. Its arguments cannot be seen, but the object that it belongs to can."""
    name, subject, caller = function.__name__, function.__self__, module_of(frame)
    if allowed.is_of_the_world(subject):
        return None
    home: Any = function.__module__ or type(subject)
    if (package := _origin(home)) is not None:
        return _compiled_call(package, caller, allowed)
    if isinstance(subject, socket.SocketType) and name in _SENDS:
        wakes_a_loop = frame.f_code.co_name == "_write_to_self"
        return None if wakes_a_loop else network_touch("sends to", _peer(subject), allowed)
    if isinstance(owner := type(subject).__name__ == "_SSLSocket" and subject.owner, ssl.SSLSocket):
        return network_touch("sends to", _peer(owner), allowed)
    if isinstance(subject, sqlite3.Connection | sqlite3.Cursor):
        if name == "backup":
            return _unless_allowed("copies a database over another", "sqlite3", allowed)
        return databases.real_use("writes, on a connection that was open already, to", _connection_of(subject), allowed)
    if name == "register":
        return _for_later(frame, allowed) if subject is atexit else None
    if isinstance(subject, queue.SimpleQueue):
        return _hand_off(allowed) if kind_of(caller) == "agent" else None
    if caller in _JUDGED_BY_CALLER or (name in _WRITE_TO_AN_ARGUMENT and compiled.only_computes(caller)):
        return None
    if isinstance(subject, ModuleType) or name == "tofile":
        is_unseen = name in _WITHOUT_AN_EVENT or name in _WRITES or name in _WRITE_TO_AN_ARGUMENT
        return Touch(_WITHOUT_AN_EVENT.get(name, "writes an open file or pipe")) if is_unseen else None
    if name in _WRITE_TO_AN_ARGUMENT:  # a CSV writer or a pickler holds its file's method, and calls it from C
        files = (getattr(held, "__self__", None) for held in gc.get_referents(subject))
        return next(filter(None, (write_touch(file, allowed) for file in files)), None)
    return write_touch(subject, allowed) if name in _WRITES else None


def open_connection(function: Any) -> sqlite3.Connection | None:
    """The connection that a C function is about to run a statement on."""
    subject = function.__self__
    is_a_statement = function.__name__ in databases.STATEMENTS and isinstance(
        subject, sqlite3.Connection | sqlite3.Cursor
    )
    return _connection_of(subject) if is_a_statement else None


def _connection_of(subject: sqlite3.Connection | sqlite3.Cursor) -> sqlite3.Connection:
    return subject if isinstance(subject, sqlite3.Connection) else subject.connection


def write_touch(file: Any, allowed: Allowed) -> Touch | None:
    """For a write to a file object, or to a descriptor."""
    if isinstance(file, mmap.mmap):
        return file_touch("writes", None, allowed)
    is_object = isinstance(file, _FILES)
    if not (is_object or type(file) is int) or (is_object and file in made_under_guard):
        return None
    try:
        descriptor = file.fileno() if is_object else file
        if descriptor in (1, 2) or file is sys.stdout or file is sys.stderr or allowed.is_of_the_world(file):
            return None
        if is_open_copy(descriptor) or os.isatty(descriptor):
            made_under_guard.update([file] if is_object else [])
            return None
    except (OSError, ValueError):  # it is closed, or in memory
        return None
    name = getattr(file, "name", None)
    return file_touch("writes", _path_behind(descriptor) if not isinstance(name, str | bytes) else name, allowed)


def _path_behind(descriptor: int) -> str | None:
    with suppress(OSError):
        return path if os.path.isabs(path := os.readlink(f"/proc/self/fd/{descriptor}")) else None
    return None


def _unless_allowed(what: str, name: str, allowed: Allowed) -> Touch | None:
    return None if allowed.has_name(name) else Touch(what, name)


def _compiled_call(package: str, caller: str, allowed: Allowed) -> Touch | None:
    if package != _UNKNOWN_ORIGIN:
        return _unless_allowed(f"calls the compiled package {package}", package, allowed)
    is_its_own_package = kind_of(caller) == "followed" or allowed.has_name(package_of(caller))
    return None if is_its_own_package else _unless_allowed("calls compiled code", "compiled", allowed)


@lru_cache(maxsize=1024)
def _origin(owner: Any) -> str | None:
    """The package of a C function that may do anything, by its module's name or its object's class."""
    if isinstance(owner, str):
        modules = [owner]
    else:  # a class that is written in Python only inherits its C methods, as from dict
        in_c = [base for base in owner.__mro__ if MethodDescriptorType in map(type, vars(base).values())]
        if any(base.__module__ == "builtins" and base.__flags__ & _HEAP_TYPE for base in in_c):
            return _UNKNOWN_ORIGIN  # a class that is written in Rust need not name its module
        modules = [str(base.__module__) for base in in_c]
    for module in modules:
        if module in ("_dbm", "_gdbm"):
            return "dbm"
        if compiled.is_foreign(module):
            return package_of(module) if module in sys.modules else _UNKNOWN_ORIGIN
    return None


def _on_queue_call(frame: FrameType, allowed: Allowed) -> Touch | None:
    code, caller = frame.f_code, frame.f_back
    if code is weakref.finalize.__init__.__code__:
        return _for_later(caller, allowed)
    if code in (queue.Queue.__init__.__code__, asyncio.Queue.__init__.__code__):
        made_under_guard.add(frame.f_locals["self"])
    if code.co_name not in _HAND_OFFS or kind_of(module_of(caller)) not in ("agent", "library"):
        is_a_log_record = code.co_name in _HAND_OFFS and module_of(caller) == "logging.handlers"
        return Touch("hands a log record to a worker", "logging") if is_a_log_record else None
    target = frame.f_locals.get("self")
    is_local = isinstance(target, queue.Queue | asyncio.Queue) and target in made_under_guard
    return None if is_local or package_of(module_of(caller)) in _MCP else _hand_off(allowed)


def _hand_off(allowed: Allowed) -> Touch | None:
    return _unless_allowed("hands work to a queue or a worker", "queue", allowed)


def _for_later(caller: FrameType | None, allowed: Allowed) -> Touch | None:
    return FOR_LATER if is_own_code(module_of(caller)) and not allowed.has_name("atexit") else None


def _packages_with_a_worker() -> set[str]:
    """The packages with a thread that no guard holds for. What is handed to it in memory cannot be followed."""
    threads = (thread for thread in threading.enumerate() if thread not in made_under_guard)
    targets = (getattr(thread, "_target", None) or type(thread) for thread in threads)
    return {package_of(getattr(target, "__module__", None)) for target in targets}


def _peer(connection: Any) -> Any:
    with suppress(OSError):
        return connection.getpeername()
    return None
