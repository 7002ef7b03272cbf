"""Calls an agent's factory with what it asks for."""

import asyncio
import importlib
import inspect
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from simhuman._util.api_keys import with_placeholder_keys
from simhuman._util.functions import signature_of
from simhuman.errors import UsageError
from simhuman.intercept import frameworks
from simhuman.intercept.executors import entered, run_on
from simhuman.spec.world import NO_WORLD, lack_of_world

_OFFERED = ("config", "checkpointer", "store", "context", "world")


def build(
    factory: Callable[..., Any],
    offered: dict[str, Any],
    cleanup: ExitStack,
    loop: asyncio.AbstractEventLoop | None,
    lacking_keys: set[str],
) -> Any:
    """Call a factory with what it asks for of `offered`. It may be a context manager."""

    def attempt() -> Any:
        made = factory(*positional, **named)
        made = run_on(loop, made) if inspect.iscoroutine(made) else made
        is_the_agent = frameworks.ask(lambda adapter: adapter.as_agent(made))  # which may be a context manager itself
        return made if is_the_agent else entered(made, cleanup, loop)

    positional, named = _arguments(factory, offered)
    return with_placeholder_keys(attempt, lacking_keys)


def takes_config(factory: Callable[..., Any]) -> bool:
    positional, named = _arguments(factory, {name: name for name in _OFFERED})
    return "config" in (*positional, *named.values())


def can_call(factory: Callable[..., Any]) -> bool:
    try:
        _arguments(factory, dict.fromkeys(_OFFERED) | {"world": NO_WORLD})
    except UsageError:
        return False
    return True


def lacking_arguments(factory: Callable[..., Any]) -> list[str]:
    """All that a factory requires, unless simhuman can call it."""
    named = (item for item in signature_of(factory).parameters.values() if item.default is item.empty)
    required = [item.name for item in named if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    return [] if can_call(factory) else required


def _server_runtime(offered: dict[str, Any]) -> Any:
    """What a server gives a factory for a run."""
    runtime = importlib.import_module("langgraph_sdk.runtime")._ExecutionRuntime
    return runtime(access_context="threads.create_run", store=offered["store"], context=offered["context"])


def _arguments(factory: Callable[..., Any], offered: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    positional, named = [], {}
    for parameter in signature_of(factory).parameters.values():
        is_required = parameter.default is parameter.empty
        is_config = "RunnableConfig" in str(parameter.annotation) or parameter.name in ("config", "cfg", "_config", "_")
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if is_config and (is_required or parameter.default is None):
            value = offered["config"]
        elif re.search("ServerRuntime|_ExecutionRuntime", str(parameter.annotation)):
            value = _server_runtime(offered)
        elif parameter.name == "world" and offered["world"] is not NO_WORLD:
            value = offered["world"]
        elif parameter.name == "world" and is_required:
            raise UsageError(lack_of_world(f"The factory {getattr(factory, '__name__', 'factory')}()"))
        elif not is_required:
            continue
        elif parameter.name in offered and parameter.name != "context":
            value = offered[parameter.name]
        else:
            name = getattr(factory, "__name__", "factory")
            offers = ", ".join(key for key in offered if key != "context") + " and a ServerRuntime" * (
                "store" in offered
            )
            raise UsageError(
                f'The factory {name}() needs "{parameter.name}", and simhuman can only pass {offers}. '
                f"Wrap it in a function that supplies it: lambda: {name}({parameter.name}=...)."
            )
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(value)
        else:
            named[parameter.name] = value
    return positional, named
