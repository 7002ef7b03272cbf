"""Reads what the LangGraph SDK exports: `threads.get`, `threads.get_state` and `threads.get_history`."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages, messages_from_dict
from pydantic import BaseModel, ValidationError, model_validator

from simhuman.errors import UsageError

_SIGNS = ({"next", "tasks"}, {"next", "checkpoint"}, {"thread_id", "status"})
_SDK_KEYS = frozenset({"values", "next", "tasks", "metadata", "interrupts", "thread_id", "checkpoint", "created_at"})
_MESSAGE_TYPES = ("human", "ai", "tool", "system")


class _Part(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, Mapping) else data


class ExportedInterrupt(_Part):
    value: Any = None
    response_schema: dict[str, Any] | None = None


class ExportedTask(_Part):
    name: str = ""
    interrupts: list[ExportedInterrupt] = []
    result: Any = None
    error: Any = None


class _Checkpoint(_Part):
    checkpoint_id: str | None = None


class ExportedState(_Part):
    """One checkpoint. `threads.get` has a `status` and `interrupts` by task, in the place of `next` and `tasks`."""

    values: Any = {}
    next: list[str] = []
    tasks: list[ExportedTask] = []
    metadata: dict[str, Any] = {}
    checkpoint: _Checkpoint = _Checkpoint()
    parent_checkpoint: _Checkpoint = _Checkpoint()
    status: str = ""
    interrupts: dict[str, list[ExportedInterrupt]] | list[ExportedInterrupt] = []

    @property
    def all_tasks(self) -> list[ExportedTask]:
        by_task = self.interrupts.values() if isinstance(self.interrupts, dict) else [self.interrupts]
        return self.tasks or [ExportedTask(interrupts=items) for items in by_task if items]


def is_export(data: Any) -> bool:
    """A graph's own state may have the keys `values` and `next` too."""
    first = data[0] if isinstance(data, list) and data else data
    if not isinstance(first, Mapping) or "values" not in first:
        return False
    wraps_messages = isinstance(first["values"], Mapping) and "messages" in first["values"]
    return any(sign <= first.keys() for sign in _SIGNS) or (wraps_messages and first.keys() <= _SDK_KEYS)


def states_in(export: Any, subject: str) -> list[ExportedState]:
    """The checkpoints that led to the latest, the oldest first. A branch that was left is no part of them."""
    is_history = isinstance(export, list)
    listed = export if is_history else [export]
    states = [_state(item, subject, [number] if is_history else []) for number, item in enumerate(listed)]
    by_id = {state.checkpoint.checkpoint_id or "": state for state in states}
    if "" in by_id:
        return states[::-1]
    line = [by_id.pop(max(by_id))]  # the ids rise with time
    while (parent := line[-1].parent_checkpoint.checkpoint_id) in by_id:
        line.append(by_id.pop(parent))
    return line[::-1]


def read_messages(saved: Any, subject: str) -> list[BaseMessage]:
    fix = 'A message looks like {"role": "user", "content": "..."}.'
    if not isinstance(saved, list | tuple):
        raise UsageError(f"{subject} holds messages that are not a list. {fix}")
    messages = []
    for number, item in enumerate(saved, 1):
        if (message := read_message(item)) is None:
            raise UsageError(f"{subject} holds something that is not a message, as item {number} of its list. {fix}")
        messages.append(message)
    return messages


def read_message(item: Any) -> BaseMessage | None:
    try:
        if isinstance(item, Mapping) and item.get("type") == "constructor":  # `dumpd`, read with nothing imported
            item = {**item["kwargs"], "type": item["id"][-1]}
        if isinstance(item, Mapping) and "data" in item:
            return messages_from_dict([dict(item)])[0]
        kind = str(item.get("type")) if isinstance(item, Mapping) else ""
        if (kind := kind.removesuffix("Chunk").removesuffix("Message").lower()) in _MESSAGE_TYPES:
            return messages_from_dict([{"type": kind, "data": {**item, "type": kind}}])[0]
        return convert_to_messages([item])[0]
    except (ValueError, TypeError, LookupError, AttributeError, NotImplementedError):
        return None


def _state(data: Any, subject: str, path: list[int]) -> ExportedState:
    try:
        return ExportedState.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(str(part) for part in (*path, *problem["loc"]) if "[" not in str(part))
        what = "Input should be an object" if problem["type"] == "model_type" else problem["msg"]
        raise UsageError(f"{subject} is not as the SDK exports it. At {place}: {what}. Export it again.") from None
