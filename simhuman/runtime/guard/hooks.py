"""Puts code under a guard, with an audit hook for the process and a profile function for each thread in use.

A context variable says which guard applies, so that tasks that share a thread keep their own. A trace function is
used only where statements are watched, which otherwise leaves that to coverage tools and debuggers.
"""

import builtins
import gc
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, partial
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any

from simhuman._util.user_code import end_process
from simhuman.record import Contact, Touch
from simhuman.runtime.guard import calls
from simhuman.runtime.guard.calls import EVENTS, Watched, hold_read_only, touch_of
from simhuman.runtime.guard.contacts import Allowed, Caller, caller_of_patch, contact_at, stack_at
from simhuman.runtime.guard.copies import Copies
from simhuman.runtime.guard.monitoring import Monitor

Tracer = Callable[[FrameType], Any]
"""Gives the trace function for a frame that begins, or None."""


@dataclass(frozen=True)
class Guard:
    """`on_contact` hears of each contact before it happens, and stops it by raising."""

    on_contact: Callable[[Contact], None]
    allowed: Allowed
    copies: Copies | None = None
    """Where writes go. With none, a write is a contact like any other."""
    is_full: bool = True
    """Otherwise only the cheap audit events are heard."""
    is_real: bool = False
    """A write that `on_contact` does not stop goes to the real file."""
    covers_nodes: bool = False
    """It also holds for the nodes of a graph that this code runs."""
    on_function: Callable[[CodeType], Touch | None] | None = None
    """Hears of each function of the user's that is entered, and may take that for a contact."""
    tracer: Tracer | None = None
    started_by: tuple[Caller, ...] = ()
    inspected: set[CodeType] = field(default_factory=set)
    """The agent's functions that were found to name no compiled code."""


_TOUCHING, _PLAIN_DATA = calls.TOUCHING_NAMES, calls.PLAIN_DATA
_followed: set[str | None] = set()
"""The modules that `calls.kind_of` said so of. A set answers sooner than its cache."""
_origin: Callable[[Any], str | None] = calls.origin_of
_current: ContextVar[Guard | None] = ContextVar("simhuman_guard", default=None)
_read_only: dict[FrameType, tuple[Guard, Touch, Callable[[], None]]] = {}
"""Each frame that is running a statement on a real database, with the way to make that writable again."""


class _Thread(threading.local):
    users = tracers = outlasting = 0
    earlier: Any = None
    earlier_trace: Any = None
    raising: BaseException | None = None
    is_profiled = False
    is_judging = False
    is_collecting = False


_thread = _Thread()


def current() -> Guard | None:
    """The guard that holds for the calling code."""
    guard = _current.get()
    return None if guard is None or _thread.is_judging or _thread.is_collecting else guard


@contextmanager
def under(guard: Guard | None) -> Iterator[None]:
    release, token = watch_thread(guard), _current.set(guard)
    try:
        yield
    finally:
        _current.reset(token)
        release()


def watch_thread(guard: Guard | None) -> Callable[[], None]:
    """Keep this thread's hooks on for a guard, until the function that this returns is called."""
    if guard is not None:
        _add_audit_hook()
    if guard is None or not (guard.is_full or guard.tracer):
        return lambda: None
    if guard.tracer is not None:
        _thread.tracers += 1
        if _thread.tracers == 1:
            _thread.earlier_trace = sys.gettrace()
            _set_hook(sys.settrace, _on_frame)
    if guard.is_full:
        _thread.users += 1
        if _thread.users == 1:
            _watch_calls()
    return partial(_release, guard, threading.get_ident())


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
            _leave_calls()

    def __exit__(self, *error: object) -> None:
        # A task that began meanwhile may still need the hooks.
        is_on, _thread.users = _thread.users > 0, _thread.users + self._users
        if self._users and not is_on:
            _watch_calls()


