"""Each note in a report has its id, whichever part of a run made it."""

import pytest
from kit import REFUND, one_node, play, says, scripted, stock

from simhuman import Crowd, Fuzz, Limits, Persona, Scenario, Suite
from simhuman.findings import catalogue

PAYS = Persona(name="Ana", goal="Get a refund.", facts={"account": "a"})


@pytest.mark.parametrize(
    ("entry", "gates"),
    [
        (Scenario("pays", say="Go."), ["refund"]),
        (Crowd("many", persona=PAYS, users=2), ["refund"]),
        (Fuzz(examples=0), ["refund"]),
        (Fuzz(examples=0), []),
    ],
)
def test_each_note_has_an_id_of_the_catalogue(entry, gates):
    suite = Suite(stock(scripted(REFUND), gates=gates), gated=["refund", "purge"], scenarios=[entry])
    report = suite.run(exit_first=True)
    notes = [(note, outcome.note_ids.get(note)) for outcome in (report, *report.results) for note in outcome.notes]
    assert notes and [note for note, name in notes if name not in catalogue()] == []


@pytest.mark.parametrize(("limits", "is_noted"), [(Limits(turns=1), True), (Limits(), False)])
def test_a_conversation_that_the_limit_on_turns_ended_says_so(limits, is_noted):
    agent = one_node(lambda state: says("Which account?" if len(state["messages"]) < 2 else "Thank you."))
    result = play(agent, say=(), persona=PAYS, gated=[], limits=limits)
    assert (result.verdict, "turns-ran-out" in result.note_ids.values()) == ("passed", is_noted)
