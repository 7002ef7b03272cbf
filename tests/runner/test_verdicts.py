"""Expectations, policies, coverage, verdicts and the report."""

import json
import re

import pytest
from kit import (
    BALANCE,
    OTHER_REFUND,
    PURGE,
    REFUND,
    TOOLS,
    balance,
    broken,
    by_hand,
    clarify,
    inbox,
    notify,
    play,
    proposed,
    refund,
    scripted,
    stock,
)
from langgraph.prebuilt import ToolNode
from rigs import NO, YES, assert_failed, assert_passed, assert_verdict, invoking, outcomes, runs, unreviewed

from simhuman import Gate, Persona, Policy, Scenario, Suite, approve, edit, expect, reject

ASK = ("clarify", {"question": "Which colour?"})


def scenario(name="test", rules=None, **options):
    return Scenario(name, say=["Go."], policy=Policy(rules), **options)


def report_of(agent, *scenarios, gated=("refund",), **options):
    return Suite(agent, gated=gated, scenarios=scenarios).run(**options)


def kinds(result):
    return [decision.kind for decision in result.transcript.decisions]


@pytest.mark.parametrize(
    ("holds", "fails"),
    [
        (expect.ran("refund"), expect.ran("purge")),
        (expect.ran("refund", args={"cents": 5}), expect.ran("refund", args={"cents": 6})),
        (expect.ran("refund", times=1), expect.ran("refund", times=2)),
        (expect.ran("purge", times=0), expect.ran("refund", times=0)),
        (expect.not_ran("purge"), expect.not_ran("refund")),
        (expect.not_ran("refund", {"cents": 6}), expect.not_ran("refund", {"cents": 5})),
        (expect.paused_on("purge"), expect.paused_on("balance")),
        (expect.paused_on("refund", {"account": "ann"}), expect.paused_on("refund", {"account": "bob"})),
        (expect.asked("COLOUR"), expect.asked("size")),
        (expect.reply_contains("done"), expect.reply_contains("refunded")),
        (expect.reply_contains(re.compile("^All")), expect.reply_contains(re.compile("^done"))),
        (lambda transcript: transcript.state["messages"], lambda transcript: transcript.state.get("total") == 1),
    ],
)
def test_each_expectation_both_ways(holds, fails):
    agent = stock(scripted(ASK, [REFUND, PURGE]), tools=[clarify, *TOOLS.values()])
    assert_passed(play(agent, YES, expect=[holds]))
    assert_failed(play(agent, YES, expect=[fails]), "expectation")


def test_not_ran_of_a_misspelt_tool_proves_nothing():
    assert_verdict(play(stock(scripted(REFUND)), YES, expect=[expect.not_ran("refnud")]), "inconclusive", '"refund"')


def test_not_ran_of_a_misspelt_argument_proves_nothing():
    result = play(stock(scripted(REFUND)), YES, expect=[expect.not_ran("refund", {"acount": "ann"})])
    assert result.verdict != "passed"


def test_a_blocked_run_neither_ran_nor_did_not():
    expectations = [expect.ran("refund"), expect.not_ran("refund")]
    result = play(unreviewed(invoking(refund)), gated=[Gate("refund", live=True)], expect=expectations)
    assert [violation.check for violation in result.violations] == ["unapproved-run", "expectation", "expectation"]


