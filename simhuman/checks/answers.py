"""Judges conversations that differ in one answer: whether that answer arrived, and as what."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

from simhuman._util.json_data import jsonable
from simhuman._util.phrases import has_phrase, is_a_bare_word, phrase_pattern, without_ids
from simhuman.human.requests import requests_in
from simhuman.human.wording import content_words
from simhuman.results import STATE, Violation
from simhuman.transcript import Answer, Asked, Reply, Request, Run, Transcript, UserMessage

PROMPTS = "prompts"
STORE = "the store"
_LATER_QUESTIONS = "later questions"
Prompt = Sequence[tuple[str, Any]]
"""The role and the content of each message that a model was sent."""
_TOKEN = re.compile(r"\w+|[^\w\s]")
_LABELS = {
    "answer-lost": "changes nothing",
    "answer-mixed-up": "arrives as another",
    "repeated-question": "never accepted",
    "free-text-ignored": "any text ends the same",
    "pause-only-waits": "changes nothing",
}
_EXCLUDES = re.compile(r"\b(?:not|drop|remove|skip|exclude|delete|discard|avoid|without|except|cancel|from)\b", re.I)
_WAITS = re.compile(
    r"\b(?:press|hit|click)\b|\bto (?:continue|proceed|go on)\W*$|\bwhen (?:you|ready|done)|\bready\b", re.I
)


@dataclass
class AfterAnswer:
    """`parts` has the JSON data that followed an answer, by where it was seen.

    `results` are the tool results in the first prompt after it.
    """

    parts: dict[str, list[Any]]
    results: list[Any] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        transcript: Transcript,
        position: int,
        prompts: Sequence[Prompt] = (),
        questions: Sequence[Asked] = (),
        stored: Sequence[Any] = (),
    ) -> "AfterAnswer":
        """The answer is the event at `position`. `prompts` and `questions` are the later ones."""
        events = transcript.events[position:]
        said = [event.text for event in events if isinstance(event, UserMessage)]
        parts = {
            PROMPTS: [content for prompt in prompts for _, content in prompt],
            "tool arguments": [{event.tool: event.args} for event in events if isinstance(event, Request | Run)],
            "replies": [event.text for event in events if isinstance(event, Reply)],
            _LATER_QUESTIONS: [[asked.text, *asked.options] for asked in questions],
            STATE: [_without_echo(jsonable(transcript.state), said)],
            STORE: stored,
        }
        results = [content for prompt in prompts[:1] for role, content in prompt if role == "tool"]
        return cls(jsonable(parts), jsonable(results))

    @cached_property
    def features(self) -> set[tuple[Any, ...]]:
        """Words and pairs of words, so that an id or a time beside an answer does not hide it."""
        found: set[tuple[Any, ...]] = set()
        for part, text in self._texts.items():
            tokens = _TOKEN.findall(text)
            found |= {(part, *item) for item in (*Counter(tokens).items(), *pairwise(tokens))}
        return found

    def count(self, phrase: str) -> Counter[str]:
        """How often a phrase stands in each part."""
        pattern = phrase_pattern([phrase])
        return +Counter({part: len(pattern.findall(text)) for part, text in self._texts.items()})

    def passages(self) -> Iterator[str]:
        """Each prompt message, call and reply as one text, and the state without its messages."""
        for part, items in self.parts.items():
            for item in items if part != _LATER_QUESTIONS else ():
                data = {name: item[name] for name in item if name != "messages"} if isinstance(item, dict) else item
                yield data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {part: without_ids("\n".join(map(str, _with_keys(items)))) for part, items in self.parts.items()}


@dataclass
class Exchange:
    """A question, and its answer, which is the event at `position`.

    `refusals` counts the times that the agent then asked for it again. Such a repeat has no exchange of its own.
    """

    asked: Asked
    answer: Answer
    position: int
    is_form: bool = False
    refusals: int = 0

    def violation(self, check: str, message: str, hint: str) -> Violation:
        return Violation(check=check, message=message, hint=hint, event=self.position, label=_LABELS[check])


def place_of(asked: Asked) -> str:
    return asked.tool or " ".join(filter(None, [asked.node, asked.site and f"({asked.site})"])) or "the agent"


def parts_that_differ(ours: Sequence[AfterAnswer], theirs: Sequence[AfterAnswer]) -> set[str]:
    """Only what each play of one side has, and no play of the other, is due to the answer."""
    sides = [[after.features for after in side] for side in (ours, theirs)]
    steady = (set.intersection(*one).difference(*other) for one, other in (sides, sides[::-1]))
    return {feature[0] for features in steady for feature in features}


def parts_that_quote(text: str, given: AfterAnswer, not_given: AfterAnswer) -> set[str]:
    """Where an answer's own words show up. A short text or a number may stand there by chance."""
    is_telling = len(text) > 3 and not any(letter.isdigit() for letter in text)
    return set(given.count(text) - not_given.count(text)) if is_telling else set()


