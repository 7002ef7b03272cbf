"""What all applications share: seeing the agents that they run, and turning a card into a pause."""

import asyncio
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from types import FunctionType
from typing import Any

from simhuman._util.user_code import closure_of, package_of, plain
from simhuman.adapters.langchain.tools import watch_middleware
from simhuman.adapters.langgraph import databases
from simhuman.dialects.questions import question_in_messages
from simhuman.inspection.inventory import Inventory
from simhuman.inspection.walker import is_own_object, values_in
from simhuman.pauses import AppCard, Approval, Batch, Meaning, Origin
from simhuman.protocol.adapter import Session, Step
from simhuman.runtime import nodes, tool_calls
from simhuman.runtime.model_calls import texts_of_model
from simhuman.runtime.place import locate
from simhuman.runtime.run_records import call_site
from simhuman.runtime.scope import Scope
from simhuman.spec.app import App

_WEB_PACKAGES = ("starlette", "fastapi", "flask", "httpx", "httpx2")


@dataclass(eq=False)
class AppSession(Session):
    """`agents` are those that the application was seen to run, and `runs` counts how often it did.

    A session `beside` another is the second user's.
    """

    app: App
    scope: Scope
    cleanup: ExitStack
    loop: asyncio.AbstractEventLoop | None
    beside: "AppSession | None"
    agents: list[Any] = field(default_factory=list)
    runs: int = 0
    _cards_shown: int = 0

    def _watch(self, *functions: Any) -> None:
        """Watch what the application's code can reach, before it runs."""
        self.scope.nodes.on_agent = self._on_agent
        self._roots = [*functions, *_routes_behind(functions)]
        self._watch_tools()

    def _watch_tools(self) -> None:
        tool_calls.watch_agent(self.scope, inventory := Inventory(*self.agents, *self._roots))
        watch_middleware(inventory, self.scope.target.gates.values())

    def _on_agent(self, agent: Any) -> None:
        if (where := locate()).nodes or where.invocation:
            return  # a subagent
        pauses = self.scope.pauses
        self.runs += 1
        pauses.values.clear()
        pauses.resumed_at = call_site() or pauses.resumed_at
        if not any(agent is known for known in self.agents):
            self.agents.append(agent)
            if not any(agent is known for known in self.scope.tools.inventory.reach.graphs):
                self._watch_tools()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Routes and pages are held to the same rule as nodes."""
        with databases.replaced(self.cleanup), nodes.on_hook() or nullcontext():
            yield

    def _reply(self, text: str, *, is_last: bool = False) -> Step:
        return Step([], text.strip(), None if is_last else question_in_messages([text]), is_last=is_last)

    def _card(self, meaning: Meaning, shown: Any, screen: str = "") -> AppCard:
        """It comes from where the agent beneath it paused, if that was seen."""
        pauses = self.scope.pauses
        beneath = next(iter(pauses.values), "")
        self._cards_shown += 1
        return AppCard(
            shown,
            id=f"card {self._cards_shown}",
            calls=self.scope.ledger.waiting_calls,
            inside=pauses.calls.get(beneath),
            origin=pauses.origins.get(beneath, Origin()),
            model_texts=partial(texts_of_model, self.scope.ledger.transcript),
            meaning=meaning,
            screen=screen,
        )


def as_one_card(approvals: Sequence[Approval]) -> Batch:
    """One answer for several calls has no room for an edit."""
    items = [replace(item, edit=None, rename=None) for item in approvals] if len(approvals) > 1 else approvals
    return Batch(items, encode=lambda answers: answers[0], together=True)


def _routes_behind(functions: Sequence[Any]) -> list[FunctionType]:
    """A walk stops at a web framework's objects, so the functions that they hold are found here, at any depth."""
    held = []
    for function in filter(None, map(plain, functions)):
        held += [*closure_of(function).values(), *map(function.__globals__.get, function.__code__.co_names)]

    def enters(value: Any) -> bool:
        return is_own_object(value) or package_of(type(value).__module__) in _WEB_PACKAGES

    return [value for value in values_in(held, sys.maxsize, enters) if type(value) is FunctionType]
