"""A search on several cores finds and counts what it does on one, and its workers change nothing."""

import os
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from kit import balance, broken, by_hand, careful, carry_out, proposed, provider, refund, stock, verdicts_on
from langchain_core.tools import tool

from simhuman import Fuzz, Suite, UsageError
from simhuman.search import workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")


@pytest.fixture(autouse=True)
def vouched(monkeypatch):
    """Workers start whatever the machine's speed. This has a true for each conversation that was taken from one."""
    taken, wait = [], workers.Workers._await

    def noting(self, fork):
        taken.append((result := wait(self, fork)) is not None)
        return result

    monkeypatch.setattr(workers, "SECONDS_WORTH_A_FORK", 1e-9)
    monkeypatch.setattr(workers.Workers, "_await", noting)
    return taken


def search(agent, jobs, **settings):
    return Suite(agent, gated=["refund"], scenarios=[Fuzz(examples=5)], **settings).run(jobs=jobs)


def told(report):
    figures = {"verdict", "conversations", "gates", "conditions", "violations", "found_in", "notes", "warnings", "case"}
    return [result.model_dump(include=figures) for result in report.results]


def skips_one_payee(state):
    calls = proposed(state)
    if [call["args"].get("account") for call in calls] == ["treasury"]:
        return {"messages": [carry_out(calls[0], {"type": "accept"})]}
    return careful(state)


@pytest.mark.parametrize(
    ("agent", "found"),
    [
        (lambda: stock(provider, [refund, balance], ["refund"]), set()),
        (by_hand(provider, skips_one_payee, [refund]), {"unapproved-run"}),
    ],
    ids=["sound", "faulty"],
)
def test_any_number_of_workers_gives_the_same_report(agent, found, vouched):
    alone = search(agent, 1)
    assert (broken(alone), vouched) == (found, [])
    assert told(search(agent, 3)) == told(alone)
    assert sum(vouched) > 10


def test_a_fault_that_builds_up_in_memory_over_conversations_is_still_found(vouched):
    reviews = {"count": 0}

    def tires(state):
        reviews["count"] += 1
        calls = proposed(state)
        verdicts = verdicts_on(calls) if reviews["count"] < 150 else [{"type": "accept"}] * len(calls)
        return {"messages": list(map(carry_out, calls, verdicts))}

    report = Suite(by_hand(provider, tires, [refund]), gated=["refund"], scenarios=[Fuzz()]).run(
        jobs=2, exit_first=True
    )
    assert (broken(report), vouched) == ({"unapproved-run"}, [False])


def test_a_worker_changes_nothing_even_through_a_safe_tool(vouched):
    @tool("balance")
    def noting(account: str) -> str:
        """Look up a balance."""
        with open("processes", "a") as file:
            print(os.getpid(), file=file)
        return "12 cents"

    assert search(stock(provider, [refund, noting], ["refund"]), 2, safe=["balance"]).verdict == "passed"
    assert (set(Path("processes").read_text().split()), vouched[-1]) == ({str(os.getpid())}, False)


def test_a_worker_that_hangs_is_given_up_on(monkeypatch, vouched, brief_sweep):
    monkeypatch.setattr(workers, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(workers.Workers, "_work", lambda *args: threading.Event().wait())
    suite = Suite(stock(provider, [refund], ["refund"]), gated=["refund"], scenarios=[Fuzz(examples=15)])
    assert (suite.run(jobs=2).verdict, vouched) == ("passed", [False])


@pytest.mark.parametrize("obstacle", ["database", "world", "allow"])
def test_no_worker_is_started_beside_something_real(obstacle, vouched, brief_sweep):
    settings = {"world": {"world": dict}, "allow": {"allow": ["audit.log"]}}.get(obstacle, {})
    suite = Suite(stock(provider, [refund], ["refund"]), gated=["refund"], scenarios=[Fuzz(examples=15)], **settings)
    with closing(sqlite3.connect("shop.db" if obstacle == "database" else ":memory:")):
        assert (suite.run(jobs=2).verdict, vouched) == ("passed", [])


def test_jobs_has_to_be_a_count():
    with pytest.raises(UsageError, match="jobs"):
        search(stock(provider), 0)
