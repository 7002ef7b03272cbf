"""Pydantic AI's answers to the core's questions."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

from pydantic_ai import Agent, ApprovalRequired, CallDeferred, RunContext, UsageLimitExceeded
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai._output import OutputSchema
from pydantic_ai.models import Model
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets.combined import _CombinedToolsetTool

from simhuman.adapters.pydantic_ai import models, tools
from simhuman.adapters.pydantic_ai.session import PydanticSession
from simhuman.adapters.runs.adapter import RunAdapter, require
from simhuman.adapters.runs.waiting import asks_the_user
from simhuman.intercept import patching
from simhuman.intercept.attribution import locate
from simhuman.protocol.adapter import ErrorKind, Node, ObjectRole
from simhuman.protocol.tool import Tool
from simhuman.transcript import Args

PRIVATE_NAMES = (
    (Agent, "_output_schema", "_resolve_instrumentation_settings"),
    (OutputSchema, "allows_deferred_tools"),
    (FunctionSchema, "call", "function", "validator", "single_arg_name"),
    (ToolManager, "for_run_step", "execute_tool_call", "resolve_deferred_tool_calls"),
    (_CombinedToolsetTool, "source_tool"),
)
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
