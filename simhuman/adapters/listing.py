"""The adapters, which of them runs an agent, and how its factory is called."""

import asyncio
import builtins
import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from simhuman._util.imports import find_file, import_problem, load_object
from simhuman._util.settings import Placeholders
from simhuman._util.user_code import is_library_file, package_of, plain
from simhuman.adapters import factories
from simhuman.adapters.langgraph import databases
from simhuman.errors import UsageError
from simhuman.inspection.walker import ask
from simhuman.protocol.adapter import Adapter, PastThread
from simhuman.runtime import nodes, patching
from simhuman.runtime.scope import Scope
from simhuman.runtime.threads import use
from simhuman.runtime.watchdog import entered, run_on
from simhuman.spec.app import App
from simhuman.spec.target import Remote
from simhuman.spec.world import NO_WORLD


@dataclass(frozen=True)
class Framework:
    """It is loaded once one of its `marks` is defined. `builds` matches the source of a file that builds an agent.

    `starts` are the methods that start a run.
    """

    name: str
    package: str
    marks: tuple[str, ...]
    builds: str
    versions: str
    starts: tuple[str, ...] = ()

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
            raise self._unsupported(error) from error
        return found

    def prepare(self) -> list[tuple[object, str]]:
        """Patch it before the user's code runs, and return the methods that start a run.

        A release that is not supported may only lie beside the agent's own framework. It is an error once it is run.
        """
        try:
            starts = [(pkgutil.resolve_name(path), name) for path, _, name in (s.rpartition(".") for s in self.starts)]
        except AttributeError as error:
            raise self._unsupported(error) from error
        try:
            use(self.adapter)
            self.adapter.before_import()
        except UsageError as error:
            for owner, name in starts:
                patching.replace(owner, name, partial(_refusing, error))
        return starts

    def _unsupported(self, error: Exception) -> UsageError:
        return UsageError(
            f"This release of {self.package} lacks something that simhuman relies on ({error}). Install a supported "
            f"one: {self.versions}. If yours is newer, update simhuman."
        )

    def owns(self, value: Any) -> bool:
        return self.is_loaded and any(package_of(kind.__module__) == self.package for kind in type(value).__mro__)


def _refusing(error: UsageError, original: object) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise error

    return refuse


LANGGRAPH = Framework(
    "langgraph",
    "langgraph",
    ("langgraph.pregel.Pregel", "langchain_core.language_models.chat_models.BaseChatModel"),
    r"\b(?:StateGraph|entrypoint|create_(?:(?:react_|deep_)?agent|supervisor|swarm))\(",
    "langgraph>=1.0",
    ("langgraph.pregel:Pregel.stream", "langgraph.pregel:Pregel.astream"),
)
FRAMEWORKS = (
    LANGGRAPH,
    Framework(
        "openai_agents",
        "agents",
        ("agents.run_context.RunContextWrapper",),
        r"(?s)\b(?:from|import) agents\b.*\bAgent[(\[]",
        "openai-agents>=0.28",
        ("agents.run:AgentRunner.run", "agents.run:AgentRunner.run_sync", "agents.run:AgentRunner.run_streamed"),
    ),
    Framework(
        "pydantic_ai",
        "pydantic_ai",
        ("pydantic_ai.agent.Agent",),
        r"(?s)\b(?:from|import) pydantic_ai\b.*\bAgent[(\[]",
        "pydantic-ai-slim>=2.82",
        ("pydantic_ai.agent:Agent.iter",),
    ),
)
APPS = Framework("apps", "simhuman", (), "", "")
"""An application runs agents of any of those."""
_LIBRARIES = ("lang", "deepagents", "simhuman", *(framework.package for framework in FRAMEWORKS))
_built_by: WeakKeyDictionary[object, Framework] = WeakKeyDictionary()


class OtherFramework(UsageError):
    """A factory has built an agent of another framework than was guessed. `adapter_for` knows better from now on."""


def _before_import(framework: Framework) -> None:
    with suppress(UsageError):  # a release that is not supported is an error once it is run
        framework.adapter.before_import()


@contextmanager
def before_imports(prepare: Callable[[Framework], None] = _before_import) -> Iterator[None]:
    """Import the user's code in here. Its framework shows only as it imports that, and is prepared right then."""
    waiting, real_import, under_way = list(FRAMEWORKS), builtins.__import__, list[str]()

    def prepare_loaded() -> None:
        for framework in [item for item in waiting if item.is_loaded and not _is_being_imported(item.package)]:
            waiting.remove(framework)
            under_way.append("simhuman")
            try:
                prepare(framework)
            finally:
                under_way.pop()

    def watched_import(name: str, globals: Any = None, *args: Any, **kwargs: Any) -> Any:
        under_way.append(name)
        try:
            module = real_import(name, globals, *args, **kwargs)
        finally:
            under_way.pop()
        if waiting and not any(map(_is_a_library, [*under_way, str((globals or {}).get("__name__"))])):
            prepare_loaded()
        return module

    prepare_loaded()
    vars(builtins)["__import__"] = watched_import
    try:
        yield
    finally:
        waiting.clear()
        if builtins.__import__ is watched_import:  # the user's code may have put its own hook over this one
            builtins.__import__ = real_import


