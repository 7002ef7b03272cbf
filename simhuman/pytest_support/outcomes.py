"""Between pytest and a run: its options in, and its verdict out."""

import textwrap

import pytest

from simhuman.reports import figures, story
from simhuman.reports.safety import redacted, shown
from simhuman.results import Report
from simhuman.spec.options import Options


def options_of(config: pytest.Config) -> Options:
    names = ("model", "seed", "repeat", "record", "playback")
    return Options(**{name: config.getoption(f"simhuman_{name}") for name in names})


def fail_unless_passed(report: Report) -> None:
    """Inconclusive is never green."""
    __tracebackhide__ = True
    if report.verdict == "passed":
        return
    report = redacted(report)
    stories = [
        f"{result.verdict.upper()}  {story.headline(result)}\n\n{textwrap.indent(story.explanation(result), '  ')}"
        for result in story.worth_telling(report.results)
    ]
    rates = [figures.rate_line(rate) for rate in report.rates]
    pytest.fail(shown("\n\n".join([*stories, *rates, *report.reasons])), pytrace=False)
