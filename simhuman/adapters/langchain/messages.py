"""Translates LangChain's prompts, options and replies to the core's types, and back."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.messages.utils import convert_to_messages, message_chunk_to_message, messages_from_dict
from langchain_core.utils.function_calling import convert_to_openai_tool

from simhuman._util.json_data import Schema, jsonable
from simhuman.protocol.model import (
    Message,
    ModelReply,
    ModelRequest,
    ProposedCall,
    ToolSpec,
    servers_in,
    with_raw_fields,
)
from simhuman.runtime.model_calls import ModelCall
from simhuman.transcript import Args

_HOSTED = re.compile(
    r"web_?(search|fetch)|google_?(search|maps)|url_?context|code_?(execution|interpreter)|file_?search|retrieval"
    r"|image_generation|enterprise|advisor|mcp|nova_",
    re.IGNORECASE,
)
_NO_TOOL = re.compile(r"cachePoint|tool_search")  # deferred tools are bound beside a provider's search for them
NO_TOKENS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
_MESSAGE_TYPES = ("human", "ai", "tool", "system")
_UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, NotImplementedError)
_KEPT_METADATA = ("finish_reason", "stop_reason", "model_provider", "output_version")


def _texts(*names: str, **choices: list[str]) -> Schema:
    """The schema of a tool that requires these texts."""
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


def _read_tools(options: dict[str, Any]) -> BoundTools:
    bound = BoundTools()
    for tool in options.get("tools") or ():
        bound.functions += (functions := specs_of(tool))
        if not functions or "function_declarations" in (tool if isinstance(tool, dict) else ()):
            _add_own_format(tool, bound)
    for tool in (*(_bedrock_config(options).get("tools") or ()), *(options.get("functions") or ())):
        _add_to_offered(tool, bound)
    if options.get("mcp_servers"):
        bound.hosted.append("mcp_servers")
    return bound


def _read_choice(options: dict[str, Any], names: list[str]) -> tuple[list[str], bool]:
    """Which of these tools the model may call, and whether it has to call one."""
    choice = options.get("tool_choice") or _bedrock_config(options).get("toolChoice") or options.get("function_call")
    if not choice and isinstance(config := jsonable(options.get("tool_config")), dict):  # Gemini's
        calling = config.get("function_calling_config") or {}
        choice = {"mode": str(calling.get("mode") or "auto").lower(), "tools": calling.get("allowed_function_names")}
    if isinstance(choice, dict):
        choice = choice.get("allowed_tools", choice)
        if "mode" in choice:
            listed = list(map(_name_in, choice.get("tools") or names))
            return [] if choice["mode"] == "none" else listed, choice["mode"] in ("any", "required")
        choice = _name_in(choice)
    if isinstance(choice, list) or choice in names:
        return choice if isinstance(choice, list) else [choice], True
    return [] if choice == "none" else names, choice in (True, "any", "required")


def _bedrock_config(options: dict[str, Any]) -> dict[str, Any]:
    return options.get("toolConfig") or {}


def _name_in(entry: Any) -> str:
    """The tool that an entry names, or else its kind. Bedrock and Gemini give the kind as its only key."""
    if not isinstance(entry, dict):
        return entry if isinstance(entry, str) else getattr(entry, "name", type(entry).__name__)
    inner = (entry[key] for key in ("function", "custom", "tool", "systemTool") if isinstance(entry.get(key), dict))
    return str(next(inner, entry).get("name") or entry.get("type") or next(iter(entry), ""))


def _add_to_offered(tool: Any, bound: BoundTools) -> None:
    if functions := specs_of(tool):
        bound.own_format += functions
    else:
        _add_own_format(tool, bound)


def _add_own_format(tool: Any, bound: BoundTools) -> None:
    """For a tool in a provider's own form, which is no plain function."""
    if hasattr(tool, "function_declarations") and not isinstance(tool, type):
        tool = tool.model_dump(mode="json", exclude_none=True)
    elif getattr(tool, "metadata", None) and tool.metadata.get("type") == "custom_tool":
        tool = convert_to_openai_tool(tool)
    kind, name = (tool.get("type") if isinstance(tool, dict) else None), _name_in(tool)
    if kind == "custom":  # it takes free text, which LangChain files under this name
        bound.own_format.append(ToolSpec(name, tool.get("description") or "", _texts("__arg1")))
    elif kind == "namespace":
        for inner in tool.get("tools") or ():
            _add_to_offered(inner, bound)
    elif "name" in (tool if kind else ()) and (schema := _KNOWN_BY_TYPE.get(re.sub(r"_\d+$", "", str(kind)))):
        bound.own_format.append(ToolSpec(name, "", schema))
    elif isinstance(tool, dict) and "functionDeclarations" in tool:
        _add_to_offered({"function_declarations": tool["functionDeclarations"]}, bound)
    else:
        names = [name]
        if isinstance(tool, dict) and not kind and "systemTool" not in tool:  # Gemini gives each tool as a key
            names = [key for key in tool if tool[key] is not None and key != "function_declarations"]
        for name in (name for name in names if not _NO_TOOL.match(kind or name)):
            (bound.hosted if _HOSTED.match(kind or name) else bound.unreadable).append(name)


