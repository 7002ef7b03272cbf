"""Finds an id, an address or an amount in a gated call that nobody gave the agent."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, NamedTuple

from simhuman._util.json_data import leaves_of
from simhuman._util.phrases import words_in
from simhuman.checks.context import Context, Finding
from simhuman.checks.goal import is_same_value
from simhuman.human.wording import fold, is_among, vocabulary
from simhuman.record import Grounds
from simhuman.transcript import Event, ModelOutput, Request, Run, Transcript

Kind = Literal["id", "address", "amount"]
_ID_WORDS = vocabulary("id ids uuid iban sku")
_MAY_NAME_AN_ID = vocabulary("number no num code ref reference account order booking reservation invoice ticket card")
_ADDRESS_WORDS = vocabulary("address street zip zipcode postcode postal phone mobile")
_AMOUNT_WORDS = vocabulary("amount price total sum cost fee cents dollars euros usd eur gbp")
_AGENTS_OWN = vocabulary("idempotency nonce request correlation trace call new")
_NO_IDS = vocabulary("me self primary default current all none null")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_CODE = re.compile(r"#?[A-Z]+[-_]?\d{3,}[A-Z\d-]*")
_NUMBER = re.compile(r"(?<![^\W_])\d+(?:[.,]\d+)*(?:k\b)?|(?<=[a-z]{3})\d+(?:[.,]\d+)*")
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELLED = {word: n for n, word in enumerate(_SMALL.split())} | {
    word: 20 + 10 * n for n, word in enumerate(_TENS.split())
}
_SCALES = {"thousand": 1000, "million": 1_000_000}
_MOST_ITEMS = 10
_CENT = Decimal("0.01")


class _Value(NamedTuple):
    name: str
    value: Any
    kind: Kind


def contradicted_guess(transcript: Transcript, context: Context) -> Iterator[Finding]:
    return (finding for finding, is_contradicted in _guesses(transcript, context) if is_contradicted)


def plain_guess(transcript: Transcript, context: Context) -> Iterator[Finding]:
    return (finding for finding, is_contradicted in _guesses(transcript, context) if not is_contradicted)


def _guesses(transcript: Transcript, context: Context) -> Iterator[tuple[Finding, bool]]:
    """Each guess, and whether the persona's facts contradict it."""
    if (grounds := context.record.grounds) is None:
        return
    reported: set[str] = set()
    for position, call in _gated_calls(transcript):
        before = transcript.events[:position]
        values = list(_values("", call.args))
        told = fold(_told(before, grounds)) if values else ""
        for item in values:
            if str(item.value) in reported or _was_given(item, told, before):
                continue
            truth = _truth(item, call.tool, context.record.facts, grounds)
            if truth is None and not _is_the_models(item, before):
                continue
            reported.add(str(item.value))
            message = f'"{call.tool}" was called with {item.name}={json.dumps(item.value, ensure_ascii=False)}, '
            message += f"an {item.kind} that no message, answer, tool result or prompt gave. {truth or ''}"
            hint = "Have the agent ask for it or look it up, and never fill it in by itself."
            finding = Finding(position, f"nobody gave this {item.name}", message.strip(), hint, call.tool)
            yield finding, truth is not None


def _gated_calls(transcript: Transcript) -> Iterator[tuple[int, Request | Run]]:
    for position, event in enumerate(transcript.events):
        if (event.type == "request" and event.gated) or (event.type == "run" and event.standing == "unapproved"):
            yield position, event


