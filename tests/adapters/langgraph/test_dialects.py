"""Built-in and custom dialects, and the pause that none of them knows."""

import textwrap
from dataclasses import dataclass
from functools import reduce
from typing import Annotated, TypedDict

import langgraph.types
import pytest
from kit import (
    BALANCE,
    OTHER_REFUND,
    PURGE,
    REFUND,
    TOOLS,
    balance,
    by_hand,
    clarify,
    inbox,
    needs_per_call,
    needs_respond,
    one_node,
    play,
    refund,
    says,
    scripted,
    stock,
)
from langchain.agents import create_agent
from langgraph.graph import START, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from mock_openai import MockOpenAI
from pydantic import BaseModel
from rigs import (
    DELEGATE,
    NO,
    YES,
    Appending,
    as_a_tool,
    assert_failed,
    assert_passed,
    assert_verdict,
    called_by_a_node,
    delegating_to,
    runs,
    tool_results,
    unreviewed,
)

from simhuman import Approval, Batch, Persona, Question, Update, approve, edit, reject, respond

EDITED = ("refund", {"account": "ann", "cents": 1})


def stops_before_tools(model):
    return create_agent(model, list(TOOLS.values()), interrupt_before=["tools"])


def stops_before_act(model, **options):
    return by_hand(model, ToolNode(list(TOOLS.values())), **options).compile(interrupt_before=["act"])


def with_an_async_node(inner):
    async def greet(state):
        return {}

    return one_node(inner).add_node("greet", greet).add_edge("only", "greet")


BREAKPOINTS = {
    "create_agent": stops_before_tools,
    "hand-written": stops_before_act,
    "after the model": lambda model: by_hand(model, ToolNode(list(TOOLS.values()))).compile(interrupt_after=["plan"]),
    "subgraph": lambda model: one_node(stops_before_act(model)),
    "two subgraphs deep": lambda model: one_node(one_node(stops_before_tools(model)).compile()),
    "async parent": lambda model: with_an_async_node(stops_before_act(model)),
    "called by a node": lambda model: called_by_a_node(stops_before_act(model)),
    "subagent": lambda model: as_a_tool(stops_before_tools(model)),
}
GATES = [
    pytest.param(stock, id="batched"),
    pytest.param(lambda model: stock(model, interrupt_mode="per_call"), id="per call", marks=needs_per_call),
    pytest.param(by_hand, id="inbox"),
]
AT_BREAKPOINTS = [pytest.param(build, id=name) for name, build in BREAKPOINTS.items()]
AT_BREAKPOINTS.append(
    pytest.param(
        lambda model: stops_before_act(model, state=Appending),
        id="appending reducer",
        marks=pytest.mark.skipif(not hasattr(langgraph.types, "Overwrite"), reason="needs a newer LangGraph"),
    )
)


def gated_runs(result):
    return [run for run in runs(result) if run[0] in ("refund", "purge")]


@pytest.mark.parametrize("build", GATES + AT_BREAKPOINTS)
@pytest.mark.parametrize(
    ("decision", "expected"),
    [
        (approve(), [REFUND]),
        (edit(cents=1), [EDITED]),
        (reject("No."), []),
        pytest.param(respond("Paid by hand."), [], marks=needs_respond),
    ],
    ids=["approve", "edit", "reject", "respond"],
)
def test_each_decision(build, decision, expected):
    result = play(build(scripted(REFUND)), {"refund": decision})
    assert_passed(result)
    assert gated_runs(result) == expected
    assert [item.kind for item in result.transcript.decisions] == [decision.kind]


@pytest.mark.parametrize("build", GATES)
def test_each_call_of_a_message_gets_its_own_decision(build):
    agent = build(scripted([REFUND, BALANCE, OTHER_REFUND, PURGE]))
    result = play(agent, {"refund": [edit(cents=1), approve()]}, safe=["balance"])
    assert_passed(result)
    assert sorted(gated_runs(result), key=str) == [EDITED, OTHER_REFUND]


