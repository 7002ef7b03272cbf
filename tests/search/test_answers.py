"""A search follows each answer: agents that lose or mix one up, and agents that only look as if they did."""

import json
import time
import uuid
from pathlib import Path
from typing import Literal, NotRequired

import pytest
from kit import brief, broken, cli, needs_response_schema, one_node, provider, refund, says, stock
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

from simhuman import Case, Fuzz, Suite
from simhuman.reports.figures import search_lines
from simhuman.strategies import Script, Turn

SIZE = {"question": "Which size?", "options": ["small", "medium", "large"]}


class Choice(TypedDict):
    value: str


class DeepQuestion(TypedDict):
    question: str
    type: Literal["text", "multiple_choice"]
    choices: NotRequired[list[Choice]]


class Address(BaseModel):
    street: str
    town: str
    floor: int


class Plan(BaseModel):
    is_unclear: bool
    questions: list[str]


def search(agent, **suite):
    return Suite(agent, scenarios=[Fuzz(examples=0)], **suite).run()


def warned(report):
    return {warning.check for result in report.results for warning in result.warnings}


def interview(ask):
    """`ask` gives what the model is then told."""
    return one_node(lambda state: {"messages": [provider.invoke(f"Order this: {ask()}")]})


def listing(report):
    @tool
    def ask_user(questions: list[str]) -> str:
        """Ask some questions."""
        return report(questions, interrupt({"questions": questions}))

    return stock(provider, [ask_user, refund], ["refund"])


def deep(report):
    @tool
    def ask_user(questions: list[DeepQuestion]) -> str:
        """Ask some questions."""
        answers = interrupt({"type": "ask_user", "questions": questions, "tool_call_id": "1"})["answers"]
        return report([item["question"] for item in questions], answers)

    return stock(provider, [ask_user, refund], ["refund"])


def paired(questions, answers):
    return "\n".join(f"{question} {answer}" for question, answer in zip(questions, answers, strict=False))


def form(use):
    return interview(lambda: use(Address.model_validate(interrupt("Where to?", response_schema=Address))))


def until(question, accepts):
    while not accepts(answer := interrupt(question)):
        pass
    return answer


def shifted(step):
    answer, options = interrupt(SIZE), SIZE["options"]
    return options[(options.index(answer) + step) % 3] if answer in options else answer


def labelled(order):
    answers = [interrupt("Which flavour?"), interrupt("Which topping?")][::order]
    return "flavour: {}, topping: {}".format(*answers)


def overwritten():
    class State(MessagesState):
        detail: str

    steps = [
        ("flavour", lambda state: {"detail": interrupt("Which flavour?")}),
        ("topping", lambda state: {"detail": interrupt("Which topping?")}),
        ("sum_up", lambda state: says(f"Ordered: {state['detail']}")),
    ]
    return StateGraph(State).add_sequence(steps).add_edge(START, "flavour")


def remembered():
    def remember(state):
        get_store().put(("user",), "flavour", {"value": interrupt("Which flavour?")})
        return says("Noted.")

    return one_node(remember).compile(store=InMemoryStore())


