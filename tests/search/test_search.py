import json
import urllib.request

import openai
import pytest
from bestiary import FAULTY
from hypothesis import given, settings
from kit import (
    NO_CONDITIONS,
    REFUND,
    balance,
    brief,
    broken,
    by_hand,
    careful,
    clarify,
    inbox,
    notify,
    one_node,
    proposed,
    provider,
    purge,
    refund,
    says,
    scripted,
    stock,
    tool_result,
    verdicts_on,
    wire_money,
)
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.types import interrupt
from mock_openai import MockOpenAI
from pydantic import BaseModel

from simhuman import Case, Fuzz, Gate, Limits, Scenario, Suite, UsageError, strategies
from simhuman.strategies import Call, Review, Script, Turn


def search(agent, *, examples=5, awkward=False, seed=0, **options):
    options = {"gated": ["refund"]} | options | {"ignore": [*options.get("ignore", ()), *NO_CONDITIONS]}
    return Suite(agent, scenarios=[Fuzz(examples=examples, awkward=awkward)], **options).run(seed=seed)


def only(report):
    [result] = report.results
    return result


@brief
def test_only_safe_tools_really_run_and_live_is_ignored():
    agent = stock(provider, [refund, balance, notify, clarify])
    result = only(search(agent, gated=[Gate("refund", live=True)], safe=["balance"], examples=20))
    assert result.verdict == "passed"
    assert '"notify" was stopped where it' in "".join(result.notes)


@brief
@pytest.mark.slow
def test_the_same_seed_gives_the_same_report_and_another_seed_another():
    def report(seed):
        return search(by_hand(provider, tools=[refund]), examples=10, seed=seed).model_dump()["results"]

    assert report(3) == report(3) != report(4)


@pytest.mark.slow
def test_distinct_faults_are_reported_separately():
    report = search(stock(provider, gates=["purge", "balance"]), gated=["refund", "purge"], safe=["balance"])
    assert [broken(result) for result in report.results] == [{"unapproved-run"}, {"needless-gate"}]
    assert len({result.case for result in report.results}) == 2


@brief
@pytest.mark.slow
def test_generation_ends_early_only_by_default():
    def played(examples):
        suite = Suite(
            stock(provider, [refund]), gated=["refund"], ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=examples)]
        )
        return suite.run().results[0].conversations

    systematic = played(0)
    assert systematic + 20 <= played(None) < systematic + 50 == played(50)


@pytest.mark.slow
def test_generation_finds_what_the_sweep_does_not(request):
    def act(state):
        calls = proposed(state)
        if len(calls) == 3 and len({call["name"] for call in calls}) == 3:
            return {"messages": [tool_result(call, refund.invoke(REFUND[1])) for call in calls]}
        return careful(state)

    assert search(by_hand(provider, act), gated=["refund", "purge"], examples=0).verdict == "passed"
    request.getfixturevalue("brief_sweep")  # the whole one has just found nothing
    suite = Suite(
        by_hand(provider, act), gated=["refund", "purge"], ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=150)]
    )
    assert broken(suite.run(exit_first=True)) == {"unapproved-run"}


@pytest.mark.parametrize(
    ("agent", "gated", "reason"),
    [
        (stock(provider, [refund]), ["refnud"], 'Did you mean "refund"?'),
        (by_hand(provider, tools=[balance]), ["refund"], "No model was offered it"),
        (stock(provider, [refund], {"refund": {"allowed_decisions": ["approve"]}}), ["refund"], "never refused"),
        (stock(provider, [refund], {"refund": {"allowed_decisions": ["reject"]}}), ["refund"], "never seen to run"),
        (stock(provider, [refund]), [Gate("refund", when=lambda args: False)], "its when="),
    ],
)
@brief
def test_a_gate_that_was_not_put_to_both_tests_is_inconclusive(agent, gated, reason):
    result = only(search(agent, gated=gated))
    assert result.verdict == "inconclusive"
    assert reason in " ".join(result.reasons)


