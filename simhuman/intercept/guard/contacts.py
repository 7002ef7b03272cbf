"""A contact with the outside: what it is, whose line made it, and whether it goes through all the same."""

import gc
import os
import re
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from os import PathLike
from types import CodeType
from typing import Any

from simhuman._util.imports import shown_path
from simhuman._util.user_code import is_own_code, package_of
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.copies import is_copy
from simhuman.intercept.guard.stacks import Caller

_IMPORTING = ("importlib._bootstrap", "_frozen_importlib")
_TRACING = re.compile(
    r"(?:opentelemetry|langfuse|logfire|langchain_core\.tracers|agents\.tracing"
    r"|langsmith\.(?:run_trees|run_helpers|_internal\._background_thread))(?:\.|$)"
)
_CHANGING_PART = re.compile(r"[0-9a-f-]*\d[0-9a-f-]*")


@dataclass(frozen=True)
class Touch:
    """`what` reads on from its subject, as in "writes notes.txt". `allow` is the name that would let it through."""

    what: str
    allow: str | None = None
    kind: str = "other"
    """It is "file" or "host" where `allow` is one."""
    is_copied: bool = False
    """It changes only a throwaway copy, so it need not be stopped."""
    is_certain: bool = True
    """Otherwise a function was entered that may make this contact, on a line where no hook would see it."""


@dataclass(frozen=True)
class Contact:
    """`site` is the nearest line of the user's code, or else of a library's. `stack` has the code that was running.

    `functions` are the user's own among that, as "module:name", the innermost first.
    """

    touch: Touch
    site: str | None
    stack: frozenset[CodeType]
    functions: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.touch.what + (f" ({self.site})" if self.site else "")

    @property
    def identity(self) -> object:
        """What is the same each time that the same code does the same thing, whatever ids and dates it uses."""
        return self.functions, _CHANGING_PART.sub("", self.touch.what)

    @property
    def allow_advice(self) -> str:
        """A sentence with a leading space, or nothing."""
        name = self.touch.allow
        return f' If that is harmless, add allow=["{name}"] (--allow).' if name else ""


def contact_at(stack: Sequence[Caller], touch: Touch, allowed: Allowed) -> Contact | None:
    """None if it is made for an import, for a trace, or by an allowed package."""
    own = [caller for caller in stack if is_own_code(caller.module)]
    beneath_own = {caller.module for caller in takewhile(lambda caller: not own or caller is not own[0], stack)}
    if any(map(_TRACING.match, beneath_own)) or any(map(allowed.has_name, map(package_of, beneath_own))):
        return None
    if any(caller.module.startswith(_IMPORTING) or _is_clean_up(caller.code) for caller in stack):
        return None
    libraries = (caller for caller in stack if package_of(caller.module) not in {*sys.stdlib_module_names, "simhuman"})
    at = own[0] if own else next(libraries, None)
    site = None if at is None else f"{shown_path(at.code.co_filename)}:{at.line}"
    functions = tuple(f"{caller.module}:{caller.code.co_qualname}" for caller in own)
    return Contact(touch, site, frozenset(caller.code for caller in stack), functions)


def _is_clean_up(code: CodeType) -> bool:
    """Such code runs when an object is collected, whoever happens to be running then."""
    is_finalizer = code.co_name == "__del__" or code is weakref.finalize.__call__.__code__
    return is_finalizer or any(getattr(callback, "__code__", None) is code for callback in gc.callbacks)


def file_touch(verb: str, path: Any, allowed: Allowed) -> Touch | None:
    if not isinstance(path, str | bytes | PathLike):
        return Touch(f"{verb} an open file or pipe")
    if is_copy(os.fsdecode(path)) or allowed.has_path(path):
        return None
    name = shown_path(os.fsdecode(path))
    return Touch(f"{verb} {name}", name, "file")


def network_touch(verb: str, address: Any, allowed: Allowed) -> Touch | None:
    if not address:
        return Touch(f"{verb} an open connection")
    host = os.fsdecode((address[0] or "") if isinstance(address, tuple) else address)
    if isinstance(address, tuple) and address[1]:
        host = f"[{host}]:{address[1]}" if ":" in host else f"{host}:{address[1]}"
    return None if allowed.has_address(address) else Touch(f"{verb} {host}", host, "host")
