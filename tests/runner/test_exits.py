"""An agent that tries to end the process, or that runs on as it ends. Each test has a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from fork_server import run_module
from kit import IMPORT_PATH, cli

AGENT = """
import asyncio, atexit, multiprocessing, os, signal, sys, threading
from contextlib import suppress
from os import _exit as leave
from kit import *

def in_thread(work, *args):
    (thread := threading.Thread(target=work, args=args)).start()
    thread.join()

def node(work):
    return one_node(lambda state: (work(), says("Done."))[1])

def swallow():
    with suppress(BaseException):
        os._exit(0)

async def in_task(state):
    async def task():
        sys.exit(0)
    await asyncio.create_task(task())

async def in_callback(state):
    asyncio.get_running_loop().call_soon(sys.exit, 0)
    await asyncio.sleep(0)
    return says("Done.")

def with_tool(work):
    @tool
    def look() -> str:
        "Look."
        return str(work())
    return stock(scripted(("look", {})), tools=[look, refund], gates=["refund"])

def fork(end):
    if not (child := os.fork()):
        end(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7

def in_process():
    (child := multiprocessing.get_context("fork").Process(target=int)).start()
    child.join()
    assert child.exitcode == 0
"""
CRASHES = {
    "node": "node(lambda: os._exit(0))",
    "failing": "node(lambda: os._exit(5))",
    "imported": "node(lambda: leave(0))",
    "swallowed": "node(swallow)",
    "sys": "node(sys.exit)",
    "thread": "node(lambda: in_thread(os._exit, 0))",
    "task": "one_node(in_task)",
    "callback": "one_node(in_callback)",
    "tool": "with_tool(lambda: os._exit(0)), safe=['look']",
    "factory": "lambda: os._exit(0)",
}
HANDLERS = "atexit.register(os._exit, 0)\natexit.register(lambda: leave(0))\n"


def write(name, agent, top="", scenario=""):
    Path("bot.py").write_text(AGENT)
    suite = f"suite = Suite({agent}, scenarios=[Scenario('a', say='Go.', {scenario})])"
    Path(f"{name}.py").write_text(f"from bot import *\n{top}\nfrom simhuman import *\n{suite}\n")


def run(module, *args):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return run_module(module, *args, env=env | IMPORT_PATH)


@pytest.fixture
def crashing_suites():
    for number, agent in enumerate(CRASHES.values()):
        write(f"suite_{number}", agent, HANDLERS)


def test_each_exit_is_a_crash_on_the_command_line(crashing_suites):
    done = cli("run", ".", "--json", "report.json")
    results = json.loads(Path("report.json").read_text())["results"]
    assert (done.returncode, done.stderr) == (1, "")
    assert [[item["check"] for item in result["violations"]] for result in results] == [["agent-crash"]] * len(CRASHES)
    assert "os._exit(0) would have ended the process at suite_0.py:" in done.stdout


def test_each_exit_is_a_crash_under_pytest(crashing_suites):
    done = run("pytest", "--assert=plain")
    assert (done.returncode, f"{len(CRASHES)} failed" in done.stdout) == (1, True)


@pytest.mark.parametrize("call", ["suite.run()", "asyncio.run(suite.arun())"])
def test_each_exit_is_a_crash_in_a_script(crashing_suites, call):
    imports = "".join(f"import suite_{number}; suites.append(suite_{number}.suite)\n" for number in range(len(CRASHES)))
    ending = f"sys.exit(sum({call}.verdict == 'failed' for suite in suites))"
    Path("script.py").write_text(f"import asyncio, sys\nsuites = []\n{imports}{ending}")
    assert run("script").returncode == len(CRASHES)


def test_an_exit_is_a_finding_of_a_search():
    write("suite", CRASHES["node"])
    done = cli("fuzz", "suite.py", "-x")
    assert (done.returncode, "agent-crash" in done.stdout) == (1, True)


@pytest.mark.parametrize("command", ["simhuman run", "simhuman fuzz", "simhuman init", "pytest --assert=plain"])
def test_an_exit_on_import_is_bad_usage(command):
    write("suite", "node(int)", "leave(0)")
    done = run(*command.split(), "suite.py")
    assert (done.returncode, "suite.py, line 2" in done.stdout + done.stderr) == (2, True)


def test_an_exit_on_import_by_a_test_file_is_not_green():
    Path("test_bot.py").write_text("import os\nos._exit(0)\ndef test_bot(simulate): ...")
    done = run("pytest", "--assert=plain")
    assert (done.returncode, "os._exit(0)" in done.stdout + done.stderr) == (3, True)


def test_a_signal_handler_that_exits_only_stops_the_run():
    agent = "with_tool(lambda: (os.kill(os.getpid(), signal.SIGUSR1), threading.Event().wait())), safe=['look']"
    write("suite", agent, "signal.signal(signal.SIGUSR1, lambda *_: sys.exit(0))")
    assert cli("run", "suite.py", "--json", "report.json").returncode == 3
    assert "The run was stopped" in Path("report.json").read_text()


def test_a_forked_child_can_exit():
    write("suite", "with_tool(lambda: fork(os._exit)), safe=['look']")
    write("other", "lambda: (fork(sys.exit), in_process(), in_thread(sys.exit, 0), node(int))[-1]")
    assert cli("run", "suite.py", "other.py").returncode == 0


def test_a_child_that_ran_a_suite_can_exit():
    write("suite", "node(int)")
    child = "(child := multiprocessing.get_context('fork').Process(target=suite.run)).start()"
    Path("script.py").write_text(f"from suite import *\n{child}\nchild.join()\nprint(child.exitcode)")
    done = run("script")
    assert (done.stdout, done.stderr) == ("0\n", "")


def test_the_testers_own_script_and_the_test_runner_can_exit():
    write("script", "node(int)")
    Path("script.py").write_text(Path("script.py").read_text() + "suite.run()\nos._exit(0)\nsys.exit(4)")
    assert run("script").returncode == 0
    timer = "timer = threading.Thread(target=lambda: (go.wait(), in_thread(os._exit, 9)))"
    write(
        "hung", "node(lambda: (go.set(), threading.Event().wait()))", f"go = threading.Event()\n{timer}\ntimer.start()"
    )
    assert cli("run", "hung.py").returncode == 9


@pytest.mark.slow
def test_the_agent_has_stopped_before_python_shuts_down_after_a_closed_pipe():
    is_running = "any(thread.name == 'simhuman-worker' for thread in threading.enumerate())"
    write("suite", "node(int)", f"atexit.register(lambda: print({is_running}, file=sys.stderr))")
    command = [sys.executable, "-m", "simhuman", "run", "suite.py", "--repeat", "50", "--json", "report.json"]
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, env=os.environ | IMPORT_PATH, check=False)
    assert (done.returncode, done.stderr) == (3, b"False\n")
    assert "The run was stopped" in Path("report.json").read_text()