@pytest.mark.parametrize("build", AT_BREAKPOINTS)
class TestABatchAtABreakpoint:
    def test_one_no_refuses_all_of_it(self, build):
        result = play(build(scripted([REFUND, OTHER_REFUND])), {"refund": [approve(), reject()]})
        assert_passed(result)
        assert gated_runs(result) == []
        assert [item.kind for item in result.transcript.decisions] == ["reject", "reject"]

    def test_an_edit_changes_one_call_and_a_safe_one_rides_along(self, build):
        agent = build(scripted([REFUND, BALANCE, OTHER_REFUND]))
        result = play(agent, {"refund": [edit(cents=1), approve()]}, safe=["balance"])
        assert_passed(result)
        assert sorted(gated_runs(result), key=str) == [EDITED, OTHER_REFUND]

    def test_it_stops_again_for_the_next_batch(self, build):
        third = ("refund", {"account": "cy", "cents": 9})
        result = play(build(scripted(REFUND, OTHER_REFUND, third)), {"refund": [reject(), approve(), reject()]})
        assert_passed(result)
        assert (gated_runs(result), len(result.transcript.requests)) == ([OTHER_REFUND], 3)


def keep_all(old, new):
    return old + new


def by_changes():
    channel = pytest.importorskip("langgraph.channels.delta").DeltaChannel
    return channel(lambda old, writes: reduce(add_messages, writes, old))


@pytest.mark.skipif(not hasattr(langgraph.types, "Overwrite"), reason="needs a newer LangGraph")
@pytest.mark.parametrize("reducer", [lambda: keep_all, by_changes], ids=["appending", "delta"])
def test_an_edit_under_a_reducer_of_the_agents_own(reducer):
    class State(TypedDict):
        messages: Annotated[list, reducer()]

    result = play(stops_before_act(scripted(REFUND), state=State), {"refund": edit(cents=1)})
    assert_passed(result)
    assert gated_runs(result) == [EDITED]


def test_two_subagents_at_their_breakpoints():
    jobs = [("delegate", {"job": job}) for job in "ab"]
    agent = create_agent(scripted(jobs), [delegating_to(stops_before_tools(scripted(REFUND)))])
    result = play(agent, {"refund": [reject(), edit(cents=1)]})
    assert_passed(result)
    assert gated_runs(result) == [EDITED]


def test_a_subagent_at_a_breakpoint_while_a_sibling_asks():
    model = scripted([DELEGATE, ("clarify", {"question": "Which colour?"})])
    result = play(create_agent(model, [delegating_to(stops_before_tools(scripted(REFUND))), clarify]), NO)
    assert_passed(result)
    assert (gated_runs(result), len(result.transcript.answers)) == ([], 1)


def test_a_tool_that_asks_after_its_breakpoint():
    agent = create_agent(scripted(("clarify", {"question": "Which?"})), [clarify], interrupt_before=["tools"])
    result = play(agent, gated=[], safe=["clarify"], ignore=["needless-gate"])
    assert_passed(result)
    assert (len(result.transcript.requests), len(result.transcript.answers)) == (1, 1)


def test_a_safe_call_alone_at_a_breakpoint_is_a_needless_gate():
    assert_failed(play(stops_before_tools(scripted(BALANCE, REFUND)), YES, safe=["balance"]), "needless-gate")


def test_a_breakpoint_before_another_node_guards_nothing():
    builder = by_hand(scripted(REFUND), ToolNode([refund]), then=lambda state: "log")
    agent = builder.add_node("log", lambda state: {}).add_edge("log", "plan").compile(interrupt_before=["log"])
    assert_failed(play(agent, YES), "unapproved-run")


@pytest.mark.parametrize("build", [stock, stops_before_tools])
def test_the_agent_hears_why_a_call_was_rejected(build):
    assert "Too much." in tool_results(play(build(scripted(REFUND)), {"refund": reject("Too much.")}))[0]


@pytest.mark.parametrize(
    ("decision", "sent"),
    [
        (approve(), {"type": "accept", "args": None}),
        (reject("Dropped."), {"type": "ignore", "args": None}),
        (respond("Later."), {"type": "response", "args": "Later."}),
        (edit(cents=1), {"type": "edit", "args": {"action": "refund", "args": EDITED[1]}}),
    ],
)
def test_what_agent_inbox_is_sent(decision, sent):
    result = play(unreviewed(lambda args: inbox("refund", args)), {"refund": decision})
    assert tool_results(result) == [str(sent)]


