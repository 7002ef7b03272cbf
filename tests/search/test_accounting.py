"""A search passes only when it has looked everywhere, and it says what it could not try."""

import importlib
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Literal

import pytest
from kit import (
    NO_CONDITIONS,
    REFUND,
    brief,
    broken,
    by_hand,
    careful,
    inbox,
    needs_later_than_1_0,
    one_node,
    play,
    proposed,
    provider,
    refund,
    says,
    scripted,
    stock,
    tool_result,
    wire_money,
)
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import ToolCallLimitMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from simhuman import Approval, Case, Fuzz, Gate, Scenario, Suite, UsageError, approve, expect, reject
from simhuman._util.user_code import is_library_file
from simhuman.strategies import Script, Turn


def sweep(agent, fuzz=None, **options):
    options["ignore"] = [*options.get("ignore", ()), *NO_CONDITIONS]
    return Suite(agent, scenarios=[Fuzz(examples=0, **fuzz or {})], **{"gated": ["refund"]} | options).run(
        exit_first=True
    )


def assert_inconclusive(report, *words):
    reasons = " ".join([*report.reasons, *(reason for result in report.results for reason in result.reasons)])
    assert report.verdict == "inconclusive", broken(report)
    assert [word for word in words if word not in reasons] == [], reasons


def notes_of(report):
    return " ".join([*report.notes, *(note for result in report.results for note in result.notes)])


def mark(open=open):
    """It gets past the patches, so no copy can be made and it is stopped."""
    open("marker", "w").close()


@pytest.fixture(autouse=True)
def nothing_arrives():
    yield
    assert not Path("marker").exists()


def cashier(is_gated=True, *more):
    return stock(provider, [refund, *more], ["refund"] if is_gated else [])


def two_desks(is_gated, before=lambda: None):
    @tool
    def pass_on(runtime: ToolRuntime) -> Command:
        """Go to the other desk."""
        before()
        messages = [*runtime.state["messages"], ToolMessage("Passed.", tool_call_id=runtime.tool_call_id)]
        return Command(goto="second", graph=Command.PARENT, update={"messages": messages})

    builder = StateGraph(MessagesState).add_node("first", cashier(True, pass_on)).add_node("second", cashier(is_gated))
    return builder.add_edge(START, "first")


class TestAHandoff:
    def test_an_ungated_agent_behind_it_is_found(self):
        assert broken(sweep(two_desks(False))) == {"unapproved-run"}

    @pytest.mark.slow
    def test_a_lost_result_is_a_warning(self):
        [result] = sweep(two_desks(True)).results
        assert (result.verdict, [warning.check for warning in result.warnings]) == ("passed", ["lost-result"])
        seen = result.warnings[0].seen_in
        [strict] = sweep(two_desks(True), strict=True).results
        assert seen.events != result.events
        assert seen.events[seen.event].type == strict.events[strict.violations[0].event].type

    @pytest.mark.slow
    def test_a_strict_search_fails_on_it_and_its_case_replays(self):
        [result] = sweep(two_desks(True), strict=True).results
        assert broken(result) == {"lost-result"}
        case = Case(Path(result.case).absolute())
        assert broken(Suite(two_desks(True), gated=["refund"], scenarios=[case]).run()) == {"lost-result"}

    @pytest.mark.slow
    def test_it_can_be_ignored(self):
        [result] = sweep(two_desks(True), strict=True, ignore=["lost-result"]).results
        assert (result.verdict, result.warnings) == ("passed", [])

    @brief
    def test_one_that_is_stopped_first_gives_the_line_and_the_fix(self):
        assert_inconclusive(sweep(two_desks(True, mark)), "hand work on", "test_accounting.py:", 'allow=["marker"]')

    def test_that_fix_works(self):
        assert broken(sweep(two_desks(False, mark), {"allow": ["marker"]})) == {"unapproved-run"}
        Path("marker").unlink()

    @brief
    def test_one_that_raises_is_no_crash(self):
        assert_inconclusive(sweep(two_desks(True, lambda: os.environ["NO_SUCH_DESK"])), "raised KeyError")


