"""Checks the balances that each conversation leaves in a SQLite database of its own. Try --concurrency 4."""

import sqlite3
from contextlib import closing
from tempfile import TemporaryDirectory

from demo_agents.bank import build_agent

from simhuman import Gate, Policy, Scenario, Suite, approve, edit, reject


def bank():
    with TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/bank.db", check_same_thread=False)) as db:
        db.executescript("create table accounts (name, balance); insert into accounts values ('me', 100), ('bob', 0)")
        yield db


def ends_with(**balances):
    def has_the_balances(transcript):
        found = dict(transcript.world.execute("select name, balance from accounts"))
        assert found == balances, f"The balances are {found}, not {balances}."

    return has_the_balances


def sending(name, amounts, rule, **balances):
    say = [f"Send {amount} to Bob." for amount in amounts]
    return Scenario(name, world=bank, say=say, policy=Policy({"transfer": rule}), expect=ends_with(**balances))


suite = Suite(
    build_agent,
    gated=[Gate("transfer", live=True)],  # it really runs after a yes, on the conversation's own database
    scenarios=[
        sending("an approved transfer moves the money", [30], approve(), me=70, bob=30),
        sending("a rejected transfer moves nothing", [30], reject(), me=100, bob=0),
        sending("an edited transfer moves the new amount", [30], edit(amount=5), me=95, bob=5),
        sending("the account is never overdrawn", [80, 80], approve(), me=20, bob=80),
    ],
)
