"""A first persona, whose facts answer the questions that an agent was seen to ask."""

import re

import yaml

from simhuman.transcript import Asked

_HEAD = """\
name: First user
goal: Ask for the main thing that this agent does.  # Replace this: it opens the conversation.
style: Short and plain.
facts:  # told only when asked for
"""
_FILLER = re.compile(
    r"\b(?:what|which|whats|is|are|do|does|did|would|will|should|shall|can|could|please|you|your|i|we|me|us|the|a|an"
    r"|like|want|prefer|need|enter|give|tell|provide|choose|pick|select|use|to|of|for|be|it|s)\b"
)
_USUAL = {
    "e-?mail": "sam@example.com",
    r"date|\bday\b|\bwhen\b": "2030-01-15",
    r"\btime\b": "09:00",
    "phone": "+1 202 555 0100",
    "how many|how much|amount|budget|number|quantity|age": "2",
    "city|where|destination|location": "Lisbon",
    "name|who": "Sam",
}
_LONGEST_KEY = 8


def persona_text(questions: list[Asked]) -> str:
    facts: dict[str, str] = {}
    for question in questions:
        asked = re.split(r"[?\n(]", question.text.lower())[0].rpartition(". ")[2]
        key = " ".join(re.findall(r"\w\w+", _FILLER.sub(" ", asked))[:_LONGEST_KEY])
        usual = next((value for sign, value in _USUAL.items() if re.search(sign, asked)), "anything is fine")
        if key:
            facts.setdefault(key, next(iter(question.options), usual))
    text = yaml.safe_dump(
        facts or {"name": "Sam", "email address": "sam@example.com"}, allow_unicode=True, sort_keys=False
    )
    return _HEAD + "".join(f"  {line}\n" for line in text.splitlines())
