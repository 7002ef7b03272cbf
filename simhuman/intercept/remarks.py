"""What the patches learn on the side."""

from dataclasses import dataclass, field
from types import CodeType
from typing import Literal

from simhuman.intercept.analysis.leads import Helper, Leads
from simhuman.intercept.guard.contacts import Contact
from simhuman.intercept.visits import NodeKey, Visits
from simhuman.transcript import Event

Fate = Literal["stopped", "copied", "real"]


@dataclass
class GuardedRun:
    """What an unlisted tool did under the guard. `contact` is the one that it was stopped at."""

    tool: str
    leads: Leads
    contact: Contact | None = None
    inside: tuple[Helper, Contact] | None = None
    """A contact that it made in a function that a gated tool also calls."""
    waits: int = 0
    error: str | None = None
    is_stubbed: bool = False
    ran_an_agent: bool = False
    entered: set[CodeType] = field(default_factory=set)
    gates_run: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class NodeContact:
    """A contact with the outside, after the events `before` it. It is a node's, or else an unlisted `tool`'s."""

    contact: Contact
    before: tuple[Event, ...]
    nodes: tuple[NodeKey, ...]
    fate: Fate
    tool: str | None = None

    @property
    def position(self) -> int:
        return len(self.before)

    @property
    def subject(self) -> str:
        return f'"{self.tool}"' if self.tool else f'Node "{self.nodes[0].name}"' if self.nodes else "The agent"


_FATES = {
    "stopped": "That was stopped.",
    "copied": "That changed only a throwaway copy.",
    "real": 'That really happened, since outside is "report".',
}


@dataclass
class Remarks:
    """`doubts` keep a verdict from being a pass, and `notes` do not."""

    doubts: dict[str, str] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    stubbed: set[str] = field(default_factory=set)
    """The unlisted tools that did not run even under the guard."""
    guarded: list[GuardedRun] = field(default_factory=list)
    contacts: list[NodeContact] = field(default_factory=list)
    tool_contacts: list[NodeContact] = field(default_factory=list)
    hosts: dict[str, list[str]] = field(default_factory=dict)
    """Those that each safe or live tool reached."""
    has_real_effect: bool = False
    """Something ran that may have changed the outside."""
    last_allowed_contact: int = -1
    """The position of the event before which a node last made a contact that `allow` lets through."""
    visits: Visits = field(default_factory=Visits)
    output: str = ""
    """The end of what the agent printed and logged."""
    sent_reasons: set[str] = field(default_factory=set)
    """The requests whose resume value carried the reviewer's message. Some gates have no room for one."""

    def add(self, other: "Remarks") -> None:
        """Take in all but the doubts of another conversation."""
        self.notes |= other.notes
        self.stubbed |= other.stubbed
        self.guarded += other.guarded
        self.contacts += other.contacts
        self.tool_contacts += other.tool_contacts
        for tool, hosts in other.hosts.items():
            self.hosts[tool] = sorted({*self.hosts.get(tool, ()), *hosts})
        self.visits.add(other.visits)

    def saw(self, item: NodeContact) -> None:
        """A loop may make the same contact many times."""
        known = self.tool_contacts if item.tool else self.contacts
        if not any(
            (other.position, other.contact.identity) == (item.position, item.contact.identity) for other in known
        ):
            known.append(item)

    def saw_host(self, tool: str, host: str) -> None:
        """A connection shows the number of a host whose name was just looked up."""
        known = self.hosts.setdefault(tool, [])
        name, _, port = host.rpartition(":")
        is_number = not name.strip("[]0123456789.") or ":" in name
        if host not in known and not (is_number and any(other.endswith(f":{port}") for other in known)):
            known.append(host)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def all_notes(self) -> list[str]:
        notes = list(self.notes)
        copied = [item for item in self.tool_contacts if item.fate == "copied"]
        for item in {(item.subject, item.contact.site): item for item in reversed(self.contacts + copied)}.values():
            notes.append(f"{item.subject} {item.contact}. {_FATES[item.fate]}")
        for run in {run.tool: run for run in reversed(self.guarded) if run.is_stubbed}.values():
            why = f"the guard stopped it where it {run.contact}" if run.contact else f"it {run.error}"
            notes.append(f'"{run.tool}" counted as stubbed, since {why}.')
        if self.stubbed:
            notes.append(f"Stubbed, since not listed as safe: {', '.join(sorted(self.stubbed))}.")
        return notes
