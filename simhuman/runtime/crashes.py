"""Tells an agent's crash from a fault of the harness, the simulator or the set-up."""

import traceback
from dataclasses import dataclass

from pydantic import ValidationError

from simhuman._util.imports import shown_path
from simhuman._util.redaction import redactor
from simhuman._util.settings import missing_key, missing_key_message
from simhuman._util.user_code import is_library_file, is_own_code
from simhuman.endings import Crash, Ending, HarnessFault, OverLimit, RefusedAnswer, Stopped
from simhuman.errors import HarnessError, describe
from simhuman.findings import remark
from simhuman.human.llm.models import causes_of, classify_fault
from simhuman.inspection.bytecode import mentions_of
from simhuman.protocol.adapter import ErrorKind
from simhuman.runtime.scope import Lifetime, Scope
from simhuman.spec.world import NO_WORLD


def explain(error: BaseException, kind: ErrorKind | None, scope: Scope, steps: int) -> Ending:
    """Why an exception out of the agent ends the conversation."""
    frames = traceback.extract_tb(error.__traceback__)
    if kind == "step limit":
        return OverLimit("steps", steps)
    if kind == "bad answer":
        fix = "Fix the dialect or the persona's facts."
        return RefusedAnswer(f"The pause's response_schema refused the answer. {fix} {error}")
    if (fault := _set_up_fault(error, scope.models.failures) or thread_advice(error, scope.world)) is not None:
        return HarnessFault(fault)
    key = error.args[0] if isinstance(error, KeyError) and error.args else None
    is_accident = isinstance(error, AttributeError | LookupError | TypeError)
    is_meant = bool(frames) and not is_accident and (frames[-1].line or "").startswith(("raise", "assert"))
    told = "".join(traceback.format_exception(error))
    return Crash(type(error).__name__, one_line(error), _site(frames), told, key, is_meant)


def of_exit(error: SystemExit, life: Lifetime) -> Stopped:
    """End the conversation in which the agent tried to exit. An error that was never raised has the stack of now."""
    frames = traceback.extract_tb(error.__traceback__) or traceback.extract_stack()
    told = "".join(["Traceback (most recent call last):\n", *frames.format(), describe(error)])
    crash = Crash("SystemExit", one_line(error), _site(frames), told)
    if life.status == "ended" and error.__traceback__ is None:
        life.late_calls.append(remark("late-call", "exit", crash=crash.stop.message))
    return life.abort(crash)


def _site(frames: traceback.StackSummary) -> str | None:
    own = [frame for frame in frames if not is_library_file(frame.filename)]
    return f"{shown_path(own[-1].filename)}:{own[-1].lineno}" if own else None


def thread_advice(error: BaseException, world: object) -> str | None:
    """For a world that may be used only on the thread that made it."""
    if world is NO_WORLD or "SQLite objects created in a thread" not in str(error):
        return None
    return "The world is used on the agent's own threads. Open it with sqlite3.connect(..., check_same_thread=False)."


def one_line(error: BaseException) -> str:
    return str(redactor()(describe(error))).partition("\n")[0][:300]


def _set_up_fault(error: BaseException, model_failures: list[Exception]) -> str | None:
    if isinstance(error, HarnessError):
        return str(error)
    if (name := missing_key(error)) is not None:
        return missing_key_message(name)
    failure = next((link for link in causes_of(error) if link in model_failures), error)
    fault, is_from_model = classify_fault(failure), failure in model_failures
    # A factory may try its key before any model call. The application's own login error is a crash like any other.
    is_of_a_client = type(error).__name__.endswith("AuthenticationError") and not is_own_code(type(error).__module__)
    if fault == "key" and (is_from_model or is_of_a_client):
        return "The provider refused the key of the agent's own model (401). Set a valid one in the environment."
    if is_from_model and fault not in (None, "not JSON"):
        return f"The agent's own model is not available ({one_line(failure)}). Check its server, name and quota."
    return None


@dataclass(frozen=True)
class CrashPoint:
    """Where and how the agent raised, to compare one attempt at a conversation with another."""

    kind: tuple[object, ...]
    """The error's class, with the key that was missing or the fields that were refused."""
    calls: tuple[tuple[str, int, int], ...]
    """Each of the agent's own functions on the stack, with the line and the column at which its operation ends."""

    @staticmethod
    def of(error: BaseException) -> "CrashPoint":
        kind: list[object] = [type(error).__name__]
        if isinstance(error, KeyError):
            kind.append(str(error))
        elif isinstance(error, ValidationError):
            kind += [(item["type"], item["loc"]) for item in error.errors()]
        own = (frame for frame in traceback.extract_tb(error.__traceback__) if not is_library_file(frame.filename))
        return CrashPoint(tuple(kind), tuple((item.name, item.end_lineno or 0, item.end_colno or 0) for item in own))

    def is_beyond(self, other: "CrashPoint") -> bool:
        """Whether the operation that raised in `other` went another way here. A crash before it shows nothing."""
        for ours, theirs in zip(self.calls, other.calls, strict=False):
            if ours != theirs:
                return ours[0] == theirs[0] and ours > theirs
        return self.calls == other.calls and self.kind != other.kind


def texts_near(error: BaseException) -> list[str]:
    """The texts in the last of the agent's functions that ran, and any key or attribute that it missed."""
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    own = [code for code in codes if not is_library_file(code.co_filename)]
    missed = error.args if isinstance(error, KeyError) else [error.name] if isinstance(error, AttributeError) else []
    values = [*missed, *(mentions_of(own[-1]).constants if own else ())]
    return list(dict.fromkeys(value for value in values if isinstance(value, str)))
