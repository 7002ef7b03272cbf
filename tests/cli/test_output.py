from io import StringIO

from kit import ROOT, cli
from typer.testing import CliRunner

from simhuman.cli.commands import app
from simhuman.reports.terminal import Terminal
from simhuman.transcript import Answer, Asked, Reply, Run, UserMessage


def test_a_pass_is_a_few_lines_and_verbose_adds_the_conversations_and_tables():
    command = ("fuzz", ROOT / "suites/gates.py", "--examples", "0")
    brief, verbose = cli(*command).stdout, cli(*command, "-v").stdout
    assert len(list(filter(None, brief.splitlines()))) <= 8
    assert ("rejected" in brief, "  reviewer  " in brief, "unasked" in brief) == (True, False, False)
    assert verbose.index("  reviewer  reject delete_file(") < verbose.index("unasked")


def test_an_inconclusive_run_points_to_a_page_that_exists():
    *_, pointer, _, _ = cli("run", ROOT / "docs/examples/cautious.py", cwd=ROOT).stdout.splitlines()
    assert (ROOT / pointer.rpartition(" in ")[2]).read_text().startswith("# It says inconclusive")


def test_help_groups_the_flags_with_the_common_ones_first():
    text = CliRunner().invoke(app, ["fuzz", "--help"]).output
    marks = [
        "Arguments:",
        "Common flags:",
        "  --gated",
        "How to talk to the agent:",
        "  --input",
        "Reports:",
        "  --json",
    ]
    assert sorted(marks, key=text.index) == marks
    assert text.partition("Other flags:")[2].count("  -") == 1


def test_verbose_tells_each_step_of_a_question_once():
    screen = StringIO()
    terminal, asks = Terminal(screen, verbose=True), Run(tool="ask", args={}, outcome="live")
    in_a_tool = [asks, Asked(text="Who?", pause=1, in_tool=True), Answer(text="Ann", source="fact"), asks]
    in_a_reply = [Reply(text="When?"), Asked(text="When?"), Answer(text="Now", source="fact"), UserMessage(text="Now")]
    for event in [*in_a_tool, asks, *in_a_reply]:
        terminal.event("talk", event)
    actors = [line.split()[0] for line in screen.getvalue().splitlines() if line.startswith(" ")]
    assert actors == ["ran", "asks", "answer", "ran", "reply", "answer"]
