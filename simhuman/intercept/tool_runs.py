"""Records a call that reached a tool's body or an effect, and carries out what `run_or_stub` says of it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from types import FrameType, FunctionType
from typing import Any

from simhuman._util.imports import shown_path
from simhuman._util.user_code import is_library_file
from simhuman.errors import HarnessError, closest
from simhuman.intercept import frameworks, stubs
from simhuman.intercept.analysis.traits import Traits
from simhuman.intercept.arguments import Received
from simhuman.intercept.attribution import Invocation, Place, at, live_conversations, place, rerun_alone
from simhuman.intercept.patching import Instead
from simhuman.intercept.run_or_stub import Consent, Kind, Mode, run_or_stub
from simhuman.intercept.scope import Scope
from simhuman.protocol.endings import HarnessFault
from simhuman.protocol.tool import Tool
from simhuman.spec.target import effect_advice
from simhuman.transcript import Run, format_call

Action = Instead | AbstractContextManager[Any]


def unknown_gates(scope: Scope) -> list[str]:
    """The gated names that match no tool so far, and have no effect to watch."""
    return [name for name in scope.target.gates if name not in scope.tools.names and name not in scope.tools.effects]


def delegates(scope: Scope, tool: Tool) -> bool:
    """Whether an unlisted tool is taken to hand work to another graph."""
    name, target = tool.name, scope.target
    if name in target.gates or name in target.stubs or _misspelling(scope, name, unknown_gates(scope)):
        return False
    traits = scope.tools.inventory.traits(tool)
    if traits.delegates and not traits.does_more:
        return True
    # Its own code may do harm, which is worth the risk only on the way to a gated tool.
    may_delegate = traits.delegates or traits.builds_a_graph
    return may_delegate and bool(scope.tools.inventory.gates_behind(tool, target.gates, scope.tools.effects))


def enter_tool(where: Place, scope: Scope, received: Received, function: Tool | None = None) -> Action:
    """Judge a call of the tool of `where.invocation`, or of one of its functions."""
    invocation = where.invocation
    assert invocation is not None
    invocation.judged = True
    tool, name = invocation.tool, invocation.tool.name
    if scope.life.status != "live":
        if (successor := _successor(scope, [name], received)) is None:
            return at(where) if name in scope.target.safe else _late_call(scope, name, tool, received)
        where, scope = replace(where, scope=successor), successor
    scope.life.show()
    # The function under a pausing decorator is a body in its own right, with no gate inside it.
    body = function if function is not None and not scope.tools.inventory.traits(function).pauses else tool
    if name not in scope.target.gates:
        return _enter_ungated(where, scope, received, scope.tools.inventory.traits(body))
    if _is_within_live_run(invocation, name):
        return at(where)  # a live run that goes on in an inner tool of the same name
    return _enter_gated(where, scope, received, scope.tools.inventory.traits(body))


def enter_effect(where: Place, scope: Scope, gates: list[str], effect: Tool, received: Received) -> Action:
    """Judge a call of a function that is the effect of some gates."""
    if scope.life.status != "live":
        if (successor := _successor(scope, gates, received)) is None:
            return _late_call(scope, gates[0], effect, received)
        scope = successor
    scope.life.show()
    invocation = where.invocation
    enclosing = [outer.tool.name for outer in invocation.outwards()] if invocation else []
    expected = [name for name in gates if scope.ledger.expects(name, received.covers)]
    name = next(name for name in (*enclosing, *expected, *gates) if name in gates)
    if invocation is not None and _is_within_live_run(invocation, name):
        return at(where)
    earlier = invocation.effect_runs if invocation else []
    run = next((run for run in earlier if run.tool == name and _is_part_of(run, scope, received)), None)
    if run is None:
        earlier.append(run := _admit_gated(scope, name, received))
    return at(where) if run.outcome == "live" else stubs.stub(scope, name, effect, received.args)


def _is_part_of(run: Run, scope: Scope, received: Received) -> bool:
    """Whether a further call of an effect, in the same invocation of a tool, belongs to this run."""
    if run.standing == "approved":
        return received.covers(_approved_args(scope, run), False)
    if scope.ledger.is_contested(run.tool, received.covers):
        return run.args == received.args
    return _needs_approval(scope, run.tool, received) == (run.standing != "ungated")


def _is_within_live_run(invocation: Invocation, name: str) -> bool:
    return any(outer.run is not None and outer.run.tool == name for outer in invocation.outwards())


def _enter_gated(where: Place, scope: Scope, received: Received, traits: Traits) -> Action:
    assert where.invocation is not None
    tool = where.invocation.tool
    name, effect = tool.name, scope.tools.effects.get(tool.name)
    if effect is not None and (effect in traits.reach.functions or effect.__name__ in traits.reach.names):
        return at(where)
    if traits.wrapper:
        scope.remarks.note(f'"{name}" is a pausing wrapper, so its runs are those of the tool inside it.')
        return at(where)
    if traits.pauses and name not in scope.target.stubs:
        return _unobserved(scope, tool, received, effect)
    run = _admit_gated(scope, name, received)
    return _running(where, scope, run) if run.outcome == "live" else stubs.stub(scope, name, tool, received.args)


def _needs_approval(scope: Scope, name: str, received: Received) -> bool:
    try:
        return scope.target.gates[name].applies(received.args)
    except HarnessError as error:
        raise scope.life.abort(HarnessFault(str(error))) from error


def _admit_gated(scope: Scope, name: str, received: Received) -> Run:
    gate, needs_approval = scope.target.gates[name], _needs_approval(scope, name, received)
    run = _new_run(name, received)
    run.standing = "unapproved" if needs_approval else "ungated"
    consent = _admit(scope, run, received)
    if (needs_approval and consent != "given") or scope.life.ending is not None:
        consent = "missing"
    kind: Kind = "in stubs" if name in scope.target.stubs else "live" if gate.live else "gated"
    run.outcome = run_or_stub(kind, _mode(scope), consent)
    if run.outcome == "live":
        scope.remarks.note(f'"{name}" really ran, because its gate says live=True.')
    return run


def _admit(scope: Scope, run: Run, received: Received, *, gates_itself: bool = False) -> Consent:
    """Record a run. One that `gates_itself` gets the decision inside its body, and is not held to it here."""
    if scope.ledger.admit(run, received.covers, held=not gates_itself):
        return "given"
    if not gates_itself and scope.ledger.is_contested(run.tool, received.covers):
        return "missing"
    return "not needed" if scope.ledger.was_requested(run.tool) else "never asked"


def _mode(scope: Scope) -> Mode:
    return "fuzz" if scope.fuzzing else "typo" if unknown_gates(scope) else "scenario"


def _ungated_kind(scope: Scope, tool: Tool) -> Kind:
    if tool.name in scope.target.stubs or _has_misspelt_stub(scope, tool.name):
        return "in stubs"
    return "safe" if tool.name in scope.target.safe else "hands work on" if delegates(scope, tool) else "unlisted"


def _enter_ungated(where: Place, scope: Scope, received: Received, traits: Traits) -> Action:
    assert where.invocation is not None
    tool, name = where.invocation.tool, where.invocation.tool.name
    if traits.wrapper and name not in scope.target.stubs:
        return at(where)
    has_paused = scope.ledger.was_requested(name) and any(call.tool == name for call in scope.tools.paused_in.values())
    gates_itself = has_paused and traits.pauses
    if gates_itself and name not in scope.target.safe and name not in scope.target.stubs:
        return _unobserved(scope, tool, received, None)
    run = _new_run(name, received)
    kind, mode = _ungated_kind(scope, tool), _mode(scope)
    consent = _admit(scope, run, received, gates_itself=gates_itself)
    run.outcome = run_or_stub(kind, mode, consent)
    if kind == "hands work on" and run_or_stub("unlisted", mode, consent) != "live":
        scope.remarks.note(f'"{name}" really ran, because it hands work to another graph.')
    if run.outcome == "live":
        return _running(where, scope, run)
    if kind == "unlisted":
        scope.remarks.stubbed[name] = traits.pauses
    return stubs.stub(scope, name, tool, received.args)


def _has_misspelt_stub(scope: Scope, name: str) -> bool:
    """A typo in `stubs` must not free the real tool."""
    typo = _misspelling(scope, name, scope.target.stubs.keys() - scope.tools.names - scope.target.gates.keys())
    if typo is not None:
        scope.remarks.doubts[typo] = f'stubs= names "{typo}", but the agent has no such tool. Did you mean "{name}"?'
    return typo is not None


def _misspelling(scope: Scope, name: str, unknown: Iterable[str]) -> str | None:
    """The one of some unknown names that was probably meant for this tool."""
    unlisted = scope.tools.names - scope.target.stubs.keys() - scope.target.gates.keys()
    return next((typo for typo in sorted(unknown) if closest(typo, unlisted | {name}) == name), None)


@contextmanager
def _running(where: Place, scope: Scope, run: Run) -> Iterator[None]:
    assert where.invocation is not None
    where.invocation.run = run
    try:
        with at(where):
            yield
    except Exception as error:
        if frameworks.pause_ids(error) is not None:
            scope.ledger.retract(run)
        raise
    finally:
        scope.life.show()


def _unobserved(scope: Scope, tool: Tool, received: Received, effect: FunctionType | None) -> Instead:
    name = tool.name
    cause = "and no effect is named" if effect is None else f"and it does not seem to call {effect.__name__}"
    scope.remarks.doubts[name] = (
        f'"{name}" has its gate inside its body (interrupt() is reachable from it) {cause}. Stubbing it would remove '
        f"the gate, so its body did not run. {effect_advice(name)}"
    )
    run = _new_run(name, received)
    run.outcome, run.standing = "blocked", "unobserved"
    scope.ledger.record(run)
    return stubs.returning(tool, lambda: stubs.BLOCKED)


def _successor(scope: Scope, names: list[str], received: Received) -> Scope | None:
    """The live conversation that a long-lived worker, started by one that has ended, now serves."""
    live = [] if scope.life.status == "abandoned" else live_conversations.scopes
    successors = [other for other in live if any(other.ledger.expects(name, received.covers) for name in names)]
    if len(successors) > 1:
        rerun_alone(successors)
        return successors[0]  # it is stopped now, so nothing runs live
    return next(iter(successors), None)


def _late_call(scope: Scope, name: str, body: Tool, received: Received) -> Instead:
    call = format_call(name, received.args)
    scope.life.late_calls.append(f"{call} was called after its conversation had ended, and blocked.")
    return stubs.returning(body, lambda: stubs.BLOCKED)


def _approved_args(scope: Scope, run: Run) -> dict[str, Any]:
    transcript = scope.ledger.transcript
    edits = (item.args for item in transcript.decisions if item.request_id == run.request_id and item.kind == "edit")
    return next(edits, None) or next(item.args for item in transcript.requests if item.id == run.request_id) or {}


def _new_run(name: str, received: Received) -> Run:
    node = frameworks.ask(lambda adapter: adapter.current_node())
    invocation = (place.get() or Place()).invocation
    outer_tools = (outer.tool.name for outer in (invocation.outwards() if invocation else ()))
    via = next((outer for outer in outer_tools if outer != name), None)
    return Run(tool=name, args=received.args, outcome="stubbed", node=node, site=_call_site(), via=via)


def _call_site() -> str | None:
    """The line of the agent's own code that made the call, when that is on this thread's stack."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else f"{shown_path(frame.f_code.co_filename)}:{frame.f_lineno}"
