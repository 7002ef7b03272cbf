"""One conversation with an agent, as an adapter holds it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from simhuman._util.json_schema import Schema
from simhuman.errors import UsageError
from simhuman.pauses import Pause, Question
from simhuman.protocol.model import Message
from simhuman.spec.start import Start


@dataclass
class Step:
    """Where the agent came to rest: at `pauses`, or at the end of its turn.

    `text` is what it said on the way, and `question` is one that it asks by a tool's artifact or in that text.
    """

    pauses: list[Pause] = field(default_factory=list)
    text: str = ""
    question: Question | None = None
    last_node: str | None = None
    history: Sequence[Message] = ()
    """The messages in its state at the end of a turn, where some result is an error."""


@dataclass
class Declared:
    """The schema of each key of an agent's input, and that of its runtime context if it takes one."""

    inputs: dict[str, Schema] = field(default_factory=dict)
    context: Schema | None = None


class InputMisfit(UsageError):
    """The agent takes no messages. `fields` has the schema of each key that it does take."""

    def __init__(self, message: str, fields: dict[str, Schema]) -> None:
        super().__init__(message)
        self.fields = fields


class Session(Protocol):
    """An adapter lets the agent's exceptions out. The core explains them, and holds the agent to its limits."""

    @property
    def state(self) -> Any:
        """The agent's latest state."""

    @property
    def is_async(self) -> bool:
        """Whether it goes through the async API."""

    @property
    def steps(self) -> int:
        """The most steps that the agent may take before it comes to rest."""

    def start(self, saved: Start | None) -> Step | None:
        """Build the agent and load a saved start. Returns a step if that start leaves a turn to finish."""

    def send(self, text: str) -> Step:
        """Begin a turn."""

    def resume(self, values: Mapping[str, Any]) -> Step:
        """Answer pauses by their ids. With no values, run again without an answer."""

    def new_thread(self) -> None:
        """Leave this thread for an empty one, with the same agent and store."""

    def restart(self) -> None:
        """Build the paused agent again, and keep only what was serialised. Needs a source that `can_restart`."""

    def stored(self) -> list[Any]:
        """What the agent's long-term memory held when the conversation ended, as data."""

    def declared(self) -> Declared:
        """What the built agent says that it takes."""

    def gates_near(self, pause: Pause) -> list[str]:
        """The gates whose tool or effect the paused code can reach."""

    def close(self) -> None:
        """Release what `start` took."""
