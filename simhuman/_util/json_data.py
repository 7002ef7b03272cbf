"""Any value as JSON data."""

import inspect
from collections.abc import Mapping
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
