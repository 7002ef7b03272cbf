"""Runs, resumes and reads an agent of the OpenAI Agents SDK."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial, wraps
from inspect import iscoroutine
from typing import Any, ClassVar, get_args, get_origin

import agents
from agents import Agent, FunctionTool, Handoff, Model, RunContextWrapper, Runner, RunState
from agents.run import CallModelData
from agents.run_internal import run_loop
from agents.tracing.provider import DefaultTraceProvider

from simhuman._util.user_code import plain, signature_of
from simhuman.adapters.openai_agents import models, tools
from simhuman.adapters.openai_agents.models import messages_of
from simhuman.adapters.runs import calls
from simhuman.adapters.runs.calls import asks_the_user, is_named_like_a_gate
from simhuman.adapters.runs.session import Decisions, RunAdapter, RunEnd, RunSession, require
from simhuman.dialects.questions import question_of_call
from simhuman.endings import Stopped, Unobservable
from simhuman.errors import HarnessError, UsageError
from simhuman.findings import remark
from simhuman.inspection.walker import reach
from simhuman.protocol.adapter import ErrorKind, Node, ObjectRole, Step, Tool
from simhuman.runtime import patching
from simhuman.runtime.guard import hooks
from simhuman.runtime.place import live_conversations
from simhuman.spec.target import Start
from simhuman.transcript import Args, Run, ToolCall

_TRIPWIRES = tuple(
    getattr(agents, f"{kind}GuardrailTripwireTriggered") for kind in ("Input", "Output", "ToolInput", "ToolOutput")
)
PRIVATE_NAMES = {
    run_loop: "get_model",
    agents.tool: "_invoke_function_tool_with_metadata _FailureHandlingFunctionToolInvoker",
    FunctionTool: "_agent_instance _mcp_server_ref _tool_namespace _output_type_adapter",
    Handoff: "_agent_ref",
    Model: "_get_request_settings _cleanup_on_run_end",
}
require(PRIVATE_NAMES)
_GENERIC_IN_CONTEXT = (Agent, RunContextWrapper, RunState, CallModelData, agents.RunErrorHandlerInput)
_CONVERSATION_OPTIONS = ("session", "conversation_id", "previous_response_id", "auto_previous_response_id")


class SdkSession(RunSession):
    framework, agent_class, run_function = "openai_agents", Agent, Runner.run
    reserved = frozenset({"starting_agent", "input", "context", *_CONVERSATION_OPTIONS})

    def new_thread(self) -> None:
        self._history: list[Any] = []
        self._speaker = self._first = self.agent
        self._paused: RunState[Any, Any] | None = None
        self._handoffs = 0

    def start(self, saved: Start | None) -> Step | None:
        scope, config = self.scope, self.scope.target.config
        if (queue := getattr(config.get("run_config"), "input_queue", None)) is not None:
            if len(live_conversations.scopes) > 1:  # a queue serves one run at a time
                scope.life.must_rerun_alone = True
                raise scope.life.abort(Unobservable(remark("shared-thread")))
            scope.cleanup.callback(setattr, queue, "_messages", queue.pending_input)  # each finds it as it was
        step = super().start(saved)
        if scope.fuzzing:
            for kind, handler in (config.get("error_handlers") or {}).items():
                for name in scope.gate_finder.gates_called(reach([handler], whole=False)):
                    scope.remarks.say(remark("error-handler-not-searched", kind=kind, tool=name))
        return step

    def load(self, history: list[Any]) -> None:
        if wrong := [item for item in history if not isinstance(item, dict)]:
            raise UsageError(
                f'start= holds {wrong[0]!r}, which is not a message such as {{"role": ..., "content": ...}}.'
            )
        self._history = history

    async def begin(self, prompt: Any) -> RunEnd:
        answered = {item.get("call_id") for item in self._history if item.get("type") == "function_call_output"}
        kept = [item for item in self._history if item.get("type") != "function_call" or item["call_id"] in answered]
        said = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
        self._first, self._handoffs = self._speaker, 0
        return await self._run([*kept, *said], context=self.context)

    async def proceed(self, decisions: Decisions) -> RunEnd:
        assert self._paused is not None
        for key, item in _keyed(self._paused.get_interruptions()).items():
            kind, given = decisions.get(key, (None, None))
            if kind == "edit":
                raise HarnessError("The Agents SDK cannot edit a call. Approve it or reject it.")
            with hooks.aside():  # the SDK copies every waiting call for each decision
                if kind == "approve":
                    self._paused.approve(item)
                elif kind is not None:
                    message = given if isinstance(given, str | None) else json.dumps(given)
                    self._paused.reject(item, rejection_message=message)
        return await self._run(self._paused)

    async def reload(self) -> None:
        assert self._paused is not None
        built = (item for item in self.scope.tools.inventory.reach.graphs if isinstance(item, Agent))
        self._first = next((item for item in built if item.name == self._first.name), self.agent)
        saved = self._paused.to_string(context_serializer=lambda context: {})
        self._paused = await RunState.from_string(self._first, saved, context_override=self.context)

    def context_type(self) -> Any:
        """As in Agent[Customer], or in the RunContextWrapper[Customer] of a tool, a hook or a handoff."""
        inventory = self.scope.tools.inventory
        bodies = [*(body for tool in inventory.tools.values() for body in tool.bodies), *inventory.reach.functions]
        firsts = (item.annotation for body in bodies for item in list(signature_of(body).parameters.values())[:1])
        hints = (getattr(self.agent, "__orig_class__", None), *firsts)
        return next((kind for hint in hints if (kind := _context_in(hint)) is not None), None)

    def servers(self, held: Sequence[Any]) -> list[tuple[Any, str | None]]:
        kind = getattr(sys.modules.get("agents.mcp.server"), "MCPServer", ())  # it is slow to import
        found: list[Any] = [item for item in held if isinstance(item, kind)]
        for server in found:
            tools.watch_server(server)
        # The application may have connected some itself.
        ours = (item for item in found if getattr(item, "session", True) is None or self._source.servers.holds(item))
        return [(item, _url_of(item)) for item in ours]

    async def _run(self, given: Any, **options: Any) -> RunEnd:
        options |= {"max_turns": self.scope.target.limits.steps, **self.scope.target.config}
        self.steps = options["max_turns"]
        try:
            result = await Runner.run(self._first, given, **options)
        except _TRIPWIRES as error:
            return self._tripped(error)
        except agents.ModelTimeoutError as error:
            self.scope.models.failures.append(error)  # the SDK raises it outside of the model's call
            raise
        except agents.UserError as error:
            if "RunConfig(sandbox=" in str(error):
                raise Stopped(Unobservable(remark("sandbox-not-given"))) from error
            raise error.__cause__ or error from None  # a tool's own exception, with the line that raised it
        with hooks.aside():
            return self._ended(result)

    def _ended(self, result: Any) -> RunEnd:
        if not result.interruptions and (reason := getattr(result, "checkpoint_reason", None)):
            raise Stopped(Unobservable(remark("run-at-checkpoint", reason=reason)))
        self._history, self._speaker = result.to_input_list(), result.last_agent
        self._paused = result.to_state() if result.interruptions else None
        self._record_handoffs(result.new_items)
        refusals = [item.output.behavior.get("message") for item in result.tool_input_guardrail_results]
        history = [  # the result of a call that a guardrail refused counts as an error
            item._replace(is_error=item.role == "tool" and item.content in refusals)
            for item in messages_of(self._history)
        ]
        end = RunEnd(history, result.last_agent.name, result.final_output)
        for (key, item), call in zip(_keyed(result.interruptions).items(), tools.waiting_calls(result), strict=True):
            if getattr(item.raw_item, "type", None) == "mcp_approval_request":
                self.scope.tools.known.hosted.add(call.tool)
            end.calls[key] = calls.payload_of("approval", call, {}, can_edit=False), item.agent.name
        if history[-1].role == "tool" and not end.calls:  # the turn stopped at a tool, as with StopAtTools
            made = next((message.calls for message in reversed(history) if message.calls), ())
            asking = (call for call in made if asks_the_user(call.tool))
            end.question = next((question_of_call(call.tool, call.args, None, str) for call in asking), None)
        return end

    def _record_handoffs(self, items: Sequence[Any]) -> None:
        """A resumed run lists the items from before its pause again."""
        done = {item.raw_item["call_id"] for item in items if item.type == "handoff_output_item"}
        made = [item for item in items if item.type == "handoff_call_item" and item.raw_item.call_id in done]
        for item in made[self._handoffs :]:
            args = calls.parsed(item.raw_item.arguments)
            self.scope.ledger.record(Run(tool=item.raw_item.name, args=args, outcome="live", node=item.agent.name))
        self._handoffs = len(made)

    def _tripped(self, error: Exception) -> RunEnd:
        """A guardrail ended the run. An application catches that, and tells the user."""
        self._paused = None
        self.scope.remarks.say(remark("guardrail-ended-turn"))
        for number, request in enumerate(self.scope.ledger.transcript.requests):
            self.scope.ledger.saw_error(f"tripped {number}", ToolCall(tool=request.tool, args=request.args or {}))
        return RunEnd(messages_of(self._history), self._speaker.name, f"({error})")


def _context_in(hint: Any) -> Any:
    """The class that one of the SDK's generic types is given, as Customer is in Agent[Customer]."""
    if not isinstance(generic := get_origin(hint), type) or not issubclass(generic, _GENERIC_IN_CONTEXT):
        return None
    kind = get_args(hint)[0]
    is_a_class = isinstance(get_origin(kind) or kind, type)
    return kind if is_a_class and kind not in (Any, object, type(None)) else None


