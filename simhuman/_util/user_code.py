"""The user's code: which modules are theirs, their functions and calls, and keeping it from ending the process."""

import ast
import atexit
import gc
import inspect
import linecache
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial, wraps
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + "/")
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](\w+)")
_frameworks = {"simhuman"}
_extensions: set[str] = set()
_adopted: set[str] = set()
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Site = tuple[CodeType, int]
"""Some code, and the offset of the instruction that it is at."""
end_process = os._exit
_OBJECTS_PER_COLLECTION = 50_000
_refusals: list[int] = []
"""The process of each `exits_refused` that is open."""
_process = os.getpid()


def add_framework(packages: Iterable[str], extensions: Iterable[str]) -> None:
    """`extensions` are the starts of the names of libraries that build on the framework, and are nobody's agent."""
    _frameworks.update(packages)
    _extensions.update(extensions)
    _forget()


def adopt(module_name: str | None) -> None:
    """Take the package that the agent comes from for the user's own."""
    if package_of(module_name) not in _adopted and not is_framework(module_name):
        _adopted.add(package_of(module_name))
        _forget()


@cache
def is_library_file(filename: str) -> bool:
    if (package := _installed_package(filename)) is not None:
        if package in _adopted:
            return False
        return package.startswith(tuple(_extensions)) or is_framework(package) or not _builds_on_a_framework(package)
    return filename.startswith(("<frozen", "<simhuman", *_LIBRARY_FOLDERS))


def _installed_package(filename: str) -> str | None:
    if (installed := _INSTALLED.match(filename)) is not None:
        return installed[1]
    # `pip install --target` fills a folder of any name, perhaps beside the user's own files.
    path = Path(filename)
    tops = (item for item in (path, *path.parents) if item.name in _installed_in(item.parent))
    return next((top.name.partition(".")[0] for top in tops), None) if path.is_absolute() else None


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    lines = (line for record in folder.glob("*.dist-info/RECORD") for line in record.read_bytes().splitlines())
    return frozenset(os.fsdecode(re.split(b"[/,]", line)[0]) for line in lines)


