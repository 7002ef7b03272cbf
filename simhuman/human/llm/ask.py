"""Gets output that fits a strict schema from a chat model. This is the only retry layer."""

import inspect
import json
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from threading import Thread
from time import sleep
from typing import TYPE_CHECKING, Any, TypeVar

from tenacity import Retrying, retry_if_exception

from simhuman._util.json_data import Schema, branches, choices, problem
from simhuman._util.redaction import redactor, remember_secret
from simhuman.errors import ModelUnreachable, SimhumanError, SimulatorError
from simhuman.human.llm import models
from simhuman.human.llm.models import REFUSED, CutOff, EmptyResponse, FailedResponse, InvalidOutput, without_thinking

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import BaseMessage, MessageLikeRepresentation

is_own_call: ContextVar[bool] = ContextVar("simhuman_is_own_call", default=False)
"""True within `ask`. A recording keeps what came of such calls, and not the calls."""
ADDRESS_NOTE = " The address in use is "
THINKING_TOKENS = 8000
# Servers that lack the newer name may ignore it. Those that have dropped the older one refuse it, and say so.
CAP_NAMES = ("max_tokens", "max_completion_tokens")
_CAP_FIELDS = (*CAP_NAMES, "max_output_tokens", "num_predict", "max_new_tokens")
_known: dict[tuple[int, str], "Knowledge"] = {}
Reply = tuple["BaseMessage", Any]
"""A message, and what LangChain parsed from it."""
_SCHEMA_NAME = "reply"
# The OpenAI client raises these in place of returning the message.
_REFUSALS = ("ContentFilterFinishReasonError", "OpenAIRefusalError")
T = TypeVar("T")
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_STRUCTURE = ("type", "properties", "required", "additionalProperties", "items", "enum", "const")


@dataclass
class Knowledge:
    """What earlier calls have shown of a model and its server."""

    cap_names: tuple[str, ...]
    """The names that are left to try for the cap on its output. With none, no cap is sent."""
    thinks: bool
    takes_a_schema: bool | None = None
    """None until a call has succeeded."""


def knowledge_of(model: Any, *, is_openai: bool) -> Knowledge:
    """Lasts as long as the model, and is shared with copies that have the same client."""
    owner = getattr(model, "root_client", None) or model
    key = id(owner), str(getattr(model, "model_name", ""))
    if key not in _known:
        weakref.finalize(owner, _known.pop, key, None)
        profile = getattr(model, "profile", None) or {}
        thinks = profile.get("reasoning_output") or any(vars(model).get(n) for n in ("reasoning", "reasoning_effort"))
        _known.setdefault(key, Knowledge(_cap_names(model, is_openai), bool(thinks)))
    return _known[key]


def _cap_names(model: Any, is_openai: bool) -> tuple[str, ...]:
    """Empty for a model that came with a cap of its own."""
    fields = vars(model)
    given = [fields, fields.get("model_kwargs") or {}, fields.get("extra_body") or {}]
    if any(settings.get(name) is not None for settings in given for name in _CAP_FIELDS):
        return ()
    if is_openai:  # LangChain turns the newer name into that of the Responses API
        return CAP_NAMES[1:] if model._use_responses_api(model.model_kwargs) else CAP_NAMES
    return tuple(name for name in _CAP_FIELDS if name in fields)[:1]


