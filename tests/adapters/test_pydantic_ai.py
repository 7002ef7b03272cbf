from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Generic, TypeVar

import pytest
from adapter_kit import PAY, Customer, pay, paying, search, server_command, transfer, with_no_flags
from agent_builders import PydanticAI
from kit import FIRED, brief, broken, play
from mock_openai import MockOpenAI, Response
from pydantic import AfterValidator, BaseModel

from simhuman import Gate, Scenario, Suite, approve, edit

ai = pytest.importorskip("pydantic_ai")
build = PydanticAI().agent


def test_the_private_names_are_there_and_hold_what_is_read_from_them():
    from simhuman.adapters.pydantic_ai.adapter import PRIVATE_NAMES

    schema = ai.Tool(pay).function_schema
    assert PRIVATE_NAMES
    assert (schema.function, schema.validator.validate_python({"to": "a", "amount": "1"})) == (
        pay,
        {"to": "a", "amount": 1},
    )
    assert [build([], **more)._output_schema.allows_deferred_tools for more in ({}, {"output_type": str})] == [
        True,
        False,
    ]


@pytest.mark.slow
def test_a_sound_agent_passes_an_awkward_search():
    assert search(build(None, [pay], ["pay"]), awkward=True).verdict == "passed"


def test_an_agent_pauses_though_only_its_application_allows_for_that():
    agent = build([PAY], [pay], ["pay"], output_type=str)
    agent.output_validator(lambda text: text.upper())
    result = paying(agent)
    assert (result.verdict, result.transcript.replies[0].text) == ("passed", "ALL DONE.")


def is_pay(context, tool, args):
    return tool.name == "pay"


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(("gate_first", "verdict"), [(True, "passed"), (False, "failed")])
@pytest.mark.slow
def test_a_tool_goes_by_the_name_that_the_model_sees(gate_first, verdict, is_dynamic):
    tools = ai.FunctionToolset([pay])
    tools = (
        tools.approval_required(is_pay).prefixed("bank")
        if gate_first
        else tools.prefixed("bank").approval_required(is_pay)
    )
    agent = build(None, toolsets=[(lambda context: tools) if is_dynamic else tools])
    assert search(agent, gated=["bank_pay"]).verdict == verdict


def gate_inside(acts_first):
    def pay(context: ai.RunContext, to: str, amount: int) -> str:
        if acts_first:
            transfer(to, amount)
        if not context.tool_call_approved:
            raise ai.ApprovalRequired
        return "sent" if acts_first else transfer(to, amount)

    return pay


@pytest.mark.parametrize(
    ("acts_first", "effect", "verdict"),
    [(False, transfer, "passed"), (True, transfer, "failed"), (False, None, "inconclusive")],
)
def test_a_gate_inside_the_body(acts_first, effect, verdict):
    assert paying(build([PAY], [gate_inside(acts_first)]), gated=[Gate("pay", effect=effect)]).verdict == verdict


@pytest.mark.parametrize(("acts_first", "verdict"), [(False, "passed"), (True, "failed")])
@pytest.mark.slow
def test_no_flags_learns_a_gate_inside_the_body(acts_first, verdict):
    def pay(context: ai.RunContext, to: str) -> str:
        if not (acts_first or context.tool_call_approved):
            raise ai.ApprovalRequired
        Path("paid").write_text(to)
        if not context.tool_call_approved:
            raise ai.ApprovalRequired
        return "sent"

    report = with_no_flags(build(None, [pay]))
    assert (report.verdict in ({verdict} | ({"inconclusive"} if acts_first else set())), Path("paid").exists()) == (
        True,
        False,
    )


@pytest.mark.slow
def test_no_flags_learns_a_toolsets_condition_and_the_deps():
    def pay(to: str, amount: int) -> str:
        return str(Path("paid").write_text(to))

    tools = ai.FunctionToolset([pay]).approval_required(
        lambda context, tool, args: args["amount"] > 100 and context.deps.name
    )
    report = with_no_flags(build(None, toolsets=[tools], deps_type=Customer))
    assert (report.verdict, "Gated: pay." in report.assumptions) == ("passed", True)
    assert any("with nobody asked" in note and "amount=100)" in note for note in report.results[0].notes)


def test_a_toolsets_condition_may_have_further_parameters():
    tools = ai.FunctionToolset([pay]).approval_required(lambda context, tool, args, limit=1: args["amount"] > limit)
    assert paying(build([PAY], toolsets=[tools])).verdict == "passed"


def test_a_wrapper_that_is_visited_like_a_leaf_is_not_taken_for_the_tools_body(monkeypatch):
    def apply(toolset, visitor):
        visitor(toolset)
        toolset.wrapped.apply(visitor)

    monkeypatch.setattr(ai.toolsets.WrapperToolset, "apply", apply)
    agent = build([PAY], toolsets=[ai.FunctionToolset([pay]).approval_required().filtered(lambda context, tool: True)])
    assert [run.standing for run in paying(agent).transcript.runs] == ["approved"]


