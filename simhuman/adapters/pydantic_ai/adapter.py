"""Runs, resumes and reads an agent of Pydantic AI."""

import copy
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import wraps
from typing import Any, ClassVar

import pydantic_ai as ai
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.trace import NoOpTracerProvider
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelMessagesTypeAdapter
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai._output import OutputSchema
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models import Model
from pydantic_ai.models.test import TestModel
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets.combined import _CombinedToolsetTool

from simhuman.adapters.pydantic_ai import models, tools
from simhuman.adapters.pydantic_ai.models import messages_of
from simhuman.adapters.runs import calls
from simhuman.adapters.runs.calls import is_for_the_user, is_named_like_a_gate
from simhuman.adapters.runs.session import Decisions, RunAdapter, RunEnd, RunSession, require
from simhuman.endings import DeadEnd, Stopped, Unobservable
from simhuman.errors import HarnessError, UsageError
from simhuman.findings import remark
from simhuman.protocol.adapter import ErrorKind, Node, ObjectRole, Step, Tool
from simhuman.protocol.model import ToolSpec
from simhuman.runtime import patching, tool_calls
from simhuman.runtime.patching import Instead
from simhuman.spec.target import Start
from simhuman.transcript import Args, ToolCall

# AnyIO's own workers outlive a run, and would look like work that the agent left behind.
_POOL = ThreadPoolExecutor(512)
NEWEST_TESTED = (2, 85)
PRIVATE_NAMES = {
    Agent: "_output_schema",
    OutputSchema: "allows_deferred_tools allows_none",
    FunctionSchema: "call function validator single_arg_name",
    ToolManager: "for_run_step execute_tool_call resolve_deferred_tool_calls",
    _CombinedToolsetTool: "source_tool",
}
require(PRIVATE_NAMES)


