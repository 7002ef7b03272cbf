"""Pauses that publish a JSON Schema for their answer. One that is really a yes/no gate belongs to the policy."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from simhuman._util import json_schema
from simhuman._util.json_schema import Schema
from simhuman.dialects.payloads import find_args, find_tool, first_of, walk
from simhuman.dialects.questions import QUESTION_KEYS, TEXT_KEYS
from simhuman.dialects.reading.words import APPROVAL_WORD
from simhuman.pauses import Approval, Pause, Question
from simhuman.spec.target import Target
from simhuman.transcript import Args

_ANSWER_FIELD = re.compile(r"answer|value|decision|response|result|choice|action|type|verdict|yes", re.I)
_COMMENT_FIELD = re.compile(r"comment|reason|message|feedback|note", re.I)
_YES = re.compile(r"y|yes|ok|true|approved?|accept(ed)?|confirm(ed)?|allow(ed)?|proceed|continue", re.I)
_NO = re.compile(r"n|no|false|reject(ed)?|den(y|ied)|declined?|cancel(l?ed)?|abort|stop", re.I)


@dataclass
class YesNo:
    """The two answers of a schema. `is_explicit` says that its own words speak of approval."""

    yes: Any
    no: Callable[[str], Any]
    is_explicit: bool


def response_schema(target: Target, gates_near: Callable[[], list[str]], pause: Pause) -> Approval | Question | None:
    """The dialect that needs to know the suite's gates. `gates_near` names those that the paused node can reach."""
    if not pause.schema:
        return None
    schema = json_schema.inline(pause.schema)
    text = _text(pause.value) or schema.get("description") or schema.get("title") or "Please fill this in."
    if (answers := yes_no(schema)) is not None:
        is_approval = answers.is_explicit or bool(APPROVAL_WORD.search(text))
        if (call := _call_in_question(pause, is_approval, target, gates_near)) is not None:
            return Approval(*call, approve=answers.yes, reject=answers.no)
        if answers.is_explicit:
            return None
    return None if _holds_a_verdict(schema) else form_question(text, schema)


def _call_in_question(
    pause: Pause, is_approval: bool, target: Target, gates_near: Callable[[], list[str]]
) -> tuple[str, Args | None] | None:
    """The call that a yes would let through, with the arguments that are known of it."""
    gated = list(target.gates)
    shown = found[1] if (found := find_args(pause.value)) else None
    if (inside := pause.inside) is not None and find_tool(pause.value, gated) is None:
        is_gate = inside.tool in gated or (is_approval and inside.tool not in target.safe)
        return (inside.tool, shown or inside.args) if is_gate else None
    waiting = [call for call in pause.calls if call.tool in gated]
    named = [name for name in gated if re.search(rf"\b{re.escape(name)}\b", repr(pause.value))]
    candidates = named or [call.tool for call in waiting][:1] or gates_near()
    if not candidates and is_approval:
        candidates = gated or [pause.node]
    if len(candidates) != 1:
        return None
    same_tool = [call.args for call in (*filter(None, [pause.inside]), *waiting) if call.tool == candidates[0]]
    return candidates[0], shown or (same_tool[0] if len(same_tool) == 1 else None)


def _text(value: Any) -> str:
    if isinstance(value, dict) and isinstance(text := first_of(value, (*QUESTION_KEYS, *TEXT_KEYS)), str):
        return text
    return " ".join(item for _, item in walk(value) if isinstance(item, str))


def form_question(text: str, schema: Schema, encode: Callable[[Any], Any] | None = None) -> Question:
    return Question(text, [str(choice) for choice in json_schema.choices(schema)], schema=schema, encode=encode)


def _pair(schema: Schema) -> tuple[Any, Any] | None:
    """The yes and the no of a boolean, or of an enum that has both."""
    if json_schema.branches(schema)[0].get("type") == "boolean":
        return True, False
    listed = json_schema.choices(schema)
    yes, no = ([choice for choice in listed if word.fullmatch(str(choice))] for word in (_YES, _NO))
    return (yes[0], no[0]) if yes and no else None


def yes_no(schema: Schema) -> YesNo | None:
    if (pair := _pair(schema)) is not None:
        return YesNo(pair[0], lambda _: pair[1], bool(APPROVAL_WORD.search(str(pair[0]))))
    fields = schema.get("properties", {})
    pairs = {name: found for name, field in fields.items() if (found := _pair(field)) is not None}
    explicit = [name for name, found in pairs.items() if APPROVAL_WORD.search(f"{name} {found[0]}")]
    name = next(iter(explicit or filter(_ANSWER_FIELD.fullmatch, pairs)), None)
    comments = [other for other in fields if other != name and _COMMENT_FIELD.search(other)]
    required = [other for other in schema.get("required", ()) if other != name]
    if name is None or not set(required) <= set(comments):
        return None
    blanks, (yes, no) = dict.fromkeys(required, ""), pairs[name]

    def refusal(message: str) -> dict[str, Any]:
        return blanks | {name: no} | dict.fromkeys(comments[:1] if message else (), message)

    return YesNo(blanks | {name: yes}, refusal, bool(explicit))


def _holds_a_verdict(schema: Schema) -> bool:
    """Whether a larger form, or one of several alternatives, would have the persona approve something."""
    fields = [item for branch in json_schema.branches(schema) for item in branch.get("properties", {}).items()]
    words = (" ".join([name if _pair(field) else "", *map(str, json_schema.choices(field))]) for name, field in fields)
    return any(re.search("approv|authori[sz]", text, re.I) for text in words)
