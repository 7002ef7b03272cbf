"""Checks on the arguments that users pass."""

from collections.abc import Mapping
from typing import Any

from simhuman.errors import UsageError


def listed(value: Any, kind: Any, subject: str) -> list[Any]:
    """One item or several, as a list."""
    is_single = isinstance(value, kind) or not hasattr(value, "__iter__")
    items = [] if value is None else [value] if is_single else list(value)
    for item in items:
        if not isinstance(item, kind):
            names = " or ".join(getattr(part, "__name__", str(part)) for part in getattr(kind, "__args__", [kind]))
            raise UsageError(f"{subject} holds {item!r}. It takes a list of {names.replace('Callable', 'functions')}.")
    return items


def whole_number(value: Any, subject: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise UsageError(f"{subject} is {value!r}. It takes a whole number, {least} or more.")
    return value


def mapping(value: Any, subject: str) -> dict[Any, Any]:
    if not isinstance(value, Mapping | None):
        raise UsageError(f"{subject} takes a dict, not {value!r}.")
    return dict(value or {})
