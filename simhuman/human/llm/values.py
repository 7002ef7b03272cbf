"""The numbers, dates and ids in a text, each with every way to read it, so that formats do not matter."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from itertools import count

from simhuman.human.wording import fold

# English first, then Spanish, French, German, Italian and Portuguese where they differ.
_MONTH_NAMES = """january jan enero janvier januar gennaio janeiro, february feb febrero fevrier februar febbraio
    fevereiro, march mar marzo mars marz marco, april apr abril avril aprile, may mayo mai maggio maio, june jun junio
    juin juni giugno junho, july jul julio juillet juli luglio julho, august aug agosto aout, september sept sep
    septiembre septembre settembre setembro, october oct octubre octobre oktober ottobre outubro, november nov
    noviembre novembre novembro, december dec diciembre decembre dezember dicembre dezembro"""
_DAY_NAMES = """monday mon lunes lundi montag lunedi segunda, tuesday tue tues martes mardi dienstag martedi terca,
    wednesday wed miercoles mercredi mittwoch mercoledi quarta, thursday thu thur thurs jueves jeudi donnerstag giovedi
    quinta, friday fri viernes vendredi freitag venerdi sexta, saturday sat sabado samedi samstag sabato, sunday sun
    domingo dimanche sonntag domenica"""
_UP_TO_NINETEEN = """zero, one first, two second twice couple pair both, three third, four fourth, five fifth, six
    sixth, seven seventh, eight eighth, nine ninth, ten tenth, eleven eleventh, twelve twelfth dozen noon midday
    midnight, thirteen thirteenth, fourteen fourteenth, fifteen fifteenth, sixteen sixteenth, seventeen seventeenth,
    eighteen eighteenth, nineteen nineteenth"""
_TENS = "twenty twentieth, thirty thirtieth, forty, fifty, sixty, seventy, eighty, ninety"


def _table(names: str, numbers: Iterator[int]) -> dict[str, int]:
    return {name: number for group, number in zip(names.split(","), numbers, strict=False) for name in group.split()}


def _plain(*tables: str) -> set[str]:
    return {group.split()[0] for names in tables for group in names.split(",")}


_MONTHS, _WEEKDAYS = _table(_MONTH_NAMES, count(1)), _table(_DAY_NAMES, count())
_COUNTS = _table(_UP_TO_NINETEEN, count()) | _table(_TENS, count(20, 10))
_SCALES = {"hundred": 100, "thousand": 1000, "k": 1000, "grand": 1000, "million": 10**6, "m": 10**6, "billion": 10**9}
_CERTAIN = _plain(_MONTH_NAMES, _DAY_NAMES, _UP_TO_NINETEEN, _TENS) - {"may", "march"}

_MONTH, _DAY = f"(?P<month>{'|'.join(_MONTHS)})", r"(?P<day>[0-3]?\d)(?:st|nd|rd|th|er)?"
_YEAR = r"(?:(?:,? |-| de )(?P<year>(?:19|20)\d\d))?"
_DATES = (
    r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<gap>[-/.])(?P<month>[01]?\d)(?P=gap)(?P<day>[0-3]?\d)(?!\d)t?",
    r"(?<![\d.-])(?P<either>[0-3]?\d)(?P<gap>[-/.])(?P<other>[0-3]?\d)(?P=gap)(?P<year>(?:19|20)?\d\d)(?![.-]?\d)",
    rf"(?<![\w:]){_DAY}(?:\.? |-| of | de )?{_MONTH}\b{_YEAR}",
    rf"\b{_MONTH}\.? (?:the )?{_DAY}\b(?!:\d){_YEAR}",
)
_TIME = r"(?<![\w:.])(\d\d?)(?:[:.](\d\d))? ?([ap])\.?m\b|(?<![\w:])(\d\d?)[:h](\d\d)(?::00)?(?!\d)"
_EMAIL = r"[a-z0-9][\w.+-]{0,63}@[a-z0-9-]+(?:\.[a-z0-9-]+)+"
_CODE = r"(?<![a-z0-9])(?=[a-z]*\d)(?=\d*[a-z])[a-z0-9]+"
_UNIT = "st|nd|rd|th|er|s|x|k|m|h|hrs?|mins?|[ckm]m|[km]?g|lbs?|oz|m?l|ft|[kmgt]b|yo|ish|[a-z]{3,}"
_AMOUNT = re.compile(rf"\d+(?:{_UNIT})|(?:x|eur|usd|gbp|chf)\d+")
_NUMBER = rf"(\d{{1,3}}(?:[ ']\d{{3}})+(?![.,]?\d)|\d+(?:[.,]\d+)*)(?: ?({'|'.join(_SCALES)})\b)?"
_COUNT = "|".join([*_COUNTS, "hundred", "thousand", "million"])
_SPELLED = rf"\b(?:{_COUNT})(?:(?:[ -]|(?<=hundred) and |(?<=thousand) and )(?:{_COUNT}))*\b"


@dataclass(frozen=True)
class Date:
    """`days` are the (month, day) pairs that it may mean: 3/4/2027 has two."""

    text: str
    days: frozenset[tuple[int, int]]
    year: int | None

    def matches(self, other: "Date") -> bool:
        return bool(self.days & other.days) and (self.year == other.year or None in (self.year, other.year))

    @property
    def weekdays(self) -> Iterator[int]:
        for month, day in self.days:
            with suppress(ValueError):
                yield date(self.year or 0, month, day).weekday()


@dataclass(frozen=True)
class Value:
    """Each of the `readings` is a set of parts. A word such as "second" or "may" is not certain to be a value."""

    text: str
    readings: tuple[frozenset[object], ...]
    is_certain: bool = True


@dataclass
class Values:
    dates: list[Date] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    others: list[Value] = field(default_factory=list)


def values_in(text: str) -> Values:
    found, rest = Values(), plain_digits(fold(text))

    def take(pattern: str, keep: Callable[[re.Match[str]], None], unless: re.Pattern[str] | None = None) -> None:
        nonlocal rest
        for match in list(re.finditer(pattern, rest)):
            if not (unless and unless.fullmatch(match[0])):
                keep(match)
                rest = rest[: match.start()] + "|" * len(match[0]) + rest[match.end() :]

    take(_EMAIL, lambda match: found.ids.append(match[0]))
    for pattern in _DATES:
        take(pattern, lambda match: found.dates.append(_date(match)))
    take(_TIME, lambda match: found.others.append(_time(match)))
    take(_CODE, lambda match: found.ids.append(match[0]), unless=_AMOUNT)
    take(_NUMBER, lambda match: found.others.append(_number(match)))
    take(_SPELLED, lambda match: found.others.append(_spelled(match[0])))
    for word in re.findall(r"[a-z]+", rest):
        for kind, table in (("month", _MONTHS), ("weekday", _WEEKDAYS)):
            if word in table:
                found.others.append(Value(word, (frozenset({(kind, table[word])}),), word in _CERTAIN))
    return found


def plain_digits(text: str) -> str:
    return re.sub(r"\d", lambda digit: str(unicodedata.digit(digit[0])), text)


def _date(match: re.Match[str]) -> Date:
    parts = match.groupdict()
    year = int(f"20{parts['year']}"[-4:]) if parts["year"] else None
    if "either" in parts:
        first, second = int(parts["either"]), int(parts["other"])
        return Date(match[0], frozenset({(first, second), (second, first)}), year)
    return Date(match[0], frozenset({(_MONTHS.get(parts["month"]) or int(parts["month"]), int(parts["day"]))}), year)


def _time(match: re.Match[str]) -> Value:
    hour, minutes = int(match[1] or match[4]), int(match[2] or match[5] or 0)
    hours = {hour % 12 or 12, hour % 12 + 12 * (match[3] == "p") if match[3] else hour}
    return Value(match[0], tuple(frozenset({each, minutes}) for each in hours))


def _number(match: re.Match[str]) -> Value:
    """A comma or a point may set off thousands, decimals, or the numbers of a list."""
    digits, amounts = match[1], list[Decimal]()
    for point, comma in ((".", ","), (",", ".")):
        if re.fullmatch(rf"\d+(?:[ '{comma}]\d{{2,3}})*(?:[{point}]\d+)?", digits):
            amounts.append(Decimal(re.sub(f"[ '{comma}]", "", digits).replace(point, ".")))
    amounts += [amount * _SCALES[match[2]] for amount in amounts if match[2]]
    readings = [frozenset[object]({amount}) for amount in amounts]
    if not amounts or not re.search(r"\.|[ ',]000", digits):
        readings.append(frozenset(map(Decimal, re.findall(r"\d+", digits))))
    return Value(match[0], tuple(readings))


def _spelled(text: str) -> Value:
    names = [name for name in re.split("[ -]", text) if name != "and"]
    total = group = 0
    for name in names:
        if name in _COUNTS:
            group += _COUNTS[name]
        elif name == "hundred":
            group = (group or 1) * 100
        else:
            total, group = total + (group or 1) * _SCALES[name], 0
    one_by_one = frozenset(_COUNTS.get(name) or _SCALES.get(name, 0) for name in names)
    return Value(text, (frozenset({total + group}), one_by_one), not _CERTAIN.isdisjoint(names))
