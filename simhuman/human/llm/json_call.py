"""One call for a JSON object, in the best way that a chat model supports."""

import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from threading import Thread
from typing import TYPE_CHECKING, Any

from simhuman._util.call_attempts import attempting
from simhuman._util.json_schema import Schema
from simhuman._util.provider_faults import recorded_attempts_left, status_of
from simhuman._util.redaction import remember_secret
from simhuman.errors import SimhumanError
from simhuman.human.llm import version_1
from simhuman.human.llm.faults import EmptyResponse, FailedResponse, InvalidOutput
from simhuman.human.llm.json_text import REFUSED, CutOff, object_in, was_cut_off, without_thinking
from simhuman.human.llm.request_settings import THINKING_TOKENS, Settings, knowledge_of

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import BaseMessage

Reply = tuple["BaseMessage", Any]
"""A message, and what LangChain parsed from it."""

_SCHEMA_NAME = "reply"
# The OpenAI client raises these in place of returning the message.
_BAD_ENDINGS = {
    "ContentFilterFinishReasonError": REFUSED,
    "OpenAIRefusalError": REFUSED,
    "OutputParserException": "it was not valid JSON",
}


class JsonCaller:
    """Asks for structured output, and falls back on JSON in the text where the model or its server has none."""

    def __init__(self, model: "BaseChatModel", schema: Schema, timeout: float, cap: int, *, as_version_1: bool) -> None:
        self._is_openai = _is_openai(model)
        self._known = knowledge_of(model, is_openai=self._is_openai)
        self._model: Any = _without_retries(model, timeout) if self._is_openai else model
        self._schema, self._timeout, self._cap, self._as_version_1 = schema, timeout, cap, as_version_1
        self._settings = self._known.settings

    def __call__(self, messages: "list[BaseMessage]") -> dict[str, Any]:
        try:
            message, parsed = self._call(messages)
        except Exception as error:
            if type(error).__name__ == "LengthFinishReasonError":
                choices = getattr(getattr(error, "completion", None), "choices", ())
                self._note_cut_off("".join(choice.message.content or "" for choice in choices))
                raise CutOff from error
            if reason := _BAD_ENDINGS.get(type(error).__name__):
                raise InvalidOutput(reason) from error
            # Some gateways report a failure as a 200 with no choices, on which the client trips.
            tripped = isinstance(error, IndexError) or (isinstance(error, TypeError) and hasattr(error, "response"))
            if self._is_openai and tripped:
                raise EmptyResponse from error
            raise
        if self._as_version_1:
            return parsed if isinstance(parsed, dict) else version_1.object_in(message)
        if isinstance(parsed, dict):
            return {name: without_thinking(item) if isinstance(item, str) else item for name, item in parsed.items()}
        ending = {message.response_metadata.get(key) for key in ("status", "done_reason")}
        if was_cut_off(message) or ending & {"incomplete", "length"}:
            self._note_cut_off(message.text)
        return object_in(message)

    def _note_cut_off(self, text: str) -> None:
        """Tokens that left so little text went on thinking, which needs room of its own from now on."""
        self._known.thinks |= len(without_thinking(text)) < self._cap // 2

    def _call(self, messages: "list[BaseMessage]") -> Reply:
        while True:
            try:
                reply = self._attempt(messages, self._settings)
            except Exception as error:
                is_refusal = isinstance(error, NotImplementedError) or status_of(error) in (400, 422)
                plainer = self._settings.after_refusal(str(error)) if is_refusal else None
                if plainer is None or isinstance(error, SimhumanError) or recorded_attempts_left(error) == 0:
                    raise
                self._settings = plainer
            else:
                self._known.note_success(self._settings)
                return reply

    def _attempt(self, messages: "list[BaseMessage]", settings: Settings) -> Reply:
        cap = dict.fromkeys(settings.cap_names[:1], self._cap + THINKING_TOKENS * self._known.thinks)
        with attempting() as attempt:
            try:
                if self._is_openai:  # its client has a time-out of its own
                    return self._call_openai(messages, settings.structured, cap)
                return _within(self._timeout, lambda: self._call_other(messages, settings.structured, cap))
            except (TimeoutError, FailedResponse) as error:
                attempt.failure = error
                raise

    def _call_openai(self, messages: "list[BaseMessage]", structured: bool, cap: dict[str, int]) -> Reply:
        options: dict[str, Any] = dict(cap)
        if "max_tokens" in cap:  # LangChain would rename it
            options = {"extra_body": {**(self._model.extra_body or {}), **cap}}
        if structured:
            wanted = {"name": _SCHEMA_NAME, "strict": True, "schema": self._schema}
            options["response_format"] = {"type": "json_schema", "json_schema": wanted}
        message = self._model.invoke(messages, **options)
        if (status := message.response_metadata.get("status")) in ("failed", "cancelled"):
            raise FailedResponse(f'the response has the status "{status}"')
        return message, None

    def _call_other(self, messages: "list[BaseMessage]", structured: bool, cap: dict[str, int]) -> Reply:
        model = self._model.model_copy(update=cap) if cap else self._model
        if not structured:
            return model.invoke(messages), None
        titled = self._schema | {"title": _SCHEMA_NAME, "description": "Your reply."}
        result = model.with_structured_output(titled, include_raw=True).invoke(messages)
        return result["raw"], result["parsed"]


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


def _within(seconds: float, call: Callable[[], Reply]) -> Reply:
    """Not an executor, whose threads are joined at exit: a hung model would hold the process."""
    outcome: Future[Reply] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=copy_context().run, args=(work,), name="simhuman-model", daemon=True).start()
    return outcome.result(seconds)
