"""Tells the user's code from that of libraries."""

import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + "/")
_frameworks = {"simhuman"}


def add_framework(packages: Iterable[str]) -> None:
    _frameworks.update(packages)
    _builds_on_a_framework.cache_clear()


@cache
def is_library_file(filename: str) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(filename).parts)
    return installed or filename.startswith(("<frozen", "<simhuman", *_LIBRARY_FOLDERS))


def package_of(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def is_framework(module_name: str | None) -> bool:
    return package_of(module_name) in _frameworks


def is_agent_code(module_name: str | None) -> bool:
    """Whether a module may hold an agent's tools and gates: the user's own, or a package built on a framework."""
    module = sys.modules.get(module_name or "")
    if is_framework(module_name):
        return False
    filename = getattr(module, "__dict__", {}).get("__file__")
    if filename is None:
        return package_of(module_name) not in sys.stdlib_module_names
    return not is_library_file(filename) or _builds_on_a_framework(package_of(module_name))


@cache
def _builds_on_a_framework(package: str) -> bool:
    if package in sys.stdlib_module_names:
        return False
    modules = [module for name, module in list(sys.modules.items()) if package_of(name) == package]
    values = (value for module in modules for value in list(getattr(module, "__dict__", {}).values()))
    definitions = (value for value in values if type(value) is type(package_of) or issubclass(type(value), type))
    return any(is_framework(str(value.__module__)) for value in definitions)
