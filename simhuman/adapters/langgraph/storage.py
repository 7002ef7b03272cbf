"""Keeps every graph in a conversation away from the agent's own checkpoint database and store.

A subgraph usually inherits both from its parent, but one that is invoked with a thread id of its own does not.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from simhuman.adapters.langgraph import stores
from simhuman.intercept import patching
from simhuman.intercept.attribution import locate
from simhuman.intercept.scope import Scope


@dataclass
class _Substitutes:
    by_id: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    """Each saver or store is kept beside its substitute, so that no other object gets its id."""
    by_graph: dict[object, Any] = field(default_factory=dict)
    handed_down: dict[object, Any] = field(default_factory=dict)


_substitutes: WeakKeyDictionary[Scope, _Substitutes] = WeakKeyDictionary()


def install() -> None:
    patching.replace(Pregel, "checkpointer", lambda _: _redirected("checkpointer", BaseCheckpointSaver, _saver_like))
    patching.replace(Pregel, "store", lambda _: _redirected("store", BaseStore, _store_like))


def adopt(scope: Scope, own: Any, substitute: Any) -> None:
    """Let `substitute` stand in for the agent's `own` saver or store in this conversation."""
    _of(scope).by_id.update({id(item): (item, substitute) for item in (own, substitute)})


def share(first: Scope, second: Scope) -> None:
    """Two users of one agent write to the same places."""
    _substitutes[second] = _of(first)


def hand_down(scope: Scope) -> None:
    """A database outlives a restart, so a subgraph that is built again finds what the old one wrote."""
    _of(scope).handed_down = dict(_of(scope).by_graph)


def _of(scope: Scope) -> _Substitutes:
    return _substitutes.get(scope) or _substitutes.setdefault(scope, _Substitutes())


def _saver_like(own: BaseCheckpointSaver[Any], scope: Scope) -> InMemorySaver:
    return InMemorySaver(serde=own.serde)


def _store_like(own: BaseStore, scope: Scope) -> BaseStore:
    return stores.indexed_like(own, InMemoryStore(), scope)


def _redirected(name: str, kind: type, make: Callable[[Any, Scope], Any]) -> property:
    def read(graph: Any) -> Any:
        own = vars(graph).get(name)
        if not isinstance(own, kind) or (where := locate()).scope is None or where.role != "agent":
            return own
        known = _of(where.scope)
        if id(own) not in known.by_id:
            key = (name, vars(graph).get("name"), *vars(graph).get("nodes", ()))
            known.by_graph[key] = known.handed_down.pop(key) if key in known.handed_down else make(own, where.scope)
            adopt(where.scope, own, known.by_graph[key])
        return known.by_id[id(own)][1]

    return property(read, lambda graph, value: vars(graph).__setitem__(name, value))
