"""What LangChain's approval middleware is configured with, and which calls its `when` lets through."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from types import SimpleNamespace
from typing import Any

from simhuman._util.json_data import jsonable
from simhuman.intercept.declared_gates import watch_test
from simhuman.intercept.inventory import Inventory
from simhuman.transcript import Args, ToolCall


def declared_gates(value: Any) -> dict[str, Callable[[Args], Any] | None] | None:
    """A tool that can only be responded to asks a question."""
    gates = {name: item for name, item in _configs(value).items() if set(item["allowed_decisions"]) != {"respond"}}
    return {name: item.get("when") and partial(_ask, item["when"], name) for name, item in gates.items()} or None


def _ask(when: Callable[[Any], Any], name: str, args: Args) -> Any:
    return when(SimpleNamespace(tool_call={"name": name, "args": deepcopy(args), "id": ""}))


def watch_exemptions(inventory: Inventory) -> None:
    for config in (config for held in inventory.reach.instances for config in _configs(held).values()):
        if (when := config.get("when")) is not None:
            watch_test(when, _call_in)


def _configs(value: Any) -> dict[str, Any]:
    is_gate = any(kind.__name__ == "HumanInTheLoopMiddleware" for kind in type(value).__mro__)
    return dict(vars(value).get("interrupt_on") or {}) if is_gate else {}


def _call_in(args: tuple[Any, ...]) -> ToolCall | None:
    call = getattr(args[-1], "tool_call", None) if args else None
    return None if call is None else ToolCall(tool=call["name"], args=jsonable(call["args"]))
