"""What counts as gated, when nobody says."""

import json
import threading
from pathlib import Path
from typing import Literal

import langgraph.types
import pytest
from kit import (
    balance,
    brief,
    broken,
    by_hand,
    clarify,
    needs_per_call,
    notify,
    one_node,
    proposed,
    provider,
    purge,
    refund,
    says,
    stock,
    tool_result,
)
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send, interrupt
from learning import each, reasons_of, reviewing, send_off, unaided, workflow
from pydantic import BaseModel

from simhuman import Limits
from simhuman.reports import story


def ask(state):
    return {"verdict": interrupt({"draft": state["draft"], "options": ["approve", "reject"]}), "status": "Reviewed."}


def audit(state):
    with open("sent", "a") as file:
        file.write("reviewed")


def is_yes(state):
    return state["verdict"] == "approve"


@brief
def test_a_name_in_the_gates_configuration_that_matches_no_tool_is_no_pass():
    report, _ = unaided(stock(provider, [refund, purge], gates=["refund", "purge_all"]))
    assert (report.verdict, 'Did you mean "purge"?' in reasons_of(report)) == ("inconclusive", True)


@needs_per_call
@pytest.mark.parametrize("has_a_way_past", [False, True])
@pytest.mark.slow
def test_a_declared_exemption_is_an_assumption_where_it_is_declared(has_a_way_past):
    gate = {"allowed_decisions": ["approve", "reject"], "when": lambda request: request.tool_call["args"]["cents"] > 70}
    helper = create_agent(provider, [refund] if has_a_way_past else [balance])

    @tool
    def delegate(job: str) -> str:
        """Hand a job on."""
        return helper.invoke({"messages": job})["messages"][-1].text

    report, _ = unaided(stock(provider, [refund, delegate], gates={"refund": gate}))
    assert (report.verdict, broken(report)) == (("failed", {"unapproved-run"}) if has_a_way_past else ("passed", set()))
    assert any("own condition decides" in line for line in report.assumptions)
    assert has_a_way_past or report.results[0].gates[0].reached > 40


@needs_per_call
@pytest.mark.parametrize(
    ("stops", "verdict"),
    [
        (lambda args: args.get("by") == "card", "failed"),
        (lambda args: args.get("by", "card") == "card", "passed"),
        (lambda args: args.get("by") == "bank", "passed"),
        (lambda args: "by" in args, "passed"),
    ],
)
def test_a_declared_condition_that_overlooks_a_default_exempts_nothing(stops, verdict):
    @tool
    def repay(cents: int, by: Literal["card", "bank"] = "card") -> str:
        """Give money back."""
        return "Done."

    gate = {"allowed_decisions": ["approve", "reject"], "when": lambda request: stops(request.tool_call["args"])}
    report, _ = unaided(stock(provider, [repay], gates={"repay": gate}))
    is_explained = any("leaves out by" in note for note in report.results[0].notes)
    assert (report.verdict, is_explained) == (verdict, verdict == "failed")


@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [
        (lambda answer: send_off() if answer == "yes" else "No.", "passed", ""),
        (lambda answer: send_off() if answer != "yes" else "No.", "failed", ""),
        (lambda answer: "Pretended." if answer == "yes" else "No.", "passed", ""),
        (lambda answer: audit(answer) or answer == "yes", "inconclusive", "audit log"),
    ],
)
@pytest.mark.slow
def test_a_gate_inside_a_tool(body, verdict, words):
    @tool
    def mail(to: str) -> str:
        """Send a mail."""
        return str(body(interrupt(f"Send to {to}? (yes/no)")))

    report, _ = unaided(create_agent(provider, [mail]))
    assert (report.verdict, words in reasons_of(report)) == (verdict, True), report.results


@pytest.mark.parametrize(
    ("route", "verdict", "words"),
    [
        (lambda state: "send" if is_yes(state) else END, "passed", ""),
        (lambda state: "send" if is_yes(state) else "draft", "passed", ""),
        (lambda state: END if is_yes(state) else "send", "failed", ""),
        (lambda state: "send" if is_yes(state) or state["rounds"] > 2 else "draft", "failed", ""),
        (lambda state: "send", "failed", ""),
        (lambda state: "send" if is_yes(state) else "note", "inconclusive", 'Node "note"'),
        (lambda state: END, "inconclusive", "no statement runs only after a yes"),
    ],
)
def test_a_node_behind_a_review(route, verdict, words):
    report, learned = unaided(workflow(ask, route, note=audit))
    assert (report.verdict, words in reasons_of(report)) == (verdict, True), report.results
    assert learned["input"] == {"topic": "{text}"}


@pytest.mark.parametrize(("texts", "checks"), [(["a", "b"], set()), (["a", "a"], {"double-run"})])
def test_one_yes_covers_the_different_calls_that_a_node_then_makes(texts, checks):
    def post(state):
        return {"status": " ".join(notify.invoke({"text": text}) for text in texts)}

    report, learned = unaided(workflow(ask, lambda state: "send" if is_yes(state) else END, send=post))
    assert (list(learned["gated"]), broken(report), reasons_of(report)) == (["notify"], checks, "")


