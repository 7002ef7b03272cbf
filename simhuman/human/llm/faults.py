"""Why a call to a model failed, whether to try again, and what the user can do about it."""

import math
import time
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz

from simhuman._util.provider_faults import ProviderFault, causes_of, classify, status_of
from simhuman.errors import describe

MAX_RETRY_AFTER_SECONDS = 60.0
TIMEOUT_VARIABLE = "SIMHUMAN_MODEL_TIMEOUT"
MAX_TOKENS_VARIABLE = "SIMHUMAN_MODEL_MAX_TOKENS"
_LONGEST_DETAIL = 300


class InvalidOutput(Exception):
    """The model's output cannot be used. The reason is fed back to it, and `fix` is for the suite's author."""

    def __init__(self, reason: str, fix: str = "Use a more capable model.") -> None:
        super().__init__(reason)
        self.fix = fix


class EmptyResponse(Exception):
    """The server reported success, and sent no message."""


class FailedResponse(Exception):
    """The Responses API answered, with a status that says that the model did not."""


@dataclass(frozen=True)
class Fault:
    cause: str
    fix: str
    retry: bool = False


_PROVIDER_FAULTS: dict[ProviderFault | None, Fault] = {
    # Servers quote the key back, so their words are left out.
    "key": Fault(
        "the server refused the API key (401)",
        "Set OPENAI_API_KEY (or the key of your own model) to one that is valid for this server.",
    ),
    "denied": Fault("the server denied access (403)", "Check that OPENAI_API_KEY may use this model."),
    "not found": Fault(
        "the server knows no such model or address (404: {detail})",
        "Check the model's name (--model), and the server's address. It usually ends in /v1.",
    ),
    "quota": Fault("the account's quota is used up ({status})", "Add credit, or use another key or model."),
    "rate limit": Fault("the server's rate limit was reached (429)", "Lower --concurrency, or try later.", retry=True),
    "timeout": Fault(
        "the request timed out", f"Check the server, or raise {TIMEOUT_VARIABLE} (in seconds).", retry=True
    ),
    "server": Fault("the server failed ({detail})", "Check the server, or try later.", retry=True),
    "connection": Fault("no connection could be made", "Check the address, and that the server runs.", retry=True),
    "not JSON": Fault("the server's response was not JSON", "Check the address.", retry=True),
    None: Fault("the call failed ({detail})", "Check the model and its settings."),
}


def diagnose(error: BaseException) -> Fault:
    if isinstance(error, InvalidOutput):
        cause = f"its last output was refused because {str(error)[:_LONGEST_DETAIL].rstrip('.')}"
        return Fault(cause, error.fix, retry=True)
    if isinstance(error, EmptyResponse):
        return Fault("the server's response held no message", "Check the server and its address.", retry=True)
    fault = _PROVIDER_FAULTS[classify(error)]
    detail = " ".join(describe(error).split())[:_LONGEST_DETAIL].rstrip(".")
    return replace(fault, cause=fault.cause.format(detail=detail, status=status_of(error)))


def retry_after(error: BaseException) -> float | None:
    """The seconds for which the server asked to be left alone, up to a limit."""
    for link in causes_of(error):
        headers = getattr(getattr(link, "response", None), "headers", None) or {}
        for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
            if (seconds := _seconds(headers.get(name, ""), unit)) is not None:
                return min(max(seconds, 0.0), MAX_RETRY_AFTER_SECONDS)
    return None


def _seconds(header: str, unit: float) -> float | None:
    try:
        number = float(header)
    except ValueError:
        moment = parsedate_tz(header)
        return mktime_tz(moment) - time.time() if moment else None
    return None if math.isnan(number) else number * unit
