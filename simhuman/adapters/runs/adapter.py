"""The answers that such frameworks share."""

import asyncio
import builtins
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from typing import Any

from simhuman.adapters.runs import calls, waiting
from simhuman.adapters.runs.session import RunSession, RunSource
from simhuman.intercept import patching
from simhuman.intercept.attribution import agent_place
from simhuman.intercept.run_records import call_site
from simhuman.pauses import Dialect
from simhuman.protocol.adapter import WordKind
from simhuman.protocol.endings import Unobservable
from simhuman.spec.target import Target

_RUNS = frozenset({"run", "run_sync", "run_streamed", "run_stream", "run_stream_sync", "run_stream_events"})


class RunAdapter:
    session: type[RunSession]
    extensions: frozenset[str] = frozenset()
    words: Mapping[WordKind, frozenset[str]] = {
        "runs_an_agent": _RUNS,
        "runs_a_tool": frozenset({"on_invoke_tool", "invoke_function_tool", "__wrapped__", "function", "call_tool"}),
        "builds_an_agent": frozenset({"Agent"}),
        "hands_over": frozenset(),
        "updates_state": frozenset(),
        "uses_the_store": frozenset(),
    }

    def install(self) -> None:
        patching.replace(builtins, "input", _refusing)

    def load(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> RunSource:
        return RunSource(self.session, target, loop)

    def as_agent(self, value: Any) -> tuple[Any, bool] | None:
        return (value, True) if issubclass(type(value), self.session.agent_class) else None

    def dialects(self, target: Target) -> Sequence[Dialect]:
        return [partial(waiting.meaning_of, target)]

    def node_path(self) -> Sequence[str] | None:
        return calls.agent_path.get() or None

    def node_functions(self, value: Any) -> None:
        return None

    def is_handoff(self, result: Any) -> bool:
        return False

    def task_id(self) -> None:
        return None

    def is_bookkeeping(self, job: Any) -> bool:
        return False

    def thread_context(self, pool: object) -> AbstractContextManager[Any]:
        return nullcontext()


def require(owner: Any, *names: str) -> None:
    """Fail as the adapter is imported, and not in the middle of a run, if a release lacks a private name."""
    for name in names:
        if name not in getattr(owner, "__dataclass_fields__", ()):
            getattr(owner, name)


def _refusing(ask: Callable[..., str]) -> Callable[..., str]:
    @wraps(ask)
    def refuse(*args: Any) -> str:
        if (found := agent_place()) is None or not calls.is_in_a_run.get():
            return ask(*args)
        message = (
            f"The agent asks on the console, with input() at {call_site()}. That is not supported: simhuman answers "
            "only the pauses that end a run. Test the agent without that handler, or put that tool in stubs."
        )
        raise found[1].life.abort(Unobservable(message))

    return refuse
