"""The SDK's answers to the core's questions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial, wraps
from inspect import iscoroutine
from typing import Any

from agents import Agent, FunctionTool, Handoff, MaxTurnsExceeded, Model, RunContextWrapper, tool
from agents.run import AgentRunner
from agents.run_internal import run_loop
from agents.tracing.provider import DefaultTraceProvider

from simhuman.adapters.openai_agents import models, tools
from simhuman.adapters.openai_agents.session import SdkSession
from simhuman.adapters.runs.adapter import RunAdapter, require
from simhuman.adapters.runs.waiting import asks_the_user
from simhuman.intercept import patching
from simhuman.intercept.attribution import locate
from simhuman.protocol.adapter import ErrorKind, Node, ObjectRole
from simhuman.protocol.tool import Tool
from simhuman.transcript import Args

PRIVATE_NAMES = (
    (run_loop, "get_model"),
    (tool, "_invoke_function_tool_with_metadata", "_FailureHandlingFunctionToolInvoker"),
    (FunctionTool, "_agent_instance", "_mcp_server_ref"),
    (Handoff, "_agent_ref"),
    (Model, "_get_request_settings", "_cleanup_on_run_end"),
)
for owner, *names in PRIVATE_NAMES:
    require(owner, *map(str, names))


class OpenAIAgents(RunAdapter):
    session = SdkSession
    packages = frozenset({"agents"})
    model_layer = "the Agents SDK's Runner"

    def install(self) -> None:
        super().install()
        models.install()
        tools.install()
        patching.replace(DefaultTraceProvider, "create_trace", _untraced)

    def before_import(self) -> Sequence[tuple[object, str]]:
        return [(AgentRunner, name) for name in ("run", "run_sync", "run_streamed")]

    def as_tool(self, value: Any) -> Tool | None:
        return tools.tool_of(value) if issubclass(type(value), FunctionTool) else None

    def role_of(self, kind: type) -> ObjectRole | None:
        roles: dict[type, ObjectRole] = {Agent: "agent", FunctionTool: "tool", Model: "dead end"}
        return next((role for base, role in roles.items() if issubclass(kind, base)), None)

    def nodes_of(self, agent: Any) -> Sequence[Node] | None:
        if not isinstance(agent, Agent):
            return None
        targets = [item._agent_ref() for item in agent.handoffs if isinstance(item, Handoff) and item._agent_ref]
        names = frozenset(item.name for item in agent.tools)
        return [Node(agent.name, [*vars(agent).values(), *targets], None, agent, names, frozenset())]

    def declared_gates(self, value: Any) -> Mapping[str, Callable[[Args], Any] | None] | None:
        if not isinstance(value, FunctionTool) or not value.needs_approval or asks_the_user(value.name):
            return None
        return {value.name: partial(_ask, value.needs_approval) if callable(value.needs_approval) else None}

    def classify(self, error: BaseException) -> ErrorKind | None:
        return "step limit" if isinstance(error, MaxTurnsExceeded) else None

    def is_injected(self, value: Any) -> bool:
        return isinstance(value, RunContextWrapper)

    def pauses(self, value: Any) -> bool:
        return False

    def pause_ids(self, error: BaseException) -> None:
        return None


def _ask(test: Callable[..., Any], args: Args) -> Any:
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
        is_made_up = (scope := locate().scope) is not None and scope.models.stand_in is not None
        return create(*args, **(kwargs | {"disabled": True} if is_made_up else kwargs))

    return create_trace


ADAPTER = OpenAIAgents()
