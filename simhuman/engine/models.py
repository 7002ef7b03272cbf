"""Which models play a scenario's roles, and how what they say is counted, recorded or played back."""

import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

from simhuman._util.files import RECORDING, check_writable, python_files
from simhuman._util.imports import shown_path
from simhuman.errors import HarnessError, UsageError
from simhuman.human.llm.judge import Criterion
from simhuman.human.llm.models import chat_model
from simhuman.human.persona import Persona
from simhuman.human.user import SimulatedUser
from simhuman.protocol.model import ModelReply, ModelRequest
from simhuman.recordings import earlier
from simhuman.recordings.file import (
    VERSION,
    Recording,
    file_name,
)
from simhuman.recordings.recorder import RecordedUser, Recorder
from simhuman.results import Violation
from simhuman.runtime.scope import Models
from simhuman.spec.plan import Job, Options
from simhuman.spec.scenarios import Scenario
from simhuman.transcript import Transcript

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel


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
