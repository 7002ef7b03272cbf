"""A contact with the outside: what it is, whose line made it, and whether it goes through all the same."""

import gc
import os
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
from simhuman.intercept.guard.stacks import Caller

_ALWAYS_THROUGH = frozenset({"logging", "warnings", "importlib", "_frozen_importlib"})
"""What happens anywhere beneath these is logging or an import."""
_LOGGERS = frozenset({"structlog", "loguru"})


@dataclass(frozen=True)
class Touch:
    """`what` reads on from its subject, as in "writes notes.txt". `allow` is the name that would let it through."""

    what: str
    allow: str | None = None


@dataclass(frozen=True)
class Contact:
    """`site` is the nearest line of the user's code, or else of a library's. `stack` has the code that was running."""

    touch: Touch
    site: str | None
    stack: frozenset[CodeType]

    def __str__(self) -> str:
        return self.touch.what + (f" ({self.site})" if self.site else "")

    @property
    def allow_advice(self) -> str:
        """A sentence with a leading space, or nothing."""
        name = self.touch.allow
        return f' If that is harmless, add allow=["{name}"] (--allow).' if name else ""


def contact_at(stack: Sequence[Caller], touch: Touch, allowed: Allowed) -> Contact | None:
    """None if it is made for logging, for an import, or by an allowed package."""
    own = next((caller for caller in stack if is_own_code(caller.module)), None)
    beneath_own = {package_of(caller.module) for caller in takewhile(lambda caller: caller is not own, stack)}
    if beneath_own & _LOGGERS or any(map(allowed.has_name, beneath_own)):
        return None
    if any(package_of(caller.module) in _ALWAYS_THROUGH or _is_clean_up(caller.code) for caller in stack):
        return None
    libraries = (caller for caller in stack if package_of(caller.module) not in {*sys.stdlib_module_names, "simhuman"})
    at = own or next(libraries, None)
    site = None if at is None else f"{shown_path(at.code.co_filename)}:{at.line}"
    return Contact(touch, site, frozenset(caller.code for caller in stack))


def _is_clean_up(code: CodeType) -> bool:
    """Such code runs when an object is collected, whoever happens to be running then."""
    is_finalizer = code.co_name == "__del__" or code is weakref.finalize.__call__.__code__
    return is_finalizer or any(getattr(callback, "__code__", None) is code for callback in gc.callbacks)


def file_touch(verb: str, path: Any, allowed: Allowed) -> Touch | None:
    if not isinstance(path, str | bytes | PathLike):
        return Touch(f"{verb} an open file or pipe")
    name = shown_path(os.fsdecode(path))
    return None if allowed.has_path(path) else Touch(f"{verb} {name}", name)


def network_touch(verb: str, address: Any, allowed: Allowed) -> Touch | None:
    if not address:
        return Touch(f"{verb} an open connection")
    host = os.fsdecode((address[0] or "") if isinstance(address, tuple) else address)
    if isinstance(address, tuple) and address[1]:
        host = f"[{host}]:{address[1]}" if ":" in host else f"{host}:{address[1]}"
    return None if allowed.has_address(address) else Touch(f"{verb} {host}", host)