def package_of(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def file_of(module: object) -> str | None:
    """A module's `__file__`, read in a way that calls no `__getattr__` of its own."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def project_files() -> dict[str, str]:
    """The file of each imported module of the user's project, by the module's name. None is of an installed package."""
    files = ((name, file_of(module)) for name, module in list(sys.modules.items()))
    return {name: file for name, file in files if file and "-packages" not in file and not is_library_file(file)}


def is_framework(module_name: str | None) -> bool:
    return package_of(module_name) in _frameworks


def is_own_code(module_name: str | None) -> bool:
    """Whether a module is the user's: in their project, or in an installed agent."""
    if is_framework(module_name) or not module_name:
        return False
    if module_name == "__main__" and module_name in _adopted:  # a script is that module only while it runs
        return True
    module = sys.modules.get(module_name)
    if (filename := file_of(module)) is None:  # built in, or made at run time
        package = sys.modules.get(package_of(module_name))
        if package is not module and file_of(package):
            return is_own_code(package_of(module_name))
        return package_of(module_name) not in sys.stdlib_module_names
    return not is_library_file(filename)


def is_agent_code(module_name: str | None) -> bool:
    """Whether a module may hold an agent's tools and gates: the user's own, or a library built on a framework."""
    return is_own_code(module_name) or (
        not is_framework(module_name) and _builds_on_a_framework(package_of(module_name))
    )


def _forget() -> None:
    is_library_file.cache_clear()
    _builds_on_a_framework.cache_clear()


@cache
def _builds_on_a_framework(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return False
    if package.startswith(tuple(_extensions)):  # it may be only half imported as yet
        return True
    modules = [module for name, module in list(sys.modules.items()) if package_of(name) == package]
    values = (value for module in modules for value in list(getattr(module, "__dict__", {}).values()))
    definitions = (value for value in values if type(value) is FunctionType or issubclass(type(value), type))
    return any(is_framework(str(value.__module__)) for value in definitions)


def plain(function: Any) -> FunctionType | None:
    """The Python function behind a method, a partial or a caching decorator."""
    while not isinstance(function, FunctionType):
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif "__wrapped__" in getattr(function, "__dict__", ()):
            function = function.__wrapped__
        else:
            return None
    return function


def with_subclasses(*bases: type) -> list[Any]:
    """Some classes, and all that inherit from them."""
    kinds = list(bases)
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    return kinds


def signature_of(function: Any, *, follow_wrapped: bool = True) -> inspect.Signature:
    """`inspect.signature`, which from Python 3.14 on would fail on a name that only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def return_type(function: Any) -> Any:
    declared = signature_of(function, follow_wrapped=False).return_annotation
    return getattr(declared, "__forward_arg__", None if declared is inspect.Signature.empty else declared)


def layers_of(*outermost: Any) -> list[FunctionType]:
    """Some functions, each followed by those that it decorates."""
    found: list[FunctionType] = []
    for candidate in outermost:
        while (function := plain(candidate)) is not None and function not in found:
            found.append(function)
            candidate = vars(function).get("__wrapped__")
    return found


def closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def enclosed_functions(function: FunctionType) -> list[FunctionType]:
    return [item for item in closure_of(function).values() if type(item) is FunctionType]


@cache
def _functions_in(filename: str) -> list[Function]:
    """Each function of a file, the outer ones first."""
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, Function)]


def function_of(code: CodeType) -> Function | None:
    def first_line(node: Function) -> int:
        return min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))

    named = (node for node in _functions_in(code.co_filename) if getattr(node, "name", "<lambda>") == code.co_name)
    return next((node for node in named if first_line(node) == code.co_firstlineno), None)


@cache
def ordinal_of(site: Site) -> int:
    """Which of its function's calls of the same thing is being made here, counted from 1."""
    code, offset = site
    _, line, _, column = next(islice(code.co_positions(), offset // 2, None))
    for function in reversed(_functions_in(code.co_filename)):  # the innermost first
        if line is not None and function.lineno <= line <= (function.end_lineno or 0):
            calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
            if call := next((node for node in calls if (node.end_lineno, node.end_col_offset) == (line, column)), None):
                alike = [node for node in calls if ast.dump(node.func) == ast.dump(call.func)]
                return sum((node.lineno, node.col_offset) <= (call.lineno, call.col_offset) for node in alike)
    return 1


@contextmanager
def exits_refused() -> Iterator[None]:
    """`os._exit` raises in here. Afterwards it still cannot end with 0 from a thread or an exit handler."""
    global _process
    _watch_exits()
    _refusals.append(_process := os.getpid())
    try:
        yield
    finally:
        _refusals.pop()


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Collect garbage less often. At Python's own pace, that takes a tenth of a run."""
    threshold, *others = gc.get_threshold()
    is_ours = 0 < threshold < _OBJECTS_PER_COLLECTION  # another run may be under way
    if is_ours:
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        if is_ours:
            gc.set_threshold(threshold, *others)


def is_forked_child() -> bool:
    return os.getpid() != _process


def blame_for_exit(error: SystemExit, *, may_be_the_runner: bool) -> None:
    """During a run, this is replaced by what ends the caller's conversation."""


@wraps(end_process)
def _exit(status: int) -> None:
    caller = getattr(sys._getframe().f_back, "f_globals", {}).get("__name__", "")
    if is_forked_child() or caller.startswith("multiprocessing."):  # a child that ran a suite of its own
        end_process(status)
    is_main, is_refused = threading.current_thread() is threading.main_thread(), _process in _refusals
    if is_main and not threading.main_thread().is_alive():
        return  # an exit handler: the process is ending anyway, with the right code
    error = SystemExit(f"os._exit({status}) would have ended the process")
    # This is how a test runner gives up on a hung test.
    may_be_the_runner = status % 256 != 0 and not (is_refused and is_own_code(caller))
    blame_for_exit(error, may_be_the_runner=may_be_the_runner)
    if may_be_the_runner or (is_main and not is_refused):
        end_process(status)
    raise error


@cache
def _watch_exits() -> None:
    """Replace `os._exit` in every module that holds it. This is never undone, since exit handlers come last."""
    atexit.unregister(end_process)
    for module in list(sys.modules.values()):
        # Any other way to its names would load a lazy module.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        if package_of(str(names.get("__name__"))) != "simhuman":
            names.update({name: _exit for name, value in list(names.items()) if value is end_process})


def code_name(code: CodeType) -> str:
    """Names a function's code as plain data."""
    return f"{code.co_filename}:{code.co_firstlineno}:{code.co_qualname}"
