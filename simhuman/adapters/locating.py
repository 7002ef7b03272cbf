"""Finds the agent in a folder or a file, and keeps a script from running that agent while it is imported."""

import ast
import builtins
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NoReturn
from unittest import mock

from simhuman._util.files import python_files
from simhuman._util.imports import find_file, import_file, shown_path
from simhuman._util.user_code import function_of, is_library_file, package_of, plain
from simhuman.adapters.listing import FRAMEWORKS, builds_an_agent, lacking_arguments, resolve
from simhuman.errors import UsageError
from simhuman.inspection.walker import ask, framework_words, reach
from simhuman.runtime.run_records import call_site
from simhuman.runtime.threads import use

_BUILDS = re.compile(r"create_(\w+_)?(agent|supervisor|swarm)")
_LIBRARIES = ("lang", "deepagents", "simhuman", *(framework.package for framework in FRAMEWORKS))
_PROJECT_FILE = "langgraph.json"
_MOST_LISTED = 20


@dataclass(frozen=True)
class Located:
    """The full `reference` of an agent. Its import was `stopped_at` a line that would have run it, if there is one."""

    reference: str
    stopped_at: str | None = None


class _RunOnImport(BaseException):
    """It is no Exception, so that the script's own handlers let it through."""

    def __init__(self) -> None:
        self.site, self.modules = call_site(), dict(sys.modules)


def find_agent(reference: str, folder: Path, *, may_run: bool = False) -> Located:
    """Import what a reference, a file or a folder names. Unless it `may_run` an agent, it is stopped where it would."""
    if "://" in reference:
        raise UsageError("A deployed graph cannot be fuzzed, since nothing can be stubbed there. Name its source file.")
    if (folder / reference).is_dir():
        reference = _only_file_in(Path(reference), folder)

    def load() -> str:
        found = _only_agent_in(reference, folder) if reference.endswith(".py") else reference
        if _is_web_app(resolve(found, folder)):
            raise UsageError(f"{found} is a web app. {_agents_elsewhere()}")
        return found

    try:
        return Located(_importing(load, may_run))
    except _RunOnImport as stop:
        site = stop.site
        sys.modules.update(stop.modules)  # a failed import takes its modules out again
    try:
        return Located(_importing(load, may_run), site)
    except (_RunOnImport, UsageError):
        fix = 'Put that code under `if __name__ == "__main__":`, and name the agent as FILE.py:NAME.'
        raise UsageError(f"{site} runs the agent or reads input on import, and was stopped. {fix}") from None


def _importing(load: Callable[[], str], may_run: bool) -> str:
    """Which framework the code uses shows only as it imports it, so each is patched right after that import."""
    waiting, real_import, under_way = list(FRAMEWORKS), builtins.__import__, list[str]()

    def stop(*args: Any, **kwargs: Any) -> NoReturn:
        raise _RunOnImport

    def prepare() -> None:
        for framework in [item for item in waiting if item.is_loaded]:
            waiting.remove(framework)
            under_way.append("simhuman")
            try:
                use(framework.adapter)
                for owner, name in framework.adapter.before_import():
                    patches.enter_context(nullcontext() if may_run else mock.patch.object(owner, name, stop))
            finally:
                under_way.pop()

    def watched_import(name: str, globals: Any = None, *args: Any, **kwargs: Any) -> Any:
        under_way.append(name)
        try:
            module = real_import(name, globals, *args, **kwargs)
        finally:
            under_way.pop()
        if waiting and not any(map(_is_a_library, [*under_way, str((globals or {}).get("__name__"))])):
            prepare()
        return module

    with ExitStack() as patches:
        prepare()
        patches.enter_context(mock.patch("builtins.__import__", watched_import))
        patches.enter_context(nullcontext() if may_run else mock.patch("builtins.input", stop))
        return load()


def _is_a_library(module: str) -> bool:
    """One that may be only half imported as yet."""
    filename = getattr(sys.modules.get(package_of(module)), "__dict__", {}).get("__file__")
    return module.startswith(_LIBRARIES) and (filename is None or "-packages" in filename or is_library_file(filename))


def _only_file_in(given: Path, folder: Path) -> str:
    """Nothing is imported until one file is certain."""
    top = folder / given
    projects = [*top.glob(_PROJECT_FILE)] or sorted(top.glob(f"[!.]*/{_PROJECT_FILE}"))
    sources = (path for path in python_files(top) if not re.match(r"test_|conftest|.*_test\.py", path.name))
    files = [
        (given / path.relative_to(top)).as_posix()
        for path in projects or (path for path in sources if builds_an_agent(path.read_bytes()))
    ]
    if not files:
        raise UsageError(f"{given} holds no suite and no agent. Name the file that builds your graph.")
    if len(files) > 1:
        more = [f"and {len(files) - _MOST_LISTED} more"] if len(files) > _MOST_LISTED else []
        raise UsageError(f"{given} holds several agents. Name one:{_listed(files[:_MOST_LISTED] + more)}")
    return files[0]


