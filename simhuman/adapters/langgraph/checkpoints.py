"""Works on checkpoints: reads start= and writes it to a new thread, and finds where a thread is paused."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import langgraph.types
from langchain_core.messages import BaseMessage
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

    A `snapshot` is used if the checkpoint's saver is gone. With `is_input`, the graph runs on the values.
    An export that is paused has the nodes that are `next`, and unless it `is_interrupted`, it waits at a breakpoint.
    """

    values: Mapping[str, Any] | None = None
    checkpoint: Mapping[str, Any] | None = None
    saver: Any = None
    snapshot: Any = None
    is_input: bool = False
    next: tuple[str, ...] = ()
    is_interrupted: bool = False

    @property
    def messages(self) -> list[BaseMessage]:
        return list((self.values or {}).get("messages", ()))


def read_start(start: Start) -> GraphStart:
    given = start.given
    if hasattr(given, "tasks") and hasattr(given, "config"):
        return GraphStart(checkpoint=given.config, snapshot=given)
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
    """Returns whether the source holds that checkpoint. It is only read."""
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
    origin = Origin() if runners else Origin(node=place[0], reads_the_state=True)
    return Pause(None, id=pause_id, breakpoint=True, calls=calls, origin=origin, locate=lambda: place)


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