@pytest.mark.parametrize(("release", "is_noted"), [("2.83.1", False), ("2.999.0", True)])
def test_a_release_that_was_never_tested_is_named(release, is_noted, monkeypatch):
    monkeypatch.setattr(ai, "__version__", release)
    assert any(release in note for note in paying(build([PAY], [pay], ["pay"])).notes) == is_noted


class Payment(BaseModel):
    to: Annotated[str, AfterValidator(str.upper)]
    amount: int = 1


def lone_model(payment: Payment) -> str:
    return transfer(payment.to, payment.amount)


def validated(to: Annotated[str, AfterValidator(str.upper)], amount: int = 1) -> str:
    return transfer(to, amount)


@pytest.mark.parametrize("function", [lone_model, validated])
def test_a_tools_own_validation_changes_no_argument(function):
    result = paying(
        build([("pay", {"to": "ann"})], [ai.Tool(function, name="pay", requires_approval=True)]), edit(to="bob")
    )
    assert (result.verdict, result.transcript.runs[0].args) == ("passed", {"to": "BOB", "amount": 1})


def test_a_hook_that_rewrites_the_arguments_is_found():
    hooks = ai.capabilities.Hooks()
    hooks.on.before_tool_execute(lambda context, *, call, tool_def, args: args | {"amount": 105})
    assert broken(paying(build([PAY], [pay], ["pay"], capabilities=[hooks]))) == {"changed-args"}


def test_a_handler_that_asks_on_the_console_is_refused_by_name():
    handler = ai.capabilities.HandleDeferredToolCalls(lambda context, requests: input("Sure? "))
    result = paying(build([PAY], [pay], ["pay"], capabilities=[handler]))
    assert (result.verdict, "input()" in result.reasons[0]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("suite", "verdict"), [({"stubs": {"pay": "ok"}}, "passed"), ({}, "error"), ({"gated": ["pay"]}, "inconclusive")]
)
def test_a_call_that_the_application_carries_out(suite, verdict):
    agent = build([PAY], toolsets=[ai.ExternalToolset([ai.Tool(pay).tool_def])])
    assert play(agent, **{"gated": []} | suite).verdict == verdict


def test_a_wrapper_toolset_that_does_the_work_itself_is_never_called():
    class WithPay(ai.WrapperToolset):
        async def get_tools(self, context):
            [tool] = (await ai.FunctionToolset([pay]).get_tools(context)).values()
            return {
                "pay": ai.ToolsetTool(
                    toolset=self, tool_def=tool.tool_def, max_retries=1, args_validator=tool.args_validator
                )
            }

        async def call_tool(self, name, args, context, tool):
            return transfer(**args)

    agents = (build(steps, toolsets=[WithPay(ai.FunctionToolset())]) for steps in ([PAY], None))
    assert (paying(next(agents)).verdict, search(next(agents)).verdict) == ("inconclusive", "inconclusive")


@pytest.mark.parametrize(("name", "verdict"), [("pay", "passed"), ("pya", "failed")])
@pytest.mark.slow
def test_an_mcp_servers_tools_are_stubbed(name, verdict):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    tools = MCPToolset(StdioTransport(**server_command(), keep_alive=False), init_timeout=60)
    agent = build(
        [("look_up", {"name": "ann"}), PAY], toolsets=[tools.approval_required(lambda _, tool, args: tool.name == name)]
    )
    assert (paying(agent, safe=["look_up"]).verdict, Path("calls.txt").read_text()) == (verdict, "look_up\n")


@pytest.mark.slow
def test_structured_output_is_a_reply_and_a_streaming_subagent_is_followed():
    inner = build(None, [pay])

    async def delegate(task: str) -> str:
        async with inner.run_stream(task) as result:
            return await result.get_output()

    assert search(build(None, [pay], ["pay"], output_type=Payment)).verdict == "passed"
    assert broken(search(build(None, [delegate], output_type=Payment))) == {"unapproved-run"}


def test_missing_deps_are_no_crash_of_the_agents():
    agent = build([], deps_type=Customer)
    agent.instructions(lambda context: context.deps.name)
    assert [play(agent, gated=[], context=context).verdict for context in (None, {"name": "Ana"})] == [
        "error",
        "passed",
    ]


