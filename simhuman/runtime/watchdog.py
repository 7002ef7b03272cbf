"""Runs the agent's work within its limits, even when a node hangs, and turns what it raises into an ending."""

import asyncio
import inspect
import os
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack, suppress
from contextvars import Context, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from simhuman._util.settings import Miss, watching
from simhuman._util.user_code import end_process, is_forked_child
from simhuman.endings import CANCELLED, Ending, OverLimit, Stopped
from simhuman.errors import UsageError
from simhuman.inspection.walker import classify
from simhuman.protocol.adapter import Session
from simhuman.runtime import crashes, debugger, threads
from simhuman.runtime.place import Place, at, place
from simhuman.runtime.scope import Scope

T = TypeVar("T")
_Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]
_EXECUTOR_THREADS = 512  # sync nodes under ainvoke would otherwise queue for a handful
_idle: list[_Inbox] = []
_POLL_SECONDS = 0.25
_EVENTS_PER_STEP = 4  # a loop inside one node takes no steps, but it does add events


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
        _exit_if_forked(error)
        _idle.append(inbox)
        outcome.set_exception(error)
    else:
        _idle.append(inbox)
        outcome.set_result(result)


def _exit_if_forked(error: BaseException) -> None:
    if isinstance(error, SystemExit) and is_forked_child():  # nobody there waits for the outcome
        end_process(error.code if isinstance(error.code, int) else int(error.code is not None))


class _SharedLoop:
    """One event loop for all async agents, since their HTTP clients stay bound to the first loop that they meet."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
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
if hasattr(os, "register_at_fork"):  # a child has none of the threads
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(after_in_child=shared_loop.forget)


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


class _LeftBehind(BaseException):
    """Unwinds a thread whose conversation has gone on without it."""


class Watchdog:
    """Holds one conversation to its limits. Only the agent's own time counts, never the simulated user's."""

    def __init__(self, scope: Scope, session: Session, long_lived: set[Any]) -> None:
        """`long_lived` is background work that is not worth waiting for. The agent's other conversations share it."""
        self._scope, self._session, self._long_lived = scope, session, long_lived
        self.may_need_async = False
        self.misses: dict[Miss, None] = {}
        self.error: BaseException | None = None
        self._host: int | None = None
        self._lock = threading.Lock()
        """The end of a step and the decision to abandon it exclude each other."""
        self._step_began: float | None = None
        self._is_closed = False
        self.start_turn()

    def start_turn(self) -> None:
        self._spent = 0.0
        self._first_event = len(self._scope.ledger.transcript.events)

    def advance(self, work: Callable[[], T]) -> T:
        """Run the agent until it rests, and so does the work that it started."""
        life = self._scope.life
        if life.cancelled.is_set():
            raise Stopped(CANCELLED)
        try:
            step = self.run(work)
        finally:
            if life.status == "live":
                threads.settle(life, self._long_lived)
        if life.ending is not None:
            raise Stopped(life.ending)
        return step

    def run(self, work: Callable[[], T]) -> T:
        """Do some of the agent's work. A crash or a limit raises `Stopped`."""
        try:
            return self._step(work) if self._host == threading.get_ident() else self.host(partial(self._step, work))
        except (Stopped, UsageError, KeyboardInterrupt, _LeftBehind):
            raise
        except BaseException as error:
            kind, self.error = classify(error), error
            self.may_need_async = kind == "needs async"
            ending = self._scope.life.ending or crashes.explain(error, kind, self._scope, self._session.steps)
            raise Stopped(ending) from None

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            with suppress(Stopped):
                self.run(self._session.close) if self._scope.life.status == "live" else self._session.close()

    def host(self, play: Callable[[], T]) -> T:
        """Call `play` on a thread that can be left behind. The steps that it runs then need no thread of their own.

        If one of them passes a limit, this raises `Stopped`, and `play` never gets beyond that step.
        """

        def as_the_host() -> T:
            self._host = threading.get_ident()
            try:
                return play()
            finally:
                self._host = None

        life, waited, outcome = self._scope.life, debugger.waited(), in_daemon_thread(as_the_host)
        try:
            while not wait([outcome], _POLL_SECONDS).done:
                if waited != (waited := debugger.waited()):
                    life.note_progress()
                with self._lock:
                    if (ending := self._limit_reached()) is not None:
                        life.status = "abandoned"
                        raise Stopped(ending)
        except BaseException:
            life.work[outcome] = [None]
            threads.abandon(life)
            raise
        return outcome.result()

    def _step(self, work: Callable[[], T]) -> T:
        def as_the_agent() -> T:
            with at(Place(self._scope)), watching(self.misses):
                return work()

        self._unwind_if_left_behind()
        self._scope.life.note_progress()
        self._step_began = began = _clock()
        try:
            return copy_context().run(as_the_agent)
        except SystemExit as error:
            _exit_if_forked(error)
            raise
        finally:
            if not is_forked_child():  # there, the lock may be held for ever
                with self._lock:
                    self._spent, self._step_began = self._spent + _clock() - began, None
            self._unwind_if_left_behind()

    def _unwind_if_left_behind(self) -> None:
        if self._scope.life.status == "abandoned" or is_forked_child():
            raise _LeftBehind

    def _limit_reached(self) -> Ending | None:
        """A quick step is never cut off, so that an ending does not depend on the moment of a poll."""
        if (began := self._step_began) is None or (lasted := _clock() - began) < _POLL_SECONDS / 2:
            return None
        scope, limits, now = self._scope, self._scope.target.limits, time.monotonic()
        silence = limits.silence or (15 if scope.fuzzing else 60)
        if scope.life.cancelled.is_set():
            return CANCELLED
        if self._spent + lasted > limits.seconds:
            return OverLimit("seconds", limits.seconds)
        if now - scope.life.last_sign > silence:
            return OverLimit("silence", silence)
        if len(scope.ledger.transcript.events) - self._first_event > limits.steps * _EVENTS_PER_STEP:
            return OverLimit("calls", limits.steps * _EVENTS_PER_STEP)
        return None


def _clock() -> float:
    """It stands still at a breakpoint, where the time is nobody's fault."""
    return time.monotonic() - debugger.waited()