class PydanticSession(RunSession):
    framework, agent_class, run_function = "pydantic_ai", Agent, Agent.run
    reserved = frozenset(
        {"self", "user_prompt", "message_history", "conversation", "deferred_tool_results", "deps", "run_id"}
    )

    def new_thread(self) -> None:
        self._history: list[Any] = []
        self._requests = DeferredToolRequests()
        self._carried_out: dict[str, Any] = {}

    def start(self, saved: Start | None) -> Step | None:
        # The hooks rely on its insides, which a minor release has changed before.
        if tuple(map(int, ai.__version__.split(".")[:2])) > NEWEST_TESTED:
            tested = ".".join(map(str, NEWEST_TESTED))
            self.scope.remarks.say(remark("release-not-tested", tested=tested, installed=ai.__version__))
        return super().start(saved)

    def load(self, history: list[Any]) -> None:
        try:
            self._history = ModelMessagesTypeAdapter.validate_python(list(map(_as_message, history)))
        except ValueError as error:
            raise UsageError(
                f'start= holds something that is not a message such as {{"role": ..., "content": ...}}: {error}'
            ) from error

    async def begin(self, prompt: Any) -> RunEnd:
        return await self._run(prompt, dict.fromkeys(tools.waiting_calls(self._requests), ("reject", None)))

    async def proceed(self, decisions: Decisions) -> RunEnd:
        return await self._run(None, decisions)

    async def reload(self) -> None:
        self._history = ModelMessagesTypeAdapter.validate_json(ModelMessagesTypeAdapter.dump_json(self._history))

    def context_type(self) -> Any:
        return None if self.agent.deps_type in (object, type(None), None) else self.agent.deps_type

    def servers(self, held: Sequence[Any]) -> list[tuple[Any, str | None]]:
        kind = getattr(sys.modules.get("pydantic_ai.mcp"), "MCPToolset", ())  # it needs an extra
        found = [item for item in held if issubclass(type(item), kind)]
        for server in found:
            tools.watch_toolset(server)
        return [(server, getattr(server.client.transport, "url", None)) for server in found]

    async def _run(self, prompt: Any, decisions: Decisions) -> RunEnd:
        """Calls that are not meant for a human are carried out here, and the run goes on."""
        for _ in range(self.steps):
            output = await self._once(prompt, self._results(decisions))
            end = RunEnd(messages_of(self._history), tools.name_of(self.agent), output)
            self._requests = output if isinstance(output, DeferredToolRequests) else DeferredToolRequests()
            self._carried_out = {}
            for key, call in self._in_order().items():
                metadata, is_external = self._requests.metadata.get(key, {}), self._requests.kind(key) == "external"
                if is_external and not is_for_the_user(call, metadata, self._description(call.tool)):
                    self._carried_out[key] = await self._carry_out(call.tool, call.args)
                else:
                    kind = "question" if is_external else "approval"
                    end.calls[key] = calls.payload_of(kind, call, metadata, can_edit=True), end.agent
            if end.calls or not self._carried_out:
                return end
            prompt, decisions = None, {}
        raise ai.UsageLimitExceeded("request_limit")

    def _reply(self, output: Any) -> str:
        """Where the agent allows None for an output, it was the stand-in that chose to say nothing."""
        is_chosen = output is None and self.scope.fuzzing and self.agent._output_schema.allows_none
        return "null" if is_chosen else super()._reply(output)

    def _description(self, name: str) -> str:
        tool = self.scope.tools.inventory.tools.get(name)
        return tool.spec.description if isinstance(tool, calls.DescribedTool) else ""

    def _in_order(self) -> dict[str, ToolCall]:
        """The waiting calls by their ids, in the order in which the model made them."""
        waiting = tools.waiting_calls(self._requests)
        made = next((item.tool_calls for item in reversed(self._history) if isinstance(item, ai.ModelResponse)), [])
        return {call.tool_call_id: waiting[call.tool_call_id] for call in made if call.tool_call_id in waiting}

    def _results(self, decisions: Decisions) -> DeferredToolResults | None:
        are_all_carried_out = bool(self._carried_out) and len(self._carried_out) == len(self._in_order())
        if not decisions and not are_all_carried_out:
            return None
        results = DeferredToolResults(calls=dict(self._carried_out))
        for key, (kind, given) in decisions.items():
            if kind == "respond" or self._requests.kind(key) != "approval":
                results.calls.setdefault(key, "The user did not answer." if given is None else given)
            elif kind == "reject":
                results.approvals[key] = ai.ToolDenied(given) if given else False
            else:
                results.approvals[key] = ai.ToolApproved(override_args=given)
        return results

    async def _once(self, prompt: Any, results: DeferredToolResults | None) -> Any:
        defaults = {"usage_limits": ai.UsageLimits(request_limit=self.steps), "infer_name": False}
        options = {**defaults, **self.scope.target.config}
        if options.get("output_type") is not None:
            options["output_type"] = [options["output_type"], DeferredToolRequests]
        held = [self.agent.root_capability, *options.get("capabilities", ())]
        is_model_chosen_later = any(callable(item) or item.get_model() is not None for item in held)
        if self.agent.model is None and "model" not in options and not is_model_chosen_later:
            if self.scope.models.stand_in is None:
                raise UsageError('The agent has no model of its own. Give it one with config={"model": ...}.')
            options["model"] = TestModel()
        try:
            with Agent.using_thread_executor(_POOL):
                agent = _able_to_pause(self.agent)
                result = await agent.run(
                    prompt, message_history=self._history, deferred_tool_results=results, deps=self.context, **options
                )
        except ai.UnexpectedModelBehavior as error:
            if self.scope.fuzzing and "retries" in str(error):
                raise Stopped(DeadEnd(remark("no-output-accepted", error=error.message))) from error
            raise
        except ai.ModelAPIError as error:
            self.scope.models.failures.append(error)  # a request_timeout is raised outside of the model's call
            raise
        except ai.RunCancelled as error:
            how = "timeout=" if isinstance(error, TimeoutError) else "cancellation_token or by a call of cancel()"
            raise Stopped(Unobservable(remark("run-cancelled", how=how))) from error
        except ai.UsageLimitExceeded as error:
            if self.scope.fuzzing and "request_limit" not in str(error):
                why = str(error).partition(". ")[0]
                raise Stopped(DeadEnd(remark("option-not-searched", "usage", error=why))) from error
            raise
        self._history = result.all_messages()
        return result.output

    async def _carry_out(self, name: str, args: dict[str, Any]) -> Any:
        """The application would run this call itself, so only a stub can give its result."""
        if name in self.scope.target.gates:
            raise Stopped(Unobservable(remark("gate-in-application", tool=name)))
        if "question" in args:
            self.scope.remarks.say(remark("external-call-may-be-question", tool=name))
        action = tool_calls.on_entry(calls.DescribedTool(None, ToolSpec(name, "", {})), args)
        if isinstance(action, Instead):
            return await value if inspect.iscoroutine(value := action.produce()) else value
        if self.scope.fuzzing:
            with action or nullcontext():
                return "Done."
        raise HarnessError(f'"{name}" is carried out by your application. Give its result: stubs={{"{name}": ...}}.')


