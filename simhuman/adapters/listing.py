"""The adapters, which of them runs an agent, and how its factory is called."""

import asyncio
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from simhuman._util.imports import load_object, with_placeholder_keys
from simhuman._util.user_code import package_of, plain, signature_of
from simhuman.errors import UsageError
from simhuman.inspection.walker import ask
from simhuman.protocol.adapter import Adapter, PastThread
from simhuman.runtime.scope import Scope
from simhuman.runtime.watchdog import entered, run_on
from simhuman.spec.target import NO_WORLD, Remote, lack_of_world

_OFFERED = ("config", "checkpointer", "store", "context", "world")


@dataclass(frozen=True)
class Framework:
    """It is loaded once one of its `marks` is defined. `builds` matches the source of a file that builds an agent."""

    name: str
    package: str
    marks: tuple[str, ...]
    builds: str
    versions: str

    @property
    def is_loaded(self) -> bool:
        """A user's own package may have the same name, and would lack what is looked for here."""
        places = (mark.rpartition(".") for mark in self.marks)
        return any(name in getattr(sys.modules.get(module), "__dict__", ()) for module, _, name in places)

    @property
    def adapter(self) -> Adapter[Scope]:
        try:
            found: Adapter[Scope] = importlib.import_module(f"simhuman.adapters.{self.name}.adapter").ADAPTER
        except (ImportError, AttributeError) as error:
            raise UsageError(
                f"This release of {self.package} lacks something that simhuman relies on ({error}). Install a "
                f"supported one: {self.versions}."
            ) from error
        return found

    def owns(self, value: Any) -> bool:
        return self.is_loaded and any(package_of(kind.__module__) == self.package for kind in type(value).__mro__)


LANGGRAPH = Framework(
    "langgraph",
    "langgraph",
    ("langgraph.pregel.Pregel", "langchain_core.language_models.chat_models.BaseChatModel"),
    r"\b(?:StateGraph|entrypoint|create_(?:(?:react_|deep_)?agent|supervisor|swarm))\(",
    "langgraph>=1.0",
)
FRAMEWORKS = (
    LANGGRAPH,
    Framework(
        "openai_agents",
        "agents",
        ("agents.run_context.RunContextWrapper",),
        r"(?s)\b(?:from|import) agents\b.*\bAgent[(\[]",
        "openai-agents>=0.28,<0.29",
    ),
    Framework(
        "pydantic_ai",
        "pydantic_ai",
        ("pydantic_ai.agent.Agent",),
        r"(?s)\b(?:from|import) pydantic_ai\b.*\bAgent[(\[]",
        "pydantic-ai-slim>=2.82,<3",
    ),
)
_built_by: WeakKeyDictionary[object, Framework] = WeakKeyDictionary()


class OtherFramework(UsageError):
    """A factory has built an agent of another framework than was guessed. `adapter_for` knows better from now on."""


def resolve(agent: Any, folder: Path) -> Any:
    """The object that a reference names."""
    if not isinstance(agent, str | Path):
        return agent
    if re.search(r"\.json(?::|$)", str(agent)):
        from simhuman.adapters.langgraph import loading

        return loading.resolve(agent, folder)
    return load_object(str(agent), folder, is_agent=True)


def adapter_for(agent: Any) -> Adapter[Scope]:
    """For an agent or a factory. What is neither goes to the likeliest adapter, which says so."""
    is_langgraphs = isinstance(agent, Remote) or package_of(type(agent).__module__) == "simhuman"
    return (LANGGRAPH if is_langgraphs else _owner(agent) or _built_by.get(_key(agent)) or _likeliest(agent)).adapter


def check_built(factory: Callable[..., Any], built: Any, name: str) -> None:
    """Raise if the adapter with this name is not the one for what a factory has built."""
    if (owner := _owner(built)) is not None and owner.name != name:
        _built_by[_key(factory)] = owner
        raise OtherFramework("The factory builds agents of several frameworks. Split it.")


def builds_an_agent(source: bytes) -> bool:
    return any(re.search(framework.builds.encode(), source) for framework in FRAMEWORKS)


def read_thread(data: Any, subject: str) -> PastThread:
    """What an exported thread shows. Errors name it as `subject`."""
    from simhuman.adapters.langgraph import export_timeline

    return export_timeline.read_thread(data, subject)


def _owner(value: Any) -> Framework | None:
    """An object of the user's own class may hold the agent."""
    held = [] if callable(value) else list(getattr(value, "__dict__", {}).values())
    return next((framework for item in (value, *held) for framework in FRAMEWORKS if framework.owns(item)), None)


def _key(factory: Any) -> object:
    return plain(factory) or (factory if isinstance(factory, type) else type(factory))


def _likeliest(factory: Any) -> Framework:
    """By the names that a factory uses, and then by what is loaded."""
    function = plain(inspect.unwrap(factory)) if callable(factory) else None
    names, known = (function.__code__.co_names, function.__globals__) if function else ((), {})
    used = [known[name] for name in names if name in known]
    packages = {package_of(str(getattr(item, "__module__", None) or getattr(item, "__name__", ""))) for item in used}
    loaded = [framework for framework in FRAMEWORKS if framework.is_loaded]
    if named := [framework for framework in loaded if framework.package in {*packages, *names}]:
        return named[0]
    return next(iter(loaded), LANGGRAPH)


def call_factory(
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
        is_the_agent = ask(lambda adapter: adapter.as_agent(made))  # which may be a context manager itself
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
