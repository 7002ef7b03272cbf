"""Reads a saved start as messages, a state or a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages, messages_from_dict

from simhuman.errors import UsageError
from simhuman.spec.start import Start

_FORMS = (
    "a list of messages, a state dict, a JSON file of either, graph.get_state(config), a config with a thread_id, "
    "or (checkpointer, config)"
)
NOTHING_PLAYED = (
    "start= leaves the agent nothing to do, and the user said nothing after it, so no turn was played. "
    'Add say=["..."] or a persona, or start from a paused checkpoint or from messages that end with the user\'s.'
)


@dataclass(frozen=True)
class GraphStart:
    """Saved `values`, or a `checkpoint`'s config with the `saver` that holds it, by default the agent's own.

    A `snapshot` can stand in for a checkpoint whose saver is gone. With `is_input`, the graph runs on the values.
    """

    values: Mapping[str, Any] | None = None
    checkpoint: Mapping[str, Any] | None = None
    saver: Any = None
    snapshot: Any = None
    is_input: bool = False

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
    values = dict(given) if isinstance(given, Mapping) else {"messages": given}
    if "messages" in values:
        values["messages"] = _messages(values["messages"])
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


def _messages(saved: Any) -> list[BaseMessage]:
    try:
        is_wrapped = all(isinstance(item, Mapping) and "data" in item for item in saved)
        return messages_from_dict(saved) if is_wrapped else convert_to_messages(saved)
    except (ValueError, TypeError, KeyError, NotImplementedError) as error:
        example = '{"role": "user", "content": "..."}'
        raise UsageError(f"start= holds something that is not a message, such as {example}: {error}") from error
