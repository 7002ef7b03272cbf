"""Files that a release wrote. Every later release has to open them, so they are never regenerated."""

import json
import shutil

import pytest
import stored_suites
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


@pytest.mark.parametrize("version", [1, 2])
def test_a_recording_of_an_llm_persona_plays_back_whole(version):
    folder = STORED.with_name(f"version-{version}") / "recording-llm"
    report = getattr(stored_suites, f"version_{version}")().run(playback=folder)
    recorded = json.loads((folder / "events.json").read_text(encoding="utf-8"))
    assert [(result.persona, result.verdict) for result in report.results] == [(name, "passed") for name in recorded]
    for result in report.results:
        played = [event.model_dump(mode="json") for event in result.events]
        for now, then in zip(played, recorded[result.persona], strict=True):
            assert {name: now[name] for name in then} == then
        assert any("The judge passed" in note for note in result.notes)


@pytest.mark.parametrize("mode", ["playback", "record_missing"])
def test_a_recording_whose_persona_repeated_itself_plays_back_whole(mode):
    folder = shutil.copytree(STORED.with_name("version-2") / "recording-repeats", "tapes")
    [result] = stored_suites.repeats().run(**{mode: folder}).results
    said = [event.text for event in result.events if event.type == "user"]
    assert said == ["A pizza, please.", "Thin crust.", "Thin crust.", "A pizza, please.", "Bring it soon."]
    assert result.verdict == "passed"


def test_the_library_personas_are_briefed_as_they_were():
    report = stored_suites.library_openings().run(playback=STORED / "recording-llm")
    assert [(result.verdict, result.events[0].text) for result in report.results] == [
        ("passed", "A flight, please.")
    ] * 9
