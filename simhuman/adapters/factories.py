"""The arguments that a factory is called with: what simhuman offers, and placeholders for the rest."""

import importlib
import inspect
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import reduce
from typing import Any

from simhuman._util.made_up import PATH, SECRET, note_given, value_for
from simhuman._util.user_code import is_own_code, plain, signature_of
from simhuman.errors import UsageError
from simhuman.findings import remark
from simhuman.runtime.place import locate
from simhuman.spec.world import NO_WORLD, lack_of_world

Maker = Callable[[ExitStack], Any]
_TEXT = re.compile(r"(?i)(^|_)(id|name|url|uri|dsn|prompt|instructions|conn(ection)?_str(ing)?)$")
_MODULES_OF_DATA = ("builtins", "typing", "types", "pathlib", "collections", "uuid", "pydantic.")
_BY_TYPE = {r"Saver\b|Checkpointer": "checkpointer", r"BaseStore|InMemoryStore": "store"}


def lacking_arguments(factory: Callable[..., Any], *, with_placeholders: bool = True) -> list[str]:
    """Those that a factory requires, and that simhuman has nothing for."""
    required = (item for item in _named_parameters(factory) if item.default is item.empty)
    unknown = (item for item in required if _offer_for(factory, item) in (None, "world"))
    return [item.name for item in unknown if not (with_placeholders and _maker(factory, item, is_search=True))]


def offers_taken(factory: Callable[..., Any]) -> set[str | None]:
    return {_offer_for(factory, item) for item in _named_parameters(factory)}


def call(factory: Callable[..., Any], offered: dict[str, Any], cleanup: ExitStack) -> Any:
    """A method that is named through its class is called on a new object. If it returns nothing, that is the result."""
    positional, named, made_for = [], {}, None
    for parameter in _named_parameters(factory):
        offer = _offer_for(factory, parameter)
        if offer == "runtime" and "store" in offered:
            runtime = importlib.import_module("langgraph_sdk.runtime")._ExecutionRuntime
            value = runtime(access_context="threads.create_run", store=offered["store"], context=offered["context"])
        elif offer is not None and offered.get(offer, NO_WORLD) is not NO_WORLD:
            value = offered[offer]
        elif parameter.default is not parameter.empty:
            continue
        elif parameter.name == "self" and (owner := class_of(factory)):
            value = made_for = call(owner, offered, cleanup)
        else:
            value = _placeholder(factory, parameter, offered, cleanup)
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(value)
        else:
            named[parameter.name] = value
    made = factory(*positional, **named)
    if made_for is not None and inspect.iscoroutine(made):
        return _awaited_or(made, made_for)
    return made_for if made is None else made


async def _awaited_or(made: Any, otherwise: Any) -> Any:
    return otherwise if (result := await made) is None else result


def _named_parameters(factory: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = signature_of(factory).parameters.values()
    return [item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]


def _offer_for(factory: Callable[..., Any], parameter: inspect.Parameter) -> str | None:
    """Which of the things that simhuman offers a parameter asks for."""
    is_required, annotation = parameter.default is parameter.empty, str(parameter.annotation)
    is_config = "RunnableConfig" in annotation or parameter.name in ("config", "cfg", "_config", "_")
    if is_config and _is_own_settings(_type_of(factory, parameter)):
        return None
    if is_config and (is_required or parameter.default is None):
        return "config"
    if re.search("ServerRuntime|_ExecutionRuntime", annotation):
        return "runtime"
    if parameter.name == "world" or (is_required and parameter.name in ("checkpointer", "store")):
        return parameter.name
    return next((offer for sign, offer in _BY_TYPE.items() if is_required and re.search(sign, annotation)), None)


def _is_own_settings(kind: Any) -> bool:
    has_fields = hasattr(kind, "model_fields") or hasattr(kind, "__dataclass_fields__")
    return isinstance(kind, type) and has_fields and is_own_code(kind.__module__)


def _names_around(factory: Callable[..., Any]) -> dict[str, Any]:
    return getattr(sys.modules.get(getattr(factory, "__module__", "")), "__dict__", {})


def _type_of(factory: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """None if it is not known."""
    if parameter.annotation is parameter.empty:
        return _names_around(factory).get("Settings") if parameter.name == "settings" else None
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    with suppress(Exception):  # it may name what only a type checker imports
        return eval(parameter.annotation, _names_around(factory))
    return None


def class_of(method: Callable[..., Any]) -> type | None:
    first, *path = getattr(plain(method), "__qualname__", "").split(".")
    owner = reduce(lambda outer, name: getattr(outer, name, None), path[:-1], _names_around(method).get(first))
    return owner if path and isinstance(owner, type) else None


def _placeholder(
    factory: Callable[..., Any], parameter: inspect.Parameter, offered: dict[str, Any], cleanup: ExitStack
) -> Any:
    name, scope = getattr(factory, "__name__", "factory"), locate().scope
    if parameter.name == "world":
        raise UsageError(lack_of_world(f"The factory {name}()"))
    is_search = scope is not None and scope.models.stand_in is not None
    with suppress(LookupError):
        if make := _maker(factory, parameter, is_search=is_search, has_langchain="store" in offered):
            value = make(cleanup)
            note_given(f"{name}({parameter.name}=)")
            if scope is not None and _are_tools(parameter):
                scope.remarks.say(remark("tools-not-given", factory=name, parameter=parameter.name))
            return value
    offers = ", ".join(key for key in offered if key != "context")
    if "store" in offered:
        offers += " and a ServerRuntime"
    raise UsageError(
        f'The factory {name}() needs "{parameter.name}", and simhuman can only pass {offers}. '
        f"Wrap it in a function that supplies it: lambda: {name}({parameter.name}=...)."
    )


def _are_tools(parameter: inspect.Parameter) -> bool:
    is_named_so = re.search(r"(^|_)(tools|toolsets|tool_list|tools_list|middleware)$", parameter.name)
    return bool(is_named_so or re.search(r"\[.*(Tool|Middleware)", str(parameter.annotation)))


def _maker(
    factory: Callable[..., Any], parameter: inspect.Parameter, *, is_search: bool, has_langchain: bool = True
) -> Maker | None:
    """What makes a parameter's placeholder, if it can have one. A scenario needs the real model and the real tools."""
    name, kind = parameter.name, _type_of(factory, parameter)
    if name == "self" and (owner := class_of(factory)):
        return None if lacking_arguments(owner) else lambda cleanup: owner
    if _are_tools(parameter):
        return (lambda cleanup: []) if is_search else None
    is_model = re.search(r"(^|_)(model|llm)$", name) or re.search(r"Chat[A-Z]|LanguageModel", str(parameter.annotation))
    if is_model and kind is not str and not _is_own_settings(kind):
        return _chat_model if is_search and has_langchain else None
    if kind in (None, Any):
        kind = str if PATH.search(name) or SECRET.search(name) or _TEXT.search(name) else None
    is_data = getattr(kind, "__module__", "").startswith(_MODULES_OF_DATA)
    if name == "world" or kind is None or not (is_data or _is_own_settings(kind)) or "Callable" in str(kind):
        return None

    def make(cleanup: ExitStack) -> Any:
        folder = tempfile.TemporaryDirectory(prefix="simhuman-", ignore_cleanup_errors=True)
        return value_for(name, kind, cleanup.enter_context(folder))

    return make


def _chat_model(cleanup: ExitStack) -> Any:
    from simhuman.adapters.langgraph.loading import PlaceholderModel

    return PlaceholderModel()
