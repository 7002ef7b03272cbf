"""Patches the functions on files, so that guarded code writes to throwaway copies and reads them back.

A call that gets past these, as through `from os import remove`, meets the audit hook and is stopped.
"""

import atexit
import builtins
import errno
import glob
import importlib
import inspect
import io
import logging
import marshal
import os
import pickle
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any, NoReturn, Self
from urllib.parse import urlsplit

from simhuman._util.user_code import is_own_code
from simhuman.record import Contact
from simhuman.runtime import patching
from simhuman.runtime.guard import calls, hooks
from simhuman.runtime.guard.calls import WRITING, Watched, opens_no_file, path_of, statement_touch, watched_class
from simhuman.runtime.guard.contacts import caller_of_patch, file_touch, module_of
from simhuman.runtime.guard.copies import Copies, is_copy
from simhuman.runtime.guard.hooks import Guard

Function = Callable[..., Any]
_PATH_KEYWORDS = ("file", "path", "database", "src")
_READING = ("stat", "lstat", "access", "listxattr", "getxattr", "readlink")
_CHANGING = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr")


def install() -> None:
    of_os: dict[str, Function] = {"open": _os_open, "listdir": _listdir, "scandir": _scandir, "mkdir": _mkdir}
    of_os |= dict.fromkeys(_READING, _read) | dict.fromkeys(_CHANGING, _change)
    of_os |= dict.fromkeys(("remove", "unlink", "rmdir"), _remove) | dict.fromkeys(("rename", "replace"), _rename)
    on_paths: list[tuple[Any, str, Function]] = [(os, name, use) for name, use in of_os.items() if hasattr(os, name)]
    on_paths += [(builtins, "open", _open), (io, "open", _open), (shutil, "rmtree", _remove)]
    on_paths += [(sqlite3, "connect", _connect), (sqlite3.dbapi2, "connect", _connect)]
    for owner, name, redirect in on_paths:
        patching.replace(owner, name, partial(_Patched, partial(_with_path, redirect)))
    globber = getattr(glob, "_StringGlobber", object)  # Python 3.13's pathlib globs through references of its own
    for name, original in list(vars(globber).items()):
        if name in ("scandir", "lstat") and inspect.isbuiltin(getattr(original, "__func__", None)):
            patching.replace(globber, name, partial(_Patched, partial(_with_path, of_os[name])))
    # These call a file's method from C, where the profile function does not see it.
    for owner, name, place in ((builtins, "print", None), (pickle, "dump", 1), (marshal, "dump", 1), (os, "write", 0)):
        patching.replace(owner, name, partial(_Patched, partial(_with_open_file, place)))
    patching.replace(tempfile, "_sanitize_params", partial(_Patched, _temporary_place))
    patching.replace(atexit, "register", partial(_Patched, _register))
    # What an import does is no contact, and it would be several times slower under the guard.
    patching.replace(importlib._bootstrap, "_find_and_load", lambda load: partial(_beside_the_guard, load))
    if (rich := sys.modules.get("rich.console")) is not None:  # and so would its layout for the terminal
        patching.intercept(rich.Console.print, lambda args, kwargs: hooks.aside() if args[0]._file is None else None)
    patching.intercept(logging.Handler.handle, _on_log_record)
    if (loguru := sys.modules.get("loguru._handler")) is not None:
        patching.intercept(loguru.Handler.emit, _on_log_record)


def _beside_the_guard(function: Function, /, *args: Any) -> Any:
    with hooks.aside():
        return function(*args)


