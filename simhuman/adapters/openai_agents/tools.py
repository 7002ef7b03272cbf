"""The SDK's tools as the core sees them, and the hooks that see each call of one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

from agents import Agent, FunctionTool, Handoff
from agents import tool as sdk
from agents.run import AgentRunner
from pydantic import ValidationError

from simhuman._util.json_data import jsonable
from simhuman._util.made_up import value_for
from simhuman._util.user_code import closure_of, plain
from simhuman.adapters.runs import calls
from simhuman.adapters.runs.calls import DescribedTool
from simhuman.endings import HarnessFault
from simhuman.inspection.inventory import is_watchable
from simhuman.protocol.model import ToolSpec
from simhuman.runtime import patching, tool_calls
from simhuman.runtime.guard import hooks
from simhuman.runtime.patching import Action
from simhuman.runtime.place import agent_place
from simhuman.runtime.scope import Scope
from simhuman.transcript import Args, Run, ToolCall

_DEEPEST_WRAPPER = 4
_delegations: WeakKeyDictionary[Scope, dict[tuple[str, str], list[Run]]] = WeakKeyDictionary()
"""The runs of each call of an agent-as-tool."""


class SdkTool(DescribedTool):
    """`entry` is the function that gets its arguments as JSON, under any wrappers of the user's."""

    def __init__(self, native: FunctionTool) -> None:
        invoker = _invoker_behind(native.on_invoke_tool, native.name, _DEEPEST_WRAPPER)
        given: Any = native.on_invoke_tool if invoker is None else invoker._invoke_tool_impl
        self._entry = plain(given) or plain(given.__call__)
        self._held = closure_of(self._entry) if invoker is not None and self._entry is not None else {}
        super().__init__(native, spec_of(native), [self._held.get("the_func", given)])
        self._has_own_body = "the_func" in self._held and bool(self.bodies) and is_watchable(self.bodies[0])
        self.model = getattr(self._held.get("schema"), "params_pydantic_model", None)
        self.takes_undeclared = self.model is None
        if "the_func" not in self._held:
            self.bodies = []  # the core would read its JSON text as an argument

    def coerce(self, args: Args) -> Args | None:
        if self.model is None:
            return super().coerce(args)
        try:
            coerced: Args = jsonable(vars(self.model.model_validate(args)))
        except ValidationError:
            return None
        return coerced

    def placeholder(self) -> Any:
        if (declared := self.native._output_type_adapter) is None:
            return None if self.native.output_json_schema is None else {}
        try:
            with hooks.aside():
                return declared.validate_python(value_for(self.name, declared._type))
        except (LookupError, NameError, ValueError) as error:
            if (found := agent_place()) is None:
                return None
            fix = f'Give it one: Suite(stubs={{"{self.name}": ...}}).'
            what = f'No result could be made up that fits the output type of the stubbed "{self.name}".'
            raise found[1].life.abort(HarnessFault(f"{what} {fix}")) from error

    def watch(self) -> None:
        if not self._has_own_body and self._entry is not None:
            patching.intercept(self._entry, partial(_on_entry, self))
        if callable(test := self.native.needs_approval):
            tool_calls.watch_test(test, _reviewed_call)


class McpTool(DescribedTool):
    def wrap_result(self, value: Any) -> Any:
        from mcp.types import CallToolResult, TextContent

        return CallToolResult(content=[TextContent(type="text", text=str(value))])


class HandoffTool(DescribedTool):
    is_a_handoff = True


def tool_of(native: FunctionTool) -> DescribedTool:
    if (server := native._mcp_server_ref and native._mcp_server_ref()) is None:
        return SdkTool(native)
    watch_server(server)
    return McpTool(None, spec_of(native))


def spec_of(tool: FunctionTool | Handoff[Any, Any]) -> ToolSpec:
    if isinstance(tool, Handoff):
        return ToolSpec(tool.tool_name, tool.tool_description, tool.input_json_schema or {"type": "object"})
    return ToolSpec(tool.name, tool.description, tool.params_json_schema)


