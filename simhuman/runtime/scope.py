"""All that the patches keep of one conversation, in parts."""

import copy
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, Literal
from weakref import WeakSet

from simhuman.endings import Ending, Stopped
from simhuman.errors import HarnessError, UsageError, describe
from simhuman.findings import Remark
from simhuman.inspection.inventory import GateFinder, Inventory, KnownTools
from simhuman.pauses import Origin
from simhuman.protocol.adapter import Node, Tool
from simhuman.protocol.model import Message, ModelReply, ModelRequest
from simhuman.record import Card, Contact, NodeKey, SharedFunction, ToolCode, UnlistedRun
from simhuman.runtime.guard.contacts import Allowed
from simhuman.runtime.guard.copies import Copies
from simhuman.runtime.guard.hooks import Guard
from simhuman.runtime.ledger import Ledger
from simhuman.spec.script import Failure
from simhuman.spec.target import OutsideMode, Target
from simhuman.spec.world import NO_WORLD, lack_of_world, takes_world
from simhuman.transcript import CaughtPause, Event, ModelOutput, Run, ToolCall

Order = Literal["first first", "last first", "any"]
"""Which of a node's parallel jobs comes to its pause first, once that node is resumed."""


@dataclass
class Statement:
    """A statement of the agent's own code, which began before the event at `position`."""

    text: str
    code: CodeType
    node: str | None
    is_first: bool
    position: int = 0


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


@dataclass
class Remarks:
    """What the patches see besides the transcript. It goes into the `Record` once the conversation has ended."""

    said: dict[Remark, None] = field(default_factory=dict)
    unwatched: set[str] = field(default_factory=set)
    """The gated tools whose runs may go unseen."""
    stubbed: set[str] = field(default_factory=set)
    """The unlisted tools that did not run even under the guard."""
    guarded: list[UnlistedRun] = field(default_factory=list)
    contacts: list[Contact] = field(default_factory=list)
    """Those of nodes."""
    tool_contacts: list[Contact] = field(default_factory=list)
    hosts: dict[str, list[str]] = field(default_factory=dict)
    """Those that each safe or live tool reached."""
    has_real_effect: bool = False
    """Something ran that may have changed the outside."""
    last_allowed_contact: int = -1
    """The position of the event before which a node last made a contact that `allow` lets through."""
    visits: Visits = field(default_factory=Visits)
    statements: list[Statement] = field(default_factory=list)
    output: str = ""
    """The end of what the agent printed and logged."""
    is_a_repeat: bool = False
    """It was played already in another order, so what it prints is kept and not shown once more."""
    sent_reasons: set[str] = field(default_factory=set)
    """The requests whose resume value carried the reviewer's message. Some gates have no room for one."""
    cards: list[tuple[Event, Card]] = field(default_factory=list)
    """Each request and question of a pause, with what that pause showed."""
    sent_answers: dict[int, Any] = field(default_factory=dict)
    """The value that a dialect made of each answer, by the `id()` of its event."""

    def add(self, other: "Remarks") -> None:
        """Take in what another conversation saw."""
        self.stubbed |= other.stubbed
        self.guarded += other.guarded
        self.contacts += other.contacts
        self.tool_contacts += other.tool_contacts
        for tool, hosts in other.hosts.items():
            self.hosts[tool] = sorted({*self.hosts.get(tool, ()), *hosts})
        self.visits.add(other.visits)

    def saw(self, contact: Contact) -> None:
        """A loop may make the same contact many times."""
        known = self.tool_contacts if contact.tool else self.contacts
        if not any((other.position, other.identity) == (contact.position, contact.identity) for other in known):
            known.append(contact)

    def saw_host(self, tool: str, host: str) -> None:
        """A connection shows the number of a host whose name was just looked up."""
        known = self.hosts.setdefault(tool, [])
        name, _, port = host.rpartition(":")
        is_number = not name.strip("[]0123456789.") or ":" in name
        if host not in known and not (is_number and any(other.endswith(f":{port}") for other in known)):
            known.append(host)

    def say(self, remark: Remark) -> None:
        self.said[remark] = None


