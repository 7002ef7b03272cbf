"""Finds the graph that is paused, however deeply it is nested."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import PregelTask, StateSnapshot

from simhuman.agents.source import Graph

_CHECKPOINTER_KEY = "__pregel_checkpointer"


@dataclass
class Frame:
    """One paused graph. To update its state, call `owner.update_state(config, ...)`."""

    graph: Graph
    snapshot: StateSnapshot
    state: Any
    owner: Graph
    config: RunnableConfig


def paused_frames(root: Graph, config: RunnableConfig, known: list[Graph]) -> list[Frame]:
    """Every paused graph of a thread, the innermost first. `known` are the graphs that a tool might be running."""
    snapshot = root.get_state(config, subgraphs=True)
    assert isinstance(root.checkpointer, InMemorySaver)
    return list(_descend(Frame(root, snapshot, snapshot.values, root, config), root.checkpointer, known))


def is_at_breakpoint(frame: Frame, frames: list[Frame]) -> bool:
    graph, namespace = frame.graph, _namespace(frame.snapshot)
    has_inner = any(_namespace(other.snapshot).startswith(namespace) for other in frames if _is_deeper(other, frame))
    before = graph.interrupt_before_nodes
    stops_here = before == "*" or not set(before).isdisjoint(frame.snapshot.next) or bool(graph.interrupt_after_nodes)
    return bool(frame.snapshot.next) and stops_here and not has_inner and not frame.snapshot.interrupts


def _is_deeper(inner: Frame, outer: Frame) -> bool:
    return len(_namespace(inner.snapshot)) > len(_namespace(outer.snapshot))


def _namespace(snapshot: StateSnapshot) -> str:
    return str(snapshot.config.get("configurable", {}).get("checkpoint_ns", ""))


def _descend(frame: Frame, saver: InMemorySaver, known: list[Graph]) -> Iterator[Frame]:
    for task in frame.snapshot.tasks:
        for inner in _children(frame, task, saver, known):
            if inner.snapshot.next or inner.snapshot.interrupts:
                if isinstance(frame.state, Mapping) and isinstance(inner.state, Mapping):
                    inner.state = {**frame.state, **inner.state}
                yield from _descend(inner, saver, known)
    yield frame


def _children(frame: Frame, task: PregelTask, saver: InMemorySaver, known: list[Graph]) -> Iterator[Frame]:
    thread = frame.snapshot.config["configurable"]["thread_id"]
    prefix = "|".join(filter(None, [_namespace(frame.snapshot), f"{task.name}:{task.id}"]))
    declared = [graph for graph in getattr(frame.graph.nodes.get(task.name), "subgraphs", ()) if graph in known]
    # LangGraph does not know of a graph that a tool runs, but its checkpoints are there, under the task's name.
    saved = [name for name in list(saver.storage[thread]) if name.startswith(prefix) and ":" not in name[len(prefix) :]]
    if not saved and isinstance(task.state, StateSnapshot) and declared:
        yield Frame(declared[0], task.state, task.state.values, frame.owner, task.state.config)
    for namespace in saved:
        config: RunnableConfig = {
            "configurable": {"thread_id": thread, "checkpoint_ns": namespace, _CHECKPOINTER_KEY: saver}
        }
        checkpoint = saver.get(config)
        visited = {name for name in (checkpoint["versions_seen"] if checkpoint else ()) if not name.startswith("__")}
        for graph in (
            graph for graph in (*declared, *known) if graph is not frame.graph and visited <= graph.nodes.keys()
        ):
            snapshot = graph.get_state(config, subgraphs=True)
            inner = Frame(graph, snapshot, snapshot.values, graph, config)
            if snapshot.interrupts or is_at_breakpoint(inner, []) or graph in declared:
                yield inner
                break