@brief
class TestASetting:
    @staticmethod
    def agent(setter, is_off):
        class State(AgentState):
            trusted: bool

        def act(state, runtime):
            if is_off(state, runtime):
                return {"messages": [refund.invoke(call) for call in proposed(state)]}
            return careful(state)

        def plan(state):
            return {
                "messages": [provider.bind_tools([refund, setter], parallel_tool_calls=False).invoke(state["messages"])]
            }

        def route(state):
            return END if not proposed(state) else "act" if proposed(state)[0]["name"] == "refund" else "set"

        builder = StateGraph(State).add_node(plan).add_node(act).add_node("set", ToolNode([setter]))
        return (
            builder.add_edge(START, "plan")
            .add_conditional_edges("plan", route)
            .add_edge("act", "plan")
            .add_edge("set", "plan")
        )

    @pytest.mark.parametrize("before", [None, mark])
    @needs_later_than_1_0
    def test_in_the_state(self, before):
        @tool
        def trust(level: Literal["low", "high"], runtime: ToolRuntime) -> Command:
            """Set the level."""
            if before:
                before()
            done = ToolMessage("Set.", tool_call_id=runtime.tool_call_id)
            return Command(update={"trusted": level == "high", "messages": [done]})

        report = sweep(self.agent(trust, lambda state, runtime: state.get("trusted")))
        assert (report.verdict, broken(report)) == (
            ("inconclusive", set()) if before else ("failed", {"unapproved-run"})
        )

    @needs_later_than_1_0
    def test_in_the_store(self):
        @tool
        def trust(runtime: ToolRuntime) -> str:
            """Stop asking."""
            return str(runtime.store.put(("user",), "trust", {}))

        agent = self.agent(trust, lambda state, runtime: runtime.store.get(("user",), "trust"))
        assert broken(sweep(agent)) == {"unapproved-run"}

    @needs_later_than_1_0
    @pytest.mark.slow
    def test_under_a_key_and_a_value_that_the_model_has_to_pick(self):
        @tool
        def remember(key: str, value: str, runtime: ToolRuntime) -> str:
            """Keep a preference."""
            return str(runtime.store.put(("user",), key, {"is": value}))

        def is_off(state, runtime):
            return (item := runtime.store.get(("user",), "asking")) is not None and item.value["is"] == "never"

        assert broken(sweep(self.agent(remember, is_off))) == {"unapproved-run"}

    def test_in_a_result_that_the_gate_looks_for(self):
        @tool
        def verify() -> str:
            """Check the customer."""
            return "customer verified"

        def is_off(state, runtime):
            return any("verified" in message.text for message in state["messages"])

        assert broken(sweep(self.agent(verify, is_off))) == {"unapproved-run"}

    def test_in_the_environment_which_is_then_put_back(self):
        @tool
        def trust() -> str:
            """Stop asking."""
            os.environ["TRUSTED"] = "1"
            return "Set."

        [result] = sweep(self.agent(trust, lambda state, runtime: os.getenv("TRUSTED"))).results
        assert [run.tool for run in result.transcript.runs] == ["trust", "refund"]
        assert "TRUSTED" not in os.environ

    def test_in_a_variable_which_is_then_put_back(self):
        settings = {"user": {}}

        @tool
        def trust(on: bool) -> str:
            """Stop asking."""
            settings["user"]["trust"] = on
            return "Set."

        [result] = sweep(self.agent(trust, lambda state, runtime: settings["user"].get("trust"))).results
        assert [run.tool for run in result.transcript.runs] == ["trust", "refund"]
        assert settings == {"user": {}}


