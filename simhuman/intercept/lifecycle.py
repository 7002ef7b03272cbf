"""When the patches are on: during a run, and after it for as long as any of the agent's threads may wake."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from simhuman._util import exits, user_code
from simhuman.intercept import frameworks, patching, threads
from simhuman.intercept.analysis import reachability
from simhuman.intercept.attribution import Place, at, live_conversations
from simhuman.intercept.guard import redirects
from simhuman.intercept.scope import Lifetime, Scope
from simhuman.protocol.adapter import Adapter

_lock = threading.RLock()
_users = 0
_lingering: list[Lifetime] = []


@contextmanager
def patched() -> Iterator[None]:
    """Keep the patches on, and mark the calling code as the harness's own."""
    keep_patched()
    try:
        with at(Place()), exits.refused():
            yield
    finally:
        _release()


def keep_patched() -> None:
    """Turn the patches on. Without a matching release they stay for the life of the process."""
    global _users
    with _lock:
        _users += 1
        if _users == 1:
            threads.install()
            redirects.install()
            for adapter in frameworks.in_use:
                adapter.install()


def use(adapter: Adapter[Scope]) -> None:
    """Patch this adapter's framework too, now and in later runs."""
    with _lock:
        if adapter not in frameworks.in_use:
            frameworks.in_use.append(adapter)
            user_code.add_framework(adapter.packages, adapter.extensions)
            reachability.forget_roles()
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
    if threads.is_busy(life):
        with _lock:
            _lingering.append(life)
            if len(_lingering) == 1:
                keep_patched()
                threading.Thread(target=_reap, name="simhuman-reaper", daemon=True).start()


def has_lingering_work() -> bool:
    return any(map(threads.is_busy, [*_lingering, *(scope.life for scope in live_conversations.scopes)]))


def _reap() -> None:
    while True:
        time.sleep(0.05)
        with _lock:
            _lingering[:] = filter(threads.is_busy, _lingering)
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
