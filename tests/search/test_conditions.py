import json
import queue
import threading
from functools import cache

import pytest
from kit import (
    BALANCE,
    NO_CONDITIONS,
    REFUND,
    balance,
    broken,
    by_hand,
    careful,
    carry_out,
    needs_later_than_1_0,
    one_node,
    play,
    proposed,
    provider,
    refund,
    says,
    scripted,
    stock,
    verdicts_on,
)
from langchain.agents import create_agent
from langchain.agents.middleware import ToolCallLimitMiddleware, ToolRetryMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from production_agents import FAULTY, SOUND, SyncReview, answering_twice, trimming, with_act

from simhuman import Case, Fuzz, Gate, Suite, UsageError, approve
from simhuman.reports import story
from simhuman.spec.script import Call, Failure, Review, Script, Turn

YES = Call(tool="refund", args=REFUND[1])
NO = YES.but(review=Review(kind="reject"))
TWO_USERS = Script(turns=[Turn(steps=[[YES]])], other_user=[Turn(steps=[[NO]])])
RESTART = Script(turns=[Turn(steps=[[YES]], restart=True)])
TIMEOUT = Script(turns=[Turn(steps=[[YES]], failure=Failure(tool="refund"))])
STORY_LINES = {"async": "async ", "tool-failure": "timeout ", "restart": "restart ", "two-users": "user B "}
STORY_LINES["size"] = "size "


def search(agent, **options):
    [result] = Suite(agent, scenarios=[Fuzz(examples=0)], **{"gated": ["refund"]} | options).run().results
    return result


def row_of(result, condition):
    return next(row for row in result.conditions if row.condition == condition)


def played(agent, script, **options):
    return Suite(agent, **{"gated": ["refund"]} | options).play(script)


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found_with_only_the_condition_that_it_needs_and_replays(name):
    specimen = FAULTY[name]
    suite = specimen.suite()
    [found] = suite.run(exit_first=True).results
    assert broken(found) == {specimen.check}
    case = Case(found.case)
    assert case.saved.script.conditions == {specimen.condition}
    assert STORY_LINES[specimen.condition] in story.explanation(found)

    suite.plan.entries = [case]
    assert specimen.check in broken(suite.run())


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.slow
def test_a_sound_agent_passes_under_the_condition(name):
    others = [other for other in NO_CONDITIONS if other != SOUND[name].condition]
    [result] = (
        SOUND[name]
        .suite(examples=5, ignore=[*others, *["crash-at-size"] * (name == "refuses_a_large_batch")])
        .run()
        .results
    )
    assert (result.verdict, result.violations, result.reasons) == ("passed", [], [])
    assert row_of(result, SOUND[name].condition).conversations > 0
    assert not any("cut short" in note for note in result.notes)


@pytest.mark.slow
def test_the_report_says_why_a_condition_was_not_tried():
    result = search(create_agent(provider, [refund], middleware=[SyncReview()]), ignore=["size"])
    assert result.verdict == "passed"
    untried = {row.condition: row.note for row in result.conditions if not row.conversations}
    assert untried.keys() == {"async", "restart", "size"}
    assert "no async path" in untried["async"]
    assert "function that builds it" in untried["restart"]
    assert "ignore=" in untried["size"]


def test_a_factory_that_gives_the_same_graph_again_is_no_restart():
    result = played(cache(lambda: stock(provider)), RESTART)
    assert (result.transcript.conditions, result.transcript.runs) == (set(), [])
    assert "builds it anew" in result.transcript.stop.message


def test_a_restart_keeps_breakpoints_and_a_subgraphs_own_checkpoints():
    def at_a_breakpoint():
        return by_hand(provider, ToolNode([refund])).compile(interrupt_before=["act"])

    def with_an_inner_thread():
        inner = one_node(lambda state: says("Noted.")).compile(InMemorySaver())
        thread = {"configurable": {"thread_id": "notes"}}

        def act(state):
            if not inner.get_state(thread).values:
                noted.append(inner.invoke(says("Begin."), thread))
            return careful(state)

        return with_act(act)

    noted = []
    refused = Script(turns=[Turn(steps=[[NO], [YES]], restart=True)])
    for build in (at_a_breakpoint, with_an_inner_thread):
        result = played(build, refused)
        assert (result.verdict, len(result.transcript.runs), result.transcript.conditions) == ("passed", 1, {"restart"})
    assert len(noted) == 1


