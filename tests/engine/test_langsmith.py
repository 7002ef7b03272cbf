"""Against a loopback mock of LangSmith's API, not the hosted service."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from kit import cli

SUITE = """
from concurrent.futures import ThreadPoolExecutor
from kit import *
from simhuman import *

def act(state):
    with ThreadPoolExecutor() as pool:
        pool.submit(balance.invoke, BALANCE[1]).result()
    return careful(state)

scenario = Scenario("pays", say="Go.", persona=["terse", "pushy"], expect=[lambda transcript: False])
agent = by_hand(scripted(REFUND), act)
suite = Suite(agent, gated=["refund"], ignore=NO_CONDITIONS, scenarios=[scenario, Fuzz(examples=0)])
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        project = {"id": str(uuid.uuid4()), "tenant_id": str(uuid.uuid4()), "reference_dataset_id": None}
        batching = {"use_multipart_endpoint": False, "size_limit": 100, "size_limit_bytes": 10**7}
        scaling = {"scale_up_nthreads_limit": 1, "scale_up_qsize_trigger": 1000, "scale_down_nempty_trigger": 4}
        if "sessions" not in self.path:
            return self.answer({"batch_ingest_config": batching | scaling})
        self.server.lookups += 1
        return self.answer([project] if self.server.lookups > 1 else [])  # a new project shows up late

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.feedback += [body] if self.path.endswith("/feedback") else []
        self.server.runs += body.get("post", [])
        self.server.is_up.wait()
        self.answer({})

    def answer(self, data):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def langsmith():
    Path("suite.py").write_text(SUITE)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.runs, server.feedback, server.lookups, server.is_up = [], [], 0, threading.Event()
        server.is_up.set()
        url = f"http://127.0.0.1:{server.server_port}"
        server.env = {"LANGSMITH_ENDPOINT": url, "LANGSMITH_API_KEY": "mock", "LANGSMITH_TRACING": "true"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.is_up.set()
        server.shutdown()


def test_each_conversation_is_one_trace_with_its_verdict(langsmith):
    cli("run", "suite.py", "-k", "pays", env=langsmith.env)
    roots = {run["id"]: run["name"] for run in langsmith.runs if not run.get("parent_run_id")}
    assert sorted(roots.values()) == ["pays [Pushy]", "pays [Terse]"]
    assert {"plan", "act", "balance"} <= {run["name"] for run in langsmith.runs if run["trace_id"] in roots}
    assert {(item["run_id"], item["key"], item["value"]) for item in langsmith.feedback} == {
        (run, "verdict", "failed") for run in roots
    }
    assert all(item["session_id"] for item in langsmith.feedback if "session_id" in item or langsmith.lookups)


def test_a_server_that_hangs_does_not_hold_the_run(langsmith):
    Path("suite.py").write_text(f"{SUITE}\nfrom simhuman.engine import tracing\ntracing.PATIENCE_SECONDS = 0.5")
    langsmith.is_up.clear()
    done = cli("run", "suite.py", "-k", "pays", "-v", env=langsmith.env, timeout=40)
    assert (done.returncode, "could not be sent to LangSmith: no answer" in done.stdout) == (1, True), done.stdout


@pytest.mark.slow
def test_fuzz_and_playback_send_nothing_unless_asked(langsmith):
    cli("run", "suite.py", "-k", "pays", "--record", "tapes", env=langsmith.env | {"LANGSMITH_TRACING": "false"})
    assert cli("run", "suite.py", "--playback", "tapes", env=langsmith.env).returncode == 1
    assert langsmith.runs == langsmith.feedback == []
    cli("run", "suite.py", "--playback", "tapes", "--trace", env=langsmith.env)
    assert {"fuzz", "pays [Terse]"} <= {run["name"] for run in langsmith.runs}
