"""Ends a conversation at its limits on time and on calls, even when a node hangs."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import TypeVar

from simhuman.intercept import threads
from simhuman.intercept.executors import in_daemon_thread
from simhuman.intercept.scope import CANCELLED, Place, Scope, at
from simhuman.protocol.session import Stopped
from simhuman.transcript import Stop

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

        scope.show_life()
        outcome = in_daemon_thread(as_the_agent)
        try:
            while not wait([outcome], _POLL_SECONDS).done:
                if (stop := self._limit_reached(started)) is not None:
                    raise Stopped(stop)
        except BaseException:
            scope.work[outcome] = None
            threads.abandon(scope)
            raise
        self._spent += time.monotonic() - started
        return outcome.result()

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
