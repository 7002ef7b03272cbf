"""Finds the agents in a folder or a file, and keeps a script from running one while it is imported."""

import ast
import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, Literal, NoReturn, TypeVar
from unittest import mock

from simhuman._util.files import python_files
from simhuman._util.imports import find_file, import_file, legible_text, shown_path
from simhuman._util.user_code import function_of, is_library_file, package_of, plain
from simhuman.adapters.factories import class_of, lacking_arguments
from simhuman.adapters.langgraph import databases
from simhuman.adapters.listing import FRAMEWORKS, Framework, before_imports, builds_an_agent, resolve
from simhuman.errors import UsageError
from simhuman.inspection.walker import ask, framework_words, in_use, reach
from simhuman.runtime.run_records import call_site

T = TypeVar("T")
_BUILDS = re.compile(r"create_(\w+_)?(agent|supervisor|swarm)")
_PROJECT_FILE = "langgraph.json"
_MOST_LISTED = 20
_RESUMES = re.compile(r"resume\s*=|(?:invoke|stream)\(\s*None|\.approve\(|DeferredToolResults")
_PAUSES = re.compile(
    r"\binterrupt(\(|_before|_after|_on)|NodeInterrupt|HumanInTheLoop"
    r"|(needs|requires?)_approval|approval_required|ApprovalRequired|CallDeferred"
)


@dataclass(frozen=True)
class Located:
    """The full `reference` of an agent. Its import may have `stopped_at` a line, for the reason in `why`."""

    reference: str
    stopped_at: str | None = None
    why: str = "would have run it"


@dataclass
class Found:
    """The `agents` to test, those that were `left_out` since they show no pause, and the `errors` of other files."""

    agents: list[Located]
    left_out: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class _RunOnImport(BaseException):
    """It is no Exception, so that the script's own handlers let it through."""

    def __init__(self) -> None:
        self.site, self.modules = call_site(), dict(sys.modules)


def web_app_in(file: str, folder: Path) -> tuple[str, Any] | None:
    """The name and the object of the FastAPI application that a file holds."""
    if not file.endswith(".py") or not (folder / file).is_file() or "FastAPI" not in legible_text(folder / file):
        return None
    try:
        with _runs_stopped(), databases.replaced():
            held = vars(import_file(find_file(file, folder))).items()
    except _RunOnImport:
        return None  # `find_agents` names the line
    return next((pair for pair in held if type(pair[1]).__name__ == "FastAPI"), None)


def program_kind(file: Path) -> Literal["terminal", "streamlit"] | None:
    """A guess at whether a script has its own way to ask the human. It only adds a search."""
    source = legible_text(file) if file.suffix == ".py" and file.is_file() else ""
    if re.search(r"(?m)^(?:import|from) streamlit\b", source):
        return "streamlit"
    return "terminal" if re.search(r"\binput\(|Prompt\.ask|Confirm\.ask", source) and _RESUMES.search(source) else None


def find_agent(reference: str, folder: Path) -> Located:
    return find_agents(reference, folder, only_one=True).agents[0]


def find_agents(reference: str, folder: Path, *, only_one: bool = False) -> Found:
    """Import what a reference, a file or a folder names. Of several agents, those are taken that can pause.

    An import is stopped where it would run an agent. With `only_one`, a second agent or a failed import is an error.
    """
    if "://" in reference:
        raise UsageError("A deployed graph cannot be fuzzed, since nothing can be stubbed there. Name its source file.")
    sources, left_out = _files_in(Path(reference), folder) if (folder / reference).is_dir() else ([reference], [])
    loaded: dict[Located, Any] = {}
    errors = []
    for source in (name for file in sources for name in _graphs_listed(file, folder)):
        try:
            loaded |= _load(source, folder)
        except UsageError as error:
            errors.append(error)
    if not loaded:
        raise errors[0]
    agents = _outermost(loaded)
    chosen = agents if len(agents) == 1 else [agent for agent in agents if _can_pause(loaded[agent])]
    if not chosen or (only_one and len(chosen) > 1):
        raise _several(reference, [agent.reference for agent in chosen or agents])
    if only_one and errors:
        raise errors[0]
    left_out += [agent.reference for agent in agents if agent not in chosen]
    return Found(chosen, left_out, list(map(str, errors)))


def _several(reference: str, names: list[str]) -> UsageError:
    more = [f"and {len(names) - _MOST_LISTED} more"] if len(names) > _MOST_LISTED else []
    return UsageError(f"{reference} holds several agents. Name one:{_listed(names[:_MOST_LISTED] + more)}")


def _graphs_listed(source: str, folder: Path) -> list[str]:
    if not source.endswith(".json"):
        return [source]
    from simhuman.adapters.langgraph.loading import graphs_listed

    names = graphs_listed(find_file(source, folder))
    return [f"{source}:{name}" for name in names] if len(names) > 1 else [source]