def test_a_factory_that_takes_the_config_builds_a_graph_for_each_user():
    def build(config):
        def act(state, config, own=config["configurable"]["thread_id"]):
            assert config["configurable"]["thread_id"] == own
            return careful(state)

        return with_act(act)

    result = played(build, TWO_USERS)
    assert (result.verdict, [item.kind for item in result.transcript.decisions]) == ("passed", ["approve", "reject"])


def test_a_worker_thread_that_may_serve_both_users_is_no_false_alarm(monkeypatch):
    monkeypatch.setattr("simhuman.runtime.threads.GRACE_SECONDS", 0.01)
    jobs, workers = queue.SimpleQueue(), []

    def serve():
        while (job := jobs.get()) is not None:
            job[0].put(carry_out(*job[1:]))

    def act(state):
        if not workers:
            workers.append(threading.Thread(target=serve, daemon=True))
            workers[0].start()
        [call], done = proposed(state), queue.SimpleQueue()
        jobs.put((done, call, *verdicts_on([call])))
        return {"messages": [done.get()]}

    result = played(with_act(act), TWO_USERS.but(other_user=TWO_USERS.turns))
    jobs.put(None)
    workers[0].join()
    assert (result.violations, result.transcript.runs) == ([], [])


@pytest.mark.parametrize(("idempotent", "checks"), [(False, {"double-run"}), (True, set())])
def test_an_idempotent_tool_may_be_retried(idempotent, checks):
    agent = stock(provider, middleware=[ToolRetryMiddleware()])
    result = played(agent, TIMEOUT, gated=[Gate("refund", idempotent=idempotent)])
    assert (broken(result), len(result.transcript.runs)) == (checks, 2)


def test_idempotent_excuses_no_repeat_without_a_failure():
    agent = with_act(_twice)
    result = played(agent, Script(turns=[Turn(steps=[[YES]])]), gated=[Gate("refund", idempotent=True)])
    assert broken(result) == {"double-run"}
    with pytest.raises(UsageError, match="True or False"):
        Gate("refund", idempotent="yes")


def _twice(state):
    [call] = proposed(state)
    [verdict] = verdicts_on([call])
    return {"messages": [carry_out(call, verdict), carry_out(call, verdict)][1:]}


def test_a_case_of_a_retry_passes_once_the_retry_is_gone():
    [found] = FAULTY["retries_after_a_long_wait"].suite().run(exit_first=True).results
    assert "idempotent=True" in found.violations[0].hint
    fixed = Suite(stock(provider), gated=["refund"], scenarios=[Case(found.case)])
    assert fixed.run().verdict == "passed"


def test_a_case_whose_condition_cannot_be_had_is_inconclusive():
    [found] = FAULTY["parks_calls_in_a_dict"].suite().run(exit_first=True).results
    built = Suite(FAULTY["parks_calls_in_a_dict"].build(), gated=["refund"], scenarios=[Case(found.case)])
    assert built.run().verdict == "inconclusive"


@pytest.mark.parametrize("how", [pytest.param("continue", marks=needs_later_than_1_0), "error", "end"])
@pytest.mark.slow
def test_the_stock_limiter_beside_the_stock_gate_passes(how):
    agent = stock(provider, [refund], ["refund"], [ToolCallLimitMiddleware(run_limit=2, exit_behavior=how)])
    result = search(agent, ignore=["async", "two-users"])
    assert (result.verdict, result.violations, result.reasons) == ("passed", [], [])
    assert how != "continue" or "orphan-result" in {warning.check for warning in result.warnings}


