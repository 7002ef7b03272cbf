"""Tells the user's code from that of libraries, wherever it is installed."""

import re
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]) + "/")
_INSTALLED = re.compile(r".*[/\\](?:site|dist)-packages[/\\](\w+)")
_frameworks = {"simhuman"}
_extensions: set[str] = set()
_adopted: set[str] = set()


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
    if (installed := _INSTALLED.match(filename)) is not None:
        package = installed[1]
        is_extension = package.startswith(tuple(_extensions))
        return package not in _adopted and (
            is_extension or is_framework(package) or not _builds_on_a_framework(package)
        )
    return filename.startswith(("<frozen", "<simhuman", *_LIBRARY_FOLDERS))


def package_of(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def is_framework(module_name: str | None) -> bool:
    return package_of(module_name) in _frameworks


def is_own_code(module_name: str | None) -> bool:
    """Whether a module is the user's: in their project, or in an installed agent."""
    if is_framework(module_name) or not module_name:
        return False
    module = sys.modules.get(module_name)
    filename = getattr(module, "__dict__", {}).get("__file__")
    if filename is None:  # built in, or made at run time
        package = sys.modules.get(package_of(module_name))
        if package is not module and getattr(package, "__dict__", {}).get("__file__"):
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
    definitions = (value for value in values if type(value) is type(package_of) or issubclass(type(value), type))
    return any(is_framework(str(value.__module__)) for value in definitions)
