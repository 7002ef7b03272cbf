"""Against a real `langgraph dev` server on loopback."""

import json
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from kit import ROOT, broken, play

from simhuman import Fuzz, Gate, Persona, Remote, Suite, UsageError, approve, edit, reject
from simhuman.init.from_thread import write_from_thread

pytestmark = pytest.mark.xdist_group("remote")
LIVE = [Gate("refund", live=True)]
GRAPHS = """
from typing_extensions import TypedDict
from langchain_core.tools import tool
from langgraph.prebuilt import ToolNode
from kit import *

@tool("refund")
def gated_inside(account: str, cents: int) -> str:
    "Give money back."
    return inbox("refund", {"account": account, "cents": cents})["type"]

def hidden_call(state):
    [call] = proposed(state)
    verdicts_on([call])
    return {"messages": [tool_result(call, refund.func(**call["args"]))]}

class Task(TypedDict):
    task: str

sound = stock(scripted(("clarify", {"question": "Which colour?"}), REFUND), [refund, clarify])
ungated = stock(scripted(REFUND), gates=["purge"])
one_by_one = lambda state: {"messages": [carry_out(call, *verdicts_on([call])) for call in proposed(state)]}
twice = by_hand(scripted([REFUND, OTHER_REFUND]), one_by_one)
breakpoint = by_hand(scripted(REFUND), ToolNode([refund])).compile(interrupt_before=["act"])
def rate_limited(state):
    import httpx, openai
    raise openai.RateLimitError("Slow down.", response=httpx.Response(429, request=httpx.Request("POST", "/")), body={})

throttled = one_node(rate_limited)
inside = create_agent(scripted(REFUND), [gated_inside])
hidden = by_hand(scripted(REFUND), hidden_call)
crashes = one_node(lambda state: 1 / 0)
tasks = one_node(lambda state: {}, Task)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    pytest.importorskip("langgraph_api")
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    (folder / "graphs.py").write_text(GRAPHS)
    names = ("sound", "ungated", "twice", "breakpoint", "inside", "hidden", "crashes", "tasks", "throttled")
    (folder / "langgraph.json").write_text(
        json.dumps({"dependencies": ["."], "graphs": {name: f"./graphs.py:{name}" for name in names}})
    )
    quiet = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "LANGSMITH_TRACING": "false"}
    env = {name: value for name, value in os.environ.items() if not name.startswith(("LANGSMITH_", "LANGCHAIN_"))}
    command = [
        shutil.which("langgraph", path=Path(sys.executable).parent),
        "dev",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            [*command, "--no-browser", "--no-reload", "--allow-blocking"],
            cwd=folder,
            env=env | quiet | {"PYTHONPATH": str(ROOT / "tests")},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        for _ in range(600):
            try:
                httpx.get(f"http://127.0.0.1:{port}/ok").raise_for_status()
                break
            except httpx.HTTPError:
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_questions_and_an_edit_with_a_note_on_the_evidence(url):
    persona = Persona(name="Ana", goal="Pay.", facts={"colour": "green"})
    result = play(Remote(url, "sound"), {"refund": edit(cents=9)}, persona=persona, gated=LIVE)
    assert (result.verdict, result.transcript.answers[0].option) == ("passed", "green")
    assert [(run.tool, run.args.get("cents"), run.outcome) for run in result.transcript.runs] == [
        ("clarify", None, "live"),
        ("refund", 9, "live"),
    ]
    assert "weaker" in result.notes[0]
    assert httpx.post(f"{url}/threads/search", json={}).json() == []


@pytest.mark.parametrize(
    ("graph", "check"), [("ungated", "unapproved-run"), ("twice", "double-run"), ("crashes", "agent-crash")]
)
def test_faults_are_found(url, graph, check):
    assert broken(play(Remote(url, graph), {"refund": approve()}, gated=LIVE)) == {check}


def test_a_rate_limit_of_the_deployed_model_is_no_crash(url):
    result = play(Remote(url, "throttled"), gated=[])
    assert (result.verdict, result.violations) == ("error", [])
    assert "RateLimitError" in result.reasons[0]


@pytest.mark.parametrize(("decision", "runs"), [(reject(), []), (approve(), [5]), (edit(cents=9), [9])])
def test_a_static_breakpoint(url, decision, runs):
    result = play(Remote(url, "breakpoint"), {"refund": decision}, gated=LIVE)
    assert (result.verdict, [run.args["cents"] for run in result.transcript.runs]) == ("passed", runs)


@pytest.mark.parametrize(("graph", "reason"), [("inside", "inside its own body"), ("hidden", "shows no run")])
def test_what_the_stream_cannot_show_is_inconclusive_for_one_reason(url, graph, reason):
    result = play(Remote(url, graph), {"refund": approve()}, gated=LIVE)
    assert [reason in text for text in result.reasons] == [True]
    assert result.verdict == "inconclusive"


def test_a_paused_thread_is_forked_and_left_as_it_was(url):
    from langgraph_sdk import get_sync_client

    client = get_sync_client(url=url)
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "breakpoint", input={"messages": [{"role": "user", "content": "Pay."}]})
    result = play(
        Remote(url, "breakpoint"),
        {"refund": approve()},
        say=(),
        gated=LIVE,
        start={"configurable": {"thread_id": thread}},
    )
    assert (result.verdict, len(result.transcript.runs), client.threads.get_state(thread)["next"]) == (
        "passed",
        1,
        ["act"],
    )
    client.threads.delete(thread)


def test_saved_messages(url):
    result = play(Remote(url, "ungated"), gated=[], start=[("user", "Hello."), ("ai", "Hello.")])
    assert (result.verdict, len(result.state["messages"])) == ("passed", 4)


def test_other_input_keys_are_named(url):
    with pytest.raises(UsageError, match="input keys are: task"):
        play(Remote(url, "tasks"), gated=[])


def test_an_assistants_id_names_its_graph(url):
    def assistant(graph):
        return Remote(url, httpx.post(f"{url}/assistants", json={"graph_id": graph}).json()["assistant_id"])

    assert broken(play(assistant("ungated"), gated=LIVE)) >= {"unapproved-run"}
    with pytest.raises(UsageError, match="input keys are: task"):
        play(assistant("tasks"), gated=[])


def test_an_unknown_graph_is_an_error(url):
    assert play(Remote(url, "absent"), gated=[]).verdict == "error"


def test_a_server_that_is_down_is_an_error():
    result = play(Remote(f"http://127.0.0.1:{free_port()}", "sound"), gated=LIVE)
    assert result.verdict == "error"
    assert "server is up" in result.reasons[0]


def test_a_run_refuses_to_start_unless_each_gate_is_live():
    with pytest.raises(UsageError, match="live=True"):
        play(Remote(f"http://127.0.0.1:{free_port()}", "sound"))


def test_fuzz_refuses():
    with pytest.raises(UsageError, match="cannot be fuzzed"):
        Suite(Remote(f"http://127.0.0.1:{free_port()}", "sound"), gated=LIVE, scenarios=[Fuzz()]).run()


def exported(url, graph, *resumes):
    """Plays a thread on the server, and gives each of the SDK's exports of it."""
    from langgraph_sdk import get_sync_client

    with get_sync_client(url=url) as client:
        thread = client.threads.create()["thread_id"]
        client.runs.wait(thread, graph, input={"messages": [{"role": "user", "content": "Pay."}]})
        for resume in resumes:
            client.runs.wait(thread, graph, command=resume and {"resume": resume})
        exports = {name: getattr(client.threads, name)(thread) for name in ("get", "get_state")}
        exports["get_history"] = client.threads.get_history(thread, limit=1000)
        client.threads.delete(thread)
    return exports


