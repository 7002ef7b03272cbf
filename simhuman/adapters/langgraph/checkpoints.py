"""Puts a saved checkpoint or state into a conversation's own saver, without the decisions that were made on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint

_INTERRUPT, _RESUME = "__interrupt__", "__resume__"
_CHECKPOINT_FORMAT = 4
Saver = BaseCheckpointSaver[Any]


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
