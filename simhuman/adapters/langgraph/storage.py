"""Keeps every graph in a conversation away from the agent's own checkpoint database and store.

A subgraph usually inherits both from its parent, but one that is invoked with a thread id of its own does not.
"""

from collections.abc import Callable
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

_substitutes: WeakKeyDictionary[Scope, dict[int, tuple[Any, Any]]] = WeakKeyDictionary()
"""By id. Each saver or store is kept beside its substitute, so that no other object gets its id."""


def install() -> None:
    patching.replace(Pregel, "checkpointer", lambda _: _redirected("checkpointer", BaseCheckpointSaver, _saver_like))
    patching.replace(Pregel, "store", lambda _: _redirected("store", BaseStore, _store_like))


def adopt(scope: Scope, own: Any, substitute: Any) -> None:
    """Let `substitute` stand in for the agent's `own` saver or store in this conversation."""
    _substitutes.setdefault(scope, {}).update({id(item): (item, substitute) for item in (own, substitute)})


def _saver_like(own: BaseCheckpointSaver[Any], scope: Scope) -> InMemorySaver:
    return InMemorySaver(serde=own.serde)


def _store_like(own: BaseStore, scope: Scope) -> BaseStore:
    return stores.indexed_like(own, InMemoryStore(), scope)


def _redirected(name: str, kind: type, make: Callable[[Any, Scope], Any]) -> property:
    def read(graph: Any) -> Any:
        own = vars(graph).get(name)
        if not isinstance(own, kind) or (where := locate()).scope is None or where.role != "agent":
            return own
        if id(own) not in _substitutes.get(where.scope, ()):
            adopt(where.scope, own, make(own, where.scope))
        return _substitutes[where.scope][id(own)][1]

    return property(read, lambda graph, value: vars(graph).__setitem__(name, value))
