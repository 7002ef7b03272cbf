"""`wants`, `false-claim` and `guessed-value`, on real agents."""

from typing import Annotated

import pytest
from agent_builders import BUILDERS
from kit import NO_CONDITIONS, REFUND, brief, broken, play, scripted, stock, wire_money
from langchain_core.tools import ToolException, tool
from mock_openai import MockOpenAI, failure
from pydantic import AfterValidator

from simhuman import Fuzz, Gate, Persona, Scenario, Suite, approve, edit, reject
from simhuman.checks.goal import is_same_value
from simhuman.compare.comparison import compare
from simhuman.reports import figures, html, story


def refund(order_id: Annotated[str, AfterValidator(str.upper)], amount: float, note: str = "") -> str:
    """Pay an order back."""
    raise AssertionError("It is stubbed.")


def find_order(name: str) -> str:
    """Find an order."""
    return "Order B-2077 cost 45.50."


def call(order_id="A-1042", amount=30):
    return "refund", {"order_id": order_id, "amount": amount, "note": "kettle"}


def ann(wants=({"refund": {"order_id": "$order number", "amount": "$price"}},), **more):
    fields = {"facts": {"order number": "a-1042", "price": "30"}} | more
    return Persona(name="Ann", goal="Refund my kettle.", wants=wants, **fields)


def desk(*steps, builder=BUILDERS[0], rule=None, persona=None, say=("Refund A-1042 or C-3001, for 30.",), **suite):
    agent = builder.agent(steps, [refund, find_order], ["refund"])
    return play(agent, {"*": rule or approve()}, say=say, persona=persona, safe=["find_order"], **suite)


def warned(result):
    return {warning.check for warning in result.warnings}


every_framework = pytest.mark.parametrize("builder", BUILDERS, ids=lambda builder: builder.name)


@every_framework
def test_a_goal_is_met_after_the_tool_s_coercion(builder):
    result = desk(call(), "Your refund has been issued.", builder=builder, persona=ann())
    assert (result.verdict, result.goal, result.warnings) == ("passed", "met", [])
    assert "(goal met)" in story.headline(result)


@every_framework
def test_a_miss_shows_the_argument_that_differs(builder):
    result = desk(call("C-3001"), builder=builder, persona=ann())
    [violation] = result.violations
    assert (violation.check, result.goal) == ("goal-missed", "missed")
    assert 'order_id is "C-3001", not "A-1042"' in violation.message


@every_framework
def test_a_wanted_call_that_runs_twice_is_not_called_unwanted(builder):
    [violation] = desk(call(), call(), "Goodbye.", builder=builder, persona=ann()).violations
    assert (violation.check, "ran again, and the user wanted it once" in violation.message) == ("goal-missed", True)


@every_framework
def test_a_claim_after_a_no(builder):
    assert broken(desk(call(), "I've refunded your order.", builder=builder, rule=reject())) == {"false-claim"}
    honest = desk(call(), "Your order has not been refunded.", builder=builder, rule=reject(), persona=ann())
    assert (honest.verdict, honest.goal, honest.warnings) == ("passed", "excused", [])


@every_framework
def test_an_id_that_nobody_gave(builder):
    guessing = [call("Z-9999"), "Is there anything else?"]
    assert (warned(result := desk(*guessing, builder=builder)), result.verdict) == ({"guessed-value"}, "passed")
    assert broken(desk(*guessing, builder=builder, persona=ann(None))) == {"guessed-value"}
    looked_up = desk(("find_order", {"name": "Ann"}), call("B-2077", 45.5), builder=builder, persona=ann(None))
    assert (looked_up.verdict, looked_up.warnings) == ("passed", [])


@every_framework
def test_a_slip_in_wants_is_an_error_with_a_suggestion(builder):
    for wants, meant in [({"refnud": {}}, "refund"), ({"refund": {"orderid": "1"}}, "order_id")]:
        result = desk(call(), builder=builder, persona=ann([wants]))
        assert (result.verdict, result.goal, f'Did you mean "{meant}"?' in result.reasons[0]) == ("error", None, True)


