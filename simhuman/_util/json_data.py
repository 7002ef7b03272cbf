"""JSON data and its schemas."""

import inspect
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic_core import to_jsonable_python

from simhuman._util.phrases import without_ids

Schema = dict[str, Any]
_MAX_REFERENCE_DEPTH = 2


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


def keys_and_leaves(data: Any) -> list[Any]:
    """As `leaves_of`, with each key before the leaves of its value."""
    if isinstance(data, dict):
        return [leaf for name, value in data.items() for leaf in (name, *keys_and_leaves(value))]
    return [leaf for item in data for leaf in keys_and_leaves(item)] if isinstance(data, list) else [data]


def steady(value: Any) -> str:
    """A value as a text, without the ids and numbers that change from one conversation to the next."""
    return re.sub(r"\d", "", without_ids(json.dumps(jsonable(value), ensure_ascii=False)))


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


def inline(schema: Schema) -> Schema:
    """The schema with its local references written out. Recursion is cut off with an empty schema."""

    def expand(node: Any, trail: tuple[str, ...], *, is_properties: bool = False) -> Any:
        if isinstance(node, list):
            return [expand(item, trail) for item in node]
        if not isinstance(node, dict):
            return node
        if is_properties:  # these keys are the user's names, and one may be "definitions"
            return {name: expand(field, trail) for name, field in node.items()}
        kept = (key for key in node if key not in ("$defs", "definitions"))
        rest = {key: expand(node[key], trail, is_properties=key == "properties") for key in kept}
        reference = node.get("$ref")
        if not isinstance(reference, str):
            return rest
        del rest["$ref"]
        if not reference.startswith("#") or trail.count(reference) >= _MAX_REFERENCE_DEPTH:
            return rest
        return {**expand(_pointed_at(reference, schema), (*trail, reference)), **rest}

    expanded: Schema = expand(schema, ())
    return expanded


def _pointed_at(reference: str, schema: Schema) -> Schema:
    """The part of a schema that a reference such as "#/properties/to/anyOf/0" names, or else an empty schema."""
    target: Any = schema
    with suppress(LookupError, TypeError, ValueError):
        for part in reference.split("/")[1:]:
            key = unquote(part).replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
        return dict(target)
    return {}


def branches(schema: Schema) -> list[Schema]:
    """The alternatives of an inlined schema, each with one type, and with null last."""
    if alternatives := schema.get("anyOf") or schema.get("oneOf"):
        shared = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
        found = [branch for item in alternatives if isinstance(item, dict) for branch in branches(shared | item)]
    elif isinstance(schema.get("type"), list):
        found = [schema | {"type": name} for name in schema["type"]]
    elif len(schema.get("allOf", ())) == 1:
        found = branches({key: value for key, value in schema.items() if key != "allOf"} | schema["allOf"][0])
    else:
        found = [schema]
    return sorted(found, key=lambda branch: branch.get("type") == "null")


def choices(schema: Schema) -> list[Any]:
    """The values that an inlined schema lists with `enum` or `const`."""
    listed = (branch.get("enum", [branch["const"]] if "const" in branch else []) for branch in branches(schema))
    return [value for values in listed for value in values]


def problem(value: Any, schema: Schema) -> str | None:
    """What is wrong with a value under a schema, or None when it is valid."""
    draft = validator_for(schema, default=Draft202012Validator)  # an MCP server may name an older one
    validator = draft(inline(schema), format_checker=Draft202012Validator.FORMAT_CHECKER)
    error = best_match(validator.iter_errors(value))
    if error is None:
        return None
    place = ".".join(str(part) for part in error.absolute_path)
    return f"{place}: {error.message}" if place else error.message
