"""Every report gives a doubt's id beside its sentence."""

from io import StringIO

import pytest
from sample_reports import report, result

from simhuman.reports import ci, html
from simhuman.reports.terminal import Terminal
from simhuman.results import Doubt, Report


def on_screen(report):
    Terminal(screen := StringIO()).report(report)
    return screen.getvalue()


RENDERERS = [on_screen, html.render, ci.junit_xml, ci.job_summary, ci.failure_text]
SHY = result(
    "shy", "inconclusive", reasons=["It was shy.", "An error."], doubts=[Doubt(id="too-shy", message="It was shy.")]
)
DOUBTFUL = report(SHY, reasons=["It was late."], doubts=[Doubt(id="too-late", message="It was late.")])


@pytest.mark.parametrize("render", RENDERERS)
def test_a_doubt_has_its_id_and_an_error_has_none(render):
    text = render(DOUBTFUL)
    assert "too-shy: It was shy." in text and "too-late: It was late." in text
    assert "An error." in text and ": An error." not in text
    assert render is ci.junit_xml or "simhuman explain too-shy" in text


@pytest.mark.parametrize("render", RENDERERS)
def test_a_report_from_before_doubts_had_ids_still_renders(render):
    stored = DOUBTFUL.model_dump_json(exclude={"doubts": True, "results": {0: {"doubts"}}})
    text = render(Report.model_validate_json(stored))
    assert "It was shy." in text and "It was late." in text and "simhuman explain" not in text


@pytest.mark.parametrize("render", RENDERERS)
def test_an_id_from_a_file_cannot_drive_the_terminal(render):
    doubt = Doubt(id="\x1b[2J", message="It was late.")
    assert "\x1b" not in render(report(verdict="inconclusive", reasons=[doubt.message], doubts=[doubt]))
