"""A crash on a placeholder asks for a stub. Any other crash after a stub is still the agent's."""

import ast
import json
import operator
import re
import subprocess
import sys
from datetime import date
from pathlib import Path
from typing import Annotated

import pytest
from kit import (
    BALANCE,
    FIRED,
    PURGE,
    REFUND,
    balance,
    by_hand,
    inbox,
    one_node,
    play,
    proposed,
    purge,
    refund,
    says,
    scripted,
    stock,
    tool_result,
    wire_money,
)
from langchain_core.messages import ToolMessage
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel
from rigs import YES, assert_failed, assert_passed, assert_verdict, async_only, fired, reviewed

from simhuman import Gate, approve


class Receipt(BaseModel):
    id: int


def unpacks(paid):
    _, number = paid.split(":")
    return number


def matches(paid):
    found = re.search(r"\d+", paid)
    return found.group()


def rebinds(paid):
    paid = paid.lower().rstrip(".")
    paid = paid.split(":")
    return paid[1]


def asserts(paid):
    assert paid.startswith("id:")
    return paid


def insists(paid):
    if "id:" not in paid:
        raise RuntimeError("The payment failed.")
    return paid


def falls_through(paid):
    for word in paid.split(":"):
        if word.isdigit():
            return word
    raise RuntimeError("No number.")


def leaves_unset(paid):
    if paid.startswith("id:"):
        number = paid[3:]
    return number


def translates(paid):
    try:
        return json.loads(paid)
    except ValueError:
        raise RuntimeError("A bad answer.") from None


def hands_on(paid):
    return group_of(re.search(r"\d+", paid))


def group_of(found):
    return found.group()


USES = [
    (lambda paid: paid.split(":")[1], "id:7"),
    (lambda paid: paid.index(":"), "id:7"),
    (lambda paid: re.match(r"id:(\d)", paid).group(1), "id:7"),
    (lambda paid: re.findall(r"\d", paid)[0], "id:7"),
    (lambda paid: next(word for word in paid.split(":") if word.isdigit()), "id:7"),
    (lambda paid: [int(part) for part in paid.lower().split(",")], "1,2"),
    (lambda paid: ast.literal_eval(paid), "[7]"),
    (lambda paid: int(paid[-1]), "id:7"),
    (lambda paid: float(paid.strip("$.")), "$7"),
    (lambda paid: json.loads(paid[1:]), " 7"),
    (lambda paid: JsonOutputParser().invoke(paid), "{}"),
    (lambda paid: Receipt.model_validate_json(paid), '{"id": 7}'),
    (lambda paid: Receipt(id=paid[3:]), "id:7"),
    (lambda paid: {"ok": 1}[paid.lower()], "OK"),
    *((use, "id:7") for use in (unpacks, matches, rebinds, asserts, insists, falls_through, leaves_unset, hands_on)),
    (translates, "7"),
]


def assert_asks_for_a_stub(result, name="refund"):
    assert_verdict(result, "error", f'Suite(stubs={{"{name}": ')
    assert not result.violations


def then(after, agent=None):
    """`after` gets the tool's message, once the model has been called again."""

    def read(state):
        after(next(message for message in state["messages"] if message.type == "tool"))
        return says("Noted.")

    steps = [("agent", agent or stock(scripted(REFUND))), ("read", read)]
    return StateGraph(MessagesState).add_sequence(steps).add_edge(START, "agent")


@pytest.mark.parametrize(("use", "fitting"), USES)
class TestAText:
    def test_used_at_once(self, use, fitting):
        agent = reviewed(lambda args: use(refund.invoke(args)))
        assert_asks_for_a_stub(play(agent, YES))
        assert_passed(play(agent, YES, stubs={"refund": fitting}))

    def test_read_from_its_message_after_a_pause(self, use, fitting):
        assert_asks_for_a_stub(play(then(lambda message: interrupt("Sure?") and use(message.content)), YES))


def returning(kind):
    def refund(account: str, cents: int):
        """Give money back."""

    refund.__annotations__["return"] = kind
    return tool(refund)


