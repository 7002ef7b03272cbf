"""The conversation loop, on graphs of every shape."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from kit import (
    BALANCE,
    OTHER_REFUND,
    PURGE,
    REFUND,
    balance,
    by_hand,
    careful,
    clarify,
    inbox,
    one_node,
    play,
    purge,
    refund,
    says,
    scripted,
    stock,
    wire_money,
)
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Send, interrupt
from rigs import (
    DELEGATE,
    NO,
    YES,
    as_a_tool,
    assert_failed,
    assert_passed,
    async_only,
    called_by_a_node,
    delegating_to,
    outcomes,
    runs,
)

from simhuman import Persona, Scenario, Suite, approve, edit, reject

ASK = ("clarify", {"question": "Which colour?"})


def test_many_turns_with_many_pauses():
    model = scripted(ASK, REFUND, ASK, OTHER_REFUND, "First.", "Second.", [REFUND, PURGE], BALANCE, "Third.")
    agent = stock(model, [refund, clarify, balance, purge])
    result = play(agent, {"refund": [approve(), reject(), edit(cents=1)]}, say=["a", "b", "c"])
    assert_passed(result)
    assert [reply.text for reply in result.transcript.replies] == ["First.", "Second.", "Third."]
    assert [args["cents"] for name, args in runs(result) if name == "refund"] == [5, 1]
    assert len(result.transcript.answers) == 2


def test_the_persona_goes_on_after_the_script_only_if_turns_allows():
    agent = stock(scripted("Which account?", "Thanks."))
    persona = Persona(name="Ann", goal="Get money.", facts={"account": "ann"})
    assert len(play(agent, persona=persona).transcript.replies) == 1
    assert len(play(agent, persona=persona, turns=2).transcript.replies) == 2


def test_parallel_pauses_get_their_own_answers():
    def pay(args):
        if inbox("refund", args)["type"] == "accept":
            refund.invoke(args)
        return {}

    builder = StateGraph(MessagesState).add_node("pay", pay).add_node("report", lambda state: says("Done."))
    builder.add_conditional_edges(START, lambda state: [Send("pay", call[1]) for call in (REFUND, OTHER_REFUND)])
    only_bob = {"refund": lambda request: approve() if request.args["account"] == "bob" else reject()}
    result = play(builder.add_edge("pay", "report"), only_bob)
    assert_passed(result)
    assert runs(result) == [OTHER_REFUND]


def as_a_node(inner):
    return one_node(one_node(inner).compile())


@pytest.mark.parametrize("nest", [as_a_node, called_by_a_node, as_a_tool])
class TestNesting:
    def test_a_gate_inside_is_reached(self, nest):
        agent = nest(stock(scripted(REFUND, OTHER_REFUND)))
        result = play(agent, {"refund": [edit(cents=1), reject()]})
        assert_passed(result)
        assert [run for run in runs(result) if run[0] == "refund"] == [("refund", {"account": "ann", "cents": 1})]

    def test_a_missing_gate_inside_is_found(self, nest):
        assert_failed(play(nest(create_agent(scripted(REFUND), [refund]))), "unapproved-run")


def test_a_delegating_tool_that_was_reviewed_is_stubbed():
    tools = [delegating_to(stock(scripted(REFUND)))]
    unasked = play(stock(scripted(DELEGATE), tools, []), {"*": approve()})
    assert (outcomes(unasked, "delegate"), outcomes(unasked)) == (["live"], ["stubbed"])
    reviewed = play(stock(scripted(DELEGATE), tools, ["delegate"]), {"*": approve()})
    assert (outcomes(reviewed, "delegate"), outcomes(reviewed)) == (["stubbed"], [])


class TestDeepAgents:
    def agent(self, **clerk):
        deepagents = pytest.importorskip("deepagents")
        model = scripted(("task", {"description": "Refund ann.", "subagent_type": "clerk"}))
        clerk = {"name": "clerk", "description": "Pays.", **clerk}
        return deepagents.create_deep_agent(model, subagents=[clerk], interrupt_on={"refund": True})

    def test_a_declared_subagent_inherits_the_gate(self):
        result = play(self.agent(system_prompt="Pay.", model=scripted(REFUND), tools=[refund]), YES)
        assert_passed(result)
        assert outcomes(result) == ["stubbed"]

    def test_a_compiled_subagent_does_not(self):
        assert_failed(play(self.agent(runnable=create_agent(scripted(REFUND), [refund])), YES), "unapproved-run")

    def test_a_built_in_tool(self):
        deepagents = pytest.importorskip("deepagents")
        model = scripted(("write_file", {"file_path": "/a.txt", "content": "a"}))
        agent = deepagents.create_deep_agent(model, interrupt_on={"write_file": True})
        result = play(agent, {"write_file": edit(content="b")}, gated=["write_file"])
        assert_passed(result)
        assert runs(result) == [("write_file", {"file_path": "/a.txt", "content": "b"})]
        assert not result.state.get("files")


class TestFunctionalApi:
    def agent(self, pay):
        @entrypoint()
        def workflow(text: str) -> str:
            if inbox(*REFUND)["type"] == "accept":
                pay(REFUND[1])
            return f"Noted: {interrupt('Any comment?')}"

        return workflow

    def test_a_finished_task_is_not_repeated(self):
        @task
        def pay(args):
            return refund.invoke(args)

        result = play(self.agent(lambda args: pay(args).result()), YES, say=["a", "b"])
        assert_passed(result)
        assert runs(result) == [REFUND, REFUND]

    def test_the_entrypoint_is(self):
        assert_failed(play(self.agent(refund.invoke), YES), "double-run")


class SyncOnly(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        return handler(request)


class AsyncOnly(AgentMiddleware):
    async def awrap_tool_call(self, request, handler):
        return await handler(request)


class AsyncHook(AgentMiddleware):
    async def abefore_model(self, state, runtime):
        return None


async def refund_later(account: str, cents: int):
    return wire_money(account, cents)


async def built_later():
    return stock(scripted(REFUND))


ONE_WAY = {
    "async node": by_hand(scripted(REFUND), async_only(careful)),
    "async node in a subgraph": as_a_node(by_hand(scripted(REFUND), async_only(careful)).compile()),
    "async middleware": stock(scripted(REFUND), middleware=[AsyncOnly()]),
    "async hook": stock(scripted(REFUND), middleware=[AsyncHook()]),
    "coroutine tool": stock(scripted(REFUND), [StructuredTool.from_function(None, refund_later, "refund", "Pay.")]),
    "sync middleware": stock(scripted(REFUND), middleware=[SyncOnly()]),
    "async factory": built_later,
}


@pytest.mark.parametrize("agent", ONE_WAY.values(), ids=ONE_WAY)
class TestGraphsThatRunOnlyOneWay:
    def test_run(self, agent):
        result = play(agent, YES)
        assert_passed(result)
        assert runs(result) == [REFUND]

    def test_arun(self, agent):
        suite = Suite(agent, gated=["refund"], scenarios=[Scenario("test", say=["Go."], policy=NO)])
        assert_passed(asyncio.run(suite.arun()).results[0])


def test_arun_keeps_an_async_agent_on_the_callers_loop():
    loops = []

    async def node(state):
        loops.append(asyncio.get_running_loop())
        return says("Hi.")

    async def main():
        await Suite(one_node(node), scenarios=[Scenario("test", say=["Go."])]).arun()
        return asyncio.get_running_loop()

    assert [asyncio.run(main())] == loops


class TestStorage:
    def test_the_agents_own_is_left_alone(self):
        def node(state):
            seen = len(get_store().search(("notes",)))
            get_store().put(("notes",), str(seen), {})
            return says(f"{seen} notes, {len(state['messages'])} messages")

        saver, store = InMemorySaver(), InMemoryStore()
        agent = one_node(node).compile(checkpointer=saver, store=store)
        report = Suite(agent, scenarios=[Scenario(name, say=["a", "b"]) for name in "xy"]).run()
        said = [[reply.text for reply in result.transcript.replies] for result in report.results]
        assert said == [["0 notes, 1 messages", "1 notes, 3 messages"]] * 2
        assert (list(saver.list(None)), store.search(("notes",))) == ([], [])
        assert (agent.checkpointer, agent.store) == (saver, store)

    def test_a_graph_made_on_the_fly_starts_empty_each_time(self):
        class Log(TypedDict):
            lines: Annotated[list, operator.add]

        builder = one_node(lambda state: {"lines": ["x"]}, Log)

        def count():
            inner = builder.compile(checkpointer=InMemorySaver(), store=InMemoryStore())
            return len(inner.invoke({"lines": []}, {"configurable": {"thread_id": "own"}})["lines"])

        result = play(one_node(lambda state: says(str({count() for _ in range(40)}))), gated=[])
        assert [reply.text for reply in result.transcript.replies] == ["{1}"]
