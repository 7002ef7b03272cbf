"""The simulated user: patience first, then fixed answers and `confirms`, then a model or the offline persona.

A scenario's own `answers=` come before all of those.
"""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from simhuman._util.json_data import jsonable, problem
from simhuman.errors import SimulatorError, UsageError
from simhuman.findings import Remark, remark
from simhuman.human.habits import Habits
from simhuman.human.llm.actor import Actor
from simhuman.human.offline import OfflinePersona, TraitPlayer, is_hedge, is_pressure
from simhuman.human.persona import Habit, Persona, Trait
from simhuman.human.wording import (
    NO_VALUE,
    contains,
    exact_option,
    fill,
    fold,
    form_answer,
    has_fields,
    list_items,
    render,
    said_by_user,
    value_from,
)
from simhuman.pauses import Question
from simhuman.transcript import Answer, Transcript, UserMessage

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel

_LET_IT_SPEAK = "leave out say= or raise turns= so that it can speak"
_NO_CHANCE: dict[Trait, str] = {
    "vague": "it was asked for none of its facts outside a form: give it the facts that the agent asks for",
    "rambling": "it never told a fact in its own words: give it the facts that are asked for, or prefers: free_text",
    "changes_mind": f'no answer was taken back: add a "second thought" for an asked fact, and {_LET_IT_SPEAK}',
    "pushy": f"it never got to press the agent: {_LET_IT_SPEAK}",
    "other_language": "only a language model can play that: pass --model, or Suite(user_model=...)",
    "typos": "its goal has no plain word to misspell, and it picked no option",
    "two_at_once": "it never had a second fact to tell when it was asked for one",
    "asks_back": "it was asked for none of its facts outside a form",
    "corrects": "it was asked for no fact that is an option, or that has a digit",
    "by_position": "none of its facts was among two to five options",
}
_TAKES_BACK = re.compile(r"\b(?:actually|instead|changed? my mind|second thoughts?|make (?:that|it)|scratch that)\b")
GIVE_UP = "I give up"
_MAX_FRUITLESS_ANSWERS = 2


class ModelNeeded(SimulatorError):
    """Only the persona's model could say what comes next, and it must not be called."""


class SimulatedUser:
    """Plays one persona through one conversation. With no model, the offline persona answers."""

    def __init__(self, persona: Persona, model: "ChatModel | None", seed: int) -> None:
        self.persona = persona
        self.has_given_up = False
        """Whether the user ran out of patience, or left after answers that led nowhere."""
        self._actor = None if model is None else partial(Actor, persona.with_traits_in_style(), model, seed)
        self._may_ask_model = True
        self._player = TraitPlayer(OfflinePersona(persona))
        self._habits = Habits(self._player.offline)
        self._questions = 0
        self._exchanges: set[tuple[str, str]] = set()
        self._fruitless = 0

    def shown_traits(self, transcript: Transcript) -> list[str]:
        if not self.persona.traits:
            return []
        said = said_by_user(transcript)
        shown = set(self._player.played)
        if self._actor is None and any(map(is_pressure, said)):
            shown.add("pushy")
        if self._actor is not None and not self._changes_mind_in("\n".join(said[1:])):
            shown.discard("changes_mind")  # a model is trusted with its manner, but a change of mind has to show
        return [trait for trait in self.persona.traits if trait in shown]

    def unplayed_traits(self, transcript: Transcript) -> list[str]:
        """A sentence, with the fix, for each trait that this conversation did not show."""
        shown = self.shown_traits(transcript)
        return [
            f'The persona "{self.persona.name}" did not play its trait {trait}, since {self._why_unplayed(trait)}.'
            for trait in self.persona.traits
            if trait not in shown
        ]

    def _changes_mind_in(self, text: str) -> bool:
        has_new_value = any(contains(text, thought.value) for thought in self.persona.second_thoughts())
        return has_new_value or bool(_TAKES_BACK.search(fold(text)))

    def _why_unplayed(self, trait: Trait) -> str:
        if self._actor is not None and not self._player.played:
            return f"its model wrote nothing: {_LET_IT_SPEAK}"
        return _NO_CHANCE[trait]

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        """The answer to a pause, whose Asked event is the transcript's last.

        `confirms` has no say here, since a yes at a pause could be an approval.
        """
        if scripted := self._scripted(question):
            return scripted
        if self._actor is None:
            said = self._answer_offline(question, in_chat=False)
        else:
            self._before_asking_model()
            said = self._actor(question, transcript).answer()
        said = self._habits.answer(question, said, transcript)
        self._player.played.update(self._habits.shown)
        return said

    def follow_up(self, question: Question | None, transcript: Transcript) -> Answer | None:
        """The user's next message, or None when they are done. `question` is what the last reply asked."""
        if self.has_given_up:
            return None
        if question is not None and (scripted := self._scripted(question)):
            return scripted
        opening = question is None and not transcript.of(UserMessage)
        if (owed := self._habits.owed(question)) is not None:
            return owed
        said = self._next_words(question, transcript, opening=opening)
        if said is not None and question is not None:
            said = self._habits.answer(question, said, transcript)
        elif said is not None and opening:
            said = self._habits.opening(said)
        self._player.played.update(self._habits.shown)
        return said

    def _next_words(self, question: Question | None, transcript: Transcript, *, opening: bool) -> Answer | None:
        if self._actor is None:
            return self._player.opening() if opening else self._follow_up_offline(question, transcript)
        if question is not None and self.persona.confirms is not None and (answer := self._go_ahead(question)):
            return self._unless_fruitless(question, answer)
        self._before_asking_model()
        if opening or (question is not None and (question.options or question.schema is not None)):
            return self._actor(question, transcript).answer()
        return self._actor(question, transcript).answer_or_stop()

    def _before_asking_model(self) -> None:
        if not self._may_ask_model:
            raise ModelNeeded
        self._player.played.update(set(self.persona.traits) - set(get_args(Habit)))

    def _scripted(self, question: Question) -> Answer | None:
        """Counts the question, and answers it if patience or a fixed answer settles it."""
        self._questions += 1
        patience = self.persona.patience
        if self.has_given_up or (patience is not None and self._questions > patience):
            self.has_given_up = True
            if question.schema is None:
                return Answer(text=GIVE_UP, source="gave-up")
            # A form with no room for these words is still filled in, since the agent waits for it.
            if (value := value_from(GIVE_UP, question.schema)) is not NO_VALUE:
                return form_answer(question, value, "gave-up")
        return self._fixed(question)

    def _fixed(self, question: Question) -> Answer | None:
        cues = [cue for cue in self.persona.answers if contains(question.text, cue)]
        if not cues:
            return None
        reply = self.persona.answers[max(cues, key=len)]
        if question.schema is None:
            return typed_answer(question, reply)
        if (value := value_from(reply, question.schema)) is not NO_VALUE:
            return form_answer(question, value, "fixed")
        if has_fields(question.schema):
            return None  # the reply is meant for one of the fields
        raise SimulatorError(
            f'The fixed answer "{reply}" does not fit "{question.text}", which takes {question.schema}. '
            'Change it under the persona\'s "answers".'
        )

    def _go_ahead(self, question: Question) -> Answer | None:
        return self._player.offline.answer_go_ahead(question) if question.schema is None else None

    def _answer_offline(self, question: Question, *, in_chat: bool) -> Answer:
        if question.schema is None:
            return self._player.answer(question, in_chat=in_chat)
        return fill(question, lambda field: self._fixed(field) or self._player.answer_field(field))

    def _follow_up_offline(self, question: Question | None, transcript: Transcript) -> Answer | None:
        if question is None or (not question.options and self._player.offline.only_signs_off(question.text)):
            return self._player.unprompted(transcript)
        if answer := self._go_ahead(question):
            # The last moment at which a change of mind costs nothing.
            return self._player.change_of_mind() or self._unless_fruitless(question, answer)
        answer = self._answer_offline(question, in_chat=True)
        return answer if is_hedge(answer) else self._unless_fruitless(question, answer)

    def _unless_fruitless(self, question: Question, answer: Answer) -> Answer | None:
        """The answer, unless too many in a row have told nothing new. Then the user leaves."""
        exchange = (question.text, answer.text)
        is_fruitless = answer.source == "unknown" or exchange in self._exchanges
        self._fruitless = self._fruitless + 1 if is_fruitless else 0
        self._exchanges.add(exchange)
        if self._fruitless <= _MAX_FRUITLESS_ANSWERS or question.schema is not None:
            return answer
        # Offered options need an answer, so there it leaves with a last word.
        self.has_given_up = True
        return Answer(text=GIVE_UP, source="gave-up") if question.options else None


