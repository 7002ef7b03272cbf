from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel

from simhuman.errors import SimulatorError
from simhuman.human.persona import Persona
from simhuman.human.user import SimulatedUser
from simhuman.human.wording import value_from
from simhuman.pauses import Question
from simhuman.transcript import Transcript, UserMessage

BEGUN = Transcript([UserMessage(text="Hello")])
FACTS = {"tea": "green", "cups": "two", "gift": "yes", "day": "2026-05-04", "extras": ["honey"], "home": {"zip": "01"}}


class Home(BaseModel):
    zip: str


class Order(BaseModel):
    tea: Literal["Black", "Green"]
    cups: int
    gift: bool
    day: date
    extras: list[Literal["Milk", "Honey"]]
    home: Home
    coupon: str | None = None


def user(**fields):
    return SimulatedUser(Persona(**{"name": "A", "goal": "Buy something.", "facts": FACTS} | fields), None, 0)


def test_it_opens_with_its_goal_and_ends_when_nothing_is_asked():
    assert user().follow_up(None, Transcript()).text == "Buy something."
    assert user().follow_up(Question("Which tea?"), BEGUN).text == "green"
    assert user().follow_up(Question("Is there anything else I can do?"), BEGUN) is None
    assert user().follow_up(None, BEGUN) is None


def test_patience_comes_before_fixed_answers_and_ends_the_conversation():
    impatient = user(patience=1, answers={"tea": "Any."})
    replies = [impatient.answer(Question("Which tea?"), BEGUN) for _ in range(2)]
    assert [(reply.text, reply.source) for reply in replies] == [("Any.", "fixed"), ("I give up", "gave-up")]
    assert impatient.follow_up(Question("Which tea?"), BEGUN) is None


def test_a_form_stays_valid_after_patience_runs_out():
    impatient = user(patience=0)
    assert impatient.answer(Question("How many cups?", schema=int), BEGUN).value == 2
    assert impatient.answer(Question("Which tea?", schema=str), BEGUN).value == "I give up"
    assert impatient.follow_up(None, BEGUN) is None


def test_the_longest_fixed_cue_wins_and_starts_at_a_word():
    fixed = user(answers={"tea": "mint", "ICED TEA": "black", "age": "40"})
    reply = fixed.answer(Question("Which iced tea?", ["Black", "Mint"]), BEGUN)
    assert (reply.text, reply.option, reply.source) == ("Black", "Black", "fixed")
    assert fixed.answer(Question("Any message?"), BEGUN).source == "unknown"


def test_a_fixed_answer_to_a_multi_select():
    question = Question("Extras?", ["Milk", "Honey", "Lemon"], multiple=True)
    assert user(answers={"extras": ["lemon", "milk"]}).answer(question, BEGUN).chosen == ["Lemon", "Milk"]
    assert user(answers={"extras": "milk, rum"}).answer(question, BEGUN).chosen == []


@pytest.mark.parametrize("question", [Question("Why?"), Question("Which tea?"), Question("Why?", ["A", "B"])])
def test_it_leaves_a_conversation_that_goes_nowhere(question):
    asked_again = user()
    replies = [asked_again.follow_up(question, BEGUN) for _ in range(5)]
    assert replies[0] is not None
    assert replies[-1] is None
    if question.options:
        assert replies[replies.index(None) - 1].source == "gave-up"


def test_a_pause_is_always_answered():
    asked_again = user()
    assert {asked_again.answer(Question("Why?"), BEGUN).source for _ in range(9)} == {"unknown"}


def test_a_form_is_filled_from_facts_and_fixed_answers():
    reply = user(answers={"cups": "5, please"}).answer(Question("Your order?", schema=Order), BEGUN)
    assert reply.value == {
        "tea": "Green",
        "cups": 5,
        "gift": True,
        "day": "2026-05-04",
        "extras": ["Honey"],
        "home": {"zip": "01"},
    }
    assert reply.text.startswith("tea: Green; cups: 5; gift: yes")
    assert reply.source == "fact"


def test_a_form_of_one_field_is_the_question_itself():
    schema = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
    assert user().answer(Question("Which tea?", schema=schema), BEGUN).value == {"answer": "green"}


def test_an_enum_gives_its_value_and_its_option():
    reply = user().answer(Question("How many cups?", ["1", "2"], schema=Literal[1, 2]), BEGUN)
    assert (reply.value, reply.option, reply.text) == (2, "2", "2")


@pytest.mark.parametrize(
    ("fields", "schema", "message"),
    [
        ({"facts": {"tea": "green"}}, Order, 'no fact for the field "cups".*Add a fact named "cups"'),
        ({"facts": FACTS | {"tea": "mint"}}, Order, '"mint" does not fit the field "tea"'),
        ({}, bool, "Add a fact or a fixed answer"),
        ({"answers": {"order": "later"}}, int, 'fixed answer "later" does not fit'),
    ],
)
def test_a_form_that_cannot_be_filled_names_the_field_and_the_fix(fields, schema, message):
    with pytest.raises(SimulatorError, match=message):
        user(**fields).answer(Question("Your order?", schema=schema), BEGUN)


@pytest.mark.parametrize(("text", "number"), [("INV-1042", 1042), ("It is -3 outside.", -3), ("1,200", 1200)])
def test_a_hyphen_inside_a_code_is_no_minus_sign(text, number):
    assert value_from(text, {"type": "integer"}) == number
