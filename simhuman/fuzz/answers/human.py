"""A stand-in human who gives each question an answer of its own, and can change one of them."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile

from simhuman.fuzz.answers.sequel import without_ids
from simhuman.fuzz.stand_in_human import StandInHuman
from simhuman.fuzz.stand_in_model import StandInModel
from simhuman.pauses import Question
from simhuman.spec.script import Script
from simhuman.transcript import Answer, Asked, Transcript

Choice = int | str
"""An option's number, a form's number or free text, as in a script."""
Key = tuple[str, str, int]
"""A question's place, its wording, and how often it had been asked there."""

INSISTENCE = 3
_WORDS = ("quince", "walnut", "saffron", "juniper", "radish", "papaya", "fennel", "lychee", "sorrel", "nutmeg")
_REFUSAL = re.compile(r"\b(?:invalid|valid|again|sorry|must|not a|didn't|couldn't|unknown|unrecogni[sz]ed)\b", re.I)


@dataclass
class Exchange:
    """A question at a pause, and its answer, which is the event at `position`. `refusals` counts the times that the
    agent then asked for it again, and such a repeat has no exchange of its own."""

    key: Key
    asked: Asked
    question: Question
    choice: Choice
    answer: Answer
    position: int
    refusals: int = 0


def place_of(asked: Asked) -> str:
    return asked.tool or " ".join(filter(None, [asked.node, asked.site and f"({asked.site})"])) or "the agent"


class ComparingHuman(StandInHuman):
    """`words` has the free text for each question, and is shared by the conversations that are compared."""

    def __init__(
        self, script: Script, model: StandInModel, words: dict[Key, str], change: tuple[Key, Choice] | None
    ) -> None:
        super().__init__(script, model)
        self._words, self._change = words, change
        self._seen: Counter[tuple[str, str]] = Counter()
        self._given: list[list[Choice]] = [[] for _ in script.turns]
        self.exchanges: list[Exchange] = []

    @property
    def script(self) -> Script:
        """The script with which the plain stand-in holds this same conversation."""
        return Script(turns=[turn.but(answers=given) for turn, given in zip(self._turns, self._given, strict=True)])

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        asked, given = transcript.questions[-1], self._given[max(self._spoken - 1, 0)]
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
        """Whether the agent's own code asks again, in a new pause, with nothing done in between."""
        if not self.exchanges:
            return False
        last = self.exchanges[-1]
        between = takewhile(lambda event: event is not last.asked, reversed(transcript.events))
        if asked.pause == last.asked.pause or any(event.type not in ("question", "answer") for event in between):
            return False
        if asked.node != last.asked.node:
            return False
        is_complaint = bool(_REFUSAL.search(asked.text)) and not _REFUSAL.search(last.asked.text)
        is_same = asked.text == last.asked.text or (len(last.asked.text) > 8 and last.asked.text in asked.text)
        return is_complaint or (is_same and asked.options == last.asked.options)
