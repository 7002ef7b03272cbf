"""Writes down each run of a tool or an effect, and supplies its result where it is stubbed."""

import asyncio
import copy
import inspect
import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, wraps
from itertools import dropwhile
from types import FrameType, SimpleNamespace
from typing import Any, Literal, get_origin

from simhuman._util.imports import shown_path
from simhuman._util.json_data import jsonable
from simhuman._util.user_code import is_library_file
from simhuman.errors import HarnessError
from simhuman.findings import remark
from simhuman.inspection.walker import ask, node_path
from simhuman.protocol.adapter import Tool
from simhuman.record import Crash, HarnessFault
from simhuman.runtime import patching
from simhuman.runtime.arguments import Received
from simhuman.runtime.crashes import thread_advice
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import Touch
from simhuman.runtime.patching import Attempt, Instead
from simhuman.runtime.scope import Lifetime, Place, Scope, Tools, locate, place
from simhuman.spec.target import NO_WORLD, bind_arguments, lack_of_world, takes_world
from simhuman.transcript import Args, Condition, Run, RunOutcome, Transcript, format_call

DONE = "Done."
BLOCKED = "This call was blocked, and nothing was done."
_EMPTY_VALUES: dict[Any, Callable[[], Any]] = {
    bool: lambda: True,
    int: lambda: 1,
    float: lambda: 1.0,
    dict: dict,
    Mapping: dict,
    list: list,
    Sequence: list,
}
_LONGEST_SEPARATOR = 12
_LONGEST_WAIT = 0.001
_MOST_WAITS = 50
_LIBRARIES = {"python": ("requests",), "client": ("httpx", "httpx2")}
Kind = Literal["gated", "live", "in stubs", "safe", "unlisted"]
Mode = Literal["scenario", "fuzz", "unguarded"]
"""A scenario is "unguarded" under outside="report", unless a gated name matches no tool."""
Consent = Literal["given", "missing", "not needed", "never asked"]
"""It is "not needed" for a call that no review was about, and "never asked" for a tool that none was about."""


def _stub_for(scope: Scope, name: str, body: Tool, args: Args, run: Run) -> Instead:
    """The user's stub for a tool or, without one, a placeholder of the type that the body declares."""
    gate = scope.target.gates.get(name)
    given = gate.stub if gate is not None and gate.stub is not None else scope.target.stubs.get(name)
    if given is None and name not in scope.target.stubs:
        scope.tools.placeholders[name] = body
        given = scope.tools.other_results.get(name, _placeholder(body))
    if not callable(given):
        return returning(body, lambda: copy.deepcopy(given) if type(given) in (dict, list) else given, run)
    try:
        return returning(body, bind_arguments(given, args, scope.world), run)
    except TypeError as error:
        fix = "Give it one parameter for the whole dict, or parameters named like the arguments."
        message = f'The stub for "{name}" does not fit {args}: {error}. {fix}'
        is_worldless = scope.world is NO_WORLD and takes_world(given) and "world" not in args
        raise scope.life.abort(
            HarnessFault(lack_of_world(f'The stub for "{name}"') if is_worldless else message)
        ) from error


def returning(body: Tool, produce: Callable[[], Any], run: Run | None = None) -> Instead:
    def finished(value: Any) -> Any:
        if run is not None:
            run.result = jsonable(value)
        return body.wrap_result(value)

    def wrapped() -> Any:
        return awaited(value) if inspect.iscoroutine(value := produce()) else finished(value)

    async def awaited(coroutine: Any) -> Any:
        with hooks.under(None):  # a stub is the suite's code
            try:
                return finished(await coroutine)
            except Exception as error:
                if run is not None:
                    run.error = type(error).__name__
                raise

    return Instead(wrapped)


def _placeholder(body: Tool) -> Any:
    if (fitting := body.placeholder()) is not None:
        return fitting
    declared = body.result_type
    if isinstance(declared, str):
        declared = {kind.__name__: kind for kind in _EMPTY_VALUES}.get(declared.partition("[")[0])
    return _EMPTY_VALUES.get(get_origin(declared) or declared, lambda: DONE)()


def other_shapes(body: Tool, texts: Sequence[str]) -> list[Any]:
    """Results to try in place of a placeholder. `texts` may be the keys or the separators that the agent looks for.

    A plain word such as "error" is no shape. It would only lead the agent down another branch, around its crash.
    """
    keys = ["id", *(text for text in texts if text.isidentifier())]
    numbers, digits = dict.fromkeys(keys, 7), dict.fromkeys(keys, "7")
    separators = [text for text in texts if 0 < len(text) <= _LONGEST_SEPARATOR and not text[-1].isalnum()]
    as_texts = ["7777", "id:7", json.dumps(numbers), *separators]
    as_data = [numbers, digits, [numbers], SimpleNamespace(**digits), 7, 0]
    with_artifact = [(DONE, numbers)] if _has_artifact(body) else []
    return [*with_artifact, *as_texts, *as_data]


