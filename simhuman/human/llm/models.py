"""The chat model that a name stands for, why a call of it failed, and whether to try again."""

import json
import logging
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING, Any, Literal, cast

from tenacity import RetryCallState, wait_exponential_jitter

from simhuman._util.made_up import PLACEHOLDER_PREFIX
from simhuman._util.redaction import redactor
from simhuman._util.settings import Placeholders, missing_key
from simhuman.errors import SimhumanError, UsageError, describe

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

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
DOCUMENTED, PREFERRED = "OPENAI_BASE_URL", "OPENAI_API_BASE"
MAX_RETRY_AFTER_SECONDS = 60.0
TIMEOUT_VARIABLE = "SIMHUMAN_MODEL_TIMEOUT"
MAX_TOKENS_VARIABLE = "SIMHUMAN_MODEL_MAX_TOKENS"
_LONGEST_DETAIL = 300
DEFAULT_TIMEOUT_SECONDS = 60.0
DEFAULT_MAX_TOKENS = 400
_OLLAMA_TAG = re.compile(r"latest$|\d[\d.x]*[bm]\b", re.IGNORECASE)  # as in deepseek:67b
ATTEMPTS = 4
_BACKOFF = wait_exponential_jitter(jitter=0.2)
REFUSED = "it was a refusal. This is a harmless software test"
_THINKING = re.compile(r"(?is)<(think(?:ing)?)>.*?</\1>")
# Some chat templates open the block themselves, and a block that is cut off never closes.
_HALF_A_BLOCK = re.compile(r"(?is)\A.*</think(?:ing)?>(?=[^{]*\{)|\A[^{]*<think(?:ing)?>.*")


# This goes by status codes and class names, which providers' libraries share, so that none has to be imported.
def classify_fault(error: BaseException) -> ProviderFault | None:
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
        response = _response_of(link)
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


def _response_of(error: BaseException) -> Any:
    with suppress(Exception):  # it may be a property that raises when there is none
        return getattr(error, "response", None)
    return None


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__


def name_of(model: object) -> str:
    names = (vars(model).get(field) for field in ("model_name", "model", "model_id", "deployment_name"))
    return next((name for name in names if isinstance(name, str)), type(model).__name__)


def address_of(model: object) -> str | None:
    """An OpenAI-compatible model's address, and the variable that set it."""
    url = str(getattr(getattr(model, "root_client", None), "base_url", ""))
    if not url:
        return None
    source = next((name for name in (PREFERRED, DOCUMENTED) if _address_in(name) == _bare(url)), None)
    return _shown(url) + (f", from {source}" if source else "")


def overruled_address() -> str | None:
    """LangChain reads a variable of its own before the one that the OpenAI client reads."""
    used, ignored = _address_in(PREFERRED), _address_in(DOCUMENTED)
    if not used or not ignored or used == ignored:
        return None
    return (
        f"The model is reached at {_shown(used)}, because {PREFERRED} wins over {DOCUMENTED}. "
        f"Unset {PREFERRED} to use {_shown(ignored)}."
    )


def _address_in(variable: str) -> str:
    return _bare(os.environ.get(variable, ""))


def _bare(url: str) -> str:
    """Not urlsplit, which takes part of a password for the path when it holds a slash."""
    return re.split(r"[?#]", re.sub(r"^(\w+://)?.*@", r"\1", url.strip()))[0].rstrip("/")


def _shown(url: str) -> str:
    return str(redactor()(_bare(url)))


class InvalidOutput(Exception):
    """The model's output cannot be used. The reason is fed back to it, and `fix` is for the suite's author."""

    def __init__(self, reason: str, fix: str = "Use a more capable model.") -> None:
        super().__init__(reason)
        self.fix = fix


class CutOff(InvalidOutput):
    def __init__(self) -> None:
        fix = f"Raise {MAX_TOKENS_VARIABLE} (or your own model's limit), or use a more capable model."
        super().__init__("it was cut off at the length limit. Keep it short", fix)