class JsonCaller:
    """Asks for structured output, and falls back on JSON in the text where the model or its server has none."""

    def __init__(self, model: "BaseChatModel", schema: Schema) -> None:
        self._timeout, self._cap = models.limits()
        self._is_openai = _is_openai(model)
        self._known = knowledge_of(model, is_openai=self._is_openai)
        self._model: Any = _without_retries(model, self._timeout) if self._is_openai else model
        self._schema, self._cap_names = schema, self._known.cap_names
        self._is_structured = self._known.takes_a_schema is not False

    def __call__(self, messages: "list[BaseMessage]") -> dict[str, Any]:
        try:
            message, parsed = self._call(messages)
        except Exception as error:
            if type(error).__name__ == "LengthFinishReasonError":
                choices = getattr(getattr(error, "completion", None), "choices", ())
                self._note_cut_off("".join(choice.message.content or "" for choice in choices))
                raise CutOff from error
            if type(error).__name__ in _REFUSALS:
                raise InvalidOutput(REFUSED) from error
            # Some gateways report a failure as a 200 with no choices, on which the client trips.
            tripped = isinstance(error, IndexError) or (isinstance(error, TypeError) and hasattr(error, "response"))
            if self._is_openai and tripped:
                raise EmptyResponse from error
            raise
        if isinstance(parsed, dict):
            return {name: without_thinking(item) if isinstance(item, str) else item for name, item in parsed.items()}
        if message.additional_kwargs.get("refusal") or message.response_metadata.get("stop_reason") == "refusal":
            raise InvalidOutput(REFUSED)
        endings = (
            message.response_metadata.get(key) for key in ("finish_reason", "stop_reason", "done_reason", "status")
        )
        is_cut_off = any(str(ending).lower() in ("length", "max_tokens", "incomplete") for ending in endings)
        if is_cut_off:
            self._note_cut_off(message.text)
        try:
            return models.object_in_text(message.text)
        except InvalidOutput as error:
            raise CutOff() if is_cut_off else error from None

    def _note_cut_off(self, text: str) -> None:
        """Tokens that left so little text went on thinking, which needs room of its own from now on."""
        self._known.thinks |= len(without_thinking(text)) < self._cap // 2

    def _call(self, messages: "list[BaseMessage]") -> Reply:
        while True:
            try:
                reply = self._attempt(messages)
            except Exception as error:
                is_refusal = isinstance(error, NotImplementedError) or models.status_of(error) in (400, 422)
                if not is_refusal or isinstance(error, SimhumanError) or not self._drop_a_setting(str(error)):
                    raise
            else:
                # Only a success shows what a refusal was about. A server that took one schema may refuse another.
                self._known.takes_a_schema = self._known.takes_a_schema or self._is_structured
                self._known.cap_names = self._cap_names
                return reply

    def _attempt(self, messages: "list[BaseMessage]") -> Reply:
        cap = dict.fromkeys(self._cap_names[:1], self._cap + (THINKING_TOKENS if self._known.thinks else 0))
        if self._is_openai:  # its client has a time-out of its own
            return self._call_openai(messages, cap)
        return _within(self._timeout, lambda: self._call_other(messages, cap))

    def _drop_a_setting(self, complaint: str) -> bool:
        """Makes the request plainer after the server has refused it. False if there is nothing left to drop."""
        if self._cap_names and any(name in complaint for name in _CAP_FIELDS):
            self._cap_names = self._cap_names[1:]
        elif self._is_structured:
            self._is_structured = False
        elif self._cap_names:
            self._cap_names = ()
        else:
            return False
        return True

    def _call_openai(self, messages: "list[BaseMessage]", cap: dict[str, int]) -> Reply:
        options: dict[str, Any] = dict(cap)
        if "max_tokens" in cap:  # LangChain would rename it
            options = {"extra_body": {**(self._model.extra_body or {}), **cap}}
        if self._is_structured:
            wanted = {"name": _SCHEMA_NAME, "strict": True, "schema": self._schema}
            options["response_format"] = {"type": "json_schema", "json_schema": wanted}
        message = self._model.invoke(messages, **options)
        if (status := message.response_metadata.get("status")) in ("failed", "cancelled"):
            raise FailedResponse(f'the response has the status "{status}"')
        return message, None

    def _call_other(self, messages: "list[BaseMessage]", cap: dict[str, int]) -> Reply:
        from langchain_core.exceptions import OutputParserException

        model = self._model.model_copy(update=cap) if cap else self._model
        if not self._is_structured:
            return model.invoke(messages), None
        titled = self._schema | {"title": _SCHEMA_NAME, "description": "Your reply."}
        method = {"method": "json_schema"} if _has_schema_output(model) else {}
        try:
            result = model.with_structured_output(titled, include_raw=True, **method).invoke(messages)
        except OutputParserException as error:  # it was not made to call the tool, and its text is lost
            raise NotImplementedError from error
        # LangChain would complete a text that was cut off, and half a message would be sent.
        is_in_text = result["raw"].text.strip() and not result["raw"].tool_calls
        return result["raw"], None if is_in_text else result["parsed"]


