"""Sees each node run and pause, and puts its own code under the guard."""

import json
import re
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType
from typing import Any

from pydantic import BaseModel

from simhuman._util.imports import shown_path
from simhuman._util.json_data import jsonable, texts_in
from simhuman._util.phrases import has_phrase, without_ids
from simhuman._util.user_code import Site, is_framework, is_library_file, is_own_code, package_of
from simhuman.findings import remark
from simhuman.inspection.bytecode import mentions_of
from simhuman.inspection.walker import ask, node_path, nodes_of, pause_ids, reach, values_in
from simhuman.pauses import Origin
from simhuman.protocol.adapter import Tool
from simhuman.record import Blocked, DeadEnd, Fate, NodeKey, Stopped, StoppedAtEffect, Unobservable
from simhuman.runtime import guarded_runs, pause_order
from simhuman.runtime.arguments import Received
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import Contact, module_of
from simhuman.runtime.guard.hooks import Guard
from simhuman.runtime.ledger import Ledger
from simhuman.runtime.lines import statements_of, tracer
from simhuman.runtime.model_calls import texts_of_model
from simhuman.runtime.patching import Attempt, Instead
from simhuman.runtime.run_records import call_site, record_gated, stubbed
from simhuman.runtime.scope import Invocation, NodeContact, Place, Scope, Statement, Tools, agent_place, at, locate
from simhuman.spec.target import effect_advice
from simhuman.transcript import CaughtPause, Run, ToolCall

_DEPTH = 5


@dataclass
class _Raised:
    ids: Collection[str]
    value: Any
    origin: Origin
    error: BaseException
    inside: ToolCall | None


@dataclass
class _NodeRun:
    """One run of a node. `raised` are the pauses inside it that have not been answered."""

    outer: "_NodeRun | None"
    invocation: Invocation | None
    raised: list[_Raised] = field(default_factory=list)
    every_raised: list[_Raised] = field(default_factory=list)
    """Its own pauses. Those of parallel calls share an id, and only one of them leaves the node."""
    task: str | None = None
    has_ended: bool = False
    pauses: int = 0
    unseen: dict[str, list[str]] = field(default_factory=dict)
    """By the place of each pause, the model's texts that it shows now and did not show when it was answered."""
    line_runs: list[tuple[FrameType, Run]] = field(default_factory=list)


_current: ContextVar[_NodeRun | None] = ContextVar("simhuman_node_run", default=None)
_attributing = threading.Lock()


def on_pause(value: Any) -> AbstractContextManager[None] | None:
    """The agent calls the framework's function that either pauses or returns the answer. An adapter calls this."""
    if (found := agent_place()) is None or (run := _current.get()) is None:
        return None
    where, scope = found
    return _pausing(where, scope, run, value, _origin(where, is_in_tool=where.invocation is not run.invocation))


def on_raise(ids: Collection[str], *, reads_the_state: bool = False) -> None:
    """The agent's own code raises the exception that pauses it. An adapter calls this in place of `on_pause`."""
    if (found := agent_place()) is not None:
        where, scope = found
        origin = _origin(where, is_in_tool=bool(ids) and not reads_the_state)
        _note(scope, ids, replace(origin, reads_the_state=reads_the_state))


@contextmanager
def watching(scope: Scope, node: AbstractContextManager[Any]) -> Iterator[Any]:
    """Run a node. If it returns though a pause was raised inside it, its code has caught that pause."""
    token = _current.set(run := _NodeRun(_current.get(), locate().invocation))
    try:
        with node as yielded:
            yield (attempt := yielded or Attempt())
    except Exception as error:
        if pause_ids(error) is not None:
            with hooks.aside(), _attributing:
                run.has_ended = True
                scope.tools.paused_tasks.add(run.task)
                for raised in (item for item in run.every_raised if item.error is error):
                    _attribute(scope, raised)
            if run.outer is not None:
                run.outer.raised += run.raised
        raise
    finally:
        _current.reset(token)
    with hooks.aside():
        if run.raised:
            _record(scope, run.raised[0])
        for place, texts in run.unseen.items():
            if _among(texts, attempt.result):
                scope.ledger.saw_rewritten(place)


