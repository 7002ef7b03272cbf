"""Runs a tool's own code under the guard, and says what its first contact with the outside means."""

import asyncio
import copy
import os
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from simhuman._util.imports import missing_key
from simhuman._util.user_code import is_framework, is_own_code
from simhuman.inspection.walker import Reach, classify, pause_ids
from simhuman.record import Blocked, Stopped, Unobservable
from simhuman.runtime.arguments import Received
from simhuman.runtime.crashes import one_line
from simhuman.runtime.guard.contacts import Allowed, Contact, Touch, module_of
from simhuman.runtime.guard.hooks import Guard
from simhuman.runtime.patching import Attempt, original_code
from simhuman.runtime.run_records import late_call, note_result, record_gated, stubbed
from simhuman.runtime.scope import GuardedRun, NodeContact, Place, Scope, at, place
from simhuman.runtime.stubs import skip_waits
from simhuman.spec.target import effect_advice
from simhuman.transcript import Run

_DEEPEST = 4


def remember(found: Reach, names: Collection[str]) -> Callable[[], None]:
    """Returns a function that restores the globals, shared variables and attributes of these names."""
    undo: list[Callable[[], Any]] = []
    namespaces = [function.__globals__ for function in found.functions]
    namespaces += [vars(item) for item in found.instances if hasattr(item, "__dict__")]
    for namespace in {id(namespace): namespace for namespace in namespaces}.values():
        for name in namespace.keys() & names:
            undo += [partial(namespace.__setitem__, name, namespace[name]), *_contents(namespace[name], _DEEPEST)]
    for function in found.functions:
        for name, cell in zip(original_code(function).co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a cell may be empty
                value = cell.cell_contents
                undo += (
                    [partial(setattr, cell, "cell_contents", value), *_contents(value, _DEEPEST)]
                    if name in names
                    else []
                )

    def restore() -> None:
        for step in undo:
            step()

    return restore


def _contents(value: Any, depth: int) -> Iterator[Callable[[], Any]]:
    if value is os or value is os.environ:
        yield partial(_refill, os.environ, dict(os.environ))
    elif isinstance(value, ModuleType | type):
        if is_own_code(value.__name__ if isinstance(value, ModuleType) else value.__module__):
            settings = ((name, item) for name, item in vars(value).items() if not name.startswith("__"))
            for name, item in list(settings):
                if isinstance(item, str | int | float | dict | list | set | None):
                    yield partial(setattr, value, name, item)
                    yield from _contents(item, depth - 1)
    elif depth > 0 and isinstance(value, dict | list | set):
        yield partial(_refill, value, copy.copy(value))
        for item in value.values() if isinstance(value, dict) else value:
            yield from _contents(item, depth - 1)
    elif hasattr(value, "__dict__") and (type(value) is SimpleNamespace or is_own_code(type(value).__module__)):
        yield from _contents(vars(value), depth)


def _refill(container: Any, saved: Any) -> None:
    if isinstance(saved, dict):  # other threads may be reading it, so it is never empty in between
        for key in container.keys() - saved.keys():
            del container[key]
        container.update(saved)
    else:
        container.clear()
        (container.extend if isinstance(saved, list) else container.update)(saved)


@contextmanager
def unlisted(where: Place, scope: Scope, run: Run, received: Received) -> Iterator[Attempt]:
    """If it is stopped in a search, or fails by itself there, it counts as stubbed. A real model gets no stub."""
    assert where.invocation is not None
    tool = where.invocation.tool
    leads, own = scope.leads_of(tool), set(map(original_code, tool.bodies))
    # It may get into a helper in a way that reading does not show.
    helpers = {code: helper for code, helper in (scope.working_helpers | leads.helpers).items() if code not in own}
    seen = where.invocation.guarded = GuardedRun(tool.name, leads)
    scope.remarks.guarded.append(seen)
    if leads.memory and scope.fuzzing:
        scope.cleanup.callback(remember(scope.tools.inventory.traits(tool).reach, leads.memory))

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
        skip_waits()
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
        while link is not None and pause_ids(link) is None:
            link = link.__context__
        if link is not None:  # a contact in a `finally` took its place
            raise link from None


def _concerns_the_agent(error: BaseException, seen: GuardedRun) -> bool:
    """Otherwise it may come of made-up arguments or of this machine, in a tool that nobody asked to have run."""
    if (kind := classify(error)) == "tool error":
        return False  # its handler would run after the guard
    if kind or is_framework(type(error).__module__) or missing_key(error):
        return True
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_about_the_machine = isinstance(error, OSError | ImportError) or module_of(frame) == "os"
    return (seen.ran_an_agent or bool(seen.gates_run)) and not is_about_the_machine
