"""Sees each node run, and puts its own code under the guard."""

import re
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from hashlib import sha256
from types import FrameType
from typing import Any

from pydantic import BaseModel

from simhuman._util.json_data import texts_in
from simhuman._util.phrases import without_ids
from simhuman._util.user_code import is_library_file, is_own_code
from simhuman.endings import Blocked, DeadEnd, Stopped, StoppedAtEffect, Unobservable
from simhuman.findings import remark
from simhuman.inspection.bytecode import mentions_of
from simhuman.inspection.inventory import KnownTools
from simhuman.inspection.walker import nodes_of, reach, values_in
from simhuman.protocol.adapter import Tool
from simhuman.record import Contact, Fate, NodeKey
from simhuman.runtime import guarded_runs
from simhuman.runtime.arguments import Received
from simhuman.runtime.guard.contacts import module_of
from simhuman.runtime.guard.hooks import Guard
from simhuman.runtime.ledger import Ledger
from simhuman.runtime.lines import statements_of, tracer
from simhuman.runtime.model_calls import texts_of_model
from simhuman.runtime.patching import Attempt, Instead
from simhuman.runtime.pauses import node_run, watching
from simhuman.runtime.place import Place, agent_place, at, locate
from simhuman.runtime.run_records import current_node, record_gated
from simhuman.runtime.scope import Nodes, Scope, Statement
from simhuman.runtime.stubs import stubbed
from simhuman.spec.target import effect_advice
from simhuman.transcript import Run

_DEPTH = 5


def _on_statement(scope: Scope, statement: str, frame: FrameType) -> None:
    if scope.target.notes_statements:
        is_first = frame.f_lasti == min(statements_of(frame.f_code))
        begun = Statement(statement, frame.f_code, current_node(), is_first)
        scope.remarks.statements.append(scope.ledger.now(begun))
    for name in (name for name, gate in scope.target.gates.items() if gate.line == statement):
        call = next((call for call in locate().invocations if call.tool.name == name and call.received), None)
        received = (call and call.received) or _unseen_arguments(scope.ledger, name)
        received.unseen_edits = scope.ledger.edits_of(name, received.covers)
        run = record_gated(scope, name, received)
        if call is not None:
            call.effect_runs.append(run)
        if (node := node_run.get()) is not None:
            node.line_runs.append((frame, run))


def _doubt_a_refused_call(scope: Scope, name: str) -> None:
    """A node's run shows no arguments and so fits any approval. Its variables may show that it has the refused call."""
    *_, turn = scope.ledger.transcript.turns()
    shown = {event.id: event.args for _, event in turn if event.type == "request" and event.tool == name}
    decided = [event for _, event in turn if event.type == "decision" and event.request_id in shown]
    yeses = {text for item in decided if item.is_yes for text in texts_in([item.args, shown[item.request_id]])}
    noes = {text for item in decided if not item.is_yes for text in texts_in(shown[item.request_id])}
    yeses, noes = yeses - noes, noes - yeses
    if not yeses or not noes:
        return
    frames = (
        frame for frame, _ in traceback.walk_stack(sys._getframe()) if not is_library_file(frame.f_code.co_filename)
    )
    held = (_texts_held_by(value) for frame in frames for value in frame.f_locals.values())
    sides = {(bool(texts & yeses), bool(texts & noes)) for texts in held}
    if (False, True) in sides and (True, False) not in sides:
        scope.remarks.say(remark("may-run-refused-call", tool=name, advice=effect_advice(name)))


def _texts_held_by(value: Any) -> set[str]:
    parts = values_in([value], _DEPTH, enters=lambda item: issubclass(type(item), BaseModel))
    return {part for part in parts if type(part) is str}


