"""The answers of one conversation, and where each arrived."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any

from simhuman._util.phrases import has_phrase, phrase_pattern, without_ids
from simhuman.engine.conversation import Utterance
from simhuman.engine.outcome import Outcome
from simhuman.human.requests import is_sign_off
from simhuman.human.wording import content_words
from simhuman.pauses import Question
from simhuman.protocol.model import Message
from simhuman.results import Violation
from simhuman.search.conditions import Sequel
from simhuman.search.stand_ins import StandInHuman, StandInModel
from simhuman.spec.script import Script, Turn
from simhuman.transcript import Answer, Asked, Transcript

Choice = int | str
"""An option's number, a form's number or free text, as in a script."""
Key = tuple[str, str, int]
"""A question's place, its wording, and how often it had been asked there."""
INSISTENCE = 3
_MOST_CHAT_ANSWERS = 6
_WORDS = ("quince", "walnut", "saffron", "juniper", "radish", "papaya", "fennel", "lychee", "sorrel", "nutmeg")
_REFUSAL = re.compile(r"\b(?:invalid|valid|again|sorry|must|not a|didn't|couldn't|unknown|unrecogni[sz]ed)\b", re.I)
_NEVER_ACCEPTED = (
    "The agent kept asking, whatever the answer. If it wants one that the search cannot guess, give that in a "
    "Scenario(answers=[...])."
)
_PROMPTS_AGAIN = (
    "The node that pauses calls the model again on resume, and may then ask something else. Move that call to an "
    "earlier node."
)
_LABELS = {
    "answer-lost": "changes nothing",
    "answer-mixed-up": "arrives as another",
    "repeated-question": "never accepted",
    "free-text-ignored": "any text ends the same",
    "pause-only-waits": "changes nothing",
}
# These may rightly become one another: an option "2" is index 1, and a yes to "Skip it?" is a no to doing it.
_SAYS_LITTLE = re.compile(r".?|[\d\W]+|yes|no|true|false|none|ok", re.IGNORECASE)
_EXCLUDES = re.compile(r"\b(?:not|drop|remove|skip|exclude|delete|discard|avoid|without|except|cancel|from)\b", re.I)


@dataclass
class Exchange:
    """A question, and its answer, which is the event at `position`.

    `refusals` counts the times that the agent then asked for it again. Such a repeat has no exchange of its own.
    """

    key: Key
    asked: Asked
    question: Question
    choice: Choice
    answer: Answer
    position: int
    refusals: int = 0


def place_of(asked: Asked) -> str:
    return asked.tool or " ".join(filter(None, [asked.node, asked.site and f"({asked.site})"])) or "the agent"


def wants_an_answer(asked: Asked) -> bool:
    return asked.pause is not None or bool(asked.options) or not is_sign_off(asked.text)


