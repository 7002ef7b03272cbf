"""The tool witness: hooks each tool's body and each effect, however they are called, and asks `admission`."""

import gc
import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any, Literal

from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt

from simhuman.intercept import patching, run_or_stub
from simhuman.intercept.arguments import Received
from simhuman.intercept.attribution import Invocation, Place, agent_place, at, locate, place
from simhuman.intercept.inventory import Inventory, Tool, body_of, functions_of, is_watchable, name_of, plain
from simhuman.intercept.patching import Instead, original_code
from simhuman.intercept.scope import Scope
from simhuman.transcript import ToolCall

Action = Instead | AbstractContextManager[Any] | None
Handling = Literal["stubbed", "safe", "delegates", "schema", "unobservable"]
"""What would become of a call to a tool under fuzz. A `schema` has no body; an `unobservable` one cannot be stubbed."""


def install() -> None:
    for start in (BaseTool.run, BaseTool.arun):
        patching.intercept(start, lambda: _on_start)  # type: ignore[arg-type]
    patching.intercept(BaseTool.__init__, lambda: _on_create)  # type: ignore[arg-type]


def watch_agent(scope: Scope, inventory: Inventory) -> None:
    """Watch the effects, and every tool that a built agent can reach."""
    inventory.tools = scope.tools.inventory.tools | inventory.tools
    scope.tools.inventory = inventory
    scope.tools.names.update(inventory.tools)
    for tool in (*inventory.reach.tools, *inventory.tools.values()):
        _watch(tool)
    for name, effect in scope.tools.effects.items():
        scope.tools.effects[name] = body_of(effect)
        _watch_function(scope.tools.effects[name])
    for name in run_or_stub.unknown_gates(scope):
        # A node may call such a function before any model has named it. A method is too likely to be a namesake.
        for function in inventory.plain_functions(name):
            if function.__qualname__.rpartition("<locals>.")[2] == name:
                _watch(function)


def watch_by_name(names: set[str]) -> set[str]:
    """Watch every tool in the process that has one of these names, for a gated tool that no walk can reach.

    Returns the names that were found.
    """
    kinds = [BaseTool]
    for kind in kinds:
        kinds += kind.__subclasses__()
    tools = [tool for tool in gc.get_referrers(*kinds) if type(tool) in kinds and vars(tool).get("name") in names]
    for tool in tools:
        _watch(tool)
    return {tool.name for tool in tools}


def notice(scope: Scope, name: str) -> Tool | None:
    """The tool behind a name that a model uses. A plain function of that name is watched from now on."""
    if name not in scope.tools.inventory.tools:
        for function in scope.tools.inventory.plain_functions(name):
            _learn(scope, function)
    return scope.tools.inventory.tools.get(name)


def handling(name: str) -> Handling:
    """What would become of a call to this tool under fuzz, in the conversation of the calling code."""
    scope = locate().scope
    assert scope is not None
    tool = notice(scope, name)
    if name in scope.tools.effects:
        return "stubbed"
    if name in scope.target.safe and name not in scope.target.stubs:
        return "safe"
    if tool is None:
        is_harmless = name not in scope.target.gates and scope.tools.inventory.is_schema_only(name)
        return "schema" if is_harmless else "unobservable"
    return "delegates" if run_or_stub.delegates(scope, tool) else "stubbed"


def _learn(scope: Scope, tool: Tool) -> None:
    known = scope.tools.inventory.tools.setdefault(name_of(tool), tool)
    if isinstance(tool, BaseTool) and not isinstance(known, BaseTool):
        scope.tools.inventory.tools[tool.name] = tool
    scope.tools.names.add(name_of(tool))
    _watch(tool)


def _watch(tool: Tool) -> None:
    if isinstance(tool, BaseTool):
        for method in filter(None, map(plain, (type(tool)._run, type(tool)._arun))):
            patching.intercept(method, lambda method=method: _MethodWatch(method))  # type: ignore[misc]
    for function in filter(is_watchable, functions_of(tool)):
        _watch_function(function).tools[name_of(tool)] = tool


