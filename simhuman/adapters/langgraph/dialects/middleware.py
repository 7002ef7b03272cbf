"""LangChain's HumanInTheLoopMiddleware, batched and per call."""

from typing import Any

from simhuman._util import json_schema
from simhuman.dialects.payloads import has_keys
from simhuman.dialects.questions import question_of_call
from simhuman.pauses import NOT_ALLOWED, Approval, Batch, Pause, Question
from simhuman.transcript import DECISION_KINDS, Args


def batched(pause: Pause) -> Batch | None:
    if not has_keys(pause.value, "action_requests", "review_configs"):
        return None
    allowed = {config["action_name"]: config["allowed_decisions"] for config in pause.value["review_configs"]}
    items = [_review(action, allowed[action["name"]], can_rename=True) for action in pause.value["action_requests"]]
    return Batch(items, encode=lambda decisions: {"decisions": decisions})


def per_call(pause: Pause) -> Approval | Question | None:
    if not has_keys(pause.value, "type", "name", "args") or pause.value["type"] != "tool_approval":
        return None
    options = json_schema.branches(json_schema.inline(pause.schema or {}))
    allowed = [kind for option in options for kind in json_schema.choices(option.get("properties", {}).get("type", {}))]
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