@dataclass(eq=False)
class Lifetime:
    """Whether a conversation still goes on, and why not. `late_calls` is shared by all of an agent's."""

    cancelled: threading.Event
    late_calls: list[Remark]
    status: Literal["live", "ended", "abandoned"] = "live"
    ending: Ending | None = None
    must_rerun_alone: bool = False
    """A call could not be attributed while other conversations were live."""
    work: dict[Any, Sequence[Any]] = field(default_factory=dict)
    """The threads, jobs and tasks that the agent started and that may still run, with their code and arguments."""
    pools: WeakSet[Any] = field(default_factory=WeakSet)
    """Those that were given a job."""
    ran_in_parallel: bool = False
    """It started a thread, or gave one pool several jobs, so it may go another way next time."""
    last_sign: float = field(default_factory=time.monotonic)

    def abort(self, ending: Ending) -> Stopped:
        """Note why the conversation ends, in case the agent swallows the exception that this returns."""
        self.ending = self.ending or ending
        return Stopped(self.ending)

    def end(self) -> None:
        if self.status == "live":
            self.status = "ended"

    def note_progress(self) -> None:
        """Note a sign that the agent has not hung."""
        self.last_sign = time.monotonic()


@dataclass
class Models:
    """A conversation's model calls. With a `stand_in`, no real model is called."""

    stand_in: Callable[[ModelRequest], ModelReply] | None = None
    recorded: Callable[[ModelRequest], ModelReply | None] | None = None
    """Answers the calls that it can. The others go to the real model."""
    listeners: Sequence[Callable[[ModelRequest, ModelReply | Exception], None]] = ()
    allow_call: Callable[[], bool] | None = None
    is_recorded: bool = False
    as_version_1: bool = False
    """A version 1 recording is played back, so the user has to behave as when it was made."""
    tokens: Counter[str] = field(default_factory=Counter)
    calls: Counter[str] = field(default_factory=Counter)
    failures: list[Exception] = field(default_factory=list)
    written_at: dict[str, int] = field(default_factory=dict)
    """The ledger's activity count when each reply was written, by the reply's id."""
    prompts: list[tuple[ModelOutput, Sequence[Message]]] = field(default_factory=list)
    """What the agent's model was sent, with the event of each call."""
    tool_of_call: dict[str | None, str] = field(default_factory=dict)
    """By the id of each call that was proposed."""
    texts: dict[str | None, list[str]] = field(default_factory=dict)
    """What the model has written, by the run of its node."""
    callers: list[str | None] = field(default_factory=list)
    """The node that sent each of those prompts."""


@dataclass
class Tools:
    """The agent's tools in one conversation. The first two fields are shared by all of the agent's."""

    known: KnownTools
    effects: dict[str, FunctionType]
    inventory: Inventory = field(default_factory=Inventory)
    found_by_name: set[str] = field(default_factory=set)
    """Gated tools that are watched, though no walk from the agent reaches them."""
    overrides: dict[FunctionType, FunctionType] = field(default_factory=dict)
    """The effect that each method of a subclass replaces."""
    exempt: list[ToolCall] = field(default_factory=list)
    """The calls that the `when` of the agent's own gate has let through."""
    begun: dict[tuple[str, str, str | None], Run] = field(default_factory=dict)
    """The first run of each tool with the same arguments, in each run of a node."""

    @property
    def names(self) -> set[str]:
        return self.known.names


@dataclass
class Stubs:
    """What stubbed tools and functions give the agent."""

    functions: dict[FunctionType, Any]
    """What each function that `stubs=` names returns."""
    placeholders: dict[str, Tool] = field(default_factory=dict)
    """The body of each stubbed tool or effect that gave the agent a placeholder, by the tool's name."""
    other_results: Mapping[str, Any] = field(default_factory=dict)
    """What some of those return in its place, when a conversation that crashed is held again."""
    failure: Failure | None = None
    """The run that is still to time out in this turn."""
    has_timed_out: bool = False


