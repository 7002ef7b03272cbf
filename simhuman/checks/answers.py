"""Judges conversations that differ in one answer: whether that answer arrived, and as what."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any, Literal

from simhuman._util.json_data import jsonable, keys_and_leaves, steady
from simhuman._util.phrases import has_phrase, is_a_bare_word, meaning, phrase_pattern, without_ids
from simhuman.human.requests import requests_in
from simhuman.human.wording import content_words
from simhuman.pauses import DISMISSED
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
    "answer-invented": "arrives as a pick",
    "repeated-question": "never accepted",
    "free-text-ignored": "any text ends the same",
    "pause-only-waits": "changes nothing",
}
_EXCLUDES = re.compile(r"\b(?:not|drop|remove|skip|exclude|delete|discard|avoid|without|except|cancel|from)\b", re.I)
_NAMES_A_DEFAULT = re.compile(r"default|press enter|hit enter|\bblank\b|\bempty\b|otherwise|if you don't|unless", re.I)
_IS_NO_PICK = re.compile(r"other|none|neither|skip|unsure|not sure|don't know|no preference|any\b|unknown|else", re.I)
StepKind = Literal["calls", "writes", "run", "question", "user"]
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

    @cached_property
    def sent(self) -> list[str]:
        """The messages of the later prompts."""
        return [without_ids(item if isinstance(item, str) else json.dumps(item)) for item in self.parts[PROMPTS]]

    def count(self, phrase: str) -> Counter[str]:
        """How often a phrase stands in each part."""
        pattern = phrase_pattern([phrase])
        return +Counter({part: len(pattern.findall(text)) for part, text in self._texts.items()})

    def shows(self, phrase: str) -> bool:
        """Whether a phrase stands anywhere but in the store, which two users may share."""
        return bool(self.count(phrase).keys() - {STORE})

    def passages(self) -> Iterator[str]:
        """Each prompt message, call and reply as one text, and the state without its messages."""
        for part, items in self.parts.items():
            if part == _LATER_QUESTIONS:
                continue
            for item in items:
                data = {name: item[name] for name in item if name != "messages"} if isinstance(item, dict) else item
                yield data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)

    @cached_property
    def _texts(self) -> dict[str, str]:
        return {part: without_ids("\n".join(map(str, keys_and_leaves(items)))) for part, items in self.parts.items()}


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


@dataclass(frozen=True)
class Step:
    """An event after an answer: a model's message in a node, a run of a tool, a question, or a new turn.

    `data` is what the model or the tool was given. It `knows` the answer if that differs with another answer.
    """

    kind: StepKind
    position: int
    name: str | None
    data: str
    knows: bool = False


def place_of(asked: Asked) -> str:
    return asked.tool or " ".join(filter(None, [asked.node, asked.site and f"({asked.site})"])) or "the agent"


def parts_that_differ(ours: Sequence[AfterAnswer], theirs: Sequence[AfterAnswer]) -> set[str]:
    """Only what each play of one side has, and no play of the other, is due to the answer."""
    sides = [[after.features for after in side] for side in (ours, theirs)]
    own = (set.intersection(*one).difference(*other) for one, other in (sides, sides[::-1]))
    return {feature[0] for features in own for feature in features}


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


def refused_options(exchange: Exchange) -> Violation:
    """For a question that names its options in its own words, and came again after each of them."""
    message = f'"{exchange.asked.text}" came again after each answer, even after each option that it names.'
    hint = "Check how the answer is compared with the options: their case or their spelling may differ."
    return exchange.violation("repeated-question", message, hint)


def steps_after(ours: Sequence[Step], theirs: Sequence[Step]) -> list[Step]:
    """The steps that follow two answers. None are given if the answers lead different ways, which is a use of them."""
    if [(step.kind, step.name) for step in ours] != [(step.kind, step.name) for step in theirs]:
        return []
    return [replace(step, knows=step.data != other.data) for step, other in zip(ours, theirs, strict=True)]


def lost_before_acting(exchange: Exchange, steps: Sequence[Step]) -> Violation | None:
    """A model that was sent the answer goes on to call tools, and is no longer sent it."""
    turn = list(takewhile(lambda step: step.kind not in ("user", "question"), steps))
    calls = [step for step in turn if step.kind == "calls"]
    if len(calls) < 2 or not calls[0].knows or calls[-1].knows or calls[0].name != calls[-1].name:
        return None
    # What a tool was given, or a model wrote down, is the answer put to use.
    if any(step.knows and step.kind != "calls" for step in turn if step.position < calls[-1].position):
        return None
    message = f'The answer to "{exchange.asked.text}" reached the model, and was gone from its prompt before it acted.'
    hint = "Something trims or clears old messages. Keep the results of the tool that asks, or put them in a summary."
    return _lost_at(calls[-1].position, message, hint)


def lost_by_next_turn(exchange: Exchange, steps: Sequence[Step]) -> Violation | None:
    """A node whose model was sent the answer runs again in the next turn, with neither it nor a new question."""
    first = list(takewhile(lambda step: step.kind != "user", steps))
    second = steps[len(first) :]
    if any(step.knows or step.kind == "question" for step in second):
        return None
    informed = {step.name for step in first if step.knows and step.kind in ("calls", "writes")}
    if (again := next((step for step in second if step.name in informed - {None}), None)) is None:
        return None
    message = f'In the next turn, "{again.name}" no longer has the answer to "{exchange.asked.text}", and does not ask.'
    hint = "Something resets the state as a turn begins. Keep the answer, or ask again."
    return _lost_at(again.position, message, hint)


def unaware_last_step(steps: Sequence[Step]) -> Step | None:
    """The turn's last prompt, if the answer reached a model, and after the next question reaches nothing."""
    turn = list(takewhile(lambda step: step.kind != "user", steps))
    before = list(takewhile(lambda step: step.kind != "question", turn))
    later = turn[len(before) :]
    if not any(step.knows for step in before) or any(step.knows for step in later):
        return None
    was_acted_on = any(step.kind == "run" and step.knows for step in before)
    return later[-1] if later and later[-1].kind == "writes" and not was_acted_on else None