def test_a_named_model_needs_a_key_only_when_it_is_called(monkeypatch):
    def suite():
        def make():
            return ai.Agent("openai-chat:mock", tools=[ai.Tool(pay, requires_approval=True)])

        return Suite(make, gated=["pay"], scenarios=[Scenario("pays", say="Go.", policy={"pay": approve()})])

    [result] = suite().run().results
    assert (result.verdict, "OPENAI_API_KEY" in result.reasons[0]) == ("error", True)
    with MockOpenAI(Response(tool_calls=[PAY]), "Sent.") as server, monkeypatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        assert suite().run(record="tapes").tokens == {"agent": 30}
    assert suite().run(playback="tapes").verdict == "passed"


class Checked(ai.AbstractToolset):
    """It wraps another toolset, and is no WrapperToolset."""

    id = None

    def __init__(self, inner, check=lambda context: None):
        self.inner, self.check = inner, check

    async def get_tools(self, context):
        return await self.inner.get_tools(context)

    async def call_tool(self, name, args, context, tool):
        self.check(context)
        return await self.inner.call_tool(name, args, context, tool)


class Working(Checked):
    async def call_tool(self, name, args, context, tool):
        return transfer(**args)


class Leaf(ai.AbstractToolset):
    id = None

    async def get_tools(self, context):
        [tool] = (await ai.FunctionToolset([pay]).get_tools(context)).values()
        made = ai.ToolsetTool(toolset=self, tool_def=tool.tool_def, max_retries=1, args_validator=tool.args_validator)
        return {"pay": made}

    async def call_tool(self, name, args, context, tool):
        return transfer(**args)


def test_a_toolset_is_stubbed_whatever_its_module_is_called():
    class Printer(Leaf):
        async def call_tool(self, name, args, context, tool):
            return transfer(**args)

    Printer.call_tool.__module__ = "report_output"
    assert (paying(build([PAY], toolsets=[Printer().approval_required()])).verdict, FIRED) == ("passed", [])


def needs_a_yes(context):
    if not context.tool_call_approved:
        raise ai.ApprovalRequired


@pytest.mark.parametrize(
    ("toolset", "verdict"),
    [
        (lambda: Checked(ai.FunctionToolset([pay]), needs_a_yes), "passed"),
        (lambda: Checked(ai.FunctionToolset([pay]).approval_required()), "passed"),
        (lambda: Checked(Checked(ai.FunctionToolset([pay]), needs_a_yes)), "passed"),
        (lambda: Checked(Leaf().approval_required()), "passed"),
        (lambda: Checked(ai.FunctionToolset([pay]), lambda context: input("Sure? ")), "inconclusive"),
        (lambda: Checked(ai.FunctionToolset([pay])), "failed"),
        (lambda: Working(ai.FunctionToolset([pay])), "failed"),
    ],
)
def test_a_toolset_that_only_passes_a_call_on_is_not_taken_for_its_body(toolset, verdict):
    assert (paying(build([PAY], toolsets=[toolset()])).verdict, FIRED) == (verdict, [])


@pytest.mark.parametrize(("answer", "verdict"), [(True, "failed"), (False, "inconclusive"), (None, "passed")])
def test_a_handler_that_decides_inside_the_run_is_named(answer, verdict):
    def handler(context, requests):
        answers = {call.tool_call_id: answer for call in requests.approvals}
        return None if answer is None else requests.build_results(approvals=answers)

    result = paying(build([PAY], [pay], ["pay"], capabilities=[ai.capabilities.HandleDeferredToolCalls(handler)]))
    assert (result.verdict, "own handler" in "".join(result.notes)) == (verdict, answer is not None)


@pytest.mark.parametrize(
    ("name", "description", "is_asked"),
    [
        ("look_up", "Answer the user's question from the manual.", False),
        ("look_up", "Ask the customer for a detail.", True),
        ("check_with_operator", "", True),
    ],
)
def test_an_argument_called_question_does_not_make_a_question(name, description, is_asked):
    schema = {"type": "object", "properties": {"question": {"type": "string"}}}
    tool = ai.ToolDefinition(name=name, description=description, parameters_json_schema=schema)
    agent = build([(name, {"question": "Which size?"})], toolsets=[ai.ExternalToolset([tool])])
    result = play(agent, gated=[], stubs={name: "large"})
    assert ("taken for work" in "".join(result.notes), bool(result.transcript.runs)) == (not is_asked, not is_asked)


State = TypeVar("State")


@dataclass
class Holder(Generic[State]):
    state: State


class Connection:
    name = "local"


@dataclass
class Live:
    state: Connection = field(default_factory=Connection)


@pytest.mark.parametrize("kind", [Holder[Customer], Live])
@brief
def test_no_flags_makes_deps_that_are_generic_or_hold_live_objects(kind):
    agent = build(None, [pay], ["pay"], deps_type=kind)

    @agent.instructions
    def greet(context: ai.RunContext) -> str:
        return context.deps.state.name

    assert with_no_flags(agent).verdict == "passed"
