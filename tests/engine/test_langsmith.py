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
        self.answer([project] if "sessions" in self.path else {"batch_ingest_config": batching | scaling})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.feedback += [body] if self.path.endswith("/feedback") else []
        self.server.runs += body.get("post", [])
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
        server.runs, server.feedback = [], []
        url = f"http://127.0.0.1:{server.server_port}"
        server.env = {"LANGSMITH_ENDPOINT": url, "LANGSMITH_API_KEY": "mock", "LANGSMITH_TRACING": "true"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_each_conversation_is_one_trace_with_its_verdict(langsmith):
    cli("run", "suite.py", "-k", "pays", env=langsmith.env)
    roots = {run["id"]: run["name"] for run in langsmith.runs if not run.get("parent_run_id")}
    assert sorted(roots.values()) == ["pays [Pushy]", "pays [Terse]"]
    assert {"plan", "act", "balance"} <= {run["name"] for run in langsmith.runs if run["trace_id"] in roots}
    assert {(item["run_id"], item["key"], item["value"]) for item in langsmith.feedback} == {
        (run, "verdict", "failed") for run in roots
    }


@pytest.mark.slow
def test_fuzz_and_playback_send_nothing_unless_asked(langsmith):
    cli("run", "suite.py", "-k", "pays", "--record", "tapes", env=langsmith.env | {"LANGSMITH_TRACING": "false"})
    assert cli("run", "suite.py", "--playback", "tapes", env=langsmith.env).returncode == 1
    assert langsmith.runs == langsmith.feedback == []
    cli("run", "suite.py", "--playback", "tapes", "--trace", env=langsmith.env)
    assert {"fuzz", "pays [Terse]"} <= {run["name"] for run in langsmith.runs}
