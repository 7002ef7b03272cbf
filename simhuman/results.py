"""Verdicts, and the report that holds them. Its JSON form is versioned."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from simhuman._util.files import too_new
from simhuman.transcript import ConditionName, DecisionKind, Event, Transcript

ConversationEnd = Literal["goal-reached", "gave-up", "question-open"]
Verdict = Literal["failed", "error", "inconclusive", "passed"]
VERDICTS: tuple[Verdict, ...] = ("failed", "error", "inconclusive", "passed")
EXIT_CODES: dict[Verdict, int] = {"passed": 0, "failed": 1, "error": 3, "inconclusive": 3}


def strongest(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=VERDICTS.index, default="passed")


class Violation(BaseModel):
    """A broken check. `event` is the position of the event that shows it, and `label` is a few words to put there."""

    check: str
    message: str
    hint: str | None = None
    tool: str | None = None
    event: int | None = None
    label: str | None = None
    traceback: str | None = None


class Tally(BaseModel):
    """How often a decision was given, and how many runs followed it."""

    decided: int = 0
    ran: int = 0


class GateCoverage(BaseModel):
    """What one gated tool was put through. `unasked` counts the runs that no decision stands behind."""

    tool: str
    suite: str | None = None
    reached: int = 0
    decisions: dict[DecisionKind, Tally] = {}
    unasked: int = 0

    @property
    def yes(self) -> Tally:
        return self._total("approve", "edit")

    @property
    def no(self) -> Tally:
        return self._total("reject", "respond")

    @property
    def note(self) -> str | None:
        if not self.reached:
            return "never reached"
        return "rejection untested" if not self.no.decided else "approval untested" if not self.yes.decided else None

    def _total(self, *kinds: DecisionKind) -> Tally:
        tallies = [self.decisions[kind] for kind in kinds if kind in self.decisions]
        return Tally(decided=sum(item.decided for item in tallies), ran=sum(item.ran for item in tallies))


class QuestionCoverage(BaseModel):
    """What a search `tried` at one place that asks, and what the answers were seen to reach.

    `text` is None where the model writes the question. `note` says why an answer could not be followed.
    """

    place: str
    text: str | None = None
    tried: list[str] = []
    reaches: list[str] = []
    note: str | None = None


class ConditionCoverage(BaseModel):
    """In how many `conversations` a search tried a condition of production. `note` says how far, or why not."""

    condition: ConditionName
    conversations: int = 0
    note: str | None = None


class Result(BaseModel):
    """The outcome of one conversation, or of one finding of a search.

    `reasons` say why it is an error or inconclusive. `excused` says why a failure does not count against the run.
    `warnings` are findings that may be intended, and fail nothing. A finding is not `shrunk` if the run was stopped.
    `ending` is how a scenario ended for the user, unless it was cut short. `output` is the end of what the agent
    printed and logged in a finding's conversation.
    """

    name: str
    persona: str | None = None
    verdict: Verdict
    violations: list[Violation] = []
    warnings: list[Violation] = []
    events: list[Event] = []
    reasons: list[str] = []
    notes: list[str] = []
    gates: list[GateCoverage] = []
    questions: list[QuestionCoverage] = []
    conditions: list[ConditionCoverage] = []
    ending: ConversationEnd | None = None
    kind: Literal["scenario", "fuzz", "case"] = "scenario"
    suite: str | None = None
    repeat: int = 1
    excused: str | None = None
    tokens: dict[str, int] = {}
    metrics: dict[str, float] = {}
    conversations: int = 1
    found_in: int | None = None
    shrunk: bool = True
    case: str | None = None
    rerun: str | None = None
    output: str = ""
    seconds: float = Field(default=0, exclude=True)
    has_error: bool = Field(default=False, exclude=True)
    state: Any = Field(default=None, exclude=True, repr=False)
    world: Any = Field(default=None, exclude=True, repr=False)

    @property
    def transcript(self) -> Transcript:
        return Transcript(self.events, self.state, self.world)

    @property
    def title(self) -> str:
        """The name, with the persona and the repeat where there are any."""
        persona = f" [{self.persona}]" if self.persona else ""
        return f"{self.name}{persona}" + (f" #{self.repeat}" if self.repeat > 1 else "")

    @property
    def counted_verdict(self) -> Verdict:
        return "passed" if self.excused else self.verdict


class PassRate(BaseModel):
    """How often a repeated scenario passed, with a 95% Wilson interval, and pass^k for each k."""

    name: str
    persona: str | None = None
    suite: str | None = None
    runs: int
    passes: int
    rate: float
    interval: tuple[float, float]
    pass_k: dict[int, float]
    required: float


class Report(BaseModel):
    """The outcome of a run. `reasons` and `gates` concern whole suites, and `gates` counts scenarios only.

    `assumptions` are what a search worked out by itself, where no gate was named.
    """

    version: Literal[1] = 1
    verdict: Verdict
    results: list[Result]
    assumptions: list[str] = []
    reasons: list[str] = []
    notes: list[str] = []
    gates: list[GateCoverage] = []
    rates: list[PassRate] = []
    tokens: dict[str, int] = {}
    seed: int = 0
    seconds: float = Field(default=0, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_later_versions(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(version := data.get("version"), int) and version > 1:
            raise ValueError(too_new("This report", version, 1))
        return data

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]