def _has_schema_output(model: Any) -> bool:
    """Whether the provider can hold a reply to a schema. The other way is a tool call, which not all can force."""
    method = inspect.signature(model.with_structured_output).parameters.get("method")
    is_offered = method is not None and "json_schema" in str(method.annotation)
    return is_offered and (getattr(model, "profile", None) or {}).get("structured_output") is not False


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

    def no_answer(error: Exception, attempts: int) -> str:
        tries = f" in {attempts} attempts" if attempts > 1 else ""
        why = models.cause_and_fix(error, model)
        return str(redactor()(f"{who[:1].upper()}{who[1:]} got no usable answer from its model{tries}: {why}"))

    call, history = JsonCaller(model, schema), _with_format(messages, schema)
    may_pass = retry_if_exception(models.may_pass)
    retrying = Retrying(sleep, models.has_tried_enough, models.pause_after_fault, may_pass, reraise=True)
    for _ in range(models.ATTEMPTS):
        output, token = None, is_own_call.set(True)
        try:
            output = retrying(call, list(history))
            return parse(_checked(output, schema, defaults or {}))
        except InvalidOutput as error:
            reason = error
            history.append(AIMessage("(no usable output)" if output is None else json.dumps(output)))
            history.append(HumanMessage(f"That output was refused because {reason}. Try again, with only the JSON."))
        except SimhumanError:
            raise
        except Exception as error:
            message = no_answer(error, retrying.statistics["attempt_number"])
            if address := models.address_of(model):
                message += f"{ADDRESS_NOTE}{address}."
            raise ModelUnreachable(message) from None  # not chained, since the cause may quote the key
        finally:
            is_own_call.reset(token)
    raise SimulatorError(no_answer(reason, models.ATTEMPTS))


def _with_format(messages: "Sequence[MessageLikeRepresentation]", schema: Schema) -> "list[BaseMessage]":
    """The schema goes in the text as well: many servers enforce it without showing it to the model."""
    from langchain_core.messages import HumanMessage, convert_to_messages

    history = convert_to_messages(messages)
    shape = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    wanted = f"Reply with only a JSON object that fits this schema:\n{shape}"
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


class NotExpressible(Exception):
    """The schema allows values of any shape somewhere, which strict output cannot."""


def record(properties: dict[str, Schema]) -> Schema:
    """A strict object: each property is required, and no other is allowed."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def strict(schema: Any, order: Callable[[list[Any]], list[Any]], *, nullable: bool = False) -> Schema:
    """An inlined schema in strict form. Optional fields become nullable, and `order` arranges each enum."""
    if not isinstance(schema, dict):
        raise NotExpressible
    alternatives = [part for branch in branches(schema) for part in _strict_branch(branch, order)]
    if nullable and all(part["type"] != "null" for part in alternatives):
        alternatives.append({"type": "null"})
    return alternatives[0] if len(alternatives) == 1 else {"anyOf": alternatives}


def without_blanks(value: Any, schema: Schema) -> Any:
    """The value without the nulls that only stand for an optional field left out."""
    readings = [_without_blanks(value, branch) for branch in branches(schema)]
    return next((reading for reading in readings if problem(reading, schema) is None), readings[0])


def _without_blanks(value: Any, branch: Schema) -> Any:
    if isinstance(value, list) and isinstance(branch.get("items"), dict):
        return [without_blanks(item, branch["items"]) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {name: field for name, field in branch.get("properties", {}).items() if isinstance(field, dict)}
    return {
        name: without_blanks(item, fields.get(name, {}))
        for name, item in value.items()
        if item is not None or name not in fields or name in branch.get("required", ())
    }


def _strict_branch(branch: Schema, order: Callable[[list[Any]], list[Any]]) -> list[Schema]:
    # Servers differ in the constraints that they accept, so those are told in words and checked afterwards.
    constraints = {key: value for key, value in branch.items() if key not in _STRUCTURE}
    notes = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in constraints.items()]
    described = {"description": "; ".join(notes)} if notes else {}
    kind = branch.get("type", "object" if "properties" in branch else None)
    if listed := choices(branch):
        by_type: dict[str, list[Any]] = {}
        for choice in order(listed):
            if type(choice) not in _JSON_TYPES:
                raise NotExpressible
            by_type.setdefault(_JSON_TYPES[type(choice)], []).append(choice)
        return [{"type": name, "enum": values} | described for name, values in by_type.items()]
    if kind == "object" and branch.get("properties"):
        required = branch.get("required", ())
        fields = branch["properties"].items()
        properties = {name: strict(field, order, nullable=name not in required) for name, field in fields}
        return [record(properties) | described]
    if kind == "array":
        return [{"type": "array", "items": strict(branch.get("items"), order)} | described]
    if kind in _JSON_TYPES.values():
        return [{"type": kind} | described]
    raise NotExpressible