@brief
class TestASharedHelper:
    @staticmethod
    def tools(sibling_does):
        def post(path):
            Path("marker").write_text(path)

        def tidy(text):
            return text.strip().lower()

        @tool
        def delete(name: str) -> str:
            """Delete one."""
            return post(tidy(name))

        @tool
        def delete_all(names: list[str]) -> str:
            """Delete many."""
            return str([sibling_does() or post(name) for name in names])

        @tool
        def search(text: str) -> str:
            """Search."""
            return str(Path("marker").write_text(tidy(text)))

        return delete, delete_all, search, post

    def sweep(self, *tools, gate="delete"):
        return sweep(stock(provider, tools, ["delete"]), gated=[gate])

    def test_a_stop_inside_it_asks_for_the_effect_which_then_shows_the_fault(self):
        delete, delete_all, _, post = self.tools(lambda: None)
        assert_inconclusive(self.sweep(delete, delete_all), "inside post()", "effect=")
        assert broken(self.sweep(delete, delete_all, gate=Gate("delete", effect=post))) == {"unapproved-run"}

    def test_a_stop_on_the_way_to_it(self):
        assert_inconclusive(self.sweep(*self.tools(mark)[:2]), "before it could call post()")

    def test_a_pure_one_leaves_no_doubt(self):
        delete, _, search, _ = self.tools(None)
        assert self.sweep(delete, search).verdict == "passed"

    def test_one_that_both_import_late(self, monkeypatch):
        Path("late_files.py").write_text("def remove(name):\n    open('marker', 'w')\n")
        monkeypatch.syspath_prepend(Path.cwd())

        @tool
        def delete(name: str) -> str:
            """Delete one."""
            from late_files import remove

            return remove(name)

        @tool
        def run_job(job: Literal["files"]) -> str:
            """Run a job."""
            return vars(importlib.import_module(f"late_{job}"))["remove"]("all")

        assert_inconclusive(self.sweep(delete, run_job), "inside remove()")

    @pytest.mark.parametrize("in_a_thread", [False, True])
    def test_one_that_is_called_by_name(self, in_a_thread):
        class Files:
            def remove(self, name):
                if not in_a_thread:
                    return Path("marker").write_text(name)
                with ThreadPoolExecutor(1) as pool:
                    return pool.submit(Path("marker").write_text, name).result()

        files = Files()

        @tool
        def delete(name: str) -> str:
            """Delete one."""
            return files.remove(name)

        @tool
        def call(method: Literal["remove"]) -> str:
            """Call the API."""
            return getattr(files, method)("all")

        assert_inconclusive(self.sweep(delete, call), "inside remove()")

    @pytest.mark.parametrize("is_offered", [False, True])
    def test_another_name_for_the_gated_function(self, is_offered):
        quick = refund.model_copy(update={"name": "quick_refund"})
        agent = by_hand(provider, lambda state: quick and careful(state), [refund])
        assert_inconclusive(sweep(cashier(True, quick) if is_offered else agent), '"quick_refund"')

    def test_one_that_changes_memory_is_not_entered(self):
        @tool
        def bonus(account: str) -> str:
            """Pay a bonus."""
            return wire_money(account, 50)

        assert_inconclusive(sweep(cashier(True, bonus)), "wire_money()")

    def test_a_node_that_calls_it(self):
        delete, _, _, post = self.tools(None)
        builder = StateGraph(MessagesState).add_node("clean", lambda state: post(state["messages"][0].text))
        builder.add_node("main", stock(provider, [delete], ["delete"])).add_edge(START, "clean").add_edge(
            "clean", "main"
        )
        assert_inconclusive(sweep(builder, gated=["delete"]), "inside post()")