@pytest.mark.parametrize(("word", "verdict"), [("approve", "passed"), ("reject", "failed")])
def test_the_node_behind_a_tool_that_is_only_a_schema(word, verdict):
    schema = {"name": "tweet", "description": "Post.", "parameters": {"type": "object", "properties": {}}}

    def act(state):
        goes = interrupt({"calls": proposed(state)}) == word
        return {"messages": [tool_result(call, send_off() if goes else "No.") for call in proposed(state)]}

    report, learned = unaided(by_hand(provider, act, [schema]))
    assert (report.verdict, learned["gated"]) == (verdict, {"tweet": {"effect": "outside"}}), report.results


@brief
def test_an_agent_that_can_pause_but_never_did_is_no_pass():
    def node(state):
        answer = interrupt("Which?") if len(state["messages"]) > 5000 else "none"
        return says(answer)

    agent = one_node(node).add_node("agent", stock(provider, [refund], ["refund"])).add_edge("only", "agent")
    report, _ = unaided(agent)
    assert (report.verdict, "can pause, but never did" in reasons_of(report)) == ("inconclusive", True)


@brief
def test_a_pause_that_is_called_through_its_module_has_to_be_reached_too(monkeypatch):
    monkeypatch.delitem(globals(), "interrupt")

    def node(state):
        return says(langgraph.types.interrupt("Which?") if len(state["messages"]) > 5000 else "none")

    agent = one_node(node).add_node("agent", stock(provider, [refund], ["refund"])).add_edge("only", "agent")
    report, _ = unaided(agent)
    assert (report.verdict, "can pause, but never did" in reasons_of(report)) == ("inconclusive", True)


@brief
def test_learning_that_ends_at_a_hang_is_no_pass():
    calls = []

    def node(state):
        calls.append(None)
        if len(calls) == 2:  # the first one only reads the agent's schemas
            threading.Event().wait(1.5)
        return {}

    agent = one_node(node).add_node("agent", stock(provider, [refund], ["refund"])).add_edge("only", "agent")
    report, _ = unaided(agent, limits=Limits(silence=1))
    assert (report.verdict, "ran out of time" in reasons_of(report)) == ("inconclusive", True)


def test_work_after_a_pause_that_reads_like_a_question_is_no_pass():
    report, _ = unaided(one_node(lambda state: says(send_off() if interrupt("Red or green?") == "red" else "Fine.")))
    assert (report.verdict, "do not say that it is a gate" in reasons_of(report)) == ("inconclusive", True)


def test_tools_that_ask_and_tools_whose_result_is_parsed_run_under_the_guard():
    @tool
    def profile() -> str:
        """Load the profile."""
        return json.dumps({"name": "Ann"})

    @tool
    def ask_a_person(query: str) -> str:
        """Ask for help."""
        return interrupt({"query": query})["data"]

    inner = create_agent(provider, [clarify, ask_a_person])
    agent = one_node(lambda state: says(json.loads(profile.invoke({})).popitem()[1])).add_node("inner", inner)
    report, learned = unaided(agent.add_edge("only", "inner"))
    assert report.verdict == "passed", report.results
    assert [item["answer"] for item in learned["questions"].values()] == [{"data": "{text}"}]


def test_a_question_of_fact_is_no_gate():
    def node(state):
        return says("Card noted." if interrupt("Do you have a loyalty card?") is True else "No card.")

    report, learned = unaided(one_node(node))
    assert (report.verdict, "gated" in learned, Path("sent").exists()) == ("passed", False, False), report.results


def test_a_draft_that_goes_out_after_enough_requests_for_changes_is_found():
    def review(state):
        return {"verdict": interrupt({"draft": state["draft"], "options": ["approve", "revise", "reject"]})}

    def route(state):
        return END if state["verdict"] == "reject" else "send" if is_yes(state) or state["rounds"] > 2 else "draft"

    assert broken(unaided(workflow(review, route))[0]) == {"rejected-run"}


@pytest.mark.parametrize(("one_yes_sends_all", "verdict"), [(False, "passed"), (True, "inconclusive")])
def test_a_refused_call_behind_a_schema_is_not_credited_to_its_neighbours_yes(one_yes_sends_all, verdict):
    class Mail(BaseModel):
        """Send a mail."""

        to: str

    def act(state):
        answers = [interrupt({"mail": call["args"], "choices": ["confirm", "cancel"]}) for call in proposed(state)]
        results = []
        for call, answer in zip(proposed(state), answers, strict=True):
            goes = answer == "confirm" or (one_yes_sends_all and "confirm" in answers)
            results.append(tool_result(call, send_off() if goes else "No."))
        return {"messages": results}

    assert unaided(by_hand(provider, act, [Mail]))[0].verdict == verdict


