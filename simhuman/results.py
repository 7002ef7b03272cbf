"""Verdicts, and the report that holds them. Its JSON form is versioned."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator, model_validator

from simhuman._util.files import too_new
from simhuman.findings import Remark
from simhuman.transcript import ConditionName, DecisionKind, Event, Transcript

ConversationEnd = Literal["done", "gave-up", "question-open", "goal-reached"]
"""Earlier releases wrote "goal-reached" for "done"."""
Goal = Literal["met", "missed", "excused"]
Verdict = Literal["failed", "error", "inconclusive", "passed"]
VERDICTS: tuple[Verdict, ...] = ("failed", "error", "inconclusive", "passed")
EXIT_CODES: dict[Verdict, int] = {"passed": 0, "failed": 1, "error": 3, "inconclusive": 3}
STATE = "the state"
"""One of the places that an answer can reach."""
KNOWN_FAILURE = "known failure: "
"""How `Result.excused` starts for a scenario that is marked as one."""


def strongest(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=VERDICTS.index, default="passed")


class Sighting(BaseModel):
    """The conversation in which a warning was seen, and the position of the `event` that shows it."""

    events: list[Event]
    event: int | None = None


class Violation(BaseModel):
    """A broken check. `event` is the position of the event that shows it, and `label` is a few words to put there.

    A warning of a search or a crowd has no `event`. It was `seen_in` another conversation than its result's.
    """

    check: str
    message: str
    hint: str | None = None
    tool: str | None = None
    event: int | None = None
    label: str | None = None
    traceback: str | None = None
    seen_in: Sighting | None = None

    def with_conversation(self, events: list[Event]) -> "Violation":
        return self.model_copy(update={"event": None, "seen_in": Sighting(events=events, event=self.event)})


class Doubt(BaseModel):
    """One reason for an inconclusive verdict. `ignore=` and `simhuman explain` take its `id`."""

    id: str
    message: str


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


class Goals(BaseModel):
    """The share of goals met, with a 95% Wilson interval. The `excused` ones are no part of it.

    Over the repeats of one scenario, `pass_k` is the chance that all of k conversations meet the goal.
    """

    met: int
    missed: int
    excused: int
    rate: float | None = None
    interval: tuple[float, float] | None = None
    pass_k: dict[int, float] = {}


class Cause(BaseModel):
    """Which `users` `of` a crowd had a result. The plainest has these `variations`, and is the `persona` in `file`.

    It failed again in `failures` of its `tries`. With no tries, no user was found who fails more than by chance.
    """

    users: int
    of: int
    variations: list[str] = []
    persona: str | None = None
    file: str | None = None
    failures: int = 0
    tries: int = 0


class CrowdFigures(BaseModel):
    """`recall` is the share of needed facts that were asked for, and `precision` that of questions that were needed."""

    users: int
    goals: Goals | None = None
    by_trait: dict[str, Goals] = {}
    questions: float = 0
    endings: dict[ConversationEnd, int] = {}
    recall: float | None = None
    precision: float | None = None
    ask_f1: float | None = None


class Result(BaseModel):
    """The outcome of one conversation, one finding of a search, or one cause in a crowd. See `Report.results`.

    Args:
        name: The name of the scenario, search or case.
        persona: The persona's name, if there was one.
        verdict: `"passed"`, `"failed"`, `"error"` or `"inconclusive"`.
        violations: What failed. Each has the id of its `check`, a `message` and often a `hint`.
        warnings: Findings that may be intended, and fail nothing. They have the fields of a violation. One from a
            search or a crowd has the `events` that show it in `seen_in`.
        events: All that happened, in order. `transcript` sorts them by kind.
        reasons: Why it is an error or inconclusive.
        doubts: Those of the reasons that are no errors. Each has an `id` and its `message`.
        notes: Remarks that fail nothing.
        note_ids: The id of each note that has one, by its text.
        gates: For each gated tool, how often its gate was reached, what was decided and what then ran.
        questions: For each place that asks, the answers that a search `tried`, and what each `reaches`.
        conditions: How many conversations a search held under each condition of production, such as a restart.
        unasked: The tools that ran, or were stubbed, with nobody asked.
        hosts: For each safe or live tool, the hosts that it reached.
        ending: How a scenario ended for the user: `"done"`, `"gave-up"` or `"question-open"`. It is `None` if the
            conversation was cut short.
        goal: Whether the persona's `wants` was `"met"` or `"missed"`. It is `"excused"` if the policy or a fact that
            the user lacked stood in the way, and `None` if it was not judged.
        kind: `"scenario"`, `"crowd"`, `"fuzz"` or `"case"`.
        suite: The suite that it belongs to.
        repeat: Which repeat this is, counted from 1.
        excused: Why a failure does not count against the run: it is known, or within the pass rate.
        tokens: The tokens used, by role.
        calls: The model calls, by role.
        traits: The traits that the persona showed.
        cause: For a crowd, how many `users` this befell, and the plainest of them as `persona` YAML.
        crowd: In a crowd's first result, its `goals`, those `by_trait`, the `questions` per user, `ask_f1`, and
            how many users had each of the `endings`.
        metrics: The value of each of the suite's `metrics`.
        conversations: How many conversations a search or a crowd held.
        found_in: The number of the conversation in which a search found this.
        shrunk: False if the run was stopped before this finding was shrunk.
        case: The path of the saved case, which `Case` and `simhuman replay` take.
        rerun: The command that shows this again.
        output: The end of what the agent printed and logged in a finding's conversation, from the command line.
        seconds: How long it took. It is left out of the JSON.
        has_error: True if there was an error, even if the verdict is `"failed"`. It is left out of the JSON.
        state: The agent's final state. It is left out of the JSON.
        world: What `world=` made for this conversation, which may be closed by now. It is left out of the JSON.

    Attributes:
        transcript: The conversation as a `Transcript`.
        title: The name, with the persona and the repeat where there are any.
        goals: The outcome of each goal that was judged, which is many for a crowd.
        counted_verdict: The verdict, or `"passed"` if it is excused.

    Example:
        from demo_agents.files import build_agent
        from simhuman import Scenario, Suite, expect

        deletes = Scenario("has no policy", say="Delete notes.txt", expect=[expect.ran("delete_file")])
        [result] = Suite(build_agent, gated=["delete_file"], scenarios=[deletes]).run().results
        assert result.verdict == "failed"
        assert "It never ran." in result.violations[0].message
    """

    name: str
    persona: str | None = None
    verdict: Verdict
    violations: list[Violation] = []
    warnings: list[Violation] = []
    events: list[Event] = []
    reasons: list[str] = []
    doubts: list[Doubt] = []
    notes: list[str] = []
    note_ids: dict[str, str] = {}
    gates: list[GateCoverage] = []
    questions: list[QuestionCoverage] = []
    conditions: list[ConditionCoverage] = []
    unasked: list[str] = []
    hosts: dict[str, list[str]] = {}
    ending: ConversationEnd | None = None
    goal: Goal | None = None
    kind: Literal["scenario", "crowd", "fuzz", "case"] = "scenario"
    suite: str | None = None
    repeat: int = 1
    excused: str | None = None
    tokens: dict[str, int] = {}
    calls: dict[str, int] = {}
    traits: list[str] = []
    cause: Cause | None = None
    crowd: CrowdFigures | None = None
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

    @field_validator("metrics", mode="before")
    @classmethod
    def _drop_nulls(cls, metrics: Any) -> Any:
        """A metric that was NaN or infinite is written as null."""
        if not isinstance(metrics, dict):
            return metrics
        return {name: value for name, value in metrics.items() if value is not None}

    @property
    def transcript(self) -> Transcript:
        return Transcript(self.events, self.state, self.world)

    @property
    def title(self) -> str:
        """The name, with the persona and the repeat where there are any."""
        persona = f" [{self.persona}]" if self.persona else ""
        return f"{self.name}{persona}" + (f" #{self.repeat}" if self.repeat > 1 else "")

    @property
    def goals(self) -> list[Goal]:
        if self.crowd and (counts := self.crowd.goals):
            numbers: dict[Goal, int] = {"met": counts.met, "missed": counts.missed, "excused": counts.excused}
            return [goal for goal, number in numbers.items() for _ in range(number)]
        return [self.goal] if self.goal else []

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
    goals: Goals | None = None


class Report(BaseModel):
    """The outcome of a run. `Suite.run` returns it, and `Report.model_validate_json` reads what `--json` wrote.

    Args:
        version: The version of the JSON format.
        verdict: `"passed"`, `"failed"`, `"error"` or `"inconclusive"`, for the whole run.
        results: A `Result` for each conversation and for each finding of a search, in the suite's order.
        assumptions: What a search worked out by itself when no gate was named, a sentence each.
        reasons: What keeps the run as a whole from passing, such as a gate that no scenario reached.
        doubts: Those of the reasons that are no errors. Each has an `id` and its `message`.
        notes: Remarks that fail nothing.
        note_ids: The id of each note that has one, by its text.
        gates: For each gated tool, how often the scenarios reached its gate, what was decided and what then ran.
        rates: The pass rate of each repeated scenario.
        goals: How many goals were `met`, `missed` and `excused`, with the `rate` met and its `interval`. It is `None`
            if no goal was judged.
        tokens: The tokens used, by role.
        seed: The run's seed.
        seconds: How long the run took. It is left out of the JSON.

    Attributes:
        exit_code: What the command line exits with: 0 if it passed, 1 if it failed, and otherwise 3.

    Example:
        from demo_agents.files import build_agent
        from simhuman import Scenario, Suite, approve

        deletes = Scenario("deletes", say="Delete notes.txt", policy={"delete_file": approve()})
        report = Suite(build_agent, gated=["delete_file"], scenarios=[deletes]).run()
        assert [(result.name, result.verdict) for result in report.results] == [("deletes", "passed")]
    """

    version: Literal[1] = 1
    verdict: Verdict
    results: list[Result]
    assumptions: list[str] = []
    reasons: list[str] = []
    doubts: list[Doubt] = []
    notes: list[str] = []
    note_ids: dict[str, str] = {}
    gates: list[GateCoverage] = []
    rates: list[PassRate] = []
    goals: Goals | None = None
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


def add_notes(outcome: Result | Report, notes: Mapping[str, str]) -> None:
    """`notes` has the id of each by its text. One that is there already is not added again."""
    outcome.notes = list(dict.fromkeys([*outcome.notes, *notes]))
    outcome.note_ids = {**outcome.note_ids, **notes}


def add_note(result: Result, note: Remark) -> None:
    add_notes(result, {str(note): note.id})
