"""The adapters in use."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from simhuman.protocol.adapter import Adapter, ErrorKind, Node, WordKind

T = TypeVar("T")
in_use: list[Adapter[Any]] = []


def ask(question: Callable[[Adapter[Any]], T | None]) -> T | None:
    """The answer of the first adapter that has one."""
    return next((answer for adapter in in_use if (answer := question(adapter)) is not None), None)


def pause_ids(error: BaseException) -> Sequence[str] | None:
    return ask(lambda adapter: adapter.pause_ids(error))


def classify(error: BaseException) -> ErrorKind | None:
    return ask(lambda adapter: adapter.classify(error))


def nodes_of(agent: Any) -> Sequence[Node]:
    return ask(lambda adapter: adapter.nodes_of(agent)) or ()


def node_path() -> Sequence[str]:
    return ask(lambda adapter: adapter.node_path()) or ()


def words(kind: WordKind) -> frozenset[str]:
    return frozenset(word for adapter in in_use for word in adapter.words[kind])
