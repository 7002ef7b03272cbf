"""The errors that simhuman explains to its user. None of them is ever charged to the agent."""

from collections.abc import Iterable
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
