"""How the patches find the conversation, the node and the tool call that some code belongs to."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from simhuman.endings import Unobservable
from simhuman.findings import remark
from simhuman.protocol.adapter import Tool
from simhuman.protocol.model import Role
from simhuman.record import NodeKey, UnlistedRun
from simhuman.runtime.arguments import Received
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.hooks import Guard
from simhuman.runtime.scope import Scope
from simhuman.transcript import Args, Run, ToolCall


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
    guarded: UnlistedRun | None = None
    waits: int = 0
    """How often a search has cut its sleep short."""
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
