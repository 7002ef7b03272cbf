"""Tells compiled code, which no hook sees into, from Python and from the compiled code that only computes."""

import importlib
import importlib.util
import inspect
import mmap
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from importlib.machinery import EXTENSION_SUFFIXES
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import Any

from simhuman._util.user_code import file_of, is_framework, is_library_file, package_of
from simhuman.inspection.bytecode import mentions_of

_COMPUTING = frozenset(
    """numpy pandas pyarrow scipy sklearn matplotlib contourpy kiwisolver PIL pydantic pydantic_core
    yaml orjson ormsgpack msgpack msgspec ujson simplejson jiter tomli regex rapidfuzz rpds markupsafe lxml
    tiktoken xxhash uuid_utils zstandard brotli _brotli cryptography bcrypt truststore wrapt greenlet
    charset_normalizer chardet aiohttp multidict yarl frozenlist propcache websockets hiredis sqlalchemy
    google._upb google.protobuf coverage""".split()  # noqa: SIM905
)
"""Their compiled parts compute or parse. What they do with files and sockets goes through Python."""
_WRITERS = {
    "pyarrow": re.compile(r"write|Writer|OSFile|output_stream|memory_map|FileSystem|copy_files|[Ff]light"),
    "pandas.io": re.compile(r"^to_(?:parquet|feather|orc|iceberg)"),
    "lxml": re.compile(r"write|xmlfile"),
}
"""The exceptions, by name."""
_CALLED_UNSEEN = ("cython_function_or_method", "fused_cython_function", "nb_func", "nb_method")
_C_LIBRARIES = {"_ctypes": "ctypes", "ctypes": "ctypes", "_cffi_backend": "cffi", "_dbm": "dbm", "_gdbm": "dbm"}
_BINARIES = (*EXTENSION_SUFFIXES, ".dll", ".dylib")
_DEEPEST = 4
_MOST_ITEMS = 50


def only_computes(module: str) -> bool:
    package = package_of(module)
    return package in _COMPUTING or ".".join(module.split(".")[:2]) in _COMPUTING or package.endswith("__mypyc")


def has_writers(module: str) -> bool:
    return module.startswith(tuple(_WRITERS))


def is_a_writer(module: str, name: str) -> bool:
    """Whether this function or class of a computing package opens files or connections by itself."""
    return any(module.startswith(start) and writer.search(name) for start, writer in _WRITERS.items())


def is_foreign(module: str) -> bool:
    """Whether compiled code of this module may do anything."""
    return not (package_of(module) in sys.stdlib_module_names or is_framework(module) or only_computes(module))


@cache
def ships_binaries(module: str) -> bool:
    """Whether a module's package has compiled parts. In a namespace such as `google`, each package counts alone."""
    parts = module.split(".")
    for depth in range(1, len(parts) + 1):
        attributes = getattr(sys.modules.get(".".join(parts[:depth])), "__dict__", {})
        if (file := attributes.get("__file__")) is not None:
            return _holds_binaries(os.path.dirname(file)) if "__path__" in attributes else file.endswith(_BINARIES)
    return False


def wraps_compiled_code(module: str) -> bool:
    """Whether a package in pure Python drives another's compiled code, as psycopg drives psycopg_binary."""
    return _package_holds_compiled_code(package_of(module)) or _holds_compiled_code(module)


def unseen_package(frame: FrameType) -> str | None:
    """The package of something that a function names, and could use with no event: Cython, ctypes and the like."""
    code, local = frame.f_code, frame.f_locals
    names = code.co_names
    values = [*map(frame.f_globals.get, names), *map(local.get, code.co_freevars), *_compiled_imports(frame)]
    values += [value for value in local.values() if not isinstance(value, dict | list)]  # those are the agent's data
    for _ in range(_DEEPEST):
        if found := next(filter(None, map(_unseen_in, values)), None):
            return found
        values = list({id(part): part for value in values for part in _parts(value, names)}.values())
    return None


@cache
def _holds_binaries(folder: str) -> bool:
    return any(name.endswith(_BINARIES) for _, _, names in os.walk(folder) for name in names)


@cache
def _package_holds_compiled_code(package: str) -> bool:
    is_namespace = getattr(sys.modules.get(package), "__file__", None) is None
    return not is_namespace and any(
        _holds_compiled_code(name) for name in list(sys.modules) if package_of(name) == package
    )


def _holds_compiled_code(module: str) -> bool:
    for value in list(getattr(sys.modules.get(module), "__dict__", {}).values()):
        kind = type(value)
        if issubclass(kind, ModuleType):
            home = vars(value).get("__name__")
        else:
            home = value.__module__ if issubclass(kind, type) or inspect.isbuiltin(value) else kind.__module__
        file = file_of(sys.modules.get(str(home))) or ""
        if (file.endswith(_BINARIES) and is_foreign(str(home))) or _unseen_in(value):
            return True
    return False


def _unseen_in(value: Any) -> str | None:
    kind = type(value)
    if kind.__name__ in _CALLED_UNSEEN or issubclass(kind, type):
        module = str(getattr(value, "__module__", None))
        is_unseen = is_foreign(module) and not issubclass(kind, type)
        return package_of(module) if is_unseen or is_a_writer(module, value.__name__) else None
    if kind is mmap.mmap:
        return None if value.closed or memoryview(value).readonly else "mmap"
    for base in kind.__mro__[:-1]:
        package = _C_LIBRARIES.get(str(base.__module__))
        if package and (callable(value) or package == "dbm" or base.__name__ in ("CDLL", "Lib")):
            return package
    return None


def _parts(value: Any, names: Iterable[str]) -> list[Any]:
    """What code that uses these attribute names can get from a value. None of the value's own code is run."""
    kind = type(value)
    if value is None or kind in (str, int, float, bool, bytes, FunctionType):
        return []
    if kind in (dict, list, tuple):
        return list(islice(value.values() if kind is dict else value, _MOST_ITEMS))
    if kind is partial:
        return [value.func]
    if inspect.ismethod(value):
        return [value.__func__]
    namespaces = [vars(base) for base in (value if issubclass(kind, type) else kind).__mro__[:-1]]
    with suppress(AttributeError, TypeError):
        namespaces.append(object.__getattribute__(value, "__dict__"))
    return [namespace[name] for namespace in namespaces for name in names if name in namespace]


def _compiled_imports(frame: FrameType) -> Iterator[Any]:
    """The modules that a function imports in its body. An installed, compiled one is imported now, to look inside."""
    for name in mentions_of(frame.f_code).imports:
        with suppress(Exception):
            spec = None if name in sys.modules else importlib.util.find_spec(package_of(name))
            folders = filter(is_library_file, (spec and spec.submodule_search_locations) or ())
            if any(map(_holds_binaries, folders)):
                importlib.import_module(name)
            yield sys.modules[name]
