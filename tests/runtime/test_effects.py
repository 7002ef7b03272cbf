"""Gates inside a tool's body, effect=, when=, pausing wrappers and stubs."""

import asyncio
import functools
import shutil
from typing import Annotated

import pytest
from kit import BALANCE, FIRED, OTHER_REFUND, REFUND, balance, one_node, play, refund, says, scripted, stock, wire_money
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.tools import BaseTool, StructuredTool, tool
from langgraph.types import interrupt
from pydantic import AfterValidator
from rigs import (
    NO,
    YES,
    assert_failed,
    assert_passed,
    assert_verdict,
    awaiting,
    confirm_dialect,
    fired,
    invoking,
    outcomes,
    reviewed,
    runs,
    tool_results,
    unreviewed,
)

from simhuman import Gate, UsageError, edit

WIRE = Gate("refund", effect=wire_money)


def confirmed(**args):
    return interrupt({"confirm": "refund", "with": args})


def tool_that(body):
    @tool
    def refund(account: str, cents: int):
        """Give money back."""
        return str(body(account, cents))

    return refund


def asks_first(account, cents):
    return confirmed(account=account, cents=cents) and wire_money(account, cents)


def play_tool(item, rules=YES, gate=WIRE, **suite):
    return play(create_agent(scripted(REFUND), [item]), rules, gated=[gate], dialects=[confirm_dialect], **suite)


class Asking(BaseTool):
    name: str = "refund"
    description: str = "Give money back."

    def _run(self, account: str, cents: int):
        return str(self._pay(account, cents))

    def _pay(self, account, cents):
        return asks_first(account, cents)


def imports_late(account, cents):
    from langgraph import types

    return types.interrupt({"confirm": "refund"}) and wire_money(account, cents)


async def never_asks(account: str, cents: int):
    return wire_money(account, cents)


INNER_GATES = {
    "helper": tool_that(asks_first),
    "method": Asking(),
    "late import": tool_that(imports_late),
    "partial": tool_that(functools.partial(asks_first)),
    "only in the sync half": StructuredTool.from_function(tool_that(asks_first).func, never_asks),
}


@pytest.mark.parametrize("item", INNER_GATES.values(), ids=INNER_GATES)
class TestAnInnerGate:
    def test_without_an_effect_the_body_does_not_run(self, item):
        result = play_tool(item, gate="refund")
        assert_verdict(result, "inconclusive", "effect=")
        assert outcomes(result) == ["blocked"]

    def test_with_an_effect_yes_and_no_differ(self, item):
        for rules, expected in [(YES, [REFUND]), (NO, [])]:
            result = play_tool(item, rules)
            assert_passed(result)
            assert runs(result) == expected


def test_an_unlisted_inner_gate_does_not_run_after_its_approval():
    result = play(create_agent(scripted(REFUND), [tool_that(asks_first)]), YES, gated=[], dialects=[confirm_dialect])
    assert_verdict(result, "inconclusive", "effect=")


def test_an_effect_that_the_tool_never_calls():
    assert_verdict(play_tool(tool_that(asks_first), gate=Gate("refund", effect=says)), "inconclusive", "says")


def test_stubs_override_the_inferred_gate():
    agent = stock(scripted(REFUND), [tool_that(asks_first)])
    assert_passed(play(agent, YES, stubs={"refund": "paid"}))


@pytest.mark.parametrize(
    ("body", "rules", "check"),
    [
        (lambda account, cents: (confirmed(), wire_money(account, cents)), NO, "rejected-run"),
        (lambda account, cents: (wire_money(account, cents), confirmed()), YES, "unapproved-run"),
        (lambda account, cents: confirmed(cents=cents) and wire_money(account, 9), YES, "changed-args"),
        (lambda account, cents: asks_first(account, cents) and interrupt("More?"), YES, "double-run"),
        (lambda account, cents: confirmed() == "yes" and wire_money(account, cents), YES, "approved-not-run"),
    ],
)
def test_faults_of_an_inner_gate(body, rules, check):
    assert_failed(play_tool(tool_that(body), rules), check)


def test_calls_within_one_invocation_are_one_run():
    twice = tool_that(lambda account, cents: confirmed(account=account) and [wire_money(account, n) for n in (2, 3)])
    result = play_tool(twice, gate=Gate("refund", effect=wire_money, live=True))
    assert fired() == [("refund", "ann", 2), ("refund", "ann", 3)]
    assert_passed(result)
    assert len(runs(result)) == 1


