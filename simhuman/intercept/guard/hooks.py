"""Puts code under a guard, with an audit hook for the process and a profile function for each thread in use.

A context variable says which guard applies, so that tasks that share a thread keep their own. No trace function is
used, which leaves that to coverage tools and debuggers.
"""

import gc
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any

from simhuman.intercept.guard import audit_events, calls
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Contact, Touch, contact_at
from simhuman.intercept.guard.stacks import Caller, stack_at


@dataclass(frozen=True)
class Guard:
    """`on_contact` hears of each contact before it happens, and stops it by raising."""

    on_contact: Callable[[Contact], None]
    allowed: Allowed
    is_full: bool = True
    """Otherwise only the cheap audit events are heard."""
    is_strict: bool = False
    """Libraries that are built on the framework may enter no other library either."""
    on_function: Callable[[CodeType], Touch | None] | None = None
    """Hears of each function of the user's that is entered, and may take that for a contact."""
    started_by: tuple[Caller, ...] = ()


_current: ContextVar[Guard | None] = ContextVar("simhuman_guard", default=None)


class _Thread(threading.local):
    users = 0
    earlier: Any = None
    raising: BaseException | None = None
    is_judging = False
    is_collecting = False


_thread = _Thread()


@contextmanager
def under(guard: Guard | None) -> Iterator[None]:
    token, release = _current.set(guard), watch_thread(guard)
    try:
        yield
    finally:
        _current.reset(token)
        release()


def watch_thread(guard: Guard | None) -> Callable[[], None]:
    """Keep this thread's hooks on for a guard, until the function that this returns is called."""
    if guard is not None:
        _add_audit_hook()
    if guard is None or not guard.is_full:
        return lambda: None
    _thread.users += 1
    if _thread.users == 1:
        _thread.earlier = earlier if callable(earlier := sys.getprofile()) else None
        _set_profile(_on_profile_event)
    return partial(_release, threading.get_ident())


def passed_on() -> Guard | None:
    """The guard for a thread or a task that starts now. Its contacts are also those of the code that started it."""
    if (guard := _current.get()) is None:
        return None
    with aside():
        return replace(guard, started_by=stack_at(sys._getframe(1)) + guard.started_by)


class _Aside:
    """This is entered at every hook, so it is no generator."""

    def __enter__(self) -> None:
        self._users, _thread.users = _thread.users, 0
        if self._users:
            _set_profile(_thread.earlier)

    def __exit__(self, *error: object) -> None:
        # A task that began meanwhile may still need the hooks.
        is_on, _thread.users = _thread.users > 0, _thread.users + self._users
        if self._users and not is_on:
            _set_profile(_on_profile_event)


def aside() -> AbstractContextManager[None]:
    """Leave only the cheap audit hook on, for code that is not the user's and never awaits. `under` still nests."""
    return _Aside()


def check_callable(function: Any) -> None:
    """Judge a function that another thread is about to get. A C function that C code calls raises no event."""
    guard, parts = _current.get(), [function]
    for part in parts:
        if isinstance(part, partial):
            parts += [part.func, *part.args[:1]]
        elif guard is not None and guard.is_full and isinstance(part, BuiltinFunctionType) and calls.may_touch(part):
            frame = sys._getframe(1)
            _judge(guard, frame, partial(calls.on_c_call, frame, part, guard.is_strict, guard.allowed))


def report(touch: Touch) -> None:
    """Tell the guard of a contact that the caller is about to make."""
    if (guard := _current.get()) is not None:
        _judge(guard, sys._getframe(1), lambda: touch)


def _release(thread: int) -> None:
    if thread == threading.get_ident():  # a coroutine that never ended may be collected on another
        _thread.users -= 1
        if not _thread.users:
            _set_profile(_thread.earlier)


def _set_profile(function: Any) -> None:
    _thread.raising = None
    for attempts_left in reversed(range(1000)):
        try:
            sys.setprofile(function)
            return
        except RuntimeError:  # Python 3.11 refuses while another thread does the same
            if not attempts_left:
                raise
            time.sleep(0)


@cache
def _add_audit_hook() -> None:
    tempfile.gettempdir()  # its first call writes a file to find a folder
    sys.addaudithook(_on_audit_event)
    gc.callbacks.insert(0, lambda phase, info: setattr(_thread, "is_collecting", phase == "start"))


def _on_audit_event(event: str, args: tuple[Any, ...]) -> None:
    if event in audit_events.EVENTS and (guard := _current.get()) is not None:
        frame = sys._getframe(1)
        _judge(guard, frame, partial(audit_events.touch_of, event, args, frame, guard.allowed))
    elif event == "sys.setprofile" and (error := _thread.raising) is not None:
        # Python removes a profile function that raised, and a `finally` would then run unguarded. This refuses that.
        _thread.raising = None
        raise error


def _on_profile_event(frame: FrameType, event: str, function: Any) -> None:
    if event == "call":
        kind = calls.kind_of(frame.f_globals.get("__name__"))
        if kind == "followed" or (guard := _current.get()) is None or not guard.is_full:
            return
        if guard.on_function is not None and kind in ("own", "library"):
            _judge_call(guard, frame, partial(guard.on_function, frame.f_code))
        if kind != "own":
            _judge_call(guard, frame, partial(calls.on_entry, frame, kind, guard.is_strict, guard.allowed))
    elif event == "c_call" and calls.may_touch(function) and (guard := _current.get()) is not None and guard.is_full:
        _judge_call(guard, frame, partial(calls.on_c_call, frame, function, guard.is_strict, guard.allowed))


def _judge_call(guard: Guard, frame: FrameType, find: Callable[[], Touch | None]) -> None:
    try:
        _judge(guard, frame, find)
    except BaseException as error:
        _thread.raising = error
        raise


def _judge(guard: Guard, frame: FrameType, find: Callable[[], Touch | None]) -> None:
    if _thread.is_judging or _thread.is_collecting:
        return
    # What the guard itself does is no contact. A context variable cannot say so: the collector may have called this
    # while another was being set, and Python 3.11 then crashes.
    _thread.is_judging = True
    try:
        if (touch := find()) and (contact := contact_at(stack_at(frame) + guard.started_by, touch, guard.allowed)):
            guard.on_contact(contact)
    finally:
        _thread.is_judging = False
