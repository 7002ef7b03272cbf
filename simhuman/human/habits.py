"""Traits that change an answer once it is worded, so that a model's user has them just as the offline one does."""

import re
from collections import Counter
from collections.abc import Callable

from simhuman._util.json_data import texts_in
from simhuman._util.phrases import has_phrase
from simhuman.human.offline import QUESTION_BACK, OfflinePersona
from simhuman.human.persona import Trait, is_second_thought
from simhuman.human.wording import closest_option, fold, said_by_user, words
from simhuman.pauses import Question
from simhuman.transcript import Answer, Transcript

_POSITIONS = ("first", "second", "third", "fourth", "fifth")
_LONG_WORD = re.compile(r"(?<![\w@./-])[^\W\d_]{4,}(?![\w@/-]|\.\w)")


class Habits:
    """Plays those traits. The agent is still told all that it needs, and a user who is asked again answers plainly."""

    def __init__(self, offline: OfflinePersona) -> None:
        self._offline, self._persona = offline, offline.persona
        ways: dict[Trait, Callable[[Question, Answer, Transcript], Answer | None]] = {
            "typos": self._mistyped,
            "two_at_once": self._with_another_fact,
            "asks_back": self._asked_back,
            "corrects": self._corrected,
            "by_position": self._by_position,
        }
        self._ways = {trait: way for trait, way in ways.items() if trait in self._persona.traits}
        self.shown: Counter[Trait] = Counter()
        self._answered: set[str] = set()
        self._owed: Answer | None = None

    def opening(self, said: Answer) -> Answer:
        """A typo goes into no name, and into no word that a fact or a wanted call holds."""
        if "typos" not in self._ways:
            return said
        kept = set(words(" ".join(texts_in([self._persona.facts, self._persona.wants]))))
        plain = (word for word in _LONG_WORD.findall(said.text) if word.islower() and fold(word) not in kept)
        if (word := next(plain, None)) is None:
            return said
        self.shown["typos"] += 1
        return said.model_copy(update={"text": re.sub(rf"\b{word}\b", _with_a_typo(word), said.text, count=1)})

    def answer(self, question: Question, said: Answer, transcript: Transcript) -> Answer:
        """The first answer for some facts shows one habit, and the habits take turns."""
        self._owed = None
        if not self._ways or question.schema is not None or question.multiple or said.source not in ("fact", "model"):
            return said
        names = {fact.name for fact in self._offline.recall(question)[1]}
        if names <= self._answered:
            return said
        self._answered |= names
        for trait in sorted(self._ways, key=self.shown.__getitem__):
            if (changed := self._ways[trait](question, said, transcript)) is not None:
                self.shown[trait] += 1
                return changed
        return said

    def owed(self, question: Question | None) -> Answer | None:
        """The answer that was held back for a question, if the agent has replied to that and asks for no fact."""
        owed, self._owed = self._owed, None
        if owed is None or (question is not None and (question.options or self._offline.recall(question)[1])):
            return None
        return Answer(text=owed.text, source=owed.source)

    def _mistyped(self, question: Question, said: Answer, transcript: Transcript) -> Answer | None:
        """Only an option is misspelt, since the agent has its right spelling."""
        if (option := _option_in(said, question)) is None or (word := _LONG_WORD.search(option)) is None:
            return None
        text = option.replace(word[0], _with_a_typo(word[0]), 1)
        return None if text in question.options else Answer(text=text, source=said.source)

    def _with_another_fact(self, question: Question, said: Answer, transcript: Transcript) -> Answer | None:
        told = "\n".join([*said_by_user(transcript), said.text])
        for name, value in self._persona.flat_facts():
            is_new = name not in self._answered and not has_phrase(told, value)
            if is_new and not is_second_thought(name):
                return Answer(text=f"{said.text.rstrip('.')}. {as_sentence(name, value)}", source=said.source)
        return None

    def _asked_back(self, question: Question, said: Answer, transcript: Transcript) -> Answer | None:
        if self.shown["asks_back"]:
            return None
        self._owed = said
        return Answer(text=QUESTION_BACK, source="unknown")

    def _corrected(self, question: Question, said: Answer, transcript: Transcript) -> Answer | None:
        if (right := _option_in(said, question)) is not None:
            wrong = next((option for option in question.options if option != right), right)
        else:
            facts = self._offline.recall(question)[1]
            right = facts[0].text if len(facts) == 1 else ""
            wrong = re.sub(r"\d(?=\D*$)", lambda digit: str(int(digit[0]) % 8 + 1), right)
        return None if wrong == right else Answer(text=f"{wrong}. Sorry, I mean {right}.", source=said.source)

    def _by_position(self, question: Question, said: Answer, transcript: Transcript) -> Answer | None:
        option, options = _option_in(said, question), list(question.options)
        if option is None or not 2 <= len(options) <= len(_POSITIONS):
            return None
        return Answer(text=f"The {_POSITIONS[options.index(option)]} one.", source=said.source)


def as_sentence(name: str, value: str) -> str:
    """A fact, as the user tells it unasked."""
    return f"{value.rstrip('.')}." if name == value else f"The {name.replace('_', ' ')} is {value.rstrip('.')}."


def _option_in(said: Answer, question: Question) -> str | None:
    return said.option or closest_option(said.text, question.options)


def _with_a_typo(word: str) -> str:
    """Two inner letters change places, or a doubled one is dropped."""
    at = len(word) // 2
    first, second = word[at - 1], word[at]
    return word[: at - 1] + (first if first == second else second + first) + word[at + 1 :]
