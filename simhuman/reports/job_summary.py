"""The report as GitHub-flavoured Markdown, for a job summary."""

from simhuman.reports import figures, story
from simhuman.reports.markdown import ICONS, cell, fence, section, span, table
from simhuman.results import VERDICTS, GateCoverage, Report, Result


def render(report: Report) -> str:
    """The verdict, the stories of what did not pass, warnings, gate coverage and pass rates."""
    unpassed = sorted(story.worth_telling(report.results), key=lambda result: VERDICTS.index(result.verdict))
    excused = [f"- {span(story.headline(result))}" for result in report.results if result.excused]
    notes = dict.fromkeys([*report.notes, *(note for result in report.results for note in result.notes)])
    blocks = [
        f"## {ICONS[report.verdict]} simhuman: {report.verdict}",
        span(figures.totals(report)),
        *section("Assumed", [fence("\n".join(map(story.one_line, report.assumptions)))] * bool(report.assumptions)),
        *section("The run as a whole", [fence(reason) for reason in report.reasons]),
        *section("What did not pass", [_story(result) for result in unpassed]),
        *section("Warnings", [fence(text) for text in story.warning_texts(report.results)]),
        *section("Gate coverage", [_coverage(caption, gates) for caption, gates in figures.gate_groups(report)]),
        *section("Conditions", [_captioned(caption, rows) for caption, rows in figures.condition_groups(report)]),
        *section("Questions", [_captioned(caption, rows) for caption, rows in figures.question_groups(report)]),
        *section("Pass rates", _rates(report)),
        *section("Excused", excused),
        *section("Notes", [fence(note) for note in notes]),
    ]
    return "\n\n".join(blocks) + "\n"


def _story(result: Result) -> str:
    suite = f" in {span(result.suite)}" if result.suite else ""
    heading = f"#### {ICONS[result.verdict]} {result.verdict}: {span(story.headline(result))}{suite}"
    return f"{heading}\n\n{fence(story.explanation(result))}"


def _coverage(caption: str, gates: list[GateCoverage]) -> str:
    header, *rows = figures.gate_table(gates)
    cells = [[cell(tool), *counts, gate.note or ""] for gate, (tool, *counts) in zip(gates, rows, strict=True)]
    return f"{span(caption)}\n\n{table([*header, 'note'], cells)}"


def _captioned(caption: str, rows: list[list[str]]) -> str:
    return f"{span(caption)}\n\n{table(rows[0], [list(map(cell, row)) for row in rows[1:]])}"


def _rates(report: Report) -> list[str]:
    rows = [
        [cell(figures.scenario_title(rate)), cell(rate.suite or ""), figures.rate_line(rate), f"{rate.required:.0%}"]
        for rate in sorted(report.rates, key=lambda rate: rate.rate)
    ]
    return [table(["scenario", "suite", "pass rate", "required"], rows)] if rows else []
