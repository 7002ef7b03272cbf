"""The ways from a piece of an agent's code to the suite's gates."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from types import CodeType, FunctionType

from simhuman._util.user_code import is_framework
from simhuman.intercept import frameworks
from simhuman.intercept.analysis.leads import Helper, Leads, leads_of, shared_helpers
from simhuman.intercept.analysis.reachability import Reach, reach
from simhuman.intercept.analysis.traits import Traits, is_from_a_library
from simhuman.intercept.inventory import Inventory
from simhuman.protocol.tool import Tool
from simhuman.spec.target import Gate


class Ways:
    """Reads one built agent. `effects` are the gates' functions."""

    def __init__(self, inventory: Inventory, gates: Mapping[str, Gate], effects: Mapping[str, FunctionType]) -> None:
        self._inventory, self._gates, self._effects = inventory, gates, effects

    def of_tool(self, tool: Tool) -> Leads:
        found = self._inventory.traits(tool).reach
        # A library's tool holds all of its siblings, and runs none. One that is made from a chain runs that chain.
        is_chain = any(is_framework(body.__globals__.get("__name__")) for body in tool.bodies)
        gated = () if is_from_a_library(tool) and not is_chain else self.gates_called(found, but=tool)
        leads = leads_of(found, gated, self.helpers(found, gated, tool.bodies), self._outside_tools)
        return replace(leads, hands_over=True) if tool.is_a_handoff else leads

    def gates_held(self, found: Reach) -> tuple[str, ...]:
        """The gates whose tool, body or effect was reached."""
        names, functions = {tool.name for tool in found.tools}, set(found.functions)
        return tuple(name for name in self._gates if name in names or functions & self._functions_of(name))

    def gates_called(self, found: Reach, but: Tool | None = None) -> tuple[str, ...]:
        """The same, less the tools that are only read, as by one that lists the others."""
        tools = [tool for tool in found.tools if tool != but]
        runs_a_tool = found.own_names & frameworks.words("runs_a_tool") or found.names & frameworks.words(
            "runs_an_agent"
        )
        if runs_a_tool:
            return self.gates_held(replace(found, tools=tools))
        theirs = reach([tool.native for tool in tools], whole=False).functions
        return self.gates_held(Reach(functions=[function for function in found.functions if function not in theirs]))

    def helpers(
        self, found: Reach, but_gates: Collection[str] = (), but: Iterable[FunctionType] = ()
    ) -> dict[CodeType, Helper]:
        """What some code shares with the gated tools that name no effect."""
        gated = self._without_an_effect({*but_gates, *(tool.name for tool in found.tools)})
        shared = (shared_helpers(found, traits, but) for traits in gated)
        return {code: helper for helpers in shared for code, helper in helpers.items()}

    def working_helpers(self) -> dict[CodeType, Helper]:
        """The functions in which the gated tools that name no effect may do their harm, whoever else calls them."""
        shared = (shared_helpers(traits.reach, traits) for traits in self._without_an_effect(()))
        return {code: helper for helpers in shared for code, helper in helpers.items() if helper.does_work}

    def _without_an_effect(self, but: Collection[str]) -> list[Traits]:
        names = (name for name, gate in self._gates.items() if gate.effect is None and name not in but)
        return [self._inventory.traits(self._inventory.tools[name]) for name in names if name in self._inventory.tools]

    def _functions_of(self, name: str) -> set[FunctionType | None]:
        tool = self._inventory.tools.get(name)
        return {self._effects.get(name), *(tool.bodies if tool else self._inventory.plain_functions(name))}

    @cached_property
    def _outside_tools(self) -> Reach:
        """All that may decide whether a gate applies: the nodes, the middleware, and tools with a gate inside."""
        gated = (tool for name, tool in self._inventory.tools.items() if name in self._gates)
        pausing = [body for tool in gated if self._inventory.traits(tool).pauses for body in tool.bodies]
        # A framework may hold a tool's function in other places too.
        bodies = (
            body
            for tool in self._inventory.tools.values()
            if type(tool) is not Tool
            for body in tool.bodies
            if body not in pausing
        )
        return reach(
            [*self._inventory.roots, *self._inventory.reach.graphs, *pausing], whole=True, into_tools=False, but=bodies
        )