def _load(source: str, folder: Path) -> dict[Located, Any]:
    """If an import stops halfway, the agents that it has built by then are taken."""
    try:
        return {Located(reference): agent for reference, agent in _import_agents(source, folder).items()}
    except _RunOnImport as stop:
        site, why = stop.site, Located.why
        sys.modules.update(stop.modules)  # a failed import takes its modules out again
        fix = 'Put that code under `if __name__ == "__main__":`, and name the agent as FILE.py:NAME.'
        failure = UsageError(f"{site} runs the agent or reads input on import, and was stopped. {fix}")
    except UsageError as error:
        if (site := _keep_finished_module(error.__cause__)) is None:
            raise
        failure, why = error, f"raised {type(error.__cause__).__name__}"
    try:
        return {Located(reference, site, why): agent for reference, agent in _import_agents(source, folder).items()}
    except (_RunOnImport, UsageError):
        raise failure from None


def _import_agents(source: str, folder: Path) -> dict[str, Any]:
    with _runs_stopped(), databases.replaced():
        references = _agents_of_file(source, folder) if source.endswith(".py") else [source]
        agents = {reference: resolve(reference, folder) for reference in references}
        if web_apps := [reference for reference, agent in agents.items() if _is_web_app(agent)]:
            raise UsageError(f"{web_apps[0]} is a web app. {_agents_elsewhere()}")
    return agents


