"""Which conversation a piece of the agent's work belongs to."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, Literal
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage

from simhuman.intercept.inventory import Inventory, Tool
from simhuman.ledger import Ledger
from simhuman.protocol.model import ModelCall, Role
from simhuman.protocol.session import Stopped
from simhuman.spec.target import Target
from simhuman.transcript import Run, Stop, ToolCall

CANCELLED = "The run was stopped."


@dataclass
class Models:
    """What happens to a conversation's model calls. With a `stand_in`, no real model is called."""

    stand_in: Callable[[ModelCall], AIMessage] | None = None
    listeners: Sequence[Callable[[ModelCall, AIMessage | Exception], None]] = ()


@dataclass
class Findings:
    """What the patches learn on the side. `doubts` keep a verdict from being a pass."""

    doubts: dict[str, str] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    stubbed: dict[str, bool] = field(default_factory=dict)
    """Each unlisted tool that was stubbed, and whether it would have paused."""
    tokens: Counter[str] = field(default_factory=Counter)


@dataclass(eq=False)
class Scope:
    """One conversation, as the patches see it. `known_tools` and `strays` are shared by all of an agent's."""

    target: Target
    models: Models
    fuzzing: bool
    known_tools: set[str]
    strays: list[str]
    effects: dict[str, FunctionType] = field(default_factory=dict)
    cancelled: threading.Event = field(default_factory=threading.Event)
    inventory: Inventory = field(default_factory=Inventory)
    ledger: Ledger = field(default_factory=Ledger)
    findings: Findings = field(default_factory=Findings)
    status: Literal["live", "ended", "abandoned"] = "live"
    stop: Stop | None = None
    crowded: bool = False
    """A call could not be attributed while others were live, so this conversation has to be rerun alone."""
    paused_in: dict[str, ToolCall] = field(default_factory=dict)
    """The innermost tool call that each interrupt came out of, by the interrupt's id."""
    last_placeholder: tuple[str, Any] | None = None
    model_failure: Exception | None = None
    model_messages: dict[str, int] = field(default_factory=dict)
    """The ledger's activity count when each model message was written, by message id."""
    substitutes: dict[int, Any] = field(default_factory=dict)
    replaced: list[Any] = field(default_factory=list)
    """The savers and stores that have substitutes, kept alive so that no other object gets their ids."""
    work: dict[Any, Any] = field(default_factory=dict)
    """The threads, futures and tasks that the agent started and that may still run, each with its code."""
    last_sign_of_life: float = field(default_factory=time.monotonic)

    def abort(self, reason: Literal["error", "unobservable", "dead-end", "runaway"], message: str) -> Stopped:
        """Note why the conversation ends, in case the agent swallows the exception that this returns."""
        self.stop = self.stop or Stop(reason=reason, message=message)
        return Stopped(self.stop)

    def show_life(self) -> None:
        self.last_sign_of_life = time.monotonic()


@dataclass
class Invocation:
    """One call of a tool, from its start to its end."""

    tool: Tool
    call_id: str | None
    outer: "Invocation | None"
    judged: bool = False
    run: Run | None = None
    effect_runs: list[Run] = field(default_factory=list)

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


place: ContextVar[Place | None] = ContextVar("simhuman_place", default=None)
thread_origins: WeakKeyDictionary[threading.Thread, Place] = WeakKeyDictionary()


@contextmanager
def at(where: Place) -> Iterator[None]:
    token = place.set(where)
    try:
        yield
    finally:
        place.reset(token)


class _Stage:
    """The live conversations of this process."""

    def __init__(self) -> None:
        self.live: list[Scope] = []
        self.latest: Scope | None = None
        self._changed = threading.Condition()
        self._solo = threading.Lock()

    @contextmanager
    def admit(self, scope: Scope, *, alone: bool) -> Iterator[None]:
        self._solo.acquire()
        with self._changed:
            self._changed.wait_for(lambda: not (alone and self.live))
            self.live, self.latest = [*self.live, scope], scope
        if not alone:
            self._solo.release()
        try:
            yield
        finally:
            if scope.status == "live":
                scope.status = "ended"
            with self._changed:
                self.live = [other for other in self.live if other is not scope]
                self._changed.notify_all()
            if alone:
                self._solo.release()


stage = _Stage()


def locate() -> Place:
    """The place of the calling code.

    A raw thread has no context, and may be a worker that serves every conversation. Its calls are attributed only
    while a single conversation is live.
    """
    if (known := place.get()) is not None:
        return known
    thread, live = threading.current_thread(), stage.live
    origin = thread_origins.get(thread)
    if origin is not None and origin.scope is not None and origin.scope.status != "live":
        return replace(origin, invocation=None)
    if len(live) == 1:
        return origin or Place(live[0])
    if live:
        return Place(crowd(live))
    return Place(None if thread is threading.main_thread() else stage.latest)


def crowd(scopes: list[Scope]) -> Scope:
    """End the conversations that a call may belong to, so that each is rerun alone. Returns a scope that blocks it."""
    for scope in scopes:
        scope.crowded, scope.strays = True, []
        scope.abort(
            "unobservable",
            "A call from one of the agent's own threads could not be tied to one conversation, and a live tool had "
            "already run, so the conversation was not repeated. Run with --concurrency 1.",
        )
    return replace(scopes[0], status="abandoned", substitutes={}, work={})
