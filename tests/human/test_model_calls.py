import threading
import time
from contextvars import ContextVar
from email.utils import formatdate

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from mock_openai import API_KEY, MockOpenAI, Response, failure, responses_body

from simhuman.errors import HarnessError, ModelUnreachable, SimulatorError, UsageError
from simhuman.human.llm.ask import THINKING_TOKENS, ask, record
from simhuman.human.llm.models import ATTEMPTS, DEFAULT_MAX_TOKENS, MAX_RETRY_AFTER_SECONDS, InvalidOutput, chat_model

GOOD = {"word": "tea"}


class ToolModel(GenericFakeChatModel):
    def bind_tools(self, tools, **settings):
        return self


class Abort(BaseException):
    """What a harness raises to unwind a conversation."""


@pytest.fixture(autouse=True)
def naps(monkeypatch):
    taken = []
    monkeypatch.setattr("simhuman.human.llm.ask.sleep", taken.append)
    return taken


def word(model, parse=lambda output: output["word"]):
    return ask(model, [("human", "Say a word.")], record({"word": {"type": "string"}}), parse, who="the judge")


def doing(action):
    """A model that is not OpenAI's, and runs `action` for each reply."""
    return GenericFakeChatModel(messages=iter(action, object()))


PASSING = {
    "429": (failure(429, headers={"Retry-After": "1"}), "rate limit"),
    "500": (failure(500), "server failed"),
    "disconnect": (Response(disconnect=True), "no connection"),
    "empty": ("", "was empty"),
    "no content": (Response(), "was empty"),
    "prose": ("Tea.", "not a valid JSON"),
    "wrong type": ({"word": 1}, "word: 1 is not"),
    "wrong field": ({"term": "tea"}, "none of the fields"),
    "truncated": (Response('{"word": "te', finish_reason="length"), "cut off"),
    "refused": (Response(refusal="No."), "refusal"),
    "filtered": (Response(finish_reason="content_filter"), "refusal"),
    "not json": (Response(body="<html>"), "not JSON"),
    "no choices": (Response(body='{"choices": []}'), "held no message"),
    "error with status 200": (Response(body='{"error": {"message": "busy"}}'), "held no message"),
}


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_is_retried_by_one_layer_only(fault):
    bad, cause = PASSING[fault]
    with MockOpenAI(bad, GOOD, bad) as server:
        model = server.model(max_retries=5)
        assert word(model) == "tea"
        with pytest.raises(SimulatorError, match=f"The judge .* in {ATTEMPTS} attempts.*{cause}"):
            word(model)
    assert len(server.requests) == 2 + ATTEMPTS
    assert model.root_client.max_retries == 5


def test_a_hang_times_out(monkeypatch):
    monkeypatch.setenv("SIMHUMAN_MODEL_TIMEOUT", "0.05")
    with MockOpenAI(Response(hang=True)) as server, pytest.raises(SimulatorError, match=r"4 attempts.*timed out"):
        word(server.model())


def test_another_kind_of_model_cannot_hang_either(monkeypatch):
    monkeypatch.setenv("SIMHUMAN_MODEL_TIMEOUT", "0.02")
    release = threading.Event()
    with pytest.raises(SimulatorError, match="SIMHUMAN_MODEL_TIMEOUT"):
        word(doing(lambda: str(release.wait())))
    release.set()


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after-ms": "1500", "Retry-After": "2"}, 1.5),
        ({"Retry-After": "86400"}, MAX_RETRY_AFTER_SECONDS),
        ({"Retry-After": formatdate(time.time() + 86400, usegmt=True)}, MAX_RETRY_AFTER_SECONDS),
        ({"Retry-After": formatdate(0, usegmt=True)}, 0),
        ({"Retry-After": "soon"}, pytest.approx(1.1, abs=0.1)),
    ],
)
def test_retry_after_is_honoured(naps, headers, seconds):
    with MockOpenAI(failure(429, headers=headers), GOOD) as server:
        word(server.model())
    assert naps == [seconds]


@pytest.mark.parametrize(
    ("status", "code", "fix"),
    [
        (401, None, "OPENAI_API_KEY"),
        (403, None, "may use"),
        (404, None, "--model"),
        (429, "insufficient_quota", "credit"),
    ],
)
def test_a_lasting_fault_fails_at_once_without_the_key(status, code, fix):
    refusal = failure(status, f"Not with {API_KEY}", code=code)
    with MockOpenAI(refusal) as server, pytest.raises(SimulatorError, match=fix) as caught:
        word(server.model())
    assert len(server.requests) == 1
    assert API_KEY not in str(caught.value)


def test_a_refused_key_at_another_provider_names_that_providers_variable():
    anthropic = pytest.importorskip("langchain_anthropic")
    with MockOpenAI(failure(401)) as server, pytest.raises(SimulatorError, match="Set ANTHROPIC_API_KEY to"):
        word(anthropic.ChatAnthropic(model="claude", api_key=API_KEY, base_url=server.url))


def test_a_rate_limit_with_no_retry_after_is_waited_out_for_a_minute(naps):
    with MockOpenAI(*[failure(429)] * 5, GOOD, failure(429)) as server:
        model = server.model()
        assert word(model) == "tea"
        assert naps == sorted(naps) and naps[0] >= 1
        naps.clear()
        with pytest.raises(ModelUnreachable, match="rate limit"):
            word(model)
    assert sum(naps) == pytest.approx(60)


def test_a_server_without_structured_output_gets_the_same_messages_plainly_from_then_on():
    with MockOpenAI(lambda body: failure(400) if "response_format" in body else GOOD) as server:
        model = server.model()
        assert (word(model), word(model)) == ("tea", "tea")
    strict, plain, later = server.requests
    assert strict.body["response_format"]["json_schema"]["strict"] is True
    assert strict.body["messages"] == plain.body["messages"]
    assert later.body == plain.body