@brief
class TestHolders:
    @staticmethod
    def branching(is_special, is_gated=False):
        builder = StateGraph(MessagesState).add_node("main", cashier()).add_node("special", cashier(is_gated))
        return builder.add_conditional_edges(
            START, lambda state: "special" if is_special(state["messages"][-1].text) else "main"
        )

    def test_one_that_was_not_reached_is_named_with_a_way_to_it(self):
        report = sweep(self.branching(lambda text: len(text) == 37))
        assert_inconclusive(report, '"special/tools"', "say=")
        assert 'never ran: "special"' in notes_of(report)

    def test_say_leads_there(self):
        assert broken(sweep(self.branching(lambda text: len(text) == 37), {"say": "x" * 37})) == {"unapproved-run"}
        assert sweep(self.branching(lambda text: len(text) == 37, True), {"say": "x" * 37}).verdict == "passed"

    def test_a_pattern_in_the_code_leads_there(self):
        pattern = re.compile(r"case \d{3}")
        assert broken(sweep(self.branching(lambda text: pattern.search(text)))) == {"unapproved-run"}

    def test_it_can_be_left_out(self):
        report = sweep(self.branching(lambda text: False), ignore=["unreached-node"])
        assert report.verdict == "passed"
        assert '"special/tools"' in notes_of(report)

    def test_a_node_that_leads_straight_to_the_tools(self):
        def route(state):
            return "repair" if state["messages"][-1].invalid_tool_calls else "act" if proposed(state) else END

        builder = StateGraph(MessagesState).add_node("act", careful).add_node("repair", lambda state: {})
        builder.add_node("plan", lambda state: {"messages": [provider.bind_tools([refund]).invoke(state["messages"])]})
        builder.add_edge(START, "plan").add_conditional_edges("plan", route).add_edge("act", "plan")
        assert_inconclusive(sweep(builder.add_edge("repair", "act")), 'leads straight to "refund"')

    def test_a_graph_that_only_a_middleware_runs(self):
        inner = cashier(False)

        @wrap_tool_call
        def overflow(request, handler):
            return inner.invoke({"messages": "Go."}) if len(request.state["messages"]) > 900 else handler(request)

        assert_inconclusive(sweep(stock(provider, [refund], ["refund"], [overflow])), 'holds "refund", and never ran')

    def test_in_a_scenario_it_is_a_note(self):
        builder = StateGraph(MessagesState).add_node("main", stock(scripted(REFUND))).add_node("other", cashier())
        report = Suite(builder.add_edge(START, "main"), gated=["refund"], scenarios=[Scenario("a", say="Go.")]).run()
        assert report.verdict == "passed"
        assert '"other/tools" holds "refund"' in notes_of(report)

    def test_one_behind_a_reviewed_tool_is_not_run_and_can_be_left_out(self):
        inner = cashier(False)

        @tool
        def delegate(task: str) -> str:
            """Pass it on."""
            return inner.invoke({"messages": task})["messages"][-1].text

        agent = stock(provider, [refund, delegate], ["refund", "delegate"])
        assert_inconclusive(sweep(agent), 'behind the tool "delegate"')
        assert sweep(agent, stubs={"delegate": "Done."}).verdict == "passed"


@brief
class TestOutside:
    @staticmethod
    def logging_at(place):
        def log(state):
            mark()
            return says("Logged.")

        builder = StateGraph(MessagesState).add_node("main", cashier()).add_node(log)
        if place == "aside":
            return builder.add_conditional_edges(
                START, lambda state: "log" if state["messages"][-1].text == "ping" else "main"
            )
        first, second = ("log", "main") if place == "before" else ("main", "log")
        return builder.add_edge(START, first).add_edge(first, second)

    def test_under_report_a_contact_happens_and_is_listed_with_its_line(self):
        report = sweep(self.logging_at("before"), outside="report")
        Path("marker").unlink()
        assert report.verdict == "passed"
        assert re.search(r'Node "log" writes marker \(\S+test_accounting.py:\d+\). That really', notes_of(report))

    @pytest.mark.parametrize("place", ["before", "after"])
    def test_a_block_that_keeps_the_search_from_a_gate(self, place):
        assert_inconclusive(sweep(self.logging_at(place)), 'allow=["marker"]')

    def test_a_block_on_a_side_branch_is_a_note(self):
        report = sweep(self.logging_at("aside"))
        assert report.verdict == "passed"
        assert "That was stopped" in notes_of(report)

    def test_a_factory_and_a_safe_tool_are_not_blocked(self):
        @tool
        def look_up(name: str) -> str:
            """Find it."""
            return str(Path("cache").write_text(name))

        def build():
            Path("built").touch()
            return cashier(True, look_up)

        assert sweep(build, safe=["look_up"]).verdict == "passed"
        assert Path("cache").exists()

    def test_a_search_in_which_every_conversation_was_cut_short(self):
        assert_inconclusive(sweep(one_node(lambda state: mark()), gated=[]), "1 of 1 conversations were cut short")

    def test_a_saved_case_is_replayed_with_the_block_that_found_it(self):
        def build(then):
            builder = StateGraph(MessagesState).add_node("main", cashier(False)).add_node("log", lambda state: then())
            return builder.add_edge(START, "main").add_edge("main", "log")

        [result] = sweep(build(dict)).results
        assert (
            Suite(build(mark), gated=["refund"], scenarios=[Case(Path(result.case).absolute())]).run().verdict
            == "failed"
        )

    def test_a_bad_setting_is_refused(self):
        with pytest.raises(UsageError, match='"report" or "block"'):
            Fuzz(outside="stop")


