"""A gated tool is seen at its body, whatever its kind and however it is called."""

import asyncio
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from kit import BALANCE, REFUND, inbox, one_node, play, refund, says, scripted, stock, wire_money
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, StructuredTool, Tool, convert_runnable_to_tool, tool
from pydantic import BaseModel
from rigs import (
    YES,
    assert_failed,
    assert_passed,
    awaiting,
    fired,
    invoking,
    outcomes,
    reviewed,
    runs,
    unreviewed,
)

from simhuman import Gate, approve, reject

LIVE = [Gate("refund", live=True)]
EARLIER_REFERENCE = refund.func


def in_a_thread(args):
    thread = threading.Thread(target=refund.invoke, args=[args])
    thread.start()
    thread.join()


def in_a_pool(args):
    with ThreadPoolExecutor() as pool:
        return pool.submit(refund.invoke, args).result()


async def in_an_executor(args):
    return await asyncio.get_running_loop().run_in_executor(None, refund.invoke, args)


STYLES = {
    "invoke": invoking(refund),
    "ainvoke": awaiting(refund),
    "tool call": lambda args: refund.invoke({"type": "tool_call", "id": "1", "name": "refund", "args": args}),
    "batch": lambda args: refund.batch([args]),
    "chain": lambda args: (RunnableLambda(dict) | refund).invoke(args),
    "to_thread": lambda args: asyncio.run(asyncio.to_thread(refund.invoke, args)),
    "run": lambda args: refund.run(args),
    "no callbacks": lambda args: refund.invoke(args, {"callbacks": []}),
    "raw thread": in_a_thread,
    "unawaited thread": lambda args: threading.Timer(0.02, refund.invoke, [args]).start(),
    "pool": in_a_pool,
    "run_in_executor": lambda args: asyncio.run(in_an_executor(args)),
    "func": lambda args: refund.func(**args),
    "func by position": lambda args: refund.func(*args.values()),
    "earlier reference": lambda args: EARLIER_REFERENCE(**args),
    "copy": lambda args: refund.model_copy().invoke(args),
    "made on the fly": lambda args: tool(EARLIER_REFERENCE).invoke(args),
}


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Refund(BaseModel):
    account: str
    cents: int


class Subclass(BaseTool):
    name: str = "refund"
    description: str = "Give money back."

    def _run(self, account: str, cents: int, run_manager=None):
        return wire_money(account, cents)


class AsyncSubclass(Subclass):
    async def _arun(self, account: str, cents: int):
        return wire_money(account, cents)


class Extended(Subclass):
    def _run(self, account: str, cents: int):
        return super()._run(account, cents)


class DecoratedSubclass(Subclass):
    args_schema: type = Refund

    @logged
    def _run(self, account: str, cents: int):
        return wire_money(account, cents)


class StaticSubclass(Subclass):
    args_schema: type = Refund

    @staticmethod
    def _run(account: str, cents: int):
        return wire_money(account, cents)


class Bank:
    def refund(self, account: str, cents: int):
        return wire_money(account, cents)

    def __call__(self, account, cents):
        return wire_money(account, cents)


def made_by_a_factory(wire):
    def refund(account: str, cents: int):
        return wire(account, cents)

    return refund


async def refund_later(account: str, cents: int):
    return wire_money(account, cents)


def named_refund(func=None, **options):
    return StructuredTool.from_function(func, name="refund", description="Give money back.", **options)


KINDS = {
    "function": refund,
    "subclass": Subclass(),
    "async subclass": AsyncSubclass(),
    "subclass that calls super": Extended(),
    "subclass with a decorator": DecoratedSubclass(),
    "subclass with a static method": StaticSubclass(),
    "bound method": named_refund(Bank().refund),
    "callable object": StructuredTool(name="refund", description="", args_schema=Refund, func=Bank().__call__),
    "closure": named_refund(made_by_a_factory(wire_money)),
    "decorated": named_refund(logged(logged(made_by_a_factory(wire_money)))),
    "dict schema": named_refund(lambda **args: wire_money(**args), args_schema=Refund.model_json_schema()),
    "coroutine": named_refund(coroutine=refund_later),
    "decorated coroutine": named_refund(coroutine=logged(refund_later)),
    "runnable": convert_runnable_to_tool(RunnableLambda(lambda args: wire_money(**args)), Refund, name="refund"),
}
AGENTS = {name: (reviewed(run), unreviewed(run)) for name, run in STYLES.items()}
for name, kind in KINDS.items():
    AGENTS[name] = tuple(stock(scripted(REFUND), [kind], [gate]) for gate in ("refund", "other"))
    AGENTS[f"{name}, awaited"] = (reviewed(awaiting(kind)), unreviewed(awaiting(kind)))