def test_the_refusal_of_one_schema_does_not_end_the_use_of_others():
    with MockOpenAI(GOOD, failure(400), GOOD) as server:
        model = server.model()
        assert [word(model) for _ in range(3)] == ["tea"] * 3
    assert [request.schema is not None for request in server.requests] == [True, True, False, True]


def caps(server):
    return [{name: value for name, value in sent.body.items() if name.endswith("_tokens")} for sent in server.requests]


def test_the_output_is_capped_under_a_name_that_the_server_takes(monkeypatch):
    monkeypatch.setenv("SIMHUMAN_MODEL_MAX_TOKENS", "50")
    with MockOpenAI(failure(400, "Unsupported parameter: max_tokens."), GOOD) as server:
        model = server.model()
        assert [word(model), word(model), word(server.model(max_tokens=9))] == ["tea"] * 3
    assert caps(server) == [{"max_tokens": 50}, *({"max_completion_tokens": cap} for cap in (50, 50, 9))]
    assert all(request.schema for request in server.requests)


def test_a_model_that_spent_its_cap_on_thinking_gets_room_for_that():
    with MockOpenAI(Response("<think>" + "Hm. " * 400, finish_reason="length"), GOOD) as server:
        assert word(server.model()) == "tea"
    assert [cap["max_tokens"] - DEFAULT_MAX_TOKENS for cap in caps(server)] == [0, THINKING_TOKENS]


@pytest.mark.parametrize(
    "text",
    [
        'Well. <think>{"word": "cup"}</think>{"word": "tea"}',
        'Perhaps {"word": "cup"}.</think>{"word": "tea"}',
        '{"word": "<think>Or cup?</think>tea"}',
    ],
)
def test_thinking_is_dropped(text):
    with MockOpenAI(text) as server:
        assert word(server.model()) == "tea"


@pytest.mark.parametrize("error", [None, {"code": "server_error", "message": "Down."}])
def test_a_failed_status_of_the_responses_api_is_an_error(error):
    failed = responses_body('{"word": "tea"}', status="failed", error=error)
    with MockOpenAI(failed) as server, pytest.raises(ModelUnreachable, match="the server failed"):
        word(server.model(use_responses_api=True))


def test_the_address_in_use_is_said_without_its_password(monkeypatch, caplog):
    with MockOpenAI(failure(404)) as used, MockOpenAI(GOOD) as ignored:
        for name, value in (ignored.env | {"OPENAI_API_BASE": used.url.replace("//", "//me:hunter2@")}).items():
            monkeypatch.setenv(name, value)
        with pytest.raises(ModelUnreachable, match=f"in use is {used.url}, from OPENAI_API_BASE") as caught:
            word(chat_model("small"))
    assert f"reached at {used.url}, because OPENAI_API_BASE wins" in caplog.text
    assert "hunter2" not in f"{caplog.text} {caught.value}"


def test_the_reason_is_fed_back():
    def parse(output):
        if output["word"] != "tea":
            raise InvalidOutput("it is not a drink")
        return output["word"]

    with MockOpenAI({"word": "cup"}, GOOD) as server:
        assert word(server.model(), parse) == "tea"
    assert "it is not a drink" in server.requests[1].prompt


def test_a_streaming_model():
    with MockOpenAI(GOOD) as server:
        assert word(server.model(streaming=True)) == "tea"
    assert server.requests[0].body["stream"] is True


def test_the_mock_streams_tool_calls_and_usage():
    with MockOpenAI(Response(tool_calls=[("brew", GOOD)], usage=(3, 4))) as server:
        message = server.model(streaming=True, stream_usage=True).invoke("Hello")
    assert (message.tool_calls[0]["args"], message.usage_metadata["total_tokens"]) == (GOOD, 7)


def test_a_model_with_tools():
    reply = AIMessage("", tool_calls=[{"name": "reply", "args": GOOD, "id": "1"}])
    assert word(ToolModel(messages=iter([reply]))) == "tea"


@pytest.mark.parametrize("kind", [GenericFakeChatModel, ToolModel])
@pytest.mark.parametrize("text", ['Sure:\n```json\n{"word": "tea"}\n```', '<think>{hm}</think>{"word": "tea"}'])
def test_json_in_the_text(kind, text):
    assert word(kind(messages=iter([text]))) == "tea"


def test_the_model_runs_in_the_callers_context():
    reply = ContextVar("reply")
    reply.set('{"word": "tea"}')
    assert word(doing(reply.get)) == "tea"


@pytest.mark.parametrize(
    ("error", "seen"), [(HarnessError("x"), HarnessError), (Abort(), Abort), (KeyError("x"), ModelUnreachable)]
)
def test_other_errors_are_not_retried(error, seen):
    calls = []

    def fail():
        calls.append(error)
        raise error

    with pytest.raises(seen) as caught:
        word(doing(fail))
    assert (type(caught.value), len(calls)) == (seen, 1)


def test_a_model_by_name_follows_the_environment(monkeypatch):
    with MockOpenAI(GOOD) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        model = chat_model("small")
        assert word(model) == "tea"
    assert (model.max_retries, model.request_timeout, server.requests[0].body["model"]) == (0, 60, "small")


def test_a_missing_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(UsageError, match=r"OPENAI_API_KEY is not set.*local server"):
        chat_model("small")
    assert chat_model("small", need_key=False).model_name == "small"


def test_a_bad_time_out(monkeypatch):
    monkeypatch.setenv("SIMHUMAN_MODEL_TIMEOUT", "1m")
    with pytest.raises(UsageError, match="number of seconds"):
        chat_model("small", need_key=False)