class _Patched:
    """Stands in for a C function: a class that holds it does not bind it, and `os.supports_fd` still lists it."""

    def __init__(self, guarded: Function, original: Function) -> None:
        self._guarded, self._original = guarded, original
        update_wrapper(self, original)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        if (guard := hooks.current()) is None:
            return self._original(*args, **options)
        return self._guarded(guard, self._original, *args, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_original"), name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> str:
        return self._original.__name__


class _Call:
    """One call with a path. Its methods give the path to use in that one's place."""

    def __init__(self, guard: Guard, copies: Copies, given: Any) -> None:
        self.guard, self.copies, self.given = guard, copies, given
        self._new_twins: list[str] = []

    def undo(self) -> None:
        """A call that failed has changed nothing."""
        with hooks.unwatched():
            for path in self._new_twins:
                self.copies.forget(path)

    def path(self, *, follow: bool = True) -> str:
        absolute = os.path.abspath(os.fsdecode(self.given))
        folder, name = os.path.split(absolute)
        return os.path.realpath(absolute) if follow else os.path.join(os.path.realpath(folder), name)

    def to_read(self, *, follow: bool = True) -> Any:
        if self.copies.folder is None:
            return self.given
        with hooks.unwatched():
            found = self.copies.to_read(path := self.path(follow=follow))
        return self.given if found == path else found

    def to_write(self, verb: str, *, with_content: bool, follow: bool = True) -> Any:
        """The path stays as it is if the write is allowed, or if the audit hook has to stop it."""
        with hooks.unwatched():
            path = self.path(follow=follow)
            if (contact := self.contact(verb, path, with_content=with_content)) is None:
                return self.given
            self.guard.on_contact(contact)
            self._new_twins += [path] if self.copies.to_read(path) == path else []
            return self.copies.to_write(path, with_content=with_content)

    def contact(self, verb: str, path: str, *, with_content: bool) -> Contact | None:
        if self.guard.is_real:
            self.copies.forget(path)
            return None
        touch = file_touch(verb, self.given, self.guard.allowed)
        if touch is None or not (path == os.devnull or self.copies.can_copy(path, with_content=with_content)):
            return None
        return hooks.contact_for(self.guard, replace(touch, is_copied=True), sys._getframe())


def _with_path(redirect: Function, guard: Guard, original: Function, /, *args: Any, **options: Any) -> Any:
    if not args and (keyword := next((name for name in _PATH_KEYWORDS if name in options), None)):
        args = (options.pop(keyword),)
    given = args[0] if args else os.curdir if redirect in (_listdir, _scandir) else None
    is_relative_to_a_descriptor = any(name.endswith("dir_fd") and value is not None for name, value in options.items())
    if guard.copies is None or is_relative_to_a_descriptor or not isinstance(given, str | bytes | os.PathLike):
        return original(*args, **options)
    call = _Call(guard, guard.copies, given)
    try:
        return redirect(call, original, *args[1:], **options)
    except OSError as error:
        call.undo()
        if isinstance(error.filename, str) and is_copy(error.filename):
            error.filename = os.fspath(given)
        raise


def _opened(call: _Call, *, writes: bool, truncates: bool) -> Any:
    found = call.to_read()
    with hooks.unwatched():
        if not writes or opens_no_file(found, caller_of_patch(sys._getframe())):
            return found
    return call.to_write("writes", with_content=not truncates and found != os.devnull)


def _open(call: _Call, original: Function, mode: str = "r", *args: Any, **options: Any) -> Any:
    return original(_opened(call, writes=bool({*mode} & {*"wax+"}), truncates="w" in mode), mode, *args, **options)


def _os_open(call: _Call, original: Function, flags: int, *args: Any, **options: Any) -> Any:
    path = _opened(call, writes=bool(flags & WRITING), truncates=bool(flags & os.O_TRUNC))
    return original(path, flags, *args, **options)


def _read(call: _Call, original: Function, *args: Any, **options: Any) -> Any:
    follows = original.__name__ not in ("lstat", "readlink") and options.get("follow_symlinks", True)
    return original(call.to_read(follow=follows), *args, **options)


def _change(call: _Call, original: Function, *args: Any, **options: Any) -> Any:
    is_folder = os.path.isdir(call.given)
    return original(call.to_write("changes", with_content=not is_folder), *args, **options)


def _mkdir(call: _Call, original: Function, *args: Any, **options: Any) -> Any:
    if os.path.isdir(call.given):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), os.fspath(call.given))
    return original(call.to_write("makes the folder", with_content=False), *args, **options)


def _remove(call: _Call, original: Function, *args: Any, **options: Any) -> None:
    if original.__name__ == "rmdir" and os.listdir(call.given):
        raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), os.fspath(call.given))
    original(path := call.to_write("removes", with_content=False, follow=False), *args, **options)
    if path is not call.given:
        with hooks.unwatched():
            call.copies.hide(call.path(follow=False))


def _rename(call: _Call, original: Function, dst: Any, **options: Any) -> None:
    os.lstat(call.given)  # a missing source must leave no empty copy of the target
    target = _Call(call.guard, call.copies, dst).to_write("writes", with_content=False, follow=False)
    with hooks.unwatched():
        path = call.path(follow=False)
        is_copied = is_copy(path) or call.copies.to_read(path) != path
        is_real_target = call.guard.is_real or file_touch("writes", dst, call.guard.allowed) is None
        if call.copies.can_copy(path, with_content=True) if target is not dst else is_copied and is_real_target:
            source = path if is_copy(path) else call.copies.to_write(path, with_content=True)
            # An allowed target may be on another file system than the copies.
            (shutil.move if target is dst else original)(source, os.fspath(target))
            call.copies.hide(path)
            return
    original(call.given, dst, **options)


