"""Takes a conversation's replies and words from its recording, and keeps those that are new."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from simhuman._util.secrets import MARK
from simhuman.errors import HarnessError, SimulatorError
from simhuman.human.llm.ask import ADDRESS_NOTE, is_own_call
from simhuman.human.llm.judge import Criterion
from simhuman.human.llm.models import name_of
from simhuman.human.offline import TraitPlayer
from simhuman.human.persona import Persona, Trait
from simhuman.human.user import ModelNeeded, SimulatedUser
from simhuman.pauses import Question
from simhuman.protocol.model import ModelReply, ModelRequest
from simhuman.recordings import earlier
from simhuman.recordings.file import (
    VERSION,
    Exchange,
    Playback,
    Prompt,
    Recording,
    as_exchange,
    for_saving,
    judge_prompt,
    prompt_of,
    user_prompt,
)
from simhuman.spec.scrub import Scrub
from simhuman.transcript import Answer, Transcript

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel

T = TypeVar("T", bound=BaseModel)
Speak = Callable[[], Answer | None]


class _Move(BaseModel):
    """What the user said, which is None if they left, and how they stood after it."""

    said: Answer | None
    gave_up: bool = False
    traits_shown: list[Trait] = []


class _Verdict(BaseModel):
    passed: bool
    reason: str


class Recorder:
    """One attempt at a conversation: what it can take from its recording, and what it adds."""

    def __init__(self, recording: Recording, path: str, scrub: Scrub, *, is_only_played: bool) -> None:
        self.recording, self.is_only_played, self._path, self._scrub = recording, is_only_played, path, scrub
        self.calls, self.words = Playback(recording.calls, path, scrub), Playback(recording.words, path, scrub)
        self.is_earlier = recording.version < VERSION
        self.has_called_a_model = self._has_new_reply = False
        self.tokens: Counter[str] = Counter()
        """The conversation's count by role. Words that are played back count as they did when they were said."""
        self._tokens_in_words: Counter[str] = Counter()
        self._new_calls: list[Exchange] = []
        self._new_words: list[Exchange] = []

    def hear(self, request: ModelRequest, outcome: ModelReply | Exception) -> None:
        if isinstance(outcome, ModelReply) and outcome.origin:
            return
        self.has_called_a_model = True
        self._has_new_reply |= isinstance(outcome, ModelReply)
        if not is_own_call.get():
            result = outcome.native if isinstance(outcome, ModelReply) else outcome
            self._new_calls.append(as_exchange(prompt_of(request, self._scrub), result, request.model))

    def take(self, prompt: Prompt, model: "ChatModel | None") -> dict[str, Any] | None:
        reply = self.words.take([prompt], _described(model), takes_failures=self.is_only_played)
        if reply is not None:
            played = self.words.played[-1]
            self.tokens[played.role] += played.tokens
            if not self.is_earlier:  # those are added anew
                self._tokens_in_words[played.role] += played.tokens
        return reply

    def add(self, prompt: Prompt, model: "ChatModel | None", produce: Callable[[], T]) -> T:
        """Keeps what comes of it, and that includes a failure."""
        try:
            result = produce()
        except ModelNeeded:
            raise
        except SimulatorError as error:
            failure = type(error)(str(error).partition(ADDRESS_NOTE)[0])
            self._new_words.append(as_exchange(prompt, failure, _described(model)))
            raise
        words = as_exchange(prompt, result.model_dump(mode="json", exclude_defaults=True), _described(model))
        words.tokens = self.tokens[words.role] - self._tokens_in_words[words.role]
        self._tokens_in_words[words.role] += words.tokens
        self._new_words.append(words)
        return result

    def read(self, kind: type[T], reply: dict[str, Any]) -> T:
        try:
            return kind.model_validate(reply)
        except ValidationError:
            raise HarnessError(
                f"The recording {self._path} is damaged at words. Restore it, or record again."
            ) from None

    def grade(self, criterion: Criterion, transcript: Transcript, model: "ChatModel") -> tuple[bool, str]:
        recorded = self.take(asked := judge_prompt(criterion, transcript, self.recording.version), model)
        if recorded is None and self.is_only_played:
            raise self.words.miss(asked)

        def decide() -> _Verdict:
            if recorded is not None:
                return self.read(_Verdict, recorded)
            passed, reason = criterion.grade(transcript, model)
            return _Verdict(passed=passed, reason=reason)

        is_new = recorded is None or self.is_earlier
        verdict = self.add(judge_prompt(criterion, transcript), model, decide) if is_new else decide()
        return verdict.passed, verdict.reason.strip()

    def to_save(self, *, has_error: bool) -> Recording | None:
        """None if a conversation that broke off must leave the file as it is, since that holds more."""
        if has_error and (self.is_earlier or not (self._has_new_reply or self.calls.played or self.words.played)):
            return None
        calls = [*self.calls.played, *(self.calls.unplayed if has_error else ())]
        words = [] if self.is_earlier else [*self.words.played, *(self.words.unplayed if has_error else ())]
        calls, words = for_saving(self._new_calls, calls, self._scrub), for_saving(self._new_words, words, self._scrub)
        return Recording(conversation=self.recording.conversation, seed=self.recording.seed, calls=calls, words=words)