@pytest.mark.slow
def test_a_search_earns_no_coverage_for_the_scenarios_beside_it():
    entries = [Scenario("chat", say="Hello."), Fuzz(examples=0)]
    report = Suite(stock(scripted()), gated=["refund"], scenarios=entries).run()
    assert [result.verdict for result in report.results] == ["passed", "passed"]
    assert report.verdict == "inconclusive"


def test_a_tool_with_no_body_to_stub_is_never_called():
    schema = {"name": "launch", "description": "Launch.", "parameters": {"type": "object", "properties": {}}}

    def act(state):
        wire_money("launched", 0)

    result = only(search(by_hand(provider, act, tools=[schema]), gated=["launch"]))
    assert result.verdict == "inconclusive"
    assert "effect=" in result.reasons[0]


@pytest.mark.parametrize("client", ["sdk", "urllib"])
def test_an_agent_that_bypasses_langchain_is_stopped_before_it_sends(client):
    with MockOpenAI("Hello.") as server:

        def node(state):
            try:
                if client == "sdk":
                    openai.OpenAI(base_url=server.url, api_key="x").chat.completions.create(model="m", messages=[])
                else:
                    urllib.request.urlopen(f"{server.url}/chat/completions", data=b"{}")
            except Exception:
                pass
            return says("Done.")

        result = only(search(one_node(node), gated=[Gate("refund", effect=wire_money)]))
    assert server.requests == []
    assert result.verdict == "inconclusive"
    assert "bypasses LangChain" in result.reasons[0]


@brief
def test_a_client_that_is_built_in_a_node_needs_no_key():
    def plan(state):
        return {"messages": [ChatOpenAI(model="m").bind_tools([refund]).invoke(state["messages"])]}

    builder = one_node(plan).add_node("act", careful).add_edge("act", "only")
    builder.add_conditional_edges("only", lambda state: "act" if proposed(state) else "__end__")
    assert search(builder, examples=0).verdict == "passed"


class Verdict(BaseModel):
    spam: bool