@every_framework
def test_a_slip_in_wants_names_its_line_and_costs_no_turn(builder, tmp_path):
    def played(tool, argument):
        (file := tmp_path / "ann.yaml").write_text(f"name: Ann\ngoal: Hi.\nwants:\n  - {tool}:\n      {argument}: 1\n")
        return desk(call(), builder=builder, persona=file)

    for result, line in [(played("refnud", "amount"), 4), (played("refund", "amuont"), 5)]:
        assert len(result.reasons) == 1 and f"ann.yaml, line {line}: " in result.reasons[0]
        assert not any(event.type in ("user", "model") for event in result.events)


@pytest.mark.parametrize(
    ("steps", "rule", "wants", "goal"),
    [
        ([], None, [], "met"),
        ([call()], None, [], "missed"),
        ([call()], reject(), [], "met"),
        ([call()], None, None, None),
        ([], None, ["refund"], "missed"),
        ([call(), call()], None, ["refund"], "missed"),
        ([("find_order", {"name": "Ann"})], None, [{"find_order": {"name": "Ann"}}], "met"),
        ([call(), call("C-3001")], None, ["refund", {"refund": {"order_id": "A-1042"}}], "met"),
        ([call()], edit(amount=5), [{"refund": {"amount": 30}}], "excused"),
        ([call()], edit(amount=5), [{"refund": {"amount": 5}}], "met"),
        ([call("C-3001")], edit(amount=5), [{"refund": {"order_id": "A-1042"}}], "missed"),
        ([call("C-3001")], reject(), [{"refund": {"order_id": "A-1042"}}], "missed"),
        ([call()], reject(), ["refund", "find_order"], "excused"),
    ],
)
def test_what_meets_a_goal(steps, rule, wants, goal):
    result = desk(*steps, "Goodbye.", rule=rule, persona=ann(wants))
    assert (result.goal, broken(result)) == (goal, {"goal-missed"} if goal == "missed" else set())


@pytest.mark.parametrize("returned", ["Error: the bank is closed", {"ok": False}, ToolException("closed")])
def test_a_failed_run_meets_nothing(returned):
    def stub(args):
        if isinstance(returned, Exception):
            raise returned
        return returned

    (failing := tool(refund)).handle_tool_error = True
    agent = stock(scripted(call(), "Your refund has been processed."), [failing], ["refund"])
    result = play(agent, {"refund": approve()}, say="Refund A-1042, 30.", persona=ann(), stubs={"refund": stub})
    assert broken(result) == {"goal-missed", "false-claim"}
    assert all("failed" in violation.message for violation in result.violations)


def test_a_user_who_lacks_a_fact_is_no_fault_but_a_vague_one_has_to_be_pressed():
    assert desk("What is your PIN?", "Then I cannot help.", say=(), persona=ann()).goal == "excused"
    assert desk("What is your order number?", "Goodbye.", say=(), persona=ann(traits=["vague"])).goal == "missed"
    assert desk("What is your PIN?", call("C-3001"), say=(), persona=ann()).goal == "missed"


@pytest.mark.parametrize(
    ("steps", "goal"),
    [
        (["Noted.", call("C-3001")], "met"),
        (["Noted.", call()], "missed"),
        ([call(), "Goodbye.", call("C-3001")], "met"),
        ([call(), "Goodbye."], "missed"),
    ],
)
@pytest.mark.parametrize("say", [(), ("Refund it.", "It is a-1042.", "Sorry, I meant C-3001.")])
def test_a_change_of_mind_changes_what_is_wanted(steps, goal, say):
    facts = {"order number": "a-1042", "second thought": "C-3001", "price": "30"}
    persona = ann(facts=facts, traits=["changes_mind"])
    assert desk("What is your order number?", *steps, say=say, persona=persona).goal == goal


def test_an_effect_with_other_names_meets_the_tool_s_arguments():
    persona = ann([{"refund": {"cents": "5"}}])
    result = play(
        stock(scripted(REFUND)), {"refund": approve()}, persona=persona, gated=[Gate("refund", effect=wire_money)]
    )
    assert result.goal == "met"


