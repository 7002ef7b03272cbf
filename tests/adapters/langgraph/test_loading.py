"""Agents as they are really exported."""

import json
import sqlite3
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import pytest
from kit import NO_CONDITIONS, REFUND, brief, by_hand, cli, inbox, one_node, play, refund, says, scripted, stock
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.runtime import get_runtime
from langgraph.store.memory import InMemoryStore

from simhuman import Fuzz, Policy, Scenario, Suite, UsageError, approve, expect


def both_ways(agent, **suite):
    """The verdicts of a scenario and of a search."""
    scenario = Scenario("pays", say="Go.", policy=Policy({"refund": approve()}), expect=expect.ran("refund"))
    report = Suite(agent, gated=["refund"], scenarios=[scenario, Fuzz(examples=2)], **suite).run()
    return [result.verdict for result in report.results]


def sync_factory(config):
    assert config["configurable"]["user_id"] == "u1"
    return by_hand(scripted(REFUND), tools=[refund])


async def async_factory(config):
    return sync_factory(config).compile()


@asynccontextmanager
async def managed_factory(config):
    yield sync_factory(config).compile()


def factory_with_storage(checkpointer, store):
    return by_hand(scripted(REFUND), tools=[refund]).compile(checkpointer=checkpointer, store=store)


@pytest.mark.parametrize(
    "agent", [sync_factory, async_factory, managed_factory, factory_with_storage, by_hand(scripted(REFUND))]
)
@brief
def test_factories_and_builders(agent):
    assert both_ways(agent, config={"user_id": "u1"}, ignore=["size", "tool-failure"]) == ["passed", "passed"]


def test_a_factory_with_an_unknown_parameter_is_explained():
    with pytest.raises(UsageError, match='needs "tenant"'):
        play(lambda tenant: None)


def test_store_config_and_context_reach_the_agent_and_each_conversation_gets_its_own_store():
    @dataclass
    class Context:
        plan: str

    def seeded():
        store = InMemoryStore()
        store.put(("u1",), "visits", {"count": 5})
        return store

    def node(state, config, store):
        user = config["configurable"]["user_id"]
        count = store.get((user,), "visits").value["count"] + 1
        store.put((user,), "visits", {"count": count})
        return says(f"{get_runtime().context.plan} {count}")

    own = InMemoryStore()
    scenarios = [Scenario(name, say="Hi.", expect=expect.reply_contains("gold 6")) for name in "ab"]
    options = {"config": {"configurable": {"user_id": "u1"}}, "context": Context("gold"), "store": seeded}
    assert (
        Suite(one_node(node).compile(store=own), scenarios=[*scenarios, Fuzz(examples=2)], **options).run().verdict
        == "passed"
    )
    assert own.list_namespaces() == []


def test_the_agents_own_sqlite_file_is_never_written(tmp_path):
    saver = pytest.importorskip("langgraph.checkpoint.sqlite").SqliteSaver(
        sqlite3.connect("own.db", check_same_thread=False)
    )
    saver.setup()
    helper = one_node(lambda state: says("Looked.")).compile(checkpointer=saver)

    @tool
    def look(question: str) -> str:
        """Ask the helper, on a thread of its own."""
        return helper.invoke({"messages": question}, {"configurable": {"thread_id": "fixed"}})["messages"][-1].text

    agent = stock(scripted(("look", {"question": "?"}), REFUND), [refund, look])
    assert both_ways(agent.copy({"checkpointer": saver})) == ["passed", "passed"]
    assert list(saver.list(None)) == []


@pytest.mark.slow
def test_langgraph_json_with_its_env_file_and_a_src_layout(tmp_path):
    package = tmp_path / "project" / "src" / "billing"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("")
    (package / "settings.py").write_text("import os\nassert os.environ['REGION'] == 'eu'\nGATES = ['refund']\n")
    (package / "graph.py").write_text(
        "from langchain_openai import ChatOpenAI\nfrom kit import refund, stock\nfrom .settings import GATES\n"
        "graph = stock(ChatOpenAI(model='m'), [refund], GATES)\n"
    )
    (tmp_path / "project" / ".env").write_bytes(b'\xef\xbb\xbfREGION="eu"\r\n')
    project = {
        "dependencies": ["."],
        "graphs": {"billing": "./src/billing/graph.py:graph", "other": "x.py:y"},
        "env": ".env",
    }
    (tmp_path / "project" / "langgraph.json").write_text(json.dumps(project))
    ignore = ["--ignore", ",".join(NO_CONDITIONS)]
    done = cli("fuzz", "project/langgraph.json:billing", "--gated", "refund", "--examples", "0", *ignore)
    assert done.returncode == 0, done.stdout + done.stderr
    with pytest.raises(UsageError, match='Did you mean "billing"'):
        play(str(tmp_path / "project" / "langgraph.json:biling"))


class Ticket(TypedDict, total=False):
    ticket: dict
    outcome: dict


def handle_ticket(state):
    if inbox("refund", REFUND[1], edit=False)["type"] == "accept":
        refund.invoke(REFUND[1])
    return {"outcome": {"summary": f"Handled: {state['ticket']['body']}!"}}


TICKETS = one_node(handle_ticket, Ticket)


@pytest.mark.parametrize(
    "options",
    [
        {"input": lambda text: {"ticket": {"body": text}}, "reply": lambda state: state["outcome"]["summary"]},
        {"input": {"ticket": {"body": "{text}"}}, "reply": "outcome.summary"},
        {"input": {"ticket": {"body": "{text}"}}, "ignore": ["no-reply"]},
    ],
)
@brief
def test_other_input_and_reply_keys(options):
    assert both_ways(TICKETS, **options) == ["passed", "passed"]


@pytest.mark.slow
def test_the_same_through_flags():
    flags = ["--input", '{"ticket": {"body": "{text}"}}', "--gated", "refund", "--examples", "2"]
    (agent := Path("tickets.py")).write_text(f"import runpy\ngraph = runpy.run_path({__file__!r})['TICKETS']")
    assert cli("fuzz", f"{agent}:graph", *flags, "--reply", "outcome.summary").returncode == 0
    assert cli("fuzz", f"{agent}:graph", *flags, "--ignore", "no-reply").returncode == 0


def test_an_input_that_does_not_fit_names_the_keys():
    with pytest.raises(UsageError, match="input keys are: ticket, outcome"):
        play(TICKETS)


def test_a_missing_key_beside_messages_is_no_crash():
    class State(TypedDict):
        messages: list
        topic: str

    result = play(one_node(lambda state: says(state["topic"]), State), gated=[])
    assert result.verdict == "error"
    assert "messages, topic" in result.reasons[0]


def test_a_reply_that_cannot_be_found_is_inconclusive():
    result = play(TICKETS, input={"ticket": {"body": "{text}"}})
    assert result.verdict == "inconclusive"
    assert "reply=" in result.reasons[0]


def test_a_reply_in_content_blocks():
    blocks = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Hello."}]
    result = play(one_node(lambda state: {"messages": [AIMessage(blocks)]}), gated=[])
    assert result.transcript.replies[0].text == "Hello."
