"""What the tests of the adapters for the Agents SDK and Pydantic AI share."""

import sys
from dataclasses import dataclass
from pathlib import Path

from kit import FIRED, NO_CONDITIONS, play

from simhuman import Fuzz, Suite, approve
from simhuman.learn.learner import fill_in

PAY = ("pay", {"to": "ann", "amount": 5})


@dataclass
class Customer:
    name: str


def transfer(to, amount):
    FIRED.append((to, amount))
    return "sent"


def pay(to: str, amount: int) -> str:
    """Send money."""
    return transfer(to, amount)


def paying(agent, rule=None, **suite):
    return play(agent, {"pay": rule or approve()}, **{"gated": ["pay"]} | suite)


def search(agent, awkward=False, **suite):
    """The first result of a short search."""
    suite = {"gated": ["pay"], "ignore": NO_CONDITIONS} | suite
    return Suite(agent, scenarios=[Fuzz(examples=0, awkward=awkward)], **suite).run(exit_first=True).results[0]


def with_no_flags(agent):
    suite = Suite(agent, ignore=NO_CONDITIONS, scenarios=[entry := Fuzz(examples=0, outside="block")])
    fill_in(suite.plan, entry, 0)
    return suite.run(exit_first=True)


def server_command():
    """The server writes what really ran to `calls.txt`."""
    return {
        "command": sys.executable,
        "args": [str(Path(__file__).with_name("bank_server.py")), str(Path("calls.txt").absolute())],
    }
