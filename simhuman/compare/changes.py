"""What a comparison found, in the form that every renderer reads."""

from dataclasses import dataclass, field
from typing import Literal

from simhuman._util.phrases import counted
from simhuman.results import EXIT_CODES, Verdict

Kind = Literal["regression", "uncompared", "fix", "noise", "other", "added", "removed"]
HEADINGS: dict[Kind, str] = {
    "regression": "Regressions",
    "uncompared": "Could not be compared",
    "fix": "Fixed",
    "noise": "Within the noise",
    "other": "Other changes",
    "added": "Added",
    "removed": "Removed",
}


@dataclass
class Parting:
    """Where two conversations first differ. `common` is None if they do so at once."""

    common: str | None
    old: str
    new: str

    @property
    def rows(self) -> list[tuple[str, str]]:
        return [*([("both", self.common)] if self.common else []), ("old", self.old), ("new", self.new)]


@dataclass
class Change:
    """How one scenario, one search or the run as a whole differs. Each of its texts may hold users' words."""

    kind: Kind
    title: str
    reasons: list[str]
    parting: Parting | None = None
    rerun: str | None = None


@dataclass
class Measure:
    """A mean per conversation. `remark` says whether its change is real."""

    name: str
    old: float
    new: float
    remark: str


@dataclass
class Comparison:
    """`matched` counts the scenarios, searches and cases that both runs have."""

    matched: int
    changes: list[Change] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)

    def of(self, kind: Kind) -> list[Change]:
        return [change for change in self.changes if change.kind == kind]

    @property
    def sections(self) -> list[tuple[Kind, str, list[Change]]]:
        return [(kind, heading, self.of(kind)) for kind, heading in HEADINGS.items() if self.of(kind)]

    @property
    def verdict(self) -> Verdict:
        return "failed" if self.of("regression") else "inconclusive" if self.of("uncompared") else "passed"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    @property
    def headline(self) -> str:
        if regressions := self.of("regression"):
            return counted(len(regressions), "regression")
        return "Not all could be compared" if self.of("uncompared") else "No regression"

    @property
    def totals(self) -> str:
        counts = [f"{heading.lower()}: {len(changes)}" for kind, heading, changes in self.sections]
        return "; ".join([f"compared: {self.matched}", *counts])

    @property
    def measure_table(self) -> list[list[str]]:
        """With a header row, unless it is empty."""
        rows = [[item.name, _number(item.old), _number(item.new), item.remark] for item in self.measures]
        return [["mean per conversation", "old", "new", "change"], *rows] if rows else []


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