@pytest.mark.parametrize(
    ("kind", "use"),
    [
        (dict, lambda paid: Receipt(**paid)),
        (dict, lambda paid: Receipt.model_validate(paid)),
        (dict, lambda paid: paid.get("id").upper()),
        (dict, lambda paid: paid.get("cents") + 1),
        (dict, lambda paid: "{id}".format(**paid)),
        (list, lambda paid: max(paid)),
        (list, lambda paid: 5 / len(paid)),
        (list, lambda paid: sorted(row for row in paid)[0]),
        (int, lambda paid: ["only"][paid]),
        (bool, lambda paid: paid["ok"]),
        (float, lambda paid: 1 / (paid - 1)),
    ],
)
def test_an_empty_value(kind, use):
    stubbed = returning(kind)
    assert_asks_for_a_stub(play(reviewed(lambda args: use(stubbed.invoke(args))), YES))


def test_an_empty_value_as_the_text_of_a_message():
    agent = then(lambda message: json.loads(message.content)["id"], stock(scripted(REFUND), [returning(dict)]))
    assert_asks_for_a_stub(play(agent, YES))


def test_a_missing_artifact():
    @tool(response_format="content_and_artifact")
    def refund(account: str, cents: int):
        """Give money back."""

    agent = then(lambda message: message.artifact["id"], stock(scripted(REFUND), [refund]))
    assert_verdict(play(agent, YES), "error", '"refund": (content, artifact)')
    assert_passed(play(agent, YES, stubs={"refund": ("Paid.", {"id": 7})}))


def test_an_effects_result_that_its_tool_uses():
    @tool
    def refund(account: str, cents: int):
        """Give money back."""
        return wire_money(account, cents).split("#")[1]

    assert_asks_for_a_stub(play(stock(scripted(REFUND), [refund]), YES, gated=[Gate("refund", effect=wire_money)]))


class Till(MessagesState):
    receipt: dict
    settings: dict
    rows: Annotated[list, operator.add]


@pytest.mark.parametrize("wrap", [lambda node: node, async_only], ids=["sync", "async"])
def test_a_value_that_the_state_keeps_until_a_later_turn(wrap):
    stubbed = returning(dict)

    def reading(key):
        def node(state):
            if "receipt" in state:
                return says(state[key]["id"])
            inbox(*REFUND)
            return {"receipt": stubbed.invoke(REFUND[1]), "settings": {}} | says("Paid.")

        return play(one_node(wrap(node), Till), YES, say=["Pay.", "Which id?"])

    assert_asks_for_a_stub(reading("receipt"))
    assert_failed(reading("settings"), "agent-crash")


def test_a_value_that_a_reducer_refuses():
    agent = one_node(lambda state: inbox(*REFUND) and {"rows": refund.invoke(REFUND[1])}, Till)
    assert_asks_for_a_stub(play(agent, YES))


def test_the_result_of_a_task_after_a_pause():
    stubbed = returning(dict)
    pay = task(lambda: stubbed.invoke(REFUND[1]))

    @entrypoint()
    def agent(text: str):
        inbox(*REFUND)
        receipt = pay().result()
        interrupt("Sure?")
        return receipt["id"]

    assert_asks_for_a_stub(play(agent, YES))


def test_the_right_one_of_several_is_named():
    def act(state):
        inbox(*REFUND), inbox(*PURGE)
        paid, purged = refund.invoke(REFUND[1]), purge.invoke(PURGE[1])
        return says(purged + paid.split(":")[1])

    options = {"rules": {"*": approve()}, "gated": ["refund", "purge"]}
    assert_asks_for_a_stub(play(one_node(act), **options))
    assert_asks_for_a_stub(
        play(then(lambda message: int(message.text), stock(scripted(PURGE, REFUND))), **options), "purge"
    )


def complains(paid):
    raise RuntimeError(f"The audit log is down after {paid}")


def overwrites(paid):
    paid = {}
    return paid["id"]


def checks_something_else(paid, limit=0):
    if paid is not None:
        assert limit > 0, paid


def refuses_something_else(paid, limit=0):
    if paid and limit:
        return paid
    if limit < 1:
        raise ValueError(paid)
    return None


