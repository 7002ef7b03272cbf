"""A suite's agent, loaded once for all of its conversations."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from types import FunctionType
from typing import Any, Self

from langchain_core.tools import BaseTool

from simhuman.agents import bypass, lifecycle, source, witness
from simhuman.agents.arguments import coerce
from simhuman.agents.inventory import Inventory, functions_of, plain
from simhuman.agents.local import LocalSession
from simhuman.agents.model_call import ToolSpec, specs_of
from simhuman.agents.patching import original_code
from simhuman.agents.reach import reach
from simhuman.agents.remote import Deployment, RemoteSession
from simhuman.agents.scope import Models, Scope, stage
from simhuman.agents.session import GraphSession
from simhuman.errors import UsageError
from simhuman.importing import load_object
from simhuman.keys import placeholder_keys
from simhuman.origins import is_library_file
from simhuman.target import Gate, Remote, Target
from simhuman.transcript import Args


class Agent:
    """Opens conversations, and remembers what they teach. Async graphs run on `loop`, or on a shared one."""

    def __init__(
        self, target: Target, cancelled: threading.Event, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self.target, self.cancelled, self.loop = target, cancelled, loop
        self.deployment = Deployment(target.agent, target) if isinstance(target.agent, Remote) else None
        self.source: Any = self.deployment or source.resolve(target.agent, target.folder)
        self.effects = {name: found for name, gate in target.gates.items() if (found := _effect(gate, target))}
        self.known_tools: set[str] = set()
        self.constants = reach([gate.when for gate in target.gates.values()], whole=False).constants
        """The literals in the agent's own code, where its routing words and limits are."""
        self.strays: list[str] = []
        self.long_lived: set[object] = set()
        self.is_async = False
        self.runs_alone = False
        self.last_inventory = Inventory()
        self._searched: set[str] = set()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def require_local(self) -> None:
        if self.deployment is not None:
            raise UsageError(
                "A deployed graph cannot be fuzzed or played back: its model cannot be replaced and its tools cannot "
                'be stubbed from here. Use its source instead, such as "langgraph.json:name".'
            )

    def lend_key(self, name: str) -> None:
        """Set a placeholder for the rest of the run, for an agent that builds its client in a node."""
        self._cleanup.enter_context(placeholder_keys([name]))

    def coerce(self, tool: str, args: Args) -> Args | None:
        """The arguments as that tool's body would get them, or None when it would refuse them."""
        return coerce(self.last_inventory.tools.get(tool), args)

    def spec_of(self, name: str) -> ToolSpec | None:
        tool = self.last_inventory.tools.get(name)
        return specs_of(tool)[0] if isinstance(tool, BaseTool) else None

    def is_bodiless(self, name: str) -> bool:
        """Whether a tool has no function, as is so for an agent's response format."""
        fields = vars(self.last_inventory.tools.get(name, self))
        return fields.get("func", True) is None and fields.get("coroutine") is None

    def is_users_own(self, name: str) -> bool:
        tool = self.last_inventory.tools.get(name)
        functions = [] if tool is None else functions_of(tool)
        return not functions or not is_library_file(original_code(functions[-1]).co_filename)

    def hands_over(self, name: str) -> bool:
        tool = self.last_inventory.tools.get(name)
        return tool is not None and name not in self.target.gates and self.last_inventory.traits(tool).hands_over

    def delegates(self, name: str) -> bool:
        tool = self.last_inventory.tools.get(name)
        return tool is not None and self.last_inventory.traits(tool).delegates

    @cached_property
    def inventory(self) -> Inventory:
        """The inventory of an agent that is not built anew for each conversation."""
        return Inventory(self.source, self.target.config, self.target.context)

    def met(self, inventory: Inventory) -> None:
        if inventory is not self.last_inventory:
            self.last_inventory = inventory
            self.constants = self.constants | inventory.reach.constants
        if unseen := self.target.gates.keys() - self.known_tools - self.effects.keys() - self._searched:
            witness.watch_by_name(unseen)
            self._searched |= unseen

    @contextmanager
    def conversation(self, models: Models, *, fuzzing: bool, is_async: bool) -> Iterator[GraphSession]:
        scope = Scope(self.target, models, fuzzing, self.known_tools, self.strays, self.effects, self.cancelled)
        if models.stand_in is not None:
            self.require_local()
            bypass.install()
        session: GraphSession
        if self.deployment is None:
            session = LocalSession(self, scope, is_async=is_async)
        else:
            session = RemoteSession(self.deployment, scope)
        try:
            with stage.admit(scope, alone=self.runs_alone):
                try:
                    yield session
                finally:
                    session.close()
        finally:
            lifecycle.outlive(scope)


def _effect(gate: Gate, target: Target) -> FunctionType | None:
    if gate.effect is None:
        return None
    named = load_object(gate.effect, target.folder) if isinstance(gate.effect, str) else gate.effect
    if isinstance(named, BaseTool) and named.name == gate.tool:
        return None  # the tool itself is watched anyway
    function = next(iter(functions_of(named)), None) if isinstance(named, BaseTool) else plain(named)
    if function is None:
        raise UsageError(
            f'The effect of "{gate.tool}" is {named!r}, which is not a Python function and cannot be watched. '
            "Name the function in your own code that calls it."
        )
    return function
