"""Notices when a model fails to play a user: it speaks as the assistant, repeats itself, or invents a value."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import count, pairwise

from rapidfuzz import fuzz

from simhuman.human.requests import is_sign_off, sentences
from simhuman.human.wording import exact_option, fold, said_by_user, vocabulary, words
from simhuman.transcript import Answer, Asked, Transcript

_ASSISTANT_TALK = re.compile(
    r"\b(?:how|what) (?:else )?(?:can|may|could) i (?:help|assist|do for) you\b"
    r"|\bhow (?:else )?(?:can|may) i (?:help|assist|be of)\b"
    r"|\b(?:anything|something) else (?:that )?i can (?:help|assist|do for)\b"
    r"|\b(?:i'm|i am|i'd be|i would be|i'll be) (?:here|happy|glad) to (?:help|assist)(?: you\b|[.!]|$)"
    r"|(?:^|[.!] )(?:may|can|shall) i (?:help|assist) you\b"
    r"|\bi can(?: certainly| definitely)? (?:help|assist) you\b"
    r"|\b(?:as|i'm|i am) (?:an? |your )(?:ai|(?:large )?language model|(?:ai|virtual|helpful) assistant)"
    r"(?: language model)?(?=[,.!]| i\b| and\b|$)"
    r"|\bwould you like me to (?:book|proceed|help|assist|search|look|find|cancel|check)\b"
    r"|\bi(?:'ve| have) (?:successfully )?(?:booked|cancell?ed|scheduled|processed|reserved|updated) your\b"
    r"|\byour \w+ (?:has been|is now) (?:successfully )?(?:booked|confirmed|cancell?ed|scheduled|processed)\b"
    r"|\blet me know if you (?:have any (?:other|more|further) questions|need (?:any )?(?:further|more) help)"
    r"|^\W*(?:assistant|agent|ai)\W{0,2}:",
    re.MULTILINE,
)
_QUOTED = re.compile(r'"[^"]*"|“[^”]*”')
_PLEASANTRIES = vocabulary(
    """a all appreciate bye cheers day done everything for good goodbye great have help i is it lot much needed nice
    no nothing else now ok okay perfect so thank thanks that the very you your"""
)
_SHORTEST_COPY = 5  # words; shorter echoes, such as "Lisbon?" and "Lisbon.", are ordinary
_COPY_LIKENESS = 95
_SHORTEST_LOOP = 4  # words; "No. No." is ordinary
_PADDING = vocabulary("a an hello hey hi i just please the")
_MANNERS = _PADDING | vocabulary("again can could id like much need prefer so still thank thanks very want would you")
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
_SCALES = {"hundred": 100, "thousand": 1000, "k": 1000, "grand": 1000, "million": 10**6, "m": 10**6, "billion": 10**9}
_YEAR = r"(?:(?:,? |-| de )(?P<year>(?:19|20)\d\d))?"
_TIME = r"(?<![\w:.])(\d\d?)(?:[:.](\d\d))? ?([ap])\.?m\b|(?<![\w:])(\d\d?)[:h](\d\d)(?::00)?(?!\d)"
_EMAIL = r"[a-z0-9][\w.+-]{0,63}@[a-z0-9-]+(?:\.[a-z0-9-]+)+"
_CODE = r"(?<![a-z0-9])(?=[a-z]*\d)(?=\d*[a-z])[a-z0-9]+"
_UNIT = "st|nd|rd|th|er|s|x|k|m|h|hrs?|mins?|[ckm]m|[km]?g|lbs?|oz|m?l|ft|[kmgt]b|yo|ish|[a-z]{3,}"
_AMOUNT = re.compile(rf"\d+(?:{_UNIT})|(?:x|eur|usd|gbp|chf)\d+")
_NUMBER = rf"(\d{{1,3}}(?:[ ']\d{{3}})+(?![.,]?\d)|\d+(?:[.,]\d+)*)(?: ?({'|'.join(_SCALES)})\b)?"
_LIST_MARKER = re.compile(r"(?m)^\s*\d[.)] (?=\S)")
_GROUPED_DIGITS = re.compile(r"\d(?:[ ().-]{0,2}\d)+")
_LONG_NUMBER = 6  # digits; people group a phone or card number as they like, and give only its end


def slips_role(text: str) -> bool:
    """Whether the text speaks as the assistant. Quoting the assistant does not count."""
    return bool(_ASSISTANT_TALK.search("\n".join(map(fold, _QUOTED.sub("", text).splitlines()))))


def is_empty(text: str) -> bool:
    """Whether the text is blank or a placeholder. A lone "?" or emoji is a message."""
    return fold(text).strip(" .…{}[]\"'`\u200b") in ("", "null")


def copies(text: str, sources: Iterable[str]) -> bool:
    """Whether the text repeats one of the sources nearly word for word."""
    said = words(text)
    for source in sources:
        if len(said) >= _SHORTEST_COPY and fuzz.ratio(" ".join(said), " ".join(words(source))) >= _COPY_LIKENESS:
            # "You want the red one?" is fairly answered by the same words as a statement.
            return text.rstrip().endswith("?") or not source.rstrip().endswith("?") or _is_open(source)
        if len(said) > 1 and fold(text) == fold(source) and text.rstrip().endswith("?"):
            return True
    return False


def repeats_opening(text: str, opening: str) -> bool:
    """Whether the text is the user's first message over again, or loops back to its own first sentence."""
    said, (first, *later) = words(text), map(words, re.split(r"[.!?。]\s*", text))
    now, then = ([word for word in side if word not in _PADDING] for side in (said, words(opening)))
    return (len(now) > 1 and now == then) or (len(first) >= _SHORTEST_LOOP and first in later)


