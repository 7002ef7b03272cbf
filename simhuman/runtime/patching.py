"""Reversible patches: of a class's attribute, and of a function's body.

A function is patched by swapping its code object, so every reference to it is covered, however old.
"""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from dataclasses import dataclass
from functools import cache
from itertools import count
from threading import RLock
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakValueDictionary

from simhuman.runtime.guard import hooks

MARK = "__simhuman__"
_ABSENT = object()


@dataclass
class Instead:
    """A hook's way to skip the body: the caller gets `produce()`."""

    produce: Callable[[], Any]


@dataclass
class Attempt:
    """A hook's context manager may yield this, to see the body's `result` or to give another one `instead`."""

    result: Any = None
    instead: Instead | None = None


Action = Instead | AbstractContextManager[Any] | None
"""The body runs inside a context manager, or plainly after None."""
Hook = Callable[[tuple[Any, ...], dict[str, Any]], Action]


class _Interception:
    def __init__(self, function: FunctionType, hook: Hook) -> None:
        self.function, self.hook, self.code = function, hook, function.__code__
        self.body = FunctionType(self.code, function.__globals__, function.__name__, None, function.__closure__)


_lock = RLock()
_keys = count()
# The garbage collector does not look into code objects, so they hold a key and the function holds the interception.
_interceptions: WeakValueDictionary[int, _Interception] = WeakValueDictionary()
_replaced: dict[tuple[object, str], Any] = {}


def replace(owner: object, name: str, build: Callable[[Any], Any]) -> None:
    """Set a class's or a module's attribute to `build(original)`, unless that is done already."""
    with _lock:
        if (owner, name) not in _replaced:
            _replaced[owner, name] = vars(owner).get(name, _ABSENT)
            setattr(owner, name, build(getattr(owner, name, None)))


def each_subclass(base: Any, watch: Callable[[type], None]) -> None:
    """Call `watch` for a class and for each of its subclasses, also for those that are defined later."""

    def on_subclass(kind: Any, /, **options: Any) -> None:
        (inherited.__func__(kind, **options) if inherited else super(base, kind).__init_subclass__(**options))
        watch(kind)

    inherited = vars(base).get("__init_subclass__")
    replace(base, "__init_subclass__", lambda _: classmethod(on_subclass))
    kinds = [base]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
        watch(kind)


def intercept(function: Any, hook: Hook) -> Hook:
    """Send each call of a function through a hook, unless that is done already. Returns the hook in place."""
    with _lock:
        if (existing := _active(function)) is not None:
            return existing.hook
        key, interception = next(_keys), _Interception(function, hook)
        _interceptions[key] = vars(function)[MARK] = interception
        template = _trampoline(function.__code__)
        swaps = {"<call>": _DISPATCH[_kind(function.__code__)], "<key>": key}
        constants = tuple(swaps.get(value, value) if isinstance(value, str) else value for value in template.co_consts)
        function.__code__ = template.replace(co_consts=constants)
        return interception.hook


def original_code(function: FunctionType) -> CodeType:
    interception = _active(function)
    return function.__code__ if interception is None else interception.code


def undo_all() -> None:
    with _lock:
        for (owner, name), original in _replaced.items():
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
        _replaced.clear()
        for interception in list(_interceptions.values()):
            if _active(interception.function) is interception:
                interception.function.__code__ = interception.code
                del vars(interception.function)[MARK]


def _active(function: FunctionType) -> _Interception | None:
    interception: _Interception | None = vars(function).get(MARK)
    # functools.wraps copies the mark to functions that it does not belong to.
    return interception if interception is not None and interception.function is function else None


def _call(key: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    interception = _interceptions[key]
    with hooks.aside():
        action = interception.hook(args, kwargs)
    if action is None:
        return interception.body(*args, **kwargs)
    if not isinstance(action, Instead):
        with action as yielded:
            attempt = yielded or Attempt()
            attempt.result = interception.body(*args, **kwargs)
        if attempt.instead is None:
            return attempt.result
        action = attempt.instead
    value = action.produce()
    return _finished(value) if inspect.iscoroutine(value) else value


def _finished(coroutine: Any) -> Any:
    with ThreadPoolExecutor(1) as pool:  # this thread may be running a loop already
        return pool.submit(copy_context().run, asyncio.run, coroutine).result()


async def _acall(key: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    interception = _interceptions[key]
    with hooks.aside():
        action = interception.hook(args, kwargs)
    if action is None:
        return await interception.body(*args, **kwargs)
    if not isinstance(action, Instead):
        with action as yielded:
            attempt = yielded or Attempt()
            attempt.result = await interception.body(*args, **kwargs)
        if attempt.instead is None:
            return attempt.result
        action = attempt.instead
    value = action.produce()
    return await value if inspect.iscoroutine(value) else value


def _generate(key: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = _call(key, args, kwargs)
    return (yield from result) if inspect.isgenerator(result) else (yield result)


async def _agenerate(key: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = _call(key, args, kwargs)
    if inspect.isasyncgen(result):
        async for item in result:
            yield item
    else:
        yield result


_DISPATCH: dict[int, Callable[..., Any]] = {
    0: _call,
    inspect.CO_COROUTINE: _acall,
    inspect.CO_GENERATOR: _generate,
    inspect.CO_ASYNC_GENERATOR: _agenerate,
}
_TEMPLATES = {
    0: ("def", "return {}"),
    inspect.CO_COROUTINE: ("async def", "return await {}"),
    inspect.CO_GENERATOR: ("def", "return (yield from {})"),
    inspect.CO_ASYNC_GENERATOR: ("async def", "async for simhuman_item in {}: yield simhuman_item"),
}


def _kind(code: CodeType) -> int:
    return code.co_flags & (inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR)


@cache
def _trampoline(code: CodeType) -> CodeType:
    """Code with the same parameters, kind and closure size, so that signatures and defaults stay as they are."""
    positional, keywords, star, double_star = _parameters(code)
    stars = f"*{star}" if star or keywords else ""
    declared = [*positional, stars, *keywords, double_star and f"**{double_star}"]
    if code.co_posonlyargcount:
        declared.insert(code.co_posonlyargcount, "/")
    args = "".join(f"{name}, " for name in [*positional, *([f"*{star}"] if star else [])])
    kwargs = ", ".join([*(f"{name!r}: {name}" for name in keywords), *([f"**{double_star}"] if double_star else [])])
    definition, statement = _TEMPLATES[_kind(code)]
    lines = [
        f"def outer({', '.join(code.co_freevars)}):",
        f"  {definition} inner({', '.join(filter(None, declared))}):",
        f"    if False: [{', '.join(code.co_freevars)}]",
        "    simhuman_call = '<call>'",
        "    simhuman_key = '<key>'",
        "    " + statement.format(f"simhuman_call(simhuman_key, ({args}), {{{kwargs}}})"),
    ]
    inner = compile("\n".join(lines), "<simhuman>", "exec")
    for _ in ("outer", "inner"):
        inner = next(constant for constant in inner.co_consts if isinstance(constant, CodeType))
    return inner.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def _parameters(code: CodeType) -> tuple[list[str], list[str], str, str]:
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    star = next(names) if code.co_flags & inspect.CO_VARARGS else ""
    return positional, keywords, star, next(names) if code.co_flags & inspect.CO_VARKEYWORDS else ""
