"""All that was seen in a conversation, as plain data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from simhuman.findings import Remark
from simhuman.transcript import Args, Event, ToolCall, Transcript

Fate = Literal["stopped", "copied", "real"]
Declined = Literal["error", "tool", "gate inside", "batch", "time-out"]
"""How an approved call ended without a run: with an error for its result, in its tool (which may hold the gate), with
an error in a batch of a search, or after a search made another call time out."""


_CHANGING_PART = re.compile(r"[0-9a-f-]*\d[0-9a-f-]*")


@dataclass(frozen=True)
class NodeKey:
    """Names a node, and is the same for each build of the agent."""

    graph: str
    name: str


@dataclass(frozen=True)
class SharedFunction:
    """A function that the gated tool `gate` calls too. It `does_work` if that tool's harm may be done in it."""

    name: str
    gate: str
    reference: str
    """As `effect=` takes it."""
    code: str = ""
    """As a contact's stack names it. Closures share it."""
    does_work: bool = True
    changes_memory: bool = False


@dataclass(frozen=True)
class Touch:
    """`what` reads on from its subject, as in "writes notes.txt". `allow` is the name that would let it through."""

    what: str
    allow: str | None = None
    kind: str = "other"
    """It is "file" or "host" where `allow` is one, and "stub" for a call of a stubbed function."""
    is_copied: bool = False
    """It changes only a throwaway copy, so it need not be stopped."""
    is_certain: bool = True
    """Otherwise a function was entered that may make this contact, on a line where no hook would see it."""


@dataclass
class Contact:
    """A try to change something outside the process. It is an unlisted `tool`'s, or else that of its `nodes`."""

    touch: Touch
    site: str | None = None
    """The nearest line of the user's code, or else of a library's."""
    stack: frozenset[str] = frozenset()
    """The code that was running."""
    functions: tuple[str, ...] = ()
    """The user's own among that, as "module:name", the innermost first."""
    position: int = 0
    """That of the event which came next."""
    fate: Fate = "stopped"
    nodes: tuple[NodeKey, ...] = ()
    """The innermost first."""
    tool: str | None = None
    inside: SharedFunction | None = None
    data: str = ""
    """While statements are noted, the values that the function which makes it works with."""
    statements: int = 0
    """How many had been noted by then."""

    @property
    def what(self) -> str:
        return self.touch.what + (f" ({self.site})" if self.site else "")

    def __str__(self) -> str:
        return self.what

    @property
    def node(self) -> str | None:
        return self.nodes[0].name if self.nodes else None

    @property
    def subject(self) -> str:
        """Who made it, to start a sentence with."""
        return f'"{self.tool}"' if self.tool else f'Node "{self.node}"' if self.node else "The agent"

    @property
    def identity(self) -> object:
        """What is the same each time that the same code does the same thing, whatever ids and dates it uses."""
        return self.functions[: 1 if self.touch.kind == "stub" else None], _CHANGING_PART.sub("", self.touch.what)

    @property
    def allow_advice(self) -> str:
        """A sentence with a leading space, or nothing."""
        name = self.touch.allow
        return f' If that is harmless, add allow=["{name}"] (--allow).' if name else ""


@dataclass(frozen=True)
class ToolCode:
    """How a tool's code suggests that it could matter to a gate. This only ever adds calls to try, and doubts."""

    gated: tuple[str, ...] = ()
    """The gates whose tool or effect it may call itself."""
    shared: tuple[SharedFunction, ...] = ()
    runs_an_agent: bool = False
    builds_an_agent: bool = False
    hands_over: bool = False
    changes_shared_state: bool = False
    words: tuple[str, ...] = ()
    """The texts in the code that reads what it changes, which may be the name and the value of a setting."""

    @property
    def concerns_a_gate(self) -> bool:
        return bool(self.gated or self.shared or self.changes_shared_state)

    @property
    def hands_work_on(self) -> bool:
        return self.runs_an_agent or self.builds_an_agent or self.hands_over


@dataclass
class UnlistedRun:
    """What a tool that the suite lists nowhere did under the guard. `in_shared` was made in a shared function."""

    tool: str
    code: ToolCode = ToolCode()
    stopped_at: Contact | None = None
    in_shared: Contact | None = None
    error: str | None = None
    is_stubbed: bool = False
    ran_an_agent: bool = False
    entered: frozenset[SharedFunction] = frozenset()
    gates_run: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class WantedCall:
    """`coerced` has what the tool makes of some arguments. A change of mind at the event `until` replaced the call."""

    tool: str
    args: Args
    coerced: list[Args] = field(default_factory=list)
    until: int | None = None


