"""Under pytest, with or without xdist, the tests' parts join into the command line's report."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fork_server import run_module
from kit import IMPORT_PATH, cli
from test_pytest_plugin import HEADER, PAYS, write_suite

PATH = {"PYTHONPATH": os.pathsep.join([IMPORT_PATH["PYTHONPATH"], str(Path(__file__).parents[1] / "crowd")])}
# Each worker waits for the other's first conversation, so both are sure to hold some.
SHIRTS = """
import os, time
from pathlib import Path
from simhuman import *
from simhuman.runner import Runner
from test_crowds import BEA, shop

hold = Runner._for_a_crowd

def hold_and_log(*args):
    if (test := os.environ.get("PYTEST_CURRENT_TEST", "")).startswith("shirts"):
        with open("held.log", "a") as log:
            print(test, file=log)
        while len(set(Path("held.log").read_text().splitlines())) < 2:
            time.sleep(0.01)
        if {crashes} and "shard" in test:
            os.kill(os.getpid(), 9)
    return hold(*args)

Runner._for_a_crowd = hold_and_log
suite = Suite(shop({fault!r}), gated=["order"], scenarios=[Crowd(persona=BEA, users=8, traits=["corrects"])])
"""


def run_pytest(*args, **env):
    env |= {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | PATH
    # Each worker is a new interpreter, and other plugins would double the time that it takes to start.
    plugins = ["-p", "simhuman.pytest_plugin", "-p", "xdist.plugin", "--simhuman-json=pytest.json"]
    done = run_module("pytest", "--assert=plain", *plugins, *args, env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    return done.returncode, done.stdout + done.stderr


def read(name="pytest.json"):
    return json.loads(Path(name).read_text())


@pytest.mark.slow
def test_the_reports_are_the_command_line_s():
    write_suite(PAYS, gated='["refund", "purge"]', name="a")
    write_suite('Scenario("known", say="Go.", known_failure="x", repeat=2, expect=[expect.ran("refund")])', name="b")
    assert run_pytest("suites", "--simhuman-junit=pytest.xml", "--simhuman-html=pytest.html")[0] == 1
    cli("run", "suites", "--json", "cli.json", "--junit", "cli.xml")
    assert read() == read("cli.json") and read()["verdict"] == "inconclusive" and read()["rates"]
    ours, theirs = (
        [(item.tag, item.get("name"), item.get("message")) for item in ElementTree.parse(name).iter()]
        for name in ("pytest.xml", "cli.xml")
    )
    assert ours == theirs and "purge" in Path("pytest.html").read_text()
    assert "compared: 3" in cli("compare", "cli.json", "pytest.json").stdout


def test_an_untried_node_and_an_unused_recording_are_told_only_if_no_test_came_to_them():
    Path("routes.py").write_text(
        f"""{HEADER}
def pays(state):
    return refund.invoke(REFUND[1])

graph = StateGraph(MessagesState).add_node("pays", pays).add_node("chats", lambda state: says("Hello."))
graph.add_conditional_edges(START, lambda state: "chats", ["pays", "chats"])
suite = Suite(graph.compile(), gated=["refund"], scenarios=[Scenario("a", say="Hi."), Scenario("b", say="Hi.")])
"""
    )
    cli("run", "routes.py", "--record", "kept")
    Path("kept/routes/old-123456.json").write_text("{}")
    run_pytest("routes.py", "--simhuman-playback=kept")
    cli("run", "routes.py", "--playback", "kept", "--json", "cli.json")
    notes = " ".join(read()["notes"])
    assert read() == read("cli.json") and "old-123456" in notes and 'Node "pays"' in notes
    run_pytest("routes.py::a", "--simhuman-playback=kept")
    assert not any("old-123456" in note or "Node" in note for note in read()["notes"])


@pytest.mark.slow
def test_the_shards_of_a_crowd_join_into_the_report_of_one_process():
    Path("shirts.py").write_text(SHIRTS.format(fault="corrects", crashes=False))
    code, output = run_pytest("shirts.py", "-n", "2", "-v")
    assert (code, "FAILED shirts.py::crowd -" in output, "= 1 failed" in output) == (1, True, True), output
    assert (output.count("SHARD DONE shirts.py::crowd[shard"), "passed" in output.lower()) == (2, False), output
    cli("run", "shirts.py", "--json", "cli.json", env=PATH)
    assert read() == read("cli.json") and read()["results"][0]["cause"]["variations"] == ["correct a wrong value"]
    assert len(Path("held.log").read_text().splitlines()) == read()["results"][0]["conversations"]


@pytest.mark.slow
def test_the_users_of_a_crashed_shard_are_still_held_and_the_run_does_not_pass():
    Path("shirts.py").write_text(SHIRTS.format(fault=None, crashes=True))
    code, output = run_pytest("shirts.py", "-n", "2")
    assert (code, read()["verdict"], read()["results"][0]["crowd"]["users"]) == (1, "error", 8), output
    assert "shirts.py::crowd[shard 1] failed" in read()["reasons"][0]


SIMULATES = f"""{HEADER}
from simhuman._util.redaction import remember_secret

