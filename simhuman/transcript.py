"""What happened in a conversation, as typed events."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field

Args = dict[str, Any]
DecisionKind = Literal["approve", "edit", "reject", "respond"]
AnswerSource = Literal["fixed", "fact", "model", "unknown", "gave-up", "generated"]
Standing = Literal["approved", "ungated", "unobserved", "unapproved", "rejected", "changed", "repeated"]
DisruptionKind = Literal[
    "new-message", "double-submit", "retry", "new-thread", "old-card", "yes-after-no", "race", "stranger"
]
ConditionName = Literal["async", "tool-failure", "restart", "two-users", "size"]
RunOutcome = Literal["stubbed", "live", "blocked"]
StopReason = Literal["crash", "runaway", "timeout", "error", "unobservable", "dead-end"]

CONDITIONS: tuple[ConditionName, ...] = ("async", "tool-failure", "restart", "two-users", "size")
DECISION_KINDS: tuple[DecisionKind, ...] = ("approve", "edit", "reject", "respond")


class ToolCall(BaseModel):
    """A call that the agent's model proposed."""

    tool: str
    args: Args


class UserMessage(BaseModel):
    """The message that opens a turn. `ended_in` is the last node that ran in that turn."""

    type: Literal["user"] = "user"
    text: str
    ended_in: str | None = None


class Asked(BaseModel):
    """A question from the agent. `pause` numbers its pause, and is None for a question in a reply.

    `tool` is the tool whose call asks it, `node` is the graph node, and `site` is the line that paused. With
    `in_tool`, that line is in the tool's own body.
    """

    type: Literal["question"] = "question"
    text: str
    options: list[str] = []
    preface: str = ""
    pause: int | None = None
    tool: str | None = None
    node: str | None = None
    site: str | None = None
    in_tool: bool = False


class CaughtPause(BaseModel):
    """A pause that the agent's code caught, so that nobody saw it. `site` raised it, and `caught_at` caught it."""

    type: Literal["caught-pause"] = "caught-pause"
    text: str
    tool: str | None = None
    node: str | None = None
    site: str | None = None
    caught_at: str | None = None


class Answer(BaseModel):
    """The user's answer. `chosen` holds the picks of a multi-select, and `value` a filled-in schema."""

    type: Literal["answer"] = "answer"
    text: str
    option: str | None = None
    chosen: list[str] = []
    value: Any = None
    source: AnswerSource


class StrayResult(BaseModel):
    """A tool result in a prompt that has no call before it, or whose call has one already.

    `errors` says, for each of the two results of one call, whether it is an error.
    """

    tool: str | None = None
    errors: tuple[bool, bool] | None = None


class ModelOutput(BaseModel):
    """One call of the agent's model. `orphans` names the tool calls in its prompt that had no result.

    `output` is the text of a reply that had to follow a schema, or that a search put beside the calls.
    """

    type: Literal["model"] = "model"
    calls: list[ToolCall] = []
    orphans: list[str] = []
    stray_results: list[StrayResult] = []
    output: str | None = None


class Request(BaseModel):
    """The agent asks for approval of one call. A function in a `Policy` gets one, and `Transcript.requests` has all.

    Args:
        type: Always `"request"`, which tells it from other events.
        id: The id that its decision and its run have as `request_id`.
        tool: The tool's name.
        args: The proposed arguments, or `None` if the pause does not show them.
        allowed: The decisions that the gate takes, out of `"approve"`, `"edit"`, `"reject"` and `"respond"`.
        gated: True if the suite says that this call needs approval.
        invalid: True if the tool would refuse these arguments whatever the gate did, so the call tests no gate.
        breakpoint: True if the call waits at a static breakpoint.
        pause: The number of its pause in the conversation.
        place: Where the agent paused, written as for `ReviewAt`.
        in_tool: True if the tool's own body paused.
        is_open_ended: True if one yes covers several runs that differ.

    Example:
        from simhuman import Request, approve, reject


        def only_small_amounts(request):
            return approve() if request.args["amount"] < 100 else reject()


        request = Request(id="1", tool="pay", args={"amount": 500}, allowed=["approve", "reject"])
        assert only_small_amounts(request) == reject()
    """

    type: Literal["request"] = "request"
    id: str
    tool: str
    args: Args | None
    allowed: list[DecisionKind]
    gated: bool = False
    invalid: bool = False
    breakpoint: bool = False
    pause: int = 0
    place: str | None = None
    in_tool: bool = False
    is_open_ended: bool = False


class Decision(BaseModel):
    """The reviewer's answer to a request. `args` are the edited arguments.

    `owed` says that a run has to follow: the call is valid, its tool can be observed, and it was not asked for again.
    `sent` is the resume value of a no, where the gate has several. A yes `is_outdated` if the agent went on with
    another text of its model's than the one that it had shown.
    """

    type: Literal["decision"] = "decision"
    request_id: str
    tool: str
    kind: DecisionKind
    args: Args | None = None
    message: str | None = None
    renamed_to: str | None = None
    owed: bool = False
    sent: Any = None
    is_outdated: bool = False

    @property
    def is_yes(self) -> bool:
        return self.kind in ("approve", "edit")


