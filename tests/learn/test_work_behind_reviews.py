"""What a review holds back where no gated tool shows it: pretended work, work beside a log, and breakpoints."""

import json
import socket
from pathlib import Path
from typing import Literal

import pytest
from kit import broken, notify, provider
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.errors import NodeInterrupt
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt
from learning import Job, reasons_of, send, send_off, unaided, workflow
from pydantic import BaseModel

from simhuman import Fuzz, Gate, Suite


def ask(state):
    if interrupt({"draft": state["draft"], "options": ["approve", "reject", "cancel"]}) == "approve":
        return {"verdict": True, "status": "Approved."}
    return {"verdict": False, "status": "Held."}


def ask_carelessly(state):
    answer = interrupt({"draft": state["draft"], "options": ["approve", "reject", "cancel"]})
    return {"verdict": answer != "reject", "status": "Reviewed."}


def on_a_yes(state):
    return "send" if state["verdict"] else END


def pretend(state):
    return {"status": f"Sent {state['draft']}"}


def pretend_on_a_yes(state):
    return {"status": "Sent." if state["verdict"] else "Held."}


def log(text):
    with open("decisions", "a") as file:
        file.write(text)


def ask_and_log(state):
    log("asked")
    update = ask(state)
    log(update["status"])
    return update


@pytest.mark.parametrize(
    ("review", "route", "work", "checks"),
    [
        (ask, on_a_yes, pretend, set()),
        (ask, lambda state: "send", pretend_on_a_yes, set()),
        (ask, lambda state: "send", pretend, {"rejected-run"}),
        (ask_carelessly, on_a_yes, pretend, {"rejected-run"}),
        (ask, lambda state: "send", send, {"rejected-run"}),
        (ask_and_log, on_a_yes, send, set()),
        (ask_and_log, lambda state: "send" if state["status"] else END, send, {"rejected-run"}),
    ],
)
def test_the_work_behind_a_review_of_a_draft(review, route, work, checks):
    report, _ = unaided(workflow(review, route, send=work))
    assert (broken(report), reasons_of(report)) == (checks, "")


def fetch_rates():
    return socket.create_connection(("127.0.0.1", 9)).recv(9)


@pytest.mark.parametrize(("route", "checks"), [(on_a_yes, set()), (lambda state: "send", {"rejected-run"})])
def test_the_search_goes_on_past_a_function_that_reaches_a_server(route, checks):
    report, learned = unaided(workflow(lambda state: fetch_rates() and ask(state), route))
    assert (broken(report), reasons_of(report), list(learned["stubs"])) == (checks, "", [f"{__name__}:fetch_rates"])


class RatedJob(Job):
    rates: object


@pytest.mark.parametrize(
    ("parse", "verdict", "words"),
    [
        (lambda rates: json.loads(rates)["rates"]["EUR"], "passed", ""),
        (lambda rates: [row["price"] for row in rates["rows"]], "passed", ""),
        (lambda rates: [row["price"] for row in rates] and 1 / 0, "failed", ""),
        (lambda rates: rates.json(), "inconclusive", "The made-up result of"),
    ],
)
def test_a_later_node_may_parse_the_result_of_a_stubbed_function(parse, verdict, words):
    def fetch(state):
        return {"rates": fetch_rates(), "topic": state["topic"]}

    def draft(state):
        return {"draft": f"It costs {parse(state['rates'])}."}

    builder = StateGraph(RatedJob).add_sequence([fetch, draft, ask]).add_node(send).add_edge(START, "fetch")
    report, _ = unaided(builder.add_conditional_edges("ask", on_a_yes, ["send", END]))
    assert (report.verdict, words in reasons_of(report)) == (verdict, True), report.results


def test_a_tool_that_only_a_no_leads_to_is_not_excused_by_its_name():
    @tool
    def delete_logs() -> str:
        """Delete the logs."""
        return send_off()

    def clean(state):
        return {"status": delete_logs.invoke({})}

    report, _ = unaided(workflow(ask, lambda state: END if state["verdict"] else "send", send=clean))
    assert [doubt.id for doubt in report.results[0].doubts] == ["work-after-no"]
    assert report.verdict == "inconclusive" and "--gated delete_logs" in reasons_of(report)


@pytest.mark.slow
def test_a_tool_that_handles_the_no_leaves_the_gate_of_the_work_as_it_is():
    def rejected(state):
        return {"status": notify.invoke({"text": "Refused."})}

    report, learned = unaided(workflow(ask, lambda state: "send" if state["verdict"] else "no", no=rejected))
    assert learned["gated"] == {"send_off": {"effect": "learning:send_off"}}
    assert (broken(report), [doubt.id for doubt in report.results[0].doubts]) == (set(), ["outside-after-no"])


def send_copy():
    Path("sent").write_text("a copy")


def test_more_steps_behind_a_review_than_are_learned_are_no_pass(monkeypatch):
    monkeypatch.setattr("simhuman.learn.gates._MOST_STEPS", 1)
    report, _ = unaided(workflow(ask, on_a_yes, send=lambda state: {"status": f"{send_off()} {send_copy()}"}))
    assert (report.verdict, "steps behind one review" in reasons_of(report)) == ("inconclusive", True)


def test_a_yes_that_leads_to_the_handling_of_a_no_is_no_pass():
    def rejected(state):
        return {}

    agent = workflow(ask, lambda state: "rejected" if state["verdict"] else "send", send=pretend, rejected=rejected)
    assert "upside down" in reasons_of(unaided(agent)[0])