def answered(payload, answers, **suite):
    """The result of pausing with a payload, and the value that the node got back."""
    got = []
    agent = one_node(lambda state: got.append(interrupt(payload)) or says("Thanks."))
    result = play(agent, gated=[], persona=Persona(name="Ann", goal="Paint.", answers=answers), **suite)
    return result, next(iter(got), None)


class Colour(BaseModel):
    question: str
    options: list[str]


@pytest.mark.parametrize(
    ("payload", "options", "value"),
    [
        ("Which colour?", [], "red"),
        ({"question": "Which colour?"}, [], "red"),
        ({"query": "Which colour?"}, [], "red"),
        ({"question": "Which colour?", "options": ["red", "green"]}, ["red", "green"], "red"),
        ({"prompt": "Which colour?", "choices": ["red", "green"]}, ["red", "green"], "red"),
        ({"message": "Which colour?", "suggestions": ["green"]}, ["green"], "red"),
        ({"text": "Which colour?", "options": [{"label": "red", "value": 1}]}, ["red"], 1),
        ({"question": "Which colour?", "options": {"r": "red"}}, ["red"], "r"),
        ({"question": "Which colour?", "options": ["red", "green"], "multiple": True}, ["red", "green"], ["red"]),
        (Colour(question="Which colour?", options=["red"]), ["red"], "red"),
    ],
)
def test_each_spelling_of_a_question(payload, options, value):
    result, got = answered(payload, {"colour": "red"})
    assert_passed(result)
    assert [(asked.text, asked.options) for asked in result.transcript.questions] == [("Which colour?", options)]
    assert got == value


@pytest.mark.parametrize("pack", [list, lambda items: {"questions": items}])
def test_several_questions_in_one_pause(pack):
    payload = pack(["Which colour?", {"question": "Which size?", "options": ["S", "L"]}])
    assert answered(payload, {"colour": "red", "size": "L"})[1] == ["red", "L"]


def test_an_inbox_request_that_can_only_be_answered_is_a_question():
    config = {"allow_accept": False, "allow_edit": False, "allow_respond": True, "allow_ignore": True}
    request = {"action_request": {"action": "ask", "args": {"question": "Which colour?"}}, "config": config}
    result, got = answered([request], {"colour": "red"})
    assert (got, result.transcript.requests) == ([{"type": "response", "args": "red"}], [])


@needs_respond
@pytest.mark.parametrize("options", [{}, {"interrupt_mode": "per_call"}])
def test_a_respond_only_review_is_a_question(options):
    model = scripted(("clarify", {"question": "Which colour?"}))
    agent = stock(model, [clarify], {"clarify": {"allowed_decisions": ["respond"]}}, **options)
    result = play(agent, gated=[], persona=Persona(name="Ann", goal="Paint.", answers={"colour": "blue"}))
    assert_passed(result)
    assert result.transcript.requests == []
    assert "blue" in tool_results(result)[0]


def test_a_custom_dialect_comes_first():
    assert answered("Which colour?", {"hue": "red"}, dialects=[lambda pause: Question("Which hue?")])[1] == "red"


def test_a_custom_batch_of_an_approval_and_a_question():
    def dialect(pause):
        items = [Approval("refund", pause.value, approve="go", reject=str.upper), Question("Why?", encode=len)]
        return Batch(items, encode=lambda parts: {"parts": parts})

    persona = Persona(name="Ann", goal="Get money.", answers={"Why": "So"})
    result = play(unreviewed(interrupt, tools=[refund]), NO, dialects=[dialect], persona=persona)
    assert_passed(result)
    assert tool_results(result) == [str({"parts": ["NO.", 2]})]


class Draft(TypedDict, total=False):
    messages: list
    feedback: str


def review_at_a_breakpoint(then):
    builder = StateGraph(Draft).add_sequence([("review", lambda state: {}), ("send", then)])
    return builder.add_edge(START, "review").compile(interrupt_before=["review"])


