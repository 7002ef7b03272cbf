"""`world=`, and how a function of the user's gets the world and the arguments of a call."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from functools import partial
from inspect import Parameter
from typing import Any

from simhuman._util.user_code import signature_of
from simhuman.errors import UsageError
from simhuman.transcript import Args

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


def bind_arguments(function: Callable[..., Any], args: Args, world: Any = NO_WORLD) -> Callable[[], Any]:
    """Prepare a user's function of a call's arguments: `lambda args: ...` or `lambda to, amount: ...`.

    It also gets the `world` if it has such a parameter, and the call has no such argument.
    """
    signature = signature_of(function)
    given = {"world": world} if world is not NO_WORLD and "world" in signature.parameters.keys() - args.keys() else {}
    parameters = [parameter for name, parameter in signature.parameters.items() if name not in given]
    named = {parameter.name: args[parameter.name] for parameter in parameters if parameter.name in args}
    if any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters):
        bound = signature.bind(**args, **given)
    elif named or len(parameters) != 1:
        bound = signature.bind(**named, **given)
    elif given:  # its one other parameter takes the whole dict, before or after `world`
        bound = signature.bind(**{parameters[0].name: args}, **given)
    else:
        bound = signature.bind(args)
    return lambda: function(*bound.args, **bound.kwargs)
