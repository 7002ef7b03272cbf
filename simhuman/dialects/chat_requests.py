"""What an agent asks of the user in a plain reply, with no pause."""

import re
from collections.abc import Iterator, Sequence

from simhuman.human.requests import (
    LIST_ITEM,
    QUESTION_MARK,
    asks_for_a_choice,
    asks_for_details,
    is_go_ahead,
    leaves_request_open,
    requests_in,
)
from simhuman.human.wording import fold, vocabulary, words
from simhuman.pauses import Question

_SUMS_UP = re.compile(r"\b(?:summary|summari[sz]e|details|so far|recap|breakdown|steps|noted|i(?:'ve| have) (?!found))")
_OFFERS = re.compile(r"\b(?:options?|choices?|alternatives|available|choose|found|offer|either|(?:i|we|you) can)\b")
_POINTS_AT_THE_LIST = re.compile(
    r"\b(?:(?:which|what) (?:ones?|of|would|do|will|works|suits|sounds|is it)|(?:one|any|either) of|options?|choice)\b"
)
_ENGLISH = vocabulary("the you your what is are please how when where who need")
_VERSION_1_SIGN_OFF = re.compile(
    r"[^.!?]*\b(?:anything|something|what) (?:else|more|further)\b[^.!?]*\?\W*$", re.IGNORECASE
)


def question_in_reply(reply: str) -> Question | None:
    """What a reply asks, however it is put. A list to choose from gives the options. A sign-off asks nothing."""
    if not leaves_request_open(reply):
        return None
    lines = reply.splitlines()
    for start, end in reversed(list(_lists(lines))):
        before, after, items = "\n".join(lines[:start]), "\n".join(lines[end:]), _outer_items(lines[start:end])
        if len(items) > 1 and _is_offer(before, items, after):
            return Question(_without_list(before, after), items)
    return Question(reply)


def question_in_messages(texts: Sequence[str]) -> Question | None:
    """All that several messages ask, as one question."""
    asked = [question for text in dict.fromkeys(texts) if (question := question_in_reply(text))]
    options = next((question.options for question in reversed(asked) if question.options), ())
    return Question("\n\n".join(question.text for question in asked), options) if asked else None


def version_1_question(reply: str) -> Question | None:
    """As when version 1 recordings were made: only a question mark asks, and any list is the options."""
    if not QUESTION_MARK.search(_VERSION_1_SIGN_OFF.sub("", reply[-2000:])):
        return None
    items = [item.replace("**", "") for item in LIST_ITEM.findall(reply)]
    if len(items) < 2 or any(QUESTION_MARK.search(item) for item in items):
        return Question(reply)
    return Question(" ".join(LIST_ITEM.sub("", reply).split()), items)


def _lists(lines: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Where each list starts and ends. Blank and indented lines do not end one."""
    start = None
    for at, line in enumerate([*lines, "end"]):
        if LIST_ITEM.match(line):
            start = at if start is None else start
        elif start is not None and line[:1].strip():
            yield start, at
            start = None


def _outer_items(lines: Sequence[str]) -> list[str]:
    items = [(len(line) - len(line.lstrip()), item[1]) for line in lines if (item := LIST_ITEM.match(line))]
    return [text.replace("**", "").rstrip(":") for indent, text in items if indent <= items[0][0]]


def _without_list(before: str, after: str) -> str:
    """On one line, unless that would run a request into another list or sentence."""
    text = f"{before.strip()}\n{after.strip()}".strip()
    one_line = " ".join(text.split())
    return text if LIST_ITEM.search(text) or not requests_in(one_line) else one_line


def _is_offer(before: str, items: Sequence[str], after: str) -> bool:
    """Whether a list is one to choose from, and not a summary or a list of needed details."""
    if any(requests_in(f"- {item}") for item in items):
        return False
    lead_in = before.strip().rpartition("\n")[2]
    if asked := requests_in(lead_in):
        if is_go_ahead(asked[-1]) and not asked[-1].endswith(" to:"):
            return any(words(item)[:1] == ["yes"] for item in items)
        return not asks_for_details(asked[-1]) and (asks_for_a_choice(asked[-1]) or not _SUMS_UP.search(fold(lead_in)))
    asked = [fold(request) for request in requests_in(after) or requests_in(before) if not is_go_ahead(request)]
    is_offered = bool(_OFFERS.search(fold(lead_in)))
    if any(_POINTS_AT_THE_LIST.search(request) for request in asked):
        return True
    if not is_offered and (_SUMS_UP.search(fold(lead_in)) or all(": " in item for item in items)):
        return False
    # Where the words cannot be read, a plain list beside a question is taken for its options.
    return any(
        asks_for_a_choice(request) or _ENGLISH.isdisjoint(words(request)) or (is_offered and "like" in words(request))
        for request in asked
    )
