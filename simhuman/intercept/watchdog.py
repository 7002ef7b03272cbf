"""Runs the agent's work within its limits, even when a node hangs, and turns what it raises into an ending."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from typing import Any, TypeVar

from simhuman._util.api_keys import missing_key
from simhuman.errors import UsageError
from simhuman.intercept import crashes, frameworks, threads
from simhuman.intercept.attribution import Place, at
from simhuman.intercept.executors import in_daemon_thread
from simhuman.intercept.scope import Scope
from simhuman.protocol.endings import CANCELLED, Ending, OverLimit, Stopped
from simhuman.protocol.session import Session

T = TypeVar("T")
_POLL_SECONDS = 0.25
_EVENTS_PER_STEP = 4  # a loop inside one node takes no steps, but it does add events


class Watchdog:
    """Holds one conversation to its limits. Only the agent's own time counts, never the simulated user's."""

    def __init__(self, scope: Scope, session: Session, long_lived: set[Any]) -> None:
        """`long_lived` is background work that is not worth waiting for. The agent's other conversations share it."""
        self._scope, self._session, self._long_lived = scope, session, long_lived
        self.may_need_async = False
        self.missing_key: str | None = None
        self.error: BaseException | None = None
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
            return self._within_limits(work)
        except (Stopped, UsageError, KeyboardInterrupt):
            raise
        except BaseException as error:
            kind, self.error = frameworks.classify(error), error
            self.may_need_async, self.missing_key = kind == "needs async", missing_key(error)
            ending = self._scope.life.ending or crashes.explain(error, kind, self._scope, self._session.steps)
            raise Stopped(ending) from None

    def close(self) -> None:
        with suppress(Stopped):
            self.run(self._session.close) if self._scope.life.status == "live" else self._session.close()

    def _within_limits(self, work: Callable[[], T]) -> T:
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
            scope.life.work[outcome] = [None]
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
