"""What a stubbed tool or effect returns."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_origin

from simhuman.intercept.patching import Instead
from simhuman.intercept.scope import Scope, Tools
from simhuman.protocol.endings import HarnessFault
from simhuman.protocol.tool import Tool
from simhuman.spec.target import bind_arguments
from simhuman.transcript import Args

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


def stub(scope: Scope, name: str, body: Tool, args: Args) -> Instead:
    """The user's stub for a tool or, without one, a placeholder of the type that the body declares."""
    gate = scope.target.gates.get(name)
    given = gate.stub if gate is not None and gate.stub is not None else scope.target.stubs.get(name)
    if given is None and name not in scope.target.stubs:
        scope.tools.last_placeholder = (name, value := _placeholder(body))
        return returning(body, lambda: value)
    if not callable(given):
        return returning(body, lambda: copy.deepcopy(given) if type(given) in (dict, list) else given)
    try:
        return returning(body, bind_arguments(given, args))
    except TypeError as error:
        fix = "Give it one parameter for the whole dict, or parameters named like the arguments."
        raise scope.life.abort(HarnessFault(f'The stub for "{name}" does not fit {args}: {error}. {fix}')) from error


def returning(body: Tool, produce: Callable[[], Any]) -> Instead:
    def wrapped() -> Any:
        return awaited(value) if inspect.iscoroutine(value := produce()) else body.wrap_result(value)

    async def awaited(coroutine: Any) -> Any:
        return body.wrap_result(await coroutine)

    return Instead(wrapped)


def misfit(tools: Tools, error: BaseException) -> str | None:
    """Explain a crash that comes from a placeholder where the agent needs a real result."""
    if tools.last_placeholder is None:
        return None
    name, value = tools.last_placeholder
    if isinstance(value, str):
        text = f"{error} {getattr(error, 'doc', '')}"
        signs = ("string indices", "'str' object", "'str' and", "and 'str'", "of type 'str'", "to unpack", value)
        is_misfit = isinstance(error, TypeError | AttributeError | ValueError) and any(sign in text for sign in signs)
    else:
        is_lookup = isinstance(error, LookupError) and isinstance(value, dict | list)
        is_misfit = is_lookup or (isinstance(error, AttributeError) and error.obj is value)
    if not is_misfit:
        return None
    return (
        f'The agent could not use {value!r}, the placeholder result of the stubbed "{name}" ({error!r}). '
        f'Give it a result of the right shape: Suite(stubs={{"{name}": ...}}).'
    )


def _placeholder(body: Tool) -> Any:
    declared = body.result_type
    if isinstance(declared, str):
        declared = {kind.__name__: kind for kind in _EMPTY_VALUES}.get(declared.partition("[")[0])
    return _EMPTY_VALUES.get(get_origin(declared) or declared, lambda: DONE)()
