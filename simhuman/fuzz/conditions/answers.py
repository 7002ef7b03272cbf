"""Whether an answer still arrives under a condition, and arrives for the user who gave it."""

from collections.abc import Callable, Iterator
from functools import cache

from simhuman.fuzz.answers.sequel import Sequel
from simhuman.play.outcome import Outcome
from simhuman.results import Violation
from simhuman.transcript import Answer

OWN_WORDS = ("tamarind", "persimmon")
"""Free text for each of two users, which nothing else in a conversation holds."""
_STORE = "the store"


def misplaced_answers(played: Outcome, other: Outcome | None, plainly: Callable[[], Outcome]) -> Iterator[Violation]:
    """`plainly` plays this user's conversation with no condition. That is needed only where something looks wrong."""
    if (given := _first_answer(played)) is None or played.ending is not None:
        return
    position, answer = given
    ours, theirs = answer.text, next((item[1].text for item in [other and _first_answer(other)] if item), answer.text)
    sequel = Sequel(played, position, ())

    @cache
    def usual() -> Sequel | None:
        found = _first_answer(plain := plainly())
        return Sequel(plain, found[0], ()) if found and found[1].text == ours else None

    def is_seen(text: str, where: Sequel | None) -> bool:
        return where is not None and bool(where.count(text).keys() - {_STORE})

    def is_lost() -> bool:
        return not is_seen(ours, sequel) and is_seen(ours, usual())

    target, last = played.agent.target, len(played.transcript.events) - 1
    # Two threads that are given the same user's id may well share what that user said.
    may_share = bool(target.config or target.context is not None or sequel.count(theirs)[_STORE])
    is_leak = theirs in OWN_WORDS and not may_share
    if theirs != ours and is_seen(theirs, sequel) and (is_leak or is_lost()):
        message = f'One user answered "{ours}", and the other\'s "{theirs}" arrived in this conversation.'
        yield Violation(check="answer-mixed-up", message=message, event=last, label="with the other user's answer")
    elif is_lost():
        message = f'The answer "{ours}" reaches nothing here, though it does in a plain conversation.'
        yield Violation(check="answer-lost", message=message, event=last, label="without the answer")


def _first_answer(played: Outcome) -> tuple[int, Answer] | None:
    """The first answer to a pause that can be told from other text."""
    events = enumerate(played.transcript.events)
    answers = ((position, event) for position, event in events if isinstance(event, Answer))
    return next((item for item in answers if item[1].text in OWN_WORDS or len(item[1].option or "") > 2), None)
