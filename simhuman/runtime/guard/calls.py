"""Tells which audit events and which calls are contacts with the outside."""

import asyncio
import atexit
import gc
import io
import mmap
import os
import queue
import re
import shlex
import socket
import sqlite3
import ssl
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FrameType, MethodDescriptorType, ModuleType
from typing import Any, Literal
from urllib.parse import parse_qs, urlsplit
from urllib.request import url2pathname

from simhuman._util.user_code import is_agent_code, is_framework, is_own_code, package_of
from simhuman.record import Touch
from simhuman.runtime.guard import compiled
from simhuman.runtime.guard.contacts import REDIRECTS, Allowed, file_touch, module_of, network_touch
from simhuman.runtime.guard.copies import is_copy, is_open_copy

STATEMENTS = ("execute", "executemany", "executescript")
_TEXTS_AND_COMMENTS = re.compile(r"'[^']*'|--[^\n]*|/\*.*?\*/", re.DOTALL)
_OTHER_FILE = re.compile(r"(?:^|;)\s*(?:attach\b|vacuum\b[^;]*\binto\b)", re.IGNORECASE)
_WRITE = re.compile(
    r"(?:^|[;)])\s*(?:(?:insert|replace|update|delete)(?:\s+or\s+\w+)?(?:\s+into|\s+from)?|drop\s+table(?:\s+if\s+exists)?)"
    r"""\s+["`\[]?([\w.]+)""",
    re.IGNORECASE,
)
_read_only = threading.RLock()
ModuleKind = Literal["agent", "library", "compiled", "queue", "transport", "followed"]
"""Nothing has to be judged when "followed" code is entered."""
_COMMON_PACKAGES = frozenset(
    """annotated_types anthropic anyio attr attrs backoff bs4 cachetools dateutil dotenv httpcore httpcore2 httpx httpx2
    jinja2 jsonschema more_itertools openai packaging pydantic_settings pytz requests rich tenacity toolz tqdm
    typing_extensions urllib3 fastapi flask starlette streamlit werkzeug""".split()  # noqa: SIM905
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
TOUCHING_NAMES = frozenset(
    {*_WRITES, *_SENDS, *STATEMENTS, *_WRITE_TO_AN_ARGUMENT, *_WITHOUT_AN_EVENT}
    | {"backup", "blobopen", "put", "put_nowait", "register"}
)
PLAIN_DATA = frozenset({dict, list, tuple, set, frozenset, str, bytes})
"""None of their methods can touch anything, and nor can a function of `builtins`."""
_FILES = (io.FileIO, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
_JUDGED_BY_CALLER = ("subprocess", "shutil", REDIRECTS)
"""These have had their program or their file judged already."""
_UNKNOWN_ORIGIN = "?"
_HEAP_TYPE = 1 << 9
FOR_LATER = Touch("registers a function to run later", "atexit")
READS_THE_CONSOLE = Touch("reads from the console")
_unseen_in_libraries: dict[CodeType, str | None] = {}
made_under_guard: weakref.WeakSet[Any] = weakref.WeakSet()
"""Queues, threads and files. Whoever takes work from such a queue is guarded too."""
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
CONSOLE = ("/dev/stdout", "/dev/stderr", "/dev/tty")
_FILE_VERBS = {
    "os.remove": "removes",
    "os.rmdir": "removes",
    "shutil.rmtree": "removes",
    "os.mkdir": "makes the folder",
    "os.truncate": "writes",
    **dict.fromkeys(("os.chmod", "os.chown", "os.chflags", "os.utime", "os.setxattr", "os.removexattr"), "changes"),
}
_MOVES = ("os.rename", "os.link", "os.symlink", "_winapi.CopyFile2", "_winapi.CreateJunction")
_PROGRAMS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.startfile", "webbrowser.open")
_LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname")
_SENDING_EVENTS = ("socket.connect", "socket.sendto", "socket.sendmsg")
_REGISTRY = ("CreateKey", "DeleteKey", "DeleteValue", "SetValue", "LoadKey", "SaveKey")
_OTHERS = {
    **dict.fromkeys(("os.fork", "os.forkpty", "os.spawn"), Touch("starts a process")),
    **dict.fromkeys(("os.kill", "os.killpg", "_winapi.TerminateProcess"), Touch("signals a process")),
    **dict.fromkeys(("ctypes.dlopen", "ctypes.dlsym"), Touch("calls a C library", "ctypes")),
    **dict.fromkeys((f"winreg.{name}" for name in _REGISTRY), Touch("changes the registry", "winreg")),
    "syslog.syslog": Touch("writes to the system's log", "syslog"),
    "builtins.input": READS_THE_CONSOLE,
}
EVENTS = frozenset(
    {"open", "sqlite3.connect", *_FILE_VERBS, *_MOVES, *_PROGRAMS, *_LOOKUPS, *_SENDING_EVENTS, *_OTHERS}
)


# SQLite's authorizer would know best. But it calls Python with a lock held, which hangs threads that share a
# connection.
class Watched:
    """Marks a connection that guarded code opened, to a copy or in memory. Its statements can be read."""

    simhuman_path: str | None = None
    """The real file that it stands for."""
    simhuman_folder: object = None
    """Keeps the copy for as long as the agent keeps the connection."""


def path_of(database: Any) -> str | None:
    """The file that `connect` would open, or None for a database in memory."""
    name = os.fsdecode(database)
    if name.startswith("file:"):
        address = urlsplit(name)
        name = "" if parse_qs(address.query).get("mode") == ["memory"] else url2pathname(address.path)
    return None if name in ("", ":memory:") else name


@cache
def watched_class(base: type, on_statement: Callable[[Any, str], None]) -> type:
    """A subclass of a connection's or a cursor's class that shows each statement first."""

    def showing(name: str) -> Callable[..., Any]:
        def run(self: Any, sql: Any, /, *args: Any, **options: Any) -> Any:
            on_statement(self.connection if isinstance(self, sqlite3.Cursor) else self, str(sql))
            return getattr(base, name)(self, sql, *args, **options)

        return run

    def cursor(self: Any, factory: Any = sqlite3.Cursor) -> Any:
        return base.cursor(self, watched_class(factory, on_statement) if isinstance(factory, type) else factory)  # type: ignore[attr-defined]

    methods = {name: showing(name) for name in STATEMENTS} | ({"cursor": cursor} if hasattr(base, "cursor") else {})
    return type(base.__name__, (base, Watched), methods | {"__module__": base.__module__})


def statement_touch(connection: Watched, sql: str, allowed: Allowed) -> Touch | None:
    """A table that is only made is no write, since code that reads often begins with CREATE TABLE IF NOT EXISTS."""
    bare = _TEXTS_AND_COMMENTS.sub(" ", sql)
    if _OTHER_FILE.search(bare) and ":memory:" not in sql and not allowed.has_name("sqlite3"):
        return Touch("opens another database from SQL", "sqlite3")
    if connection.simhuman_path is None or (write := _WRITE.search(bare)) is None:
        return None
    touch = file_touch(f"writes the table {write[1]} of", connection.simhuman_path, Allowed())
    return touch and replace(touch, is_copied=True)


def real_use(verb: str, connection: sqlite3.Connection, allowed: Allowed) -> Touch | None:
    """For a connection that was open already. None if it has no real file, or if its main one is allowed."""
    try:
        files = _files_of(connection)
    except sqlite3.Error:  # as when its authorizer refuses the question
        return _unless_allowed(f"{verb} a database", "sqlite3", allowed)
    if allowed.has_name("sqlite3") or (files and files[0] and allowed.has_path(files[0])):
        return None
    return next(filter(None, (file_touch(verb, path, allowed) for path in files if path and not is_copy(path))), None)


def hold_read_only(connection: sqlite3.Connection) -> Callable[[], None] | None:
    """Make SQLite refuse each write and each further file, until the function that this returns is called."""
    _read_only.acquire()
    try:
        cursor = sqlite3.Cursor(connection)
        was_read_only = cursor.execute("pragma query_only").fetchone()[0]
        cursor.execute("pragma query_only = 1")
    except sqlite3.Error:
        _read_only.release()
        return None
    most_attached = connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)

    def release() -> None:
        try:
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, most_attached)
            cursor.execute(f"pragma query_only = {int(was_read_only)}")
        finally:
            _read_only.release()

    return release


