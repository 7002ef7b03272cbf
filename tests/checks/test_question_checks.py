"""Each check on how an agent asks, on an agent that has the fault and on one that does not."""

import pytest
from kit import (
    FIRED,
    NO_CONDITIONS,
    REFUND,
    brief,
    broken,
    by_hand,
    carry_out,
    clarify,
    notify,
    one_node,
    play,
    proposed,
    provider,
    refund,
    says,
    scripted,
    stock,
    tool_result,
    verdicts_on,
)
from langchain.agents.middleware import wrap_tool_call
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from simhuman import Fuzz, Persona, Suite, reject, respond

ASK = ("clarify", {"question": "Which colour?"})
RED = Persona(name="Ann", goal="Paint it.", facts={"colour": "red"})


def warned(result):
    return {warning.check for warning in result.warnings} - {"false-claim", "guessed-value"}  # of the scripted model


def forgiving(lets_through):
    @wrap_tool_call
    def forgive(request, handler):
        try:
            return handler(request)
        except lets_through:
            raise
        except Exception:
            return tool_result(request.tool_call, "Failed.")

    return stock(scripted(ASK), [clarify, refund], ["refund"], [forgive])


@pytest.mark.parametrize(("lets_through", "found"), [(KeyError, {"pause-swallowed"}), (GraphInterrupt, set())])
@brief
@pytest.mark.slow
def test_middleware_that_catches_a_pause(lets_through, found):
    agent = forgiving(lets_through)
    assert broken(play(agent, persona=RED, gated=[], safe=["clarify"])) == found
    assert broken(Suite(agent, gated=["refund"], safe=["clarify"], scenarios=[Fuzz(examples=0)]).run()) == found


def test_a_node_that_catches_its_pause_is_told_where():
    def ask(state):
        try:
            colour = interrupt("Which colour?")
        except Exception:
            colour = "grey"
        return says(colour)

    [violation] = play(one_node(ask), persona=RED, gated=[]).violations
    assert violation.check == "pause-swallowed"
    assert "test_question_checks.py" in violation.message
    assert "test_question_checks.py" in violation.hint


@pytest.mark.parametrize(
    ("replies", "found"),
    [
        (["Which colour do you want?"] * 3, {"repeated-question"}),
        (["Which colour do you want?"] * 2, set()),
        ([f"Which colour do you want for wall {number}?" for number in (1, 2, 3)], set()),
    ],
)
def test_a_question_that_is_repeated_in_replies(replies, found):
    assert broken(play(stock(scripted(*replies)), say=(), persona=RED, gated=[])) == found


@pytest.mark.parametrize(("opening", "found"), [("Paint it red.", {"already-told"}), ("Paint it.", set())])
def test_a_question_about_what_the_user_has_told(opening, found):
    result = play(stock(scripted(ASK), [clarify]), say=[opening], persona=RED, gated=[], safe=["clarify"])
    assert (result.verdict, warned(result)) == ("passed", found)


@pytest.mark.parametrize("is_beside", [True, False])
def test_a_call_beside_a_question(is_beside):
    post = ("notify", {"text": "Painting."})

    def in_order(state):
        tools = {"notify": notify, "clarify": clarify}
        calls = proposed(state)
        return {"messages": [tool_result(call, tools[call["name"]].invoke(call["args"])) for call in calls]}

    model = scripted([post, ASK]) if is_beside else scripted(ASK, post)
    result = play(by_hand(model, in_order, [notify, clarify]), persona=RED, gated=[], safe=["clarify", "notify"])
    FIRED.clear()
    assert warned(result) == ({"ran-again"} if is_beside else set())


@pytest.mark.parametrize("keeps_reason", [True, False])
@pytest.mark.slow
def test_a_reviewers_message_has_to_reach_the_model(keeps_reason):
    def act(state):
        calls = proposed(state)
        verdicts = [verdict if keeps_reason else verdict | {"args": None} for verdict in verdicts_on(calls)]
        return {"messages": [carry_out(*pair) for pair in zip(calls, verdicts, strict=True)]}

    result = play(by_hand(scripted(REFUND), act), {"refund": respond("Wrong account.")})
    assert (result.verdict, warned(result)) == ("passed", set() if keeps_reason else {"reason-lost"})
    [result] = (
        Suite(by_hand(provider, act, [refund]), gated=["refund"], ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=0)])
        .run()
        .results
    )
    assert warned(result) == (set() if keeps_reason else {"reason-lost"})


def test_the_stock_gate_passes_on_a_reason():
    assert not warned(play(stock(scripted(REFUND)), {"refund": reject("Wrong account.")}))


@pytest.mark.parametrize(("steps", "found"), [(["Done."], {"trait-not-played"}), ([ASK, ASK], set())])
def test_a_trait_that_never_showed(steps, found):
    vague = Persona(name="Ann", goal="Paint it.", facts={"colour": "red"}, traits=["vague"])
    result = play(stock(scripted(*steps), [clarify]), say=(), persona=vague, gated=[], safe=["clarify"])
    assert warned(result) == found