def _described(model: "ChatModel | None") -> dict[str, str]:
    return {} if model is None else {"model": name_of(model)}


class RecordedUser(SimulatedUser):
    """Says what the recording holds. Today's persona follows along, and takes over where the recording has nothing."""

    def __init__(self, persona: Persona, model: "ChatModel | None", seed: int, recorder: Recorder) -> None:
        super().__init__(persona, model, seed)
        self._model, self._recorder = model, recorder
        if recorder.recording.version == 1:
            self._player = TraitPlayer(earlier.FirstPersona(persona.model_copy(update={"traits": []})))

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        said = self._say(question, transcript, partial(super().answer, question, transcript))
        return said or super().answer(question, transcript)

    def follow_up(self, question: Question | None, transcript: Transcript) -> Answer | None:
        return self._say(question, transcript, partial(super().follow_up, question, transcript))

    def _why_unplayed(self, trait: Trait) -> str:
        has_no_traits = self._model is None and self._recorder.recording.version == 1
        return earlier.FirstPersona.NO_TRAITS if has_no_traits else super()._why_unplayed(trait)

    def _say(self, question: Question | None, transcript: Transcript, speak: Speak) -> Answer | None:
        recorder = self._recorder
        asked = prompt = user_prompt(self.persona, question, transcript, by_model=self._model is not None)
        if recorder.is_earlier:
            asked = earlier.model_prompt(self.persona, transcript)
            produce = partial(self._from_earlier, asked, question, transcript, speak)
        elif (recorded := recorder.take(prompt, self._model)) is not None:
            return self._repeat(recorder.read(_Move, recorded), speak)
        else:
            produce = partial(self._afresh, speak)
        try:
            return recorder.add(prompt, self._model, lambda: self._as_move(produce())).said
        except ModelNeeded:
            raise recorder.words.miss(asked) from None

    def _as_move(self, said: Answer | None) -> _Move:
        return _Move(said=said, gave_up=self.has_given_up, traits_shown=sorted(self._player.played))

    def _afresh(self, speak: Speak) -> Answer | None:
        self._may_ask_model = not self._recorder.is_only_played
        return speak()

    def _follow_along(self, speak: Speak) -> Answer | None:
        """What today's persona would say with no model. It counts the question, and notes what it has told."""
        self._may_ask_model = False
        with suppress(SimulatorError):
            return speak()
        return None

    def _repeat(self, move: _Move, speak: Speak) -> Answer | None:
        today = self._follow_along(speak)
        self.has_given_up, self._player.played = move.gave_up, set(move.traits_shown)
        # A secret that was hidden for good is still among the persona's facts.
        has_lost_a_secret = move.said is not None and MARK.search(move.said.text)
        return today if has_lost_a_secret and today is not None else move.said

    def _from_earlier(
        self, asked: Prompt, question: Question | None, transcript: Transcript, speak: Speak
    ) -> Answer | None:
        recording = self._recorder.recording
        if self._model is None:
            today, found = speak(), earlier.offline_words(recording.calls, self.persona, question, transcript)
            is_other = len(found) == 1 and (today is None or found[0].text != today.text)
            return found[0] if is_other else today
        if (output := self._recorder.take(asked, self._model)) is not None:
            with suppress(ValueError):
                said = earlier.model_answer(output, question, self.persona, recording.version)
                today = self._follow_along(speak)
                self._player.played.update(self.persona.traits)
                return today if today is not None and today.source == "gave-up" else said  # `patience` may be less now
        return self._afresh(speak)
