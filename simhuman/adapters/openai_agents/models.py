"""Sees each call that the SDK's runner makes of a model, and can answer it in the provider's place."""

import json
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

from agents import Agent, FunctionTool, HostedMCPTool, Model, ModelResponse, RunConfig, Usage
from agents.run_internal import run_loop
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from simhuman._util.json_data import jsonable
from simhuman._util.user_code import signature_of
from simhuman.adapters.openai_agents import tools
from simhuman.adapters.runs import calls
from simhuman.findings import remark
from simhuman.protocol.model import Message, ModelReply, ModelRequest, ProposedCall, ToolSpec, model_described
from simhuman.record import Unobservable
from simhuman.runtime import patching, tool_calls
from simhuman.runtime.guard import hooks
from simhuman.runtime.model_calls import ModelCall
from simhuman.runtime.scope import Remarks, Scope, agent_place, locate
from simhuman.spec.target import Target

_SIGNATURE = signature_of(Model.get_response)
_ITEMS: TypeAdapter[list[Any]] = TypeAdapter(list[ResponseOutputItem])
_LOCAL_TOOLS = ("ShellTool", "LocalShellTool", "ApplyPatchTool", "ComputerTool", "CustomTool")
_LOCAL_CALLS = ("shell_call", "local_shell_call", "apply_patch_call", "computer_call", "custom_tool_call")


def install() -> None:
    patching.replace(run_loop, "get_model", lambda original: partial(_get_model, original))


def _get_model(original: Callable[..., Model], agent: Agent[Any], config: RunConfig) -> Model:
    found, real = agent_place(), partial(original, agent, config)
    return real() if found is None else _Watched(found[1], agent, config.model or agent.model, real)


