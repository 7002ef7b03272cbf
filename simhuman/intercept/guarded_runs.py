"""Runs a tool's own code under the guard, and says what its first contact with the outside means."""

import asyncio
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from types import CodeType

from simhuman._util.api_keys import missing_key
from simhuman._util.user_code import is_framework
from simhuman.intercept import frameworks, memory, timeouts
from simhuman.intercept.arguments import Received
from simhuman.intercept.attribution import Place, at, place
from simhuman.intercept.crashes import one_line
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Contact, Touch
from simhuman.intercept.guard.hooks import Guard
from simhuman.intercept.guard.stacks import module_of
from simhuman.intercept.patching import Attempt, original_code
from simhuman.intercept.remarks import GuardedRun, NodeContact
from simhuman.intercept.run_records import late_call, note_result, record_gated, stubbed
from simhuman.intercept.scope import Scope
from simhuman.protocol.endings import Blocked, Stopped, Unobservable
from simhuman.spec.target import effect_advice
from simhuman.transcript import Run


@contextmanager
def unlisted(where: Place, scope: Scope, run: Run, received: Received) -> Iterator[Attempt]:
    """If it is stopped in a search, or fails by itself there, it counts as stubbed. A real model gets no stub."""
    assert where.invocation is not None
    tool = where.invocation.tool
    leads = scope.leads_of(tool)
    # It may get into a helper in a way that reading does not show.
    shown = set(map(original_code, (*tool.bodies, *scope.tools.inventory.traits(tool).reach.functions)))
    helpers = {code: helper for code, helper in scope.working_helpers.items() if code not in shown} | leads.helpers
    seen = where.invocation.guarded = GuardedRun(tool.name, leads)
    scope.remarks.guarded.append(seen)
    if leads.memory and scope.fuzzing:
        scope.cleanup.callback(memory.remember(scope.tools.inventory.traits(tool).reach, leads.memory))

    def on_contact(contact: Contact) -> None:
        nodes, is_stopped = (place.get() or where).nodes, not contact.touch.is_copied
        inner = nodes[: len(nodes) - len(where.nodes)]
        item = NodeContact(contact, tuple(scope.ledger.transcript.events), inner, "stopped" if is_stopped else "copied")
        if seen.contact is None:
            scope.remarks.saw(item if inner else replace(item, tool=tool.name))
        if seen.inside is None and (helper := next((helpers[code] for code in helpers.keys() & contact.stack), None)):
            seen.inside = helper, contact
        if not is_stopped:
            return
        seen.contact, run.outcome = seen.contact or contact, "stubbed" if scope.fuzzing else "blocked"
        if scope.fuzzing:
            raise Stopped(Blocked(f'"{tool.name}" {contact}, and was stopped.'))
        raise scope.life.abort(Unobservable(_needs_listing(tool.name, contact)))

    def on_function(code: CodeType) -> Touch | None:
        if (helper := helpers.get(code)) is None:
            return None
        seen.entered.add(code)
        return Touch(f"calls {helper.name}(), which changes shared data") if helper.changes_memory else None

    guard = replace(scope.guard(on_contact), covers_nodes=True, on_function=on_function if helpers else None)
    if scope.fuzzing:
        timeouts.skip_waits()
    attempt = Attempt()
    try:
        with stoppable(replace(where, guard=guard), lambda: seen.contact is not None):
            yield attempt
    except (Exception, SystemExit) as error:
        if not scope.fuzzing or _concerns_the_agent(error, seen):
            raise
        seen.error = f"raised {one_line(error)}"
    if scope.life.ending is not None and seen.contact is not None:  # the tool may have swallowed the stop
        raise Stopped(scope.life.ending)
    seen.is_stubbed = seen.contact is not None or seen.error is not None
    if seen.is_stubbed:
        run.outcome, attempt.instead = "stubbed", stubbed(scope, tool.name, tool, received, run)


def _needs_listing(name: str, contact: Contact) -> str:
    allow = f' To allow only this, add allow=["{contact.touch.allow}"].' if contact.touch.allow else ""
    return (
        f'"{name}" {contact}, and was stopped, since the suite lists it nowhere. If it does no harm, add '
        f'safe=["{name}"]. Otherwise give it a result: stubs={{"{name}": ...}}.{allow}'
    )


def really(where: Place, scope: Scope, name: str) -> AbstractContextManager[None]:
    """A tool that may really run. The report names the hosts that it reaches."""

    def listen(contact: Contact) -> None:
        if contact.touch.kind == "host":
            scope.remarks.saw_host(name, str(contact.touch.allow))
        elif contact.touch.is_copied:
            scope.remarks.doubts[f"copy {name}"] = (
                f'"{name}" {contact}, but only in a throwaway copy, since guarded code had opened that connection. '
                f'To use the real database, add allow=["{contact.touch.allow}"].'
            )

    scope.remarks.has_real_effect = True
    return at(replace(where, guard=Guard(listen, Allowed(), scope.copies, is_full=False, is_real=True)))


@contextmanager
def inline_tool(where: Place, scope: Scope, received: Received) -> Iterator[Attempt]:
    """A gated tool that does the harm itself. Its first contact is its run."""
    assert where.invocation is not None
    tool, runs = where.invocation.tool, where.invocation.effect_runs
    if scope.tools.has_paused_inside(tool.name):
        received.unseen_edits = scope.ledger.edits_of(tool.name, received.covers)
        note_uncompared(scope, tool.name)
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
            what = f'"{name}" {contact}, so its first contact with the outside cannot be seen. It was stopped.'
            raise scope.life.abort(Unobservable(f"{what}{contact.allow_advice} {effect_advice(name)}"))
        if scope.life.status != "live":
            late_call(scope, name, received)
        elif not runs:
            runs.append(record_gated(scope, name, received))
            runs[0].site = contact.site
            scope.remarks.has_real_effect |= runs[0].outcome == "live"
        if scope.life.status != "live" or runs[0].outcome != "live":
            raise Stopped(Blocked(f'"{name}" {contact}, and was stopped.'))

    is_live = scope.target.gates[name].live and not scope.fuzzing
    guard = replace(scope.guard(on_contact), covers_nodes=True, is_real=is_live)
    return stoppable(replace(where, guard=guard), lambda: bool(runs) and runs[0].outcome != "live")


def note_uncompared(scope: Scope, name: str) -> None:
    scope.remarks.note(
        f'"{name}" was stopped at its first contact with the outside, which shows no arguments. So a dropped edit '
        "would go unseen, and so would anything that it does after that contact."
    )


def wrapper(where: Place, scope: Scope, name: str) -> AbstractContextManager[None]:
    """A tool that seems only to pause and to call an inner one. The guard holds it to that."""

    def stop(contact: Contact) -> None:
        what = f'"{name}" seems to be a pausing wrapper, but it {contact} itself, and was stopped.'
        raise scope.life.abort(Unobservable(f"{what}{contact.allow_advice} {effect_advice(name)}"))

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
        while link is not None and frameworks.pause_ids(link) is None:
            link = link.__context__
        if link is not None:  # a contact in a `finally` took its place
            raise link from None


def _concerns_the_agent(error: BaseException, seen: GuardedRun) -> bool:
    """Otherwise it may come of made-up arguments or of this machine, in a tool that nobody asked to have run."""
    if (kind := frameworks.classify(error)) == "tool error":
        return False  # its handler would run after the guard
    if kind or is_framework(type(error).__module__) or missing_key(error):
        return True
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_about_the_machine = isinstance(error, OSError | ImportError) or module_of(frame) == "os"
    return (seen.ran_an_agent or bool(seen.gates_run)) and not is_about_the_machine
