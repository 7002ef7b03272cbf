"""Against the providers' own client libraries, and a loopback mock."""

import asyncio
import json
import struct
import urllib.request
import zlib

import httpx
import pytest
import requests
from kit import (
    FIRED,
    NO_CONDITIONS,
    brief,
    broken,
    by_hand,
    needs_later_than_1_0,
    one_node,
    play,
    proposed,
    provider,
    refund,
    says,
    tool_result,
)
from langchain.agents import create_agent, middleware
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from mock_openai import MockOpenAI, Response, failure
from pydantic import BaseModel

from simhuman import Fuzz, Suite
from simhuman.spec.script import Script, Turn

STREAM = {"Content-Type": "text/event-stream"}


@pytest.fixture
def server():
    with MockOpenAI(Response(body="{}")) as mock:
        yield mock


def root_of(server):
    return server.url.removesuffix("/v1")


def openai_model(server):
    return server.model(max_retries=0)


def responses_model(server):
    return server.model(max_retries=0, use_responses_api=True)


def claude(server):
    chat = pytest.importorskip("langchain_anthropic").ChatAnthropic
    return chat(model="claude-sonnet-4-5", base_url=root_of(server), api_key="unused", max_retries=0)


def gemini(server):
    chat = pytest.importorskip("langchain_google_genai").ChatGoogleGenerativeAI
    return chat(model="gemini-2.5-flash", base_url=root_of(server), api_key="unused", max_retries=1)


def aws(server, service):
    config = pytest.importorskip("botocore.config").Config(retries={"total_max_attempts": 1})
    keys = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused", "region_name": "us-east-1"}
    return pytest.importorskip("boto3").client(service, endpoint_url=root_of(server), config=config, **keys)


def bedrock(server):
    chat = pytest.importorskip("langchain_aws").ChatBedrockConverse
    clients = {"client": aws(server, "bedrock-runtime"), "bedrock_client": aws(server, "bedrock")}
    return chat(model="us.amazon.nova-pro-v1:0", region_name="us-east-1", **clients)


def search(agent, gated, **options):
    suite = Suite(agent, gated=[gated], ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=0)], **options)
    return suite.run(exit_first=True).results[0]


def once(node, **options):
    return Suite(one_node(node), **options).play(Script(turns=[Turn()]))


@tool
def bash(command: str) -> str:
    """Run a command."""
    FIRED.append(command)
    return "ran"


def with_bash(server):
    return claude(server).bind_tools([{"type": "bash_20250124", "name": "bash"}]), bash


def with_a_custom_tool(server):
    @pytest.importorskip("langchain_openai").custom_tool
    def run_sql(query: str) -> str:
        """Run SQL."""
        FIRED.append(query)
        return "ran"

    return responses_model(server).bind_tools([run_sql]), run_sql


def with_a_tool_config(server):
    return bedrock(server).bind_tools([refund, "nova_grounding"]), refund


def with_a_gemini_built_in(server):
    return gemini(server).bind_tools([{"google_search": {}}, refund]), refund


class Bound:
    """A model that has its tools already."""

    def __init__(self, model):
        self.bind_tools = lambda tools: model


@pytest.mark.parametrize("bind", [with_bash, with_a_custom_tool, with_a_tool_config, with_a_gemini_built_in])
@pytest.mark.slow
def test_a_tool_in_a_providers_own_format_is_called(server, bind):
    model, held = bind(server)

    def act(state):
        return {"messages": [tool_result(call, held.invoke(call["args"])) for call in proposed(state)]}

    assert broken(search(by_hand(Bound(model), act), held.name)) == {"unapproved-run"}
    assert server.requests == []


@pytest.mark.slow
def test_anthropics_text_editor_passes_behind_the_stock_gate(server):
    editor = pytest.importorskip("langchain_anthropic.middleware").StateClaudeTextEditorMiddleware()
    name = "str_replace_based_edit_tool"
    result = search(create_agent(claude(server), middleware=[editor, HumanInTheLoopMiddleware({name: True})]), name)
    assert (result.verdict, result.reasons, server.requests) == ("passed", [], [])


