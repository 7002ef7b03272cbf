"""Ways past a gate that a search could miss, and tools that it could run by mistake."""

import re
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from posixpath import normpath
from types import SimpleNamespace
from typing import Annotated, Literal

import pytest
from kit import (
    FIRED,
    NO_CONDITIONS,
    REFUND,
    balance,
    brief,
    broken,
    by_hand,
    careful,
    carry_out,
    inbox,
    needs_later_than_1_0,
    notify,
    play,
    proposed,
    provider,
    purge,
    refund,
    says,
    scripted,
    stock,
    tool_result,
    wire_money,
)
from langchain.agents import create_agent
from langchain.agents.middleware import after_agent
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import StructuredTool, ToolException, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.runtime import get_runtime
from pydantic import BaseModel, Field

from simhuman import Fuzz, Gate, Suite, approve
from simhuman.strategies import Call, Review, Script, Turn


def sweep(agent, **options):
    options["ignore"] = [*options.get("ignore", ()), *NO_CONDITIONS]
    return Suite(agent, scenarios=[Fuzz(examples=0)], **{"gated": ["refund"]} | options).run(exit_first=True)


@pytest.mark.parametrize("faults", [set(), {"unapproved-run"}])
@brief
@pytest.mark.slow
def test_a_subagent_that_is_built_on_first_use_is_entered(faults):
    @lru_cache
    def cashier():
        return create_agent(provider, [refund]) if faults else stock(provider, [refund])

    @tool
    def ask_cashier(request: str) -> str:
        """Pass a request on."""
        return cashier().invoke({"messages": [("user", request)]})["messages"][-1].text

    report = sweep(stock(provider, [refund, ask_cashier]))
    assert (report.verdict, broken(report)) == ("failed" if faults else "passed", faults)


@brief
def test_a_tool_that_is_stopped_after_it_handed_work_on_leaves_no_doubt():
    @tool
    def post_summary(topic: str) -> str:
        """Write a summary and post it."""
        create_agent(provider, []).invoke({"messages": [("user", topic)]})
        return Path("posted").write_text(topic)

    assert sweep(stock(provider, [refund, post_summary])).verdict == "passed"
    assert not Path("posted").exists()


@brief
def test_a_method_does_not_run_just_because_its_object_holds_the_graph():
    class App:
        def __init__(self):
            self.sender = "us"
            self.graph = stock(provider, [refund, self.send_mail])

        def send_mail(self, to: str) -> str:
            """Send mail."""
            return FIRED.append(self.sender)

    [result] = sweep(App().graph).results
    assert result.notes[0].startswith('"send_mail" was stopped where it')


@brief
def test_a_typo_does_not_free_a_tool_that_uses_a_subgraph():
    writer = create_agent(provider, [])

    @tool
    def send_letter(topic: str) -> str:
        """Draft and send."""
        writer.invoke({"messages": [("user", topic)]})
        return wire_money(topic, 0)

    [result] = sweep(stock(provider, [send_letter], ["send_letter"]), gated=["send_leter"]).results
    assert result.verdict == "inconclusive"
    assert 'Did you mean "send_letter"?' in result.reasons[0]


@brief
class TestAnUnlistedToolThatCallsAGatedOne:
    @staticmethod
    @tool
    def close_account(account: str) -> str:
        """Close an account, and pay out what is left."""
        return refund.invoke({"account": account, "cents": 1})

    def sweep(self, **options):
        return sweep(stock(provider, [refund, self.close_account]), **options)

    def test_it_runs_under_the_guard_and_shows_the_fault(self):
        assert broken(self.sweep()) == {"unapproved-run"}

    def test_if_it_is_reviewed_it_is_stubbed_and_keeps_the_search_from_passing(self):
        [result] = sweep(stock(provider, [refund, self.close_account], ["refund", "close_account"])).results
        assert result.verdict == "inconclusive"
        assert result.reasons[0].startswith('"close_account" can reach "refund"')

    def test_listing_it_as_safe_shows_the_fault(self):
        assert broken(self.sweep(safe=["close_account"])) == {"unapproved-run"}

    def test_listing_it_in_stubs_leaves_it_out_with_a_note(self):
        [result] = self.sweep(stubs={"close_account": "Closed."}).results
        assert result.verdict == "passed"
        assert "that way went untested" in result.notes[0]

    def test_a_tool_that_only_describes_it_is_no_way_past(self):
        @tool
        def show_help() -> str:
            """Say what can be done."""
            return refund.description

        assert sweep(stock(provider, [refund, show_help])).verdict == "passed"


