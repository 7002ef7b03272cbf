"""An agent's tools, and what is known of each."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from types import FunctionType
from typing import Any

from pydantic import BaseModel

from simhuman.intercept import frameworks
from simhuman.intercept.analysis.reachability import reach
from simhuman.intercept.analysis.traits import Traits, is_from_a_library, traits_of
from simhuman.protocol.tool import Tool
from simhuman.spec.target import Gate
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

    def traits_by_name(self, name: str) -> Traits | None:
        return self.traits(self.tools[name]) if name in self.tools else None

    def gates_behind(self, tool: Tool, gates: Iterable[str], effects: Mapping[str, FunctionType]) -> list[str]:
        """The gated tools whose body or effect another tool may call."""
        tools, functions = self.traits(tool).callees
        bodies = {name: self.tools[name].bodies if name in self.tools else self.plain_functions(name) for name in gates}
        return [name for name in bodies if name in tools or functions & {effects.get(name), *bodies[name]}]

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
        found = (adapter.node_functions(item) for adapter in frameworks.in_use for item in self.reach.instances)
        return {id(function) for functions in found for function in functions or ()}


class KnownTools:
    """What all of an agent's conversations have shown. `constants` are the literals in its code and in its gates."""

    def __init__(self, gates: Iterable[Gate]) -> None:
        self.names: set[str] = set()
        self.constants = reach([gate.when for gate in gates], whole=False).constants
        self.latest = Inventory()

    def add(self, inventory: Inventory) -> None:
        self.names.update(inventory.tools)
        if inventory is not self.latest:
            self.latest = inventory
            self.constants = self.constants | inventory.reach.constants

    def is_bodiless(self, name: str) -> bool:
        return name in self.latest.tools and self.latest.tools[name].is_bodiless

    def is_from_a_library(self, name: str) -> bool:
        return name in self.latest.tools and is_from_a_library(self.latest.tools[name])

    def delegates_and_more(self, name: str) -> bool:
        """Whether a tool hands work on, and also runs other code of the user's."""
        traits = self.latest.traits_by_name(name)
        return traits is not None and (traits.builds_a_graph or (traits.delegates and traits.does_more))

    def gates_behind(self, name: str, gates: Iterable[str], effects: Mapping[str, FunctionType]) -> list[str]:
        """The gated tools that another tool may run. A library's tool holds all of its siblings, and runs none."""
        traits = self.latest.traits_by_name(name)
        if traits is None or (self.is_from_a_library(name) and not traits.delegates):
            return []
        return self.latest.gates_behind(self.latest.tools[name], gates, effects)

    def delegates(self, name: str) -> bool:
        traits = self.latest.traits_by_name(name)
        return traits is not None and (traits.delegates or traits.builds_a_graph)