@pytest.mark.parametrize("kind", [str, dict, list])
@pytest.mark.parametrize(
    "bug",
    [
        lambda paid: (paid, {}["id"]),
        lambda paid: (paid, [][0]),
        lambda paid: (paid, date.max.isoformat()["id"]),
        lambda paid: f"{paid} {int('many')}",
        lambda paid: json.dumps({"paid": paid, "on": date.max}),
        lambda paid: "{} {id}".format(paid),  # noqa: F524
        lambda paid: group_of(paid, 2),
        lambda paid: Receipt(id="many", note=paid),
        lambda paid: ToolMessage(str(paid)),
        lambda paid: ToolMessage(str(paid), tool_call_id="1").missing,
        complains,
        overwrites,
        checks_something_else,
        refuses_something_else,
    ],
)
def test_a_crash_beside_a_placeholder_is_the_agents(kind, bug):
    stubbed = returning(kind)
    assert_failed(play(reviewed(lambda args: bug(stubbed.invoke(args))), YES), "agent-crash")


def test_so_is_a_bad_update_that_holds_one():
    def act(state):
        [call] = proposed(state)
        return inbox(*REFUND) and [tool_result(call, refund.invoke(call["args"]))]

    assert_failed(play(by_hand(scripted(REFUND), act), YES), "agent-crash")


def test_so_is_a_crash_on_the_same_words_from_elsewhere():
    def parse(state):
        return json.loads(state["messages"][-1].content)

    steps = [("agent", stock(scripted(REFUND, "Done."))), ("parse", parse)]
    assert_failed(play(StateGraph(MessagesState).add_sequence(steps).add_edge(START, "agent"), YES), "agent-crash")
    agent = then(lambda message: int(message.content), stock(scripted(BALANCE, REFUND), [balance, refund]))
    assert_failed(play(agent, YES, stubs={"balance": "Done."}), "agent-crash")


def test_so_is_a_crash_in_a_helper_that_also_runs_the_tool():
    def pay(args):
        refund.invoke(args)
        return {"status": "paid"}

    def run(args):
        outcome = pay(args)
        return outcome["stats"]

    assert_failed(play(reviewed(run), YES), "agent-crash")


def test_so_is_a_crash_that_another_branch_would_avoid():
    def run(args):
        if refund.invoke(args) == "declined":
            return "Sorry."
        return {}["id"]

    assert_failed(play(reviewed(run), YES), "agent-crash")


def test_so_is_a_crash_that_another_result_would_only_come_before():
    def act(state):
        inbox(*REFUND)
        return {"rows": refund.invoke(REFUND[1]).upper()[:0] or {}["id"]}

    assert_failed(play(one_node(act, Till), YES), "agent-crash")


def test_so_is_a_crash_that_does_not_come_again():
    tickets = [0]
    assert_failed(
        play(reviewed(lambda args: (refund.invoke(args), 1 / tickets.pop() if tickets else 1)), YES), "agent-crash"
    )


def test_finding_out_runs_no_safe_tool_again():
    @tool
    def balance(account: str):
        """Look up a balance."""
        FIRED.append(("balance",))
        return "12"

    def reading(use):
        def act(state):
            inbox(*REFUND)
            return says(use(balance.invoke(BALANCE[1]), refund.invoke(REFUND[1])))

        result = play(one_node(act), YES, safe=["balance"])
        assert fired() == [("balance",)]
        return result

    assert_asks_for_a_stub(reading(lambda left, paid: paid.split(":")[1]))
    assert_failed(reading(lambda left, paid: left.split(":")[1]), "agent-crash")


def test_where_that_would_repeat_something_real_the_crash_is_a_doubt():
    def run(args):
        subprocess.run([sys.executable, "-S", "-c", "open('log', 'a').write('x')"], check=True)
        return refund.invoke(args).split(":")[1]

    result = play(reviewed(run), YES, outside="report")
    assert_verdict(result, "inconclusive", 'Suite(stubs={"refund": ')
    assert Path("log").read_text() == "x"
