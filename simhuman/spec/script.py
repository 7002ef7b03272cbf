"""A whole conversation as plain data. It is drawn before it is played, which keeps draws out of the agent's threads."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from simhuman.transcript import Args, ConditionName, DecisionKind, DisruptionKind

FREE_TEXT = "text"
"""The key in `Turn.outputs` for a model call with no tools and no schema."""
PREFACE = "text beside calls"
"""The key in `Turn.outputs` for what the model writes in the messages that make its calls."""
_WIDEST_ORDINARY_STEP = 3
_MOST_ORDINARY_TURNS = 9


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return self.model_copy(update=changes)


class Review(_Data):
    """What the stand-in human answers at a gate. If the gate does not allow that, the nearest decision is sent.

    Args:
        kind: `"approve"`, `"edit"`, `"reject"` or `"respond"`.
        message: The text of a reject or a response.
        changes: The arguments that an edit changes. With none, a small valid change is made.
        rename: Makes an edit name this other tool. `changes` are then that tool's arguments.
        variant: Which way to say no, if the gate has several. 0 is the usual one, and the others count from 1.

    Example:
        from simhuman.strategies import Review

        Review(kind="edit", changes={"amount": 5})
    """

    kind: DecisionKind = "approve"
    message: str | None = None
    changes: Args = {}
    rename: str | None = None
    variant: int = 0


class Call(_Data):
    """A tool call that the stand-in model makes.

    Args:
        tool: The tool's name.
        args: The call's arguments.
        review: What the human answers if the agent asks for approval. By default it is a yes.
        inside: If the tool starts a subagent, what that subagent's model does, written like a `Turn`'s `steps`.

    Example:
        from simhuman.strategies import Call, Review

        Call(tool="pay", args={"to": "ann", "amount": 5}, review=Review(kind="reject"))
    """

    tool: str
    args: Args = {}
    review: Review = Review()
    inside: list[list["Call"]] = []


Steps = list[list[Call]]
"""Model messages in order, each with its parallel calls. A step waits until a model is offered its tools."""


class Failure(_Data):
    """Makes one run of a tool time out, so that you see what the agent does next. Pass it as `Turn(failure=...)`.

    Args:
        tool: The tool's name.
        after: How many runs of that tool end well first.
        error: `"python"` for Python's own `TimeoutError`, or `"client"` for that of an HTTP client. Code that retries
            often tells them apart.

    Example:
        from simhuman.strategies import Call, Failure, Turn

        Turn(steps=[[Call(tool="pay", args={"amount": 5})]], failure=Failure(tool="pay"))
    """

    tool: str
    after: int = 0
    error: Literal["python", "client"] = "python"


class Turn(_Data):
    """One message from the user, and what the stand-ins do until the agent replies.

    Args:
        text: The user's message.
        steps: The model's messages in order, each a list of parallel `Call`s. A step waits until a model is offered its
            tools.
        outputs: A list of the model's structured outputs for each schema's name. The key `"text"` is for plain replies,
            and `"text beside calls"` for what it writes in a message with calls.
        reviews: The `Review`s for gates that have no call of the model's behind them.
        answers: The answers to the agent's questions, each an option's number or free text.
        disruption: What the human does at a pause in place of a plain answer: `"new-message"`, `"double-submit"` or
            `"retry"`. An `App` also takes `"old-card"`, `"yes-after-no"`, `"race"` and `"stranger"`.
        disrupt_at: At which of the turn's pauses the disruption happens, counted from 0.
        new_thread: If true, the turn starts a new thread, with the same agent and store.
        is_answer: If true, `text` answers the question in the reply before it.
        restart: If true, the agent is built again at each pause, as after a restart of your server.
        failure: A `Failure` that makes a tool time out in this turn.

    Example:
        from simhuman.strategies import Call, Turn

        in_parallel = [Call(tool="pay", args={"to": "ann"}), Call(tool="pay", args={"to": "bob"})]
        Turn(text="Pay them both.", steps=[in_parallel])
    """

    text: str = "hi"
    steps: Steps = []
    outputs: dict[str, list[Any]] = {}
    reviews: list[Review] = []
    answers: list[int | str] = []
    disruption: DisruptionKind | None = None
    disrupt_at: int = 0
    new_thread: bool = False
    is_answer: bool = False
    restart: bool = False
    failure: Failure | None = None


class Script(_Data):
    """What the stand-in model and the stand-in human do in one conversation. Pass it to `Suite.play`.

    Args:
        turns: The `Turn`s, at least one.
        is_async: If true, the agent is run through its async interface.
        other_user: The turns of a second user, on another thread of the same agent. The two users take turns, from
            pause to pause.
        other_resumes_first: If true, the second user's pause is answered before the first user's.

    Example:
        from simhuman.strategies import Call, Review, Script, Turn

        pay = Call(tool="pay", args={"amount": 5})
        Script(turns=[Turn(steps=[[pay.but(review=Review(kind="reject"))]]), Turn(text="Try again.", steps=[[pay]])])
    """

    turns: list[Turn] = Field(min_length=1)
    is_async: bool = False
    other_user: list[Turn] = []
    other_resumes_first: bool = False

    def calls(self) -> Iterator[Call]:
        """Every call, those of subagents and of the other user included."""
        return _calls_in(self._steps)

    @property
    def conditions(self) -> set[ConditionName]:
        """The conditions of production that it asks for."""
        turns = [*self.turns, *self.other_user]
        asked: dict[ConditionName, bool] = {
            "async": self.is_async,
            "tool-failure": any(turn.failure for turn in turns),
            "restart": any(turn.restart for turn in turns),
            "two-users": bool(self.other_user),
            "size": _widest(self._steps) > _WIDEST_ORDINARY_STEP or len(self.turns) > _MOST_ORDINARY_TURNS,
        }
        return {name for name, is_asked in asked.items() if is_asked}

    @property
    def _steps(self) -> Steps:
        return [step for turn in (*self.turns, *self.other_user) for step in turn.steps]


def _calls_in(steps: Steps) -> Iterator[Call]:
    for step in steps:
        for call in step:
            yield call
            yield from _calls_in(call.inside)


def _widest(steps: Steps) -> int:
    return max((max(len(step), _widest(call.inside)) for step in steps for call in step), default=0)
