"""One conversation as the patches see it, in parts, so that each of them gets only what it needs."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, Literal

from simhuman.intercept.inventory import Inventory, KnownTools
from simhuman.intercept.remarks import Remarks
from simhuman.ledger import Ledger
from simhuman.protocol.endings import Ending, Stopped
from simhuman.protocol.model import ModelReply, ModelRequest
from simhuman.spec.target import Target
from simhuman.transcript import ToolCall


@dataclass(eq=False)
class Lifetime:
    """Whether a conversation still goes on, and why not. `late_calls` is shared by all of an agent's."""

    cancelled: threading.Event
    late_calls: list[str]
    status: Literal["live", "ended", "abandoned"] = "live"
    ending: Ending | None = None
    must_rerun_alone: bool = False
    """A call could not be attributed while other conversations were live."""
    work: dict[Any, Any] = field(default_factory=dict)
    """The threads, futures and tasks that the agent started and that may still run, each with its code."""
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
    listeners: Sequence[Callable[[ModelRequest, ModelReply | Exception], None]] = ()
    is_recorded: bool = False
    tokens: Counter[str] = field(default_factory=Counter)
    failure: Exception | None = None
    written_at: dict[str, int] = field(default_factory=dict)
    """The ledger's activity count when each reply was written, by the reply's id."""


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
    last_placeholder: tuple[str, Any] | None = None

    @property
    def names(self) -> set[str]:
        return self.known.names


@dataclass(eq=False)
class Scope:
    target: Target
    fuzzing: bool
    life: Lifetime
    models: Models
    tools: Tools
    ledger: Ledger = field(default_factory=Ledger)
    remarks: Remarks = field(default_factory=Remarks)
