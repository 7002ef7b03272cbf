"""Lets `breakpoint()` in an agent have the console, for as long as the developer likes."""

import pdb
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from simhuman.runtime import patching
from simhuman.runtime.guard import hooks

listeners: list[Callable[[], None]] = []
"""Are called before the debugger prints anything."""
_since: list[float] = []
_waited = 0.0


def install() -> None:
    patching.replace(pdb.Pdb, "interaction", _with_the_console)


def is_waiting() -> bool:
    return bool(_since)


def waited() -> float:
    """The seconds that were spent at a debugger's prompt so far."""
    return _waited + sum(time.monotonic() - since for since in _since[:1])


def _with_the_console(interact: Callable[..., Any]) -> Callable[..., Any]:
    """What is typed at the prompt is not guarded. Gated tools stay stubbed."""

    @wraps(interact)
    def run(*args: Any, **kwargs: Any) -> Any:
        global _waited
        _since.append(time.monotonic())
        try:
            for listener in listeners:
                listener()
            with hooks.under(None):
                return interact(*args, **kwargs)
        finally:
            _waited = waited() if len(_since) == 1 else _waited
            _since.pop()

    return run
