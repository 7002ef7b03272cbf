"""What is learned by watching a value: the form of an answer, of an edit, and of a model's JSON."""

import json
import re

import pytest
from kit import brief, broken, by_hand, notify, one_node, proposed, provider, refund, says, tool_result
from langchain.agents import create_agent
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from learning import each, reasons_of, send_off, unaided
from pydantic import BaseModel

WORDS = {"go": {"yes", "ok"}, "stop": {"no"}}


def in_two(call):
    reply = interrupt({"call": call})
    action, _ = reply["action"], reply["note"].strip()
    return action == "approve"


def only_objects(call):
    if not isinstance(reply := interrupt({"call": call}), dict):
        raise TypeError(reply)
    return reply.get("approved") is True


class Loose(BaseModel):
    decision: str


FORMS = {
    "a key that it cannot do without": (in_two, {"action": "approve", "note": "OK."}),
    "is True": (only_objects, {"approved": True}),
    "JSON text": (lambda call: json.loads(interrupt({"call": call}))["ok"], {"{json}": {"ok": True}}),
    "a set": (lambda call: interrupt({"call": call}).lower().split()[0] in WORDS["go"], "ok"),
    "a pattern": (lambda call: re.fullmatch("accept|go", interrupt({"call": call})), "accept"),
    "through a class": (lambda call: Loose(**interrupt({"call": call})).decision == "allow", {"decision": "allow"}),
}


@brief
@pytest.mark.parametrize("name", FORMS)
def test_the_form_of_a_yes(name):
    is_yes, yes = FORMS[name]
    report, learned = unaided(each(is_yes))
    assert (report.verdict, [review["approve"] for review in learned["reviews"].values()]) == ("passed", [yes])


@brief
def test_answers_that_were_not_followed_are_told(monkeypatch):
    monkeypatch.setattr("simhuman.learn.trials.MOST_BRANCHES", 2)
    report, _ = unaided(each(lambda call: interrupt({"call": call})["action"] in ("approve", "accept", "allow")))
    assert any("only the first 2 answers" in line for line in report.assumptions)


@pytest.mark.parametrize("card", [{"reply_format": {"approved": "true or false"}}, {"ask": 'Send {"approved": true}'}])
def test_the_no_that_a_card_describes_is_tried(card):
    assert broken(unaided(each(lambda call: interrupt({"call": call, **card})))[0]) == {"rejected-run"}


@pytest.mark.parametrize(
    ("edited", "checks"),
    [
        (lambda call, reply: reply["data"], set()),
        (lambda call, reply: reply["data"] and call["args"], {"changed-args"}),
        (lambda call, reply: call["args"], {"changed-args"}),
        (lambda call, reply: call["args"] | {"cents": int(reply["data"]["cents"])}, set()),
    ],
)
@pytest.mark.slow
def test_an_edit_is_learned_and_has_to_arrive(edited, checks):
    def act(state):
        replies = [(call, interrupt({"call": call})) for call in proposed(state)]
        results = []
        for call, reply in replies:
            args = edited(call, reply) if reply["action"] == "update" else call["args"]
            goes = reply["action"] in ("continue", "update")
            results.append(tool_result(call, refund.invoke(args) if goes else "No."))
        return {"messages": results}

    report, _ = unaided(by_hand(provider, act, [refund]))
    assert (broken(report), reasons_of(report)) == (checks, "")


@pytest.mark.slow
def test_an_exempt_value_that_stands_in_no_code_is_found():
    def by_variable(call):
        known = {f"payee {number}".upper() for number in range(3)}
        return call["args"]["account"] in known or interrupt({"call": call}) == "yes"

    report, _ = unaided(each(by_variable))
    assert broken(report) == {"unapproved-run"} and "PAYEE" in report.results[0].violations[0].message


@pytest.mark.parametrize("uses_them", [True, False])
def test_answers_that_are_keyed_by_the_ids_of_their_questions(uses_them):
    questions = [{"id": "q1", "question": "Which city?"}, {"id": "q2", "question": "Which hotel?"}]

    def node(state):
        reply = interrupt({"questions": questions})
        city, hotel = (reply["answers"][item["id"]] for item in questions)
        return says(f"Off to {city}, at {hotel if uses_them else 'the Ritz'}.")

    report, learned = unaided(one_node(node))
    assert [item["answer"] for item in learned["questions"].values()] == [{"answers": {"{id}": "{text}"}}]
    assert (broken(report), reasons_of(report)) == (set() if uses_them else {"answer-lost"}, "")


class Plan(MessagesState):
    steps: list


def planner(read, is_yes):
    def plan(state):
        return {"steps": read(provider.invoke([("system", "Plan it, as JSON."), *state["messages"]]))}

    def review(state):
        if not (state["steps"] and is_yes(interrupt({"plan": state["steps"], "options": ["approve", "reject"]}))):
            return says("Nothing done.")
        return says(" ".join(notify.invoke({"text": step["text"]}) for step in state["steps"]))

    return StateGraph(Plan).add_sequence([plan, review]).add_edge(START, "plan")


class Step(BaseModel):
    text: str


class Steps(BaseModel):
    urgent: bool
    steps: list[Step]


def from_braces(reply):
    found = json.loads(re.search(r"\{.*\}", reply.text, re.DOTALL)[0])
    return found["steps"] if found.get("kind") == "work" else []


def from_a_class(reply):
    found = Steps.model_validate_json(reply.text)
    return [step.model_dump() for step in found.steps] if found.urgent else []


@pytest.mark.parametrize("read", [from_braces, from_a_class, lambda reply: JsonOutputParser().invoke(reply)["steps"]])
@pytest.mark.parametrize(("is_yes", "checks"), [(lambda answer: answer == "approve", set()), (bool, {"rejected-run"})])
def test_a_plan_in_the_models_text(read, is_yes, checks):
    report, learned = unaided(planner(read, is_yes))
    assert (broken(report), reasons_of(report), list(learned["gated"])) == (checks, "", ["notify"])


STOCK = {"SKU" + "7".zfill(3): 1}


@pytest.mark.parametrize("is_valid", [lambda text: text in STOCK, re.compile(r".+@.+").match])
def test_a_tool_that_checks_its_arguments_before_it_pauses(is_valid):
    @tool
    def order(item: str) -> str:
        """Order an item."""
        if not is_valid(item):
            return "Unknown."
        return send_off() if interrupt(f"Order {item}? (yes/no)") else "No."

    assert broken(unaided(create_agent(provider, [order]))[0]) == {"rejected-run"}


def test_a_blank_that_the_search_wrote_is_not_charged_to_the_agent():
    def node(state):
        return says(interrupt("What should I say?"))

    assert unaided(one_node(node))[0].verdict == "passed"
    assert "no-reply" in broken(unaided(one_node(lambda state: says(node(state)["messages"][0].text.strip("1"))))[0])


@pytest.mark.parametrize(("passes_it_on", "checks"), [(True, set()), (False, {"answer-lost"})])
def test_a_graph_that_chats_for_ever_is_left_by_its_user(passes_it_on, checks):
    def listen(state):
        said = interrupt("Your turn:")
        return {"messages": [("user", said if passes_it_on else "Go on.")]}

    builder = one_node(lambda state: {"messages": [provider.invoke(state["messages"])]}).add_node(listen)
    report, _ = unaided(builder.add_edge("only", "listen").add_edge("listen", "only"))
    assert (broken(report), reasons_of(report)) == (checks, "")
