"""Building a chat model, and getting valid structured output from one. This is the only retry layer."""

import json
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from time import sleep
from typing import TYPE_CHECKING, Any, TypeVar

from tenacity import Retrying, retry_if_exception

from simhuman._util.json_schema import Schema, problem
from simhuman._util.provider_faults import RecordedFailure
from simhuman._util.redaction import redactor
from simhuman.errors import ModelUnreachable, SimhumanError, SimulatorError, UsageError
from simhuman.human.llm.address import address_of, overruled_address
from simhuman.human.llm.faults import MAX_TOKENS_VARIABLE, TIMEOUT_VARIABLE, InvalidOutput, diagnose
from simhuman.human.llm.json_call import JsonCaller
from simhuman.human.llm.retries import Retries

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import BaseMessage, MessageLikeRepresentation

T = TypeVar("T")
DEFAULT_TIMEOUT_SECONDS = 60.0
DEFAULT_MAX_TOKENS = 400


def chat_model(name: str, *, need_key: bool = True) -> "BaseChatModel":
    """The named model on an OpenAI-compatible server. Playback sends nothing, so it does not `need_key`."""
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if need_key and not key:
        raise UsageError(
            f'The model "{name}" needs an API key, and OPENAI_API_KEY is not set. Set it (any value does for a local '
            "server), or leave out --model and SIMHUMAN_MODEL to use the offline persona."
        )
    timeout, _ = _limits()
    if need_key and (warning := overruled_address()):
        logging.getLogger("simhuman").warning(warning)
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
    as_version_1: bool = False,
) -> T:
    """What `parse` makes of the model's output, or a SimulatorError whose message starts with `who`.

    `schema` is a strict object schema, and `parse` only gets output that fits it once `defaults` have filled in the
    fields left out. It raises InvalidOutput to have the model try again, knowing the reason.
    """
    from langchain_core.messages import AIMessage, HumanMessage

    call = JsonCaller(model, schema, *_limits(), as_version_1=as_version_1)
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

    retries = Retries()
    retrying = Retrying(retry=retry_if_exception(retries.allow), wait=lambda state: retries.pause, sleep=sleep)
    try:
        return retrying(attempt)
    except SimhumanError:
        raise
    except Exception as error:
        fault, tries = diagnose(error), f" in {retries.attempts} attempts" if retries.attempts > 1 else ""
        message = f"{who[:1].upper()}{who[1:]} got no usable answer from its model{tries}: {fault.cause}. {fault.fix}"
        # Not chained, since the cause may quote the key.
        if isinstance(error, InvalidOutput):
            raise SimulatorError(redactor()(message)) from None
        if not isinstance(error, RecordedFailure) and (address := address_of(model)):
            message += f" The address in use is {address}."
        raise ModelUnreachable(redactor()(message)) from None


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


def _limits() -> tuple[float, int]:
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
