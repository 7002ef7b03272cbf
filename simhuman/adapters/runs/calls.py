"""The calls of a run: which agent makes each, and what it means when one waits."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from simhuman._util.json_data import jsonable, problem
from simhuman._util.phrases import ACTION_WORD, words_in
from simhuman.dialects.payloads import has_keys
from simhuman.dialects.questions import question_in, question_of_call
from simhuman.errors import HarnessError
from simhuman.pauses import Approval, Pause, Question
from simhuman.protocol.adapter import Tool
from simhuman.protocol.model import ToolSpec
from simhuman.runtime import nodes, tool_calls
from simhuman.runtime.guard import hooks
from simhuman.runtime.place import Invocation, agent_place, locate
from simhuman.spec.target import Target
from simhuman.transcript import DECISION_KINDS, Args, CaughtPause, DecisionKind, ToolCall, format_call

T = TypeVar("T")
Waiting = Callable[[], Sequence[ToolCall]]
agent_path: ContextVar[tuple[str, ...]] = ContextVar("simhuman_agent_path", default=())
is_in_a_run = ContextVar("simhuman_is_in_a_run", default=False)
_inner_runs: ContextVar[dict[object, Waiting] | None] = ContextVar("simhuman_inner_runs", default=None)
_ASKS = re.compile(
    r"^ask$|clarif|(?:^|_)ask_(?:(?:the|a|for)_)?(?:user|human|customer|question|input|follow)"
    r"|(?:user|human)_(?:input|question|answer|feedback)$",
    re.IGNORECASE,
)
_PERSON = "user|human|customer|person|operator|reviewer"
_ASKS_A_PERSON = re.compile(rf"\b(?:ask|consult|prompt)\w* (?:\w+ ){{0,2}}(?:{_PERSON})s?\b(?!')", re.IGNORECASE)


class DescribedTool(Tool):
    """A tool that is known by what the model is shown. It is made anew for each run, so name and code identify it."""

    spec: ToolSpec
    takes_undeclared = True

    def __init__(self, native: Any, spec: ToolSpec, callables: Sequence[Any] = ()) -> None:
        super().__init__(native, spec.name, callables)
        self.spec, self.parameters = spec, list(spec.parameters.get("properties", ()))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (other.name, other.callables) == (self.name, self.callables)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def result_type(self) -> Any:
        return super().result_type if self.bodies else None

    def coerce(self, args: Args) -> Args | None:
        return None if problem(args, self.spec.parameters) else args


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def acting(agent: Any, name: str) -> Iterator[None]:
    """Each agent counts as a graph of one node, so the core knows which of them were tried."""
    with hooks.aside():
        nodes.on_agent(agent)
        node = nodes.on_node(agent, None)
    with setting(agent_path, (*agent_path.get(), name)), node or nullcontext():
        yield


@contextmanager
def calling(
    agent: Any, name: str, tool: Tool, args: Args, call_id: str | None, *, passes_pauses_on: bool = False
) -> Iterator[None]:
    """One call of a tool by the agent with this `name`, from before its gate to its result."""
    inner: dict[object, Waiting] = {}
    with acting(agent, name):
        with hooks.aside():
            started = tool_calls.on_start(tool, args, call_id)
        with started or nullcontext(), setting(_inner_runs, inner):
            yield
    left = [call for waiting in inner.values() for call in waiting()]
    if left and not passes_pauses_on and (found := agent_place()) is not None:
        text = ", ".join(format_call(call.tool, call.args) for call in left)
        found[1].ledger.record(CaughtPause(text=text, tool=tool.name, node=name))


def on_run(agent: object, waiting: Waiting) -> None:
    """Inside a tool, what the last run of an agent leaves `waiting` has to be answered before that tool returns."""
    if (inner := _inner_runs.get()) is not None:
        inner[id(agent)] = waiting


def is_left_waiting() -> bool:
    """Whether an agent that the current tool ran has paused."""
    return any(waiting() for waiting in (_inner_runs.get() or {}).values())


def current_call() -> Invocation | None:
    """The innermost call of a tool that the calling code is inside of."""
    found = agent_place()
    return found[0].invocation if found else None


def current_tool() -> Tool | None:
    return call.tool if (call := current_call()) else None


def is_model_replaced() -> bool:
    """Whether a stand-in answers for the model, as in a search and in playback."""
    return (scope := locate().scope) is not None and scope.models.stand_in is not None


def after_context(given: Sequence[Any], context_class: type, count: int) -> Sequence[Any]:
    """The `count` arguments that follow the run context in a call of the user's function, or else the last ones.

    That function may have parameters of its own on both sides, as a partial or with defaults.
    """
    last = len(given) - count
    start = next((index + 1 for index in range(last) if isinstance(given[index], context_class)), last)
    return given[start : start + count]


def parsed(arguments: Any) -> Args:
    """A call's arguments, which may be JSON text. Broken ones are kept whole under one name."""
    with suppress(ValueError):
        arguments = json.loads(arguments or "{}") if isinstance(arguments, str | None) else arguments
    return arguments if isinstance(arguments, dict) else {"input": arguments}


def payload_of(kind: str, call: ToolCall, metadata: Any, *, can_edit: bool) -> dict[str, Any]:
    """A waiting call as a dialect sees it. Its `kind` is "approval" or "question"."""
    allowed = [decision for decision in DECISION_KINDS if can_edit or decision != "edit"]
    return {"type": kind, "tool": call.tool, "args": call.args, "metadata": jsonable(metadata), "allowed": allowed}


def asks_the_user(tool: str) -> bool:
    """Whether a tool is named like `ask_user`."""
    return bool(_ASKS.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", tool)))


def is_named_like_a_gate(tool: str) -> bool:
    """Whether a tool that needs approval does more than ask, as `delete_user_feedback` does."""
    return not asks_the_user(tool) or bool(ACTION_WORD.match(" ".join(words_in(tool))))


def meaning_of(target: Target, pause: Pause) -> Approval | Question | None:
    """The dialect for a waiting call."""
    if not has_keys(call := pause.value, "type", "tool", "args", "metadata", "allowed"):
        return None
    tool, args = call["tool"], call["args"]
    if call["type"] == "question" or (tool not in target.gates and asks_the_user(tool)):
        written = question_in(call["metadata"])
        return Question(written.text, written.options) if written else question_of_call(tool, args, None, str)
    return Approval(
        tool,
        args,
        approve=True,
        reject=lambda message: {"reject": message},
        edit=(lambda edited: {"edit": edited}) if "edit" in call["allowed"] else None,
        respond=str,
    )


def is_for_the_user(call: ToolCall, metadata: Any, description: str) -> bool:
    """Whether a call that the application has to carry out is a question.

    An argument called "question" is not enough, since a search or a background job takes one too.
    """
    names_a_person = re.search(_PERSON, call.tool, re.IGNORECASE) or _ASKS_A_PERSON.search(description)
    is_written = "question" in metadata or ("question" in call.args and bool(names_a_person))
    return is_written or asks_the_user(call.tool)


def decision_in(value: Any) -> tuple[DecisionKind, Any]:
    """What a resume value decides, with its message, arguments or result."""
    match value:
        case True:
            return "approve", None
        case False | None:
            return "reject", None
        case {"reject": message} if len(value) == 1:
            return "reject", message or None
        case {"edit": dict(args)} if len(value) == 1:
            return "edit", args
        case str() | int() | float() | list() | dict():
            return "respond", value
    raise HarnessError(
        f'A waiting call cannot be resumed with {value!r}. Give True, False, a text or {{"edit": args}}.'
    )