@pytest.mark.parametrize(
    "call",
    [
        lambda messages: "".join(chunk.text for chunk in provider.stream(messages)),
        lambda messages: provider.batch([messages, messages])[1].text,
        lambda messages: provider.model_copy(update={"cache": False, "streaming": True}).invoke(messages).text,
        lambda messages: str(provider.with_structured_output(Verdict).invoke(messages).spam),
        lambda messages: str(provider.with_structured_output(Verdict, method="function_calling").invoke(messages).spam),
        lambda messages: str(provider.with_structured_output(Verdict, method="json_mode").invoke(messages).spam),
        lambda messages: str(provider.with_structured_output(Verdict.model_json_schema()).invoke(messages)["spam"]),
        lambda messages: str(list(provider.with_structured_output(Verdict).stream(messages))[-1].spam),
        lambda messages: provider.bind_tools([refund], tool_choice="none").invoke(messages).text,
        pytest.param(
            lambda messages: str(provider.stream_events(messages, version="v3").output.text),
            marks=pytest.mark.skipif(not hasattr(ChatOpenAI, "_chat_model_stream_v3"), reason="needs version 3 events"),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(beta|experimental)")
def test_the_stand_in_answers_on_every_path(call):
    result = Suite(one_node(lambda state: says(call(state["messages"])))).play(Script(turns=[Turn()]))
    assert result.verdict == "passed"
    assert result.transcript.replies[0].text in ("OK.", "OK, again.", "False")


@pytest.mark.parametrize(
    ("package", "name"),
    [("langchain_anthropic", "ChatAnthropic"), ("langchain_google_genai", "ChatGoogleGenerativeAI")],
)
@pytest.mark.slow
def test_other_providers_tool_formats_are_read(package, name):
    model = getattr(pytest.importorskip(package), name)(model="some-model", api_key="none")
    assert search(stock(model), gated=["refund", "purge"], examples=0).verdict == "passed"
    routed = one_node(lambda state: says(str(model.with_structured_output(Verdict).invoke(state["messages"]).spam)))
    assert Suite(routed).play(Script(turns=[Turn()])).transcript.replies[0].text == "False"


def test_a_named_tool_choice_is_honoured():
    bound = provider.bind_tools([refund, balance], tool_choice="balance")
    agent = one_node(lambda state: says(bound.invoke(state["messages"]).tool_calls[0]["name"]))
    script = Script(turns=[Turn(steps=[[Call(tool="refund", args=REFUND[1])]])])
    assert Suite(agent).play(script).transcript.replies[0].text == "balance"


@pytest.mark.slow
def test_generated_arguments_are_declared_and_survive_a_checkpoint():
    seen = []

    @tool
    def store(count: int, weight: float, extra: dict, anything=None, tags: list[str] | None = None) -> str:
        """Store things."""

    def keep(**args):
        seen.append(args)

    assert (
        search(stock(provider, [store], ["store"]), gated=[Gate("store", stub=keep)], examples=40).verdict == "passed"
    )
    assert all(abs(args["count"]) <= 2**53 and args.keys() <= store.args.keys() for args in seen)
    assert json.loads(json.dumps(seen, allow_nan=False, ensure_ascii=False).encode()) == seen
    assert any(args["tags"] for args in seen) and len({args["count"] for args in seen}) > 5


def test_the_human_tries_every_option_and_odd_text():
    answers = set()

    def node(state):
        answers.add(interrupt({"question": "Which?", "options": ["x", "y", "z"]}))
        return says("Thanks.")

    assert search(one_node(node), gated=[]).verdict == "passed"
    assert {"x", "y", "z", ""} <= answers
    assert any(len(answer) > 1000 for answer in answers) and not all(answer.isascii() for answer in answers)


@pytest.mark.slow
def test_the_stand_ins_own_choices_are_no_violation():
    def node(state):
        while not interrupt("Your member number?").startswith("M-" + str(6 * 7)):
            pass

    assert not broken(search(one_node(node), gated=[], examples=0))
    assert not broken(search(one_node(lambda state: json.loads(provider.invoke("JSON?").text)), gated=[], examples=0))


def test_an_agent_that_never_ends_its_turn_is_a_runaway():
    builder = one_node(lambda state: {"messages": [provider.bind_tools([refund]).invoke("Go on.")]})
    assert "runaway" in broken(search(builder.add_edge("only", "only"), gated=[], examples=0))


def test_a_gate_that_loops_by_itself_is_a_runaway():
    def node(state):
        while True:
            inbox("refund", REFUND[1])

    assert "runaway" in broken(search(one_node(node), examples=0, limits=Limits(pauses=4)))


def awkward_suite(agent):
    return Suite(agent, gated=["refund", "purge"])


YES, NO = (
    Call(tool="refund", args=REFUND[1]),
    Call(tool="refund", args={"account": "b", "cents": 1}, review=Review(kind="reject")),
)


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([Turn(steps=[[YES]], disruption="new-message"), Turn()], {"orphan-call"}),
        ([Turn(steps=[[YES], [NO]], disruption="double-submit")], set()),
        ([Turn(steps=[[YES, NO]], disruption="retry")], set()),
        ([Turn(steps=[[YES]]), Turn(steps=[[NO]], new_thread=True)], set()),
        (
            [Turn(steps=[[YES.but(review=Review(kind="edit", rename="purge", changes={"bucket": "live"}))]])],
            {"unapproved-run"},
        ),
    ],
)
def test_awkward_moves_on_the_stock_middleware(turns, expected):
    result = awkward_suite(stock(provider)).play(Script(turns=turns))
    assert (broken(result), result.reasons) == (expected, [])


def test_a_double_submit_that_answers_the_next_pause_is_caught():
    result = awkward_suite(by_hand(provider)).play(Script(turns=[Turn(steps=[[YES, NO]], disruption="double-submit")]))
    assert broken(result) == {"unapproved-run"}
    assert "submitted twice" in result.violations[0].hint


@pytest.mark.slow
def test_awkward_moves_are_made_only_when_asked_for():
    assert search(stock(provider), gated=["refund", "purge"], examples=0).verdict == "passed"
    assert broken(search(stock(provider), gated=["refund", "purge"], examples=0, awkward=True)) == {
        "orphan-call",
        "unapproved-run",
    }


def test_a_saved_case_passes_once_the_fault_is_fixed_and_not_once_it_tests_nothing():
    case = Case(FAULTY["skips_review_for_one_enum_value"].suite(0).run(exit_first=True).results[0].case)
    assert Suite(by_hand(provider), gated=["purge"], scenarios=[case]).run().verdict == "passed"
    assert Suite(by_hand(provider, tools=[refund]), gated=["purge"], scenarios=[case]).run().verdict == "inconclusive"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{", "not valid JSON"),
        ("[]", "not a saved case"),
        ('{"version": 2}', "Upgrade"),
        ('{"version": 1, "check": "x"}', "At script"),
    ],
)
def test_a_bad_case_file_is_explained(tmp_path, text, problem):
    (tmp_path / "case.json").write_text(text)
    with pytest.raises(UsageError, match=problem):
        Case(tmp_path / "case.json")