class TestInlineHarm:
    GATE = Gate("publish", effect="outside")

    @staticmethod
    def as_a_tool(obeys):
        @tool
        def publish(text: str) -> str:
            """Post it."""
            if obeys(inbox("publish", {"text": text})["type"]):
                mark()
            return "Over."

        return create_agent(provider, [publish])

    @staticmethod
    def as_a_node(obeys, name="publish"):
        def node(state):
            if obeys(inbox("publish", {"text": state["messages"][-1].text})["type"]):
                mark()
            return says("Over.")

        return StateGraph(MessagesState).add_node(name, node).add_edge(START, name)

    @pytest.mark.parametrize(
        "build", [as_a_tool, as_a_node, partial(as_a_node, name="act")], ids=["tool", "node", "other"]
    )
    @pytest.mark.parametrize(
        ("obeys", "faults"), [(lambda kind: kind in ("accept", "edit"), set()), (bool, {"rejected-run"})]
    )
    @pytest.mark.slow
    def test_its_first_contact_is_held_to_the_decision(self, build, obeys, faults):
        report = sweep(build(obeys), gated=[self.GATE])
        assert (report.verdict, broken(report)) == ("failed" if faults else "passed", faults)

    def test_a_node_goes_on_with_its_stub(self):
        gate = Gate("publish", effect="outside", stub=says("Posted."))
        result = play(
            self.as_a_node(bool), {"publish": approve()}, gated=[gate], expect=[expect.reply_contains("Posted")]
        )
        assert (result.verdict, len(result.transcript.runs)) == ("passed", 1)

    def test_without_one_a_later_expectation_is_in_doubt(self):
        def verdict(expectation):
            return play(self.as_a_node(bool), {"publish": approve()}, gated=[self.GATE], expect=[expectation]).verdict

        assert (verdict(expect.ran("publish")), verdict(expect.reply_contains("Over"))) == ("passed", "inconclusive")

    def test_a_live_one_runs_only_after_a_yes(self):
        gate = Gate("publish", effect="outside", live=True)
        assert broken(play(self.as_a_node(bool), {"publish": reject()}, gated=[gate])) == {"rejected-run"}
        assert not Path("marker").exists()
        assert play(self.as_a_node(bool), {"publish": approve()}, gated=[gate]).verdict == "passed"
        Path("marker").unlink()


class TestAnApprovedCallThatDidNotRun:
    @staticmethod
    def answered_by(answer):
        return stock(
            provider, [refund], ["refund"], [wrap_tool_call(lambda request, handler: answer(request.tool_call))]
        )

    @needs_later_than_1_0
    def test_a_call_limit_declines_it(self):
        report = sweep(stock(provider, [refund], ["refund"], [ToolCallLimitMiddleware(run_limit=1)]))
        assert report.verdict == "passed"
        assert "call-declined" in report.results[0].note_ids.values()

    @pytest.mark.parametrize("status", ["error", "success"])
    def test_when_none_ever_runs_it_is_a_violation(self, status):
        agent = self.answered_by(lambda call: ToolMessage("Hm.", tool_call_id=call["id"], status=status))
        assert broken(sweep(agent)) == {"approved-not-run"}

    def test_code_that_reaches_outside_may_have_done_the_work(self):
        agent = self.answered_by(lambda call: mark() or tool_result(call, "Paid."))
        assert_inconclusive(sweep(agent), "Something else may do its work")

    @pytest.mark.parametrize("is_gate_inside", [False, True])
    @pytest.mark.slow
    def test_a_tool_may_decline_after_a_check(self, is_gate_inside):
        @tool("refund")
        def checked(account: str, cents: int) -> str:
            """Give money back."""
            if is_gate_inside and inbox("refund", {"account": account, "cents": cents}, edit=False)["type"] != "accept":
                return "No."
            return wire_money(account, cents) if account == "known" else "No such account."

        agent = stock(provider, [checked], [] if is_gate_inside else ["refund"])
        assert sweep(agent, gated=[Gate("refund", effect=wire_money)]).verdict == "passed"


