"""Holds any adapter's session to the limits, and turns what the agent raises into an ending."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from simhuman._util.api_keys import missing_key
from simhuman.errors import UsageError
from simhuman.intercept import crashes, frameworks, threads
from simhuman.intercept.scope import Scope
from simhuman.intercept.watchdog import Watchdog
from simhuman.pauses import Pause
from simhuman.protocol.endings import Stopped
from simhuman.protocol.session import Session, Step
from simhuman.spec.start import Start

T = TypeVar("T")


class LimitedSession:
    """`long_lived` is background work that is not worth waiting for. The agent's other sessions share it."""

    def __init__(self, session: Session, scope: Scope, long_lived: set[Any]) -> None:
        self.scope, self._session, self._long_lived = scope, session, long_lived
        self.may_need_async = False
        self.missing_key: str | None = None
        self._watchdog = Watchdog(scope)

    @property
    def state(self) -> Any:
        return self._session.state

    @property
    def steps(self) -> int:
        return self._session.steps

    def start(self, saved: Start | None) -> Step | None:
        work = partial(self._session.start, saved)
        return self._run(work) if saved is None else self._advance(work)

    def send(self, text: str) -> Step:
        self._watchdog.start_turn()
        return self._advance(partial(self._session.send, text))

    def resume(self, values: Mapping[str, Any]) -> Step:
        return self._advance(partial(self._session.resume, values))

    def new_thread(self) -> None:
        self._session.new_thread()

    def gates_near(self, pause: Pause) -> list[str]:
        return self._session.gates_near(pause)

    def close(self) -> None:
        with suppress(Stopped):
            self._run(self._session.close) if self.scope.life.status == "live" else self._session.close()

    def _advance(self, work: Callable[[], T]) -> T:
        life, self.scope.tools.last_placeholder = self.scope.life, None
        try:
            step = self._run(work)
        finally:
            if life.status == "live":
                threads.settle(life, self._long_lived)
        if life.ending is not None:
            raise Stopped(life.ending)
        return step

    def _run(self, work: Callable[[], T]) -> T:
        try:
            return self._watchdog.run(work)
        except (Stopped, UsageError, KeyboardInterrupt):
            raise
        except BaseException as error:
            self.may_need_async, self.missing_key = frameworks.classify(error) == "needs async", missing_key(error)
            raise Stopped(self.scope.life.ending or crashes.explain(error, self.scope, self.steps)) from None
