"""A static breakpoint before a tool node. One decision covers the batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage, convert_to_messages

from simhuman._util.json_data import jsonable
from simhuman.pauses import Approval, Batch, Pause, Update
from simhuman.transcript import ToolCall

_REJECTED = "The reviewer rejected this call. It was not run."


@dataclass
class MessagesUpdate(Update):
    """New or changed messages, and the `whole` list for a state whose reducer cannot merge them."""

    whole: list[Any] = field(default_factory=list)


def pending_calls(state: Any) -> list[ToolCall]:
    """The calls of the last model message that have no result yet."""
    found = _pending(state)
    return [ToolCall(tool=call["name"], args=jsonable(call["args"])) for call in found[2]] if found else []


def before_tools(pause: Pause) -> Batch | None:
    found = _pending(pause.state) if pause.breakpoint and pause.calls else None
    if found is None:
        return None
    key, message, calls = found
    history = pause.state[key]

    def encode(answers: list[tuple[str, Any]]) -> Update | None:
        pairs = list(zip(calls, answers, strict=True))
        if any(kind in ("reject", "respond") for kind, _ in answers):
            results = [_result(call, kind, text) for call, (kind, text) in pairs]
            # Sent as a resume value, a reject is ignored and the node runs. This takes the node's place.
            return MessagesUpdate({key: results}, pause.node, [*history, *results])
        edits = {id(call): args for call, (kind, args) in pairs if kind == "edit"}
        if not edits:
            return None
        rewritten = [call | {"args": edits.get(id(call), call["args"])} for call in message.tool_calls]
        edited = message.model_copy(update={"tool_calls": rewritten})
        return MessagesUpdate({key: [edited]}, None, [edited if item is message else item for item in history])

    items = [
        Approval(
            call["name"],
            call["args"],
            approve=("approve", None),
            reject=lambda text: ("reject", text),
            edit=lambda args: ("edit", args),
            respond=lambda text: ("respond", text),
        )
        for call in calls
    ]
    return Batch(items, encode=encode)


def _result(call: Any, kind: str, text: str | None) -> ToolMessage:
    status = "success" if kind == "respond" else "error"
    return ToolMessage(text or _REJECTED, name=call["name"], tool_call_id=call["id"], status=status)


def _pending(state: Any) -> tuple[str, AIMessage, list[Any]] | None:
    if not isinstance(state, Mapping):
        return None
    for key in sorted(state, key=lambda name: name != "messages"):
        answered = set()
        for item in reversed(state[key]) if isinstance(state[key], list) else ():
            is_serialized = isinstance(item, dict) and item.get("type") in ("ai", "tool") and "content" in item
            message = convert_to_messages([item])[0] if is_serialized else item
            if isinstance(message, ToolMessage):
                answered.add(message.tool_call_id)
                continue
            calls = [call for call in getattr(message, "tool_calls", ()) if call["id"] not in answered]
            if calls and isinstance(message, AIMessage):
                return key, message, calls
            break
    return None