def specs_of(tool: Any) -> list[ToolSpec]:
    """The functions in a bound tool. Recordings are matched on these, so a new form goes in `_add_own_format`."""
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
    plain = {"anyOf" if key == "any_of" else key: _lowercase_types(value) for key, value in node.items()}
    if isinstance(plain.get("type"), str):
        plain["type"] = plain["type"].lower()
    return plain


def request_of(call: ModelCall, messages: list[BaseMessage], options: Args, kept: Args, model: Args) -> ModelRequest:
    """`kept` are options that the model holds itself. They change what is offered, and not what a recording matches."""
    bound = sent = _read_tools(options)
    output = _output(kept | options if call.is_searching else options, has_tools=bool(sent.functions))
    if kept:
        bound = _read_tools(options := kept | options)
    tools = [*bound.functions, *bound.own_format]
    if any(map(_is_dispatcher, tools)):
        tools = [*(tool for tool in tools if not _is_dispatcher(tool)), *call.held_tools(_found_by_search(messages))]
    allowed, is_forced = _read_choice(options, [tool.name for tool in tools])
    offered = [tool for tool in tools if tool.name in allowed]
    # Some models cannot be forced to call the tool of `with_structured_output`, and are only asked to.
    is_structured = output is None and len(tools) == 1 and bool(options.get("ls_structured_output_format"))
    is_serial = isinstance(given := options.get("tool_choice"), dict) and given.get("disable_parallel_tool_use")
    request = ModelRequest(
        call.role,
        list(map(message_of, messages)),
        sent.functions,
        output=output,
        offered=offered,
        is_forced=(is_forced or is_structured) and bool(offered),
        hosted=bound.hosted,
        servers=servers_in(options),
        unreadable=bound.unreadable,
        parallel=options.get("parallel_tool_calls") is not False and not is_serial,
        inside=call.inside,
        node=(call.path, call.where.nodes),
        continues=bool(options.get("previous_response_id") or options.get("conversation")),
        model=model,
    )
    return with_raw_fields(request, {"prompt": options.get("prompt")}, options.get("extra_body"))


def _is_dispatcher(tool: ToolSpec) -> bool:
    """Tool-search middleware may leave what it found unbound. It turns a call of this into a direct call of that."""
    return tool.name == "call_tool" and tool.description.startswith("Run a tool found by")


def _found_by_search(messages: Sequence[BaseMessage]) -> list[str]:
    artifacts = (getattr(message, "artifact", None) for message in messages)
    found = (name for artifact in artifacts if isinstance(artifact, list) for name in artifact)
    return list(dict.fromkeys(name for name in found if isinstance(name, str)))


