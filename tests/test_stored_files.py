"""Files that a release wrote. Every later release has to open them, so they are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
import stored_suites
from kit import REFUND, ROOT, broken, by_hand, scripted, stock
from mock_openai import MockOpenAI, failure

from simhuman import Case, Persona, Policy, Report, Scenario, Suite, edit
from simhuman.transcript import Answer

STORED = ROOT / "tests" / "stored" / "version-1"


def scenario():
    return Scenario("stored", persona=STORED / "persona.yaml", policy=Policy({"refund": edit(cents=9)}))


@pytest.fixture
def another_persona(monkeypatch):
    """As a later release might have it: other words, other prompts."""
    monkeypatch.setattr(
        "simhuman.human.offline.OfflinePersona.recall", lambda *_: (Answer(text="Hm.", source="fact"), [])
    )
    monkeypatch.setattr("simhuman.human.llm.actor._RULES", "Be yourself.")
    monkeypatch.setattr("simhuman.human.llm.judge._BRIEFING", "Be fair.")


def said_in(events):
    return [event["text"] for event in events if event["type"] in ("user", "answer", "reply")]


def said(result):
    return said_in(event.model_dump() for event in result.events)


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


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_recording_of_an_llm_persona_plays_back_whole(version, another_persona):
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


@pytest.mark.parametrize("version", [2, 3])
def test_the_offline_persona_says_what_it_said_then(version, another_persona):
    folder = STORED.with_name(f"version-{version}") / "recording-offline"
    recorded = json.loads((folder / "events.json").read_text(encoding="utf-8"))
    results = stored_suites.offline_traits().run(playback=folder).results
    assert [(item.verdict, said(item)) for item in results] == [("passed", said_in(then)) for then in recorded.values()]
    assert version == 2 or "trait-not-played" not in [warning.check for item in results for warning in item.warnings]


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_recording_notices_an_edited_fact(version):
    bea = Persona(**stored_suites.BEA.model_dump() | {"facts": {"size": "small"}})
    [result] = (
        stored_suites.pizzeria(bea).run(playback=STORED.with_name(f"version-{version}") / "recording-llm").results
    )
    assert (result.verdict, "size: small" in result.reasons[0]) == ("error", True)


@pytest.mark.parametrize("works", [True, False])
def test_recording_more_turns_version_1_into_version_3_or_leaves_it(works, monkeypatch):
    folder = shutil.copytree(STORED / "recording-llm", "tapes")
    [path] = Path(folder).glob("*/orders-bea-*.json")
    before, suite = path.read_text(), stored_suites.pizzeria(stored_suites.BEA, criterion="It is polite.")
    with MockOpenAI({"reason": "It is.", "passed": True} if works else failure(401)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        [recorded] = suite.run(record_missing=folder).results
    assert (len(server.requests), path.read_text() != before) == (1, works)
    if works:
        [played] = suite.run(playback=folder).results
        assert (played.verdict, played.tokens) == ("passed", recorded.tokens)
        assert [item.text for item in played.transcript.replies] == [item.text for item in recorded.transcript.replies]
