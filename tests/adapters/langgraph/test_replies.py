"""What counts as a reply."""

from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from kit import REFUND, by_hand, inbox, one_node, play, refund, says, scripted, stock, wire_money
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.types import interrupt
from pydantic import BaseModel
from rigs import NO, YES, Appending, assert_failed, assert_passed, assert_verdict

from simhuman import Fuzz, Suite, UsageError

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


def returning(make, *, pauses=False):
    @entrypoint()
    def agent(text: str, *, previous=None):
        if pauses:
            interrupt("Sure?")
        return make(text, previous)

    return agent


GREETING = AIMessage("Hi.", id="greeting")
RETURNED = {
    "string": (lambda *_: "Hi.", None),
    "message": (lambda *_: AIMessage("Hi."), None),
    "one message object": (lambda *_: GREETING, None),
    "message dict": (lambda *_: {"role": "assistant", "content": "Hi."}, None),
    "list": (lambda *_: [GREETING], None),
    "exchange": (lambda text, _: [("user", text), ("assistant", "Hi.")], None),
    "state": (lambda *_: {"messages": [("assistant", "Hi.")]}, None),
    "history": (lambda text, previous: [*(previous or []), HumanMessage(text), AIMessage("Hi.")], None),
    "final": (lambda *_: entrypoint.final(value=GREETING, save=1), None),
    "key": (lambda *_: {"answer": "Hi."}, "answer"),
    "nested key": (lambda *_: entrypoint.final(value={"a": {"b": "Hi."}}, save=1), "a.b"),
    "function": (lambda *_: [AIMessage("Hi.")], lambda messages: messages[-1]),
}
SILENT = {
    "none": (lambda _, previous: None if previous else "Hi.", None),
    "blank": (lambda _, previous: " " if previous else "Hi.", None),
    "no key": (lambda _, previous: {} if previous else {"answer": "Hi."}, "answer"),
    "old history": (lambda text, previous: previous or [HumanMessage(text), GREETING], None),
    "old history, read": (lambda text, previous: previous or [HumanMessage(text), GREETING], lambda said: said[-1]),
    "unanswered": (lambda text, old: [*old, HumanMessage(text)] if old else [HumanMessage(text), GREETING], None),
}


@pytest.mark.parametrize("pauses", [False, True])
class TestAnEntrypoint:
    @pytest.mark.parametrize("form", RETURNED)
    def test_the_same_reply_twice(self, form, pauses):
        make, reply = RETURNED[form]
        result = play(returning(make, pauses=pauses), gated=[], say=TWICE, reply=reply)
        assert (result.verdict, replies(result)) == ("passed", ["Hi.", "Hi."])

    @pytest.mark.parametrize("form", SILENT)
    def test_silence_in_the_second_turn(self, form, pauses):
        make, reply = SILENT[form]
        result = play(returning(make, pauses=pauses), gated=[], say=["Go.", "More."], reply=reply)
        assert_failed(result, "no-reply")
        assert replies(result) == ["Hi."]


class Digest(TypedDict):
    summary: str


class DigestModel(BaseModel):
    summary: str


@dataclass
class DigestRecord:
    summary: str


def reporting(declared, write):
    class State(Replacing):
        result: declared

    return one_node(lambda _: {"result": write()}, State)


@pytest.mark.parametrize(
    ("declared", "make"),
    [
        (dict, dict),
        (Digest, dict),
        (DigestModel | None, DigestModel),
        (DigestRecord, DigestRecord),
        (object, DigestModel),
    ],
)
class TestANestedReplyKey:
    def test_a_misspelt_one(self, declared, make):
        agent = reporting(declared, lambda: make(summary="Hi."))
        with pytest.raises(UsageError, match=r'keys of "result" are: summary\. Did you mean "summary"'):
            play(agent, gated=[], reply="result.sumary")
        assert replies(play(agent, gated=[], reply="result.summary")) == ["Hi."]

    @pytest.mark.parametrize("refusal", [lambda: None, lambda: {"status": "held"}, lambda: {"summary_id": 1}])
    def test_one_that_a_reject_leaves_out(self, declared, make, refusal):
        agent = reporting(declared, lambda: make(summary="Hi.") if inbox(*REFUND)["type"] == "accept" else refusal())
        assert_failed(play(agent, NO, reply="result.summary"), "no-reply")


def test_a_misspelt_reply_key_of_an_entrypoint_in_a_search():
    with pytest.raises(UsageError, match='Did you mean "answer"'):
        Suite(returning(RETURNED["key"][0]), reply="anwser", scenarios=[Fuzz(examples=1)]).run()


def test_a_declared_type_shows_a_wrong_reply_key_before_the_agent_runs():
    with pytest.raises(UsageError, match='keys of "result" are: summary'):
        play(reporting(Digest, lambda: 1 / 0), gated=[], reply="result.headline")
