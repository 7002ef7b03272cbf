"""Dialects say what a pause means. The suite's own are tried first, and an unknown pause is never guessed at."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from simhuman.dialects import forms, questions
from simhuman.dialects.payloads import as_data
from simhuman.dialects.unknown import unknown_pause_message
from simhuman.errors import HarnessError, describe
from simhuman.pauses import Dialect, Meaning, Pause
from simhuman.spec.target import Target

__all__ = ["interpret"]


def interpret(
    pause: Pause, target: Target, built_in: Sequence[Dialect], gates_near: Callable[[], list[str]]
) -> Meaning:
    for dialect in target.dialects:
        if (meaning := _ask(dialect, pause)) is not None:
            return meaning
    plain = replace(pause, value=as_data(pause.value))
    last_resort = partial(forms.response_schema, target, gates_near) if pause.schema else questions.plain
    for dialect in (*built_in, last_resort):
        try:
            meaning = dialect(plain)
        except (LookupError, TypeError, AttributeError, ValueError):
            break  # the payload looks like this dialect's, but is not
        if meaning is not None:
            return meaning
    raise HarnessError(unknown_pause_message(pause, list(target.gates)))


def _ask(dialect: Dialect, pause: Pause) -> Meaning | None:
    name = getattr(dialect, "__name__", repr(dialect))
    try:
        meaning = dialect(pause)
    except Exception as error:
        fix = "It sees every pause, and has to return None for those that are not its own."
        raise HarnessError(f"The dialect {name} raised {describe(error)} on {pause.value!r}. {fix}") from error
    if not isinstance(meaning, Meaning | None):
        raise HarnessError(f"The dialect {name} returned {meaning!r}. Return an Approval, a Question, a Batch or None.")
    return meaning
