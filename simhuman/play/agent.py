"""A suite's agent, loaded once for all of its conversations."""

import asyncio
import copy
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from types import FunctionType
from typing import Self

from simhuman._util import user_code
from simhuman._util.api_keys import placeholder_keys
from simhuman._util.functions import plain
from simhuman._util.imports import load_object
from simhuman.adapters.listing import adapter_for, resolve
from simhuman.errors import UsageError, did_you_mean
from simhuman.intercept import frameworks, lifecycle, provider_requests, threads
from simhuman.intercept.analysis.ways import Ways
from simhuman.intercept.attribution import live_conversations
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.copies import Copies
from simhuman.intercept.inventory import KnownTools
from simhuman.intercept.leftovers import describe_leftovers
from simhuman.intercept.scope import Lifetime, Models, Scope, Tools
from simhuman.intercept.visits import Visits
from simhuman.intercept.watchdog import Watchdog
from simhuman.ledger import Ledger
from simhuman.play.worlds import World
from simhuman.protocol.session import Session
from simhuman.spec.outside import Outside
from simhuman.spec.surroundings import Surroundings
from simhuman.spec.target import Gate, Target, effect_advice
from simhuman.spec.world import NO_WORLD
from simhuman.transcript import Event


@dataclass
class Needs:
    """What the agent's conversations have shown that it needs: the async API, or the process to itself."""

    async_api: bool = False
    solitude: bool = False
    copies: Copies | None = None
    """Those to keep for all conversations, since the agent remembers having made a file in them."""


class Agent:
    """Opens conversations, and remembers what they teach. `late_calls` are calls that came after their conversation."""

    def __init__(
        self, target: Target, cancelled: threading.Event, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self.target, self.cancelled, self.loop = target, cancelled, loop
        self.tools, self._held = KnownTools(target.gates.values()), ExitStack()
        self._resolved = resolve(target.agent, target.folder)
        if inspect.isfunction(self._resolved):
            user_code.adopt(self._resolved.__module__)
        self.load()
        self.effects = {name: found for name, gate in target.gates.items() if (found := _effect(gate, target))}
        self.late_calls: list[str] = []
        self.needs = Needs()
        self.watcher: Callable[[], Callable[[Event], None]] | None = None
        """Gives a listener for each conversation's events."""
        self._long_lived: set[object] = set()
        self.scenario_visits = Visits()
        self._busy: list[Scope] = []
        self.first_writers: dict[str, Copies] = {}
        """The copies in which each path was written first."""
        self._allowed = cache(lambda more: Allowed([*target.allow, *more], target.folder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    def load(self) -> None:
        """This is done again once a factory has shown that it builds for another framework."""
        lifecycle.use(adapter := adapter_for(self._resolved))
        self.dialects, self.tools.model_layer = adapter.dialects(self.target), adapter.model_layer
        self.source = adapter.load(replace(self.target, agent=self._resolved), self.loop)
        self._held.callback(self.source.close)

    def within(self, surroundings: Surroundings) -> "Agent":
        """The same agent for one scenario. What its conversations teach is shared."""
        variant = copy.copy(self)
        if surroundings:
            variant.target = surroundings.over(self.target)
            variant.load()
        return variant

    def require_local(self) -> None:
        if not self.source.is_local:
            raise UsageError(
                "A deployed graph cannot be fuzzed or played back: its model cannot be replaced and its tools cannot "
                'be stubbed from here. Use its source instead, such as "langgraph.json:name".'
            )

    def lend_key(self, name: str) -> None:
        """Set a placeholder for the rest of the run, for an agent that builds its client in a node."""
        self._held.enter_context(placeholder_keys([name]))

    def unknown_tool(self, name: str, source: str) -> str | None:
        """Why a tool's name in the suite proves nothing, if the agent has no such tool."""
        if name in self.tools.names or name in self.effects:
            return None
        if (why := self.tools.unwatchable.get(name)) is not None:
            return f'{source} names "{name}", which {why}, so it has no body to watch or to stub.'
        known = sorted(self.tools.names)
        advice = did_you_mean(name, known) or (f" Its tools are: {', '.join(known)}." if known else "")
        return f'{source} names "{name}", but the agent has no tool of that name.{advice}'

    def unknown_gates(self, but: Sequence[str] = ()) -> list[str]:
        problems = ((name, self.unknown_tool(name, "gated=")) for name in self.target.gates if name not in but)
        return [
            problem + f" {effect_advice(name)}" * (name not in self.tools.unwatchable)
            for name, problem in problems
            if problem
        ]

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
        life, tools = Lifetime(self.cancelled, self.late_calls), Tools(self.tools, self.effects)
        allowed = self._allowed(outside.allow if outside else ())
        if world.value is not NO_WORLD:
            allowed = allowed.with_world(world.value, world.files)
        mode, copies = (outside and outside.mode) or self.target.outside, self.needs.copies or Copies()
        scope = Scope(self.target, life, models, tools, allowed, mode, outside is not None, copies, world.value)
        if beside is not None:
            scope.cleanup, scope.ledger, scope.copies = beside[0].cleanup, Ledger("b"), beside[0].copies
        scope.ledger.transcript.world = None if world.value is NO_WORLD else world.value
        scope.ledger.listener = self.watcher and self.watcher()
        session = self.source.open(scope, is_async=is_async, beside=beside[1] if beside else None)
        watchdog = Watchdog(scope, session, self._long_lived)
        with (
            lifecycle.patched_for(life),
            live_conversations.admit_beside(scope)
            if beside
            else live_conversations.admit(scope, alone=self.needs.solitude),
            scope.cleanup,
            closing(watchdog),
        ):
            if models.stand_in is not None:
                self.require_local()
            provider_requests.install()
            yield scope, session, watchdog
        if outside is None:
            self.scenario_visits.add(scope.remarks.visits)
        if threads.is_busy(life):
            self._busy.append(scope)
        for path in scope.copies.written:
            self.first_writers.setdefault(path, scope.copies)
        if not threads.is_busy(life):
            scope.copies = Copies()  # an outcome keeps its scope, and need not keep the files

    def leftovers(self) -> dict[str, bool]:
        """A sentence on each piece of work that still runs, and whether it may yet call a gated tool."""
        return dict(item for scope in self._busy for item in describe_leftovers(scope))

    @property
    def ways(self) -> Ways:
        return Ways(self.tools.latest, self.target.gates, self.effects)


def _effect(gate: Gate, target: Target) -> FunctionType | None:
    if gate.effect is None or gate.is_inline:
        return None
    named = load_object(gate.effect, target.folder) if isinstance(gate.effect, str) else gate.effect
    tool = frameworks.ask(lambda adapter: adapter.as_tool(named))
    if tool is not None and tool.name == gate.tool:
        return None  # the tool itself is watched anyway
    function = plain(named) if tool is None else next(iter(tool.bodies), None)
    if function is None:
        raise UsageError(
            f'The effect of "{gate.tool}" is {named!r}, which is not a Python function and cannot be watched. '
            "Name the function in your own code that calls it."
        )
    return function
