"""Says which of a persona's traits a conversation did not show, and what to do about it."""

import re
from collections.abc import Collection

from simhuman.human.offline.traits import is_pressure
from simhuman.human.persona.persona import Persona, Trait
from simhuman.human.wording import contains, fold
from simhuman.transcript import Answer, Transcript, UserMessage

_LET_IT_SPEAK = "leave out say= or raise turns= so that it can speak"
_NO_CHANCE: dict[Trait, str] = {
    "vague": "it was asked for none of its facts outside a form: give it the facts that the agent asks for",
    "rambling": "it never told a fact in its own words: give it the facts that are asked for, or prefers: free_text",
    "changes_mind": f'no answer was taken back: add a "second thought" for an asked fact, and {_LET_IT_SPEAK}',
    "pushy": f"it never got to press the agent: {_LET_IT_SPEAK}",
    "other_language": "only a language model can play that: pass --model, or Suite(user_model=...)",
}
_TAKES_BACK = re.compile(r"\b(?:actually|instead|changed? my mind|second thoughts?|make (?:that|it)|scratch that)\b")


def unplayed_offline(persona: Persona, played: Collection[Trait], transcript: Transcript) -> list[str]:
    shown = {*played, *(["pushy"] if any(map(is_pressure, _said(transcript))) else [])}
    return [_sentence(persona, trait, _NO_CHANCE[trait]) for trait in persona.traits if trait not in shown]


def unplayed_by_model(persona: Persona, has_spoken: bool, transcript: Transcript) -> list[str]:
    """A model that spoke is trusted with its manner, but a change of mind has to show."""
    if not has_spoken:
        return [_sentence(persona, trait, f"its model wrote nothing: {_LET_IT_SPEAK}") for trait in persona.traits]
    later = "\n".join(_said(transcript)[1:])
    has_changed = _TAKES_BACK.search(fold(later)) or any(
        contains(later, item.value) for item in persona.second_thoughts()
    )
    if "changes_mind" not in persona.traits or has_changed:
        return []
    return [_sentence(persona, "changes_mind", _NO_CHANCE["changes_mind"])]


def unplayed_in_version_1(persona: Persona) -> list[str]:
    reason = "this recording is from before the offline persona had traits: record it again with --record"
    return [_sentence(persona, trait, reason) for trait in persona.traits]


def _said(transcript: Transcript) -> list[str]:
    return [event.text for event in transcript.events if isinstance(event, UserMessage | Answer)]


def _sentence(persona: Persona, trait: Trait, reason: str) -> str:
    return f'The persona "{persona.name}" did not play its trait {trait}, since {reason}.'
