"""Which words say yes, and which say no."""

import re
from collections.abc import Collection
from typing import Any

_OPPOSITES = {
    "approve": "reject",
    "approved": "rejected",
    "accept": "reject",
    "accepted": "rejected",
    "yes": "no",
    "y": "n",
    "true": "false",
    "continue": "cancel",
    "confirm": "cancel",
    "confirmed": "cancelled",
    "proceed": "cancel",
    "allow": "deny",
    "allowed": "denied",
    "ok": "cancel",
    "okay": "cancel",
    "go": "stop",
    "lgtm": "reject",
}
_MORE_NOES = {"decline", "declined", "abort", "canceled", "refuse", "disapprove", "discard", "skip", "ignore", "block"}
ASKS_FOR_CHANGES = {"revise", "revision", "rewrite", "regenerate", "redo", "rework", "feedback", "changes"}
"""These refuse the action as it is, and often come with a comment."""
_NEGATIONS = {"not", "dont", "never"}
_FILLERS = {"is", "it", "this", "user", "human", "call", "tool", "action", "ahead", "please", "do", "request", "once"}
APPROVAL_WORD = re.compile(
    r"approv|confirm|proceed|allow|accept|authori[sz]|permi|consent|go.ahead|sign(?:ed)?.?off|\bok\b|\bsure\b", re.I
)
ACTION_WORD = re.compile(
    r"\b(?:send|delete|remove|publish|post|pay|buy|book|deploy|run|execute|submit|transfer|refund|apply|merge)\b", re.I
)


def words_in(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text.replace("'", ""))]


def meaning(value: Any, action: Collection[str] = ()) -> bool | None:
    """True for a yes and False for a no. The words of the `action` itself settle nothing."""
    if not isinstance(value, str):
        return value if isinstance(value, bool) else None
    said = [word for word in words_in(value) if word not in _FILLERS]
    is_negated = any(word in _NEGATIONS for word in said)
    match [word for word in said if word not in _NEGATIONS and (word not in action or word in ("yes", "no"))]:
        case [word] if word in _OPPOSITES:
            return not is_negated
        case [word] if not is_negated and (word in _OPPOSITES.values() or word in _MORE_NOES | ASKS_FOR_CHANGES):
            return False
    return None


def opposite(value: Any, action: Collection[str] = ()) -> Any:
    """The other answer, in the same form: "[ACCEPTED]" gives "[REJECTED]". None if there is no such word."""
    if isinstance(value, bool):
        return not value
    pairs = (
        _OPPOSITES if meaning(value) else {no: yes for yes, no in reversed(_OPPOSITES.items())} | {"cancel": "continue"}
    )
    for found in re.finditer(r"[A-Za-z]+", value):
        if (other := pairs.get(found[0].lower())) is not None:
            other = "reject" if other in action and meaning(value) else other
            cased = other.upper() if found[0].isupper() else other.title() if found[0].istitle() else other
            return value[: found.start()] + cased + value[found.end() :]
    return None