def test_one(simulate):
    remember_secret("Zq8known2only7here")
    simulate(stock(scripted(REFUND)), gated=["refund"], say="Zq8known2only7here", policy={{"refund": approve()}})

def test_two(simulate):
    simulate(stock(scripted(REFUND)), gated=["refund"], say="Go.", policy={{"refund": approve()}})
    assert False
"""


@pytest.mark.parametrize("workers", [(), pytest.param(("-n", "2"), marks=pytest.mark.slow)])
def test_simulated_conversations_are_reported_with_no_secret_and_a_failed_test_is_no_pass(workers):
    Path("test_own.py").write_text(SIMULATES)
    assert run_pytest(*workers)[0] == 1
    assert [(item["name"], item["verdict"]) for item in read()["results"]] == [
        ("test_one", "passed"),
        ("test_two", "passed"),
    ]
    assert (read()["verdict"], read()["gates"][0]["reached"]) == ("error", 2) and "test_two" in read()["reasons"][0]
    assert "Zq8known" not in Path("pytest.json").read_text()
    assert (run_pytest("-k", "one")[0], read()["verdict"]) == (0, "passed")


@pytest.mark.parametrize(
    ("other", "flags", "reason"),
    [
        ("def test_it(): assert False", ["-x"], "stopped with 2 of its 3 tests unfinished"),
        ("1 / 0", [], "could not collect test_other.py"),
        ("def test_it(): pass", ["-k", "test_it"], "No test ran a suite"),
    ],
)
def test_a_run_that_fell_short_is_no_pass(other, flags, reason):
    write_suite(PAYS)
    Path("test_other.py").write_text(other)
    run_pytest("test_other.py", "suites", *flags)
    assert read()["verdict"] == "error" and reason in read()["reasons"][0]


@pytest.mark.parametrize(
    ("flag", "says"),
    [
        ("--simhuman-html=pytest.json", "--simhuman-json pytest.json and --simhuman-html pytest.json are the same"),
        ("--junitxml=pytest.json", "are the same file"),
        ("--simhuman-junit=suites/billing.py", "--simhuman-junit suites/billing.py"),
    ],
)
def test_a_bad_path_stops_the_run_before_it_starts(flag, says):
    write_suite(PAYS)
    code, output = run_pytest("suites", flag)
    assert (code, says in output, "Traceback" in output) == (4, True, False), output


def test_a_lone_search_gets_all_cores_unless_jobs_are_given():
    write_suite("Fuzz()")
    Path("conftest.py").write_text(
        "import os, pytest\nfrom simhuman.runner import Runner\nos.sched_getaffinity = lambda pid: range(8)\n"
        "Runner.run = lambda runner: pytest.fail(f'{runner._options.jobs} processes')"
    )
    assert "8 processes" in run_pytest("suites", PYTEST_XDIST_WORKER_COUNT="4")[1]
    assert "3 processes" in run_pytest("suites", "--simhuman-jobs=3")[1]
    write_suite("Fuzz('a'), Fuzz('b')")
    assert "4 processes" in run_pytest("suites", PYTEST_XDIST_WORKER_COUNT="4")[1]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_search_may_fork_though_pytest_prints_to_a_file():
    Path("test_it.py").write_text("from simhuman.runtime.forks import can_fork\ndef test_it(): assert can_fork()")
    with open("printed.log", "w") as log:
        command = [sys.executable, "-m", "pytest", "--assert=plain", "-p", "simhuman.pytest_plugin"]
        env = os.environ | PATH | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        assert subprocess.run(command, stdout=log, stderr=log, env=env, check=False).returncode == 0
