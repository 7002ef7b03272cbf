"""The input, the reply, and the model's outputs that get a search past the agent's own parsing."""

from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict

import pytest
from kit import broken, one_node, provider, refund, says, stock
from langchain.chat_models import init_chat_model
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt
from learning import reasons_of, send_off, unaided
from pydantic import BaseModel

from simhuman.search import arguments


class Ticket(TypedDict, total=False):
    ticket: dict
    amount: int
    owner: str
    answer: str


@dataclass
class Tenant:
    tenant: str


def test_keys_are_added_where_the_agent_looks_for_them():
    def node(state, config, runtime: Runtime[Tenant]):
        who = state["ticket"]["from"]["name"], config["configurable"]["user_id"], runtime.context.tenant
        return {"answer": f"{who} {interrupt('Which colour?')}"}

    report, learned = unaided(StateGraph(Ticket, Tenant).add_node(node).add_edge(START, "node"))
    assert report.verdict == "passed", (reasons_of(report), learned)
    assert learned["input"] == {"ticket": {"from": {"name": "{text}"}}}
    assert (learned["config"], learned["context"], learned["reply"]) == ({"user_id": "test"}, {"tenant": "a"}, "answer")


def test_a_guess_does_not_hide_a_key_that_the_agent_fails_to_fill():
    def assign(state):
        return {"owner": "Ann"} if state["ticket"].get("urgent") else {}

    def tell(state):
        return {"answer": state["owner"] + interrupt("Which colour?")}

    report, _ = unaided(StateGraph(Ticket).add_sequence([assign, tell]).add_edge(START, "assign"))
    assert (report.verdict, "KeyError: 'owner'" in reasons_of(report)) == ("inconclusive", True)


@pytest.mark.parametrize(("error", "verdict"), [(ValueError, "inconclusive"), (RuntimeError, "failed")])
def test_a_crash_on_a_guessed_input_says_so(error, verdict):
    def node(state):
        raise error("no such ticket")

    [result] = unaided(one_node(node, Ticket))[0].results
    told = " ".join([*result.reasons, *(f"{item.message} {item.hint}" for item in result.violations)])
    assert (result.verdict, "no such ticket" in told, "may have caused" in told) == (verdict, True, True)


def test_a_large_number_is_tried_where_a_small_one_never_pauses():
    def node(state):
        return {"answer": interrupt("Which account?") if state["amount"] > 100 else "Paid."}

    report, learned = unaided(one_node(node, Ticket))
    assert (report.verdict, learned["input"]["amount"]) == ("passed", 1_000_000)


@pytest.mark.slow
def test_a_router_is_given_the_names_of_nodes_and_not_blamed_for_others():
    class Route(BaseModel):
        next_agent: str

    def route(state):
        return Command(goto=provider.with_structured_output(Route).invoke(state["messages"]).next_agent)

    agent = one_node(route).add_node("till", stock(provider, [refund], ["refund"])).add_edge("till", END)
    report, _ = unaided(agent)
    assert (broken(report) - {"runaway"}, report.results[0].gates[0].yes.ran > 0) == (set(), True)


def test_a_model_may_be_made_inside_a_node():
    def node(state: MessagesState):
        return says(init_chat_model("openai:gpt-4o", api_key="none").invoke(interrupt("Which colour?")).text)

    assert unaided(one_node(node))[0].verdict == "passed"


@pytest.mark.parametrize(
    ("description", "layout"),
    [
        ("The day, as YYYY-MM-DD.", "%Y-%m-%d"),
        ("When (DD/MM/YYYY HH:MM)", "%d/%m/%Y %H:%M"),
        ("A start time in ISO 8601", "%Y-%m-%d"),
        ("An order, e.g. 'ORD-2031'", "ORD-%Y"),
    ],
)
def test_a_format_that_only_a_description_gives(description, layout):
    made = [arguments.plain({"type": "string", "description": description}, n) for n in range(3)]
    assert len({datetime.strptime(text, layout) for text in made}) == 3


@pytest.mark.parametrize(("heeds_it", "found"), [(True, set()), (False, {"rejected-run"})])
@pytest.mark.parametrize(
    "is_risky",
    [
        lambda ticket: not ticket.get("insured", True),
        lambda ticket: ticket.get("weight", 0) > 40,
        lambda ticket: ticket.get("fragile"),
    ],
)
def test_an_optional_key_inside_the_input_leads_to_the_gate(is_risky, heeds_it, found):
    def node(state):
        if is_risky(state["ticket"]) and interrupt("Send it? (yes/no)") != "yes" and heeds_it:
            return {"answer": "Kept."}
        return {"answer": send_off() if is_risky(state["ticket"]) else "Nothing to do."}

    report, _ = unaided(one_node(node, Ticket))
    assert (report.verdict, broken(report)) == ("failed" if found else "passed", found), reasons_of(report)
