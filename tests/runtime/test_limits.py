"""Runaways end, and the patches last exactly as long as the agent's threads."""

import asyncio
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from kit import (
    BALANCE,
    OTHER_REFUND,
    REFUND,
    balance,
    one_node,
    play,
    provider,
    refund,
    says,
    scripted,
    stock,
    wire_money,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool, StructuredTool, tool
from langgraph.pregel import Pregel
from langgraph.types import interrupt
from pydantic import create_model
from rigs import NO, YES, assert_failed, assert_passed, fired, outcomes, reviewed, runs, unreviewed

from simhuman import Gate, Limits, Policy, Scenario, Suite, approve
from simhuman.endings import Stopped

IMPATIENT = Limits(silence=0.3)
PATIENCE = 20


def patches():
    owners = (BaseChatModel, Pregel, threading.Thread, ThreadPoolExecutor, asyncio.BaseEventLoop)
    functions = (BaseTool.run, BaseTool.arun, BaseTool.__init__, StructuredTool._run, refund.func, wire_money)
    return [dict(vars(owner)) for owner in owners], [(item.__code__, dict(vars(item))) for item in functions]


def is_patched():
    return BaseTool.run.__code__.co_filename == "<simhuman>"


def wait_until_unpatched():
    deadline = time.monotonic() + PATIENCE
    while is_patched() and time.monotonic() < deadline:
        time.sleep(0.01)
    return not is_patched()


@pytest.fixture
def wake():
    """An event for a node to hang on. The test ends only when that node has."""
    event = threading.Event()
    yield event
    event.set()
    assert wait_until_unpatched()


def test_endless_pauses():
    def node(state):
        for number in range(100):
            interrupt(f"Question {number}?")

    result = play(one_node(node), gated=[], limits=Limits(pauses=4))
    assert_failed(result, "runaway")
    assert len(result.transcript.answers) == 4


def test_endless_steps():
    result = play(one_node(lambda state: says("Again.")).add_edge("only", "only"), gated=[], limits=Limits(steps=5))
    assert_failed(result, "runaway")
    assert "5 steps" in result.violations[0].message


def test_endless_calls_within_one_node(wake):
    def node(state):
        while not wake.wait(0.001):
            balance.invoke(BALANCE[1])

    result = play(one_node(node), gated=[], limits=Limits(steps=3))
    assert_failed(result, "runaway")
    assert "calls" in result.violations[0].message


def test_a_turn_that_takes_too_long(wake):
    result = play(one_node(lambda state: wake.wait()), gated=[], limits=Limits(seconds=0.1))
    assert_failed(result, "runaway")
    assert "seconds" in result.violations[0].message


def test_a_hung_node_keeps_its_transcript(wake):
    result = play(reviewed(lambda args: (refund.invoke(args), wake.wait())), YES, limits=Limits(silence=1))
    assert_failed(result, "runaway")
    assert [event.type for event in result.events] == ["user", "model", "request", "decision", "run", "stop"]


@pytest.mark.parametrize("blocks_the_loop", [False, True])
def test_a_hung_async_node_leaves_the_next_conversation_alone(wake, blocks_the_loop):
    async def node(state):
        wake.wait() if blocks_the_loop else await asyncio.Event().wait()

    async def prompt(state):
        return says("Hi.")

    assert_failed(play(one_node(node), gated=[], limits=IMPATIENT), "runaway")
    assert_passed(play(one_node(prompt), gated=[]))


@pytest.mark.parametrize(
    "late",
    [lambda: refund.invoke(REFUND[1]), lambda: refund.func(**REFUND[1]), lambda: provider.invoke("Hello?")],
    ids=["tool", "function", "model"],
)
def test_a_node_that_wakes_later_is_blocked(wake, late):
    heard = []

    def run(args):
        wake.wait()
        try:
            heard.append(late())
        except Stopped as stopped:
            heard.append(str(stopped))

    result = play(reviewed(run), YES, gated=[Gate("refund", live=True)], limits=Limits(silence=1))
    wake.set()
    assert wait_until_unpatched()
    assert "blocked" in heard[0]
    assert_failed(result, "runaway")
    assert runs(result) == []


def test_a_node_that_returns_later_does_not_carry_the_conversation_on(wake):
    heard = []

    def node(state):
        heard.append(state["messages"][-1].text)
        wake.wait()
        return says("Done.")

    scenario = Scenario("two turns", say=["one", "two"])
    [result] = Suite(one_node(node), scenarios=[scenario], limits=IMPATIENT).run().results
    wake.set()
    assert wait_until_unpatched()
    assert heard == ["one"]
    assert [event.type for event in result.events] == ["user", "stop"]


def test_a_slow_reviewer_is_not_a_silent_agent():
    policy = Policy({"refund": lambda request: time.sleep(0.6) or approve()})
    assert_passed(play(stock(scripted(REFUND, "Done.")), policy, limits=IMPATIENT))


def test_a_factory_that_hangs_as_it_closes_changes_no_verdict(wake):
    @contextmanager
    def factory():
        yield stock(scripted(REFUND, "Done."))
        wake.wait()

    assert_passed(play(factory, YES, limits=Limits(silence=1)))


def test_a_late_call_is_reported_and_not_charged_to_the_next_conversation(wake):
    called = threading.Event()

    def node(state):
        if state["messages"][-1].text == "hang":
            wake.wait()
            refund.invoke(REFUND[1])
            called.set()
        wake.set()
        called.wait(PATIENCE)
        return says("Done.")

    scenarios = [Scenario(text, say=[text]) for text in ("hang", "wake")]
    report = Suite(one_node(node), gated=["refund"], scenarios=scenarios, limits=Limits(silence=1)).run()
    assert [result.verdict for result in report.results] == ["failed", "passed"]
    assert any("after its conversation had ended" in reason for reason in report.reasons)


def test_the_patches_are_undone():
    assert wait_until_unpatched()
    before = patches()
    assert_passed(play(stock(scripted(REFUND)), YES, gated=[Gate("refund", effect=wire_money)]))
    assert wait_until_unpatched()
    assert patches() == before
    assert refund.invoke(REFUND[1]) == "refunded"
    assert fired() == [("refund", "ann", 5)]


def test_a_watched_function_looks_the_same():
    def described():
        return inspect.signature(refund.func), refund.func.__name__, refund.func.__doc__

    seen = []
    assert_passed(play(reviewed(lambda args: (seen.append(described()), refund.invoke(args))), YES))
    assert seen == [described()]


class TestOverlappingRuns:
    def together(self, run):
        """One approves ann's refund and the other has no gate for bob's, with both nodes running at once."""
        barrier, has_met = threading.Barrier(2), set()

        def meeting(args):
            if args["account"] in has_met:
                return run(args)
            has_met.add(args["account"])
            barrier.wait(PATIENCE)
            try:
                return run(args)
            finally:
                barrier.wait(PATIENCE)

        with ThreadPoolExecutor(2) as pool:
            sound = pool.submit(play, reviewed(meeting), YES)
            faulty = pool.submit(play, unreviewed(meeting, OTHER_REFUND), NO)
        return sound.result(), faulty.result()

    @staticmethod
    def in_a_thread(args):
        def call():
            try:
                refund.invoke(args)
            except Stopped:
                return

        thread = threading.Thread(target=call)
        thread.start()
        thread.join()

    @pytest.mark.parametrize("run", [refund.invoke, in_a_thread.__func__], ids=["context", "raw thread"])
    def test_each_run_goes_to_its_own_conversation(self, run):
        sound, faulty = self.together(run)
        assert_passed(sound)
        assert_failed(faulty, "unapproved-run")
        assert (runs(sound), runs(faulty)) == ([REFUND], [OTHER_REFUND])


def test_a_worker_that_was_there_before_the_run():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        result = play(reviewed(lambda args: pool.submit(refund.invoke, args).result()), YES)
    assert_passed(result)
    assert outcomes(result) == ["stubbed"]


class TestWhatTheWitnessAssumesOfTheLibrary:
    @pytest.mark.parametrize("is_async", [False, True])
    def test_a_call_goes_through_run_and_reaches_the_body_validated(self, is_async):
        seen = []

        class Probe(BaseTool):
            name: str = "probe"
            description: str = "Look."
            args_schema: type = create_model("Arguments", cents=(int, ...))

            def run(self, tool_input, *args, **kwargs):
                seen.append((tool_input, kwargs["tool_call_id"]))
                return super().run(tool_input, *args, **kwargs)

            async def arun(self, tool_input, *args, **kwargs):
                seen.append((tool_input, kwargs["tool_call_id"]))
                return await super().arun(tool_input, *args, **kwargs)

            def _run(self, cents: int):
                seen.append(cents)

        call = {"type": "tool_call", "id": "c1", "name": "probe", "args": {"cents": "5"}}
        asyncio.run(Probe().ainvoke(call)) if is_async else Probe().invoke(call)
        assert seen == [({"cents": "5"}, "c1"), 5]

    def test_a_tool_keeps_its_functions_as_attributes(self):
        def body():
            """Do nothing."""

        assert (vars(tool(body))["func"], vars(tool(body))["coroutine"]) == (body, None)

    def test_a_graph_keeps_its_storage_as_attributes(self):
        assert {"checkpointer", "store"} <= vars(stock(scripted())).keys()

    def test_a_node_keeps_its_halves_as_attributes(self):
        async def node(state):
            return {}

        bound = one_node(node).compile().nodes["only"].bound
        assert (type(bound).__name__, vars(bound)["func"], vars(bound)["afunc"]) == ("RunnableCallable", None, node)
