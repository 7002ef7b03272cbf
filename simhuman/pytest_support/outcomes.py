"""Between pytest and a run: its options in, and its verdict and warnings out."""

import textwrap
import warnings

import pytest

from simhuman.reports import figures, story
from simhuman.reports.safety import inert, printable, redacted, shortened
from simhuman.results import Report
from simhuman.spec.options import Options


class SimhumanWarning(UserWarning):
    """A finding that may be intended. Its text starts with its id."""


def options_of(config: pytest.Config) -> Options:
    names = ("model", "seed", "repeat", "record", "playback", "record_missing", "strict")
    return Options(**{name: config.getoption(f"simhuman_{name}") for name in names})


def conclude(report: Report, test: pytest.Item) -> None:
    """Give the warnings, and fail the test unless the run passed. Inconclusive is never green."""
    __tracebackhide__ = True
    if report.verdict == "passed" and not any(result.warnings for result in report.results):
        return
    report = redacted(report)
    try:
        for warning, _ in story.distinct_warnings(report.results):
            line = (test.location[1] or 0) + 1
            warnings.warn_explicit(inert(story.explained(warning)), SimhumanWarning, str(test.path), line)
    finally:  # under -W error, a warning must not stand in for a failure
        if report.verdict != "passed":
            pytest.fail(_failure(report), pytrace=False)


def _failure(report: Report) -> str:
    stories = [
        f"{result.verdict.upper()}  {story.headline(result)}\n\n{textwrap.indent(story.explanation(result), '  ')}"
        for result in story.worth_telling(report.results)
    ]
    advice = [story.what_now()] if report.verdict == "inconclusive" else []
    rates = [figures.rate_line(rate) for rate in report.rates]
    return inert(printable("\n\n".join([*stories, *rates, *map(shortened, report.reasons), *advice])))
