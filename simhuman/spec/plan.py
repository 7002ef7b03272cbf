"""A suite in the form that the runner takes, its jobs, and the options of a run."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any

from simhuman._util.files import check_writable
from simhuman._util.imports import shown_path
from simhuman.errors import UsageError, whole_number
from simhuman.human.persona import Persona
from simhuman.spec.crowd import Crowd, Entry
from simhuman.spec.scenarios import Fuzz, Scenario
from simhuman.spec.target import Outside, Start, Target

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel


@dataclass(eq=False)
class Plan:
    """A suite, ready to run. It comes from a `file`, or from the `flags` of `simhuman fuzz AGENT`.

    If it `is_learned`, nobody has named a gate, and `assumptions` say what was worked out in their place.
    """

    target: Target
    entries: Sequence[Entry]
    user_model: "ChatModel | str | None" = None
    judge_model: "ChatModel | str | None" = None
    file: Path | None = None
    flags: dict[str, Any] | None = None
    assumptions: Sequence[str] = ()
    details: Sequence[str] = ()
    """The assumptions that a terminal prints only with -v."""
    unasked: Sequence[str] = ()
    """The tools that the assumptions say run with nobody asked."""
    unsettled: Sequence[str] = ()
    """Open points in the suite's own functions, whose faults would look like the application's."""

    def __post_init__(self) -> None:
        self.starts = {entry.name: entry.start for entry in self.entries if isinstance(entry, Fuzz) and entry.start}
        self.outside = next((entry.outside for entry in self.entries if isinstance(entry, Fuzz)), Outside())
        """The setting of the suite's first search. It holds for saved cases and for `Suite.play` too."""

    @property
    def is_learned(self) -> bool:
        return "learned" in (self.flags or {})

    @property
    def label(self) -> str | None:
        return None if self.file is None else shown_path(self.file)

    def jobs(self, crowd: int | None = None) -> Iterator["Job"]:
        """With `crowd`, each scenario that has a persona becomes a crowd of that size, unless it is meant to fail."""
        for entry in self.entries:
            if crowd and isinstance(entry, Scenario) and entry.personas and not entry.known_failure:
                entry = Crowd.of(entry, crowd)
            personas: Sequence[Persona | None] = entry.personas if isinstance(entry, Scenario) else []
            yield from (Job(self, entry, persona) for persona in personas or [None])


@dataclass(frozen=True, eq=False)
class Job:
    """One entry with one persona. It gives one result for each repeat, or for each finding of a search."""

    plan: Plan
    entry: Entry
    persona: Persona | None

    @property
    def scenario(self) -> Scenario | None:
        """The conversation to hold with the agent's own model. A search and a saved case have none."""
        entry = self.entry
        return entry.scenario if isinstance(entry, Crowd) else entry if isinstance(entry, Scenario) else None

    @property
    def start(self) -> Start | None:
        begun = self.entry if isinstance(self.entry, Fuzz) else self.scenario
        return None if begun is None else begun.start

    @property
    def title(self) -> str:
        return f"{self.entry.name} [{self.persona.name}]" if self.persona else self.entry.name


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings of one run. They match the flags of `simhuman run`, with `keyword` for -k.

    `fuzz_flags` are those flags of `simhuman fuzz` that changed the suite's entries. Only a rerun command uses them.
    """

    keyword: str | None = None
    model: str | None = None
    seed: int = 0
    repeat: int | None = None
    concurrency: int = 1
    jobs: int | None = None
    record: str | Path | None = None
    playback: str | Path | None = None
    record_missing: str | Path | None = None
    token_budget: int | None = None
    max_calls: int | None = None
    crowd: int | None = None
    user: str | Path | None = None
    trace: bool = False
    strict: bool = False
    exit_first: bool = False
    fuzz_flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        whole_number(self.seed, "seed", least=0)
        for name in ("repeat", "concurrency", "jobs", "token_budget", "max_calls", "crowd"):
            if getattr(self, name) is not None:
                whole_number(getattr(self, name), name)
        folders = {"--record": self.record, "--playback": self.playback, "--record-missing": self.record_missing}
        if len(given := [flag for flag, folder in folders.items() if folder is not None]) > 1:
            raise UsageError(f"{given[0]} and {given[1]} exclude each other. Give one of them.")
        if self.playback is not None and not os.path.isdir(self.playback):
            fix = f"Make it with --record {quote(str(self.playback))}."
            raise UsageError(f"--playback {self.playback}: no such folder. {fix}")
        if (folder := self.recorded_to) is not None:
            if os.path.isfile(folder):
                raise UsageError(f"{given[0]} {folder} is a file. Name a folder.")
            check_writable(folder / "recording.json", f"{given[0]} {folder}")

    @property
    def recorded_to(self) -> Path | None:
        return next((Path(folder) for folder in (self.record, self.record_missing) if folder is not None), None)

    @property
    def played_from(self) -> Path | None:
        return next((Path(folder) for folder in (self.playback, self.record_missing) if folder is not None), None)

    @property
    def model_name(self) -> str | None:
        return self.model or os.environ.get("SIMHUMAN_MODEL") or None

    def flags(self) -> list[str]:
        """The flags that `simhuman run` needs to go the same way."""
        given = {"model": self.model, "seed": self.seed, "repeat": self.repeat, "playback": self.played_from}
        given |= {"crowd": self.crowd}
        flags = [part for name, value in given.items() if value for part in (f"--{name}", str(value))]
        return [*flags, *self.replay_flags()]

    def search_flags(self) -> list[str]:
        """The flags that `simhuman fuzz` needs to go the same way."""
        return ["--seed", str(self.seed), *self.fuzz_flags, *self.replay_flags()]

    def replay_flags(self) -> list[str]:
        """The flags that `simhuman replay` needs to go the same way."""
        return ["--strict"] if self.strict else []
