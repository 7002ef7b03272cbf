"""Sends one request twice, so that the second arrives while the first is at the worst place for it."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from langgraph._internal._runnable import RunnableSeq

from simhuman.runtime import patching
from simhuman.runtime.place import at, locate
from simhuman.runtime.scope import Scope
from simhuman.runtime.watchdog import in_daemon_thread

_POLL_SECONDS = 0.002
_QUIET_POLLS = 10
_LONGEST_HOLD = 5.0


def race(request: Callable[[], Any], scope: Scope) -> list[Any]:
    """Each is held where the agent takes up its work again, until the other has got there too, ended or is blocked.

    The responses are in the order in which they came.
    """
    patching.replace(RunnableSeq, "ainvoke", _held_without_blocking)
    release, where, ended = threading.Event(), locate(), list[Future[Any]]()

    def begin() -> Future[Any]:
        arrived = threading.Event()

        def hold() -> None:
            arrived.set()
            release.wait()

        def send() -> Any:
            with at(replace(where, before_work=hold)):
                return request()

        outcome = in_daemon_thread(send)
        outcome.add_done_callback(ended.append)
        _wait_until(lambda: arrived.is_set() or outcome.done(), scope)
        return outcome

    try:
        outcomes = [begin(), begin()]
    finally:
        release.set()
    wait(outcomes)
    return [outcome.result() for outcome in dict.fromkeys([*ended, *outcomes])]


def _held_without_blocking(run_node: Callable[..., Any]) -> Callable[..., Any]:
    """Both requests may be served by one event loop."""

    async def run(*args: Any, **kwargs: Any) -> Any:
        if (hold := locate().before_work) is not None:
            await asyncio.to_thread(hold)
        return await run_node(*args, **kwargs)

    return run


def _wait_until(has_happened: Callable[[], bool], scope: Scope) -> None:
    """Or until no thread moves any more, as when a request waits for a lock."""
    deadline, quiet, earlier = time.monotonic() + _LONGEST_HOLD, 0, None
    while not has_happened() and quiet < _QUIET_POLLS and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        frames = sys._current_frames().items()
        now = [(thread, frame, frame.f_lasti) for thread, frame in frames if thread != threading.get_ident()]
        quiet, earlier = quiet + 1 if now == earlier and not _is_any_runnable() else 0, now
        scope.life.note_progress()


def _is_any_runnable() -> bool:
    """On a busy machine, a thread may stand still only because it waits for a core. Linux tells which."""
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has just ended
            state = (task / "stat").read_text().rpartition(") ")[2][0]
            if state in "RD" and int(task.name) != threading.get_native_id():
                return True
    return False
