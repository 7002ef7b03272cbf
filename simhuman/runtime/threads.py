"""Follows the threads and tasks that an agent starts, and keeps the patches on until they have ended."""

import asyncio
import concurrent.futures.thread
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import Context
from dataclasses import dataclass, replace
from functools import partial, wraps
from types import CellType, FrameType, FunctionType
from typing import Any
from weakref import WeakSet

from simhuman._util import user_code
from simhuman._util.user_code import exits_refused, is_forked_child, is_framework, is_own_code
from simhuman.endings import Stopped
from simhuman.findings import Remark, remark
from simhuman.inspection.inventory import GateFinder
from simhuman.inspection.walker import forget_roles, in_use, reach
from simhuman.protocol.adapter import Adapter
from simhuman.runtime import crashes, patching, pause_order
from simhuman.runtime.guard import calls, hooks, redirects
from simhuman.runtime.guard.contacts import module_of
from simhuman.runtime.guard.hooks import Guard
from simhuman.runtime.place import Place, at, live_conversations, locate, place, thread_origins
from simhuman.runtime.scope import Lifetime, Scope

GRACE_SECONDS = 2.0
_HOUSEKEEPERS = ("simhuman.", "langsmith.", "opentelemetry.")
_submitting = threading.local()
_pool_threads: dict[threading.Thread, Lifetime] = {}
_QUEUES = ("queue", "asyncio.queues", "multiprocessing.queues")
_lock = threading.RLock()
_users = 0
_lingering: list[Lifetime] = []
pools_in_use: WeakSet[ThreadPoolExecutor] = WeakSet()


@dataclass(eq=False)
class _Delayed:
    """A callback that a loop is to call later, with as much of a task's methods as is needed here."""

    handle: asyncio.TimerHandle
    loop: asyncio.AbstractEventLoop
    has_run: threading.Event

    def done(self) -> bool:
        return self.handle.cancelled() or self.has_run.is_set()

    def get_loop(self) -> asyncio.AbstractEventLoop:
        return self.loop


def install() -> None:
    pause_order.install()
    hooks.watch_collections()
    patching.replace(threading.Thread, "start", _following_threads)
    patching.replace(ThreadPoolExecutor, "submit", _following_jobs)
    patching.replace(asyncio.BaseEventLoop, "create_task", _following_tasks)
    for name in ("call_later", "call_at"):
        patching.replace(asyncio.BaseEventLoop, name, _following_delays)
    patching.replace(asyncio.Handle, "_run", _keeping_the_loop)
    patching.replace(user_code, "blame_for_exit", lambda _: _blame)


def running(life: Lifetime) -> dict[Any, Sequence[Any]]:
    return {work: parts for work, parts in list(life.work.items()) if _is_running(work)}


def is_busy(life: Lifetime) -> bool:
    return bool(running(life))


def settle(life: Lifetime, long_lived: set[Any]) -> None:
    """Wait a little for work that the agent left running, since it may yet call a gated tool.

    Code that once outlasts the wait joins `long_lived`, and is not waited for again.
    """
    deadline = time.monotonic() + GRACE_SECONDS
    while awaited := {_code(parts[0]) for parts in running(life).values()} - long_lived:
        if time.monotonic() > deadline:
            long_lived.update(awaited)
            return
        time.sleep(0.001)


def abandon(life: Lifetime) -> None:
    """Give up on a hung conversation, and let the interpreter exit without its threads."""
    life.status = "abandoned"
    for thread, owner in list(_pool_threads.items()):
        if owner is life:
            concurrent.futures.thread._threads_queues.pop(thread, None)  # type: ignore[attr-defined]
    for work in list(life.work):
        if isinstance(work, asyncio.Task):
            with suppress(RuntimeError):  # its loop may be closed
                work.get_loop().call_soon_threadsafe(work.cancel)


def _is_running(work: threading.Thread | Future[Any] | asyncio.Task[Any] | _Delayed) -> bool:
    if isinstance(work, threading.Thread):
        return work.is_alive()
    return not work.done() and (isinstance(work, Future) or work.get_loop().is_running())


def _starting_place() -> tuple[Place, Scope] | None:
    # To follow work sets context variables. Python 3.11 crashes on that if it collects in the middle of setting one.
    if hooks.is_collecting():
        return None
    where = place.get() or thread_origins.get(threading.current_thread())
    return (where, where.scope) if where is not None and where.scope is not None and where.role == "agent" else None


def _carried_over(pool: object = None) -> AbstractContextManager[None]:
    """The frameworks' state of now, to enter in another thread."""
    return _all_of([adapter.thread_context(pool) for adapter in in_use])


@contextmanager
def _all_of(contexts: list[AbstractContextManager[Any]]) -> Iterator[None]:
    with ExitStack() as stack:
        for context in contexts:
            stack.enter_context(context)
        yield


def _quietly(run: Callable[[], None], carried: AbstractContextManager[Any], guard: Guard | None) -> Callable[[], None]:
    def run_quietly() -> None:
        with suppress(Stopped), carried, hooks.under(guard):  # the conversation reports why it stopped
            run()

    return run_quietly


