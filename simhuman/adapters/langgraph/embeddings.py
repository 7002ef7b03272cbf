"""The embeddings behind the index of a conversation's store: the agent's own, or a stand-in that needs no provider."""

import hashlib
import inspect
import re
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from langchain_core.embeddings import Embeddings
from langgraph.store.base import ensure_embeddings

from simhuman._util.imports import load_object
from simhuman.intercept.executors import run_on
from simhuman.intercept.guard import hooks
from simhuman.intercept.scope import Models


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
