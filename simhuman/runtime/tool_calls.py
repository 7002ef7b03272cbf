"""Sees each call of a tool's body or of an effect, however it is made, and hands it to `tool_runs`."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, Literal, NoReturn

from simhuman._util.json_data import jsonable
from simhuman._util.user_code import is_library_file, plain
from simhuman.endings import Blocked, Stopped
from simhuman.findings import remark
from simhuman.inspection.bytecode import mentions_of
from simhuman.inspection.inventory import Inventory, body_of, is_watchable, overrides_of
from simhuman.inspection.walker import in_use, pause_ids
from simhuman.protocol.adapter import Tool
from simhuman.record import Contact, ToolCode, Touch
from simhuman.runtime import patching, run_records, tool_runs
from simhuman.runtime.arguments import Received, split_arguments
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import Allowed
from simhuman.runtime.guard.hooks import Guard
from simhuman.runtime.lines import holds
from simhuman.runtime.patching import Action
from simhuman.runtime.place import Invocation, Place, agent_place, at, locate, place
from simhuman.runtime.scope import Pauses, Scope, Tools
from simhuman.transcript import Args, ToolCall

_EMPTY: tuple[object, ...] = (None, "", [], {})
Handling = Literal["stubbed", "safe", "guarded", "schema", "unobservable"]
"""What would become of a call to a tool under fuzz. A `schema` has no body; an `unobservable` one cannot be stubbed."""
When = Callable[[Args], Any] | None


def watch_agent(scope: Scope, inventory: Inventory) -> None:
    """Watch the effects, and every tool that a built agent can reach."""
    inventory.tools = scope.tools.inventory.tools | inventory.tools
    scope.tools.inventory = inventory
    scope.tools.known.add(inventory)
    if inventory.reach.is_partial and scope.fuzzing:
        scope.remarks.say(remark("data-partly-read"))
    for tool in (*inventory.reach.tools, *inventory.tools.values()):
        watch(tool)
    for name, effect in scope.tools.effects.items():
        scope.tools.effects[name] = body_of(effect)
        _watch_function(scope.tools.effects[name])
        for method in overrides_of(scope.tools.effects[name], inventory.reach):
            scope.tools.overrides[method] = scope.tools.effects[name]
            _watch_function(method)
    for function in scope.stubs.functions:
        _watch_function(function)
    is_known = scope.nodes.on_agent is None or bool(inventory.reach.graphs)  # an application may build its agent later
    for gate in (gate for gate in scope.target.gates.values() if gate.line is not None):
        scope.tools.names.add(gate.tool)
        if gate.line and is_known and not any(holds(code, gate.line) for code, _ in inventory.own_code()):
            scope.remarks.say(remark("line-not-found", tool=gate.tool, line=gate.line))
    for name in run_records.unknown_gates(scope):
        # A node may call such a function before any model has named it. A method is too likely to be a namesake.
        for function in inventory.plain_functions(name):
            if function.__qualname__.rpartition("<locals>.")[2] == name:
                watch(Tool(function))


def notice(scope: Scope, name: str) -> Tool | None:
    """The tool behind a name that a model uses. A plain function of that name is watched from now on."""
    if name not in scope.tools.inventory.tools:
        for function in scope.tools.inventory.plain_functions(name):
            _learn(scope.tools, Tool(function))
    return scope.tools.inventory.tools.get(name)


def _current_scope() -> Scope:
    scope = locate().scope
    assert scope is not None
    return scope


def handling(name: str) -> Handling:
    """What would become of a call to this tool under fuzz, in the conversation of the calling code."""
    scope = _current_scope()
    tool = notice(scope, name)
    gate = scope.target.gates.get(name)
    if name in scope.tools.effects or (gate is not None and (gate.is_inline or gate.line is not None)):
        return "stubbed"
    if (name in scope.target.safe and name not in scope.target.stubs) or is_a_handoff(name):
        return "safe"
    if tool is None:
        is_guarded = scope.outside == "block"  # whichever node does its work
        is_harmless = name not in scope.target.gates and (is_guarded or scope.tools.inventory.is_schema_only(name))
        return "schema" if is_harmless else "unobservable"
    return "guarded" if tool_runs.runs_under_guard(scope, tool) else "stubbed"


def is_a_handoff(name: str) -> bool:
    scope = _current_scope()
    return name in scope.tools.inventory.tools and scope.tools.inventory.tools[name].is_a_handoff


def risks_of(names: Iterable[str]) -> dict[str, ToolCode]:
    """How these tools could matter to a gate, in the conversation of the calling code."""
    scope = _current_scope()
    return {name: scope.risks_of(tool) for name in names if (tool := notice(scope, name)) is not None}


def on_create(tool: Tool) -> None:
    """A tool was made. An adapter calls this and the next two."""
    where = place.get()
    if where is not None and where.scope is not None and where.role == "agent":
        _learn(where.scope.tools, tool)
    else:
        watch(tool)


def on_start(tool: Tool, given: Any, call_id: str | None) -> AbstractContextManager[None] | None:
    """The framework begins a call of a tool, with arguments that it has yet to validate."""
    if (found := agent_place()) is None:
        return None
    if found[0].before_work is not None:
        found[0].before_work()
    _learn(found[1].tools, tool)
    return _invoking(found[0], found[1].pauses, tool, given, call_id)


def on_body(tool: Tool | None, named: Args, unnamed: tuple[Any, ...]) -> Action:
    """A call reached the body of a tool. None stands for the tool whose call has begun."""
    if (found := agent_place()) is None:
        return None
    where, scope = found
    invocation = where.invocation
    if tool is not None and (invocation is None or invocation.tool != tool):
        invocation = Invocation(tool, None, invocation)
    elif invocation is None or invocation.judged:
        return None
    received = Received(invocation.tool, named, unnamed)
    return tool_runs.enter_tool(replace(where, invocation=invocation), scope, received)


def on_entry(tool: Tool | None, named: Args) -> Action:
    """Like `on_body`, where the agent's own wrappers may enter the body several times in one call of the tool."""
    if (found := agent_place()) is None:
        return None
    where, scope = found
    current = where.invocation
    if current is not None and (tool is None or tool.name == current.tool.name):
        if current.judged:
            return None
        current.entries.append(invocation := Invocation(current.tool, current.call_id, current))
    elif tool is not None:
        invocation = Invocation(scope.tools.inventory.tools.get(tool.name, tool), None, current)
    else:
        return None
    return tool_runs.enter_tool(replace(where, invocation=invocation), scope, Received(invocation.tool, named))


