"""Finds the graph that is paused, however deeply it is nested."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import langgraph.types
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import PregelTask, StateSnapshot

from simhuman.adapters.langgraph.dialects.breakpoints import MessagesUpdate, pending_calls
from simhuman.adapters.langgraph.loading import Graph
from simhuman.errors import HarnessError
from simhuman.intercept.analysis.reachability import Reach, reach
from simhuman.pauses import Pause

_APPENDING_REDUCERS = ("add", "concat", "iadd", "<lambda>")
_CHECKPOINTER_KEY = "__pregel_checkpointer"


@dataclass
class Frame:
    """One paused graph. To update its state, call `owner.update_state(config, ...)`."""

    graph: Graph
    snapshot: StateSnapshot
    state: Any
    owner: Graph
    config: RunnableConfig

    def reach_of(self, node: str) -> Reach:
        return reach([getattr(self.graph.nodes.get(node), "bound", None)], whole=False)

    def runs_tools(self, node: str) -> bool:
        """A node that reaches no tool, in a graph that has a ToolNode elsewhere, is there for something else."""
        tool_nodes = [name for name, other in self.graph.nodes.items() if hasattr(other.bound, "tools_by_name")]
        return not tool_nodes or node in tool_nodes or bool(self.reach_of(node).tools)

    def fitted(self, update: MessagesUpdate) -> Mapping[str, Any]:
        """The update in the form that the state's reducer needs: `add_messages`, an appending one, or none."""
        [(key, changed)] = update.values.items()
        channel = self.graph.channels[key]
        reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
        if reducer is None:
            return {key: update.whole}
        if update.as_node is not None or getattr(reducer, "__name__", "") not in _APPENDING_REDUCERS:
            return {key: changed}
        if not hasattr(langgraph.types, "Overwrite"):
            raise HarnessError(f'"{key}" only appends, so a pending call cannot be edited. Upgrade LangGraph.')
        return {key: langgraph.types.Overwrite(update.whole)}


class PausedThread:
    """Reads where a conversation's thread waits. `known` are the graphs that a tool might be running."""

    def __init__(self, root: Graph, config: Callable[[], RunnableConfig], known: list[Graph]) -> None:
        self._root, self._config, self._known = root, config, known
        self._at_breakpoints: dict[str, Frame] = {}

    def breakpoints(self, *, expected: bool) -> list[Pause]:
        """One is `expected` when the graph has paused and no interrupt says why."""
        frames = self._frames()
        waiting = [frame for frame in frames if _is_at_breakpoint(frame, frames)]
        if expected and not waiting and frames[-1].snapshot.next:
            raise HarnessError(
                f'The agent waits at a static breakpoint somewhere inside "{frames[-1].snapshot.next[0]}", in a graph '
                "that is built on the fly and cannot be inspected. Compile that graph once, outside the node or tool."
            )
        self._at_breakpoints = {f"breakpoint-{number}": frame for number, frame in enumerate(waiting)}
        return [_breakpoint(pause_id, frame) for pause_id, frame in self._at_breakpoints.items()]

    def find(self, pause_id: str) -> tuple[Frame, str]:
        """The innermost graph that holds a pause, and the node there."""
        if (frame := self._at_breakpoints.get(pause_id)) is not None:
            return frame, frame.snapshot.next[0]
        frames = self._frames()
        for frame in frames:
            for task in frame.snapshot.tasks:
                if any(interrupt.id == pause_id for interrupt in task.interrupts):
                    return frame, task.name
        return frames[-1], next(iter(frames[-1].snapshot.next), "")

    def _frames(self) -> list[Frame]:
        """Every paused graph, the innermost first."""
        root, config = self._root, self._config()
        snapshot = root.get_state(config, subgraphs=True)
        assert isinstance(root.checkpointer, InMemorySaver)
        return list(_descend(Frame(root, snapshot, snapshot.values, root, config), root.checkpointer, self._known))


def _breakpoint(pause_id: str, frame: Frame) -> Pause:
    calls = pending_calls(frame.snapshot.values)
    runners = [node for node in frame.snapshot.next if calls and frame.runs_tools(node)]
    place = ([*runners, *frame.snapshot.next][0], frame.state)
    return Pause(None, id=pause_id, breakpoint=True, calls=calls if runners else (), locate=lambda: place)


def _is_at_breakpoint(frame: Frame, frames: list[Frame]) -> bool:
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
        fitting = [graph for graph in (*declared, *known) if graph is not frame.graph and visited <= graph.nodes.keys()]
        for graph in fitting:
            snapshot = graph.get_state(config, subgraphs=True)
            inner = Frame(graph, snapshot, snapshot.values, graph, config)
            if snapshot.interrupts or _is_at_breakpoint(inner, []) or graph in declared:
                yield inner
                break
