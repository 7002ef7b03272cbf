"""The report as JUnit XML. It is green only if the run passed."""

from collections import Counter, defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from simhuman.reports import story
from simhuman.reports.safety import LONGEST_IN_A_FILE, printable, shortened
from simhuman.results import Report, Result

_UNLABELLED = "simhuman"
_WHOLE_RUN = "the run as a whole"


def render(report: Report) -> str:
    """One test suite for each suite label, and one test case for each result."""
    suites: dict[str, list[Element]] = defaultdict(list)
    for result in report.results:
        suites[story.one_line(result.suite or _UNLABELLED)].append(_test_case(result))
    if reasons := _reasons_beyond_results(report):
        whole_run = Element("testcase", name=_WHOLE_RUN, time="0.000")
        _add_outcome(whole_run, "error", report.verdict, reasons[0], "\n\n".join(map(_fitted, reasons)))
        suites[_UNLABELLED].append(whole_run)
    root = Element("testsuites", name="simhuman")
    for label, cases in suites.items():
        _number_namesakes(cases)
        seconds = sum(float(case.attrib["time"]) for case in cases)
        suite = SubElement(root, "testsuite", _counts(cases), name=label, time=f"{seconds:.3f}")
        for case in cases:
            case.set("classname", label)
            suite.append(case)
    root.attrib |= _counts(list(root.iter("testcase"))) | {"time": f"{report.seconds:.3f}"}
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + printable(tostring(root, encoding="unicode")) + "\n"


def _test_case(result: Result) -> Element:
    case = Element("testcase", name=story.one_line(result.title), time=f"{result.seconds:.3f}")
    if result.excused:
        _add_outcome(case, "skipped", result.verdict, result.excused, _details(result))
    elif result.verdict == "failed":
        checks = ", ".join(dict.fromkeys(violation.check for violation in result.violations))
        messages = (f"{violation.check}: {violation.message}" for violation in result.violations)
        _add_outcome(case, "failure", checks or "failed", next(messages, "failed"), _details(result))
    elif result.verdict != "passed":
        # Never "skipped": CI servers count that as green.
        _add_outcome(case, "error", result.verdict, next(iter(result.reasons), result.verdict), _details(result))
    warnings = [f"warning: {story.explained(warning)}" for warning, _ in story.distinct_warnings([result])]
    if remarks := [*warnings, *map(_fitted, result.notes)]:
        SubElement(case, "system-out").text = "\n".join(remarks)
    return case


def _details(result: Result) -> str:
    """The story, and then each traceback with the libraries' frames, which the story leaves out."""
    stop = result.transcript.stop
    tracebacks = [*(violation.traceback for violation in result.violations), stop.traceback if stop else None]
    return "\n\n".join([story.explanation(result), *map(_fitted, filter(None, dict.fromkeys(tracebacks)))]).strip("\n")


def _fitted(text: str) -> str:
    return shortened(text, LONGEST_IN_A_FILE)


def _reasons_beyond_results(report: Report) -> list[str]:
    is_unexplained = report.verdict != "passed" and all(item.counted_verdict == "passed" for item in report.results)
    return report.reasons or ([f"The run's verdict is {report.verdict}."] if is_unexplained else [])


def _add_outcome(case: Element, tag: str, kind: str, message: str, details: str) -> None:
    SubElement(case, tag, type=story.one_line(kind), message=story.one_line(shortened(message))).text = details


def _number_namesakes(cases: list[Element]) -> None:
    """CI servers merge cases of one name, so a pass could hide a failure."""
    taken: set[str] = set()
    numbers: Counter[str] = Counter()
    for case in cases:
        name = unique = case.attrib["name"]
        while unique in taken:
            numbers[name] += 1
            unique = f"{name} ({numbers[name] + 1})"
        taken.add(unique)
        case.set("name", unique)


def _counts(cases: list[Element]) -> dict[str, str]:
    tags = Counter(child.tag for case in cases for child in case)
    counts = {"tests": len(cases), "failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
    return {name: str(count) for name, count in counts.items()}
