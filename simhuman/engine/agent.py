"""A suite's agent, loaded once for all of its conversations, and the world of each."""

import asyncio
import copy
import inspect
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from types import FunctionType
from typing import Any, Self

from simhuman._util import user_code
from simhuman._util.imports import load_object
from simhuman._util.settings import Placeholders
from simhuman._util.user_code import layers_of, plain
from simhuman.adapters.listing import adapter_for, resolve
from simhuman.errors import HarnessError, UsageError, describe, did_you_mean
from simhuman.findings import Remark, remark
from simhuman.inspection.inventory import GateFinder, KnownTools
from simhuman.inspection.walker import ask
from simhuman.protocol.adapter import Session
from simhuman.record import Contact
from simhuman.runtime import debugger, threads
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import Allowed
from simhuman.runtime.guard.copies import Copies
from simhuman.runtime.guard.hooks import Guard
from simhuman.runtime.ledger import Ledger
from simhuman.runtime.place import Place, at, live_conversations
from simhuman.runtime.provider_requests import install
from simhuman.runtime.scope import Lifetime, Models, Scope, Stubs, Tools, Visits
from simhuman.runtime.stubs import skip_waits
from simhuman.runtime.threads import describe_leftovers, patched_for, use
from simhuman.runtime.watchdog import Watchdog, entered
from simhuman.spec.target import Gate, Outside, Surroundings, Target, effect_advice
from simhuman.spec.world import NO_WORLD, is_manager
from simhuman.transcript import Event

_in_use: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)
"""By the id of a context manager. One object cannot be two conversations' worlds at once."""


class World:
    """One conversation's. If it is to stay open for a test's own assertions, `outlives` gets the job of closing it."""

    def __init__(self, given: Any, loop: asyncio.AbstractEventLoop | None, outlives: ExitStack | None = None) -> None:
        self._given, self._loop, self._outlives = given, loop, outlives
        self._open = ExitStack()
        self.value: Any = NO_WORLD
        self.files: list[str] = []
        """The files and folders that were made for it."""
        self.is_one_object = is_manager(given) and not hasattr(given, "_recreate_cm")
        self._turn: AbstractContextManager[Any] = _in_use[id(given)] if self.is_one_object else ExitStack()

    def __enter__(self) -> Self:
        self._turn.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        try:
            self._open.close()
        finally:
            self._turn.__exit__(None, None, None)

    def enter(self) -> None:
        """A new one. A conversation that is played again must not find what its first attempt did."""
        if self._given is None:
            return
        try:
            with at(Place()):  # it is the suite's code, so no tool is stubbed for it
                self._open.close()
                self.files = []
                with hooks.under(Guard(self._note_new_file, Allowed(), is_full=False)):
                    self.value = self._made()
        except Exception as error:
            raise HarnessError(f"world= raised {describe(error)}. It is called with no arguments.") from error

    def leave(self) -> list[str]:
        """What went wrong, if anything."""
        if self._outlives is not None:
            self._outlives.push(self._open.pop_all())
        try:
            with at(Place()):
                self._open.close()
        except Exception as error:
            return [f"world= raised {describe(error)} as it was closed. Check the end state with expect=."]
        return []

    def _note_new_file(self, contact: Contact) -> None:
        """What was there before may be real data, which it only copies."""
        path = contact.touch.allow
        if contact.touch.kind == "file" and path is not None and not os.path.lexists(path):
            self.files.append(os.path.abspath(path))

    def _made(self) -> Any:
        given = self._given
        if is_manager(given):
            # What @contextmanager returns is used up by one `with`, and this is how it makes another.
            made = given._recreate_cm() if hasattr(given, "_recreate_cm") else given
        elif inspect.isgenerator(made := given()):
            made = contextmanager(lambda: made)()
        elif inspect.isasyncgen(made):
            made = asynccontextmanager(lambda: made)()
        elif hasattr(made, "cursor") and hasattr(made, "close"):
            self._open.callback(made.close)  # `with` would begin a transaction on a connection, and not close it
            return made
        value = entered(made, self._open, self._loop)
        return made if value is None and not hasattr(made, "gen") and is_manager(made) else value


