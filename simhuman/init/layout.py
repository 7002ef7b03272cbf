"""Which of an agent's tools are behind which subagent."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from simhuman.intercept import lifecycle
from simhuman.intercept.analysis.reachability import reach
from simhuman.intercept.declared_gates import declared_in
from simhuman.learn.inputs import InputGuesser
from simhuman.learn.trials import Trials
from simhuman.suite import Suite


@dataclass
class Layout:
    """Where an agent's tools are. `behind` has the tools of the subagents that each tool calls.

    The `declared` gates are in a configuration, so their calls come from a model.
    """

    behind: dict[str, set[str]] = field(default_factory=dict)
    declared: set[str] = field(default_factory=set)
    has_subgraph_nodes: bool = False


def layout_of(agent: str) -> Layout:
    """The agent is built as it is for learning: with stand-ins, and under the guard."""
    trials = Trials(replace(Suite(agent).plan.target, folder=Path()), seed=0, allow=())
    with lifecycle.patched():
        inventory = InputGuesser(trials).begin().scope.tools.inventory
        called = {name: inventory.traits(tool).reach.graphs for name, tool in inventory.tools.items()}
        inside = {name: reach(graphs, whole=True) for name, graphs in called.items() if graphs}
        in_tools = {id(graph) for found in inside.values() for graph in found.graphs}
        return Layout(
            behind={name: {tool.name for tool in found.tools} for name, found in inside.items()},
            declared={name for name, _ in declared_in(inventory)},
            has_subgraph_nodes=len({id(graph) for graph in inventory.reach.graphs} - in_tools) > 1,
        )
