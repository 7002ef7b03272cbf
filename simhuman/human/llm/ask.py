"""Gets valid structured output from a chat model. This is the only retry layer."""

import json
from collections.abc import Callable, Mapping, Sequence
from time import sleep
from typing import TYPE_CHECKING, Any, TypeVar

from tenacity import Retrying, retry_if_exception

from simhuman._util.json_schema import Schema, problem
from simhuman._util.provider_faults import recorded_attempts_left
from simhuman._util.redaction import redactor
from simhuman.errors import ModelUnreachable, SimhumanError, SimulatorError
from simhuman.human.llm.address import address_of
from simhuman.human.llm.faults import InvalidOutput, diagnose
from simhuman.human.llm.json_call import JsonCaller
from simhuman.human.llm.named_models import limits
from simhuman.human.llm.retries import Retries

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import BaseMessage, MessageLikeRepresentation

T = TypeVar("T")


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

    call = JsonCaller(model, schema, *limits(), as_version_1=as_version_1)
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
        if recorded_attempts_left(error) is None and (address := address_of(model)):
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
