"""What a stubbed tool or effect returns, or raises."""

import asyncio
import copy
import inspect
import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any, get_origin

from simhuman._util.json_data import jsonable
from simhuman.protocol.adapter import Tool
from simhuman.record import HarnessFault
from simhuman.runtime import patching
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import Touch
from simhuman.runtime.patching import Instead
from simhuman.runtime.scope import Place, Scope, place
from simhuman.spec.script import Failure
from simhuman.spec.target import NO_WORLD, bind_arguments, lack_of_world, takes_world
from simhuman.transcript import Args, Condition, Run

DONE = "Done."
BLOCKED = "This call was blocked, and nothing was done."
_EMPTY_VALUES: dict[Any, Callable[[], Any]] = {
    bool: lambda: True,
    int: lambda: 1,
    float: lambda: 1.0,
    dict: dict,
    Mapping: dict,
    list: list,
    Sequence: list,
}
_STATE_DEPTH = 4
_LONGEST_WAIT = 0.001
_MOST_WAITS = 50
_LIBRARIES = {"python": ("requests",), "client": ("httpx", "httpx2")}


@dataclass(eq=False)
class Placeholder:
    """The made-up result of one run of the gate or tool `name`. `keys` are those under which the state has held it."""

    name: str
    body: Tool
    value: Any
    keys: set[Any] = field(default_factory=set)

    def is_same(self, value: Any) -> bool:
        """A 1 or a True is the same object wherever it comes from, so that proves nothing."""
        return value is self.value and not isinstance(value, int)

    def is_equal(self, value: Any) -> bool:
        return type(value) is type(self.value) and value == self.value

    def is_content(self, content: Any) -> bool:
        """Whether a tool's message says this."""
        return self.is_equal(content) or (isinstance(content, str) and content == json.dumps(self.value))


def stub(scope: Scope, name: str, body: Tool, args: Args, run: Run) -> Instead:
    """The user's stub for a tool or, without one, a placeholder of the type that the body declares."""
    gate = scope.target.gates.get(name)
    given = gate.stub if gate is not None and gate.stub is not None else scope.target.stubs.get(name)
    if given is None and name not in scope.target.stubs:
        scope.tools.placeholders.append(placeholder := Placeholder(name, body, _empty_value(body)))
        return returning(body, lambda: placeholder.value, run)
    if not callable(given):
        return returning(body, lambda: copy.deepcopy(given) if type(given) in (dict, list) else given, run)
    try:
        return returning(body, bind_arguments(given, args, scope.world), run)
    except TypeError as error:
        fix = "Give it one parameter for the whole dict, or parameters named like the arguments."
        message = f'The stub for "{name}" does not fit {args}: {error}. {fix}'
        is_worldless = scope.world is NO_WORLD and takes_world(given) and "world" not in args
        raise scope.life.abort(
            HarnessFault(lack_of_world(f'The stub for "{name}"') if is_worldless else message)
        ) from error


def returning(body: Tool, produce: Callable[[], Any], run: Run | None = None) -> Instead:
    def finished(value: Any) -> Any:
        if run is not None:
            run.result = jsonable(value)
        return body.wrap_result(value)

    def wrapped() -> Any:
        return awaited(value) if inspect.iscoroutine(value := produce()) else finished(value)

    async def awaited(coroutine: Any) -> Any:
        with hooks.under(None):  # a stub is the suite's code
            return finished(await coroutine)

    return Instead(wrapped)


def follow(placeholders: Sequence[Placeholder], state: Any, depth: int = _STATE_DEPTH) -> None:
    """Note where the state holds a placeholder. After a checkpoint it is a copy, like any other empty value."""
    if not placeholders or not depth or not isinstance(state, dict):
        return
    for key, value in list(state.items()):
        for placeholder in placeholders:
            if placeholder.is_same(value):
                placeholder.keys.add(key)
        follow(placeholders, value, depth - 1)


def misfit_message(placeholders: Sequence[Placeholder], failure: str) -> str:
    """Ask for a stub. Several placeholders are named when they read alike, so that any may be the cause."""
    by_name = {placeholder.name: placeholder for placeholder in placeholders}
    names = " or ".join(f'"{name}"' for name in by_name)
    shapes = ", ".join(
        f'"{name}": ' + ("(content, artifact)" if isinstance(item.body.wrap_result(item.value), tuple) else "...")
        for name, item in by_name.items()
    )
    return (
        f"The agent could not use {placeholders[0].value!r}, the placeholder result of the stubbed {names} "
        f"({failure}). Give it a result of the right shape: Suite(stubs={{{shapes}}})."
    )


def _empty_value(body: Tool) -> Any:
    declared = body.result_type
    if isinstance(declared, str):
        declared = {kind.__name__: kind for kind in _EMPTY_VALUES}.get(declared.partition("[")[0])
    # Each text is an object of its own, which tells it from another tool's.
    return _EMPTY_VALUES.get(get_origin(declared) or declared, lambda: "".join(list(DONE)))()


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
