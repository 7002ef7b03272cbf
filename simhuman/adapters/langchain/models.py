"""Sees each call of a LangChain chat model, and can answer it in the provider's place."""

import json
import operator
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, reduce, wraps
from types import FunctionType
from typing import Any

from langchain_core.caches import BaseCache, InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult, LLMResult
from langchain_core.runnables import Runnable
from pydantic import SecretStr

from simhuman._util.user_code import is_own_code
from simhuman.adapters.langchain.messages import NO_TOKENS, as_ai_message, reply_of, request_of
from simhuman.findings import remark
from simhuman.human.llm.models import name_of
from simhuman.inspection.walker import Reach, attributes_of, reach, values_in
from simhuman.protocol.model import ModelRequest, model_described
from simhuman.runtime import model_calls, nodes, patching
from simhuman.runtime.guard import hooks
from simhuman.runtime.model_calls import ModelCall
from simhuman.runtime.patching import Instead
from simhuman.runtime.place import at, locate

_bound_options: dict[int, dict[str, Any]] = {}
"""By the id of the model that `bind_tools` returned."""


def install() -> None:
    # Every callback handler is called by one of these, also inside a model's call, where the guard is off.
    for dispatch in (handle_event, ahandle_event):
        patching.intercept(dispatch, lambda args, kwargs: nodes.on_hook() if args[0] else None)
    patching.each_subclass(BaseCache, _watch_cache)
    watch_bound_tools()
    wrappers = {"generate": _generate, "agenerate": _agenerate, "stream": _stream, "astream": _astream}
    for name, wrapper in (wrappers | {"stream_events": _stream_events, "astream_events": _stream_events}).items():
        if name in vars(BaseChatModel):
            patching.replace(BaseChatModel, name, wrapper)


def _watch_cache(kind: type) -> None:
    """A reply to a simulated user or to a stub's result must not reach a cache that production reads."""
    if kind in (BaseCache, InMemoryCache):
        return
    for name in ("update", "aupdate"):
        if isinstance(method := vars(kind).get(name), FunctionType):
            patching.intercept(method, lambda args, kwargs: Instead(lambda: None) if locate().in_model else None)


def watch_bound_tools() -> None:
    """A model of the user's own class may keep its tools, where a provider's is given them with each call."""
    patching.each_subclass(BaseChatModel, _watch_bind_tools)


def _options_kept_by(model: BaseChatModel) -> dict[str, Any]:
    """A model that was bound before simhuman was loaded shows its tools only if an attribute holds them."""
    if id(model) in _bound_options or not is_own_code(type(model).__module__):
        return _bound_options.get(id(model), {})
    held = vars(model) | (model.__pydantic_private__ or {})
    lists = (value for name, value in held.items() if "tools" in name and isinstance(value, list | tuple))
    tools = next((value for value in lists if value and not any(isinstance(item, str) for item in value)), None)
    return {} if tools is None else {"tools": list(tools), "tool_choice": held.get("tool_choice")}


def _defaults_of(model: BaseChatModel) -> dict[str, Any]:
    """The options that a provider's client adds to each call by itself."""
    fields, names = vars(model), ("mcp_servers", "output_config", "extra_body")
    named = {name: fields[name] for name in names if type(fields.get(name)) in (dict, list)}
    extras = (fields[name] for name in ("model_kwargs", "extra_body") if isinstance(fields.get(name), dict))
    return reduce(operator.or_, extras, named)


def _own_callbacks(model: BaseChatModel) -> list[BaseCallbackHandler]:
    """The handlers that get a stand-in's reply. A library's may be a tracer, which the guard lets send it on."""

    def is_own(kind: type) -> bool:
        return is_own_code(kind.__module__) or kind.__module__ in ("builtins", BaseCallbackHandler.__module__)

    handlers: Any = getattr(model.callbacks, "handlers", model.callbacks) or ()
    return [handler for handler in handlers if all(map(is_own, type(handler).__mro__))]


def _acts_on_calls(model: BaseChatModel) -> bool:
    """Whether its class asks another model, and may then run, change or hold back the calls in the reply."""
    found = _reach_of(type(model))
    if not (found.tools or found.interrupts or "tool_calls" in found.own_names):
        return False
    held = values_in(attributes_of(model).values(), 4, enters=lambda item: isinstance(item, Runnable))
    is_a_wrapper = any(isinstance(item, BaseChatModel) for item in held)
    return is_a_wrapper or not found.own_names.isdisjoint({"super", "invoke", "ainvoke"})


@cache
def _reach_of(kind: type) -> Reach:
    names = ("_generate", "_agenerate", "_stream", "_astream")
    bases = [vars(base) for base in kind.__mro__ if is_own_code(base.__module__)]
    found = reach((base.get(name) for base in bases for name in names), whole=False)
    return reach([*found.functions, *(base.get(name) for base in bases for name in found.own_names)], whole=False)


def _watch_bind_tools(kind: type) -> None:
    if "bind_tools" in vars(kind) and is_own_code(kind.__module__):
        patching.replace(kind, "bind_tools", _remembering)