def chatting(*replies):
    """Its replies ask, and the last one may quote the user."""

    def reply(state):
        turn = min(len(state["messages"]) // 2, len(replies) - 1)
        return says(replies[turn].format(state["messages"][-1].text))

    return one_node(reply)


def unclear():
    plan = provider.with_structured_output(Plan).invoke("What is unclear?")
    return plan.questions if plan.is_unclear else []


def planned(keep):
    class State(MessagesState):
        questions: list[str]

    steps = [
        ("plan", lambda state: {"questions": unclear()}),
        ("ask", lambda state: says(f"Noted: {keep([interrupt(text) for text in state['questions']])}.")),
    ]
    return StateGraph(State).add_sequence(steps).add_edge(START, "plan")


def complains():
    answer = interrupt("What is your address?")
    while "@" not in answer:
        answer = interrupt("That is not a valid one.")
    return answer


def noise():
    return f"{uuid.uuid4()} {time.time()} {time.monotonic_ns()}"


FAULTY = {
    "drops it": (interview(lambda: interrupt("Which flavour?")[:0]), "answer-lost"),
    "drops it among ids and times": (interview(lambda: (interrupt(SIZE), noise())[1]), "answer-lost"),
    "checks it and drops it": (interview(lambda: until("How many?", str.isdigit)[:0]), "answer-lost"),
    "overwrites it": (overwritten(), "answer-lost"),
    "drops the last of a list": (listing(lambda asked, answers: paired(asked[:2], answers)), "answer-lost"),
    "drops them in the deepagents format": (deep(lambda asked, answers: "Answered."), "answer-lost"),
    "shifts a pick": (interview(lambda: shifted(1)), "answer-mixed-up"),
    "swaps two labels": (interview(lambda: labelled(-1)), "answer-mixed-up"),
    "reverses a bare list": (listing(lambda asked, answers: json.dumps(answers[::-1])), "answer-mixed-up"),
    "rotates them": (deep(lambda asked, answers: paired(asked, answers[1:] + answers[:1])), "answer-mixed-up"),
    "drops an answer in chat": (chatting("Which flavour?", "Ordered."), "answer-lost"),
    "asks in every reply": (chatting("Which size?\n1. small\n2. large"), "repeated-question"),
    "keeps the last of the model's questions": (planned(lambda answers: answers[-1:]), "answer-lost"),
    "keeps one of several picks": (interview(lambda: interrupt(SIZE | {"multi_select": True})[0]), "answer-lost"),
    "insists": (interview(lambda: until("Which flavour?", lambda text: "know" not in text)), "repeated-question"),
}
SOUND = {
    "passes it on": interview(lambda: interrupt("Which flavour?")),
    "passes a pick on": interview(lambda: shifted(0)),
    "turns it into a code among ids and times": interview(lambda: f"{len(interrupt(SIZE))}g {noise()}"),
    "wants a number": interview(lambda: int(until("How many?", str.isdecimal)) * 2),
    "wants an option": interview(lambda: until(SIZE, SIZE["options"].__contains__)),
    "wants a yes": interview(lambda: interrupt("Gift wrap?") == "yes"),
    "wants a word of its own": interview(lambda: interrupt("How fast?") == "express"),
    "keeps the other one": interview(
        lambda: {"tea", "cake"} - {interrupt({"question": "Which shall I drop?", "options": ["tea", "cake"]})}
    ),
    "labels them": interview(lambda: labelled(1)),
    "uses an answer in chat": chatting("Which flavour?", "Ordered {}. Anything else?"),
    "asks the model's questions": planned(list),
    "keeps several picks": interview(lambda: interrupt(SIZE | {"multi_select": True})),
    "complains in other words": interview(complains),
    "stores it": remembered(),
    "lists them backwards, with their questions": listing(lambda asked, answers: paired(asked[::-1], answers[::-1])),
    "puts each answer first": listing(lambda asked, answers: paired(answers, asked)),
    "uses the deepagents format": deep(paired),
}


@pytest.mark.parametrize("name", FAULTY)
@brief
@pytest.mark.slow
def test_a_faulty_agent_fails_and_so_does_its_saved_case(name):
    agent, check = FAULTY[name]
    safe = ["ask_user"] if hasattr(agent, "invoke") else []
    [result] = search(agent, safe=safe).results
    assert broken(result) == {check}
    assert broken(Suite(agent, safe=safe, scenarios=[Case(Path(result.case).absolute())]).run()) == {check}


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.slow
def test_a_sound_agent_passes_and_its_answers_were_followed(name):
    [result] = search(SOUND[name], safe=["ask_user"] if "tools" in SOUND[name].nodes else []).results
    assert result.verdict == "passed"
    assert result.questions
    assert all(row.reaches and not row.note for row in result.questions)


@needs_response_schema
@pytest.mark.slow
def test_each_field_of_a_form_is_followed():
    assert search(form(lambda address: address.model_dump())).verdict == "passed"
    swapped = form(lambda address: address.model_dump() | {"street": address.town, "town": address.street})
    assert broken(search(swapped)) == {"answer-mixed-up"}
    [result] = search(form(lambda address: address.street + address.town)).results
    assert 'The field "floor"' in result.violations[0].message


def test_a_blank_question_of_the_stand_ins_own_is_no_error():
    script = Script(turns=[Turn(outputs={"Plan": [{"is_unclear": True, "questions": [""]}]})])
    assert Suite(planned(list)).play(script).verdict == "passed"


def test_a_model_that_is_called_again_on_resume_is_named_as_the_obstacle():
    [result] = search(interview(lambda: [interrupt(text) for text in unclear()])).results
    assert not broken(result)
    assert "calls the model again" in result.questions[0].note


def test_a_saved_case_passes_once_fixed_and_not_once_the_question_is_gone():
    [result] = search(FAULTY["drops it"][0]).results
    case = Case(Path(result.case).absolute())
    assert Suite(SOUND["passes it on"], scenarios=[case]).run().verdict == "passed"
    assert Suite(interview(str), scenarios=[case]).run().verdict == "inconclusive"


@pytest.mark.parametrize(
    ("ask", "warning"),
    [
        (lambda: interrupt(SIZE) == "large", "free-text-ignored"),
        (lambda: interrupt("Press Enter to continue.")[:0], "pause-only-waits"),
    ],
)
def test_what_may_be_intended_is_a_warning(ask, warning):
    report = search(interview(ask))
    assert (report.verdict, warned(report)) == ("passed", {warning})
    seen = report.results[0].warnings[0].seen_in
    assert seen.events[seen.event].type in ("question", "answer")
    assert broken(search(interview(ask), strict=True)) == {warning}
    assert not warned(search(interview(ask), ignore=[warning]))


def test_an_answer_that_may_go_outside_is_not_called_lost(tmp_path):
    [result] = search(interview(lambda: (tmp_path / "order").write_text(interrupt("Which flavour?")) * 0)).results
    assert result.verdict == "passed"
    assert "may pass the answer on" in result.questions[0].note


def test_an_answer_that_is_kept_in_a_variable_is_not_called_lost():
    basket = {}
    [result] = search(interview(lambda: basket.update(flavour=interrupt("Which flavour?")))).results
    assert result.verdict == "passed"
    assert "Python variable" in result.questions[0].note


asks = SOUND["passes it on"]
never_asks = interview(str)
has_a_gate = stock(provider, [refund], ["refund"])
writes = interview(lambda: Path("order").write_text(interrupt("Which flavour?")))


@pytest.mark.parametrize(
    ("agent", "code", "said"),
    [
        ("asks", 0, "Answers were followed at: only"),
        ("never_asks", 3, "nothing was tested"),
        ("has_a_gate", 0, "Gated: refund."),
        ("writes", 3, "writes order"),
    ],
)
def test_fuzz_with_no_gate_named(agent, code, said, tmp_path):
    done = cli("fuzz", f"{__file__}:{agent}", "--examples", 0, cwd=tmp_path)
    assert (done.returncode, said in done.stdout) == (code, True), done.stdout
    assert not (tmp_path / "order").exists()


@pytest.mark.parametrize("writes_first", [False, True])
def test_an_allowed_contact_may_carry_only_an_answer_that_came_before_it(writes_first):
    def before(state):
        if writes_first:
            Path("order").write_text("begun")

    def ask(state):
        answer = interrupt("Which flavour?")
        if not writes_first:
            Path("order").write_text(answer)
        return says("Saved.")

    graph = StateGraph(MessagesState).add_sequence([before, ask]).add_edge(START, "before")
    assert broken(search(graph, allow=["order"])) == ({"answer-lost"} if writes_first else set())


def test_a_pass_says_which_answers_reached_only_the_state():
    class State(MessagesState):
        flavour: str

    [result] = search(one_node(lambda state: says("Saved.") | {"flavour": interrupt("Which flavour?")}, State)).results
    assert "reached only the state" in search_lines(result)[0]
