"""Makes a tool time out under fuzz, as if its effect might have happened, and skips the waits of a retry."""

import asyncio
import sys
import time
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from simhuman.intercept import patching
from simhuman.intercept.attribution import Place, place
from simhuman.intercept.guard import hooks
from simhuman.intercept.guard.contacts import Touch
from simhuman.intercept.scope import Scope
from simhuman.spec.script import Failure
from simhuman.transcript import Condition

_LONGEST_WAIT = 0.001
_MOST_WAITS = 50
_LIBRARIES = {"python": ("requests",), "client": ("httpx", "httpx2")}


def plan(scope: Scope, failure: Failure | None) -> None:
    """Say which run of the coming turn is to time out."""
    scope.tools.failure = failure
    if failure is not None:
        skip_waits()


def skip_waits() -> None:
    """From now on a search does not wait for a retry, or for a tool that nobody listed."""
    for module in (time, asyncio):
        patching.replace(module, "sleep", _shortened)


def is_due(scope: Scope, name: str) -> bool:
    return (failure := scope.tools.failure) is not None and failure.tool == name and not failure.after


def error_for(scope: Scope, name: str) -> Exception | None:
    """The error that a stubbed run is to raise, if it is the one."""
    if (failure := scope.tools.failure) is None or failure.tool != name:
        return None
    if failure.after:
        scope.tools.failure = failure.but(after=failure.after - 1)
        return None
    scope.tools.failure, scope.tools.has_timed_out = None, True
    scope.ledger.record(Condition(kind="tool-failure"))
    libraries = filter(None, map(sys.modules.get, _LIBRARIES[failure.error]))
    own = (TimeoutError,) if failure.error == "python" else ()
    return _error_class((*own, *(library.ReadTimeout for library in libraries)))(f"{name} timed out")


@cache
def _error_class(bases: tuple[type[Exception], ...]) -> type[Exception]:
    """One class for several libraries' time-outs, since code that retries names the one that it knows."""
    return type("TimeoutError", bases or (Exception,), {})


def _shortened(sleep: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(sleep)
    def wait(delay: float, *args: Any, **kwargs: Any) -> Any:
        where = place.get() or Place()
        guarded = where.invocation.guarded if where.invocation and where.scope and where.scope.fuzzing else None
        if guarded is not None and delay > _LONGEST_WAIT:
            guarded.waits += 1
            if guarded.waits > _MOST_WAITS:
                hooks.report(Touch("keeps waiting for something"))
        is_skipped = guarded is not None or (where.scope is not None and where.scope.tools.has_timed_out)
        return sleep(min(delay, _LONGEST_WAIT) if is_skipped else delay, *args, **kwargs)

    return wait
