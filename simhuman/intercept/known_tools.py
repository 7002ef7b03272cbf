"""What all of an agent's conversations have shown of its tools, for those who plan the next one."""

from collections.abc import Iterable, Mapping
from types import FunctionType

from simhuman.intercept.analysis.reachability import reach
from simhuman.intercept.analysis.traits import Traits, is_from_a_library
from simhuman.intercept.inventory import Inventory
from simhuman.protocol.model import ToolSpec
from simhuman.spec.target import Gate
from simhuman.transcript import Args


class KnownTools:
    """`constants` are the literals in the agent's own code and in the gates' conditions: its words and limits."""

    def __init__(self, gates: Iterable[Gate]) -> None:
        self.names: set[str] = set()
        self.constants = reach([gate.when for gate in gates], whole=False).constants
        self._latest = Inventory()

    def add(self, inventory: Inventory) -> None:
        self.names.update(inventory.tools)
        if inventory is not self._latest:
            self._latest = inventory
            self.constants = self.constants | inventory.reach.constants

    def coerce(self, name: str, args: Args) -> Args | None:
        """The arguments as that tool's body would get them, or None when it would refuse them."""
        return self._latest.coerce(name, args)

    def spec_of(self, name: str) -> ToolSpec | None:
        tool = self._latest.tools.get(name)
        return None if tool is None else tool.spec

    def is_bodiless(self, name: str) -> bool:
        return name in self._latest.tools and self._latest.tools[name].is_bodiless

    def is_from_a_library(self, name: str) -> bool:
        return name in self._latest.tools and is_from_a_library(self._latest.tools[name])

    def delegates_and_more(self, name: str) -> bool:
        """Whether a tool hands work on, and also runs other code of the user's."""
        traits = self._traits(name)
        return traits is not None and (traits.builds_a_graph or (traits.delegates and traits.does_more))

    def gates_behind(self, name: str, gates: Iterable[str], effects: Mapping[str, FunctionType]) -> list[str]:
        """The gated tools that another tool may run. A library's tool holds all of its siblings, and runs none."""
        if (traits := self._traits(name)) is None or (self.is_from_a_library(name) and not traits.delegates):
            return []
        return self._latest.gates_behind(self._latest.tools[name], gates, effects)

    def delegates(self, name: str) -> bool:
        return (traits := self._traits(name)) is not None and (traits.delegates or traits.builds_a_graph)

    def _traits(self, name: str) -> Traits | None:
        tool = self._latest.tools.get(name)
        return None if tool is None else self._latest.traits(tool)
