"""Keeps the user's code from ending the process with `os._exit`, which would lose the report and the exit code."""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, wraps
from types import ModuleType

from simhuman._util.user_code import is_own_code

end_process = os._exit
_refusals: list[int] = []
"""The process of each `refused` that is open."""
_process = os.getpid()


@contextmanager
def refused() -> Iterator[None]:
    """`os._exit` raises in here. Afterwards it still cannot end with 0 from a thread or an exit handler."""
    global _process
    _install()
    _refusals.append(_process := os.getpid())
    try:
        yield
    finally:
        _refusals.pop()


def is_forked_child() -> bool:
    return os.getpid() != _process


def blame(error: SystemExit, *, may_be_the_runner: bool) -> None:
    """During a run, this is replaced by what ends the caller's conversation."""


@wraps(end_process)
def _exit(status: int) -> None:
    caller = getattr(sys._getframe().f_back, "f_globals", {}).get("__name__", "")
    if is_forked_child() or caller.startswith("multiprocessing."):  # a child that ran a suite of its own
        end_process(status)
    is_main, is_refused = threading.current_thread() is threading.main_thread(), _process in _refusals
    if is_main and not threading.main_thread().is_alive():
        return  # an exit handler: the process is ending anyway, with the right code
    error = SystemExit(f"os._exit({status}) would have ended the process")
    # This is how a test runner gives up on a hung test.
    may_be_the_runner = status % 256 != 0 and not (is_refused and is_own_code(caller))
    blame(error, may_be_the_runner=may_be_the_runner)
    if may_be_the_runner or (is_main and not is_refused):
        end_process(status)
    raise error


@cache
def _install() -> None:
    """It is never undone, since exit handlers come last. What was imported earlier may hold the real function."""
    atexit.unregister(end_process)
    for module in list(sys.modules.values()):
        # Any other way to its names would load a lazy module.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        if names is not globals():
            names.update({name: _exit for name, value in list(names.items()) if value is end_process})
