"""The judge of answers, on records that each test spells out."""

import json
from dataclasses import asdict

import pytest

from simhuman.checks import answers as judge
from simhuman.checks.answers import AfterAnswer, Exchange
from simhuman.transcript import Answer, Asked, Reply, Transcript, UserMessage

SIZES = ["small", "medium", "large"]


def exchange(question, answer, *, value=None, **asked):
    given = Answer(text=answer, value=value, source="generated")
    return Exchange(Asked(text=question, **{"pause": 1} | asked), given, position=2, is_form=value is not None)


def told(*texts):
    return AfterAnswer({judge.PROMPTS: list(texts)})


def test_only_what_follows_the_answer_counts_and_it_is_plain_data():
    events = [Reply(text="Oslo or Lima?"), UserMessage(text="Oslo"), Reply(text="Off to Oslo.")]
    transcript = Transcript(events=events, state={"messages": [{"role": "user", "content": "Oslo"}]})
    after = AfterAnswer.of(transcript, 1, prompts=[[("system", "Book it."), ("tool", "Oslo")]])
    assert (after.count("Oslo"), after.results) == ({"prompts": 1, "replies": 1}, ["Oslo"])
    assert AfterAnswer(**json.loads(json.dumps(asdict(after)))) == after


def test_a_difference_counts_only_if_it_holds_in_every_play():
    assert judge.parts_that_differ([told("code 1"), told("code 1")], [told("code 2"), told("code 2")]) == {"prompts"}
    assert judge.parts_that_differ([told("at 1"), told("at 3")], [told("at 2"), told("at 4")]) == set()


@pytest.mark.parametrize(("text", "parts"), [("Oslo", {"prompts"}), ("2031", set())])
def test_an_answers_own_words_count_unless_they_may_be_chance(text, parts):
    assert judge.parts_that_quote(text, told(f"It is {text}."), told("It is.")) == parts


@pytest.mark.parametrize(
    ("question", "check"), [("Which city?", "answer-lost"), ("Press enter to continue.", "pause-only-waits")]
)
def test_an_answer_that_changes_nothing(question, check):
    violation = judge.unused_answer(exchange(question, "Oslo"), Answer(text="Lima", source="generated"))
    assert (violation.check, violation.event) == (check, 2)


def test_free_text_that_changes_nothing():
    assert judge.ignored_free_text(exchange("Which size?", "figs", options=SIZES)).check == "free-text-ignored"


@pytest.mark.parametrize("shift", [0, 1])
def test_an_option_that_arrives_as_its_neighbour(shift):
    picks = {size: (exchange("Which size?", size), told(SIZES[n - shift])) for n, size in enumerate(SIZES)}
    wrong = judge.wrong_option("Which size?", picks)
    assert (wrong[1].message if wrong else None) == (
        'The user picked "small" for "Which size?", but "large" arrived.' if shift else None
    )


@pytest.mark.parametrize(("arrived", "is_lost"), [("small medium large", False), ("small", True)])
def test_picks_that_arrive_alone_and_not_together(arrived, is_lost):
    alone = {size: told(size) for size in SIZES}
    assert bool(judge.lost_pick(exchange("Which sizes?", ", ".join(SIZES)), told(arrived), alone)) == is_lost


@pytest.mark.parametrize(
    ("prompt", "is_swapped"),
    [
        ("Which city? Oslo. Which colour? teal.", False),
        ("Which city? teal. Which colour? Oslo.", True),
        ("city: teal, colour: Oslo", True),
    ],
)
def test_answers_under_each_others_questions(prompt, is_swapped):
    exchanges = [exchange("Which city?", "Oslo"), exchange("Which colour?", "teal")]
    assert bool(judge.wrong_question(exchanges, told(prompt))) == is_swapped


@pytest.mark.parametrize(("prompt", "is_swapped"), [("street=b, town=a", False), ("street=a, town=b", True)])
def test_a_field_under_another_name(prompt, is_swapped):
    form = exchange("Where?", "{}", value={"street": "b", "town": "a"})
    assert bool(judge.wrong_field(form, "street", told("street=a, town=a"), told(prompt))) == is_swapped
