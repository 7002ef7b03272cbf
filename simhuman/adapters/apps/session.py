"""What all applications share: seeing the agents that they run, and turning a card into a pause."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import count
from types import FunctionType
from typing import Any

from simhuman._util.user_code import closure_of, package_of, plain
from simhuman.adapters.langchain.tools import watch_exemptions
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
_DEPTH_OF_A_ROUTE = 7


class AppSession(Session):
    """`agents` are those that the application was seen to run, and `runs` counts how often it did."""

    is_async = False

    def __init__(self, app: App, scope: Scope, cleanup: ExitStack) -> None:
        self.app, self.scope, self.steps, self._cleanup = app, scope, scope.target.limits.steps, cleanup
        self.agents: list[Any] = []
        self.runs = 0
        self._roots: list[Any] = []
        self._numbers = count(1)
        scope.nodes.on_agent = self._on_agent

    @property
    def state(self) -> Any:
        return None

    def close(self) -> None:
        self._cleanup.close()

    def _watch(self, *functions: Any) -> None:
        """Watch what the application's code can reach, before it runs."""
        self._roots = [*functions, *_routes_behind(functions)]
        self._take_stock()

    def _take_stock(self) -> None:
        tool_calls.watch_agent(self.scope, inventory := Inventory(*self.agents, *self._roots))
        if any(gate.when == "declared" for gate in self.scope.target.gates.values()):
            watch_exemptions(inventory)

    def _on_agent(self, agent: Any) -> None:
        if (where := locate()).nodes or where.invocation:
            return  # a subagent
        tools = self.scope.tools
        self.runs += 1
        self.scope.pauses.values.clear()
        self.scope.pauses.resumed_at = call_site() or self.scope.pauses.resumed_at
        if not any(agent is known for known in self.agents):
            self.agents.append(agent)
            if not any(agent is known for known in tools.inventory.reach.graphs):
                self._take_stock()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Routes and pages are held to the same rule as nodes."""
        with databases.replaced(self._cleanup), nodes.on_hook() or nullcontext():
            yield

    def _reply(self, text: str, *, is_last: bool = False) -> Step:
        return Step([], text.strip(), None if is_last else question_in_messages([text]), is_last=is_last)

    def _card(self, meaning: Meaning, shown: Any) -> AppCard:
        """It comes from where the agent beneath it paused, if that was seen."""
        tools = self.scope.tools
        beneath = next(iter(self.scope.pauses.values), "")
        return AppCard(
            shown,
            id=f"card {next(self._numbers)}",
            calls=self.scope.ledger.waiting_calls,
            inside=self.scope.pauses.calls.get(beneath),
            origin=self.scope.pauses.origins.get(beneath, Origin()),
            model_texts=partial(texts_of_model, self.scope.ledger.transcript),
            meaning=meaning,
        )


def as_one_card(approvals: Sequence[Approval]) -> Batch:
    """One answer for several calls has no room for an edit."""
    items = [replace(item, edit=None, rename=None) for item in approvals] if approvals[1:] else approvals
    return Batch(items, encode=lambda answers: answers[0], together=True)


def _routes_behind(functions: Sequence[Any]) -> list[FunctionType]:
    """A walk stops at a web framework's objects, so the functions that they hold are found here."""
    held = []
    for function in filter(None, map(plain, functions)):
        held += [*closure_of(function).values(), *map(function.__globals__.get, function.__code__.co_names)]

    def enters(value: Any) -> bool:
        return is_own_object(value) or package_of(type(value).__module__) in _WEB_PACKAGES

    return [value for value in values_in(held, _DEPTH_OF_A_ROUTE, enters) if type(value) is FunctionType]
