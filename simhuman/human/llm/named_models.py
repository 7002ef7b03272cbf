"""The chat model that a name stands for, and the limits on one call of it."""

import logging
import math
import os
import re
from typing import TYPE_CHECKING

from simhuman._util.api_keys import PLACEHOLDER_PREFIX, missing_key, with_placeholder_keys
from simhuman._util.redaction import redactor
from simhuman.errors import UsageError, describe
from simhuman.human.llm.address import overruled_address
from simhuman.human.llm.faults import MAX_TOKENS_VARIABLE, TIMEOUT_VARIABLE

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

DEFAULT_TIMEOUT_SECONDS = 60.0
DEFAULT_MAX_TOKENS = 400
_OLLAMA_TAG = re.compile(r"latest$|\d[\d.x]*[bm]\b", re.IGNORECASE)  # as in deepseek:67b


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
        model = build() if need_key else with_placeholder_keys(build)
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
