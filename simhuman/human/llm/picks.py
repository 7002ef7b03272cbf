"""How options are put to the model, and when its pick counts.

A small model states the right answer in words, and then picks some option all the same. So the words come first,
and they win when the pick goes against them.
"""

from collections.abc import Sequence

from simhuman._util.json_schema import Schema
from simhuman.human.llm.values import values_in
from simhuman.human.persona.persona import Persona
from simhuman.human.wording import closest_option, content_words, is_among, words
from simhuman.pauses import Question

_WORDS = {"type": "string", "description": "Your true answer."}
_WORDS_FIRST = "First write in text your true answer, from your goal and facts, even if it is not offered."
_PICK_ONE = 'Then set option to the option that says the same, or to "{none}". Name in text the option that you set.'
_PICK_MANY = "Then list the options that say the same, or none if they do not cover it. Name in text those you list."
_NO_OPTION = "none of these"
_YES_OR_NO = (["yes"], ["no"])


def offer(options: list[str], *, multiple: bool) -> tuple[str, dict[str, Schema]]:
    """The instruction, and the fields of the output."""
    if multiple:
        listed = {"type": "array", "items": {"type": "string", "enum": options}}
        return f"{_WORDS_FIRST} {_PICK_MANY}", {"text": _WORDS, "options": listed}
    none = _no_option(options)
    fields: dict[str, Schema] = {"text": _WORDS, "option": {"type": "string", "enum": [*options, none]}}
    return f"{_WORDS_FIRST} {_PICK_ONE.format(none=none)}", fields


def is_only_the_label(text: str, options: Sequence[str]) -> bool:
    """Whether the text is our own name for free text, which tells the agent nothing unless the agent offers it too."""
    return words(text) == words(_NO_OPTION) and words(text) not in map(words, options)


def _no_option(options: Sequence[str]) -> str:
    """The choice that stands for free text. It is never one of the agent's own."""
    label = _NO_OPTION
    while label in options:
        label = f"({label})"
    return label


def standing(picks: list[str], text: str, question: Question, persona: Persona, *, is_unknown: bool) -> list[str]:
    """The picks, unless the text tells another fact in their place, or says that the user doesn't know.

    Then it is the options that spell those facts. It is none if one of them is not offered, and the text is sent.
    """
    facts = [item for _, items in persona.itemised_facts() for item in items if words(item) not in _YES_OR_NO]
    told = [fact for fact in facts if _tells(text, fact) and not _tells(question.text, fact)]
    meant = {fact: _option_for(fact, question.options) for fact in told}
    rivals = [fact for fact in told if meant[fact] not in picks]
    # Without the rivals' words, so that "premium economy" does not name "economy".
    rest = set(words(text)).difference(*map(words, rivals))
    unsaid = [pick for pick in picks if pick not in meant.values() and not _names(rest, pick, question.options)]
    if is_unknown and text and not told and unsaid == picks:
        return []
    if not rivals or all(words(pick)[:1] in _YES_OR_NO for pick in unsaid):
        return picks
    spelled = list(dict.fromkeys(option for option in meant.values() if option is not None))
    return spelled if None not in meant.values() and (question.multiple or len(spelled) == 1) else []


def _tells(text: str, fact: str) -> bool:
    is_spelled = bool(words(fact)) and f" {' '.join(words(fact))} " in f" {' '.join(words(text))} "
    return is_spelled or _share_a_date(text, fact)


def _option_for(fact: str, options: Sequence[str]) -> str | None:
    if not values_in(fact).dates:
        return closest_option(fact, options)
    on_that_day = [option for option in options if _share_a_date(option, fact)]
    return on_that_day[0] if len(on_that_day) == 1 else closest_option(fact, on_that_day)


def _share_a_date(first: str, second: str) -> bool:
    return any(ours.matches(theirs) for ours in values_in(first).dates for theirs in values_in(second).dates)


def _names(said: set[str], pick: str, options: Sequence[str]) -> bool:
    """Whether the words hold one that sets the pick apart from the other options."""
    terms = content_words(pick) or words(pick)
    own = set(terms).difference(*(words(option) for option in options if option != pick))
    return any(is_among(term, said) for term in own) if own else all(is_among(term, said) for term in terms)
