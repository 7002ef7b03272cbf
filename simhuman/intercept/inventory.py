"""An agent's tools, and what is known of each."""

import re
from collections.abc import Iterable
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any

from pydantic import BaseModel

from simhuman._util.functions import closure_of
from simhuman._util.user_code import is_own_code
from simhuman.intercept import frameworks
from simhuman.intercept.analysis.leads import Helper, Leads
from simhuman.intercept.analysis.reachability import attributes_of, reach
from simhuman.intercept.analysis.traits import Traits, is_from_a_library, traits_of
from simhuman.intercept.patching import original_code
from simhuman.intercept.visits import NodeKey
from simhuman.protocol.adapter import Node
from simhuman.protocol.tool import Tool
from simhuman.spec.target import Gate
from simhuman.transcript import Args

_LIMIT_NAME = re.compile(r"limit|keep|trigger|max_(?!retries|attempts|interval|delay|concurrency)")


class Inventory:
    """The tools of one built agent: those found by a walk, and those met while it runs."""

    def __init__(self, *roots: Any, context: Any = None) -> None:
        self.reach, self._context = reach([*roots, context], whole=True), context
        self.tools: dict[str, Tool] = {tool.name: tool for tool in self.reach.tools}
        self.roots = [*roots, context]
        self._traits: dict[Tool, Traits] = {}

    def traits(self, tool: Tool) -> Traits:
        if tool not in self._traits:
            self._traits[tool] = traits_of(tool, self._context)
        return self._traits[tool]

    def plain_functions(self, name: str) -> list[FunctionType]:
        """The functions that a node may call by hand for a tool of this name, the nearest first."""
        return [item for item in self.reach.functions if item.__name__ == name and id(item) not in self._node_functions]

    def coerce(self, name: str, args: Args) -> Args | None:
        """The arguments as that tool's body would get them, or None when it would refuse them."""
        return self.tools[name].coerce(args) if name in self.tools else args

    def is_schema_only(self, name: str) -> bool:
        """Whether a tool of this name is just a pydantic class, which has no body to run."""
        return any(kind.__name__ == name and issubclass(kind, BaseModel) for kind in self.reach.classes)

    def own_code(self) -> list[tuple[CodeType, dict[str, Any]]]:
        """The agent's own functions, each with the values of the names that it uses."""
        own = (item for item in self.reach.functions if is_own_code(item.__globals__.get("__name__")))
        return [(original_code(function), function.__globals__ | closure_of(function)) for function in own]

    @property
    def limits(self) -> list[int]:
        """The counts that its objects are set to, as a call limiter's or a summarizer's are."""
        settings = (item for held in self.reach.instances for item in attributes_of(held).items())
        named = (value for name, value in settings if _LIMIT_NAME.search(name))
        parts = (part for value in named for part in (value if type(value) is tuple else [value]))
        return sorted({part for part in parts if type(part) is int and part > 0})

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
        self.most_other_noes = 0
        """How many further ways to say no a gate has shown."""
        self.unwatchable: dict[str, str] = {}
        """Tools that the agent has, but whose runs cannot be seen, each with the reason."""
        self.hosted: set[str] = set()
        """Tools that the provider runs."""
        self.conditional: set[str] = set()
        """Tools whose gate was seen to look at the call first."""
        self.model_layer = ""
        self.leads: dict[object, Leads] = {}
        self.helpers: dict[object, dict[CodeType, Helper]] = {}
        self.nodes: dict[NodeKey, tuple[Node, Any]] = {}
        """Each node that was found, with its graph."""

    def add(self, inventory: Inventory) -> None:
        self.names.update(inventory.tools)
        if inventory is not self.latest:
            self.latest = inventory
            self.constants = self.constants | inventory.reach.constants

    def is_bodiless(self, name: str) -> bool:
        return name in self.latest.tools and self.latest.tools[name].is_bodiless

    def is_from_a_library(self, name: str) -> bool:
        return name in self.latest.tools and is_from_a_library(self.latest.tools[name])
