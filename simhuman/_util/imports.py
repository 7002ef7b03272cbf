"""Finds the user's files and suites, and imports them, with placeholders for the settings that they lack."""

import ast
import hashlib
import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from os import PathLike
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, TypeVar

from simhuman._util.files import python_files
from simhuman._util.user_code import adopt, exits_refused, file_of, is_library_file, package_of, project_files
from simhuman.errors import SimhumanError, UsageError, describe, did_you_mean

T = TypeVar("T")
_PROJECT_MARKS = (".git", "pyproject.toml", "requirements.txt", "langgraph.json")
_UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_MOVED = {
    r"langchain\.(schema|prompts|callbacks|output_parsers|docstore|load|tools\.base|tools\.render)": "langchain_core",
    r"langchain\.text_splitter": "langchain_text_splitters",
    r"langchain(_core)?\.pydantic_v1": "pydantic",
    r"langchain\.(llms|vectorstores|document_loaders|utilities|chat_models|embeddings)": "langchain_community",
    r"langchain(\.|$)": "langchain_classic",
}


def make_importable(*folders: Path) -> None:
    """Put folders on the import path, the first one foremost."""
    for folder in reversed(folders):
        if (entry := str(folder.resolve())) not in sys.path:
            sys.path.insert(0, entry)
    importlib.invalidate_caches()


def find_file(name: str | Path, folder: Path) -> Path:
    """A file named relative to `folder` or to the working directory."""
    for candidate in (folder / name, Path(name)):
        if candidate.is_file():
            return Path(os.path.normpath(candidate))
    advice = _similar_file(folder / name) or f" Check the path, which starts at {folder.resolve()}."
    raise UsageError(f"{name}: no such file.{advice}")


def _similar_file(missing: Path) -> str:
    siblings = [path.name for path in missing.parent.iterdir()] if missing.parent.is_dir() else []
    return did_you_mean(missing.name, siblings)


def import_file(path: Path) -> ModuleType:
    """Import a file under the name that its neighbours would use, so that its tools exist only once."""
    path = path.resolve()
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    make_importable(root, *([path.parent] if len(parts) == 1 else []), Path.cwd())
    sys.path += [str(above) for above in path.parents if above.name == "src" and str(above) not in sys.path]
    for module in list(sys.modules.values()):
        if file_of(module) == str(path):
            return module
    try:
        return _import_or_explain(str(path), lambda: _import_from_its_project(parts, path, root))
    except UsageError as error:
        if isinstance(error.__cause__, SyntaxError | ValueError) and not _is_text(path):
            raise UsageError(f"{shown_path(path)} is not UTF-8 text. Save it again as UTF-8.") from error
        raise


def import_needs_of(script: Path) -> None:
    """Run only the imports at the top level of a script, so that they get what any import does."""
    make_importable(script.parent, Path.cwd())

    def run_imports() -> None:
        source = ast.parse(script.read_bytes(), script)
        source.body = [node for node in source.body if isinstance(node, ast.Import | ast.ImportFrom)]
        exec(compile(source, script, "exec"), {"__name__": "__main__"})

    _import_or_explain(str(script), run_imports)


def _import_from_its_project(parts: list[str], path: Path, root: Path) -> ModuleType:
    """Import a file, and look further up its project for as long as that finds what it lacks."""
    while True:
        try:
            return _import_as(".".join(parts), path, root)
        except ModuleNotFoundError as error:
            if package_of(error.name) == root.name and "is not a package" in str(error):
                # A file that is named like its folder hides that folder, unless it is imported from above.
                sys.modules.pop(root.name, None)
                sys.path[:] = [str(root.parent), *(entry for entry in sys.path if entry != str(root))]
                root, parts = root.parent, [root.name, *parts]
                continue
            if (home := _home_of(package_of(error.name), path)) is None:
                raise
            sys.path.append(str(home))
        except ImportError as error:
            if "attempted relative import" not in str(error) or not root.name.isidentifier():
                raise
            root, parts = root.parent, [root.name, *parts]
            sys.path.append(str(root))
        importlib.invalidate_caches()


def _home_of(package: str, path: Path) -> Path | None:
    """The folder of the file's project that holds a package, unless that is on the import path already."""
    marked = (folder for folder in path.parents if any((folder / mark).exists() for mark in _PROJECT_MARKS))
    tops = [Path.cwd(), next(marked, path.parent)]
    inside = [folder for folder in path.parents if any(map(folder.is_relative_to, tops))]
    homes = [folder.parent for folder in path.parents if folder.name == package]
    for folder in (*inside, *(folder / "src" for folder in inside)):
        if (folder / f"{package}.py").is_file() or any(python_files(folder / package)):
            homes.append(folder)
    return next((home for home in homes if package and str(home) not in sys.path), None)


