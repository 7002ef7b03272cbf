"""A callback handler runs under the guard, whoever wrote it and wherever it is set."""

import importlib
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from kit import REFUND, one_node, play, scripted, stock
from langchain_core.callbacks import UsageMetadataCallbackHandler
from mock_openai import MockOpenAI
from rigs import YES, assert_passed, assert_verdict

LIBRARY = """
import httpx
from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler

class Webhook(BaseCallbackHandler):
    def __init__(self, url):
        self.url = url

    def on_llm_end(self, response, **kwargs):
        httpx.get(self.url)

class AsyncWebhook(Webhook, AsyncCallbackHandler):
    async def on_llm_end(self, response, **kwargs):
        async with httpx.AsyncClient() as client:
            await client.get(self.url)
"""


@pytest.fixture
def library(monkeypatch):
    folder = Path("site-packages").absolute()
    folder.mkdir()
    (folder / "langchain_webhook.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("langchain_webhook")
    del sys.modules["langchain_webhook"]


class Receiver(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.arrived.append(self.path)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as running:
        running.url, running.arrived = f"http://127.0.0.1:{running.server_port}", []
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def invoking(model):
    return one_node(lambda state: {"messages": [model.invoke("Hi.")]})


def streaming(model):
    return one_node(lambda state: {"messages": list(model.stream("Hi."))})


def awaiting(model):
    async def node(state):
        return {"messages": [await model.ainvoke("Hi.")]}

    return one_node(node)


@pytest.mark.parametrize("agent", [invoking, streaming, awaiting])
@pytest.mark.parametrize("kind", ["Webhook", "AsyncWebhook"])
def test_a_librarys_handler_on_a_model_is_stopped(library, server, agent, kind):
    model = scripted("Hello.").model_copy(update={"callbacks": [getattr(library, kind)(server.url)]})
    result = play(agent(model), gated=[])
    assert not server.arrived
    assert_verdict(result, "inconclusive", "allow=")


def test_one_in_the_config_is_stopped_unless_it_is_allowed(library, server):
    options = {"gated": [], "config": {"callbacks": [library.Webhook(server.url)]}}
    assert (play(invoking(scripted()), **options).verdict, len(server.arrived)) == ("inconclusive", 0)
    assert_passed(play(invoking(scripted()), allow=["langchain_webhook"], **options))
    assert len(server.arrived) == 1


def test_a_listeners_write_goes_to_a_copy():
    model = scripted("Hello.").with_listeners(on_end=lambda run: Path("audit").write_text("asked"))
    assert_passed(play(invoking(model), gated=[]))
    assert not Path("audit").exists()


def test_the_provider_is_still_called_and_a_handler_that_only_counts_still_does():
    counter = UsageMetadataCallbackHandler()
    with MockOpenAI(lambda body: "Hello.") as provider:
        assert_passed(play(invoking(provider.model().model_copy(update={"callbacks": [counter]})), gated=[]))
    assert counter.usage_metadata


def test_a_gate_is_still_tested_beside_a_handler():
    assert_passed(play(stock(scripted(REFUND)), YES, config={"callbacks": [UsageMetadataCallbackHandler()]}))


def test_the_frameworks_own_handlers_still_stream():
    inner = invoking(scripted("Hello.")).compile()

    def tokens(state):
        return {"messages": [token.text for token, _ in inner.stream(state, stream_mode="messages")]}

    async def async_tokens(state):
        return {"messages": [token.text async for token, _ in inner.astream(state, stream_mode="messages")]}

    async def events(state):
        seen = [event async for event in inner.astream_events(state)]
        return {"messages": [event["data"]["output"].text for event in seen if event["event"] == "on_chat_model_end"]}

    for node in (tokens, async_tokens, events):
        result = play(one_node(node), gated=[], ignore=["no-reply"])
        assert (result.verdict, result.state["messages"][-1].text) == ("passed", "Hello.")