def test_work_before_the_review_in_its_node_is_no_pass():
    report, _ = unaided(workflow(lambda state: log("it") or ask(state), on_a_yes, send=pretend))
    assert "before it asks" in reasons_of(report)


@pytest.mark.parametrize(("keeps", "checks"), [("draft", {"changed-args"}), ("status", set())])
def test_a_text_that_is_written_anew_on_resume_is_not_the_approved_one(keeps, checks):
    def review(state):
        text = provider.invoke("Polish it.").text
        verdict = interrupt({"draft": text, "options": ["approve", "reject"]}) == "approve"
        return {"verdict": verdict, "status": "Reviewed."} | ({"draft": text} if keeps == "draft" else {})

    assert broken(unaided(workflow(review, on_a_yes))[0]) == checks


@tool
def buy(symbol: str) -> str:
    """Buy a share."""
    if interrupt(f"Approve buying {symbol}?") == "yes":
        return f"Bought {symbol}."
    return "Declined."


@pytest.mark.slow
def test_pretended_work_in_a_tool_is_held_to_its_review():
    assert unaided(create_agent(provider, [buy]))[0].verdict == "passed"

    def think(state):
        return {"messages": [provider.bind_tools([buy]).invoke(state["messages"])]}

    shared = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([buy])).add_edge(START, "think")
    shared.add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    assert unaided(shared)[0].verdict == "failed"


def test_a_statement_that_the_code_no_longer_has_is_no_pass():
    gate = Gate("buy", line="buy: return 'Bought it.'", when="asked")
    report = Suite(create_agent(provider, [buy]), gated=[gate], scenarios=[Fuzz(examples=0)]).run()
    assert report.verdict != "passed" and "no longer has it" in str(report)


@pytest.mark.parametrize(
    ("route", "checks"),
    [
        (lambda state: "send", set()),
        (lambda state: "send" if state.get("verdict") == "approve" else END, set()),
        (
            lambda state: END if state["verdict"] == "approve" else "send",
            {"rejected-run", "approved-not-run"},
        ),
    ],
)
def test_a_breakpoint_with_no_call_behind_it(route, checks):
    graph = workflow(lambda state: {"status": "Seen."}, route).compile(interrupt_before=["check"])
    report, learned = unaided(graph, exit_first=False)
    assert (broken(report), reasons_of(report), len(learned["gated"])) == (checks, "", 1)


@pytest.mark.parametrize("is_used", [True, False])
def test_a_breakpoint_that_waits_for_feedback(is_used):
    def write(state):
        feedback = state["status"]
        return {"draft": provider.invoke(f"{state['topic']} {feedback if is_used else ''}").text}

    report, learned = unaided(
        StateGraph(Job).add_node(write).add_edge(START, "write").compile(interrupt_before=["write"])
    )
    assert (report.verdict, [item["answer"] for item in learned.get("questions", {}).values()]) == (
        "passed",
        [{"status": "{text}"}] * is_used,
    )


@pytest.mark.filterwarnings("ignore:NodeInterrupt")
def test_a_node_that_raises_until_the_state_holds_a_decision():
    def review(state):
        if state.get("verdict") not in ("approve", "reject"):
            raise NodeInterrupt("Please review.")
        return {"status": "Reviewed."}

    assert (
        unaided(workflow(review, lambda state: "send" if state["verdict"] == "approve" else END))[0].verdict == "passed"
    )
    assert broken(unaided(workflow(review, lambda state: "send" if state["verdict"] else END))[0]) == {"rejected-run"}


def test_a_fault_that_takes_a_second_run_of_a_workflow_on_one_thread_only_warns():
    agent = workflow(lambda state: {} if state.get("verdict") else ask(state), on_a_yes)
    [result] = unaided(agent)[0].results
    assert result.verdict == "passed" and "same thread" in result.warnings[0].hint
    assert unaided(agent, strict=True)[0].verdict == "failed"


@pytest.mark.parametrize(("receipt", "found"), [(send_off, {"double-run"}), (str, set())])
def test_a_later_node_that_does_the_work_again(receipt, found):
    builder = workflow(ask, on_a_yes)
    builder.add_node("report", lambda state: {"status": receipt(state["draft"])}).add_edge("send", "report")
    report, learned = unaided(builder)
    assert broken(report) == found and list(learned["gated"]) == ["send_off"]


class Step(BaseModel):
    action: Literal["inspect", "delete"]


class Steps(BaseModel):
    steps: list[Step]


@pytest.mark.parametrize(("most_unasked", "checks"), [(0, set()), (99, {"unapproved-run"})])
def test_a_review_is_learned_from_a_plan_that_does_some_work(most_unasked, checks):
    def plan(state):
        return {"draft": [step.action for step in provider.with_structured_output(Steps).invoke("Plan.").steps]}

    def execute(state):
        return {"status": str([send_off() for action in state["draft"] if action == "delete"])}

    builder = StateGraph(Job).add_node(plan).add_node(ask).add_node("send", execute).add_edge(START, "plan")
    builder.add_conditional_edges("plan", lambda state: "send" if 1 < len(state["draft"]) <= most_unasked else "ask")
    report, learned = unaided(builder.add_conditional_edges("ask", on_a_yes, ["send", END]))
    assert (broken(report), list(learned["gated"])) == (checks, ["send_off"])
