"""Whether a tool seems to hold a gate inside it."""

import inspect
from dataclasses import dataclass
from itertools import pairwise
from types import FunctionType
from typing import Any

from simhuman._util.functions import layers_of, plain
from simhuman._util.user_code import is_agent_code, is_library_file
from simhuman.intercept.analysis.reachability import Reach, reach
from simhuman.intercept.patching import original_code
from simhuman.protocol.tool import Tool


@dataclass(frozen=True)
class Traits:
    """A `wrapper` pauses and then calls an inner tool of the same name."""

    tool: Tool
    pauses: bool
    wrapper: bool
    reach: Reach


def traits_of(tool: Tool, context: Any) -> Traits:
    found = reach([tool.native], whole=False, context=context)
    inner: list[Tool] = [other for other in found.tools if other != tool and other.name == tool.name]
    layers = pairwise(tool.bodies)
    inner += [Tool(inside) for outside, inside in layers if _decorates(outside, inside) and is_watchable(inside)]
    wrapper = found.interrupts and not all(map(_pauses, inner))
    return Traits(tool, found.interrupts, wrapper, found)


def body_of(effect: FunctionType) -> FunctionType:
    """Where to watch an effect: under any decorator that holds its gate, or hides that it has to be awaited."""
    layers = layers_of(effect)
    is_async = inspect.iscoroutinefunction(layers[-1])
    fitting = (layer for layer in layers if inspect.iscoroutinefunction(layer) >= is_async and not _pauses(Tool(layer)))
    return effect if len(layers) == 1 else next(fitting, layers[-1])


def overrides_of(effect: FunctionType, found: Reach) -> list[FunctionType]:
    """The methods that do an effect's work in its place. One that pauses or calls `super()` is left to reach it."""
    name, owner = effect.__name__, effect.__qualname__.rpartition(".")[0]
    if not owner or owner.endswith("<locals>"):
        return []
    met = [effect.__globals__.get(owner), *found.classes, *map(type, found.instances)]
    bases = {base for kind in met if isinstance(kind, type) for base in kind.__mro__}
    kinds = [base for base in bases if base.__qualname__ == owner and base.__module__ == effect.__module__]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    methods = filter(None, (plain(getattr(kind, name)) for kind in kinds if name in vars(kind)))
    bodies = (body_of(method) for method in methods)
    return [body for body in bodies if "super" not in original_code(body).co_names and not _pauses(Tool(body))]


def is_from_a_library(tool: Tool) -> bool:
    functions = tool.bodies
    return bool(functions) and is_library_file(original_code(functions[-1]).co_filename)


def is_watchable(function: FunctionType) -> bool:
    """A library's function, such as another runnable's invoke, has callers that are not the tool around it."""
    return is_agent_code(function.__globals__.get("__name__"))


def _decorates(outside: FunctionType, inside: FunctionType) -> bool:
    return plain(vars(outside).get("__wrapped__")) is inside


def _pauses(tool: Tool) -> bool:
    return reach([tool.native], whole=False).interrupts
