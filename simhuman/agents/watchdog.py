"""Runs the agent's code on threads that can be left behind, and ends it at the limits."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, copy_context
from typing import Any, TypeVar

from simhuman.agents import background
from simhuman.agents.protocol import Stopped
from simhuman.agents.scope import CANCELLED, Place, Scope, at
from simhuman.transcript import Stop

T = TypeVar("T")
_POLL_SECONDS = 0.05
_EVENTS_PER_STEP = 4  # a loop inside one node takes no steps, but it does add events
_EXECUTOR_THREADS = 512  # sync nodes under ainvoke would otherwise queue for a handful


class Watchdog:
    """Holds one conversation to its limits. Only the agent's own time counts, never the simulated user's."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.start_turn()

    def start_turn(self) -> None:
        self._spent = 0.0
        self._first_event = len(self._scope.ledger.transcript.events)

    def run(self, work: Callable[[], T]) -> T:
        """Do some of the agent's work, and return its result or raise its exception."""
        scope, done = self._scope, threading.Event()
        results: list[T] = []
        errors: list[BaseException] = []

        def attempt() -> None:
            try:
                with at(Place(scope)):
                    results.append(work())
            except BaseException as error:
                errors.append(error)
            done.set()

        thread = threading.Thread(target=copy_context().run, args=(attempt,), name="simhuman-agent", daemon=True)
        started = time.monotonic()
        scope.show_life()
        thread.start()
        try:
            while not done.wait(_POLL_SECONDS):
                if (stop := self._limit_reached(started)) is not None:
                    raise Stopped(stop)
        finally:
            if not done.is_set():
                scope.work[thread] = None
                background.abandon(scope)
        self._spent += time.monotonic() - started
        if errors:
            raise errors.pop()
        return results[0]

    def _limit_reached(self, started: float) -> Stop | None:
        scope, limits, now = self._scope, self._scope.target.limits, time.monotonic()
        silence = limits.silence or (15 if scope.fuzzing else 60)
        if scope.cancelled.is_set():
            return Stop(reason="error", message=CANCELLED)
        if self._spent + now - started > limits.seconds:
            return _timeout(f"The turn was still going after {limits.seconds:g} s", "seconds")
        if now - scope.last_sign_of_life > silence:
            return _timeout(f"The agent hung: it took no step and made no call for {silence:g} s", "silence")
        if len(scope.ledger.transcript.events) - self._first_event > limits.steps * _EVENTS_PER_STEP:
            return Stop(reason="runaway", message=f"The turn made over {limits.steps * _EVENTS_PER_STEP} calls.")
        return None


def _timeout(what: str, limit: str) -> Stop:
    return Stop(reason="timeout", message=f"{what}. If it is just slow, raise Limits({limit}=...).")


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
                with at(Place()):
                    run = Context().run
                    threading.Thread(
                        target=run, args=(self._loop.run_forever,), name="simhuman-loop", daemon=True
                    ).start()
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
