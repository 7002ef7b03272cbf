"""How to run, as opposed to what."""

import os
from dataclasses import dataclass

from simhuman.entries import counted


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings of one run. They match the flags of `simhuman run`, with `keyword` for -k."""

    keyword: str | None = None
    model: str | None = None
    seed: int = 0
    trace: bool = False

    def __post_init__(self) -> None:
        counted(self.seed, "seed", least=0)

    @property
    def model_name(self) -> str | None:
        return self.model or os.environ.get("SIMHUMAN_MODEL") or None

    def flags(self) -> list[str]:
        """The flags that a rerun needs to go the same way."""
        return [*(["--model", self.model] if self.model else []), *(["--seed", str(self.seed)] if self.seed else [])]
