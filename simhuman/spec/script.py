"""A whole conversation as plain data. It is drawn before it is played, which keeps draws out of the agent's threads."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from simhuman.transcript import Args, ConditionName, DecisionKind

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
    """What the human answers at a gate, or the nearest thing that the gate allows.

    An edit with no `changes` makes a small valid one. With `rename`, `changes` are the other tool's arguments. A
    `variant` above 0 is one of the gate's further ways to say no.
    """

    kind: DecisionKind = "approve"
    message: str | None = None
    changes: Args = {}
    rename: str | None = None
    variant: int = 0


class Call(_Data):
    """A call that the model makes, its review if it gets one, and the steps of the subagent that it starts."""

    tool: str
    args: Args = {}
    review: Review = Review()
    inside: list[list["Call"]] = []


Steps = list[list[Call]]
"""Model messages in order, each with its parallel calls. A step waits until a model is offered its tools."""


class Failure(_Data):
    """A run of `tool` times out, once `after` runs of it have ended well.

    The `error` is Python's own TimeoutError or that of an HTTP client, since code that retries tells them apart.
    """

    tool: str
    after: int = 0
    error: Literal["python", "client"] = "python"


class Turn(_Data):
    """One user message and all that follows it.

    `outputs` are the model's structured outputs by schema name. `reviews` are for requests that no call stands
    behind, and `answers` are option numbers or free text. `disruption` happens at the pause numbered `disrupt_at`.
    With `is_answer`, the text answers the question in the reply before it. With `restart`, the agent is built again at
    each pause.
    """

    text: str = "hi"
    steps: Steps = []
    outputs: dict[str, list[Any]] = {}
    reviews: list[Review] = []
    answers: list[int | str] = []
    disruption: Literal["new-message", "double-submit", "retry"] | None = None
    disrupt_at: int = 0
    new_thread: bool = False
    is_answer: bool = False
    restart: bool = False
    failure: Failure | None = None


class Script(_Data):
    """What the model and the human do in one conversation.

    `other_user` are the turns of a second thread on the same agent. The two users take turns, from pause to pause.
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
