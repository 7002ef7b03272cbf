"""Sees each call that the SDK's runner makes of a model, and can answer it in the provider's place."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

from agents import Agent, FunctionTool, Model, ModelResponse, RunConfig, Usage
from agents.models import get_default_model
from agents.run_internal import run_loop
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from simhuman._util.json_data import jsonable
from simhuman._util.user_code import signature_of
from simhuman.adapters.openai_agents import tools
from simhuman.adapters.runs import calls
from simhuman.findings import remark
from simhuman.protocol.model import (
    Message,
    ModelReply,
    ModelRequest,
    ProposedCall,
    ToolSpec,
    model_described,
    with_raw_fields,
)
from simhuman.runtime import patching, tool_calls
from simhuman.runtime.guard import hooks
from simhuman.runtime.model_calls import ModelCall
from simhuman.runtime.place import agent_place, locate
from simhuman.runtime.scope import Scope

_SIGNATURE = signature_of(Model.get_response)
_ITEMS: TypeAdapter[list[Any]] = TypeAdapter(list[ResponseOutputItem])
_TURN_DECISIONS = ("end_turn", "checkpoint_reason")


def install() -> None:
    patching.replace(run_loop, "get_model", lambda original: partial(_get_model, original))


def _get_model(original: Callable[..., Model], agent: Agent[Any], config: RunConfig) -> Model:
    found, real = agent_place(), partial(original, agent, config)
    return real() if found is None else _Watched(found[1], agent, config.model or agent.model, real)


class _Watched(Model):
    """What the SDK asks of a model besides a reply is answered by the real one, unless a stand-in replies."""

    def __init__(self, scope: Scope, agent: Agent[Any], given: Any, build: Callable[[], Model]) -> None:
        self._scope, self._agent, self._build = scope, agent, build
        self._tools: Sequence[Any] = ()
        self._acting = partial(calls.acting, agent, agent.name)
        name = given if isinstance(given, str | None) else getattr(given, "model", type(given).__name__)
        self._name = name if isinstance(name, str) else "default"
        self.model = (get_default_model() if given is None else self._name).removeprefix("openai/")

    @cached_property
    def _real(self) -> Model:
        with hooks.aside():
            return self._build()

    @cached_property
    def _adviser(self) -> Any:
        if self._scope.models.stand_in is None:
            with suppress(Exception):  # a missing key matters only if a call has to go to the provider
                return self._real
        return super()

    def get_default_model_settings(self) -> Any:
        return self._adviser.get_default_model_settings()

    def get_live_input_mode(self) -> Any:
        return self._adviser.get_live_input_mode()

    def get_retry_advice(self, request: Any) -> Any:
        return self._adviser.get_retry_advice(request)

    def _get_request_settings(self, settings: Any, **options: Any) -> Any:
        return self._adviser._get_request_settings(settings, **options)

    def _supports_default_prompt_cache_key(self) -> bool:
        with hooks.aside():
            return bool(getattr(self._adviser, "_supports_default_prompt_cache_key", bool)())

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._adviser._cleanup_on_run_end(owner)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        with self._acting():
            core, request, step = self._begin(*args, **kwargs)
            with core.running(lambda: request):
                respond = partial(_scripted, step) if step else self._real.get_response
                response = await respond(*args, **kwargs)
            self._heard(core, request, response, response)
            return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with self._acting():
            core, request, step = self._begin(*args, **kwargs)
        events = _events_of(step, *args, **kwargs) if step else self._real.stream_response(*args, **kwargs)
        while True:
            with self._acting():  # only while the model's code runs, not the code that reads the stream
                with core.running(lambda: request):
                    event: Any = await anext(events, None)
                if event is None:
                    return
                if event.type == "response.completed":
                    self._heard(core, request, event.response, getattr(event, "_agents_control", None))
            yield event

    def _keys(self) -> Iterator[str]:
        if isinstance(key := getattr(getattr(self._real, "_client", None), "api_key", None), str):
            yield key

    def _begin(self, *args: Any, **kwargs: Any) -> tuple[ModelCall, ModelRequest, ModelStep | None]:
        """Begin a call. The step is the reply to give in the real model's place, if there is one."""
        with hooks.aside():
            given, core = _SIGNATURE.bind(self, *args, **kwargs).arguments, ModelCall(locate(), self._scope)
            for server in self._agent.mcp_servers:
                tools.watch_server(server)
            self._tools = given["tools"]
            request = self._request(core, given)
            if not core.is_answered_here(lambda: [request], self._keys()):
                tools.check_request(self._scope, self._tools, given["input"])
                return core, request, None
            with core.running(lambda: request):
                return core, request, core.answer(request, partial(_step_of, _by_name(self._tools)))

    def _request(self, core: ModelCall, given: dict[str, Any]) -> ModelRequest:
        functions = [tool for tool in self._tools if isinstance(tool, FunctionTool)]
        handoffs, settings = list(map(tools.spec_of, given["handoffs"])), given["model_settings"]
        self._note_tools(functions, handoffs)
        specs = [*map(tools.spec_of, functions), *handoffs]
        offered = [*map(tools.spec_of, _by_name(functions).values()), *handoffs]
        chosen = [tool.name for tool in functions if tool.qualified_name == settings.tool_choice]
        only = [spec for spec in offered if spec.name in (settings.tool_choice, *chosen)]
        schema = given["output_schema"]
        is_text = schema is None or schema.is_plain_text()
        system = [Message("system", given["system_instructions"])] if given["system_instructions"] else []
        request = ModelRequest(
            core.role,
            [*system, *messages_of(given["input"])],
            specs,
            output=None if is_text else ToolSpec(schema.name(), "", schema.json_schema()),
            offered=[] if settings.tool_choice == "none" else only or offered,
            is_forced=bool(only or (specs and settings.tool_choice == "required")),
            servers=tools.hosted_servers(self._tools),
            hosted=tools.hosted_names(self._tools),
            parallel=settings.parallel_tool_calls is not False,
            inside=core.inside,
            node=(core.path, core.where.nodes),
            continues=bool(given.get("previous_response_id") or given.get("conversation_id")),
            model=model_described(self._name, vars(settings)),
        )
        return with_raw_fields(request, {"prompt": given.get("prompt")}, settings.extra_body)

    def _note_tools(self, functions: Sequence[FunctionTool], handoffs: Sequence[ToolSpec]) -> None:
        """Watch the tools of a request, and say which of them a search cannot call."""
        scope, called = self._scope, _by_name(functions)
        for made in (*map(tools.tool_of, functions), *(tools.HandoffTool(None, spec) for spec in handoffs)):
            tool_calls.on_create(made)
        tools.note_other_kinds(scope, self._tools)
        for name in (tool.name for tool in functions if tool is not called[tool.name]):
            if scope.fuzzing and name not in (*scope.target.safe, *scope.target.stubs):
                scope.remarks.say(remark("tools-share-a-name", tool=name, called=called[name].qualified_name))

    def _heard(self, core: ModelCall, request: ModelRequest, response: Any, decision: Any) -> None:
        """`decision` may say that the turn goes on, or that the run stops at a checkpoint."""
        with hooks.aside():
            items = [item.model_dump(mode="json", exclude_none=True) for item in response.output]
            tools.check_reply(self._scope, self._tools, items)
            tokens = getattr(response.usage, "total_tokens", 0)
            decided = {key: value for key in _TURN_DECISIONS if (value := getattr(decision, key, None)) is not None}
            [said] = messages_of(items)[:1] or [Message("ai", "")]
            native = {"output": items, "tokens": tokens} | decided
            core.heard(request, ModelReply(said.content, said.calls, tokens, native=native))