def _keep_finished_module(error: BaseException | None) -> str | None:
    """A script may fail after it has built its last graph, as when it draws that. Returns the line, if so."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__ if error else None))):
        file = frame.f_code.co_filename
        if frame.f_code.co_name == "<module>" and not is_library_file(file):
            rest = "".join(linecache.getlines(file)[line - 1 :]).encode()
            if not any(_graphs(frame.f_globals)) or builds_an_agent(rest) or b".compile(" in rest:
                return None
            module = sys.modules[frame.f_globals["__name__"]] = ModuleType(frame.f_globals["__name__"])
            vars(module).update(frame.f_globals)
            return f"{shown_path(file)}:{line}"
    return None


def _own_form(agent: Any) -> Any:
    """Without what a langgraph.json adds to it."""
    return getattr(agent, "agent", agent) if package_of(type(agent).__module__) == "simhuman" else agent


def _outermost(agents: dict[T, Any]) -> list[T]:
    """Each once, and none that is a part of another."""
    distinct = {id(_own_form(agent)): key for key, agent in reversed(agents.items())}
    if len(distinct) < 2:
        return list(distinct.values())
    inner: set[int] = set()
    for own, key in distinct.items():
        found = reach([_own_form(agents[key])], whole=True)
        inner |= {id(part) for part in (*found.graphs, *found.functions)} - {own}
    keys = [key for own, key in distinct.items() if own not in inner] or list(distinct.values())
    return [key for key in agents if key in keys]


def _can_pause(agent: Any) -> bool:
    """A guess from its objects and its code. What it leaves out is named in the report."""
    found = reach([_own_form(agent), class_of(_own_form(agent))], whole=True)
    holders = (*found.instances, *(tool.native for tool in found.tools))
    is_gated = any(adapter.declared_gates(holder) for holder in holders for adapter in in_use)
    has_breakpoints = any(
        getattr(graph, f"interrupt_{side}_nodes", None) for graph in found.graphs for side in ("before", "after")
    )
    own = [function for function in found.functions if not is_library_file(function.__code__.co_filename)]
    texts = [ast.unparse(source) for function in own if (source := function_of(function.__code__))]
    used = (function.__globals__.get(name) for function in own for name in function.__code__.co_names)
    texts += [kind.__name__ for kind in used if isinstance(kind, type)]  # it may be imported under another name
    return found.interrupts or is_gated or has_breakpoints or any(map(_PAUSES.search, texts))


@contextmanager
def _runs_stopped() -> Iterator[None]:
    """In here, running an agent or reading from the console raises `_RunOnImport`."""

    def stop(*args: Any, **kwargs: Any) -> NoReturn:
        raise _RunOnImport

    def prepare(framework: Framework) -> None:
        for owner, name in framework.prepare():
            patches.enter_context(mock.patch.object(owner, name, stop))

    with ExitStack() as patches, before_imports(prepare), mock.patch("builtins.input", stop):
        yield


def _files_in(given: Path, folder: Path) -> tuple[list[str], list[str]]:
    """Those to import, and those that build an agent with no sign of a pause."""
    top = folder / given

    def named(paths: Iterable[Path]) -> list[str]:
        return [(given / path.relative_to(top)).as_posix() for path in paths]

    projects = [*top.glob(_PROJECT_FILE)] or sorted(top.glob(f"[!.]*/{_PROJECT_FILE}"))
    sources = [path for path in python_files(top) if not re.match(r"test_|conftest|.*_test\.py", path.name)]
    files = projects or [path for path in sources if builds_an_agent(path.read_bytes())]
    if not files:
        raise UsageError(f"{given} holds no suite and no agent. Name the file that builds your graph.")
    chosen = files if len(files) == 1 else [path for path in files if not projects and _may_pause(path, sources)]
    # Two folders with a module of the same name cannot be imported into one process.
    homes = {path.parent for path in chosen if not (path.parent / "__init__.py").exists()}
    modules = [path.name for path in sources if path.parent in homes and path not in chosen]
    if not chosen or len(chosen) > _MOST_LISTED or len(set(modules)) < len(modules):
        raise _several(str(given), named(chosen or files))
    return named(chosen), named(path for path in files if path not in chosen)


def _may_pause(file: Path, sources: list[Path]) -> bool:
    """Whether a pause is written in a file, or in one that it seems to import."""
    files = [file]
    for path in files:
        if _PAUSES.search(text := legible_text(path)):
            return True
        imports = re.findall(r"(?m)^\s*(?:from|import) (?:[^(\n]*\([^)]*\)|.*)", text)
        words = set(re.findall(r"\w+", " ".join(imports)))
        modules = ((other.parent.name if other.stem == "__init__" else other.stem, other) for other in sources)
        files += [other for name, other in modules if name in words and other not in files]
    return False


def _agents_of_file(file: str, folder: Path) -> list[str]:
    module = import_file(find_file(file, folder))
    if names := _agents_in(module):
        return [f"{file}:{name}" for name in names]
    for framework in FRAMEWORKS:
        if any(map(framework.owns, list(vars(module).values()))):
            _ = framework.adapter  # it raises for a release whose agents cannot be recognised
    if problems := list(_unusable_factories(module)):
        fix = "Add a function that takes no arguments and only returns the agent, here or in a file of its own."
        raise UsageError(f"{file} builds an agent only where simhuman cannot get at it:{_listed(problems)}\n{fix}")
    raise UsageError(f"{file} holds no suite, no graph and no function that builds one. {_agents_elsewhere()}")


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
    """Its graphs that are no part of another, or else the functions that build one, or else its builders.

    If none of a kind can pause, a later kind that can is added. A factory that nothing calls counts as a graph.
    """
    graphs, defined = dict(_graphs(vars(module))), _defined_in(module)
    builders = {name: value for name, value in vars(module).items() if (found := _as_agent(value)) and not found[1]}
    factories = {name: defined[name] for name in _factories(module, list(builders))}
    source = legible_text(Path(module.__file__ or ""))
    uncalled = [name for name in factories if graphs and len(re.findall(rf"\b{name.split('.')[-1]}\b", source)) == 1]
    uncalled = [name for name in uncalled if not _names_in(factories[name]) & {*graphs, *builders}]
    first = {name: graphs[name] for name in _outermost(graphs)}
    first |= {name: factories[name] for name in uncalled if _can_pause(factories[name])}
    kinds = [kind for kind in (first, factories, builders) if kind]
    if len(kinds) > 1:
        pausing = next((kind for kind in kinds if any(map(_can_pause, kind.values()))), kinds[0])
        return list(first | pausing)  # so that the graphs that are left out get named
    return list(kinds[0]) if kinds else []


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
    """Its functions and classes, and the methods of those classes that do not build an agent as they are made."""
    callables = {name: value for name, value in vars(module).items() if callable(value)}
    own = {name: value for name, value in callables.items() if getattr(value, "__module__", "") == module.__name__}
    for name, kind in list(own.items()):
        if isinstance(kind, type) and not _builds(_names_in(kind)):
            methods = (key for key, item in vars(kind).items() if inspect.isroutine(item) and not key.startswith("__"))
            own |= {f"{name}.{key}": getattr(kind, key) for key in methods if callable(getattr(kind, key))}
    return own


def _builds(used: set[str], builders: Sequence[str] = ()) -> bool:
    return any(map(_BUILDS.fullmatch, used)) or bool(used & framework_words("builds_an_agent").union(builders))


def _unusable_factories(module: ModuleType) -> Iterator[str]:
    """Each function that builds an agent, with why it was not called."""
    for name, value in _defined_in(module).items():
        if not _builds(used := _names_in(value)):
            continue
        if used & _runs():
            yield f"{name}() also runs it."
        elif lacking_arguments(value):
            yield f"{name}() needs {', '.join(lacking_arguments(value, with_placeholders=False))}."


def _factories(module: ModuleType, builders: list[str]) -> list[str]:
    """A function that also runs what it builds is none, and nor is one that another calls."""
    defined = {name: value for name, value in _defined_in(module).items() if name != "main"}
    own = {name: _names_in(value) for name, value in defined.items()}
    building = {name for name, used in own.items() if _builds(used, builders)}

    def calls(name: str, other: str) -> bool:
        return name != other and other.rpartition(".")[2] in own[name]

    building |= {name for name in own if any(calls(name, other) for other in building) and _returns(defined[name])}
    usable = [name for name in own if name in building and not own[name] & _runs()]
    usable = [name for name in usable if not lacking_arguments(defined[name])]
    # One that needs no placeholder is preferred to another that calls it and needs one.
    plain_ones = [name for name in usable if not lacking_arguments(defined[name], with_placeholders=False)]
    usable = [name for name in usable if name in plain_ones or not any(calls(name, other) for other in plain_ones)]
    return [name for name in usable if not any(calls(other, name) for other in usable)]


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
