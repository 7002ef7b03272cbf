"""A contact with the outside: what it is, whose line made it, and whether it is allowed."""

import asyncio
import gc
import os
import re
import socket
import sqlite3
import sys
import tempfile
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from fnmatch import fnmatchcase
from itertools import islice, takewhile
from os import PathLike
from pathlib import Path
from types import CodeType, FrameType, SimpleNamespace
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from simhuman._util.imports import shown_path
from simhuman._util.user_code import code_name, is_framework, is_library_file, is_own_code, package_of
from simhuman.record import Contact, Touch
from simhuman.runtime.guard.copies import is_copy

REDIRECTS = "simhuman.runtime.guard.redirects"
_DEEPEST_PART = 3
_MOST_PARTS = 100
_DRAWING = {"streamlit", "google", "pandas", "pyarrow", "numpy", "queue", "simhuman"}
"""What Streamlit uses to put an element on its page."""
_IMPORTING = ("importlib._bootstrap", "_frozen_importlib")
_TRACING = re.compile(
    r"(?:opentelemetry|langfuse|logfire|langchain_core\.tracers|agents\.tracing"
    r"|langsmith\.(?:run_trees|run_helpers|_internal\._background_thread))(?:\.|$)"
)
_PASSING_ON = re.compile(r"<locals>|\.instrumentation\.|_a?iter(?:ator)?$|__a?next__$")


class Caller(NamedTuple):
    module: str
    code: CodeType
    offset: int

    @property
    def line(self) -> int | None:
        """It takes a search, and few stacks are ever shown."""
        return next((line for start, end, line in self.code.co_lines() if start <= self.offset < end), None)


