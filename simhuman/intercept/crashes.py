"""Tells an agent's crash from a fault of the harness, the simulator or the set-up."""

import traceback
from contextlib import suppress
from pathlib import Path

from simhuman._util import provider_faults
from simhuman._util.api_keys import missing_key, missing_key_message
from simhuman._util.imports import shown_path
from simhuman._util.redaction import redactor
from simhuman._util.user_code import is_library_file
from simhuman.errors import HarnessError, describe
from simhuman.intercept import stubs
from simhuman.intercept.placeholder_blame import placeholders_behind
from simhuman.intercept.scope import Scope
from simhuman.protocol.adapter import ErrorKind
from simhuman.protocol.endings import Crash, Ending, HarnessFault, MisfitPlaceholder, OverLimit, RefusedAnswer, Stopped
from simhuman.spec.world import NO_WORLD


def explain(error: BaseException, kind: ErrorKind | None, scope: Scope, steps: int) -> Ending:
    """Why an exception out of the agent ends the conversation."""
    frames = traceback.extract_tb(error.__traceback__)
    if kind == "step limit":
        return OverLimit("steps", steps)
    if kind == "bad answer":
        fix = "Fix the dialect or the persona's facts."
        return RefusedAnswer(f"The pause's response_schema refused the answer. {fix} {error}")
    if (excuse := _excuse(error, scope) or thread_advice(error, scope)) is not None:
        return HarnessFault(excuse)
    site = _site(frames)
    with suppress(Exception):  # a value that cannot be inspected must not hide the crash
        if blamed := placeholders_behind(error, scope.tools.placeholders):
            message = stubs.misfit_message(blamed, one_line(error) + (f" at {site}" if site else ""))
            return MisfitPlaceholder(message, tuple(item.name for item in blamed))
    key = error.args[0] if isinstance(error, KeyError) and error.args else None
    is_accident = isinstance(error, AttributeError | LookupError | TypeError)
    is_meant = bool(frames) and not is_accident and (frames[-1].line or "").startswith(("raise", "assert"))
    raised_by = f"{Path(frames[-1].filename).stem} {frames[-1].name}" if is_meant else None
    told = "".join(traceback.format_exception(error))
    return Crash(type(error).__name__, one_line(error), site, told, key, raised_by)


def of_exit(error: SystemExit, scope: Scope) -> Stopped:
    """End the conversation in which the agent tried to exit. An error that was never raised has the stack of now."""
    frames = traceback.extract_tb(error.__traceback__) or traceback.extract_stack()
    told = "".join(["Traceback (most recent call last):\n", *frames.format(), describe(error)])
    crash = Crash("SystemExit", one_line(error), _site(frames), told)
    if scope.life.status == "ended" and error.__traceback__ is None:
        scope.life.late_calls.append(f"{crash.stop.message}, after its conversation had ended.")
    return scope.life.abort(crash)


def _site(frames: traceback.StackSummary) -> str | None:
    own = [frame for frame in frames if not is_library_file(frame.filename)]
    return f"{shown_path(own[-1].filename)}:{own[-1].lineno}" if own else None


def thread_advice(error: BaseException, scope: Scope) -> str | None:
    """For a world that may be used only on the thread that made it."""
    if scope.world is NO_WORLD or "SQLite objects created in a thread" not in str(error):
        return None
    return "The world is used on the agent's own threads. Open it with sqlite3.connect(..., check_same_thread=False)."


def one_line(error: BaseException) -> str:
    return str(redactor()(describe(error))).partition("\n")[0][:300]


def _excuse(error: BaseException, scope: Scope) -> str | None:
    if isinstance(error, HarnessError):
        return str(error)
    if (name := missing_key(error)) is not None:
        return missing_key_message(name)
    from_model = (link for link in provider_faults.causes_of(error) if link in scope.models.failures)
    fault, is_from_model = (
        provider_faults.classify(failure := next(from_model, error)),
        failure in scope.models.failures,
    )
    if fault == "key" and (is_from_model or type(error).__name__.endswith("AuthenticationError")):
        return "The provider refused the key of the agent's own model (401). Set a valid one in the environment."
    if is_from_model and fault not in (None, "not JSON"):
        return f"The agent's own model is not available ({one_line(failure)}). Check its server, name and quota."
    return None
