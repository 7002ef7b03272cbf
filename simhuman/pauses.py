"""A pause, and what a dialect can say that it means."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter

from simhuman._util.user_code import Site, ordinal_of
from simhuman.errors import UsageError
from simhuman.transcript import DECISION_KINDS, Args, DecisionKind, ToolCall

NOT_ALLOWED: Any = object()
"""Stands for a decision that a gate does not offer, since None is a resume value like any other."""
LEAVE: Any = object()
"""The no at a pause that takes none: the thread is never resumed."""
DISMISSED = "(closes the card)"
"""The text of the answer with which a search declines a `Dismissible` question."""


@dataclass(frozen=True)
class Origin:
    """Where a pause was raised: in which tool and node, and at which line of the agent's own code.

    `callers` is that code's stack within the node or the tool, the innermost first. With `is_in_tool`, the tool's own
    body paused, and no agent that it runs. A pause that `reads_the_state` takes no resume value, only an update.
    """

    tool: str | None = None
    node: str | None = None
    site: str | None = None
    callers: tuple[Site, ...] = field(default=(), compare=False)
    is_in_tool: bool = field(default=False, compare=False)
    reads_the_state: bool = field(default=False, compare=False)

    @property
    def place(self) -> str:
        """A name that outlives edits to other code: node, tool and function, with "#2" for a second call there."""
        functions = (code.co_name for code, _ in self.callers if not code.co_name.startswith("<"))
        parts = [self.node, self.tool if self.is_in_tool else None, next(functions, None)]
        name = "/".join(dict.fromkeys(filter(None, parts)))
        return name + "".join(f"#{number}" for number in map(ordinal_of, self.callers) if number > 1)


@dataclass
class Pause:
    """A point at which the agent waits for a human. Your dialect gets one, and says what it means.

    Args:
        value: What the agent passed to `interrupt()`, or `None` at a static breakpoint. On other frameworks,
            it is the call that waits.
        schema: The JSON Schema that the answer has to fit, if the pause has one.
        id: Tells this pause from others that wait at the same time.
        breakpoint: True at a static breakpoint.
        calls: The model's tool calls that have been neither reviewed nor run. Each has `tool` and `args`.
        inside: The tool call that the pause came out of, if any.
        gated: The names of the suite's gated tools.
        origin: The `tool`, `node` and line (`site`) that paused. `origin.place` is the name that `ReviewAt` and
            `QuestionAt` take.
        model_texts: A function that returns the texts that the model has written. The built-in dialects use it.
        locate: A function that returns the node and the state. Read `node` and `state` instead.

    Attributes:
        node: The node that paused or, at a breakpoint, the node that is next.
        state: The state of the graph that paused, laid over the states of the graphs around it.

    Example:
        from simhuman import Approval, Pause


        def review(pause):
            if pause.value == {"kind": "review"}:
                return Approval("publish", approve="yes", reject="no")


        assert review(Pause({"kind": "review"})).tool == "publish"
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
    """A resume value that updates a LangGraph state. Use it where your client calls `update_state` at a breakpoint.

    Args:
        values: The update to the state.
        as_node: The graph goes on as if this node had returned `values`.

    Example:
        from simhuman import Question, Update

        Question("Which tone?", encode=lambda text: Update({"tone": text}, as_node="feedback"))
    """

    values: Any
    as_node: str | None = None


@dataclass
class Approval:
    """Return this from a dialect to say that a pause is a gate. A resume value is what the paused agent gets back.

    Args:
        tool: The name of the tool that waits for approval.
        args: The arguments that the reviewer is shown. With `None`, a yes covers any arguments, so a run with changed
            ones goes unnoticed.
        approve: The resume value for a yes.
        reject: The resume value for a no, or a function that builds it from the reviewer's message.
        edit: A function that builds the resume value from the edited arguments, if the gate allows edits.
        respond: A function that builds the resume value from the reviewer's text, if the gate allows a response.
        rename: A function that builds the resume value from another tool's name and arguments, if an edit may name one.
        also_reject: The resume values for other ways to say no. A search tries each.
        is_open_ended: If true, one yes covers several runs, as long as they differ.

    Example:
        from simhuman import Approval

        Approval("publish", {"text": "Hello"}, approve={"ok": True}, reject=lambda why: {"ok": False, "why": why})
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
    """Return this from a dialect to say that a pause asks the user something. The user's answer resumes the agent.

    Args:
        text: The question, as the user sees it.
        options: The answers on offer, if there are any.
        encode: A function that builds the resume value from the answer. Without it, the answer is sent as it is.
        multiple: If true, the user may pick several options, and the answer is a list of texts.
        schema: A JSON Schema, or a type that pydantic understands. The answer is then a value that fits it.

    Example:
        from simhuman import Question

        Question("Which cabin?", ["economy", "business"], encode=lambda text: {"cabin": text})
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


class Dismissible(Question):
    """A question whose format lets the user decline it. Its dialect knows what to send for `DISMISSED`."""


@dataclass
class Batch:
    """Return this from a dialect when one pause holds several approvals or questions.

    Args:
        items: The `Approval`s and `Question`s, in order.
        encode: A function that builds the pause's resume value from the list of theirs. Without it, the list is sent.
        together: If true, the approvals have one answer, so one no refuses them all.

    Example:
        from simhuman import Approval, Batch

        calls = [Approval("pay", {"to": name}, approve="yes", reject="no") for name in ("ann", "bob")]
        Batch(calls, encode=lambda answers: {"decisions": answers})
    """

    items: Sequence[Approval | Question]
    encode: Callable[[list[Any]], Any] | None = None
    together: bool = False


Meaning = Approval | Question | Batch
Dialect = Callable[[Pause], Meaning | None]


@dataclass
class AppCard(Pause):
    """A pause that an application shows. Its `meaning` is known already, so no dialect is asked."""

    meaning: Meaning | None = None
    screen: str = ""
    """What a terminal or a page shows of it. The `value` is then that of the pauses beneath."""
