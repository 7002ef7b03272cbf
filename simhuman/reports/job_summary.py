"""The report as GitHub-flavoured Markdown, for a job summary.

Text from users and agents goes only into code spans and fences, where GitHub makes no links, mentions or HTML of it.
"""

import re
from collections.abc import Iterator, Sequence

from simhuman.reports import figures, story
from simhuman.reports.safety import printable
from simhuman.results import VERDICTS, GateCoverage, Report, Result

_ICONS = {"passed": "✅", "failed": "❌", "error": "💥", "inconclusive": "⚠️"}
# GitHub drops a summary of over 1 MiB. Every section has this limit, so that a long one cannot crowd out the next.
_SECTION_BYTES = 120_000
_LONGEST_BLOCK = 8_000
_LONGEST_SPAN = 300
_MOST_ROWS = 200


def render(report: Report) -> str:
    """The verdict, the stories of what did not pass, warnings, gate coverage and pass rates."""
    unpassed = sorted(story.worth_telling(report.results), key=lambda result: VERDICTS.index(result.verdict))
    excused = [f"- {_span(story.headline(result))}" for result in report.results if result.excused]
    notes = dict.fromkeys([*report.notes, *(note for result in report.results for note in result.notes)])
    blocks = [
        f"## {_ICONS[report.verdict]} simhuman: {report.verdict}",
        _span(figures.totals(report)),
        *_section("Assumed", [_fence("\n".join(map(story.one_line, report.assumptions)))] * bool(report.assumptions)),
        *_section("The run as a whole", [_fence(reason) for reason in report.reasons]),
        *_section("What did not pass", [_story(result) for result in unpassed]),
        *_section("Warnings", [_fence(text) for text in story.warning_texts(report.results)]),
        *_section("Gate coverage", [_coverage(caption, gates) for caption, gates in figures.gate_groups(report)]),
        *_section("Conditions", [_captioned(caption, rows) for caption, rows in figures.condition_groups(report)]),
        *_section("Questions", [_captioned(caption, rows) for caption, rows in figures.question_groups(report)]),
        *_section("Pass rates", _rates(report)),
        *_section("Excused", excused),
        *_section("Notes", [_fence(note) for note in notes]),
    ]
    return "\n\n".join(blocks) + "\n"


def _section(title: str, blocks: Sequence[str]) -> Iterator[str]:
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


def _story(result: Result) -> str:
    suite = f" in {_span(result.suite)}" if result.suite else ""
    heading = f"#### {_ICONS[result.verdict]} {result.verdict}: {_span(story.headline(result))}{suite}"
    return f"{heading}\n\n{_fence(story.explanation(result))}"


def _coverage(caption: str, gates: list[GateCoverage]) -> str:
    header, *rows = figures.gate_table(gates)
    cells = [[_cell(tool), *counts, gate.note or ""] for gate, (tool, *counts) in zip(gates, rows, strict=True)]
    return f"{_span(caption)}\n\n{_table([*header, 'note'], cells)}"


def _captioned(caption: str, rows: list[list[str]]) -> str:
    return f"{_span(caption)}\n\n{_table(rows[0], [list(map(_cell, row)) for row in rows[1:]])}"


def _rates(report: Report) -> list[str]:
    rows = [
        [_cell(figures.scenario_title(rate)), _cell(rate.suite or ""), figures.rate_line(rate), f"{rate.required:.0%}"]
        for rate in sorted(report.rates, key=lambda rate: rate.rate)
    ]
    return [_table(["scenario", "suite", "pass rate", "required"], rows)] if rows else []


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows[:_MOST_ROWS])]
    return "\n".join(lines) + (f"\n\n{_left_out(len(rows) - _MOST_ROWS)}" if len(rows) > _MOST_ROWS else "")


def _left_out(number: int) -> str:
    return f"_{number} more did not fit here. The HTML and JSON reports have them all._"


def _cell(text: str) -> str:
    return _span(text).replace("|", "\\|")


def _span(text: str) -> str:
    text = _shortened(story.one_line(text), _LONGEST_SPAN)
    ticks = _backticks_around(text, at_least=1)
    return f"{ticks} {text} {ticks}" if text else ""


def _fence(text: str) -> str:
    text = _shortened(printable(text), _LONGEST_BLOCK)
    ticks = _backticks_around(text, at_least=3)
    return f"{ticks}text\n{text}\n{ticks}"


def _backticks_around(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _shortened(text: str, length: int) -> str:
    """Both ends stay, as a story ends with its cause and the command that reruns it."""
    # GitHub's parser does not honour very long delimiters, so no run of backticks may call for one.
    text = re.sub("`{20}(?=`)", r"\g<0> ", text)
    return text if len(text) <= length else f"{text[: length // 2]} ... {text[-length // 2 :]}"