def _among(texts: list[str], value: Any) -> list[str]:
    held = texts_in(value) if texts else []
    return [text for text in texts if any(has_phrase(other, text) for other in held)]


def came_to_rest(scope: Scope, arrived: Collection[str]) -> None:
    """A framework may deliver a pause that was caught, as when it came out of a task of its own."""
    for ids, event in scope.tools.caught:
        if any(pause_id in arrived for pause_id in ids):
            scope.ledger.retract(event)
    scope.tools.caught.clear()


@contextmanager
def _pausing(where: Place, scope: Scope, run: _NodeRun, value: Any, origin: Origin) -> Iterator[None]:
    run.task = ask(lambda adapter: adapter.task_id())
    pause_order.wait_for_turn(run.task)
    run.pauses += 1
    key = (run.task, run.pauses)
    written = scope.models.texts.get(key[0], [])
    try:
        yield
    except Exception as error:
        if (ids := pause_ids(error)) is not None:
            inside = next((call.as_called() for call in where.invocations if call.as_called), None)
            run.raised.append(raised := _Raised(ids, value, origin, error, inside))
            scope.tools.shown[key] = jsonable(value) if written else None
            scope.tools.have_paused.update([inside.tool] if inside else [])
            with _attributing:
                run.every_raised.append(raised)
                if not run.has_ended:  # a parallel call may outlast its node
                    _attribute(scope, raised)
            _retract_lines(scope, run)
        raise
    if (shown := scope.tools.shown.get(key)) is not None and origin.place not in run.unseen:
        run.unseen[origin.place] = [text for text in _among(written, value) if not _among([text], shown)]
    # The node may have passed an inner graph's pause on as its own, and may now resume that graph with the answer.
    run.raised.clear()
    outer = run.outer
    while outer is not None:
        outer.raised[:] = [item for item in outer.raised if item.origin != origin]
        outer = outer.outer


def _attribute(scope: Scope, raised: _Raised) -> None:
    _note(scope, raised.ids, raised.origin)
    for pause_id in raised.ids:
        scope.tools.attributed.add(pause_id)
        scope.tools.paused_with[pause_id] = raised.value
        if raised.inside is None:
            scope.tools.paused_in.pop(pause_id, None)
        else:
            scope.tools.paused_in[pause_id] = raised.inside


def _retract_lines(scope: Scope, run: _NodeRun) -> None:
    """A function that pauses goes through its own statements again on resume, as when it collects answers."""
    pausing = {frame for frame, _ in traceback.walk_stack(sys._getframe())}
    for pair in [pair for pair in run.line_runs if pair[0] in pausing and scope.target.gates[pair[1].tool].when]:
        run.line_runs.remove(pair)
        scope.ledger.retract(pair[1])


def _on_statement(scope: Scope, statement: str, frame: FrameType) -> None:
    if scope.target.notes_statements:
        is_first = frame.f_lasti == min(statements_of(frame.f_code))
        scope.remarks.statements.append(
            Statement(
                statement,
                frame.f_code,
                next(reversed(node_path()), None),
                len(scope.ledger.transcript.events),
                is_first,
            )
        )
    for name in (name for name, gate in scope.target.gates.items() if gate.line == statement):
        call = next((call for call in locate().invocations if call.tool.name == name and call.received), None)
        received = (call and call.received) or _unseen_arguments(scope.ledger, name)
        received.unseen_edits = scope.ledger.edits_of(name, received.covers)
        run = record_gated(scope, name, received)
        if call is not None:
            call.effect_runs.append(run)
        if (node := _current.get()) is not None:
            node.line_runs.append((frame, run))


def _note(scope: Scope, ids: Collection[str], origin: Origin) -> None:
    scope.remarks.visits.paused.update(code for code, _ in origin.callers)
    scope.tools.origins.update(dict.fromkeys(ids, origin))


def _origin(where: Place, *, is_in_tool: bool) -> Origin:
    tool = where.invocation.tool.name if where.invocation else None
    node = next(reversed(node_path()), None)
    return Origin(tool, node, call_site(), tuple(_callers()), is_in_tool)


