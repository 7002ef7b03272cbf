"""One call of a chat model, in the same form whatever its framework and its provider."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from simhuman._util.json_schema import Schema
from simhuman.transcript import Args

Role = Literal["agent", "persona", "judge"]


@dataclass(frozen=True)
class ToolSpec:
    """A tool, or an output format, as the model is shown it."""

    name: str
    description: str
    parameters: Schema


@dataclass(frozen=True)
class ProposedCall:
    tool: str
    args: Args
    id: str | None


@dataclass(frozen=True)
class Message:
    """`role` is "human", "ai", "tool" or the like. `answers` has the ids of the calls whose results it carries."""

    role: str
    content: Any
    calls: Sequence[ProposedCall] = ()
    answers: Sequence[str | None] = ()
    is_error: bool = False


@dataclass(frozen=True)
class ModelRequest:
    role: Role
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output: ToolSpec | None = None
    """The format that the reply's text has to have, when it is to be JSON."""
    forced_tool: str | bool = False
    """The tool that has to be called, or True when any will do."""
    tools_forbidden: bool = False
    parallel: bool = True
    inside: Sequence[tuple[str, str | None]] = ()
    """The tool and id of each call that this happens in, as a subagent's do, the innermost first."""
    node: Hashable = None
    """Tells the node that makes this call from the agent's others."""


@dataclass(frozen=True)
class ModelReply:
    """`native` is the whole reply as JSON data, for the adapter to build it again. `origin` is where that was kept."""

    text: str = ""
    calls: Sequence[ProposedCall] = ()
    tokens: int = 0
    id: str | None = None
    native: Mapping[str, Any] | None = None
    origin: str = ""


def orphans_in(messages: Sequence[Message]) -> list[str]:
    """The tools of the calls in a prompt whose results do not follow them directly."""
    orphans: list[str] = []
    unanswered: dict[str | None, str] = {}
    for message in messages:
        for call_id in message.answers:
            unanswered.pop(call_id, None)
        if message.role != "tool":
            orphans += unanswered.values()
            unanswered = {call.id: call.tool for call in message.calls}
    return orphans + list(unanswered.values())