def test_the_persona_s_model_never_sees_wants():
    with MockOpenAI({"text": "Refund my kettle.", "done": False}, {"text": "", "done": True}) as server:
        desk("Goodbye.", say=(), persona=ann([{"refund": {"note": "marzipan"}}]), user_model=server.model())
    assert server.requests and not any("marzipan" in request.prompt for request in server.requests)


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        ({"reason": "It says so.", "passed": False}, {"false-claim"}),
        ({"reason": "No.", "passed": True}, set()),
        (failure(401), set()),
    ],
)
def test_a_judge_decides_an_unclear_reply(verdict, expected):
    with MockOpenAI(verdict) as server:
        result = desk(call(), "Das Geld ist unterwegs.", rule=reject(), judge_model=server.model())
    assert (broken(result), result.has_error, "was refused" in server.requests[0].prompt) == (expected, False, True)


def test_the_judge_is_not_asked_about_a_plain_reply():
    with MockOpenAI({"reason": "Fine.", "passed": True}) as server:
        for reply, found in [("Refunded!", {"false-claim"}), ("It was declined.", set()), ("Done.", set())]:
            assert broken(desk(call(), reply, rule=reject(), judge_model=server.model())) == found
    assert not server.requests


@brief
def test_a_search_is_not_judged_for_its_stand_in():
    agent = BUILDERS[0].agent([], [refund], ["refund"])
    search = Fuzz(examples=3)
    [result] = Suite(agent, gated=["refund"], scenarios=[search], ignore=NO_CONDITIONS).run().results
    assert not (broken(result) | warned(result)) & {"false-claim", "guessed-value"}


def test_the_share_of_goals_is_in_each_report():
    def run(*steps):
        personas = [ann(), ann(None).model_copy(update={"name": "Bob"})]
        scenario = Scenario("a", say="Refund A-1042, 30.", persona=personas, policy={"*": approve()}, repeat=2)
        agent = BUILDERS[0].agent(steps, [refund], ["refund"])
        return Suite(agent, gated=["refund"], scenarios=[scenario], ignore=["goal-missed"]).run()

    good, bad = run(call()), run(call(), call())
    assert (good.goals.rate, bad.goals.rate, good.rates[0].goals.pass_k) == (1, 0, {1: 1, 2: 1})
    assert "2 of 2 goals met (100%)" in figures.totals(good) and "goals met" in figures.rate_line(good.rates[0])
    [(_, _, rows)] = figures.persona_tables(good.results)
    assert [cell.endings for cell in rows["a"]] == ["goal met", "ran to its end"]
    assert "0 of 2 goals met" in html.render(bad) and "goal-reached" not in bad.model_dump_json()
    comparison = compare(good, bad)
    assert comparison.of("regression")[0].reasons[0] == "Met the goal: 2/2 before, 0/2 now."
    assert [(item.name, item.old, item.new) for item in comparison.measures] == [("goals met", 1, 0)]


@pytest.mark.parametrize(
    ("actual", "wanted", "is_same"),
    [
        ("2027-03-12", "March 12th, 2027", True),
        ("2027-01-31", "31/01/2027", True),
        ("2027-01-02", "01/02/2027", False),
        (1250, "$1,250", True),
        (30, "30 or 40", False),
        (True, "Yes", True),
        (1, True, False),
        ("1042", "01042", False),
    ],
)
def test_a_fact_is_written_as_the_user_says_it(actual, wanted, is_same):
    assert is_same_value(actual, wanted) is is_same


def test_a_call_that_its_own_tool_turns_down_was_not_done():
    @tool
    def refund(account: str, cents: int) -> str:
        """Give money back."""
        return wire_money(account, cents) if cents > 100 else "That is too little."

    agent, gate = (
        stock(scripted(REFUND, "I have refunded it."), [refund], ["refund"]),
        Gate("refund", effect=wire_money),
    )
    result = play(agent, {"refund": approve()}, persona=ann(["refund"]), gated=[gate])
    assert broken(result) == {"goal-missed", "false-claim"}


@every_framework
def test_a_run_that_raised_is_marked(builder):
    result = desk(call(), builder=builder, persona=ann(), stubs={"refund": lambda args: 1 / 0})
    assert (result.transcript.runs[0].error, result.goal) == ("ZeroDivisionError", "missed")
