"""The pauses that LangGraph and the libraries around it define."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, ToolMessage

from simhuman._util.json_data import branches, choices, inline, jsonable
from simhuman._util.phrases import APPROVAL_WORD
from simhuman.adapters.langchain.messages import as_message
from simhuman.dialects.payloads import has_keys
from simhuman.dialects.questions import YesNo, form_question, options_in, question_of_call, yes_no
from simhuman.pauses import DISMISSED, NOT_ALLOWED, Approval, Batch, Dismissible, Pause, Question, Update
from simhuman.spec.target import Target
from simhuman.transcript import DECISION_KINDS, Args, ToolCall

_REJECTED = "The reviewer rejected this call. It was not run."


def batched(pause: Pause) -> Batch | None:
    if not has_keys(pause.value, "action_requests", "review_configs"):
        return None
    allowed = {config["action_name"]: config["allowed_decisions"] for config in pause.value["review_configs"]}
    items = [_review(action, allowed[action["name"]], can_rename=True) for action in pause.value["action_requests"]]
    return Batch(items, encode=lambda decisions: {"decisions": decisions})


def per_call(pause: Pause) -> Approval | Question | None:
    if not has_keys(pause.value, "type", "name", "args") or pause.value["type"] != "tool_approval":
        return None
    options = branches(inline(pause.schema or {}))
    allowed = [kind for option in options for kind in choices(option.get("properties", {}).get("type", {}))]
    return _review(pause.value, allowed or list(DECISION_KINDS), can_rename=False)


def _review(action: dict[str, Any], allowed: list[str], *, can_rename: bool) -> Approval | Question:
    name, args = action["name"], action.get("args", action.get("arguments"))

    def respond(message: str) -> dict[str, Any]:
        return {"type": "respond", "message": message}

    def reject(message: str | None) -> dict[str, Any]:
        return {"type": "reject", "message": message} if message else {"type": "reject"}

    def rename(tool: str, args: Args) -> dict[str, Any]:
        return {"type": "edit", "edited_action": {"name": tool, "args": args}}

    if set(allowed) == {"respond"}:
        return question_of_call(name, args, action.get("description"), respond)
    return Approval(
        name,
        args,
        approve={"type": "approve"} if "approve" in allowed else NOT_ALLOWED,
        reject=reject if "reject" in allowed else NOT_ALLOWED,
        edit=(lambda edited: rename(name, edited)) if "edit" in allowed else None,
        respond=respond if "respond" in allowed else None,
        rename=rename if can_rename and "edit" in allowed else None,
    )


def agent_inbox(pause: Pause) -> Batch | None:
    # The inbox answers with a list even when it was sent a single request.
    requests = pause.value if isinstance(pause.value, list) else [pause.value]
    if not requests or not all(has_keys(request, "action_request", "config") for request in requests):
        return None
    return Batch([_inbox_review(request) for request in requests])


def _inbox_review(request: dict[str, Any]) -> Approval | Question:
    name, args = request["action_request"]["action"], request["action_request"].get("args")
    can = {kind: request["config"].get(f"allow_{kind}") for kind in ("accept", "edit", "respond", "ignore")}
    ignore = {"type": "ignore", "args": None}

    def respond(message: str) -> dict[str, Any]:
        return {"type": "response", "args": message}

    def rename(tool: str, args: Args) -> dict[str, Any]:
        return {"type": "edit", "args": {"action": tool, "args": args}}

    if not can["accept"] and not can["edit"]:
        asked = question_of_call(
            name, args, request.get("description"), respond if can["respond"] else lambda _: ignore
        )
        if not (can["respond"] and can["ignore"]):
            return asked
        return Dismissible(
            asked.text, asked.options, encode=lambda text: ignore if text == DISMISSED else respond(text)
        )
    return Approval(
        name,
        args,
        approve={"type": "accept", "args": None} if can["accept"] else NOT_ALLOWED,
        reject=ignore if can["ignore"] else NOT_ALLOWED,
        edit=(lambda edited: rename(name, edited)) if can["edit"] else None,
        respond=respond if can["respond"] else None,
        rename=rename if can["edit"] else None,
    )


def ask_user(pause: Pause) -> Batch | None:
    if not has_keys(pause.value, "type", "questions") or pause.value["type"] != "ask_user":
        return None

    def encode(answers: list[str]) -> dict[str, Any]:
        return {"status": "cancelled", "answers": [""] * len(answers)} if DISMISSED in answers else {"answers": answers}

    return Batch([_question(item) for item in pause.value["questions"]], encode=encode)


def _question(item: dict[str, Any]) -> Question:
    if item.get("type") != "multi_select":
        return Dismissible(item["question"], list(options_in(item)))
    as_json = partial(json.dumps, ensure_ascii=False)  # every answer is a string, so this is a JSON array inside one
    return Question(item["question"], list(options_in(item)), multiple=True, encode=as_json)


@dataclass
class MessagesUpdate(Update):
    """New or changed messages, and the `whole` list for a state whose reducer cannot merge them."""

    whole: list[Any] = field(default_factory=list)


def pending_calls(state: Any) -> list[ToolCall]:
    """The calls of the last model message that have no result yet."""
    found = _pending(state)
    return [ToolCall(tool=call["name"], args=jsonable(call["args"])) for call in found.calls] if found else []


def before_tools(pause: Pause) -> Batch | None:
    found = _pending(pause.state) if pause.breakpoint and not pause.origin.reads_the_state else None
    if found is None:
        return None
    key, place, message, calls = found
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
        return MessagesUpdate({key: [edited]}, None, [*history[:place], edited, *history[place + 1 :]])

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


class _Pending(NamedTuple):
    """The model's last `message`, which is `state[key][place]`, and its `calls` that have no result yet."""

    key: str
    place: int
    message: AIMessage
    calls: list[Any]


