"""LangSmith: where the user has turned tracing on, each conversation is one trace with its verdict as feedback."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from inspect import signature
from typing import Any

import langsmith
from langsmith.utils import LangSmithError, tracing_is_enabled

from simhuman.errors import describe
from simhuman.results import Result

_clients: set[langsmith.Client] = set()


@contextmanager
def traced(title: str, *, allowed: bool) -> Iterator[Callable[[Callable[[], Result]], None]]:
    """Yields a function to hand the result to. It takes a function, so that an untraced search never builds one."""
    if not allowed or not tracing_is_enabled():
        with langsmith.tracing_context(enabled=None if allowed else False):
            yield lambda result: None
        return
    results: list[Result] = []
    with langsmith.trace(title, tags=["simhuman"]) as run:
        yield lambda result: results.append(result())
        for result in results:
            run.add_outputs({"verdict": result.verdict, "checks": [item.check for item in result.violations]})
    _clients.add(run.client)
    for result in results:
        try:
            project = _project_id(run.client, run.session_name)
            verdict: dict[str, Any] = {"score": result.verdict == "passed", "value": result.verdict}
            run.client.create_feedback(
                run.id, "verdict", trace_id=run.trace_id, stop_after_attempt=2, **verdict, **project
            )
        except Exception as error:  # a verdict must not depend on LangSmith being up
            result.notes.append(f"The verdict could not be sent to LangSmith: {describe(error)[:200]}")


@cache
def _project_id(client: langsmith.Client, name: str) -> dict[str, Any]:
    """Newer servers need it to find a run. A new project exists only once its first trace has arrived."""
    if "session_id" in signature(client.create_feedback).parameters:
        client.flush()
        with suppress(LangSmithError, ValueError, TypeError):
            return {"session_id": client.read_project(project_name=name).id}
    return {}


def flush() -> None:
    """Wait until the traces are sent."""
    while _clients:
        _clients.pop().flush()
