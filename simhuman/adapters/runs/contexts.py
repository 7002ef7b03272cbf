"""Turns plain data into the context that an agent declares."""

from dataclasses import is_dataclass
from typing import Any, get_origin

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from simhuman._util.functions import signature_of
from simhuman._util.json_schema import inline
from simhuman.errors import UsageError


def schema_of(kind: Any) -> dict[str, Any]:
    """With "properties" if plain data can make one. Fields that hold live objects can only keep their defaults."""
    try:
        return inline(TypeAdapter(kind).json_schema())
    except PydanticUserError:
        record = _record_class(kind)
        is_plain = record and all(item.default is not item.empty for item in signature_of(record).parameters.values())
        return {"type": "object", "properties": {}} if is_plain else {"type": "object"}


def made(kind: Any, given: Any) -> Any:
    if not isinstance(given, dict) or (record := _record_class(kind)) is None:
        return given
    try:
        try:
            return TypeAdapter[Any](kind).validate_python(given)
        except PydanticUserError:  # a field has a type that Pydantic cannot check
            return record(**given)
    except (TypeError, ValueError) as error:
        raise UsageError(f"context= does not make a {record.__name__}: {error}. Give such an object.") from error


def _record_class(kind: Any) -> type | None:
    """The dataclass or model, also of a generic one such as Deps[State]."""
    bare = get_origin(kind) or kind
    return bare if isinstance(bare, type) and (is_dataclass(bare) or issubclass(bare, BaseModel)) else None