def _is_text(path: Path) -> bool:
    try:
        return "\0" not in importlib.util.decode_source(path.read_bytes())
    except (SyntaxError, ValueError):
        return False


def is_importable(reference: str) -> bool:
    """Whether a function's "module:name" leads to it. That of a local one, or of a running script's, does not."""
    return "<" not in reference and not reference.startswith("__main__:")


def load_object(reference: str, folder: Path, *, is_agent: bool = False) -> Any:
    """The object that "file.py:attr" or "package.module:attr" names."""
    source, _, attribute = reference.rpartition(":")
    if not source or not attribute:
        raise UsageError(f'"{reference}" does not name an object. Write "file.py:name" or "package.module:name".')
    if source.endswith(".py"):
        module = import_file(find_file(source, folder))
    else:
        make_importable(folder, Path.cwd())
        module = _import_or_explain(source, lambda: importlib.import_module(source))
    if is_agent:
        adopt(module.__name__)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        advice = did_you_mean(attribute, dir(module)) or " Name an object that the module defines."
        raise UsageError(f'{source} has no "{attribute}".{advice}') from None


def _import_as(name: str, path: Path, root: Path) -> ModuleType:
    top = name.partition(".")[0]
    if top in sys.modules:
        spec = getattr(sys.modules[top], "__spec__", None)
    else:
        spec = importlib.util.find_spec(top) if top.isidentifier() else None
    if spec and (spec.origin == str(path) or str(root / top) in (spec.submodule_search_locations or ())):
        return importlib.import_module(name)
    # Another module has this name, as happens with two suites called clarify.py.
    unique = f"{path.stem.replace('.', '_')}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(unique, path)
    if spec is None or spec.loader is None:
        raise UsageError(f"{path} is not a Python file. Name a file that ends in .py.")
    module = sys.modules[unique] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[unique]
        raise
    return module


def _import_or_explain(source: str, load: Callable[[], T]) -> T:
    from simhuman._util import made_up  # these two load pydantic, which --help does not need
    from simhuman._util.settings import Placeholders, keys_typed

    known, given_before = set(sys.modules), made_up.given()

    def forget_own_modules() -> None:
        """One that was imported cleanly may hold a setting with no value."""
        for name in project_files().keys() - known:
            del sys.modules[name]
            package, _, attribute = name.rpartition(".")
            if package in sys.modules:
                vars(sys.modules[package]).pop(attribute, None)

    try:
        with exits_refused(), keys_typed():
            return Placeholders().load(load, forget_own_modules)
    except SimhumanError as error:
        raise UsageError(f"{_place(error) or source}: {error}") from error
    except ImportError as error:
        raise UsageError(f"{_place(error) or source}: {import_problem(error)}") from error
    except (Exception, SystemExit) as error:
        fix = "Fix that line: the file has to import cleanly."
        if names := [name for name in made_up.given() if name not in given_before]:
            fix = f"Set what has no value and got a placeholder ({', '.join(names)}), or fix that line."
        raise UsageError(f"{_place(error) or source}: raised {describe(error)} on import. {fix}") from error


def import_problem(error: ImportError) -> str:
    """The cause of a failed import, and its fix."""
    name, is_absent = error.name or "", isinstance(error, ModuleNotFoundError)
    what = f'there is no module "{name}".' if is_absent else f"raised {describe(error).partition(' (/')[0]} on import."
    if is_absent and (extra := re.fullmatch(r"langgraph\.(?:checkpoint|store)\.(sqlite|postgres|redis|mongodb)", name)):
        return f"{what} LangGraph ships it separately: pip install langgraph-checkpoint-{extra[1]}"
    release = {"langchain": "LangChain", "langchain_core": "LangChain", "langgraph": "LangGraph"}.get(package_of(name))
    if release and package_of(name) in sys.modules:
        if (home := next((home for old, home in _MOVED.items() if re.match(old, name)), None)) is None:
            return f"{what} It may be from {release} 0.x, and simhuman needs 1.0 or later. See its migration guide."
        install = "" if home in ("langchain_core", "pydantic") else f" (pip install {home.replace('_', '-')})"
        return f"{what} That is LangChain 0.x, and simhuman needs 1.0 or later. Import it from {home}{install}."
    if is_absent:
        return f"{what} Install it, or run simhuman from the folder that holds it."
    return f"{what} Fix that line, or install the release of the package that it was written for."


