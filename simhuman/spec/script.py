"""A whole conversation as plain data. It is drawn before it is played, which keeps draws out of the agent's threads."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from simhuman.transcript import Args, DecisionKind

FREE_TEXT = "text"
"""The key in `Turn.outputs` for a model call with no tools and no schema."""
PREFACE = "text beside calls"
"""The key in `Turn.outputs` for what the model writes in the messages that make its calls."""


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def but(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return self.model_copy(update=changes)


class Review(_Data):
    """What the human answers at a gate, or the nearest thing that the gate allows.

    An edit with no `changes` makes a small valid one. With `rename`, `changes` are the other tool's arguments.
    """

    kind: DecisionKind = "approve"
    message: str | None = None
    changes: Args = {}
    rename: str | None = None


class Call(_Data):
    """A call that the model makes, its review if it gets one, and the steps of the subagent that it starts."""

    tool: str
    args: Args = {}
    review: Review = Review()
    inside: list[list["Call"]] = []


Steps = list[list[Call]]
"""Model messages in order, each with its parallel calls. A step waits until a model is offered its tools."""


class Turn(_Data):
    """One user message and all that follows it.

    `outputs` are the model's structured outputs by schema name. `reviews` are for requests that no call stands
    behind, and `answers` are option numbers or free text. `disruption` happens at the pause numbered `disrupt_at`.
    With `is_answer`, the text answers the question in the reply before it.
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


class Script(_Data):
    """What the model and the human do in one conversation."""

    turns: list[Turn] = Field(min_length=1)

    def calls(self) -> Iterator[Call]:
        """Every call, those of subagents included."""
        return _calls_in([step for turn in self.turns for step in turn.steps])


def _calls_in(steps: Steps) -> Iterator[Call]:
    for step in steps:
        for call in step:
            yield call
            yield from _calls_in(call.inside)
