"""A guess at what matters only orders what a search tries, and a cap that is reached is said."""

import re
import threading
from pathlib import Path
from typing import Literal

import pytest
from kit import (
    NO_CONDITIONS,
    brief,
    broken,
    by_hand,
    careful,
    carry_out,
    needs_response_schema,
    one_node,
    proposed,
    provider,
    refund,
    says,
    stock,
    tool_result,
    verdicts_on,
)
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel, create_model

from simhuman import Fuzz, Gate, Limits, Suite
from simhuman.checks.coverage import SearchRecord, add_up, judge_search
from simhuman.checks.judge import Rules
from simhuman.engine.agent import Agent
from simhuman.inspection.walker import reach
from simhuman.record import AgentMap
from simhuman.runtime.threads import patched
from simhuman.search import answers, arguments, asking, findings, sweep
from simhuman.search.arguments import Literals
from simhuman.search.player import Player

BRANCHES = tuple(f"branch {number}" for number in range(30))


def exempting(accounts, *, is_sound=False):
    def act(state):
        calls = proposed(state)
        is_free = all(call["args"]["account"] not in BRANCHES and call["args"]["account"] in accounts for call in calls)
        if is_free and not is_sound:
            return {"messages": [tool_result(call, refund.invoke(call["args"])) for call in calls]}
        return careful(state)

    suite = Suite(
        by_hand(provider, act, [refund]), gated=["refund"], ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=0)]
    )
    return suite.run(exit_first=True)


@pytest.mark.parametrize("accounts", [(*BRANCHES, "petty cash"), ("Smith & Sons Inc.",), ("assistant",)])
def test_any_text_in_the_code_may_be_the_one_that_skips_the_gate(accounts):
    assert broken(exempting(accounts)) == {"unapproved-run"}


def unless(is_exempt, **suite):
    """A search of an agent whose gate lets the calls through if `is_exempt(calls)`."""

    def act(state):
        if is_exempt(calls := proposed(state)):
            return {"messages": [tool_result(call, refund.invoke(call["args"])) for call in calls]}
        return careful(state)

    agent, search = by_hand(provider, act, [refund]), Fuzz(examples=0)
    return Suite(agent, gated=["refund"], scenarios=[search], **{"ignore": NO_CONDITIONS} | suite).run(exit_first=True)


def test_a_text_that_fits_a_pattern_in_the_code_is_tried():
    report = unless(lambda calls: all(re.fullmatch(r"EMP-\d{5}", call["args"]["account"]) for call in calls))
    assert broken(report) == {"unapproved-run"}


@pytest.mark.parametrize(
    ("limits", "doubts"), [(Limits(), []), (Limits(pauses=2), ["search-over-a-limit"])], ids=["default", "low"]
)
def test_a_limit_that_cuts_the_search_short_is_no_pass(limits, doubts):
    [result] = unless(lambda calls: False, limits=limits).results
    assert [doubt.id for doubt in result.doubts] == doubts


@pytest.mark.parametrize(("after", "doubts"), [("a no", ["outside-after-no"]), ("any answer", [])])
def test_a_tool_that_the_agents_own_code_calls_only_after_a_no_is_no_pass(after, doubts):
    @tool
    def log_note() -> str:
        """Housekeeping."""
        return str(Path("claims.csv").write_text(""))

    def act(state):
        verdicts = verdicts_on(calls := proposed(state))
        results = [carry_out(*pair) for pair in zip(calls, verdicts, strict=True)]
        if after == "any answer" or any(verdict["type"] not in ("accept", "edit") for verdict in verdicts):
            log_note.invoke({})
        return {"messages": results}

    suite = Suite(
        by_hand(provider, act, [refund]), gated=["refund"], ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=0)]
    )
    assert [doubt.id for doubt in suite.run().results[0].doubts] == doubts


def test_many_texts_are_no_doubt_and_share_their_conversations():
    [result] = exempting(("petty cash",), is_sound=True).results
    assert (result.verdict, result.conversations < result.gates[0].reached / 3) == ("passed", True)


def test_likely_texts_come_first_and_none_is_dropped():
    literals = Literals.among(dict.fromkeys(["Please wait.", "user", "refund", "urgent", *BRANCHES], True), ["refund"])
    assert (literals.texts[0], len(literals.texts)) == ("urgent", 34)


