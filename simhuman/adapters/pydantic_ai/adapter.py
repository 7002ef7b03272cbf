"""Pydantic AI's answers to the core's questions."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import wraps
from typing import Any

import pydantic_ai as ai
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    RunContext,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai._output import OutputSchema
from pydantic_ai.models import Model
from pydantic_ai.models.test import TestModel
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets.combined import _CombinedToolsetTool

from simhuman._util.json_data import jsonable
from simhuman.adapters.pydantic_ai import models, tools
from simhuman.adapters.pydantic_ai.models import messages_of
from simhuman.adapters.runs import calls
from simhuman.adapters.runs.calls import asks_the_user, is_for_the_user
from simhuman.adapters.runs.session import Decisions, Rest, RunAdapter, RunSession, require
from simhuman.errors import HarnessError, UsageError
from simhuman.protocol.adapter import ErrorKind, Node, ObjectRole, Step, Tool
from simhuman.protocol.model import ToolSpec
from simhuman.record import DeadEnd, Stopped, Unobservable
from simhuman.runtime import patching, tool_calls
from simhuman.runtime.patching import Instead
from simhuman.runtime.scope import locate
from simhuman.spec.target import Start
from simhuman.transcript import Args

# AnyIO's own workers outlive a run, and would look like work that the agent left behind.
_POOL = ThreadPoolExecutor(512)
NEWEST_TESTED = (2, 84)
PRIVATE_NAMES = (
    (Agent, "_output_schema", "_resolve_instrumentation_settings"),
    (OutputSchema, "allows_deferred_tools"),
    (FunctionSchema, "call", "function", "validator", "single_arg_name"),
    (ToolManager, "for_run_step", "execute_tool_call", "resolve_deferred_tool_calls"),
    (_CombinedToolsetTool, "source_tool"),
)


class PydanticSession(RunSession):
    framework, agent_class, run_function = "pydantic_ai", Agent, Agent.run
    sets = frozenset({"self", "user_prompt", "message_history", "conversation", "deferred_tool_results", "deps"})

    def new_thread(self) -> None:
        self._history: list[Any] = []
        self._requests = DeferredToolRequests()
        self._carried_out: dict[str, Any] = {}

    def start(self, saved: Start | None) -> Step | None:
        # The hooks rely on its insides, which a minor release has changed before.
        if tuple(map(int, ai.__version__.split(".")[:2])) > NEWEST_TESTED:
            tested = ".".join(map(str, NEWEST_TESTED))
            self.scope.remarks.note(f"simhuman was tested up to Pydantic AI {tested}, and this is {ai.__version__}.")
        return super().start(saved)

    def load(self, history: list[Any]) -> None:
        try:
            self._history = ModelMessagesTypeAdapter.validate_python(list(map(_as_message, history)))
        except ValueError as error:
            raise UsageError(
                f'start= holds something that is not a message such as {{"role": ..., "content": ...}}: {error}'
            ) from error

    async def begin(self, prompt: Any) -> Rest:
        waiting = [call.tool_call_id for call in (*self._requests.approvals, *self._requests.calls)]
        return await self._run(prompt, dict.fromkeys(waiting, ("reject", None)))

    async def proceed(self, decisions: Decisions) -> Rest:
        return await self._run(None, decisions)

    async def reload(self) -> None:
        self._history = ModelMessagesTypeAdapter.validate_json(ModelMessagesTypeAdapter.dump_json(self._history))

    def context_type(self) -> Any:
        return None if self.agent.deps_type in (object, type(None), None) else self.agent.deps_type

    def servers(self, held: Sequence[Any]) -> list[tuple[Any, str | None]]:
        found = [item for item in held if any(kind.__name__ == "MCPToolset" for kind in type(item).__mro__)]
        for server in found:
            tools.watch_toolset(server)
        return [(server, getattr(server.client.transport, "url", None)) for server in found]

    async def _run(self, prompt: Any, decisions: Decisions) -> Rest:
        """Calls that are not meant for a human are carried out here, and the run goes on."""
        for _ in range(self.steps):
            output = await self._once(prompt, self._results(decisions))
            rest = Rest(messages_of(self._history), tools.name_of(self.agent), output)
            self._requests, self._carried_out = (
                output if isinstance(output, DeferredToolRequests) else DeferredToolRequests(),
                {},
            )
            for call in self._in_order():
                key = call.tool_call_id
                payload = {"type": self._requests.kind(key), "tool": call.tool_name, "args": calls.parsed(call.args)}
                payload |= {
                    "metadata": jsonable(self._requests.metadata.get(key, {})),
                    "allowed": ["approve", "edit", "reject", "respond"],
                }
                if payload["type"] == "external" and not is_for_the_user(payload, self._description(call.tool_name)):
                    self._carried_out[key] = await self._carry_out(call.tool_name, calls.parsed(call.args))
                else:
                    rest.calls[key] = (
                        payload | ({"type": "question"} if payload["type"] == "external" else {}),
                        rest.agent,
                    )
            if rest.calls or not self._carried_out:
                return rest
            prompt, decisions = None, {}
        raise ai.UsageLimitExceeded("request_limit")

    def _description(self, name: str) -> str:
        tool = self.scope.tools.inventory.tools.get(name)
        return tool.spec.description if isinstance(tool, calls.DescribedTool) else ""

    def _in_order(self) -> list[Any]:
        waiting = {call.tool_call_id: call for call in (*self._requests.approvals, *self._requests.calls)}
        made = next((item.tool_calls for item in reversed(self._history) if isinstance(item, ai.ModelResponse)), [])
        return [waiting[call.tool_call_id] for call in made if call.tool_call_id in waiting]

    def _results(self, decisions: Decisions) -> DeferredToolResults | None:
        if not decisions and (not self._carried_out or len(self._carried_out) < len(self._in_order())):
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
        options = {
            "usage_limits": UsageLimits(request_limit=self.steps),
            "infer_name": False,
            **self.scope.target.config,
        }
        if self.agent.model is None and "model" not in options:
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
                raise Stopped(
                    DeadEnd(f"The agent accepted nothing that the stand-in model wrote ({error.message}).")
                ) from error
            raise
        self._history = result.all_messages()
        return result.output

    async def _carry_out(self, name: str, args: dict[str, Any]) -> Any:
        """The application would run this call itself, so only a stub can stand in for it."""
        if name in self.scope.target.gates:
            what = f'"{name}" is carried out by your application, so whether it asks first cannot be seen from here.'
            raise Stopped(Unobservable(f"{what} Make the tool need approval, or put it in stubs."))
        if "question" in args:
            fix = 'If it asks the user, raise CallDeferred(kind="question"), or name it like ask_user.'
            self.scope.remarks.note(f'"{name}" was taken for work that your application carries out. {fix}')
        action = tool_calls.on_entry(calls.DescribedTool(None, ToolSpec(name, "", {})), args)
        if isinstance(action, Instead):
            return await value if inspect.iscoroutine(value := action.produce()) else value
        if self.scope.fuzzing:
            with action or ExitStack():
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
    if not isinstance(saved, dict) or "role" not in saved:
        return saved
    part = {"user": "user-prompt", "system": "system-prompt", "assistant": "text"}.get(saved["role"])
    return {
        "kind": "response" if part == "text" else "request",
        "parts": [{"part_kind": part, "content": saved.get("content")}],
    }


for owner, *names in PRIVATE_NAMES:
    require(owner, *map(str, names))


class PydanticAI(RunAdapter):
    session = PydanticSession
    packages = frozenset({"pydantic_ai", "pydantic_graph"})
    model_layer = "Pydantic AI's models"

    def install(self) -> None:
        super().install()
        self.before_import()
        models.install()
        tools.install()
        patching.replace(Agent, "_resolve_instrumentation_settings", _untraced)

    def before_import(self) -> Sequence[tuple[object, str]]:
        os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
        return [(Agent, "iter")]

    def as_tool(self, value: Any) -> Tool | None:
        return tools.FunctionTool(value) if type(value) is tools.Named else None

    def role_of(self, kind: type) -> ObjectRole | None:
        roles: dict[type, ObjectRole] = {Agent: "agent", tools.Named: "tool", Model: "dead end"}
        return next((role for base, role in roles.items() if issubclass(kind, base)), None)

    def nodes_of(self, agent: Any) -> Sequence[Node] | None:
        if not isinstance(agent, Agent):
            return None
        named = [item for toolset in agent.toolsets for item in tools.named_in(toolset)]
        names = frozenset(item.spec.name for item in named)
        return [Node(tools.name_of(agent), [*named, *vars(agent).values()], None, agent, names, frozenset())]

    def declared_gates(self, value: Any) -> Mapping[str, Callable[[Args], Any] | None] | None:
        is_gated = type(value) is tools.Named and value.needs_approval and not asks_the_user(value.spec.name)
        return {value.spec.name: None} if is_gated else None

    def pauses(self, value: Any) -> bool:
        return issubclass(type(value), type) and issubclass(value, ApprovalRequired | CallDeferred)

    def pause_ids(self, error: BaseException) -> Sequence[str] | None:
        return vars(error).get(tools.IDS, []) if self.pauses(type(error)) else None

    def classify(self, error: BaseException) -> ErrorKind | None:
        is_over = isinstance(error, UsageLimitExceeded) and "request_limit" in str(error)
        return "step limit" if is_over else None

    def is_injected(self, value: Any) -> bool:
        return isinstance(value, RunContext)


def _untraced(resolve: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(resolve)
    def settings(agent: Any) -> Any:
        is_made_up = (scope := locate().scope) is not None and scope.models.stand_in is not None
        return None if is_made_up else resolve(agent)

    return settings


ADAPTER = PydanticAI()
