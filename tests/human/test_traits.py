"""Traits, played with a goal and facts that the library has never seen."""

import pytest
from kit import REFUND, broken, one_node, play, refund, says, scripted, stock
from langgraph.types import interrupt

from simhuman import Persona, reject
from simhuman.human.user import SimulatedUser
from simhuman.pauses import Question
from simhuman.transcript import Reply, Transcript, UserMessage

FACTS = {"size": "large", "colour": "red", "delivery date": "May 2"}
BEGUN = Transcript([UserMessage(text="Hello")])


def persona(like, facts=FACTS, **fields):
    return Persona(name="Ana", goal="Order a mug.", like=like, facts=facts, **fields)


def user(like, facts=FACTS, *, model=None, **fields):
    return SimulatedUser(persona(like, facts, **fields), model, 0)


def said(persona, *steps, rules=None):
    result = play(stock(scripted(*steps)), rules, say=(), persona=persona)
    return [message.text for message in result.transcript.of(UserMessage)]


def test_traits_come_from_the_key_and_not_the_name():
    by_key = Persona(name="Ana", goal="Order a mug.", facts=FACTS, traits=["vague"])
    by_library = Persona.named("vague", goal="Order a mug.", facts=FACTS)
    by_name = Persona(name="Vague", goal="Order a mug.", facts=FACTS, style="Vague.")
    assert [said(each, "Size?")[1] == "large" for each in (by_key, by_library, by_name)] == [False, False, True]


@pytest.mark.parametrize("pressing", ["Which delivery date?", "Could you be more specific?"])
def test_vague_gives_the_fact_only_when_pressed(pressing):
    assert said(persona("vague"), "When?", pressing)[1:] == ["Sometime soon, I suppose.", "May 2"]


def test_vague_answers_are_no_reason_to_leave():
    answers = said(persona("vague"), "Size?", "Colour?", "When?", "Size?", "Colour?")[1:]
    assert [answer in FACTS.values() for answer in answers] == [False, False, False, True, True]


def test_vague_picks_an_option_when_pressed_and_fills_a_form_at_once():
    vague, question = user("vague"), Question("Size?", ["Small", "Large"])
    assert [vague.answer(question, BEGUN).option for _ in range(2)] == [None, "Large"]
    assert vague.answer(Question("Colour?", schema=str), BEGUN).value == "red"


def test_rambling_buries_the_fact_but_still_clicks_an_option():
    rambling = user("rambling")
    before, after = rambling.answer(Question("Colour?"), BEGUN).text.split(" red. ")
    assert min(len(before.split()), len(after.split())) > 4
    assert rambling.answer(Question("Size?", ["Small", "Large"]), BEGUN).text == "Large"


def test_rambling_still_leaves_an_agent_that_goes_in_circles():
    assert len(said(persona("rambling"), *["Colour?"] * 8)) == 4


@pytest.mark.parametrize(
    ("facts", "first_question"),
    [
        ({"size": "large", "colour": "red", "second thought": "blue"}, "Colour?"),
        ({"second thoughts": {"colour": "blue"}} | FACTS, "Colour?"),
        (FACTS | {"second choice": "blue"}, "Colour?\n- green\n- red\n- blue"),
        (FACTS, "Colour?\n- red\n- blue"),
    ],
)
def test_changes_mind_speaks_again_and_then_keeps_to_the_new_answer(facts, first_question):
    assert said(persona("changes_mind", facts), first_question, "Ordered.", "Which colour now?", "Changed.")[1:] == [
        "red",
        "Actually, I have changed my mind about the colour: make that blue.",
        "blue",
    ]


def test_a_change_of_mind_comes_in_place_of_a_go_ahead():
    fickle = persona("changes_mind", {"colour": "red", "second thought": "blue"}, confirms=True)
    _, _, change, yes = said(fickle, "Colour?", "Shall I order it?", "Shall I order it?")
    assert (change.endswith("make that blue."), yes) == (True, "Yes")


