"""Why a call to a model failed, whether to try again, and what the user can do about it."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

from simhuman.errors import describe

MAX_RETRY_AFTER_SECONDS = 60.0
TIMEOUT_VARIABLE = "SIMHUMAN_MODEL_TIMEOUT"
_LONGEST_DETAIL = 300


class InvalidOutput(Exception):
    """The model's output cannot be used. The reason is fed back to it."""


class EmptyResponse(Exception):
    """The server reported success, and sent no message."""


@dataclass(frozen=True)
class Fault:
    cause: str
    fix: str
    passing: bool = False


def diagnose(error: BaseException) -> Fault:
    """Goes by status codes and class names, which providers' libraries share, so that none has to be imported."""
    status = status_of(error)
    detail = " ".join(describe(error).split())[:_LONGEST_DETAIL].rstrip(".")
    classes = " ".join(kind.__name__ for link in _chain(error) for kind in type(link).__mro__)
    if isinstance(error, InvalidOutput):
        cause = f"its last output was refused because {str(error)[:_LONGEST_DETAIL].rstrip('.')}"
        return Fault(cause, "Use a more capable model.", passing=True)
    if isinstance(error, EmptyResponse):
        return Fault("the server's response held no message", "Check the server and OPENAI_BASE_URL.", passing=True)
    if status == 401:
        # Servers quote the key back, so their words are left out.
        fix = "Set OPENAI_API_KEY (or the key of your own model) to one that is valid for this server."
        return Fault("the server refused the API key (401)", fix)
    if status == 403:
        return Fault("the server denied access (403)", "Check that OPENAI_API_KEY may use this model.")
    if status == 404:
        fix = "Check the model's name (--model), and that OPENAI_BASE_URL is right. It usually ends in /v1."
        return Fault(f"the server knows no such model or address (404: {detail})", fix)
    if status == 402 or (status == 429 and "insufficient_quota" in f"{error} {getattr(error, 'code', '')}"):
        return Fault(f"the account's quota is used up ({status})", "Add credit, or use another key or model.")
    if status == 429:
        return Fault("the server's rate limit was reached (429)", "Lower --concurrency, or try later.", passing=True)
    if status == 408 or "Timeout" in classes:
        fix = f"Check the server, or raise {TIMEOUT_VARIABLE} (in seconds)."
        return Fault("the request timed out", fix, passing=True)
    if (status or 0) >= 500 or (status is None and "APIError" in classes and "Connect" not in classes):
        return Fault(f"the server failed ({detail})", "Check the server, or try later.", passing=True)
    if status is None and any(name in classes for name in ("Connect", "TransportError")):
        return Fault("no connection could be made", "Check OPENAI_BASE_URL, and that the server runs.", passing=True)
    if "JSONDecodeError" in classes:
        return Fault("the server's response was not JSON", "Check OPENAI_BASE_URL.", passing=True)
    return Fault(f"the call failed ({detail})", "Check the model and its settings.")


def status_of(error: BaseException) -> int | None:
    for link in _chain(error):
        response = getattr(link, "response", None)
        codes = (
            getattr(link, "status_code", None),
            getattr(response, "status_code", None),
            getattr(link, "code", None),
        )
        if found := [code for code in codes if isinstance(code, int) and 400 <= code < 600]:
            return found[0]
    return None


def retry_after(error: BaseException) -> float | None:
    """The seconds for which the server asked to be left alone, up to a limit."""
    for link in _chain(error):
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


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__
