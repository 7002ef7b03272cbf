"""The model seam: sees each call of a LangChain chat model, and can answer it in the provider's place."""

import json
import operator
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce, wraps
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult, LLMResult
from pydantic import SecretStr

from simhuman._util.api_keys import PLACEHOLDER_PREFIX, missing_key_message
from simhuman._util.json_data import jsonable
from simhuman._util.redaction import remember_secret
from simhuman.errors import HarnessError
from simhuman.intercept import patching, tool_calls
from simhuman.intercept.attribution import Place, at, locate
from simhuman.intercept.inventory import name_of
from simhuman.intercept.scope import Scope
from simhuman.protocol.endings import CANCELLED, HarnessFault, Stopped
from simhuman.protocol.model import ModelCall, orphans_in
from simhuman.transcript import ModelOutput, ToolCall


def install() -> None:
    wrappers = {"generate": _generate, "agenerate": _agenerate, "stream": _stream, "astream": _astream}
    for name, wrapper in (wrappers | {"stream_events": _stream_events, "astream_events": _stream_events}).items():
        if name in vars(BaseChatModel):
            patching.replace(BaseChatModel, name, wrapper)


class _Tap:
    """One call of one of BaseChatModel's public methods, inside a conversation."""

    def __init__(self, where: Place, scope: Scope, model: BaseChatModel, options: dict[str, Any]) -> None:
        self.where, self.scope, self.options = where, scope, dict(options)
        if where.role == "agent" and scope.life.status != "live":
            scope.life.late_calls.append(
                "The agent called its model after its conversation had ended. The call was blocked."
            )
            raise Stopped(HarnessFault(scope.life.late_calls[-1]))
        if where.role == "agent" and scope.life.ending is not None:
            raise Stopped(scope.life.ending)
        if scope.life.cancelled.is_set():
            raise scope.life.abort(CANCELLED) if where.role == "agent" else HarnessError(CANCELLED.message)
        if scope.models.stand_in is None:
            self._check_key(model)
        self.model = model if scope.models.stand_in is None else self.stand_in(scope.models.stand_in)

    def stand_in(self, answer: Callable[[ModelCall], AIMessage]) -> BaseChatModel:
        def produce(messages: list[BaseMessage]) -> AIMessage:
            try:
                return answer(self.call(messages))
            except HarnessError as error:
                if self.where.role == "agent":
                    raise self.scope.life.abort(HarnessFault(str(error))) from error
                raise
            except Stopped as stopped:
                self.scope.life.ending = self.scope.life.ending or stopped.ending
                raise

        return _StandInModel(produce=produce, cache=False)

    def call(self, messages: list[BaseMessage]) -> ModelCall:
        invocations = self.where.invocation.outwards() if self.where.invocation else ()
        inside = [(name_of(invocation.tool), invocation.call_id) for invocation in invocations]
        return ModelCall(self.where.role, messages, self.options, inside, partial(tool_calls.handling, self.scope))

    @contextmanager
    def inside(self, prompt: Any) -> Iterator[None]:
        """Run the model's own code. A model that wraps another counts once."""
        try:
            with at(replace(self.where, in_model=True)):
                yield
        except Exception as error:
            self.scope.models.failure = error
            for listener in self.scope.models.listeners:
                listener(self.call(self.model._convert_input(prompt).to_messages()), error)
            raise

    def heard(self, messages: list[BaseMessage], reply: BaseMessage) -> None:
        scope, call = self.scope, self.call(messages)
        message = message_chunk_to_message(reply)
        if not isinstance(message, AIMessage):
            message = AIMessage(message.content, id=message.id)
        scope.life.show()
        if message.usage_metadata:
            scope.models.tokens[call.role] += message.usage_metadata["total_tokens"]
        for listener in scope.models.listeners:
            listener(call, message)
        if call.role == "agent":
            calls = [ToolCall(tool=item["name"], args=jsonable(item["args"])) for item in message.tool_calls]
            for proposed in calls:
                tool_calls.notice(scope, proposed.tool)
            output = str(message.text) if not calls and message.text.startswith(("{", "[")) and call.output else None
            scope.ledger.record(ModelOutput(calls=calls, orphans=orphans_in(messages), output=output))
            scope.models.written_at[message.id or ""] = scope.ledger.activity

    def heard_all(self, prompts: list[list[BaseMessage]], result: LLMResult) -> LLMResult:
        for messages, generations in zip(prompts, result.generations, strict=True):
            if generations and isinstance(generations[0], ChatGeneration):
                self.heard(messages, generations[0].message)
        return result

    def heard_chunks(self, prompt: Any, chunks: list[BaseMessage]) -> None:
        if chunks:
            self.heard(self.model._convert_input(prompt).to_messages(), reduce(operator.add, chunks))

    def _check_key(self, model: BaseChatModel) -> None:
        for key in (value.get_secret_value() for value in vars(model).values() if type(value) is SecretStr):
            if key.startswith(PLACEHOLDER_PREFIX):
                message = missing_key_message(key.removeprefix(PLACEHOLDER_PREFIX), self.where.role)
                raise (
                    self.scope.life.abort(HarnessFault(message))
                    if self.where.role == "agent"
                    else HarnessError(message)
                )
            remember_secret(key)