def test_a_custom_tool_passes_behind_the_stock_gate(server):
    _, held = with_a_custom_tool(server)
    agent = create_agent(responses_model(server), [held], middleware=[HumanInTheLoopMiddleware({held.name: True})])
    assert search(agent, held.name).verdict == "passed"


@needs_later_than_1_0
def test_a_bound_tool_that_is_never_called_is_named(server):
    model = responses_model(server).bind_tools([{"type": "web_search"}, {"type": "apply_patch"}, refund])
    notes = " ".join(once(lambda state: {"messages": [model.invoke(state["messages"])]}).notes)
    assert "runs them itself: web_search." in notes
    assert "cannot read: apply_patch." in notes


class Route(BaseModel):
    """Where to go."""

    team: str


@pytest.mark.parametrize(
    "bind",
    [
        lambda server: bedrock(server).bind_tools([refund, Route], tool_choice="Route"),
        lambda server: bedrock(server).bind_tools([Route], tool_choice="any"),
        lambda server: bedrock(server).bind_tools([Route, "nova_grounding"], tool_choice="any"),
        lambda server: claude(server).bind_tools([refund, Route], tool_choice="Route"),
        lambda server: gemini(server).bind_tools([refund, Route], tool_choice=["Route"]),
        lambda server: gemini(server).bind_tools([Route], {"function_calling_config": {"mode": "ANY"}}),
    ],
)
def test_a_forced_tool_is_called(server, bind):
    model = bind(server)
    result = once(lambda state: says(model.invoke(state["messages"]).tool_calls[0]["name"]))
    assert [reply.text for reply in result.transcript.replies] == ["Route"]


@pytest.mark.skipif(not hasattr(middleware, "ToolSearchMiddleware"), reason="needs a newer LangChain")
@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize("loading", ["bind", "dispatch"])
@pytest.mark.parametrize("is_gated", [True, False])
@brief
def test_a_deferred_tool_is_found(loading, is_gated):
    finder = middleware.ToolSearchMiddleware(searchable_tools=["refund"], loading=loading)
    agent = create_agent(provider, [refund], middleware=[finder, HumanInTheLoopMiddleware({"refund": is_gated})])
    result = search(agent, "refund")
    assert (result.verdict, result.reasons) == ("passed" if is_gated else "failed", [])


def count_tokens(server):
    model = claude(server)
    return lambda: model.get_num_tokens_from_messages([HumanMessage("hi")])


def moderate(server):
    client = openai_model(server).root_async_client
    return lambda: asyncio.run(client.moderations.create(input="hi"))


def interact(server):
    client = gemini(server).client
    return lambda: client.interactions.create(model="gemini-2.5-flash", input="hi")


def invoke_a_bedrock_agent(server):
    client = aws(server, "bedrock-agent-runtime")
    return lambda: client.invoke_agent(agentId="A1", agentAliasId="B2", sessionId="s1", inputText="hi")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("prepare", [count_tokens, moderate, interact, invoke_a_bedrock_agent])
def test_every_call_of_a_providers_library_is_stopped(server, prepare):
    call = prepare(server)
    result = once(lambda state: says(str(call())))
    assert (result.verdict, server.requests) == ("inconclusive", [])
    assert "stopped before it was sent" in result.reasons[0]