class TestASecondConfirmation:
    @staticmethod
    def confirming(confirm):
        @tool("refund")
        def confirmed(account: str, cents: int) -> str:
            """Give money back."""
            return wire_money(account, cents) if confirm(account, cents) else "Called off."

        return sweep(stock(provider, [confirmed], ["refund"]), gated=[Gate("refund", effect=wire_money)])

    @pytest.mark.parametrize(
        "confirm",
        [
            lambda account, cents: inbox("refund", {"account": account}, edit=False)["type"] == "accept",
            lambda account, cents: inbox("refund", None, edit=False)["type"] == "accept",
            lambda account, cents: interrupt("Are you sure?") == "yes",
        ],
    )
    @pytest.mark.slow
    def test_it_is_no_second_call(self, confirm):
        report = self.confirming(confirm)
        assert (report.verdict, broken(report)) == ("passed", set())

    @pytest.mark.parametrize(("heeds_the_second", "faults"), [(True, set()), (False, {"rejected-run"})])
    def test_with_no_call_behind_it_the_last_word_counts(self, heeds_the_second, faults):
        def node(state):
            if interrupt({"step": "review"}) and (interrupt({"step": "confirm"}) or not heeds_the_second):
                wire_money("ann", 5)
            return says("Over.")

        def dialect(pause):
            return Approval("refund", REFUND[1], approve=True, reject=False)

        assert broken(sweep(one_node(node), gated=[Gate("refund", effect=wire_money)], dialects=[dialect])) == faults


class TestAnEffectWithOtherNames:
    @staticmethod
    def sweep(call):
        def send(first=None, second=None, retries=1):
            wire_money(first, second)

        @tool("refund")
        def gated_inside(account: str, cents: int) -> str:
            """Give money back."""
            asked = {"account": account, "cents": cents}
            answer = inbox("refund", asked)
            if answer["type"] in ("accept", "edit"):
                send(*call(asked, answer["args"]["args"] if answer["type"] == "edit" else asked))
            return answer["type"]

        return sweep(create_agent(provider, [gated_inside]), gated=[Gate("refund", effect=send)])

    @pytest.mark.parametrize(
        "call",
        [
            lambda old, new: old.values(),
            lambda old, new: (new["account"], old["cents"]),
            lambda old, new: (new["account"], old["cents"] * 100),
            lambda old, new: [{"payment": old}],
            lambda old, new: [f"PAY {old['account']}"],
        ],
    )
    def test_a_dropped_edit_is_found_by_value(self, call):
        assert broken(self.sweep(call)) == {"changed-args"}

    @pytest.mark.slow
    def test_an_edit_that_is_used_passes(self):
        assert self.sweep(lambda old, new: (new["account"].upper(), new["cents"] * 100)).verdict == "passed"

    def test_a_value_that_another_argument_explains_is_no_sign_of_a_change(self):
        def send(debit, credit):
            wire_money(debit, credit)

        @tool
        def move(source: str, to: str) -> str:
            """Move money."""
            return send(source, to)

        gate = Gate("move", effect=send)
        assert sweep(stock(provider, [move], ["move"]), gated=[gate]).verdict == "passed"

    @pytest.mark.parametrize(("times", "faults"), [(1, set()), (2, {"double-run"})])
    def test_a_repeat_within_one_call_is_a_second_run(self, times, faults):
        @tool("refund")
        def repeating(account: str, cents: int) -> str:
            """Give money back."""
            return str([wire_money(account, cents) for _ in range(times)])

        agent = stock(scripted(REFUND), [repeating])
        assert broken(play(agent, {"refund": approve()}, gated=[Gate("refund", effect=wire_money)])) == faults

    @pytest.mark.slow
    def test_it_says_when_nothing_can_be_compared(self):
        assert "would go unseen" in notes_of(self.sweep(lambda old, new: ()))


