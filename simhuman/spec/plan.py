"""A suite in the form that the runner takes, and the jobs that it divides into."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simhuman._util.imports import shown_path
from simhuman.human.persona.persona import Persona
from simhuman.spec.outside import Outside
from simhuman.spec.scenarios import Entry, Fuzz, Scenario
from simhuman.spec.target import Target

if TYPE_CHECKING:
    from simhuman.human.llm import ChatModel


@dataclass(eq=False)
class Plan:
    """It comes from a `file`, or from the `flags` of `simhuman fuzz AGENT`.

    If it `is_learned`, nobody has named a gate, and `assumptions` say what was worked out in their place.
    """

    target: Target
    entries: Sequence[Entry]
    user_model: "ChatModel | str | None" = None
    judge_model: "ChatModel | str | None" = None
    file: Path | None = None
    flags: dict[str, Any] | None = None
    assumptions: Sequence[str] = ()
    unasked: Sequence[str] = ()
    """The tools that those say run with nobody asked."""

    def __post_init__(self) -> None:
        self.starts = {entry.name: entry.start for entry in self.entries if isinstance(entry, Fuzz) and entry.start}
        self.outside = next((entry.outside for entry in self.entries if isinstance(entry, Fuzz)), Outside())
        """For a script that belongs to no search, the setting of the suite's first."""

    @property
    def is_learned(self) -> bool:
        return "learned" in (self.flags or {})

    @property
    def label(self) -> str | None:
        return None if self.file is None else shown_path(self.file)

    def jobs(self) -> Iterator["Job"]:
        for entry in self.entries:
            personas: Sequence[Persona | None] = entry.personas if isinstance(entry, Scenario) else []
            yield from (Job(self, entry, persona) for persona in personas or [None])


@dataclass(frozen=True, eq=False)
class Job:
    """One entry with one persona. It gives one result for each repeat, or for each finding of a search."""

    plan: Plan
    entry: Entry
    persona: Persona | None

    @property
    def title(self) -> str:
        return f"{self.entry.name} [{self.persona.name}]" if self.persona else self.entry.name
