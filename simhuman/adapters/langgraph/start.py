"""Reads a saved start as messages, a state or a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage

from simhuman.adapters.langgraph.exports import ExportedState, is_export, read_messages, states_in
from simhuman.errors import UsageError
from simhuman.spec.start import Start

_FORMS = (
    "a list of messages, a state dict, an export of the SDK's, a JSON file of those, graph.get_state(config), "
    "a config with a thread_id, or (checkpointer, config)"
)
NOTHING_PLAYED = (
    "start= leaves the agent nothing to do, and the user said nothing after it, so no turn was played. "
    'Add say=["..."] or a persona, or start from a paused checkpoint or from messages that end with the user\'s.'
)


@dataclass(frozen=True)
class GraphStart:
    """Saved `values`, or a `checkpoint`'s config with the `saver` that holds it, by default the agent's own.

    A `snapshot` can stand in for a checkpoint whose saver is gone. With `is_input`, the graph runs on the values.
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
