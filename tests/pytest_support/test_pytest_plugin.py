import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import execnet
import pytest
from fork_server import run_module
from kit import IMPORT_PATH, REFUND, one_node, says, scripted, stock

from simhuman import Suite, approve

HEADER = "from kit import *\nfrom simhuman import *\n"
PAYS = 'Scenario("pays", say="Go.", persona=["terse", "pushy"], policy=Policy({"refund": approve()}))'


def write_suite(scenarios, agent="stock(scripted(REFUND))", gated='["refund"]', name="billing"):
    Path("suites").mkdir(exist_ok=True)
    Path(f"suites/{name}.py").write_text(
        f"{HEADER}suite = Suite({agent}, gated={gated}, scenarios=[{scenarios}], ignore=NO_CONDITIONS)"
    )


def run_pytest(*args, fresh=False):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | IMPORT_PATH
    # Rewriting asserts recompiles every package that has a plugin, which takes seconds.
    done = run_module("pytest", "-v", "--assert=plain", *args, env=env, fresh=fresh)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
def test_one_test_for_each_scenario_and_persona_and_k_selects():
    write_suite(PAYS + ", Fuzz(examples=1)")
    code, output = run_pytest("suites", "--assert=rewrite")
    assert (code, "3 passed" in output, "suites/billing.py::pays[Terse] PASSED" in output) == (0, True, True)
    assert "1 passed, 2 deselected" in run_pytest("suites/billing.py", "-k", "Pushy")[1]


def test_a_failure_tells_its_story_and_x_and_lf_work():
    write_suite(PAYS, "stock(scripted(REFUND), gates=['purge'])", name="a")
    write_suite(PAYS, name="b")
    code, output = run_pytest("suites", "-x")
    assert (code, "1 failed" in output, "nobody approved this" in output, "Traceback" in output) == (
        1,
        True,
        True,
        False,
    )
    assert re.search(r"^=+ 1 failed", run_pytest("suites", "--lf")[1], re.MULTILINE)


@pytest.mark.parametrize("workers", [(), ("-n", "2")])
@pytest.mark.slow
def test_a_gate_that_no_scenario_reached_is_never_green(workers):
    write_suite(PAYS, gated='["refund", "purge"]')
    code, output = run_pytest("suites", "--junitxml=junit.xml", *workers)
    assert (code, "1 failed, 2 passed" in output) == (1, True)
    assert (
        'reached the gate of "purge"'
        in ElementTree.parse("junit.xml").find(".//testcase[@name='gate coverage']/failure").text
    )


def test_an_unreached_gate_is_told_with_its_id_and_can_be_ignored():
    write_suite(PAYS, gated='["refund", "purge"]')
    output = run_pytest("suites")[1]
    assert "gate-unreached-by-scenarios: No scenario" in output
    assert "simhuman explain gate-unreached-by-scenarios" in output
    suite = Path("suites/billing.py")
    suite.write_text(suite.read_text().replace("NO_CONDITIONS", '["gate-unreached-by-scenarios"]'))
    assert run_pytest("suites")[0] == 0


def test_simulate_tells_an_unreached_gate_with_its_id_and_can_ignore_it(simulate):
    with pytest.raises(pytest.fail.Exception, match="gate-unreached-by-scenarios: No scenario"):
        simulate(stock(scripted()), gated=["refund"], say="Hi.")
    simulate(stock(scripted()), gated=["refund"], say="Hi.", ignore=["gate-unreached-by-scenarios"])


def test_coverage_is_not_judged_on_a_filtered_run():
    write_suite(PAYS, gated='["refund", "purge"]')
    assert run_pytest("suites", "-k", "Terse")[0] == 0


def test_an_inconclusive_scenario_fails_and_a_known_failure_is_a_strict_xfail():
    write_suite('Scenario("shy", say="Go.", policy=Policy({"refund": reject()}))', "stock(scripted())", name="a")
    write_suite(
        'Scenario("known", say="Go.", known_failure="unapproved-run"),Scenario("vague", say="Go.", known_failure=True)',
        "stock(scripted(REFUND), gates=['purge'])",
        name="b",
    )
    write_suite('Scenario("fixed", say="Go.", known_failure="no gate yet")', name="c")
    output = run_pytest("suites")[1]
    assert all(line in output for line in ("shy FAILED", "known XFAIL", "fixed FAILED", "INCONCLUSIVE"))
    assert "vague FAILED" in output and 'write known_failure="unapproved-run".' in output


