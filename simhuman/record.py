"""All that was seen in a conversation, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, ClassVar, Literal

from simhuman.findings import Remark
from simhuman.transcript import Args, ConditionName, Event, Stop, StopReason, ToolCall, Transcript

Fate = Literal["stopped", "copied", "real"]
Declined = Literal["error", "tool", "gate inside", "batch", "time-out"]
"""How an approved call ended without a run: with an error for its result, in its tool (which may hold the gate), with
an error in a batch of a search, or after a search made another call time out."""
Limit = Literal["steps", "pauses", "calls", "seconds", "silence", "replies"]
_LIMIT_MESSAGES: dict[Limit, str] = {
    "steps": "The turn did not end within {} steps. If it needs more, raise Limits(steps=...).",
    "pauses": "The turn paused over {} times. If it needs to, raise Limits(pauses=...).",
    "calls": "The turn made over {} calls.",
    "seconds": "The turn was still going after {:g} s. If it is just slow, raise Limits(seconds=...).",
    "silence": (
        "The agent hung: it took no step and made no call for {:g} s. If it is just slow, raise Limits(silence=...)."
    ),
    "replies": "The model answered {} times without calling a tool, and the turn still went on.",
}


@dataclass(frozen=True)
class SharedFunction:
    """A function that the gated tool `gate` calls too. `reference` names it as `effect=` does."""

    name: str
    gate: str
    reference: str


@dataclass(frozen=True)
class SeenContact:
    """A try to change something outside the process, by a `node` or else by an unlisted `tool`.

    It came before the event at `position`. `identity` is the same whenever the same code does the same thing.
    """

    what: str
    position: int
    fate: Fate = "stopped"
    node: str | None = None
    tool: str | None = None
    site: str | None = None
    identity: str = ""
    allow_advice: str = ""
    inside: SharedFunction | None = None

    @property
    def subject(self) -> str:
        return subject_of(self.tool, self.node)


def subject_of(tool: str | None, node: str | None) -> str:
    """Who made a contact, to start a sentence with."""
    return f'"{tool}"' if tool else f'Node "{node}"' if node else "The agent"


@dataclass(frozen=True)
class ToolCode:
    """What a reading of a tool's code suggests that it may do. This only ever adds doubts."""

    gated: tuple[str, ...] = ()
    shared: tuple[SharedFunction, ...] = ()
    runs_an_agent: bool = False
    builds_an_agent: bool = False
    hands_over: bool = False
    changes_shared_state: bool = False


@dataclass(frozen=True)
class UnlistedRun:
    """What a tool that the suite lists nowhere did under the guard. `in_shared` was made in a shared function."""

    tool: str
    code: ToolCode = ToolCode()
    stopped_at: SeenContact | None = None
    in_shared: SeenContact | None = None
    error: str | None = None
    is_stubbed: bool = False
    ran_an_agent: bool = False
    entered: tuple[SharedFunction, ...] = ()
    gates_run: tuple[str, ...] = ()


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
    contacts: list[SeenContact] = field(default_factory=list)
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
    def node_contacts(self) -> list[SeenContact]:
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


@dataclass(frozen=True)
class _Explained:
    message: str
    reason: ClassVar[StopReason]

    @property
    def stop(self) -> Stop:
        return Stop(reason=self.reason, message=self.message)


class HarnessFault(_Explained):
    """The harness, the simulator or the set-up failed."""

    reason = "error"


class UnknownPause(HarnessFault):
    """No dialect knows the pause that the agent came to."""


@dataclass(frozen=True)
class MisfitPlaceholder(HarnessFault):
    """The agent could not use the made-up result of one of these stubbed `tools`."""

    tools: tuple[str, ...]


class RefusedAnswer(HarnessFault):
    """The schema of a pause refused the answer that it was sent."""


@dataclass(frozen=True)
class MissingInput(HarnessFault):
    """The agent looked for a `key` that the default input does not have."""

    key: str


@dataclass(frozen=True)
class _Doubted:
    why: Remark
    reason: ClassVar[StopReason]

    @property
    def message(self) -> str:
        return str(self.why)

    @property
    def stop(self) -> Stop:
        return Stop(reason=self.reason, message=self.message)


class Unobservable(_Doubted):
    """To go on would have had a real effect, or one that could not be seen."""

    reason = "unobservable"


class DeadEnd(_Doubted):
    """The stand-ins of a search found no way on."""

    reason = "dead-end"


class Blocked(DeadEnd):
    """The guard stopped a contact with the outside."""


@dataclass(frozen=True)
class NewPause(DeadEnd):
    """An agent that is being learned came to a pause that has not been studied yet."""

    pause: Any


class StoppedAtEffect(DeadEnd):
    """A gated node made its first contact with the outside. That is its run, and no stub says how it would go on."""


@dataclass(frozen=True)
class CutByCondition(DeadEnd):
    """A condition that the search brought in ended the conversation, through no fault of the agent's."""

    condition: ConditionName


@dataclass(frozen=True)
class OverLimit:
    limit: Limit
    value: float

    @property
    def stop(self) -> Stop:
        reason: StopReason = "timeout" if self.limit in ("seconds", "silence") else "runaway"
        return Stop(reason=reason, message=_LIMIT_MESSAGES[self.limit].format(self.value))


@dataclass(frozen=True)
class Crash:
    """The agent raised. `site` is the last line of its own code, and `key` is what a KeyError did not find.

    It `is_meant` if it came from a `raise` or an `assert`.
    """

    error_type: str
    summary: str
    site: str | None
    traceback: str
    key: object = None
    is_meant: bool = False

    @property
    def stop(self) -> Stop:
        message = f"The agent raised {self.summary}" + (f" at {self.site}" if self.site else "")
        return Stop(reason="crash", message=message, traceback=self.traceback)


Ending = HarnessFault | Unobservable | DeadEnd | OverLimit | Crash
CANCELLED = HarnessFault("The run was stopped.")


class Stopped(BaseException):
    """Ends a conversation. It is no Exception, so that the agent's own handlers and retries let it through."""

    def __init__(self, ending: Ending) -> None:
        super().__init__(ending.stop.message)
        self.ending = ending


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
