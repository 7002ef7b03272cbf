"""LangGraph's answers to the core's questions."""

import asyncio
import traceback
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables.config import ContextThreadPoolExecutor, var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.channels.base import BaseChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphInterrupt, GraphRecursionError
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.types import interrupt
from langsmith import get_tracing_context, tracing_context

from simhuman._util.user_code import package_of
from simhuman.adapters.langchain import models, tools
from simhuman.adapters.langgraph import loading, storage
from simhuman.adapters.langgraph.dialects import ask_user, breakpoints, inbox, mcp, middleware
from simhuman.adapters.langgraph.local import node_functions
from simhuman.adapters.langgraph.remote import Deployment
from simhuman.adapters.langgraph.source import GraphSource
from simhuman.intercept.scope import Scope
from simhuman.pauses import Dialect
from simhuman.protocol.adapter import ErrorKind, ObjectRole, Source
from simhuman.protocol.tool import Tool
from simhuman.spec.target import Remote, Target

_DEAD_ENDS = (BaseLanguageModel, BaseMessage, BaseChannel, BaseCheckpointSaver, BaseStore)


class LangGraph:
    packages = frozenset({"langchain", "langchain_core", "langgraph", "langgraph_sdk", "langsmith"})
    resolve = staticmethod(loading.resolve)
    node_functions = staticmethod(node_functions)

    def install(self) -> None:
        for module in (models, storage, tools):
            module.install()

    def load(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> Source[Scope]:
        return Deployment(target.agent, target) if isinstance(target.agent, Remote) else GraphSource(target, loop)

    def dialects(self, target: Target) -> Sequence[Dialect]:
        reviews = (breakpoints.before_tools, middleware.batched, middleware.per_call, inbox.agent_inbox)
        return (*reviews, ask_user.ask_user, partial(mcp.elicitation, target))

    def as_tool(self, value: Any) -> Tool | None:
        return tools.LangChainTool(value) if issubclass(type(value), BaseTool) else None

    def role_of(self, kind: type) -> ObjectRole | None:
        if issubclass(kind, _DEAD_ENDS) or package_of(kind.__module__) == "langsmith":
            return "dead end"
        return "agent" if issubclass(kind, Pregel) else "tool" if issubclass(kind, BaseTool) else None

    def nodes_of(self, agent: Any) -> Mapping[str, Any] | None:
        return agent.nodes if isinstance(agent, Pregel) else None

    def pauses(self, value: Any) -> bool:
        return value is interrupt or (issubclass(type(value), type) and value.__name__ == "NodeInterrupt")

    def pause_ids(self, error: BaseException) -> Sequence[str] | None:
        return [item.id for item in error.args[0]] if isinstance(error, GraphInterrupt) else None

    def classify(self, error: BaseException) -> ErrorKind | None:
        if isinstance(error, GraphRecursionError):
            return "step limit"
        frames = traceback.walk_tb(error.__traceback__)
        if type(error).__name__ == "ValidationError" and any(frame.f_code is interrupt.__code__ for frame, _ in frames):
            return "bad answer"
        is_sync_only = isinstance(error, NotImplementedError) or "No synchronous function provided" in str(error)
        return "needs async" if is_sync_only else None

    def current_node(self) -> str | None:
        return (var_child_runnable_config.get() or {}).get("metadata", {}).get("langgraph_node")

    def thread_context(self, pool: object) -> AbstractContextManager[Any]:
        # Another thread would start a trace of its own, even where this conversation is not to be traced.
        return nullcontext() if type(pool) is ContextThreadPoolExecutor else tracing_context(**get_tracing_context())


LANGGRAPH = LangGraph()
