"""Which models play a scenario's roles, and how what they say is counted, recorded or played back."""

import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from simhuman._util.files import RECORDING, check_writable, python_files
from simhuman._util.imports import shown_path
from simhuman._util.secrets import MARK
from simhuman.errors import HarnessError, SimulatorError, UsageError
from simhuman.human.llm.ask import ADDRESS_NOTE, is_own_call
from simhuman.human.llm.judge import Criterion
from simhuman.human.llm.models import chat_model, name_of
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
    file_name,
    for_saving,
    judge_prompt,
    prompt_of,
    user_prompt,
)
from simhuman.results import Violation
from simhuman.runtime.scope import Models
from simhuman.spec.plan import Job, Options
from simhuman.spec.scenarios import Scenario
from simhuman.spec.target import Scrub
from simhuman.transcript import Answer, Transcript

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel

T = TypeVar("T", bound=BaseModel)
Speak = Callable[[], Answer | None]


class RunModels:
    """What a run's conversations share: models by name, and the token budget. `stop` ends the run."""

    def __init__(self, options: Options, stop: Callable[[], None]) -> None:
        self.options, self._stop = options, stop
        self.spent: Counter[str] = Counter()
        self.has_offline_persona = self.is_out_of_calls = False
        self._calls = 0
        self._models: dict[str, ChatModel] = {}
        self.recordings_used: set[Path] = set()
        self._lock = threading.Lock()

    @property
    def is_over_budget(self) -> bool:
        return self.options.token_budget is not None and self.spent.total() > self.options.token_budget

    def model(self, given: "ChatModel | str | None") -> "ChatModel | None":
        if not isinstance(given, str):
            return given
        with self._lock:
            if given not in self._models:
                self._models[given] = chat_model(given, need_key=self.options.played_from is None)
            return self._models[given]

    def prepare(self, job: Job) -> None:
        """Build the job's models now, so that a missing key or a file in the way stops the run before it spends."""
        for given in _wanted(job, self.options).values():
            self.model(given)
        if (folder := self.options.recorded_to) is not None and isinstance(job.entry, Scenario):
            for repeat in range(self.options.repeat or job.entry.repeat):
                if (path := folder / recording_path(job, repeat + 1)).exists():
                    check_writable(path, str(path), RECORDING)

    def allow_call(self) -> bool:
        """Is asked before each call of a real model, so that none goes past the budget."""
        with self._lock:
            self._calls += 1
            self.is_out_of_calls |= self._calls > (self.options.max_calls or math.inf)
        if self.is_out_of_calls:
            self._stop()
        return not self.is_out_of_calls

    def spend(self, request: ModelRequest, outcome: ModelReply | Exception) -> None:
        if isinstance(outcome, ModelReply) and outcome.tokens and not outcome.origin:
            with self._lock:
                self.spent[request.role] += outcome.tokens
            if self.is_over_budget:
                self._stop()

    def unused_recordings(self, jobs: Sequence[Job]) -> list[str]:
        """The files that no scenario of these suites has, and those whose suite is gone."""
        if (folder := self.options.played_from) is None or not jobs:
            return []
        used = self.recordings_used | {folder / recording_path(job) for job in jobs}
        homes = {job.plan.file.parent for job in jobs if job.plan.file}
        others = {path.stem for home in (*homes, Path()) for path in python_files(home)} if homes else None

        def is_unused(path: Path) -> bool:
            first = path.with_stem(re.sub(r"(?<=-[0-9a-f]{6})-\d+$", "", path.stem))  # a further repeat goes with it
            is_ours = any(item.parent == path.parent for item in used)
            return first not in used and (is_ours or (others is not None and path.parent.name not in others))

        return [shown_path(path) for path in folder.glob("*/*.json") if is_unused(path)]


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


