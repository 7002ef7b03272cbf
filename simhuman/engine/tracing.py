"""Traces each conversation to LangSmith if tracing is on, and sends the verdicts when the run ends."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from inspect import signature
from typing import Any
from uuid import UUID

import langsmith
from langsmith.utils import LangSmithNotFoundError, tracing_is_enabled
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from simhuman.errors import describe
from simhuman.findings import Remark, remark
from simhuman.results import Result

PATIENCE_SECONDS = 20.0


@dataclass(frozen=True)
class _Verdict:
    client: "langsmith.Client"  # it is slow to import
    project: str | None
    run_id: UUID
    trace_id: UUID
    value: str


_unsent: deque[_Verdict] = deque()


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
    _unsent.extend(_Verdict(run.client, run.session_name, run.id, run.trace_id, item.verdict) for item in results)


class Delivery:
    """Sends the traces and their verdicts on a thread that can be left behind, since LangSmith may hang."""

    def __init__(self) -> None:
        self._thread = threading.Thread(target=self._send, name="simhuman-langsmith", daemon=True)
        self._progressed_at = 0.0
        self._error: str | None = None

    def run(self) -> None:
        """Returns once all is sent, or LangSmith has taken nothing for a while."""
        if _unsent:
            self._progressed_at = time.monotonic()
            self._thread.start()
        while self._thread.is_alive() and time.monotonic() - self._progressed_at < PATIENCE_SECONDS:
            self._thread.join(0.05)

    @property
    def is_stuck(self) -> bool:
        return self._thread.is_alive()

    @property
    def remarks(self) -> list[Remark]:
        error = f"no answer in {PATIENCE_SECONDS:g} s" if self.is_stuck else self._error
        return [] if error is None else [remark("verdict-not-sent", error=error)]

    def _send(self) -> None:
        verdicts = [_unsent.popleft() for _ in range(len(_unsent))]
        clients, project_of = {verdict.client for verdict in verdicts}, cache(_project_of)
        try:
            for client in clients:
                client.flush()
            for verdict in verdicts:
                self._progressed_at = time.monotonic()
                verdict.client.create_feedback(
                    verdict.run_id,
                    "verdict",
                    score=verdict.value == "passed",
                    value=verdict.value,
                    trace_id=verdict.trace_id,
                    stop_after_attempt=2,
                    **project_of(verdict.client, verdict.project),
                )
            for client in clients:
                client.flush()
        except Exception as error:  # a verdict must not depend on LangSmith being up
            self._error = describe(error)[:200]


@retry(
    retry=retry_if_exception_type(LangSmithNotFoundError),
    wait=wait_exponential(0.25),
    stop=stop_after_attempt(6),
    reraise=True,
)
def _project_of(client: "langsmith.Client", name: str | None) -> dict[str, Any]:
    """Newer servers need it to find a run. A new project exists only a little after its first trace has arrived."""
    if "session_id" not in signature(client.create_feedback).parameters:
        return {}
    return {"session_id": client.read_project(project_name=name).id}