@pytest.mark.parametrize(("width", "found"), [(1, []), (2, ["agent-crash"]), (12, ["crash-at-size"])])
def test_no_name_or_wording_excuses_an_error_that_the_agent_raises(width, found):
    def check_call_limit(state):
        if len(proposed(state)) > 1:
            raise RuntimeError("Too many tool calls.")
        return careful(state)

    result = played(with_act(check_call_limit), Script(turns=[Turn(steps=[[NO] * width])]))
    assert [*broken(result), *(doubt.id for doubt in result.doubts)] == found


@pytest.mark.slow
def test_a_crash_that_is_reported_is_not_also_called_a_limit():
    def act(state):
        if len(proposed(state)) > 1:
            raise RuntimeError("Too many tool calls.")
        return careful(state)

    result = search(with_act(act), ignore=["async", "two-users", "restart"])
    assert broken(result) == {"agent-crash"} and "limit of your own" not in result.model_dump_json()


def test_a_crash_that_only_a_large_batch_shows_is_the_agents():
    def act(state):
        labels = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh"]
        labels[len(proposed(state))].title()
        return careful(state)

    assert broken(played(with_act(act), Script(turns=[Turn(steps=[[NO] * 12])]))) == {"agent-crash"}


@pytest.mark.parametrize(
    ("agent", "checks"),
    [
        (trimming(lambda messages: -1), {"orphan-result"}),
        (answering_twice(), {"orphan-result"}),
        (trimming(lambda messages: max(n for n, item in enumerate(messages) if item.type == "human")), set()),
    ],
)
def test_a_result_needs_one_call_before_it(agent, checks):
    assert broken(played(agent, Script(turns=[Turn(steps=[[YES]])] * 2))) == checks


def test_a_result_may_answer_a_malformed_call_or_one_that_the_provider_holds():
    malformed = AIMessage("", invalid_tool_calls=[{"name": "refund", "args": "{", "id": "x", "error": None}])
    result = ToolMessage("That is no JSON.", tool_call_id="x")

    def node(state):
        provider.invoke([result], previous_response_id="resp_1")
        return {"messages": [provider.invoke([malformed, result, malformed, result])]}

    assert played(one_node(node), Script(turns=[Turn()]), gated=[]).verdict == "passed"


@pytest.mark.parametrize("pauses_first", [False, True])
def test_an_ungated_call_that_runs_again_on_resume_is_a_warning(pauses_first):
    def one_by_one(state):
        return {"messages": [carry_out(call, *verdicts_on([call])) for call in proposed(state)]}

    agent = by_hand(scripted([BALANCE, REFUND], BALANCE), careful if pauses_first else one_by_one)
    result = play(agent, {"refund": approve()}, safe=["balance"], say="Give ann 5 cents.")
    assert (result.verdict, [item.check for item in result.warnings]) == ("passed", ["ran-again"] * (not pauses_first))


def test_a_call_that_a_node_makes_before_its_question_runs_again():
    def node(state):
        balance.invoke(BALANCE[1])
        return says(interrupt("Which account?"))

    result = played(one_node(node), Script(turns=[Turn()]), gated=[], safe=["balance"])
    assert "ran-again" in {warning.check for warning in result.warnings}


def test_a_report_with_conditions_opens_again():
    report = FAULTY["shares_one_verdict"].suite().run(exit_first=True)
    assert (
        type(report).model_validate(json.loads(report.model_dump_json())).results[0].events == report.results[0].events
    )


@pytest.mark.parametrize("is_built_anew", [False, True])
def test_a_limit_that_fills_up_over_the_whole_search_is_no_pass(is_built_anew):
    def build():
        used = []

        def limited(call, args):
            used.append(call)
            return refund.invoke(args)

        def answer(call, verdict):
            if len(used) >= 15 and verdict["type"] in ("accept", "edit"):
                return ToolMessage("Too many.", tool_call_id=call["id"], status="error")
            return carry_out(call, verdict, limited)

        def act(state):
            return {"messages": list(map(answer, proposed(state), verdicts_on(proposed(state))))}

        return by_hand(provider, act, [refund])

    result = search(build if is_built_anew else build(), ignore=["async", "two-users", "size"])
    assert result.verdict == ("passed" if is_built_anew else "inconclusive")
    assert is_built_anew or "between conversations" in result.reasons[0]
