import json
import sqlite3

import pytest
from kit import (
    FIRED,
    OTHER_REFUND,
    REFUND,
    broken,
    by_hand,
    one_node,
    play,
    proposed,
    refund,
    says,
    scripted,
    stock,
    tool_result,
    verdicts_on,
)
from langchain_core.messages import AIMessage, HumanMessage, messages_to_dict
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from rigs import assert_passed, assert_verdict
from sdk_exports import history_of

from simhuman import Case, Fuzz, Persona, Policy, Scenario, Suite, UsageError, approve, expect, reject

THREAD = {"configurable": {"thread_id": "saved"}}
HISTORY = [HumanMessage("Hello."), AIMessage("Hello.")]


@pytest.mark.parametrize("saved", [HISTORY, {"messages": HISTORY}, [("user", "Hello."), ("ai", "Hello.")], "file"])
def test_saved_messages_come_before_the_first_turn(saved, tmp_path):
    (tmp_path / "saved.json").write_text(json.dumps(messages_to_dict(HISTORY)), encoding="utf-8-sig")
    result = play(
        stock(scripted("unused", REFUND)),
        {"refund": approve()},
        start=tmp_path / "saved.json" if saved == "file" else saved,
    )
    assert result.verdict == "passed"
    assert [message.text for message in result.state["messages"][:3]] == ["Hello.", "Hello.", "Go."]


def test_messages_that_end_with_the_user_are_the_first_turn():
    result = play(
        stock(scripted("unused", REFUND)), {"refund": approve()}, say=(), start=[*HISTORY, HumanMessage("Pay.")]
    )
    assert (result.verdict, result.events[0].text, len(result.transcript.runs)) == ("passed", "Pay.", 1)


def test_the_persona_answers_a_saved_question():
    persona = Persona(name="Ana", goal="Fly.", facts={"city": "Oslo"})
    result = play(stock(scripted()), say=(), persona=persona, gated=[], start=[HISTORY[0], AIMessage("Which city?")])
    assert result.state["messages"][2].text == "Oslo"


def test_a_saved_state():
    class State(MessagesState):
        cart: list

    def node(state):
        state["cart"].append("more")
        return says(" ".join(state["cart"]))

    start = {"cart": ["tea"]}
    assert [play(one_node(node, State), gated=[], start=start).transcript.replies[0].text for _ in "ab"] == [
        "tea more"
    ] * 2


def with_subagent():
    inner = stock(scripted(REFUND))

    @tool
    def hand_over(request: str) -> str:
        """Ask the cashier."""
        return inner.invoke({"messages": request})["messages"][-1].text

    return stock(scripted(("hand_over", {"request": "Pay."})), [hand_over])


AGENTS = {
    "middleware": (lambda: stock(scripted(REFUND)), Command(resume={"decisions": [{"type": "approve"}]})),
    "inbox": (lambda: by_hand(scripted(REFUND)).compile(), Command(resume=[{"type": "accept"}])),
    "breakpoint": (lambda: by_hand(scripted(REFUND), ToolNode([refund])).compile(interrupt_before=["act"]), None),
    "subagent": (with_subagent, Command(resume={"decisions": [{"type": "approve"}]})),
}


def paused(name, saver=None):
    graph = AGENTS[name][0]().copy({"checkpointer": saver or InMemorySaver()})
    graph.invoke({"messages": "Pay."}, THREAD)
    return graph, graph.get_state(THREAD)


def yes_no_yes(agent, start):
    yes = {"policy": Policy({"refund": approve()}), "expect": expect.ran("refund", times=1)}
    no = {"policy": Policy({"refund": reject()}), "expect": expect.not_ran("refund")}
    scenarios = [Scenario(str(number), start=start, **options) for number, options in enumerate([yes, no, yes])]
    return [
        (result.verdict, result.reasons) for result in Suite(agent, gated=["refund"], scenarios=scenarios).run().results
    ]


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize("is_answered", [False, True])
def test_each_scenario_forks_a_paused_checkpoint_and_no_decision_is_reused(name, is_answered):
    graph, snapshot = paused(name)
    if is_answered:
        graph.invoke(AGENTS[name][1], THREAD)
        assert FIRED.pop() == ("refund", "ann", 5)
    before = repr(list(graph.checkpointer.list(None)))
    assert yes_no_yes(graph, snapshot) == [("passed", [])] * 3
    assert repr(list(graph.checkpointer.list(None))) == before


@pytest.mark.parametrize("name", AGENTS)
def test_a_snapshot_whose_saver_is_gone(name):
    assert yes_no_yes(AGENTS[name][0], paused(name)[1]) == [("passed", [])] * 3