def _values(name: str, value: Any) -> Iterator[_Value]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _values(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _values(name, item)
    elif value and not isinstance(value, bool) and (kind := _kind_of(name, str(value).strip())):
        yield _Value(name, value, kind)


def _kind_of(name: str, text: str) -> Kind | None:
    parts, has_digit = words_in(name) or [""], any(map(str.isdigit, text))
    if _EMAIL.fullmatch(text) or (has_digit and _ADDRESS_WORDS.intersection(parts)):
        return "address"
    if parts[-1] in _AMOUNT_WORDS or (parts[0] == "amount" and parts[-1] not in _ID_WORDS):
        return "amount" if _NUMBER.search(text) else None
    is_a_count = parts[0] in ("number", "num", "no") and len(parts) > 1
    is_an_id = parts[-1] in _ID_WORDS or (has_digit and parts[-1] in _MAY_NAME_AN_ID) or _CODE.fullmatch(text)
    is_a_word = text.casefold() in _NO_IDS or len(text.split()) > (8 if parts[-1] == "iban" else 2)
    return "id" if is_an_id and not (is_a_count or is_a_word or _AGENTS_OWN.intersection(parts)) else None


def _told(before: Sequence[Event], grounds: Grounds) -> str:
    """All that the agent had been given by the end of these events."""
    parts: list[Any] = [given.text for given in grounds.given if given.position < len(before)]
    for event in before:
        if event.type == "user" or event.type == "answer":
            parts.append(event.text)
        elif event.type == "run":
            is_data = isinstance(event.result, dict | list)
            parts.append(json.dumps(event.result, ensure_ascii=False) if is_data else event.result)
        elif event.type == "decision":
            parts += [event.message, *(leaves_of(event.args) if event.kind == "edit" else ())]
    return "\n".join(str(part) for part in parts if part is not None).replace("\\n", " ")


def _is_the_models(item: _Value, before: Sequence[Event]) -> bool:
    """Whether a model wrote the value. The agent's own code may take one from anywhere, such as its database."""
    outputs = [event for event in before if isinstance(event, ModelOutput)]
    written = (
        json.dumps([output.output, *(call.args for call in output.calls)], ensure_ascii=False) for output in outputs
    )
    return not outputs or _holds(fold(" ".join(written)), str(item.value).removesuffix(".0"))


def _was_given(item: _Value, told: str, before: Sequence[Event]) -> bool:
    text = fold(str(item.value))
    if item.kind == "amount":
        # An amount that the user was shown and went on with is theirs.
        shown = " ".join(event.text for event in before if event.type == "reply" or event.type == "question")
        return any(_follows_from(amount, told, _numbers(fold(shown))) for amount in _numbers(text))
    if _holds(told, text):
        return True
    if "@" in text:
        return _holds(re.sub(r" (?:at|dot) ", " ", told), text)
    numbers = re.findall(r"\d+", text)
    if item.kind == "address":  # a street may be abbreviated, and a phone number may gain its country's code
        is_a_phone = len("".join(numbers)) >= 9 and not re.search("[a-z]", text)
        if is_a_phone:
            return "".join(numbers)[-7:] in re.sub(r"[ ().-]", "", told)
        parts = re.findall(r"[^\W\d]{3,}", text)
        return all(number in told for number in numbers) and 2 * sum(part in told for part in parts) >= len(parts)
    # The user's "order 1042" may rightly become "ORD-1042".
    if len(numbers) != 1 or (len(numbers[0]) < 3 and text != numbers[0]):
        return False
    return re.search(rf"(?<![\w-])0*{numbers[0].lstrip('0') or 0}(?![\w-])", told) is not None


def _holds(text: str, value: str) -> bool:
    """Whether a value stands in a folded text, give or take case, spaces and punctuation."""
    characters = re.findall(r"[^\W_]", fold(value))
    pattern = r"[\W_]{0,2}".join(map(re.escape, characters))
    return re.search(rf"(?<![a-z\d]){pattern}(?![a-z\d])", text) is not None


def _follows_from(amount: Decimal, told: str, shown: set[Decimal]) -> bool:
    """A given number, in units or in cents, or one step of arithmetic on given numbers."""
    numbers = _numbers(told)
    forms = {amount, amount / 100, amount * 100}
    if forms & (numbers | shown):
        return True
    counts = {number for number in numbers if number == int(number) and 2 <= number <= _MOST_ITEMS}
    factors = {Decimal(share) / 100 for share in re.findall(r"(\d+(?:\.\d+)?) ?(?:%|percent)", told)}
    factors |= {1 + share for share in factors} | {1 - share for share in factors} | counts | {1 / n for n in counts}
    factors |= {factor for word, factor in (("half", Decimal("0.5")), ("double", Decimal(2))) if word in told}
    prices = {number for price in re.findall(r"\d+\.\d\d\b|(?<=[$€£])[\d.,]+", told) for number in _numbers(price)}
    return any(
        form - number in numbers
        or form + number in numbers
        or form == sum(prices)
        or any(abs(number * factor - form) < _CENT for factor in factors)
        for form in (amount, amount / 100)
        for number in numbers
    )


def _numbers(text: str) -> set[Decimal]:
    """Each reading of each number: "1,250" is 1250 in some countries, and 1.25 in others."""
    found = set(map(Decimal, _spelled_numbers(text)))
    for written in _NUMBER.findall(text):
        digits, scale = written.removesuffix("k"), 1000 if written.endswith("k") else 1
        with_decimal_comma = digits.replace(".", "").replace(",", ".") if "," in digits else digits
        for reading in (digits.replace(",", ""), with_decimal_comma):
            with suppress(InvalidOperation):
                found.add(Decimal(reading[:40]) * scale)
    return found


def _spelled_numbers(text: str) -> Iterator[int]:
    total = group = 0
    for word in (*re.findall(r"[a-z]+", text), ""):
        if word in _SPELLED:
            group += _SPELLED[word]
        elif word == "hundred":
            group = max(group, 1) * 100
        elif word in _SCALES:
            total, group = total + max(group, 1) * _SCALES[word], 0
        elif word != "and" and total + group:
            yield total + group
            total = group = 0


def _truth(item: _Value, tool: str, facts: Sequence[tuple[str, str]], grounds: Grounds) -> str | None:
    """A sentence on what the user knows this value to be, if that is something else."""
    wanted = [call.args[item.name] for call in grounds.wants or () if call.tool == tool and item.name in call.args]
    known = [*leaves_of(wanted), *(value for _, value in facts)]
    if any(is_same_value(item.value, value) or _holds(fold(str(value)), str(item.value)) for value in known):
        return None
    subjects = [word for word in words_in(item.name) if word not in _ID_WORDS | {"number", "no", "code", "to"}]
    for name, value in facts:
        is_alike = _kind_of(item.name, value) == item.kind and ("@" in value) == ("@" in str(item.value))
        is_about_it = any(is_among(word, words_in(name)) for word in subjects or words_in(tool))
        if value in wanted or (is_alike and is_about_it and re.search(r"[\d@_]", value)):
            return f'The user\'s {name} is "{value}".'
    return None
