"""What an agent asks of the user in a plain reply, with no pause."""

import re

from simhuman.pauses import Question

_QUESTION_MARK = re.compile(r"[?？؟](?!\w)")
_SIGN_OFF = re.compile(r"[^.!?]*\b(?:anything|something|what) (?:else|more|further)\b[^.!?]*\?\W*$", re.IGNORECASE)
_LIST_ITEM = re.compile(r"^\s*(?:[-*•]|\(?(?:\d{1,2}|[a-zA-Z])[.)])\s+(.+?)\s*$", re.MULTILINE)


def question_in_reply(reply: str) -> Question | None:
    """The question that a reply ends a turn on, with its list as the options. A sign-off is none."""
    if not _QUESTION_MARK.search(_SIGN_OFF.sub("", reply[-2000:])):
        return None
    items = [item.replace("**", "") for item in _LIST_ITEM.findall(reply)]
    if len(items) < 2 or any(_QUESTION_MARK.search(item) for item in items):
        return Question(reply)
    return Question(" ".join(_LIST_ITEM.sub("", reply).split()), items)
