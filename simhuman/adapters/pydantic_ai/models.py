"""Sees each call of a Pydantic AI model, and can answer it in the provider's place."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from pydantic_ai import ModelMessagesTypeAdapter, ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.messages import NativeToolSearchCallPart, NativeToolSearchReturnPart
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.tools import ToolDefinition

from simhuman._util.json_data import jsonable
from simhuman._util.user_code import is_own_code
from simhuman.adapters.pydantic_ai import tools
from simhuman.adapters.runs import calls
from simhuman.endings import Unobservable
from simhuman.findings import remark
from simhuman.protocol.model import (
    HostedServer,
    Message,
    ModelReply,
    ModelRequest,
    ProposedCall,
    ToolSpec,
    model_described,
    with_raw_fields,
)
from simhuman.runtime import model_calls, patching
from simhuman.runtime.guard import hooks
from simhuman.runtime.place import agent_place, at

_NATIVE_SEARCH = "tool_search"
_KEPT = ("kind", "parts", "usage", "model_name", "provider_name", "finish_reason")


def install() -> None:
    patching.each_subclass(Model, _watch)


def _watch(kind: type) -> None:
    wrappers = {"request": _request, "request_stream": _stream, "count_tokens": _service, "compact_messages": _service}
    for name, wrapper in wrappers.items():
        if name in vars(kind):
            patching.replace(kind, name, wrapper)


class _Call:
    """One call of a model. It has a `response` from the start if no provider is to be called."""

    def __init__(self, core: model_calls.ModelCall, model: Model, messages: Any, settings: Any, given: Any) -> None:
        self._core, self.response = core, None
        with hooks.aside():
            settings, prepared = model.prepare_request(settings, given)
            # A model that picks among others leaves the output mode to them.
            self.parameters, hidden = prepared.with_default_output_mode("tool"), _searchable(given)
            request = self._request = _request_of(core, model, messages, settings or {}, self.parameters, hidden)
            if core.is_answered_here(lambda: [request], _keys(model)):
                with self.running():
                    self.response = core.answer(request, partial(_response_of, hidden))

    def running(self) -> AbstractContextManager[None]:
        return self._core.running(lambda: self._request)

    def heard(self, response: ModelResponse) -> None:
        with hooks.aside():
            [said], [data] = messages_of([response]), ModelMessagesTypeAdapter.dump_python([response], mode="json")
            native = {key: data[key] for key in _KEPT if data.get(key) is not None}
            reply = ModelReply(said.content, said.calls, response.usage.total_tokens, native=native)
            self._core.heard(self._request, reply)


def _acting() -> AbstractContextManager[None]:
    agent, found = tools.running.get(), agent_place()
    if agent is None or found is None or found[0].in_model:
        return nullcontext()
    return calls.acting(agent, tools.name_of(agent))


def _begin(model: Model) -> model_calls.ModelCall | None:
    """In a search the user's own wrapper runs, since it may change a call. The model inside it is answered."""
    is_searching = (found := agent_place()) is not None and found[1].fuzzing
    return None if is_searching and _has_own_wrapper(model) else model_calls.begin()


def _has_own_wrapper(model: Model) -> bool:
    if isinstance(model, WrapperModel):
        return is_own_code(type(model).__module__) or _has_own_wrapper(model.wrapped)
    return isinstance(model, FallbackModel) and any(map(_has_own_wrapper, model.models))


