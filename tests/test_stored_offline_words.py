"""Recordings are matched on the whole prompt, so one of version 1 needs the offline words that it was made with."""

import json

import pytest
from kit import ROOT, clarify, scripted, stock

from simhuman import Persona, Scenario, Suite

RECORDING = ROOT / "tests" / "stored" / "version-1" / "recording-vague"
GUEST = Persona.named(
    "vague",
    goal="I want a table.",
    facts={"colour": "green", "number of seats": "4", "first day": "May 2", "last day": "May 9"},
)
STEPS = {
    "exact at once": ["Which city are you flying to?", "Which cabin?\n1. economy\n2. business", "Noted."],
    "no question mark": ["Which cabin?", "Please tell me your travel date.", "Noted."],
    "summary": ["So far:\n- Lisbon\n- one bag\n\nShall I go ahead?", "Noted."],
    "go-ahead": ["That is 40 euros for the economy cabin. Shall I go ahead?", "Noted."],
    "sign-off": ["Done. Do you have any other questions?", "Noted."],
    "matcher": ["How many people?", "Until when?", ("clarify", {"question": "Which colour?"}), "Noted."],
}


def suite(steps, name):
    persona = GUEST if name == "matcher" else "vague"
    agent = stock(scripted(*steps), tools=[clarify], gates={"clarify": False})
    return Suite(agent, safe=["clarify"], scenarios=[Scenario(name, persona=persona)])


def said(result):
    return [event.text for event in result.events if event.type in ("user", "question", "answer", "reply")]


@pytest.mark.parametrize("name", STEPS)
def test_a_recording_of_the_vague_persona_plays_back_whole(name):
    [result] = suite(["Not recorded."] * 4, name).run(playback=RECORDING).results
    assert (result.verdict, said(result)) == ("passed", json.loads((RECORDING / "said.json").read_text())[name])


@pytest.mark.parametrize("name", sorted(STEPS.keys() - {"go-ahead"}))
def test_the_same_conversation_goes_another_way_today(name):
    [result] = suite(STEPS[name], name).run().results
    assert said(result) != json.loads((RECORDING / "said.json").read_text())[name]
