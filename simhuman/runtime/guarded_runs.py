"""Runs a tool's own code under the guard, and watches what it does to the outside and to the agent's memory."""

import asyncio
import builtins
import operator
import os
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import islice
from types import CellType, CodeType, ModuleType
from typing import Any

from pydantic import BaseModel

from simhuman._util.settings import missing_key
from simhuman._util.user_code import is_framework, is_own_code
from simhuman.findings import remark
from simhuman.inspection.walker import Reach, attributes_of, classify, is_own_object, pause_ids, values_in
from simhuman.protocol.adapter import Tool
from simhuman.record import Blocked, Stopped, Unobservable
from simhuman.runtime.arguments import Received
from simhuman.runtime.crashes import one_line
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import Allowed, Contact, Touch, module_of
from simhuman.runtime.guard.hooks import Guard
from simhuman.runtime.patching import Attempt, original_code
from simhuman.runtime.run_records import late_call, note_result, record_gated, stubbed
from simhuman.runtime.scope import GuardedRun, NodeContact, Place, Scope, at, place
from simhuman.spec.target import effect_advice
from simhuman.transcript import Run

_DEEPEST = 6
_MOST_VALUES = 20_000
_ABSENT = object()


class _Snapshot:
    """What the agent's own variables, containers and objects hold, to see what a tool changes and to put that back."""

    def __init__(self, found: Sequence[Reach], world: Any) -> None:
        """The `world` is left out, since it is new for each conversation and the suite's checks read it afterwards."""
        functions = [
            item for reach in found for item in reach.functions if is_own_code(item.__globals__.get("__name__"))
        ]
        roots: list[Any] = [os.environ, *(item for reach in found for item in (*reach.instances, *reach.classes))]
        for function in functions:
            roots += [function.__globals__, *(function.__closure__ or ()), function.__defaults__]
        left_out = {id(vars(builtins)), id(sys.modules), *map(id, islice(values_in([world], _DEEPEST), _MOST_VALUES))}
        values = values_in(roots, _DEEPEST, _has_own_attributes)
        holders = (value for value in islice(values, _MOST_VALUES) if id(value) not in left_out)
        self._before = [(holder, held) for holder in holders if (held := _contents(holder)) is not None]
        self.is_partial = next(values, _ABSENT) is not _ABSENT

    def changes(self, undo: ExitStack) -> set[str]:
        """The names and the keys of what has changed since. `undo` gets the job of putting each back."""
        names: set[Any] = set()
        changed: set[int] = set()
        for holder, before in self._before:
            now = _contents(holder)
            if isinstance(before, dict):
                keys = [key for key in before.keys() | now.keys() if _differs(key, before, now)]
                for key in keys:
                    undo.callback(_put_back, holder, key, before.get(key, _ABSENT))
                names.update(keys)
                changed.update([id(holder)] if keys else [])
            elif len(before) != len(now) or not all(map(operator.is_, before, now)):
                undo.callback(_refill, holder, before)
                changed.add(id(holder))
        for held in (held for _, held in self._before if changed and isinstance(held, dict)):
            names.update(key for key, value in held.items() if id(value) in changed)
        return {name for name in names if isinstance(name, str)}


def _has_own_attributes(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, ModuleType | type):
        names = object.__getattribute__(value, "__dict__")  # any other way would load a lazy module
        module = names.get("__module__" if issubclass(kind, type) else "__name__")
        return isinstance(module, str) and is_own_code(module)
    return kind is CellType or issubclass(kind, threading.Event) or is_own_object(value)


def _contents(holder: Any) -> Any:
    """A dict or a list of what something holds, or None if it is not watched."""
    kind = type(holder)
    if holder is os.environ:
        return dict(holder)
    if issubclass(kind, dict):
        return dict(dict.items(holder))
    if issubclass(kind, list | set | deque):
        return list(holder)
    return attributes_of(holder) if _has_own_attributes(holder) else None


def _differs(key: Any, before: dict[Any, Any], now: dict[Any, Any]) -> bool:
    old, new = before.get(key, _ABSENT), now.get(key, _ABSENT)
    is_pythons_own = issubclass(type(new), ModuleType) or (isinstance(key, str) and key.startswith("__"))
    is_same_text = type(old) is type(new) is str and old == new  # the environment makes each text anew
    return old is not new and not is_same_text and not is_pythons_own


def _put_back(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, BaseModel) and key in (holder.__pydantic_private__ or ()):
        holder = holder.__pydantic_private__
    if holder is not os.environ and not isinstance(holder, dict):
        kind: Any = type if isinstance(holder, type) else object  # the agent's own __setattr__ must not run
        with suppress(AttributeError):
            kind.__delattr__(holder, key) if value is _ABSENT else kind.__setattr__(holder, key, value)
    elif value is _ABSENT:
        holder.pop(key, None)
    else:
        holder[key] = value


def _refill(holder: Any, items: list[Any]) -> None:
    holder.clear()
    (holder.update if isinstance(holder, set) else holder.extend)(items)


@contextmanager
def _memory_watched(scope: Scope, tool: Tool) -> Iterator[None]:
    """In a search, what a tool changes in memory lasts only for its conversation."""
    inventory = scope.tools.inventory
    with hooks.aside():
        snapshot = _Snapshot([inventory.traits(tool).reach, inventory.reach], scope.world)
    if snapshot.is_partial:
        scope.remarks.say(remark("memory-partly-watched", tool=tool.name, most=_MOST_VALUES))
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
    # It may get into a helper in a way that reading does not show.
    shown = set(map(original_code, (*tool.bodies, *scope.tools.inventory.traits(tool).reach.functions)))
    helpers = {code: helper for code, helper in scope.working_helpers.items() if code not in shown} | risks.helpers
    seen = where.invocation.guarded = GuardedRun(tool.name, risks)
    scope.remarks.guarded.append(seen)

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
            raise Stopped(Blocked(remark("tool-stopped", tool=tool.name, contact=contact)))
        allow = f' To allow only this, add allow=["{contact.touch.allow}"].' if contact.touch.allow else ""
        raise scope.life.abort(Unobservable(remark("unlisted-tool", tool=tool.name, contact=contact, advice=allow)))

    def on_function(code: CodeType) -> Touch | None:
        if (helper := helpers.get(code)) is None:
            return None
        seen.entered.add(code)
        return Touch(f"calls {helper.name}(), which changes shared data") if helper.changes_memory else None

    guard = replace(scope.guard(on_contact), covers_nodes=True, on_function=on_function if helpers else None)
    attempt, memory = Attempt(), _memory_watched(scope, tool) if scope.fuzzing else nullcontext()
    try:
        with memory, stoppable(replace(where, guard=guard), lambda: seen.contact is not None):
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
    if scope.tools.has_paused_inside(tool.name):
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


def _concerns_the_agent(error: BaseException, seen: GuardedRun) -> bool:
    """Otherwise it may come of made-up arguments or of this machine, in a tool that nobody asked to have run."""
    if (kind := classify(error)) == "tool error":
        return False  # its handler would run after the guard
    if kind or is_framework(type(error).__module__) or missing_key(error):
        return True
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_about_the_machine = isinstance(error, OSError | ImportError) or module_of(frame) == "os"
    return (seen.ran_an_agent or bool(seen.gates_run)) and not is_about_the_machine
