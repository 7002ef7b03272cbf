"""Dialects say what a pause means. The suite's own are tried first, and an unknown pause is never guessed at."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from simhuman.dialects import questions
from simhuman.dialects.candidates import candidates_for
from simhuman.dialects.payloads import as_data
from simhuman.dialects.places import ReviewAt, UnknownPauseError, unknown_pause_message
from simhuman.dialects.questions import response_schema
from simhuman.errors import HarnessError, describe
from simhuman.pauses import Dialect, Meaning, Pause
from simhuman.spec.target import Target

__all__ = ["first_meaning", "interpret"]


def interpret(
    pause: Pause,
    target: Target,
    built_in: Sequence[Dialect],
    gates_near: Callable[[], list[str]],
) -> tuple[Meaning, bool]:
    """What a pause means, and whether a function of the suite's said so."""
    with suppress(UnknownPauseError):
        for dialect in target.dialects:
            if (meaning := _ask(dialect, pause)) is not None:
                return meaning, not isinstance(dialect, ReviewAt)
        last_resort = partial(response_schema, target, gates_near) if pause.schema else questions.plain
        if (meaning := first_meaning(pause, [*built_in, last_resort])) is not None:
            return meaning, False
    raise UnknownPauseError(unknown_pause_message(pause, list(target.gates), candidates_for(pause)[0]))


def first_meaning(pause: Pause, built_in: Sequence[Dialect]) -> Meaning | None:
    plain = replace(pause, value=as_data(pause.value))
    with suppress(LookupError, TypeError, AttributeError, ValueError):  # the payload only looks like that dialect's
        return next((meaning for dialect in built_in if (meaning := dialect(plain)) is not None), None)
    return None


def _ask(dialect: Dialect, pause: Pause) -> Meaning | None:
    name = getattr(dialect, "__name__", repr(dialect))
    try:
        meaning = dialect(pause)
    except UnknownPauseError:
        raise
    except Exception as error:
        fix = "It sees every pause, and has to return None for those that are not its own."
        raise HarnessError(f"The dialect {name} raised {describe(error)} on {pause.value!r}. {fix}") from error
    if not isinstance(meaning, Meaning | None):
        raise HarnessError(f"The dialect {name} returned {meaning!r}. Return an Approval, a Question, a Batch or None.")
    return meaning