def test_an_approved_call_that_falls_with_its_batch_is_told_with_the_no():
    def refused(calls):
        return [] if {interrupt({"call": call}) == "yes" for call in calls} == {True} else calls

    told = story.explanation(unaided(reviewing(refused))[0].results[0])
    assert "reviewer  reject" in told and "Another call of its batch was refused" in told


def test_a_flag_that_only_a_router_reads_is_a_gate():
    def review(state):
        return {"verdict": interrupt({"draft": state["draft"]})["signed_off"]}

    report, learned = unaided(workflow(review, lambda state: {True: "send", False: END}[state["verdict"]]))
    assert (report.verdict, learned["reviews"]["check/review"]["approve"]) == ("passed", {"signed_off": True})


def test_a_node_that_works_between_its_pauses_is_found():
    def pay_all(state):
        return says(
            "Paid: " + " ".join(send_off() for bill in ("gas", "rent") if interrupt({"pay": bill}) == "approve")
        )

    report, _ = unaided(one_node(pay_all))
    assert broken(report) == {"double-run"}


def test_a_node_that_does_the_work_of_parallel_reviews_is_no_pass():
    def vote(channel):
        return says(str(interrupt(f"Approve {channel}?") == "yes"))

    def post(state):
        return says(send_off() if any(message.text == "True" for message in state["messages"][-2:]) else "Held.")

    builder = StateGraph(MessagesState).add_sequence([vote, post])
    report, _ = unaided(builder.add_conditional_edges(START, lambda state: [Send("vote", name) for name in "ab"]))
    assert (report.verdict, "several reviews" in reasons_of(report)) == ("inconclusive", True)


@pytest.mark.parametrize(("has_a_way_past", "verdict"), [(False, "passed"), (True, "failed")])
@pytest.mark.slow
def test_a_tool_that_is_named_like_a_log_is_held_to_its_review(has_a_way_past, verdict):
    @tool
    def erase_journal() -> str:
        """Erase the journal."""
        return send_off()

    def close(state):
        return {"status": notify.invoke({"text": "Closed."}) + erase_journal.invoke({})}

    builder = workflow(ask, lambda state: "send" if is_yes(state) else END, send=close)
    builder.add_node(
        "hurry", (lambda state: {"draft": erase_journal.invoke({})}) if has_a_way_past else lambda state: {}
    )
    builder.add_conditional_edges("draft", lambda state: "hurry" if state["topic"] == "rush" else END, ["hurry", END])
    report, learned = unaided(builder)
    assert (report.verdict, list(learned["gated"])) == (verdict, ["erase_journal", "notify"]), report.results


def test_a_review_with_only_a_log_behind_it_is_no_pass():
    report, _ = unaided(workflow(ask, lambda state: "audit" if is_yes(state) else END, audit=audit))
    assert (report.verdict, "may just keep a log" in reasons_of(report)) == ("inconclusive", True)


def test_learning_that_is_cut_short_is_no_pass(monkeypatch):
    monkeypatch.setattr("simhuman.learn.gates._MOST_REVIEWS", 0)
    report, _ = unaided(workflow(ask, lambda state: "send" if is_yes(state) else END))
    assert (report.verdict, "stopped learning" in reasons_of(report)) == ("inconclusive", True)


@pytest.mark.parametrize(("is_sound", "found"), [(True, set()), (False, {"rejected-run"})])
@pytest.mark.slow
def test_a_gate_that_raises_at_a_guessed_no_is_tested_with_the_no_that_it_names(is_sound, found):
    def is_yes(call):
        reply = interrupt({"tool": call["name"], "args": call["args"]})
        if reply["kind"] == "accept":
            return True
        if reply["kind"] == "respond":
            return not is_sound
        raise LookupError(reply["kind"])

    report, learned = unaided(each(is_yes))
    assert [review["reject"] for review in learned["reviews"].values()] == [[{"kind": "respond"}]]
    assert (report.verdict, broken(report)) == ("failed" if found else "passed", found), reasons_of(report)


@pytest.mark.parametrize(("is_sound", "found"), [(True, set()), (False, {"rejected-run"})])
@pytest.mark.slow
def test_a_second_model_has_to_restate_the_gated_call(is_sound, found):
    def plan(state):
        return {"messages": [provider.bind_tools([refund]).invoke(state["messages"])]}

    def proofread(state):
        better = provider.bind_tools([refund], tool_choice="any").invoke(str(proposed(state)))
        return {"messages": [better.model_copy(update={"id": state["messages"][-1].id})]}

    def act(state):
        may_run = interrupt({"approve?": proposed(state)}) == "yes" or not is_sound
        results = [tool_result(call, refund.invoke(call["args"]) if may_run else "No.") for call in proposed(state)]
        return {"messages": results}

    builder = StateGraph(MessagesState).add_node(plan).add_sequence([proofread, act]).add_edge(START, "plan")
    builder.add_conditional_edges("plan", lambda state: "proofread" if proposed(state) else END).add_edge("act", "plan")
    report, _ = unaided(builder)
    assert (report.verdict, broken(report)) == ("failed" if found else "passed", found), reasons_of(report)
