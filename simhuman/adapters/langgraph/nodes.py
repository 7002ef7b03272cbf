"""A graph's nodes as the core sees them, and the hooks that report when a graph or a node runs, or pauses."""

import logging
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial, wraps
from typing import Any

from langchain_core.runnables import RunnableLambda
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph._internal._runnable import RunnableSeq
from langgraph.constants import END
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.types import interrupt

from simhuman._util.functions import plain
from simhuman.intercept import nodes, patching, raised_pauses
from simhuman.intercept.guard import hooks
from simhuman.intercept.patching import Action
from simhuman.protocol.adapter import Node

_END = object()
_FINISHING = "simhuman-stub"


def install() -> None:
    # Each node and each task of the functional API runs as one of these: its own code, and then its writers.
    patching.intercept(RunnableSeq.invoke, partial(_on_node, "invoke"))
    patching.intercept(RunnableSeq.ainvoke, partial(_on_node, "ainvoke"))
    patching.intercept(interrupt, lambda args, kwargs: raised_pauses.on_pause(args[0]))
    patching.replace(logging.getLogger("langgraph"), "warning", _warning)
    logging.getLogger("concurrent.futures").addFilter(_is_worth_logging)
    patching.replace(Pregel, "stream", _stream)
    patching.replace(Pregel, "astream", _astream)
    # These run none of the user's code, and would be several times slower under the guard.
    builders = (StateGraph.compile, StateGraph.add_node, StructuredTool.from_function, convert_to_openai_tool)
    for build in filter(None, map(plain, builders)):
        patching.intercept(build, lambda args, kwargs: hooks.aside())


def nodes_of(agent: Any) -> list[Node] | None:
    if not isinstance(agent, Pregel):
        return None
    return [
        Node(name, node, node.bound, node.node, _tools(node.bound), _successors(agent, name))
        for name, node in agent.nodes.items()
    ]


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
    def stepping_aside(graph: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        """The graph's own loop runs beside the guard. Each node comes under it again."""
        with hooks.aside():
            nodes.on_agent(graph)
        with closing(stream(graph, *args, **kwargs)) as chunks:
            while True:
                with hooks.aside():
                    chunk = next(chunks, _END)
                if chunk is _END:
                    return
                yield chunk

    return stepping_aside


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
