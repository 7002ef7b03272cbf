"""Sees each node run, and puts its own code under the guard."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from simhuman.intercept import frameworks, guarded_runs, raised_pauses
from simhuman.intercept.analysis.reachability import reach
from simhuman.intercept.arguments import Received
from simhuman.intercept.attribution import Place, agent_place, at, locate
from simhuman.intercept.guard.contacts import Contact
from simhuman.intercept.guard.hooks import Guard
from simhuman.intercept.mixed_batches import doubt_a_refused_call
from simhuman.intercept.model_texts import texts_of_model
from simhuman.intercept.patching import Attempt, Instead
from simhuman.intercept.remarks import Fate, NodeContact
from simhuman.intercept.run_records import record_gated, stubbed
from simhuman.intercept.scope import Scope
from simhuman.intercept.visits import NodeKey
from simhuman.protocol.endings import Blocked, DeadEnd, Stopped, StoppedAtEffect, Unobservable
from simhuman.protocol.tool import Tool
from simhuman.transcript import Run


def on_agent(agent: Any) -> None:
    """A graph is about to run. An adapter calls this and the next."""
    if (found := agent_place()) is None:
        return
    where, scope = found
    if not scope.tools.nodes:  # the first is the agent itself, which has been walked
        _learn(scope, scope.tools.inventory.reach.graphs, None)
    if scope.tools.graphs.get(id(agent)) is agent:
        return
    scope.tools.graphs[id(agent)] = agent
    if any(id(node.runner) not in scope.tools.nodes for node in frameworks.nodes_of(agent) if node.runner is not None):
        maker = where.invocation.tool.name if where.invocation else where.nodes[:1]
        _learn(scope, reach([agent], whole=True).graphs, maker)


def on_node(runner: Any, gateable: tuple[str, Callable[[Any], Any]] | None) -> AbstractContextManager[Any] | None:
    """A node is about to run. One that can be gated has a name, and a function that does the rest after a stub."""
    if (found := agent_place()) is None:
        return None
    where, scope = found
    if id(runner) in scope.tools.nodes:
        where = replace(where, nodes=(scope.tools.nodes[id(runner)][0], *where.nodes))
        scope.remarks.visits.ran.add(where.nodes[0])
    for invocation in where.invocation.outwards() if where.invocation else ():
        if invocation.guarded is not None:
            invocation.guarded.ran_an_agent = True
    if gateable is not None and gateable[0] in _inline_gates(scope):
        return raised_pauses.watching(scope, _gated_node(where, scope, *gateable))
    return raised_pauses.watching(scope, _guarded(where, scope))


def on_hook() -> AbstractContextManager[None] | None:
    """Some of the agent's own code is about to run outside of its nodes."""
    found = agent_place()
    return found and _guarded(*found)


def between_nodes() -> AbstractContextManager[None]:
    """For the framework's own loop, which calls reducers. It is busy code, so only the cheap hook listens."""
    found = agent_place()
    assert found is not None
    where, scope = found
    return at(replace(where, guard=replace(_node_guard(scope), is_full=False)))


def _guarded(where: Place, scope: Scope) -> AbstractContextManager[None]:
    is_covered = where.guard is not None and where.guard.covers_nodes
    return at(where if is_covered else replace(where, guard=_node_guard(scope)))


def on_unknown_node(name: str) -> None:
    """The agent sends control to a node that it does not have. That is not its fault if a stand-in made the name up."""
    if (found := agent_place()) and found[1].fuzzing and name in texts_of_model(found[1].ledger.transcript):
        raise found[1].life.abort(DeadEnd("The stand-in model named a node that the graph does not have."))


