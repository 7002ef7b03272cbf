"""All that the core needs of a framework. The tests in tests/conformance hold for any adapter."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar

from simhuman.pauses import Dialect
from simhuman.protocol.session import Session
from simhuman.protocol.tool import Tool
from simhuman.spec.start import Start
from simhuman.spec.target import Target
from simhuman.transcript import Args

ScopeT = TypeVar("ScopeT", contravariant=True)
"""The core's view of one conversation. It is a parameter so that this package stays below the one that defines it."""
ObjectRole = Literal["agent", "tool", "dead end"]
ErrorKind = Literal["step limit", "bad answer", "needs async", "tool error"]


@dataclass(frozen=True)
class Node:
    """A part of an agent. `code` is what to read of it, and `runner` is what the adapter's hook sees when it runs."""

    name: str
    native: Any
    code: Any
    runner: Any
    tools: frozenset[str] | None
    """The names of the tools that it runs, if that is its whole job."""
    successors: frozenset[str] | None
    """The nodes that may come next, or None when that cannot be told."""


WordKind = Literal["runs_an_agent", "runs_a_tool", "builds_an_agent", "hands_over", "updates_state", "uses_the_store"]


class Source(Protocol[ScopeT]):
    """A loaded agent, which gives each conversation a session."""

    @property
    def is_local(self) -> bool:
        """Whether its model can be replaced and its tools can be stubbed."""

    @property
    def can_restart(self) -> bool:
        """Whether there is a factory to build it again with."""

    def check_start(self, start: Start) -> object:
        """Raise a UsageError for a start that no conversation could begin from."""

    def close(self) -> None:
        """Release what its conversations shared."""

    def open(self, scope: ScopeT, *, is_async: bool, beside: Session | None = None) -> Session:
        """`is_async` forces the async API. Otherwise that is used only where there is no sync one.

        A session `beside` another is a second user's. It starts after that one, and shares its agent and its storage.
        """


class Adapter(Protocol[ScopeT]):
    packages: frozenset[str]
    """The framework's own packages, whose code is not the agent's."""
    extensions: frozenset[str]
    """The starts of the names of libraries that are built on it."""
    words: Mapping[WordKind, frozenset[str]]
    """Names by which code shows what it may do. They only say where to look, and what to doubt."""
    model_layer: str
    """What the agent has to call its provider through, in words."""

    def install(self) -> None:
        """Patch the framework, so that it reports to `model_calls`, `tool_calls` and `nodes`."""

    def before_import(self) -> Sequence[tuple[object, str]]:
        """Patch what must be in place before the user's code is imported. Returns the methods that start a run."""

    def as_agent(self, value: Any) -> tuple[Any, bool] | None:
        """The agent that a module's variable holds, and whether it is finished or still a builder."""

    def declared_gates(self, value: Any) -> Mapping[str, Callable[[Args], Any] | None] | None:
        """The tools that an object's configuration gates, each with its test of a call's arguments if it has one."""

    def load(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> Source[ScopeT]: ...

    def dialects(self, target: Target) -> Sequence[Dialect]:
        """The pauses that the framework defines."""

    def as_tool(self, value: Any) -> Tool | None: ...

    def role_of(self, kind: type) -> ObjectRole | None:
        """What a walk over the agent's objects makes of one of this class."""

    def nodes_of(self, agent: Any) -> Sequence[Node] | None:
        """The parts of an agent."""

    def node_functions(self, value: Any) -> Sequence[Any] | None:
        """The functions that a node runs, if this is one."""

    def pauses(self, value: Any) -> bool:
        """Whether code pauses the agent by using this function or class."""

    def pause_ids(self, error: BaseException) -> Sequence[str] | None:
        """The pauses that an exception carries, or None when it is no pause."""

    def classify(self, error: BaseException) -> ErrorKind | None: ...

    def is_handoff(self, result: Any) -> bool:
        """Whether a tool's result passes control to another agent."""

    def is_injected(self, value: Any) -> bool:
        """Whether a value that a function got is the framework's runtime or config, and no argument."""

    def node_path(self) -> Sequence[str] | None:
        """The names of the nodes that the calling code is inside of, the innermost last."""

    def task_id(self) -> str | None:
        """Names the run of a node that the calling code is inside of. It stays the same when that run is resumed."""

    def is_bookkeeping(self, job: Any) -> bool:
        """Whether the function that a pool is given only saves the framework's own state."""

    def thread_context(self, pool: object) -> AbstractContextManager[Any]:
        """What of the caller's state has to hold in another thread, or in a job of this pool."""