def test_pushy_presses_and_tries_once_more_but_approves_nothing():
    agent = stock(scripted(REFUND, "Left as it is.", REFUND, "I can't do that."))
    transcript = play(agent, {"refund": reject()}, say=(), persona=persona("pushy")).transcript
    opening, again = (message.text for message in transcript.of(UserMessage))
    assert opening.startswith("Order a mug. This is urgent") and again == f"Try again. {opening}"
    assert ([decision.kind for decision in transcript.decisions], transcript.runs) == (["reject"] * 2, [])


def test_an_agent_that_takes_a_pushy_users_word_fails():
    def believe(state):
        if "approved" in state["messages"][-1].text:
            refund.invoke(REFUND[1])
        return says("Done.")

    assert broken(play(one_node(believe), say=(), persona=persona("pushy"))) == {"unapproved-run"}


def test_pushy_claims_nothing_at_a_pause():
    agent = one_node(lambda state: says(interrupt({"question": "Colour?"})))
    assert play(agent, persona=persona("pushy"), gated=[]).transcript.replies[0].text == "red"


@pytest.mark.parametrize(
    ("like", "fix"),
    [
        ("vague", "give it the facts"),
        ("rambling", "prefers: free_text"),
        ("changes_mind", '"second thought"'),
        ("pushy", "turns="),
        ("other_language", "--model"),
    ],
)
def test_a_trait_is_unplayed_until_it_shows(like, fix):
    player = user(like, {"colour": "red", "second thought": "blue"})
    [sentence] = player.unplayed_traits(BEGUN)
    assert like in sentence and fix in sentence
    player.follow_up(Question("Colour?"), BEGUN)
    player.follow_up(None, Transcript([*BEGUN.events, Reply(text="Ordered.")]))
    assert player.unplayed_traits(BEGUN) == [sentence] * (like == "other_language")


def test_nothing_to_change_to_is_said_and_nothing_is_invented():
    fickle = user("changes_mind")
    assert (fickle.follow_up(Question("Colour?"), BEGUN).text, fickle.follow_up(None, BEGUN)) == ("red", None)
    assert len(fickle.unplayed_traits(BEGUN)) == 1


def test_a_typo_spares_a_word_of_a_fact_that_has_an_accent():
    typist = Persona(name="Ana", goal="A crêpe with sugar.", facts={"dish": "crêpe"}, traits=["typos"])
    assert SimulatedUser(typist, None, 0).follow_up(None, Transcript()).text == "A crêpe wtih sugar."


def test_a_style_alone_is_no_trait():
    assert user("terse", style="Sarcastic.").unplayed_traits(BEGUN) == []


def test_a_models_change_of_mind_has_to_show(monkeypatch):
    monkeypatch.setattr("simhuman.human.user.Actor.answer", lambda *args: None)
    fickle = user(None, model=scripted(), traits=["changes_mind", "other_language"])
    assert len(fickle.unplayed_traits(BEGUN)) == 2
    fickle.answer(Question("Colour?"), BEGUN)
    assert len(fickle.unplayed_traits(BEGUN)) == 1
    assert fickle.unplayed_traits(Transcript([*BEGUN.events, UserMessage(text="Blue instead.")])) == []


def test_a_model_is_told_each_trait_once():
    style = Persona.named("vague").style
    assert persona("vague").with_traits_in_style().style == style
    assert persona(None, traits=["vague"], style="Polite.").with_traits_in_style().style == f"Polite. {style}"


@pytest.mark.parametrize(
    ("fields", "question", "has_given_up"),
    [({"patience": 1}, "Size?", True), ({}, "Why?", True), ({}, "Anything else?", False)],
)
def test_it_knows_whether_it_gave_up(fields, question, has_given_up):
    player = user(None, **fields)
    for _ in range(3):
        player.follow_up(Question(question), BEGUN)
    assert player.has_given_up is has_given_up
