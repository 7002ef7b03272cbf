"""Runs a tool's own code under the guard, and watches what it does."""

import asyncio
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from types import CodeType

from simhuman._util.settings import missing_key
from simhuman._util.user_code import code_name, is_framework
from simhuman.endings import Blocked, Stopped, Unobservable
from simhuman.findings import remark
from simhuman.inspection.walker import classify, pause_ids
from simhuman.protocol.adapter import Tool
from simhuman.record import Contact, Fate, SharedFunction, Touch, UnlistedRun
from simhuman.runtime.arguments import Received
from simhuman.runtime.crashes import one_line
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import Allowed, module_of
from simhuman.runtime.guard.hooks import Guard
from simhuman.runtime.memory import MOST_VALUES, Snapshot
from simhuman.runtime.patching import Attempt, original_code
from simhuman.runtime.place import Place, at, place
from simhuman.runtime.run_records import late_call, note_result, record_gated
from simhuman.runtime.scope import Scope
from simhuman.runtime.stubs import stubbed
from simhuman.spec.target import effect_advice
from simhuman.transcript import Run


@contextmanager
def _memory_watched(scope: Scope, tool: Tool) -> Iterator[None]:
    """In a search, what a tool changes in memory lasts only for its conversation."""
    inventory = scope.tools.inventory
    with hooks.aside():
        snapshot = Snapshot([inventory.traits(tool).reach, inventory.reach], scope.world)
    if snapshot.is_partial:
        scope.remarks.say(remark("memory-partly-watched", tool=tool.name, most=MOST_VALUES))
    undo = scope.cleanup.enter_context(ExitStack())  # of two tools that overlap, the earlier one's values win
    try:
        yield
    finally:
        with hooks.aside():
            if changed := snapshot.changes(undo):
                scope.tools.known.saw_changes(tool, changed, scope.gate_finder)


@contextmanager
def unlisted(where: Place, scope: Scope, run: Run, received: Received) -> Iterator[Attempt]:
    """If it is stopped in a search, or fails by itself there, it counts as stubbed. A real model gets no stub."""
    assert where.invocation is not None
    tool = where.invocation.tool
    risks = scope.risks_of(tool)
    # It may get into a shared function in a way that reading does not show.
    shown = {
        code_name(original_code(item)) for item in (*tool.bodies, *scope.tools.inventory.traits(tool).reach.functions)
    }
    helpers = {code: helper for code, helper in scope.working_helpers.items() if code not in shown}
    helpers |= {helper.code: helper for helper in risks.shared}
    seen = where.invocation.guarded = UnlistedRun(tool.name, risks)
    scope.remarks.guarded.append(seen)

    def on_contact(contact: Contact) -> None:
        nodes, is_stopped = (place.get() or where).nodes, not contact.touch.is_copied
        inner = nodes[: len(nodes) - len(where.nodes)]
        if seen.stopped_at is None:
            fate: Fate = "stopped" if is_stopped else "copied"
            scope.remarks.saw(
                scope.ledger.now(replace(contact, nodes=inner, fate=fate, tool=None if inner else tool.name))
            )
        contact.tool = tool.name
        if seen.in_shared is None and (helper := shared_function_in(contact, helpers)) is not None:
            seen.in_shared = replace(contact, inside=helper)
        if not is_stopped:
            return
        seen.stopped_at, run.outcome = seen.stopped_at or contact, "stubbed" if scope.fuzzing else "blocked"
        if scope.fuzzing:
            raise Stopped(Blocked(remark("tool-stopped", tool=tool.name, contact=contact)))
        allow = f' To allow only this, add allow=["{contact.touch.allow}"].' if contact.touch.allow else ""
        raise scope.life.abort(Unobservable(remark("unlisted-tool", tool=tool.name, contact=contact, advice=allow)))

    def on_function(code: CodeType) -> Touch | None:
        if (helper := helpers.get(code_name(code))) is None:
            return None
        seen.entered |= {helper}
        return Touch(f"calls {helper.name}(), which changes shared data") if helper.changes_memory else None

    guard = replace(scope.guard(on_contact), covers_nodes=True, on_function=on_function if helpers else None)
    attempt, memory = Attempt(), _memory_watched(scope, tool) if scope.fuzzing else nullcontext()
    try:
        with memory, stoppable(replace(where, guard=guard), lambda: seen.stopped_at is not None):
            yield attempt
    except (Exception, SystemExit) as error:
        if not scope.fuzzing or _concerns_the_agent(error, seen):
            raise
        seen.error = f"raised {one_line(error)}"
    if scope.life.ending is not None and seen.stopped_at is not None:  # the tool may have swallowed the stop
        raise Stopped(scope.life.ending)
    seen.is_stubbed = seen.stopped_at is not None or seen.error is not None
    if seen.is_stubbed:
        run.outcome, attempt.instead = "stubbed", stubbed(scope, tool.name, tool, received, run)


