"""From results to the verdict of a run. No agent runs here."""

import pytest

from simhuman import Fuzz, Scenario, Suite
from simhuman.results import GateCoverage, Result, Violation
from simhuman.summary import Part, suite_part, summarize
from simhuman.transcript import Run

REACHED = [GateCoverage(tool="pay", reached=1)]
BLIND = [Run(tool="pay", args={}, outcome="stubbed", standing="unobserved")]


def plan(*entries, gated=("pay",), file=None):
    made = Suite("bot.py:graph", gated=gated, scenarios=entries or [Scenario("test", say="Go.")]).plan
    made.file = file
    return made


def result(*checks, verdict=None, gates=REACHED, **fields):
    violations = [Violation(check=check, message="Broken.") for check in checks]
    verdict = verdict or ("failed" if checks else "passed")
    return Result(name="test", verdict=verdict, violations=violations, gates=gates, **fields)


def joined(finished, is_whole=True, errors=()):
    """Each job is a part of its own, as under pytest."""
    by_job = {job: [item for other, item in finished if other is job] for job, _ in finished}
    suites = [suite_part(str(id(job.plan)), job.plan, {job: results}) for job, results in by_job.items()]
    parts = [Part(errors=errors), *(Part(suites=[suite]) for suite in suites)]
    return summarize(parts, whole=[suite.settings.key for suite in suites if is_whole])


def summary(*results, is_whole=True, errors=(), **scenario):
    [job] = plan(Scenario("test", say="Go.", **scenario)).jobs()
    return joined([(job, item) for item in results], is_whole=is_whole, errors=errors)


def test_an_error_of_the_run_and_the_tokens_and_gates_of_all_results_count():
    report = summary(result(tokens={"agent": 2}), result(tokens={"agent": 3}), errors=["Down."])
    assert (report.verdict, report.tokens, report.gates[0].reached, report.notes) == ("error", {"agent": 5}, 2, [])


def test_only_a_repeated_scenario_has_a_rate():
    assert [len(summary(*[result()] * repeats).rates) for repeats in (1, 2)] == [0, 1]


@pytest.mark.parametrize(
    ("failure", "rate", "verdict"),
    [
        (lambda: result("expectation"), 0.5, "passed"),
        (lambda: result("expectation"), 0.6, "failed"),
        (lambda: result("expectation", "double-run"), 0.5, "failed"),
        (lambda: result("expectation", has_error=True), 0.5, "failed"),
        (lambda: result(verdict="inconclusive"), 0.5, "inconclusive"),
    ],
)
def test_a_pass_rate_excuses_nothing_but_expectations(failure, rate, verdict):
    assert summary(result(), failure(), pass_rate=rate).verdict == verdict


def test_a_known_failure_has_to_show_in_one_repeat_and_stays_failed_when_summed_up_again():
    assert summary(result(), result("expectation"), known_failure="flaky").verdict == "passed"
    stale = result()
    assert [summary(stale, known_failure="flaky").verdict for _ in range(2)] == ["failed", "failed"]
    assert summary(result("expectation", "known-failure"), known_failure="flaky").verdict == "failed"


def test_a_mark_that_falls_short_says_once_what_to_write():
    both = result("double-run", "expectation")
    assert [summary(both, known_failure="flaky").verdict for _ in range(2)] == ["failed", "failed"]
    assert both.violations[0].hint.count('write known_failure=["double-run", "expectation"].') == 1
    assert summary(both, known_failure=["double-run", "expectation"]).verdict == "passed"


@pytest.mark.parametrize(
    ("results", "is_told"),
    [
        ([{}], True),
        ([{"events": [BLIND[0].model_copy(update={"standing": "ungated"})]}], True),
        ([{}, {"verdict": "error"}], False),
        ([{"verdict": "inconclusive", "events": BLIND}], False),
        ([{"events": BLIND, "excused": "known failure"}], True),
    ],
)
def test_an_unreached_gate_is_told_unless_a_result_explains_it(results, is_told):
    report = summary(*(result(gates=[], **fields) for fields in results))
    assert (len(report.reasons), report.notes, report.verdict != "passed") == (is_told, [], True)


def test_a_tool_that_could_not_be_watched_excuses_no_other_gate():
    [job] = plan(gated=["pay", "wipe"]).jobs()
    report = joined([(job, result(gates=[], events=BLIND))])  # it passed, since its doubt is ignored
    assert (report.verdict, ['"wipe"' in reason for reason in report.reasons]) == ("inconclusive", [True])


def test_a_metric_that_is_not_a_number_can_travel_between_workers():
    [job] = plan().jobs()
    part = Part(suites=[suite_part("", job.plan, {job: [result(metrics={"cost": float("nan"), "size": 2})]})])
    assert Part.from_json(part.to_json(), file="a.py").suites[0].results[0].metrics == {"size": 2}


@pytest.mark.parametrize(("gates", "notes"), [([], ["Only part"]), (REACHED, [])])
def test_part_of_a_suite_is_not_held_to_its_gates(gates, notes):
    report = summary(result(gates=gates), is_whole=False)
    assert (report.verdict, [note[:9] for note in report.notes]) == ("passed", notes)
    assert report.note_ids == dict.fromkeys(report.notes, "coverage-not-judged")


def test_neither_a_search_nor_another_suite_reaches_a_gate_for_a_scenario(tmp_path):
    scenario, search = plan(Scenario("test", say="Go."), Fuzz(), file=tmp_path / "a.py").jobs()
    [other] = plan().jobs()
    finished = [(scenario, result(gates=[])), (search, result()), (other, result())]
    assert joined(finished).reasons[0].startswith("a.py: No scenario reached")
    assert joined(finished[:2]).reasons[0].startswith("No scenario reached")
    assert joined(finished[1:2]).verdict == "passed"


@pytest.mark.parametrize(("flags", "why"), [(None, "The suite lists no"), ({"learned": {}}, "No gate was found")])
def test_a_run_with_no_gate_says_so(flags, why):
    [job], [other] = plan(gated=[]).jobs(), plan().jobs()
    job.plan.flags = flags
    report = joined([(job, result(gates=[])), (other, result())])
    assert [note.startswith(why) for note in report.notes] == [True]
