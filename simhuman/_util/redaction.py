"""Keeps secrets out of reports, saved cases and recordings."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

from pydantic import BaseModel

from simhuman._util.json_data import jsonable
from simhuman._util.secrets import (
    MARK,
    SHORTEST_PASSWORD,
    is_distinctive,
    marks,
    secret_spans,
    secrets_in,
    spellings,
    watch_settings,
)

REDACTED = "[redacted]"
_HEADER_NAME = re.compile(r"(?i)(?:[\w-]{1,40}[-_])?(?:authorization|api-key|cookie)|[\w-]{1,40}-token")
_learned: set[str] = set()
_Hidden = tuple[int, int, str]  # a span, and what stands in its place

watch_settings()  # on import, since every way to run simhuman imports this module before it loads an agent


def remember_secret(value: str) -> None:
    """Also hide a key that was given in code and not through the environment."""
    _learned.add(value)


def remembered_secrets() -> frozenset[str]:
    return frozenset(_learned)


def redactor(held: Mapping[str, str] | None = None) -> Callable[[Any], Any]:
    """A function that copies JSON data or a model, with every known secret, and all that looks like one, hidden.

    For data that is played again, `held` says which of the held secrets to hide, and gives the mark of each.
    """
    known = dict.fromkeys(_known_secrets(frozenset(os.environ.items()), remembered_secrets()), REDACTED)
    known |= dict.fromkeys(marks(), REDACTED) if held is None else held

    @lru_cache(maxsize=1024)
    def redact_text(text: str) -> str:
        if len(text) >= SHORTEST_PASSWORD:
            shapes = [(*span, REDACTED) for span in secret_spans(text)]
            earlier = [(*mark.span(), REDACTED if held is None else mark[0]) for mark in MARK.finditer(text)]
            text = _without(text, [*earlier, *_places(text, known), *shapes])
        return text.encode(errors="replace").decode()  # a lone surrogate cannot be written to a UTF-8 file

    def redact_entry(name: Any, value: Any) -> Any:
        if isinstance(name, str) and isinstance(value, str) and _HEADER_NAME.fullmatch(name):
            line = redact_text(f"{name}: {value}")
            return line.removeprefix(f"{name}: ")
        return redact(value)

    def redact(data: Any) -> Any:
        if isinstance(data, str):
            return redact_text(data)
        if isinstance(data, BaseModel):
            return data.model_copy(update={name: redact(getattr(data, name)) for name in _free_fields(type(data))})
        if isinstance(data, dict):
            return {redact(key): redact_entry(key, value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            is_pair = len(data) == 2
            items = [redact(data[0]), redact_entry(*data)] if is_pair else list(map(redact, data))
            return tuple(items) if isinstance(data, tuple) else items
        return data if isinstance(data, int | float | None) else redact(jsonable(data))

    return redact


@lru_cache(maxsize=1)
def _known_secrets(environment: frozenset[tuple[str, str]], learned: frozenset[str]) -> frozenset[str]:
    secrets = {secret for name, value in environment for secret in secrets_in(name, value)}
    return frozenset(form for secret in secrets.union(filter(is_distinctive, learned)) for form in spellings(secret))


@cache
def _free_fields(model: type[BaseModel]) -> list[str]:
    """A field with fixed choices holds no secret, even if some password is the same word."""
    fields = model.model_fields.items()
    return [name for name, field in fields if not field.exclude and "Literal[" not in repr(field.annotation)]


def _places(text: str, secrets: Mapping[str, str]) -> Iterator[_Hidden]:
    for secret in filter(text.__contains__, secrets):
        end = 0
        while (start := text.find(secret, end)) >= 0:
            yield start, (end := start + len(secret)), secrets[secret]


def _without(text: str, spans: list[_Hidden]) -> str:
    """All spans are found before any is hidden, since hiding one could break the shape of another."""
    pieces: list[str] = []
    done = 0
    for start, end, mark in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start > done or not pieces:
            pieces += [text[done:start], mark]
        elif end > done:
            pieces[-1] = REDACTED  # it now stands for more than one value
        done = max(done, end)
    return "".join([*pieces, text[done:]])
