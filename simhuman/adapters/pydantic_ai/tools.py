"""Pydantic AI's tools as the core sees them, and the hooks that see each call of one."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any

from pydantic import BaseModel
from pydantic_ai import Agent, ApprovalRequired, CallDeferred, DeferredToolRequests, RunContext, toolsets
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.tools import ToolDefinition

from simhuman._util.json_data import jsonable
from simhuman._util.user_code import is_framework, plain
from simhuman.adapters.runs import calls
from simhuman.adapters.runs.calls import DescribedTool
from simhuman.endings import Unobservable
from simhuman.findings import remark
from simhuman.protocol.model import ToolSpec
from simhuman.runtime import patching, tool_calls
from simhuman.runtime.guard import hooks
from simhuman.runtime.patching import Action
from simhuman.runtime.pauses import on_raise
from simhuman.runtime.place import agent_place
from simhuman.runtime.run_records import unknown_gates
from simhuman.transcript import Args, ToolCall

IDS, ORIGINAL = "simhuman_call_ids", "simhuman_original"
SEARCHES, LOADS = "tool-search", "capability-load"
running: ContextVar[Any] = ContextVar("simhuman_running_agent", default=None)


@dataclass(eq=False)
class NamedFunction:
    """A function tool under the name that the model sees, which its toolsets may have changed."""

    spec: ToolSpec
    schema: FunctionSchema
    needs_approval: bool = False


class FunctionTool(DescribedTool):
    def __init__(self, native: NamedFunction) -> None:
        function = native.schema.function
        super().__init__(native, native.spec, [function if plain(function) else function.__call__])  # type: ignore[operator]
        self.schema, self.takes_undeclared = native.schema, bool(native.spec.parameters.get("additionalProperties"))

    @cached_property
    def model(self) -> type[BaseModel] | None:
        hint = self.bodies[-1].__annotations__.get(self.schema.single_arg_name or "") if self.bodies else None
        return hint if isinstance(hint, type) and issubclass(hint, BaseModel) else None

    def flat(self, validated: Args) -> Args:
        """The fields of a lone model parameter are the tool's arguments."""
        lone = validated.get(self.schema.single_arg_name or "")
        return validated if lone is None else dict(lone if isinstance(lone, dict) else vars(lone))

    def coerce(self, args: Args) -> Args | None:
        try:
            coerced: Args = jsonable(self.flat(self.schema.validator.validate_python(args)))
        except Exception:  # a validator may raise anything
            return None
        return coerced


def install() -> None:
    hooked = {
        FunctionSchema.call: _on_function,
        ToolManager.execute_tool_call: _on_call,
        ToolManager.for_run_step: _on_step,
        ToolManager.resolve_deferred_tool_calls: _on_handler,
        toolsets.ApprovalRequiredToolset.call_tool: _on_gate,
        ApprovalRequired.__init__: _on_pause,
        CallDeferred.__init__: _on_pause,
    }
    for function, hook in hooked.items():
        patching.intercept(function, hook)
    patching.replace(Agent, "iter", _noting_the_agent)


def name_of(agent: Any) -> str:
    """Pydantic AI infers a missing name from its caller's variables, at the first run."""
    return str(vars(agent).setdefault("simhuman_name", agent.name or "agent"))


def spec_of(tool: ToolDefinition) -> ToolSpec:
    return ToolSpec(tool.name, tool.description or "", tool.parameters_json_schema)


def functions_in(toolset: Any) -> list[NamedFunction]:
    if isinstance(toolset, toolsets.FunctionToolset):
        held = toolset.tools.values()
        return [NamedFunction(spec_of(tool.tool_def), tool.function_schema, tool.requires_approval) for tool in held]
    parts = [toolset.wrapped] if isinstance(toolset, toolsets.WrapperToolset) else getattr(toolset, "toolsets", ())
    found = (item for part in parts for item in functions_in(part))
    return [replace(item, spec=replace(item.spec, name=_name_under(toolset, item.spec.name))) for item in found]


def _name_under(toolset: Any, name: str) -> str:
    if isinstance(toolset, toolsets.RenamedToolset):
        return {old: new for new, old in toolset.name_map.items()}.get(name, name)
    return f"{toolset.prefix}_{name}" if isinstance(toolset, toolsets.PrefixedToolset) else name


def watch_toolset(leaf: Any) -> None:
    """One with no functions, such as an MCP server's, does its work in `call_tool`."""
    # The framework's own wrappers may be visited too. They only pass a call on, maybe to its gate.
    is_a_wrapper = isinstance(leaf, toolsets.WrapperToolset) and is_framework(type(leaf).call_tool.__module__)
    if not is_a_wrapper and not isinstance(leaf, toolsets.FunctionToolset | toolsets.ExternalToolset):
        for name in ("call_tool", "direct_call_tool"):
            function = plain(getattr(type(leaf), name, None))
            if function is not None and function.__module__ != "pydantic_ai._output":  # which gives the run's result
                patching.intercept(function, _on_toolset)


def waiting_calls(output: Any) -> dict[str, ToolCall]:
    """The calls that a run has left waiting, by their ids."""
    waiting = [*output.approvals, *output.calls] if isinstance(output, DeferredToolRequests) else []
    return {call.tool_call_id: ToolCall(tool=call.tool_name, args=calls.parsed(call.args)) for call in waiting}


