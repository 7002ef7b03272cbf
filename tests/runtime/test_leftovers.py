"""Work that a turn leaves running, and a search that is stopped."""

import asyncio
import gc
import json
import queue
import threading
import time
from contextvars import copy_context
from pathlib import Path

import pytest
from kit import REFUND, broken, cli, one_node, play, refund, says
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel._runner import PregelRunner

from simhuman import Scenario, Suite
from simhuman.runtime import threads


@pytest.fixture
def wake(monkeypatch):
    monkeypatch.setattr(threads, "GRACE_SECONDS", 0.05)
    yield (event := threading.Event())
    event.set()
    while threads.has_lingering_work():
        time.sleep(0.01)


def run(node):
    """The scenario is filtered, so that only what was left running can keep it from passing."""
    return Suite(one_node(node), gated=["refund"], scenarios=[Scenario("only", say="Go.")]).run(keyword="only")


def in_a_thread(work):
    def node(state):
        threading.Thread(target=work).start()
        return says("Later.")

    return node


def assert_in_doubt(report):
    assert report.verdict == "inconclusive"
    assert 'can reach "refund"' in report.reasons[0]


def test_a_thread_that_may_yet_call_a_gated_tool(wake):
    assert_in_doubt(run(in_a_thread(lambda: wake.wait() and refund.invoke(REFUND[1]))))


def test_a_task(wake):
    tasks = []

    async def later():
        while not wake.is_set():
            await asyncio.sleep(0.01)
        await refund.ainvoke(REFUND[1])

    async def node(state):
        tasks.append(asyncio.create_task(later()))
        return says("Later.")

    assert_in_doubt(run(node))


def test_a_delayed_callback(wake):
    handles = []

    async def node(state):
        handles.append(asyncio.get_running_loop().call_later(60, refund.invoke, REFUND[1]))
        return says("Later.")

    report = run(node)
    handles[0].cancel()
    assert_in_doubt(report)


def test_other_work_is_only_noted(wake):
    def node(state):
        threading.Thread(target=wake.wait).start()
        return says(refund.name)

    report = run(node)
    assert "What it does later was not seen" in " ".join(report.notes)
    assert report.verdict == "passed"


def test_a_worker_that_waits_on_its_queue_has_no_work(wake):
    jobs = queue.Queue()

    def serve():
        while args := jobs.get():
            refund.invoke(args)

    report = run(in_a_thread(serve))
    jobs.put(None)
    assert report.verdict == "passed"


def test_a_line_that_only_reads_like_that_is_still_at_work(wake):
    class Slow:
        def get(self):
            return wake.wait() and REFUND[1]

    def serve():
        refund.invoke(wake.wait() and Slow().get())

    assert_in_doubt(run(in_a_thread(serve)))


def test_a_search_that_is_stopped_reports_its_finding_unshrunk():
    Path("bot.py").write_text(
        "import os, signal, time\n"
        "from kit import *\n"
        "seen = []\n"
        "def act(state):\n"
        "    if seen[1:]:  # one call only shows what it does with its arguments\n"
        "        os.kill(os.getpid(), signal.SIGTERM)\n"
        "        time.sleep(30)\n"
        "    seen.append(1)\n"
        "    return {'messages': [refund.invoke(call) for call in proposed(state)]}\n"
        "graph = by_hand(provider, act, [refund])\n"
    )
    done = cli("fuzz", "bot.py:graph", "--gated", "refund", "--outside", "report", "--json", "report.json")
    [result] = json.loads(Path("report.json").read_text())["results"]
    assert (done.returncode, result["violations"][0]["check"], result["shrunk"]) == (1, "unapproved-run", False)
    assert Path(result["case"]).exists()


def test_a_result_that_comes_after_its_sibling_has_failed_logs_no_traceback(monkeypatch, caplog):
    commit, has_failed = PregelRunner.commit, threading.Event()

    def late_commit(runner, task, error):
        if task.name == "slow":
            time.sleep(0.2)  # the graph shuts its pool meanwhile
        commit(runner, task, error)

    def fails(state):
        has_failed.set()
        raise ValueError("no")

    monkeypatch.setattr(PregelRunner, "commit", late_commit)
    builder = StateGraph(MessagesState).add_node(fails).add_node("slow", lambda state: has_failed.wait() and {})
    assert broken(play(builder.add_edge(START, "fails").add_edge(START, "slow"), gated=[])) == {"agent-crash"}
    assert "after shutdown" not in caplog.text


def test_a_task_that_a_collected_object_starts_changes_no_context_variable():
    """Model clients close themselves in this way. A change during a collection can crash Python 3.11."""
    closed, was_unchanged = [], []

    async def close():
        closed.append(True)

    class Client:
        def __del__(self):
            asyncio.get_running_loop().create_task(close())

    async def node(state):
        client = Client()
        client.itself = client
        del client
        before = gc.get_referents(copy_context())
        gc.collect()
        was_unchanged.append(before[-1] is gc.get_referents(copy_context())[-1])
        await asyncio.sleep(0)
        return says("Hello.")

    assert (play(one_node(node), gated=[]).verdict, closed, was_unchanged) == ("passed", [True], [True])
