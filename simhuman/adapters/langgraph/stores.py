"""A conversation's in-memory store, with the index that the agent's own store has in production."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from langgraph.store.base import BaseStore, IndexConfig, PutOp
from langgraph.store.memory import InMemoryStore

from simhuman.adapters.langgraph.embeddings import OwnEmbeddings, WordEmbeddings
from simhuman.errors import HarnessError, UsageError, describe
from simhuman.intercept.scope import Scope
from simhuman.spec.world import with_world

_UNDECLARED_DIMS = 256


def for_suite(scope: Scope) -> BaseStore:
    """What store= makes, or else an empty store."""
    try:
        store = with_world(scope.target.store, scope.world)() if scope.target.store else InMemoryStore()
    except Exception as error:
        raise HarnessError(f"store= raised {describe(error)}. It gets no argument but the world.") from error
    if not isinstance(store, BaseStore):
        raise UsageError(f"store= returned a {type(store).__name__}. Return a store, such as InMemoryStore().")
    return indexed_like(store, store, scope) if _needs_stand_in(scope) else store


def indexed_like(own: Any, store: BaseStore, scope: Scope) -> BaseStore:
    """The items of `store`, under the index of `own` if that has one."""
    if not (index := getattr(own, "index_config", None)) or (own is not store and _is_indexed(store)):
        return store
    # Stores differ in the key that lists their fields, but each keeps the list that it uses under this one.
    fields = [path for path, _ in index.get("__tokenized_fields", ())] or index.get("fields")
    embed = getattr(own, "embeddings", None) or index.get("embed")
    kind = InMemoryStore if isinstance(own, InMemoryStore) else _DatabaseLikeStore
    return _indexed(store, kind, {**index, "fields": fields, "embed": embed}, Path(), scope)


def indexed_as_declared(index: Mapping[str, Any] | None, folder: Path, store: BaseStore, scope: Scope) -> BaseStore:
    """The items of `store`, under the index that a langgraph.json in `folder` declares."""
    return _indexed(store, _DatabaseLikeStore, index, folder, scope) if index and not _is_indexed(store) else store


class _DatabaseLikeStore(InMemoryStore):
    """InMemoryStore raises when two fields of a write hold the same text. A database takes them."""

    def _insertinmem_store(self, to_embed: dict[str, list[Any]], embeddings: list[list[float]]) -> None:
        for (text, places), vector in zip(to_embed.items(), embeddings, strict=True):
            for place in places:
                super()._insertinmem_store({text: [place]}, [vector])


def _is_indexed(store: BaseStore) -> bool:
    return bool(getattr(store, "index_config", None))


def _needs_stand_in(scope: Scope) -> bool:
    return scope.models.stand_in is not None or scope.models.is_recorded


def _indexed(
    store: BaseStore, kind: type[InMemoryStore], index: Mapping[str, Any], folder: Path, scope: Scope
) -> BaseStore:
    if type(store) is not InMemoryStore:
        return store  # a real one, which store= asked for
    dims = index.get("dims") or _UNDECLARED_DIMS
    embed = WordEmbeddings(dims) if _needs_stand_in(scope) else OwnEmbeddings(index["embed"], folder, scope.models)
    indexed = kind(index=IndexConfig(dims=dims, embed=embed, fields=index.get("fields")))
    indexed._data = store._data  # whoever holds `store` still sees what the agent writes
    for item in store.search((), limit=sys.maxsize):
        indexed.batch([PutOp(item.namespace, item.key, item.value)])
    return indexed
