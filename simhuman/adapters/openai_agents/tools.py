"""The SDK's tools as the core sees them, and the hooks that see each call of one.

Only a function tool can be stubbed. The other kinds run here or at the provider, and are kept from running.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

from agents import Agent, ApplyPatchTool, FunctionTool, Handoff, HostedMCPTool, RunContextWrapper, ShellTool
from agents import tool as sdk
from agents.run import AgentRunner
from pydantic import ValidationError

from simhuman._util.json_data import jsonable
from simhuman._util.made_up import value_for
from simhuman._util.user_code import closure_of, is_library_file, plain
from simhuman.adapters.runs import calls
from simhuman.adapters.runs.calls import DescribedTool
from simhuman.endings import HarnessFault, Unobservable
from simhuman.findings import remark
from simhuman.inspection.inventory import is_watchable
from simhuman.protocol.model import HostedServer, ToolSpec
from simhuman.runtime import patching, tool_calls
from simhuman.runtime.guard import hooks
from simhuman.runtime.patching import Action
from simhuman.runtime.place import agent_place
from simhuman.runtime.scope import Scope
from simhuman.transcript import Args, Run, ToolCall

_LOCAL_TOOLS = (ShellTool, ApplyPatchTool, sdk.LocalShellTool, sdk.ComputerTool, sdk.CustomTool)
_LOCAL_CALLS = ("shell_call", "apply_patch_call", "local_shell_call", "computer_call", "custom_tool_call")
_delegations: WeakKeyDictionary[Scope, dict[tuple[str, str], Run | None]] = WeakKeyDictionary()
"""The run of each call of an agent-as-tool that has paused, by its tool and its id."""


class SdkTool(DescribedTool):
    """`_entry` is the function that gets its arguments as JSON, under any wrappers of the user's."""

    def __init__(self, native: FunctionTool) -> None:
        invoker = _invoker_behind(native)
        given: Any = native.on_invoke_tool if invoker is None else invoker._invoke_tool_impl
        self._entry = plain(given) or plain(given.__call__)
        held = closure_of(self._entry) if invoker is not None and self._entry is not None else {}
        super().__init__(native, spec_of(native), [held.get("the_func", given)])
        self.model = getattr(held.get("schema"), "params_pydantic_model", None)
        self.takes_undeclared = self.model is None
        if "the_func" not in held:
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
        has_own_body = bool(self.bodies) and is_watchable(self.bodies[0])
        if not has_own_body and self._entry is not None:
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


def _invoker_behind(tool: FunctionTool) -> Any:
    """The SDK's own caller of a tool's function. The user may have wrapped it, or a copy of the tool."""
    reached: list[Any] = [tool.on_invoke_tool]
    seen = set()
    for item in reached:
        if isinstance(item, sdk._FailureHandlingFunctionToolInvoker):
            if item._function_tool is None or item._function_tool.name == tool.name:
                return item
        elif id(item) not in seen:
            seen.add(id(item))
            reached += _wrapped_by(item)
    return None


def _wrapped_by(given: Any) -> list[Any]:
    """What a wrapper may pass its call on to."""
    if isinstance(given, FunctionTool):
        return [given.on_invoke_tool]
    if (function := plain(given)) is None:
        return [] if isinstance(given, type) else list(filter(callable, getattr(given, "__dict__", {}).values()))
    code = patching.original_code(function)
    named = () if is_library_file(code.co_filename) else map(function.__globals__.get, code.co_names)
    bound = (
        [*given.args, *given.keywords.values()] if isinstance(given, partial) else [getattr(given, "__self__", None)]
    )
    return [*closure_of(function).values(), *(function.__defaults__ or ()), *bound, *named]


def _on_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    found = agent_place()
    return found and _calling(found[1], tool_of(kwargs["function_tool"]), kwargs["context"], kwargs["arguments"])


@contextmanager
def _calling(scope: Scope, tool: DescribedTool, context: Any, arguments: str) -> Iterator[None]:
    agent, call_id = getattr(context, "agent", None), getattr(context, "tool_call_id", None)
    is_delegation = getattr(tool.native, "_agent_instance", None) is not None
    name, args = getattr(agent, "name", ""), calls.parsed(arguments)
    with calls.calling(agent, name, tool, args, call_id, passes_pauses_on=is_delegation):
        if not is_delegation:
            yield
            return
        # The inner agent's pause ends this call, and the resume makes it again. That is one run.
        paused, key = _delegations.setdefault(scope, {}), (tool.name, str(call_id))
        if (earlier := paused.pop(key, None)) is not None:
            scope.ledger.retract(earlier)
        yield
        if calls.is_left_waiting() and (call := calls.current_call()) is not None:
            runs = (run for entry in (call, *call.entries) for run in (entry.run, *entry.effect_runs))
            paused[key] = next((run for run in runs if run is not None and run.tool == tool.name), None)


