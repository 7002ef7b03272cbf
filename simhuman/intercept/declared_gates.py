"""The gates that the agent's own configuration names."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from simhuman.intercept import frameworks
from simhuman.intercept.attribution import Place, at
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Contact
from simhuman.intercept.guard.hooks import Guard
from simhuman.intercept.inventory import Inventory
from simhuman.protocol.endings import Blocked, Stopped
from simhuman.transcript import Args

When = Callable[[Args], Any] | None


def declared_in(inventory: Inventory) -> list[tuple[str, When]]:
    found = (adapter.declared_gates(held) for held in inventory.reach.instances for adapter in frameworks.in_use)
    return [pair for gates in found for pair in (gates or {}).items()]


def would_review(inventory: Inventory, tool: str) -> Callable[[Args], bool]:
    """A guess from the arguments alone, to choose calls that come to the gate. The tests run under the guard."""
    tests = [when for name, when in declared_in(inventory) if name == tool and when is not None]
    guard = Guard(_stop, Allowed([], Path()), is_strict=True)

    def guess(args: Args) -> bool:
        with suppress(Exception, Stopped), at(Place(guard=guard)):
            return all(when(args) for when in tests)
        return True

    return guess


def _stop(contact: Contact) -> NoReturn:
    raise Stopped(Blocked(f"A gate's own test {contact}, and was stopped."))
