"""A run's arguments, and whether approved ones describe it after the tool's own coercion and defaults."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from types import FunctionType
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from simhuman._util.json_data import jsonable, leaves_of
from simhuman._util.user_code import signature_of
from simhuman.inspection.walker import in_use
from simhuman.protocol.adapter import Tool
from simhuman.runtime.patching import original_code
from simhuman.transcript import Args

_INJECTED = frozenset({"self", "cls", "config", "run_manager", "callbacks", "runtime"})
_ANYTHING = object()
_UNITS = (1, 100, 0.01, 1000, 0.001)  # as from euros to cents


class Received:
    """The arguments that reached a tool's body, or an effect when `tool` is None. `owner` is an effect's tool."""

    def __init__(
        self, tool: Tool | None, named: Args, unnamed: tuple[Any, ...] = (), owner: Tool | None = None
    ) -> None:
        self._tool = tool
        self._model = tool.model if tool else owner.model if owner else None
        self._is_declared = False
        self.rivals: list[Args] = []
        """For an effect, the arguments of this turn's other calls, and those from before an edit."""
        self._literals: Sequence[Any] = ()
        self.unseen_edits: list[Args] = []
        """Edits that were made inside the tool, after it got these arguments."""
        if tool is not None and (declared := tool.parameters) is not None:
            self._raw, self._is_declared = dict(zip(declared, unnamed, strict=False)) | named, True
            if tool.is_single_input and len(declared) == 1 and declared[0] not in self._raw:
                self._raw |= dict(zip(declared, _without_injected(named).values(), strict=False))
            if self._model is not None:  # a framework may leave the defaults to the function
                self._raw = {name: item for name, item in _defaults(tool).items() if item is not _ANYTHING} | self._raw
            undeclared = _without_injected(named) if tool.takes_undeclared else {}
            shown = {name: self._raw[name] for name in declared if name in self._raw} | undeclared
            shown = {name: value for name, value in shown.items() if not is_injected(value)}
        else:
            unnamed = tuple(filterfalse(is_injected, unnamed))
            self._raw, shown = named, _without_injected(named) | ({"args": unnamed} if unnamed else {})
        self.args: Args = jsonable(shown)
        self._passed = self.args
        self._values = {name: _copied(value) for name, value in shown.items()}

    def covers(self, approved: Args, whole: bool) -> bool:
        """Whether these are the approved arguments. Of a call that was not shown `whole`, only that part counts."""
        if approved in self.unseen_edits:
            return True
        if self._is_a_rivals(approved):
            return False
        tool = self._tool
        if tool is not None and tool.is_single_input and len(approved) == len(self._values) == 1:
            approved = dict(zip(self._values, approved.values(), strict=True))
        coerced, defaults = self._coerced(approved, whole), _defaults(tool)
        is_exact = whole and self._is_declared
        values = {name: value for name, value in defaults.items() if name in approved} | self._values
        if is_exact and self._model is None and not approved.keys() <= values.keys():
            return False
        for name, actual in values.items():
            wanted = [source[name] for source in (approved, coerced) if name in source]
            if whole and name in defaults and name not in approved:
                wanted.append(defaults[name])
            if (wanted or is_exact) and not any(self._accepts(value, actual) for value in wanted):
                return False
        return True

    def discount(self, defaults: Args, literals: Sequence[Any]) -> None:
        """Name the values that an effect may get whatever was approved: its defaults, and its caller's constants."""
        usual = jsonable(defaults)
        self._passed = {name: value for name, value in self.args.items() if name not in usual or usual[name] != value}
        self._literals = literals

    def uncompared(self, approved: Args) -> list[str]:
        """The approved arguments that a rival differs in, and that an effect gets by neither name nor value."""
        return [name for name, _ in self._differences(approved) if approved[name] not in ("", [], {})]

    def times_listed(self, approved: Args) -> int:
        """How many items of an approved list an effect got a value of. It may be called once for each of them."""
        got = list(leaves_of(self.args))

        def is_passed(item: Any) -> bool:
            return any(leaf in got or _holds(self.args, leaf) for leaf in leaves_of(item))

        return max((sum(map(is_passed, items)) for items in approved.values() if isinstance(items, list)), default=0)

    def has_other_values(self, approved: Args) -> bool:
        """Whether an effect got a value that is neither an approved one nor a constant."""
        known = [*leaves_of(approved), *self._literals]
        values = (value for name, value in self._passed.items() if name not in approved)
        return any(leaf not in known and not _holds(approved, leaf) for value in values for leaf in leaves_of(value))

    def _is_a_rivals(self, approved: Args) -> bool:
        """Whether an effect got another call's value, under whatever name, in place of the approved one."""
        for name, other in self._differences(approved):
            # It has to be told from what the effect would get anyway, and the approved one has to be missed.
            can_be_told = _holds(approved, approved[name]) and not _holds(approved, other)
            if can_be_told and _holds(self._passed, other, but=self._literals):
                return True
        return False

    def _differences(self, approved: Args) -> Iterator[tuple[str, Any]]:
        for name, value in approved.items():
            others = [rival[name] for rival in self.rivals if rival.get(name, value) != value]
            if others and name not in self._values and not _holds(self._passed, value):
                yield from ((name, other) for other in others)

    def _coerced(self, approved: Args, whole: bool) -> Args:
        """What the tool's schema makes of the approved arguments, as far as it takes them."""
        if (model := self._model) is None:
            return (self._tool and whole and self._tool.coerce(approved)) or {}
        received = {name: value for name, value in self._raw.items() if name in model.model_fields}
        is_complete = whole and self._tool is not None
        shown = approved.keys() | (self._values.keys() if is_complete else ())
        unshown = {name: value for name, value in received.items() if name not in shown}
        for by_name in (None, True):
            with suppress(Exception):
                validated = model.model_validate(unshown | approved, by_name=by_name)
                fields = _settled_fields(validated) if is_complete else validated.model_fields_set
                return {name: getattr(validated, name) for name in fields if name not in unshown}
        # The rest of the call is unknown, or was validated already and does not pass a second time.
        coerced = {}
        for name in approved.keys() & model.model_fields.keys():
            with suppress(Exception):
                partial = model.model_construct(**received)
                model.__pydantic_validator__.validate_assignment(partial, name, approved[name])
                coerced[name] = getattr(partial, name)
        return coerced

    def _accepts(self, wanted: Any, actual: Any) -> bool:
        if wanted is _ANYTHING or _same(wanted, actual):
            return True
        # An effect may be called once for each item of an approved list.
        if self._tool is None and isinstance(wanted, list) and any(_same(item, actual) for item in wanted):
            return True
        with suppress(Exception):
            return type(actual) is not bool and _same(TypeAdapter(type(actual)).validate_python(wanted), actual)
        return False