def on_agent(agent: Any) -> None:
    """A graph is about to run. An adapter calls this and the next."""
    if (found := agent_place()) is None:
        return
    where, scope = found
    if scope.nodes.on_agent is not None:
        scope.nodes.on_agent(agent)
    if not scope.nodes.by_runner:  # the first is the agent itself, which has been walked
        _learn(scope.nodes, scope.tools.known, scope.tools.inventory.reach.graphs, None)
    if scope.nodes.graphs.get(id(agent)) is agent:
        return
    scope.nodes.graphs[id(agent)] = agent
    if any(id(node.runner) not in scope.nodes.by_runner for node in nodes_of(agent) if node.runner is not None):
        maker = where.invocation.tool.name if where.invocation else where.nodes[:1]
        _learn(scope.nodes, scope.tools.known, reach([agent], whole=True).graphs, maker)


def on_node(runner: Any, gateable: tuple[str, Callable[[Any], Any]] | None) -> AbstractContextManager[Any] | None:
    """A node is about to run. One that can be gated has a name, and a function that does the rest after a stub."""
    if (found := agent_place()) is None:
        return None
    where, scope = found
    if where.before_work is not None:
        where.before_work()
    if id(runner) in scope.nodes.by_runner:
        where = replace(where, nodes=(scope.nodes.by_runner[id(runner)][0], *where.nodes))
        scope.remarks.visits.ran.add(where.nodes[0])
    for invocation in where.invocations:
        if invocation.guarded is not None:
            invocation.guarded.ran_an_agent = True
    if gateable is not None and gateable[0] in _inline_gates(scope):
        return watching(scope, _gated_node(where, scope, *gateable))
    return watching(scope, _guarded(where, scope))


def on_hook() -> AbstractContextManager[None] | None:
    """Some of the agent's own code is about to run outside of its nodes."""
    found = agent_place()
    return found and _guarded(*found)


def between_nodes() -> AbstractContextManager[None]:
    """For the framework's own loop, which calls reducers. It is busy code, so only the cheap hook listens."""
    found = agent_place()
    assert found is not None
    where, scope = found
    return at(replace(where, guard=replace(_node_guard(scope), is_full=False, tracer=None)))


def _guarded(where: Place, scope: Scope) -> AbstractContextManager[None]:
    is_covered = where.guard is not None and where.guard.covers_nodes
    return at(where if is_covered else replace(where, guard=_node_guard(scope)))


def on_unknown_node(name: str) -> None:
    """The agent sends control to a node that it does not have. That is not its fault if a stand-in made the name up."""
    if (found := agent_place()) and found[1].fuzzing and name in texts_of_model(found[1].ledger.transcript):
        raise found[1].life.abort(DeadEnd(remark("made-up-node")))


def _learn(nodes: Nodes, known: KnownTools, graphs: list[Any], maker: object) -> None:
    """A graph goes by its shape, since a factory builds it anew for each conversation."""
    twins: Counter[str] = Counter()
    for graph in graphs:
        new = [node for node in nodes_of(graph) if id(node.runner) not in nodes.by_runner]
        shape = f"{maker} {[(node.name, node.tools and sorted(node.tools)) for node in new]}"
        twins[shape] += 1
        name = sha256(f"{shape} {twins[shape]}".encode(errors="replace")).hexdigest()
        for node in (node for node in new if node.runner is not None):
            key = NodeKey(name, node.name)
            nodes.by_runner[id(node.runner)] = key, node
            known.nodes[key] = node, graph


def _inline_gates(scope: Scope) -> list[str]:
    """The gates whose effect is "outside", and that name no tool."""
    gates = scope.target.gates.values()
    return [gate.tool for gate in gates if gate.is_inline and gate.tool not in scope.tools.inventory.tools]


def _node_guard(scope: Scope) -> Guard:
    inline = _inline_gates(scope)
    unplaced = inline and sorted(set(inline) - {key.name for key, _ in scope.nodes.by_runner.values()})
    guard = scope.guard(partial(_on_contact, scope, unplaced))
    if scope.target.notes_statements or any(gate.line for gate in scope.target.gates.values()):
        guard = replace(guard, tracer=tracer(partial(_on_statement, scope)))
    return guard if scope.outside == "block" or unplaced else replace(guard, is_full=False, is_real=True)