class EmptyResponse(Exception):
    """The server reported success, and sent no message."""


class FailedResponse(Exception):
    """The Responses API answered, with a status that says that the model did not."""


_MAY_PASS: set[ProviderFault] = {"rate limit", "timeout", "server", "connection", "not JSON"}
_CAUSE_AND_FIX: dict[ProviderFault | None, str] = {
    # Servers quote the key back, so their words are left out.
    "key": "the server refused the API key (401). Set {key} to one that is valid for this server.",
    "denied": "the server denied access (403). Check that {key} may use this model.",
    "not found": (
        "the server knows no such model or address (404: {detail}). "
        "Check the model's name (--model), and the server's address. It usually ends in /v1."
    ),
    "quota": "the account's quota is used up ({status}). Add credit, or use another key or model.",
    "rate limit": "the server's rate limit was reached (429). Lower --concurrency, or try later.",
    "timeout": f"the request timed out. Check the server, or raise {TIMEOUT_VARIABLE} (in seconds).",
    "server": "the server failed ({detail}). Check the server, or try later.",
    "connection": "no connection could be made. Check the address, and that the server runs.",
    "not JSON": "the server's response was not JSON. Check the address.",
    None: "the call failed ({detail}). Check the model and its settings.",
}


def cause_and_fix(error: BaseException, model: "BaseChatModel") -> str:
    """Why a call gave no usable answer, and what to do about it."""
    if isinstance(error, InvalidOutput):
        return f"its last output was refused because {str(error)[:_LONGEST_DETAIL].rstrip('.')}. {error.fix}"
    if isinstance(error, EmptyResponse):
        return "the server's response held no message. Check the server and its address."
    detail = " ".join(describe(error).split())[:_LONGEST_DETAIL].rstrip(".")
    return _CAUSE_AND_FIX[classify_fault(error)].format(
        detail=detail, status=status_of(error), key=_key_variable(model)
    )


def _key_variable(model: "BaseChatModel") -> str:
    """Of the variables that the model's own class reads, the first that is set."""
    variables = list(getattr(model, "lc_secrets", {}).values())
    return next((name for name in variables if os.environ.get(name)), next(iter(variables), "your model's key"))


def retry_after(error: BaseException) -> float | None:
    """The seconds for which the server asked to be left alone, up to a limit."""
    for link in causes_of(error):
        headers = getattr(_response_of(link), "headers", None) or {}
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


def chat_model(name: str, *, need_key: bool = True) -> "BaseChatModel":
    """A provider's model for "provider:model", or else one on an OpenAI-compatible server.

    A recording may answer every call, and then there is no `need_key`.
    """
    provider, _, rest = name.partition(":")
    if provider == "openai" and rest:
        return _on_openai_server(rest, need_key)
    model = _of_provider(provider, rest, need_key) if rest and not _OLLAMA_TAG.match(rest) else None
    return _on_openai_server(name, need_key) if model is None else model


def _of_provider(provider: str, name: str, need_key: bool) -> "BaseChatModel | None":
    """None if LangChain knows no such provider."""
    from langchain.chat_models import init_chat_model

    def build() -> "BaseChatModel":
        return init_chat_model(name, model_provider=provider)

    subject = f'The model "{provider}:{name}"'
    try:
        model = build() if need_key else Placeholders(are_told=False).load(build)
    except ImportError as error:
        package = next(iter(re.findall(r"langchain[-_][\w-]+", str(error))), f"langchain-{provider}").replace("_", "-")
        raise UsageError(f"{subject} needs a package that is missing. Install it: pip install {package}") from None
    except Exception as error:
        if isinstance(error, ValueError) and str(error).startswith("Unsupported"):
            return None
        if (variable := missing_key(error)) is not None:
            raise UsageError(_no_key(subject, variable)) from None
        raise UsageError(redactor()(f"{subject} could not be set up: {describe(error)}. Check its settings.")) from None
    # Some clients take an empty key, and fail only on their first call.
    keys = {variable: getattr(model, field, None) for field, variable in model.lc_secrets.items()}
    empty = [variable for variable, key in keys.items() if key is not None and not key and variable.endswith("API_KEY")]
    if need_key and empty and len(empty) == sum(key is not None for key in keys.values()):
        raise UsageError(_no_key(subject, empty[0]))
    return model