def _request(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    async def request(model: Model, messages: Any, model_settings: Any, model_request_parameters: Any) -> Any:
        given = (model, messages, model_settings, model_request_parameters)
        with _acting():
            if (core := _begin(model)) is None:
                return await original(*given)
            call = _Call(core, *given)
            with call.running():
                response = call.response or await original(*given)
            call.heard(response)
            return response

    return request


def _stream(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    @asynccontextmanager
    async def request_stream(
        model: Model, messages: Any, model_settings: Any, model_request_parameters: Any, run_context: Any = None
    ) -> AsyncIterator[Any]:
        given = (model, messages, model_settings, model_request_parameters)
        async with AsyncExitStack() as stack:
            with _acting():
                call = None if (core := _begin(model)) is None else _Call(core, *given)
                with call.running() if call else nullcontext():
                    if call is not None and call.response is not None:
                        stream: Any = CompletedStreamedResponse(
                            call.response, model_request_parameters=call.parameters, replay_events=True
                        )
                    else:
                        stream = await stack.enter_async_context(original(*given, run_context))
            yield stream
        if call is not None:
            with _acting():
                call.heard(call.response or stream.get())

    return request_stream


def _service(original: Callable[..., Any]) -> Callable[..., Any]:
    """A provider also counts tokens and compacts a history."""

    @wraps(original)
    async def serve(model: Model, *args: Any, **kwargs: Any) -> Any:
        if (found := agent_place()) is None or found[0].in_model:
            return await original(model, *args, **kwargs)
        if not calls.is_model_replaced():
            with at(replace(found[0], in_model=True, guard=None)):
                return await original(model, *args, **kwargs)
        if original.__name__ == "count_tokens":
            return RequestUsage()
        raise found[1].life.abort(Unobservable(remark("option-not-searched", "compaction")))

    return serve


def _keys(model: Any) -> Iterator[str]:
    for part in getattr(model, "models", None) or [model]:
        if isinstance(key := getattr(getattr(part, "client", None), "api_key", None), str):
            yield key


def _request_of(
    core: model_calls.ModelCall, model: Model, messages: Any, settings: Any, given: Any, hidden: set[str]
) -> ModelRequest:
    first_choice = next(iter(getattr(model, "models", ())), model)  # of a FallbackModel
    in_force = {**(first_choice.settings or {}), **settings}
    offered, is_forced = _callable_now(given, in_force.get("tool_choice"), hidden)
    specs = list(map(tools.spec_of, [*given.function_tools, *given.output_tools]))
    shape = None if given.output_tools else given.output_object
    instructions = next((message.instructions for message in reversed(messages) if message.kind == "request"), None)
    system = [Message("system", instructions)] if instructions else []
    request = ModelRequest(
        core.role,
        [*system, *messages_of(messages)],
        specs,
        output=shape and ToolSpec(shape.name or "output", "", shape.json_schema),
        offered=offered,
        is_forced=is_forced,
        hosted=[tool.kind for tool in given.native_tools if tool.kind != _NATIVE_SEARCH],
        servers=[HostedServer(tool.id, tool.allowed_tools) for tool in given.native_tools if tool.kind == "mcp_server"],
        parallel=in_force.get("parallel_tool_calls") is not False,
        inside=core.inside,
        node=(core.path, core.where.nodes),
        model=model_described(model.model_name, settings),
    )
    return with_raw_fields(request, in_force.get("extra_body"))


def messages_of(history: Sequence[Any]) -> list[Message]:
    found: list[Message] = []
    for message in history:
        if isinstance(message, ModelResponse):
            found.append(Message("ai", message.text or "", list(map(_proposed, message.tool_calls))))
        else:
            found += sorted(map(_message_of, message.parts), key=lambda item: item.role != "tool")
    return found


def _proposed(call: ToolCallPart) -> ProposedCall:
    return ProposedCall(call.tool_name, calls.parsed(call.args), call.tool_call_id)


def _message_of(part: Any) -> Message:
    is_retry = part.part_kind == "retry-prompt"
    content = part.model_response() if is_retry else jsonable(getattr(part, "content", ""))
    if getattr(part, "tool_name", None):
        return Message("tool", content, answers=[part.tool_call_id], is_error=is_retry or part.outcome != "success")
    return Message("system" if part.part_kind == "system-prompt" else "human", content)


def _response_of(hidden: set[str], reply: ModelReply, request: ModelRequest) -> Any:
    if reply.native is not None:
        return ModelMessagesTypeAdapter.validate_python([reply.native])[0]
    made = [ToolCallPart(call.tool, call.args, str(call.id)) for call in reply.calls]
    said = [TextPart(reply.text)] if reply.text or not made else []
    return ModelResponse([*_search_for(made, hidden), *said, *made], model_name="stand-in")


def _searchable(given: ModelRequestParameters) -> set[str]:
    """The hidden tools that a search by name is sure to find. One with a function of the agent's own has to be run."""
    if any(tool.tool_kind == tools.SEARCHES and tool.unless_native is None for tool in given.function_tools):
        return set()
    return {
        tool.name for tool in given.function_tools if tool.with_native == _NATIVE_SEARCH
    } - given.revealed_tool_names


def _search_for(made: Sequence[ToolCallPart], hidden: set[str]) -> list[Any]:
    """The parts of a reply in which the provider finds the hidden tools that the same reply calls."""
    if not (names := sorted(hidden.intersection(call.tool_name for call in made))):
        return []
    key = f"search_{made[0].tool_call_id}"
    return [
        NativeToolSearchCallPart(args={"queries": names}, tool_call_id=key),
        NativeToolSearchReturnPart(content={"discovered_tools": [{"name": name} for name in names]}, tool_call_id=key),
    ]


def _callable_now(given: ModelRequestParameters, choice: Any, hidden: set[str]) -> tuple[list[ToolSpec], bool]:
    """The tools under this `tool_choice`, with the `hidden` ones, and whether one of them has to be called."""
    within_reach = given.revealed_tool_names | hidden
    functions = [tool for tool in given.function_tools if not tool.defer_loading or tool.name in within_reach]
    if choice and isinstance(choice, list):
        return [_spec(tool, given) for tool in (*functions, *given.output_tools) if tool.name in choice], True
    if (only := [] if choice in ("none", []) else getattr(choice, "function_tools", None)) is not None:
        functions = [tool for tool in functions if tool.name in only]
    is_forced = choice == "required" or (bool(given.output_tools) and not given.allow_text_output)
    return [_spec(tool, given) for tool in (*functions, *given.output_tools)], is_forced


def _spec(tool: ToolDefinition, given: ModelRequestParameters) -> ToolSpec:
    """A real model reads the ids of the capabilities in its instructions."""
    if tool.tool_kind != tools.LOADS or not given.deferred_capabilities:
        return tools.spec_of(tool)
    ids = {"type": "string", "enum": _next_to_load(given.deferred_capabilities)}
    return replace(tools.spec_of(tool), parameters=tool.parameters_json_schema | {"properties": {"id": ids}})


def _next_to_load(capabilities: Sequence[Any]) -> list[str]:
    """A search loads each capability alone, and all in their order. Every mix of them would be too many."""
    ids, loaded = [item.id for item in capabilities], [item.id for item in capabilities if item.active]
    if not loaded:
        return ids
    if loaded == ids[: len(loaded)] and loaded != ids:
        return [ids[len(loaded)]]
    return loaded[:1]  # to load it again changes nothing
