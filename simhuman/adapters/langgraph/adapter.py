"""LangGraph's answers to the core's questions."""

import asyncio
import traceback
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import MethodType
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.runnables.config import ContextThreadPoolExecutor, var_child_runnable_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.channels.base import BaseChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt, GraphRecursionError
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.pregel._loop import SyncPregelLoop
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import Command, interrupt
from langsmith import get_tracing_context, tracing_context

from simhuman._util.user_code import package_of
from simhuman.adapters.langchain import callbacks, kept_tools, models, tools
from simhuman.adapters.langchain.declared_gates import declared_gates
from simhuman.adapters.langgraph import nodes, storage
from simhuman.adapters.langgraph.dialects import ask_user, breakpoints, inbox, mcp, middleware
from simhuman.adapters.langgraph.local import node_functions
from simhuman.adapters.langgraph.remote import Deployment
from simhuman.adapters.langgraph.source import GraphSource
from simhuman.intercept.scope import Scope
from simhuman.pauses import Dialect
from simhuman.protocol.adapter import ErrorKind, ObjectRole, Source, WordKind
from simhuman.protocol.tool import Tool
from simhuman.spec.target import Remote, Target

_DEAD_ENDS = (BaseLanguageModel, BaseMessage, BaseChannel, BaseCheckpointSaver, BaseStore)
_INJECTED = (Runtime, BaseStore, BaseCallbackManager, BaseRunManager)
_RUNS = frozenset({"invoke", "ainvoke", "stream", "astream", "batch", "abatch", "astream_events"})
_SYNC_HALVES = ("_run", "_generate", "_get_relevant_documents", "invoke", "wrap_model_call", "wrap_tool_call")
_PREBUILT = ("agent", "react_agent", "deep_agent", "supervisor", "swarm")


class LangGraph:
    packages = frozenset({"langchain", "langchain_core", "langgraph", "langgraph_sdk", "langsmith"})
    extensions = frozenset({"langchain", "langgraph", "deepagents", "langmem", "copilotkit", "trustcall"})
    words: Mapping[WordKind, frozenset[str]] = {
        "runs_an_agent": _RUNS,
        "runs_a_tool": _RUNS | {"run", "arun", "_run", "_arun", "func", "coroutine"},
        "builds_an_agent": frozenset({"StateGraph", "entrypoint", *(f"create_{kind}" for kind in _PREBUILT)}),
        "hands_over": frozenset({"PARENT", "Send", "goto"}),
        "updates_state": frozenset({"Command"}),
        "uses_the_store": frozenset({"store", "get_store"}),
    }
    nodes_of = staticmethod(nodes.nodes_of)
    model_layer = "LangChain's chat models"
    declared_gates = staticmethod(declared_gates)
    node_functions = staticmethod(node_functions)

    def install(self) -> None:
        for module in (callbacks, kept_tools, models, nodes, storage, tools):
            module.install()

    def before_import(self) -> Sequence[tuple[object, str]]:
        kept_tools.install()
        return [(Pregel, "stream"), (Pregel, "astream")]

    def as_agent(self, value: Any) -> tuple[Any, bool] | None:
        graph = value.bound if issubclass(type(value), RunnableBinding) else value
        return (graph, issubclass(type(graph), Pregel)) if issubclass(type(graph), Pregel | StateGraph) else None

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

    def pauses(self, value: Any) -> bool:
        return value is interrupt or (issubclass(type(value), type) and value.__name__ == "NodeInterrupt")

    def pause_ids(self, error: BaseException) -> Sequence[str] | None:
        return [item.id for item in error.args[0]] if isinstance(error, GraphInterrupt) else None

    def classify(self, error: BaseException) -> ErrorKind | None:
        if isinstance(error, GraphRecursionError):
            return "step limit"
        if isinstance(error, ToolException):
            return "tool error"
        frames = traceback.walk_tb(error.__traceback__)
        if type(error).__name__ == "ValidationError" and any(frame.f_code is interrupt.__code__ for frame, _ in frames):
            return "bad answer"
        return "needs async" if _lacks_a_sync_path(error) else None

    def is_handoff(self, result: Any) -> bool:
        commands = (item for item in (result if isinstance(result, list) else [result]) if isinstance(item, Command))
        return any(command.goto or command.graph for command in commands)

    def is_injected(self, value: Any) -> bool:
        if isinstance(value, Mapping):
            is_runtime = "tool_call_id" in value and "config" in value
            is_config = "configurable" in value and not {"callbacks", "metadata", "recursion_limit"}.isdisjoint(value)
            return is_runtime or is_config or any(str(key).startswith("__pregel") for key in value)
        # Its class has moved between packages from release to release.
        return isinstance(value, _INJECTED) or type(value).__name__ == "ToolRuntime"

    def node_path(self) -> Sequence[str] | None:
        return [part.partition(":")[0] for part in (self.task_id() or "").split("|") if ":" in part] or None

    def task_id(self) -> str | None:
        return (var_child_runnable_config.get() or {}).get("metadata", {}).get("langgraph_checkpoint_ns")

    def is_bookkeeping(self, job: Any) -> bool:
        # It comes wrapped in two contexts: partial(context.run, context.run, method, ...).
        method = job.args[1] if type(job) is partial and len(job.args) > 1 else None
        owner = type(method.__self__) if type(method) is MethodType else None
        return owner is InMemorySaver or (owner is SyncPregelLoop and "_put_" in getattr(method, "__name__", ""))

    def thread_context(self, pool: object) -> AbstractContextManager[Any]:
        # Another thread would start a trace of its own, even where this conversation is not to be traced.
        return nullcontext() if type(pool) is ContextThreadPoolExecutor else tracing_context(**get_tracing_context())


def _lacks_a_sync_path(error: BaseException) -> bool:
    """Any other NotImplementedError is a part of the agent that is still to be written."""
    if not isinstance(error, NotImplementedError):
        return "No synchronous function provided" in str(error)
    raisers = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    return "sync" in str(error).lower() or any(name in _SYNC_HALVES for name in raisers[-1:])


ADAPTER = LangGraph()