def erased_key(at_next_pause: Sequence[Any], in_the_end: Sequence[Any]) -> str | None:
    """A key of the state that held the answer, if in the end none does. Each has the states after two answers."""
    ours, theirs = map(_by_key, at_next_pause)
    held = [key for key, value in ours.items() if value != theirs.get(key)]
    ours, theirs = map(_by_key, in_the_end)
    return held[0] if held and ours == theirs and not any(map(ours.get, held)) else None


def _by_key(state: Any, at: str = "") -> dict[str, str]:
    """Each value by its dotted key. The messages are left out: they keep what was said, whatever a later step sees."""
    data = jsonable(state)
    if not isinstance(data, dict):
        return {at: steady(data) if data else ""}
    parts = (_by_key(value, f"{at}.{key}".lstrip(".")) for key, value in data.items() if key != "messages")
    return {key: value for part in parts for key, value in part.items()}


def erased_answer(exchange: Exchange, last: Step, key: str) -> Violation:
    message = f'The answer to "{exchange.asked.text}" was in "{key}", and was erased before "{last.name}" ran.'
    hint = "A later answer replaces the earlier ones. Add it to them, or give the key a reducer."
    return _lost_at(last.position, message, hint)


def misplaced_by_a_condition(
    ours: str, theirs: str, after: AfterAnswer, usual: AfterAnswer | None, *, is_private: bool, last: int
) -> Violation | None:
    """Whether a condition of production lost our answer, or brought another user's into our conversation.

    `usual` follows ours with no condition. Theirs `is_private` if it has no right way here. `last` is the last event.
    """
    is_lost = not after.shows(ours) and usual is not None and usual.shows(ours)
    is_leak = is_private and not after.count(theirs)[STORE]
    if theirs != ours and after.shows(theirs) and (is_leak or is_lost):
        message = f'One user answered "{ours}", and the other\'s "{theirs}" arrived in this conversation.'
        return Violation(check="answer-mixed-up", message=message, event=last, label="with the other user's answer")
    message = f'The answer "{ours}" reaches nothing here, though it does in a plain conversation.'
    return _lost_at(last, message) if is_lost else None


