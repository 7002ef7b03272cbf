"""Which models play a scenario's roles, and what becomes of their calls: counted, recorded or played back."""

import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from langchain_core.messages import AIMessage

from simhuman._util.imports import shown_path
from simhuman.errors import HarnessError, UsageError
from simhuman.human.llm.ask import chat_model
from simhuman.intercept.scope import Models
from simhuman.protocol.model import ModelCall
from simhuman.recordings.file import Tape, file_name
from simhuman.recordings.playback import Playback
from simhuman.recordings.recorder import Recorder
from simhuman.spec.options import Options
from simhuman.spec.plan import Job

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel


class Studio:
    """What a run's conversations share: models by name, and the token budget. `stop` ends the run."""

    def __init__(self, options: Options, stop: Callable[[], None]) -> None:
        self.options, self._stop = options, stop
        self.spent: Counter[str] = Counter()
        self.has_offline_persona = False
        self._models: dict[str, BaseChatModel] = {}
        self._lock = threading.Lock()

    @property
    def is_over_budget(self) -> bool:
        return self.options.token_budget is not None and self.spent.total() > self.options.token_budget

    def model(self, given: "BaseChatModel | str | None") -> "BaseChatModel | None":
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

    def spend(self, call: ModelCall, outcome: AIMessage | Exception) -> None:
        if isinstance(outcome, AIMessage) and outcome.usage_metadata and self.options.playback is None:
            with self._lock:
                self.spent[call.role] += outcome.usage_metadata["total_tokens"]
            if self.is_over_budget:
                self._stop()


class Casting:
    """The models of one conversation."""

    def __init__(self, studio: Studio, job: Job, repeat: int) -> None:
        self._studio, self._job, self._repeat = studio, job, repeat
        self._recorder = Recorder()
        self._wanted = _wanted(job, studio.options)
        self.seed = studio.options.seed + repeat - 1
        self._tape: tuple[Tape, str] | None = None
        if studio.options.playback is not None:
            path = self._recorded_in(Path(studio.options.playback))
            self._tape = Tape.load(path), shown_path(path)
            self.seed, self._wanted = self._tape[0].seed, self._tape[0].models | self._wanted
        self.user_model, self.judge_model = (studio.model(self._wanted.get(role)) for role in ("persona", "judge"))
        studio.has_offline_persona |= self.user_model is None

    def models(self) -> Models:
        """Fresh for each attempt at the conversation."""
        options = self._studio.options
        if self._tape is not None:
            return Models(stand_in=Playback(*self._tape))
        self._recorder = Recorder()
        return Models(listeners=[self._studio.spend, *([self._recorder.hear] if options.record else [])])

    def save(self, *, has_error: bool) -> None:
        """A conversation that broke before any model answered leaves an earlier recording as it is."""
        if self._studio.options.record is None:
            return
        calls = self._recorder.exchanges()
        if not has_error or any(call.reply for call in calls):
            names = {role: given for role, given in self._wanted.items() if isinstance(given, str)}
            tape = Tape(conversation=self._job.title, seed=self.seed, models=names, calls=calls)
            tape.save(Path(self._studio.options.record) / tape_path(self._job, self._repeat))

    def _recorded_in(self, folder: Path) -> Path:
        path = folder / tape_path(self._job, self._repeat)
        renamed = [] if path.exists() else list(folder.glob(f"*/{path.name}"))  # the suite's file may have a new name
        if not path.exists() and len(renamed) != 1:
            raise HarnessError(
                f"There is no recording of this conversation at {path}. Make one with --record {folder}."
            )
        return renamed[0] if renamed else path


def tape_path(job: Job, repeat: int = 1) -> Path:
    return Path(job.plan.file.stem if job.plan.file else "suite", file_name(job.title, repeat))


def check_recordable(jobs: list[Job]) -> None:
    paths = Counter(tape_path(job) for job in jobs)
    if clash := next((job for job in jobs if paths[tape_path(job)] > 1), None):
        raise UsageError(f'Two conversations are called "{clash.title}", and would share one recording. Rename one.')


def _wanted(job: Job, options: Options) -> dict[str, "BaseChatModel | str"]:
    given = {"persona": job.plan.user_model or options.model_name, "judge": job.plan.judge_model or options.model_name}
    return {role: model for role, model in given.items() if model is not None}
