"""Against a real `langgraph dev` server on loopback."""

import json
import os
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


@pytest.mark.parametrize("graph", ["inside", "hidden"])
def test_what_the_stream_cannot_show_is_inconclusive(url, graph):
    assert play(Remote(url, graph), {"refund": approve()}, gated=LIVE).verdict == "inconclusive"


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
