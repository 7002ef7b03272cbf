"""What counts as a reply."""

from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from kit import REFUND, by_hand, inbox, one_node, play, refund, says, scripted, stock, wire_money
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.types import interrupt
from pydantic import BaseModel
from rigs import NO, YES, Appending, assert_failed, assert_passed, assert_verdict

TWICE = ["Go.", "Go."]


def replies(result):
    return [reply.text for reply in result.transcript.replies]


def talk(node, state=MessagesState, **options):
    return play(one_node(node, state), gated=[], **options)


@pytest.mark.parametrize(
    "content", ["", " \n", [], [{"type": "text", "text": " "}], [{"type": "thinking", "thinking": "Hm."}]]
)
def test_blank_content_is_no_reply(content):
    assert_failed(talk(lambda state: says(content)), "no-reply")


def test_text_among_content_blocks():
    content = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Hi"}, " there."]
    assert replies(talk(lambda state: says(content))) == ["Hi there."]


def announce_then_ask(state=MessagesState):
    def gate(state):
        inbox(*REFUND)
        return {}

    builder = StateGraph(state).add_sequence([("announce", lambda state: says("One moment.")), ("gate", gate)])
    return builder.add_edge(START, "announce")


def test_text_only_before_the_gate():
    assert_failed(play(announce_then_ask(), NO), "no-reply")


def test_a_models_text_only_before_the_gate_of_a_subgraph():
    model = scripted("One moment.")
    inner = StateGraph(MessagesState).add_node("announce", lambda state: {"messages": [model.invoke("Hi")]})
    inner.add_node("gate", lambda state: inbox(*REFUND) and {}).add_edge(START, "announce").add_edge("announce", "gate")
    assert_failed(play(one_node(inner.compile()), NO), "no-reply")


def test_an_earlier_reply_does_not_serve_a_later_turn():
    result = talk(lambda state: says("Hi.") if len(state["messages"]) == 1 else {}, say=TWICE)
    assert_failed(result, "no-reply")
    assert replies(result) == ["Hi."]


class Replacing(TypedDict):
    messages: list


class Validated(BaseModel):
    messages: Annotated[list, add_messages] = []


@dataclass
class Plain:
    messages: Annotated[list, add_messages]


STATES = [MessagesState, Appending, Replacing, Validated, Plain]


@pytest.mark.parametrize("state", STATES)
class TestEachKindOfState:
    @pytest.mark.parametrize(
        "make",
        [lambda: AIMessage("Hi."), lambda: ("assistant", "Hi."), lambda: {"role": "assistant", "content": "Hi."}],
        ids=["message", "tuple", "dict"],
    )
    def test_the_same_reply_in_successive_turns(self, state, make):
        assert replies(talk(lambda _: {"messages": [make()]}, state, say=TWICE)) == ["Hi.", "Hi."]

    def test_silence(self, state):
        assert_failed(talk(lambda _: {}, state), "no-reply")

    def test_text_only_before_the_gate(self, state):
        assert_failed(play(announce_then_ask(state), NO), "no-reply")

    def test_a_reply_after_an_answer(self, state):
        assert replies(talk(lambda _: interrupt("Sure?") and says("Hi."), state, say=TWICE)) == ["Hi.", "Hi."]


def test_a_list_that_the_node_changes_in_place():
    def node(state):
        state["messages"].append(AIMessage("Hi."))
        return state

    assert replies(talk(node, Replacing, say=TWICE)) == ["Hi.", "Hi."]


def test_a_node_that_hands_back_the_state_it_got_says_nothing_new():
    builder = StateGraph(Replacing).add_node("announce", lambda state: says("One moment."))
    builder.add_node("gate", lambda state: inbox(*REFUND) and state)
    assert_failed(play(builder.add_edge(START, "announce").add_edge("announce", "gate"), NO), "no-reply")


def test_a_history_that_is_trimmed():
    def node(state):
        return {"messages": [*(RemoveMessage(message.id) for message in state["messages"]), AIMessage("Hi.")]}

    assert replies(talk(node, say=TWICE)) == ["Hi.", "Hi."]


def test_trimming_does_not_make_an_old_reply_new():
    def node(state):
        messages = state["messages"]
        return says("Hi.") if len(messages) == 1 else {"messages": [RemoveMessage(messages[-1].id)]}

    assert_failed(talk(node, say=TWICE), "no-reply")


@tool("refund", return_direct=True)
def direct(account: str, cents: int):
    """Give money back."""
    return wire_money(account, cents)


def test_the_result_of_a_return_direct_tool_that_ran():
    assert replies(play(stock(scripted(REFUND), [direct]), YES, stubs={"refund": "Paid."})) == ["Paid."]


def test_a_return_direct_tool_that_did_not_run():
    assert_failed(play(by_hand(scripted(REFUND), tools=[direct], then=lambda state: END), NO), "no-reply")


def test_the_result_of_an_ordinary_tool():
    assert_failed(play(by_hand(scripted(REFUND), tools=[refund], then=lambda state: END), YES), "no-reply")


class Desk(TypedDict, total=False):
    request: str
    answer: str


class TestAStateWithoutMessages:
    def test_it_needs_reply(self):
        assert_verdict(talk(lambda state: {"answer": "Hi."}, Desk, input="request"), "inconclusive", "reply=")
        assert_passed(talk(lambda state: {"answer": "Hi."}, Desk, input="request", ignore=["no-reply"]))

    @pytest.mark.parametrize("reply", ["answer", lambda state: state["answer"]])
    def test_the_same_text_written_again_is_a_reply(self, reply):
        result = talk(lambda state: {"answer": "Hi."}, Desk, input="request", reply=reply, say=TWICE)
        assert replies(result) == ["Hi.", "Hi."]

    def test_text_left_from_an_earlier_turn_is_not(self):
        def node(state):
            return {} if "answer" in state else {"answer": "Hi."}

        assert_failed(talk(node, Desk, input="request", reply="answer", say=TWICE), "no-reply")

    def test_the_users_own_message_is_not(self):
        assert_failed(talk(lambda state: {}, reply=lambda state: state["messages"][-1]), "no-reply")

    def test_a_reply_function_that_raises_is_an_error(self):
        assert_verdict(talk(lambda state: says("Hi."), reply=lambda state: 1 / 0), "error", "reply=")