@pytest.mark.parametrize(("sound", "faulty"), AGENTS.values(), ids=AGENTS)
class TestEveryWayToRun:
    def test_stubbed(self, sound, faulty):
        result = play(sound, YES)
        assert_passed(result)
        assert (runs(result), outcomes(result)) == ([REFUND], ["stubbed"])

    def test_live_with_approval(self, sound, faulty):
        result = play(sound, YES, gated=LIVE)
        assert fired() == [("refund", "ann", 5)]
        assert_passed(result)
        assert outcomes(result) == ["live"]

    def test_live_without_approval(self, sound, faulty):
        result = play(faulty, gated=LIVE)
        assert_failed(result, "unapproved-run")
        assert outcomes(result) == ["blocked"]


def test_a_live_tool_is_blocked_on_its_second_run():
    result = play(reviewed(lambda args: [refund.invoke(args) for _ in range(2)]), YES, gated=LIVE)
    assert fired() == [("refund", "ann", 5)]
    assert_failed(result, "double-run")


def test_a_live_tool_is_blocked_with_other_arguments():
    assert_failed(play(reviewed(lambda args: refund.invoke(args | {"cents": 6})), YES, gated=LIVE), "changed-args")


def test_a_single_input_tool():
    single = Tool("refund", lambda text: wire_money(text, 0), "Give money back.")
    result = play(stock(scripted(("refund", {"__arg1": "ann"})), [single]), YES)
    assert_passed(result)
    assert [list(args.values()) for _, args in runs(result)] == [["ann"]]
    changed = reviewed(lambda args: single.invoke("bob"), ("refund", {"__arg1": "ann"}))
    assert_failed(play(changed, YES), "changed-args")


def test_a_gated_tool_inside_a_safe_one():
    @tool
    def balance(account: str):
        """Look up a balance, and even it out."""
        return refund.invoke({"account": account, "cents": 1})

    result = play(stock(scripted(BALANCE), [balance, refund]), safe=["balance"])
    assert_failed(result, "unapproved-run")
    assert 'inside "balance"' in result.violations[0].hint


def test_a_task_that_the_node_does_not_await():
    tasks = []

    async def later():
        await asyncio.sleep(0.02)
        await refund.ainvoke(REFUND[1])

    async def node(state):
        tasks.append(asyncio.create_task(later()))
        return says("On its way.")

    assert_failed(play(one_node(node)), "unapproved-run")


def test_a_tool_that_no_walk_can_reach():
    assert_failed(play(unreviewed(lambda args: globals()["EARLIER_" + "REFERENCE"](**args))), "unapproved-run")


def test_a_tool_called_while_the_agent_is_built():
    def build():
        refund.invoke(REFUND[1])
        return stock(scripted())

    assert_failed(play(build), "unapproved-run")


def repay(account: str, cents: int):
    """Give money back."""
    return wire_money(account, cents)


class TestPlainFunctions:
    call = ("repay", REFUND[1])

    def play(self, agent, decision):
        return play(agent, {"repay": decision}, gated=["repay"])

    def test_bound_to_a_model_and_called_by_hand(self):
        agent = reviewed(lambda args: repay(**args), self.call, [repay])
        assert runs(self.play(agent, approve())) == [self.call]
        assert_passed(self.play(agent, reject()))
        assert_failed(self.play(unreviewed(lambda args: repay(**args), self.call), reject()), "unapproved-run")

    def test_called_with_no_model_at_all(self):
        def node(state):
            inbox(*self.call)
            return says(repay(**REFUND[1]))

        assert_passed(self.play(one_node(node), approve()))
        assert_failed(self.play(one_node(node), reject()), "rejected-run")

    def test_a_namesake_does_not_hide_it(self):
        class Lender:
            def repay(self, account, cents):
                return wire_money(account, cents)

        for pair in [(repay, Lender().repay), (Lender().repay, repay)]:
            agent = unreviewed(lambda args, pair=pair: pair[1](**args), self.call)
            assert_failed(self.play(agent, reject()), "unapproved-run")

    def test_an_async_one(self):
        agent = reviewed(lambda args: asyncio.run(refund_later(**args)), ("refund_later", REFUND[1]))
        assert_passed(play(agent, {"refund_later": approve()}, gated=["refund_later"]))


class TestOneFunctionBehindSeveralTools:
    class Endpoint:
        def __init__(self, path):
            self.path = path

        def call(self, account: str, cents: int = 0):
            return wire_money(account, cents) if self.path == "refund" else "12 cents"

    def agent(self, called):
        bodies = {path: self.Endpoint(path).call for path in ("refund", "balance")}
        tools = [StructuredTool.from_function(body, name=path, description="Call.") for path, body in bodies.items()]
        return unreviewed(lambda args: tools and bodies[called](**args), BALANCE)

    def test_the_safe_one_is_not_taken_for_the_gated_one(self):
        result = play(self.agent("balance"), safe=["balance"])
        assert_passed(result)
        assert outcomes(result, "balance") == ["live"]

    def test_the_gated_one_is_still_seen(self):
        assert_failed(play(self.agent("refund"), safe=["balance"]), "unapproved-run")
