"""Small jobs on text: phrases as whole words, ids, counts, and the words for yes and no."""

import re
from collections.abc import Collection, Iterable
from typing import Any

# Scripts from Thai on do not all set their words off with spaces.
_LETTER = r"(?-i:(?=[\0-\u0dff])[^\W_])"
ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
TRUTH = {"yes": True, "true": True, "no": False, "false": False}
"""The words that say nothing else. `meaning` knows all the others, such as "approve"."""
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
_NOES = {*_OPPOSITES.values(), "decline", "declined", "abort", "canceled", "refuse", "disapprove"}
_PASSES_OVER = {"discard", "skip", "ignore", "block"}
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


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def without_ids(text: str) -> str:
    return ID.sub("id", text)


def phrase_pattern(phrases: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the phrases that stands at a place. A blank phrase stands nowhere."""
    longest_first = sorted({phrase.strip() for phrase in phrases} - {""}, key=len, reverse=True)
    return re.compile("|".join(map(_whole, longest_first)) or "(?!)", re.IGNORECASE)


def has_phrase(text: str, phrase: str) -> bool:
    # A pattern is slow to compile.
    return phrase.strip().casefold() in text.casefold() and phrase_pattern([phrase]).search(text) is not None


def _whole(phrase: str) -> str:
    start = f"(?<!{_LETTER})" if re.match(_LETTER, phrase[0]) else ""
    end = f"(?!{_LETTER})" if re.match(_LETTER, phrase[-1]) else ""
    # 2 is not in 2.5 or in 2,000, but it is in 2.0.
    start += r"(?<!\d\.)" if phrase[0].isdigit() else ""
    end += r"(?!\.\d*[1-9]|,\d{3}\b)" if phrase[-1].isdigit() else ""
    return start + re.escape(phrase) + end


def words_in(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text.replace("'", ""))]


def is_a_bare_word(text: str) -> bool:
    """Whether an answer would fit any question, as "yes" does, and so cannot be traced to one."""
    return text.lower() in (*TRUTH, "none", "ok")


def is_yes(word: str) -> bool:
    return word.lower() in _OPPOSITES


def is_no(word: str) -> bool:
    """Whether a word is an outright no. Beside "approve", a "skip" or a "revise" is a third choice."""
    return word.lower() in _NOES


def meaning(value: Any, action: Collection[str] = ()) -> bool | None:
    """True for a yes and False for a no. The words of the `action` itself settle nothing."""
    if not isinstance(value, str):
        return value if isinstance(value, bool) else None
    said = [word for word in words_in(value) if word not in _FILLERS]
    is_negated = any(word in _NEGATIONS for word in said)
    match [word for word in said if word not in _NEGATIONS and (word not in action or word in ("yes", "no"))]:
        case [word] if word in _OPPOSITES:
            return not is_negated
        case [word] if not is_negated and word in _NOES | _PASSES_OVER | ASKS_FOR_CHANGES:
            return False
    return None


def opposite(value: Any, action: Collection[str] = ()) -> Any:
    """The other answer, in the same form: "[ACCEPTED]" gives "[REJECTED]". None if there is no such word."""
    if isinstance(value, bool):
        return not value
    yes_for = {no: yes for yes, no in reversed(_OPPOSITES.items())} | {"cancel": "continue"}
    pairs = _OPPOSITES if meaning(value) else yes_for
    for found in re.finditer(r"[A-Za-z]+", value):
        if (other := pairs.get(found[0].lower())) is not None:
            other = "reject" if other in action and meaning(value) else other
            cased = other.upper() if found[0].isupper() else other.title() if found[0].istitle() else other
            return value[: found.start()] + cased + value[found.end() :]
    return None
