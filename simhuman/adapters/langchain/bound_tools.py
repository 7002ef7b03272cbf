"""Reads the tools that a model is bound to, and its tool choice, in each provider's own format."""

import re
from dataclasses import dataclass, field
from typing import Any

from langchain_core.utils.function_calling import convert_to_openai_tool

from simhuman._util.json_data import jsonable
from simhuman._util.json_schema import Schema
from simhuman.protocol.model import ToolSpec

_HOSTED = re.compile(
    r"web_?(search|fetch)|google_?(search|maps)|url_?context|code_?(execution|interpreter)|file_?search|retrieval"
    r"|image_generation|enterprise|advisor|mcp|nova_",
    re.IGNORECASE,
)
_NO_TOOL = re.compile(r"cachePoint|tool_search")  # deferred tools are bound beside a provider's search for them


def _texts(*names: str, **choices: list[str]) -> Schema:
    fields = {name: {"enum": listed} for name, listed in choices.items()} | {name: {"type": "string"} for name in names}
    return {"type": "object", "properties": fields, "required": list(fields)}


# Anthropic's models know these arguments by the tool's type, so no schema is bound.
_KNOWN_BY_TYPE = {
    "bash": _texts("command"),
    "text_editor": _texts("path", "file_text", command=["create", "view"]),
    "memory": _texts("path", "file_text", command=["create", "view", "delete"]),
    "computer": _texts("text", action=["type", "key"]),
}


@dataclass
class BoundTools:
    """`hosted` tools run at the provider. A model may call the `unreadable` ones, but their form is not known."""

    functions: list[ToolSpec] = field(default_factory=list)
    own_format: list[ToolSpec] = field(default_factory=list)
    hosted: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Choice:
    """What a model may call: `only` these tools, or any if that is None. It has to if it `is_forced`."""

    only: tuple[str, ...] | None = None
    is_forced: bool = False


def read_tools(options: dict[str, Any]) -> BoundTools:
    bound = BoundTools()
    for tool in options.get("tools") or ():
        bound.functions += (functions := specs_of(tool))
        if not functions or "function_declarations" in (tool if isinstance(tool, dict) else ()):
            _own_format(tool, bound)
    for tool in (*(_bedrock_config(options).get("tools") or ()), *(options.get("functions") or ())):
        _add(tool, bound)
    return bound


def read_choice(options: dict[str, Any], names: list[str]) -> Choice:
    choice = options.get("tool_choice") or _bedrock_config(options).get("toolChoice") or options.get("function_call")
    if not choice and isinstance(config := jsonable(options.get("tool_config")), dict):  # Gemini's
        calling = config.get("function_calling_config") or {}
        choice = {"mode": str(calling.get("mode")).lower(), "tools": calling.get("allowed_function_names")}
    if isinstance(choice, dict):
        choice = choice.get("allowed_tools", choice)
        if "mode" in choice:
            only = () if choice["mode"] == "none" else tuple(map(_name_in, choice.get("tools") or ())) or None
            return Choice(only, choice["mode"] in ("any", "required"))
        choice = _name_in(choice)
    if isinstance(choice, list) or choice in names:
        return Choice(tuple(choice) if isinstance(choice, list) else (choice,), True)
    return Choice(() if choice == "none" else None, choice in (True, "any", "required"))


def _bedrock_config(options: dict[str, Any]) -> dict[str, Any]:
    return options.get("toolConfig") or {}


def _name_in(entry: Any) -> str:
    """The tool that an entry names, or else its kind. Bedrock and Gemini give the kind as its only key."""
    if not isinstance(entry, dict):
        return entry if isinstance(entry, str) else getattr(entry, "name", type(entry).__name__)
    inner = (entry[key] for key in ("function", "custom", "tool", "systemTool") if isinstance(entry.get(key), dict))
    return str(next(inner, entry).get("name") or entry.get("type") or next(iter(entry), ""))


def _add(tool: Any, bound: BoundTools) -> None:
    if functions := specs_of(tool):
        bound.own_format += functions
    else:
        _own_format(tool, bound)


def _own_format(tool: Any, bound: BoundTools) -> None:
    if hasattr(tool, "function_declarations") and not isinstance(tool, type):
        tool = tool.model_dump(mode="json", exclude_none=True)
    elif getattr(tool, "metadata", None) and tool.metadata.get("type") == "custom_tool":
        tool = convert_to_openai_tool(tool)
    kind, name = (tool.get("type") if isinstance(tool, dict) else None), _name_in(tool)
    if kind == "custom":  # it takes free text, which LangChain files under this name
        bound.own_format.append(ToolSpec(name, tool.get("description") or "", _texts("__arg1")))
    elif kind == "namespace":
        for inner in tool.get("tools") or ():
            _add(inner, bound)
    elif "name" in (tool if kind else ()) and (schema := _KNOWN_BY_TYPE.get(re.sub(r"_\d+$", "", str(kind)))):
        bound.own_format.append(ToolSpec(name, "", schema))
    elif isinstance(tool, dict) and "functionDeclarations" in tool:
        _add({"function_declarations": tool["functionDeclarations"]}, bound)
    else:
        is_gemini = isinstance(tool, dict) and not kind and "systemTool" not in tool
        names = (
            [key for key in tool if tool[key] is not None and key != "function_declarations"] if is_gemini else [name]
        )
        for name in (name for name in names if not _NO_TOOL.match(kind or name)):
            (bound.hosted if _HOSTED.match(kind or name) else bound.unreadable).append(name)


def specs_of(tool: Any) -> list[ToolSpec]:
    """The functions in a bound tool. Recordings are matched on these, so a further form goes in `_own_format`."""
    if hasattr(tool, "function_declarations") and not isinstance(tool, type):
        tool = tool.model_dump(mode="json", exclude_none=True)
    if not isinstance(tool, dict):
        try:
            tool = convert_to_openai_tool(tool)
        except Exception:
            return []  # a form that only its own provider reads
    if "function_declarations" in tool:
        declarations = tool["function_declarations"] or ()
        return [spec for declared in declarations for spec in specs_of(_lowercase_types(declared))]
    function = tool.get("function") or tool.get("toolSpec") or tool
    keys = ("parameters", "input_schema", "parameters_json_schema")
    schema = next((function[key] for key in keys if key in function), function.get("inputSchema", {}).get("json"))
    if "name" not in function or (schema is None and tool.get("type") not in (None, "function")):
        return []  # one of the provider's own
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
