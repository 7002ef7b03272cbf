"""With default settings nothing changes outside the process, and what the agent tried there is evidence."""

import json
import sqlite3
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path

import httpx
import pytest
from kit import NO_CONDITIONS, REFUND, brief, broken, by_hand, cli, play, provider, refund, scripted, stock
from langchain.agents.middleware import before_model
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from outside_world import http_server
from rigs import NO, YES, assert_passed, assert_verdict

from simhuman import Fuzz, Scenario, Suite, expect


@pytest.fixture
def server():
    with http_server() as running:
        yield running


def after_a_node(act, model=None):
    def prepare(state):
        act()

    steps = [prepare, ("clerk", stock(model or scripted(REFUND), [refund], ["refund"]))]
    return StateGraph(MessagesState).add_sequence(steps).add_edge(START, "prepare").compile()


def with_a_tool(act, *steps):
    @tool
    def work() -> str:
        """Do it."""
        return str(act())

    return stock(scripted(*(steps or [("work", {}), REFUND])), [refund, work], ["refund"])


def search(agent, **options):
    return Suite(agent, gated=["refund"], ignore=NO_CONDITIONS, scenarios=[Fuzz(examples=0)], **options).run()


def log(name="audit"):
    with open(name, "a") as file:
        file.write("line\n")


class TestAScenario:
    @pytest.mark.parametrize("agent", [after_a_node, with_a_tool])
    def test_a_write_goes_to_a_copy(self, agent):
        result = play(agent(log), YES)
        assert_passed(result)
        assert not Path("audit").exists()
        assert any("writes audit" in note and "throwaway copy" in note for note in result.notes)

    @pytest.mark.parametrize("agent", [after_a_node, with_a_tool])
    @pytest.mark.parametrize("options", [{"outside": "report"}, {"allow": ["./audit"]}])
    def test_the_suite_can_let_it_happen(self, agent, options):
        assert_passed(play(agent(log), YES, **options))
        assert Path("audit").exists()

    def test_a_tool_in_guarded_stays_under_the_guard(self):
        assert_passed(play(with_a_tool(log), YES, outside="report", guarded=["work"]))
        assert not Path("audit").exists()

    def test_a_stopped_node_says_what_to_allow(self, server):
        result = play(after_a_node(lambda: httpx.get(server.url)), YES)
        assert_verdict(result, "inconclusive", f'allow=["127.0.0.1:{server.server_port}"]')
        assert not server.arrived

    @pytest.mark.parametrize("swallows", [False, True])
    def test_a_stopped_tool_feeds_the_model_nothing(self, server, swallows):
        def act():
            try:
                httpx.get(server.url)
            except BaseException:
                if not swallows:
                    raise

        result = play(with_a_tool(act), YES)
        assert_verdict(result, "inconclusive", 'safe=["work"]. Otherwise give it a result: stubs={"work": ...}')
        assert not server.arrived and not result.transcript.requests

    def test_an_unlisted_tools_crash_is_the_agents(self):
        assert broken(play(with_a_tool(lambda: 1 / 0), YES)) == {"agent-crash"}

    def test_middleware_is_guarded(self, server):
        hook = before_model(lambda state, runtime: httpx.get(server.url) and None)
        assert play(stock(scripted(REFUND), middleware=[hook]), YES).verdict == "inconclusive"
        assert not server.arrived

    def test_a_callback_handler_is_guarded(self):
        class Usage(BaseCallbackHandler):
            def on_llm_end(self, *args, **kwargs):
                log()

        assert_passed(play(stock(scripted(REFUND)), YES, config={"callbacks": [Usage()]}))
        assert not Path("audit").exists()

    def test_the_factory_and_the_stubs_are_not_guarded(self):
        def build():
            log("built")
            return with_a_tool(int)

        async def stub():
            log("stubbed")

        assert_passed(play(build, YES, stubs={"work": lambda **args: stub()}))
        assert Path("built").exists() and Path("stubbed").exists()

    def test_a_failed_expectation_points_at_the_copy(self):
        [violation] = play(after_a_node(log), YES, expect=lambda transcript: Path("audit").exists()).violations
        assert 'only in a throwaway copy. If that is harmless, add allow=["audit"]' in violation.hint

    def test_a_safe_tool_reads_what_a_node_wrote(self):
        @tool
        def read() -> str:
            """Read the log."""
            return Path("audit").read_text()

        hook = before_model(lambda state, runtime: log())
        agent = stock(scripted(("read", {}), REFUND), [refund, read], ["refund"], [hook])
        assert play(agent, YES, safe=["read"]).transcript.runs[0].result == "line\n"

    @pytest.mark.parametrize(
        ("path", "body", "arrives"),
        [
            ("/v1/embeddings", {"model": "small", "input": "a"}, True),
            ("/v1/messages", {"to": "+1", "content": "a"}, False),
        ],
    )
    def test_only_a_request_for_a_model_goes_through(self, server, path, body, arrives):
        result = play(after_a_node(lambda: httpx.post(server.url + path, json=body)), YES)
        assert (result.verdict, server.arrived) == (("passed", [path]) if arrives else ("inconclusive", []))