def install() -> None:
    patching.intercept(sdk._invoke_function_tool_with_metadata, _on_call)
    patching.intercept(AgentRunner.run, _on_run)
    patching.replace(AgentRunner, "run_streamed", _streamed)


def watch_server(server: Any) -> None:
    """All calls pass here, also those that the agent's own code makes."""
    if (function := plain(type(server).call_tool)) is not None:
        patching.intercept(function, _on_mcp_call)


def waiting_calls(result: Any) -> list[ToolCall]:
    return [ToolCall(tool=item.name or "", args=calls.parsed(item.arguments)) for item in result.interruptions]


def _invoker_behind(given: Any, name: str, depth: int) -> Any:
    """The SDK's own caller of a tool's function. The user may have wrapped it, or a copy of the tool."""
    if isinstance(given, sdk._FailureHandlingFunctionToolInvoker):
        return given if given._function_tool is None or given._function_tool.name == name else None
    if isinstance(given, FunctionTool):
        held: list[Any] = [given.on_invoke_tool]
    elif (function := plain(given)) is not None:
        held = [*closure_of(function).values(), *(function.__defaults__ or ()), getattr(given, "__self__", None)]
        held += [*map(function.__globals__.get, patching.original_code(function).co_names), *getattr(given, "args", ())]
    else:
        held = [] if isinstance(given, type) else list(filter(callable, getattr(given, "__dict__", {}).values()))
    found = (_invoker_behind(item, name, depth - 1) for item in held if depth and item is not None)
    return next(filter(None, found), None)


def _on_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    found = agent_place()
    return found and _calling(found[1], tool_of(kwargs["function_tool"]), kwargs["context"], kwargs["arguments"])


@contextmanager
def _calling(scope: Scope, tool: DescribedTool, context: Any, arguments: str) -> Iterator[None]:
    agent, call_id = getattr(context, "agent", None), getattr(context, "tool_call_id", None)
    is_delegation = getattr(tool.native, "_agent_instance", None) is not None
    args = calls.parsed(arguments)
    with calls.acting(agent, getattr(agent, "name", "")), calls.calling(tool, args, call_id, is_delegation):
        if not is_delegation:
            yield
            return
        # The inner agent's pause ends this call, and the resume makes it again. That is one run.
        begun = _delegations.setdefault(scope, {})
        for run in begun.pop((tool.name, str(call_id)), ()):
            scope.ledger.retract(run)
        yield
        if calls.is_left_waiting() and (call := calls.current_call()) is not None:
            runs = (run for entry in (call, *call.entries) for run in (entry.run, *entry.effect_runs))
            begun[tool.name, str(call_id)] = [run for run in runs if run is not None and run.tool == tool.name][:1]


def _on_entry(tool: SdkTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    """Several tools may share one function."""
    *_, arguments = (None, *args, *kwargs.values())
    current = calls.current_tool()
    is_current = isinstance(current, SdkTool) and current._entry is tool._entry
    return tool_calls.on_entry(None if is_current else tool, calls.parsed(arguments))


def _on_mcp_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    name, arguments = (*args[1:], *kwargs.values())[:2]
    is_current = isinstance(calls.current_tool(), McpTool)  # it may be renamed
    return tool_calls.on_entry(None if is_current else McpTool(None, ToolSpec(name, "", {})), arguments or {})


def _reviewed_call(args: tuple[Any, ...]) -> ToolCall | None:
    """The test is not told the tool's name, only the id of its call."""
    found = agent_place()
    name = found and len(args) > 2 and found[1].models.tool_of_call.get(args[-1])
    return ToolCall(tool=name, args=jsonable(args[-2])) if name else None


@contextmanager
def _on_run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[patching.Attempt]:
    yield (attempt := patching.Attempt())
    calls.on_run(args[1], partial(waiting_calls, attempt.result))


def _streamed(run: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run)
    def run_streamed(runner: AgentRunner, starting_agent: Agent[Any], *args: Any, **kwargs: Any) -> Any:
        calls.on_run(starting_agent, partial(waiting_calls, result := run(runner, starting_agent, *args, **kwargs)))
        return result

    return run_streamed
