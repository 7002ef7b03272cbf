"""Writes down each run of a tool or an effect, and says whether it may really happen."""

import sys
from itertools import dropwhile
from types import FrameType
from typing import Literal

from simhuman._util.imports import shown_path
from simhuman._util.json_data import jsonable
from simhuman._util.user_code import is_library_file
from simhuman.endings import HarnessFault
from simhuman.errors import HarnessError
from simhuman.findings import remark
from simhuman.inspection.walker import ask, node_path
from simhuman.runtime.arguments import Received
from simhuman.runtime.guard import hooks
from simhuman.runtime.patching import Attempt
from simhuman.runtime.place import Place, locate, place
from simhuman.runtime.scope import Lifetime, Scope, Tools
from simhuman.transcript import Run, RunOutcome, Transcript, format_call

Kind = Literal["gated", "live", "in stubs", "safe", "unlisted"]
Mode = Literal["scenario", "fuzz", "unguarded"]
"""A scenario is "unguarded" under outside="report", unless a gated name matches no tool."""
Consent = Literal["given", "missing", "not needed", "never asked"]
"""It is "not needed" for a call that no review was about, and "never asked" for a tool that none was about."""


def run_or_stub(kind: Kind, mode: Mode, consent: Consent) -> RunOutcome | Literal["guarded"]:
    match kind:
        case "gated" | "in stubs":
            return "stubbed"
        case "live":
            return "stubbed" if mode == "fuzz" else "blocked" if consent == "missing" else "live"
        case "safe":
            return "stubbed" if consent == "missing" else "live"
        case "unlisted" if consent in ("given", "missing"):
            return "stubbed"
        case "unlisted":
            return "live" if mode == "unguarded" and consent == "never asked" else "guarded"


def unknown_gates(scope: Scope) -> list[str]:
    """The gated names that match no tool so far, and have no effect to watch."""
    return [name for name in scope.target.gates if name not in scope.tools.names and name not in scope.tools.effects]


def is_gated(scope: Scope, name: str, received: Received) -> bool:
    if scope.target.gates[name].when == "asked":
        return False
    if scope.target.gates[name].when == "declared":
        return not any(call.tool == name and received.covers(call.args, True) for call in scope.tools.exempt)
    try:
        with hooks.under(None):  # it is the suite's code
            return scope.target.gates[name].applies(received.args)
    except HarnessError as error:
        raise scope.life.abort(HarnessFault(str(error))) from error


def record_gated(scope: Scope, name: str, received: Received) -> Run:
    gate, needs_approval = scope.target.gates[name], is_gated(scope, name, received)
    run = new_run(name, received)
    run.standing = "unapproved" if needs_approval else "ungated"
    consent = record(scope, run, received)
    if (needs_approval and consent != "given") or scope.life.ending is not None:
        consent = "missing"
    kind: Kind = "in stubs" if name in scope.target.stubs else "live" if gate.live else "gated"
    outcome = run_or_stub(kind, mode_of(scope), consent)
    assert outcome != "guarded"
    run.outcome = "live" if gate.line is not None else outcome
    if outcome == "live":
        scope.remarks.say(remark("live-run", tool=name))
    return run


def record(scope: Scope, run: Run, received: Received, *, gates_itself: bool = False) -> Consent:
    """Record a run. One that `gates_itself` gets the decision inside its body, and is not held to it here."""
    where, run.resumed_at = locate(), scope.pauses.resumed_at
    scope.remarks.visits.saw_run(run.tool, where.nodes)
    for outer in where.invocations:
        if outer.guarded is not None and run.tool in scope.target.gates:
            outer.guarded.gates_run |= {run.tool}
    callers = (outer.received.covers for outer in where.invocations if outer.received and outer.tool.name == run.tool)
    run.again = _ended_before_a_pause(scope.tools, scope.ledger.transcript, run)
    gate = scope.target.gates.get(run.tool)
    if gate is not None and gate.idempotent and scope.ledger.admit_retry(run, received.covers):
        scope.remarks.say(remark("idempotent-retry", tool=run.tool))
        return "given"
    if scope.ledger.admit(run, received.covers, held=not gates_itself, caller=next(callers, None)):
        return "given"
    if not gates_itself and scope.ledger.is_contested(run.tool, received.covers):
        return "missing"
    return "not needed" if scope.ledger.was_requested(run.tool) else "never asked"


def _ended_before_a_pause(tools: Tools, transcript: Transcript, run: Run) -> bool:
    """A run that paused was taken out of the transcript, so one that is still there has ended."""
    key = (run.tool, repr(run.args), ask(lambda adapter: adapter.task_id()))
    if (first := tools.begun.setdefault(key, run)) is run or key[2] is None:
        return False
    since = list(dropwhile(lambda event: event is not first, transcript.events))
    if not since:
        tools.begun[key] = run
    return any(event.type in ("decision", "answer") for event in since)


def mode_of(scope: Scope) -> Mode:
    if scope.fuzzing:
        return "fuzz"
    return "unguarded" if scope.outside == "report" and not unknown_gates(scope) else "scenario"


def late_call(life: Lifetime, name: str, received: Received) -> None:
    life.late_calls.append(remark("late-call", call=format_call(name, received.args)))


def new_run(name: str, received: Received) -> Run:
    node = current_node()
    outer_tools = (outer.tool.name for outer in (place.get() or Place()).invocations)
    via = next((outer for outer in outer_tools if outer != name), None)
    return Run(tool=name, args=received.args, outcome="stubbed", node=node, site=call_site(), via=via)


def call_site() -> str | None:
    """The line of the agent's own code that made the call, when that is on this thread's stack."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else f"{shown_path(frame.f_code.co_filename)}:{frame.f_lineno}"


def note_result(run: Run, attempt: Attempt) -> None:
    with hooks.under(None):
        run.result = jsonable(attempt.result)


def current_node() -> str | None:
    return next(reversed(node_path()), None)
