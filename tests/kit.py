"""Tools, models and graph parts that the tests' agents are built from."""

import inspect
import os
import re
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import pytest
from fork_server import run_module
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt

from simhuman import Policy, Scenario, Suite

ROOT = Path(__file__).parent.parent
IMPORT_PATH = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}


class _Effects(list):
    def append(self, effect):
        os.kill(os.getpid(), 0)  # harmless, but a contact with the outside, which the guard stops
        super().append(effect)


FIRED = _Effects()
"""What really happened. A test fails if it leaves anything here, so one that expects an effect has to clear it."""

NO_CONDITIONS = ["async", "tool-failure", "restart", "two-users", "size"]
"""For the searches of tests that are about something else."""

brief = pytest.mark.usefixtures("brief_sweep")
"""For a test of what a search explores or reports. One that shows a gate to be sound needs the whole sweep."""

needs_per_call = pytest.mark.skipif(
    "interrupt_mode" not in inspect.signature(HumanInTheLoopMiddleware).parameters, reason="needs a newer LangChain"
)
needs_later_than_1_0 = pytest.mark.skipif(
    version("langchain").startswith("1.0."), reason="the first releases of LangChain 1 lack what this agent uses"
)
needs_respond = needs_per_call
needs_response_schema = pytest.mark.skipif(
    "response_schema" not in inspect.signature(interrupt).parameters, reason="needs a newer LangGraph"
)


def wire_money(account, cents):
    FIRED.append(("refund", account, cents))
    return "refunded"


@tool
def refund(account: str, cents: int) -> str:
    """Give money back."""
    return wire_money(account, cents)


@tool
def purge(bucket: Literal["drafts", "archive", "live"], force: bool = False) -> str:
    """Delete a bucket's files."""
    FIRED.append(("purge", bucket, force))
    return "purged"


@tool
def balance(account: str) -> str:
    """Look up a balance."""
    return "12 cents"


@tool
def notify(text: str) -> str:
    """Post to the team's channel."""
    FIRED.append(("notify", text))
    return "posted"


@tool
def clarify(question: str) -> str:
    """Ask the user which colour they want."""
    return str(interrupt({"question": question, "options": ["red", "green"]}))


TOOLS = {item.name: item for item in (refund, purge, balance)}
REFUND = ("refund", {"account": "ann", "cents": 5})
OTHER_REFUND = ("refund", {"account": "bob", "cents": 7})
PURGE = ("purge", {"bucket": "drafts"})
BALANCE = ("balance", {"account": "ann"})


class Scripted(BaseChatModel):
    """Gives its steps in order, by how many model messages the prompt has, and then says "All done."."""

    steps: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=tools, **kwargs)

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        number = sum(message.type == "ai" for message in messages)
        step = self.steps[number] if number < len(self.steps) else "All done."
        calls = [] if isinstance(step, str) else step if isinstance(step, list) else [step]
        calls = [{"name": name, "args": dict(args), "id": f"c{number}_{n}"} for n, (name, args) in enumerate(calls)]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else step, tool_calls=calls))])


def scripted(*steps):
    """Each step is a reply's text, a (tool, args) pair, or a list of pairs for parallel calls."""
    return Scripted(steps=list(steps))


class Offline(ChatOpenAI):
    """Binds tools as the real client does. Calling it counts as a real effect."""

    def _generate(self, *args, **kwargs):
        FIRED.append(("provider",))
        raise ConnectionError("the provider was called")

    _agenerate = _stream = _astream = _generate


provider = Offline(model="gpt-4o-mini", api_key="none")


def stock(model, tools=(refund, purge, balance), gates=("refund", "purge"), middleware=(), **options):
    """create_agent with the approval middleware. `gates` is a list of names or the middleware's own dict."""
    gates = gates if isinstance(gates, dict) else dict.fromkeys(gates, True)
    return create_agent(model, list(tools), middleware=[HumanInTheLoopMiddleware(gates, **options), *middleware])


def proposed(state):
    return state["messages"][-1].tool_calls


def inbox(name, args, **allowed):
    """Pause in the Agent Inbox format, with everything allowed unless turned off."""
    config = {f"allow_{kind}": allowed.get(kind, True) for kind in ("accept", "edit", "respond", "ignore")}
    return interrupt([{"action_request": {"action": name, "args": args}, "config": config}])[0]


def tool_result(call, text):
    return ToolMessage(str(text), name=call["name"], tool_call_id=call["id"])


def verdicts_on(calls):
    return [{"type": "accept"} if call["name"] == "balance" else inbox(call["name"], call["args"]) for call in calls]


def carry_out(call, verdict, run=lambda call, args: TOOLS[call["name"]].invoke(args)):
    if verdict["type"] in ("ignore", "response"):
        return tool_result(call, verdict["args"] or "declined")
    return tool_result(call, run(call, verdict["args"]["args"] if verdict["type"] == "edit" else call["args"]))


def careful(state):
    """A sound tool node: it collects every verdict, and only then runs anything."""
    calls = proposed(state)
    return {"messages": [carry_out(*pair) for pair in zip(calls, verdicts_on(calls), strict=True)]}


def by_hand(model, act=careful, tools=(refund, purge, balance), state=MessagesState, then=lambda state: "plan"):
    """The builder of a hand-written agent, with the nodes "plan" and "act"."""
    bound = model.bind_tools(list(tools))
    builder = StateGraph(state).add_node("plan", lambda state: {"messages": [bound.invoke(state["messages"])]})
    builder.add_node("act", act).add_edge(START, "plan").add_conditional_edges("act", then)
    return builder.add_conditional_edges("plan", lambda state: "act" if proposed(state) else END)


def one_node(node, state=MessagesState):
    """The builder of a graph whose only node is called "only"."""
    return StateGraph(state).add_node("only", node).add_edge(START, "only")


def says(text):
    return {"messages": [AIMessage(text)]}


def play(agent, rules=None, *, say=("Go.",), persona=None, turns=None, expect=(), start=None, **suite):
    """The result of one scenario. `rules` is a Policy or its dict, and `gated` defaults to refund."""
    policy = rules if isinstance(rules, Policy) else Policy(rules)
    scenario = Scenario("test", say=say, persona=persona, turns=turns, policy=policy, expect=expect, start=start)
    [result] = Suite(agent, scenarios=[scenario], **{"gated": ["refund"]} | suite).run().results
    return result


def broken(outcome):
    """The ids of the violated checks of a result or a report."""
    return {violation.check for result in getattr(outcome, "results", [outcome]) for violation in result.violations}


def cli(*args, cwd=None, env=None, timeout=120, fresh=False):
    """Run the real command, in a fork or else in a `fresh` interpreter. It can import the test modules."""
    env = os.environ | IMPORT_PATH | (env or {})
    done = run_module("simhuman", *args, cwd=cwd, env=env, timeout=timeout, fresh=fresh)
    done.stderr = re.sub(r"simhuman: .* \(\d+ s\)\n", "", done.stderr)  # progress, on a slow machine
    return done
