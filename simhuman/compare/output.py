"""Compares two report files, and shows what changed: in a terminal, as HTML and as a job summary."""

import os
import re
from fractions import Fraction
from pathlib import Path
from shlex import quote

from pydantic import ValidationError

from simhuman._util.files import REPORT, check_writable, read_versioned, write_atomically
from simhuman.compare.comparison import Change, Comparison, compare
from simhuman.errors import UsageError, first_problem
from simhuman.reports import html
from simhuman.reports.ci import ICONS, JOB_SUMMARY, add_to_job_summary, fence, section, span, text_table
from simhuman.reports.figures import scenario_title
from simhuman.reports.story import one_line, redacted, shortened, shown
from simhuman.reports.terminal import Printer, aligned
from simhuman.results import Report

_LONGEST_LINE = 800
_MOST_MINOR_CHANGES = 8


def compare_files(old: Path, new: Path, page: Path | None, threshold: str | None = None) -> int:
    """`simhuman compare`. It returns the exit code."""
    share = None if threshold is None else _share(threshold)
    before, after = load_report(old), load_report(new)
    summary = os.environ.get(JOB_SUMMARY)
    if page is not None:
        check_writable(page, f"--html {page}", REPORT)
        for other in [old, new, *([Path(summary)] if summary else [])]:
            if os.path.realpath(page) == os.path.realpath(other):
                raise UsageError(f"--html {page} would overwrite {other}. Give the page its own file.")
    comparison = compare(before, after, share)
    if not comparison.matched:
        raise UsageError(
            f"{old} and {new} have no scenario in common: the first {_contents(before)}, and the second "
            f"{_contents(after)}. Compare two runs of the same suite."
        )
    _show(comparison)
    old_name, new_name = shown(str(old)), shown(str(new))
    add_to_job_summary(lambda: _as_markdown(comparison, old_name, new_name))
    if page is not None:
        values = {"comparison": comparison, "old": old_name, "new": new_name}
        write_atomically(page, html.page("compare.html", ["buttons.js"], **values), REPORT)
    return comparison.exit_code


def _share(text: str) -> Fraction:
    found = re.fullmatch(r"([0-9]{1,3}|[0-9]{0,3}\.[0-9]{1,20}) ?(%?)", text.strip())
    # A bare 1 may mean 1% or 100%, and the second would let every drop pass.
    if not found or (share := Fraction(found[1]) / (100 if found[2] else 1)) >= 1:
        raise UsageError(f"--threshold {text} is no share below 100%. For a drop of ten points, write 10% or 0.1.")
    return share


def _contents(report: Report) -> str:
    return f'starts with "{scenario_title(report.results[0])}"' if report.results else "has no results"


def load_report(path: Path) -> Report:
    """Secrets are hidden again, since the run that wrote it may not have known them."""
    data = read_versioned(path, REPORT, version=Report.model_fields["version"].default)
    if "script" in data:
        fix = f"Run `simhuman replay {quote(str(path))} --json FILE` to get one."
        raise UsageError(f"{path} is a saved case, not a report. {fix}")
    try:
        report = Report.model_validate(data)
    except ValidationError as error:
        raise _damaged(path, first_problem(error)) from error
    for number, result in enumerate(report.results):
        requests = {request.id for request in result.transcript.requests}
        if any(decision.request_id not in requests for decision in result.transcript.decisions):
            raise _damaged(path, f"At results.{number}.events: A decision has no request.")
    if "note_ids" not in data:  # an earlier simhuman said this only in words
        report.note_ids = {note: "stopped-early" for note in report.notes if note.startswith("-x stopped the run")}
    return redacted(report)


def _damaged(path: Path, problem: str) -> UsageError:
    return UsageError(
        f"{path} cannot be read as a report. {problem} Name a file that `simhuman run --json FILE` wrote."
    )


def _line(text: str) -> str:
    return one_line(shortened(text, _LONGEST_LINE))


def _details(change: Change) -> list[str]:
    difference = [f"  {side:<4}  {text}" for side, text in change.difference.rows] if change.difference else []
    rerun = [change.rerun] if change.rerun and change.kind in ("regression", "uncompared") else []
    return list(map(_line, [*change.reasons, *difference, *rerun]))


def _as_markdown(comparison: Comparison, old: str, new: str) -> str:
    blocks = [
        f"## {ICONS[comparison.verdict]} simhuman compare: {comparison.headline.lower()}",
        f"From {span(old)} to {span(new)}; {comparison.totals}",
    ]
    for _, heading, changes in comparison.sections:
        blocks += section(heading, list(map(_block, changes)))
    if rows := comparison.measure_table:
        blocks += section("Measures", [text_table(rows)])
    return "\n\n".join(blocks) + "\n"


def _block(change: Change) -> str:
    return f"#### {span(change.title)}\n\n" + fence("\n".join(_details(change)))


def _show(comparison: Comparison) -> None:
    """Every regression is shown, and the verdict comes last, where it stays on screen."""
    printer = Printer()
    for kind, heading, changes in comparison.sections:
        printer.print(heading, "bold")
        listed = changes if kind == "regression" else changes[:_MOST_MINOR_CHANGES]
        for change in listed:
            printer.print("\n    ".join([f"  {_line(change.title)}", *_details(change)]))
        if rest := len(changes) - len(listed):
            printer.print(f"  ... and {rest} more. --html FILE has them all.")
        printer.print()
    if rows := [list(map(_line, row)) for row in comparison.measure_table]:
        header, *others = aligned(rows)
        printer.print(header, "bold")
        printer.print("\n".join(others) + "\n")
    printer.print_verdict(comparison.verdict, comparison.headline.upper(), f"  {comparison.totals}")
