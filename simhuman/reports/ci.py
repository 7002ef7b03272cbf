"""The report for CI: as the text of a failed test, as JUnit XML, and as Markdown for a job summary."""

import os
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from simhuman.reports import figures, story
from simhuman.reports.story import LONGEST_IN_A_FILE, printable, shortened
from simhuman.results import VERDICTS, GateCoverage, Report, Result

JOB_SUMMARY = "GITHUB_STEP_SUMMARY"
_UNLABELLED = "simhuman"
_WHOLE_RUN = "the run as a whole"
ICONS = {"passed": "✅", "failed": "❌", "error": "💥", "inconclusive": "⚠️"}
# GitHub drops a summary of over 1 MiB. Every section has this limit, so that a long one cannot crowd out the next.
_SECTION_BYTES = 120_000
_LONGEST_BLOCK = 8_000
_LONGEST_SPAN = 300
_MOST_ROWS = 200


def failure_text(report: Report) -> str:
    """What pytest prints for a run that did not pass."""
    blocks = []
    for result, *others in story.by_cause(report.results):
        blocks.append(f"{result.verdict.upper()}  {story.headline(result)}")
        blocks.append(textwrap.indent(story.explanation(result), "  "))
        if others and result.cause:
            blocks.append(f"  {story.same_cause(others)}")
    blocks += [*map(figures.rate_line, report.rates), *map(shortened, story.reasons(report)), story.what_now(report)]
    return story.inert(printable("\n\n".join(filter(None, blocks))))


def junit_xml(report: Report) -> str:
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
        message = next((f"{item.check}: {item.message}" for item in result.violations), "failed")
        _add_outcome(case, "failure", story.broken_checks(result) or "failed", message, _details(result))
    elif result.verdict != "passed":
        # Never "skipped": CI servers count that as green.
        _add_outcome(case, "error", result.verdict, next(iter(story.reasons(result)), result.verdict), _details(result))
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
    return story.reasons(report) or ([f"The run's verdict is {report.verdict}."] if is_unexplained else [])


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


def add_to_job_summary(markdown: Callable[[], str]) -> None:
    """Only in a GitHub job. Other steps write there too, and a job must not fail for want of its summary."""
    if path := os.environ.get(JOB_SUMMARY):
        with suppress(OSError), open(path, "a", encoding="utf-8") as file:
            file.write(markdown())


def job_summary(report: Report) -> str:
    """The verdict, the stories of what did not pass, warnings, gate coverage and pass rates.

    Text from users and agents goes only into code spans and fences, so GitHub makes no links, mentions or HTML of it.
    """
    unpassed = [first for first, *_ in story.by_cause(report.results)]
    unpassed.sort(key=lambda result: VERDICTS.index(result.verdict))
    excused = [f"- {span(story.headline(result))}" for result in report.results if result.excused]
    notes = dict.fromkeys([*report.notes, *(note for result in report.results for note in result.notes)])
    assumed = "\n".join(map(story.one_line, report.assumptions))
    blocks = [
        f"## {ICONS[report.verdict]} simhuman: {report.verdict}",
        span(figures.totals(report)),
        *section("Assumed", [fence(assumed)] if assumed else []),
        *section("The run as a whole", [fence(reason) for reason in story.reasons(report)]),
        *section("What did not pass", [_story(result) for result in unpassed]),
        span(story.what_now(report)),
        *section("Warnings", [fence(text) for text in story.warning_texts(report.results)]),
        *section("Gate coverage", [_coverage(caption, gates) for caption, gates in figures.gate_groups(report)]),
        *section("Conditions", [_captioned(caption, rows) for caption, rows in figures.condition_groups(report)]),
        *section("Questions", [_captioned(caption, rows) for caption, rows in figures.question_groups(report)]),
        *section("Pass rates", _rates(report)),
        *section("Excused", excused),
        *section("Notes", [fence(note) for note in notes]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _story(result: Result) -> str:
    suite = f" in {span(result.suite)}" if result.suite else ""
    heading = f"#### {ICONS[result.verdict]} {result.verdict}: {span(story.headline(result))}{suite}"
    return f"{heading}\n\n{fence(story.explanation(result))}"


def _coverage(caption: str, gates: list[GateCoverage]) -> str:
    header, *rows = figures.gate_table(gates)
    cells = [[_cell(tool), *counts, gate.note or ""] for gate, (tool, *counts) in zip(gates, rows, strict=True)]
    return f"{span(caption)}\n\n{_table([*header, 'note'], cells)}"


def _captioned(caption: str, rows: figures.Table) -> str:
    return f"{span(caption)}\n\n{text_table(rows)}"


def _rates(report: Report) -> list[str]:
    rows = [
        [_cell(figures.scenario_title(rate)), _cell(rate.suite or ""), figures.rate_line(rate), f"{rate.required:.0%}"]
        for rate in sorted(report.rates, key=lambda rate: rate.rate)
    ]
    return [_table(["scenario", "suite", "pass rate", "required"], rows)] if rows else []


def section(title: str, blocks: Sequence[str]) -> Iterator[str]:
    """Whole blocks only, since a cut could leave a fence open."""
    if blocks:
        yield f"### {title}"
    size = 0
    for shown, block in enumerate(blocks):
        size += len(block.encode()) + 2
        if size > _SECTION_BYTES:
            yield _left_out(len(blocks) - shown)
            return
        yield block


def text_table(rows: figures.Table) -> str:
    return _table(rows[0], [list(map(_cell, row)) for row in rows[1:]])


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows[:_MOST_ROWS])]
    return "\n".join(lines) + (f"\n\n{_left_out(len(rows) - _MOST_ROWS)}" if len(rows) > _MOST_ROWS else "")


def _left_out(number: int) -> str:
    return f"_{number} more did not fit here. The HTML and JSON reports have them all._"


def _cell(text: str) -> str:
    return span(text).replace("|", "\\|")


def span(text: str) -> str:
    text = _fit_for_code(story.one_line(text), _LONGEST_SPAN)
    ticks = _backticks_around(text, at_least=1)
    return f"{ticks} {text} {ticks}" if text else ""


def fence(text: str) -> str:
    text = _fit_for_code(printable(text), _LONGEST_BLOCK)
    ticks = _backticks_around(text, at_least=3)
    return f"{ticks}text\n{text}\n{ticks}"


def _backticks_around(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _fit_for_code(text: str, length: int) -> str:
    """GitHub's parser does not honour very long delimiters, so no run of backticks may call for one."""
    return shortened(re.sub("`{20}(?=`)", r"\g<0> ", text), length)