def _same(wanted: Any, actual: Any) -> bool:
    """Equality that looks behind what serializing hides, and overlooks the defaults that each call makes up anew."""
    if hasattr(type(actual), "get_secret_value"):
        return type(wanted) is type(actual) and bool(wanted == actual)
    if isinstance(wanted, BaseModel) and type(wanted) is type(actual):
        return all(_same(getattr(wanted, name), getattr(actual, name)) for name in _settled_fields(wanted))
    if isinstance(wanted, list | tuple) and isinstance(actual, list | tuple):
        return len(wanted) == len(actual) and all(map(_same, wanted, actual))
    if isinstance(wanted, Mapping) and isinstance(actual, Mapping):
        wanted, actual = ({str(key): item for key, item in side.items()} for side in (wanted, actual))
        return wanted.keys() == actual.keys() and all(_same(item, actual[key]) for key, item in wanted.items())
    return bool(jsonable(wanted) == jsonable(actual))


def _holds(data: Any, value: Any, but: Sequence[Any] = ()) -> bool:
    """Whether JSON data has a value anywhere: as a part, as words of a text, or as a number in another unit.

    A flag or an empty value is too common to tell by. Parts of the data that are in `but` do not count.
    """
    if value is None or isinstance(value, bool) or value in ("", [], {}):
        return False
    if isinstance(value, dict | list):
        return all(_holds(data, item, but) for item in (value.values() if isinstance(value, dict) else value))
    if isinstance(data, dict | list):
        return any(_holds(item, value, but) for item in (data.values() if isinstance(data, dict) else data))
    if data is None or isinstance(data, bool) or data in but:
        return False
    if isinstance(data, str):
        words = re.escape(f"{value:g}" if isinstance(value, float) else str(value))
        return re.search(rf"(?<![^\W_]){words}(?![^\W_])", data, re.IGNORECASE) is not None
    return not isinstance(value, str) and any(math.isclose(data, value * factor) for factor in _UNITS)


def _has_fresh_default(field: FieldInfo) -> bool:
    return field.default_factory not in (None, list, dict, set, tuple)


def _settled_fields(value: BaseModel) -> set[str]:
    """The fields that would be the same if the same input were validated again."""
    fields = type(value).model_fields
    return value.model_fields_set | {name for name, field in fields.items() if not _has_fresh_default(field)}


def _defaults(tool: Tool | None) -> Args:
    """What a tool uses for the arguments that a call leaves out."""
    defaults = tool.defaults if tool else {}
    for name, field in tool.model.model_fields.items() if tool and tool.model else ():
        if not field.is_required():
            defaults[name] = _ANYTHING if _has_fresh_default(field) else field.get_default(call_default_factory=True)
    return defaults


def _copied(value: Any) -> Any:
    """A value that later changes by the agent do not reach, since a run is explained only at the end of its turn."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value


def _without_injected(named: Args) -> Args:
    kept = ((name, value) for name, value in named.items() if name not in _INJECTED or _is_plain_data(value))
    return {name: value for name, value in kept if not is_injected(value)}


def is_injected(value: Any) -> bool:
    return any(adapter.is_injected(value) for adapter in in_use)


def _is_plain_data(value: Any) -> bool:
    """Whether a value could have come from a model, whatever its parameter is called."""
    if isinstance(value, Mapping):
        return "callbacks" not in value
    return all(map(_is_plain_data, value)) if isinstance(value, list) else isinstance(value, str | int | float)


def split_arguments(
    function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[dict[str, Any], Any]:
    """A call's arguments by name, and those that have none."""
    code = original_code(function)
    names = code.co_varnames[: code.co_argcount]
    if len(args) > len(names) and "__wrapped__" in vars(function):  # a decorator that takes *args
        parameters = signature_of(function).parameters.values()
        names = tuple(item.name for item in parameters if item.kind <= item.POSITIONAL_OR_KEYWORD)
    return dict(zip(names, args, strict=False)) | kwargs, args[len(names) :]