def test_inherited_tests_beside_a_suite_still_run():
    write_suite(PAYS, name="test_billing")
    Path("suites/base.py").write_text("class Checks:\n    def test_it(self):\n        assert False")
    with open("suites/test_billing.py", "a") as file:
        file.write("\nfrom base import Checks\nclass TestBilling(Checks): ...")
    assert "1 failed, 2 passed" in run_pytest("suites")[1]


def test_a_suite_that_does_not_import_is_a_collection_error():
    write_suite("1 / 0")
    code, output = run_pytest("suites")
    assert (code, "suites/billing.py, line 3" in output) == (2, True)


def test_a_suite_in_utf_16_is_a_collection_error():
    Path("billing.py").write_text(f"{HEADER}suite = Suite('a.py:b')", "utf-16")
    code, output = run_pytest()
    assert (code, "billing.py is not UTF-8 text" in output) == (2, True)


def test_another_project_gets_no_heavy_import_and_no_extra_test():
    Path("other.py").write_text("suite = 1\nraise SystemExit")
    Path("test_plain.py").write_text(
        "import sys\nsuite = None\ndef test_light():\n"
        "    assert not {'langgraph', 'langchain_core', 'rich', 'typer', 'jsonschema'} & set(sys.modules)"
    )
    assert "1 passed" in run_pytest("-p", "no:langsmith_plugin", fresh=True)[1]


@pytest.mark.slow
def test_two_remote_workers_over_loopback_sockets():
    write_suite(PAYS, gated='["refund", "purge"]')
    script, servers, workers = Path(execnet.__file__).parent / "script" / "socketserver.py", [], []
    try:
        for _ in range(2):
            with socket.create_server(("127.0.0.1", 0)) as reserved:
                address = f"127.0.0.1:{reserved.getsockname()[1]}"
            command = [sys.executable, "-u", "-P", script, address]
            servers.append(subprocess.Popen(command, env=os.environ | IMPORT_PATH, stdout=subprocess.PIPE, text=True))
            next(line for line in servers[-1].stdout if "Accept loop" in line)
            workers += ["--tx", f"socket={address}//chdir={Path.cwd()}"]
        time.sleep(0.1)
        code, output = run_pytest("-o", "testpaths=suites", "--dist", "load", *workers)
    finally:
        for server in servers:
            server.kill()
            server.communicate()
    assert (code, "1 failed, 2 passed" in output, "[gw0]" in output, "[gw1]" in output) == (1, True, True, True), output


def test_the_fixture_gives_the_transcript(simulate):
    transcript = simulate(stock(scripted(REFUND)), gated=["refund"], say="Go.", policy={"refund": approve()})
    assert [run.args for run in transcript.runs] == [REFUND[1]]


def test_the_fixture_fails_its_test_on_a_violation(simulate):
    with pytest.raises(pytest.fail.Exception, match="unapproved-run"):
        simulate(Suite(stock(scripted(REFUND), gates=["purge"]), gated=["refund"]), say="Go.")


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_fixture_in_an_async_test(simulate, anyio_backend):
    import asyncio

    loop = asyncio.get_running_loop()

    async def node(state):
        return says(str(asyncio.get_running_loop() is loop))

    assert (await simulate.arun(one_node(node), say="Go.")).replies[0].text == "True"


def test_the_fixture_does_not_pass_a_model_that_is_too_shy(simulate):
    with pytest.raises(pytest.fail.Exception, match="INCONCLUSIVE"):
        simulate(stock(scripted("Are you sure?")), gated=["refund"], say="Go.")


WARNS = """
from simhuman.results import Violation
from simhuman.runner import Runner

report = Runner.report


def with_a_warning(runner):
    made = report(runner)
    made.results[0].warnings = [Violation(check="lost-result", message=f"Strict is {runner._options.strict}.")]
    return made


Runner.report = with_a_warning
"""


@pytest.mark.parametrize("flags", [(), ("--simhuman-strict",)])
def test_a_warning_is_a_pytest_warning_and_strict_reaches_the_run(flags):
    write_suite(PAYS.replace("pushy", "cooperative"))
    Path("conftest.py").write_text(WARNS)
    code, output = run_pytest("suites", *flags)
    assert f"SimhumanWarning: lost-result: Strict is {bool(flags)}." in output
    assert code == bool(flags)  # its scripted model makes an amount up, which is a warning too


def test_a_huge_error_is_shortened():
    write_suite(PAYS, "one_node(lambda state: interrupt({'sku': 'word ' * 200_000}))")
    code, output = run_pytest("suites", "-x")
    assert (code, len(output) < 20_000) == (1, True)
