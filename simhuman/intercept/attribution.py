"""Which conversation a piece of the agent's work belongs to."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from simhuman.intercept.guard import hooks
from simhuman.intercept.guard.hooks import Guard
from simhuman.intercept.remarks import GuardedRun
from simhuman.intercept.scope import Scope
from simhuman.intercept.visits import NodeKey
from simhuman.ledger import Covers
from simhuman.protocol.endings import Unobservable
from simhuman.protocol.model import Role
from simhuman.protocol.tool import Tool
from simhuman.transcript import Args, Run


@dataclass
class Invocation:
    """One call of a tool, from its start to its end."""

    tool: Tool
    call_id: str | None
    outer: "Invocation | None"
    judged: bool = False
    run: Run | None = None
    covers: Covers | None = None
    """Whether some arguments are those that the tool got. Set where its body runs and its effect is watched."""
    effect_runs: list[Run] = field(default_factory=list)
    effect_calls: list[Args] = field(default_factory=list)
    guarded: GuardedRun | None = None

    def outwards(self) -> Iterator["Invocation"]:
        yield self
        if self.outer is not None:
            yield from self.outer.outwards()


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
            if scope.life.status == "live":
                scope.life.status = "ended"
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
            if scope.life.status == "live":
                scope.life.status = "ended"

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
    message = (
        "A call from one of the agent's own threads could not be tied to one conversation, and a live tool had "
        "already run, so the conversation was not repeated. Run with --concurrency 1."
    )
    for scope in scopes:
        scope.life.must_rerun_alone, scope.life.late_calls = True, []
        scope.life.abort(Unobservable(message))
    return replace(scopes[0], life=replace(scopes[0].life, status="abandoned", work={}))