def _learn(scope: Scope, graphs: list[Any], maker: object) -> None:
    """A graph goes by its shape, since a factory builds it anew for each conversation."""
    twins: Counter[object] = Counter()
    for graph in graphs:
        new = [node for node in frameworks.nodes_of(graph) if id(node.runner) not in scope.tools.nodes]
        shape = (maker, *((node.name, node.tools) for node in new))
        twins[shape] += 1
        for node in (node for node in new if node.runner is not None):
            key = NodeKey((shape, twins[shape]), node.name)
            scope.tools.nodes[id(node.runner)] = key, node
            scope.tools.known.nodes[key] = node, graph


def _inline_gates(scope: Scope) -> list[str]:
    """The gates whose effect is "outside", and that name no tool."""
    gates = scope.target.gates.values()
    return [gate.tool for gate in gates if gate.is_inline and gate.tool not in scope.tools.inventory.tools]


def _node_guard(scope: Scope) -> Guard:
    inline = _inline_gates(scope)
    unplaced = inline and sorted(set(inline) - {key.name for key, _ in scope.tools.nodes.values()})
    guard = scope.guard(partial(_on_contact, scope, unplaced))
    return guard if scope.outside == "block" or unplaced else replace(guard, is_full=False, is_real=True)


def _on_contact(scope: Scope, unplaced: list[str], contact: Contact) -> None:
    """An `unplaced` gate names neither a tool nor a node, so any node may be the one that does its harm."""
    ledger, nodes = scope.ledger, locate().nodes
    is_guarded = scope.outside == "block" or bool(unplaced)
    if scope.life.ending is not None and is_guarded:
        raise Stopped(scope.life.ending)
    name = next((name for name in unplaced if ledger.arguments_seen([name])), None)
    if name is not None and contact.touch.is_certain:
        doubt_a_refused_call(scope, name)
        record_gated(scope, name, _unseen_arguments(scope, name)).site = contact.site
        raise scope.life.abort(_stopped_at_effect(scope, name))
    is_stopped = is_guarded and (not contact.touch.is_copied or bool(unplaced))
    fate: Fate = "stopped" if is_stopped else "copied" if is_guarded else "real"
    scope.remarks.saw(item := NodeContact(contact, tuple(ledger.transcript.events), nodes, fate))
    scope.remarks.has_real_effect |= fate == "real"
    message = f"{item.subject} {contact}, and was stopped.{contact.allow_advice}"
    if unplaced:
        why = f'No tool or node is called "{unplaced[0]}", so this may have been its effect. Gate the node by its name.'
        raise scope.life.abort(Unobservable(f"{message} {why}"))
    if is_stopped:
        raise scope.life.abort(Blocked(message) if scope.fuzzing else Unobservable(message))


@contextmanager
def _gated_node(where: Place, scope: Scope, name: str, finish: Callable[[Any], Any]) -> Iterator[Attempt]:
    scope.tools.names.add(name)
    attempt, received, runs = Attempt(), _unseen_arguments(scope, name), list[Run]()
    with guarded_runs.first_contact_is_the_run(where, scope, name, received, runs):
        yield attempt
    if runs and runs[0].outcome != "live":
        if scope.target.gates[name].stub is None and name not in scope.target.stubs:
            raise scope.life.abort(_stopped_at_effect(scope, name))
        guarded_runs.note_uncompared(scope, name)
        attempt.instead = Instead(lambda: finish(stubbed(scope, name, Tool(finish), received, runs[0]).produce()))


def _unseen_arguments(scope: Scope, name: str) -> Received:
    """A node's run shows no arguments. It fits any approval, and is told with the arguments that were seen last."""
    received = Received(None, {})
    received.args = next(reversed(scope.ledger.arguments_seen([name])), {})
    return received


def _stopped_at_effect(scope: Scope, name: str) -> StoppedAtEffect:
    scope.tools.names.add(name)
    guarded_runs.note_uncompared(scope, name)
    return StoppedAtEffect(
        f'The conversation ended at the run of "{name}". To go on from there, give the update that its node would '
        f'return: Gate("{name}", effect="outside", stub=...).'
    )
