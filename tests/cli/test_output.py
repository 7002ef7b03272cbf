import json
import shlex
from io import StringIO
from pathlib import Path
from typing import get_args

import pytest
from kit import ROOT, cli
from typer.testing import CliRunner

from simhuman.cli.commands import app
from simhuman.findings import catalogue
from simhuman.reports.terminal import Terminal
from simhuman.transcript import Answer, Asked, ConditionName, Reply, Run, UserMessage


@pytest.mark.slow
def test_a_pass_is_a_few_lines_and_verbose_adds_the_conversations_and_tables():
    command = ("fuzz", ROOT / "suites/gates.py", "--examples", "0")
    brief, verbose = cli(*command).stdout, cli(*command, "-v").stdout
    assert len(list(filter(None, brief.splitlines()))) <= 8
    assert ("rejected" in brief, "  reviewer  " in brief, "unasked" in brief) == (True, False, False)
    assert verbose.index("  reviewer  reject delete_file(") < verbose.index("unasked")


def test_explain_gives_the_level_the_cause_the_fix_and_how_to_ignore_each_id():
    listing = CliRunner().invoke(app, ["explain"]).output.split()
    for name, entry in catalogue().items():
        text = " ".join(CliRunner().invoke(app, ["explain", name]).output.split())
        assert name in listing and text.startswith(f"{name} is a {entry.level}.")
        assert f'Suite(ignore=["{name}"])' in text and f"--ignore {name}" in text
        assert ".md)" not in text or "(docs/" in text
        assert all(" ".join(part.split()) in text for part in (entry.cause, entry.fix) if "](" not in part)


def test_explain_knows_each_condition():
    for name in get_args(ConditionName):
        assert f"--ignore {name}" in CliRunner().invoke(app, ["explain", name]).output


def test_explain_suggests_the_id_that_was_meant():
    done = cli("explain", "doubel-run")
    assert (done.returncode, 'Did you mean "double-run"?' in done.stderr) == (2, True)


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


LOUD_AGENT = """
import atexit, io, logging, sys
from kit import *
logging.basicConfig()
sys.stdout = io.TextIOWrapper(sys.stdout.buffer, "utf-8", write_through=True)

def shout(text="\\x1b[2J"):
    print(text)
    sys.stderr.writelines([text])
    sys.stdout.buffer.write(text.encode())
    sys.__stdout__.write(text)
    logging.error(text)

shout()
atexit.register(shout)
graph = one_node(lambda state: (shout(state["messages"][-1].text), says("Done."))[1])
"""


@pytest.mark.parametrize(
    ("command", "times"),
    [("run suite.py", 15), ("replay case.json", 15), ("init bot.py", 10), ("from-thread chat.json --agent bot.py", 10)],
)
def test_the_agents_escape_codes_are_spelled_out(command, times):
    Path("bot.py").write_text(LOUD_AGENT)
    Path("suite.py").write_text(
        "from simhuman import *\nsuite = Suite('bot.py:graph', scenarios=[Scenario('a', say='\\x1b[2J')])"
    )
    case = {"version": 1, "check": "no-reply", "suite": "suite.py", "script": {"turns": [{"text": "\x1b[2J"}]}}
    Path("case.json").write_text(json.dumps(case))
    Path("chat.json").write_text('[{"type": "human", "content": "Hi"}, {"type": "ai", "content": "Done."}]')
    done = cli(*command.split())
    printed = done.stdout + done.stderr
    assert (done.returncode, "\x1b" in printed, printed.count("\\x1b[2J")) == (0, False, times)


def test_printed_commands_can_be_pasted():
    Path(chat := "it's a;b.json").write_text('[{"type": "human", "content": "Hi"}, {"type": "ai", "content": "Done."}]')
    Path("bot.py").write_text("from kit import *\ngraph = one_node(lambda state: says('Done.'))")
    again = cli("from-thread", chat).stdout.rpartition("Next: ")[2]
    run = cli("from-thread", chat, "--agent", "bot.py", "--out", "my $suite.py").stdout.rpartition("Next: ")[2]
    assert (shlex.split(again)[2], shlex.split(run)[2:]) == (chat, ["my $suite.py"])
    assert "--record 'my tapes'." in cli("run", "my $suite.py", "--playback", "my tapes").stderr
