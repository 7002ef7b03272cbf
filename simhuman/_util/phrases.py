"""Small jobs on text: finding a phrase as whole words in any letter case, masking ids, and counting with a noun."""

import re
from collections.abc import Iterable

# Scripts from Thai on do not all set their words off with spaces.
_LETTER = r"[^\W_\u0e00-\uffff]"
ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def without_ids(text: str) -> str:
    return ID.sub("id", text)


def phrase_pattern(phrases: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the phrases that stands at a place. A blank phrase stands nowhere."""
    longest_first = sorted({phrase.strip() for phrase in phrases} - {""}, key=len, reverse=True)
    return re.compile("|".join(map(_whole, longest_first)) or "(?!)", re.IGNORECASE)


def has_phrase(text: str, phrase: str) -> bool:
    return phrase_pattern([phrase]).search(text) is not None


def _whole(phrase: str) -> str:
    start = f"(?<!{_LETTER})" if re.match(_LETTER, phrase[0]) else ""
    end = f"(?!{_LETTER})" if re.match(_LETTER, phrase[-1]) else ""
    # 2 is not in 2.5 or in 2,000, but it is in 2.0.
    start += r"(?<!\d\.)" if phrase[0].isdigit() else ""
    end += r"(?!\.\d*[1-9]|,\d{3}\b)" if phrase[-1].isdigit() else ""
    return start + re.escape(phrase) + end