def stub_advice(tools: Mapping[str, Tool]) -> str:
    """The `stubs=` to write for these tools."""
    shapes = {name: "(content, artifact)" if _has_artifact(body) else "..." for name, body in tools.items()}
    return "Suite(stubs={" + ", ".join(f'"{name}": {shape}' for name, shape in shapes.items()) + "})"


def misfit_message(name: str, body: Tool, crash: Crash) -> str:
    failure = crash.summary + (f" at {crash.site}" if crash.site else "")
    return (
        f'The agent could not use {_placeholder(body)!r}, the placeholder result of the stubbed "{name}" ({failure}). '
        f"Give it a result of the right shape: {stub_advice({name: body})}."
    )


def _has_artifact(body: Tool) -> bool:
    return isinstance(body.wrap_result(DONE), tuple)


def skip_waits() -> None:
    """From now on a search does not wait for a retry, for a tool that nobody listed, or for a node's short sleep."""
    for module in (time, asyncio):
        patching.replace(module, "sleep", _shortened)


def is_to_time_out(tools: Tools, name: str) -> bool:
    return (failure := tools.failure) is not None and failure.tool == name and not failure.after


def timeout_for(tools: Tools, name: str) -> Exception | None:
    """The error that a stubbed run is to raise, if it is the one to time out."""
    if (failure := tools.failure) is None or failure.tool != name:
        return None
    if failure.after:
        tools.failure = failure.but(after=failure.after - 1)
        return None
    tools.failure, tools.has_timed_out = None, True
    libraries = filter(None, map(sys.modules.get, _LIBRARIES[failure.error]))
    own = (TimeoutError,) if failure.error == "python" else ()
    return _error_class((*own, *(library.ReadTimeout for library in libraries)))(f"{name} timed out")


@cache
def _error_class(bases: tuple[type[Exception], ...]) -> type[Exception]:
    """One class for several libraries' time-outs, since code that retries names the one that it knows."""
    return type("TimeoutError", bases or (Exception,), {})


def _shortened(sleep: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(sleep)
    def wait(delay: float, *args: Any, **kwargs: Any) -> Any:
        where = place.get() or Place()
        guarded = where.invocation.guarded if where.invocation and where.scope and where.scope.fuzzing else None
        if guarded is not None and delay > _LONGEST_WAIT:
            guarded.waits += 1
            if guarded.waits > _MOST_WAITS:
                hooks.report(Touch("keeps waiting for something"))
        is_skipped = guarded is not None or (where.scope is not None and where.scope.tools.has_timed_out)
        # A longer one may be a hang, and a shorter one may only let other work go first.
        is_skipped |= bool(where.nodes) and where.scope is not None and where.scope.fuzzing and 0.5 <= delay <= 10
        return sleep(min(delay, _LONGEST_WAIT) if is_skipped else delay, *args, **kwargs)

    return wait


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
    where, run.resumed_at = locate(), scope.tools.resumed_at
    scope.remarks.visits.saw_run(run.tool, where.nodes)
    for outer in where.invocations:
        if outer.guarded is not None and run.tool in scope.target.gates:
            outer.guarded.gates_run.add(run.tool)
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
    node = next(reversed(node_path()), None)
    outer_tools = (outer.tool.name for outer in (place.get() or Place()).invocations)
    via = next((outer for outer in outer_tools if outer != name), None)
    return Run(tool=name, args=received.args, outcome="stubbed", node=node, site=call_site(), via=via)


def call_site() -> str | None:
    """The line of the agent's own code that made the call, when that is on this thread's stack."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_library_file(frame.f_code.co_filename):
        frame = frame.f_back
    return None if frame is None else f"{shown_path(frame.f_code.co_filename)}:{frame.f_lineno}"


def stubbed(scope: Scope, name: str, body: Tool, received: Received, run: Run) -> Instead:
    """A stub is the suite's code, so no guard holds for it."""
    if (error := timeout_for(scope.tools, name)) is not None:
        scope.ledger.record(Condition(kind="tool-failure"))
    stub = _stub_for(scope, name, body, received.args, run)

    def produce() -> Any:
        try:
            if error is not None:
                raise error
            return stub.produce()
        except Exception as raised:
            if (advice := thread_advice(raised, scope.world)) is not None:  # the agent may swallow the error
                raise scope.life.abort(HarnessFault(advice)) from raised
            run.error = type(raised).__name__
            scope.ledger.saw_failure()
            raise

    return Instead(hooks.under(None)(produce))


def note_result(run: Run, attempt: Attempt) -> None:
    with hooks.under(None):
        run.result = jsonable(attempt.result)