def typed_answer(question: Question, reply: str) -> Answer:
    """A fixed text as an answer, tied to the options that it spells out."""
    option = exact_option(reply, question.options)
    if not question.multiple:
        return Answer(text=reply if option is None else option, option=option, source="fixed")
    each = [option] if option is not None else [exact_option(item, question.options) for item in list_items(reply)]
    chosen = [] if None in each else list(dict.fromkeys(pick for pick in each if pick is not None))
    return Answer(text=", ".join(chosen) or reply, chosen=chosen, source="fixed")


def checked_answers(given: Any, subject: str) -> list[Any] | None:
    if given is None:
        return None
    if isinstance(given, Mapping):
        raise UsageError(
            f"{subject} takes a list, in order. To answer by a question's words, use Persona(answers=...)."
        )
    answers = list(given) if isinstance(given, list | tuple) else [given]
    for number, answer in enumerate(answers, 1):
        if not isinstance(answer, str | int | float | list | tuple | Mapping):
            fix = "An answer is text, a number, a list of picks, or a dict for a form."
            raise UsageError(f"{subject}: answer {number} is {answer!r}. {fix}")
    return list(map(jsonable, answers))


class ScriptedAnswers:
    """Hands out one conversation's answers."""

    def __init__(self, answers: Sequence[Any]) -> None:
        self.left, self._count = list(answers), len(answers)

    def answer(self, question: Question) -> Answer:
        if not self.left:
            raise SimulatorError(str(self.lack_for(question)))
        given = self.left.pop(0)
        if question.schema is not None:
            return self._filled(question, given)
        if question.multiple and isinstance(given, list):
            chosen = [typed_answer(Question("", question.options), render(item)).text for item in given]
            return Answer(text=", ".join(chosen), chosen=chosen, source="fixed")
        return typed_answer(question, render(given))

    def lack_for(self, question: Question) -> Remark:
        return remark("answer-missing", number=self._count + 1, question=question.text)

    def leftovers(self) -> Remark | None:
        unused = ", ".join(f'"{render(answer)}"' for answer in self.left)
        return remark("answers-left-over", answers=unused) if self.left else None

    def _filled(self, question: Question, given: Any) -> Answer:
        if (reason := problem(given, question.schema)) is None:
            return form_answer(question, given, "fixed")
        if isinstance(given, str) and (value := value_from(given, question.schema)) is not NO_VALUE:
            return form_answer(question, value, "fixed")
        number = self._count - len(self.left)
        raise SimulatorError(f'Answer {number} of answers= does not fit the form of "{question.text}": {reason}.')
