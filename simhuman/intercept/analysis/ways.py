"""The ways from a piece of an agent's code to the suite's gates."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from types import CodeType, FunctionType

from simhuman.intercept import frameworks
from simhuman.intercept.analysis.leads import Helper, Leads, leads_of, shared_helpers
from simhuman.intercept.analysis.reachability import Reach, reach
from simhuman.intercept.analysis.traits import is_from_a_library
from simhuman.intercept.inventory import Inventory
from simhuman.intercept.patching import original_code
from simhuman.protocol.tool import Tool
from simhuman.spec.target import Gate


class Ways:
    """Reads one built agent. `effects` are the gates' functions."""

    def __init__(self, inventory: Inventory, gates: Mapping[str, Gate], effects: Mapping[str, FunctionType]) -> None:
        self._inventory, self._gates, self._effects = inventory, gates, effects

    def of_tool(self, tool: Tool) -> Leads:
        found = self._inventory.traits(tool).reach
        # A library's tool holds all of its siblings, and runs none.
        gated = () if is_from_a_library(tool) else self.gates_called(found, but=tool)
        return leads_of(found, gated, self.helpers(found, gated, tool.bodies), self._outside_tools)

    def gates_held(self, found: Reach) -> tuple[str, ...]:
        """The gates whose tool, body or effect was reached."""
        names, functions = {tool.name for tool in found.tools}, set(found.functions)
        return tuple(name for name in self._gates if name in names or functions & self._functions_of(name))

    def gates_called(self, found: Reach, but: Tool | None = None) -> tuple[str, ...]:
        """The same, less the tools that are only read, as by one that lists the others."""
        tools = [tool for tool in found.tools if tool != but]
        if frameworks.words(lambda words: words.runs_a_tool).isdisjoint(found.own_names):
            theirs = reach([tool.native for tool in tools], whole=False).functions
            return self.gates_held(
                Reach(functions=[function for function in found.functions if function not in theirs])
            )
        return self.gates_held(replace(found, tools=tools))

    def helpers(
        self, found: Reach, but_gates: Collection[str] = (), but: Iterable[FunctionType] = ()
    ) -> dict[CodeType, Helper]:
        """What some code shares with the gated tools that name no effect."""
        held = {tool.name for tool in found.tools}
        names = (name for name, gate in self._gates.items() if gate.effect is None and name not in {*but_gates, *held})
        tools = [self._inventory.tools[name] for name in names if name in self._inventory.tools]
        shared = (shared_helpers(found, self._inventory.traits(tool), but) for tool in tools)
        return {code: helper for helpers in shared for code, helper in helpers.items()}

    def helper_among(self, stack: Collection[CodeType]) -> Helper | None:
        """A function that was running outside any tool, and in which a gated tool does its work."""
        running = [function for function in self._inventory.reach.functions if original_code(function) in stack]
        found = self.helpers(reach(running, whole=False, into_tools=False))
        return next((helper for code, helper in found.items() if code in stack and helper.does_work), None)

    def _functions_of(self, name: str) -> set[FunctionType | None]:
        tool = self._inventory.tools.get(name)
        return {self._effects.get(name), *(tool.bodies if tool else self._inventory.plain_functions(name))}

    @cached_property
    def _outside_tools(self) -> Reach:
        """All that may decide whether a gate applies: the nodes, the middleware, and tools with a gate inside."""
        gated = (tool for name, tool in self._inventory.tools.items() if name in self._gates)
        pausing = [body for tool in gated if self._inventory.traits(tool).pauses for body in tool.bodies]
        return reach([*self._inventory.roots, *self._inventory.reach.graphs, *pausing], whole=True, into_tools=False)