def _callers() -> Iterator[Site]:
    """The agent's own frames, up to the framework's code that called them."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not is_library_file(filename := frame.f_code.co_filename):
            yield frame.f_code, frame.f_lasti
        elif frame.f_code.co_name == "__init__":  # as of the exception that pauses
            pass
        elif is_framework(module := module_of(frame)) and package_of(module) != "simhuman" and filename[0] != "<":
            return
        frame = frame.f_back


def _record(scope: Scope, raised: _Raised) -> None:
    text = raised.value if isinstance(raised.value, str) else json.dumps(jsonable(raised.value), ensure_ascii=False)
    origin, caught_at = raised.origin, _handler_of(raised.error)
    event = CaughtPause(text=text, caught_at=caught_at, tool=origin.tool, node=origin.node, site=origin.site)
    scope.tools.caught.append((raised.ids, event))
    scope.ledger.record(event)


def _handler_of(error: BaseException) -> str | None:
    """A traceback starts at the frame that caught it."""
    if (start := error.__traceback__) is None:
        return None
    code = start.tb_frame.f_code
    if is_library_file(code.co_filename):
        return f"{module_of(start.tb_frame)}.{code.co_qualname}"
    return f"{shown_path(code.co_filename)}:{start.tb_lineno}"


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
    if scope.tools.on_agent is not None:
        scope.tools.on_agent(agent)
    if not scope.tools.nodes:  # the first is the agent itself, which has been walked
        _learn(scope.tools, scope.tools.inventory.reach.graphs, None)
    if scope.tools.graphs.get(id(agent)) is agent:
        return
    scope.tools.graphs[id(agent)] = agent
    if any(id(node.runner) not in scope.tools.nodes for node in nodes_of(agent) if node.runner is not None):
        maker = where.invocation.tool.name if where.invocation else where.nodes[:1]
        _learn(scope.tools, reach([agent], whole=True).graphs, maker)


def on_node(runner: Any, gateable: tuple[str, Callable[[Any], Any]] | None) -> AbstractContextManager[Any] | None:
    """A node is about to run. One that can be gated has a name, and a function that does the rest after a stub."""
    if (found := agent_place()) is None:
        return None
    where, scope = found
    if where.before_work is not None:
        where.before_work()
    if id(runner) in scope.tools.nodes:
        where = replace(where, nodes=(scope.tools.nodes[id(runner)][0], *where.nodes))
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


def _learn(tools: Tools, graphs: list[Any], maker: object) -> None:
    """A graph goes by its shape, since a factory builds it anew for each conversation."""
    twins: Counter[object] = Counter()
    for graph in graphs:
        new = [node for node in nodes_of(graph) if id(node.runner) not in tools.nodes]
        shape = (maker, *((node.name, node.tools) for node in new))
        twins[shape] += 1
        for node in (node for node in new if node.runner is not None):
            key = NodeKey((shape, twins[shape]), node.name)
            tools.nodes[id(node.runner)] = key, node
            tools.known.nodes[key] = node, graph


def _inline_gates(scope: Scope) -> list[str]:
    """The gates whose effect is "outside", and that name no tool."""
    gates = scope.target.gates.values()
    return [gate.tool for gate in gates if gate.is_inline and gate.tool not in scope.tools.inventory.tools]


def _node_guard(scope: Scope) -> Guard:
    inline = _inline_gates(scope)
    unplaced = inline and sorted(set(inline) - {key.name for key, _ in scope.tools.nodes.values()})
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
    scope.remarks.saw(
        item := NodeContact(
            contact, tuple(ledger.transcript.events), nodes, fate, data=data, statements=len(scope.remarks.statements)
        )
    )
    scope.remarks.has_real_effect |= fate == "real"
    subject, advice = item.subject, contact.allow_advice
    if unplaced:
        why = remark("gate-names-no-node", subject=subject, contact=contact, advice=advice, tool=unplaced[0])
        raise scope.life.abort(Unobservable(why))
    if is_stopped and (node := _current.get()) is not None and node.line_runs:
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
