"""The errors that simhuman explains to its user, and the checks on arguments that raise them."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any


class SimhumanError(Exception):
    """A problem whose message names the cause and the fix, so it is shown without a traceback."""


class UsageError(SimhumanError, ValueError):
    """Raised for a bad argument or file, before anything runs. It is a `ValueError`, and its message names the fix.

    Example:
        from simhuman import Scenario, UsageError

        try:
            Scenario("says nothing")
        except UsageError as error:
            assert "has nothing to say" in str(error)
    """


class HarnessError(SimhumanError):
    """The harness could not go on with a conversation."""


class SimulatorError(HarnessError):
    """The simulated user or the judge gave no usable output."""


class ModelUnreachable(SimulatorError):
    """The fault lay with the server, the key or the network, and not with what the model wrote."""


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that another is probably a misspelling of."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, with a leading space, or nothing."""
    return "" if (meant := closest(name, known)) is None else f' Did you mean "{meant}"?'


def first_problem(error: Any, *path: str) -> str:
    """The place and the words of the first complaint in a pydantic error."""
    problem = error.errors()[0]
    return f"At {'.'.join(map(str, (*path, *problem['loc'])))}: {problem['msg']}."


def describe(error: BaseException) -> str:
    """An exception as one short phrase."""
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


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
