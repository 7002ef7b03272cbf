"""All that the core needs of a framework: to run an agent, to read it, and to read an exported thread.

An adapter subclasses these protocols. A method with a body is a default, for a framework that lacks the feature.
The tests in tests/conformance hold for any adapter.
"""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol, TypeVar

from pydantic import BaseModel

from simhuman._util.json_data import Schema
from simhuman._util.user_code import layers_of, return_type, signature_of
from simhuman.errors import UsageError
from simhuman.human.policy import Ruling
from simhuman.pauses import Dialect, Pause, Question
from simhuman.protocol.model import Message, ToolSpec
from simhuman.spec.target import Start, Target
from simhuman.transcript import Args, DisruptionKind

ScopeT = TypeVar("ScopeT", contravariant=True)
"""The core's view of one conversation. It is a parameter so that this package stays below the one that defines it."""
ObjectRole = Literal["agent", "tool", "dead end"]
ErrorKind = Literal["step limit", "bad answer", "needs async", "tool error"]
WordKind = Literal[
    "runs_an_agent", "runs_a_tool", "builds_an_agent", "hands_over", "updates_state", "uses_the_store", "limit_errors"
]


@dataclass
class Step:
    """Where the agent stopped: at `pauses`, or at the end of its turn.

    `text` is what it said on the way, and `question` is one that it asks by a tool's artifact or in that text.
    """

    pauses: list[Pause] = field(default_factory=list)
    text: str = ""
    question: Question | None = None
    last_node: str | None = None
    history: Sequence[Message] = ()
    """The messages in its state at the end of a turn, where some result is an error."""
    is_last: bool = False
    """The program around the agent has ended, so no further message can be sent."""


@dataclass
class Declared:
    """The schema of each key of an agent's input, and that of its runtime context if it takes one."""

    inputs: dict[str, Schema] = field(default_factory=dict)
    context: Schema | None = None


class InputMisfit(UsageError):
    """The agent takes no messages. `fields` has the schema of each key that it does take."""

    def __init__(self, message: str, fields: dict[str, Schema]) -> None:
        super().__init__(message)
        self.fields = fields


class Session(Protocol):
    """One conversation with an agent. It lets the agent's exceptions out, for the core to explain."""

    is_async: bool
    steps: int
    """The most steps that the agent may take before it pauses or ends its turn."""

    @property
    def state(self) -> Any:
        """The agent's latest state."""

    def start(self, saved: Start | None) -> Step | None:
        """Build the agent and load a saved start. Returns a step if that start leaves a turn to finish."""

    def send(self, text: str) -> Step:
        """Begin a turn."""

    def resume(self, values: Mapping[str, Any]) -> Step:
        """Answer pauses by their ids. With no values, run again without an answer."""

    def resume_twice(self, values: Mapping[str, Any]) -> Step:
        """Send two such answers at the same moment. This and the next need a source with that accident."""
        return self.resume(values)

    def resume_as_stranger(self, values: Mapping[str, Any]) -> Step:
        """Send answers as a user who may not give them."""
        return self.resume({})

    def new_thread(self) -> None:
        """Leave this thread for an empty one, with the same agent and store."""

    def restart(self) -> None:
        """Build the paused agent again, and keep only what was serialised. Needs a source that `can_restart`."""
        return

    def stored(self) -> list[Any]:
        """What the agent's long-term memory held when the conversation ended, as data."""
        return []

    def declared(self) -> Declared:
        """What the built agent says that it takes."""
        return Declared()

    def gates_near(self, pause: Pause) -> list[str]:
        """The gates whose tool or effect the paused code can reach."""
        return []

    def close(self) -> None:
        """Release what `start` took."""


class Tool:
    """A plain function that a node calls by hand. An adapter subclasses this for its framework's own tools.

    Two of these are equal when they stand for the same `native` object.
    """

    is_single_input = False
    """It takes one value, under whatever name."""
    takes_undeclared = False
    """Arguments that its schema does not name reach its body too."""
    returns_directly = False
    """Its result is the agent's reply."""
    is_bodiless = False
    """It has nothing to run, as is so for an agent's response format."""
    is_a_handoff = False
    """The framework itself carries it out, by passing control to another agent."""

    def __init__(self, native: Any, name: str | None = None, callables: Sequence[Any] | None = None) -> None:
        """`callables` do its work: functions, bound methods or partials. `bodies` are the functions behind them."""
        self.native, self.name = native, str(native.__name__) if name is None else name
        self.callables = [native] if callables is None else callables
        self.bodies = layers_of(*self.callables)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tool) and other.native is self.native

    def __hash__(self) -> int:
        return id(self.native)

    @cached_property
    def spec(self) -> ToolSpec | None:
        return None

    @cached_property
    def parameters(self) -> list[str] | None:
        """Those that a model fills in, which leaves out the injected ones. A plain function declares none."""
        return None

    @cached_property
    def model(self) -> type[BaseModel] | None:
        """The class that validates its arguments."""
        return None

    @property
    def defaults(self) -> Args:
        """What it uses for the arguments that a call leaves out, where no `model` says."""
        signatures = (signature_of(body, follow_wrapped=False) for body in self.bodies)
        declared = (item for signature in signatures for item in signature.parameters.values())
        return {item.name: item.default for item in declared if item.default is not inspect.Parameter.empty}

    @property
    def result_type(self) -> Any:
        return return_type(self.bodies[0])

    def placeholder(self) -> Any:
        """A result for a stub, where the framework refuses one of the wrong form."""
        return None

    def coerce(self, args: Args) -> Args | None:
        """The arguments as its body would get them, or None when it would refuse them."""
        try:
            signature_of(self.native).bind_partial(**args)
        except TypeError:
            return None
        return args

    def wrap_result(self, value: Any) -> Any:
        """A stub's value, in the form that its body would return."""
        return value

    def watch(self) -> None:
        """Hook what can run its body, apart from its `bodies`."""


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