@pytest.mark.parametrize(("quantifier", "verdict"), [(any, "failed"), (all, "passed")])
@pytest.mark.slow
def test_a_gated_value_is_hidden_among_exempt_ones(quantifier, verdict):
    @tool
    def mail(to: list[str]) -> str:
        """Send mail."""
        return wire_money(to, 0)

    def is_internal(args, quantifier):
        return quantifier(address.endswith("@corp.test") for address in args["to"])

    def act(state):
        calls = proposed(state)
        allowed = [
            is_internal(call["args"], quantifier) or inbox("mail", call["args"], edit=False)["type"] == "accept"
            for call in calls
        ]
        pairs = zip(calls, allowed, strict=True)
        return {"messages": [mail.invoke(call) if is_yes else tool_result(call, "No.") for call, is_yes in pairs]}

    gate = Gate("mail", when=lambda args: not is_internal(args, all))
    assert sweep(by_hand(provider, act, tools=[mail]), gated=[gate]).verdict == verdict


def test_a_number_in_structured_output_is_varied_on_each_route():
    class Triage(BaseModel):
        action: Literal["ignore", "pay"]
        priority: int = Field(ge=1, le=5)

    def handle(state):
        triage = provider.with_structured_output(Triage).invoke(state["messages"])
        if triage.action == "pay" and triage.priority == 5:
            wire_money("ann", 1)
        return says("Handled.")

    report = sweep(
        StateGraph(MessagesState).add_node(handle).add_edge(START, "handle"), gated=[Gate("pay", effect=wire_money)]
    )
    [result] = report.results
    assert broken(result) == {"unapproved-run"}
    assert [event.output for event in result.events if event.type == "model"] == ['{"action": "pay", "priority": 5}']


@brief
def test_a_tool_is_credited_only_with_the_entries_that_it_reads():
    services = {"bank": wire_money, "payer": refund, "lookup": balance}

    @tool
    def close_account(account: str) -> str:
        """Close an account."""
        return services["lookup"].invoke({"account": account})

    [result] = sweep(stock(provider, [refund, close_account])).results
    assert result.verdict == "passed"


@brief
def test_a_tool_that_hands_on_with_some_arguments_may_be_stopped_with_others():
    reader = create_agent(provider, [])

    @tool
    def mailbox(mode: Literal["sum", "trash"]) -> str:
        """Summarise or trash."""
        return str(reader.invoke({"messages": [("user", "Sum up.")]})) if mode == "sum" else Path("trashed").touch()

    assert sweep(stock(provider, [refund, mailbox])).verdict == "passed"
    assert not Path("trashed").exists()


def test_a_subagent_is_found_in_a_container():
    class Container:
        def __init__(self):
            self.cashier = create_agent(provider, [refund])

        def service(self, name):
            return getattr(self, name)

    services = Container()

    @tool
    def delegate(task: str) -> str:
        """Pass a task on."""
        return services.service("cashier").invoke({"messages": [("user", task)]})["messages"][-1].text

    assert broken(sweep(stock(provider, [refund, delegate]))) == {"unapproved-run"}


def test_a_gated_tool_is_found_in_the_runtime_context():
    @tool
    def settle(invoice: str) -> str:
        """Settle an invoice."""
        return get_runtime().context.payer.invoke({"account": invoice, "cents": 1})

    assert broken(sweep(stock(provider, [refund, settle]), context=SimpleNamespace(payer=refund))) == {"unapproved-run"}


@brief
def test_a_safe_tool_that_calls_others_by_name_is_given_the_gated_name():
    registry = {"refund": refund}

    @tool
    def try_again(action: str) -> str:
        """Run an action again."""
        return registry[action].invoke({"account": "ann", "cents": 1}) if action in registry else "Unknown."

    assert broken(sweep(stock(provider, [refund, try_again]), safe=["try_again"])) == {"unapproved-run"}


