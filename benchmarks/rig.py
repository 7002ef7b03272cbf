"""The graph that the benchmarks share, the bare loops that they compare with, and the clock."""

import asyncio
import gc
import os
import subprocess
import sys
import time
import uuid
from statistics import median
from tempfile import TemporaryDirectory

from kit import ROOT, stock
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from simhuman import Policy, Scenario, Suite, approve

YES = {"decisions": [{"type": "approve"}]}
MESSAGE = {"messages": [("user", "Refund me.")]}


@tool
def refund(account: str, cents: int) -> str:
    """Give money back."""
    return "Done."


@tool("refund")
async def async_refund(account: str, cents: int) -> str:
    """Give money back."""
    return "Done."


class Model(BaseChatModel):
    """Calls the tool after each user message and then replies, taking `wait` seconds each time."""

    wait: float = 0

    @property
    def _llm_type(self):
        return "benchmark"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=tools, **kwargs)

    def _reply(self, messages):
        call = {"name": "refund", "args": {"account": "ann", "cents": 5}, "id": f"c{len(messages)}"}
        message = AIMessage("", tool_calls=[call]) if messages[-1].type == "human" else AIMessage("Refunded.")
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        if self.wait:
            time.sleep(self.wait)
        return self._reply(messages)

    async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
        await asyncio.sleep(self.wait)
        return self._reply(messages)


def agent(wait=0, is_async=False):
    return stock(Model(wait=wait), [async_refund if is_async else refund], ["refund"])


def thread():
    return {"configurable": {"thread_id": str(uuid.uuid4())}}


def bare(graph, conversations, turns=1, **options):
    graph = graph.copy({"checkpointer": InMemorySaver()})
    for _ in range(conversations):
        config = thread()
        for _ in range(turns):
            graph.invoke(MESSAGE, config, **options)
            graph.invoke(Command(resume=YES), config, **options)


async def bare_async(graph, conversations):
    graph = graph.copy({"checkpointer": InMemorySaver()})
    for _ in range(conversations):
        await graph.ainvoke(MESSAGE, config := thread())
        await graph.ainvoke(Command(resume=YES), config)


def harness(graph, conversations, turns=1, **options):
    scenario = Scenario("refunds", say=["Refund me."] * turns, policy=Policy({"refund": approve()}))
    report = Suite(graph, gated=["refund"], scenarios=[scenario]).run(repeat=conversations, **options)
    assert report.verdict == "passed", report.results[0]


def command(*args, source=ROOT):
    """The work of running Python in an empty folder, with simhuman from `source`."""

    def run():
        with TemporaryDirectory() as folder:
            env = os.environ | {"PYTHONPATH": str(source)}
            subprocess.run([sys.executable, *args], cwd=folder, env=env, check=True, capture_output=True)

    return run


def timed(work, clock=time.perf_counter):
    gc.collect()
    started = clock()
    work()
    return clock() - started


def side_by_side(*works, rounds=5):
    """The median seconds of each. They take turns, after one round to warm up."""
    times = [[timed(work) for work in works] for _ in range(rounds + 1)][1:]
    return [median(column) for column in zip(*times, strict=True)]