class _Watched(Model):
    """The real model is built only if it is called, since one that is given by name needs a key."""

    def __init__(self, scope: Scope, agent: Agent[Any], given: Any, build: Callable[[], Model]) -> None:
        self._scope, self._agent, self._build = scope, agent, build
        self._acting = partial(calls.acting, agent, agent.name)
        name = given if isinstance(given, str | None) else getattr(given, "model", type(given).__name__)
        self.model = name if isinstance(name, str) else "default"
        self._is_live = scope.models.stand_in is None and (scope.models.recorded is None or isinstance(given, Model))

    @cached_property
    def _real(self) -> Model:
        return self._build()

    def _get_request_settings(self, settings: Any, **options: Any) -> Any:
        return self._real._get_request_settings(settings, **options) if self._is_live else settings

    def get_retry_advice(self, request: Any) -> Any:
        return self._real.get_retry_advice(request) if self._is_live else None

    async def _cleanup_on_run_end(self, owner: object) -> None:
        if self._is_live:
            await self._real._cleanup_on_run_end(owner)

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        with self._acting():
            core, request, stand_in = self._begin(*args, **kwargs)
            with core.running(lambda: request):
                response = await (stand_in or self._real).get_response(*args, **kwargs)
            self._heard(core, request, response.output, response.usage.total_tokens)
            return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with self._acting():
            core, request, stand_in = self._begin(*args, **kwargs)
        events = (stand_in or self._real).stream_response(*args, **kwargs)
        while True:
            with self._acting():  # only while the model's code runs, not the code that reads the stream
                with core.running(lambda: request):
                    event: Any = await anext(events, None)
                if event is None:
                    return
                if event.type == "response.completed":
                    self._heard(core, request, event.response.output, getattr(event.response.usage, "total_tokens", 0))
            yield event

    def _keys(self) -> Iterator[str]:
        if isinstance(key := getattr(getattr(self._real, "_client", None), "api_key", None), str):
            yield key

    def _begin(self, *args: Any, **kwargs: Any) -> tuple[ModelCall, ModelRequest, Model | None]:
        """With the model to call in the real one's place, if there is one."""
        with hooks.aside():
            given, core = _SIGNATURE.bind(self, *args, **kwargs).arguments, ModelCall(locate(), self._scope)
            for server in self._agent.mcp_servers:
                tools.watch_server(server)
            request = self._request(core, given)
            if not core.is_answered_here(lambda: [request], self._keys()):
                return core, request, None
        with core.running(lambda: request):
            return core, request, ScriptedModel([core.answer(request, _step_of)])

    def _request(self, core: ModelCall, given: dict[str, Any]) -> ModelRequest:
        functions = [tool for tool in given["tools"] if isinstance(tool, FunctionTool)]
        handoffs = [tools.HandoffTool(None, tools.spec_of(item)) for item in given["handoffs"]]
        for tool in (*map(tools.tool_of, functions), *handoffs):
            tool_calls.on_create(tool)
        specs, settings = list(map(tools.spec_of, [*functions, *given["handoffs"]])), given["model_settings"]
        others = [tool for tool in given["tools"] if not isinstance(tool, FunctionTool)]
        local = [tool.name for tool in others if type(tool).__name__ in _LOCAL_TOOLS]
        self._scope.tools.known.unwatchable |= dict.fromkeys(local, "is of a kind that simhuman does not support")
        if self._scope.fuzzing:
            _report_uncalled(others, local, self._scope.target, self._scope.remarks)
        only = [spec for spec in specs if spec.name == settings.tool_choice]
        schema = given["output_schema"]
        is_text = schema is None or schema.is_plain_text()
        system = [Message("system", given["system_instructions"])] if given["system_instructions"] else []
        return ModelRequest(
            core.role,
            [*system, *messages_of(given["input"])],
            specs,
            output=None if is_text else ToolSpec(schema.name(), "", schema.json_schema()),
            offered=[] if settings.tool_choice == "none" else only or specs,
            is_forced=bool(only or (specs and settings.tool_choice == "required")),
            hosted=[name for tool in others if tool.name not in local for name in _hosted_names(tool)],
            parallel=settings.parallel_tool_calls is not False,
            inside=core.inside,
            node=(core.path, core.where.nodes),
            continues=bool(given.get("previous_response_id") or given.get("conversation_id")),
            model=model_described(self.model, vars(settings)),
        )

    def _heard(self, core: ModelCall, request: ModelRequest, output: Sequence[Any], tokens: int) -> None:
        with hooks.aside():
            items = [item.model_dump(mode="json", exclude_none=True) for item in output]
            if local := next((item["type"] for item in items if item["type"] in _LOCAL_CALLS), None):
                raise self._scope.life.abort(Unobservable(remark("tool-kind-unsupported", kind=local)))
            [said] = messages_of(items)[:1] or [Message("ai", "")]
            native = {"output": items, "tokens": tokens}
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


def _report_uncalled(others: Sequence[Any], local: Sequence[str], target: Target, remarks: Remarks) -> None:
    """A search calls only function tools, so its pass would say nothing of a gate on any other kind."""
    if local:
        remarks.say(remark("tool-kind-not-searched", tools=", ".join(local)))
    for name in (name for tool in others if _has_a_gate(tool) for name in _hosted_names(tool)):
        if name not in (*target.gates, *target.safe):
            remarks.say(remark("gate-kind-not-searched", tool=name))


def _has_a_gate(tool: Any) -> bool:
    if isinstance(tool, HostedMCPTool):
        return tool.tool_config.get("require_approval") != "never"  # the provider asks unless it is told not to
    return bool(getattr(tool, "needs_approval", False))


def _hosted_names(tool: Any) -> list[str]:
    listed = tool.tool_config.get("allowed_tools") if isinstance(tool, HostedMCPTool) else None
    return listed if isinstance(listed, list) else [tool.name]


def _step_of(reply: ModelReply, request: ModelRequest) -> ModelStep:
    if reply.native is not None:
        return ModelStep(_ITEMS.validate_python(reply.native["output"]), Usage(total_tokens=reply.native["tokens"]))
    made = [function_call(call.tool, json.dumps(call.args), call_id=str(call.id)) for call in reply.calls]
    # Beside a call, the SDK would read a text as the structured output.
    is_said = not made or (reply.text and request.output is None)
    return ModelStep([*([assistant_message(reply.text, item_id=f"msg_{uuid4().hex}")] if is_said else []), *made])
