"""What an exported thread shows of a conversation, whatever its framework."""

from dataclasses import dataclass, field
from typing import Any

from simhuman.human.policy import Ruling
from simhuman.transcript import Args


@dataclass
class PastMessage:
    """A message of the user's. It `is_answer` if the reply before it asked something."""

    text: str
    is_answer: bool = False


@dataclass
class PastQuestion:
    """A pause that asked something. `answer` is None where it is not shown, and `doubt` says what is unsure."""

    text: str
    node: str
    options: list[str]
    answer: Any = None
    tool: str | None = None
    doubt: str | None = None


@dataclass
class PastCall:
    """A call of a tool. `was_reviewed` and `ruling` are None where the export does not tell.

    `result` is None unless the tool seems to have run, and a pair for a result with an artifact.
    A call that `is_inside` a subagent or a node is in no message, and shows only in a pause or in what was passed on.
    """

    tool: str
    args: Args
    result: Any = None
    was_reviewed: bool | None = None
    ruling: Ruling | None = None
    doubt: str | None = None
    is_error: bool = False
    is_waiting: bool = False
    is_inside: bool = False


@dataclass
class PastPause:
    """A pause in the agent's own format. `tools` are the calls that it seems to show, and `text` is all of it."""

    node: str
    text: str
    tools: list[str]


@dataclass
class PastThread:
    """`graph` is the agent's name on its server. `gaps` say what the export does not show.

    It `shows_pauses` if it is a whole history.
    """

    graph: str | None
    events: list[PastMessage | PastQuestion | PastCall | PastPause] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    ends_on_a_question: bool = False
    shows_pauses: bool = False
