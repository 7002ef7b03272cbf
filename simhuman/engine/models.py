"""Which models play a scenario's roles, and what becomes of their calls: counted, recorded or played back."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, cast

from simhuman._util.files import RECORDING, check_writable, python_files
from simhuman._util.imports import shown_path
from simhuman.errors import HarnessError, UsageError
from simhuman.human.llm.models import chat_model
from simhuman.protocol.model import ModelReply, ModelRequest
from simhuman.recordings.file import Playback, Recorder, Recording, file_name
from simhuman.results import Violation
from simhuman.runtime.scope import Models
from simhuman.spec.plan import Job, Options
from simhuman.spec.scenarios import Scenario

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel


class RunModels:
    """What a run's conversations share: models by name, and the token budget. `stop` ends the run."""

    def __init__(self, options: Options, stop: Callable[[], None]) -> None:
        self.options, self._stop = options, stop
        self.spent: Counter[str] = Counter()
        self.has_offline_persona = False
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

    def spend(self, request: ModelRequest, outcome: ModelReply | Exception) -> None:
        if isinstance(outcome, ModelReply) and outcome.tokens and not outcome.origin:
            with self._lock:
                self.spent[request.role] += outcome.tokens
            if self.is_over_budget:
                self._stop()

    def unused_recordings(self, jobs: Sequence[Job]) -> list[str]:
        """A note on the files that no scenario of these suites has, and on those whose suite is gone."""
        if (folder := self.options.played_from) is None or not jobs:
            return []
        used = self.recordings_used | {folder / recording_path(job) for job in jobs}
        homes = {job.plan.file.parent for job in jobs if job.plan.file}
        others = {path.stem for home in (*homes, Path()) for path in python_files(home)} if homes else None

        def is_unused(path: Path) -> bool:
            first = path.with_stem(re.sub(r"(?<=-[0-9a-f]{6})-\d+$", "", path.stem))  # a further repeat goes with it
            is_ours = any(item.parent == path.parent for item in used)
            return first not in used and (is_ours or (others is not None and path.parent.name not in others))

        unused = ", ".join(shown_path(path) for path in sorted(folder.glob("*/*.json")) if is_unused(path))
        return [f"No scenario uses these recordings, so they can be deleted: {unused}."] if unused else []


class ConversationModels:
    """The models of one conversation."""

    def __init__(self, run_models: RunModels, job: Job, repeat: int) -> None:
        self._run_models, self._options, self._job, self._repeat = run_models, run_models.options, job, repeat
        self._recorder, self._playback = Recorder(job.plan.target.scrub), cast(Playback | None, None)
        self._wanted = _wanted(job, run_models.options)
        self.seed = run_models.options.seed + repeat - 1
        self._path = self._recorded_in(folder) if (folder := self._options.played_from) else None
        self._recording = Recording.load(self._path) if self._path else None
        if self._recording is not None:
            self.seed, self._wanted = self._recording.seed, self._recording.models | self._wanted
        self.as_version_1 = self._recording is not None and self._recording.version == 1
        self.stops_at_repeat = self._recording is None or self._recording.stops_at_repeat
        self.user_model, self.judge_model = (run_models.model(self._wanted.get(role)) for role in ("persona", "judge"))
        run_models.has_offline_persona |= self.user_model is None

    def for_attempt(self) -> Models:
        """Fresh for each attempt at the conversation."""
        scrub, is_recorded = self._job.plan.target.scrub, self._options.recorded_to is not None
        if self._recording is not None and self._path is not None:
            self._playback = Playback(self._recording, shown_path(self._path), scrub)
        if self._options.playback is not None:
            return Models(stand_in=self._playback, as_version_1=self.as_version_1)
        self._recorder = Recorder(scrub)
        return Models(
            recorded=self._playback.find if self._playback else None,
            listeners=[self._run_models.spend, *([self._recorder.hear] if is_recorded else [])],
            is_recorded=is_recorded,
            as_version_1=self.as_version_1,
        )

    def warnings(self) -> list[Violation]:
        hint = "The replies that were played are the old model's. Record again with --record."
        changes = self._playback.changes if self._playback else {}
        return [Violation(check="model-changed", message=change, hint=hint) for change in changes]

    def save(self, *, has_error: bool) -> None:
        """A conversation that broke before any model answered leaves an earlier recording as it is."""
        if (folder := self._options.recorded_to) is None or (self._playback and not self._recorder.heard):
            return
        kept = [*self._playback.played, *self._playback.unplayed * has_error] if self._playback else []
        calls = self._recorder.exchanges(kept)
        if not has_error or any(call.reply for call in calls):
            names = {role: given for role, given in self._wanted.items() if isinstance(given, str)}
            recording = Recording(conversation=self._job.title, seed=self.seed, models=names, calls=calls)
            recording.version = 1 if self.as_version_1 else 2
            recording.stops_at_repeat = self.stops_at_repeat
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