def _temporary_place(guard: Guard, original: Function, /, *args: Any) -> Any:
    """A temporary file is made among the copies. That is no contact, and its name is one that any code can open."""
    prefix, suffix, folder, kind = original(*args)
    if guard.copies is not None and not guard.is_real and kind is str:
        call = _Call(guard, guard.copies, folder)
        with hooks.unwatched():
            if call.contact("writes", path := call.path(), with_content=False) is not None:
                folder = guard.copies.to_write(path, with_content=False)
    return prefix, suffix, folder, kind


def _listdir(call: _Call, original: Function) -> Any:
    if call.copies.folder is None or isinstance(call.given, bytes):
        return original(call.given)
    return [entry.name for entry in _scandir(call, original)]


def _scandir(call: _Call, original: Function) -> Any:
    if call.copies.folder is None or isinstance(call.given, bytes):
        return original(call.given)
    with hooks.unwatched():
        return _Listing(os.fspath(call.given), call.copies.entries(call.path()))


class _Entry:
    """An entry of a folder, under the path that the agent knows it by."""

    def __init__(self, folder: str, entry: os.DirEntry[str]) -> None:
        self._entry, self.path = entry, os.path.join(folder, entry.name)

    def __fspath__(self) -> str:
        return self.path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)


class _Listing(Iterator[_Entry]):
    def __init__(self, folder: str, entries: list[os.DirEntry[str]]) -> None:
        self._entries = (_Entry(folder, entry) for entry in entries)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries.close()


def _connect(call: _Call, original: Function, *args: Any, **options: Any) -> Any:
    """A connection cannot move to a copy at its first write, so it gets one from the start."""
    given, named = call.given, path_of(call.given)
    names = ("timeout", "detect_types", "isolation_level", "check_same_thread", "factory", "cached_statements", "uri")
    options |= dict(zip(names, args, strict=False))
    factory = options.get("factory", sqlite3.Connection)
    if call.guard.is_real or call.guard.allowed.has_name("sqlite3") or not isinstance(factory, type):
        return original(given, **options)
    if named is not None:
        call = _Call(call.guard, call.copies, named)
        with hooks.unwatched():
            is_copied = call.contact("opens the database", path := call.path(), with_content=True) is not None
            copy = call.copies.database(path) if is_copied else None
        if copy is None:
            return original(given, **options)
        is_a_uri = named != os.fsdecode(given)
        given = f"{Path(copy).as_uri()}?{urlsplit(os.fsdecode(given)).query}" if is_a_uri else copy
    connection = original(given, **options | {"factory": watched_class(factory, _on_statement)})
    connection.simhuman_path, connection.simhuman_folder = named, call.copies.folder
    return connection


def _on_statement(connection: Watched, sql: str) -> None:
    if (guard := hooks.current()) is not None:
        hooks.judge(guard, sys._getframe(), partial(statement_touch, connection, sql, guard.allowed))


def _with_open_file(place: int | None, guard: Guard, original: Function, /, *args: Any, **options: Any) -> Any:
    file = options.get("file") if place is None or len(args) <= place else args[place]
    if file is not None and guard.is_full:
        hooks.judge(guard, sys._getframe(), partial(calls.write_touch, file, guard.allowed))
    return original(*args, **options)


def _register(guard: Guard, original: Function, function: Function, /, *args: Any, **options: Any) -> Any:
    """What is left for the end of the process would run beyond the guard."""
    caller = caller_of_patch(sys._getframe())
    if guard.is_full and not guard.allowed.has_name("atexit"):
        if is_own_code(module_of(caller)):
            hooks.report(calls.FOR_LATER)
        elif calls.kind_of(module_of(caller)) != "followed" and hooks.contact_for(guard, calls.FOR_LATER, caller):
            return function  # a library's client does this by the way, to send what it still holds
    return original(function, *args, **options)


class _Dropped(BaseException):
    """A handler's own `except Exception` would print a complaint."""


def _on_log_record(args: tuple[Any, ...], kwargs: dict[str, Any]) -> patching.Action:
    guard = hooks.current()
    return None if guard is None or guard.is_real else _dropping_contacts(guard)


@contextmanager
def _dropping_contacts(guard: Guard) -> Iterator[None]:
    """A log line must neither leave the process nor stop the agent, so a handler that would send it is skipped."""

    def drop(contact: Contact) -> NoReturn:
        raise _Dropped

    with suppress(_Dropped), hooks.under(Guard(drop, guard.allowed.watched(lambda: None))):
        yield