def aside() -> AbstractContextManager[None]:
    """Leave only the cheap audit hook on, for code that is not the user's and never awaits. `under` still nests."""
    return _Aside()


class _Unwatched(_Aside):
    # A context variable cannot say this: the collector may call a hook while another is being set, and Python 3.11
    # then crashes.
    def __enter__(self) -> None:
        self._was_judging, _thread.is_judging = _thread.is_judging, True
        super().__enter__()

    def __exit__(self, *error: object) -> None:
        super().__exit__()
        _thread.is_judging = self._was_judging


def unwatched() -> AbstractContextManager[None]:
    """For the guard's own work, which is no contact. It is not for use inside a hook."""
    return _Unwatched()


def check_callable(function: Any) -> None:
    """Judge a function that another thread is about to get. A C function that C code calls raises no event."""
    guard, parts = _current.get(), [function]
    for part in parts:
        if isinstance(part, partial):
            parts += [part.func, *part.args[:1]]
        elif guard is not None and guard.is_full and isinstance(part, BuiltinFunctionType) and calls.may_touch(part):
            frame = sys._getframe(1)
            judge(guard, frame, partial(calls.on_c_call, frame, part, guard.allowed))


def report(touch: Touch | None) -> None:
    """Tell the guard of a contact that the caller is about to make."""
    if (guard := _current.get()) is not None:
        judge(guard, sys._getframe(1), lambda: touch)


def _release(guard: Guard, thread: int) -> None:
    if thread != threading.get_ident():  # a coroutine that never ended may be collected on another
        return
    if guard.is_full:
        _thread.users -= 1
        if not _thread.users:
            _leave_calls()
    if guard.tracer is not None:
        _thread.tracers -= 1
        if not _thread.tracers:
            _set_hook(sys.settrace, _thread.earlier_trace)


def count_outlasting(change: int) -> None:
    """A thread with work that may outlast the run keeps to `sys.setprofile`, since monitoring slows all the others."""
    _thread.outlasting += change
    if change > 0 and _thread.users > 0 and not _thread.is_profiled:
        _watch_calls()
        monitor.watch(False)


def _watch_calls() -> None:
    if _thread.outlasting or not monitor.watch(True):
        if (earlier := sys.getprofile()) is not _on_profile_event:
            _thread.earlier = earlier if callable(earlier) else None
        _thread.is_profiled, _thread.raising = True, None
        _set_hook(sys.setprofile, _on_profile_event)


def _leave_calls() -> None:
    if _thread.is_profiled:
        _thread.is_profiled, _thread.raising = False, None
        _set_hook(sys.setprofile, _thread.earlier)
    else:
        monitor.watch(False)


def _set_hook(setter: Callable[[Any], None], function: Any) -> None:
    for attempts_left in reversed(range(1000)):
        try:
            setter(function)
            return
        except RuntimeError:  # Python 3.11 refuses while another thread does the same
            if not attempts_left:
                raise
            time.sleep(0)


def _on_frame(frame: FrameType, event: str, arg: Any) -> Any:
    guard = _current.get()
    return None if guard is None or guard.tracer is None else guard.tracer(frame)


@cache
def _add_audit_hook() -> None:
    tempfile.gettempdir()  # its first call writes a file to find a folder
    sys.addaudithook(_on_audit_event)
    watch_collections()


@cache
def watch_collections() -> None:
    gc.callbacks.insert(0, lambda phase, info: setattr(_thread, "is_collecting", phase == "start"))


def is_collecting() -> bool:
    """Whether the garbage collector is running the calling code, as it may an object's `__del__`."""
    return _thread.is_collecting


def exit_at_any_real_contact() -> None:
    """For a process that must change nothing, not even through a safe tool, a factory or the suite's own code."""
    last_resort = Guard(lambda contact: end_process(0), Allowed(), is_full=False)

    def on_event(event: str, args: tuple[Any, ...]) -> None:
        if event in EVENTS and ((guard := _current.get()) is None or guard.is_real):
            frame = caller_of_patch(sys._getframe(1))
            judge(last_resort, frame, partial(touch_of, event, args, frame, last_resort.allowed, False))

    sys.addaudithook(on_event)