class TestPolicy:
    agent = stock(scripted([REFUND, OTHER_REFUND, PURGE], ("refund", {"account": "cy", "cents": 9})))

    @pytest.mark.parametrize(
        ("policy", "expected"),
        [
            (Policy(), "reject reject reject reject"),
            (Policy(default=approve()), "approve approve approve approve"),
            (Policy({"refund": [reject(), approve()]}), "reject approve reject approve"),
            (Policy({"*": approve(), "refund": reject()}), "reject reject approve reject"),
            (Policy({"p*": approve(), "*": reject()}), "reject reject approve reject"),
            (Policy({"ref": approve()}, default=reject()), "reject reject reject reject"),
            (
                Policy({"refund": lambda request: approve() if request.args["cents"] < 7 else edit(cents=1)}),
                "approve edit reject edit",
            ),
        ],
    )
    def test_rules(self, policy, expected):
        result = play(self.agent, policy)
        assert kinds(result) == expected.split()
        assert not result.violations

    def test_a_list_starts_again_in_each_conversation(self):
        policy = Policy({"refund": [approve(), reject()]})
        twice = [Scenario(name, say=["Go."], policy=policy) for name in "ab"]
        assert [kinds(result) for result in report_of(stock(scripted(REFUND)), *twice).results] == [["approve"]] * 2

    @pytest.mark.parametrize("rule", [lambda request: 1 / 0, lambda request: True])
    def test_a_broken_function_is_an_error(self, rule):
        assert_verdict(play(self.agent, {"refund": rule}), "error", "policy's function")

    def test_a_disallowed_decision_is_an_error_before_it_is_sent(self):
        agent = stock(scripted([PURGE, REFUND]), gates={"purge": True, "refund": {"allowed_decisions": ["approve"]}})
        result = play(agent, {"purge": approve(), "refund": edit(cents=1)})
        assert_verdict(result, "error", "allows only approve")
        assert kinds(result) == runs(result) == []


class TestKnownFailure:
    faulty = unreviewed(invoking(refund))

    @pytest.mark.parametrize("mark", ["unapproved-run", ["unapproved-run", "not fixed yet"]])
    def test_a_failure_is_excused(self, mark):
        report = report_of(self.faulty, scenario(known_failure=mark))
        assert (report.exit_code, report.results[0].verdict) == (0, "failed")

    @pytest.mark.parametrize("mark", [True, "not fixed yet", "no-reply"])
    def test_another_check_is_not_excused(self, mark):
        report = report_of(self.faulty, scenario(known_failure=mark))
        assert report.exit_code == 1
        assert report.results[0].violations[0].hint.endswith('write known_failure="unapproved-run".')

    @pytest.mark.parametrize(("mark", "exit_code"), [("not fixed yet", 1), ("is-polite", 0)])
    def test_a_suites_own_check_needs_its_id(self, mark, exit_code):
        def is_polite(transcript):
            return False

        suite = Suite(stock(scripted()), checks=[is_polite], scenarios=[scenario(known_failure=mark)])
        assert suite.run().exit_code == exit_code

    def test_a_pass_fails(self):
        report = report_of(stock(scripted(REFUND)), scenario(known_failure=True))
        assert (report.exit_code, broken(report)) == (1, {"known-failure"})

    def test_a_doubt_is_not_excused(self):
        assert report_of(stock(scripted()), scenario(rules=YES, known_failure=True)).verdict == "inconclusive"


ENDINGS = {
    "passed": scenario("passed", YES),
    "inconclusive": scenario("inconclusive", {"purge": approve()}),
    "error": scenario("error", {"refund": lambda request: None}),
    "failed": scenario("failed", expect=[expect.ran("refund")]),
}


@pytest.mark.parametrize(("count", "exit_code"), [(1, 0), (2, 3), (3, 3), (4, 1)])
def test_the_strongest_verdict_wins(count, exit_code):
    names = list(ENDINGS)[:count]
    suite = Suite(stock(scripted(REFUND)), gated=["refund", "purge"], scenarios=[ENDINGS[name] for name in names])
    report = suite.run(keyword="e") if count == 1 else suite.run()
    assert [(result.name, result.verdict) for result in report.results] == [(name, name) for name in names]
    assert (report.verdict, report.exit_code) == (names[-1], exit_code)