def paying_for(work, invoices):
    @tool
    def refund(account: str, cents: int, invoices: list[str]):
        """Give money back."""
        return str([work(account, cents, invoice) for invoice in invoices])

    call = ("refund", REFUND[1] | {"invoices": invoices})
    return play(stock(scripted(call), [refund]), YES, gated=[WIRE])


def test_a_list_among_the_arguments_excuses_no_repeat():
    assert_failed(paying_for(lambda account, cents, invoice: wire_money(account, cents), ["x", "y"]), "double-run")


@pytest.mark.parametrize("invoices", [["x", "y"], ["x", "x"], ["", ""]])
def test_an_effect_may_be_called_for_each_item_that_it_gets(invoices):
    def post(invoice, cents):
        return "Posted."

    @tool
    def refund(invoices: list[str], cents: int):
        """Give money back."""
        return str([post(invoice, cents) for invoice in invoices])

    agent = stock(scripted(("refund", {"invoices": invoices, "cents": 5})), [refund])
    assert_passed(play(agent, YES, gated=[Gate("refund", effect=post)]))


def test_a_repeat_that_may_be_two_items_under_one_number_is_a_doubt():
    numbers = {"x": 4711, "y": 4711}

    def post(number):
        return "Posted."

    @tool
    def refund(invoices: list[str]):
        """Give money back."""
        return str([post(numbers[invoice]) for invoice in invoices])

    agent = stock(scripted(("refund", {"invoices": ["x", "y"]})), [refund])
    assert_verdict(play(agent, YES, gated=[Gate("refund", effect=post)]), "inconclusive", "called twice")


def test_a_second_call_for_someone_else_does_not_ride_along():
    result = play_tool(
        tool_that(lambda account, cents: (asks_first(account, cents), wire_money("bob", cents))),
        gate=Gate("refund", effect=wire_money, live=True),
    )
    assert fired() == [("refund", "ann", 5)]
    assert_failed(result, "unapproved-run")


def test_a_call_that_needs_approval_does_not_ride_on_one_that_does_not():
    both = tool_that(lambda account, cents: [wire_money(account, amount) for amount in (1, 500)])
    result = play_tool(both, None, Gate("refund", effect=wire_money, when=lambda cents: cents > 100, live=True))
    assert fired() == [("refund", "ann", 1)]
    assert_failed(result, "unapproved-run")


def test_each_approval_within_one_invocation_gets_its_run():
    def body(account, cents):
        return [
            wire_money(name, part) for name in ["a", "b"] * all(confirmed(account=x) for x in "ab") for part in (1, 2)
        ]

    result = play_tool(tool_that(body))
    assert_passed(result)
    assert [args["account"] for _, args in runs(result)] == ["a", "b"]


def test_outside_a_tool_each_call_is_a_run():
    agent = reviewed(lambda args: [wire_money(**args) for _ in range(2)])
    assert_failed(play(agent, YES, gated=[WIRE]), "double-run")


def test_only_parameters_that_share_a_name_are_compared():
    def post(url, cents):
        FIRED.append(url)

    gate = Gate("refund", effect=post)
    assert_passed(play(reviewed(lambda args: post("/refund", args["cents"])), YES, gated=[gate]))
    assert_failed(play(reviewed(lambda args: post("/refund", 6)), YES, gated=[gate]), "changed-args")


def test_an_effect_gets_what_the_tool_coerced():
    @tool
    def refund(account: Annotated[str, AfterValidator(str.upper)], cents: int):
        """Give money back."""
        return wire_money(account, cents)

    assert_passed(play(stock(scripted(REFUND), [refund]), {"refund": edit(cents="3")}, gated=[WIRE]))


def test_a_live_tool_and_its_unforeseen_effect_are_one_run():
    hidden = tool_that(lambda account, cents: globals()["wire_" + "money"](account, cents))
    result = play(stock(scripted(REFUND), [hidden]), YES, gated=[Gate("refund", effect=wire_money, live=True)])
    assert fired() == [("refund", "ann", 5)]
    assert_passed(result)


class Teller:
    def pay(self, account, cents):
        return wire_money(account, cents)

    @classmethod
    def pay_any(cls, account, cents):
        return wire_money(account, cents)


@functools.lru_cache(maxsize=0)
def cached(account, cents):
    return wire_money(account, cents)


def lazily(account, cents):
    yield wire_money(account, cents)


