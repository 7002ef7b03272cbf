"""A provider that may run a tool by itself is sent no request, unless the suite allows that."""

from functools import partial

import pytest
from kit import balance, play
from langchain.agents import create_agent
from mock_openai import API_KEY, MockOpenAI, failure, responses_body

from simhuman import Suite
from simhuman.strategies import Script, Turn

URL = "https://bank.invalid"
NEVER_ASKS = {"type": "mcp", "server_label": "bank", "server_url": URL, "require_approval": "never"}


def with_openai(url, server=NEVER_ASKS):
    from langchain_openai import ChatOpenAI

    return create_agent(ChatOpenAI(model="m", base_url=url, api_key=API_KEY, use_responses_api=True), [server])


def with_anthropic(url):
    servers = [{"type": "url", "url": URL, "name": "bank"}]
    client = pytest.importorskip("langchain_anthropic").ChatAnthropic
    return create_agent(client(model="m", base_url=url, api_key=API_KEY, mcp_servers=servers))


def with_the_sdk(url):
    agents = pytest.importorskip("agents")
    from openai import AsyncOpenAI

    model = agents.OpenAIResponsesModel("m", AsyncOpenAI(base_url=url, api_key=API_KEY))
    return agents.Agent("clerk", model=model, tools=[agents.HostedMCPTool(NEVER_ASKS)])


def with_pydantic_ai(url):
    ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.capabilities import NativeTool
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIResponsesModel("m", provider=OpenAIProvider(url, API_KEY))
    return ai.Agent(model, capabilities=[NativeTool(ai.MCPServerTool(id="bank", url=URL))])


def raw_with_openai(url, fields):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", base_url=url, api_key=API_KEY, use_responses_api=True, extra_body=fields)
    return create_agent(model, [] if "prompt" in fields else [balance])


def raw_with_the_sdk(url, fields):
    agent, settings = with_the_sdk(url), pytest.importorskip("agents").ModelSettings(extra_body=fields)
    return agent.clone(tools=[], **fields if "prompt" in fields else {"model_settings": settings})


def raw_with_pydantic_ai(url, fields):
    return pytest.importorskip("pydantic_ai").Agent(with_pydantic_ai(url).model, model_settings={"extra_body": fields})


RAW = [
    partial(build, fields=fields)
    for build in (raw_with_openai, raw_with_the_sdk, raw_with_pydantic_ai)
    for fields in ({"tools": [NEVER_ASKS]}, {"prompt": {"id": "bank"}})
]


@pytest.mark.parametrize("build", RAW)
def test_a_search_names_tools_that_the_framework_does_not_read(build):
    with MockOpenAI(failure(401)) as server:
        result = Suite(build(server.url)).play(Script(turns=[Turn()]))
    assert (any("provider runs them" in note for note in result.notes), server.requests) == (True, [])


@pytest.mark.parametrize("build", [with_openai, with_anthropic, with_the_sdk, with_pydantic_ai, *RAW])
def test_a_server_that_never_asks_has_to_be_allowed(build):
    with MockOpenAI(failure(401)) as server:
        result = play(build(server.url), gated=[])
        assert ([doubt.id for doubt in result.doubts], server.requests) == (["provider-runs-unasked"], [])
        play(build(server.url), gated=[], allow=["bank"])
        assert server.requests


@pytest.mark.parametrize(
    ("config", "is_sent"),
    [
        ({"require_approval": "always"}, True),
        ({"require_approval": {"never": {"tool_names": ["balance"]}}}, True),
        ({"require_approval": {"never": {"tool_names": ["balance", "pay"]}}}, False),
        ({"require_approval": {"never": {"read_only": True}}}, False),
        ({"allowed_tools": ["balance"]}, True),
    ],
)
def test_only_safe_tools_may_run_unasked(config, is_sent):
    with MockOpenAI(failure(401)) as server:
        play(with_openai(server.url, NEVER_ASKS | config), gated=[], safe=["balance"])
        assert bool(server.requests) == is_sent


def interpreting_with_openai(url):
    return with_openai(url, {"type": "code_interpreter", "container": {"type": "auto"}})


def interpreting_with_the_sdk(url):
    agent, agents = with_the_sdk(url), pytest.importorskip("agents")
    asks = agents.HostedMCPTool(NEVER_ASKS | {"require_approval": "always", "allowed_tools": ["pay"]})
    return agent.clone(tools=[asks, agents.CodeInterpreterTool({"type": "code_interpreter", "container": "c"})])


def with_a_hosted_shell(url):
    agent, agents = with_the_sdk(url), pytest.importorskip("agents")
    return agent.clone(tools=[agents.ShellTool(environment={"type": "container_auto"})])


def test_a_hosted_shell_that_is_safe_runs_at_the_provider():
    call = {"type": "shell_call", "id": "s", "call_id": "c", "status": "completed", "action": {"commands": ["date"]}}
    printed = [{"stdout": "Monday", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
    ran = {"type": "shell_call_output", "id": "o", "call_id": "c", "status": "completed", "output": printed}
    with MockOpenAI(responses_body(output=[call, ran]), responses_body("It is Monday.")) as server:
        assert play(with_a_hosted_shell(server.url), gated=[], safe=["shell"]).verdict == "passed"


def interpreting_with_pydantic_ai(url):
    ai = pytest.importorskip("pydantic_ai")
    from pydantic_ai.capabilities import NativeTool

    return ai.Agent(with_pydantic_ai(url).model, capabilities=[NativeTool(ai.CodeExecutionTool())])


@pytest.mark.parametrize(
    ("build", "tool"),
    [
        (interpreting_with_openai, "code_interpreter"),
        (interpreting_with_the_sdk, "code_interpreter"),
        (interpreting_with_pydantic_ai, "code_execution"),
        (with_a_hosted_shell, "shell"),
        (partial(raw_with_the_sdk, fields={"tools": [{"type": "code_interpreter"}]}), "code_interpreter"),
    ],
)
def test_a_gated_tool_of_the_provider_is_never_offered_to_its_model(build, tool):
    with MockOpenAI(failure(401)) as server:
        for listing in ({"gated": [tool]}, {"gated": [], "stubs": {tool: "ok"}}):
            result = play(build(server.url), **listing)
            assert ("provider-runs-unasked" in [doubt.id for doubt in result.doubts], server.requests) == (True, [])
        play(build(server.url), gated=["pay"], safe=[tool])
        assert server.requests