def _url_of(server: Any) -> str | None:
    return params.get("url") if isinstance(params := getattr(server, "params", None), dict) else None


def _keyed(items: Sequence[Any]) -> dict[str, Any]:
    """Two inner agents may use the same call id."""
    return {f"{number}:{item.call_id}": item for number, item in enumerate(items)}


class OpenAIAgents(RunAdapter):
    session = SdkSession
    packages = frozenset({"agents"})
    model_layer = "the Agents SDK's Runner"
    roles: ClassVar[Mapping[type, ObjectRole]] = {Agent: "agent", FunctionTool: "tool", Model: "dead end"}
    context_class = RunContextWrapper

    def install(self) -> None:
        super().install()
        # These only compare and copy calls, and under the guard they took half of a search's time.
        matchers = (getattr(RunState, name, None) for name in ("_find_nested_approval_owner", "get_interruptions"))
        identity = getattr(sys.modules.get("agents._tool_invocation"), "tool_invocation_identity_and_scope", None)
        for function in filter(None, map(plain, (*matchers, identity))):
            patching.intercept(function, lambda args, kwargs: hooks.aside())
        models.install()
        tools.install()
        patching.replace(DefaultTraceProvider, "create_trace", _untraced)

    def as_tool(self, value: Any) -> Tool | None:
        return tools.tool_of(value) if issubclass(type(value), FunctionTool) else None

    def nodes_of(self, agent: Any) -> Sequence[Node] | None:
        if not isinstance(agent, Agent):
            return None
        targets = [item._agent_ref() for item in agent.handoffs if isinstance(item, Handoff) and item._agent_ref]
        names = frozenset(item.name for item in agent.tools)
        return [Node(agent.name, [*vars(agent).values(), *targets], None, agent, names, frozenset())]

    def declared_gates(self, value: Any) -> Mapping[str, Callable[[Args], Any] | None] | None:
        if not isinstance(value, FunctionTool) or not value.needs_approval or not is_named_like_a_gate(value.name):
            return None
        return {value.name: partial(_needs_approval, value.needs_approval) if callable(value.needs_approval) else None}

    def classify(self, error: BaseException) -> ErrorKind | None:
        return "step limit" if isinstance(error, agents.MaxTurnsExceeded) else None


def _needs_approval(test: Callable[..., Any], args: Args) -> Any:
    """A test that has to wait for something is taken to say yes."""
    if not iscoroutine(answer := test(RunContextWrapper(None), deepcopy(args), "")):
        return answer
    try:
        answer.send(None)
    except StopIteration as ended:
        return ended.value
    with suppress(RuntimeError):
        answer.close()
    return True


def _untraced(create: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(create)
    def create_trace(*args: Any, **kwargs: Any) -> Any:
        return create(*args, **(kwargs | {"disabled": True} if calls.is_model_replaced() else kwargs))

    return create_trace


ADAPTER = OpenAIAgents()