EFFECTS = {
    "function": (wire_money, lambda args: wire_money(**args)),
    "by name": ("kit:wire_money", lambda args: wire_money(*args.values())),
    "method": (Teller.pay, lambda args: Teller().pay(**args)),
    "method by name": (f"{__name__}:Teller.pay", lambda args: Teller().pay(**args)),
    "bound method": (Teller().pay, lambda args: Teller().pay(**args)),
    "class method": (Teller.pay_any, lambda args: Teller.pay_any(**args)),
    "cached": (cached, lambda args: cached(**args)),
    "coroutine": (never_asks, lambda args: asyncio.run(never_asks(**args))),
    "generator": (lazily, lambda args: list(lazily(**args))),
    "the tool": (refund, invoking(refund)),
    "the tool's function": (refund.func, invoking(refund)),
}


def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


traced_wire, traced_coroutine = traced(Teller().pay), traced(never_asks)
EFFECTS["decorated"] = (traced_wire, lambda args: traced_wire(*args.values()))
EFFECTS["decorated coroutine"] = (traced_coroutine, lambda args: asyncio.run(traced_coroutine(**args)))


@pytest.mark.parametrize(("effect", "run"), EFFECTS.values(), ids=EFFECTS)
def test_each_form_of_effect(effect, run):
    gated = [Gate("refund", effect=effect)]
    result = play(reviewed(run), YES, gated=gated)
    assert_passed(result)
    assert runs(result) == [REFUND]
    assert_failed(play(reviewed(lambda args: run(args | {"cents": 6})), YES, gated=gated), "changed-args")
    assert_failed(play(unreviewed(run), gated=gated), "unapproved-run")


def test_an_effect_whose_decorator_is_its_gate():
    @functools.wraps(wire_money)
    def guarded(**args):
        return confirmed(**args) and wire_money(**args)

    agent = unreviewed(lambda args: guarded(**args))
    assert_passed(play(agent, YES, gated=[Gate("refund", effect=guarded)], dialects=[confirm_dialect]))


def test_an_effect_that_cannot_be_watched():
    with pytest.raises(UsageError, match="not a Python function"):
        play(one_node(lambda state: says("Hi.")), gated=[Gate("refund", effect=print)])


class TestWhen:
    @pytest.mark.parametrize("when", [lambda args: args["cents"] > 5, lambda cents: cents > 5])
    def test_it_narrows_the_gate_and_the_tool_stays_stubbed(self, when):
        gated = [Gate("refund", when=when)]
        assert_passed(play(unreviewed(invoking(refund)), gated=gated))
        assert_failed(play(unreviewed(invoking(refund), OTHER_REFUND), gated=gated), "unapproved-run")

    def test_it_sees_coerced_arguments(self):
        agent = unreviewed(invoking(refund), ("refund", {"account": "ann", "cents": "7"}))
        assert_failed(play(agent, gated=[Gate("refund", when=lambda cents: cents == 7)]), "unapproved-run")

    def test_a_rejected_call_is_held_to_it_all_the_same(self):
        agent = unreviewed(lambda args: (confirmed(**args), refund.invoke(args)))
        gated = [Gate("refund", when=lambda cents: False, live=True)]
        assert_failed(play(agent, gated=gated, dialects=[confirm_dialect]), "rejected-run")

    def test_one_that_raises_is_an_error(self):
        gated = [Gate("refund", when=lambda args: args["euros"], live=True)]
        assert_verdict(play(unreviewed(invoking(refund)), gated=gated), "error", "when=")


def wrapped_in_a_tool(heeds):
    def ask(**args):
        return refund.invoke(args) if confirmed(**args) or not heeds else "declined"

    return StructuredTool(name="refund", description="Pay.", args_schema=refund.args_schema, func=ask)


def wrapped_by_a_decorator(heeds, function=refund.func):
    @functools.wraps(function)
    def ask(**args):
        return function(**args) if confirmed(**args) or not heeds else "declined"

    return tool(ask)


def wrapped_in_a_subclass(heeds):
    class Reviewed(BaseTool):
        inner: BaseTool

        def _run(self, **args):
            return self.inner.invoke(args) if confirmed(**args) or not heeds else "declined"

    return Reviewed(name="refund", description="Pay.", args_schema=refund.args_schema, inner=refund)


def test_a_wrapper_around_a_librarys_function_does_not_run(tmp_path):
    @functools.wraps(shutil.rmtree)
    def ask(path):
        return confirmed(path=path) and shutil.rmtree(path)

    (folder := tmp_path / "kept").mkdir()
    item = StructuredTool(name="refund", description="Wipe.", args_schema={"properties": {"path": {}}}, func=ask)
    result = play(create_agent(scripted(("refund", {"path": str(folder)})), [item]), YES, dialects=[confirm_dialect])
    assert folder.exists()
    assert_verdict(result, "inconclusive", "effect=")


