"""Compares two report files for a command, and writes what it found."""

import os
from contextlib import suppress
from pathlib import Path

from simhuman._util.files import REPORT, check_writable, write_atomically
from simhuman.compare.comparison import compare
from simhuman.compare.loading import load_report
from simhuman.compare.render import html, job_summary, terminal
from simhuman.errors import UsageError
from simhuman.reports.figures import scenario_title
from simhuman.reports.safety import shown
from simhuman.results import Report


def compare_files(old: Path, new: Path, page: Path | None) -> int:
    """Returns the exit code."""
    before, after = load_report(old), load_report(new)
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if page is not None:
        check_writable(page, f"--html {page}", REPORT)
        for other in [old, new, *([Path(summary)] if summary else [])]:
            if os.path.realpath(page) == os.path.realpath(other):
                raise UsageError(f"--html {page} would overwrite {other}. Give the page its own file.")
    comparison = compare(before, after)
    if not comparison.matched:
        raise UsageError(
            f"{old} and {new} have no scenario in common: the first {_contents(before)}, and the second "
            f"{_contents(after)}. Compare two runs of the same suite."
        )
    terminal.show(comparison)
    names = shown(str(old)), shown(str(new))
    if summary:
        # Other steps write here too, and a job must not fail for want of its summary.
        with suppress(OSError), open(summary, "a", encoding="utf-8") as file:
            file.write(job_summary.render(comparison, *names))
    if page is not None:
        write_atomically(page, html.render(comparison, *names), REPORT)
    return comparison.exit_code


def _contents(report: Report) -> str:
    return f'starts with "{scenario_title(report.results[0])}"' if report.results else "has no results"
