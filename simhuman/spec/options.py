"""How to run, as opposed to what."""

import os
from dataclasses import dataclass
from pathlib import Path

from simhuman._util.files import check_writable
from simhuman._util.validation import counted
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
    token_budget: int | None = None
    trace: bool = False
    strict: bool = False
    exit_first: bool = False
    fuzz_flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        counted(self.seed, "seed", least=0)
        for name in ("repeat", "concurrency", "token_budget"):
            if getattr(self, name) is not None:
                counted(getattr(self, name), name)
        if self.record is not None and self.playback is not None:
            raise UsageError("--record and --playback exclude each other. Give one of them.")
        if self.playback is not None and not os.path.isdir(self.playback):
            raise UsageError(f"--playback {self.playback}: no such folder. Make it with --record {self.playback}.")
        if self.record is not None and os.path.isfile(self.record):
            raise UsageError(f"--record {self.record} is a file. Name a folder.")
        if self.record is not None:
            check_writable(Path(self.record, "recording.json"), f"--record {self.record}")

    @property
    def model_name(self) -> str | None:
        return self.model or os.environ.get("SIMHUMAN_MODEL") or None

    def flags(self) -> list[str]:
        """The flags that `simhuman run` needs to go the same way."""
        given = {"model": self.model, "seed": self.seed, "repeat": self.repeat, "playback": self.playback}
        flags = [part for name, value in given.items() if value for part in (f"--{name}", str(value))]
        return [*flags, *self.replay_flags()]

    def search_flags(self) -> list[str]:
        """The same for `simhuman fuzz`."""
        return ["--seed", str(self.seed), *self.fuzz_flags, *self.replay_flags()]

    def replay_flags(self) -> list[str]:
        """The same for `simhuman replay`."""
        return ["--strict"] if self.strict else []
