"""Works on checkpoints: reads start= and writes it to a new thread, and finds where a thread is paused."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import langgraph.types
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import PregelTask, StateSnapshot

from simhuman.adapters.langgraph.dialects import MessagesUpdate, pending_calls
from simhuman.adapters.langgraph.exports import ExportedState, is_export, read_messages, states_in
from simhuman.adapters.langgraph.loading import Graph
from simhuman.errors import HarnessError, UsageError
from simhuman.inspection.walker import Reach, reach
from simhuman.pauses import Origin, Pause
from simhuman.spec.target import Start

_FORMS = (
    "a list of messages, a state dict, an export of the SDK's, a JSON file of those, graph.get_state(config), "
    "a config with a thread_id, or (checkpointer, config)"
)
_INTERRUPT, _RESUME = "__interrupt__", "__resume__"
_CHECKPOINT_FORMAT = 4
Saver = BaseCheckpointSaver[Any]
_APPENDING_REDUCERS = ("add", "concat", "iadd", "<lambda>")
_CHECKPOINTER_KEY = "__pregel_checkpointer"


@dataclass(frozen=True)
class GraphStart:
    """Saved `values`, or a `checkpoint`'s config with the `saver` that holds it, by default the agent's own.

    A snapshot gives both, since its saver may be gone. With `is_input`, the graph runs on the values. Values that are
    paused have the nodes that are `next`, and unless one `is_interrupted`, they wait at a breakpoint.
    """

    values: Mapping[str, Any] | None = None
    checkpoint: Mapping[str, Any] | None = None
    saver: Any = None
    is_input: bool = False
    next: tuple[str, ...] = ()
    is_interrupted: bool = False

    @property
    def may_be_paused(self) -> bool:
        return self.checkpoint is not None or bool(self.next)


def read_start(start: Start) -> GraphStart:
    given = start.given
    if hasattr(given, "tasks") and hasattr(given, "config"):
        return GraphStart(given.values, given.config, next=given.next, is_interrupted=bool(given.interrupts))
    if isinstance(given, tuple) and len(given) == 2 and _is_config(given[1]):
        return GraphStart(checkpoint=given[1], saver=getattr(given[0], "checkpointer", given[0]))
    if _is_config(given):
        return GraphStart(checkpoint=given)
    if not isinstance(given, Mapping | list | tuple):
        raise UsageError(f"start= takes {_FORMS}, not {given!r}.")
    if is_export(given):
        state = states_in(given, "start=")[-1]
        values, interrupted = _exported_values(state), [task.name for task in state.tasks if task.interrupts]
        if waiting := (*state.next, *interrupted):
            return GraphStart(values, next=waiting, is_interrupted=bool(interrupted))
    else:
        values = _values(given)
    last = values["messages"][-1] if values.get("messages") else None
    if getattr(last, "tool_calls", None):
        raise UsageError(
            "start= ends with a tool call that has no result. Leave that message out, so that the model makes the "
            "call, or start from the paused checkpoint: start=graph.get_state(config)."
        )
    is_agents_turn = not start.has_persona if last is None else last.type != "ai"
    return GraphStart(values, is_input=is_agents_turn and not start.has_script)


def _is_config(value: Any) -> bool:
    return isinstance(value, Mapping) and "thread_id" in (value.get("configurable") or ())


def _exported_values(state: ExportedState) -> dict[str, Any]:
    if state.status == "interrupted":
        raise UsageError(
            "start= is a paused thread from threads.get, which does not say where it waits. Export "
            "threads.get_state(thread_id)."
        )
    if not isinstance(state.values, Mapping | list):
        raise UsageError(f"start= is an export whose values are {state.values!r}. Give a state or messages.")
    return _values(state.values)


def _values(given: Any) -> dict[str, Any]:
    values = dict(given) if isinstance(given, Mapping) else {"messages": given}
    if "messages" in values:
        values["messages"] = read_messages(values["messages"], "start=")
    return values


def fork(source: Saver, saved: RunnableConfig, destination: Saver, thread: str) -> bool:
    """Copy a checkpoint to a new thread, without its answers. Returns whether the source holds it."""
    coordinates = saved["configurable"]
    history: dict[str, list[CheckpointTuple]] = defaultdict(list)  # by namespace, the newest first
    for item in source.list({"configurable": {"thread_id": coordinates["thread_id"]}}):
        history[item.config["configurable"]["checkpoint_ns"]].append(item)
    roots = history.pop("", [])
    chosen = next((item for item in roots if coordinates.get("checkpoint_id") in (None, item.checkpoint["id"])), None)
    if chosen is None:
        return False
    is_answered = chosen is not roots[0]
    _copy(chosen, roots, destination, thread, is_answered)
    for items in history.values():
        inside = [item for item in items if item.metadata.get("parents", {}).get("") in (None, chosen.checkpoint["id"])]
        # A subgraph that has since run on is taken back to its first pause, or else starts again.
        stops = [item for item in reversed(inside) if _paused_tasks(item)] if is_answered else inside
        if stops:
            _copy(stops[0], items, destination, thread, is_answered)
    return True


def seed(destination: Saver, thread: str, values: Mapping[str, Any], next_nodes: Iterable[str] = ()) -> None:
    """Write a first checkpoint by hand. `update_state` would run a node's routers, which is the agent's code."""
    checkpoint = empty_checkpoint()
    checkpoint["channel_values"] = {**values, **{f"branch:to:{node}": None for node in next_nodes}}
    versions: dict[str, Any] = dict.fromkeys(checkpoint["channel_values"], destination.get_next_version(None, None))
    checkpoint["channel_versions"], checkpoint["v"] = versions, _CHECKPOINT_FORMAT
    config: RunnableConfig = {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
    destination.put(config, checkpoint, {"source": "update", "step": 0, "parents": {}}, versions)


def _copy(
    last: CheckpointTuple, items: list[CheckpointTuple], destination: Saver, thread: str, is_answered: bool
) -> None:
    namespace = last.config["configurable"]["checkpoint_ns"]
    config: RunnableConfig = {"configurable": {"thread_id": thread, "checkpoint_ns": namespace}}
    # Some channels store only their changes, so the ancestors are needed too.
    for item in reversed(list(_lineage(last, items))):
        config = destination.put(config, item.checkpoint, item.metadata, item.checkpoint["channel_versions"])
        paused = _paused_tasks(item) if item is last else set()
        writes: dict[str, list[tuple[str, Any]]] = defaultdict(list)
        for task, channel, value in item.pending_writes or ():
            is_outcome = task in paused or (item is last and is_answered and not paused)
            if channel != _RESUME and (channel == _INTERRUPT or not is_outcome):
                writes[task].append((channel, value))
        for task, kept in writes.items():
            destination.put_writes(config, kept, task)


def _lineage(last: CheckpointTuple, items: list[CheckpointTuple]) -> Iterator[CheckpointTuple]:
    by_id = {item.checkpoint["id"]: item for item in items}
    current: CheckpointTuple | None = last
    while current is not None:
        yield current
        parent = current.parent_config
        current = by_id.get(parent["configurable"]["checkpoint_id"]) if parent else None


def _paused_tasks(item: CheckpointTuple) -> set[str]:
    return {task for task, channel, _ in item.pending_writes or () if channel in (_INTERRUPT, _RESUME)}


@dataclass
class Frame:
    """One paused graph. To update its state, call `owner.update_state(config, ...)`."""

    graph: Graph
    snapshot: StateSnapshot
    state: Any
    owner: Graph
    config: RunnableConfig

    @property
    def namespace(self) -> str:
        return str(self.snapshot.config.get("configurable", {}).get("checkpoint_ns", ""))

    def is_at_breakpoint(self, others: Iterable["Frame"] = ()) -> bool:
        """It is not if it only waits for one of the `others`, which runs inside it."""
        inner = (other for other in others if other.namespace != self.namespace)
        if any(other.namespace.startswith(self.namespace) for other in inner) or self.snapshot.interrupts:
            return False
        before, waiting = self.graph.interrupt_before_nodes, self.snapshot.next
        stops_here = before == "*" or not set(before).isdisjoint(waiting) or bool(self.graph.interrupt_after_nodes)
        return bool(waiting) and stops_here

    def breakpoint(self, pause_id: str) -> Pause:
        calls = pending_calls(self.snapshot.values)
        runners = [node for node in self.snapshot.next if calls and self._runs_tools(node)]
        node = (runners or self.snapshot.next)[0]
        origin = Origin() if runners else Origin(node=node, reads_the_state=True)
        return Pause(None, id=pause_id, breakpoint=True, calls=calls, origin=origin, locate=lambda: (node, self.state))

    def reach_of(self, node: str) -> Reach:
        return reach([getattr(self.graph.nodes.get(node), "bound", None)], whole=False)

    def _runs_tools(self, node: str) -> bool:
        """A node that reaches no tool, in a graph that has a ToolNode elsewhere, is there for something else."""
        tool_nodes = [name for name, other in self.graph.nodes.items() if hasattr(other.bound, "tools_by_name")]
        return not tool_nodes or node in tool_nodes or bool(self.reach_of(node).tools)

    def fitted(self, update: MessagesUpdate) -> Mapping[str, Any]:
        """The update in a form that works under the state's reducer, which may merge, append or be missing."""
        [(key, changed)] = update.values.items()
        channel = self.graph.channels[key]
        reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
        if reducer is None:
            return {key: update.whole}
        if update.as_node is not None:  # it only adds messages
            return {key: changed}
        if hasattr(langgraph.types, "Overwrite"):
            return {key: langgraph.types.Overwrite(update.whole)}
        if getattr(reducer, "__name__", "") in _APPENDING_REDUCERS:
            raise HarnessError(f'"{key}" only appends, so a pending call cannot be edited. Upgrade LangGraph.')
        return {key: changed}


