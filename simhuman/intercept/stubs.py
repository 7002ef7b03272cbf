"""What a stubbed tool or effect returns."""

import copy
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_origin

from simhuman._util.json_data import jsonable
from simhuman.intercept.guard import hooks
from simhuman.intercept.patching import Instead
from simhuman.intercept.scope import Scope
from simhuman.protocol.endings import HarnessFault
from simhuman.protocol.tool import Tool
from simhuman.spec.target import bind_arguments
from simhuman.spec.world import NO_WORLD, lack_of_world, takes_world
from simhuman.transcript import Args, Run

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