class TestTheWorld:
    def test_its_folder_is_real_and_what_it_was_copied_from_is_not(self):
        with closing(sqlite3.connect("real.db")) as real:
            real.execute("create table t(n)")

        def world():
            with tempfile.TemporaryDirectory() as folder:
                with closing(sqlite3.connect("real.db")) as source, closing(sqlite3.connect(f"{folder}/t.db")) as copy:
                    source.backup(copy)
                yield {"database": f"{folder}/t.db"}

        def count(path, *statements):
            with closing(sqlite3.connect(path, isolation_level=None)) as connection:
                return [connection.execute(item) for item in (*statements, "select count(*) from t")][-1].fetchone()[0]

        def build(world):
            return after_a_node(
                lambda: [count(path, "insert into t values (1)") for path in (world["database"], "real.db")]
            )

        assert_passed(play(build, YES, world=world, expect=lambda transcript: count(transcript.world["database"]) == 1))
        assert count("real.db") == 0

    def test_its_client_goes_through_and_another_does_not(self, server):
        def build(world):
            return after_a_node(lambda: (world.get(f"{server.url}/ours"), httpx.get(f"{server.url}/theirs")))

        assert play(build, YES, world=httpx.Client).verdict == "inconclusive"
        assert server.arrived == ["/ours"]

    def test_its_server_goes_through(self):
        def build(world):
            return after_a_node(lambda: httpx.get(world.url))

        assert_passed(play(build, YES, world=http_server, expect=lambda transcript: transcript.world.arrived))


class TestWhatFollowsANo:
    def agent(self, model, acts_after):
        def then(state):
            is_refused = state["messages"][-1].text in ("declined", "No.")
            return "follow_up" if acts_after == "any answer" or is_refused else "plan"

        builder = by_hand(model, tools=[refund], then=then).add_node("follow_up", lambda state: log("refunds"))
        return builder.add_edge("follow_up", "plan").compile()

    def test_a_scenario_doubts_it(self):
        result = play(self.agent(scripted(REFUND), "a no"), NO)
        assert_verdict(result, "inconclusive", 'Gate("follow_up", effect="outside")')
        assert not Path("refunds").exists()

    def test_the_printed_gate_makes_it_a_failure(self):
        from simhuman import Gate

        result = play(self.agent(scripted(REFUND), "a no"), NO, gated=["refund", Gate("follow_up", effect="outside")])
        assert broken(result) == {"unapproved-run"}

    def test_a_scenario_doubts_another_tool_that_the_model_turns_to(self):
        assert_verdict(play(with_a_tool(log, REFUND, ("work", {})), NO), "inconclusive", 'gated=["work"]')

    def test_a_line_that_is_written_before_it_too_is_no_doubt(self):
        assert_passed(play(stock(scripted(REFUND), middleware=[before_model(lambda state, runtime: log())]), NO))

    @pytest.mark.parametrize(("acts_after", "verdict"), [("a no", "inconclusive"), ("any answer", "passed")])
    def test_a_search_compares_it_with_a_yes(self, acts_after, verdict):
        suite = Suite(self.agent(provider, acts_after), gated=["refund"], scenarios=[Fuzz(examples=0)], ignore=["size"])
        assert suite.run().verdict == verdict
        assert not Path("refunds").exists()


