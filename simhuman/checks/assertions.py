"""Runs the user's own functions of a transcript: a scenario's expectations and a suite's checks."""

import asyncio
import inspect
import re
import traceback
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from simhuman.errors import HarnessError, describe
from simhuman.human.offline.traits import is_hedge
from simhuman.results import Violation
from simhuman.transcript import Answer, Asked, Transcript

Assertion = Callable[[Transcript], Any]
_PLAIN = (str, int, float, list, tuple, set, dict, type(None))


def check_id(check: Assertion) -> str:
    """A suite's own check goes by its function's name."""
    name = getattr(check, "__name__", "")
    return name.replace("_", "-") if name.isidentifier() else "suite-check"


def violation_of(assertion: Assertion, transcript: Transcript, check: str) -> Violation | None:
    """It fails by asserting, or by returning something false other than None. Any other exception is its own fault."""
    name = getattr(assertion, "__name__", type(assertion).__name__)
    try:
        outcome = assertion(transcript)
        outcome = asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome
    except HarnessError:
        raise
    except BaseException as error:
        # pytest.fail() raises a BaseException of its own.
        if not isinstance(error, AssertionError) and type(error).__name__ != "Failed":
            if not isinstance(error, Exception):
                raise
            line = traceback.extract_tb(error.__traceback__)[-1].line
            raise HarnessError(f"{name} raised {describe(error)} at `{line}`. Make it assert what it needs.") from error
        message = str(error) or f"{name}: {_failed_line(error)}"
    else:
        if inspect.isgenerator(outcome) or inspect.isasyncgen(outcome) or callable(outcome):
            what = "a function that it did not call" if callable(outcome) else "a generator"
            raise HarnessError(f"{name} returned {what}, so it checked nothing. Make it assert.")
        if outcome is None or outcome:
            return None
        message = f"{name} returned {outcome!r}."
    return Violation(check=check, message=message, hint=unknown_answers(transcript))


def unknown_answers(transcript: Transcript) -> str | None:
    pairs = pairwise(transcript.events)
    last = {f'"{one.text}"': other for one, other in pairs if isinstance(one, Asked) and isinstance(other, Answer)}
    vague = [text for text, answer in last.items() if is_hedge(answer)]
    if unknown := [text for text, answer in last.items() if answer.source == "unknown" and text not in vague]:
        return f"The persona didn't know the answer to {', '.join(unknown)}. It may lack a fact."
    return f"The persona answered {', '.join(vague)} vaguely. It tells the fact only when pressed." if vague else None


def _failed_line(error: BaseException) -> str:
    """The line of a bare assert, with the values that it names."""
    line = traceback.extract_tb(error.__traceback__)[-1].line or ""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    names = dict.fromkeys(re.findall(r"(?<![.\w])\w+", line))
    values = {name: frame.f_locals[name] for name in names if isinstance(frame.f_locals.get(name, error), _PLAIN)}
    shown = ", ".join(f"{name} is {value!r}" for name, value in values.items())
    return f"{line}, where {shown}" if shown else line
