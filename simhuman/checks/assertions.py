"""Runs the user's own functions of a transcript: a scenario's expectations and a suite's checks."""

import asyncio
import inspect
import traceback
from collections.abc import Callable
from typing import Any

from simhuman.errors import HarnessError, describe
from simhuman.results import Violation
from simhuman.transcript import Asked, Transcript

Assertion = Callable[[Transcript], Any]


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
        message = str(error) or f"{name}: {traceback.extract_tb(error.__traceback__)[-1].line}"
    else:
        if inspect.isgenerator(outcome) or inspect.isasyncgen(outcome) or callable(outcome):
            what = "a function that it did not call" if callable(outcome) else "a generator"
            raise HarnessError(f"{name} returned {what}, so it checked nothing. Make it assert.")
        if outcome is None or outcome:
            return None
        message = f"{name} returned {outcome!r}."
    return Violation(check=check, message=message, hint=unknown_answers(transcript))


def unknown_answers(transcript: Transcript) -> str | None:
    pairs = zip(transcript.events, transcript.events[1:], strict=False)
    asked = [
        f'"{question.text}"'
        for question, answer in pairs
        if isinstance(question, Asked) and answer.type == "answer" and answer.source == "unknown"
    ]
    if not asked:
        return None
    return f"The persona didn't know the answer to {', '.join(dict.fromkeys(asked))}. It may lack a fact."
