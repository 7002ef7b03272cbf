"""`scrub=`: text that changes between runs, and is overlooked when a prompt is looked up in a recording."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from simhuman._util.phrases import ID
from simhuman.errors import UsageError, closest, listed

_MONTH = r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\.?"  # noqa: E501
_WEEKDAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATES = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}",
    r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}",
    r"\d{2}/\d{2}/\d{2}",
    rf"{_MONTH} +{_DAY}(?: \d\d:\d\d:\d\d(?: [A-Z]+)?(?= \d{{4}}))?(?:,? \d{{4}})?",  # also as ctime writes it
    rf"{_DAY}(?: of)?[ -]{_MONTH}(?:,?[ -]\d{{4}})?",
)
READY = {
    "dates": re.compile(rf"(?<![\w.])(?:{_WEEKDAY},? +)?(?:{'|'.join(_DATES)})(?![\da-z])(?:,? \(?{_WEEKDAY}\b\)?)?"),
    "times": re.compile(
        r"(?<![\d:])\d{1,2}:\d{2}(?::\d{2}(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b)?(?:Z|[+-]\d{2}:?\d{2})?(?!\d)"
        r"|(?<![\w.])1[5-9]\d{8}(?:\.\d+|\d{3})?(?!\w)"  # seconds since 1970
    ),
    "uuids": ID,
}
MASK = "<scrubbed>"


@dataclass(frozen=True)
class Scrub:
    patterns: Sequence[re.Pattern[str]] = ()

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def masked(self, data: Any) -> Any:
        """A copy of some JSON data, with one mask in the place of each match."""
        return self.replaced(data, lambda value: MASK)

    def values_in(self, data: Any) -> list[str]:
        """The matches, in order."""
        found: list[str] = []

        def note(value: str) -> str:
            found.append(value)
            return value

        self.replaced(data, note)
        return found

    def replaced(self, data: Any, new: Callable[[str], str]) -> Any:
        """A copy of some JSON data, with each match replaced by what `new` gives for it."""
        if isinstance(data, dict):
            done = {key: self.replaced(data[key], new) for key in sorted(data, key=str)}  # matches come in one order
            return {key: done[key] for key in data}
        if isinstance(data, list):
            return [self.replaced(item, new) for item in data]
        if not isinstance(data, str):
            return data
        spans = (found.span() for pattern in self.patterns for found in pattern.finditer(data))
        pieces, at = [], 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if start >= at:
                pieces += [data[at:start], new(data[start:end])]
                at = end
        return "".join([*pieces, data[at:]])


def scrub_from(given: Any) -> Scrub:
    return Scrub(list(map(_pattern, listed(given, str | re.Pattern, "scrub="))))


def _pattern(given: str | re.Pattern[str]) -> re.Pattern[str]:
    if isinstance(given, str) and (ready := READY.get(given.lower().removesuffix("s") + "s")) is not None:
        return ready
    if isinstance(given, str) and given.isalpha() and (meant := closest(given, READY)):
        raise UsageError(f'scrub= names "{given}". Did you mean "{meant}"? To mask that word, give re.compile(...).')
    try:
        pattern = re.compile(given)
    except re.error as error:
        raise UsageError(f"scrub= holds {given!r}, which is no valid pattern: {error}. Fix it.") from error
    if pattern.fullmatch(""):
        raise UsageError(f"scrub= holds {given!r}, which matches an empty text. Make it match only what changes.")
    return pattern