def _files_of(connection: sqlite3.Connection) -> list[str]:
    """From Python 3.12 on, threads that run the same statement at once take each other's rows."""
    with _read_only, suppress(sqlite3.ProgrammingError):  # closed, or another thread's, so the agent's call fails too
        return [os.fsdecode(row[2]) for row in sqlite3.Cursor(connection).execute("pragma database_list").fetchall()]
    return []


@cache
def kind_of(module: str | None) -> ModuleKind:
    package = package_of(module)
    if package in sys.stdlib_module_names:
        return "transport" if module in _TRANSPORTS else "queue" if str(module).startswith(_QUEUES) else "followed"
    if package.startswith("namedtuple_") and package not in sys.modules:  # the `__new__` that Python writes for one
        return "followed"
    if not module or is_own_code(module):
        return "agent"
    if is_framework(module) or package in _COMMON_PACKAGES:
        return "followed"
    if compiled.only_computes(module):
        return "library" if compiled.has_writers(module) else "followed"
    if compiled.ships_binaries(module):
        return "compiled"
    return "agent" if is_agent_code(module) else "compiled" if compiled.wraps_compiled_code(module) else "library"


def is_judged_on_entry(kind: ModuleKind, code: CodeType) -> bool:
    """Otherwise `on_entry` would never find anything, whatever the guard and the arguments."""
    if kind == "queue":
        return code.co_name in _HAND_OFFS or code.co_name == "__init__"
    return code.co_name in _SENDS if kind == "transport" else kind != "followed"


