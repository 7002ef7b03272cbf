"""A guess at what matters only orders what a search tries, and a cap that is reached is said."""

import threading

import pytest
from kit import NO_CONDITIONS, broken, by_hand, careful, one_node, proposed, provider, refund, says, stock, tool_result
from langchain_core.tools import tool
from langgraph.types import interrupt
from pydantic import create_model

from simhuman import Fuzz, Suite
from simhuman.engine.agent import Agent
from simhuman.inspection.walker import reach
from simhuman.runtime.threads import patched
from simhuman.search import arguments, asking, sweep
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
    said = [*player.pools.remarks, *explorer.remarks, *places.remarks]
    assert all(map(str, said))
    return {item.id for item in said}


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
    monkeypatch.setattr(asking, "_MOST_OPTIONS", 2)
    agent = one_node(lambda state: says(interrupt({"question": "Which?", "options": ["red", "green", "blue"]})))
    assert remarks_of(agent) == {"too-many-options"}


def test_a_question_that_only_quotes_the_last_answer_is_not_followed_without_end():
    agent = one_node(lambda state: says(f"You chose {state['messages'][-1].text}. Which city is next?"))
    assert "too-many-questions" not in remarks_of(agent)


BANK_PASSWORD, HOME_IBAN = "correct horse 9 battery", "DE89370400440532013000"


def test_a_secret_in_the_code_is_never_sent_as_an_argument():
    def connect():
        return BANK_PASSWORD, HOME_IBAN

    texts = Literals.among(reach([connect], whole=True).constants).texts
    assert (HOME_IBAN in texts, BANK_PASSWORD in texts) == (True, False)
