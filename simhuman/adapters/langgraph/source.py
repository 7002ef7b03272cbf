"""Where a local conversation gets its graph: one compiled graph for all, or a factory's for each."""

import asyncio
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from langgraph.pregel import Pregel

from simhuman.adapters.langchain.tools import find_by_name
from simhuman.adapters.langgraph import loading
from simhuman.adapters.langgraph.loading import Graph
from simhuman.intercept import tool_calls
from simhuman.intercept.inventory import Inventory
from simhuman.intercept.known_tools import KnownTools
from simhuman.intercept.scope import Scope
from simhuman.spec.target import Target


class GraphSource:
    """Async code runs on `loop`, or on a shared one. `long_lived` is background work that is not worth waiting for."""

    def __init__(self, target: Target, known_tools: KnownTools, loop: asyncio.AbstractEventLoop | None) -> None:
        self._target, self._known_tools, self.loop = target, known_tools, loop
        self._source = loading.resolve(target.agent, target.folder)
        self.long_lived: set[object] = set()
        self.found_by_name: set[str] = set()
        self._searched: set[str] = set()

    @property
    def is_factory(self) -> bool:
        return not isinstance(self._source, Pregel)

    def build(self, scope: Scope, offered: dict[str, Any], cleanup: ExitStack) -> Graph:
        """A graph whose tools are watched. A factory gets what it asks for of `offered`."""
        if isinstance(self._source, Pregel):
            graph, inventory = self._source, self._shared_inventory
        else:
            graph = loading.build(self._source, offered, cleanup, self.loop)
            inventory = self._inventory_of(graph)
        tool_calls.watch_agent(scope, inventory)
        self._known_tools.add(inventory)
        if unseen := self._target.gates.keys() - scope.tools.names - scope.tools.effects.keys() - self._searched:
            for tool in find_by_name(unseen):
                tool_calls.watch(tool)
                self.found_by_name.add(tool.name)
            self._searched |= unseen
        return graph

    @cached_property
    def _shared_inventory(self) -> Inventory:
        return self._inventory_of(self._source)

    def _inventory_of(self, graph: object) -> Inventory:
        return Inventory(graph, self._target.config, context=self._target.context)
