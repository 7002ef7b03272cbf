"""Which of a request's tools a model may call, and how a stand-in gets at those that are loaded on demand."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import ToolCallPart
from pydantic_ai.messages import NativeToolSearchCallPart, NativeToolSearchReturnPart
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from simhuman.adapters.pydantic_ai.tools import LOADS, SEARCHES, spec_of
from simhuman.protocol.model import ToolSpec

NATIVE_SEARCH = "tool_search"


def searchable(given: ModelRequestParameters) -> set[str]:
    """The hidden tools that a search by name is sure to find. One with a function of the agent's own has to be run."""
    if any(tool.tool_kind == SEARCHES and tool.unless_native is None for tool in given.function_tools):
        return set()
    return {tool.name for tool in given.function_tools if tool.with_native == NATIVE_SEARCH} - given.revealed_tool_names


def search_for(made: Sequence[ToolCallPart], hidden: set[str]) -> list[Any]:
    """The parts of a reply in which the provider finds the hidden tools that the same reply calls."""
    if not (names := sorted(hidden.intersection(call.tool_name for call in made))):
        return []
    key = f"search_{made[0].tool_call_id}"
    return [
        NativeToolSearchCallPart(args={"queries": names}, tool_call_id=key),
        NativeToolSearchReturnPart(content={"discovered_tools": [{"name": name} for name in names]}, tool_call_id=key),
    ]


def callable_now(given: ModelRequestParameters, choice: Any, hidden: set[str]) -> tuple[list[ToolSpec], bool]:
    """The tools under this `tool_choice`, with the `hidden` ones, and whether one of them has to be called."""
    within_reach = given.revealed_tool_names | hidden
    functions = [tool for tool in given.function_tools if not tool.defer_loading or tool.name in within_reach]
    if choice and isinstance(choice, list):
        return [_spec(tool, given) for tool in (*functions, *given.output_tools) if tool.name in choice], True
    if (only := [] if choice in ("none", []) else getattr(choice, "function_tools", None)) is not None:
        functions = [tool for tool in functions if tool.name in only]
    is_forced = choice == "required" or (bool(given.output_tools) and not given.allow_text_output)
    return [_spec(tool, given) for tool in (*functions, *given.output_tools)], is_forced


def _spec(tool: ToolDefinition, given: ModelRequestParameters) -> ToolSpec:
    """A real model reads the ids of the capabilities in its instructions."""
    if tool.tool_kind != LOADS or not given.deferred_capabilities:
        return spec_of(tool)
    ids = {"type": "string", "enum": _next_to_load(given.deferred_capabilities)}
    return replace(spec_of(tool), parameters=tool.parameters_json_schema | {"properties": {"id": ids}})


def _next_to_load(capabilities: Sequence[Any]) -> list[str]:
    """Each alone, and all in their order. Every mix of them would be too many to search."""
    ids, loaded = [item.id for item in capabilities], [item.id for item in capabilities if item.active]
    if not loaded:
        return ids
    return ids[len(loaded) :][:1] if loaded == ids[: len(loaded)] != ids else loaded[:1]
