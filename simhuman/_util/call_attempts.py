"""Tells a recording that its caller did not use a model's reply, such as one that came after the time-out."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Attempt:
    """`failure` is what the caller got in place of a reply, whatever the model sent or may still send."""

    failure: Exception | None = None


current_attempt: ContextVar[Attempt | None] = ContextVar("simhuman_attempt", default=None)


@contextmanager
def attempting() -> Iterator[Attempt]:
    token = current_attempt.set(attempt := Attempt())
    try:
        yield attempt
    finally:
        current_attempt.reset(token)