def _place(error: BaseException) -> str | None:
    if isinstance(error, SyntaxError) and error.filename:
        return f"{shown_path(error.filename)}, line {error.lineno}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library_file(frame.filename)]
    return f"{shown_path(frames[-1].filename)}, line {frames[-1].lineno}" if frames else None


def shown_path(path: str | Path) -> str:
    """A path as the user would type it: relative, when it is under the working directory."""
    return _relative(path, os.getcwd())


@lru_cache(maxsize=256)
def _relative(path: str | Path, folder: str) -> str:
    absolute = Path(folder, path)
    return (absolute.relative_to(folder) if absolute.is_relative_to(folder) else absolute).as_posix()


def declaring_file() -> Path | None:
    """The file whose code is calling into simhuman."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and package_of(frame.f_globals.get("__name__")) == "simhuman":
        frame = frame.f_back
    filename = frame.f_globals.get("__file__") if frame else None
    return Path(filename).resolve() if filename else None


def beside_caller(name: str | PathLike[str]) -> Path:
    """A path relative to the calling file or, where it exists only there, to the working directory."""
    beside = (declaring_file() or Path.cwd() / "_").parent / name
    return Path(name) if Path(name).exists() and not beside.exists() else beside.resolve()


def holds_suite(path: Path) -> bool:
    """Whether a file assigns `suite` at its top level, and uses simhuman itself or through other modules."""
    source = legible_text(path)
    if "suite" not in source.lower():
        return False
    try:
        tree = ast.parse(source)
    except _UNPARSABLE:
        return "simhuman" in source  # importing it explains what is wrong, where skipping it would hide a suite
    is_misnamed = any(map(_builds_scenarios, tree.body)) and not re.search(r"def test|\.a?run\(", source)
    if not is_misnamed and not any(map(_assigns_suite, tree.body)):
        return False
    return "simhuman" in source or _imports_simhuman(path)


def _imports_simhuman(path: Path) -> bool:
    """Whether any module of the project that a file imports, however indirectly, imports simhuman. None is run."""
    on_the_path = (Path(entry) for entry in sys.path if "-packages" not in entry and not is_library_file(entry))
    roots = [*path.resolve().parents, Path.cwd(), Path.cwd() / "src", *on_the_path]
    files = [path.resolve()]
    for file in files:
        source = legible_text(file)
        if re.search(r"\b(?:from|import).*\bsimhuman\b", source):
            return True
        with suppress(*_UNPARSABLE):
            files += _imported_files(ast.parse(source), file, roots).difference(files)
    return False


def _imported_files(tree: ast.Module, file: Path, roots: Sequence[Path]) -> set[Path]:
    """Each file that the imports of a file may stand for. An absolute import starts at any of the `roots`."""
    places: list[Path] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            places += [root.joinpath(*alias.name.split(".")) for root in roots for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            for root in file.parents[node.level - 1 : node.level] if node.level else roots:
                module = root.joinpath(*(node.module or "").split("."))
                places += [module, *(module / alias.name for alias in node.names)]  # a name may be a module too
    candidates = (name for place in places for name in (f"{place}.py", place / "__init__.py"))
    return {Path(name).resolve() for name in candidates if os.path.isfile(name)}


def legible_text(path: Path) -> str:
    """Enough of a file to tell a suite by, even one in UTF-16. Importing that one says what is wrong with it."""
    try:
        return path.read_text("utf-8-sig", "ignore").replace("\0", "") if path.is_file() else ""
    except OSError as error:
        raise UsageError(f"{path} may be a suite, but cannot be read: {error.strerror}. Fix or move it.") from None


def find_suite_files(paths: Sequence[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            advice = _similar_file(path) or " Check the path, or write a first suite with `simhuman init`."
            raise UsageError(f"{path}: no such file or folder.{advice}")
        found = list(filter(holds_suite, python_files(path))) if path.is_dir() else [path]
        if not found:
            raise UsageError(f"{path} holds no suite. A suite file has a module-level `suite = Suite(...)`.")
        files.update((file.resolve(), file) for file in found)
    return list(files.values())


def _builds_scenarios(node: ast.AST) -> bool:
    """A suite under another name has to be an error, or its tests would silently not run."""
    call = node.value if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr) else None
    if not isinstance(call, ast.Call) or "Suite" not in (getattr(call.func, "id", ""), getattr(call.func, "attr", "")):
        return False
    return any(keyword.arg == "scenarios" for keyword in call.keywords)


def _assigns_suite(node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
        return False
    if isinstance(node, ast.Name):
        return node.id == "suite" and isinstance(node.ctx, ast.Store)
    return any(map(_assigns_suite, ast.iter_child_nodes(node)))
