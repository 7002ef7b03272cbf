"""A stand-in human who gives each question an answer of its own, and can change one of them."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile

from simhuman._util.phrases import without_ids
from simhuman.conversation import Utterance
from simhuman.fuzz.stand_in_human import StandInHuman
from simhuman.fuzz.stand_in_model import StandInModel
from simhuman.human.requests import is_sign_off
from simhuman.pauses import Question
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