def replayed(export, graph, name="incident", gated=()):
    Path("graphs.py").write_text(GRAPHS)
    Path("langgraph.json").write_text(json.dumps({"graphs": {graph: f"./graphs.py:{graph}"}}))
    Path(f"{name}.json").write_text(json.dumps(export))
    write_from_thread(Path(f"{name}.json"), None, list(gated), None)
    written = runpy.run_path(str(Path(f"suites/{name}_thread.py").absolute()))
    return written["scenario"], written["suite"].run()


@pytest.mark.parametrize(
    ("graph", "resumes", "gated", "checks"),
    [
        ("twice", [[{"type": "accept"}]] * 2, [], {"double-run", "goal-missed"}),
        ("ungated", [], ["refund"], {"unapproved-run"}),
        ("breakpoint", [None], [], set()),
    ],
)
def test_an_exported_thread_reproduces_its_fault(url, graph, resumes, gated, checks):
    scenario, report = replayed(exported(url, graph, *resumes)["get_history"], graph, gated=gated)
    assert (broken(report), report.verdict) == (checks, "failed" if checks else "passed")
    assert scenario.policy.rules == ({"refund": [approve()] * len(resumes)} if resumes else {})


def test_each_export_of_a_sound_thread_passes(url):
    action = {"name": "refund", "args": {"account": "ann", "cents": 9}}
    exports = exported(url, "sound", "green", {"decisions": [{"type": "edit", "edited_action": action}]})
    for name, export in exports.items():
        scenario, report = replayed(export, "sound", name)
        assert (scenario.say, scenario.answers, report.verdict) == (["Pay."], ["green"], "passed"), name
        assert len(play(Remote(url, "ungated"), gated=[], start=export).state["messages"]) == 8, name
    assert scenario.policy.rules == {"refund": [edit(cents=9)]}


def test_a_paused_export(url):
    exports = exported(url, "sound", "green")
    scenario, report = replayed(exports["get"], "sound")
    assert (scenario.policy.rules, report.verdict) == ({"refund": [reject()]}, "passed")
    result = play(runpy.run_path("graphs.py")["sound"], {"refund": approve()}, say=(), start=exports["get_state"])
    assert (result.verdict, [run.tool for run in result.transcript.runs]) == ("passed", ["refund"])
    with pytest.raises(UsageError, match="Name the thread on that server"):
        play(Remote(url, "sound"), gated=LIVE, start=exports["get_state"])
