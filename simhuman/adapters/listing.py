"""The adapters, and which of them runs an agent. Each is imported only once its framework has been."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from simhuman._util.functions import plain
from simhuman._util.imports import load_object
from simhuman._util.user_code import package_of
from simhuman.errors import UsageError
from simhuman.intercept.scope import Scope
from simhuman.protocol.adapter import Adapter
from simhuman.protocol.past_thread import PastThread
from simhuman.spec.target import Remote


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
