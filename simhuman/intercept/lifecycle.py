"""When the patches are on: during a run, and after it for as long as any of the agent's threads may wake."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from simhuman.adapters.langchain import models
from simhuman.adapters.langgraph import storage
from simhuman.intercept import patching, threads, tool_calls
from simhuman.intercept.scope import Place, Scope, at, stage

_lock = threading.RLock()
_holders = 0
_lingering: list[Scope] = []


@contextmanager
def patched() -> Iterator[None]:
    """Keep the patches on, and mark the calling code as the harness's own."""
    hold()
    try:
        with at(Place()):
            yield
    finally:
        _release()


def hold() -> None:
    """Turn the patches on. Without a matching release they stay for the life of the process."""
    global _holders
    with _lock:
        _holders += 1
        if _holders == 1:
            for module in (threads, models, storage, tool_calls):
                module.install()


@contextmanager
def patched_for(scope: Scope) -> Iterator[None]:
    """Keep the patches on through a conversation, even if its run is interrupted, and until its work has stopped."""
    with patched():
        try:
            yield
        finally:
            _outlive(scope)


def _outlive(scope: Scope) -> None:
    if threads.is_busy(scope):
        with _lock:
            _lingering.append(scope)
            if len(_lingering) == 1:
                hold()
                threading.Thread(target=_reap, name="simhuman-reaper", daemon=True).start()


def has_lingering_work() -> bool:
    return any(map(threads.is_busy, [*_lingering, *stage.live]))


def _reap() -> None:
    while True:
        time.sleep(0.05)
        with _lock:
            _lingering[:] = filter(threads.is_busy, _lingering)
            if not _lingering:
                _release()
                return


def _release() -> None:
    global _holders
    with _lock:
        _holders -= 1
        if _holders == 0:
            patching.undo_all()
            stage.latest = None
