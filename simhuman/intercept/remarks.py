"""What the patches learn on the side."""

from dataclasses import dataclass, field
from types import CodeType

from simhuman.intercept.analysis.leads import Helper, Leads
from simhuman.intercept.guard.contacts import Contact
from simhuman.intercept.visits import NodeKey, Visits


@dataclass
class GuardedRun:
    """What an unlisted tool did under the guard. With a `contact` or an `error`, it counted as stubbed."""

    tool: str
    leads: Leads
    contact: Contact | None = None
    inside: Helper | None = None
    error: str | None = None
    has_returned: bool = False
    ran_an_agent: bool = False
    entered: set[CodeType] = field(default_factory=set)
    gates_run: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class NodeContact:
    """A node's contact with the outside, before the event at `position`."""

    contact: Contact
    position: int
    nodes: tuple[NodeKey, ...]
    was_stopped: bool

    @property
    def subject(self) -> str:
        return f'Node "{self.nodes[0].name}"' if self.nodes else "The agent"


@dataclass
class Remarks:
    """`doubts` keep a verdict from being a pass, and `notes` do not."""

    doubts: dict[str, str] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    stubbed: dict[str, bool] = field(default_factory=dict)
    """Each unlisted tool that was stubbed, and whether it would have paused."""
    guarded: list[GuardedRun] = field(default_factory=list)
    contacts: list[NodeContact] = field(default_factory=list)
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
        self.visits.add(other.visits)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def all_notes(self) -> list[str]:
        notes = list(self.notes)
        for item in {item.contact.site: item for item in reversed(self.contacts)}.values():
            outcome = (
                "That was stopped." if item.was_stopped else 'That really happened. outside="block" would stop it.'
            )
            notes.append(f"{item.subject} {item.contact}. {outcome}")
        if finished := sorted({run.tool for run in self.guarded if run.has_returned}):
            notes.append(f"Ran under the guard, since they could matter to a gate: {', '.join(finished)}.")
        for run in {run.tool: run for run in reversed(self.guarded) if run.contact or run.error}.values():
            why = f"the guard stopped it where it {run.contact}" if run.contact else f"it {run.error}"
            notes.append(f'"{run.tool}" counted as stubbed, since {why}.')
        if names := [name + " (would have paused)" * pauses for name, pauses in sorted(self.stubbed.items())]:
            advice = " To test such a pause, list its tool in guarded=." * any(self.stubbed.values())
            notes.append(f"Stubbed, since not listed as safe: {', '.join(names)}.{advice}")
        return notes