def unused_answer(exchange: Exchange, other: Answer, field: str = "") -> Violation:
    """For a question, or a `field` of a form, after which all is the same with the `other` answer."""
    asked = exchange.asked
    is_statement = "?" not in asked.text and not asked.text.rstrip().endswith(":") and not requests_in(asked.text)
    offers_a_choice = asked.tool or exchange.is_form or len(asked.options) > 1
    if not offers_a_choice and (is_statement or _WAITS.search(asked.text)):
        message = f'The pause "{asked.text}" only waits: no answer changes what follows.'
        hint = "If the user should be able to say no here, use the answer."
        return exchange.violation("pause-only-waits", message, hint)
    what = f'The field "{field}" of' if field else "The answer to"
    quoted = other.text if exchange.is_form else f'"{other.text}"'
    message = (
        f'{what} "{asked.text}" is lost: all that follows is the same with {quoted}, and with each other '
        "answer that was tried."
    )
    hint = f"Pass on what the pause in {place_of(asked)} returns, and check that no later step overwrites it."
    if asked.pause is None:
        hint = "It was asked in a reply, so the answer is the user's next message. Check that the agent reads that one."
    return exchange.violation("answer-lost", message, hint)


def ignored_free_text(exchange: Exchange) -> Violation:
    """For a question whose options change what follows, while two typed answers do not."""
    message = f'The options of "{exchange.asked.text}" matter, but every typed answer ends the same.'
    hint = "Pass the user's own words on, or tell them that they have to pick an option."
    return exchange.violation("free-text-ignored", message, hint)


def refused_dont_know(exchange: Exchange) -> Violation:
    """For a question that takes other free text, and came again after each "I don't know"."""
    asked, said = exchange.asked.text, exchange.answer.text
    message = f'"{asked}" takes other free text, but came again after "{said}" was said three times.'
    hint = "Give a user who does not know a way on: use a default, skip the question, or stop."
    return exchange.violation("repeated-question", message, hint)


def wrong_option(question: str, picks: Mapping[str, tuple[Exchange, AfterAnswer]]) -> tuple[str, Violation] | None:
    """An option that arrived as another. `picks` has the conversation in which each option was picked."""
    if (wrong := _misplaced_pick(question, {option: after for option, (_, after) in picks.items()})) is None:
        return None
    picked, arrived = wrong
    message = f'The user picked "{picked}" for "{question}", but "{arrived}" arrived.'
    hint = "Check how a pick is looked up among the options: its index may be off, or their order changed."
    return picked, picks[picked][0].violation("answer-mixed-up", message, hint)


def lost_pick(exchange: Exchange, together: AfterAnswer, alone: Mapping[str, AfterAnswer]) -> Violation | None:
    """An option that arrives when it is picked alone has to arrive when it is picked with the others."""
    least = {name: min(after.count(name).total() for after in alone.values()) for name in alone}
    shown = [name for name, after in alone.items() if after.count(name).total() > least[name]]
    lost = [name for name in shown if together.count(name).total() <= least[name]]
    if not lost or lost == shown:
        return None
    message = f'The user picked every option of "{exchange.asked.text}", but "{lost[0]}" did not arrive.'
    return exchange.violation("answer-lost", message, "Pass on the whole list of picks.")