def _on_audit_event(event: str, args: tuple[Any, ...]) -> None:
    if event in EVENTS and (guard := _current.get()) is not None:
        frame = caller_of_patch(sys._getframe(1))
        judge(guard, frame, partial(touch_of, event, args, frame, guard.allowed, guard.is_full))
    elif event == "sys.setprofile" and (error := _thread.raising) is not None:
        # Python removes a profile function that raised, and a `finally` would then run unguarded. This refuses that.
        _thread.raising = None
        raise error


def _on_profile_event(frame: FrameType, event: str, function: Any) -> None:
    """This is called several times for each call that guarded code makes, so the usual cases leave early."""
    if event == "call":
        if (module := frame.f_globals.get("__name__")) in _followed:
            return
        if (kind := calls.kind_of(module)) == "followed":
            _followed.add(module)
        elif (guard := current()) is not None and guard.is_full:
            _on_entry(guard, frame, kind)
    elif event == "c_call":
        if (subject := function.__self__) is builtins or (type(subject) in _PLAIN_DATA and not function.__module__):
            return
        # This is `calls.may_touch`, without the cost of calling it.
        may_touch = function.__name__ in _TOUCHING or _origin(function.__module__ or type(subject))
        if may_touch and (guard := _current.get()) is not None and guard.is_full:
            _on_c_call(guard, frame, function)
    elif _read_only and event != "return" and frame in _read_only:
        guard, touch, release = _read_only.pop(frame)
        release()
        if event == "c_exception":  # the exception cannot be seen from here
            _judge_call(guard, frame, lambda: touch)


monitor = Monitor(_on_profile_event)


def _on_c_call(guard: Guard, frame: FrameType, function: Any) -> None:
    """A statement on a real database is let run while SQLite refuses writes. It is a contact only if it then fails."""
    connection = calls.open_connection(function)

    def find() -> Touch | None:
        touch = calls.on_c_call(frame, function, guard.allowed)
        if touch is None or connection is None:
            return touch
        if contact_for(guard, touch, frame) is not None:
            if guard.is_real or (release := hold_read_only(connection)) is None:
                return touch
            _read_only[frame] = guard, touch, release
        return None

    if not isinstance(connection, Watched):
        _judge_call(guard, frame, find)


def _on_entry(guard: Guard, frame: FrameType, kind: calls.ModuleKind) -> None:
    if not calls.is_judged_on_entry(kind, code := frame.f_code):
        return
    if guard.on_function is not None:
        _judge_call(guard, frame, partial(guard.on_function, code))
    if code not in guard.inspected:
        _judge_call(guard, frame, partial(calls.on_entry, frame, kind, guard.allowed))
        if kind == "agent":
            guard.inspected.add(code)


def _judge_call(guard: Guard, frame: FrameType, find: Callable[[], Touch | None]) -> None:
    try:
        judge(guard, frame, find)
    except BaseException as error:
        _thread.raising = error if _thread.is_profiled else None
        raise


def judge(guard: Guard, frame: FrameType, find: Callable[[], Touch | None]) -> None:
    """Tell the guard of the contact that `find` finds, unless that goes through."""
    if _thread.is_judging or _thread.is_collecting:
        return
    _thread.is_judging = True
    try:
        if (touch := find()) and (contact := contact_for(guard, touch, frame)):
            guard.on_contact(contact)
    finally:
        _thread.is_judging = False


def contact_for(guard: Guard, touch: Touch, frame: FrameType) -> Contact | None:
    if guard.allowed.is_inside_the_world(frame):
        return None
    return contact_at(stack_at(frame) + guard.started_by, touch, guard.allowed)