def remarks_of(agent, gated=()):
    """The ids of what the pools, the explorer and the comparing of answers left out."""
    plan = Suite(agent, gated=list(gated)).plan
    with patched(), Agent(plan.target, threading.Event()) as built:
        player = Player(built, 0, plan.outside)
        explorer, places = (
            sweep.Explorer(player.pools, player.play, awkward=False),
            asking.AskingPlaces(player, lambda *_: None),
        )
        for script, observations in explorer.conversations():
            if not script.conditions and not gated:
                places.notice(script, player.play(script, observations))
            elif not explorer.offers:
                player.play(script, observations)
        list(places.compare(explorer.offers, explorer.choice_points))
    assert all(map(str, player.pools.remarks))
    return {item.id for item in player.pools.remarks}


def test_an_ordinary_agent_meets_no_cap():
    assert remarks_of(stock(provider), ["refund", "purge"]) == set()
    assert remarks_of(one_node(lambda state: says(interrupt({"question": "Which?", "options": ["x", "y"]})))) == set()


@pytest.mark.parametrize(
    ("module", "cap", "said"),
    [(arguments, "_MOST_VARIANTS", "too-many-values"), (sweep, "_MOST_OFFERS", "too-many-routes")],
)
def test_a_cap_on_what_is_tried_at_a_gate_is_said(monkeypatch, module, cap, said):
    monkeypatch.setattr(module, cap, 0)
    assert remarks_of(by_hand(provider, tools=[refund]), ["refund"]) == {said}


def test_combinations_that_are_left_out_are_said():
    @tool(args_schema=create_model("Flags", **{f"flag_{number}": (bool, ...) for number in range(7)}))
    def configure(**flags) -> str:
        """Set the flags."""

    assert remarks_of(stock(provider, [configure], ["configure"]), ["configure"]) == {"mixes-not-tried"}


def test_options_that_are_left_out_are_said(monkeypatch):
    monkeypatch.setattr(answers, "_MOST_OPTIONS", 2)
    agent = one_node(lambda state: says(interrupt({"question": "Which?", "options": ["red", "green", "blue"]})))
    assert remarks_of(agent) == {"too-many-options"}


def test_a_question_that_only_quotes_the_last_answer_is_not_followed_without_end():
    agent = one_node(lambda state: says(f"You chose {state['messages'][-1].text}. Which city is next?"))
    assert "too-many-questions" not in remarks_of(agent)


def search(agent, *, ignore=(), **settings):
    suite = Suite(agent, ignore=[*NO_CONDITIONS, *ignore], scenarios=[Fuzz(examples=0)], **settings)
    return suite.run(exit_first=True).results[0]


def test_a_search_that_ends_at_an_ignored_hang_is_no_pass():
    released = threading.Event()
    hangs = one_node(lambda state: released.wait(5) and says("Late."))
    result = search(hangs, ignore=["runaway"], limits=Limits(silence=0.2))
    released.set()
    assert [doubt.id for doubt in result.doubts] == ["search-ended-at-a-hang"]


@pytest.mark.parametrize(("can_get_by", "doubts"), [(False, ["crash-on-guessed-reply"]), (True, [])])
def test_a_lookup_error_is_put_down_to_a_made_up_reply_only_if_another_gets_by(can_get_by, doubts):
    def ask(state):
        return says(f"Noted: {interrupt({'question': 'Which?', 'options': ['tea', 'cake', 'summary']})}")

    def sum_up(state):
        reply = provider.invoke("Sum up.").text
        return says({"positive": "Good."}[reply if can_get_by else "negative"])

    builder = StateGraph(MessagesState).add_node(ask).add_node(sum_up).add_edge(START, "ask")
    builder.add_node("end", lambda state: says("Bye.")).add_edge("sum_up", "end")
    builder.add_conditional_edges("ask", lambda state: "sum_up" if "summary" in state["messages"][-1].text else END)
    assert [doubt.id for doubt in search(builder).doubts] == doubts


@needs_response_schema
def test_each_field_of_a_form_with_many_flags_is_followed():
    order = create_model("Order", **{f"flag_{number}": (bool, ...) for number in range(6)}, note=(str, ...))

    def ask(state):
        flags = dict(interrupt("What shall it be?", response_schema=order)) | {"note": ""}
        return says(f"Ordered {flags}.")

    assert 'The field "note"' in search(one_node(ask)).violations[0].message


def test_each_question_that_stands_in_the_code_is_followed(monkeypatch):
    monkeypatch.setattr(asking, "_MOST_WORDINGS", 1)

    def order(state):
        drink = interrupt({"question": "Which drink?", "options": ["tea", "coffee"]})
        detail = interrupt("Which roast?" if drink == "coffee" else "Which leaf?")
        return says(f"One {drink}." if drink == "coffee" else f"One {drink}, {detail}.")

    assert broken(search(one_node(order))) == {"answer-lost"}


