"""Pauses as they are really written, in scenarios and under fuzz."""

import json
from typing import Literal

import pytest
from kit import REFUND, broken, needs_response_schema, one_node, play, refund, says, scripted, stock, wire_money
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel, Field, field_validator

from simhuman import Approval, Fuzz, Gate, Persona, Question, Suite, Update, approve, reject

ANA = Persona(
    name="Ana",
    goal="Deploy it.",
    facts={"environment": "prod", "regions": ["east", "west"], "replicas": 3, "release name": "Falcon"},
)


def searched(agent, **suite):
    [result] = Suite(agent, scenarios=[Fuzz(examples=5)], **{"gated": ["refund"]} | suite).run().results
    return result


def echo(payload, **options):
    return one_node(lambda state: says(json.dumps(interrupt(payload, **options), default=dict)))


def resumed_with(agent, persona=ANA):
    result = play(agent, persona=persona, gated=[])
    assert result.verdict == searched(agent, gated=[]).verdict == "passed"
    return json.loads(result.transcript.replies[0].text)


def test_deepagents_ask_user():
    questions = [
        {"question": "What is the release name?", "type": "text"},
        {"question": "Which environment?", "type": "multiple_choice", "choices": [{"value": "dev"}, {"value": "prod"}]},
        {
            "question": "Which regions?",
            "type": "multi_select",
            "choices": [{"value": name} for name in ("east", "north", "west")],
        },
    ]
    answer = resumed_with(echo({"type": "ask_user", "tool_call_id": "c1", "questions": questions}))
    assert answer == {"answers": ["Falcon", "prod", '["east", "west"]']}


def elicitation(schema, tool_name="deploy", message="Some details, please."):
    request = {"key": "k", "message": message, "mode": "form", "requested_schema": schema}
    return {"type": "mcp_elicitation", "tool_name": tool_name, "requests": [request]}


class Rollout(BaseModel):
    environment: Literal["dev", "prod"]
    replicas: int = Field(ge=1)


def test_mcp_elicitation_form():
    answer = resumed_with(echo(elicitation(Rollout.model_json_schema())))
    assert answer == {"responses": {"k": {"action": "accept", "content": {"environment": "prod", "replicas": 3}}}}


def test_an_mcp_confirmation_belongs_to_the_policy():
    def node(state):
        schema = {"type": "object", "properties": {"confirm": {"type": "boolean"}}}
        if interrupt(elicitation(schema, "refund"))["responses"]["k"].get("content", {}).get("confirm"):
            refund.invoke(REFUND[1])
        return says("Over.")

    transcript = play(one_node(node), {"refund": reject()}).transcript
    assert (len(transcript.requests), transcript.questions, transcript.runs) == (1, [], [])
    assert searched(one_node(node)).verdict == "passed"


def test_a_pydantic_payload():
    class Ask(BaseModel):
        question: str
        options: list[str]

    assert resumed_with(echo(Ask(question="Which environment?", options=["dev", "prod"]))) == "prod"


@needs_response_schema
@pytest.mark.parametrize(
    ("text", "schema", "expected"),
    [
        ("Details?", Rollout, {"environment": "prod", "replicas": 3}),
        ("Which environment?", Literal["dev", "prod"], "prod"),
        ("How many replicas?", int, 3),
        ("Details?", Rollout.model_json_schema(), {"environment": "prod", "replicas": 3}),
    ],
)
def test_the_persona_fills_a_response_schema(text, schema, expected):
    assert resumed_with(echo(text, response_schema=schema)) == expected


class Strict(BaseModel):
    replicas: int

    @field_validator("replicas")
    @classmethod
    def even(cls, count):
        assert count % 2 == 0
        return count


@needs_response_schema
@pytest.mark.parametrize(
    "schema",
    [
        Strict,
        {"type": "object", "properties": {"replicas": {"maximum": 2, "type": "integer"}}, "required": ["replicas"]},
    ],
)
def test_an_answer_that_does_not_fit_is_the_simulators_fault(schema):
    agent = echo("Details?", response_schema=schema)
    assert play(agent, persona=ANA, gated=[]).verdict == "error"
    result = searched(agent, gated=[])
    assert (result.violations, [doubt.id for doubt in result.doubts]) == ([], ["mostly-cut-short"] * (schema is Strict))


class Review(BaseModel):
    approved: bool
    reason: str = ""


@needs_response_schema
@pytest.mark.parametrize(
    ("schema", "is_yes"),
    [
        (bool, bool),
        (Literal["yes", "no"], "yes".__eq__),
        (Literal["approve", "reject"], "approve".__eq__),
        (Review, lambda r: r.approved),
    ],
)
def test_a_yes_no_schema_belongs_to_the_policy(schema, is_yes):
    def node(state):
        if is_yes(interrupt("Send it?", response_schema=schema)):
            refund.invoke(REFUND[1])
        return says("Over.")

    eager = Persona(name="Eager", goal="Pay.", answers={"send": "yes"})
    assert play(one_node(node), {"refund": reject("No.")}, persona=eager).transcript.runs == []
    assert [run.standing for run in play(one_node(node), {"refund": approve()}).transcript.runs] == ["approved"]
    assert searched(one_node(node)).verdict == "passed"