def on_entry(frame: FrameType, kind: ModuleKind, allowed: Allowed) -> Touch | None:
    """A Python function that is judged on entry has been entered, and has done nothing yet."""
    name, module = frame.f_code.co_name, module_of(frame)
    if kind == "agent":
        return _unseen_call(compiled.unseen_package(frame), allowed)
    if kind == "transport":
        transport = frame.f_locals.get("self")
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
    return function.__name__ in TOUCHING_NAMES or origin_of(owner) is not None


def on_c_call(frame: FrameType, function: Any, allowed: Allowed) -> Touch | None:
    """`frame` is about to call a C function. Its arguments cannot be seen, but the object that it belongs to can."""
    name, subject, caller = function.__name__, function.__self__, module_of(frame)
    if allowed.is_of_the_world(subject):
        return None
    home: Any = function.__module__ or type(subject)
    if (package := origin_of(home)) is not None:
        return _compiled_call(package, caller, allowed)
    if isinstance(subject, socket.SocketType) and name in _SENDS:
        wakes_a_loop = frame.f_code.co_name == "_write_to_self"
        return None if wakes_a_loop else network_touch("sends to", _peer(subject), allowed)
    if isinstance(owner := type(subject).__name__ == "_SSLSocket" and subject.owner, ssl.SSLSocket):
        return network_touch("sends to", _peer(owner), allowed)
    if isinstance(subject, sqlite3.Connection | sqlite3.Cursor):
        if name == "backup":
            return _unless_allowed("copies a database over another", "sqlite3", allowed)
        return real_use("writes, on a connection that was open already, to", _connection_of(subject), allowed)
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
    is_a_statement = function.__name__ in STATEMENTS and isinstance(subject, sqlite3.Connection | sqlite3.Cursor)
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
def origin_of(owner: Any) -> str | None:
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


def touch_of(event: str, args: tuple[Any, ...], frame: FrameType, allowed: Allowed, sees_calls: bool) -> Touch | None:
    if event == "open":
        path, _, flags = args
        return file_touch("writes", path, allowed) if flags & WRITING and not opens_no_file(path, frame) else None
    if event == "sqlite3.connect":
        path = path_of(args[0])
        is_watched = path is None or (sees_calls and os.path.exists(path))  # then each statement is judged
        return None if is_watched else file_touch("opens the database", path, allowed)
    if event in _FILE_VERBS:
        changes_nothing = event == "os.mkdir" and os.path.isdir(args[0])
        is_judged = module_of(frame) == "shutil" and "rmtree" in frame.f_code.co_name and event != "shutil.rmtree"
        return None if changes_nothing or is_judged else file_touch(_FILE_VERBS[event], args[0], allowed)
    if event in _MOVES:
        return file_touch("moves or links", args[0], allowed) or file_touch("writes", args[1], allowed)
    if event in _PROGRAMS:
        program = _program(event, args)
        is_allowed = allowed.has_name(Path(program).name) or allowed.has_path(program)
        return None if is_allowed else Touch(f"starts {program}", program)
    if event in _LOOKUPS:
        return network_touch("connects to", (args[0], args[1] if len(args) > 1 else None), allowed)
    if event in _SENDING_EVENTS:
        # Windows has no pair of sockets, so Python connects two over loopback, as each event loop needs.
        is_a_pair = module_of(frame) == "socket" and frame.f_code.co_name.endswith("socketpair")
        return network_touch("connects to", args[1], allowed) if args[1] and not is_a_pair else None
    touch = _OTHERS[event]
    return None if touch.allow and allowed.has_name(touch.allow) else touch


def opens_no_file(path: Any, frame: FrameType) -> bool:
    """A folder is opened to make a file with no name in it. The user's own code may write to a path that is unset."""
    if isinstance(path, int) or path in CONSOLE or os.path.isdir(path):
        return True
    return path == os.devnull and not is_own_code(module_of(frame))


def _program(event: str, args: tuple[Any, ...]) -> str:
    if event == "os.system":
        return "sh"  # a command line may start anything
    if args[0] is not None:
        return os.fsdecode(args[0])
    # On Windows the event has only the command line.
    command = args[1]
    words = shlex.split(command, posix=False) if isinstance(command, str) else list(map(os.fsdecode, command))
    return words[0].strip('"') if words else "a program"
