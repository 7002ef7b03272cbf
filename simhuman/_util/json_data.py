"""Any value as JSON data."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python


def jsonable(value: Any) -> Any:
    """A JSON copy of a value, which later changes to the value do not touch."""
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(jsonable, value), key=repr)
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if value is None or type(value) in (str, int, bool):
        return value
    if inspect.isgenerator(value) or hasattr(type(value), "__next__"):
        return repr(value)  # serializing would use it up
    try:
        return to_jsonable_python(value, fallback=repr, bytes_mode="base64", inf_nan_mode="strings")
    except ValueError:
        return repr(value)


def texts_in(value: Any) -> list[str]:
    """Each text in a value, at any depth."""
    return [leaf for leaf in leaves_of(jsonable(value)) if isinstance(leaf, str)]


def leaves_of(data: Any) -> list[Any]:
    """Each part of some JSON data that is no list and no object."""
    parts = data.values() if isinstance(data, dict) else data if isinstance(data, list) else None
    return [data] if parts is None else [leaf for part in parts for leaf in leaves_of(part)]


def map_texts(data: Any, change: Callable[[str], str]) -> Any:
    """A copy of some JSON data, with each text changed, the keys too."""
    if isinstance(data, dict):
        return {map_texts(key, change): map_texts(item, change) for key, item in data.items()}
    if isinstance(data, list):
        return [map_texts(item, change) for item in data]
    return change(data) if isinstance(data, str) else data


def with_text(template: Any, text: str) -> Any:
    """A copy of some JSON data, with a text in the place of each "{text}"."""
    return json.loads(json.dumps(template).replace("{text}", json.dumps(text)[1:-1]))
