"""One call for a JSON object, in the best way that a chat model supports."""

import json
import re
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from threading import Thread
from typing import TYPE_CHECKING, Any

from simhuman._util.json_schema import Schema
from simhuman._util.provider_faults import status_of
from simhuman._util.redaction import remember_secret
from simhuman.errors import SimhumanError
from simhuman.human.llm.faults import EmptyResponse, InvalidOutput

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import BaseMessage

_SCHEMA_NAME = "reply"
_CUT_OFF = "it was cut off at the length limit. Keep it short"
_REFUSED = "it was a refusal. This is a harmless software test"
# The OpenAI client raises these in place of returning the message.
_BAD_ENDINGS = {
    "LengthFinishReasonError": _CUT_OFF,
    "ContentFilterFinishReasonError": _REFUSED,
    "OpenAIRefusalError": _REFUSED,
    "OutputParserException": "it was not valid JSON",
}


class JsonCaller:
    """Asks for structured output, and falls back on JSON in the text where the model or its server has none."""

    def __init__(self, model: "BaseChatModel", schema: Schema, timeout: float) -> None:
        self._is_openai = _is_openai(model)
        self._model = _without_retries(model, timeout) if self._is_openai else model
        self._schema = schema
        self._timeout = timeout
        self._structured = True

    def __call__(self, messages: "list[BaseMessage]") -> dict[str, Any]:
        try:
            # The OpenAI client has its own time-out.
            return self._call(messages) if self._is_openai else _within(self._timeout, lambda: self._call(messages))
        except Exception as error:
            if reason := _BAD_ENDINGS.get(type(error).__name__):
                raise InvalidOutput(reason) from error
            # Some gateways report a failure as a 200 with no choices, on which the client trips.
            tripped = isinstance(error, IndexError) or (isinstance(error, TypeError) and hasattr(error, "response"))
            if self._is_openai and tripped:
                raise EmptyResponse from error
            raise

    def _call(self, messages: "list[BaseMessage]") -> dict[str, Any]:
        if self._structured:
            try:
                return self._call_structured(messages)
            except Exception as error:
                unsupported = isinstance(error, NotImplementedError) or status_of(error) in (400, 422)
                if isinstance(error, SimhumanError) or not unsupported:
                    raise
                self._structured = False
        return _object_in(self._model.invoke(messages))

    def _call_structured(self, messages: "list[BaseMessage]") -> dict[str, Any]:
        if self._is_openai:
            wanted = {"name": _SCHEMA_NAME, "strict": True, "schema": self._schema}
            response_format = {"type": "json_schema", "json_schema": wanted}
            return _object_in(self._model.invoke(messages, response_format=response_format))
        titled = self._schema | {"title": _SCHEMA_NAME, "description": "Your reply."}
        result: Any = self._model.with_structured_output(titled, include_raw=True).invoke(messages)
        return result["parsed"] if isinstance(result["parsed"], dict) else _object_in(result["raw"])


def _is_openai(model: object) -> bool:
    # No such model can exist before its slow module is loaded.
    module = sys.modules.get("langchain_openai.chat_models.base")
    return isinstance(model, getattr(module, "BaseChatOpenAI", ()))


def _without_retries(model: Any, timeout: float) -> Any:
    """A copy, since the agent may share the model. It keeps the connection pool and any time-out of its own."""
    if hasattr(model.openai_api_key, "get_secret_value"):
        remember_secret(model.openai_api_key.get_secret_value())
    if model.root_client is None:
        return model
    client = model.root_client.with_options(max_retries=0, timeout=model.request_timeout or timeout)
    return model.model_copy(update={"root_client": client, "client": client.chat.completions, "max_retries": 0})


def _within(seconds: float, call: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Not an executor, whose threads are joined at exit: a hung model would hold the process."""
    outcome: Future[dict[str, Any]] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=copy_context().run, args=(work,), name="simhuman-model", daemon=True).start()
    return outcome.result(seconds)


def _object_in(message: "BaseMessage") -> dict[str, Any]:
    """The first JSON object in the text, whatever reasoning, prose or code fence surrounds it."""
    if message.additional_kwargs.get("refusal"):
        raise InvalidOutput(_REFUSED)
    text = re.sub(r"(?s)\A\s*<think>.*?</think>", "", message.text).strip()
    if not text:
        raise InvalidOutput("it was empty")
    try:
        found: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        endings = (message.response_metadata.get(key) for key in ("finish_reason", "stop_reason"))
        cut_off = any(ending in ("length", "max_tokens") for ending in endings)
        raise InvalidOutput(_CUT_OFF if cut_off else "it was not a valid JSON object") from None
    return found
