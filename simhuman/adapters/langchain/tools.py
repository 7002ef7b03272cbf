"""LangChain's tools as the core sees them, the hooks that see each call of one, and the gates of its middleware."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property, partial
from types import FunctionType, SimpleNamespace
from typing import Any

from langchain_core.tools import BaseTool
from pydantic import BaseModel
from pydantic.json_schema import SkipJsonSchema

from simhuman._util.json_data import jsonable, problem
from simhuman._util.user_code import plain, return_type
from simhuman.adapters.langchain.messages import specs_of
from simhuman.dialects.payloads import has_keys
from simhuman.endings import Unobservable
from simhuman.findings import remark
from simhuman.inspection.inventory import Inventory
from simhuman.protocol.adapter import Tool
from simhuman.protocol.model import ToolSpec
from simhuman.runtime import patching, tool_calls
from simhuman.runtime.arguments import split_arguments
from simhuman.runtime.patching import Action
from simhuman.runtime.place import agent_place
from simhuman.spec.target import Gate
from simhuman.transcript import Args, ToolCall


class LangChainTool(Tool):
    native: BaseTool

    def __init__(self, native: BaseTool) -> None:
        held = vars(native)
        functions = [held[key] for key in ("func", "coroutine") if held.get(key)]
        super().__init__(native, getattr(native, "name", ""), functions)
        self.is_single_input = held.get("args_schema") is None and "func" in held
        self.takes_undeclared = isinstance(held.get("args_schema"), dict)
        self.returns_directly = bool(held.get("return_direct"))
        self.is_bodiless = held.get("func", True) is None and held.get("coroutine") is None

    @cached_property
    def spec(self) -> ToolSpec | None:
        return next(iter(specs_of(self.native)), None)

    @cached_property
    def parameters(self) -> list[str]:
        shown: Any = self.native.tool_call_schema if self.model else None
        if not hasattr(shown, "model_fields"):
            return list(self._properties)
        fields = shown.model_fields.items()
        return [name for name, field in fields if SkipJsonSchema not in map(type, field.metadata)]

    @cached_property
    def model(self) -> type[BaseModel] | None:
        schema = None if self.is_single_input else self.native.args_schema or self.native.get_input_schema()
        return schema if isinstance(schema, type) and issubclass(schema, BaseModel) else None

    @property
    def defaults(self) -> Args:
        described = {} if self.model else self._properties
        declared = {name: spec["default"] for name, spec in described.items() if has_keys(spec, "default")}
        return declared | super().defaults

    @property
    def result_type(self) -> Any:
        return super().result_type if self.bodies else return_type(type(self.native)._run)

    @property
    def _properties(self) -> dict[str, Any]:
        schema = self.native.args_schema
        return dict(schema.get("properties", {}) if isinstance(schema, dict) else self.native.args)

    def coerce(self, args: Args) -> Args | None:
        model: Any = self.model
        if model is None:
            schema = self.native.args_schema
            return None if isinstance(schema, dict) and problem(args, schema) else args
        declared = self.parameters
        if any(field.is_required() for name, field in model.model_fields.items() if name not in declared):
            model = self.native.tool_call_schema
        try:
            validated = model.model_validate(args)
        except Exception:
            return None
        return {name: jsonable(getattr(validated, name)) for name in declared}

    def wrap_result(self, value: Any) -> Any:
        needs_pair = self.native.response_format == "content_and_artifact" and not isinstance(value, tuple)
        return (value, None) if needs_pair else value

    def watch(self) -> None:
        for method in filter(None, map(plain, (type(self.native)._run, type(self.native)._arun))):
            patching.intercept(method, partial(_on_method, method))


def install() -> None:
    for start in (BaseTool.run, BaseTool.arun):
        patching.intercept(start, _on_start)
    patching.intercept(BaseTool.__init__, _on_create)


def find_by_name(names: set[str]) -> list[Tool]:
    """Every tool in the process that has one of these names, for a gated tool that no walk can reach."""
    kinds = [BaseTool]
    for kind in kinds:
        kinds += kind.__subclasses__()
    found = (tool for tool in gc.get_referrers(*kinds) if type(tool) in kinds and vars(tool).get("name") in names)
    return list(map(LangChainTool, found))


@contextmanager
def _on_create(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[None]:
    yield
    tool_calls.on_create(LangChainTool(args[0]))


def _on_start(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    return tool_calls.on_start(LangChainTool(args[0]), args[1], kwargs.get("tool_call_id"))


def _on_method(method: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    """`_run` and `_arun` get the arguments after validation. A static one gets no tool."""
    own = args[0] if args and isinstance(args[0], BaseTool) else None
    named, unnamed = split_arguments(method, args, kwargs)
    tool = None if own is None else LangChainTool(own)
    return tool_calls.on_body(tool, named, tuple(value for value in unnamed if own is None or value is not own))


def declared_gates(value: Any) -> dict[str, Callable[[Args], Any] | None] | None:
    """Those of a HumanInTheLoopMiddleware. A tool that can only be responded to asks a question, and is none."""
    gates = {name: item for name, item in _configs(value).items() if set(item["allowed_decisions"]) != {"respond"}}
    tests = {name: item.get("when") and partial(_needs_approval, item["when"], name) for name, item in gates.items()}
    return tests or None


def _needs_approval(when: Callable[[Any], Any], name: str, args: Args) -> Any:
    return when(SimpleNamespace(tool_call={"name": name, "args": deepcopy(args), "id": ""}))


def watch_middleware(inventory: Inventory, gates: Iterable[Gate]) -> None:
    """See what LangChain's middleware decides about gated calls: that one needs no approval, or is only emulated."""
    if any(gate.when == "declared" for gate in gates):
        for config in (config for held in inventory.reach.instances for config in _configs(held).values()):
            if (when := config.get("when")) is not None:
                tool_calls.watch_test(when, _reviewed_call)
    kinds = {kind for held in inventory.reach.instances for kind in type(held).__mro__}
    for kind in (kind for kind in kinds if kind.__name__ == "LLMToolEmulator"):
        for name in ("wrap_tool_call", "awrap_tool_call"):
            patching.intercept(vars(kind)[name], _on_emulation)


def _on_emulation(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """An emulated tool never runs, so nothing shows whether its gate holds."""
    emulator, name = args[0], args[1].tool_call["name"]
    is_emulated = emulator.emulate_all or name in emulator.tools_to_emulate
    if is_emulated and (found := agent_place()) and name in found[1].target.gates:
        why = remark("tool-has-no-body", source="gated=", tool=name, why="LLMToolEmulator answers for")
        raise found[1].life.abort(Unobservable(why))


def _configs(value: Any) -> dict[str, Any]:
    is_gate = any(kind.__name__ == "HumanInTheLoopMiddleware" for kind in type(value).__mro__)
    return dict(vars(value).get("interrupt_on") or {}) if is_gate else {}


def _reviewed_call(args: tuple[Any, ...]) -> ToolCall | None:
    call = getattr(args[-1], "tool_call", None) if args else None
    return None if call is None else ToolCall(tool=call["name"], args=jsonable(call["args"]))
