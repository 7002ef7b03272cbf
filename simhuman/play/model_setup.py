"""Which models play a scenario's roles, and what becomes of their calls: counted, recorded or played back."""

import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from simhuman._util.imports import shown_path
from simhuman.errors import HarnessError, UsageError
from simhuman.human.llm.ask import chat_model
from simhuman.intercept.scope import Models
from simhuman.protocol.model import ModelReply, ModelRequest
from simhuman.recordings.file import Recording, file_name
from simhuman.recordings.playback import Playback
from simhuman.recordings.recorder import Recorder
from simhuman.spec.options import Options
from simhuman.spec.plan import Job

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel


class RunModels:
    """What a run's conversations share: models by name, and the token budget. `stop` ends the run."""

    def __init__(self, options: Options, stop: Callable[[], None]) -> None:
        self.options, self._stop = options, stop
        self.spent: Counter[str] = Counter()
        self.has_offline_persona = False
        self._models: dict[str, ChatModel] = {}
        self._lock = threading.Lock()

    @property
    def is_over_budget(self) -> bool:
        return self.options.token_budget is not None and self.spent.total() > self.options.token_budget

    def model(self, given: "ChatModel | str | None") -> "ChatModel | None":
        if not isinstance(given, str):
            return given
        with self._lock:
            if given not in self._models:
                self._models[given] = chat_model(given, need_key=self.options.playback is None)
            return self._models[given]

    def prepare(self, job: Job) -> None:
        """Build the job's models now, so that a missing key stops the run before anything is spent."""
        for given in _wanted(job, self.options).values():
            self.model(given)

    def spend(self, request: ModelRequest, outcome: ModelReply | Exception) -> None:
        if isinstance(outcome, ModelReply) and outcome.tokens and self.options.playback is None:
            with self._lock:
                self.spent[request.role] += outcome.tokens
            if self.is_over_budget:
                self._stop()


class ConversationModels:
    """The models of one conversation."""

    def __init__(self, run_models: RunModels, job: Job, repeat: int) -> None:
        self._run_models, self._job, self._repeat = run_models, job, repeat
        self._recorder = Recorder()
        self._wanted = _wanted(job, run_models.options)
        self.seed = run_models.options.seed + repeat - 1
        self._recording: tuple[Recording, str] | None = None
        if run_models.options.playback is not None:
            path = self._recorded_in(Path(run_models.options.playback))
            self._recording = Recording.load(path), shown_path(path)
            self.seed, self._wanted = self._recording[0].seed, self._recording[0].models | self._wanted
        self.as_version_1 = self._recording is not None and self._recording[0].version == 1
        self.user_model, self.judge_model = (run_models.model(self._wanted.get(role)) for role in ("persona", "judge"))
        run_models.has_offline_persona |= self.user_model is None

    def for_attempt(self) -> Models:
        """Fresh for each attempt at the conversation."""
        options = self._run_models.options
        if self._recording is not None:
            return Models(stand_in=Playback(*self._recording), as_version_1=self.as_version_1)
        self._recorder = Recorder()
        listeners = [self._run_models.spend, *([self._recorder.hear] if options.record else [])]
        return Models(listeners=listeners, is_recorded=options.record is not None)

    def save(self, *, has_error: bool) -> None:
        """A conversation that broke before any model answered leaves an earlier recording as it is."""
        if self._run_models.options.record is None:
            return
        calls = self._recorder.exchanges()
        if not has_error or any(call.reply for call in calls):
            names = {role: given for role, given in self._wanted.items() if isinstance(given, str)}
            recording = Recording(conversation=self._job.title, seed=self.seed, models=names, calls=calls)
            recording.save(Path(self._run_models.options.record) / recording_path(self._job, self._repeat))

    def _recorded_in(self, folder: Path) -> Path:
        path = folder / recording_path(self._job, self._repeat)
        renamed = [] if path.exists() else list(folder.glob(f"*/{path.name}"))  # the suite's file may have a new name
        if not path.exists() and len(renamed) != 1:
            raise HarnessError(
                f"There is no recording of this conversation at {path}. Make one with --record {folder}."
            )
        return renamed[0] if renamed else path


def recording_path(job: Job, repeat: int = 1) -> Path:
    return Path(job.plan.file.stem if job.plan.file else "suite", file_name(job.title, repeat))


def check_recordable(jobs: list[Job]) -> None:
    paths = Counter(recording_path(job) for job in jobs)
    if clash := next((job for job in jobs if paths[recording_path(job)] > 1), None):
        raise UsageError(f'Two conversations are called "{clash.title}", and would share one recording. Rename one.')


def _wanted(job: Job, options: Options) -> dict[str, "ChatModel | str"]:
    given = {"persona": job.plan.user_model or options.model_name, "judge": job.plan.judge_model or options.model_name}
    return {role: model for role, model in given.items() if model is not None}
