"""What the conversation loop needs from an agent. Another framework is one more implementation of this."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from simhuman.pauses import Meaning, Pause, Question
from simhuman.spec.start import Start
from simhuman.transcript import Args, Request


@dataclass
class Step:
    """Where the agent came to rest: at `pauses`, or at the end of its turn.

    `text` is what it said on the way, and `question` is one that it asks by a tool's artifact or in that text.
    """

    pauses: list[Pause] = field(default_factory=list)
    text: str = ""
    question: Question | None = None
    last_node: str | None = None


class Session(Protocol):
    """One conversation with an agent. The methods that run it raise `Stopped` on a crash or at a limit."""

    @property
    def state(self) -> Any:
        """The agent's latest state."""

    def open(self, start: Start | None) -> Step | None:
        """Build the agent and load a saved start. Returns a step if that start leaves a turn to finish."""

    def send(self, text: str) -> Step:
        """Begin a turn."""

    def resume(self, values: Mapping[str, Any]) -> Step:
        """Answer pauses by their ids. With no values, run again without an answer."""

    def new_thread(self) -> None:
        """Leave this thread for an empty one, with the same agent and store."""

    def meaning(self, pause: Pause) -> Meaning:
        """What a pause asks for. An unknown one is a HarnessError."""

    def needs_approval(self, tool: str, args: Args | None) -> bool:
        """Whether the suite gates this call."""

    def check_yes(self, request: Request, edited: Args) -> None:
        """Raise if a yes must not be sent: it would have a real effect, or its edit would be ignored."""

    def is_runnable(self, tool: str, args: Args | None) -> bool:
        """Whether this call is valid, and its run would be seen."""