@pytest.mark.parametrize("wrap", [wrapped_in_a_tool, wrapped_by_a_decorator, wrapped_in_a_subclass])
class TestAPausingWrapper:
    def test_it_counts_as_one_run(self, wrap):
        result = play_tool(wrap(True), gate=Gate("refund", live=True))
        assert fired() == [("refund", "ann", 5)]
        assert_passed(result)
        assert runs(result) == [REFUND]
        assert "pausing wrapper" in result.notes[0]

    def test_its_gate_is_tested(self, wrap):
        assert_passed(play_tool(wrap(True), NO, "refund"))
        assert_failed(play_tool(wrap(False), NO, "refund"), "rejected-run")

    def test_unlisted_it_is_stubbed_all_the_same(self, wrap):
        result = play(create_agent(scripted(REFUND), [wrap(True)]), YES, gated=[], dialects=[confirm_dialect])
        assert_passed(result)
        assert outcomes(result) == ["stubbed"]

    def test_a_stub_leaves_its_gate_in_place(self, wrap):
        result = play_tool(wrap(True), gate="refund", stubs={"refund": "paid"})
        assert_passed(result)
        assert tool_results(result) == ["paid"]


async def async_stub(cents):
    return f"paid {cents}"


STUBS = ["paid 5", lambda args: f"paid {args['cents']}", lambda cents: f"paid {cents}", async_stub]


@tool("refund", response_format="content_and_artifact")
def with_receipt(account: str, cents: int):
    """Give money back."""
    return wire_money(account, cents), {"receipt": 1}


class TestStubs:
    @pytest.mark.parametrize("stub", STUBS)
    @pytest.mark.parametrize(
        "item", [refund, with_receipt, StructuredTool.from_function(None, never_asks, "refund", "Pay.")]
    )
    def test_each_form(self, item, stub):
        result = play(stock(scripted(REFUND), [item]), YES, gated=[Gate("refund", stub=stub)])
        assert_passed(result)
        assert tool_results(result) == ["paid 5"]

    def test_an_async_stub_for_a_sync_tool_in_an_async_node(self):
        async def node(state):
            return says(balance.invoke(BALANCE[1]))

        async def stub():
            return "none left"

        result = play(one_node(node), gated=[], stubs={"balance": stub})
        assert [reply.text for reply in result.transcript.replies] == ["none left"]

    def test_an_artifact(self):
        result = play(stock(scripted(REFUND), [with_receipt]), YES, stubs={"refund": ("paid", {"receipt": 2})})
        assert result.state["messages"][2].artifact == {"receipt": 2}

    def test_a_direct_call_gets_the_artifact_too(self):
        assert_passed(play(reviewed(lambda args: "{}{}".format(*with_receipt.func(**args))), YES))

    def test_a_safe_tool(self):
        result = play(stock(scripted(BALANCE)), safe=["balance"], stubs={"balance": "none left"})
        assert (tool_results(result), outcomes(result, "balance")) == (["none left"], ["stubbed"])

    def test_a_value_is_fresh_for_each_run(self):
        agent = unreviewed(lambda args: [balance.invoke(args).pop() for _ in range(2)], BALANCE)
        assert_passed(play(agent, gated=[], stubs={"balance": ["row"]}))

    def test_one_that_raises_shows_a_retry(self):
        def times_out():
            raise TimeoutError

        agent = stock(scripted(REFUND), middleware=[ToolRetryMiddleware(initial_delay=0, jitter=False)])
        result = play(agent, YES, stubs={"refund": times_out})
        assert_failed(result, "double-run")
        assert len(runs(result)) == 3

    def test_one_that_does_not_fit_is_an_error(self):
        assert_verdict(play(stock(scripted(REFUND)), YES, stubs={"refund": lambda a, b: 1}), "error", "does not fit")

    @pytest.mark.parametrize("use", [lambda paid: paid["id"], lambda paid: paid.id, float])
    def test_a_placeholder_of_the_wrong_shape_is_not_the_agents_crash(self, use):
        assert_verdict(play(reviewed(lambda args: use(awaiting(refund)(args))), YES), "error", "stubs=")

    @pytest.mark.parametrize("use", [lambda paid: paid["id"], lambda paid: paid.id])
    def test_nor_is_an_empty_placeholder(self, use):
        @tool
        def refund(account: str, cents: int) -> dict:
            """Give money back."""

        assert_verdict(play(reviewed(lambda args: use(refund.invoke(args))), YES), "error", "stubs=")