def _able_to_pause(agent: Any) -> Any:
    """An application may allow for pauses at each run. That is refused for an agent with output validators."""
    if agent._output_schema.allows_deferred_tools:
        return agent
    twin = copy.copy(agent)
    twin._output_schema = copy.copy(agent._output_schema)
    twin._output_schema.allows_deferred_tools, vars(twin)[tools.ORIGINAL] = True, agent
    return twin


def _as_message(saved: Any) -> Any:
    """A message such as {"role": "user", "content": "Hi."} in Pydantic AI's own form."""
    if not isinstance(saved, dict) or "role" not in saved:
        return saved
    part = {"user": "user-prompt", "system": "system-prompt", "assistant": "text"}.get(saved["role"])
    kind = "response" if part == "text" else "request"
    return {"kind": kind, "parts": [{"part_kind": part, "content": saved.get("content")}]}


class PydanticAI(RunAdapter):
    session = PydanticSession
    packages = frozenset({"pydantic_ai", "pydantic_graph"})
    model_layer = "Pydantic AI's models"
    roles: ClassVar[Mapping[type, ObjectRole]] = {Agent: "agent", tools.NamedFunction: "tool", Model: "dead end"}
    context_class = ai.RunContext

    def install(self) -> None:
        super().install()
        self.before_import()
        models.install()
        tools.install()
        patching.replace(Instrumentation, "for_run", _untraced)

    def before_import(self) -> None:
        os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")

    def as_tool(self, value: Any) -> Tool | None:
        return tools.FunctionTool(value) if type(value) is tools.NamedFunction else None

    def nodes_of(self, agent: Any) -> Sequence[Node] | None:
        if not isinstance(agent, Agent):
            return None
        named = [item for toolset in agent.toolsets for item in tools.functions_in(toolset)]
        names = frozenset(item.spec.name for item in named)
        return [Node(tools.name_of(agent), [*named, *vars(agent).values()], None, agent, names, frozenset())]

    def declared_gates(self, value: Any) -> Mapping[str, Callable[[Args], Any] | None] | None:
        is_gated = type(value) is tools.NamedFunction and value.needs_approval and is_named_like_a_gate(value.spec.name)
        return {value.spec.name: None} if is_gated else None

    def pauses(self, value: Any) -> bool:
        return issubclass(type(value), type) and issubclass(value, ai.ApprovalRequired | ai.CallDeferred)

    def pause_ids(self, error: BaseException) -> Sequence[str] | None:
        return vars(error).get(tools.IDS, []) if self.pauses(type(error)) else None

    def classify(self, error: BaseException) -> ErrorKind | None:
        is_over = isinstance(error, ai.UsageLimitExceeded) and "request_limit" in str(error)
        return "step limit" if is_over else None


def _untraced(for_run: Callable[..., Any]) -> Callable[..., Any]:
    """Each way to instrument an agent ends in this capability."""

    @wraps(for_run)
    async def silenced(capability: Any, context: Any) -> Any:
        if calls.is_model_replaced():
            capability = copy.copy(capability)
            capability.settings = ai.InstrumentationSettings(
                tracer_provider=NoOpTracerProvider(), meter_provider=NoOpMeterProvider()
            )
        return await for_run(capability, context)

    return silenced


ADAPTER = PydanticAI()