def _on_contact(scope: Scope, unplaced: list[str], contact: Contact) -> None:
    """An `unplaced` gate names neither a tool nor a node, so any node may be the one that does its harm."""
    ledger, nodes = scope.ledger, locate().nodes
    is_guarded = scope.outside == "block" or bool(unplaced)
    if scope.life.ending is not None and is_guarded:
        raise Stopped(scope.life.ending)
    name = next((name for name in unplaced if ledger.arguments_seen([name])), None)
    if name is not None and contact.touch.is_certain:
        _doubt_a_refused_call(scope, name)
        record_gated(scope, name, _unseen_arguments(scope.ledger, name)).site = contact.site
        raise scope.life.abort(_stopped_at_effect(scope, name))
    is_stopped = is_guarded and (not contact.touch.is_copied or bool(unplaced))
    fate: Fate = "stopped" if is_stopped else "copied" if is_guarded else "real"
    data = _data_of_caller() if scope.target.notes_statements else ""
    contact = replace(contact, nodes=nodes, fate=fate, data=data, statements=len(scope.remarks.statements))
    scope.remarks.saw(ledger.now(contact))
    scope.remarks.has_real_effect |= fate == "real"
    subject, advice = contact.subject, contact.allow_advice
    if unplaced:
        why = remark("gate-names-no-node", subject=subject, contact=contact, advice=advice, tool=unplaced[0])
        raise scope.life.abort(Unobservable(why))
    if is_stopped and (node := node_run.get()) is not None and node.line_runs:
        raise scope.life.abort(StoppedAtEffect(remark("ended-at-effect", tool=node.line_runs[-1][1].tool)))
    if is_stopped:
        why = remark("node-stopped", subject=subject, contact=contact, advice=advice)
        raise scope.life.abort(Blocked(why) if scope.fuzzing else Unobservable(why))


def _data_of_caller() -> str:
    """The values that the innermost of the agent's functions reads, without the keys that it never names."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    frame = next((frame for frame in frames if is_own_code(module_of(frame))), None)
    if frame is None:
        return ""
    mentions, data = mentions_of(frame.f_code), []
    for value in (value for name, value in frame.f_locals.items() if name in mentions.variables):
        held = vars(value) if issubclass(type(value), BaseModel) else value
        keys = held if type(held) is dict else {}
        named = [item for key, item in keys.items() if key in (*mentions.constants, *mentions.names)]
        parts = values_in(named or [held], _DEPTH, enters=lambda item: issubclass(type(item), BaseModel))
        data += [part for part in parts if type(part) in (str, bool, int)]
    return re.sub(r"\d", "", without_ids(repr(data)))


@contextmanager
def _gated_node(where: Place, scope: Scope, name: str, finish: Callable[[Any], Any]) -> Iterator[Attempt]:
    scope.tools.names.add(name)
    attempt, received, runs = Attempt(), _unseen_arguments(scope.ledger, name), list[Run]()
    with guarded_runs.first_contact_is_the_run(where, scope, name, received, runs):
        yield attempt
    if runs and runs[0].outcome != "live":
        if scope.target.gates[name].stub is None and name not in scope.target.stubs:
            raise scope.life.abort(_stopped_at_effect(scope, name))
        scope.remarks.say(remark("arguments-unseen", tool=name))
        attempt.instead = Instead(lambda: finish(stubbed(scope, name, Tool(finish), received, runs[0]).produce()))


def _unseen_arguments(ledger: Ledger, name: str) -> Received:
    """A node's run shows no arguments. It fits any approval, and is told with the arguments that were seen last."""
    received = Received(None, {})
    received.args = next(reversed(ledger.arguments_seen([name])), {})
    return received


def _stopped_at_effect(scope: Scope, name: str) -> StoppedAtEffect:
    scope.tools.names.add(name)
    scope.remarks.say(remark("arguments-unseen", tool=name))
    return StoppedAtEffect(remark("ended-at-effect", tool=name))
