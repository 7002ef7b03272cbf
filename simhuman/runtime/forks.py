"""Runs work in copies of this process that can change nothing outside themselves."""

import gc
import multiprocessing
import os
import queue
import signal
import stat
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from simhuman._util.files import is_output
from simhuman._util.user_code import end_process, is_own_code
from simhuman.runtime import threads
from simhuman.runtime.guard import copies, hooks
from simhuman.runtime.place import live_conversations


def can_fork() -> bool:
    """A copy would lack the agent's own threads, and must not share an open file such as a database."""
    if sys.platform != "linux" or live_conversations.scopes or threads.has_lingering_work():
        return False  # the libraries of macOS crash in a fork
    return not any(map(_runs_own_code, threading.enumerate())) and not any(map(_writes_a_file, _descriptors()))


def _runs_own_code(thread: threading.Thread) -> bool:
    target = getattr(thread, "_target", None) or type(thread)
    return is_own_code(getattr(target, "__module__", None))


def _descriptors() -> list[int]:
    return list(map(int, os.listdir("/proc/self/fd")))


def _writes_a_file(descriptor: int) -> bool:
    import fcntl  # Windows has none

    with suppress(OSError):  # it was closed meanwhile
        is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
        if is_writable and stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            return status.st_nlink > 0 and not is_output(status)
    return False


class Fork:
    """Sends each item that `work` yields in the copy to `results`, which is closed once the copy has ended."""

    def __init__(self, work: Callable[[], Iterable[Any]]) -> None:
        copies.root()  # so that this process deletes what the copy leaves there
        self.results, theirs = multiprocessing.Pipe(duplex=False)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about threads: a copy that hangs is given up on
            self._process = os.fork()
        if not self._process:
            try:
                _cut_off(theirs)
                for item in work():
                    theirs.send(item)
            finally:
                end_process(0)
        theirs.close()

    def kill(self) -> None:
        with suppress(ProcessLookupError, ChildProcessError):  # the agent may wait for all children itself
            os.kill(self._process, signal.SIGKILL)
            os.waitpid(self._process, 0)
        self.results.close()


def _cut_off(kept: Connection) -> None:
    """Leave the copy no connection, pipe or terminal of the original's, and no pool that counts on its threads."""
    descriptors, nothing = _descriptors(), os.open(os.devnull, os.O_RDWR)
    for descriptor in {*descriptors} - {kept.fileno(), nothing}:
        os.dup2(nothing, descriptor)
    for pool in list(threads.pools_in_use):
        vars(pool).update(_threads=set(), _idle_semaphore=threading.Semaphore(0), _work_queue=queue.SimpleQueue())
    gc.freeze()  # a collection would copy all of the memory that the two share
    hooks.exit_at_any_real_contact()
