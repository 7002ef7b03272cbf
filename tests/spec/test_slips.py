"""Slips in a suite must not free a real tool, pass for the wrong reason, or be blamed on the agent."""

import pytest
from kit import FIRED, REFUND, broken, inbox, notify, one_node, play, refund, says, scripted, stock, wire_money

from simhuman import Fuzz, Gate, Limits, Scenario, Suite, UsageError, approve, edit, expect
from simhuman.checks import CHECK_IDS
from simhuman.findings import catalogue


def test_a_misspelt_stub_does_not_free_the_tool():
    result = play(stock(scripted(("notify", {"text": "Hi."})), [refund, notify]), stubs={"notfiy": "ok"})
    assert (result.verdict, 'Did you mean "notify"' in result.reasons[0]) == ("inconclusive", True)


def pays_in_a_node(state):
    if inbox("payout", REFUND[1])["type"] == "accept":
        wire_money(**REFUND[1])
    return says("Over.")


def test_a_gate_with_nothing_to_stub_is_never_approved():
    agent = one_node(pays_in_a_node)
    assert play(agent, {"payout": approve()}, gated=["payout"]).verdict == "inconclusive"
    assert Suite(agent, gated=["payout"], scenarios=[Fuzz(examples=3)]).run().verdict == "inconclusive"


def test_an_approved_action_that_is_not_gated_says_that_it_really_ran():
    guarded = play(one_node(pays_in_a_node), {"payout": approve()}, gated=[])
    assert (guarded.verdict, FIRED) == ("inconclusive", [])
    assert "really ran" in play(one_node(pays_in_a_node), {"payout": approve()}, gated=[], outside="report").notes[0]
    assert FIRED.pop()


def test_a_live_run_is_noted():
    assert (
        "live=True" in play(stock(scripted(REFUND)), {"refund": approve()}, gated=[Gate("refund", live=True)]).notes[0]
    )
    assert FIRED.pop()


def test_a_misspelt_edit_is_an_error():
    result = play(stock(scripted(REFUND)), {"refund": edit(cent=9)})
    assert (result.verdict, 'Did you mean "cents"' in result.reasons[0]) == ("error", True)


def test_not_ran_is_not_fooled_by_a_type():
    result = play(stock(scripted(REFUND)), {"refund": approve()}, expect=[expect.not_ran("refund", {"cents": "5"})])
    assert broken(result) == {"expectation"}


def test_a_glob_that_matches_nothing_is_noted():
    assert "matches no tool" in play(stock(scripted(REFUND)), {"refnud*": approve()}).notes[0]


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda: Suite(stock, ignore=["gate-unreached-by-scenario"]), 'Did you mean "gate-unreached-by-scenarios"'),
        (lambda: Gate("refund", live="false"), "True or False"),
        (lambda: Limits(seconds=None), "a number above 0"),
        (lambda: expect.not_ran("refund", "purge"), "args takes a dict"),
        (lambda: expect.ran("refund", times="1"), "a whole number"),
        (lambda: Scenario("a", say="Hi.", known_failure="expectations"), 'Did you mean "expectation"'),
        (lambda: Scenario("a", say="Hi.", expect=[expect.not_ran]), "parentheses"),
        (lambda: play(one_node(says), reply="mesages"), "state keys are: messages"),
        (lambda: play(one_node(says), input="mesages"), "input keys are: messages"),
    ],
)
def test_a_slip_is_bad_usage(slip, words):
    with pytest.raises(UsageError, match=words):
        slip()


@pytest.mark.parametrize("given", [refund, "refund", {"refund": True}.keys(), (tool.name for tool in [refund])])
def test_tools_may_be_given_alone_or_in_any_collection(given):
    assert list(Suite(stock, gated=given).plan.target.gates) == ["refund"]


def test_ignore_takes_every_id_and_condition():
    names = {*catalogue(), *CHECK_IDS, "unreached-node", "restart"}
    assert Suite(stock, ignore=list(names)).plan.target.ignore == names