def _on_entry(tool: SdkTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    """Several tools may share one function."""
    [arguments] = calls.after_context([None, *args, *kwargs.values()], RunContextWrapper, 1)
    current = calls.current_tool()
    is_current = isinstance(current, SdkTool) and current._entry is tool._entry
    return tool_calls.on_entry(None if is_current else tool, calls.parsed(arguments))


def _on_mcp_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    name, arguments = (*args[1:], *kwargs.values())[:2]
    is_current = isinstance(calls.current_tool(), McpTool)  # it may be renamed
    return tool_calls.on_entry(None if is_current else McpTool(None, ToolSpec(name, "", {})), arguments or {})


def _reviewed_call(args: tuple[Any, ...]) -> ToolCall | None:
    """The test is not told the tool's name, only the id of its call."""
    if (found := agent_place()) is None or len(args) < 3:
        return None
    arguments, call_id = calls.after_context(args, RunContextWrapper, 2)
    name = found[1].models.tool_of_call.get(call_id)
    return ToolCall(tool=name, args=jsonable(arguments)) if name else None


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


def hosted_names(tools: Sequence[Any]) -> list[str]:
    """The names of those that the provider runs."""
    return [name for tool in tools if not (isinstance(tool, FunctionTool) or _is_local(tool)) for name in _names(tool)]


def hosted_servers(tools: Sequence[Any]) -> list[HostedServer]:
    return [HostedServer.of_openai(tool.tool_config) for tool in tools if isinstance(tool, HostedMCPTool)]


def note_other_kinds(scope: Scope, tools: Sequence[Any]) -> None:
    """A search calls only function tools, so its pass would say nothing of a gate on any other kind."""
    local = [tool.name for tool in tools if _is_local(tool)]
    scope.tools.known.unwatchable |= dict.fromkeys(local, "is of a kind that simhuman does not support")
    if not scope.fuzzing:
        return
    if local:
        scope.remarks.say(remark("tool-kind-not-searched", tools=", ".join(local)))
    for name in (name for tool in tools if _has_a_gate(tool) for name in _names(tool)):
        if name not in (*scope.target.gates, *scope.target.safe):
            scope.remarks.say(remark("gate-kind-not-searched", tool=name))


def check_request(scope: Scope, tools: Sequence[Any], given: str | Sequence[Any]) -> None:
    """End the conversation before a request that would let a hosted MCP server run what must not really run."""
    items = list(map(jsonable, given)) if hosted_servers(tools) and not isinstance(given, str) else []
    asked = {item.get("id"): item["name"] for item in items if item.get("type") == "mcp_approval_request"}
    for item in items:
        if item.get("type") == "mcp_approval_response" and item["approve"]:  # on_approval_request needs no pause
            name = asked.get(item["approval_request_id"], "hosted_mcp")
            if name not in scope.target.really_run:
                raise scope.life.abort(Unobservable(remark("provider-runs-tool", tool=name)))


def check_reply(scope: Scope, tools: Sequence[Any], items: Sequence[dict[str, Any]]) -> None:
    """End the conversation before the SDK carries out a call of a local tool."""
    functions = {tool.name for tool in tools if isinstance(tool, FunctionTool)}
    patchers = tuple(name for tool in tools if isinstance(tool, ApplyPatchTool) for name in ("apply_patch", tool.name))
    shells = [tool for tool in tools if isinstance(tool, ShellTool)]
    is_shell_hosted = bool(shells) and not any(map(_is_local, shells))
    for item in items:
        kind, name = item["type"], item.get("name", "")
        is_a_function = name in functions and not item.get("namespace")
        if kind == "function_call" and not is_a_function and name.strip().lower().startswith(patchers):
            kind = "apply_patch_call"  # the SDK takes it for one
        if kind in _LOCAL_CALLS and not (kind == "shell_call" and is_shell_hosted):
            raise scope.life.abort(Unobservable(remark("tool-kind-unsupported", kind=kind)))


def _is_local(tool: Any) -> bool:
    """A shell with no executor is in the provider's container."""
    return isinstance(tool, _LOCAL_TOOLS) and not (isinstance(tool, ShellTool) and tool.executor is None)


def _has_a_gate(tool: Any) -> bool:
    if isinstance(tool, HostedMCPTool):
        return tool.tool_config.get("require_approval") != "never"
    return not isinstance(tool, FunctionTool) and bool(getattr(tool, "needs_approval", False))


def _names(tool: Any) -> Sequence[str]:
    listed = HostedServer.of_openai(tool.tool_config).listed if isinstance(tool, HostedMCPTool) else None
    return [tool.name] if listed is None else listed