def _remembering(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def bind_tools(model: BaseChatModel, *args: Any, **options: Any) -> Any:
        bound = original(model, *args, **options)
        if isinstance(bound, BaseChatModel):
            if id(bound) not in _bound_options:
                weakref.finalize(bound, _bound_options.pop, id(bound), None)
            _bound_options[id(bound)] = options | {"tools": list(args[0] if args else options.get("tools", ()))}
        return bound

    return bind_tools


class _Call:
    """One call of one of BaseChatModel's public methods. `model` is the one to call in the real one's place."""

    def __init__(self, core: ModelCall, model: BaseChatModel, prompts: Sequence[Any], options: dict[str, Any]) -> None:
        self.core, self.options = core, dict(options)
        self._kept = _defaults_of(model) | ({} if options.get("tools") else _options_kept_by(model))
        self._latest: tuple[list[BaseMessage], ModelRequest] | None = None
        self._described = _described(model, options if core.role == "agent" else None)
        held = list(vars(model).values())  # a parallel call may add a cached property
        keys = (value.get_secret_value() for value in held if type(value) is SecretStr)
        self.model = model
        if core.is_answered_here(lambda: list(map(self._request_for, prompts)), keys):
            self.model = _StandInModel(produce=self._answer, cache=False, callbacks=_own_callbacks(model))
            if core.role == "agent" and core.where.scope is not None and _acts_on_calls(model):
                core.where.scope.remarks.say(remark("model-class-skipped", model=type(model).__name__))

    def running(self, prompt: Any) -> AbstractContextManager[None]:
        return self.core.running(lambda: self._request_for(prompt))

    def heard_all(self, prompts: list[list[BaseMessage]], result: LLMResult) -> LLMResult:
        for messages, generations in zip(prompts, result.generations, strict=True):
            if generations and isinstance(generations[0], ChatGeneration):
                self.core.heard(self._request(messages), reply_of(generations[0].message))
        return result

    def heard_chunks(self, prompt: Any, chunks: list[BaseMessage]) -> None:
        if chunks:
            self.core.heard(self._request_for(prompt), reply_of(reduce(operator.add, chunks)))

    def _request_for(self, prompt: Any) -> ModelRequest:
        return self._request(self.model._convert_input(prompt).to_messages())

    def _request(self, messages: list[BaseMessage]) -> ModelRequest:
        """The latest is kept, since a call that is answered here needs it twice: to answer, and to be recorded."""
        if self._latest is None or list(map(id, self._latest[0])) != list(map(id, messages)):
            self._latest = list(messages), request_of(self.core, messages, self.options, self._kept, self._described)
        return self._latest[1]

    def _answer(self, messages: list[BaseMessage]) -> AIMessage:
        return self.core.answer(self._request(messages), as_ai_message)


class _StandInModel(BaseChatModel):
    """Runs LangChain's own callbacks and streaming around a reply that comes from elsewhere."""

    produce: Callable[[list[BaseMessage]], AIMessage]

    @property
    def _llm_type(self) -> str:
        return "simhuman-stand-in"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        reply = self.produce(messages)
        usage = {"model_name": "stand-in", "token_usage": dict(NO_TOKENS)}  # callbacks read these
        return ChatResult(generations=[ChatGeneration(message=reply)], llm_output=usage)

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


def _described(model: BaseChatModel, options: dict[str, Any] | None) -> dict[str, Any]:
    """With no `options` it is a persona's or a judge's, whose settings simhuman varies by itself."""
    fields = vars(model)
    return model_described(
        name_of(model), *(() if options is None else (fields, fields.get("model_kwargs") or {}, options))
    )


def _core_of(model: BaseChatModel) -> ModelCall | None:
    return None if isinstance(model, _StandInModel) else model_calls.begin()


def _begin(model: BaseChatModel, prompts: Sequence[Any], options: dict[str, Any]) -> _Call | None:
    return None if (core := _core_of(model)) is None else _Call(core, model, prompts, options)


def _generate(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def generate(model: BaseChatModel, messages: Any, *args: Any, **kwargs: Any) -> Any:
        if (call := _begin(model, messages, kwargs)) is None:
            return original(model, messages, *args, **kwargs)
        with hooks.aside(), call.running(messages[0]):
            return call.heard_all(messages, original(call.model, messages, *args, **kwargs))

    return generate


def _agenerate(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    async def agenerate(model: BaseChatModel, messages: Any, *args: Any, **kwargs: Any) -> Any:
        if (call := _begin(model, messages, kwargs)) is None:
            return await original(model, messages, *args, **kwargs)
        with call.running(messages[0]):
            return call.heard_all(messages, await original(call.model, messages, *args, **kwargs))

    return agenerate


def _stream(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def stream(model: BaseChatModel, input: Any, config: Any = None, **kwargs: Any) -> Iterator[Any]:
        if (call := _begin(model, [input], kwargs)) is None:
            yield from original(model, input, config, **kwargs)
            return
        source, chunks = original(call.model, input, config, **kwargs), []
        try:
            while True:
                with call.running(input):  # only while the model's code runs, not the code that reads the stream
                    chunk = next(source, None)
                if chunk is None:
                    return
                chunks.append(chunk)
                yield chunk
        finally:
            source.close()
            call.heard_chunks(input, chunks)

    return stream


def _astream(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    async def astream(model: BaseChatModel, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
        if (call := _begin(model, [input], kwargs)) is None:
            async for chunk in original(model, input, config, **kwargs):
                yield chunk
            return
        source, chunks = original(call.model, input, config, **kwargs), []
        try:
            while True:
                with call.running(input):
                    chunk = await anext(source, None)
                if chunk is None:
                    return
                chunks.append(chunk)
                yield chunk
        finally:
            await source.aclose()
            call.heard_chunks(input, chunks)

    return astream


def _stream_events(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def stream_events(model: BaseChatModel, input: Any, config: Any = None, **kwargs: Any) -> Any:
        # Earlier versions of this protocol go through `stream`. Version 3 goes straight to the provider.
        options = {name: value for name, value in kwargs.items() if name != "version"}
        if kwargs.get("version") != "v3" or (core := _core_of(model)) is None:
            return original(model, input, config, **kwargs)

        def whole_reply(messages: list[BaseMessage]) -> AIMessage:
            with at(core.where):
                return model.invoke(messages, {"callbacks": []}, **options)

        return original(_StandInModel(produce=whole_reply, cache=False), input, config, **kwargs)

    return stream_events
