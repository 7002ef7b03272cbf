"""Finding suite files without importing the others. This module is light, since the pytest plugin loads it."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from simhuman._util.files import python_files
from simhuman.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from simhuman.spec.plan import Plan


def holds_suite(path: Path) -> bool:
    """Whether a file assigns `suite` at its top level, and uses simhuman itself or through a module beside it."""
    source = legible_text(path)
    if "suite" not in source.lower():
        return False
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "simhuman" in source  # importing it explains what is wrong, where skipping it would hide a suite
    is_misnamed = any(map(_builds_scenarios, tree.body)) and not re.search(r"def test|\.a?run\(", source)
    if not is_misnamed and not any(map(_assigns_suite, tree.body)):
        return False
    imported = [node.module or "" for node in tree.body if isinstance(node, ast.ImportFrom)]
    imported += [alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    helpers = (folder / f"{name.replace('.', '/')}.py" for name in imported for folder in (path.parent, Path()))
    return "simhuman" in source or any("simhuman" in legible_text(helper) for helper in helpers)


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
            siblings = [item.name for item in path.parent.iterdir()] if path.parent.is_dir() else []
            advice = " Check the path, or write a first suite with `simhuman init`."
            raise UsageError(f"{path}: no such file or folder.{did_you_mean(path.name, siblings) or advice}")
        found = list(filter(holds_suite, python_files(path))) if path.is_dir() else [path]
        if not found:
            raise UsageError(f"{path} holds no suite. A suite file has a module-level `suite = Suite(...)`.")
        files.update((file.resolve(), file) for file in found)
    return list(files.values())


def load_plan(path: Path) -> "Plan":
    from simhuman._util.imports import import_file, make_importable
    from simhuman.suite import Suite

    if path.suffix != ".py":
        raise UsageError(f"{path} is not a suite. A suite is a Python file with `suite = Suite(...)`.")
    make_importable(path.parent, Path.cwd())
    suite = getattr(import_file(path), "suite", None)
    if not isinstance(suite, Suite):
        fix = "Add `suite = Suite(agent, gated=[...], scenarios=[...])`."
        raise UsageError(f"{path} has no module-level `suite`. {fix}")
    suite.plan.file = path.resolve()
    return suite.plan


def _builds_scenarios(node: ast.AST) -> bool:
    """A suite under another name has to be an error, or its tests would silently not run."""
    call = node.value if isinstance(node, ast.Assign | ast.Expr) else None
    is_suite = isinstance(call, ast.Call) and getattr(call.func, "id", None) == "Suite"
    return is_suite and any(keyword.arg == "scenarios" for keyword in getattr(call, "keywords", ()))


def _assigns_suite(node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
        return False
    if isinstance(node, ast.Name):
        return node.id == "suite" and isinstance(node.ctx, ast.Store)
    return any(map(_assigns_suite, ast.iter_child_nodes(node)))