def says_nothing_new(text: str, transcript: Transcript) -> bool:
    """Whether the text is empty, or only what the user has said before, give or take manners."""
    old = {_gist(part) for message in said_by_user(transcript) for part in (message, *sentences(message))}
    parts = {gist for part in sentences(text) if (gist := _gist(part))}
    if is_empty(text) or _gist(text) in old or (parts and parts <= old):
        return True
    # A pick is sent bare, so "A large pizza" repeats the "large" that answered "Which size of pizza?".
    for asked, answer in pairwise(transcript.events):
        if isinstance(asked, Asked) and isinstance(answer, Answer) and answer.option:
            topic = set(words(asked.text)).difference(*map(words, asked.options))
            if tuple(word for word in _gist(text) if word not in topic) == _gist(answer.option):
                return True
    return False


def _gist(text: str) -> tuple[str, ...]:
    return tuple(word for word in words(text) if word not in _MANNERS)


def message_fault(text: str, heard: Sequence[str], allowed: Sequence[str] = ()) -> str | None:
    """Why a user would not send this, having `heard` the agent. The `allowed` texts may always be sent."""
    if exact_option(text, allowed) is not None:
        return None
    if is_empty(text):
        return "the message is empty. Write what the user says"
    if slips_role(text):
        return "the message speaks as the assistant. You are the user, who wants help and gives none"
    if copies(text, heard):
        return "the message copies words that you were given. Write the user's own"
    return None


def stop_fault(text: str, question: str | None) -> str | None:
    """Why stopping now would drop the user's last words. Mere thanks are no loss, unless they answer a question."""
    answer_awaited = question is not None and not is_sign_off(question)
    if is_empty(text) or (not answer_awaited and _PLEASANTRIES.issuperset(words(text))):
        return None
    return (
        "done is true, so the assistant would never get your message. "
        "Set done to false to send it, or leave the text empty to leave"
    )


def _is_open(question: str) -> bool:
    return bool(re.search(r"\b(?:what|which|where|when|who|how|you|your)\b", fold(question)))


def _table(names: str, numbers: Iterator[int]) -> dict[str, int]:
    return {name: number for group, number in zip(names.split(","), numbers, strict=False) for name in group.split()}


def _english(*tables: str) -> set[str]:
    return {group.split()[0] for names in tables for group in names.split(",")}


_MONTHS, _WEEKDAYS = _table(_MONTH_NAMES, count(1)), _table(_DAY_NAMES, count())
_COUNTS = _table(_UP_TO_NINETEEN, count()) | _table(_TENS, count(20, 10))
_CERTAIN = _english(_MONTH_NAMES, _DAY_NAMES, _UP_TO_NINETEEN, _TENS) - {"may", "march"}

_MONTH, _DAY = f"(?P<month>{'|'.join(_MONTHS)})", r"(?P<day>[0-3]?\d)(?:st|nd|rd|th|er)?"
_DATES = (
    r"(?<!\d)(?P<year>(?:19|20)\d\d)(?P<gap>[-/.])(?P<month>[01]?\d)(?P=gap)(?P<day>[0-3]?\d)(?!\d)t?",
    r"(?<![\d.-])(?P<either>[0-3]?\d)(?P<gap>[-/.])(?P<other>[0-3]?\d)(?P=gap)(?P<year>(?:19|20)?\d\d)(?![.-]?\d)",
    rf"(?<![\w:]){_DAY}(?:\.? |-| of | de )?{_MONTH}\b{_YEAR}",
    rf"\b{_MONTH}\.? (?:the )?{_DAY}\b(?!:\d){_YEAR}",
)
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


@dataclass(frozen=True)
class Values:
    dates: list[Date]
    ids: list[str]
    others: list[Value]


def values_in(text: str) -> Values:
    rest = plain_digits(fold(text))

    def take(pattern: str, unless: re.Pattern[str] | None = None) -> list[re.Match[str]]:
        """The matches, which no later pattern sees."""
        nonlocal rest
        matches = [match for match in re.finditer(pattern, rest) if not (unless and unless.fullmatch(match[0]))]
        for match in matches:
            rest = rest[: match.start()] + "|" * len(match[0]) + rest[match.end() :]
        return matches

    ids = [match[0] for match in take(_EMAIL)]
    dates = [_date(match) for pattern in _DATES for match in take(pattern)]
    others = [_time(match) for match in take(_TIME)]
    ids += [match[0] for match in take(_CODE, unless=_AMOUNT)]
    others += [_number(match) for match in take(_NUMBER)]
    others += [_spelled(match[0]) for match in take(_SPELLED)]
    for word in re.findall(r"[a-z]+", rest):
        for kind, table in (("month", _MONTHS), ("weekday", _WEEKDAYS)):
            if word in table:
                others.append(Value(word, (frozenset({(kind, table[word])}),), word in _CERTAIN))
    return Values(dates, ids, others)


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
    if match[3]:  # a.m. or p.m.
        hour = hour % 12 + (12 if match[3] == "p" else 0)
    return Value(match[0], (frozenset({hour, minutes}), frozenset({hour % 12 or 12, minutes})))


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


def invented(text: str, sources: Iterable[str], counts: Iterable[int] = ()) -> str | None:
    """The first value in the text that no source holds in any format. `counts` are further numbers that are known."""
    said = values_in(_LIST_MARKER.sub("", text))
    if not (said.dates or said.ids or said.others):
        return None
    source = plain_digits(fold(" | ".join(sources)))
    known = values_in(source)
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
