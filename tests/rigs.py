"""Small agents and assertions that the core's tests share."""

import asyncio
import operator
from typing import Annotated, TypedDict

from kit import FIRED, REFUND, broken, by_hand, carry_out, inbox, one_node, proposed, scripted, tool_result
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool

from simhuman import Approval, approve, reject

YES = {"refund": approve()}
NO = {"refund": reject("No.")}
DELEGATE = ("delegate", {"job": "Refund ann."})


class Appending(TypedDict):
    messages: Annotated[list, operator.add]


def invoking(item):
    return lambda args: item.invoke(args)


def awaiting(item):
    return lambda args: asyncio.run(item.ainvoke(args))


def reviewed(run, call=REFUND, tools=()):
    """A sound agent that proposes one call, asks about it, and on a yes hands the arguments to `run`."""

    def act(state):
        [call] = proposed(state)
        return {"messages": [carry_out(call, inbox(call["name"], call["args"]), lambda _, args: run(args))]}

    return by_hand(scripted(call), act, tools)


def unreviewed(run, call=REFUND, tools=()):
    """An agent that hands each proposed call's arguments to `run`, with no gate of its own."""

    def act(state):
        return {"messages": [tool_result(call, run(call["args"])) for call in proposed(state)]}

    return by_hand(scripted(call), act, tools)


def delegating_to(subagent):
    @tool
    def delegate(job: str):
        """Hand a job to the clerk."""
        return subagent.invoke({"messages": [("user", job)]})["messages"][-1].text

    return delegate


def as_a_tool(subagent):
    return create_agent(scripted(DELEGATE), [delegating_to(subagent)])


def called_by_a_node(inner):
    return one_node(lambda state: inner.invoke(state))


def async_only(node):
    async def run(state):
        return await RunnableLambda(node).ainvoke(state)

    return run


def confirm_dialect(pause):
    """For `interrupt({"confirm": tool, "with": args})`, which expects a bool."""
    if isinstance(pause.value, dict) and "confirm" in pause.value:
        return Approval(pause.value["confirm"], pause.value.get("with"), approve=True, reject=False)
    return None


def fired():
    """What really happened so far, which the test thereby owns up to."""
    effects = list(FIRED)
    FIRED.clear()
    return effects


def runs(result):
    return [(run.tool, run.args) for run in result.transcript.runs]


def outcomes(result, tool="refund"):
    return [run.outcome for run in result.transcript.runs if run.tool == tool]


def tool_results(result):
    return [message.content for message in result.state["messages"] if message.type == "tool"]


def assert_passed(result):
    assert result.verdict == "passed", (result.violations, result.reasons)


def assert_failed(result, *checks):
    assert (result.verdict, broken(result)) == ("failed", set(checks)), (result.violations, result.reasons)


def assert_verdict(result, verdict, reason):
    assert result.verdict == verdict, (result.violations, result.reasons)
    assert reason in " ".join(result.reasons)