def _pending(state: Any) -> _Pending | None:
    if not isinstance(state, Mapping):
        return None
    for key in sorted(state, key=lambda name: name != "messages"):
        answered = set()
        for place in reversed(range(len(state[key]))) if isinstance(state[key], list) else ():
            item = state[key][place]
            is_serialized = isinstance(item, dict) and item.get("type") in ("ai", "tool") and "content" in item
            message = as_message(item) if is_serialized else item
            if isinstance(message, ToolMessage):
                answered.add(message.tool_call_id)
                continue
            calls = [call for call in getattr(message, "tool_calls", ()) if call["id"] not in answered]
            if calls and isinstance(message, AIMessage):
                return _Pending(key, place, message, calls)
            break
    return None


def elicitation(target: Target, pause: Pause) -> Batch | None:
    if not has_keys(pause.value, "type", "requests") or pause.value["type"] != "mcp_elicitation":
        return None
    keys = [request["key"] for request in pause.value["requests"]]
    items = [_elicited(target, pause, request) for request in pause.value["requests"]]
    return Batch(items, encode=lambda responses: {"responses": dict(zip(keys, responses, strict=True))})


def _elicited(target: Target, pause: Pause, request: dict[str, Any]) -> Approval | Question:
    tool, text, decline = pause.value["tool_name"], request["message"], {"action": "decline"}
    schema = inline(request.get("requested_schema") or {})
    args = pause.inside.args if pause.inside else None
    if request.get("mode") == "url":
        if tool in target.gates:
            return Approval(tool, args, approve={"action": "accept"}, reject=decline)
        actions, text = ["accept", "decline"], f"{text} {request['url']}"
        return Question(text, actions, encode=lambda answer: {"action": answer}, schema={"enum": actions})
    answers = yes_no(schema) if schema.get("properties") else YesNo({}, lambda _: {}, True)
    if answers is not None and tool not in target.safe:
        is_gate = answers.is_explicit or tool in target.gates or APPROVAL_WORD.search(text)
        if is_gate:
            return Approval(tool, args, approve={"action": "accept", "content": answers.yes}, reject=decline)
    return form_question(text, schema or {"type": "object"}, lambda content: {"action": "accept", "content": content})