@dataclass
class Needs:
    """What the agent's conversations have shown that it needs: the async API, or the process to itself."""

    async_api: bool = False
    solitude: bool = False
    copies: Copies | None = None
    """Those to keep for all conversations, since the agent remembers having made a file in them."""


class Agent:
    """Opens conversations, and remembers what they teach. `late_calls` are calls that came after their conversation."""

    conversations = 0
    """How many were opened in this process."""

    def __init__(
        self, target: Target, cancelled: threading.Event, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self.target, self.cancelled, self.loop = target, cancelled, loop
        self.tools, self._held = KnownTools(target.gates.values()), ExitStack()
        self._placeholders, self._lent = Placeholders(), self._held.enter_context(ExitStack())
        self._resolved = resolve(target.agent, target.folder)
        if inspect.isfunction(self._resolved):
            user_code.adopt(self._resolved.__module__)
        self.load()
        self.effects = {name: found for name, gate in target.gates.items() if (found := _effect(gate, target))}
        self.late_calls: list[Remark] = []
        self.needs = Needs()
        self.watcher: Callable[[], Callable[[Event], None]] | None = None
        """Gives a listener for each conversation's events."""
        self._long_lived: set[object] = set()
        self.scenario_visits = Visits()
        self._busy: list[Scope] = []
        self.first_writers: dict[str, Copies] = {}
        """The copies in which each path was written first."""
        self.misfits: dict[object, str | None] = {}
        """For each kind of crash, the tool whose placeholder it was found to come of, or None."""
        self._allowed = cache(lambda names: Allowed(names, target.folder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    def load(self) -> None:
        """This is done again once a factory has shown that it builds for another framework."""
        use(adapter := adapter_for(self._resolved))
        self.dialects, self.tools.model_layer = adapter.dialects(self.target), adapter.model_layer
        self._stubbed_functions = _stubbed_functions(self.target)
        self.source = adapter.load(replace(self.target, agent=self._resolved), self.loop)
        self._held.callback(self.source.close)

    def within(self, surroundings: Surroundings) -> "Agent":
        """The same agent for one scenario. What its conversations teach is shared."""
        variant = copy.copy(self)
        if surroundings:
            variant.target = surroundings.over(self.target)
            variant.load()
        return variant

    def with_no_live_gate(self, *ignored: str) -> "Agent":
        variant = copy.copy(self)
        gates = {name: replace(gate, live=False) for name, gate in self.target.gates.items()}
        variant.target = replace(self.target, gates=gates, ignore=self.target.ignore | set(ignored))
        if any(gate.live for gate in self.target.gates.values()):
            variant.load()
        return variant

    def for_a_trial(self, target: Target) -> "Agent":
        """The same agent for a conversation that is not shown, and that counts for nothing."""
        variant = copy.copy(self)
        variant.target, variant.watcher, variant.scenario_visits = target, None, Visits()
        variant.late_calls, variant._busy = [], []
        return variant

    def require_local(self) -> None:
        if not self.source.is_local:
            raise UsageError(
                "A deployed graph cannot be fuzzed or played back: its model cannot be replaced and its tools cannot "
                'be stubbed from here. Use its source instead, such as "langgraph.json:name".'
            )

    def lend_settings(self, watchdog: Watchdog) -> bool:
        """Set placeholders for what a node has lacked, for the rest of the run. Says whether to try again."""
        if watchdog.error is None and not self._placeholders.is_guessing:
            return False
        self._lent.close()
        has_more = self._placeholders.learn(watchdog.error, watchdog.misses)
        self._lent.enter_context(self._placeholders.lent())
        return has_more

    def has_tool(self, name: str) -> bool:
        return name in self.tools.names or name in self.effects

    def unknown_tool(self, name: str, source: str) -> Remark:
        """For a name that `source` gives, and that the agent has no tool of."""
        if (why := self.tools.unwatchable.get(name)) is not None:
            return remark("tool-has-no-body", source=source, tool=name, why=why)
        known = sorted(self.tools.names)
        advice = did_you_mean(name, known) or (f" Its tools are: {', '.join(known)}." if known else "")
        if source == "gated=":
            advice += f" {effect_advice(name)}"
        return remark("unknown-tool", source=source, tool=name, advice=advice)

    def unknown_gates(self) -> list[Remark]:
        return [self.unknown_tool(name, "gated=") for name in self.target.gates if not self.has_tool(name)]

    @contextmanager
    def conversation(
        self,
        models: Models,
        outside: Outside | None,
        world: World,
        *,
        is_async: bool,
        beside: tuple[Scope, Session] | None = None,
    ) -> Iterator[tuple[Scope, Session, Watchdog]]:
        """A conversation `beside` an open one is a second user's, with the same built agent."""
        Agent.conversations += 1
        life, tools = Lifetime(self.cancelled, self.late_calls), Tools(self.tools, self.effects)
        allowed = self._allowed((*self.target.allow, *(outside.allow if outside else ())))
        if world.value is not NO_WORLD:
            allowed = allowed.with_world(world.value, world.files)
        mode, copies = (outside and outside.mode) or self.target.outside, self.needs.copies or Copies()
        stubs, is_searching = Stubs(self._stubbed_functions), outside is not None
        scope = Scope(self.target, life, models, tools, stubs, allowed, mode, is_searching, copies, world.value)
        if beside is not None:
            scope.cleanup, scope.ledger, scope.copies = beside[0].cleanup, Ledger("b"), beside[0].copies
        scope.ledger.transcript.world = None if world.value is NO_WORLD else world.value
        scope.ledger.listener = self.watcher and self.watcher()
        session = self.source.open(scope, is_async=is_async, beside=beside[1] if beside else None)
        watchdog = Watchdog(scope, session, self._long_lived)
        with (
            patched_for(life),
            live_conversations.admit_beside(scope)
            if beside
            else live_conversations.admit(scope, alone=self.needs.solitude or self.source.needs_solitude),
            scope.cleanup,
            closing(watchdog),
        ):
            if models.stand_in is not None:
                self.require_local()
            install()
            debugger.install()
            if scope.fuzzing:
                skip_waits()
            yield scope, session, watchdog
        if outside is None:
            self.scenario_visits.add(scope.remarks.visits)
        for path in scope.copies.written:
            self.first_writers.setdefault(path, scope.copies)
        if threads.is_busy(life):
            self._busy.append(scope)
        else:
            scope.copies = Copies()  # an outcome keeps its scope, and need not keep the files

    def leftovers(self) -> list[Remark]:
        """A doubt about each piece of work that still runs and may yet call a gated tool, and a note on any other."""
        return list(
            dict.fromkeys(item for scope in self._busy for item in describe_leftovers(scope.life, scope.gate_finder))
        )

    @property
    def gate_finder(self) -> GateFinder:
        return GateFinder(self.tools.latest, self.target.gates, self.effects)


def _effect(gate: Gate, target: Target) -> FunctionType | None:
    if gate.effect is None or gate.is_inline:
        return None
    named = load_object(gate.effect, target.folder) if isinstance(gate.effect, str) else gate.effect
    tool = ask(lambda adapter: adapter.as_tool(named))
    if tool is not None and tool.name == gate.tool:
        return None  # the tool itself is watched anyway
    function = plain(named) if tool is None else next(iter(tool.bodies), None)
    if function is None:
        raise UsageError(
            f'The effect of "{gate.tool}" is {named!r}, which is not a Python function and cannot be watched. '
            "Name the function in your own code that calls it."
        )
    return function


def _stubbed_functions(target: Target) -> dict[FunctionType, Any]:
    functions = {}
    for name in (name for name in target.stubs if ":" in name):
        if (function := plain(load_object(name, target.folder))) is None or callable(target.stubs[name]):
            raise UsageError(f'stubs= has "{name}". Name a function of your own there, and give it a plain value.')
        functions[layers_of(function)[-1]] = target.stubs[name]
    return functions