class _StandInModel(BaseChatModel):
    """Runs LangChain's own callbacks and streaming around a reply that comes from elsewhere."""

    produce: Callable[[list[BaseMessage]], AIMessage]

    @property
    def _llm_type(self) -> str:
        return "simhuman-stand-in"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.produce(messages))])

    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return self._generate(messages)

    def _stream(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> Iterator[ChatGenerationChunk]:
        reply = self.produce(messages)
        calls = [
            tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
            for index, call in enumerate(reply.tool_calls)
        ]
        kept = {name: getattr(reply, name) for name in ("id", "additional_kwargs", "response_metadata")}
        chunk = AIMessageChunk(
            content=reply.content, tool_call_chunks=calls, usage_metadata=reply.usage_metadata, **kept
        )
        yield ChatGenerationChunk(message=chunk)

    def _get_invocation_params(self, stop: list[str] | None = None, **kwargs: Any) -> dict[str, Any]:
        return {"_type": self._llm_type, "stop": stop}


def _tap(model: BaseChatModel, options: dict[str, Any]) -> _Tap | None:
    if isinstance(model, _StandInModel):
        return None
    where = locate()
    return None if where.scope is None or where.in_model else _Tap(where, where.scope, model, options)


def _generate(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def generate(model: BaseChatModel, messages: Any, *args: Any, **kwargs: Any) -> Any:
        if (tap := _tap(model, kwargs)) is None:
            return original(model, messages, *args, **kwargs)
        with tap.inside(messages[0]):
            return tap.heard_all(messages, original(tap.model, messages, *args, **kwargs))

    return generate


def _agenerate(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    async def agenerate(model: BaseChatModel, messages: Any, *args: Any, **kwargs: Any) -> Any:
        if (tap := _tap(model, kwargs)) is None:
            return await original(model, messages, *args, **kwargs)
        with tap.inside(messages[0]):
            return tap.heard_all(messages, await original(tap.model, messages, *args, **kwargs))

    return agenerate


def _stream(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def stream(model: BaseChatModel, input: Any, config: Any = None, **kwargs: Any) -> Iterator[Any]:
        if (tap := _tap(model, kwargs)) is None:
            yield from original(model, input, config, **kwargs)
            return
        source, chunks = original(tap.model, input, config, **kwargs), []
        try:
            while True:
                with tap.inside(input):  # only while the model's code runs, not the code that reads the stream
                    chunk = next(source, None)
                if chunk is None:
                    return
                chunks.append(chunk)
                yield chunk
        finally:
            source.close()
            tap.heard_chunks(input, chunks)

    return stream


def _astream(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    async def astream(model: BaseChatModel, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
        if (tap := _tap(model, kwargs)) is None:
            async for chunk in original(model, input, config, **kwargs):
                yield chunk
            return
        source, chunks = original(tap.model, input, config, **kwargs), []
        try:
            while True:
                with tap.inside(input):
                    chunk = await anext(source, None)
                if chunk is None:
                    return
                chunks.append(chunk)
                yield chunk
        finally:
            await source.aclose()
            tap.heard_chunks(input, chunks)

    return astream


def _stream_events(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def stream_events(model: BaseChatModel, input: Any, config: Any = None, **kwargs: Any) -> Any:
        # Earlier versions of this protocol go through `stream`. Version 3 goes straight to the provider.
        options = {name: value for name, value in kwargs.items() if name != "version"}
        if kwargs.get("version") != "v3" or (tap := _tap(model, options)) is None:
            return original(model, input, config, **kwargs)

        def whole_reply(call: ModelCall) -> AIMessage:
            with at(tap.where):
                return model.invoke(list(call.messages), {"callbacks": []}, **options)

        return original(tap.stand_in(whole_reply), input, config, **kwargs)

    return stream_events