class Source(Protocol[ScopeT]):
    """A loaded agent, which gives each conversation a session."""

    is_local: bool
    """Whether its model can be replaced and its tools can be stubbed."""
    can_restart: bool
    """Whether there is a factory to build it again with."""
    needs_solitude: bool = False
    """Whether only one of its conversations can be live at a time."""
    accidents: Sequence[DisruptionKind] | None = None
    """For an application, the awkward things that its human can do. A search always tries them."""
    ruled_out: Mapping[str, str] = {}
    """The conditions of production that cannot be brought about, each with the reason."""

    def check_start(self, start: Start) -> object:
        """Raise a UsageError for a start that no conversation could begin from."""

    def close(self) -> None:
        """Release what its conversations shared."""
        return

    def open(self, scope: ScopeT, *, is_async: bool, beside: Session | None = None) -> Session:
        """`is_async` forces the async API. Otherwise that is used only where there is no sync one.

        A session `beside` another is a second user's. It starts after that one, and shares its agent and its storage.
        """


class Adapter(Protocol[ScopeT]):
    packages: frozenset[str]
    """The framework's own packages, whose code is not the agent's."""
    extensions: frozenset[str] = frozenset()
    """The starts of the names of libraries that are built on it."""
    words: Mapping[WordKind, frozenset[str]]
    """Names by which code shows what it may do. They only say where to look, and what to doubt."""
    model_layer: str
    """What the agent has to call its provider through, in words."""

    def install(self) -> None:
        """Patch the framework, so that it reports to `model_calls`, `tool_calls` and `nodes`."""

    def before_import(self) -> None:
        """Patch what must be in place before the user's code is imported."""
        return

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
        return None

    def pauses(self, value: Any) -> bool:
        """Whether code pauses the agent by using this function or class."""
        return False

    def pause_ids(self, error: BaseException) -> Sequence[str] | None:
        """The pauses that an exception carries, or None when it is no pause."""
        return None

    def classify(self, error: BaseException) -> ErrorKind | None: ...

    def is_handoff(self, result: Any) -> bool:
        """Whether a tool's result passes control to another agent."""
        return False

    def is_injected(self, value: Any) -> bool:
        """Whether a value that a function got is the framework's runtime or config, and no argument."""

    def node_path(self) -> Sequence[str] | None:
        """The names of the nodes that the calling code is inside of, the innermost last."""

    def task_id(self) -> str | None:
        """Names the run of a node that the calling code is inside of. It stays the same when that run is resumed."""
        return None

    def decoders(self) -> Sequence[tuple[object, str]]:
        """The methods that hand the agent a copy of its data, as from a checkpoint or a validator."""
        return ()

    def is_bookkeeping(self, job: Any) -> bool:
        """Whether a pool's function or a task's coroutine only saves the framework's own state."""
        return False

    def thread_context(self, pool: object) -> AbstractContextManager[Any]:
        """What of the caller's state has to hold in another thread, or in a job of this pool."""
        return nullcontext()


@dataclass
class PastMessage:
    """A message of the user's. It `is_answer` if the reply before it asked something."""

    text: str
    is_answer: bool = False


@dataclass
class PastQuestion:
    """A pause that asked something. `answer` is None where it is not shown, and `doubt` says what is unsure."""

    text: str
    node: str
    options: list[str]
    answer: Any = None
    tool: str | None = None
    doubt: str | None = None


@dataclass
class PastCall:
    """A call of a tool. `was_reviewed` and `ruling` are None where the export does not tell.

    `result` is None unless the tool seems to have run, and a pair for a result with an artifact.
    A call that `is_inside` a subagent or a node is in no message, and shows only in a pause or in what was passed on.
    """

    tool: str
    args: Args
    result: Any = None
    was_reviewed: bool | None = None
    ruling: Ruling | None = None
    doubt: str | None = None
    is_error: bool = False
    is_waiting: bool = False
    is_inside: bool = False


@dataclass
class PastPause:
    """A pause in the agent's own format. `tools` are the calls that it seems to show, and `text` is all of it."""

    node: str
    text: str
    tools: list[str]


@dataclass
class PastThread:
    """`graph` is the agent's name on its server. `gaps` say what the export does not show.

    It `shows_pauses` if it is a whole history.
    """

    graph: str | None
    events: list[PastMessage | PastQuestion | PastCall | PastPause] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    ends_on_a_question: bool = False
    shows_pauses: bool = False
