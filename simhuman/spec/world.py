"""A scenario's world: what `world=` takes, and which of the user's functions are handed it."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from functools import partial
from typing import Any

from simhuman._util.functions import signature_of
from simhuman.errors import UsageError

NO_WORLD: Any = object()
"""None is a world like any other."""


def checked_world(given: Any, subject: str) -> Any:
    if inspect.isgenerator(given) or inspect.isasyncgen(given) or inspect.iscoroutine(given):
        raise UsageError(f"{subject} can be entered only once. Pass the function itself, with no parentheses.")
    if not (given is None or callable(given) or is_manager(given)):
        raise UsageError(
            f"{subject} is {given!r}. It takes a function that makes the world, a generator function or a context "
            "manager, so that each conversation gets its own."
        )
    return given


def is_manager(value: Any) -> bool:
    return isinstance(value, AbstractContextManager | AbstractAsyncContextManager)


def takes_world(function: Any) -> bool:
    with suppress(TypeError, ValueError):  # a builtin may have no signature
        return "world" in signature_of(function).parameters
    return False


def with_world(function: Callable[..., Any], world: Any) -> Callable[..., Any]:
    """The function, with its `world` parameter filled in if it has one."""
    return partial(function, world=world) if world is not NO_WORLD and takes_world(function) else function


def lack_of_world(subject: str) -> str:
    return f"{subject} takes a world, and this conversation has none. Give it Scenario(world=...) or Suite(world=...)."