class ComparingHuman(StandInHuman):
    """`words` has the free text for each question, and is shared by the conversations that are compared."""

    def __init__(
        self, script: Script, model: StandInModel, words: dict[Key, str], change: tuple[Key, Choice] | None
    ) -> None:
        super().__init__(script, model)
        self._words, self._change, self._last_turn = words, change, len(script.turns) + _MOST_CHAT_ANSWERS
        self._seen: Counter[tuple[str, str]] = Counter()
        self._given: list[list[Choice]] = [[] for _ in script.turns]
        self.exchanges: list[Exchange] = []

    @property
    def script(self) -> Script:
        """The script with which the plain stand-in holds this same conversation."""
        return Script(turns=[turn.but(answers=given) for turn, given in zip(self._turns, self._given, strict=True)])

    def speak(self, question: Question | None, transcript: Transcript) -> Utterance | None:
        """When the script is over, go on while the agent's replies ask something."""
        if (scripted := super().speak(question, transcript)) is not None or question is None:
            return scripted
        asked = transcript.questions[-1]
        is_new = not self._seen[place_of(asked), without_ids(asked.text)]
        if self._is_a_repeat(asked, transcript) and self.exchanges[-1].refusals + 1 == INSISTENCE:
            self.exchanges[-1].refusals += 1
        elif (is_new or self._is_a_repeat(asked, transcript)) and wants_an_answer(asked):
            answer = self._answer(question, transcript, [])
            if len(self._turns) < self._last_turn:
                self._turns = [*self._turns, Turn(text=answer.text, is_answer=True)]
                self._given.append([])
                super().speak(None, transcript)
                return Utterance(answer.text, answer)
            self.exchanges = [item for item in self.exchanges if item.answer is not answer]
        return None

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        return self._answer(question, transcript, self._given[max(self._spoken - 1, 0)])

    def _answer(self, question: Question, transcript: Transcript, given: list[Choice]) -> Answer:
        asked = transcript.questions[-1]
        if self._is_a_repeat(asked, transcript):
            last = self.exchanges[-1]
            last.refusals += 1
            insists = self._change == (last.key, last.choice) and last.refusals < INSISTENCE
            given.append(last.choice if insists else last.refusals - 1)
            return self.answer_with(question, given[-1])
        wording = (place_of(asked), without_ids(asked.text))
        key = (*wording, self._seen[wording])
        self._seen[wording] += 1
        given.append(self._choice(key, question, len(given)))
        answer = self.answer_with(question, given[-1])
        self.exchanges.append(Exchange(key, asked, question, given[-1], answer, len(transcript.events)))
        return answer

    def _choice(self, key: Key, question: Question, number: int) -> Choice:
        if self._change is not None and self._change[0] == key:
            return self._change[1]
        if scripted := self._turn.answers:  # they may be what leads to this question
            return scripted[min(number, len(scripted) - 1)]
        if question.options or question.schema is not None:
            return 0
        rounds, word = divmod(len(self._words), len(_WORDS))
        return self._words.setdefault(key, _WORDS[word] + "s" * rounds)

    def _is_a_repeat(self, asked: Asked, transcript: Transcript) -> bool:
        """Whether the agent's own code asks again, in a new pause or reply, with nothing done in between."""
        if not self.exchanges:
            return False
        last = self.exchanges[-1]
        between = takewhile(lambda event: event is not last.asked, reversed(transcript.events))
        talk = ("question", "answer", *(("user", "reply") if asked.pause is None else ()))
        if any(event.type not in talk for event in between) or asked.node != last.asked.node:
            return False
        if asked.pause is not None and asked.pause == last.asked.pause:
            return False
        is_complaint = bool(_REFUSAL.search(asked.text)) and not _REFUSAL.search(last.asked.text)
        is_same = asked.text == last.asked.text or (len(last.asked.text) > 8 and last.asked.text in asked.text)
        return is_complaint or (is_same and asked.options == last.asked.options)


@dataclass
class Finding:
    """A check's or a warning's violation, and the conversation that shows it."""

    violation: Violation
    played: Outcome


@dataclass
class Play:
    """One conversation, as seen from one of its answers."""

    played: Outcome
    exchanges: list[Exchange]
    exchange: Exchange

    @cached_property
    def sequel(self) -> Sequel:
        later = [item.asked for item in self.exchanges if item.position > self.exchange.position]
        return Sequel(self.played, self.exchange.position, later)

    @property
    def way_out(self) -> str | None:
        """How the answer may have left the process."""
        remarks, position = self.played.remarks, self.exchange.position
        if contacts := [item for item in remarks.contacts if item.position >= position]:
            return f"{contacts[0].subject} {contacts[0].contact}, and may pass the answer on there."
        if remarks.last_allowed_contact >= position:
            return "The agent then makes a contact that you allowed, and may pass the answer on there."
        return None

    @property
    def obstacle(self) -> str | None:
        """Why it may hide what the answer does."""
        if self.way_out:
            return self.way_out
        if self.exchange.refusals or comes_round(self.exchange, self.exchanges):
            return _NEVER_ACCEPTED
        if self._prompts_again():
            return _PROMPTS_AGAIN
        ending = self.played.ending
        return None if ending is None else f"The conversation was cut short. {ending.stop.message}"

    def _prompts_again(self) -> bool:
        """Whether the node that asks sent a prompt before the answer, and again after it, and got another output."""
        models, earlier = (
            self.played.scope.models,
            set(map(id, self.played.transcript.events[: self.exchange.position])),
        )
        calls = [
            call for call, node in zip(models.prompts, models.callers, strict=False) if node == self.exchange.asked.node
        ]
        return any(
            id(first) in earlier and id(second) not in earlier and first != second and _said(ours) == _said(theirs)
            for (first, ours), (second, theirs) in pairwise(calls)
        )

    def finding(self, check: str, message: str, hint: str) -> Finding:
        violation = Violation(
            check=check, message=message, hint=hint, event=self.exchange.position, label=_LABELS[check]
        )
        return Finding(violation, self.played)


def _said(messages: Sequence[Message]) -> list[object]:
    return [message.content for message in messages]


def comes_round(exchange: Exchange, exchanges: list[Exchange]) -> bool:
    return sum(item.key[:2] == exchange.key[:2] for item in exchanges) > 2 * INSISTENCE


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