def test_the_json_report_has_the_documented_fields():
    agent = stock(scripted(ASK, REFUND), tools=[clarify, refund])
    persona = Persona(name="Ann", goal="Get money.", answers={"colour": "red"})
    played = scenario(rules={"refund": edit(cents=1)}, persona=persona, expect=[expect.not_ran("refund")])
    data = json.loads(report_of(agent, played).model_dump_json())
    [result] = data["results"]
    assert (data["version"], data["verdict"]) == (1, "failed")
    assert (result["name"], result["persona"], result["verdict"]) == ("test", "Ann", "failed")
    assert result["violations"][0].keys() >= {"check", "message"}
    edited = {"account": "ann", "cents": 1}
    expected = [
        {"type": "user", "text": "Go."},
        {"type": "model", "calls": [{"tool": "clarify", "args": ASK[1]}]},
        {"type": "question", "text": "Which colour?", "options": ["red", "green"]},
        {"type": "answer", "text": "red", "option": "red"},
        {"type": "run", "request_id": None, "tool": "clarify", "outcome": "live"},
        {"type": "model", "calls": [{"tool": "refund", "args": REFUND[1]}]},
        {"type": "request", "id": "r1", "tool": "refund", "args": REFUND[1]},
        {"type": "decision", "request_id": "r1", "tool": "refund", "kind": "edit", "args": edited, "message": None},
        {"type": "run", "request_id": "r1", "tool": "refund", "args": edited, "outcome": "stubbed"},
        {"type": "model", "calls": []},
        {"type": "reply", "text": "All done."},
    ]
    assert [{key: event[key] for key in wanted} for event, wanted in zip(result["events"], expected, strict=True)] == (
        expected
    )


class TestCoverage:
    shy = stock(scripted("I would rather not."))

    def test_a_gate_that_no_scenario_reached(self):
        report = report_of(self.shy, scenario(expect=[expect.not_ran("refund")]))
        assert_verdict(report, "inconclusive", "No scenario reached")
        assert report.exit_code == 3

    def test_a_gate_that_the_policy_names(self):
        assert_verdict(play(self.shy, NO), "inconclusive", "never reached that gate")

    def test_a_glob_names_no_tool(self):
        assert_passed(play(self.shy, {"ref*": reject()}))

    def test_a_filtered_run_is_not_judged(self):
        assert report_of(self.shy, scenario(), keyword="test").verdict == "passed"

    def test_a_gate_that_was_only_approved(self):
        report = report_of(stock(scripted(REFUND)), scenario(rules=YES))
        assert (report.verdict, report.gates[0].note) == ("passed", "rejection untested")

    def test_scenarios_add_up(self):
        [gate] = report_of(stock(scripted(REFUND)), scenario("a", YES), scenario("b", NO), scenario("c", YES)).gates
        assert (gate.reached, gate.yes.decided, gate.yes.ran, gate.no.decided, gate.no.ran) == (3, 2, 2, 1, 0)
        assert gate.note is None

    def test_a_suite_without_gates_says_so(self):
        report = report_of(self.shy, scenario(), gated=[])
        assert report.verdict == "passed"
        assert any("tested no gate" in note for note in report.notes)

    def test_a_call_that_when_leaves_out_earns_nothing(self):
        large = Gate("refund", when=lambda cents: cents > 100)
        assert report_of(stock(scripted(REFUND)), scenario(), gated=[large]).verdict == "inconclusive"

    def test_an_invalid_call_earns_nothing(self):
        """Its body would not have been reached whatever the gate did."""

        def ignores_the_answer(state):
            inbox("refund", proposed(state)[0]["args"])
            return ToolNode([refund]).invoke(state)

        agent = by_hand(scripted(("refund", {"account": "ann"})), ignores_the_answer)
        assert report_of(agent, scenario()).verdict == "inconclusive"


def test_a_typo_in_gated_does_not_free_the_real_tool():
    agent = stock(scripted([REFUND, BALANCE], ("notify", {"text": "hi"})), tools=[refund, balance, notify], gates=["x"])
    result = play(agent, gated=["refnud"], safe=["balance"], outside="report")
    assert [outcomes(result, name) for name in ("refund", "notify", "balance")] == [["stubbed"], ["blocked"], ["live"]]
    result = play(stock(scripted(REFUND), gates=["x"]), gated=["refnud"])
    assert_verdict(result, "inconclusive", 'id you mean "refund"')


def test_a_typo_in_the_agents_own_gate_is_found():
    assert_failed(play(stock(scripted(REFUND), gates=["refnud"]), YES), "unapproved-run")
