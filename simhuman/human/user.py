"""The simulated user: patience first, then fixed answers, then a model or the offline persona."""

from functools import cached_property
from typing import TYPE_CHECKING

from simhuman.errors import SimulatorError
from simhuman.human.forms import NO_VALUE, fill, form_answer, has_fields, value_from
from simhuman.human.llm.actor import Actor
from simhuman.human.llm.output_faults import is_closing
from simhuman.human.offline.persona import OfflinePersona
from simhuman.human.persona.persona import Persona
from simhuman.human.wording import contains, exact_option, list_items
from simhuman.pauses import Question
from simhuman.transcript import Answer, Transcript, UserMessage

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel

GIVE_UP = "I give up"
_MAX_FRUITLESS_ANSWERS = 2


class SimulatedUser:
    """Plays one persona through one conversation. With no model, the offline persona answers."""

    def __init__(self, persona: Persona, model: "ChatModel | None", seed: int, *, as_version_1: bool = False) -> None:
        self.persona = persona
        self._actor = None if model is None else Actor(persona, model, seed, as_version_1=as_version_1)
        self._questions = 0
        self._gave_up = False
        self._exchanges: set[tuple[str, str]] = set()
        self._fruitless = 0

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        """The answer to a pause, whose Asked event is the transcript's last."""
        if scripted := self._scripted(question):
            return scripted
        return self._actor.answer(question, transcript) if self._actor else self._answer_offline(question)

    def follow_up(self, question: Question | None, transcript: Transcript) -> Answer | None:
        """The user's next message, or None when they are done. `question` is what the last reply asked."""
        if self._gave_up:
            return None
        if question is not None and (scripted := self._scripted(question)):
            return scripted
        opening = question is None and not transcript.of(UserMessage)
        if self._actor is None:
            if question is None:
                return Answer(text=self.persona.goal, source="fact") if opening else None
            return self._follow_up_offline(question)
        if opening or (question is not None and (question.options or question.schema is not None)):
            return self._actor.answer(question, transcript)
        return self._actor.answer_or_stop(question, transcript)

    @cached_property
    def _offline(self) -> OfflinePersona:
        return OfflinePersona(self.persona)

    def _scripted(self, question: Question) -> Answer | None:
        """Counts the question, and answers it if patience or a fixed answer settles it."""
        self._questions += 1
        patience = self.persona.patience
        if self._gave_up or (patience is not None and self._questions > patience):
            self._gave_up = True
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
        if question.schema is not None:
            return _fixed_form(question, reply)
        option = exact_option(reply, question.options)
        if not question.multiple:
            return Answer(text=reply if option is None else option, option=option, source="fixed")
        each = [option] if option is not None else [exact_option(item, question.options) for item in list_items(reply)]
        chosen = [] if None in each else list(dict.fromkeys(pick for pick in each if pick is not None))
        return Answer(text=", ".join(chosen) or reply, chosen=chosen, source="fixed")

    def _answer_offline(self, question: Question) -> Answer:
        if question.schema is None:
            return self._offline.answer(question)
        return fill(question, lambda field: self._fixed(field) or self._offline.answer(field))

    def _follow_up_offline(self, question: Question) -> Answer | None:
        if not question.options and is_closing(question.text):
            return None
        answer = self._answer_offline(question)
        exchange = (question.text, answer.text)
        is_fruitless = answer.source == "unknown" or exchange in self._exchanges
        self._fruitless = self._fruitless + 1 if is_fruitless else 0
        self._exchanges.add(exchange)
        if self._fruitless <= _MAX_FRUITLESS_ANSWERS or question.schema is not None:
            return answer
        # Offered options need an answer, so there it leaves with a last word.
        self._gave_up = True
        return Answer(text=GIVE_UP, source="gave-up") if question.options else None


def _fixed_form(question: Question, reply: str) -> Answer | None:
    """None when the reply can only be meant for one of the form's fields."""
    if (value := value_from(reply, question.schema)) is not NO_VALUE:
        return form_answer(question, value, "fixed")
    if has_fields(question.schema):
        return None
    raise SimulatorError(
        f'The fixed answer "{reply}" does not fit "{question.text}", which takes {question.schema}. '
        'Change it under the persona\'s "answers".'
    )
