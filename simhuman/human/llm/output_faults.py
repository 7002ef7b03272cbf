"""The ways in which a model fails to play a user. Each guard gives the reason to feed back, or None."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from rapidfuzz import fuzz

from simhuman.human.requests import sentences
from simhuman.human.wording import exact_option, fold, vocabulary, words
from simhuman.transcript import Answer, Asked, Transcript, UserMessage

_ASSISTANT_TALK = re.compile(
    r"\b(?:how|what) (?:else )?(?:can|may|could) i (?:help|assist|do for) you\b"
    r"|\bhow (?:else )?(?:can|may) i (?:help|assist|be of)\b"
    r"|\b(?:anything|something) else (?:that )?i can (?:help|assist|do for)\b"
    r"|\b(?:i'm|i am|i'd be|i would be|i'll be) (?:here|happy|glad) to (?:help|assist)(?: you\b|[.!]|$)"
    r"|\bi can(?: certainly| definitely)? (?:help|assist) you\b"
    r"|\b(?:as|i'm|i am) (?:an? |your )(?:ai|(?:large )?language model|(?:ai|virtual|helpful) assistant)"
    r"(?: language model)?(?=[,.!]| i\b| and\b|$)"
    r"|\bwould you like me to (?:book|proceed|help|assist|search|look|find|cancel|check)\b"
    r"|\bi(?:'ve| have) (?:successfully )?(?:booked|cancell?ed|scheduled|processed|reserved|updated) your\b"
    r"|\byour \w+ (?:has been|is now) (?:successfully )?(?:booked|confirmed|cancell?ed|scheduled|processed)\b"
    r"|\blet me know if you (?:have any (?:other|more|further) questions|need (?:any )?(?:further|more) help)"
    r"|^\W*(?:assistant|agent|ai)\W{0,2}:",
    re.MULTILINE,
)
_QUOTED = re.compile(r'"[^"]*"|“[^”]*”')
_CLOSING = re.compile(
    r"\b(?:anything|something) else\b|\bany (?:other|more|further) (?:questions|help)|\bthat be all\b"
)
_PLEASANTRIES = vocabulary(
    """a all appreciate bye cheers day done everything for good goodbye great have help i is it lot much needed nice
    no nothing else now ok okay perfect so thank thanks that the very you your"""
)
_SHORTEST_COPY = 5  # words; shorter echoes, such as "Lisbon?" and "Lisbon.", are ordinary
_COPY_LIKENESS = 95
_SHORTEST_LOOP = 4  # words; "No. No." is ordinary
_PADDING = vocabulary("a an hello hey hi i just please the")
_MANNERS = _PADDING | vocabulary("again can could id like much need prefer so still thank thanks very want would you")


def slips_role(text: str) -> bool:
    """Whether the text speaks as the assistant. Quoting the assistant does not count."""
    return bool(_ASSISTANT_TALK.search("\n".join(map(fold, _QUOTED.sub("", text).splitlines()))))


def is_empty(text: str) -> bool:
    """Whether the text is blank or a placeholder. A lone "?" or emoji is a message."""
    return fold(text).strip(" .…{}[]\"'`\u200b") in ("", "null")


def copies(text: str, sources: Iterable[str]) -> bool:
    """Whether the text repeats one of the sources nearly word for word."""
    said = words(text)
    for source in sources:
        if len(said) >= _SHORTEST_COPY and fuzz.ratio(" ".join(said), " ".join(words(source))) >= _COPY_LIKENESS:
            # "You want the red one?" is fairly answered by the same words as a statement.
            return text.rstrip().endswith("?") or not source.rstrip().endswith("?") or _is_open(source)
        if len(said) > 1 and fold(text) == fold(source) and text.rstrip().endswith("?"):
            return True
    return False


def repeats_opening(text: str, opening: str) -> bool:
    """Whether the text is the user's first message over again, or loops back to its own first sentence."""
    said, (first, *later) = words(text), map(words, re.split(r"[.!?。]\s*", text))
    now, then = ([word for word in side if word not in _PADDING] for side in (said, words(opening)))
    return (len(now) > 1 and now == then) or (len(first) >= _SHORTEST_LOOP and first in later)


def says_nothing_new(text: str, transcript: Transcript) -> bool:
    """Whether the text is empty, or only what the user has said before, give or take manners."""
    said = [event.text for event in transcript.events if isinstance(event, UserMessage | Answer)]
    old = {_gist(part) for message in said for part in (message, *sentences(message))}
    parts = {gist for part in sentences(text) if (gist := _gist(part))}
    if is_empty(text) or _gist(text) in old or (parts and parts <= old):
        return True
    # A pick is sent bare, so "A large pizza" repeats the "large" that answered "Which size of pizza?".
    for asked, answer in pairwise(transcript.events):
        if isinstance(asked, Asked) and isinstance(answer, Answer) and answer.option:
            topic = set(words(asked.text)).difference(*map(words, asked.options))
            if tuple(word for word in _gist(text) if word not in topic) == _gist(answer.option):
                return True
    return False


def _gist(text: str) -> tuple[str, ...]:
    return tuple(word for word in words(text) if word not in _MANNERS)


def is_closing(question: str) -> bool:
    """Whether a question only offers more help, so that it needs no answer."""
    return question.count("?") <= 1 and bool(_CLOSING.search(fold(question)))


def message_fault(text: str, heard: Sequence[str], allowed: Sequence[str] = ()) -> str | None:
    """Why a user would not send this, having `heard` the agent. `allowed` texts are options and their own facts."""
    if exact_option(text, allowed) is not None:
        return None
    if is_empty(text):
        return "the message is empty. Write what the user says"
    if slips_role(text):
        return "the message speaks as the assistant. You are the user, who wants help and gives none"
    if copies(text, heard):
        return "the message copies words that you were given. Write the user's own"
    return None


def stop_fault(text: str, question: str | None) -> str | None:
    """Why stopping now would drop the user's last words. Mere thanks are no loss, unless they answer a question."""
    answer_awaited = question is not None and not is_closing(question)
    if is_empty(text) or (not answer_awaited and _PLEASANTRIES.issuperset(words(text))):
        return None
    return (
        "done is true, so the assistant would never get your message. "
        "Set done to false to send it, or leave the text empty to leave"
    )


def _is_open(question: str) -> bool:
    return bool(re.search(r"\b(?:what|which|where|when|who|how|you|your)\b", fold(question)))