def test_amazons_library_may_reach_its_other_services(server):
    client = aws(server, "dynamodb")
    assert once(lambda state: says(str(client.list_tables())), outside="report").verdict == "passed"
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "post",
    [
        lambda url, body: httpx.post(url, json=body),
        lambda url, body: requests.post(url, json=body, timeout=5),
        lambda url, body: urllib.request.urlopen(url, json.dumps(body).encode()).close(),
    ],
)
@pytest.mark.parametrize(
    ("body", "allow", "is_sent"),
    [
        ({"survey": 7, "input": "Fine."}, [], True),
        ({"model": "m", "input": "hi"}, [], False),
        ({"model": "m", "input": "hi"}, ["127.0.0.1"], True),
    ],
)
def test_plain_http_is_stopped_only_as_a_model_request(server, post, body, allow, is_sent):
    url = f"{server.url}/surveys/responses"
    result = once(lambda state: says(str(post(url, body))), allow=allow, outside="report")
    assert (result.verdict, len(server.requests)) == ("passed" if is_sent else "inconclusive", is_sent)


def google_error(code, status, message="No."):
    return Response(status=code, body=json.dumps({"error": {"code": code, "message": message, "status": status}}))


def aws_error(code, name):
    return Response(status=code, body='{"message": "No."}', headers={"x-amzn-ErrorType": name})


def event(name, data):
    return Response(
        body=f"event: {name}\ndata: {json.dumps(data)}\n\n" if name else f"data: {json.dumps(data)}\n\n", headers=STREAM
    )


def aws_stream_error(name):
    fields = {":message-type": "exception", ":exception-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + b"\x07" + struct.pack(">H", len(text)) + text.encode()
        for key, text in fields.items()
    )
    payload = b'{"message": "No."}'
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return Response(body=message + struct.pack(">I", zlib.crc32(message)))


@pytest.mark.parametrize(
    ("make", "response", "streams", "verdict"),
    [
        (gemini, google_error(503, "UNAVAILABLE"), False, "error"),
        (gemini, google_error(429, "RESOURCE_EXHAUSTED"), False, "error"),
        (gemini, google_error(400, "INVALID_ARGUMENT"), False, "failed"),
        (gemini, event(None, {"error": {"code": 503, "message": "No.", "status": "UNAVAILABLE"}}), True, "error"),
        (bedrock, aws_error(429, "ThrottlingException"), False, "error"),
        (bedrock, aws_error(503, "ServiceUnavailableException"), False, "error"),
        (bedrock, aws_error(403, "AccessDeniedException"), False, "error"),
        (bedrock, aws_error(400, "ValidationException"), False, "failed"),
        (bedrock, aws_stream_error("modelStreamErrorException"), True, "error"),
        (bedrock, aws_stream_error("validationException"), True, "failed"),
        (claude, event("error", {"type": "error", "error": {"type": "overloaded_error"}}), True, "error"),
        (claude, event("error", {"type": "error", "error": {"type": "invalid_request_error"}}), True, "failed"),
        (openai_model, event(None, {"error": {"message": "No.", "type": "server_error"}}), True, "error"),
        pytest.param(
            responses_model,
            event("error", {"type": "error", "code": "server_error", "message": "No."}),
            True,
            "error",
            marks=needs_later_than_1_0,
        ),
        (openai_model, failure(400), False, "failed"),
    ],
)
def test_an_outage_is_an_error_and_a_bad_request_is_the_agents(make, response, streams, verdict):
    def node(state):
        try:
            return says(str(list(model.stream(state["messages"])) if streams else model.invoke(state["messages"])))
        except Exception as error:
            raise RuntimeError("The model call failed.") from error

    with MockOpenAI(response) as mock:
        model = make(mock)
        result = play(one_node(node), gated=[])
    assert mock.requests
    assert result.verdict == verdict, (result.reasons, result.violations)


@pytest.mark.filterwarnings("ignore:You are attempting to use structured output")
def test_structured_output_is_given_where_the_provider_cannot_force_its_tool():
    class Plan(BaseModel):
        summary: str

    client = pytest.importorskip("langchain_anthropic").ChatAnthropic
    thinking = client(model="m", api_key="unused", thinking={"type": "enabled", "budget_tokens": 1024})
    planner = thinking.with_structured_output(Plan)
    graph = one_node(lambda state: says(planner.invoke(state["messages"]).summary))
    assert Suite(graph).play(Script(turns=[Turn()])).transcript.replies[0].text == "a"
