"""Finds an answer that arrives as another question's, and a pick that arrives as another option."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from simhuman._util.phrases import has_phrase, phrase_pattern
from simhuman.fuzz.answers.human import Exchange
from simhuman.fuzz.answers.sequel import Sequel
from simhuman.human.wording import content_words

# These may rightly become one another: an option "2" is index 1, and a yes to "Skip it?" is a no to doing it.
_SAYS_LITTLE = re.compile(r".?|[\d\W]+|yes|no|true|false|none|ok", re.IGNORECASE)
_EXCLUDES = re.compile(r"\b(?:not|drop|remove|skip|exclude|delete|discard|avoid|without|except|cancel|from)\b", re.I)


def wrong_option(question: str, picks: dict[str, Sequel]) -> tuple[str, str] | None:
    """A pick, and the option that it arrived as."""
    if len(picks) < 2 or any(map(_SAYS_LITTLE.fullmatch, picks)) or (len(picks) == 2 and _EXCLUDES.search(question)):
        return None
    counts = {pick: {option: sequel.count(option) for option in picks} for pick, sequel in picks.items()}
    parts = sorted({part for seen in counts.values() for count in seen.values() for part in count})
    for looked_at in (parts, *([part] for part in parts)):
        arrived = _arrivals(counts, looked_at)
        wrong = [(pick, found[0]) for pick, found in arrived.items() if len(found) == 1 and found != [pick]]
        # One part alone may rightly name another option, as in "Would you like to upgrade to business?".
        if len(wrong) == len(picks) or (looked_at is parts and len(wrong) > 1):
            return wrong[0]
        is_rest_right = sum(found == [pick] for pick, found in arrived.items()) == len(picks) - 1
        if wrong and is_rest_right and picks[wrong[0][0]].features == picks[wrong[0][1]].features:
            return wrong[0]
    return None


def wrong_question(exchanges: Sequence[Exchange], sequel: Sequel) -> tuple[Exchange, Exchange] | None:
    """An exchange, and the one whose question its answer arrived under."""
    texts = Counter(text.casefold() for item in exchanges for text in (item.asked.text, item.answer.text))
    clear = [
        item
        for item in exchanges
        if not item.refusals
        and all(texts[text.casefold()] == 1 and not _SAYS_LITTLE.fullmatch(text) for text in _both(item))
    ]
    for passage in sequel.passages() if len(clear) > 1 else ():
        for pairs, least in ((_beside_questions(clear, passage), 1), (_under_labels(clear, passage), 2)):
            if len(wrong := [pair for pair in pairs if pair[0] is not pair[1]]) >= least:
                return wrong[0]
    return next(_in_reverse(clear, sequel), None)


def wrong_field(field: str, form: dict[str, Any], before: Sequel, after: Sequel) -> str | None:
    """The other field under whose name a changed field's value arrived, and not under its own."""
    if not (value := str(form.get(field, ""))):
        return None

    def shows(sequel: Sequel, name: str, text: str) -> bool:
        pattern = re.compile(_labelled([name], text) + (r"(?!\w)" if text else ""), re.IGNORECASE)
        return any(map(pattern.search, sequel.passages()))

    if shows(after, field, value) or not shows(after, field, ""):
        return None
    others = (name for name in form if str(form[name]) != value)
    return next((name for name in others if shows(after, name, value) and not shows(before, name, value)), None)


def _labelled(labels: Sequence[str], text: str) -> str:
    return rf"\b(?:{'|'.join(map(re.escape, labels))})[\"'\\]*\s*[:=]\s*[\"'\\]*{re.escape(text)}"


def _both(exchange: Exchange) -> tuple[str, str]:
    return exchange.asked.text.strip(), exchange.answer.text.strip()


def _arrivals(counts: dict[str, dict[str, Counter[str]]], parts: Sequence[str]) -> dict[str, list[str]]:
    """For each pick, the options that stand there more often than they do anyway."""
    totals = {pick: {name: sum(seen[name][part] for part in parts) for name in seen} for pick, seen in counts.items()}
    least = {name: min(seen[name] for seen in totals.values()) for name in totals}
    return {pick: [name for name in seen if seen[name] > least[name]] for pick, seen in totals.items()}


def _beside_questions(exchanges: Sequence[Exchange], passage: str) -> list[tuple[Exchange, Exchange]]:
    """Pairs them up only where questions and answers take turns, and no option that was not picked is listed."""
    if any(has_phrase(passage, name) for item in exchanges for name in item.asked.options if name != item.answer.text):
        return []
    owners = {text.casefold(): (side, item) for item in exchanges for side, text in enumerate(_both(item))}
    pattern = phrase_pattern(text for item in exchanges for text in _both(item))
    found = [owners[key] for text in pattern.findall(passage) if (key := text.casefold()) in owners]
    first, second = found[::2], found[1::2]
    if len(first) != len(second) or len(first) < 2 or len({(n % 2) ^ side for n, (side, _) in enumerate(found)}) > 1:
        return []
    answers, questions = (first, second) if found[0][0] else (second, first)
    return [(answer[1], question[1]) for answer, question in zip(answers, questions, strict=True)]


def _under_labels(exchanges: Sequence[Exchange], passage: str) -> Iterator[tuple[Exchange, Exchange]]:
    """As in `city: Oslo`, where only one of the questions has the word "city"."""
    for labelled, labels in zip(exchanges, _labels(exchanges), strict=True):
        for item in exchanges if labels else ():
            if re.search(_labelled(labels, item.answer.text), passage, re.IGNORECASE):
                yield item, labelled


def _labels(exchanges: Sequence[Exchange]) -> list[list[str]]:
    words = [
        {word for word in re.findall(r"\w+", item.asked.text.casefold()) if content_words(word)} for item in exchanges
    ]
    uses = Counter(word for own in words for word in own)
    return [sorted(word for word in own if uses[word] == 1) for own in words]


def _in_reverse(exchanges: Sequence[Exchange], sequel: Sequel) -> Iterator[tuple[Exchange, Exchange]]:
    """A tool's result that names no question leaves the model only the order to go by."""
    if len(exchanges) < 2 or len({(item.asked.pause, item.asked.tool) for item in exchanges}) > 1:
        return
    answers = [item.answer.text for item in exchanges]
    labels = phrase_pattern(label for own in _labels(exchanges) for label in own)
    for text in map(str, sequel.results):
        if phrase_pattern(answers).findall(text) == answers[::-1] and not labels.search(text) and "{" not in text:
            yield exchanges[0], exchanges[-1]
