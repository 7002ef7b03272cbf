"""The nodes that hold a gated tool, and whether each has been tried."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from types import FunctionType
from typing import Any

from simhuman._util.imports import shown_path
from simhuman._util.user_code import enclosed_functions, is_own_code, layers_of
from simhuman.engine.agent import Agent
from simhuman.findings import Remark, remark
from simhuman.inspection.walker import ask, nodes_of, reach
from simhuman.record import NodeKey
from simhuman.runtime.patching import original_code
from simhuman.runtime.scope import Visits


@dataclass(frozen=True)
class _Holder:
    """`tools` are the gated ones that it holds. It either `calls` them, or only has to do with them."""

    tools: tuple[str, ...]
    calls: bool = False


class GatedNodes:
    def __init__(self, agent: Agent, visits: Visits) -> None:
        self._agent, self._visits, self._nodes = agent, visits, agent.tools.nodes
        self._held: dict[NodeKey, _Holder] = {}
        self._reach = cache(lambda key: reach([self._nodes[key][0].code], whole=False, into_tools=False))

    def never_ran(self) -> list[NodeKey]:
        return [key for key in list(self._nodes) if key not in self._visits.ran and not key.name.startswith("__")]

    def untried(self) -> list[Remark]:
        """For a search: a doubt about each node that was not tried, or a note if the suite has left it out."""
        return [self._remark_on(key, self._describe(key, tool)) for key, tool in self._missed()]

    def notes(self, where: str) -> dict[str, Remark]:
        """For scenarios and saved cases, which need not go everywhere. Each is under the names of its node and tool."""
        return {
            f"{self.label(key)} {tool}": remark(
                "node-not-tried", where=where, what=self._describe(key, tool), has_run=key in self._visits.ran
            )
            for key, tool in self._missed()
            if not self._saw_in_graph(key, tool)
        }

    def _missed(self) -> list[tuple[NodeKey, str]]:
        """A graph that was never entered is told once, by its tool node."""
        missed: dict[object, tuple[NodeKey, str]] = {}
        for key in sorted(self._nodes.copy(), key=lambda key: self._nodes[key][0].tools is None):
            untried = [tool for tool in self._holder(key).tools if not self._was_tried(key, tool)]
            for tool in (untried or self._run_straight_after(key))[:1]:
                missed.setdefault((key if self._was_entered(key) else key.graph, tool), (key, tool))
        return list(missed.values())

    def _run_straight_after(self, key: NodeKey) -> list[str]:
        """For a node that never ran, the gated tools that a node right after it was seen to run."""
        successors = (
            () if key in self._visits.ran or key.name.startswith("__") else self._nodes[key][0].successors or ()
        )
        runners = [other for name in successors if (other := NodeKey(key.graph, name)) in self._nodes]
        return [
            tool
            for tool in self._agent.target.gates
            if any((other, tool) in self._visits.called and not self._graphs_of(other) for other in runners)
        ]

    def _describe(self, key: NodeKey, tool: str) -> str:
        what = "was never seen to call it" if key in self._visits.ran else "never ran"
        how = "holds" if tool in self._holder(key).tools else "leads straight to"
        return f'Node {self.label(key)} {how} "{tool}", and {what}'

    def _was_entered(self, key: NodeKey) -> bool:
        return any(other.graph == key.graph for other in self._visits.ran)

    def behind(self, nodes: Sequence[NodeKey]) -> str | None:
        """A gated tool that one of these nodes holds, or that a node which may come after one does."""
        ahead = list(nodes)
        for key in ahead:
            if tools := self._holder(key).tools:
                return tools[0]
            node, found = self._nodes[key][0], self._reach(key)
            goes_anywhere = node.successors is None or (not node.successors and "Command" in found.own_names)
            for other, (_, graph) in list(self._nodes.items()):
                is_next = other.graph == key.graph and (goes_anywhere or other.name in (node.successors or ()))
                is_inside = key not in nodes[1:] and any(graph is inner for inner in self._graphs_of(key))
                ahead += [other] if (is_next or is_inside) and other not in ahead else []
        return None

    def label(self, key: NodeKey) -> str:
        """Its path from the agent's own graph, with the tool that leads there and its line, where known."""
        *_, outermost = path = self._path(key)
        text = '"' + "/".join(item.name for item in reversed(path)) + '"'
        tools = self._tools_to(self._nodes[outermost][1])
        code = next((original_code(item) for item in self._own_functions(key)), None)
        line = f" ({shown_path(code.co_filename)}:{code.co_firstlineno})" if code else ""
        return text + (f' behind the tool "{tools[0]}"' if tools else "") + line

    def _holder(self, key: NodeKey) -> _Holder:
        if key not in self._held:
            self._held[key] = self._read(key)
        return self._held[key]

    def _read(self, key: NodeKey) -> _Holder:
        node, gate_finder, gates = self._nodes[key][0], self._agent.gate_finder, self._agent.target.gates
        if node.tools is not None:
            return _Holder(tuple(name for name in gates if name in node.tools), calls=True)
        if node.name in gates and gates[node.name].is_inline:
            return _Holder((node.name,), calls=True)
        if not self._own_functions(key) or node.name.startswith("__"):
            return _Holder(())
        found = self._reach(key)
        if called := gate_finder.gates_called(found):
            return _Holder(called, calls=True)
        sharing = (helper.gate for helper in gate_finder.helpers(found).values() if helper.does_work)
        return _Holder((*gate_finder.gates_held(found), *sharing))

    def _was_tried(self, key: NodeKey, tool: str) -> bool:
        visits = self._visits
        if not self._holder(key).calls or (key, tool) in visits.called:
            return key in visits.ran
        if key in visits.asked_a_model and self._nodes[key][0].tools is None:  # it may only offer the tool to its model
            return self._saw_in_graph(key, tool)
        feeders = (model for model, node in visits.fed if node == key)
        return any((model, tool) in visits.proposed for model in feeders)  # and that call went to another node

    def _saw_in_graph(self, key: NodeKey, tool: str) -> bool:
        seen = self._visits.called | self._visits.proposed
        return any(node.graph == key.graph and name == tool for node, name in seen)

    def _remark_on(self, key: NodeKey, what: str) -> Remark:
        target, outermost = self._agent.target, self._path(key)[-1]
        is_inside = self._was_entered(key) or self._was_entered(outermost)
        tools = [] if is_inside else self._tools_to(self._nodes[outermost][1])
        if not tools:
            return remark("unreached-node", what=what)
        if set(tools) <= target.stubs.keys():
            return remark("path-left-out", "node", what=what, tool=tools[0])
        return remark(
            "unreached-node", "behind-gated" if tools[0] in target.gates else "behind-tool", what=what, tool=tools[0]
        )

    def _path(self, key: NodeKey) -> list[NodeKey]:
        """The node, and then each that its graph runs inside of."""
        path = [key]
        for inner in path:
            graph = self._nodes[inner][1]
            outer = (other for other in list(self._nodes) if other not in path and other.graph != inner.graph)
            path += islice((other for other in outer if any(graph is item for item in self._graphs_of(other))), 1)
        return path

    def _graphs_of(self, key: NodeKey) -> list[Any]:
        code = self._nodes[key][0].code
        return [code] if nodes_of(code) else self._reach(key).graphs if self._own_functions(key) else []

    def _tools_to(self, graph: Any) -> list[str]:
        inventory = self._agent.tools.latest
        if any(graph is root for root in inventory.roots):
            return []
        tools = inventory.reach.tools
        return [tool.name for tool in tools if any(graph is item for item in inventory.traits(tool).reach.graphs)]

    def _own_functions(self, key: NodeKey) -> list[FunctionType]:
        """The user's code that a node runs. A library's node only holds what the user handed to it."""
        node = self._nodes[key][0]
        halves = ask(lambda adapter: adapter.node_functions(node.code)) or ()
        functions = layers_of(*halves) or ([] if node.tools is not None else self._reach(key).functions)
        if node.tools is None and halves:  # a library's decorator may have made the node of the user's function
            functions = [*functions, *(inner for outer in functions for inner in enclosed_functions(outer))]
        return [function for function in functions if is_own_code(function.__globals__.get("__name__"))]
