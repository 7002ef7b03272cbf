"""Placeholder API keys, so that an agent that builds its client early still loads with no key set."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

PLACEHOLDER_PREFIX = "simhuman-placeholder-for-"
_KEY_NAME = re.compile(r"\b[A-Z][A-Z0-9_]*_API_KEY\b")


def missing_key(error: BaseException) -> str | None:
    """The unset environment variable that an error complains of, if any."""
    return next((name for name in _KEY_NAME.findall(str(error)) if not os.environ.get(name)), None)


def missing_key_message(name: str, role: str = "agent") -> str:
    return (
        f"The {role}'s model needs {name}, which is not set. Set it, rerun a recording with --playback, "
        "or use `simhuman fuzz`, which needs no key."
    )


@contextmanager
def placeholder_keys(names: Iterable[str]) -> Iterator[None]:
    """Give each unset variable a placeholder for a while."""
    added = {name: PLACEHOLDER_PREFIX + name for name in names if not os.environ.get(name)}
    os.environ.update(added)
    try:
        yield
    finally:
        for name, value in added.items():
            if os.environ.get(name) == value:
                del os.environ[name]


def with_placeholder_keys(load: Callable[[], T], lacking: set[str] | None = None) -> T:
    """Load, and try again with a placeholder for each key that turns out to be missing.

    Setting them up front would hide a real key that the agent reads from its own .env file. `lacking` keeps
    their names for the next time.
    """
    lacking = set() if lacking is None else lacking
    while True:
        with placeholder_keys(list(lacking)):
            try:
                return load()
            except Exception as error:
                if (name := missing_key(error)) is None or name in lacking:
                    raise
        lacking.add(name)
