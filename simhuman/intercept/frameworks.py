"""The adapters in use, and the questions that the core puts to all of them at once."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from simhuman.protocol.adapter import Adapter, ErrorKind, ObjectRole
from simhuman.protocol.tool import Tool

T = TypeVar("T")
in_use: list[Adapter[Any]] = []


def as_tool(value: Any) -> Tool | None:
    return _first(adapter.as_tool(value) for adapter in in_use)


def role_of(kind: type) -> ObjectRole | None:
    return _first(adapter.role_of(kind) for adapter in in_use)


def nodes_of(agent: Any) -> Mapping[str, Any]:
    return next(adapter.nodes_of(agent) for adapter in in_use if adapter.role_of(type(agent)) == "agent")


def node_functions(value: Any) -> list[Any]:
    return [function for adapter in in_use for function in adapter.node_functions(value)]


def pauses(value: Any) -> bool:
    return any(adapter.pauses(value) for adapter in in_use)


def pause_ids(error: BaseException) -> Sequence[str] | None:
    return _first(adapter.pause_ids(error) for adapter in in_use)


def classify(error: BaseException) -> ErrorKind | None:
    return _first(adapter.classify(error) for adapter in in_use)


def current_node() -> str | None:
    return _first(adapter.current_node() for adapter in in_use)


def _first(answers: Iterable[T | None]) -> T | None:
    return next((answer for answer in answers if answer is not None), None)
