"""Why a call to a model's provider failed.

This goes by status codes and class names, which providers' libraries share, so that none has to be imported.
"""

import re
from collections.abc import Iterator
from typing import Literal

ProviderFault = Literal[
    "key", "denied", "not found", "quota", "rate limit", "timeout", "server", "connection", "not JSON"
]
_BY_STATUS: dict[int, ProviderFault] = {401: "key", 402: "quota", 403: "denied", 404: "not found", 429: "rate limit"}
# An error inside a stream comes with a 200, and one from a deployment is only text. These are the providers' codes.
_BY_CODE: dict[ProviderFault, str] = {
    "key": r"API_KEY_INVALID|NoCredentialsError|UnrecognizedClient|ExpiredToken|[Aa]uthentication_?[Ee]rror",
    "quota": r"insufficient_quota|ServiceQuotaExceeded",
    "rate limit": r"rate_limit_e|RateLimitError|[Tt]hrottlingException|RESOURCE_EXHAUSTED|ResourceExhausted",
    "timeout": r"[Mm]odelTimeoutException|APITimeoutError|DEADLINE_EXCEEDED",
    "server": (
        r"server_error|overloaded_error|OverloadedError|\bapi_error|[Ii]nternalServerE|[Ss]erviceUnavailable"
        r"|[Mm]odel(?:StreamError|NotReady)Exception|\b(?:UNAVAILABLE|INTERNAL)\b|IncompleteStreamError|FailedResponse"
    ),
    "connection": r"APIConnectionError|IncompleteRead|ResponseStreamingError",
}


def classify(error: BaseException) -> ProviderFault | None:
    """None when the provider refused the request itself, as with a 400, or when it was not involved."""
    status = status_of(error)
    classes = " ".join(kind.__name__ for link in causes_of(error) for kind in type(link).__mro__)
    if status == 429 and "insufficient_quota" in f"{error} {getattr(error, 'code', '')}":
        return "quota"
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if (named := named_in(f"{classes} {error}")) is not None and (status is None or named != "server"):
        return named
    if status is None and "invalid_request_error" in f"{error} {getattr(error, 'type', '')}":
        return None
    if status == 408 or "Timeout" in classes:
        return "timeout"
    if (status or 0) >= 500 or (status is None and "APIError" in classes and "Connect" not in classes):
        return "server"
    if status is None and any(name in classes for name in ("Connect", "TransportError")):
        return "connection"
    return "not JSON" if "JSONDecodeError" in classes else None


def named_in(text: str) -> ProviderFault | None:
    """The fault whose code or class a text names."""
    return next((fault for fault, codes in _BY_CODE.items() if re.search(codes, text)), None)


def status_of(error: BaseException) -> int | None:
    for link in causes_of(error):
        response = getattr(link, "response", None)
        codes = [
            getattr(link, "status_code", None),
            getattr(response, "status_code", None),
            getattr(link, "code", None),
        ]
        if isinstance(response, dict):  # Amazon's
            codes.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
        if found := [code for code in codes if isinstance(code, int) and 400 <= code < 600]:
            return found[0]
    return None


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__
