"""Whether the arguments of a call hold a user's answer."""

from collections.abc import Sequence

from simhuman._util.json_data import leaves_of
from simhuman._util.phrases import has_phrase, phrase_pattern
from simhuman.human.forms import render
from simhuman.human.offline.traits import taken_back
from simhuman.human.wording import closest_option, content_words, exact_option, is_among
from simhuman.transcript import Answer, Args, Asked, Event, UserMessage

Said = Answer | UserMessage


def last_word(events: Sequence[Event], position: int, answer: Said) -> tuple[int, Asked, Said]:
    """The question at `position` with its answer, or with the change of mind that replaced it, and its position."""
    asked = events[position]
    assert isinstance(asked, Asked)
    subjects = content_words(asked.text)
    for at, event in enumerate(events[position + 1 :], position + 1):
        if isinstance(event, Said) and (change := taken_back(event.text)):
            about, value = change
            option = closest_option(value, asked.options)
            if option or any(is_among(word, subjects) for word in content_words(about)):
                return at, asked, Answer(text=value, option=option, source="fact")
    return position, asked, answer


def holds(args: Args, arg: str | None, answer: Said, options: Sequence[str]) -> bool:
    """A value may be all of an answer, more than it, or the telling words of a sentence. Every pick has to be there."""
    values = [render(leaf) for leaf in leaves_of(args if arg is None else args.get(arg)) if leaf is not None]
    given = answer if isinstance(answer, Answer) else Answer(text=answer.text, source="fixed")
    option = given.option or exact_option(given.text, options)
    if not (option or given.chosen or given.value is not None):
        parts = (value for value in values if content_words(value))
        return any(has_phrase(value, given.text) for value in values) or any(
            has_phrase(given.text, part) for part in parts
        )
    form = given.value.get(arg, given.value) if isinstance(given.value, dict) else given.value
    picks = given.chosen or ([option] if option else list(map(render, leaves_of(form))))
    others = [other for other in options if other not in picks]
    found = (any(_stands_for(value, pick, others) for value in values) for pick in picks)
    return any(found) if arg is not None and isinstance(form, dict) else bool(picks) and all(found)


def _stands_for(value: str, pick: str, others: Sequence[str]) -> bool:
    """One option may be part of another. A value that lists them all does not show the pick either."""
    options = [pick, *others]
    named = {exact_option(found, options) for found in phrase_pattern(options).findall(value)}
    if others and named >= set(options):
        return False
    return pick in named or closest_option(value, options) == pick