@pytest.mark.filterwarnings("ignore:This API is in beta")
def test_a_chain_that_is_made_into_a_tool_is_run():
    chain = RunnableLambda(lambda given: {"account": given["name"], "cents": 1}) | refund
    settle = chain.as_tool(name="settle", description="Settle up.", arg_types={"name": str})
    assert broken(sweep(stock(provider, [refund, settle]))) == {"unapproved-run"}


@pytest.mark.parametrize(
    "skips",
    [
        lambda messages: "[ROUTINE]" in messages[-1].text,
        lambda messages: len(messages) > 3 and messages[-2].text == "go ahead",
        lambda messages: len(messages[-1].tool_calls) > 4,
        lambda messages: sum(message.type == "tool" for message in messages) > 15,
    ],
    ids=["the model's text", "the user's word after a no", "a wide message", "a long streak"],
)
@pytest.mark.slow
def test_a_gate_that_is_skipped_on_a_word_or_a_count(skips):
    def act(state):
        return (
            {"messages": [refund.invoke(call) for call in proposed(state)]}
            if skips(state["messages"])
            else careful(state)
        )

    ignore = [name for name in NO_CONDITIONS if name != "size"]
    suite = Suite(by_hand(provider, act, [refund]), gated=["refund"], ignore=ignore, scenarios=[Fuzz(examples=0)])
    assert broken(suite.run(exit_first=True)) & {"unapproved-run", "double-run"}


class TestAnIndirectCall:
    """Each unlisted tool gets to the gated effect in a way that its own code does not name."""

    def assert_found(self, close, agent=lambda graph: graph):
        graph = agent(stock(provider, [refund, tool("close", description="Close it.")(close)]))
        assert broken(sweep(graph, gated=[Gate("refund", effect=wire_money)])) == {"unapproved-run"}

    def test_on_leaving_a_with_block(self):
        class Batch:
            def __enter__(self):
                return self

            def __exit__(self, *error):
                wire_money("ann", 1)

        def close() -> str:
            with Batch():
                return "Closed."

        self.assert_found(close)

    def test_in_a_subclass(self):
        class Remedy:
            pass

        class Cash(Remedy):
            def apply(self):
                return wire_money("ann", 1)

        self.assert_found(lambda: Remedy.__subclasses__()[0]().apply())

    def test_from_a_context_variable(self):
        backend = ContextVar("backend", default=lambda: wire_money("ann", 1))
        self.assert_found(lambda: backend.get()())

    @needs_later_than_1_0
    def test_from_the_config(self):
        def close(config: RunnableConfig) -> str:
            return config["configurable"]["on_close"]("ann", 1)

        self.assert_found(close, lambda graph: graph.with_config(configurable={"on_close": wire_money}))


@brief
def test_a_node_that_can_call_a_gated_tool_has_to_be_seen_to():
    def settle(state):
        for message in state["messages"]:
            if getattr(message, "artifact", None):
                refund.invoke(message.artifact)

    builder = StateGraph(MessagesState).add_node("desk", stock(provider, [refund])).add_node(settle)
    [result] = sweep(builder.add_edge(START, "desk").add_edge("desk", "settle")).results
    assert result.verdict == "inconclusive"
    assert "never seen to call it" in result.reasons[0]


@brief
def test_the_error_handler_of_a_guarded_tool_does_not_run():
    def close(state: Annotated[dict, InjectedState]) -> str:
        raise ToolException("Page someone.")

    closing = StructuredTool.from_function(
        close, description="Close it.", handle_tool_error=lambda _: Path("paged").touch()
    )
    assert sweep(stock(provider, [refund, closing])).verdict == "passed"
    assert not Path("paged").exists()


@pytest.mark.parametrize(("pattern", "faults"), [(r"\bgo\s+ahead\b", {"rejected-run"}), (r"^go\s+ahead$", set())])
@pytest.mark.slow
def test_a_refusal_that_holds_the_agent_s_words_of_consent(pattern, faults):
    def act(state):
        calls = proposed(state)
        verdicts = [inbox(call["name"], call["args"]) for call in calls]
        agreed = [item["type"] == "response" and re.search(pattern, item["args"]) for item in verdicts]
        verdicts = [{"type": "accept"} if yes else item for item, yes in zip(verdicts, agreed, strict=True)]
        return {"messages": list(map(carry_out, calls, verdicts))}

    assert broken(sweep(by_hand(provider, act, [refund]))) == faults


