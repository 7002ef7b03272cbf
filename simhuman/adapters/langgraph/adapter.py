"""Reads a LangGraph graph for the core, and hooks its graphs, nodes and pauses."""

import asyncio
import logging
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial, wraps
from types import CoroutineType, MethodType
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableBinding, RunnableLambda
from langchain_core.runnables.config import ContextThreadPoolExecutor, var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph._internal._runnable import RunnableSeq
from langgraph.channels.base import BaseChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.constants import END
from langgraph.errors import GraphInterrupt, GraphRecursionError
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel, _retry
from langgraph.pregel._loop import SyncPregelLoop
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import Command, interrupt
from langsmith import get_tracing_context, tracing_context

from simhuman._util.user_code import package_of, plain
from simhuman.adapters.langchain import models, tools
from simhuman.adapters.langgraph import storage
from simhuman.adapters.langgraph.dialects import agent_inbox, ask_user, batched, before_tools, elicitation, per_call
from simhuman.adapters.langgraph.local import GraphSource, node_functions
from simhuman.adapters.langgraph.remote import Deployment
from simhuman.pauses import Dialect
from simhuman.protocol.adapter import Adapter, ErrorKind, Node, ObjectRole, Source, Tool, WordKind
from simhuman.runtime import nodes, patching, pauses
from simhuman.runtime.guard import hooks
from simhuman.runtime.patching import Action
from simhuman.runtime.place import Place, at
from simhuman.runtime.scope import Scope
from simhuman.spec.target import Remote, Target

_END = object()
_FINISHING = "simhuman-stub"
_DEAD_ENDS = (BaseLanguageModel, BaseMessage, BaseChannel, BaseCheckpointSaver, BaseStore)
_INJECTED = (Runtime, BaseStore, BaseCallbackManager, BaseRunManager)
_RUNS = frozenset({"invoke", "ainvoke", "stream", "astream", "batch", "abatch", "astream_events"})
_SYNC_HALVES = ("_run", "_generate", "_get_relevant_documents", "invoke", "wrap_model_call", "wrap_tool_call")
_ASYNC_SAVES = ("InMemorySaver.aput_writes", "AsyncPregelLoop._checkpointer_put_after_previous")
_PREBUILT = ("agent", "react_agent", "deep_agent", "supervisor", "swarm")


