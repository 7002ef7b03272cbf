"""Tells an agent's crash from a fault of the harness, the simulator or the set-up."""

import traceback

from simhuman._util.api_keys import missing_key, missing_key_message
from simhuman._util.imports import shown_path
from simhuman._util.user_code import is_library_file
from simhuman.errors import HarnessError, describe
from simhuman.intercept import stubs
from simhuman.intercept.scope import Scope
from simhuman.transcript import Stop

REFUSED_ANSWER = "The pause's response_schema refused the answer."


def explain(error: BaseException, scope: Scope, steps: int) -> Stop:
    """Why an exception out of the agent ends the conversation."""
    frames = traceback.extract_tb(error.__traceback__)
    if type(error).__name__ == "GraphRecursionError":
        message = f"The turn did not end within {steps} steps. If it needs more, raise Limits(steps=...)."
        return Stop(reason="runaway", message=message)
    if (excuse := _excuse(error, frames, scope)) is not None:
        return Stop(reason="error", message=excuse)
    own = [frame for frame in frames if not is_library_file(frame.filename)]
    place = f" at {shown_path(own[-1].filename)}:{own[-1].lineno}" if own else ""
    message = f"The agent raised {_one_line(error)}{place}"
    return Stop(reason="crash", message=message, traceback="".join(traceback.format_exception(error)))


def needs_async(error: BaseException) -> bool:
    """Whether an error may only mean that the agent was run in the wrong way."""
    return isinstance(error, NotImplementedError) or "No synchronous function provided" in str(error)


def _one_line(error: BaseException) -> str:
    return describe(error).partition("\n")[0][:300]


def _is_outage(error: BaseException) -> bool:
    """A provider's refusal of the request itself, such as a 400, is still the agent's fault."""
    if isinstance(status := getattr(error, "status_code", None), int):
        return status in (402, 403, 404, 408, 429) or status >= 500
    return any(part in type(error).__name__ for part in ("Connect", "Timeout"))


def _excuse(error: BaseException, frames: traceback.StackSummary, scope: Scope) -> str | None:
    if isinstance(error, HarnessError):
        return str(error)
    if (name := missing_key(error)) is not None:
        return missing_key_message(name)
    if getattr(error, "status_code", None) == 401 and type(error).__name__.endswith("AuthenticationError"):
        return "The provider refused the key of the agent's own model (401). Set a valid one in the environment."
    if error is scope.model_failure and _is_outage(error):
        return f"The agent's own model is not available ({_one_line(error)}). Check its server, name and quota."
    is_from_interrupt = any(frame.name == "interrupt" and is_library_file(frame.filename) for frame in frames)
    if is_from_interrupt and type(error).__name__ == "ValidationError":
        return f"{REFUSED_ANSWER} Fix the dialect or the persona's facts. {error}"
    return stubs.misfit(scope, error)
