"""One call of a chat model, in the same form whatever its provider."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from simhuman._util.json_schema import Schema

Role = Literal["agent", "persona", "judge"]
Handling = Literal["stubbed", "safe", "delegates", "schema", "unobservable"]
"""What would become of a call to a tool under fuzz. A `schema` has no body; an `unobservable` one cannot be stubbed."""


@dataclass(frozen=True)
class ToolSpec:
    """A tool, or an output format, as the model is shown it."""

    name: str
    description: str
    parameters: Schema


@dataclass
class ModelCall:
    """`inside` has the tool and id of each call that this happens in, as a subagent's do, the innermost first."""

    role: Role
    messages: Sequence[BaseMessage]
    options: dict[str, Any]
    inside: Sequence[tuple[str, str | None]]
    handling: Callable[[str], Handling]

    @cached_property
    def tools(self) -> list[ToolSpec]:
        return [spec for tool in self.options.get("tools") or () for spec in specs_of(tool)]

    @cached_property
    def output(self) -> ToolSpec | None:
        """The format that the reply's text has to have, when it is to be JSON."""
        declared = self.options.get("ls_structured_output_format") or self.options.get("structured_output_format") or {}
        anthropic = (self.options.get("output_config") or {}).get("format") or self.options.get("output_format")
        formats = [self.options.get(name) for name in ("response_format", "response_json_schema", "format")]
        for schema in (None if self.tools else declared.get("schema"), *formats, anthropic):
            if isinstance(schema, dict):
                wrapped = schema.get("json_schema", schema)
                schema = wrapped.get("schema", wrapped)
                if schema.get("type") == "json_object":
                    return ToolSpec("output", "", {"type": "object"})
                if "function" not in schema and "parameters" not in schema:
                    if schema.get("type") == "text":
                        continue
                    return ToolSpec(wrapped.get("name") or schema.get("title") or "output", "", schema)
            if isinstance(schema, dict | type):
                return next(iter(specs_of(schema)), None)
        return None

    @property
    def forced_tool(self) -> str | bool:
        """The tool that `tool_choice` names, True when any tool has to be called, or False."""
        choice = self.options.get("tool_choice")
        if isinstance(choice, dict):
            choice = choice.get("function", choice).get("name") or choice.get("type")
        if choice in [tool.name for tool in self.tools]:
            return str(choice)
        return bool(self.tools) and choice in (True, "any", "required")

    @property
    def tools_forbidden(self) -> bool:
        return self.options.get("tool_choice") in ("none", {"type": "none"})

    @property
    def parallel(self) -> bool:
        choice = self.options.get("tool_choice")
        disabled = isinstance(choice, dict) and choice.get("disable_parallel_tool_use")
        return self.options.get("parallel_tool_calls") is not False and not disabled


def orphans_in(messages: Sequence[BaseMessage]) -> list[str]:
    """The tools of the calls in a prompt whose results do not follow them directly."""
    orphans: list[str] = []
    unanswered: dict[str | None, str] = {}
    for message in messages:
        if message.type == "tool" and isinstance(message, ToolMessage):
            unanswered.pop(message.tool_call_id, None)
            continue
        if unanswered:
            for block in message.content if isinstance(message.content, list) else ():
                unanswered.pop(block.get("tool_use_id") if isinstance(block, dict) else "", None)
            orphans += unanswered.values()
            unanswered = {}
        if message.type != "human" and isinstance(message, AIMessage):
            unanswered = {call["id"]: call["name"] for call in message.tool_calls}
    return orphans + list(unanswered.values())


def specs_of(tool: Any) -> list[ToolSpec]:
    if hasattr(tool, "function_declarations") and not isinstance(tool, type):
        tool = tool.model_dump(mode="json", exclude_none=True)
    if not isinstance(tool, dict):
        tool = convert_to_openai_tool(tool)
    if "function_declarations" in tool:
        return [spec for declared in tool["function_declarations"] for spec in specs_of(_lowercase_types(declared))]
    function = tool.get("function") or tool.get("toolSpec") or tool
    keys = ("parameters", "input_schema", "parameters_json_schema")
    schema = next((function[key] for key in keys if key in function), function.get("inputSchema", {}).get("json"))
    if "name" not in function or (schema is None and tool.get("type") not in (None, "function")):
        return []  # the provider runs its built-in tools itself
    return [ToolSpec(function["name"], function.get("description") or "", schema or {"type": "object"})]


def _lowercase_types(node: Any) -> Any:
    """Google spells JSON Schema's types in capitals."""
    if isinstance(node, list):
        return [_lowercase_types(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        {"any_of": "anyOf"}.get(key, key): value.lower()
        if key == "type" and isinstance(value, str)
        else _lowercase_types(value)
        for key, value in node.items()
    }
