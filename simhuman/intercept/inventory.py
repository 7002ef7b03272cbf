"""An agent's tools, and what is known of each."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from types import FunctionType
from typing import Any

from pydantic import BaseModel

from simhuman.intercept import frameworks
from simhuman.intercept.analysis.reachability import reach
from simhuman.intercept.analysis.traits import Traits, traits_of
from simhuman.protocol.tool import Tool
from simhuman.transcript import Args


class Inventory:
    """The tools of one built agent: those found by a walk, and those met while it runs."""

    def __init__(self, *roots: Any, context: Any = None) -> None:
        self.reach, self._context = reach([*roots, context], whole=True), context
        self.tools: dict[str, Tool] = {tool.name: tool for tool in self.reach.tools}
        self._traits: dict[Tool, Traits] = {}

    def traits(self, tool: Tool) -> Traits:
        if tool not in self._traits:
            self._traits[tool] = traits_of(tool, self._context)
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
        return [item for item in self.reach.functions if item.__name__ == name and id(item) not in self._node_functions]

    def coerce(self, name: str, args: Args) -> Args | None:
        """The arguments as that tool's body would get them, or None when it would refuse them."""
        return self.tools[name].coerce(args) if name in self.tools else args

    def is_schema_only(self, name: str) -> bool:
        """Whether a tool of this name is just a pydantic class, which has no body to run."""
        return any(kind.__name__ == name and issubclass(kind, BaseModel) for kind in self.reach.classes)

    @cached_property
    def _node_functions(self) -> set[int]:
        return {id(function) for item in self.reach.instances for function in frameworks.node_functions(item)}
