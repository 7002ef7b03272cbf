"""One conversation as the patches see it, in parts, so that each of them gets only what it needs."""

import copy
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, Literal

from simhuman.errors import HarnessError, UsageError, describe
from simhuman.intercept.analysis.leads import Helper, Leads
from simhuman.intercept.analysis.ways import Ways
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Contact
from simhuman.intercept.guard.copies import Copies
from simhuman.intercept.guard.hooks import Guard
from simhuman.intercept.inventory import Inventory, KnownTools
from simhuman.intercept.patching import original_code
from simhuman.intercept.remarks import Remarks
from simhuman.intercept.visits import NodeKey
from simhuman.ledger import Ledger
from simhuman.pauses import Origin
from simhuman.protocol.adapter import Node
from simhuman.protocol.endings import Ending, Stopped
from simhuman.protocol.model import Message, ModelReply, ModelRequest
from simhuman.protocol.tool import Tool
from simhuman.spec.outside import OutsideMode
from simhuman.spec.script import Failure
from simhuman.spec.target import Target
from simhuman.spec.world import NO_WORLD, lack_of_world, takes_world
from simhuman.transcript import CaughtPause, ModelOutput, Run, ToolCall


@dataclass(eq=False)
class Lifetime:
    """Whether a conversation still goes on, and why not. `late_calls` is shared by all of an agent's."""

    cancelled: threading.Event
    late_calls: list[str]
    status: Literal["live", "ended", "abandoned"] = "live"
    ending: Ending | None = None
    must_rerun_alone: bool = False
    """A call could not be attributed while other conversations were live."""
    work: dict[Any, Sequence[Any]] = field(default_factory=dict)
    """The threads, jobs and tasks that the agent started and that may still run, with their code and arguments."""
    last_sign: float = field(default_factory=time.monotonic)

    def abort(self, ending: Ending) -> Stopped:
        """Note why the conversation ends, in case the agent swallows the exception that this returns."""
        self.ending = self.ending or ending
        return Stopped(self.ending)

    def show(self) -> None:
        self.last_sign = time.monotonic()


@dataclass
class Models:
    """A conversation's model calls. With a `stand_in`, no real model is called."""

    stand_in: Callable[[ModelRequest], ModelReply] | None = None
    recorded: Callable[[ModelRequest], ModelReply | None] | None = None
    """Answers the calls that it can. The others go to the real model."""
    listeners: Sequence[Callable[[ModelRequest, ModelReply | Exception], None]] = ()
    is_recorded: bool = False
    as_version_1: bool = False
    """A version 1 recording is played back, so the user has to behave as when it was made."""
    tokens: Counter[str] = field(default_factory=Counter)
    failures: list[Exception] = field(default_factory=list)
    written_at: dict[str, int] = field(default_factory=dict)
    """The ledger's activity count when each reply was written, by the reply's id."""
    prompts: list[tuple[ModelOutput, Sequence[Message]]] = field(default_factory=list)
    """What the agent's model was sent, with the event of each call."""
    tool_of_call: dict[str | None, str] = field(default_factory=dict)
    """By the id of each call that was proposed."""
    callers: list[str | None] = field(default_factory=list)
    """The node that sent each of those prompts."""


@dataclass
class Tools:
    """The agent's tools in one conversation. `known` and `effects` are shared by all of the agent's."""

    known: KnownTools
    effects: dict[str, FunctionType]
    inventory: Inventory = field(default_factory=Inventory)
    found_by_name: set[str] = field(default_factory=set)
    """Gated tools that are watched, though no walk from the agent reaches them."""
    paused_in: dict[str, ToolCall] = field(default_factory=dict)
    """The innermost tool call that each pause came out of, by the pause's id."""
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
    placeholders: list[Any] = field(default_factory=list)
    """Each `stubs.Placeholder` that the agent was given."""
    failure: Failure | None = None
    """The run that is still to time out in this turn."""
    has_timed_out: bool = False
    exempt: list[ToolCall] = field(default_factory=list)
    """The calls that the `when` of the agent's own gate has let through."""
    begun: dict[tuple[str, str, str | None], Run] = field(default_factory=dict)
    """The first run of each tool with the same arguments, in each run of a node."""

    @property
    def names(self) -> set[str]:
        return self.known.names

    def has_paused_inside(self, tool: str) -> bool:
        return any(call.tool == tool for call in self.paused_in.values())


@dataclass(eq=False)
class Scope:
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
    def ways(self) -> Ways:
        return Ways(self.tools.inventory, self.target.gates, self.tools.effects)

    def leads_of(self, tool: Tool) -> Leads:
        """Reading is slow, so tools with the same name and code share it, from one conversation to the next."""
        key = (tool.name, *map(original_code, tool.bodies), None if tool.bodies else type(tool.native).__qualname__)
        if key not in self.tools.known.leads:
            self.tools.known.leads[key] = self.ways.of_tool(tool)
        return self.tools.known.leads[key]

    @property
    def working_helpers(self) -> dict[CodeType, Helper]:
        known, found = self.tools.known, frozenset(self.target.gates.keys() & self.tools.inventory.tools.keys())
        if found not in known.helpers:
            known.helpers[found] = self.ways.working_helpers()
        return known.helpers[found]