def shared_function_in(contact: Contact, functions: Mapping[str, SharedFunction]) -> SharedFunction | None:
    return next((function for code, function in functions.items() if code in contact.stack), None)


def really(where: Place, scope: Scope, name: str) -> AbstractContextManager[None]:
    """A tool that may really run. The report names the hosts that it reaches."""

    def listen(contact: Contact) -> None:
        if contact.touch.kind == "host":
            scope.remarks.saw_host(name, str(contact.touch.allow))
        elif contact.touch.is_copied:
            scope.remarks.say(remark("wrote-to-a-copy", tool=name, contact=contact, database=contact.touch.allow))

    scope.remarks.has_real_effect = True
    return at(replace(where, guard=Guard(listen, Allowed(), scope.copies, is_full=False, is_real=True)))


@contextmanager
def inline_tool(where: Place, scope: Scope, received: Received) -> Iterator[Attempt]:
    """A gated tool that does the harm itself. Its first contact is its run."""
    assert where.invocation is not None
    tool, runs = where.invocation.tool, where.invocation.effect_runs
    if tool.name in scope.pauses.tools:
        received.unseen_edits = scope.ledger.edits_of(tool.name, received.covers)
        scope.remarks.say(remark("arguments-unseen", tool=tool.name))
    attempt = Attempt()
    with first_contact_is_the_run(where, scope, tool.name, received, runs):
        yield attempt
    if runs and runs[0].outcome != "live":
        attempt.instead = stubbed(scope, tool.name, tool, received, runs[0])
    elif runs:
        note_result(runs[0], attempt)


def first_contact_is_the_run(
    where: Place, scope: Scope, name: str, received: Received, runs: list[Run]
) -> AbstractContextManager[None]:
    """The run goes into `runs`. Unless it is live, the code stops there."""

    def on_contact(contact: Contact) -> None:
        if not contact.touch.is_certain:
            why = remark("effect-not-visible", tool=name, contact=contact, advice=_advice(name, contact))
            raise scope.life.abort(Unobservable(why))
        if scope.life.status != "live":
            late_call(scope.life, name, received)
        elif not runs:
            runs.append(record_gated(scope, name, received))
            runs[0].site = contact.site
            scope.remarks.has_real_effect |= runs[0].outcome == "live"
        if scope.life.status != "live" or runs[0].outcome != "live":
            raise Stopped(Blocked(remark("tool-stopped", tool=name, contact=contact)))

    is_live = scope.target.gates[name].live and not scope.fuzzing
    guard = replace(scope.guard(on_contact), covers_nodes=True, is_real=is_live)
    return stoppable(replace(where, guard=guard), lambda: bool(runs) and runs[0].outcome != "live")


def _advice(name: str, contact: Contact) -> str:
    return f"{contact.allow_advice} {effect_advice(name)}"


def wrapper(where: Place, scope: Scope, name: str) -> AbstractContextManager[None]:
    """A tool that seems only to pause and to call an inner one. The guard holds it to that."""

    def stop(contact: Contact) -> None:
        why = remark("wrapper-stopped", tool=name, contact=contact, advice=_advice(name, contact))
        raise scope.life.abort(Unobservable(why))

    return at(replace(where, guard=replace(scope.guard(stop), covers_nodes=True)))


@contextmanager
def stoppable(where: Place, was_stopped: Callable[[], bool]) -> Iterator[None]:
    """Once code was stopped, whatever it raises comes of that, but for a pause or the end of the conversation."""
    try:
        with at(where):
            yield
    except BaseException as error:
        has_ended = where.scope is not None and where.scope.life.ending is not None
        is_other_stop = isinstance(error, Stopped) and type(error.ending) is not Blocked
        if not was_stopped() or has_ended or is_other_stop or isinstance(error, asyncio.CancelledError):
            raise
        link: BaseException | None = error
        while link is not None and pause_ids(link) is None:
            link = link.__context__
        if link is not None:  # a contact in a `finally` took its place
            raise link from None


def _concerns_the_agent(error: BaseException, seen: UnlistedRun) -> bool:
    """Otherwise it may come of made-up arguments or of this machine, in a tool that nobody asked to have run."""
    if (kind := classify(error)) == "tool error":
        return False  # its handler would run after the guard
    if kind or is_framework(type(error).__module__) or missing_key(error):
        return True
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_about_the_machine = isinstance(error, OSError | ImportError) or module_of(frame) == "os"
    return (seen.ran_an_agent or bool(seen.gates_run)) and not is_about_the_machine
