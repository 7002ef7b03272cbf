"""Reading payloads that follow no contract."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

Path = tuple[str | int, ...]
ARGS_KEYS = ("args", "arguments", "tool_args", "tool_input", "params", "parameters", "input", "details")


def as_data(value: Any) -> Any:
    """A payload with its pydantic models and dataclasses as dicts."""
    if isinstance(value, BaseModel):
        return {name: as_data(item) for name, item in value}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: as_data(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {name: as_data(item) for name, item in value.items()}
    return [as_data(item) for item in value] if isinstance(value, list | tuple) else value


def has_keys(value: Any, *keys: str) -> bool:
    return isinstance(value, dict) and all(key in value for key in keys)


def first_of(value: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((value[key] for key in keys if value.get(key) is not None), None)


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every part of a payload with the keys that lead to it, the shallow ones first."""
    level = [(path, value)]
    while level:
        yield from level
        pairs = (
            (at, item.items() if isinstance(item, dict) else enumerate(item))
            for at, item in level
            if isinstance(item, dict | list)
        )
        level = [((*at, key), child) for at, children in pairs for key, child in children]


def find_tool(value: Any, names: list[str]) -> tuple[Path, str] | None:
    return next(((path, item) for path, item in walk(value) if isinstance(item, str) and item in names), None)


def find_args(value: Any) -> tuple[Path, dict[str, Any]] | None:
    found = ((path, item) for path, item in walk(value) if path and path[-1] in ARGS_KEYS and isinstance(item, dict))
    return next(found, None)