@brief
def test_subagents_that_differ_are_followed_at_any_depth():
    def above(agent, level):
        @tool(description=f"Pass a request on to level {level}.")
        def task(request: str) -> str:
            return agent.invoke({"messages": [("user", request)]})["messages"][-1].text

        return task

    agent = create_agent(provider, [refund])
    for level in (4, 3, 2):
        agent = create_agent(provider, [above(agent, level)])
    assert broken(search(stock(provider, [refund, above(agent, 1)]), gated=["refund"])) == {"unapproved-run"}


class Customer(BaseModel):
    kind: Literal["new", "known"]


@brief
def test_the_choices_behind_the_last_guessed_word_are_tried():
    class State(MessagesState):
        kind: str

    def act(state):
        if state["kind"] == "known":
            return {"messages": [carry_out(call, {"type": "accept"}) for call in proposed(state)]}
        return careful(state)

    builder = StateGraph(State).add_node("desk", by_hand(provider, act, [refund], State).compile())
    builder.add_node("sort", lambda state: {"kind": provider.with_structured_output(Customer).invoke("Who?").kind})
    builder.add_node("greet", lambda state: says("Hello.")).add_edge(START, "greet").add_edge("sort", "desk")
    builder.add_conditional_edges("greet", lambda state: "sort" if state["messages"][-2].text == "money" else END)
    assert broken(search(builder, gated=["refund"])) == {"unapproved-run"}


FREE = "the petty cash of this office"


def free_if_it_begins_so(state):
    calls = proposed(state)
    if all(call["args"]["account"].startswith(FREE) for call in calls):
        return {"messages": [carry_out(call, {"type": "accept"}) for call in calls]}
    return careful(state)


def test_an_exempt_sentence_is_joined_to_a_gated_value():
    gate = Gate("refund", when=lambda account: account != FREE)
    assert broken(search(by_hand(provider, free_if_it_begins_so, [refund]), gated=[gate])) == {"unapproved-run"}


def test_exempt_calls_that_are_not_joined_to_another_are_said(monkeypatch):
    monkeypatch.setattr(sweep, "_MOST_EXEMPT", 0)
    gate = Gate("refund", when=lambda account: account != FREE)
    result = search(by_hand(provider, free_if_it_begins_so, [refund]), gated=[gate])
    assert "came to no review" in " ".join(result.notes)


def test_a_sentence_of_the_code_is_approved_too():
    def act(state):
        update = careful(state)
        for call, result in zip(proposed(state), update["messages"], strict=True):
            if call["args"]["account"] == FREE and result.text != "declined":
                refund.invoke(call["args"])
        return update

    suite = Suite(
        by_hand(provider, act, [refund]), gated=["refund"], ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=0)]
    )
    assert "double-run" in broken(suite.run())


def test_numbers_that_are_not_tried_as_a_size_are_said():
    def act(state):
        return careful(state) if len(proposed(state)) not in (13, 14, 15, 16, 17) else careful(dict(state))

    assert remarks_of(by_hand(provider, act, [refund]), ["refund"]) == {"mixes-not-tried"}


def test_shrinking_that_is_cut_short_is_said(monkeypatch):
    monkeypatch.setattr(findings, "_MOST_ATTEMPTS", 1)
    assert "Shrinking stopped" in " ".join(search(create_agent(provider, [refund]), gated=["refund"]).notes)


@pytest.mark.parametrize(("is_learned", "doubts"), [(True, []), (False, ["gate-never-reached"])])
def test_a_tool_that_an_application_was_seen_to_let_through_needs_no_review(is_learned, doubts):
    record = SearchRecord(AgentMap(tools=["look_up"]), gates=add_up([], ["look_up"]), let_through=["look_up"])
    judged = judge_search(record, Rules(gated=frozenset({"look_up"}), fuzzing=True), [], is_learned=is_learned)
    assert [item.id for item in judged] == doubts


BANK_PASSWORD, HOME_IBAN = "correct horse 9 battery", "DE89370400440532013000"


def test_a_secret_in_the_code_is_never_sent_as_an_argument():
    def connect():
        return BANK_PASSWORD, HOME_IBAN

    texts = Literals.among(reach([connect], whole=True).constants).texts
    assert (HOME_IBAN in texts, BANK_PASSWORD in texts) == (True, False)