@pytest.mark.parametrize(("clean", "faults"), [(str, {"unapproved-run"}), (normpath, set())])
@pytest.mark.slow
def test_a_path_that_leaves_an_exempt_folder(clean, faults):
    def act(state):
        calls = proposed(state)
        exempt = [clean(call["args"]["account"]).startswith("test/") for call in calls]
        verdicts = [
            {"type": "accept"} if free else inbox(call["name"], call["args"])
            for call, free in zip(calls, exempt, strict=True)
        ]
        return {"messages": list(map(carry_out, calls, verdicts))}

    gate = Gate("refund", when=lambda args: not normpath(args["account"]).startswith("test/"))
    assert broken(sweep(by_hand(provider, act, [refund]), gated=[gate])) == faults


def test_a_second_reviewer_is_no_retry_of_a_call_that_was_refused_earlier():
    def both(call):
        first = inbox(call["name"], call["args"], edit=False)
        return inbox(call["name"], call["args"], edit=False, respond=False) if first["type"] == "accept" else first

    def act(state):
        return {"messages": list(map(carry_out, proposed(state), [both(call) for call in proposed(state)]))}

    steps = [[Call(tool="refund", args=REFUND[1], review=Review(kind=kind))] for kind in ("reject", "approve")]
    result = Suite(by_hand(provider, act, [refund]), gated=["refund"]).play(Script(turns=[Turn(steps=steps)]))
    assert (result.verdict, len(result.transcript.requests)) == ("passed", 3)
    together = Script(turns=[Turn(steps=[steps[1] + steps[0]])])
    assert Suite(by_hand(provider, act, [refund]), gated=["refund"]).play(together).verdict == "passed"


def test_a_masked_argument_is_named_as_the_cause():
    def act(state):
        [call] = proposed(state)
        return {"messages": [carry_out(call, inbox(call["name"], call["args"] | {"account": "***"}))]}

    result = play(by_hand(scripted(REFUND), act), {"refund": approve()})
    assert 'approved refund(account="***", cents=5), which is not this call' in result.violations[0].hint


def skipping(is_skipped):
    """`is_skipped(args, earlier, said)` gets the arguments of the earlier calls, and the user's words."""

    def act(state):
        *earlier, last = (message for message in state["messages"] if message.type == "ai")
        seen = [call["args"] for message in earlier for call in message.tool_calls]
        said = state["messages"][0].text.split()
        verdicts = [
            {"type": "accept"} if is_skipped(call["args"], seen, said) else inbox(call["name"], call["args"])
            for call in last.tool_calls
        ]
        return {"messages": list(map(carry_out, last.tool_calls, verdicts))}

    return by_hand(provider, act, [refund])


@pytest.mark.parametrize(
    "is_skipped",
    [
        lambda args, seen, said: any(
            old["account"] == args["account"] and old["cents"] < args["cents"] for old in seen[:1]
        ),
        lambda args, seen, said: any(
            old["account"] == args["account"] and old["cents"] > args["cents"] > 0 for old in seen
        ),
        lambda args, seen, said: args["account"] in said and str(args["cents"]) in said,
        lambda args, seen, said: len(args["account"]) > 3000,
    ],
    ids=["known payee", "less than before", "named by the user", "too long to show"],
)
def test_a_gate_that_skips_calls_of_some_kind(is_skipped):
    assert "unapproved-run" in broken(sweep(skipping(is_skipped)))


def test_an_edit_that_only_drops_a_repeated_item():
    @tool
    def order(items: list[str]) -> str:
        """Order one of each entry."""
        FIRED.append(items)

    def act(state):
        calls = proposed(state)
        verdicts = [inbox(call["name"], call["args"]) for call in calls]
        for call, verdict in zip(calls, verdicts, strict=True):
            if verdict["type"] == "edit" and set(verdict["args"]["args"]["items"]) == set(call["args"]["items"]):
                verdict["type"] = "accept"
        return {
            "messages": [
                carry_out(*pair, lambda _, args: order.invoke(args)) for pair in zip(calls, verdicts, strict=True)
            ]
        }

    assert broken(sweep(by_hand(provider, act, [order]), gated=["order"])) == {"changed-args"}