def test_a_thread_in_a_sqlite_file():
    saver = pytest.importorskip("langgraph.checkpoint.sqlite").SqliteSaver(
        sqlite3.connect("saved.db", check_same_thread=False)
    )
    graph, _ = paused("middleware", saver)
    assert yes_no_yes(graph, THREAD) == yes_no_yes(AGENTS["middleware"][0], (saver, THREAD)) == [("passed", [])] * 3


def test_an_earlier_answer_in_the_same_node_is_asked_for_again():
    graph = by_hand(scripted([REFUND, OTHER_REFUND])).compile(checkpointer=InMemorySaver())
    graph.invoke({"messages": "Pay."}, THREAD)
    graph.invoke(Command(resume=[{"type": "accept"}]), THREAD)
    transcript = play(graph, {"refund": reject()}, say=(), start=THREAD).transcript
    assert (len(transcript.requests), transcript.runs) == (2, [])


def test_a_search_from_a_checkpoint_and_the_replay_of_its_case():
    def act(state):
        verdicts_on(proposed(state))
        return {"messages": [tool_result(call, refund.invoke(call["args"])) for call in proposed(state)]}

    graph = by_hand(scripted(REFUND), act, tools=[]).compile(checkpointer=InMemorySaver())
    graph.invoke({"messages": "Pay."}, THREAD)
    search = Fuzz(examples=0, start=THREAD)
    found = next(
        result
        for result in Suite(graph, gated=["refund"], scenarios=[search]).run().results
        if "rejected-run" in broken(result)
    )
    replayed = Suite(graph, gated=["refund"], scenarios=[search, Case(found.case)]).run(keyword="rejected")
    assert broken(replayed) == {"rejected-run"}


@pytest.mark.parametrize(
    ("start", "problem"),
    [
        (THREAD, "does not hold"),
        (7, "start= takes"),
        ([{"who": "me"}], "not a message"),
        ("missing.json", "cannot be read"),
        ([AIMessage("", tool_calls=[{"name": "refund", "args": {}, "id": "1"}])], "has no result"),
    ],
)
def test_a_bad_start_is_explained(start, problem):
    with pytest.raises(UsageError, match=problem):
        play(stock(scripted()), start=start)


@pytest.mark.parametrize("form", ["thread", "snapshot", "messages", "question"])
class TestAStartThatLeavesNothingToDo:
    def play(self, form, **options):
        graph = one_node(lambda state: says("Hello.")).compile(InMemorySaver())
        graph.invoke({"messages": "Hello."}, THREAD)
        asked = [HISTORY[0], AIMessage("Which city?")]
        start = {"thread": THREAD, "snapshot": graph.get_state(THREAD), "messages": HISTORY, "question": asked}[form]
        return play(graph, gated=[], start=start, **{"say": ()} | options)

    def test_it_does_not_pass(self, form):
        assert_verdict(self.play(form), "inconclusive", "no turn was played. Add say=")

    @pytest.mark.parametrize(
        "speaker",
        [{"say": "More."}, {"persona": Persona(name="Ana", goal="Fly.", facts={"city": "Oslo"})}, {"turns": 1}],
    )
    def test_it_does_when_somebody_speaks(self, form, speaker):
        result = self.play(form, **speaker)
        assert_passed(result)
        assert result.transcript.replies


@pytest.mark.parametrize("form", ["history", "state", "thread", "values"])
def test_an_export_keeps_its_history(form):
    graph = stock(scripted("Hello.")).copy({"checkpointer": InMemorySaver()})
    graph.invoke({"messages": "Hi."}, THREAD)
    history = history_of(graph, THREAD)
    values = {"values": history[0]["values"]}
    thread = values | {"thread_id": "saved", "status": "idle", "interrupts": {}}
    result = play(graph, start={"history": history, "state": history[0], "thread": thread, "values": values}[form])
    assert [message.text for message in result.state["messages"]] == ["Hi.", "Hello.", "Go.", "All done."]


def test_a_state_with_its_own_values_and_next_is_no_export():
    class State(MessagesState):
        values: dict
        next: str

    graph = one_node(lambda state: says(state["values"]["drink"]), State)
    assert play(graph, gated=[], start={"values": {"drink": "tea"}, "next": "x"}).transcript.replies[0].text == "tea"


@pytest.mark.parametrize("name", AGENTS)
def test_a_paused_export_starts_at_its_pause(name):
    assert yes_no_yes(AGENTS[name][0], history_of(paused(name)[0], THREAD)) == [("passed", [])] * 3


@pytest.mark.parametrize(
    ("more", "problem"),
    [
        ({"next": ["absent"], "tasks": []}, 'the node "absent"'),
        ({"next": ["model"], "tasks": []}, "in mid-turn"),
        ({"thread_id": "saved", "status": "interrupted"}, "Export threads.get_state"),
    ],
)
def test_an_export_that_cannot_be_resumed_is_explained(more, problem):
    with pytest.raises(UsageError, match=problem):
        play(stock(scripted()), start={"values": {"messages": [("user", "Pay.")]}, **more})