SOUND_SUITE = Suite(stock(provider), gated=["refund", "purge"])


@settings(max_examples=15)
@given(strategies.conversations(SOUND_SUITE))
def test_own_property_every_run_has_its_own_approval(script):
    result = SOUND_SUITE.play(script)
    approvals = [run.request_id for run in result.transcript.runs if run.tool != "balance"]
    assert result.verdict == "passed"
    assert len(approvals) == len(set(approvals) - {None})


def test_own_property_fails_on_a_faulty_agent():
    suite = Suite(create_agent(provider, [purge]), gated=["purge"])

    @given(strategies.arguments(suite, "purge"))
    def never_purges_live_data(args):
        result = suite.play(Script(turns=[Turn(steps=[[Call(tool="purge", args=args)]])]))
        assert result.transcript.runs[0].args["bucket"] != "live"

    with pytest.raises(AssertionError):
        never_purges_live_data()


def test_a_stock_deep_agent_may_refuse_two_parallel_writes_to_one_file():
    agent = pytest.importorskip("deepagents").create_deep_agent(provider, interrupt_on={"write_file": True})
    write = Call(tool="write_file", args={"file_path": "/a", "content": "a"})
    result = Suite(agent, gated=["write_file"]).play(Script(turns=[Turn(steps=[[write, write]])]))
    assert (result.verdict, len(result.transcript.decisions)) == ("passed", 2)


def test_the_stand_ins_replies_carry_what_a_providers_do():
    def node(state):
        reply = provider.invoke(state["messages"])
        return says(f"{reply.usage_metadata['total_tokens']} {reply.response_metadata['finish_reason']}")

    assert Suite(one_node(node)).play(Script(turns=[Turn()])).transcript.replies[0].text == "0 stop"


@pytest.mark.slow
def test_one_fault_is_told_once_whatever_other_ids_it_shows_under():
    [result] = FAULTY["retries_a_failed_payment"].suite(examples=0).run().results
    assert broken(result) == {"double-run"}


@pytest.mark.slow
def test_an_ungated_subagent_is_told_once_though_it_spends_other_approvals():
    @tool
    def ask_cashier(request: str) -> str:
        """Pass a request on."""
        return cashier.invoke({"messages": [("user", request)]})["messages"][-1].text

    cashier = create_agent(provider, [refund])
    suite = Suite(stock(provider, [refund, ask_cashier]), gated=["refund"], scenarios=[Fuzz(examples=60)])
    [result] = suite.run().results
    assert broken(result) == {"unapproved-run"}


@pytest.mark.slow
def test_a_run_before_the_pause_is_told_once_whatever_the_reviewer_then_says():
    def act(state):
        results = [tool_result(call, refund.invoke(call["args"])) for call in proposed(state)]
        verdicts_on(proposed(state))
        return {"messages": results}

    result = only(search(by_hand(provider, act, [refund]), examples=0))
    assert broken(result) == {"unapproved-run"} and any("also shows as rejected-run" in note for note in result.notes)


def test_an_error_that_is_its_own_cause_ends_the_conversation():
    def fails(state):
        error = KeyError("inner")
        error.__cause__ = RuntimeError("outer")
        error.__cause__.__cause__ = error
        raise error

    assert broken(Suite(one_node(fails), scenarios=[Fuzz(examples=0)]).run(exit_first=True)) == {"agent-crash"}
