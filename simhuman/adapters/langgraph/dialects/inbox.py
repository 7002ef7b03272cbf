"""The Agent Inbox format."""

from typing import Any

from simhuman.dialects.payloads import has_keys
from simhuman.dialects.questions import question_of_call
from simhuman.pauses import NOT_ALLOWED, Approval, Batch, Pause, Question
from simhuman.transcript import Args


def agent_inbox(pause: Pause) -> Batch | None:
    # The inbox answers with a list even when it was sent a single request.
    requests = pause.value if isinstance(pause.value, list) else [pause.value]
    if not requests or not all(has_keys(request, "action_request", "config") for request in requests):
        return None
    return Batch([_review(request) for request in requests])


def _review(request: dict[str, Any]) -> Approval | Question:
    name, args = request["action_request"]["action"], request["action_request"].get("args")
    can = {kind: request["config"].get(f"allow_{kind}") for kind in ("accept", "edit", "respond", "ignore")}
    ignore = {"type": "ignore", "args": None}

    def respond(message: str) -> dict[str, Any]:
        return {"type": "response", "args": message}

    def rename(tool: str, args: Args) -> dict[str, Any]:
        return {"type": "edit", "args": {"action": tool, "args": args}}

    if not can["accept"] and not can["edit"]:
        return question_of_call(name, args, request.get("description"), respond if can["respond"] else lambda _: ignore)
    return Approval(
        name,
        args,
        approve={"type": "accept", "args": None} if can["accept"] else NOT_ALLOWED,
        reject=ignore if can["ignore"] else NOT_ALLOWED,
        edit=(lambda edited: rename(name, edited)) if can["edit"] else None,
        respond=respond if can["respond"] else None,
        rename=rename if can["edit"] else None,
    )
