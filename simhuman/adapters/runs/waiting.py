"""A call that waits when a run ends, as a pause, and what it means.

Its payload is {"type", "tool", "args", "metadata", "allowed"}. The type is "approval", "question" or "external". It is
resumed with True, False, a text for its result, {"reject": message} or {"edit": args}.
"""

import re
from typing import Any

from simhuman.dialects.payloads import has_keys
from simhuman.dialects.questions import question_in, question_of_call
from simhuman.errors import HarnessError
from simhuman.pauses import Approval, Pause, Question
from simhuman.spec.target import Target
from simhuman.transcript import DecisionKind

_ASKS = re.compile(
    r"^ask$|clarif|(?:^|_)ask_(?:(?:the|a|for)_)?(?:user|human|customer|question|input|follow)"
    r"|(?:user|human)_(?:input|question|answer|feedback)$",
    re.IGNORECASE,
)
_PERSON = "user|human|customer|person|operator|reviewer"
_ASKS_A_PERSON = re.compile(rf"\b(?:ask|consult|prompt)\w* (?:\w+ ){{0,2}}(?:{_PERSON})s?\b(?!')", re.IGNORECASE)


def asks_the_user(tool: str) -> bool:
    return bool(_ASKS.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", tool)))


def meaning_of(target: Target, pause: Pause) -> Approval | Question | None:
    if not has_keys(call := pause.value, "type", "tool", "args", "metadata", "allowed"):
        return None
    tool, args = call["tool"], call["args"]
    if call["type"] == "question" or (tool not in target.gates and asks_the_user(tool)):
        written = question_in(call["metadata"])
        return Question(written.text, written.options) if written else question_of_call(tool, args, None, str)
    if call["type"] == "external":
        return None
    return Approval(
        tool,
        args,
        approve=True,
        reject=lambda message: {"reject": message},
        edit=(lambda edited: {"edit": edited}) if "edit" in call["allowed"] else None,
        respond=str,
    )


def is_for_the_user(call: dict[str, Any], description: str) -> bool:
    """Whether a call that the application has to carry out is a question.

    An argument called "question" is not enough, since a search or a background job takes one too.
    """
    names_a_person = re.search(_PERSON, call["tool"], re.IGNORECASE) or _ASKS_A_PERSON.search(description)
    is_written = "question" in call["metadata"] or ("question" in call["args"] and bool(names_a_person))
    return is_written or asks_the_user(call["tool"])


def decision_in(value: Any) -> tuple[DecisionKind, Any]:
    match value:
        case True:
            return "approve", None
        case False | None:
            return "reject", None
        case {"reject": message} if len(value) == 1:
            return "reject", message or None
        case {"edit": dict(args)} if len(value) == 1:
            return "edit", args
        case str() | int() | float() | list() | dict():
            return "respond", value
    raise HarnessError(
        f'A waiting call cannot be resumed with {value!r}. Give True, False, a text or {{"edit": args}}.'
    )