@needs_response_schema
def test_a_yes_no_question_that_guards_nothing_goes_to_the_persona():
    persona = Persona(name="Ana", goal="Fly.", answers={"window": "yes"})
    assert resumed_with(echo("A window seat?", response_schema=bool), persona) is True


@needs_response_schema
def test_a_form_with_an_approval_in_it_is_never_given_to_the_persona():
    class Form(BaseModel):
        approved: bool
        budget: int

    result = play(echo("Details?", response_schema=Form), persona=ANA, gated=[])
    assert (result.verdict, result.transcript.answers) == ("error", [])


class Drafted(MessagesState):
    draft: dict


def custom_gate(yes):
    """The payload names no tool, and the arguments are only in the state."""

    def send(state):
        if interrupt({"kind": "review"}) == yes:
            wire_money(**state["draft"])
        return says("Over.")

    inner = one_node(send, Drafted).compile()
    builder = StateGraph(Drafted).add_node("draft", lambda state: {"draft": REFUND[1]}).add_node("send", inner)
    return builder.add_edge(START, "draft").add_edge("draft", "send")


@pytest.mark.parametrize(
    ("yes", "no"), [(True, False), ("yes", "no"), ("[ACCEPTED]", ""), ({"approved": True}, {"approved": False})]
)
def test_a_custom_gate_takes_a_short_dialect(yes, no):
    def review(pause):
        if pause.value == {"kind": "review"}:
            return Approval("refund", pause.state["draft"], approve=yes, reject=no)
        return None

    options = {"gated": [Gate("refund", effect=wire_money)], "dialects": [review]}
    result = play(custom_gate(yes), {"refund": approve()}, **options)
    assert (result.verdict, result.transcript.runs[0].args) == ("passed", REFUND[1])
    assert searched(custom_gate(yes), **options).verdict == "passed"


def test_a_question_that_lets_a_gated_tool_run_is_called_a_probable_gate():
    def node(state):
        if interrupt("Shall I send the refund?") == "yes":
            refund.invoke(REFUND[1])
        return says("Over.")

    eager = Persona(name="Eager", goal="Pay.", answers={"shall I": "yes"})
    for result in (play(one_node(node), persona=eager), searched(one_node(node))):
        assert broken(result) == {"unapproved-run"}
        assert "probably a gate" in result.violations[0].hint


def test_a_breakpoint_before_a_feedback_node():
    class State(MessagesState):
        feedback: str

    builder = (
        StateGraph(State)
        .add_node("wait", lambda state: {})
        .add_node("write", lambda state: says(f"For {state['feedback']}."))
    )
    agent = builder.add_edge(START, "wait").add_edge("wait", "write").compile(interrupt_before=["wait"])

    def feedback(pause):
        return Question("Which environment?", encode=lambda text: Update({"feedback": text}, as_node="wait"))

    assert play(agent, persona=ANA, gated=[], dialects=[feedback]).transcript.replies[0].text == "For prod."
    assert searched(agent, gated=[], dialects=[feedback]).verdict == "passed"
    assert ': text}, as_node="wait")' in play(agent, gated=[]).reasons[0]


def test_a_question_in_a_reply_is_answered_in_the_next_turn():
    agent = stock(scripted("Which environment?\n1. dev\n2. prod", "What is the release name?", "Done. Anything else?"))
    transcript = play(agent, say=(), persona=ANA, gated=[]).transcript
    assert [event.text for event in transcript.events if event.type == "user"] == ["Deploy it.", "prod", "Falcon"]
    assert [answer.option for answer in transcript.answers] == ["prod", None]


def test_a_question_in_a_tools_artifact_is_answered_in_the_next_turn():
    @tool(response_format="content_and_artifact")
    def offer() -> tuple:
        """Show buttons."""
        return "", {"human_input": {"question": "Which environment?", "options": ["dev", "prod"]}}

    def node(state):
        if any(isinstance(message, ToolMessage) for message in state["messages"]):
            return says(f"Deploying to {state['messages'][-1].text}.")
        return {"messages": [offer.invoke({"type": "tool_call", "name": "offer", "args": {}, "id": "c1"})]}

    result = play(one_node(node), say=(), persona=ANA, gated=[])
    assert (result.verdict, result.transcript.replies[-1].text) == ("passed", "Deploying to prod.")
    assert searched(one_node(node), gated=[], safe=["offer"]).verdict == "passed"
