"""Where the agent's code runs: on daemon threads that can be left behind, and on one shared event loop."""

import asyncio
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from simhuman._util import exits
from simhuman.intercept.attribution import Place, at, place

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]
_EXECUTOR_THREADS = 512  # sync nodes under ainvoke would otherwise queue for a handful
_idle: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def in_daemon_thread(work: Callable[[], T]) -> Future[T]:
    """Like an executor's submit, but the interpreter does not wait for these threads when it exits."""
    outcome, context = Future[T](), copy_context()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = _Inbox()
        threading.Thread(target=_serve, args=(inbox,), name="simhuman-agent", daemon=True).start()
    inbox.put((lambda: context.run(work), outcome))
    return outcome


def _serve(inbox: _Inbox) -> None:
    while True:
        _do(inbox, *inbox.get())


def _do(inbox: _Inbox, work: Callable[[], Any], outcome: Future[Any]) -> None:
    try:
        result = work()
    except BaseException as error:
        if isinstance(error, SystemExit) and exits.is_forked_child():  # nobody there waits for the outcome
            exits.end_process(error.code if isinstance(error.code, int) else int(error.code is not None))
        _idle.append(inbox)
        outcome.set_exception(error)
    else:
        _idle.append(inbox)
        outcome.set_result(result)


class _SharedLoop:
    """One event loop for all async agents, since their HTTP clients stay bound to the first loop that they meet."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self._loop.set_default_executor(ThreadPoolExecutor(_EXECUTOR_THREADS))
                serve = partial(Context().run, self._loop.run_forever)
                with at(Place()):
                    threading.Thread(target=serve, name="simhuman-loop", daemon=True).start()
            return self._loop

    def replace_if_blocked(self) -> None:
        """A node that hangs without awaiting takes its whole loop with it."""
        if (loop := self._loop) is not None:
            answered = threading.Event()
            loop.call_soon_threadsafe(answered.set)
            if not answered.wait(0.5):
                self._loop = None


shared_loop = _SharedLoop()


def run_on(loop: asyncio.AbstractEventLoop | None, coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the caller's loop, or on the shared one, and wait for it."""

    async def shielded() -> tuple[list[T], BaseException | None]:
        try:
            return [await coroutine], None
        except BaseException as error:  # a SystemExit would otherwise stop the loop for everyone
            return [], error

    results, error = asyncio.run_coroutine_threadsafe(shielded(), loop or shared_loop.get()).result()
    if error is not None:
        raise error
    return results[0]


def entered(made: Any, cleanup: ExitStack, loop: asyncio.AbstractEventLoop | None) -> Any:
    """What a factory made, awaited and entered where it has to be. `cleanup` leaves it again."""
    if inspect.iscoroutine(made):
        made = run_on(loop, made)
    if isinstance(made, AbstractContextManager):
        return cleanup.enter_context(made)
    if not isinstance(made, AbstractAsyncContextManager):
        return made
    # One task both enters and leaves it, since a cancel scope such as an MCP client's belongs to its task.
    value, leave = Future[Any](), asyncio.Event()

    async def hold() -> None:
        if (scope := (place.get() or Place()).scope) is not None:
            scope.life.work.pop(asyncio.current_task(), None)  # it only waits, so no turn has to wait for it
        try:
            async with made as inside:
                value.set_result(inside)
                await leave.wait()
        except BaseException as error:
            if value.done():
                raise
            value.set_exception(error)

    def close() -> None:
        running.call_soon_threadsafe(leave.set)
        held.result()

    held = asyncio.run_coroutine_threadsafe(hold(), running := loop or shared_loop.get())
    result = value.result()
    cleanup.callback(close)
    return result