def _lost_at(position: int, message: str, hint: str | None = None) -> Violation:
    return Violation(check="answer-lost", message=message, hint=hint, event=position, label="without the answer")


def invented_pick(
    exchange: Exchange, after: AfterAnswer, picks: Mapping[str, AfterAnswer], card: str
) -> Violation | None:
    """For an answer that is no option. `picks` has what follows each option, and `card` is all that the pause shows."""
    said = exchange.answer.text.strip()
    if len(picks) < 2 or _NAMES_A_DEFAULT.search(card):
        return None
    for option, picked in picks.items():
        is_a_way_out = _says_little(option) or meaning(option) is False or _IS_NO_PICK.search(option)
        least = min(other.count(option)[PROMPTS] for other in picks.values())
        is_told = picked.count(option)[PROMPTS] > least
        if is_told and not is_a_way_out and after.sent == picked.sent and not has_phrase(said, option):
            did = "closed the card" if said == DISMISSED else f'typed "{said}"' if said else "sent nothing"
            message = f'The user {did} at "{exchange.asked.text}", and the model was told that they picked "{option}".'
            hint = "Pass on what they really did, or ask again. If you fall back on a default, say that it is one."
            return exchange.violation("answer-invented", message, hint)
    return None


def broken_option(picks: Mapping[str, tuple[Exchange, AfterAnswer]]) -> tuple[str, Violation] | None:
    """An option with a comma that arrives in pieces, or two that arrive alike while a third does not."""
    for option, (exchange, after) in picks.items():
        head, _, tail = map(str.strip, option.partition(","))
        pieces = re.compile(rf"{re.escape(head)}(?:[\"'],\s*[\"']|\n\W*){re.escape(tail)}")
        others = [other for name, (_, other) in picks.items() if name != option]
        alike = [name for name, (_, other) in picks.items() if name != option and other.features == after.features]
        if tail and any(map(pieces.search, after.sent)) and not any(any(map(pieces.search, o.sent)) for o in others):
            what = f'arrived as two picks, "{head}" and "{tail}"'
            hint = "Keep the picks as a list. Do not join them into a text, and split that again."
        elif alike and len(alike) < len(others) and exchange.asked.tool and option[:4] == alike[0][:4]:
            what, hint = f'arrived just as "{alike[0]}" does', "Pass on the whole option, and do not cut it."
        else:
            continue
        message = f'The user picked "{option}" for "{exchange.asked.text}", and that {what}.'
        return option, exchange.violation("answer-mixed-up", message, hint)
    return None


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
    if len(clear) < 2:
        return
    for passage in after.passages():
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
    take_turns = all(side != next_side for (side, _), (next_side, _) in pairwise(found))
    if len(first) != len(second) or len(first) < 2 or not take_turns:
        return []
    answers, questions = (first, second) if found[0][0] else (second, first)
    return [(answer[1], question[1]) for answer, question in zip(answers, questions, strict=True)]


def _under_labels(exchanges: Sequence[Exchange], passage: str) -> Iterator[tuple[Exchange, Exchange]]:
    """As in `city: Oslo`, where only one of the questions has the word "city"."""
    for labelled, labels in zip(exchanges, _labels(exchanges), strict=True):
        for item in exchanges:
            if labels and re.search(_labelled(labels, item.answer.text), passage, re.IGNORECASE):
                yield item, labelled


def _labels(exchanges: Sequence[Exchange]) -> list[list[str]]:
    words = [
        {word for word in re.findall(r"\w+", item.asked.text.casefold()) if content_words(word)} for item in exchanges
    ]
    uses = Counter(word for own in words for word in own)
    return [sorted(word for word in own if uses[word] == 1) for own in words]


def _in_reverse(exchanges: Sequence[Exchange], after: AfterAnswer) -> Iterator[tuple[Exchange, Exchange]]:
    """A tool's result that names no question leaves the model only the order to go by."""
    if len({(item.asked.pause, item.asked.tool) for item in exchanges}) > 1:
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
