"""The Python functions behind methods, partials and decorators."""

import inspect
import sys
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any


def plain(function: Any) -> FunctionType | None:
    """The Python function behind a method, a partial or a caching decorator."""
    while not isinstance(function, FunctionType):
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        elif "__wrapped__" in getattr(function, "__dict__", ()):
            function = function.__wrapped__
        else:
            return None
    return function


def signature_of(function: Any, *, follow_wrapped: bool = True) -> inspect.Signature:
    """From Python 3.14 on, this evaluates annotations, and one may name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def return_type(function: Any) -> Any:
    declared = signature_of(function, follow_wrapped=False).return_annotation
    return getattr(declared, "__forward_arg__", None if declared is inspect.Signature.empty else declared)


def layers_of(*outermost: Any) -> list[FunctionType]:
    """Some functions, each followed by those that it decorates."""
    found: list[FunctionType] = []
    for candidate in outermost:
        while (function := plain(candidate)) is not None and function not in found:
            found.append(function)
            candidate = vars(function).get("__wrapped__")
    return found


def closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def enclosed_functions(function: FunctionType) -> list[FunctionType]:
    return [item for item in closure_of(function).values() if type(item) is FunctionType]
