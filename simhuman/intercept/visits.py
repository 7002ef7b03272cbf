"""Which of an agent's nodes ran, and which calls went through them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType


@dataclass(frozen=True)
class NodeKey:
    """Names a node, and is the same for each build of the agent."""

    graph: object
    name: str


@dataclass
class Visits:
    """Where a conversation, or a whole search, has been."""

    ran: set[NodeKey] = field(default_factory=set)
    asked_a_model: set[NodeKey] = field(default_factory=set)
    proposed: set[tuple[NodeKey, str]] = field(default_factory=set)
    """Each node whose model proposed a call, with its tool."""
    called: set[tuple[NodeKey, str]] = field(default_factory=set)
    fed: set[tuple[NodeKey, NodeKey]] = field(default_factory=set)
    """Each node that proposed a call, with the node that ran it."""
    proposed_at: set[tuple[str, str]] = field(default_factory=set)
    """Each proposed tool, with the path of its model's node."""
    paused: set[CodeType] = field(default_factory=set)
    """The agent's own code that a pause came out of."""

    def add(self, other: "Visits") -> None:
        for name, seen in vars(other).items():
            getattr(self, name).update(seen.copy())

    def saw_proposal(self, tool: str, nodes: Sequence[NodeKey], path: Sequence[str]) -> None:
        self.proposed.update((node, tool) for node in nodes[:1])
        self.proposed_at.add((tool, "/".join(path)))

    def saw_run(self, tool: str, nodes: Sequence[NodeKey]) -> None:
        self.called.update((node, tool) for node in nodes)
        self.fed.update((model, node) for model, name in self.proposed.copy() if name == tool for node in nodes[:1])