def paused_frames(root: Graph, config: RunnableConfig, known: list[Graph]) -> list[Frame]:
    """Every paused graph of a thread, the innermost first. `known` are the graphs that a tool might be running."""
    snapshot = root.get_state(config, subgraphs=True)
    assert isinstance(root.checkpointer, InMemorySaver)
    return list(_descend(Frame(root, snapshot, snapshot.values, root, config), root.checkpointer, known))


def _descend(frame: Frame, saver: InMemorySaver, known: list[Graph]) -> Iterator[Frame]:
    for task in frame.snapshot.tasks:
        for inner in _children(frame, task, saver, known):
            if inner.snapshot.next or inner.snapshot.interrupts:
                if isinstance(frame.state, Mapping) and isinstance(inner.state, Mapping):
                    inner.state = {**frame.state, **inner.state}
                yield from _descend(inner, saver, known)
    yield frame


def _children(frame: Frame, task: PregelTask, saver: InMemorySaver, known: list[Graph]) -> Iterator[Frame]:
    """The graphs that a task runs."""
    thread = frame.snapshot.config["configurable"]["thread_id"]
    prefix = "|".join(filter(None, [frame.namespace, f"{task.name}:{task.id}"]))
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
            if snapshot.interrupts or inner.is_at_breakpoint() or graph in declared:
                yield inner
                break