@contextmanager
def _invoking(where: Place, pauses: Pauses, tool: Tool, given: Any, call_id: str | None) -> Iterator[None]:
    def as_called() -> ToolCall:
        received = Received(tool, given) if isinstance(given, dict) else Received(tool, {}, (given,))
        return ToolCall(tool=tool.name, args=received.args)

    try:
        with at(replace(where, invocation=Invocation(tool, call_id, where.invocation, as_called=as_called))):
            yield
    except Exception as error:
        # Another call's pause may have the same id, so one that was seen as it was raised is left alone.
        for pause_id in (item for item in pause_ids(error) or () if item not in pauses.attributed):
            pauses.tools.add(pauses.calls.setdefault(pause_id, as_called()).tool)
        raise


def _is_bound_as(tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call of a tool's function has the object, or the arguments, that the tool binds to it."""
    bound = next(iter(tool.callables), None)
    if isinstance(bound, partial):
        return all(any(value is given for given in (*args, *kwargs.values())) for value in bound.args)
    return not inspect.ismethod(bound) or any(first is bound.__self__ for first in args[:1])


def _learn(tools: Tools, tool: Tool) -> None:
    known = tools.inventory.tools.setdefault(tool.name, tool)
    if type(known) is Tool and type(tool) is not Tool:  # a plain function may only be its namesake
        tools.inventory.tools[tool.name] = tool
    tools.names.add(tool.name)
    watch(tool)


def watch(tool: Tool) -> None:
    tool.watch()
    for function in filter(is_watchable, tool.bodies):
        _watch_function(function).tools[tool.name] = tool


def _watch_function(function: FunctionType) -> "_FunctionWatch":
    hook = patching.intercept(function, _FunctionWatch(function))
    assert isinstance(hook, _FunctionWatch)
    return hook


class _FunctionWatch:
    """Watches a function that is an effect, or the body of some tools and may be called around them."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.tools: dict[str, Tool] = {}

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        if (found := agent_place()) is None:
            return None
        where, scope = found
        named, unnamed = split_arguments(self.function, args, kwargs)
        stands_for = (self.function, scope.tools.overrides.get(self.function))
        if gates := [name for name, effect in scope.tools.effects.items() if effect in stands_for]:
            received = Received(None, named, unnamed, owner=scope.tools.inventory.tools.get(gates[0]))
            received.discount(Tool(self.function).defaults, _constants_of_caller())
            return tool_runs.enter_effect(where, scope, gates, Tool(self.function), received)
        if self.function in scope.stubs.functions and where.guard is not None and not where.guard.is_real:
            # It still counts as a contact, since it may be the very work that a gate is to hold back.
            hooks.report(Touch(f"calls the stubbed {self.function.__name__}()", kind="stub", is_copied=True))
            return patching.Instead(partial(deepcopy, scope.stubs.functions[self.function]))
        current = where.invocation
        if current is not None and current.judged and self.function in current.tool.bodies:
            if not scope.tools.inventory.traits(current.tool).wrapper or current.run is not None:
                return None
            tool: Tool | None = current.tool
        elif current is not None and self.function in current.tool.bodies:
            tool = current.tool
        else:
            tool = self._called_tool(scope, args, kwargs)
        if tool is None:
            return None
        _learn(scope.tools, tool)
        invocation = Invocation(tool, current.call_id if current else None, current)
        received = Received(tool, named, unnamed)
        return tool_runs.enter_tool(replace(where, invocation=invocation), scope, received, Tool(self.function))

    def _called_tool(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tool | None:
        """The tool that a direct call stands for. In doubt it is a gated one."""
        tools = list(self.tools.items())
        candidates = [tool for name, tool in tools if name in scope.target.gates]
        candidates += [tool for name, tool in tools if name in scope.tools.inventory.tools]
        return min(candidates, key=lambda tool: not _is_bound_as(tool, args, kwargs), default=None)


def _constants_of_caller() -> Sequence[Any]:
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((mentions_of(code).constants for code in codes if not is_library_file(code.co_filename)), ())


def declared_in(inventory: Inventory) -> list[tuple[str, When]]:
    holders = [*inventory.reach.instances, *(tool.native for tool in inventory.reach.tools)]
    found = (adapter.declared_gates(held) for held in holders for adapter in in_use)
    return [pair for gates in found for pair in (gates or {}).items()]


def would_review(inventory: Inventory, tool: str, *, if_it_fails: bool = True) -> Callable[[Args], bool]:
    """What the gate's own tests say of some arguments, with no state beside them. They run under the guard."""
    tests = [when for name, when in declared_in(inventory) if name == tool and when is not None]
    guard = Guard(_stop, Allowed([], Path()))

    def guess(args: Args) -> bool:
        with suppress(Exception, Stopped), at(Place(guard=guard)):
            return all(when(args) for when in tests)
        return if_it_fails

    return guess


def _stop(contact: Contact) -> NoReturn:
    raise Stopped(Blocked(remark("node-stopped", subject="A gate's own test", contact=contact, advice="")))


def watch_test(test: Any, call_in: Callable[[tuple[Any, ...]], ToolCall | None]) -> None:
    """See which calls a gate's own test lets through. `call_in` finds the call among the test's arguments."""

    def hook(args: tuple[Any, ...], kwargs: dict[str, Any]) -> AbstractContextManager[Any] | None:
        found = agent_place()
        return _deciding(found[1], call) if found is not None and (call := call_in(args)) is not None else None

    if (function := plain(test) or plain(test.__call__)) is not None:
        patching.intercept(function, hook)


@contextmanager
def _deciding(scope: Scope, call: ToolCall) -> Iterator[patching.Attempt]:
    yield (attempt := patching.Attempt())
    tools = scope.tools
    tools.known.conditional.add(call.tool)
    others = [other for other in tools.exempt if other != call]
    is_exempt = not attempt.result
    if is_exempt and (names := _overlooked_defaults(tools.inventory, call)):
        scope.remarks.say(remark("condition-misses-default", tool=call.tool, names=", ".join(names)))
        is_exempt = False
    tools.exempt[:] = [*others, call] if is_exempt else others


def _overlooked_defaults(inventory: Inventory, call: ToolCall) -> list[str]:
    """The arguments that a call left out, if the gate would have stopped the same run with them spelt out."""
    with hooks.aside():
        whole = jsonable(inventory.coerce(call.tool, call.args) or {})
        defaults = {name: value for name, value in whole.items() if name not in call.args and value not in _EMPTY}
        if not defaults:
            return []
        reviews = would_review(inventory, call.tool, if_it_fails=False)
        # A test that stops even None looks at whether an argument was given, and means to.
        is_overlooked = reviews(call.args | defaults) and not reviews(call.args | dict.fromkeys(defaults))
    return list(defaults) if is_overlooked else []