def _run_outlasting(run: Callable[[], None]) -> None:
    hooks.count_outlasting(1)
    run()


def _note_outlasting(task: asyncio.Task[Any]) -> None:
    hooks.count_outlasting(1)
    task.add_done_callback(lambda _: hooks.count_outlasting(-1))


def _blame(error: SystemExit, *, may_be_the_runner: bool = False) -> None:
    """Make an attempt to exit the crash of the caller's conversation, if it has one."""
    if is_forked_child() or (may_be_the_runner and _starting_place() is None):
        return
    if (where := locate()).scope is not None and where.role == "agent":
        with hooks.under(None):
            raise crashes.of_exit(error, where.scope.life) from None


def _keeping_the_loop(run: Callable[[asyncio.Handle], None]) -> Callable[[asyncio.Handle], None]:
    def run_on_loop(handle: Any) -> None:
        try:
            run(handle)
        except SystemExit as error:  # asyncio lets it end the loop, which may be the caller's own
            if (where := handle._context.get(place)) is None or where.scope is None or is_forked_child():
                raise
            crashes.of_exit(error, where.scope.life)

    return run_on_loop


def _code(function: Any) -> Any:
    return getattr(function, "__code__", None) or getattr(function, "cr_code", type(function))


def _keeps_house(module: str) -> bool:
    """A thread that sends traces does none of the agent's work."""
    return module.startswith(_HOUSEKEEPERS) or (is_framework(module) and ".tracing." in module)


def _following_threads(start: Callable[..., None]) -> Callable[..., None]:
    @wraps(start)
    def follow(thread: threading.Thread) -> None:
        if not getattr(_submitting, "active", False) and (found := _starting_place()) is not None:
            target = getattr(thread, "_target", None) or getattr(thread, "function", None) or thread.run
            if not _keeps_house(str(getattr(target, "__module__", None))):
                hooks.check_callable(target)
                thread_origins[thread], found[1].life.ran_in_parallel = found[0], True
                guard = hooks.passed_on()
                calls.made_under_guard.update([thread] if guard is not None and guard.is_full else [])
                run = partial(_run_outlasting, thread.run)
                thread.run = _quietly(run, _carried_over(), guard)  # type: ignore[method-assign]
                found[1].life.work[thread] = (target, *map(vars(thread).get, ("_args", "_kwargs", "args", "kwargs")))
        start(thread)

    return follow


