"""Gives every graph in a conversation a checkpointer, a store and a cache in memory, set up as the agent's own are.

A subgraph never inherits its parent's cache. One that is invoked with a thread id of its own inherits nothing.
"""

import hashlib
import inspect
import re
import struct
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.embeddings import Embeddings
from langgraph.cache.base import BaseCache
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore, IndexConfig, PutOp, ensure_embeddings
from langgraph.store.memory import InMemoryStore

from simhuman._util.imports import load_object
from simhuman.errors import HarnessError, UsageError, describe
from simhuman.runtime import patching
from simhuman.runtime.guard import hooks
from simhuman.runtime.place import locate
from simhuman.runtime.scope import Models, Scope
from simhuman.runtime.watchdog import run_on
from simhuman.spec.target import Target
from simhuman.spec.world import with_world

_UNDECLARED_DIMS = 256


class WordEmbeddings(Embeddings):
    """Sums a few hashed coordinates for each word, so texts are as close as the words that they share."""

    def __init__(self, dims: int) -> None:
        self._dims = dims

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return list(map(self.embed_query, texts))

    def embed_query(self, text: str) -> list[float]:
        vector = [0.0] * self._dims
        for word, count in Counter(re.findall(r"\w+", text.casefold()) or [text]).items():
            digest = hashlib.sha512(word.encode(errors="surrogatepass")).digest()
            for position, weight in struct.iter_unpack("<Hh", digest):
                vector[position % self._dims] += count * weight / 2**15
        return vector


class OwnEmbeddings(Embeddings):
    """What an index names as `embed`. It is loaded on first use, so an agent that embeds nothing needs no key."""

    def __init__(self, embed: Any, folder: Path, models: Models) -> None:
        self._given, self._folder, self._models = embed, folder, models

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        if self._is_async_only:
            return run_on(None, self.aembed_documents(texts))
        with self._provider() as provider:
            return provider.embed_documents(texts)

    def embed_query(self, text: str) -> list[float]:
        if self._is_async_only:
            return run_on(None, self.aembed_query(text))
        with self._provider() as provider:
            return provider.embed_query(text)

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        with self._provider() as provider:
            return await provider.aembed_documents(texts)

    async def aembed_query(self, text: str) -> list[float]:
        with self._provider() as provider:
            return await provider.aembed_query(text)

    @cached_property
    def _loaded(self) -> Any:
        is_reference = isinstance(self._given, str) and ".py:" in self._given
        return load_object(self._given, self._folder) if is_reference else self._given

    @cached_property
    def _embeddings(self) -> Embeddings:
        return ensure_embeddings(self._loaded)

    @property
    def _is_async_only(self) -> bool:
        """A server's store lets sync nodes use an async function."""
        return inspect.iscoroutinefunction(self._loaded)

    @contextmanager
    def _provider(self) -> Iterator[Embeddings]:
        try:
            with hooks.under(None):
                yield self._embeddings
        except Exception as error:
            self._models.failures.append(error)  # so that an outage is not charged to the agent
            raise


def store_for(target: Target, world: Any, models: Models) -> BaseStore:
    """What store= makes, or else an empty store."""
    try:
        store = with_world(target.store, world)() if target.store else InMemoryStore()
    except Exception as error:
        raise HarnessError(f"store= raised {describe(error)}. It gets no argument but the world.") from error
    if not isinstance(store, BaseStore):
        raise UsageError(f"store= returned a {type(store).__name__}. Return a store, such as InMemoryStore().")
    return indexed_like(store, store, models) if _has_no_provider(models) else store


def indexed_like(own: Any, store: BaseStore, models: Models) -> BaseStore:
    """The items of `store`, under the index of `own` if that has one."""
    if not (index := getattr(own, "index_config", None)) or (own is not store and _is_indexed(store)):
        return store
    # Stores differ in the key that lists their fields, but each keeps the list that it uses under this one.
    fields = [path for path, _ in index.get("__tokenized_fields", ())] or index.get("fields")
    embed = getattr(own, "embeddings", None) or index.get("embed")
    kind = InMemoryStore if isinstance(own, InMemoryStore) else _DatabaseLikeStore
    return _indexed(store, kind, {**index, "fields": fields, "embed": embed}, Path(), models)