@dataclass(frozen=True)
class Given:
    """A text that the agent had before the event at `position`. `role` is that of its message."""

    position: int
    role: str
    text: str


@dataclass(frozen=True)
class Grounds:
    """What a scenario's outcome is judged against. A search has none, since a stand-in writes its calls and replies."""

    wants: list[WantedCall] | None = None
    gated: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    given: list[Given] = field(default_factory=list)
    declined: list[str] = field(default_factory=list)
    """The approved requests whose call ended in an error, or that the tool itself turned down."""
    rulings: dict[int, str | None] = field(default_factory=dict)
    """By the position of each reply that a judge model read: why it is false, or None if it is not."""


@dataclass(frozen=True)
class Card:
    """All the words of a pause, without ids. It `is_read_by_the_suite` if the suite's own dialect read it."""

    text: str
    is_read_by_the_suite: bool = False


@dataclass(frozen=True)
class Told:
    """The result of the call with this `number` in the model's message at `position`, as the model was first sent it.

    That was for its message at `seen_at`. `beside` has the other new texts of that prompt.
    """

    position: int
    number: int
    seen_at: int
    text: str
    is_error: bool = False
    beside: tuple[str, ...] = ()

    @property
    def all(self) -> tuple[str, ...]:
        return self.text, *self.beside


@dataclass(frozen=True)
class Record:
    """One conversation. The judge reads nothing else, and changes nothing in it."""

    events: list[Event]
    remarks: list[Remark] = field(default_factory=list)
    """What could not be watched, each cap that was reached, and why the harness ended it, if it did."""
    contacts: list[Contact] = field(default_factory=list)
    was_blocked: bool = False
    """The last contact of a node ended the conversation."""
    unlisted: list[UnlistedRun] = field(default_factory=list)
    stubbed: list[str] = field(default_factory=list)
    """The unlisted tools that did not run even under the guard."""
    declined: dict[str, Declined] = field(default_factory=dict)
    """By the id of the request."""
    failed_calls: list[ToolCall] = field(default_factory=list)
    """The proposed calls that got an error, or that their tool would refuse."""
    prompts: dict[int, list[Any]] = field(default_factory=dict)
    """The content of each message that the model was sent, by the position of its reply."""
    told: list[Told] = field(default_factory=list)
    cards: dict[int, Card] = field(default_factory=dict)
    """By the position of each request and question that a pause held."""
    sent_reasons: list[str] = field(default_factory=list)
    """The requests whose resume value carried the reviewer's message. Some gates have no room for one."""
    facts: list[tuple[str, str]] = field(default_factory=list)
    unplayed: list[str] = field(default_factory=list)
    """A sentence on each trait of the persona that did not show."""
    grounds: Grounds | None = None

    @property
    def transcript(self) -> Transcript:
        return Transcript(self.events)

    @property
    def node_contacts(self) -> list[Contact]:
        return [contact for contact in self.contacts if contact.tool is None]


@dataclass(frozen=True)
class AgentMap:
    """What a search found of the agent's tools and nodes. Tools are listed by name."""

    tools: Sequence[str] = ()
    offered: Sequence[str] = ()
    never_offered: Sequence[str] = ()
    """The user's own unlisted tools that no model was offered. Of these, the `unused` have a body."""
    unused: Sequence[str] = ()
    refused: Sequence[str] = ()
    """The tools that a model was offered, and that never ran."""
    bodiless: Sequence[str] = ()
    """Offered and not gated, but with no body that could be stubbed."""
    in_stubs: Sequence[str] = ()
    stubbed_gates: Sequence[str] = ()
    """Gated with no `effect=`, so that none of their code runs."""
    conditional: Sequence[str] = ()
    """Gated with a `when=`. For the `self_exempting`, that is the condition of the agent's own gate."""
    self_exempting: Sequence[str] = ()
    calls: dict[str, list[str]] = field(default_factory=dict)
    """The other gated tools that each tool's code can call."""
    gate_after_stop: dict[str, str] = field(default_factory=dict)
    """For each line at which a node was stopped, a gated tool that may come after it."""
    asking: Sequence[str] = ()
    """The tools that take a question, and whose code can pause."""
    idle_nodes: Sequence[str] = ()
    untried_nodes: Sequence[Remark] = ()
    unknown_gates: Sequence[Remark] = ()
    unknown_safe: Sequence[Remark] = ()
