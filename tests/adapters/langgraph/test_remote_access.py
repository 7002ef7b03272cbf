"""`Remote` against a mock on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from kit import play

from simhuman import Gate, Remote
from simhuman.adapters.langgraph.remote import is_langsmith

KEY = "lsv2-key-from-the-environment"
EVENTS = {"Content-Type": "text/event-stream"}
STARTED = 'event: events\ndata: {"event": "on_chain_start", "run_id": "1"}\n\n'
REPLIED = 'event: values\ndata: {"messages": [{"type": "ai", "content": "Hello."}]}\n\n'
ENDED = 'event: events\ndata: {"event": "on_chain_end", "run_id": "1"}\n\n'


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.keys.add(self.headers.get("x-api-key"))
        usual = (
            200,
            {"Content-Type": "application/json"},
            json.dumps({"thread_id": "1"} if "threads" in self.path else []),
        )
        status, headers, body = self.server.answer if self.server.path in self.path else usual
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    do_DELETE = do_POST

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    pytest.importorskip("langgraph_sdk")
    monkeypatch.setenv("LANGSMITH_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.url, mock.keys = f"http://127.0.0.1:{mock.server_port}", set()
        mock.path, mock.answer = "/stream", (200, EVENTS, STARTED + REPLIED + ENDED)
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.shutdown()


def talk(server, **options):
    return play(Remote(server.url, "agent", **options), gated=[])


def streamed(*events):
    middle = "".join(f"event: events\ndata: {json.dumps({'run_id': '2'} | event)}\n\n" for event in events)
    return 200, EVENTS, STARTED + middle + REPLIED + ENDED


def test_a_validation_error_does_not_excuse_an_unapproved_run(server):
    server.answer = streamed(
        {"event": "on_tool_start", "name": "refund", "data": {"input": {"cents": 5}}},
        {"event": "on_tool_error", "data": {"error": "1 validation error for BankReceipt"}},
    )
    result = play(Remote(server.url, "agent"), gated=[Gate("refund", live=True)])
    assert (result.verdict, [doubt.id for doubt in result.doubts]) == ("inconclusive", ["deployed-call-invalid"])


def test_a_models_reply_that_was_streamed_is_seen(server):
    chunk = {"type": "AIMessageChunk", "content": "", "tool_calls": [{"name": "look", "args": {}, "id": "c1"}]}
    server.answer = streamed({"event": "on_chat_model_end", "data": {"output": chunk}})
    assert [event.calls[0].tool for event in talk(server).events if event.type == "model"] == ["look"]


def test_a_start_that_leaves_nothing_to_do_does_not_pass(server):
    result = play(Remote(server.url, "agent"), gated=[], say=(), start=[("user", "Hello."), ("ai", "Hello.")])
    assert (result.verdict, [doubt.id for doubt in result.doubts]) == ("inconclusive", ["no-turn-played"])


def test_the_environments_key_is_not_sent(server):
    assert (talk(server).verdict, server.keys) == ("passed", {None})


def test_it_is_sent_to_the_host_of_the_endpoint(server, monkeypatch):
    monkeypatch.setenv("LANGSMITH_ENDPOINT", f"{server.url}/api")
    assert (talk(server).verdict, server.keys) == ("passed", {KEY})


@pytest.mark.parametrize("key", [KEY, "a-key-of-its-own"])
def test_a_given_key_is_sent(server, key):
    assert (talk(server, api_key=key).verdict, server.keys) == ("passed", {key})


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://shop.us.langgraph.app", True),
        ("https://API.smith.langchain.com/x", True),
        ("https://smith.example.test:8443", True),
        ("http://smith.example.test", False),
        ("http://shop.us.langgraph.app", False),
        ("https://notlanggraph.app", False),
        ("https://shop.langgraph.app.example.test", False),
        ("https://shop.langgraph.app@example.test", False),
        ("https://example.test/shop.langgraph.app", False),
        ("https://example.test#.langgraph.app", False),
        ("https://blacksmith.langchain.com", False),
        ("", False),
    ],
)
def test_which_names_are_langsmiths(url, expected, monkeypatch):
    monkeypatch.setenv("LANGSMITH_ENDPOINT", "https://smith.example.test/api")
    assert is_langsmith(url) is expected


@pytest.mark.parametrize("path", ["/threads", "/stream"])
@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ((401, {}, ""), "Pass Remote(api_key="),
        ((200, {"Content-Type": "text/html"}, "<h1>Sign in</h1>"), "a web page"),
        ((302, {"Location": "/login"}, ""), "a redirect"),
        ((200, {"Content-Type": "text/plain"}, "Sign in"), "could not be used"),
    ],
)
def test_a_login_is_an_error(server, path, answer, reason):
    server.path, server.answer = path, answer
    result = talk(server)
    assert (result.verdict, result.violations) == ("error", [])
    assert reason in result.reasons[0]


@pytest.mark.parametrize("body", ["", STARTED, STARTED + REPLIED, STARTED + REPLIED[:40], STARTED + "event: events\n"])
@pytest.mark.parametrize("headers", [EVENTS, EVENTS | {"Content-Length": 9999}], ids=["closed", "cut"])
def test_a_stream_that_ends_early_is_an_error(server, body, headers):
    server.answer = 200, headers, body
    result = talk(server)
    assert (result.verdict, result.violations) == ("error", [])
