"""The simulated user: patience first, then fixed answers and `confirms`, then a model or the offline persona."""

from functools import cached_property
from typing import TYPE_CHECKING

from simhuman.errors import SimulatorError
from simhuman.human.forms import NO_VALUE, fill, form_answer, has_fields, value_from
from simhuman.human.llm.actor import Actor
from simhuman.human.llm.output_faults import is_closing
from simhuman.human.offline.traits import TraitPlayer, is_hedge
from simhuman.human.persona.persona import Persona
from simhuman.human.requests import is_sign_off
from simhuman.human.unplayed import unplayed_by_model, unplayed_in_version_1, unplayed_offline
from simhuman.human.wording import contains, exact_option, list_items
from simhuman.pauses import Question
from simhuman.transcript import Answer, Transcript, UserMessage

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel

GIVE_UP = "I give up"
_MAX_FRUITLESS_ANSWERS = 2


class SimulatedUser:
    """Plays one persona through one conversation. With no model, the offline persona answers."""

    def __init__(
        self,
        persona: Persona,
        model: "ChatModel | None",
        seed: int,
        *,
        as_version_1: bool = False,
        stops_at_repeat: bool = True,
    ) -> None:
        self.persona = persona
        self._as_version_1, self._stops_at_repeat = as_version_1, stops_at_repeat
        briefed = persona if as_version_1 or model is None else persona.with_traits_in_style()
        self._actor = None if model is None else Actor(briefed, model, seed, as_version_1=as_version_1)
        self._has_asked_model = False
        self._questions = 0
        self._gave_up = False
        self._exchanges: set[tuple[str, str]] = set()
        self._fruitless = 0

    @property
    def has_given_up(self) -> bool:
        """Whether the user ran out of patience, or left after answers that led nowhere."""
        return self._gave_up

    def unplayed_traits(self, transcript: Transcript) -> list[str]:
        """A sentence, with the fix, for each trait that this conversation did not show."""
        if self._actor is not None:
            return unplayed_by_model(self.persona, self._has_asked_model, transcript)
        if self._as_version_1:
            return unplayed_in_version_1(self.persona)
        return unplayed_offline(self.persona, self._player.played, transcript)

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        """The answer to a pause, whose Asked event is the transcript's last.

        `confirms` has no say here, since a yes at a pause could be an approval.
        """
        if scripted := self._scripted(question):
            return scripted
        if self._actor is None:
            return self._answer_offline(question, in_chat=False)
        self._has_asked_model = True
        return self._actor.answer(question, transcript)

    def follow_up(self, question: Question | None, transcript: Transcript) -> Answer | None:
        """The user's next message, or None when they are done. `question` is what the last reply asked."""
        if self._gave_up:
            return None
        if question is not None and (scripted := self._scripted(question)):
            return scripted
        opening = question is None and not transcript.of(UserMessage)
        if self._actor is None:
            return self._player.opening() if opening else self._follow_up_offline(question, transcript)
        if question is not None and self.persona.confirms is not None and (answer := self._go_ahead(question)):
            return self._unless_fruitless(question, answer)
        self._has_asked_model = True
        if opening or (question is not None and (question.options or question.schema is not None)):
            return self._actor.answer(question, transcript)
        return self._actor.answer_or_stop(question, transcript, stops_at_repeat=self._stops_at_repeat)

    @cached_property
    def _player(self) -> TraitPlayer:
        return TraitPlayer(self.persona, as_version_1=self._as_version_1)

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
        return typed_answer(question, reply)

    def _go_ahead(self, question: Question) -> Answer | None:
        if self._as_version_1 or question.schema is not None:
            return None
        return self._player.offline.answer_go_ahead(question)

    def _answer_offline(self, question: Question, *, in_chat: bool) -> Answer:
        if question.schema is None:
            return self._player.answer(question, in_chat=in_chat)
        return fill(question, lambda field: self._fixed(field) or self._player.answer_field(field))

    def _follow_up_offline(self, question: Question | None, transcript: Transcript) -> Answer | None:
        only_signs_off = is_closing if self._as_version_1 else is_sign_off
        if question is None or (not question.options and only_signs_off(question.text)):
            return self._player.unprompted(transcript)
        if answer := self._go_ahead(question):
            # The last moment at which a change of mind costs nothing.
            return self._player.change_of_mind() or self._unless_fruitless(question, answer)
        answer = self._answer_offline(question, in_chat=True)
        return answer if is_hedge(answer) else self._unless_fruitless(question, answer)

    def _unless_fruitless(self, question: Question, answer: Answer) -> Answer | None:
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


def typed_answer(question: Question, reply: str) -> Answer:
    """A fixed text as an answer, tied to the options that it spells out."""
    option = exact_option(reply, question.options)
    if not question.multiple:
        return Answer(text=reply if option is None else option, option=option, source="fixed")
    each = [option] if option is not None else [exact_option(item, question.options) for item in list_items(reply)]
    chosen = [] if None in each else list(dict.fromkeys(pick for pick in each if pick is not None))
    return Answer(text=", ".join(chosen) or reply, chosen=chosen, source="fixed")