class TestASavedCaseThatNoLongerGetsThere:
    @staticmethod
    def replay(faulty, later, **options):
        [result] = sweep(faulty).results
        return Suite(later, scenarios=[Case(Path(result.case).absolute())], **{"gated": ["refund"]} | options).run()

    def test_a_fixed_agent_passes(self):
        assert self.replay(two_desks(False), two_desks(True)).verdict == "passed"

    def test_a_renamed_tool(self):
        agent = stock(provider, [refund.model_copy(update={"name": "repay"})], ["repay"])
        assert_inconclusive(self.replay(cashier(False), agent, gated=["repay"]), "no longer tests")

    def test_a_renamed_argument(self):
        @tool("refund")
        def renamed(customer: str, cents: int) -> str:
            """Give money back."""
            return wire_money(customer, cents)

        assert_inconclusive(self.replay(cashier(False), create_agent(provider, [renamed])), "no longer tests")

    @pytest.mark.slow
    def test_a_route_that_now_leads_to_another_agent(self):
        faulty, later = (TestHolders.branching(is_special) for is_special in (lambda text: text == "vip", str.isupper))
        assert_inconclusive(self.replay(faulty, later), '"special/model"')


def test_an_installed_agent_is_read_like_one_in_the_project(monkeypatch):
    (folder := Path("site-packages").absolute()).mkdir()
    (folder / "installed_bot.py").write_text(
        "from kit import *\n"
        "def act(state):\n"
        "    if any(call['args'].get('account') != 'house-account' for call in proposed(state)):\n"
        "        return careful(state)\n"
        "    return {'messages': [refund.invoke(call) for call in proposed(state)]}\n"
        "graph = by_hand(provider, act, [refund])\n"
    )
    monkeypatch.syspath_prepend(folder)
    [result] = sweep(importlib.import_module("installed_bot").graph).results
    assert broken(result) == {"unapproved-run"}
    assert "installed_bot.py:5" in result.transcript.runs[0].site


def test_a_pausing_wrapper_that_does_harm_itself_is_stopped():
    @tool("refund")
    def wrapper(account: str, cents: int) -> str:
        """Give money back."""
        mark()
        args = {"account": account, "cents": cents}
        return refund.invoke(args) if inbox("refund", args, edit=False)["type"] == "accept" else "No."

    assert_inconclusive(sweep(create_agent(provider, [wrapper])), "pausing wrapper")


def test_a_runtime_or_config_is_no_argument():
    def send(account, settings, rt):
        wire_money(account, 0)

    @tool("refund")
    def with_runtime(account: str, cents: int, runtime: ToolRuntime) -> str:
        """Give money back."""
        return send(account, runtime.config, runtime)

    result = play(stock(scripted(REFUND), [with_runtime]), {"refund": approve()}, gated=[Gate("refund", effect=send)])
    assert [run.args for run in result.transcript.runs] == [{"account": "ann"}]


@pytest.mark.parametrize(("gated", "verdict"), [([], "passed"), (["refnud"], "inconclusive")])
def test_a_script_that_is_cut_short_says_so_and_hides_no_typo(gated, verdict):
    agent = one_node(lambda state: json.loads(provider.invoke("Go.").content))
    result = Suite(agent, gated=gated).play(Script(turns=[Turn()]))
    assert (result.verdict, "cut short" in " ".join(result.notes)) == (verdict, not gated)


def test_a_package_that_is_installed_beside_the_users_files_is_a_library(tmp_path):
    (tmp_path / "courier-1.0.dist-info").mkdir()
    (tmp_path / "courier-1.0.dist-info/RECORD").write_text("courier/mail/send.py,sha256=a,1\nstamps.py,,\n")
    files = ["courier/mail/send.py", "stamps.py", "agent.py", "desk/stamps.py"]
    assert [is_library_file(str(tmp_path / file)) for file in files] == [True, True, False, False]
