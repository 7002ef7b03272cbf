"""A provider other than OpenAI, through its real client."""

import json

import pytest
from mock_openai import API_KEY, MockOpenAI, Response, failure

from simhuman.errors import SimulatorError
from simhuman.human.llm.ask import ask, record

ChatAnthropic = pytest.importorskip("langchain_anthropic").ChatAnthropic
TEA = '{"word": "tea"}'


def message(text, stop_reason="end_turn"):
    fields = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock", "stop_reason": stop_reason}
    usage = {"input_tokens": 1, "output_tokens": 1}
    return Response(body=json.dumps(fields | {"content": [{"type": "text", "text": text}], "usage": usage}))


def word(server, **settings):
    address = server.url.removesuffix("/v1")
    model = ChatAnthropic(model="claude-sonnet-5-5", base_url=address, api_key=API_KEY, max_tokens=99, **settings)
    schema = record({"word": {"type": "string"}})
    return ask(model, [("human", "Say a word.")], schema, lambda output: output["word"], who="the judge")


def ways(server):
    def way(body):
        return "tool" if "tools" in body else "schema" if "json_schema" in json.dumps(body) else "text"

    return [way(request.body) for request in server.requests]


def test_the_providers_own_schema_output_comes_first():
    with MockOpenAI(message(TEA)) as server:
        assert word(server) == "tea"
    assert ways(server) == ["schema"]


def test_a_model_that_refuses_the_schema_is_read_from_its_text():
    with MockOpenAI(failure(400), message(f"Here it is:\n```json\n{TEA}\n```")) as server:
        assert word(server) == "tea"
    assert ways(server) == ["schema", "text"]


@pytest.mark.filterwarnings("ignore:.*structured output")
def test_so_is_one_that_does_not_call_the_tool():
    with MockOpenAI(message(TEA)) as server:
        assert word(server, profile={"structured_output": False}) == "tea"
    assert "schema" not in ways(server)


@pytest.mark.parametrize(("stop_reason", "cause"), [("max_tokens", "cut off"), ("refusal", "a refusal")])
def test_half_a_reply_is_not_completed(stop_reason, cause):
    with MockOpenAI(message('{"word": "te', stop_reason)) as server, pytest.raises(SimulatorError, match=cause):
        word(server)
