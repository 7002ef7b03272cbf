"""Where a local conversation gets its graph: one compiled graph for all, or a factory's for each."""

import asyncio
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

from langgraph.pregel import Pregel

from simhuman.adapters import factories
from simhuman.adapters.langchain.declared_gates import watch_exemptions
from simhuman.adapters.langchain.tools import find_by_name
from simhuman.adapters.langgraph import loading
from simhuman.adapters.langgraph.loading import Graph
from simhuman.adapters.langgraph.local import LocalSession
from simhuman.adapters.langgraph.start import read_start
from simhuman.adapters.listing import check_built
from simhuman.intercept import tool_calls
from simhuman.intercept.inventory import Inventory
from simhuman.intercept.scope import Scope
from simhuman.protocol.session import Session
from simhuman.spec.target import Target


class GraphSource:
    """Async code runs on `loop`, or on a shared one."""

    is_local = True
    check_start = staticmethod(read_start)

    def __init__(self, target: Target, loop: asyncio.AbstractEventLoop | None) -> None:
        self._target, self._loop = target, loop
        found = loading.resolve(target.agent, target.folder)
        self._agent = found.agent if isinstance(found, loading.Served) else found
        self._server = found.server if isinstance(found, loading.Served) else None
        self._found_by_name: set[str] = set()
        self._searched: set[str] = set()
        self._lacking_keys: set[str] = set()

    @property
    def can_restart(self) -> bool:
        return not isinstance(self._agent, Pregel)

    def close(self) -> None:
        """It holds nothing between conversations."""

    def open(self, scope: Scope, *, is_async: bool, beside: Session | None = None) -> Session:
        if not isinstance(beside, LocalSession):
            return LocalSession(self._build, self._server, self._loop, scope, is_async=is_async)
        # A factory that is given the config builds a graph for one thread.
        is_shared = isinstance(self._agent, Pregel) or not factories.takes_config(self._agent)
        build = partial(_share_graph, beside) if is_shared else self._build
        return LocalSession(build, self._server, self._loop, scope, is_async=is_async, beside=beside)

    def _build(self, scope: Scope, offered: dict[str, Any], cleanup: ExitStack) -> Graph:
        """A graph whose tools are watched. A factory gets what it asks for of `offered`."""
        if isinstance(self._agent, Pregel):
            graph, inventory = self._agent, self._shared_inventory
        else:
            built = factories.build(self._agent, offered, cleanup, self._loop, self._lacking_keys)
            check_built(self._agent, built, "langgraph")
            graph = loading.compiled(built)
            inventory = self._inventory_of(graph)
        tool_calls.watch_agent(scope, inventory)
        if any(gate.when == "declared" for gate in self._target.gates.values()):
            watch_exemptions(inventory)
        if unseen := self._target.gates.keys() - scope.tools.names - scope.tools.effects.keys() - self._searched:
            for tool in find_by_name(unseen):
                tool_calls.watch(tool)
                self._found_by_name.add(tool.name)
            self._searched |= unseen
        scope.tools.found_by_name = self._found_by_name
        return graph

    @cached_property
    def _shared_inventory(self) -> Inventory:
        return self._inventory_of(self._agent)

    def _inventory_of(self, graph: object) -> Inventory:
        return Inventory(graph, self._target.config, context=self._target.context)


def _share_graph(first: LocalSession, scope: Scope, offered: dict[str, Any], cleanup: ExitStack) -> Graph:
    tool_calls.watch_agent(scope, first.scope.tools.inventory)
    scope.tools.found_by_name = first.scope.tools.found_by_name
    return first.built