class ConversationModels:
    """The models of one conversation."""

    def __init__(self, run_models: RunModels, job: Job, repeat: int) -> None:
        self._run_models, self._options, self._job, self._repeat = run_models, run_models.options, job, repeat
        self._wanted = _wanted(job, run_models.options)
        self.seed = run_models.options.seed + repeat - 1
        self._path = self._recorded_in(folder) if (folder := self._options.played_from) else None
        self._recording = Recording(conversation=job.title, seed=self.seed)
        if self._path is not None:
            self._recording = Recording.load(self._path)
            self.seed, self._wanted = self._recording.seed, self._recording.models | self._wanted
        if self._recording.version < VERSION:
            self._recording = earlier.upgraded(self._recording)
        self.user_model, self.judge_model = (run_models.model(self._wanted.get(role)) for role in ("persona", "judge"))
        run_models.has_offline_persona |= self.user_model is None
        self._recorder = self._new_recorder()

    def _new_recorder(self) -> Recorder:
        path = shown_path(self._path) if self._path else ""
        return Recorder(
            self._recording, path, self._job.plan.target.scrub, is_only_played=self._options.playback is not None
        )

    def for_attempt(self, persona: Persona) -> tuple[SimulatedUser, Models]:
        """Fresh for each attempt at the conversation."""
        self._recorder = recorder = self._new_recorder()
        models = Models(tokens=recorder.tokens, is_recorded=self._options.recorded_to is not None)
        models.allow_call = self._run_models.allow_call
        models.as_version_1 = self._recording.version == 1
        if recorder.is_only_played:
            models.stand_in = recorder.calls
        elif models.is_recorded:
            models.recorded = recorder.calls.find if self._path else None
            models.listeners = [self._run_models.spend, recorder.hear]
        else:
            models.listeners = [self._run_models.spend]
            return SimulatedUser(persona, self.user_model, self.seed), models
        return RecordedUser(persona, self.user_model, self.seed, recorder), models

    def grade(self, criterion: Criterion, transcript: Transcript, model: "ChatModel") -> tuple[bool, str]:
        return self._recorder.grade(criterion, transcript, model)

    def warnings(self) -> list[Violation]:
        hint = "The replies that were played are the old model's. Record again with --record."
        changes = self._recorder.calls.changes | self._recorder.words.changes
        return [Violation(check="model-changed", message=change, hint=hint) for change in changes]

    def save(self, *, has_error: bool) -> None:
        if (folder := self._options.recorded_to) is None or (self._path and not self._recorder.has_called_a_model):
            return
        if (recording := self._recorder.to_save(has_error=has_error)) is not None:
            recording.models = {role: given for role, given in self._wanted.items() if isinstance(given, str)}
            recording.save(self._path or folder / recording_path(self._job, self._repeat))

    def _recorded_in(self, folder: Path) -> Path | None:
        path = folder / recording_path(self._job, self._repeat)
        may_be_renamed = not path.exists() and self._options.playback is not None  # the suite's file, that is
        if may_be_renamed and len(renamed := list(folder.glob(f"*/{path.name}"))) == 1:
            [path] = renamed
        elif may_be_renamed:
            fix = f"Make one with --record {quote(str(folder))}, or with --record-missing {quote(str(folder))}."
            raise HarnessError(f"There is no recording of this conversation at {path}. {fix}")
        self._run_models.recordings_used.add(path)
        return path if path.exists() else None


def recording_path(job: Job, repeat: int = 1) -> Path:
    return Path(job.plan.file.stem if job.plan.file else "suite", file_name(job.title, repeat))


def check_recordable(jobs: list[Job]) -> None:
    paths = Counter(recording_path(job) for job in jobs)
    if clash := next((job for job in jobs if paths[recording_path(job)] > 1), None):
        raise UsageError(f'Two conversations are called "{clash.title}", and would share one recording. Rename one.')


def _wanted(job: Job, options: Options) -> dict[str, "ChatModel | str"]:
    given = {"persona": job.plan.user_model or options.model_name, "judge": job.plan.judge_model or options.model_name}
    return {role: model for role, model in given.items() if model is not None}
