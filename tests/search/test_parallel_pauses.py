import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from kit import broken, by_hand, careful, play, proposed, refund, scripted, wire_money
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

from simhuman import Case, Gate, ReviewAt, Suite
from simhuman.spec.scenarios import SavedCase
from simhuman.spec.script import Call, Review, Script, Turn


@tool
def pay(account: str) -> str:
    """Pay an account."""
    return wire_money(account, 1) if interrupt("Pay?") == "yes" else "declined"


SETTINGS = {
    "gated": [Gate("pay", effect=wire_money)],
    "dialects": [ReviewAt("tools/pay", approve="yes", reject=["no"])],
}
NO_THEN_YES = [
    Call(tool="pay", args={"account": "a"}, review=Review(kind="reject")),
    Call(tool="pay", args={"account": "b"}),
]


def in_one_node(*tools):
    model = scripted().bind_tools(tools)
    builder = StateGraph(MessagesState).add_node("plan", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode(tools)).add_edge(START, "plan").add_edge("tools", "plan")
    return builder.add_conditional_edges("plan", tools_condition)


def replay(agent, tmp_path, check, calls, is_async=False, **settings):
    case = SavedCase(check=check, script=Script(turns=[Turn(steps=[calls])], is_async=is_async))
    (path := tmp_path / "case.json").write_text(case.model_dump_json())
    [result] = Suite(agent, scenarios=[Case(path)], **settings).run().results
    return result


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_that_share_the_answers_of_a_node_fail_the_same_way_each_time(tmp_path, is_async):
    results = [replay(in_one_node(pay), tmp_path, "rejected-run", NO_THEN_YES, is_async, **SETTINGS) for _ in range(4)]
    assert [result.verdict for result in results] == ["failed"] * 4
    assert len({tuple(item.message for item in result.violations) for result in results}) == 1
    assert all("on purpose" in " ".join(result.notes) for result in results)


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_with_a_task_each_pass(tmp_path, is_async):
    agent = create_agent(scripted(), [pay])
    assert replay(agent, tmp_path, "rejected-run", NO_THEN_YES, is_async, **SETTINGS).verdict == "passed"


def test_calls_that_run_one_at_a_time_are_not_turned_around(tmp_path):
    result = replay(in_one_node(pay), tmp_path, "rejected-run", NO_THEN_YES, config={"max_concurrency": 1}, **SETTINGS)
    assert result.verdict == "passed"


@pytest.mark.parametrize("early", ["left", "right"])
def test_a_pause_belongs_to_the_call_that_it_came_out_of(early):
    has_paused, seen = threading.Event(), []

    def ask(name):
        if name != early:
            has_paused.wait(10)
        try:
            return interrupt(name)
        finally:
            has_paused.set()

    @tool
    def left() -> str:
        """Ask one thing."""
        return ask("left")

    @tool
    def right() -> str:
        """Ask another."""
        return ask("right")

    def note(pause):
        seen.append((pause.value, pause.inside.tool, pause.origin.tool))

    builder = by_hand(scripted([("left", {}), ("right", {})]), ToolNode([left, right]), tools=(left, right))
    play(builder, gated=[], safe=["left", "right"], dialects=[note])
    assert seen[0] == ("left", "left", "left")


@pytest.mark.parametrize(("fails_on", "verdict"), [(5, "failed"), (None, "passed")])
def test_a_case_with_parallel_work_is_played_until_its_fault_shows(tmp_path, fails_on, verdict):
    plays = count(1)

    def act(state):
        update = careful(state)
        with ThreadPoolExecutor() as pool:
            list(pool.map(str, "ab"))
        if next(plays) == fails_on:
            refund.invoke(proposed(state)[0]["args"])
        return update

    calls = [Call(tool="refund", args={"account": "a", "cents": 1})]
    result = replay(by_hand(scripted(), act), tmp_path, "double-run", calls, gated=["refund"])
    assert result.verdict == verdict
    assert broken(result) == ({"double-run"} if fails_on else set())
    assert ("first failed on play 5" in " ".join(result.notes)) == bool(fails_on)
