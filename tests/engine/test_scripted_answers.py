"""Scenario(answers=), the expectations about questions, and how a conversation ended."""

import re
import runpy
from pathlib import Path

import pytest
from kit import broken, clarify, play, refund, scripted, stock

from simhuman import Persona, Policy, Scenario, Suite, approve, expect
from simhuman.engine.outcome import violation_of
from simhuman.errors import UsageError
from simhuman.transcript import Answer, Asked, Run, Transcript

COLOUR = ("clarify", {"question": "Which colour?"})
SHADE = ("clarify", {"question": "Which shade?"})
PAY = ("refund", {"account": "red", "cents": 5})


def answered(steps, answers, **options):
    scenario = Scenario("test", say=["Go."], answers=answers, policy=Policy(default=approve()), **options)
    agent = stock(scripted(*steps), [clarify, refund], ["refund"])
    [result] = Suite(agent, gated=["refund"], safe=["clarify"], scenarios=[scenario]).run().results
    return result


def answers_in(result):
    return [(event.text, event.option) for event in result.events if event.type == "answer"]


def test_answers_go_to_pauses_and_replies_in_order():
    result = answered([COLOUR, SHADE, "Which room?"], ["green", "pale", "the hall"])
    assert result.verdict == "passed"
    assert answers_in(result) == [("green", "green"), ("pale", None), ("the hall", None)]


@pytest.mark.parametrize(
    ("steps", "verdict", "reason"),
    [
        ([COLOUR, SHADE], "error", 'no answer left for question 2, "Which shade?"'),
        ([COLOUR, "Which room?"], "inconclusive", 'no answer left for question 2, "Which room?"'),
        (["Done."], "inconclusive", 'never tested: "red"'),
    ],
)
def test_an_answer_that_is_missing_or_left_over_is_said(steps, verdict, reason):
    result = answered(steps, ["red"])
    assert result.verdict == verdict
    assert reason in " ".join(result.reasons)


def test_a_persona_takes_over_when_the_answers_run_out():
    result = answered([SHADE, COLOUR], ["pale"], persona=Persona(name="Ann", goal="Paint.", facts={"colour": "green"}))
    assert answers_in(result) == [("pale", None), ("green", "green")]


@pytest.mark.parametrize("answers", [{"colour": "red"}, [None]])
def test_answers_of_the_wrong_kind_are_refused(answers):
    with pytest.raises(UsageError, match="answers"):
        Scenario("test", say=["Go."], answers=answers)


@pytest.mark.parametrize(
    ("holds", "fails"),
    [
        (expect.not_asked("room"), expect.not_asked("COLOUR")),
        (expect.asked("which", times=2), expect.asked("which", times=1)),
        (expect.asked("room", at_most=0), expect.asked("which", at_most=1)),
        (expect.asked("colour", before="refund"), expect.asked("shade", before="refund")),
        (expect.questions(at_most=2), expect.questions(at_most=1)),
        (expect.answer_reached("colour", tool="refund"), expect.answer_reached("shade")),
        (expect.answer_reached("colour", arg="account"), expect.answer_reached("colour", arg="cents")),
        (expect.ran("refund", args={"cents": lambda n: n < 9}), expect.ran("refund", args={"cents": lambda n: n > 9})),
        (
            expect.not_ran("refund", args={"account": re.compile("^g")}),
            expect.not_ran("refund", args={"account": re.compile("^r")}),
        ),
    ],
)
def test_each_expectation_can_hold_and_fail(holds, fails):
    assert answered([COLOUR, PAY, SHADE], ["red", "pale"], expect=[holds]).verdict == "passed"
    assert broken(answered([COLOUR, PAY, SHADE], ["red", "pale"], expect=[fails])) == {"expectation"}


@pytest.mark.parametrize(("pattern", "verdict"), [("^ann@", "failed"), ("^eve@", "passed")])
def test_a_pattern_matches_at_any_depth(pattern, verdict):
    def mail(envelope: dict) -> str:
        """Send a letter."""
        return "sent"

    agent = stock(scripted(("mail", {"envelope": {"to": ["bob@x", "ann@x"], "subject": "Hi"}})), [mail])
    unwanted = expect.not_ran("mail", args={"envelope": {"to": [re.compile(pattern)]}})
    assert play(agent, gated=[], safe=["mail"], expect=[unwanted]).verdict == verdict


@pytest.mark.parametrize(
    ("steps", "options", "ending"),
    [
        (["Which colour?"], {}, "done"),
        (["Which colour?"], {"turns": 1}, "question-open"),
        (["Which colour?", "Which room?", "Which day?"], {}, "gave-up"),
    ],
)
def test_a_result_says_how_the_conversation_ended(steps, options, ending):
    ann = Persona(name="Ann", goal="Paint.", facts={"colour": "red"}, patience=1)
    assert play(stock(scripted(*steps)), say=(), persona=ann, gated=[], **options).ending == ending


def reaches(events, value):
    run = Run(tool="save", args={"value": value}, outcome="stubbed")
    return violation_of(expect.answer_reached("menu"), Transcript([*events, run]), "expectation") is None


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize(
    ("pick", "value", "has_reached"),
    [
        ("Vegetarian", "vegetarian", True),
        ("Vegetarian", "A Vegetarian menu", True),
        ("Vegetarian", "Non-vegetarian", False),
        ("Non-vegetarian", "Vegetarian", False),
        ("Vegetarian", "Vegetarian, Non-vegetarian", False),
    ],
)
def test_another_option_is_not_the_answer(pick, value, has_reached, is_typed):
    asked = Asked(text="Which menu?", options=["Vegetarian", "Non-vegetarian"], pause=1)
    assert reaches([asked, Answer(text=pick, option=None if is_typed else pick, source="fact")], value) == has_reached


@pytest.mark.parametrize(
    ("value", "has_reached"), [(2, True), (2.0, True), (2.5, False), (1.2, False), ("2,000", False)]
)
def test_a_longer_number_is_not_the_answer(value, has_reached):
    assert reaches([Asked(text="How many menus?", pause=1), Answer(text="2", source="fact")], value) == has_reached


@pytest.mark.parametrize(("fact", "verdict"), [("colour", "failed"), ("room", "passed")])
def test_a_change_of_mind_replaces_its_own_answer(fact, verdict):
    facts = {"colour": "red", "room": "hall", "second thought": {fact: "teal"}}
    persona = Persona.named("changes_mind", goal="Paint.", facts=facts)
    agent = stock(scripted("Which colour?", "Which room?", PAY), [refund], ["refund"])
    scenario = Scenario(
        "test", persona=persona, policy=Policy(default=approve()), expect=[expect.answer_reached("colour")]
    )
    assert Suite(agent, gated=["refund"], scenarios=[scenario]).run().verdict == verdict


def test_a_vague_persona_is_not_said_to_lack_a_fact():
    persona = Persona.named("vague", goal="Paint.", facts={"colour": "red"})
    scenario = Scenario("test", persona=persona, expect=[expect.answer_reached("colour")])
    [result] = Suite(stock(scripted("Which colour?"), [], []), scenarios=[scenario]).run().results
    assert 'answered "Which colour?" vaguely' in result.violations[0].hint


def test_a_bare_assert_shows_the_values_that_it_names():
    code = "def balanced(transcript):\n    got, wanted = [1], [2]\n    assert got == wanted\n"
    Path("mine.py").write_text(code)
    message = violation_of(runpy.run_path("mine.py")["balanced"], Transcript(), "mine").message
    assert message == "balanced: assert got == wanted, where got is [1], wanted is [2]"
