"""Tells a misspelt key in reply= from one that the agent did not write this time."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from types import CodeType, NoneType, UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from simhuman._util.user_code import is_agent_code
from simhuman.adapters.langgraph.inputs import state_keys
from simhuman.adapters.langgraph.loading import Graph
from simhuman.errors import UsageError, did_you_mean
from simhuman.intercept.analysis.reachability import Reach
from simhuman.intercept.patching import original_code

_TYPO_SIMILARITY = 0.8


class ReplyKey:
    """The dotted `path` of reply=, checked against the state's declared types and then against its values."""

    def __init__(self, path: str, graph: Graph, reach: Reach) -> None:
        self._path, self._names, self._graph = path, path.split("."), graph
        # The agent may write a key that its code names on another path, so such a key is no typo.
        own = (original_code(function) for function in reach.functions if is_agent_code(function.__module__))
        self._real = {*reach.constants, *reach.own_names, *_texts_in(tuple(own))}.intersection(self._names)

    def check_declared(self) -> None:
        keys = state_keys(self._graph)
        if not keys or "__root__" in keys:
            return
        channels = self._graph.channels
        kinds: dict[str, list[Any]] | None = {key: [getattr(channels[key], "ValueType", Any)] for key in keys}
        for depth, name in enumerate(self._names):
            if kinds is None or (depth and name not in kinds and name in self._real):  # nested types are not enforced
                return
            if name not in kinds:
                raise self._error(depth, kinds)
            self._real.add(name)
            kinds = _declared_keys(kinds[name])

    def check_written(self, value: Any) -> None:
        """A plain dict declares nothing, so only a near miss of a key that is there counts as a typo."""
        for depth, name in enumerate(self._names):
            held = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
            if name not in held and (isinstance(value, Mapping) or not hasattr(value, name)):
                keys = [key for key in held if isinstance(key, str)]
                folded = [key.casefold() for key in keys]
                if name not in self._real and get_close_matches(name.casefold(), folded, cutoff=_TYPO_SIMILARITY):
                    raise self._error(depth, keys)
                return
            self._real.add(name)
            value = held[name] if name in held else getattr(value, name)

    def _error(self, depth: int, keys: Collection[str]) -> UsageError:
        parent, name = ".".join(self._names[:depth]), self._names[depth]
        owner = f'the keys of "{parent}"' if parent else "the graph's state keys"
        return UsageError(f'reply= reads "{self._path}", but {owner} are: {", ".join(keys)}.{did_you_mean(name, keys)}')


def _texts_in(constant: Any) -> Iterator[str]:
    """The strings in some code, with the names of its calls' keywords."""
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType | tuple):
        for part in constant.co_consts if isinstance(constant, CodeType) else constant:
            yield from _texts_in(part)


def _declared_keys(kinds: list[Any]) -> dict[str, list[Any]] | None:
    """The keys that a value of one of these types can have, with their types. None if it can have any."""
    keys: dict[str, list[Any]] = {}
    for kind in (member for option in kinds for member in _members(option)):
        if (fields := _fields(kind)) is None:
            return None
        for name, declared in fields.items():
            keys.setdefault(name, []).append(declared)
    return keys or None


def _members(kind: Any) -> list[Any]:
    if get_origin(kind) in (Union, UnionType):
        return [member for option in get_args(kind) for member in _members(option)]
    if get_origin(kind) in (Annotated, NotRequired, Required):
        return _members(get_args(kind)[0])
    return [] if kind is NoneType else [kind]


def _fields(kind: Any) -> dict[str, Any] | None:
    if not isinstance(kind, type):
        return None
    properties = {name: Any for name in dir(kind) if isinstance(getattr(kind, name, None), property)}
    if issubclass(kind, BaseModel):
        fields = {name: field.annotation for name, field in kind.model_fields.items()}
        own = {name: Any for name in properties if not hasattr(BaseModel, name)}
        return None if kind.model_config.get("extra") == "allow" else fields | own
    is_typed_dict = issubclass(kind, dict) and hasattr(kind, "__total__")  # typing_extensions has its own kind
    try:
        return get_type_hints(kind) | properties if is_typed_dict or dataclasses.is_dataclass(kind) else None
    except NameError:  # a forward reference to a local class
        return None
