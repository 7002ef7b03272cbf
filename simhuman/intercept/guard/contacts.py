"""A contact with the outside: what it is, whose line made it, and whether it goes through all the same."""

import gc
import os
import sys
import traceback
from dataclasses import dataclass
from itertools import takewhile
from os import PathLike
from types import CodeType, FrameType
from typing import Any

from simhuman._util.imports import shown_path
from simhuman._util.user_code import is_own_code, package_of
from simhuman.intercept.guard.allowed import Allowed

_ALWAYS_THROUGH = frozenset({"logging", "warnings", "importlib", "_frozen_importlib", "weakref"})
"""What happens anywhere beneath these is logging, an import, or the clean-up of an object that was collected."""
_LOGGERS = frozenset({"structlog", "loguru"})


@dataclass(frozen=True)
class Touch:
    """`what` reads on from its subject, as in "writes /tmp/a". `allow` is the name that would let it through."""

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


def contact_at(frame: FrameType, touch: Touch, allowed: Allowed) -> Contact | None:
    """None if it is made for logging, for an import, or by an allowed package."""
    frames = [item for item, _ in traceback.walk_stack(frame)]
    own = next((item for item in frames if is_own_code(module_of(item))), None)
    beneath_own = {package_of(module_of(item)) for item in takewhile(lambda item: item is not own, frames)}
    if beneath_own & (allowed.names | _LOGGERS):
        return None
    if any(package_of(module_of(item)) in _ALWAYS_THROUGH or _is_clean_up(item.f_code) for item in frames):
        return None
    libraries = (item for item in frames if package_of(module_of(item)) not in {*sys.stdlib_module_names, "simhuman"})
    at = own or next(libraries, None)
    site = None if at is None else f"{shown_path(at.f_code.co_filename)}:{at.f_lineno}"
    return Contact(touch, site, frozenset(item.f_code for item in frames))


def _is_clean_up(code: CodeType) -> bool:
    return code.co_name == "__del__" or any(getattr(callback, "__code__", None) is code for callback in gc.callbacks)


def module_of(frame: FrameType | None) -> str:
    return "" if frame is None else str(frame.f_globals.get("__name__", ""))


def file_touch(verb: str, path: Any, allowed: Allowed) -> Touch | None:
    if not isinstance(path, str | bytes | PathLike):
        return Touch(f"{verb} an open file or pipe")
    name = shown_path(os.fsdecode(path))
    return None if allowed.has_path(path) else Touch(f"{verb} {name}", name)


def network_touch(verb: str, address: Any, allowed: Allowed) -> Touch | None:
    if not address:
        return Touch(f"{verb} an open connection")
    host = os.fsdecode((address[0] or "") if isinstance(address, tuple) else address)
    return None if allowed.has_address(address) else Touch(f"{verb} {host}", host)
