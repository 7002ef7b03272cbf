"""Rewrites a JSON Schema into the subset that strict structured output accepts."""

import json
from collections.abc import Callable
from typing import Any

from simhuman._util.json_schema import Schema, branches, choices, problem

_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_STRUCTURE = ("type", "properties", "required", "additionalProperties", "items", "enum", "const")


class NotExpressible(Exception):
    """The schema allows values of any shape somewhere, which strict output cannot."""


def record(properties: dict[str, Schema]) -> Schema:
    """A strict object: each property is required, and no other is allowed."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def strict(schema: Any, order: Callable[[list[Any]], list[Any]], *, nullable: bool = False) -> Schema:
    """An inlined schema in strict form. Optional fields become nullable, and `order` arranges each enum."""
    if not isinstance(schema, dict):
        raise NotExpressible
    alternatives = [part for branch in branches(schema) for part in _strict_branch(branch, order)]
    if nullable and all(part["type"] != "null" for part in alternatives):
        alternatives.append({"type": "null"})
    return alternatives[0] if len(alternatives) == 1 else {"anyOf": alternatives}


def without_blanks(value: Any, schema: Schema) -> Any:
    """The value without the nulls that only stand for an optional field left out."""
    readings = [_without_blanks(value, branch) for branch in branches(schema)]
    return next((reading for reading in readings if problem(reading, schema) is None), readings[0])


def _without_blanks(value: Any, branch: Schema) -> Any:
    if isinstance(value, list) and isinstance(branch.get("items"), dict):
        return [without_blanks(item, branch["items"]) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {name: field for name, field in branch.get("properties", {}).items() if isinstance(field, dict)}
    return {
        name: without_blanks(item, fields.get(name, {}))
        for name, item in value.items()
        if item is not None or name not in fields or name in branch.get("required", ())
    }


def _strict_branch(branch: Schema, order: Callable[[list[Any]], list[Any]]) -> list[Schema]:
    # Servers differ in the constraints that they accept, so those are told in words and checked afterwards.
    constraints = {key: value for key, value in branch.items() if key not in _STRUCTURE}
    notes = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in constraints.items()]
    described = {"description": "; ".join(notes)} if notes else {}
    kind = branch.get("type", "object" if "properties" in branch else None)
    if listed := choices(branch):
        by_type: dict[str, list[Any]] = {}
        for choice in order(listed):
            if type(choice) not in _JSON_TYPES:
                raise NotExpressible
            by_type.setdefault(_JSON_TYPES[type(choice)], []).append(choice)
        return [{"type": name, "enum": values} | described for name, values in by_type.items()]
    if kind == "object" and branch.get("properties"):
        required = branch.get("required", ())
        fields = branch["properties"].items()
        properties = {name: strict(field, order, nullable=name not in required) for name, field in fields}
        return [record(properties) | described]
    if kind == "array":
        return [{"type": "array", "items": strict(branch.get("items"), order)} | described]
    if kind in _JSON_TYPES.values():
        return [{"type": kind} | described]
    raise NotExpressible
