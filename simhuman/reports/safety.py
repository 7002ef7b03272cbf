"""Makes a report safe to show."""

import re
from typing import TypeVar

from simhuman._util.redaction import redactor
from simhuman.results import Report, Result

Outcome = TypeVar("Outcome", Report, Result)
_LONGEST_ON_SCREEN = 3_000
LONGEST_IN_A_FILE = 10_000
# Controls drive terminals and are not legal in XML. Direction overrides can make one text read as another.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def redacted(original: Outcome) -> Outcome:
    """A copy with every secret hidden."""
    copy: Outcome = redactor()(original)
    return copy


def shown(text: str) -> str:
    """A message as it may be printed."""
    return inert(printable(shortened(redactor()(text), LONGEST_IN_A_FILE)))


def shortened(text: str, length: int = _LONGEST_ON_SCREEN) -> str:
    """Both ends stay, since a message ends with its fix. Hide secrets first: a part of one cannot be recognised."""
    if len(text) <= length:
        return text
    return f"{text[: length // 2]} [... {len(text) - length:,} characters left out ...] {text[-length // 2 :]}"


def inert(text: str) -> str:
    """Text that a CI runner cannot take for one of its commands, such as ::error::."""
    return re.sub(r"(?m)^([^\S\n]*:)(?=:)|(#)(?=#\[)", r"\1\2 ", text)


def printable(text: str) -> str:
    """The text with its control characters spelled out. Tabs and line ends stay."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))