def _following_jobs(submit: Callable[..., Future[Any]]) -> Callable[..., Future[Any]]:
    def submit_to(pool: ThreadPoolExecutor, /, *args: Any, **kwargs: Any) -> Future[Any]:
        pools_in_use.add(pool)
        _submitting.active = True  # a worker that starts now belongs to the pool, not to this conversation
        try:
            return submit(pool, *args, **kwargs)
        finally:
            _submitting.active = False

    @wraps(submit)
    def follow(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if (found := _starting_place()) is None:
            return submit(pool, function, *args, **kwargs)
        if any(adapter.is_bookkeeping(function) for adapter in in_use):
            return _done_at_once(partial(function, *args, **kwargs))
        where, scope = replace(found[0], guard=hooks.passed_on()), found[1]
        hooks.check_callable(function)
        carried, sibling = _carried_over(pool), pause_order.new_job()
        scope.life.ran_in_parallel |= pool in scope.life.pools
        scope.life.pools.add(pool)

        def job() -> Any:
            _pool_threads[threading.current_thread()] = scope.life
            try:
                with pause_order.in_thread(sibling), at(where), carried:
                    return function(*args, **kwargs)
            finally:
                del _pool_threads[threading.current_thread()]

        _track(scope.life, future := submit_to(pool, job), (function, args, kwargs), sibling)
        return future

    return follow


def _done_at_once(work: Callable[[], Any]) -> Future[Any]:
    """A checkpoint in memory takes less time to save than a thread does to start."""
    future = Future[Any]()
    try:
        with hooks.aside():
            future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future


def _following_tasks(create_task: Callable[..., asyncio.Task[Any]]) -> Callable[..., asyncio.Task[Any]]:
    @wraps(create_task)
    def follow(loop: asyncio.AbstractEventLoop, coro: Any, **kwargs: Any) -> asyncio.Task[Any]:
        if (found := _starting_place()) is None or any(adapter.is_bookkeeping(coro) for adapter in in_use):
            return create_task(loop, coro, **kwargs)
        with pause_order.making_task(sibling := pause_order.new_job()), hooks.under(guard := hooks.passed_on()):
            task = create_task(loop, coro, **kwargs)
        _track(found[1].life, task, (coro,), sibling)
        task.add_done_callback(partial(_end_task, hooks.watch_thread(guard)))  # it may outlast the code that began it
        return task

    return follow


def _end_task(release: Callable[[], None], task: asyncio.Task[Any]) -> None:
    release()
    error = getattr(task, "_exception", None)
    if isinstance(error, Stopped | SystemExit) or (isinstance(error, BaseExceptionGroup) and error.subgroup(Stopped)):
        task.exception()  # the conversation reports it, so asyncio need not


def _following_delays(schedule: Callable[..., asyncio.TimerHandle]) -> Callable[..., asyncio.TimerHandle]:
    @wraps(schedule)
    def follow(loop: asyncio.AbstractEventLoop, when: float, *call: Any, **kwargs: Any) -> asyncio.TimerHandle:
        if not call or not is_own_code(module_of(sys._getframe(1))) or (found := _starting_place()) is None:
            return schedule(loop, when, *call, **kwargs)
        hooks.check_callable(call[0])
        has_run, run = threading.Event(), _quietly(partial(call[0], *call[1:]), nullcontext(), hooks.passed_on())

        def run_and_say_so() -> None:
            try:
                run()
            finally:
                has_run.set()

        handle = schedule(loop, when, run_and_say_so, **kwargs)
        found[1].life.work[_Delayed(handle, loop, has_run)] = call
        return handle

    return follow


def _track(
    life: Lifetime, work: Future[Any] | asyncio.Task[Any], parts: Sequence[Any], job: pause_order.Job | None
) -> None:
    life.work[work] = parts
    if job is not None:
        work.add_done_callback(job.end)
    work.add_done_callback(lambda _: life.work.pop(work, None))


def describe_leftovers(life: Lifetime, gate_finder: GateFinder) -> Iterator[Remark]:
    """A doubt about each piece of work that may yet call a gated tool, and a note on any other."""
    for work, parts in running(life).items():
        frames = _frames_of(work, parts[0])
        is_idle = any(module_of(frame) in _QUEUES and frame.f_code.co_name == "get" for frame in frames)
        if life.status == "abandoned" or is_idle:
            continue
        held = [value for frame in frames if is_own_code(module_of(frame)) for value in _held_by(frame)]
        found = reach([*parts, *held], whole=False)
        gates = [*gate_finder.gates_held(found), *gate_finder.gates_held(reach(found.graphs, whole=True))]
        gates += [helper.gate for helper in gate_finder.helpers(found).values() if helper.does_work]
        name = getattr(parts[0], "__name__", type(parts[0]).__name__)
        if gates:
            yield remark("background-work", function=name, tool=gates[0])
        else:
            yield remark("background-work-unseen", function=name)


def _frames_of(work: Any, function: Any) -> list[FrameType]:
    """Where a thread or a task is, the innermost place first."""
    frames: list[FrameType] = []
    if isinstance(work, threading.Thread) and (top := sys._current_frames().get(work.ident or 0)):
        frames = [frame for frame, _ in traceback.walk_stack(top)]
    while (frame := getattr(function, "cr_frame", None)) is not None:
        frames, function = [frame, *frames], function.cr_await
    return frames


def _held_by(frame: FrameType) -> list[Any]:
    """Its variables, and its code as a function, so that a walk follows what that mentions."""
    cells = tuple(CellType(frame.f_locals.get(name)) for name in frame.f_code.co_freevars)
    return [*frame.f_locals.values(), FunctionType(frame.f_code, frame.f_globals, closure=cells)]


@contextmanager
def patched() -> Iterator[None]:
    """Keep the patches on, and mark the calling code as the harness's own."""
    keep_patched()
    try:
        with at(Place()), exits_refused(), hooks.monitor.through_a_run():
            yield
    finally:
        _release()


def keep_patched() -> None:
    """Turn the patches on. Without a matching release they stay for the life of the process."""
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            install()
            redirects.install()
            for adapter in in_use:
                adapter.install()


def use(adapter: Adapter[Scope]) -> None:
    """Patch this adapter's framework too, now and in later runs."""
    with _lock:
        if adapter not in in_use:
            in_use.append(adapter)
            user_code.add_framework(adapter.packages, adapter.extensions)
            forget_roles()
            if _users:
                adapter.install()


@contextmanager
def patched_for(life: Lifetime) -> Iterator[None]:
    """Keep the patches on through a conversation, even if its run is interrupted, and until its work has stopped."""
    with patched():
        try:
            yield
        finally:
            _outlive(life)


def _outlive(life: Lifetime) -> None:
    if left := running(life):
        for task in (work for work in left if isinstance(work, asyncio.Task)):
            with suppress(RuntimeError):  # its loop may be closed
                task.get_loop().call_soon_threadsafe(_note_outlasting, task, context=Context())
        with _lock:
            _lingering.append(life)
            if len(_lingering) == 1:
                keep_patched()
                threading.Thread(target=_reap, name="simhuman-reaper", daemon=True).start()


def has_lingering_work() -> bool:
    return any(map(is_busy, [*_lingering, *(scope.life for scope in live_conversations.scopes)]))


def _reap() -> None:
    while True:
        time.sleep(0.05)
        with _lock:
            _lingering[:] = filter(is_busy, _lingering)
            if not _lingering:
                _release()
                return


def _release() -> None:
    global _users
    with _lock:
        _users -= 1
        if _users == 0:
            patching.undo_all()
            live_conversations.latest = None