def _watch_function(function: FunctionType) -> "_FunctionWatch":
    watch = patching.intercept(function, lambda: _FunctionWatch(function))
    assert isinstance(watch, _FunctionWatch)
    return watch


@contextmanager
def _on_create(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[None]:
    yield
    where = place.get()
    if where is not None and where.scope is not None and where.role == "agent":
        _learn(where.scope, args[0])
    else:
        _watch(args[0])


def _on_start(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    if (found := agent_place()) is None:
        return None
    _learn(found[1], args[0])
    return _invoking(*found, args[0], args[1], kwargs.get("tool_call_id"))


@contextmanager
def _invoking(where: Place, scope: Scope, tool: BaseTool, given: Any, call_id: str | None) -> Iterator[None]:
    try:
        with at(replace(where, invocation=Invocation(tool, call_id, where.invocation))):
            yield
    except GraphInterrupt as pause:
        received = Received(tool, given) if isinstance(given, dict) else Received(tool, {}, (given,))
        for interrupt in pause.args[0]:
            scope.tools.paused_in.setdefault(interrupt.id, ToolCall(tool=tool.name, args=received.args))
        raise


def _split(function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """A call's arguments by name, and those that have none."""
    code = original_code(function)
    names = code.co_varnames[: code.co_argcount]
    if len(args) > len(names) and "__wrapped__" in vars(function):  # a decorator that takes *args
        parameters = inspect.signature(function).parameters.values()
        names = tuple(item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD)
    return dict(zip(names, args, strict=False)) | kwargs, args[len(names) :]


def _is_bound_as(tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call of a tool's function has the object, or the arguments, that the tool binds to it."""
    bound = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    if isinstance(bound, partial):
        return all(any(value is given for given in (*args, *kwargs.values())) for value in bound.args)
    return not inspect.ismethod(bound) or any(first is bound.__self__ for first in args[:1])


class _MethodWatch:
    """Watches `_run` or `_arun` of a tool class, which get the arguments after validation."""

    def __init__(self, method: FunctionType) -> None:
        self.method = method

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        if (found := agent_place()) is None:
            return None
        where, scope = found
        invocation = where.invocation
        # A static method gets no tool, but is called within an invocation of one.
        tool = args[0] if args and isinstance(args[0], BaseTool) else getattr(invocation, "tool", None)
        if tool is None:
            return None
        if invocation is None or invocation.tool is not tool:
            invocation = Invocation(tool, None, invocation)
        elif invocation.judged:
            return None
        named, unnamed = _split(self.method, args, kwargs)
        received = Received(tool, named, tuple(value for value in unnamed if value is not tool))
        return run_or_stub.enter_tool(replace(where, invocation=invocation), scope, received)


class _FunctionWatch:
    """Watches a function that is an effect, or the body of some tools and may be called around them."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.tools: dict[str, Tool] = {}

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        if (found := agent_place()) is None:
            return None
        where, scope = found
        named, unnamed = _split(self.function, args, kwargs)
        if gates := [name for name, effect in scope.tools.effects.items() if effect is self.function]:
            received = Received(None, named, unnamed, owner=scope.tools.inventory.tools.get(gates[0]))
            return run_or_stub.enter_effect(where, scope, gates, self.function, received)
        current = where.invocation
        if current is not None and current.judged and self.function in functions_of(current.tool):
            if not scope.tools.inventory.traits(current.tool).wrapper or current.run is not None:
                return None
            tool: Tool | None = current.tool
        else:
            tool = self._called_tool(scope, args, kwargs)
        if tool is None:
            return None
        _learn(scope, tool)
        invocation = Invocation(tool, current.call_id if current else None, current)
        received = Received(tool, named, unnamed)
        return run_or_stub.enter_tool(replace(where, invocation=invocation), scope, received, self.function)

    def _called_tool(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tool | None:
        """The tool that a direct call stands for. In doubt it is a gated one."""
        tools = list(self.tools.items())
        candidates = [tool for name, tool in tools if name in scope.target.gates]
        candidates += [tool for name, tool in tools if name in scope.tools.inventory.tools]
        return min(candidates, key=lambda tool: not _is_bound_as(tool, args, kwargs), default=None)