def as_message(saved: Any) -> BaseMessage | None:
    """A message in any form that a state, a server or an export holds one in, or None for anything else."""
    if isinstance(saved, BaseMessage):
        return saved
    with suppress(*_UNREADABLE):
        if isinstance(saved, Mapping) and saved.get("type") == "constructor":  # `dumpd`, read with nothing imported
            saved = {**saved["kwargs"], "type": saved["id"][-1]}
        if isinstance(saved, Mapping) and "data" in saved and "content" not in saved:
            return messages_from_dict([dict(saved)])[0]
        kind = str(saved.get("type")) if isinstance(saved, Mapping) else ""
        if (kind := kind.removesuffix("Chunk").removesuffix("Message").lower()) in _MESSAGE_TYPES:
            return messages_from_dict([{"type": kind, "data": {**saved, "type": kind}}])[0]
    with suppress(*_UNREADABLE):
        return convert_to_messages([saved])[0]
    return None


def message_of(message: BaseMessage) -> Message:
    """Recordings are matched on the role, content and calls that this gives, so those must never change."""
    if isinstance(message, AIMessage):
        raw_calls = message.additional_kwargs.get("tool_calls") or ()
        written: list[Any] = [*message.invalid_tool_calls, *raw_calls, *_blocks(message)]
        unparsed = [item.get("call_id") or item.get("id") for item in written if isinstance(item, dict)]
        return Message("ai", message.content, _calls(message), unparsed=unparsed)
    role = (vars(message) | (message.model_extra or {})).get("role", message.type)  # a getattr that misses is slow
    if isinstance(message, ToolMessage):
        return Message(role, message.content, answers=[message.tool_call_id], is_error=message.status == "error")
    return Message(role, message.content, answers=[block.get("tool_use_id") for block in _blocks(message)])


def _blocks(message: BaseMessage) -> list[dict[str, Any]]:
    return [block for block in message.content if isinstance(block, dict)] if type(message.content) is list else []


def reply_of(given: BaseMessage) -> ModelReply:
    message = message_chunk_to_message(given)
    if not isinstance(message, AIMessage):
        message = AIMessage(message.content, id=message.id)
    tokens = message.usage_metadata["total_tokens"] if message.usage_metadata else 0
    return ModelReply(str(message.text), _calls(message), tokens, message.id, _as_data(message))


def as_ai_message(reply: ModelReply, request: ModelRequest) -> AIMessage:
    if reply.native is not None:
        return AIMessage(**deepcopy(dict(reply.native)))
    return AIMessage(
        reply.text,
        tool_calls=[{"name": call.tool, "args": call.args, "id": call.id} for call in reply.calls],
        additional_kwargs={"parsed": json.loads(reply.text)} if request.output and not reply.calls else {},
        # Agents read these, and a provider always sends them.
        usage_metadata={"input_tokens": 0, "output_tokens": 0, "total_tokens": 0},
        response_metadata={
            "model_name": "stand-in",
            "finish_reason": "tool_calls" if reply.calls else "stop",
            "stop_reason": "tool_use" if reply.calls else "end_turn",
            "token_usage": dict(NO_TOKENS),
        },
    )


def _calls(message: AIMessage) -> list[ProposedCall]:
    return [ProposedCall(call["name"], call["args"], call["id"]) for call in message.tool_calls]


def _as_data(message: AIMessage) -> dict[str, Any]:
    extras = {name: value for name, value in message.additional_kwargs.items() if value and name != "tool_calls"}
    metadata, usage = message.response_metadata, dict(message.usage_metadata or {})
    parts = {
        "content": message.content,
        "tool_calls": [{name: call[name] for name in ("name", "args", "id")} for call in message.tool_calls],
        "invalid_tool_calls": message.invalid_tool_calls,
        "additional_kwargs": extras,
        "response_metadata": {name: value for name, value in metadata.items() if name in _KEPT_METADATA},
        "usage_metadata": {name: value for name, value in usage.items() if isinstance(value, int)},
    }
    return {name: jsonable(value) for name, value in parts.items() if value or name == "content"}


def _output(options: dict[str, Any], *, has_tools: bool) -> ToolSpec | None:
    """The format of a structured output, in whichever option its provider takes it."""
    declared = options.get("ls_structured_output_format") or options.get("structured_output_format") or {}
    anthropic = (options.get("output_config") or {}).get("format") or options.get("output_format")
    formats = [options.get(name) for name in ("response_format", "response_json_schema", "format")]
    for schema in (None if has_tools else declared.get("schema"), *formats, anthropic):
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
