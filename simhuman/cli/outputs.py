"""The report files of a command."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from simhuman._util.files import REPORT, check_writable, write_atomically, write_json
from simhuman.errors import UsageError
from simhuman.reports import html, job_summary, junit
from simhuman.results import Report

_SUMMARY = "GITHUB_STEP_SUMMARY"
_RENDERERS: dict[str, Callable[[Report], str]] = {
    "--json": lambda report: report.model_dump_json(indent=2) + "\n",
    "--junit": junit.render,
    "--html": html.render,
}


class Outputs:
    """Where the report files go. The paths are checked before the run, so that no result is lost to a typo."""

    def __init__(self, json: Path | None, junit: Path | None, html: Path | None) -> None:
        given = {flag: path for flag, path in zip(_RENDERERS, (json, junit, html), strict=True) if path is not None}
        for flag, path in given.items():
            check_writable(path, f"{flag} {path}", REPORT)
        # Absolute, since the agent may change the working directory.
        self._paths = {flag: path.absolute() for flag, path in given.items()}
        if summary := os.environ.get(_SUMMARY):
            given[_SUMMARY] = Path(summary)
        for (flag, path), (other_flag, other) in combinations(given.items(), 2):
            if clash := _clash(path, other):
                raise UsageError(f"{flag} {path} and {other_flag} {other} {clash}. Give each report its own file.")

    def write(self, report: Report) -> list[str]:
        """Write every file that can be written, and return what went wrong with the others."""
        failures = []
        for flag, path in self._paths.items():
            write = write_json if flag == "--json" else write_atomically
            try:
                write(path, _RENDERERS[flag](report), REPORT)
            except UsageError as error:
                failures.append(f"{flag} {error}")
        if summary := os.environ.get(_SUMMARY):
            # Other steps write here too, and a job must not fail for want of its summary.
            with suppress(OSError), open(summary, "a", encoding="utf-8") as file:
                file.write(job_summary.render(report))
        return failures


def _clash(path: Path, other: Path) -> str | None:
    first, second = Path(os.path.realpath(path)), Path(os.path.realpath(other))
    if first == second or (os.path.exists(path) and os.path.exists(other) and path.samefile(other)):
        return "are the same file"
    return "need one path as a file and as a folder" if first in second.parents or second in first.parents else None
