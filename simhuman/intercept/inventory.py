"""An agent's tools, and two inferences about each: does it pause, and does it hand work to another graph?"""

import inspect
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from types import FunctionType
from typing import Any

from pydantic import BaseModel

from simhuman._util.functions import layers_of, plain
from simhuman._util.user_code import is_agent_code, is_library_file
from simhuman.intercept.analysis.bytecode import mentions_of
from simhuman.intercept.analysis.reachability import Reach, reach
from simhuman.intercept.patching import original_code
from simhuman.protocol.tool import Tool
from simhuman.transcript import Args

_HANDOFF_NAMES = re.compile(
    r"Command|PARENT|Send|(?:AI|Human|Tool)Message|state|messages|content|text|id|tool_calls|tool_call_id|get"
    r"|dict|isinstance|len|list|next|reversed|str"
)
_RUNS_A_GRAPH = frozenset({"invoke", "ainvoke", "stream", "astream", "batch", "abatch", "astream_events"})
_RUNS_A_TOOL = _RUNS_A_GRAPH | {"run", "arun", "_run", "_arun", "func", "coroutine"}
_BUILDS_A_GRAPH = re.compile(r"StateGraph|create_(?:agent|react_agent|deep_agent|supervisor|swarm)")


@dataclass(frozen=True)
class Traits:
    """What a tool's code can reach.

    A `wrapper` pauses and then calls an inner tool of the same name. One that `builds_a_graph` runs a graph that does
    not exist until it is called.
    """

    tool: Tool
    pauses: bool
    delegates: bool
    wrapper: bool
    builds_a_graph: bool
    reach: Reach

    @cached_property
    def does_more(self) -> bool:
        """Whether it calls other functions of the user's, outside any tool, which may do harm."""
        bodies = [function for tool in (self.tool, *self.reach.tools) for function in tool.bodies]
        others = (
            item for item in self.reach.functions if item not in bodies and item.__name__ not in ("_run", "_arun")
        )
        return not is_from_a_library(self.tool) and not all(is_from_a_library(Tool(other)) for other in others)

    @cached_property
    def callees(self) -> tuple[set[str], set[FunctionType]]:
        """The tools and the functions that this code may call, by itself or through a graph."""
        walks = (self.reach, reach(self.reach.graphs, whole=True))
        tools = [tool for found in walks for tool in found.tools if tool != self.tool]
        functions = {function for found in walks for function in found.functions}
        if _RUNS_A_TOOL.isdisjoint(self.reach.own_names):  # it only reads them, as a tool that lists the others does
            return set(), functions.difference(reach([tool.native for tool in tools], whole=False).functions)
        return {tool.name for tool in tools}, functions


class Inventory:
    """The tools of one built agent: those found by a walk, and those met while it runs."""

    def __init__(self, *roots: Any, context: Any = None) -> None:
        self.reach, self._context = reach([*roots, context], whole=True), context
        self.tools: dict[str, Tool] = {tool.name: tool for tool in self.reach.tools}
        self._traits: dict[Tool, Traits] = {}

    def traits(self, tool: Tool) -> Traits:
        if tool not in self._traits:
            self._traits[tool] = _infer(tool, self._context)
        return self._traits[tool]

    def gates_behind(self, tool: Tool, gates: Iterable[str], effects: Mapping[str, FunctionType]) -> list[str]:
        """The gated tools whose body or effect another tool may call."""
        tools, functions = self.traits(tool).callees
        return [name for name in gates if name in tools or not functions.isdisjoint(self._bodies(name, effects))]

    def _bodies(self, name: str, effects: Mapping[str, FunctionType]) -> list[FunctionType | None]:
        return [
            effects.get(name),
            *(self.tools[name].bodies if name in self.tools else self.plain_functions(name)),
        ]

    def plain_functions(self, name: str) -> list[FunctionType]:
        """The functions that a node may call by hand for a tool of this name, the nearest first."""
        nodes = {id(getattr(item, slot, None)) for item in self._runnables for slot in ("func", "afunc")}
        return [item for item in self.reach.functions if item.__name__ == name and id(item) not in nodes]

    def coerce(self, name: str, args: Args) -> Args | None:
        """The arguments as that tool's body would get them, or None when it would refuse them."""
        return self.tools[name].coerce(args) if name in self.tools else args

    def is_schema_only(self, name: str) -> bool:
        """Whether a tool of this name is just a pydantic class, which has no body to run."""
        return any(kind.__name__ == name and issubclass(kind, BaseModel) for kind in self.reach.classes)

    @cached_property
    def is_async_only(self) -> bool:
        halves = [(vars(item)["func"], vars(item)["afunc"]) for item in self._runnables]
        halves += [(vars(tool.native).get("func"), vars(tool.native).get("coroutine")) for tool in self.reach.tools]
        return any(sync is None and coroutine is not None for sync, coroutine in halves)

    @cached_property
    def _runnables(self) -> list[Any]:
        return [item for item in self.reach.instances if type(item).__name__ == "RunnableCallable"]


def body_of(effect: FunctionType) -> FunctionType:
    """Where to watch an effect: under any decorator that holds its gate, or hides that it has to be awaited."""
    layers = layers_of(effect)
    is_async = inspect.iscoroutinefunction(layers[-1])
    fitting = (layer for layer in layers if inspect.iscoroutinefunction(layer) >= is_async and not _pauses(Tool(layer)))
    return effect if len(layers) == 1 else next(fitting, layers[-1])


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


def _infer(tool: Tool, context: Any) -> Traits:
    found = reach([tool.native], whole=False, context=context)
    inner: list[Tool] = [other for other in found.tools if other != tool and other.name == tool.name]
    layers = pairwise(tool.bodies)
    inner += [Tool(inside) for outside, inside in layers if _decorates(outside, inside) and is_watchable(inside)]
    wrapper = found.interrupts and not all(map(_pauses, inner))
    runs_something = not _RUNS_A_GRAPH.isdisjoint(found.names)
    delegates = bool(found.graphs) and runs_something
    builds_a_graph = runs_something and any(map(_BUILDS_A_GRAPH.fullmatch, found.own_names))
    hands_over = {"Command", "PARENT"} <= found.names
    is_plain_handoff = hands_over and bool(tool.bodies) and all(map(_only_builds_a_command, tool.bodies))
    return Traits(tool, found.interrupts, delegates or is_plain_handoff, wrapper, builds_a_graph, found)


def _only_builds_a_command(function: FunctionType) -> bool:
    """Whether a function is safe to run: it mentions no other name, and holds only text."""
    is_plain = all(isinstance(cell.cell_contents, str | bool | None) for cell in function.__closure__ or ())
    return is_plain and all(map(_HANDOFF_NAMES.fullmatch, mentions_of(original_code(function)).names))