def _on_openai_server(name: str, need_key: bool) -> "BaseChatModel":
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if need_key and not key:
        raise UsageError(_no_key(f'The model "{name}"', "OPENAI_API_KEY", " (any value does for a local server)"))
    timeout, _ = limits()
    if need_key and (warning := overruled_address()):
        logging.getLogger("simhuman").warning(warning)
    from langchain_openai import ChatOpenAI
    from pydantic import SecretStr

    secret = SecretStr(key or PLACEHOLDER_PREFIX + "OPENAI_API_KEY")
    return ChatOpenAI(model=name, api_key=secret, max_retries=0, timeout=timeout)


def _no_key(subject: str, variable: str, aside: str = "") -> str:
    return (
        f"{subject} needs an API key, and {variable} is not set. Set it{aside}, or leave out --model and "
        "SIMHUMAN_MODEL to use the offline persona."
    )


def limits() -> tuple[float, int]:
    """The seconds and the tokens that one call may take."""
    seconds = _setting(TIMEOUT_VARIABLE, DEFAULT_TIMEOUT_SECONDS, "seconds")
    return seconds, math.ceil(_setting(MAX_TOKENS_VARIABLE, DEFAULT_MAX_TOKENS, "tokens"))


def _setting(variable: str, default: float, unit: str) -> float:
    text = os.environ.get(variable, "").strip()
    try:
        number = float(text or default)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise UsageError(f'{variable} must be a number of {unit} above 0, such as {2 * default:.0f}, not "{text}".')
    return number


def pause_after_fault(state: RetryCallState) -> float:
    """The seconds to wait before the server is tried again."""
    error = _error_of(state)
    if (asked := retry_after(error)) is not None:
        return asked
    if _is_throttled(error):
        return min(_BACKOFF(state), MAX_RETRY_AFTER_SECONDS - state.idle_for)
    return _BACKOFF(state) / 4


def has_tried_enough(state: RetryCallState) -> bool:
    if _is_throttled(_error_of(state)):  # such limits are commonly counted by the minute
        return state.idle_for >= MAX_RETRY_AFTER_SECONDS
    return state.attempt_number >= ATTEMPTS


def may_pass(error: BaseException) -> bool:
    """Whether the fault is the server's, and worth another try."""
    if not isinstance(error, Exception) or isinstance(error, SimhumanError | InvalidOutput):
        return False
    return isinstance(error, EmptyResponse) or classify_fault(error) in _MAY_PASS


def _is_throttled(error: BaseException) -> bool:
    return classify_fault(error) == "rate limit" and retry_after(error) is None


def _error_of(state: RetryCallState) -> BaseException:
    return cast(BaseException, state.outcome and state.outcome.exception())


def object_in_text(text: str) -> dict[str, Any]:
    """The first JSON object in the text, whatever thinking, prose or code fence surrounds it."""
    from langchain_core.utils.json import parse_json_markdown

    def first_object(part: str) -> Any:
        """LangChain's own parser would complete an object that was cut off, and half a message would be sent."""
        return json.JSONDecoder(strict=False).raw_decode(part, part.index("{"))[0]

    text = without_thinking(text).strip()
    try:
        return dict(parse_json_markdown(text, parser=first_object))
    except (ValueError, RecursionError):
        raise InvalidOutput("it was not a valid JSON object" if text else "it was empty") from None


def without_thinking(text: str) -> str:
    return _HALF_A_BLOCK.sub("", _THINKING.sub("", text))
