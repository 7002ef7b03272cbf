"""Reads an export: the SDK's `threads.get`, `get_state` and `get_history`, or a local graph's snapshots as JSON."""

import ast
import re
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import AliasChoices, AliasPath, BaseModel, Field, ValidationError, field_validator, model_validator

from simhuman.adapters.langchain.messages import as_message
from simhuman.errors import UsageError

HOW_TO_EXPORT = "Export the thread as docs/users.md shows."
_SIGNS = ({"next", "tasks"}, {"next", "checkpoint"}, {"thread_id", "status"})
_SDK_KEYS = frozenset({"values", "next", "tasks", "metadata", "interrupts", "thread_id", "checkpoint", "created_at"})
# JSON turns a named tuple into a list. These are the fields of `StateSnapshot` and `PregelTask`, in order.
_SNAPSHOT_FIELDS = ("values", "next", "config", "metadata", "created_at", "parent_config", "tasks", "interrupts")
_TASK_FIELDS = ("id", "name", "path", "error", "interrupts", "state", "result")
_PRINTED_MESSAGE = re.compile(r"""(?:\w+Message(?:Chunk)?\()?content=['"\[].*\w=|=+ \w+ Message =+\n""", re.DOTALL)


class _Part(BaseModel):
    """A null counts as left out. `_as_object` reads the forms of a part that are no JSON object."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        data = cls._as_object(data)
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, Mapping) else data

    @classmethod
    def _as_object(cls, data: Any) -> Any:
        return data


class ExportedInterrupt(_Part):
    value: Any = None
    response_schema: dict[str, Any] | None = None

    @classmethod
    def _as_object(cls, data: Any) -> Any:
        """LangChain's `dumps` keeps only the repr, which is exact as long as it is all literals."""
        if isinstance(data, Mapping) and data.get("type") == "not_implemented":
            data = str(data.get("repr"))
        if not isinstance(data, str):
            return data
        try:
            match ast.parse(data, mode="eval").body:
                case ast.Call(ast.Name("Interrupt"), [], keywords):
                    return {item.arg: ast.literal_eval(item.value) for item in keywords if item.arg == "value"}
        except (SyntaxError, ValueError, TypeError, RecursionError):
            pass
        raise ValueError("The pause was saved as text")

    @field_validator("response_schema", mode="before")
    @classmethod
    def _only_a_json_schema(cls, schema: Any) -> Any:
        return schema if isinstance(schema, Mapping) else None


class ExportedTask(_Part):
    name: str = ""
    interrupts: list[ExportedInterrupt] = []
    result: Any = None
    error: Any = None

    @classmethod
    def _as_object(cls, data: Any) -> Any:
        is_listed = isinstance(data, list | tuple) and len(data) == len(_TASK_FIELDS)
        return dict(zip(_TASK_FIELDS, data, strict=True)) if is_listed else data


def _id_under(sdk_key: str, local_key: str) -> Any:
    paths = AliasPath(sdk_key, "checkpoint_id"), AliasPath(local_key, "configurable", "checkpoint_id")
    return Field(None, validation_alias=AliasChoices(*paths))


class ExportedState(_Part):
    """One checkpoint. `threads.get` has a `status` and `interrupts` by task, in the place of `next` and `tasks`."""

    values: Any = {}
    next: list[str] = []
    tasks: list[ExportedTask] = []
    metadata: dict[str, Any] = {}
    checkpoint_id: str | None = _id_under("checkpoint", "config")
    parent_id: str | None = _id_under("parent_checkpoint", "parent_config")
    status: str = ""
    interrupts: dict[str, list[ExportedInterrupt]] | list[ExportedInterrupt] = []

    @classmethod
    def _as_object(cls, data: Any) -> Any:
        return dict(zip(_SNAPSHOT_FIELDS, data, strict=True)) if _is_listed_snapshot(data) else data

    @property
    def all_tasks(self) -> list[ExportedTask]:
        by_task = self.interrupts.values() if isinstance(self.interrupts, dict) else [self.interrupts]
        return self.tasks or [ExportedTask(interrupts=items) for items in by_task if items]


def is_export(data: Any) -> bool:
    """A graph's own state may have the keys `values` and `next` too."""
    first = data[0] if isinstance(data, list) and data else data
    if _is_listed_snapshot(data) or _is_listed_snapshot(first):
        return True
    if not isinstance(first, Mapping) or "values" not in first:
        return False
    wraps_messages = isinstance(first["values"], Mapping) and "messages" in first["values"]
    return any(sign <= first.keys() for sign in _SIGNS) or (wraps_messages and first.keys() <= _SDK_KEYS)


def states_in(export: Any, subject: str) -> list[ExportedState]:
    """The checkpoints that led to the latest, the oldest first. A branch that was left is no part of them."""
    is_history = isinstance(export, list) and not _is_listed_snapshot(export)
    listed = export if is_history else [export]
    states = [_state(item, subject, [number] if is_history else []) for number, item in enumerate(listed)]
    by_id = {state.checkpoint_id or "": state for state in states}
    if "" in by_id:
        return states[::-1]
    line = [by_id.pop(max(by_id))]  # the ids rise with time
    while (parent := line[-1].parent_id) in by_id:
        line.append(by_id.pop(parent))
    return line[::-1]


def read_messages(saved: Any, subject: str) -> list[BaseMessage]:
    fix = 'A message looks like {"role": "user", "content": "..."}. ' + HOW_TO_EXPORT
    if not isinstance(saved, list | tuple):
        raise UsageError(f"{subject} holds messages that are not a list. {fix}")
    messages = []
    for number, item in enumerate(saved, 1):
        if isinstance(item, str) and _PRINTED_MESSAGE.match(item):
            what = f"holds a message that was saved as text, as item {number} of its messages. `default=str` does that"
            raise UsageError(f"{subject} {what}. {HOW_TO_EXPORT}")
        if (message := as_message(item)) is None:
            raise UsageError(f"{subject} holds something that is not a message, as item {number} of its list. {fix}")
        messages.append(message)
    return messages


def _is_listed_snapshot(data: Any) -> bool:
    is_as_long = isinstance(data, list) and len(data) == len(_SNAPSHOT_FIELDS)
    return is_as_long and isinstance(data[1], list) and isinstance(data[2], Mapping) and "configurable" in data[2]


def _state(data: Any, subject: str, path: list[int]) -> ExportedState:
    try:
        return ExportedState.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(str(part) for part in (*path, *problem["loc"]) if "[" not in str(part))
        what = "Input should be an object" if problem["type"] == "model_type" else problem["msg"]
        what = what.removeprefix("Value error, ")
        raise UsageError(f"{subject} cannot be read as a thread. At {place}: {what}. {HOW_TO_EXPORT}") from None
