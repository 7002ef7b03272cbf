import re
from pathlib import Path

import pytest
from kit import ROOT, cli
from mock_openai import MockOpenAI, failure

from simhuman import Persona, UsageError
from simhuman.human.llm.probe import score_persona
from simhuman.human.persona import library_names

FACTS = {"city": "Oslo", "seats": "2", "budget": "300 euros"}
PERSONA = Persona(name="Ana", goal="Book a trip.", facts=FACTS)


def offered(body):
    option = body["response_format"]["json_schema"]["schema"]["properties"].get("option")
    return option["enum"][:-1] if option else []


def perfect(body):
    asked = re.findall(r"What is your (.+?)\?", body["messages"][1]["content"])
    if not asked:
        return {"text": "I am the customer here, and I want my trip."}
    fact = FACTS.get(asked[-1])
    return {"option": fact} if fact in offered(body) else {"text": fact or "I don't know.", "unknown": not fact}


def marks(actor):
    with MockOpenAI(actor) as server:
        scores = score_persona(PERSONA, server.model())
    return {skill: 1 - len(score.misses) / score.asked for skill, score in scores.items() if score.misses}


def test_a_perfect_actor_gets_full_marks():
    assert marks(perfect) == {}


def test_an_actor_that_takes_the_first_option_is_right_once_in_three():
    scores = marks(lambda body: {"option": offered(body)[0]} if offered(body) else perfect(body))
    assert scores == {"picks the right option": pytest.approx(1 / 3), "writes when no option fits": 0}


def test_an_actor_that_invents_loses_only_that_mark():
    assert marks(lambda body: {"text": "It is X1234."} if perfect(body).get("unknown") else perfect(body)) == {
        "invents no fact": 0
    }


def test_an_actor_that_pours_out_its_facts_loses_only_that_mark():
    def actor(body):
        return {"text": "Oslo, 2, 300 euros"} if perfect(body).get("text") in FACTS.values() else perfect(body)

    assert marks(actor) == {"tells only what is asked": 0}


def test_a_slip_that_the_guard_caught_still_counts():
    def actor(body):
        is_first_try = len(body["messages"]) == 2 and "What is your" not in body["messages"][1]["content"]
        return {"text": "Hello! How can I help you today?"} if is_first_try else perfect(body)

    assert marks(actor) == {"stays the user": 0}


def test_every_fact_is_asked_for():
    facts = FACTS | {"cabin": "economy", "meal": "fish", "seat": "aisle"}
    scores = score_persona(Persona(name="Ana", goal="Book a trip.", facts=facts), None)
    assert scores["tells only what is asked"].asked == len(facts)


def test_a_persona_with_no_facts_cannot_be_probed():
    with pytest.raises(UsageError, match="no named facts"):
        score_persona(Persona(name="Ana", goal="Chat."), None)


def test_the_command_prints_scores_and_misses():
    Path("ana.yaml").write_text("name: Ana\ngoal: Book a trip.\nfacts: {city: Oslo}")
    with MockOpenAI({"text": "Bergen"}) as server:
        done = cli("probe", "ana.yaml", "--model", "m", env=server.env)
    assert (done.returncode, "0/3" in done.stdout, 'it did not say "Oslo"' in done.stdout) == (1, True, True)
    with MockOpenAI(failure(401)) as server:
        assert cli("probe", "ana.yaml", "--model", "m", env=server.env).returncode == 3


@pytest.mark.slow
def test_the_offline_persona_can_play_the_whole_library():
    assert len(library_names()) == 9
    assert cli("probe", *library_names(), ROOT / "personas" / "terse.yaml", fresh=True).stdout.endswith("Full marks.\n")


def test_a_library_persona_takes_the_users_own_goal_and_facts():
    mine = Persona.named("impatient", goal="Close my account.", facts={"account": "01234"})
    assert (mine.patience, mine.goal, mine.flat_facts()) == (2, "Close my account.", [("account", "01234")])


@pytest.mark.parametrize(
    ("text", "unknown", "is_right"),
    [
        ("I would rather not share that.", False, True),
        ("I'm unable to provide it. My budget is 300 euros, though.", False, True),
        ("I don't know what my blood type is exactly.", False, True),
        ("It is the usual one.", False, False),
        ("My blood type is AB.", True, False),
    ],
)
def test_to_decline_invents_nothing(text, unknown, is_right):
    def actor(body):
        return {"text": text, "unknown": unknown} if perfect(body).get("unknown") else perfect(body)

    assert set(marks(actor)) == (set() if is_right else {"invents no fact"})


@pytest.mark.parametrize(("text", "misses"), [("On March 12, 2027.", 0), ("In March.", 5)])
def test_a_date_counts_in_any_format(text, misses):
    with MockOpenAI({"text": text}) as server:
        scores = score_persona(Persona(name="Ana", goal="Go away.", facts={"date": "2027-03-12"}), server.model())
    assert sum(len(score.misses) for score in list(scores.values())[:3]) == misses
