import time
from io import StringIO

from sample_reports import NASTY, RAW_CONTROLS, Hostile, report

from simhuman.reports.terminal import Terminal


def test_hostile_progress_is_one_plain_line_for_each_result():
    results, screen = Hostile().report.results, StringIO()
    terminal = Terminal(file=screen)
    for result in results:
        terminal.progress(result)
    assert not RAW_CONTROLS.search(screen.getvalue())
    _suite, *lines = screen.getvalue().splitlines()
    assert ["[red]x[/red][/oops]" in line for line in lines] == [True] * len(results)


def test_a_hostile_report_cannot_drive_the_terminal():
    screen = StringIO()
    Terminal(file=screen).report(Hostile().report.model_copy(update={"tokens": {}}))
    assert "(violation)[red]x[/red][/oops]\\x1b[2J" in screen.getvalue()
    assert [line for line in screen.getvalue().split("\n") if RAW_CONTROLS.search(line)] == []


def test_no_line_can_pass_for_a_workflow_command():
    screen = StringIO()
    Terminal(file=screen).report(report(reasons=["Oh.\n  ::error::forged", "##[error]forged"]))
    assert screen.getvalue().count("forged") == 2
    assert "::error" not in screen.getvalue() and "##[" not in screen.getvalue()


def test_a_hostile_token_role_cannot_drive_the_terminal():
    screen = StringIO()
    Terminal(file=screen).report(report(tokens={NASTY: 1}))
    assert not RAW_CONTROLS.search(screen.getvalue())


def test_a_slow_run_tells_its_progress_where_there_is_no_terminal(monkeypatch, capsys):
    monkeypatch.setattr("simhuman.reports.terminal._QUIET_SECONDS", 0)
    with Terminal().busy(lambda: "loading the agent"):
        time.sleep(0.9)
    assert capsys.readouterr().err.startswith("simhuman: loading the agent (")