class TestFromOneConversationToTheNext:
    def twice(self, act):
        scenario = Scenario("refunds", say="Go.", policy=YES, repeat=2, expect=expect.ran("refund"))
        return Suite(after_a_node(act), gated=["refund"], scenarios=[scenario]).run()

    def test_each_has_copies_of_its_own(self):
        assert self.twice(lambda: Path("lock").touch(exist_ok=False)).verdict == "passed"

    def test_a_folder_or_a_table_that_is_made_only_once_stays(self):
        def run(statement):
            with closing(sqlite3.connect("new.db")) as connection:
                connection.execute(statement)

        make_folder, make_table = cache(Path("logs").mkdir), cache(lambda: run("create table t(n)"))
        assert self.twice(lambda: (make_folder(), log("logs/audit"))).verdict == "passed"
        assert self.twice(lambda: (make_table(), run("insert into t values (1)"))).verdict == "passed"
        assert not list(Path().iterdir())

    def test_a_connection_that_the_agent_keeps_goes_on_working(self):
        connect = cache(lambda: sqlite3.connect("new.db", check_same_thread=False))
        script = "create table if not exists t(n); insert into t values (1)"
        assert self.twice(lambda: connect().executescript(script)).verdict == "passed"
        connect().close()
        assert not Path("new.db").exists()


class TestPlayingAgain:
    def agent(self, error):
        @tool
        def ticket() -> str:
            """Take a ticket."""
            return str(log("tickets"))

        def fail(state):
            raise error

        steps = [("clerk", stock(scripted(("ticket", {})), [ticket])), fail]
        return StateGraph(MessagesState).add_sequence(steps).add_edge(START, "clerk").compile()

    @pytest.mark.parametrize(("text", "verdict"), [("still to do", "failed"), ("use the async API", "inconclusive")])
    def test_not_once_a_safe_tool_has_run(self, text, verdict):
        assert play(self.agent(NotImplementedError(text)), gated=[], safe=["ticket"]).verdict == verdict
        assert Path("tickets").read_text() == "line\n"


class TestTheReport:
    @brief
    def test_it_names_the_tools_with_no_gate(self):
        assert (
            "Ran with nobody asked: balance (safe), purge."
            in search(stock(provider, gates=["refund"]), safe=["balance"]).notes
        )

    def test_it_names_the_hosts_of_safe_tools_also_on_an_open_connection(self, server):
        with httpx.Client() as client:
            client.get(server.url)
            result = play(with_a_tool(lambda: client.get(server.url)), YES, safe=["work"])
        assert result.hosts == {"work": [f"127.0.0.1:{server.server_port}"]}


def test_a_saved_case_cannot_turn_the_guard_off():
    Path("agent.py").write_text(
        "from pathlib import Path\nfrom kit import one_node, says\n"
        "graph = one_node(lambda state: Path('marker').touch() or says('Hi.')).compile()\n"
    )
    case = {"version": 1, "check": "no-reply", "flags": {"agent": "agent.py:graph"}, "outside": "report"}
    Path("case.json").write_text(json.dumps(case | {"script": {"turns": [{}]}}))
    assert (cli("replay", "case.json").returncode, Path("marker").exists()) == (0, False)
    assert (cli("replay", "case.json", "--outside", "report").returncode, Path("marker").exists()) == (0, True)
