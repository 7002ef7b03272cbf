"""Gives a profile function only the events that may matter, through `sys.monitoring` (Python 3.12 and later).

These events belong to the process, and to turn them on or off rewrites all code that runs afterwards. So they stay on
through a run, and only the callbacks come and go. No call site is ever disabled, since it may call anything next time.
"""

import builtins
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

from simhuman.runtime.guard import calls
from simhuman.runtime.guard.calls import PLAIN_DATA, STATEMENTS, TOUCHING_NAMES, is_judged_on_entry, kind_of

_api: Any = getattr(sys, "monitoring", None)
_origin: Callable[[Any], str | None] = calls.origin_of
_UNRESERVED_TOOLS = (4, 3)


class Monitor:
    def __init__(self, profile: Callable[[FrameType, str, Any], None]) -> None:
        self._profile, self._lock = profile, threading.RLock()
        self._threads: set[int] = set()
        self._runs = 0
        self._tool: int | None = None
        self._is_listening = self._has_events = self._hears_of_ends = False
        self._callbacks: dict[str, Any] = {"CALL": self._on_call, "PY_THROW": self._on_throw}
        self._callbacks |= dict.fromkeys(("PY_START", "PY_RESUME"), self._on_entry)
        if _api is not None and hasattr(os, "register_at_fork"):
            release = self._lock.release
            os.register_at_fork(before=self._lock.acquire, after_in_parent=release, after_in_child=release)

    def watch(self, is_on: bool) -> bool:
        """Start or stop for the calling thread. False if it cannot start, so that `sys.setprofile` has to serve."""
        if _api is None:
            return False
        with self._lock:
            if self._tool is None and not self._claim_a_tool():
                return False
            (self._threads.add if is_on else self._threads.discard)(threading.get_ident())
            self._update()
            return True

    @contextmanager
    def through_a_run(self) -> Iterator[None]:
        with self._lock:
            self._runs += 1
        try:
            yield
        finally:
            with self._lock:
                self._runs -= 1
                if not self._runs and self._has_events:
                    self._threads.intersection_update(sys._current_frames())  # one may have ended with a task undone
                    self._update()

    def _claim_a_tool(self) -> bool:
        for tool in _UNRESERVED_TOOLS:
            with suppress(ValueError):
                _api.use_tool_id(tool, "simhuman")
                self._tool = tool
                gc.callbacks.append(self._stop_at_exit)
                return True
        return False

    def _stop_at_exit(self, phase: str, info: object) -> None:
        """Python collects once after it has stopped the other threads, and before it empties the modules."""
        if sys.is_finalizing():
            _api.set_events(self._tool, 0)

    def _update(self) -> None:
        if self._is_listening != bool(self._threads):
            self._is_listening = not self._is_listening
            self._register()
        if self._has_events != (self._is_listening or (self._has_events and self._runs > 0)):
            self._has_events, events = not self._has_events, _api.events
            wanted = events.CALL | events.PY_START | events.PY_RESUME | events.PY_THROW
            _api.set_events(self._tool, wanted if self._has_events else 0)

    def _register(self) -> None:
        for name, callback in self._callbacks.items():
            _api.register_callback(self._tool, getattr(_api.events, name), callback if self._is_listening else None)

    def _on_entry(self, code: CodeType, offset: int) -> Any:
        frame = sys._getframe(1)
        if not is_judged_on_entry(kind_of(frame.f_globals.get("__name__")), code):
            return _api.DISABLE
        if threading.get_ident() in self._threads:
            self._profile(frame, "call", None)
        return None

    def _on_throw(self, code: CodeType, offset: int, error: BaseException) -> None:
        if threading.get_ident() in self._threads:
            self._profile(sys._getframe(1), "call", None)

    def _on_call(self, code: CodeType, offset: int, function: Any, first: Any) -> None:
        """This is `calls.may_touch`, for a method that is not bound yet too."""
        if (kind := type(function)) is FunctionType:
            return
        if kind is MethodDescriptorType:
            if type(first) in PLAIN_DATA:
                return
            may_touch = function.__name__ in TOUCHING_NAMES or _origin(type(first))
            if not may_touch or not issubclass(type(first), function.__objclass__):
                return
            function = function.__get__(first, type(first))  # Python 3.12 may crash without the type
        else:
            if kind is MethodType:
                kind = type(function := function.__func__)
            if not issubclass(kind, BuiltinFunctionType) or function.__self__ is builtins:
                return
            if not (function.__name__ in TOUCHING_NAMES or _origin(function.__module__ or type(function.__self__))):
                return
        if threading.get_ident() in self._threads:
            if function.__name__ in STATEMENTS and not self._hears_of_ends:
                self._hear_of_ends()
            self._profile(sys._getframe(1), "c_call", function)

    def _hear_of_ends(self) -> None:
        """Only the end of an SQL statement matters, so an agent that runs none does not pay for this."""
        ends = {"C_RETURN": partial(self._on_end, "c_return"), "C_RAISE": partial(self._on_end, "c_exception")}
        with self._lock:
            self._callbacks = self._callbacks | ends
            self._register()
            self._hears_of_ends = True

    def _on_end(self, event: str, code: CodeType, offset: int, function: Any, first: Any) -> None:
        self._profile(sys._getframe(1), event, function)
