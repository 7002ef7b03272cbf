"""Gives the answers in a conversation that is compared with others, and reads what followed each from the agent."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any

from simhuman._util.phrases import without_ids
from simhuman._util.user_code import is_own_code
from simhuman.checks.answers import AfterAnswer, Exchange, place_of
from simhuman.dialects.questions import options_in_text
from simhuman.engine.agent import Agent
from simhuman.engine.conversation import Utterance
from simhuman.engine.outcome import Outcome
from simhuman.human.requests import is_sign_off
from simhuman.inspection.walker import values_in
from simhuman.pauses import Question
from simhuman.protocol.model import Message
from simhuman.search.stand_ins import StandInHuman, StandInModel
from simhuman.spec.script import Script, Turn
from simhuman.transcript import Answer, Asked, Transcript

Choice = int | str
"""An option's number, a form's number or free text, as in a script."""
Key = tuple[str, str, int]
"""A question's place, its wording, and how often it had been asked there."""
INSISTENCE = 3
MOST_CHAT_ANSWERS = 20
_DEEPEST = 5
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


@dataclass(kw_only=True)
class Given(Exchange):
    """An exchange, with what it takes to give another answer in its place."""

    key: Key
    question: Question
    choice: Choice


def wants_an_answer(asked: Asked) -> bool:
    return asked.pause is not None or bool(asked.options) or not is_sign_off(asked.text)


def _without_our_words(asked: Asked) -> tuple[str, str]:
    """A question that only quotes another of the answers is the same question."""
    return place_of(asked), re.sub(rf"\W*(?:{'|'.join(_WORDS)})s*", "", without_ids(asked.text), flags=re.IGNORECASE)


class ComparingHuman(StandInHuman):
    """`words` has the free text for each question, and is shared by the conversations that are compared."""

    def __init__(
        self,
        script: Script,
        model: StandInModel,
        words: dict[Key, str],
        change: tuple[Key, Choice] | None,
        echoes: bool,
    ) -> None:
        super().__init__(script, model)
        model.echoes = echoes
        self._words, self._change, self._last_turn = words, change, len(script.turns) + MOST_CHAT_ANSWERS
        self.was_cut_short = False
        self._seen: Counter[tuple[str, str]] = Counter()
        self._given: list[list[Choice]] = [[] for _ in script.turns]
        self.exchanges: list[Given] = []

    @property
    def script(self) -> Script:
        """The script with which the plain stand-in holds this same conversation."""
        return Script(turns=[turn.but(answers=given) for turn, given in zip(self._turns, self._given, strict=True)])

    def speak(self, question: Question | None, transcript: Transcript) -> Utterance | None:
        """When the script is over, go on while the agent's replies ask something."""
        if (scripted := super().speak(question, transcript)) is not None or question is None:
            return scripted
        asked = transcript.questions[-1]
        if self._is_a_repeat(asked, transcript):
            if self.exchanges[-1].refusals + 1 == INSISTENCE:
                self.exchanges[-1].refusals += 1
                return None
        elif any(_without_our_words(item.asked) == _without_our_words(asked) for item in self.exchanges):
            return None
        if not wants_an_answer(asked):
            return None
        if len(self._turns) == self._last_turn:
            self.was_cut_short = True
            return None
        answer = self._answer(question, transcript, [])
        self._turns = [*self._turns, Turn(text=answer.text, is_answer=True)]
        self._given.append([])
        super().speak(None, transcript)
        return Utterance(answer.text, answer)

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        self._chat_rounds += transcript.questions[-1].site in self._pools.chat_loops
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
        position, is_form = len(transcript.events), question.schema is not None
        self.exchanges.append(Given(asked, answer, position, is_form, key=key, question=question, choice=given[-1]))
        return answer

    def _choice(self, key: Key, question: Question, number: int) -> Choice:
        if self._change is not None and self._change[0] == key:
            return self._change[1]
        if scripted := self._turn.answers:  # they may be what leads to this question
            return scripted[min(number, len(scripted) - 1)]
        if question.options or question.schema is not None:
            return 0
        if named := options_in_text(question.text):
            return named[0]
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
class Play:
    """One conversation, as seen from one of its answers."""

    played: Outcome
    exchanges: list[Given]
    exchange: Given

    @cached_property
    def after(self) -> AfterAnswer:
        later = [item.asked for item in self.exchanges if item.position > self.exchange.position]
        return after_answer(self.played, self.exchange.position, later)

    @property
    def sent(self) -> Any:
        """What the dialect made of the answer."""
        return self.played.remarks.sent_answers.get(id(self.exchange.answer), self.exchange.answer.text)

    @property
    def card(self) -> str:
        cards = (card.text for event, card in self.played.remarks.cards if event is self.exchange.asked)
        return next(cards, self.exchange.asked.text)

    @property
    def way_out(self) -> str | None:
        """How the answer may have left the process."""
        remarks, position = self.played.remarks, self.exchange.position
        if contacts := [item for item in remarks.contacts if item.position >= position]:
            return f"{contacts[0].subject} {contacts[0]}, and may pass the answer on there."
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
        models, node = self.played.scope.models, self.exchange.asked.node
        earlier = set(map(id, self.played.transcript.events[: self.exchange.position]))
        calls = [call for call, caller in zip(models.prompts, models.callers, strict=False) if caller == node]
        return any(
            id(first) in earlier and id(second) not in earlier and first != second and _said(ours) == _said(theirs)
            for (first, ours), (second, theirs) in pairwise(calls)
        )


def _said(messages: Sequence[Message]) -> list[object]:
    return [message.content for message in messages]


def comes_round(exchange: Given, exchanges: list[Given]) -> bool:
    """Whether the same question comes back so often that no answer seems to be accepted."""
    return sum(item.key[:2] == exchange.key[:2] for item in exchanges) > 2 * INSISTENCE


def after_answer(played: Outcome, position: int, questions: Sequence[Asked] = ()) -> AfterAnswer:
    """What followed the event at `position`, as plain data for the judge."""
    later = set(map(id, played.transcript.events[position:]))
    sent = [messages for call, messages in played.scope.models.prompts if id(call) in later]
    prompts = [[(message.role, message.content) for message in messages] for messages in sent]
    return AfterAnswer.of(played.transcript, position, prompts, questions, played.session.stored())


def times_held(agent: Agent, text: str) -> int:
    """How many values in the variables of the agent's own code hold a text."""
    found = agent.tools.latest.reach
    roots = list(found.instances)
    for function in found.functions:
        if is_own_code(function.__globals__.get("__name__")):
            roots += [function.__globals__.get(name) for name in function.__code__.co_names]
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # not assigned yet
                    roots.append(cell.cell_contents)
    return sum(text in value for value in values_in(roots, _DEEPEST) if type(value) is str)
