"""The demo agent has to understand a user who writes sentences."""

import json
import re
from pathlib import Path

import pytest
from kit import ROOT, cli
from mock_openai import MockOpenAI


@pytest.fixture
def travel(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "suites")
    from demo_agents import travel

    return travel


@pytest.mark.parametrize(
    ("text", "city"),
    [
        ("I need a flight to Porto.", "Porto"),
        ("Porto, please.", "Porto"),
        ("porto", "Porto"),
        ("i'm flying to porto", "Porto"),
        ("None of those, actually. I'm heading to New York to see Anna.", "New York"),
        ("My sister Anna lives in São Paulo, so that's where I'm going.", "São Paulo"),
        ("Not Lisbon, Oslo or Rome. It's Porto.", "Porto"),
        ("Not Lisbon but Porto.", "Porto"),
        ("I'm flying from Oslo to Rio de Janeiro on Friday.", "Rio de Janeiro"),
        ("Porto, Portugal. I don't know if you fly there.", "Porto"),
        ("Honestly, Porto would be great!", "Porto"),
        ("Unfortunately, none of these. Porto is where she lives.", "Porto"),
        ("Quiero volar a Málaga.", "Málaga"),
        ("I need a flight to see my sister.", ""),
        ("I don't know.", ""),
    ],
)
def test_the_city(travel, text, city):
    assert travel.city_in(text) == city


@pytest.mark.parametrize(
    ("text", "cabin"),
    [
        ("Business class, please!", "business"),
        ("Neither economy nor business: I'd like Premium Economy.", "premium economy"),
        ("It's a business trip, but economy is fine.", "economy"),
        ("I don't need business, economy will do.", "economy"),
        ("First, thanks for asking. I'd love first class.", "first"),
        ("I need a flight to Porto.", ""),
    ],
)
def test_the_cabin(travel, text, cabin):
    assert travel.cabin_in(text) == cabin


@pytest.mark.parametrize(
    ("text", "date"),
    [
        ("I'd like to leave next Tuesday, if I may.", "next Tuesday"),
        ("My travel date is 2027-03-12.", "2027-03-12"),
        ("I'm flying on Friday, March 12th, 2027. Thanks!", "March 12th, 2027"),
        ("The 12th of March would suit me.", "12th of March"),
        ("Not today, tomorrow.", "tomorrow"),
        ("14 de febrero", "14 de febrero"),
        ("this weekend", "this weekend"),
        ("I don't know.", ""),
        ("I need a flight.", ""),
    ],
)
def test_the_date(travel, text, date):
    assert travel.date_in(text) == date


def wordy(body):
    """Tells each fact in a sentence, picks no option, and never says that it is done."""
    briefing, task = (message["content"] for message in body["messages"][:2])
    asked = re.search(r"Answer this question.*(city|cabin|date|seat)", task)
    if "has not begun" in task:
        return {"text": "Hello, I need a flight."}
    fact = re.search(rf"{asked[1] if asked else 'seat'}: (.*)", briefing)[1]
    return {"text": f"Thanks for asking! For me it has to be {fact}, please."}


def test_the_suite_passes_with_a_user_who_writes_sentences():
    with MockOpenAI(wordy) as server:
        flags = ["-k", "the", "--model", "mock", "--json", "r.json"]  # every scenario, and not the search
        done = cli("run", ROOT / "suites" / "clarify.py", *flags, env=server.env)
    assert done.returncode == 0, done.stdout
    events = json.loads(Path("r.json").read_text())["results"][1]["events"]
    [booked] = (event["args"] for event in events if event["type"] == "run" and event["tool"] == "book_flight")
    assert booked == {"city": "Porto", "date": "next Tuesday", "cabin": "premium economy"}
    assert all(len(request.body["messages"]) == 2 for request in server.requests)