@dataclass
class Nodes:
    """The nodes that a conversation has come to know."""

    by_runner: dict[int, tuple[NodeKey, Node]] = field(default_factory=dict)
    """By the id of what runs each."""
    graphs: dict[int, Any] = field(default_factory=dict)
    """Those whose nodes are known, by their id."""
    on_agent: Callable[[Any], None] | None = None
    """Hears of each agent that is about to run, where an application runs them."""

    def forget(self) -> None:
        """The agent is built again."""
        self.by_runner.clear()
        self.graphs.clear()


@dataclass
class Pauses:
    """Where a conversation's pauses came from. The dicts are by the pause's id, unless they say otherwise."""

    origins: dict[str, Origin] = field(default_factory=dict)
    calls: dict[str, ToolCall] = field(default_factory=dict)
    """The innermost tool call that each came out of."""
    attributed: set[str] = field(default_factory=set)
    """The ids of those whose call, or lack of one, was seen as they were raised."""
    tools: set[str] = field(default_factory=set)
    """The tools that a pause was raised in, even one that never reached the human."""
    tasks: set[str | None] = field(default_factory=set)
    """The runs of nodes that have ended in a pause."""
    caught: list[tuple[Collection[str], CaughtPause]] = field(default_factory=list)
    """Those that were caught since the agent last came to rest, with their ids."""
    shown: dict[tuple[str | None, int], Any] = field(default_factory=dict)
    """What each showed, by the run of its node and its number there."""
    order: Order = "any"
    shares_answers: bool = False
    """Several parallel jobs of one node came to a pause."""
    resumed_at: str | None = None
    """The line at which an application last ran its agent."""
    values: dict[str, Any] = field(default_factory=dict)
    """The value of each since then."""


@dataclass(eq=False)
class Scope:
    """The parts of one conversation. A function that needs only one or two of them takes those."""

    target: Target
    life: Lifetime
    models: Models
    tools: Tools
    stubs: Stubs
    allowed: Allowed
    outside: OutsideMode
    fuzzing: bool
    copies: Copies
    world: Any = NO_WORLD
    cleanup: ExitStack = field(default_factory=ExitStack)
    ledger: Ledger = field(default_factory=Ledger)
    remarks: Remarks = field(default_factory=Remarks)
    nodes: Nodes = field(default_factory=Nodes)
    pauses: Pauses = field(default_factory=Pauses)

    def guard(self, on_contact: Callable[[Contact], None]) -> Guard:
        return Guard(on_contact, self.allowed.watched(self._on_allowed_contact), self.copies)

    def _on_allowed_contact(self) -> None:
        self.remarks.last_allowed_contact = len(self.ledger.transcript.events)
        self.remarks.has_real_effect |= bool(self.allowed.names)

    def input_for(self, text: str, default: Callable[[str], Any]) -> Any:
        """What the agent is given for a user's message."""
        try:
            return (self.target.input or default)(text)
        except UsageError:
            raise
        except Exception as error:
            raise HarnessError(f"input= raised {describe(error)}. It gets the user's message as text.") from error

    def new_context(self) -> Any:
        """The agent's runtime context: a copy of the suite's, or what a function of the world returns."""
        given = self.target.context
        if not (isinstance(given, FunctionType) and takes_world(given)):
            return copy.copy(given)
        if self.world is NO_WORLD:
            raise UsageError(lack_of_world("context="))
        try:
            return given(world=self.world)
        except Exception as error:
            raise HarnessError(f"context= raised {describe(error)}. It gets the world.") from error

    @property
    def gate_finder(self) -> GateFinder:
        return GateFinder(self.tools.inventory, self.target.gates, self.tools.effects)

    def risks_of(self, tool: Tool) -> ToolCode:
        return self.tools.known.risks_of(tool, self.gate_finder)

    @property
    def working_helpers(self) -> dict[str, SharedFunction]:
        return self.tools.known.working_helpers(self.gate_finder)