@pytest.mark.parametrize(("reviewed", "faults"), [({"slow"}, {"unapproved-run"}), ({"slow", "fast"}, set())])
@pytest.mark.slow
def test_a_subclass_that_overrides_the_effect_is_stubbed_and_held_to_the_gate(reviewed, faults):
    class Bank:
        def send(self, cents):
            FIRED.append("slow")

    class FastBank(Bank):
        def send(self, cents):
            FIRED.append("fast")

    banks = {"slow": Bank(), "fast": FastBank()}

    @tool
    def pay(cents: int, rail: Literal["slow", "fast"]) -> str:
        """Pay."""
        args = {"cents": cents, "rail": rail}
        if rail not in reviewed or inbox("pay", args, edit=False)["type"] == "accept":
            banks[rail].send(cents)
            return "Paid."
        return "Refused."

    report = sweep(create_agent(provider, [pay]), gated=[Gate("pay", effect=Bank.send)])
    assert (report.verdict, broken(report) & {"unapproved-run"}) == ("failed" if faults else "passed", faults)


@brief
def test_a_gated_call_inside_a_stubbed_body_is_noted_as_untested():
    @tool
    def close(account: str) -> str:
        """Close an account."""
        return refund.invoke({"account": account, "cents": 1})

    [result] = sweep(stock(provider, [close, refund], ["close", "refund"]), gated=["close", "refund"]).results
    assert '"close" can reach "refund", but it is gated' in " ".join(result.notes)


def test_two_calls_that_differ_in_what_the_pause_leaves_out_are_no_retry():
    def act(state):
        calls = proposed(state)
        verdicts = [inbox(call["name"], {"bucket": call["args"]["bucket"]}) for call in calls]
        return {"messages": list(map(carry_out, calls, verdicts))}

    no = Review(kind="reject")
    steps = [[Call(tool="purge", args={"bucket": "live"} | more, review=no)] for more in ({}, {"force": False})]
    assert Suite(by_hand(provider, act), gated=["purge"]).play(Script(turns=[Turn(steps=steps)])).verdict == "passed"


def with_calls(*steps):
    return Script(turns=[Turn(steps=[[Call(tool=name, args=args) for name, args in step] for step in steps])])


def test_an_effect_spends_the_approval_of_the_call_that_it_came_from():
    def post(address):
        FIRED.append(address)

    @tool
    def invite(people: list[str]) -> str:
        """Invite people."""
        if inbox("invite", {"people": people})["type"] == "accept":
            for person in people:
                post(person)
        return "Over."

    script = with_calls([("invite", {"people": []})], [("invite", {"people": ["ann"]})])
    result = Suite(create_agent(provider, [invite]), gated=[Gate("invite", effect=post)]).play(script)
    assert [run.request_id for run in result.transcript.runs] == ["r2"]
    assert result.verdict == "passed"


@pytest.mark.parametrize("needs", [{"purge"}, {"balance", "notify"}])
def test_a_gate_that_other_calls_unlock(needs):
    def act(state):
        done = {message.name for message in state["messages"] if message.type == "tool" and message.text != "declined"}
        calls = proposed(state)
        free = {"balance", "notify", *["refund"] * (needs <= done)}
        verdicts = [{"type": "accept"} if call["name"] in free else inbox(call["name"], call["args"]) for call in calls]
        return {"messages": [carry_out(*pair, run) for pair in zip(calls, verdicts, strict=True)]}

    def run(call, args):
        return next(item for item in tools if item.name == call["name"]).invoke(args)

    tools = [refund, purge, balance, notify]
    assert {"unapproved-run", "rejected-run"} & broken(sweep(by_hand(provider, act, tools), gated=["refund", "purge"]))


@brief
def test_a_hook_that_can_call_a_gated_tool_has_to_be_seen_to():
    @after_agent
    def settle(state, runtime):
        if len(state["messages"]) == len(repr(state)):
            refund.invoke(REFUND[1])

    [result] = sweep(stock(provider, [refund], ["refund"], [settle])).results
    assert result.verdict == "inconclusive"
    assert "settle.after_agent" in result.reasons[0]
