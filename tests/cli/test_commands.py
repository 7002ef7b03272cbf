import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from kit import ROOT, cli, needs_respond

HEADER = "from kit import *\nfrom simhuman import *\n"


def suite_file(agent, scenarios='Scenario("pays", say="Go.")', options='gated=["refund"]', name="suite.py"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(f"{HEADER}suite = Suite({agent}, {options}, scenarios=[{scenarios}])\n")
    return name


@needs_respond
@pytest.mark.slow
def test_the_shipped_example_passes_and_shows_every_kind_of_move():
    done = cli("run", ROOT / "suites" / "clarify.py", "-k", "the", "--json", "out/report.json", fresh=True)
    report = json.loads(Path("out/report.json").read_text())
    events = [event for result in report["results"] if result["kind"] == "scenario" for event in result["events"]]
    assert (done.returncode, report["version"], report["verdict"]) == (0, 1, "passed")
    assert {event["kind"] for event in events if event["type"] == "decision"} == {
        "approve",
        "edit",
        "reject",
        "respond",
    }
    assert {event["option"] is None for event in events if event["type"] == "answer"} == {True, False}
    assert "reached 2 times, approved 1 and ran 1, rejected 1 and ran 0" in done.stdout
    assert "offline persona" in done.stdout


@pytest.mark.slow
def test_the_other_shipped_suites_pass():
    done = cli("run", ROOT / "suites" / "gates.py", ROOT / "suites" / "stress.py")
    assert done.returncode == 0
    assert "approved parallel calls" not in done.stdout
    assert "Ask-F1" in done.stdout and "answers that reached the tool" in done.stdout


@pytest.mark.slow
def test_the_cautious_agent_is_inconclusive_and_fuzz_finds_out_why():
    cautious = ROOT / "docs" / "examples" / "cautious.py"
    assert cli("run", cautious).returncode == 3
    assert "unapproved-run" in cli("fuzz", cautious, "--examples", "0").stdout


@pytest.mark.slow
def test_a_found_case_replays_from_anywhere():
    Path("bot.py").write_text(HEADER + "graph = stock(provider, gates=['purge'])")
    assert (
        cli("fuzz", "bot.py:graph", "--gated", "refund", "--examples", "0", "--seed", "7").stdout.count("seed 7") == 1
    )
    [case] = Path(".simhuman/cases").absolute().iterdir()
    Path("elsewhere").mkdir()
    done = cli("replay", case, cwd="elsewhere", fresh=True)
    assert (done.returncode, "unapproved-run" in done.stdout) == (1, True)
    assert cli("replay", case, "--suite", suite_file("stock(provider)")).returncode == 0


def test_a_folder_is_searched_without_importing_other_files():
    suite_file("stock(scripted(REFUND))", name="checks/a/pays.py")
    suite_file("stock(scripted(REFUND), gates=['purge'])", name="checks/b/pays.py")
    Path("checks/helper.py").write_text("import simhuman\ndef build():\n    suite = 1\nraise SystemExit(9)")
    assert cli("run", "checks", "--json", "report.json").returncode == 1
    assert [result["verdict"] for result in json.loads(Path("report.json").read_text())["results"]] == [
        "passed",
        "failed",
    ]


@pytest.mark.parametrize(
    ("files", "args", "words"),
    [
        ({"suite.py": ""}, ["run", "suit.py"], ["suit.py: no such file", 'Did you mean "suite.py"']),
        (
            {"suite.py": "import simhuman\nsuite = 1 / 0"},
            ["run", "suite.py"],
            ["suite.py, line 2", "ZeroDivisionError"],
        ),
        ({"suite.py": "import simhuman\nsuite = ("}, ["run", "."], ["suite.py, line 2", "SyntaxError"]),
        ({"suite.py": "x = 1"}, ["run", "suite.py"], ["no module-level `suite`"]),
        ({}, ["run", "."], ["holds no suite"]),
        (
            {"p.yaml": "name: A\ngaol: B", "suite.py": HEADER + "suite = Scenario('a', persona='p.yaml')"},
            ["run", "suite.py"],
            ["p.yaml", "line 2", 'Did you mean "goal"'],
        ),
        (None, ["run", "suite.py", "-k", "zzz"], ['No scenario matches -k "zzz"']),
        (None, ["run", "suite.py", "--model", "m"], ["OPENAI_API_KEY is not set"]),
        (None, ["run", "suite.py", "--json", "."], ["cannot be written"]),
        ({}, ["fuzz", "kit:one_node"], ['one_node() needs "']),
        ({}, ["fuzz", "kit:stok", "--gated", "refund"], ['Did you mean "stock"']),
        ({}, ["replay", "case.json"], ["case.json cannot be read"]),
    ],
)
def test_bad_usage_gets_a_short_message_and_exit_2(files, args, words):
    suite_file("stock(scripted())") if files is None else [Path(name).write_text(text) for name, text in files.items()]
    done = cli(*args)
    assert done.returncode == 2
    assert all(word in done.stderr for word in words), done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ("one_node(lambda state: interrupt({'sku': 1}))", ["Unknown pause", "'sku': 1", "def my_dialect"]),
        ("stock(ChatOpenAI(model='m'))", ["needs OPENAI_API_KEY", "simhuman fuzz"]),
    ],
)
def test_a_conversation_that_cannot_go_on_is_an_error_with_its_fix(agent, words):
    done = cli("run", suite_file(agent))
    assert done.returncode == 3
    assert all(word in done.stdout for word in words), done.stdout
    assert "Traceback" not in done.stdout + done.stderr


def test_the_process_ends_although_a_node_hangs():
    agent = "one_node(lambda state: __import__('time').sleep(600))"
    done = cli("run", suite_file(agent, options="limits=Limits(silence=0.3)"), timeout=60)
    assert (done.returncode, "runaway" in done.stdout) == (1, True)


# typer itself imports pydantic, to convert an argument.
@pytest.mark.parametrize(("args", "also"), [(["--help"], "pydantic"), (["explain", "double-run"], "simhuman.results")])
def test_help_and_explain_import_nothing_heavy(args, also):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "simhuman", *args], capture_output=True, text=True, check=True
    )
    assert "fuzz" in done.stdout
    assert not any(name in done.stderr for name in ("langgraph", "langchain", "hypothesis", also))


def test_a_program_that_uses_the_api_ends_although_parallel_nodes_hang():
    code = (
        f"{HEADER}import time\nhang = lambda state: time.sleep(600)\n"
        "agent = one_node(hang).add_node('other', hang).add_edge(START, 'other')\n"
        "print(Suite(agent, limits=Limits(silence=0.3), scenarios=[Scenario('a', say='Go.')]).run().verdict)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT / "tests", capture_output=True, text=True, timeout=60, check=True
    )
    assert done.stdout == "failed\n"


def test_the_version_is_printed():
    done = cli("--version")
    assert (done.returncode, done.stdout) == (0, f"simhuman {version('simhuman')}\n")