def _is_being_imported(package: str) -> bool:
    return getattr(getattr(sys.modules.get(package), "__spec__", None), "_initializing", False)


def _is_a_library(module: str) -> bool:
    """One that may be only half imported as yet."""
    filename = getattr(sys.modules.get(package_of(module)), "__dict__", {}).get("__file__")
    return module.startswith(_LIBRARIES) and (filename is None or "-packages" in filename or is_library_file(filename))


def resolve(agent: Any, folder: Path) -> Any:
    """The object that a reference such as "agent.py:graph" or "langgraph.json:name" names."""
    if not isinstance(agent, str | Path):
        return agent
    with databases.replaced(), before_imports():
        if project := re.fullmatch(r"(.*?\.json)(?::(.*))?", str(agent)):
            from simhuman.adapters.langgraph import loading

            return loading.from_project(find_file(project[1], folder), project[2])
        found = load_object(str(agent), folder, is_agent=True)
    source, _, name = str(agent).rpartition(":")
    if source.endswith(".py") and LANGGRAPH.owns(found):
        from simhuman.adapters.langgraph import loading

        return loading.with_its_breakpoints(found, name, find_file(source, folder))
    return found


def own_checkpoints_read_by(starts: list[Any]) -> AbstractContextManager[None]:
    """An agent that is loaded in here keeps its checkpointer's threads, if one of these starts needs them."""
    return databases.read_by(starts)


def adapter_for(agent: Any) -> Adapter[Scope]:
    """For an agent or a factory. What is neither goes to the likeliest adapter, which says so."""
    return _framework_of(agent).adapter


def is_an_application(agent: Any) -> bool:
    return _framework_of(agent) is APPS


def _framework_of(agent: Any) -> Framework:
    if isinstance(agent, App):
        return APPS
    if isinstance(agent, Remote) or package_of(type(agent).__module__) == "simhuman":  # as from a langgraph.json
        return LANGGRAPH
    return _owner(agent) or _built_by.get(_key(agent)) or _likeliest(agent)


def builds_an_agent(source: bytes) -> bool:
    return any(re.search(framework.builds.encode(), source) for framework in FRAMEWORKS)


def read_thread(data: Any, subject: str) -> PastThread:
    """What an exported thread shows. Errors name it as `subject`."""
    from simhuman.adapters.langgraph import export_timeline

    return export_timeline.read_thread(data, subject)


def _owner(value: Any) -> Framework | None:
    """An object of the user's own class may hold the agent."""
    if isinstance(value, App):
        return APPS
    held = [] if callable(value) else list(getattr(value, "__dict__", {}).values())
    return next((framework for item in (value, *held) for framework in FRAMEWORKS if framework.owns(item)), None)


def _key(factory: Any) -> object:
    return plain(factory) or (factory if isinstance(factory, type) else type(factory))


def _likeliest(factory: Any) -> Framework:
    """By the names that a factory uses, and then by what is loaded."""
    function = plain(inspect.unwrap(factory)) if callable(factory) else None
    names, known = (function.__code__.co_names, function.__globals__) if function else ((), {})
    if "App" in names:
        return APPS
    used = [known[name] for name in names if name in known]
    packages = {package_of(str(getattr(item, "__module__", None) or getattr(item, "__name__", ""))) for item in used}
    loaded = [framework for framework in FRAMEWORKS if framework.is_loaded]
    named = [framework for framework in loaded if framework.package in {*packages, *names}]
    return next(iter(named or loaded), LANGGRAPH)


class Factory:
    """Calls the function that builds an agent of the `framework` with this name. It may be a context manager."""

    def __init__(self, function: Callable[..., Any], framework: str, loop: asyncio.AbstractEventLoop | None) -> None:
        self._function, self._framework, self._loop = function, framework, loop
        self._placeholders = Placeholders()

    @property
    def takes_config(self) -> bool:
        return "config" in factories.offers_taken(self._function)

    def build(self, offered: dict[str, Any], cleanup: ExitStack) -> Any:
        """The function gets what it asks for of `offered`."""

        def attempt() -> Any:
            made = factories.call(self._function, offered, cleanup)
            made = run_on(self._loop, made) if inspect.iscoroutine(made) else made
            is_the_agent = ask(lambda adapter: adapter.as_agent(made))  # which may be a context manager itself
            return made if is_the_agent else entered(made, cleanup, self._loop)

        if routing := sys.modules.get("starlette.routing"):
            # A test client starts a web application, whose lifespan may well migrate its real database.
            patching.intercept(routing.Router.lifespan, lambda args, kwargs: nodes.on_hook())
        is_in_a_world = offered["world"] is not NO_WORLD and "world" in factories.offers_taken(self._function)
        try:
            with nullcontext() if is_in_a_world else databases.replaced(cleanup):  # a world's database is the test's
                built = self._placeholders.load(attempt)
        except ImportError as error:
            raise UsageError(f"The agent's factory: {import_problem(error)}") from error
        if (owner := _owner(built)) is not None and owner.name != self._framework:
            _built_by[_key(self._function)] = owner
            raise OtherFramework("The factory builds agents of several frameworks. Split it.")
        return built
