"""The gates that the agent's own configuration names."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from simhuman._util.functions import plain
from simhuman.intercept import frameworks, patching
from simhuman.intercept.attribution import Place, agent_place, at
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Contact
from simhuman.intercept.guard.hooks import Guard
from simhuman.intercept.inventory import Inventory
from simhuman.intercept.scope import Scope
from simhuman.protocol.endings import Blocked, Stopped
from simhuman.transcript import Args, ToolCall

When = Callable[[Args], Any] | None


def declared_in(inventory: Inventory) -> list[tuple[str, When]]:
    holders = [*inventory.reach.instances, *(tool.native for tool in inventory.reach.tools)]
    found = (adapter.declared_gates(held) for held in holders for adapter in frameworks.in_use)
    return [pair for gates in found for pair in (gates or {}).items()]


def would_review(inventory: Inventory, tool: str) -> Callable[[Args], bool]:
    """A guess from the arguments alone, to choose calls that come to the gate. The tests run under the guard."""
    tests = [when for name, when in declared_in(inventory) if name == tool and when is not None]
    guard = Guard(_stop, Allowed([], Path()))

    def guess(args: Args) -> bool:
        with suppress(Exception, Stopped), at(Place(guard=guard)):
            return all(when(args) for when in tests)
        return True

    return guess


def _stop(contact: Contact) -> NoReturn:
    raise Stopped(Blocked(f"A gate's own test {contact}, and was stopped."))


def watch_test(test: Any, call_in: Callable[[tuple[Any, ...]], ToolCall | None]) -> None:
    """See which calls a gate's own test lets through. `call_in` finds the call among the test's arguments."""

    def hook(args: tuple[Any, ...], kwargs: dict[str, Any]) -> AbstractContextManager[Any] | None:
        found = agent_place()
        return _deciding(found[1], call) if found is not None and (call := call_in(args)) is not None else None

    if (function := plain(test) or plain(test.__call__)) is not None:
        patching.intercept(function, hook)


@contextmanager
def _deciding(scope: Scope, call: ToolCall) -> Iterator[patching.Attempt]:
    yield (attempt := patching.Attempt())
    scope.tools.known.conditional.add(call.tool)
    others = [other for other in scope.tools.exempt if other != call]
    scope.tools.exempt[:] = others if attempt.result else [*others, call]