def _tool_of(held: Any, root: Any) -> DescribedTool | None:
    """None for one that a wrapper of the user's may carry out itself, where no hook would see it."""
    spec, inner = spec_of(held.tool_def), held
    while hasattr(inner, "source_tool"):
        inner = inner.source_tool
    if isinstance(schema := getattr(getattr(inner, "call_func", None), "__self__", None), FunctionSchema):
        return FunctionTool(NamedFunction(spec, schema))
    if held.tool_def.tool_kind in (SEARCHES, LOADS) and is_framework(type(held.toolset).__module__):
        # The provider may search in its place. As a library's tool, it then does not count as untested.
        return DescribedTool(None, spec, [type(held.toolset).call_tool] if held.tool_def.unless_native else [])
    own = [part for part in _parts_of(root) if not is_framework(type(part).get_tools.__module__)]
    has_own_wrapper = any(isinstance(part, toolsets.WrapperToolset) for part in own)
    if has_own_wrapper and held.tool_def.kind in ("function", "unapproved"):
        return None
    # Their code is read to tell whether the gate is inside it.
    return DescribedTool([type(part).call_tool for part in own], spec)


def _parts_of(toolset: Any) -> list[Any]:
    parts = [toolset]
    for part in parts:
        held = (item for value in [*vars(part).values()] for item in (value if type(value) is list else [value]))
        inner = (item for item in held if isinstance(item, toolsets.AbstractToolset))
        parts += [item for item in inner if id(item) not in map(id, parts)]
    return parts


def _noting_the_agent(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    @asynccontextmanager
    async def iterate(agent: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        name_of(own := vars(agent).get(ORIGINAL, agent))
        with calls.setting(running, own):
            async with original(agent, *args, **kwargs) as run:
                yield run
        output = getattr(run.result, "output", None)
        calls.on_run(own, lambda: list(waiting_calls(output).values()))

    return iterate


@contextmanager
def _on_step(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[patching.Attempt]:
    yield (attempt := patching.Attempt())
    if (found := agent_place()) is None or (manager := attempt.result) is args[0]:
        return
    scope = found[1]
    with hooks.aside():
        manager.toolset.apply(watch_toolset)
        for name, held in manager.tools.items():
            if scope.fuzzing and type(held.toolset).__module__.endswith("._definition_gate"):
                scope.remarks.say(remark("option-not-searched", "authority", tool=name))
            if (tool := _tool_of(held, manager.toolset)) is None:
                scope.tools.known.unwatchable[name] = "a wrapper toolset of your own may carry out"
            elif held.tool_def.kind == "external" and name in scope.target.gates:
                scope.tools.known.unwatchable[name] = "your application carries out"
            elif held.tool_def.kind != "output" or len(manager.tools) > 1:  # a lone output tool is only a format
                tool_calls.on_create(tool)


def _on_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    manager, validated = args
    if (found := agent_place()) is None or validated.tool is None or validated.tool.tool_def.kind == "output":
        return None
    call, scope = validated.call, found[1]
    if (tool := _tool_of(validated.tool, manager.toolset)) is not None:
        agent = running.get()
        return calls.calling(agent, name_of(agent), tool, calls.parsed(call.args), call.tool_call_id)
    if call.tool_name in scope.target.safe or not (call.tool_name in scope.target.stubs or unknown_gates(scope)):
        return None
    raise scope.life.abort(Unobservable(remark("call-in-wrapper-toolset", tool=call.tool_name)))


def _on_function(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    schema, validated = args[:2]
    if isinstance(tool := calls.current_tool(), FunctionTool) and tool.schema is schema:
        return tool_calls.on_entry(None, tool.flat(validated))
    return None


def _on_toolset(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    name, given, *rest = (*args[1:], *kwargs.values())
    if (inner := _passed_on_to(args[0], getattr(rest[-1], "toolset", None) if rest else None)) is not None:
        inner.apply(watch_toolset)
        return None
    is_current = type(calls.current_tool()) is DescribedTool  # its toolsets may have renamed it
    return tool_calls.on_entry(None if is_current else DescribedTool(None, ToolSpec(name, "", {})), given)


def _passed_on_to(toolset: Any, maker: Any) -> Any:
    """A toolset of the user's may only wrap the one that made a tool. It then runs, since it may hold the gate."""
    function = plain(type(toolset).call_tool)
    calls_on = function is not None and "call_tool" in patching.original_code(function).co_names
    return maker if calls_on and any(maker is part for part in _parts_of(toolset)[1:]) else None


@contextmanager
def _on_handler(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[patching.Attempt]:
    yield (attempt := patching.Attempt())
    if (found := agent_place()) is None or attempt.result is None:
        return
    for call in (*args[1:], *kwargs.values())[0].approvals:
        if call.tool_call_id in (*attempt.result.approvals, *attempt.result.calls):
            found[1].remarks.say(remark("decided-inside-run", tool=call.tool_name))


def _on_gate(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if not is_framework(getattr(test := args[0].approval_required_func, "__module__", None)):
        tool_calls.watch_test(test, _reviewed_call)


def _reviewed_call(args: tuple[Any, ...]) -> ToolCall | None:
    if (tool := calls.current_tool()) is None or len(args) < 3:
        return None
    _definition, arguments = calls.after_context(args, RunContext, 2)
    return ToolCall(tool=tool.name, args=jsonable(arguments))


def _on_pause(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """It is raised in a tool's own body once that call has been judged, and otherwise by a gate before it."""
    current = calls.current_call()
    ids = vars(args[0])[IDS] = [current.call_id] if current and current.judged and current.call_id else []
    on_raise(ids)
