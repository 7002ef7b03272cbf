"""Files that a release wrote. Every later release has to open them, so they are never regenerated."""

import json

from kit import REFUND, ROOT, broken, by_hand, scripted, stock

from simhuman import Case, Policy, Report, Scenario, Suite, edit

STORED = ROOT / "tests" / "stored" / "version-1"


def scenario():
    return Scenario("stored", persona=STORED / "persona.yaml", policy=Policy({"refund": edit(cents=9)}))


def test_a_report_opens_whole():
    text = (STORED / "report.json").read_text(encoding="utf-8")
    assert Report.model_validate_json(text).model_dump(mode="json", exclude_unset=True) == json.loads(text)


def test_a_saved_case_replays():
    suite = Suite(stock(scripted(), gates=["purge"]), gated=["refund"], scenarios=[Case(STORED / "case.json")])
    assert broken(suite.run()) == {"unapproved-run"}


def test_a_recording_plays_back_with_its_persona():
    suite = Suite(by_hand(scripted("Not recorded.")), gated=["refund"], scenarios=[scenario()])
    [result] = suite.run(playback=STORED / "recording").results
    assert (result.verdict, result.transcript.runs[0].args) == ("passed", REFUND[1] | {"cents": 9})
