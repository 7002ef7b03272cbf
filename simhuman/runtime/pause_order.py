"""Sets the order in which the parallel jobs of one node come to their pauses.

They share the node's answers, so that order decides who gets which. Nothing but a pause is ever held back.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from simhuman.inspection.walker import ask
from simhuman.runtime import patching
from simhuman.runtime.guard import hooks
from simhuman.runtime.place import place
from simhuman.runtime.scope import Pauses

_PATIENCE_SECONDS = 0.5
_FEWEST_THREADS_OF_A_LOOP = 5
_thread = threading.local()
_of_task: ContextVar["Job | None"] = ContextVar("simhuman_parallel_job", default=None)


@dataclass(eq=False)
class _Batch:
    """The jobs of one `map` or `gather`. At most `width` of them run at once."""

    pauses: Pauses
    task: str | None
    width: int
    is_reversed: bool
    jobs: list["Job"] = field(default_factory=list)
    is_whole: bool = False
    changed: threading.Condition = field(default_factory=threading.Condition)

    def lets_pause(self, job: "Job") -> bool:
        at, fits = self.jobs.index(job), len(self.jobs) <= self.width
        ahead = self.jobs[at + 1 :] if self.is_reversed and fits else self.jobs[:at]
        # A pause cancels the jobs that have yet to begin.
        have_begun = not fits or all(other.has_begun or other.has_ended for other in self.jobs)
        return self.is_whole and have_begun and all(other.has_ended for other in ahead)


@dataclass(eq=False)
class Job:
    batch: _Batch
    has_begun: bool = False
    has_ended: bool = False
    has_asked: bool = False

    def end(self, _: object) -> None:
        with self.batch.changed:
            self.has_ended = True
            self.batch.changed.notify_all()


def install() -> None:
    patching.replace(Executor, "map", _forming_a_batch)
    patching.replace(asyncio, "gather", _forming_a_batch)


def _forming_a_batch(start: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(start)
    def form(*args: Any, **kwargs: Any) -> Any:
        if (where := place.get()) is None or where.scope is None or where.scope.pauses.order == "any":
            return start(*args, **kwargs)
        with hooks.aside():
            pauses, task = where.scope.pauses, ask(lambda adapter: adapter.task_id())
        width = getattr(args[0] if args else None, "_max_workers", _FEWEST_THREADS_OF_A_LOOP)
        batch = _Batch(pauses, task, width, pauses.order == "last first" and task in pauses.tasks)
        outer, _thread.forming = getattr(_thread, "forming", None), batch
        try:
            return start(*args, **kwargs)
        finally:
            _thread.forming = outer
            with batch.changed:
                batch.is_whole = True
                batch.changed.notify_all()

    return form


def new_job() -> Job | None:
    """For a pool's job or a task that is about to be made, if it is one of a batch."""
    if (batch := getattr(_thread, "forming", None)) is None:
        return None
    batch.jobs.append(job := Job(batch))
    return job


@contextmanager
def in_thread(job: Job | None) -> Iterator[None]:
    """A pool may run its job in another context, so this goes by the thread."""
    _thread.job = job
    if job is not None:
        with job.batch.changed:
            job.has_begun = True
            job.batch.changed.notify_all()
    try:
        yield
    finally:
        _thread.job = None


@contextmanager
def making_task(job: Job | None) -> Iterator[None]:
    if job is not None:
        job.has_begun = True
    token = _of_task.set(job or _of_task.get())
    try:
        yield
    finally:
        _of_task.reset(token)


def wait_for_turn(task: str | None) -> None:
    """Before a pause in this run of a node. An event loop cannot wait, and keeps an order of its own."""
    job = getattr(_thread, "job", None) or _of_task.get()
    if job is None or (batch := job.batch).task != task or asyncio._get_running_loop() is not None:
        return
    with hooks.aside(), batch.changed:
        job.has_asked = True
        batch.pauses.shares_answers |= sum(other.has_asked for other in batch.jobs) > 1
        if batch.pauses.order != "any" and not batch.changed.wait_for(lambda: batch.lets_pause(job), _PATIENCE_SECONDS):
            batch.pauses.order = "any"  # the job ahead may be waiting for this one, as at a lock
