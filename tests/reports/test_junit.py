from xml.etree import ElementTree

import pytest
from sample_reports import RAW_CONTROLS, SCRIPT, Hostile, report, result

from simhuman.reports import ci
from simhuman.results import Violation
from simhuman.transcript import Stop


def parsed(report):
    return ElementTree.fromstring(ci.junit_xml(report).encode())


def counts(element):
    return [int(element.get(name)) for name in ("tests", "failures", "errors", "skipped")]


@pytest.mark.parametrize(
    ("verdict", "tags"), [("passed", []), ("failed", ["failure"]), ("error", ["error"]), ("inconclusive", ["error"])]
)
def test_only_a_pass_is_green(verdict, tags):
    [case] = parsed(report(result("a", verdict, seconds=1.5))).iter("testcase")
    assert [child.tag for child in case] == tags
    assert case.get("time") == "1.500"


def test_an_excused_failure_is_skipped_with_its_reason():
    root = parsed(report(result("a", "failed", excused="known failure: double-run")))
    assert counts(root) == [1, 0, 0, 1]
    assert root.find(".//skipped").get("message") == "known failure: double-run"


def test_reasons_about_the_whole_run_are_an_error():
    root = parsed(report(result(), verdict="inconclusive", reasons=["No gate was reached.", "A stray call came."]))
    assert counts(root) == [2, 0, 1, 0]
    assert root.find(".//error").text == "No gate was reached.\n\nA stray call came."


@pytest.mark.parametrize("verdict", ["failed", "error", "inconclusive"])
@pytest.mark.parametrize("results", [[], [result()], [result("a", "failed", excused="known")]])
def test_a_verdict_that_nothing_explains_is_still_red(verdict, results):
    assert parsed(report(*results, verdict=verdict)).get("errors") == "1"


def test_counts_add_up_over_suites():
    first = [result("a", suite="one"), result("b", "failed", suite="one")]
    second = [result("a", "inconclusive", suite="two"), result("b", "failed", suite="two", excused="known")]
    root = parsed(report(*first, *second))
    assert {suite.get("name"): counts(suite) for suite in root} == {"one": [2, 1, 0, 0], "two": [2, 0, 1, 1]}
    assert counts(root) == [4, 1, 1, 1]


def test_names_are_unique_as_written():
    names = ["a", "a (2)", "a", "a", "b\x00", "b\\x00"]
    written = [case.get("name") for case in parsed(report(*map(result, names))).iter("testcase")]
    assert written == ["a", "a (2)", "a (3)", "a (4)", "b\\x00", "b\\x00 (2)"]


def test_tracebacks_are_whole():
    traceback = "\n".join(f"frame {number}" for number in range(40))
    crashed = result("a", "failed", violations=[Violation(check="agent-crash", message="Boom.", traceback=traceback)])
    broken = result("b", "error", events=[Stop(reason="error", message="Boom.", traceback=traceback)])
    root = parsed(report(crashed, broken))
    assert traceback in root.find(".//failure").text
    assert traceback in root.find(".//error").text


def test_hostile_text_stays_text():
    root = parsed(Hostile().report)
    tags = {"testsuites", "testsuite", "testcase", "failure", "error", "skipped", "system-out"}
    assert {element.tag for element in root.iter()} == tags
    assert counts(root) == [7, 2, 3, 1]
    assert SCRIPT in root.find(".//testcase").get("name")
    assert not RAW_CONTROLS.search(ElementTree.tostring(root, encoding="unicode"))
