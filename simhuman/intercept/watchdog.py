"""Ends a conversation at its limits on time and on calls, even when a node hangs."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from simhuman.intercept import threads
from simhuman.intercept.attribution import Place, at
from simhuman.intercept.executors import in_daemon_thread
from simhuman.intercept.scope import Scope
from simhuman.protocol.endings import CANCELLED, Ending, OverLimit, Stopped

T = TypeVar("T")
_POLL_SECONDS = 0.25
_EVENTS_PER_STEP = 4  # a loop inside one node takes no steps, but it does add events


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
        scope, started = self._scope, time.monotonic()

        def as_the_agent() -> T:
            with at(Place(scope)):
                return work()

        scope.life.show()
        outcome = in_daemon_thread(as_the_agent)
        try:
            while not wait([outcome], _POLL_SECONDS).done:
                if (ending := self._limit_reached(started)) is not None:
                    raise Stopped(ending)
        except BaseException:
            scope.life.work[outcome] = None
            threads.abandon(scope.life)
            raise
        self._spent += time.monotonic() - started
        return outcome.result()

    def _limit_reached(self, started: float) -> Ending | None:
        scope, limits, now = self._scope, self._scope.target.limits, time.monotonic()
        silence = limits.silence or (15 if scope.fuzzing else 60)
        if scope.life.cancelled.is_set():
            return CANCELLED
        if self._spent + now - started > limits.seconds:
            return OverLimit("seconds", limits.seconds)
        if now - scope.life.last_sign > silence:
            return OverLimit("silence", silence)
        if len(scope.ledger.transcript.events) - self._first_event > limits.steps * _EVENTS_PER_STEP:
            return OverLimit("calls", limits.steps * _EVENTS_PER_STEP)
        return None