def messages_of(given: str | Sequence[Any]) -> list[Message]:
    """A result goes right after the message with its call, since this API takes it anywhere later."""
    items = [{"role": "user", "content": given}] if isinstance(given, str) else list(map(jsonable, given))
    groups: list[list[Message]] = []
    for item in items:
        kind, role = item.get("type", "message"), item.get("role")
        if kind == "function_call_output":
            result = Message("tool", item["output"], answers=[item["call_id"]])
            if holders := [group for group in groups if any(call.id == item["call_id"] for call in group[0].calls)]:
                holders[-1].append(result)
            else:
                groups.append([result])
        elif kind == "function_call" or role == "assistant":
            is_same_reply = bool(groups) and len(groups[-1]) == 1 and groups[-1][0].role == "ai"
            before = groups.pop()[0] if is_same_reply else Message("ai", "")
            made = [] if role else [ProposedCall(item["name"], calls.parsed(item["arguments"]), item["call_id"])]
            groups.append([Message("ai", before.content + _text(item.get("content")), [*before.calls, *made])])
        elif kind == "message":
            groups.append([Message("human" if role == "user" else str(role), item["content"])])
    return [message for group in groups for message in group]


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal", "") for part in content or ())


def _by_name(given: Sequence[Any]) -> dict[str, FunctionTool]:
    """Tools in different namespaces may share a name. The first then stands for it."""
    functions: dict[str, FunctionTool] = {}
    for tool in given:
        if isinstance(tool, FunctionTool):
            functions.setdefault(tool.name, tool)
    return functions


def _step_of(functions: dict[str, FunctionTool], reply: ModelReply, request: ModelRequest) -> ModelStep:
    if (native := reply.native) is not None:
        decided = {key: native[key] for key in _TURN_DECISIONS if key in native}
        return ModelStep(_ITEMS.validate_python(native["output"]), Usage(total_tokens=native["tokens"]), **decided)
    made = [item for call in reply.calls for item in _items_of(call, functions.get(call.tool))]
    # Beside a call, the SDK would read a text as the structured output.
    is_said = not made or (reply.text and request.output is None)
    said = [assistant_message(reply.text, item_id=f"msg_{uuid4().hex}")] if is_said else []
    return ModelStep([*said, *made])


def _scripted(step: ModelStep, *args: Any, **kwargs: Any) -> Awaitable[ModelResponse]:
    """The SDK's scripted model is not shown the conversation, which it would only copy twice."""
    with hooks.aside():
        given = _SIGNATURE.bind(ScriptedModel([step]), *args, **kwargs).arguments
        given["input"] = []
        return ScriptedModel.get_response(**given)


async def _events_of(step: ModelStep, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    """The SDK can make up events for only some kinds of item. The others come with the last event."""
    streamed = [item for item in step.output if item.type in ("message", "function_call", "reasoning")]
    async for event in ScriptedModel([replace(step, output=streamed)]).stream_response(*args, **kwargs):
        if event.type == "response.completed":
            event.response.output = list(step.output)
        yield event


def _items_of(call: ProposedCall, tool: FunctionTool | None) -> list[Any]:
    """A call as a provider would send it. A deferred tool that is in no namespace has its own name for one."""
    namespace = None if tool is None else tool._tool_namespace or (tool.name if tool.defer_loading else None)
    made = function_call(call.tool, json.dumps(call.args), call_id=str(call.id), namespace=namespace)
    if tool is None or "direct" in (tool.allowed_callers or ["direct"]):
        return [made]
    parent = f"program_{call.id}"
    program = {"type": "program", "id": parent, "call_id": parent, "code": "", "fingerprint": parent}
    caller = {"type": "program", "caller_id": parent}
    return _ITEMS.validate_python([program, made.model_dump(exclude_none=True) | {"caller": caller}])