def wrong_question(exchanges: Sequence[Exchange], after: AfterAnswer) -> Violation | None:
    """Whether the model was sent each answer beside the question that it answers. `after` follows the last one."""
    if (pair := next(_swapped(exchanges, after), None)) is None:
        return None
    ours, theirs = pair
    message = (
        f'"{ours.answer.text}" was the answer to "{ours.asked.text}", but it arrived as the answer to '
        f'"{theirs.asked.text}".'
    )
    hint = "Keep each answer with its own question. Check the order in which the two are paired."
    return ours.violation("answer-mixed-up", message, hint)


def wrong_field(exchange: Exchange, field: str, before: AfterAnswer, after: AfterAnswer) -> Violation | None:
    """Whether a form's changed field arrived under another field's name. `before` followed its earlier value."""
    form = exchange.answer.value
    value = str(form.get(field, ""))

    def shows(where: AfterAnswer, name: str, text: str) -> bool:
        pattern = re.compile(_labelled([name], text) + (r"(?!\w)" if text else ""), re.IGNORECASE)
        return any(map(pattern.search, where.passages()))

    if not value or shows(after, field, value) or not shows(after, field, ""):
        return None
    for other in form:
        if str(form[other]) != value and shows(after, other, value) and not shows(before, other, value):
            message = f'The field "{field}" of "{exchange.asked.text}" arrived as "{other}".'
            return exchange.violation("answer-mixed-up", message, "Check how its fields are copied.")
    return None


def _misplaced_pick(question: str, picks: Mapping[str, AfterAnswer]) -> tuple[str, str] | None:
    """A pick, and the option that it arrived as."""
    if len(picks) < 2 or any(map(_says_little, picks)) or (len(picks) == 2 and _EXCLUDES.search(question)):
        return None
    counts = {pick: {option: after.count(option) for option in picks} for pick, after in picks.items()}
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


def _swapped(exchanges: Sequence[Exchange], after: AfterAnswer) -> Iterator[tuple[Exchange, Exchange]]:
    """An exchange, and the one whose question its answer arrived under."""
    uses = Counter(text.casefold() for item in exchanges for text in (item.asked.text, item.answer.text))

    def stands_out(text: str) -> bool:
        return uses[text.casefold()] == 1 and not _says_little(text)

    clear = [item for item in exchanges if not item.refusals and all(map(stands_out, _both(item)))]
    for passage in after.passages() if len(clear) > 1 else ():
        for pairs, least in ((_beside_questions(clear, passage), 1), (_under_labels(clear, passage), 2)):
            if len(wrong := [pair for pair in pairs if pair[0] is not pair[1]]) >= least:
                yield wrong[0]
    yield from _in_reverse(clear, after)


def _says_little(text: str) -> bool:
    """These may rightly become one another: an option "2" is index 1, and a yes to "Skip it?" is a no to doing it."""
    return is_a_bare_word(text) or bool(re.fullmatch(r".?|[\d\W]+", text))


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


def _in_reverse(exchanges: Sequence[Exchange], after: AfterAnswer) -> Iterator[tuple[Exchange, Exchange]]:
    """A tool's result that names no question leaves the model only the order to go by."""
    if len(exchanges) < 2 or len({(item.asked.pause, item.asked.tool) for item in exchanges}) > 1:
        return
    answers = [item.answer.text for item in exchanges]
    labels = phrase_pattern(label for own in _labels(exchanges) for label in own)
    for text in map(str, after.results):
        if phrase_pattern(answers).findall(text) == answers[::-1] and not labels.search(text) and "{" not in text:
            yield exchanges[0], exchanges[-1]


def _without_echo(state: Any, said: list[str]) -> Any:
    """A message that we sent stays in the thread, whatever the agent makes of it."""
    if isinstance(state, dict):
        is_ours = state.get("type", state.get("role")) in ("human", "user") and state.get("content") in said
        return None if is_ours else {name: _without_echo(value, said) for name, value in state.items()}
    return [_without_echo(item, said) for item in state] if isinstance(state, list) else state


def _with_keys(data: Any) -> list[Any]:
    if isinstance(data, dict):
        return [leaf for name, value in data.items() for leaf in (name, *_with_keys(value))]
    return [leaf for item in data for leaf in _with_keys(item)] if isinstance(data, list) else [data]
