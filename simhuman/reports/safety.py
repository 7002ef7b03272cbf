"""Makes a report safe to show."""

import re
from typing import TypeVar

from simhuman.redaction import redactor
from simhuman.results import Report, Result

Shown = TypeVar("Shown", Report, Result)
# Controls drive terminals and are not legal in XML. Direction overrides can make one text read as another.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def redacted(shown: Shown) -> Shown:
    """A copy with every key hidden."""
    copy = type(shown).model_validate(redactor()(shown.model_dump()))
    copy.seconds = shown.seconds
    for result, original in zip(getattr(copy, "results", ()), getattr(shown, "results", ()), strict=True):
        result.seconds = original.seconds
    return copy


def printable(text: str) -> str:
    """The text with its control characters spelled out. Tabs and line ends stay."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))
