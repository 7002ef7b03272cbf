"""One conversation as the patches see it, and how they find the one that some code belongs to."""

import copy
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from simhuman.errors import HarnessError, UsageError, describe
from simhuman.findings import Remark, remark
from simhuman.inspection.inventory import GateFinder, GateRisks, Helper, Inventory, KnownTools
from simhuman.pauses import Origin
from simhuman.protocol.adapter import Node, Tool
from simhuman.protocol.model import Message, ModelReply, ModelRequest, Role
from simhuman.record import Card, Ending, Fate, NodeKey, Stopped, Unobservable, Visits, subject_of
from simhuman.runtime.arguments import Received
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import Allowed, Contact
from simhuman.runtime.guard.copies import Copies
from simhuman.runtime.guard.hooks import Guard
from simhuman.runtime.ledger import Ledger
from simhuman.spec.script import Failure
from simhuman.spec.target import NO_WORLD, OutsideMode, Target, lack_of_world, takes_world
from simhuman.transcript import Args, CaughtPause, Event, ModelOutput, Run, ToolCall

Order = Literal["first first", "last first", "any"]
"""Which of a node's parallel jobs comes to its pause first, once that node is resumed."""


@dataclass
class GuardedRun:
    """What an unlisted tool did under the guard. `contact` is the one that it was stopped at."""

    tool: str
    risks: GateRisks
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
    data: str = ""
    """While statements are noted, the values that the function which makes it works with."""
    statements: int = 0
    """How many had been noted by then."""

    @property
    def position(self) -> int:
        return len(self.before)

    @property
    def node(self) -> str | None:
        return self.nodes[0].name if self.nodes else None

    @property
    def subject(self) -> str:
        return subject_of(self.tool, self.node)


class Statement(NamedTuple):
    """A statement of the agent's own code, which began before the event at `position`."""

    text: str
    code: CodeType
    node: str | None
    position: int
    is_first: bool


@dataclass
class Remarks:
    """What the patches see besides the transcript. It goes into the `Record` once the conversation has ended."""

    said: dict[Remark, None] = field(default_factory=dict)
    unwatched: set[str] = field(default_factory=set)
    """The gated tools whose runs may go unseen."""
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
    """The agent's tools in one conversation. The first three fields are shared by all of the agent's."""

    known: KnownTools
    effects: dict[str, FunctionType]
    stubbed_functions: dict[FunctionType, Any] = field(default_factory=dict)
    """What each function that `stubs=` names returns."""
    inventory: Inventory = field(default_factory=Inventory)
    found_by_name: set[str] = field(default_factory=set)
    """Gated tools that are watched, though no walk from the agent reaches them."""
    paused_in: dict[str, ToolCall] = field(default_factory=dict)
    """The innermost tool call that each pause came out of, by the pause's id."""
    attributed: set[str] = field(default_factory=set)
    """The ids of the pauses whose call, or lack of one, was seen as they were raised."""
    have_paused: set[str] = field(default_factory=set)
    """The tools that a pause was raised in, even one that never reached the human."""
    paused_tasks: set[str | None] = field(default_factory=set)
    """The runs of nodes that have ended in a pause."""
    order: Order = "any"
    shares_answers: bool = False
    """Several parallel jobs of one node came to a pause."""
    overrides: dict[FunctionType, FunctionType] = field(default_factory=dict)
    """The effect that each method of a subclass replaces."""
    origins: dict[str, Origin] = field(default_factory=dict)
    """By the pause's id."""
    caught: list[tuple[Collection[str], CaughtPause]] = field(default_factory=list)
    """The pauses that were caught since the agent last came to rest, with their ids."""
    nodes: dict[int, tuple[NodeKey, Node]] = field(default_factory=dict)
    """By the id of what runs each."""
    graphs: dict[int, Any] = field(default_factory=dict)
    """Those whose nodes are known, by their id."""
    placeholders: dict[str, Tool] = field(default_factory=dict)
    """The body of each stubbed tool or effect that gave the agent a placeholder, by the tool's name."""
    other_results: Mapping[str, Any] = field(default_factory=dict)
    """What some of those return in its place, when a conversation that crashed is held again."""
    failure: Failure | None = None
    """The run that is still to time out in this turn."""
    has_timed_out: bool = False
    shown: dict[tuple[str | None, int], Any] = field(default_factory=dict)
    """What each pause showed, by the run of its node and its number there."""
    exempt: list[ToolCall] = field(default_factory=list)
    """The calls that the `when` of the agent's own gate has let through."""
    begun: dict[tuple[str, str, str | None], Run] = field(default_factory=dict)
    """The first run of each tool with the same arguments, in each run of a node."""
    on_agent: Callable[[Any], None] | None = None
    """Hears of each agent that is about to run, where an application runs them."""
    resumed_at: str | None = None
    """The line at which the application last did."""
    paused_with: dict[str, Any] = field(default_factory=dict)
    """The value of each pause since then, by its id."""

    @property
    def names(self) -> set[str]:
        return self.known.names

    def has_paused_inside(self, tool: str) -> bool:
        return tool in self.have_paused


