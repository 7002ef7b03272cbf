"""Draws examples from a Hypothesis strategy, outside any test."""

import threading
from contextlib import suppress
from random import Random
from typing import TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, core, given, seed, settings
from hypothesis import strategies as st

T = TypeVar("T")
_lock = threading.RLock()  # older Hypothesis releases keep their state in globals


def examples(strategy: st.SearchStrategy[T], count: int, random_seed: int) -> list[T]:
    """Up to `count` examples, the same for the same seed."""
    drawn: list[T] = []

    @seed(random_seed)
    @settings(
        max_examples=count,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=Verbosity.quiet,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(example: T) -> None:
        drawn.append(example)

    with suppress(AttributeError):  # Hypothesis would make this itself, and then search the whole heap for it
        core.threadlocal._hypothesis_global_random = core.threadlocal._hypothesis_global_random or Random()
    with _lock:
        collect()
    return drawn