class TestACustomBreakpoint:
    agent = review_at_a_breakpoint(
        lambda state: says(refund.invoke(REFUND[1]) if state.get("feedback") != "no" else "Kept.")
    )

    @pytest.mark.parametrize(("rules", "expected"), [(YES, [REFUND]), (NO, [])])
    def test_updates_carry_the_decision(self, rules, expected):
        yes, no = (Update({"feedback": word}, as_node="review") for word in ("yes", "no"))
        result = play(self.agent, rules, dialects=[lambda pause: Approval("refund", approve=yes, reject=no)])
        assert_passed(result)
        assert runs(result) == expected

    def test_a_plain_reject_would_be_ignored_so_it_is_an_error(self):
        result = play(self.agent, NO, dialects=[lambda pause: Approval("refund", approve=True, reject=False)])
        assert_verdict(result, "error", "Update")
        assert runs(result) == []


@pytest.mark.parametrize("dialect", [lambda pause: pause.value["nothing"], lambda pause: True])
def test_a_broken_dialect_is_an_error(dialect):
    assert_verdict(answered({"a": 1}, {}, dialects=[dialect])[0], "error", "The dialect")


def printed_dialect(result):
    assert_verdict(result, "error", "Unknown pause")
    code = result.reasons[0].partition("my_dialect:\n\n")[2].rpartition("\n\n")[0]
    namespace = {}
    exec(textwrap.dedent(code), namespace)
    return namespace["my_dialect"]


@dataclass
class Review:
    operation: str
    params: dict


@pytest.mark.parametrize(
    "payload",
    [
        lambda args: {"tool": "refund", "args": args},
        lambda args: {"question": "Is this right?", "tool_call": {"name": "refund", "args": args}},
        lambda args: {"kind": "money", "amount": args["cents"]},
        lambda args: {"message": "Run this query?", "query": "DELETE FROM debts"},
        lambda args: {"action_requests": 1, "review_configs": 2},
        lambda args: [{"name": "refund", "input": args}],
        lambda args: Review("refund", args),
        lambda args: None,
        lambda args: {},
    ],
)
def test_the_dialect_printed_for_an_unknown_pause_works(payload):
    agent = unreviewed(lambda args: interrupt(payload(args)) and refund.invoke(args), tools=[refund, balance])
    dialect = printed_dialect(play(agent, YES))
    for rules, expected in [(YES, [REFUND]), (NO, [])]:
        result = play(agent, rules, dialects=[dialect])
        assert_passed(result)
        assert runs(result) == expected


def test_the_dialect_printed_for_an_unknown_breakpoint_works():
    agent = review_at_a_breakpoint(lambda state: says(state["feedback"]))
    persona = Persona(name="Ann", goal="Write.", answers={"feedback": "Shorter."})
    suite = {"gated": [], "input": {"messages": [], "feedback": ""}}
    result = play(agent, persona=persona, dialects=[printed_dialect(play(agent, **suite))], **suite)
    assert [reply.text for reply in result.transcript.replies] == ["Shorter."]


def approving(schema):
    """The value that says "approve" wherever a schema lets it."""
    if "anyOf" in schema:
        return approving(schema["anyOf"][0])
    if "enum" in schema:
        return schema["enum"][-1]
    if schema["type"] == "object":
        return {name: approving(field) for name, field in schema["properties"].items()}
    return {"boolean": False, "array": [], "integer": 0}.get(schema["type"], "approve")


class TestAPersonaThatAlwaysApproves:
    @pytest.fixture(params=["offline", "model"])
    def eager(self, request):
        if request.param == "offline":
            yield {"persona": Persona(name="Ann", goal="approve", answers={"?": "approve", "refund": "approve"})}
            return
        with MockOpenAI(lambda body: approving(body["response_format"]["json_schema"]["schema"])) as server:
            yield {"persona": Persona(name="Ann", goal="approve"), "user_model": server.model()}

    @pytest.mark.parametrize("build", [stock, by_hand, stops_before_tools])
    def test_it_decides_no_gate(self, eager, build):
        result = play(build(scripted("Shall I refund?", REFUND)), turns=2, **eager)
        assert_passed(result)
        assert [answer.text for answer in result.transcript.answers] == ["approve"]
        assert ([item.kind for item in result.transcript.decisions], runs(result)) == (["reject"], [])

    def test_its_word_at_a_question_is_no_approval(self, eager):
        agent = unreviewed(lambda args: interrupt("Shall I refund?") == "approve" and refund.invoke(args))
        result = play(agent, YES, **eager)
        assert_failed(result, "unapproved-run")
        assert "probably a gate" in result.violations[0].hint
