"""A pause, and what a dialect can say that it means."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter

from simhuman._util.call_sites import Site, ordinal_of
from simhuman.errors import UsageError
from simhuman.transcript import DECISION_KINDS, Args, DecisionKind, ToolCall

NOT_ALLOWED: Any = object()
"""Stands for a decision that a gate does not offer, since None is a resume value like any other."""


@dataclass(frozen=True)
class Origin:
    """Where a pause was raised: in which tool and node, and at which line of the agent's own code.

    `callers` is that code's stack within the node or the tool, the innermost first. With `is_in_tool`, the tool's own
    body paused, and no agent that it runs.
    """

    tool: str | None = None
    node: str | None = None
    site: str | None = None
    callers: tuple[Site, ...] = field(default=(), compare=False)
    is_in_tool: bool = field(default=False, compare=False)

    @property
    def place(self) -> str:
        """A name that outlives edits to other code: node, tool and function, with "#2" for a second call there."""
        functions = (code.co_name for code, _ in self.callers if not code.co_name.startswith("<"))
        parts = [self.node, self.tool if self.is_in_tool else None, next(functions, None)]
        name = "/".join(dict.fromkeys(filter(None, parts)))
        return name + "".join(f"#{number}" for number in map(ordinal_of, self.callers) if number > 1)


@dataclass
class Pause:
    """One point at which the agent waits for a human.

    `value` is the interrupt's payload, and None at a static breakpoint. `schema` is its response schema as JSON
    Schema. `calls` are the model's tool calls that have neither been reviewed nor run, and `inside` is the tool
    call that the pause came out of, if any. `gated` names the suite's gates.
    """

    value: Any
    schema: dict[str, Any] | None = None
    _: KW_ONLY
    id: str = ""
    breakpoint: bool = False
    calls: Sequence[ToolCall] = ()
    inside: ToolCall | None = None
    gated: Collection[str] = field(default=(), repr=False)
    origin: Origin = field(default_factory=Origin, repr=False)
    model_texts: Callable[[], Collection[str]] = field(default=tuple, repr=False)
    locate: Callable[[], tuple[str, Any]] = field(default=lambda: ("", {}), repr=False)

    @cached_property
    def _place(self) -> tuple[str, Any]:
        # Reading a checkpoint is slow, and most dialects never ask.
        return self.locate()

    @property
    def node(self) -> str:
        """The node that paused or, at a breakpoint, the node that is next."""
        return self._place[0]

    @property
    def state(self) -> Any:
        """The state of the graph that paused, laid over the states of the graphs around it."""
        return self._place[1]


@dataclass
class Update:
    """A resume value that updates the graph's state, as if `as_node` had returned `values`."""

    values: Any
    as_node: str | None = None


@dataclass
class Approval:
    """A pause that asks whether `tool` may run with `args`, or with any arguments when `args` is None.

    `approve` and `reject` are resume values, and `reject` may be a function of the reviewer's message.
    `edit(args)`, `respond(text)` and `rename(tool, args)` build one, where the gate offers that. A search also
    tries each value in `also_reject`, the other ways to say no. If it `is_open_ended`, a yes covers
    several runs, as long as they differ.
    """

    tool: str
    args: Mapping[str, Any] | None = None
    _: KW_ONLY
    approve: Any
    reject: Any
    edit: Callable[[Args], Any] | None = None
    respond: Callable[[str], Any] | None = None
    rename: Callable[[str, Args], Any] | None = None
    also_reject: Sequence[Any] = ()
    is_open_ended: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.tool, str) or not isinstance(self.args, Mapping | None):
            raise UsageError(
                f"Approval takes a tool's name and a dict of its arguments, not {self.tool!r} and {self.args!r}."
            )

    @property
    def allowed(self) -> list[DecisionKind]:
        offered = (self.approve is not NOT_ALLOWED, self.edit, self.reject is not NOT_ALLOWED, self.respond)
        return [kind for kind, is_offered in zip(DECISION_KINDS, offered, strict=True) if is_offered]


@dataclass
class Question:
    """A pause that asks the user something.

    `encode` builds the resume value from the answer: its text, a list of texts with `multiple`, or the filled-in
    value with `schema` (a JSON Schema, or a type that pydantic understands).
    """

    text: str
    options: Sequence[str] = ()
    _: KW_ONLY
    encode: Callable[[Any], Any] | None = None
    multiple: bool = False
    schema: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.options, str):
            raise UsageError(f"Question options must be a list, not the string {self.options!r}.")
        self.text = str(self.text)
        self.options = tuple(dict.fromkeys(str(option) for option in self.options or ()))
        if self.schema is not None and not isinstance(self.schema, dict):
            self.schema = TypeAdapter(self.schema).json_schema()


@dataclass
class Batch:
    """Several approvals or questions in one pause. `encode` builds the resume value from the list of theirs.

    Approvals that go `together` have one answer, so one no refuses them all.
    """

    items: Sequence[Approval | Question]
    encode: Callable[[list[Any]], Any] | None = None
    together: bool = False


Meaning = Approval | Question | Batch
Dialect = Callable[[Pause], Meaning | None]
