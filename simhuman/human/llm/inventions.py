"""Finds a number, a date or an id that the user has from nowhere."""

import re
from collections.abc import Iterable

from simhuman.human.llm.values import Date, plain_digits, values_in
from simhuman.human.wording import fold

_LIST_MARKER = re.compile(r"(?m)^\s*\d[.)] (?=\S)")
_GROUPED_DIGITS = re.compile(r"\d(?:[ ().-]{0,2}\d)+")
_LONG_NUMBER = 6  # digits; people group a phone or card number as they like, and give only its end


def invented(text: str, sources: Iterable[str], counts: Iterable[int] = ()) -> str | None:
    """The first value in the text that no source holds in any format. `counts` are further numbers that are known."""
    source = plain_digits(fold(" | ".join(sources)))
    known, said = values_in(source), values_in(_LIST_MARKER.sub("", text))
    # "A ticket" is 1 and "no bags" is 0.
    loose: set[object] = {0, 1, *counts, *(part for value in known.others for way in value.readings for part in way)}
    loose.update(int(digits) for code in known.ids for digits in re.findall(r"\d{1,99}", code))
    parts = loose.union(*map(_parts, known.dates))
    regrouped = _regrouped(text, source)

    for day in said.dates:
        is_put_together = any({("month", month), number} <= loose for month, number in day.days)
        if not (is_put_together or any(map(day.matches, known.dates)) or _squashed(day.text) in regrouped):
            return day.text
    for code in said.ids:
        if not _holds(source, code):
            return code
    for value in said.others:
        is_regrouped = _squashed(value.text).isdigit() and _squashed(value.text) in regrouped
        if value.is_certain and not is_regrouped and not any(way <= parts for way in value.readings):
            return value.text
    return None


def _parts(day: Date) -> set[object]:
    named = [*(("month", month) for month, _ in day.days), *(("weekday", weekday) for weekday in day.weekdays)]
    return {*named, *(number for pair in day.days for number in pair), day.year, day.year and day.year % 100}


def _regrouped(text: str, source: str) -> str:
    """The text's runs of digits that are a long number of the source, or a part of one."""
    long = [digits for run in _GROUPED_DIGITS.findall(source) if len(digits := _squashed(run)) >= _LONG_NUMBER]
    runs = map(_squashed, _GROUPED_DIGITS.findall(plain_digits(fold(text))))
    return " ".join(run for run in runs if len(run) >= 4 and any(run in digits for digits in long))


def _holds(source: str, code: str) -> bool:
    """Whatever spaces or dashes stand in it."""
    return bool(re.search(r"(?<![a-z0-9])" + r"[\W_]{0,2}".join(_squashed(code)) + r"(?![a-z0-9])", source))


def _squashed(text: str) -> str:
    return re.sub(r"[\W_]", "", text)
