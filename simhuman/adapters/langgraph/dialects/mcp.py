"""An MCP server's request for input, as LangChain passes it on."""

from typing import Any

from simhuman._util import json_schema
from simhuman.dialects.forms import YesNo, form_question, yes_no
from simhuman.dialects.payloads import has_keys
from simhuman.dialects.reading.words import APPROVAL_WORD
from simhuman.pauses import Approval, Batch, Pause, Question
from simhuman.spec.target import Target


def elicitation(target: Target, pause: Pause) -> Batch | None:
    if not has_keys(pause.value, "type", "requests") or pause.value["type"] != "mcp_elicitation":
        return None
    keys = [request["key"] for request in pause.value["requests"]]
    items = [_item(target, pause, request) for request in pause.value["requests"]]
    return Batch(items, encode=lambda responses: {"responses": dict(zip(keys, responses, strict=True))})


def _item(target: Target, pause: Pause, request: dict[str, Any]) -> Approval | Question:
    tool, text, decline = pause.value["tool_name"], request["message"], {"action": "decline"}
    schema = json_schema.inline(request.get("requested_schema") or {})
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
