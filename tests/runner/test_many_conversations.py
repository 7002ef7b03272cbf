import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from itertools import count, cycle
from pathlib import Path

import pytest
from kit import REFUND, ROOT, broken, by_hand, cli, inbox, one_node, refund, says, scripted, stock
from mock_openai import API_KEY, MockOpenAI

from simhuman import Policy, Scenario, Suite, approve, expect, reject
from simhuman.reports.rates import wilson_interval


def mixed_scenarios(number):
    return [
        Scenario(
            f"user {n}",
            say=f"user {n}",
            policy=Policy({"refund": approve() if n % 2 else reject()}),
            expect=[expect.ran("refund", times=n % 2), expect.ran("refund", {"account": f"user {n}"}, times=n % 2)],
        )
        for n in range(number)
    ]


def refunding(meet, run=refund.invoke):
    def node(state):
        args = {"account": state["messages"][0].text, "cents": 1}
        is_yes = inbox("refund", args)["type"] == "accept"
        meet()
        if is_yes:
            run(args)
        return says("Over.")

    return node


@pytest.mark.parametrize("is_async", [False, True])
def test_conversations_overlap_and_no_evidence_crosses(is_async):
    barrier = threading.Barrier(20, timeout=30)  # it opens only once all twenty are inside the node
    node = refunding(barrier.wait)

    async def async_node(state):
        return await asyncio.to_thread(node, state)

    report = Suite(one_node(async_node if is_async else node), gated=["refund"], scenarios=mixed_scenarios(20)).run(
        concurrency=20
    )
    assert report.verdict == "passed"
    assert [result.name for result in report.results] == [f"user {n}" for n in range(20)]


def test_calls_from_raw_threads_are_rerun_alone():
    def in_thread(args):
        thread = threading.Thread(target=refund.invoke, args=(args,))
        thread.start()
        thread.join()

    suite = Suite(
        one_node(refunding(lambda: threading.Event().wait(0.05), in_thread)),
        gated=["refund"],
        scenarios=mixed_scenarios(6),
    )
    assert suite.run(concurrency=6).verdict == "passed"


def flaky_suite(**scenario):
    moods = cycle(["Sure.", "Sure.", "Sure.", "No."])
    return Suite(
        one_node(lambda state: says(next(moods))),
        scenarios=[Scenario("agrees", say="Hi.", expect=expect.reply_contains("sure"), **scenario)],
    )


def test_repeats_give_a_pass_rate_an_interval_and_pass_k():
    report = flaky_suite().run(repeat=8)
    [rate] = report.rates
    assert (report.verdict, rate.passes, rate.runs, rate.interval) == ("failed", 6, 8, (0.4093, 0.9285))
    assert (rate.pass_k[1], rate.pass_k[2], rate.pass_k[7]) == (0.75, 15 / 28, 0)
    assert wilson_interval(10, 10) == (0.7225, 1)


@pytest.mark.parametrize(("required", "verdict"), [(0.75, "passed"), (0.8, "failed")])
def test_a_scenario_may_accept_a_lower_pass_rate(required, verdict):
    assert flaky_suite(pass_rate=required, repeat=4).run().verdict == verdict


def test_one_gate_violation_fails_whatever_the_pass_rate():
    builds = count()

    def build():
        return stock(scripted(REFUND), gates=["purge" if next(builds) == 3 else "refund"])

    report = Suite(build, gated=["refund"], scenarios=[Scenario("pays", say="Go.", pass_rate=0.5)]).run(repeat=10)
    assert (report.verdict, broken(report)) == ("failed", {"unapproved-run"})


def test_tokens_are_counted_by_role_and_a_budget_stops_the_run():
    with MockOpenAI({"text": "Hello there.", "reason": "Yes.", "passed": True}) as server:
        model = server.model()
        scenario = Scenario("chat", persona="terse", turns=1, expect=expect.judge("greets"))
        suite = Suite(by_hand(model), scenarios=[scenario], user_model=model, judge_model=model)
        assert suite.run().tokens == {"agent": 15, "persona": 15, "judge": 15}
        report = suite.run(repeat=50, token_budget=100)
    assert (report.verdict, len(report.results), len(server.requests)) == ("error", 2, 3 + 7)
    assert "105 tokens, over its --token-budget of 100" in report.reasons[0]


def test_a_crashing_scenario_leaves_the_others_results():
    def explode(request):
        raise SystemExit

    scenarios = [Scenario("first", say="Go.", policy=Policy(default=explode)), Scenario("second", say="Go.")]
    report = Suite(stock(scripted(REFUND)), gated=["refund"], scenarios=scenarios).run()
    assert [result.verdict for result in report.results] == ["error", "passed"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_leaves_reports_of_all_that_finished(number):
    Path("suite.py").write_text(
        "import signal, time\nfrom kit import *\nfrom simhuman import *\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job inherits it as ignored
        "agent = one_node(lambda state: time.sleep(int(state['messages'][0].text)) or says('Awake.'))\n"
        "suite = Suite(agent, scenarios=[Scenario('quick', say='0'), Scenario('slow', say='600')])"
    )
    command = [
        sys.executable,
        "-m",
        "simhuman",
        "run",
        "suite.py",
        "--json",
        "r.json",
        "--junit",
        "r.xml",
        "--html",
        "r.html",
    ]
    with subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        next(line for line in process.stdout if "quick" in line)
        process.send_signal(number)
        process.communicate(timeout=60)
    report = json.loads(Path("r.json").read_text())
    assert (process.returncode, report["verdict"], [result["name"] for result in report["results"]]) == (
        3,
        "error",
        ["quick"],
    )
    assert all("quick" in Path(name).read_text() for name in ("r.xml", "r.html"))


def test_no_key_reaches_any_report():
    Path("suite.py").write_text(
        "import os\nfrom kit import *\nfrom simhuman import *\n"
        "agent = one_node(lambda state: {}[os.environ['OPENAI_API_KEY']])\n"
        "suite = Suite(agent, scenarios=[Scenario('leaks', say=os.environ['OPENAI_API_KEY'])])"
    )
    env = {"OPENAI_API_KEY": API_KEY, "GITHUB_STEP_SUMMARY": "r.md"}
    done = cli("run", "suite.py", "--json", "r.json", "--junit", "r.xml", "--html", "r.html", env=env)
    for text in (done.stdout, *(Path(f"r.{kind}").read_text() for kind in ("json", "xml", "html", "md"))):
        assert "KeyError" in text and API_KEY not in text


def test_an_interrupted_run_keeps_its_patches_while_a_node_still_runs():
    started, go_on, called = threading.Event(), threading.Event(), threading.Event()

    def node(state):
        started.set()
        go_on.wait(30)
        refund.invoke(REFUND[1])
        called.set()

    async def interrupt_it():
        suite = Suite(one_node(node), gated=["refund"], scenarios=[Scenario("slow", say="Go.")])
        running = asyncio.create_task(suite.arun())
        await asyncio.to_thread(started.wait, 30)
        running.cancel()

    asyncio.run(interrupt_it())
    go_on.set()
    assert called.wait(30)
