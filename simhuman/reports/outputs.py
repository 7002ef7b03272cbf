"""Writes a run's report to the files that were asked for."""

import os
from collections.abc import Callable, Mapping
from itertools import combinations
from pathlib import Path

from simhuman._util.files import REPORT, check_writable, write_atomically, write_json
from simhuman.errors import UsageError
from simhuman.reports import ci, html
from simhuman.results import Report

_RENDERERS: dict[str, Callable[[Report], str]] = {
    "json": lambda report: report.model_dump_json(indent=2) + "\n",
    "junit": ci.junit_xml,
    "html": html.render,
}


class Outputs:
    """Where the report files go. The paths are checked before the run, so that no result is lost to a typo."""

    def __init__(self, *paths: str | Path | None, prefix: str = "--", taken: Mapping[str, Path] | None = None) -> None:
        """The `paths` are for JSON, JUnit and HTML. `taken` has the files of another program, by their flags."""
        self._prefix = prefix
        given = {prefix + name: Path(path) for name, path in zip(_RENDERERS, paths, strict=True) if path is not None}
        for flag, path in given.items():
            check_writable(path, f"{flag} {path}", REPORT)
        # Absolute, since the agent may change the working directory.
        self._paths = {flag: path.absolute() for flag, path in given.items()}
        given |= taken or {}
        if summary := os.environ.get(ci.JOB_SUMMARY):
            given[ci.JOB_SUMMARY] = Path(summary)
        for (flag, path), (other_flag, other) in combinations(given.items(), 2):
            if clash := _clash(path, other):
                raise UsageError(f"{flag} {path} and {other_flag} {other} {clash}. Give each report its own file.")

    def write(self, report: Report) -> list[str]:
        """Write every file that can be written, and return what went wrong with the others."""
        failures = []
        for flag, path in self._paths.items():
            name = flag.removeprefix(self._prefix)
            write = write_json if name == "json" else write_atomically
            try:
                write(path, _RENDERERS[name](report), REPORT)
            except UsageError as error:
                failures.append(f"{flag} {error}")
        ci.add_to_job_summary(lambda: ci.job_summary(report))
        return failures


def _clash(path: Path, other: Path) -> str | None:
    first, second = Path(os.path.realpath(path)), Path(os.path.realpath(other))
    if first == second or (os.path.exists(path) and os.path.exists(other) and path.samefile(other)):
        return "are the same file"
    return "need one path as a file and as a folder" if first in second.parents or second in first.parents else None
