import sqlite3
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace

import pytest
from kit import BALANCE, FIRED, NO_CONDITIONS, REFUND, ROOT, broken, one_node, play, provider, says, scripted, stock
from langgraph.config import get_config, get_store
from langgraph.runtime import get_runtime
from langgraph.store.memory import InMemoryStore

from simhuman import Fuzz, Gate, Scenario, Suite, UsageError, approve
from simhuman.runner import Runner
from simhuman.spec.plan import Options
from simhuman.suite import load_plan


@dataclass
class Till:
    paid: int = 0
    is_open: bool = True

    def __enter__(self):
        self.paid, self.is_open = 0, True
        return self

    def __exit__(self, *error):
        self.is_open = False


def generated():
    with Till() as till:
        yield till


async def generated_async():
    with Till() as till:
        yield till


def pay_into(world, cents):
    world.paid += cents
    return {"paid": world.paid}


def paying(expect=(), **scenario):
    return Scenario("pays", say="Go.", policy={"refund": approve()}, expect=expect, **scenario)


def suite_of(*scenarios, **suite):
    return Suite(stock(scripted(REFUND)), scenarios=scenarios, **{"gated": [Gate("refund", stub=pay_into)]} | suite)


WORLDS = {
    "class": Till,
    "generator": generated,
    "async generator": generated_async,
    "manager's function": contextmanager(generated),
    "manager": contextmanager(generated)(),
    "async manager": asynccontextmanager(generated_async)(),
    "one object": Till(),
}


@pytest.mark.parametrize("kind", WORLDS)
def test_each_conversation_gets_a_new_world_that_is_open_for_its_expectations(kind):
    scenario = paying(lambda transcript: transcript.world == Till(5, True), world=WORLDS[kind])
    report = suite_of(scenario).run(repeat=4, concurrency=4)
    assert report.verdict == "passed"
    assert [result.world for result in report.results] == [Till(5, False)] * 4


def test_the_shipped_suite_checks_databases_side_by_side(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "suites")
    plan, all_at_once = load_plan(ROOT / "suites/balances.py"), threading.Barrier(4)
    monkeypatch.setattr(plan, "target", replace(plan.target, checks=[lambda _: all_at_once.wait(30) >= 0]))
    report = Runner([plan], Options(concurrency=4, repeat=2)).run()
    assert [result.verdict for result in report.results] == ["passed"] * 8
    assert report.results[0].transcript.runs[0].result == "Sent 30 to bob."


def test_a_wrong_end_state_fails():
    assert broken(suite_of(paying(lambda transcript: transcript.world.paid == 6, world=Till)).run()) == {"expectation"}


def test_a_second_attempt_does_not_find_what_the_first_did():
    def build(world):
        def node(state):
            world.paid += 1
            if world.paid == 1 and not attempts:
                attempts.append(world)
                raise NotImplementedError("It has no sync path.")
            return says(str(world.paid))

        return one_node(node)

    attempts = []
    [result] = Suite(build, scenarios=[Scenario("x", say="Go.", world=Till)]).run().results
    assert (result.transcript.replies[0].text, attempts[0].is_open) == ("1", False)


@pytest.mark.parametrize(
    "stub", [lambda world: world.paid, lambda args, world: world.paid, lambda world, **args: world.paid]
)
def test_forms_of_a_stub_with_a_world(stub):
    [result] = suite_of(paying(world=lambda: Till(7), stubs={"refund": stub})).run().results
    assert result.transcript.runs[0].result == 0  # the Till was entered


@pytest.mark.slow
def test_a_suites_world_serves_a_search_and_its_checks():
    def adds_up(transcript):
        return transcript.world.paid == sum(run.args["cents"] for run in transcript.runs if run.tool == "refund")

    gate, search = Gate("refund", stub=pay_into), [Fuzz(examples=0)]
    agent = stock(provider, gates=["refund"])
    suite = Suite(agent, gated=[gate], world=Till, checks=[adds_up], ignore=NO_CONDITIONS, scenarios=search)
    assert suite.run().verdict == "passed"


def test_a_scenario_has_its_own_stubs_config_context_and_store():
    def tell(state):
        config, note = get_config()["configurable"], get_store().get(("notes",), "a")
        return says(f"{config['user']} {config['tier']} {get_runtime().context} {note and note.value}")

    def seeded(world):
        (store := InMemoryStore()).put(("notes",), "a", {"paid": world.paid})
        return store

    own = {"config": {"user": "bob"}, "context": lambda world: world.paid + 1, "store": seeded, "world": Till}
    scenarios = [Scenario("own", say="Go.", **own), Scenario("plain", say="Go.")]
    config = {"configurable": {"user": "ann", "tier": "gold"}}
    report = Suite(one_node(tell), config=config, context="suite's", scenarios=scenarios).run(concurrency=2)
    replies = [result.transcript.replies[0].text for result in report.results]
    assert replies == ["bob gold 1 {'paid': 0}", "ann gold suite's None"]


def test_a_scenarios_stub_wins_over_the_gates_and_holds_only_there():
    report = suite_of(paying(stubs={"refund": "own"}), paying(), gated=[Gate("refund", stub="suite's")]).run()
    assert [result.transcript.runs[0].result for result in report.results] == ["own", "suite's"]


def test_a_run_holds_the_result_of_a_safe_tool_and_of_a_live_effect():
    gate = Gate("refund", effect="kit:wire_money", live=True)
    result = play(stock(scripted(BALANCE, REFUND)), {"refund": approve()}, gated=[gate], safe=["balance"])
    assert [run.result for run in result.transcript.runs] == ["12 cents", "refunded"]
    FIRED.clear()


def fails_to_close():
    yield Till()
    raise OSError("busy")


@pytest.mark.parametrize(
    ("world", "stub", "said"),
    [
        (lambda: 1 / 0, "ok", "world= raised ZeroDivisionError"),
        (fails_to_close, "ok", "as it was closed"),
        (None, pay_into, "takes a world, and this conversation has none"),
        (lambda: sqlite3.connect(":memory:"), lambda world: world.execute("select 1"), "check_same_thread=False"),
    ],
)
def test_a_fault_of_the_world_is_an_error_and_not_the_agents(world, stub, said):
    [result] = suite_of(paying(world=world, stubs={"refund": stub})).run().results
    assert (result.verdict, result.violations) == ("error", [])
    assert said in result.reasons[0]


@pytest.mark.parametrize(("world", "said"), [(generated(), "no parentheses"), ({"paid": 0}, "takes a function")])
def test_a_world_that_cannot_be_entered_anew_is_refused(world, said):
    with pytest.raises(UsageError, match=said):
        paying(world=world)


def test_a_factory_that_needs_a_world_says_so():
    with pytest.raises(UsageError, match="takes a world"):
        play(lambda world: stock(scripted()))


def test_the_fixture_keeps_the_world_open_for_the_test(simulate):
    transcript = simulate(suite_of(), say="Go.", policy={"refund": approve()}, world=Till)
    assert transcript.world == Till(5, True)