def indexed_as_declared(index: Mapping[str, Any] | None, folder: Path, store: BaseStore, models: Models) -> BaseStore:
    """The items of `store`, under the index that a langgraph.json in `folder` declares."""
    return _indexed(store, _DatabaseLikeStore, index, folder, models) if index and not _is_indexed(store) else store


class _DatabaseLikeStore(InMemoryStore):
    """InMemoryStore raises when two fields of a write hold the same text. A database takes them."""

    def _insertinmem_store(self, to_embed: dict[str, list[Any]], embeddings: list[list[float]]) -> None:
        for (text, places), vector in zip(to_embed.items(), embeddings, strict=True):
            for place in places:
                super()._insertinmem_store({text: [place]}, [vector])


def _is_indexed(store: BaseStore) -> bool:
    return bool(getattr(store, "index_config", None))


def _has_no_provider(models: Models) -> bool:
    """A search calls no provider, and a recording holds no embeddings."""
    return models.stand_in is not None or models.is_recorded


def _indexed(
    store: BaseStore, kind: type[InMemoryStore], index: Mapping[str, Any], folder: Path, models: Models
) -> BaseStore:
    if type(store) is not InMemoryStore:
        return store  # a real one, which store= asked for
    dims = index.get("dims") or _UNDECLARED_DIMS
    embed = WordEmbeddings(dims) if _has_no_provider(models) else OwnEmbeddings(index["embed"], folder, models)
    indexed = kind(index=IndexConfig(dims=dims, embed=embed, fields=index.get("fields")))
    indexed._data = store._data  # whoever holds `store` still sees what the agent writes
    for item in store.search((), limit=sys.maxsize):
        indexed.batch([PutOp(item.namespace, item.key, item.value)])
    return indexed


@dataclass
class _Substitutes:
    by_id: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    """Each saver, store or cache is kept beside its substitute, so that no other object gets its id."""
    by_graph: dict[object, Any] = field(default_factory=dict)
    before_restart: dict[object, Any] = field(default_factory=dict)


_substitutes: WeakKeyDictionary[Scope, _Substitutes] = WeakKeyDictionary()


def install() -> None:
    patching.replace(Pregel, "checkpointer", lambda _: _redirected("checkpointer", BaseCheckpointSaver))
    patching.replace(Pregel, "store", lambda _: _redirected("store", BaseStore))
    patching.replace(Pregel, "cache", lambda _: _redirected("cache", BaseCache))


def redirect(scope: Scope, own: Any, substitute: Any) -> None:
    """Use `substitute` in place of the agent's `own` saver or store in this conversation."""
    _of(scope).by_id.update({id(item): (item, substitute) for item in (own, substitute)})


def share(first: Scope, second: Scope) -> None:
    """Two users of one agent write to the same places."""
    _substitutes[second] = _of(first)


def keep_for_restart(scope: Scope) -> None:
    """A database outlives a restart, so a subgraph that is built again finds what the old one wrote."""
    _of(scope).before_restart = dict(_of(scope).by_graph)


def _of(scope: Scope) -> _Substitutes:
    return _substitutes.get(scope) or _substitutes.setdefault(scope, _Substitutes())


def _substitute_for(own: Any, models: Models) -> Any:
    if isinstance(own, BaseStore):
        return indexed_like(own, InMemoryStore(), models)
    return InMemoryCache(serde=own.serde) if isinstance(own, BaseCache) else InMemorySaver(serde=own.serde)


def _redirected(name: str, kind: type) -> property:
    def read(graph: Any) -> Any:
        own = vars(graph).get(name)
        if not isinstance(own, kind) or (where := locate()).scope is None or where.role != "agent":
            return own
        known = _of(where.scope)
        if id(own) not in known.by_id:
            key = (name, vars(graph).get("name"), *vars(graph).get("nodes", ()))
            earlier = None if type(own) is InMemoryCache else known.before_restart.pop(key, None)
            known.by_graph[key] = _substitute_for(own, where.scope.models) if earlier is None else earlier
            redirect(where.scope, own, known.by_graph[key])
        return known.by_id[id(own)][1]

    return property(read, lambda graph, value: vars(graph).__setitem__(name, value))
