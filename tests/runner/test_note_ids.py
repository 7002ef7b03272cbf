"""Each note in a report has its id, whichever part of a run made it."""

import pytest
from kit import REFUND, scripted, stock

from simhuman import Crowd, Fuzz, Persona, Scenario, Suite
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
