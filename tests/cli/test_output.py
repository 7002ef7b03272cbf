from kit import ROOT, cli
from typer.testing import CliRunner

from simhuman.cli.commands import app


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
