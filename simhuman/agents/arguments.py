"""A run's arguments, and whether approved ones describe it after the tool's own coercion and defaults."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from langchain_core.tools import BaseTool
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from simhuman import schemas
from simhuman.agents.inventory import Tool
from simhuman.transcript import Args

_INJECTED = frozenset({"self", "cls", "config", "run_manager", "callbacks", "runtime"})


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


class Received:
    """The arguments that reached a tool's body or an effect. `tool` is None for an effect."""

    def __init__(self, tool: Tool | None, named: Args, unnamed: tuple[Any, ...] = ()) -> None:
        self._tool = tool
        if isinstance(tool, BaseTool):
            declared = _declared(tool)
            self._raw = dict(zip(declared, unnamed, strict=False)) | named
            if len(declared) == 1 and declared[0] not in self._raw:
                # A single-input tool's function may call its parameter anything.
                self._raw |= dict(zip(declared, _without_injected(named).values(), strict=False))
            undeclared = _without_injected(named) if isinstance(tool.args_schema, dict) else {}
            shown = {name: self._raw[name] for name in declared if name in self._raw} | undeclared
        else:
            self._raw, shown = named, _without_injected(named) | ({"args": unnamed} if unnamed else {})
        self.args: Args = jsonable(shown)

    def covers(self, approved: Args, whole: bool) -> bool:
        """Whether these are the approved arguments. Of a call that was not shown `whole`, only that part counts."""
        if approved == self.args:
            return True
        if isinstance(self._tool, BaseTool) and (model := _model(self._tool)) is not None:
            return self._covers_by_model(model, approved, whole)
        if isinstance(self._tool, BaseTool) and len(approved) == len(self.args) == 1 and not self._tool.args_schema:
            return list(approved.values()) == list(self.args.values())
        if whole and isinstance(self._tool, BaseTool):
            return False
        if whole and self._tool is not None:
            approved = jsonable(_defaults(self._tool)) | approved
        return all(self._same(name, value) for name, value in approved.items() if name in self.args)

    def _covers_by_model(self, model: type[BaseModel], approved: Args, whole: bool) -> bool:
        unshown = {name: value for name, value in self._raw.items() if name in model.model_fields}
        for name, field in model.model_fields.items():
            # Left out of a whole call, an argument has its default, unless each call makes up a new one.
            if name in approved or (whole and name in self.args and not _has_fresh_default(field)):
                unshown.pop(name, None)
        for by_name in (False, True):
            with suppress(Exception):
                coerced = model.model_validate(unshown | approved, by_name=by_name or None)
                compared = (name for name in self.args if name in model.model_fields and name not in unshown)
                return all(jsonable(getattr(coerced, name)) == self.args[name] for name in compared)
        return False

    def _same(self, name: str, approved: Any) -> bool:
        actual = self.args[name]
        # An effect may be called once for each item of an approved list.
        if approved == actual or (self._tool is None and isinstance(approved, list) and actual in approved):
            return True
        with suppress(Exception):
            kind = type(self._raw[name])
            return kind is not bool and bool(jsonable(TypeAdapter(kind).validate_python(approved)) == actual)
        return False


def coerce(tool: Tool | None, args: Args) -> Args | None:
    """The arguments as a tool's body would get them, or None when the tool would refuse them."""
    if not isinstance(tool, BaseTool):
        if tool is not None:
            try:
                inspect.signature(tool).bind_partial(**args)
            except TypeError:
                return None
        return args
    if (model := _model(tool)) is None:
        return None if isinstance(tool.args_schema, dict) and schemas.problem(args, tool.args_schema) else args
    declared = _declared(tool)
    if set(declared) != set(model.model_fields):
        model = tool.tool_call_schema  # type: ignore[assignment]
    try:
        validated = model.model_validate(args)
    except Exception:
        return None
    return {name: jsonable(getattr(validated, name)) for name in declared}


def _model(tool: BaseTool) -> type[BaseModel] | None:
    is_single_input = tool.args_schema is None and "func" in vars(tool)
    schema = None if is_single_input else tool.args_schema or tool.get_input_schema()
    return schema if isinstance(schema, type) and issubclass(schema, BaseModel) else None


def _declared(tool: BaseTool) -> list[str]:
    """The parameters that a model fills in, which leaves out the injected ones."""
    model = tool.tool_call_schema if _model(tool) else None
    return list(model.model_fields if isinstance(model, type) and issubclass(model, BaseModel) else tool.args)


def _has_fresh_default(field: Any) -> bool:
    return field.default_factory not in (None, list, dict, set, tuple)


def _without_injected(named: Args) -> Args:
    return {name: value for name, value in named.items() if name not in _INJECTED or _is_plain_data(name, value)}


def _is_plain_data(name: str, value: Any) -> bool:
    return name == "config" and not (isinstance(value, Mapping) and {"configurable", "callbacks"} & value.keys())


def _defaults(function: Any) -> Args:
    parameters = inspect.signature(function).parameters.values()
    return {item.name: item.default for item in parameters if item.default is not inspect.Parameter.empty}