def stack_at(frame: FrameType | None) -> tuple[Caller, ...]:
    """The innermost caller comes first."""
    callers = []
    while frame is not None:
        callers.append(Caller(str(frame.f_globals.get("__name__", "")), frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return tuple(callers)


def module_of(frame: FrameType | None) -> str:
    return "" if frame is None else str(frame.f_globals.get("__name__", ""))


def caller_of_patch(frame: FrameType) -> FrameType:
    """The frame that called a function on files, which may be patched."""
    while frame.f_back is not None and module_of(frame) == REDIRECTS:
        frame = frame.f_back
    return frame


class Allowed:
    """Each name is tried as all three. A relative path starts at `folder` or at the working directory."""

    def __init__(self, names: Sequence[str] = (), folder: Path = Path()) -> None:
        self.names = frozenset(names)
        self._paths = [(start / os.path.expanduser(name)).resolve() for name in names for start in (folder, Path())]
        self._hosts = [found for name in names if (found := _host_and_port(name))]
        self._addresses: dict[str, set[str]] = {}
        self._on_use: Callable[[], None] = lambda: None
        self._world: dict[int, Any] = {}
        """The objects that are the world, or are part of it, by their ids."""

    def with_world(self, world: Any, made: Sequence[str] = ()) -> "Allowed":
        """The same, with a world's objects, its paths and its servers. `made` are the files that it made."""
        twin, parts = copy(self), list(_parts_of(world, _DEEPEST_PART))
        twin._world = self._world | {id(part): part for part in parts if _is_a_resource(part)}
        paths = [*made, *(path for part in parts for path in _paths_of(part, is_whole=part is world))]
        twin._paths = [*self._paths, *(Path(path).resolve() for path in paths)]
        twin._hosts = [*self._hosts, *filter(None, map(_local_server, parts))]
        return twin

    def watched(self, on_use: Callable[[], None]) -> "Allowed":
        """The same, but `on_use` is called whenever it lets something through."""
        if not (
            self.names or self._paths or self._hosts or self._world
        ):  # the usual case, and this is called for every node that runs
            return self
        twin = copy(self)
        twin._on_use = on_use
        return twin

    def has_name(self, name: str) -> bool:
        return self._lets(name in self.names)

    def has_path(self, path: Any) -> bool:
        if not self._paths or not isinstance(path, str | bytes | PathLike):
            return False
        return self._lets(any(map(Path(os.fsdecode(path)).resolve().is_relative_to, self._paths)))

    def has_address(self, address: Any) -> bool:
        """An address is a host with a port, or the path of a local socket."""
        if not isinstance(address, tuple):
            return self.has_path(address)
        host, port = os.fsdecode(address[0] or "").lower(), address[1]
        names = [name for name, only in self._hosts if only is None or not port or str(only) == str(port)]
        if any(fnmatchcase(host, name) for name in names):
            self._resolve(host)  # the connection that follows shows only the number
            return self._lets(True)
        for name in names:
            if name == "localhost" or ("." in name and "*" not in name):
                self._resolve(name)
        hosts = (known for known, found in self._addresses.copy().items() if host in found)
        return self._lets(any(fnmatchcase(known, name) for known in hosts for name in names))

    def is_of_the_world(self, value: Any) -> bool:
        """Whether an object is one of the world's, or a cursor or a session that works on one."""
        if not self._world:
            return False
        held = [value, *gc.get_referents(value)]
        held += [item for part in held[1:] if type(part) is dict for item in part.values()]
        return self._lets(any(id(item) in self._world for item in held))

    def is_inside_the_world(self, frame: FrameType) -> bool:
        """Whether the agent's code has called a method of the world, and this is what that does."""
        if not self._world:
            return False
        frames = [item for item, _ in traceback.walk_stack(frame)]
        own = [item for item in frames if is_own_code(item.f_globals.get("__name__"))]
        libraries = frames[: frames.index(own[0])] if own else frames
        if any(self.is_of_the_world(_self_of(item)) for item in libraries if not _is_plumbing(item)):
            return True
        # A node that is itself a method of the world is the agent's code all the same.
        selves = [id(_self_of(item)) for item in own]
        return self._lets(any(key in self._world and key != selves[-1] for key in selves))

    def _lets(self, is_allowed: bool) -> bool:
        if is_allowed:
            self._on_use()
        return is_allowed

    def _resolve(self, host: str) -> None:
        if host not in self._addresses:
            found: set[str] = set()
            with suppress(OSError, UnicodeError):
                found = {str(entry[4][0]) for entry in socket.getaddrinfo(host, None)}
            self._addresses[host] = found


def _host_and_port(name: str) -> tuple[str, int | None] | None:
    if "://" not in name and ("/" in name or Path(name).exists()):
        return None
    try:
        parts = urlsplit(name if "://" in name else f"//{name}")
        return (parts.hostname, parts.port) if parts.hostname else None
    except ValueError:
        return name, None  # an IPv6 address with no brackets


def _self_of(frame: FrameType) -> Any:
    return frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None


def _is_plumbing(frame: FrameType) -> bool:
    """The framework's objects hold the world only to pass it on. The suite's own store is one of them, and counts."""
    return is_framework(frame.f_globals.get("__name__")) and "store" not in frame.f_globals["__name__"]


def _parts_of(value: Any, depth: int) -> Iterator[Any]:
    """A value, and what its containers and the user's own objects hold."""
    yield value
    if isinstance(value, dict | list | tuple):
        held = value.values() if isinstance(value, dict) else value
    elif isinstance(value, SimpleNamespace) or is_own_code(type(value).__module__):
        held = [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
        held += getattr(value, "__dict__", {}).values()
    else:
        return
    yield from (part for item in islice(held, _MOST_PARTS if depth else 0) for part in _parts_of(item, depth - 1))


def _is_a_resource(value: Any) -> bool:
    """Plain data, and what all code shares, such as a logger, cannot tell whose a call is."""
    kind = type(value)
    is_standard = package_of(kind.__module__) in sys.stdlib_module_names
    return not is_standard or (hasattr(kind, "close") and not isinstance(value, asyncio.AbstractEventLoop))


def _paths_of(value: Any, *, is_whole: bool) -> list[Any]:
    """A text inside a world may be made-up data, so it counts only if it names a temporary file."""
    if isinstance(value, sqlite3.Connection):
        with suppress(sqlite3.Error):
            return [row[2] for row in sqlite3.Cursor(value).execute("pragma database_list") if row[2]]
    if isinstance(value, str) and os.path.exists(value):
        is_temporary = Path(tempfile.gettempdir()) in Path(value).parents
        return [value] if is_whole or is_temporary else []
    return [value] if isinstance(value, PathLike) else []


def _local_server(value: Any) -> tuple[str, int | None] | None:
    """The address of a server on this machine, from its URL or from its socket."""
    listener = getattr(value, "__dict__", {}).get("socket", value)
    if isinstance(listener, socket.socket) and listener.family != getattr(socket, "AF_UNIX", None):
        with suppress(OSError):
            return "localhost", listener.getsockname()[1]
    found = _host_and_port(value) if isinstance(value, str) and "://" in value else None
    return found if found and found[1] and found[0] in ("localhost", "127.0.0.1", "::1") else None


def contact_at(stack: Sequence[Caller], touch: Touch, allowed: Allowed) -> Contact | None:
    """None if it is made for an import, for a trace, or by an allowed package."""
    own = [caller for caller in stack if is_own_code(caller.module)]
    beneath = takewhile(lambda caller: not own or caller is not own[0], stack)
    beneath_own = {caller.module for caller in beneath if not _is_a_tracing_wrapper(caller)}
    if any(map(_TRACING.match, beneath_own)) or any(map(allowed.has_name, map(package_of, beneath_own))):
        return None
    packages = set(map(package_of, beneath_own)) - sys.stdlib_module_names
    if "streamlit" in packages and packages <= _DRAWING and touch.allow in _DRAWING:
        return None
    if any(caller.module.startswith(_IMPORTING) or _is_clean_up(caller.code) for caller in stack):
        return None
    libraries = (caller for caller in stack if package_of(caller.module) not in {*sys.stdlib_module_names, "simhuman"})
    at = next((caller for caller in own if not is_library_file(caller.code.co_filename)), None) or next(libraries, None)
    site = None if at is None else f"{shown_path(at.code.co_filename)}:{at.line or at.code.co_firstlineno}"
    functions = tuple(f"{caller.module}:{caller.code.co_qualname}" for caller in own)
    return Contact(touch, site, frozenset(code_name(caller.code) for caller in stack), functions)


def _is_a_tracing_wrapper(caller: Caller) -> bool:
    """What it calls is the traced work, such as a library's tool under a middleware, and no part of the trace."""
    return bool(_TRACING.match(caller.module) and _PASSING_ON.search(f"{caller.module}.{caller.code.co_qualname}"))


def _is_clean_up(code: CodeType) -> bool:
    """Such code runs when an object is collected, whoever happens to be running then."""
    is_finalizer = code.co_name == "__del__" or code is weakref.finalize.__call__.__code__
    return is_finalizer or any(getattr(callback, "__code__", None) is code for callback in gc.callbacks)


def file_touch(verb: str, path: Any, allowed: Allowed) -> Touch | None:
    if not isinstance(path, str | bytes | PathLike):
        return Touch(f"{verb} an open file or pipe")
    if is_copy(os.fsdecode(path)) or allowed.has_path(path):
        return None
    name = shown_path(os.fsdecode(path))
    return Touch(f"{verb} {name}", name, "file")


def network_touch(verb: str, address: Any, allowed: Allowed) -> Touch | None:
    if not address:
        return Touch(f"{verb} an open connection")
    host = os.fsdecode((address[0] or "") if isinstance(address, tuple) else address)
    if isinstance(address, tuple) and address[1]:
        host = f"[{host}]:{address[1]}" if ":" in host else f"{host}:{address[1]}"
    return None if allowed.has_address(address) else Touch(f"{verb} {host}", host, "host")
