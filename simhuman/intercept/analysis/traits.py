"""Two inferences about a tool: does it pause, and does it hand work to another graph?"""

import inspect
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from types import FunctionType
from typing import Any

from simhuman._util.functions import layers_of, plain
from simhuman._util.user_code import is_agent_code, is_library_file
from simhuman.intercept.analysis.bytecode import mentions_of
from simhuman.intercept.analysis.reachability import Reach, reach
from simhuman.intercept.patching import original_code
from simhuman.protocol.tool import Tool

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


def traits_of(tool: Tool, context: Any) -> Traits:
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


def _only_builds_a_command(function: FunctionType) -> bool:
    """Whether a function is safe to run: it mentions no other name, and holds only text."""
    is_plain = all(isinstance(cell.cell_contents, str | bool | None) for cell in function.__closure__ or ())
    return is_plain and all(map(_HANDOFF_NAMES.fullmatch, mentions_of(original_code(function)).names))
