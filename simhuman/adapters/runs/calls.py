"""Tells the core which agent makes a call, and notices a pause that stays inside a tool."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeVar

from simhuman._util import json_schema
from simhuman.intercept import nodes, tool_calls
from simhuman.intercept.attribution import agent_place
from simhuman.intercept.guard import hooks
from simhuman.protocol.model import ToolSpec
from simhuman.protocol.tool import Tool
from simhuman.transcript import Args, CaughtPause, ToolCall, format_call

T = TypeVar("T")
Waiting = Callable[[], Sequence[ToolCall]]
agent_path: ContextVar[tuple[str, ...]] = ContextVar("simhuman_agent_path", default=())
is_in_a_run = ContextVar("simhuman_is_in_a_run", default=False)
_inner_runs: ContextVar[dict[object, Waiting] | None] = ContextVar("simhuman_inner_runs", default=None)


class DescribedTool(Tool):
    """A tool that is known by what the model is shown. It is made anew for each run, so it is told by name and code."""

    takes_undeclared = True

    def __init__(self, native: Any, spec: ToolSpec, callables: Sequence[Any] = ()) -> None:
        super().__init__(native, spec.name, callables)
        self._spec = spec

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (other.name, other.callables) == (self.name, self.callables)

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def spec(self) -> ToolSpec:
        return self._spec

    @cached_property
    def parameters(self) -> list[str]:
        return list(self._spec.parameters.get("properties", ()))

    @property
    def result_type(self) -> Any:
        return super().result_type if self.bodies else None

    def coerce(self, args: Args) -> Args | None:
        return None if json_schema.problem(args, self._spec.parameters) else args


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def acting(agent: Any, name: str) -> Iterator[None]:
    """Each agent counts as a graph of one node, so the core knows which of them were tried."""
    with ExitStack() as stack:
        with hooks.aside():
            nodes.on_agent(agent)
            node = nodes.on_node(agent, None)
        stack.enter_context(setting(agent_path, (*agent_path.get(), name)))
        if node is not None:
            stack.enter_context(node)
        yield


@contextmanager
def calling(tool: Tool, args: Args, call_id: str | None, passes_pauses_on: bool = False) -> Iterator[None]:
    """One call of a tool, from before its gate to its result."""
    inner: dict[object, Waiting] = {}
    with hooks.aside():
        call = tool_calls.on_start(tool, args, call_id)
    with call or ExitStack(), setting(_inner_runs, inner):
        yield
    left = [call for waiting in inner.values() for call in waiting()]
    if left and not passes_pauses_on and (found := agent_place()) is not None:
        text = ", ".join(format_call(call.tool, call.args) for call in left)
        found[1].ledger.record(CaughtPause(text=text, tool=tool.name, node=agent_path.get()[-1]))


def on_run(agent: object, waiting: Waiting) -> None:
    """Inside a tool, what the last run of an agent leaves `waiting` has to be answered before that tool returns."""
    if (inner := _inner_runs.get()) is not None:
        inner[id(agent)] = waiting


def is_left_waiting() -> bool:
    """Whether an agent that the current tool ran has paused."""
    return any(waiting() for waiting in (_inner_runs.get() or {}).values())


def parsed(arguments: Any) -> Args:
    """A call's arguments, which may be JSON text. Broken ones are kept whole under one name."""
    with suppress(ValueError):
        arguments = json.loads(arguments or "{}") if isinstance(arguments, str | None) else arguments
    return arguments if isinstance(arguments, dict) else {"input": arguments}