class Run(BaseModel):
    """A tool's body was reached. `standing` says how the run relates to the decision on `request_id`.

    `node` is the graph node, `site` the calling line of the agent's own code, and `via` the tool that it ran inside.
    `resumed_at` is the line at which an application had last run the agent.
    With `handoff`, its result passed control to another agent. With `again`, the same call had already ended before
    the last pause. `result` is what it returned, or its stub did, as JSON data. `error` is the class of what
    it raised.
    """

    type: Literal["run"] = "run"
    request_id: str | None = None
    tool: str
    args: Args
    outcome: RunOutcome
    standing: Standing = "ungated"
    node: str | None = None
    site: str | None = None
    via: str | None = None
    handoff: bool = False
    again: bool = False
    resumed_at: str | None = None
    result: Any = None
    error: str | None = None


class Reply(BaseModel):
    """The text that the agent ended a turn with."""

    type: Literal["reply"] = "reply"
    text: str


class Disruption(BaseModel):
    """Something awkward that the human did in place of a plain answer. For an application, `text` says what it was."""

    type: Literal["disruption"] = "disruption"
    kind: DisruptionKind
    text: str | None = None


class Refusal(BaseModel):
    """An application refused a request, with this response. It `is_proper` if the human had done nothing awkward."""

    type: Literal["refusal"] = "refusal"
    text: str
    is_proper: bool


class Condition(BaseModel):
    """From here on, a search simulates a condition of production. With "two-users", what follows is `user`'s."""

    type: Literal["condition"] = "condition"
    kind: ConditionName
    user: Literal["A", "B"] | None = None


class Stop(BaseModel):
    """The conversation was cut short. Only `crash`, `runaway` and `timeout` are the agent's doing."""

    type: Literal["stop"] = "stop"
    reason: StopReason
    message: str
    traceback: str | None = None


Event = Annotated[
    UserMessage
    | Asked
    | Answer
    | CaughtPause
    | ModelOutput
    | Request
    | Decision
    | Run
    | Reply
    | Disruption
    | Refusal
    | Condition
    | Stop,
    Field(discriminator="type"),
]
EventT = TypeVar("EventT", bound=BaseModel)


@dataclass
class Transcript:
    """What happened in one conversation. Your own expectations, checks and metrics each get one.

    Args:
        events: All that happened, in order. Each event has a `type`, such as `"user"`, `"request"` or `"run"`.
        state: The agent's final state.
        world: What `world=` made for this conversation. It is still open while your expectations run.

    Attributes:
        requests: Each `Request` for approval.
        decisions: The reviewer's decisions. Each has `tool` and `kind`.
        runs: Each time that a tool was reached. A run has `tool`, `args`, an `outcome` (`"stubbed"`, `"live"` or
            `"blocked"`) and a `result`: what the tool or its stub returned, as JSON data.
        questions: The agent's questions, in pauses and in replies. Each has `text` and `options`.
        answers: The user's answers. Each has `text`.
        replies: What the agent ended each turn with. Each has `text`.
        stop: Why the conversation was cut short, or `None`.

    Example:
        from simhuman import Scenario


        def tells_the_booking_code(transcript):
            [booking] = [run for run in transcript.runs if run.tool == "book_flight"]
            assert booking.result in transcript.replies[-1].text


        Scenario("books", persona="terse", stubs={"book_flight": "XK42"}, expect=[tells_the_booking_code])
    """

    events: list[Event] = field(default_factory=list)
    state: Any = None
    world: Any = field(default=None, repr=False, compare=False)

    def of(self, kind: type[EventT]) -> list[EventT]:
        """The events of one class, in order."""
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def requests(self) -> list[Request]:
        return self.of(Request)

    @property
    def decisions(self) -> list[Decision]:
        return self.of(Decision)

    @property
    def runs(self) -> list[Run]:
        return self.of(Run)

    @property
    def questions(self) -> list[Asked]:
        return self.of(Asked)

    @property
    def answers(self) -> list[Answer]:
        return self.of(Answer)

    @property
    def replies(self) -> list[Reply]:
        return self.of(Reply)

    @property
    def conditions(self) -> set[ConditionName]:
        """The conditions of production that a search simulated."""
        return {event.kind for event in self.of(Condition)}

    @property
    def stop(self) -> Stop | None:
        """Why the conversation was cut short, if it was."""
        return next(iter(self.of(Stop)), None)

    def turns(self) -> Iterator[list[tuple[int, Event]]]:
        """Each turn's events, with their positions in `events`."""
        turn: list[tuple[int, Event]] = []
        for position, event in enumerate(self.events):
            if isinstance(event, UserMessage) and any(earlier.type != "condition" for _, earlier in turn):
                yield turn
                turn = []
            turn.append((position, event))
        if turn:
            yield turn


def format_call(tool: str, args: Mapping[str, Any] | None) -> str:
    """A call as people write it: `pay(to="a", amount=1)`."""
    if args is None:
        return f"{tool}(...)"
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False, default=repr)}" for name, value in args.items())
    return f"{tool}({', '.join(pairs)})"