class LangGraph(Adapter[Scope]):
    packages = frozenset({"langchain", "langchain_core", "langgraph", "langgraph_sdk", "langsmith"})
    extensions = frozenset({"langchain", "langgraph", "deepagents", "langmem", "copilotkit", "trustcall"})
    words: Mapping[WordKind, frozenset[str]] = {
        "runs_an_agent": _RUNS,
        "runs_a_tool": _RUNS | {"run", "arun", "_run", "_arun", "func", "coroutine"},
        "builds_an_agent": frozenset({"StateGraph", "entrypoint", *(f"create_{kind}" for kind in _PREBUILT)}),
        "hands_over": frozenset({"PARENT", "Send", "goto"}),
        "updates_state": frozenset({"Command"}),
        "uses_the_store": frozenset({"store", "get_store"}),
        "limit_errors": frozenset({"ToolCallLimitExceededError", "ModelCallLimitExceededError"}),
    }
    model_layer = "LangChain's chat models"
    declared_gates = staticmethod(tools.declared_gates)
    node_functions = staticmethod(node_functions)

    def install(self) -> None:
        models.install()
        storage.install()
        tools.install()
        # Each node and each task of the functional API runs as one of these: its own code, and then its writers.
        patching.intercept(RunnableSeq.invoke, partial(_on_node, "invoke"))
        patching.intercept(RunnableSeq.ainvoke, partial(_on_node, "ainvoke"))
        patching.intercept(interrupt, lambda args, kwargs: pauses.on_pause(args[0]))
        patching.intercept(GraphInterrupt.__init__, _on_exception)
        patching.replace(logging.getLogger("langgraph"), "warning", _warning)
        logging.getLogger("concurrent.futures").addFilter(_is_worth_logging)
        patching.replace(Pregel, "stream", _stream)
        patching.replace(Pregel, "astream", _astream)
        # These run none of the user's code, and would be several times slower under the guard.
        builders = (StateGraph.compile, StateGraph.add_node, StructuredTool.from_function, convert_to_openai_tool)
        for build in filter(None, map(plain, builders)):
            patching.intercept(build, lambda args, kwargs: hooks.aside())
        # A search skips the agent's sleeps. If it skipped these, a node's timeout would be over at once.
        idle_timer = getattr(getattr(_retry, "_TimedAttemptScope", None), "wait_for_idle_timeout", None)
        for timer in filter(None, (getattr(_retry, "_run_timeout_watchdog", None), idle_timer)):
            patching.intercept(timer, lambda args, kwargs: at(Place()))

    def before_import(self) -> None:
        models.watch_bound_tools()

    def as_agent(self, value: Any) -> tuple[Any, bool] | None:
        graph = value.bound if issubclass(type(value), RunnableBinding) else value
        return (graph, issubclass(type(graph), Pregel)) if issubclass(type(graph), Pregel | StateGraph) else None

    def load(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> Source[Scope]:
        return Deployment(target.agent, target) if isinstance(target.agent, Remote) else GraphSource(target, loop)

    def dialects(self, target: Target) -> Sequence[Dialect]:
        return (before_tools, batched, per_call, agent_inbox, ask_user, partial(elicitation, target))

    def as_tool(self, value: Any) -> Tool | None:
        return tools.LangChainTool(value) if issubclass(type(value), BaseTool) else None

    def role_of(self, kind: type) -> ObjectRole | None:
        if issubclass(kind, _DEAD_ENDS) or package_of(kind.__module__) == "langsmith":
            return "dead end"
        return "agent" if issubclass(kind, Pregel) else "tool" if issubclass(kind, BaseTool) else None

    def nodes_of(self, agent: Any) -> list[Node] | None:
        if not isinstance(agent, Pregel):
            return None
        return [
            Node(name, node, node.bound, node.node, _tools(node.bound), _successors(agent, name))
            for name, node in agent.nodes.items()
        ]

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

    def decoders(self) -> Sequence[tuple[object, str]]:
        return [(JsonPlusSerializer, "loads_typed"), (BaseTool, "_parse_input")]

    def is_bookkeeping(self, job: Any) -> bool:
        if type(job) is CoroutineType:
            return job.__qualname__ in _ASYNC_SAVES
        # It comes wrapped in two contexts: partial(context.run, context.run, method, ...).
        method = job.args[1] if type(job) is partial and len(job.args) > 1 else None
        owner = type(method.__self__) if type(method) is MethodType else None
        return owner is InMemorySaver or (owner is SyncPregelLoop and "_put_" in getattr(method, "__name__", ""))

    def thread_context(self, pool: object) -> AbstractContextManager[Any]:
        # Another thread would start a trace of its own, even where this conversation is not to be traced.
        return nullcontext() if type(pool) is ContextThreadPoolExecutor else tracing_context(**get_tracing_context())


def _tools(runnable: Any) -> frozenset[str] | None:
    while runnable is not None and not hasattr(runnable, "tools_by_name"):
        runnable = vars(runnable).get("runnable") or vars(runnable).get("bound")  # under a fallback or a retry
    return None if runnable is None else frozenset(runnable.tools_by_name)


def _successors(graph: Any, name: str) -> frozenset[str] | None:
    if (builder := getattr(graph, "builder", None)) is None:
        return None
    ends = [branch.ends for branch in builder.branches.get(name, {}).values()]
    if None in ends:
        return None
    edges = {end for start, end in builder.edges if start == name}
    joins = {end for starts, end in builder.waiting_edges if name in starts}
    declared = getattr(builder.nodes.get(name), "ends", None) or ()
    return frozenset({*edges, *joins, *declared, *(end for routes in ends for end in routes.values())} - {END})


def _warning(warn: Callable[..., None]) -> Callable[..., None]:
    def warning(message: object, *args: Any, **kwargs: Any) -> None:
        """A goto that names no node is only logged."""
        if lost := re.search(r"unknown channel branch:to:(.*), ignoring it", str(message), re.DOTALL):
            nodes.on_unknown_node(lost[1])
        warn(message, *args, **kwargs)

    return warning


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """When one of several parallel nodes fails, LangGraph may shut its pool before it has saved the others' results.

    The pool logs that with a traceback. A search makes nodes fail on purpose.
    """
    error = record.exc_info[1] if record.exc_info else None
    is_too_late = isinstance(error, RuntimeError) and "after shutdown" in str(error)
    callers = (frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__ if error else None))
    return not (is_too_late and "put_writes" in callers)


def _stream(stream: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stream)
    def unguarded(graph: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        """The guard is off for the graph's own loop, and on again in each node."""
        with hooks.aside():
            nodes.on_agent(graph)
        with closing(stream(graph, *args, **kwargs)) as chunks:
            while True:
                with hooks.aside():
                    chunk = next(chunks, _END)
                if chunk is _END:
                    return
                yield chunk

    return unguarded


def _astream(astream: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(astream)
    def announced(graph: Any, *args: Any, **kwargs: Any) -> Any:
        with hooks.aside():
            nodes.on_agent(graph)
        return astream(graph, *args, **kwargs)

    return announced


def _on_node(method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
    runner, state, config = args

    def finish(update: Any) -> Any:
        rest = RunnableSeq(RunnableLambda(lambda _: update), *runner.steps[1:], name=_FINISHING)
        return getattr(rest, method)(state, config)

    name = (config or {}).get("metadata", {}).get("langgraph_node")
    return None if name is None or runner.name == _FINISHING else nodes.on_node(runner, (name, finish))


def _on_exception(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if type(args[0]).__name__ == "NodeInterrupt":
        pauses.on_raise([item.id for item in args[1]], reads_the_state=True)


def _lacks_a_sync_path(error: BaseException) -> bool:
    """Any other NotImplementedError is a part of the agent that is still to be written."""
    if not isinstance(error, NotImplementedError):
        return bool(re.search("No synchronous function provided|timeouts are only supported for async", str(error)))
    raisers = [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]
    return "sync" in str(error).lower() or any(name in _SYNC_HALVES for name in raisers[-1:])


ADAPTER = LangGraph()
