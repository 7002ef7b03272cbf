"""Translates LangChain's prompts, options and replies to the core's types, and back."""

import json
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, message_chunk_to_message

from simhuman._util.json_data import jsonable
from simhuman.adapters.langchain.bound_tools import read_choice, read_tools, specs_of
from simhuman.intercept.model_calls import ModelCall
from simhuman.protocol.model import Message, ModelReply, ModelRequest, ProposedCall, ToolSpec

_KEPT_METADATA = ("finish_reason", "stop_reason", "model_provider", "output_version")


def request_of(
    call: ModelCall,
    messages: Sequence[BaseMessage],
    options: dict[str, Any],
    kept: dict[str, Any],
    model: dict[str, Any],
) -> ModelRequest:
    """`kept` are options that the model holds itself. They change what is offered, and not what a recording matches."""
    bound = sent = read_tools(options)
    output = _output(options, has_tools=bool(sent.functions))
    if kept and not options.get("tools"):
        bound = read_tools(options := kept | options)
    tools = [*bound.functions, *bound.own_format]
    if any(map(_is_dispatcher, tools)):
        tools = [*(tool for tool in tools if not _is_dispatcher(tool)), *call.held_tools(_found_by_search(messages))]
    choice = read_choice(options, [tool.name for tool in tools])
    offered = [tool for tool in tools if choice.only is None or tool.name in choice.only]
    is_serial = isinstance(given := options.get("tool_choice"), dict) and given.get("disable_parallel_tool_use")
    return ModelRequest(
        call.role,
        list(map(message_of, messages)),
        sent.functions,
        output=output,
        offered=offered,
        is_forced=choice.is_forced and bool(offered),
        hosted=bound.hosted,
        unreadable=bound.unreadable,
        parallel=options.get("parallel_tool_calls") is not False and not is_serial,
        inside=call.inside,
        node=(call.path, call.where.nodes),
        continues=bool(options.get("previous_response_id") or options.get("conversation")),
        model=model,
    )


def _is_dispatcher(tool: ToolSpec) -> bool:
    """Tool-search middleware may leave what it found unbound. It turns a call of this into a direct call of that."""
    return tool.name == "call_tool" and tool.description.startswith("Run a tool found by")


def _found_by_search(messages: Sequence[BaseMessage]) -> list[str]:
    artifacts = (getattr(message, "artifact", None) for message in messages)
    found = (name for artifact in artifacts if isinstance(artifact, list) for name in artifact)
    return list(dict.fromkeys(name for name in found if isinstance(name, str)))


def message_of(message: BaseMessage) -> Message:
    """Recordings are matched on the role, content and calls that this gives, so those must never change."""
    if isinstance(message, AIMessage):
        written: list[Any] = [
            *message.invalid_tool_calls,
            *(message.additional_kwargs.get("tool_calls") or ()),
            *_blocks(message),
        ]
        unparsed = [item.get("call_id") or item.get("id") for item in written if isinstance(item, dict)]
        return Message("ai", message.content, _calls(message), unparsed=unparsed)
    role = getattr(message, "role", message.type)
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
            "token_usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        },
    )


def _calls(message: AIMessage) -> list[ProposedCall]:
    return [ProposedCall(call["name"], call["args"], call["id"]) for call in message.tool_calls]


def _as_data(message: AIMessage) -> dict[str, Any]:
    extras = {name: value for name, value in message.additional_kwargs.items() if value and name != "tool_calls"}
    parts = {
        "content": message.content,
        "tool_calls": [{name: call[name] for name in ("name", "args", "id")} for call in message.tool_calls],
        "invalid_tool_calls": message.invalid_tool_calls,
        "additional_kwargs": extras,
        "response_metadata": {
            name: value for name, value in message.response_metadata.items() if name in _KEPT_METADATA
        },
        "usage_metadata": message.usage_metadata
        and {name: value for name, value in message.usage_metadata.items() if isinstance(value, int)},
    }
    return {name: jsonable(value) for name, value in parts.items() if value or name == "content"}


def _output(options: dict[str, Any], *, has_tools: bool) -> ToolSpec | None:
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