@dataclass(eq=False)
class Scope:
    """The parts of one conversation. A function that needs only one or two of them takes those."""

    target: Target
    life: Lifetime
    models: Models
    tools: Tools
    allowed: Allowed
    outside: OutsideMode
    fuzzing: bool
    copies: Copies
    world: Any = NO_WORLD
    cleanup: ExitStack = field(default_factory=ExitStack)
    ledger: Ledger = field(default_factory=Ledger)
    remarks: Remarks = field(default_factory=Remarks)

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

    def risks_of(self, tool: Tool) -> GateRisks:
        return self.tools.known.risks_of(tool, self.gate_finder)

    @property
    def working_helpers(self) -> dict[CodeType, Helper]:
        return self.tools.known.working_helpers(self.gate_finder)


@dataclass
class Invocation:
    """One call of a tool, from its start to its end."""

    tool: Tool
    call_id: str | None
    outer: "Invocation | None"
    judged: bool = False
    run: Run | None = None
    received: Received | None = None
    """The arguments that the tool got. Set where its body runs and its effect is watched."""
    effect_runs: list[Run] = field(default_factory=list)
    effect_calls: list[Args] = field(default_factory=list)
    guarded: GuardedRun | None = None
    entries: list["Invocation"] = field(default_factory=list, repr=False, compare=False)
    """Each time that this call entered the tool's body, where the agent's own wrappers may do so several times."""
    as_called: Callable[[], ToolCall] | None = None
    """Gives the call as the framework began it, if it did."""


@dataclass(frozen=True)
class Place:
    """Who is running. Without a scope it is the harness itself, which the patches leave alone."""

    scope: Scope | None = None
    role: Role = "agent"
    invocation: Invocation | None = None
    in_model: bool = False
    guard: Guard | None = None
    nodes: tuple[NodeKey, ...] = ()
    """The nodes that this is inside of, the innermost first."""
    before_work: Callable[[], None] | None = None
    """Is called before each node and each tool, and may hold them back."""

    @property
    def invocations(self) -> Iterator[Invocation]:
        """The tool calls that this is inside of, the innermost first."""
        invocation = self.invocation
        while invocation is not None:
            yield invocation
            invocation = invocation.outer


place: ContextVar[Place | None] = ContextVar("simhuman_place", default=None)
thread_origins: WeakKeyDictionary[threading.Thread, Place] = WeakKeyDictionary()


@contextmanager
def at(where: Place) -> Iterator[None]:
    token = place.set(where)
    try:
        with hooks.under(where.guard):
            yield
    finally:
        place.reset(token)


class _LiveConversations:
    """The live conversations of this process."""

    def __init__(self) -> None:
        self.scopes: list[Scope] = []
        self.latest: Scope | None = None
        self._changed = threading.Condition()
        self._solo = threading.Lock()

    @contextmanager
    def admit(self, scope: Scope, *, alone: bool) -> Iterator[None]:
        self._solo.acquire()
        with self._changed:
            self._changed.wait_for(lambda: not (alone and self.scopes))
            self.scopes, self.latest = [*self.scopes, scope], scope
        if not alone:
            self._solo.release()
        try:
            yield
        finally:
            scope.life.end()
            with self._changed:
                self.scopes = [other for other in self.scopes if other is not scope]
                self._changed.notify_all()
            if alone:
                self._solo.release()

    @contextmanager
    def admit_beside(self, scope: Scope) -> Iterator[None]:
        """A second user's conversation is listed only while it runs `in_place_of` the first's."""
        try:
            yield
        finally:
            scope.life.end()

    @contextmanager
    def in_place_of(self, waiting: Scope, running: Scope) -> Iterator[None]:
        self._swap(waiting, running)
        try:
            yield
        finally:
            self._swap(running, waiting)

    def _swap(self, old: Scope, new: Scope) -> None:
        with self._changed:
            self.scopes = [new if scope is old else scope for scope in self.scopes]


live_conversations = _LiveConversations()


def locate() -> Place:
    """The place of the calling code.

    A raw thread has no context, and may be a worker that serves every conversation. Its calls are attributed only
    while a single conversation is live.
    """
    if (known := place.get()) is not None:
        return known
    thread, live = threading.current_thread(), live_conversations.scopes
    origin = thread_origins.get(thread)
    if origin is not None and origin.scope is not None and origin.scope.life.status != "live":
        return replace(origin, invocation=None)
    if len(live) == 1:
        return origin or Place(live[0])
    if live:
        return Place(rerun_alone(live))
    return Place(None if thread is threading.main_thread() else live_conversations.latest)


def agent_place() -> tuple[Place, Scope] | None:
    """The place of the calling code, if that is an agent's."""
    where = locate()
    return (where, where.scope) if where.scope is not None and where.role == "agent" else None


def rerun_alone(scopes: list[Scope]) -> Scope:
    """End the conversations that a call may belong to, so that each is rerun alone. Returns a scope that blocks it."""
    for scope in scopes:
        scope.life.must_rerun_alone, scope.life.late_calls = True, []
        scope.life.abort(Unobservable(remark("shared-thread")))
    return replace(scopes[0], life=replace(scopes[0].life, status="abandoned", work={}))
