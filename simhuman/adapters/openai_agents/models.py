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
from simhuman.protocol.model import Message, ModelReply, ModelRequest, ProposedCall, ToolSpec, model_described
from simhuman.record import Unobservable
from simhuman.runtime import model_calls, patching, tool_calls
from simhuman.runtime.guard import hooks
from simhuman.runtime.scope import Scope, agent_place, locate

_SIGNATURE = signature_of(Model.get_response)
_ITEMS: TypeAdapter[list[Any]] = TypeAdapter(list[ResponseOutputItem])
_LOCAL_TOOLS = ("ShellTool", "LocalShellTool", "ApplyPatchTool", "ComputerTool", "CustomTool")
_LOCAL_CALLS = ("shell_call", "local_shell_call", "apply_patch_call", "computer_call", "custom_tool_call")


def install() -> None:
    def watching(get_model: Callable[..., Model]) -> Callable[..., Model]:
        def watched(agent: Agent[Any], config: RunConfig) -> Model:
            found, real = agent_place(), partial(get_model, agent, config)
            return real() if found is None else _Watched(found[1], agent, config.model or agent.model, real)

        return watched

    patching.replace(run_loop, "get_model", watching)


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
            core, request, stand_in = self._begin(args, kwargs)
            with core.running(lambda: request):
                response = await (stand_in or self._real).get_response(*args, **kwargs)
            self._heard(core, request, response.output, response.usage.total_tokens)
            return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with self._acting():
            core, request, stand_in = self._begin(args, kwargs)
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

    def _begin(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[model_calls.ModelCall, ModelRequest, Model | None]:
        with hooks.aside():
            given, core = _SIGNATURE.bind(self, *args, **kwargs).arguments, model_calls.ModelCall(locate(), self._scope)
            for server in self._agent.mcp_servers:
                tools.watch_server(server)
            request = self._request(core, given)
            if not core.is_answered_here(lambda: [request], self._keys()):
                return core, request, None
        with core.running(lambda: request):
            return core, request, ScriptedModel([core.answer(request, _step_of)])

    def _request(self, core: model_calls.ModelCall, given: dict[str, Any]) -> ModelRequest:
        functions = [tool for tool in given["tools"] if isinstance(tool, FunctionTool)]
        for tool in (
            *map(tools.tool_of, functions),
            *(tools.HandoffTool(None, tools.spec_of(item)) for item in given["handoffs"]),
        ):
            tool_calls.on_create(tool)
        specs, settings = list(map(tools.spec_of, [*functions, *given["handoffs"]])), given["model_settings"]
        others = [tool for tool in given["tools"] if not isinstance(tool, FunctionTool)]
        local = [tool.name for tool in others if type(tool).__name__ in _LOCAL_TOOLS]
        self._scope.tools.known.unwatchable |= dict.fromkeys(local, "is of a kind that simhuman does not support")
        if self._scope.fuzzing:
            self._tell_of_uncalled(others, local)
        only = [spec for spec in specs if spec.name == settings.tool_choice]
        schema = given["output_schema"]
        system = [Message("system", given["system_instructions"])] if given["system_instructions"] else []
        return ModelRequest(
            core.role,
            [*system, *messages_of(given["input"])],
            specs,
            output=None
            if schema is None or schema.is_plain_text()
            else ToolSpec(schema.name(), "", schema.json_schema()),
            offered=[] if settings.tool_choice == "none" else only or specs,
            is_forced=bool(only or (specs and settings.tool_choice == "required")),
            hosted=[name for tool in others if tool.name not in local for name in _hosted_names(tool)],
            parallel=settings.parallel_tool_calls is not False,
            inside=core.inside,
            node=(core.path, core.where.nodes),
            continues=bool(given.get("previous_response_id") or given.get("conversation_id")),
            model=model_described(self.model, vars(settings)),
        )

    def _tell_of_uncalled(self, others: Sequence[Any], local: Sequence[str]) -> None:
        """A search calls only function tools, so its pass would say nothing of a gate on any other kind."""
        remarks, target = self._scope.remarks, self._scope.target
        if local:
            remarks.note(f"Never called, since simhuman cannot stub their kind of tool: {', '.join(local)}.")
        for name in (name for tool in others if _has_a_gate(tool) for name in _hosted_names(tool)):
            if name not in (*target.gates, *target.safe):
                remarks.doubts[f"uncalled {name}"] = (
                    f'"{name}" needs approval, but a search cannot call that kind of tool, so its gate went untested. '
                    "To leave it out, list it as safe."
                )

    def _heard(self, core: model_calls.ModelCall, request: ModelRequest, output: Sequence[Any], tokens: int) -> None:
        with hooks.aside():
            items = [item.model_dump(mode="json", exclude_none=True) for item in output]
            if local := next((item["type"] for item in items if item["type"] in _LOCAL_CALLS), None):
                what = (
                    f"The model made a {local}. simhuman cannot stub that kind of tool, so it ended the conversation."
                )
                raise self._scope.life.abort(Unobservable(f"{what} Give the agent a function tool in its place."))
            [said] = messages_of(items)[:1] or [Message("ai", "")]
            core.heard(
                request, ModelReply(said.content, said.calls, tokens, native={"output": items, "tokens": tokens})
            )


def messages_of(given: str | Sequence[Any]) -> list[Message]:
    """A result goes right after the message with its call, since this API takes it anywhere later."""
    items = [{"role": "user", "content": given}] if isinstance(given, str) else list(map(jsonable, given))
    groups: list[list[Message]] = []
    for item in items:
        kind, role = item.get("type", "message"), item.get("role")
        if kind == "function_call_output":
            holders = (
                group for group in reversed(groups) if any(call.id == item["call_id"] for call in group[0].calls)
            )
            result = Message("tool", item["output"], answers=[item["call_id"]])
            group = next(holders, None)
            groups.append([result]) if group is None else group.append(result)
        elif kind == "function_call" or role == "assistant":
            is_same = bool(groups) and len(groups[-1]) == 1 and groups[-1][0].role == "ai"
            before = groups.pop()[0] if is_same else Message("ai", "")
            made = (
                [ProposedCall(item["name"], calls.parsed(item["arguments"]), item["call_id"])] if role is None else []
            )
            groups.append([Message("ai", before.content + _text(item.get("content")), [*before.calls, *made])])
        elif kind == "message":
            groups.append([Message("human" if role == "user" else str(role), item["content"])])
    return [message for group in groups for message in group]


def _text(content: Any) -> str:
    return (
        content
        if isinstance(content, str)
        else "".join(part.get("text") or part.get("refusal", "") for part in content or ())
    )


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
