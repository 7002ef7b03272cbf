"""The tools of a model class whose `bind_tools` keeps or drops them, and does not pass them on with each call."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any

from langchain_core.language_models import BaseChatModel

from simhuman._util.user_code import is_own_code
from simhuman.intercept import patching

_seen: dict[int, dict[str, Any]] = {}
"""By the id of the model that `bind_tools` returned."""


def install() -> None:
    patching.each_subclass(BaseChatModel, _watch)


def options_kept_by(model: BaseChatModel) -> dict[str, Any]:
    """A model that was bound before simhuman was loaded shows its tools only if an attribute holds them."""
    if id(model) in _seen or not is_own_code(type(model).__module__):
        return _seen.get(id(model), {})
    held = vars(model) | (model.__pydantic_private__ or {})
    lists = (value for name, value in held.items() if "tools" in name and isinstance(value, list | tuple))
    tools = next((value for value in lists if value and not any(isinstance(item, str) for item in value)), None)
    return {} if tools is None else {"tools": list(tools), "tool_choice": held.get("tool_choice")}


def _watch(kind: type) -> None:
    if "bind_tools" in vars(kind) and is_own_code(kind.__module__):
        patching.replace(kind, "bind_tools", _remembering)


def _remembering(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def bind_tools(model: BaseChatModel, *args: Any, **options: Any) -> Any:
        bound = original(model, *args, **options)
        if isinstance(bound, BaseChatModel):
            if id(bound) not in _seen:
                weakref.finalize(bound, _seen.pop, id(bound), None)
            _seen[id(bound)] = options | {"tools": list(args[0] if args else options.get("tools", ()))}
        return bound

    return bind_tools