def _only_agent_in(file: str, folder: Path) -> str:
    module = import_file(find_file(file, folder))
    match [f"{file}:{name}" for name in _agents_in(module)]:
        case [only]:
            return only
        case [] if problems := list(_unusable_factories(module)):
            fix = "Add a function that takes no arguments and only returns the agent, here or in a file of its own."
            raise UsageError(f"{file} builds an agent only where simhuman cannot get at it:{_listed(problems)}\n{fix}")
        case []:
            raise UsageError(f"{file} holds no suite, no graph and no function that builds one. {_agents_elsewhere()}")
        case several:
            raise UsageError(f"{file} holds several agents. Name one:{_listed(several)}")


def _agents_elsewhere() -> str:
    files = ((getattr(module, "__dict__", {}).get("__file__"), module) for module in list(sys.modules.values()))
    own = ((file, module) for file, module in files if file and not is_library_file(file))
    if found := [f"{shown_path(file)}:{name}" for file, module in own for name in _agents_in(module)]:
        return f"Name the graph that it uses:{_listed(found)}"
    return "Write a function that takes no arguments and returns the graph, and name it as FILE.py:NAME."


def _listed(references: list[str]) -> str:
    return "".join(f"\n  {reference}" for reference in references)


def _is_web_app(value: Any) -> bool:
    return any(package_of(kind.__module__) in ("starlette", "fastapi", "flask") for kind in type(value).__mro__)


def _agents_in(module: ModuleType) -> list[str]:
    """Its graphs that are no part of another. With none, the functions that build one, or else its builders."""
    graphs = {id(graph): (name, graph) for name, graph in _graphs(vars(module))}.values()
    inner = {id(item) for _, graph in graphs for item in reach([graph], whole=True).graphs if item is not graph}
    outermost = [name for name, graph in graphs if id(graph) not in inner] or [name for name, _ in graphs]
    builders = [name for name, value in vars(module).items() if (found := _as_agent(value)) and not found[1]]
    return outermost or _factories(module, builders) or builders


def _graphs(names: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """With those that an object of the user's own class holds."""
    for name, value in list(names.items()):
        is_own = type(value).__module__ == names.get("__name__") and not _as_agent(value)
        attributes = getattr(value, "__dict__", {}) if is_own else {}
        held = {f"{name}.{key}": item for key, item in attributes.items()} or {name: value}
        yield from ((key, found[0]) for key, item in held.items() if (found := _as_agent(item)) and found[1])


def _as_agent(value: Any) -> tuple[Any, bool] | None:
    return ask(lambda adapter: adapter.as_agent(value))


def _runs() -> frozenset[str]:
    """The names that show that a function runs an agent, or waits for the console."""
    return framework_words("runs_an_agent") - {"batch", "abatch"} | {"input"}


def _defined_in(module: ModuleType) -> dict[str, Any]:
    callables = {name: value for name, value in vars(module).items() if callable(value)}
    return {name: value for name, value in callables.items() if getattr(value, "__module__", "") == module.__name__}


def _builds(used: set[str], builders: Sequence[str] = ()) -> bool:
    return any(map(_BUILDS.fullmatch, used)) or bool(used & framework_words("builds_an_agent").union(builders))


def _unusable_factories(module: ModuleType) -> Iterator[str]:
    """Each function that builds an agent, with why it was not called."""
    for name, value in _defined_in(module).items():
        if not _builds(used := _names_in(value)):
            continue
        if used & _runs():
            yield f"{name}() also runs it."
        elif lacking := lacking_arguments(value):
            yield f"{name}() needs {', '.join(lacking)}."


def _factories(module: ModuleType, builders: list[str]) -> list[str]:
    """A function that also runs what it builds is none, and nor is one that another calls."""
    defined = {name: value for name, value in _defined_in(module).items() if name != "main"}
    own = {name: _names_in(value) for name, value in defined.items()}
    building = {name for name, used in own.items() if _builds(used, builders)}
    building |= {name for name, used in own.items() if used & building and _returns(defined[name])}
    usable = [name for name in own if name in building and not own[name] & _runs()]
    usable = [name for name in usable if not lacking_arguments(defined[name])]
    return [name for name in usable if not any(name in own[other] for other in usable if other != name)]


def _names_in(value: Any) -> set[str]:
    """Those that a function uses. For a class, those of its constructor and of the methods that this calls."""
    if not isinstance(value, type):
        return _names_in_code(function.__code__) if (function := plain(inspect.unwrap(value))) else set()
    first = _names_in(vars(value).get("__init__"))
    called = (method for name, method in vars(value).items() if name in first and callable(method))
    return first.union(*(_names_in(method) - _runs() for method in called))


def _names_in_code(code: CodeType) -> set[str]:
    """With those of its comprehensions, which run with it. A function that it only defines does not."""
    inner = (item for item in code.co_consts if isinstance(item, CodeType))
    comprehensions = (item for item in inner if item.co_name.endswith(("comp>", "expr>")))
    return set(code.co_names).union(*map(_names_in_code, comprehensions))


def _returns(value: Any) -> bool:
    source = function_of(function.__code__) if (function := plain(inspect.unwrap(value))) else None
    return source is None or any(isinstance(node, ast.Return | ast.Yield) and node.value for node in ast.walk(source))
