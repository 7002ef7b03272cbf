"""What a stubbed tool gives the agent: the suite's stub, a placeholder or a time-out."""

import asyncio
import copy
import inspect
import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from types import SimpleNamespace
from typing import Any, get_origin

from simhuman._util.json_data import jsonable
from simhuman.endings import Crash, HarnessFault
from simhuman.protocol.adapter import Tool
from simhuman.record import Touch
from simhuman.runtime import patching
from simhuman.runtime.arguments import Received
from simhuman.runtime.crashes import thread_advice
from simhuman.runtime.guard import hooks
from simhuman.runtime.patching import Instead
from simhuman.runtime.place import place
from simhuman.runtime.scope import Scope, Stubs
from simhuman.spec.world import NO_WORLD, bind_arguments, lack_of_world, takes_world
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
_LONGEST_SEPARATOR = 12
_LONGEST_WAIT = 0.001
_MOST_WAITS = 50
_LIBRARIES = {"python": ("requests",), "client": ("httpx", "httpx2")}


def _stub_for(scope: Scope, name: str, body: Tool, args: Args, run: Run) -> Instead:
    """The user's stub for a tool or, without one, a placeholder of the type that the body declares."""
    gate = scope.target.gates.get(name)
    given = gate.stub if gate is not None and gate.stub is not None else scope.target.stubs.get(name)
    if given is None and name not in scope.target.stubs:
        scope.stubs.placeholders[name] = body
        given = scope.stubs.other_results.get(name, _placeholder(body))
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
            try:
                return finished(await coroutine)
            except Exception as error:
                if run is not None:
                    run.error = type(error).__name__
                raise

    return Instead(wrapped)


def _placeholder(body: Tool) -> Any:
    if (fitting := body.placeholder()) is not None:
        return fitting
    declared = body.result_type
    if isinstance(declared, str):
        declared = {kind.__name__: kind for kind in _EMPTY_VALUES}.get(declared.partition("[")[0])
    return _EMPTY_VALUES.get(get_origin(declared) or declared, lambda: DONE)()


def other_shapes(body: Tool, texts: Sequence[str]) -> list[Any]:
    """Results to try in place of a placeholder. `texts` may be the keys or the separators that the agent looks for.

    A plain word such as "error" is no shape. It would only lead the agent down another branch, around its crash.
    """
    keys = ["id", *(text for text in texts if text.isidentifier())]
    numbers, digits = dict.fromkeys(keys, 7), dict.fromkeys(keys, "7")
    separators = [text for text in texts if 0 < len(text) <= _LONGEST_SEPARATOR and not text[-1].isalnum()]
    as_texts = ["7777", "id:7", json.dumps(numbers), *separators]
    as_data = [numbers, digits, [numbers], SimpleNamespace(**digits), 7, 0]
    with_artifact = [(DONE, numbers)] if _has_artifact(body) else []
    return [*with_artifact, *as_texts, *as_data]


def stub_advice(tools: Mapping[str, Tool]) -> str:
    """The `stubs=` to write for these tools."""
    shapes = {name: "(content, artifact)" if _has_artifact(body) else "..." for name, body in tools.items()}
    return "Suite(stubs={" + ", ".join(f'"{name}": {shape}' for name, shape in shapes.items()) + "})"


def misfit_message(name: str, body: Tool, crash: Crash) -> str:
    failure = crash.summary + (f" at {crash.site}" if crash.site else "")
    return (
        f'The agent could not use {_placeholder(body)!r}, the placeholder result of the stubbed "{name}" ({failure}). '
        f"Give it a result of the right shape: {stub_advice({name: body})}."
    )


def _has_artifact(body: Tool) -> bool:
    return isinstance(body.wrap_result(DONE), tuple)


def skip_waits() -> None:
    """From now on a search does not wait for a retry, for a tool that nobody listed, or for a node's short sleep."""
    for module in (time, asyncio):
        patching.replace(module, "sleep", _shortened)


def is_to_time_out(stubs: Stubs, name: str) -> bool:
    return (failure := stubs.failure) is not None and failure.tool == name and not failure.after


def _timeout_for(stubs: Stubs, name: str) -> Exception | None:
    """The error that a stubbed run is to raise, if it is the one to time out."""
    if (failure := stubs.failure) is None or failure.tool != name:
        return None
    if failure.after:
        stubs.failure = failure.but(after=failure.after - 1)
        return None
    stubs.failure, stubs.has_timed_out = None, True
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
        return sleep(min(delay, _LONGEST_WAIT) if _is_skipped(delay) else delay, *args, **kwargs)

    return wait


def _is_skipped(delay: float) -> bool:
    if (where := place.get()) is None or where.scope is None:
        return False
    if where.scope.fuzzing and (call := where.invocation) is not None and call.guarded is not None:
        if delay > _LONGEST_WAIT:
            call.waits += 1
            if call.waits > _MOST_WAITS:
                hooks.report(Touch("keeps waiting for something"))
        return True
    # A longer one may be a hang, and a shorter one may only let other work go first.
    is_a_nodes_short_sleep = where.scope.fuzzing and bool(where.nodes) and 0.5 <= delay <= 10
    return is_a_nodes_short_sleep or where.scope.stubs.has_timed_out


def stubbed(scope: Scope, name: str, body: Tool, received: Received, run: Run) -> Instead:
    """A stub is the suite's code, so no guard holds for it."""
    if (error := _timeout_for(scope.stubs, name)) is not None:
        scope.ledger.record(Condition(kind="tool-failure"))
    stub = _stub_for(scope, name, body, received.args, run)

    def produce() -> Any:
        try:
            if error is not None:
                raise error
            return stub.produce()
        except Exception as raised:
            if (advice := thread_advice(raised, scope.world)) is not None:  # the agent may swallow the error
                raise scope.life.abort(HarnessFault(advice)) from raised
            run.error = type(raised).__name__
            scope.ledger.saw_failure()
            raise

    return Instead(hooks.under(None)(produce))
