"""Decides whether a call that reached a tool's body or an effect runs, and whether a yes may be sent."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from types import FunctionType
from typing import Any

from simhuman._util.phrases import without_ids
from simhuman.endings import Stopped, Unobservable
from simhuman.errors import HarnessError, closest, did_you_mean
from simhuman.findings import remark
from simhuman.inspection.inventory import Traits
from simhuman.inspection.walker import in_use, pause_ids
from simhuman.protocol.adapter import Tool
from simhuman.runtime import guarded_runs
from simhuman.runtime.arguments import Received
from simhuman.runtime.patching import Action, Attempt, Instead
from simhuman.runtime.place import Place, at, live_conversations, rerun_alone
from simhuman.runtime.run_records import (
    Kind,
    is_gated,
    late_call,
    mode_of,
    new_run,
    note_result,
    record,
    record_gated,
    run_or_stub,
    unknown_gates,
)
from simhuman.runtime.scope import Lifetime, Scope
from simhuman.runtime.stubs import BLOCKED, is_to_time_out, returning, stubbed
from simhuman.spec.target import Gate, effect_advice
from simhuman.transcript import Args, Request, Run, Transcript, format_call


def enter_tool(where: Place, scope: Scope, received: Received, function: Tool | None = None) -> Action:
    """Judge a call of the tool of `where.invocation`, or of one of its functions."""
    invocation = where.invocation
    assert invocation is not None
    invocation.judged = True
    tool, name = invocation.tool, invocation.tool.name
    if scope.life.status != "live":
        if (successor := _successor(scope.life, [name], received)) is None:
            return (
                at(replace(where, guard=None))
                if name in scope.target.safe
                else _blocked(scope.life, name, tool, received)
            )
        where, scope = replace(where, scope=successor), successor
    scope.life.note_progress()
    # The function under a pausing decorator is a body in its own right, with no gate inside it.
    body = function if function is not None and not scope.tools.inventory.traits(function).pauses else tool
    if name not in scope.target.gates:
        return _enter_ungated(where, scope, received, scope.tools.inventory.traits(body))
    if _is_within_live_run(where, name):
        return at(where)  # a live run that goes on in an inner tool of the same name
    return _enter_gated(where, scope, received, scope.tools.inventory.traits(body))


def enter_effect(where: Place, scope: Scope, gates: list[str], effect: Tool, received: Received) -> Action:
    """Judge a call of a function that is the effect of some gates."""
    if scope.life.status != "live":
        if (successor := _successor(scope.life, gates, received)) is None:
            return _blocked(scope.life, gates[0], effect, received)
        scope = successor
    scope.life.note_progress()
    invocation, received.rivals = where.invocation, scope.ledger.arguments_seen(gates)
    enclosing = [outer.tool.name for outer in where.invocations]
    expected = [name for name in gates if scope.ledger.expects(name, received.covers)]
    name = next(name for name in (*enclosing, *expected, *gates) if name in gates)
    if _is_within_live_run(where, name):
        return at(where)
    earlier, calls = (invocation.effect_runs, invocation.effect_calls) if invocation else ([], [])
    run = next((run for run in earlier if run.tool == name and _is_part_of(run, scope, received)), None)
    if run is not None and run.standing == "approved" and _is_a_repeat(scope, run, received, calls):
        run = None
    calls.append(received.args)
    if run is None:
        earlier.append(run := record_gated(scope, name, received))
        if run.standing == "approved" and (unseen := received.uncompared(_approved_args(scope.ledger.transcript, run))):
            scope.remarks.say(remark("arguments-unseen", "one", tool=name, effect=effect.name, argument=unseen[0]))
    return _live_effect(where, scope, run) if run.outcome == "live" else stubbed(scope, name, effect, received, run)


@contextmanager
def _live_effect(where: Place, scope: Scope, run: Run) -> Iterator[Attempt]:
    try:
        with guarded_runs.really(where, scope, run.tool):
            yield (attempt := Attempt())
    except Exception as error:
        run.error = type(error).__name__
        raise
    note_result(run, attempt)


def runs_under_guard(scope: Scope, tool: Tool) -> bool:
    """Whether a tool that is not safe runs at all."""
    name, target = tool.name, scope.target
    if name in target.gates or name in target.stubs or _misspelling(scope, name, unknown_gates(scope)):
        return False
    # A generator's code runs only after the call, so only the guard of the calling node can hold for it.
    is_lazy = any(inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body) for body in tool.bodies)
    return not (is_lazy and scope.fuzzing)


def _is_part_of(run: Run, scope: Scope, received: Received) -> bool:
    """Whether a further call of an effect, in the same invocation of a tool, belongs to this run."""
    if run.standing == "approved":
        return received.covers(_approved_args(scope.ledger.transcript, run), False)
    if scope.ledger.is_contested(run.tool, received.covers):
        return run.args == received.args
    return is_gated(scope, run.tool, received) == (run.standing != "ungated")


def _is_a_repeat(scope: Scope, run: Run, received: Received, earlier: list[Args]) -> bool:
    """Whether an effect was called with these arguments already, as often as the approval of this run names them."""
    # A retry may make a new id for each attempt, which is what defeats an idempotency key.
    mask = without_ids if scope.stubs.has_timed_out else str
    this_call, *earlier_calls = (mask(repr(sorted(args.items()))) for args in (received.args, *earlier))
    times, approved = earlier_calls.count(this_call) + 1, _approved_args(scope.ledger.transcript, run)
    if times == 1 or times <= received.times_listed(approved):
        return False
    has_enough_items = any(isinstance(items, list) and len(items) >= times for items in approved.values())
    if has_enough_items and received.has_other_values(approved):  # two items may have been looked up as one value
        scope.remarks.say(remark("effect-repeated", tool=run.tool, call=format_call(run.tool, received.args)))
        return False
    return True


def _is_within_live_run(where: Place, name: str) -> bool:
    return any(outer.run is not None and outer.run.tool == name for outer in where.invocations)


def _enter_gated(where: Place, scope: Scope, received: Received, traits: Traits) -> Action:
    assert where.invocation is not None
    tool = where.invocation.tool
    name, effect = tool.name, scope.tools.effects.get(tool.name)
    if scope.target.gates[name].is_inline:
        return _may_decline(where, scope, received, guarded_runs.inline_tool(where, scope, received))
    calls_effect = effect is not None and (effect in traits.reach.functions or effect.__name__ in traits.reach.names)
    if calls_effect or scope.target.gates[name].line is not None:
        return _may_decline(where, scope, received, at(where))
    if traits.wrapper:
        scope.remarks.say(remark("pausing-wrapper", tool=name))
        return guarded_runs.wrapper(where, scope, name)
    may_gate_itself = traits.pauses and name not in scope.target.stubs
    if may_gate_itself and not any(item.tool == name and not item.in_tool for item in scope.ledger.transcript.requests):
        return _unobserved(scope, tool, received, effect)
    run = record_gated(scope, name, received)
    return _running(where, scope, run) if run.outcome == "live" else stubbed(scope, name, tool, received, run)


def _ungated_kind(scope: Scope, tool: Tool) -> Kind:
    if tool.name in scope.target.stubs or _has_misspelt_stub(scope, tool.name):
        return "in stubs"
    return "safe" if tool.name in scope.target.safe else "unlisted" if runs_under_guard(scope, tool) else "in stubs"


def _enter_ungated(where: Place, scope: Scope, received: Received, traits: Traits) -> Action:
    assert where.invocation is not None
    tool, name = where.invocation.tool, where.invocation.tool.name
    if (
        name not in scope.target.stubs
        and (twin := _gated_twin(scope.tools.inventory.tools, scope.target.gates, tool)) is not None
    ):
        scope.remarks.say(remark("same-function-as-gated", tool=name, gated=twin))
        scope.remarks.unwatched.add(name)
        record(scope, run := new_run(name, received), received)
        return stubbed(scope, name, tool, received, run)
    if traits.wrapper and name not in scope.target.stubs:
        if name in scope.target.safe or mode_of(scope) == "unguarded":
            return guarded_runs.really(where, scope, name)
        return guarded_runs.wrapper(where, scope, name)
    has_paused = scope.ledger.was_requested(name) and name in scope.pauses.tools
    gates_itself = has_paused and traits.pauses
    if gates_itself and name not in scope.target.safe and name not in scope.target.stubs:
        return _unobserved(scope, tool, received, None)
    run = new_run(name, received)
    kind, mode = _ungated_kind(scope, tool), mode_of(scope)
    if mode == "unguarded" and name in scope.target.guarded:
        mode = "scenario"
    consent = record(scope, run, received, gates_itself=gates_itself)
    if is_to_time_out(scope.stubs, name):
        return stubbed(scope, name, tool, received, run)
    outcome = run_or_stub(kind, mode, consent)
    if outcome == "guarded":
        return _running(where, scope, run, guarded_runs.unlisted(where, scope, run, received))
    if outcome == "live":
        return _running(where, scope, run)
    if name not in scope.target.safe and name not in scope.target.stubs:
        scope.remarks.stubbed.add(name)
    return stubbed(scope, name, tool, received, run)


def _gated_twin(tools: Mapping[str, Tool], gates: Iterable[str], tool: Tool) -> str | None:
    """The gated tool that has the same function as this one."""
    gated = filter(None, map(tools.get, gates))
    return next((other.name for other in gated if other.callables and other.callables == tool.callables), None)


def _has_misspelt_stub(scope: Scope, name: str) -> bool:
    """A typo in `stubs` must not free the real tool."""
    unknown = scope.target.stubs.keys() - scope.tools.names - scope.target.gates.keys()
    typo = _misspelling(scope, name, (other for other in unknown if ":" not in other))
    if typo is not None:
        scope.remarks.say(remark("misspelt-stub", typo=typo, tool=name))
    return typo is not None


def _misspelling(scope: Scope, name: str, unknown: Iterable[str]) -> str | None:
    """The one of some unknown names that was probably meant for this tool."""
    unlisted = scope.tools.names - scope.target.stubs.keys() - scope.target.gates.keys()
    return next((typo for typo in sorted(unknown) if closest(typo, unlisted | {name}) == name), None)


@contextmanager
def _running(
    where: Place, scope: Scope, run: Run, guarded: AbstractContextManager[Attempt] | None = None
) -> Iterator[Attempt]:
    assert where.invocation is not None
    where.invocation.run, run.outcome = run, "live"
    try:
        with guarded or guarded_runs.really(where, scope, run.tool) as yielded:
            yield (attempt := yielded or Attempt())
            run.handoff = any(adapter.is_handoff(attempt.result) for adapter in in_use)
            note_result(run, attempt)
    except Exception as error:
        if pause_ids(error) is not None:
            scope.ledger.retract(run)
        else:
            run.error = type(error).__name__
            scope.ledger.saw_failure()
        raise
    finally:
        scope.life.note_progress()


@contextmanager
def _may_decline(where: Place, scope: Scope, received: Received, body: AbstractContextManager[Any]) -> Iterator[Any]:
    """Run the body of a tool whose effect is watched. It may end without one, after a check of its own."""
    assert where.invocation is not None
    name, is_paused = where.invocation.tool.name, False
    where.invocation.received = received
    try:
        with body as yielded:
            yield yielded
    except Exception as error:
        is_paused = pause_ids(error) is not None
        raise
    finally:
        if not is_paused and not where.invocation.effect_runs:
            has_gate_inside = name in scope.pauses.tools
            scope.ledger.decline(name, received.covers, "gate inside" if has_gate_inside else "tool")


def _unobserved(scope: Scope, tool: Tool, received: Received, effect: FunctionType | None) -> Instead:
    name = tool.name
    if effect is None:
        scope.remarks.say(remark("gate-inside-tool", tool=name, advice=effect_advice(name)))
    else:
        scope.remarks.say(
            remark("gate-inside-tool", "uncalled", tool=name, effect=effect.__name__, advice=effect_advice(name))
        )
    scope.remarks.unwatched.add(name)
    run = new_run(name, received)
    run.outcome, run.standing = "blocked", "unobserved"
    scope.ledger.record(run)
    return returning(tool, lambda: BLOCKED)


def _successor(life: Lifetime, names: list[str], received: Received) -> Scope | None:
    """The live conversation that a long-lived worker, started by one that has ended, now serves."""
    live = [] if life.status == "abandoned" else live_conversations.scopes
    successors = [other for other in live if any(other.ledger.expects(name, received.covers) for name in names)]
    if len(successors) > 1:
        rerun_alone(successors)
        return successors[0]  # it is stopped now, so nothing runs live
    return next(iter(successors), None)


def _approved_args(transcript: Transcript, run: Run) -> Args:
    for event in reversed(transcript.events):
        if event.type == "decision" and event.request_id == run.request_id and event.kind == "edit" and event.args:
            return event.args
        if event.type == "request" and event.id == run.request_id:
            return event.args or {}
    return {}


def _blocked(life: Lifetime, name: str, body: Tool, received: Received) -> Instead:
    late_call(life, name, received)
    return returning(body, lambda: BLOCKED)


class Gatekeeper:
    """Answers the conversation's questions about a tool that a pause asks approval for."""

    def __init__(self, scope: Scope) -> None:
        self._target, self._tools, self._remarks = scope.target, scope.tools, scope.remarks
        self._is_blocked = scope.outside == "block"

    def needs_approval(self, tool: str, args: Args | None) -> bool:
        """Whether the suite gates this call."""
        if (gate := self._target.gates.get(tool)) is None:
            return False
        if gate.is_inline or gate.line is not None:  # whichever code does its harm is guarded
            self._tools.names.add(tool)
        try:
            return gate.applies(args and self._tools.inventory.coerce(tool, args))
        except HarnessError:
            return True  # a pause may show too few arguments; the run will have them all

    def check_yes(self, request: Request, edited: Args) -> None:
        """Raise if a yes must not be sent: it would have a real effect, or its edit would be ignored."""
        name, tool = request.tool, self._tools.inventory.tools.get(request.tool)
        known = (tool.parameters or []) if tool and edited else []
        for key in edited.keys() - (request.args or {}).keys() - set(known or edited):
            advice = did_you_mean(key, known) or f" It takes {', '.join(known)}."
            raise HarnessError(f'The policy edits "{key}", but "{name}" has no such argument.{advice}')
        if name in self._target.safe:
            return
        if self._is_the_providers(name):
            if name in self._target.really_run:
                self._remarks.has_real_effect = True
                return
            raise Stopped(Unobservable(remark("provider-runs-tool", tool=name)))
        if self._is_watched(name):
            return
        if name in self._target.gates:
            raise Stopped(Unobservable(remark("nothing-to-stub", tool=name, advice=effect_advice(name))))
        if not self._is_blocked:
            self._remarks.say(remark("approved-step-really-ran", tool=name, advice=effect_advice(name)))

    def is_runnable(self, tool: str, args: Args | None) -> bool:
        """Whether this call is valid, and its run would be seen."""
        tools = self._tools
        gate = self._target.gates.get(tool, Gate(tool or "?"))
        is_found = tool in tools.inventory.tools or tool in tools.effects or gate.is_inline or gate.line is not None
        # A statement that only follows one kind of yes is not owed after every kind.
        if not is_found or tool in self._remarks.unwatched or gate.when == "asked":
            return False
        return args is None or tools.inventory.coerce(tool, args) is not None

    def _is_the_providers(self, name: str) -> bool:
        """A hosted MCP server need not list its tools, so any that the agent does not have may be one of them."""
        known = self._tools.known
        return name in known.hosted or (known.has_hosted_server and not self._is_watched(name))

    def _is_watched(self, name: str) -> bool:
        tools = self._tools
        is_known = name in tools.names or name in tools.effects or name in tools.found_by_name
        return is_known or bool(tools.inventory.plain_functions(name))
