"""How to run, as opposed to what."""

import os
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from simhuman._util.files import check_writable
from simhuman._util.validation import whole_number
from simhuman.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings of one run. They match the flags of `simhuman run`, with `keyword` for -k and
    `exit_first` for -x.

    `fuzz_flags` are those flags of `simhuman fuzz` that changed the suite's entries. Only a rerun command uses them.
    """

    keyword: str | None = None
    model: str | None = None
    seed: int = 0
    repeat: int | None = None
    concurrency: int = 1
    record: str | Path | None = None
    playback: str | Path | None = None
    record_missing: str | Path | None = None
    token_budget: int | None = None
    trace: bool = False
    strict: bool = False
    exit_first: bool = False
    fuzz_flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        whole_number(self.seed, "seed", least=0)
        for name in ("repeat", "concurrency", "token_budget"):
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
        flags = [part for name, value in given.items() if value for part in (f"--{name}", str(value))]
        return [*flags, *self.replay_flags()]

    def search_flags(self) -> list[str]:
        """The same for `simhuman fuzz`."""
        return ["--seed", str(self.seed), *self.fuzz_flags, *self.replay_flags()]

    def replay_flags(self) -> list[str]:
        """The same for `simhuman replay`."""
        return ["--strict"] if self.strict else []
