"""Building a chat model, and getting valid structured output from one. This is the only retry layer."""

import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from time import sleep
from typing import TYPE_CHECKING, Any, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt, wait_exponential, wait_random

from simhuman._util.json_schema import Schema, problem
from simhuman._util.redaction import redactor
from simhuman.errors import ModelUnreachable, SimhumanError, SimulatorError, UsageError
from simhuman.human.llm.faults import TIMEOUT_VARIABLE, InvalidOutput, diagnose, retry_after
from simhuman.human.llm.json_call import JsonCaller

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import BaseMessage, MessageLikeRepresentation

T = TypeVar("T")
ATTEMPTS = 4
DEFAULT_TIMEOUT_SECONDS = 60.0
_BACK_OFF = wait_exponential(multiplier=0.25) + wait_random(0, 0.1)


def chat_model(name: str, *, need_key: bool = True) -> "BaseChatModel":
    """The named model on an OpenAI-compatible server. Playback sends nothing, so it does not `need_key`."""
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if need_key and not key:
        raise UsageError(
            f'The model "{name}" needs an API key, and OPENAI_API_KEY is not set. Set it (any value does for a local '
            "server), or leave out --model and SIMHUMAN_MODEL to use the offline persona."
        )
    timeout = _timeout()
    from langchain_openai import ChatOpenAI
    from pydantic import SecretStr

    return ChatOpenAI(model=name, api_key=SecretStr(key or "unused"), max_retries=0, timeout=timeout)


def ask(
    model: "BaseChatModel",
    messages: "Sequence[MessageLikeRepresentation]",
    schema: Schema,
    parse: Callable[[dict[str, Any]], T],
    *,
    who: str,
    defaults: Mapping[str, Any] | None = None,
) -> T:
    """What `parse` makes of the model's output, or a SimulatorError whose message starts with `who`.

    `schema` is a strict object schema, and `parse` only gets output that fits it once `defaults` have filled in the
    fields left out. It raises InvalidOutput to have the model try again, knowing the reason.
    """
    from langchain_core.messages import AIMessage, HumanMessage

    call = JsonCaller(model, schema, _timeout())
    history = _with_format(messages, schema)

    def attempt() -> T:
        output = None
        try:
            output = call(list(history))
            return parse(_checked(output, schema, defaults or {}))
        except InvalidOutput as reason:
            history.append(AIMessage("(no usable output)" if output is None else json.dumps(output)))
            history.append(HumanMessage(f"That output was refused because {reason}. Try again, with only the JSON."))
            raise

    retrying = Retrying(
        retry=retry_if_exception(_may_pass), stop=stop_after_attempt(ATTEMPTS), wait=_wait, sleep=sleep, reraise=True
    )
    try:
        return retrying(attempt)
    except SimhumanError:
        raise
    except Exception as error:
        fault, attempts = diagnose(error), retrying.statistics["attempt_number"]
        tries = f" in {attempts} attempts" if attempts > 1 else ""
        message = f"{who[:1].upper()}{who[1:]} got no usable answer from its model{tries}: {fault.cause}. {fault.fix}"
        # Not chained, since the cause may quote the key.
        raise (SimulatorError if isinstance(error, InvalidOutput) else ModelUnreachable)(redactor()(message)) from None


def _with_format(messages: "Sequence[MessageLikeRepresentation]", schema: Schema) -> "list[BaseMessage]":
    """The schema goes in the text as well: many servers enforce it without showing it to the model."""
    from langchain_core.messages import HumanMessage, convert_to_messages

    history = convert_to_messages(messages)
    wanted = f"Reply with only a JSON object that fits this schema:\n{json.dumps(schema, ensure_ascii=False)}"
    if history and isinstance(history[-1], HumanMessage) and isinstance(history[-1].content, str):
        # Some chat templates refuse two user messages in a row.
        return [*history[:-1], HumanMessage(f"{history[-1].content}\n\n{wanted}")]
    return [*history, HumanMessage(wanted)]


def _checked(output: dict[str, Any], schema: Schema, defaults: Mapping[str, Any]) -> dict[str, Any]:
    fields = schema.get("properties", output)
    given = {name: value for name, value in output.items() if name in fields}
    if output and not given:
        raise InvalidOutput(f"it had none of the fields {', '.join(fields)}")
    filled = given | {name: value for name, value in defaults.items() if given.get(name) is None}
    # A lone surrogate could be neither sent on nor saved.
    complete: dict[str, Any] = json.loads(json.dumps(filled, ensure_ascii=False).encode(errors="replace"))
    if reason := problem(complete, schema):
        raise InvalidOutput(f"it does not fit the schema: {reason}")
    return complete


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, Exception) and not isinstance(error, SimhumanError) and diagnose(error).retry


def _wait(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    if error is None or isinstance(error, InvalidOutput):
        return 0
    asked = retry_after(error)
    return _BACK_OFF(state) if asked is None else asked


def _timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE, "").strip()
    try:
        seconds = float(text or DEFAULT_TIMEOUT_SECONDS)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise UsageError(f'{TIMEOUT_VARIABLE} must be a number of seconds above 0, such as 120, not "{text}".')
    return seconds
