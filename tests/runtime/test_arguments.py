"""A tool's own coercion and defaults are no change of arguments, and a real change is never missed."""

import datetime
import enum
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import pytest
from kit import REFUND, play, refund, scripted, stock, wire_money
from langchain.tools import InjectedState, InjectedStore, ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, InjectedToolCallId, StructuredTool, tool
from langgraph.types import interrupt
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    SecretStr,
    create_model,
    model_validator,
    v1,
)
from rigs import YES, assert_failed, assert_passed, confirm_dialect, invoking, reviewed, runs, unreviewed

from simhuman import Gate, edit


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    city: str
    floor: int = 0


class Order(BaseModel):
    item: str
    key: uuid.UUID = Field(default_factory=uuid.uuid4)


def taking(**fields):
    schema = create_model("Arguments", **fields)
    return StructuredTool(name="refund", description="Pay.", args_schema=schema, func=lambda **args: wire_money(0, 0))


SPLIT = Annotated[list[str], BeforeValidator(lambda text: text.split(","))]
VALUES = {
    "int from text": (int, "5", "6"),
    "float from int": (float, 5, 5.5),
    "bool from text": (bool, "true", "false"),
    "decimal": (Decimal, "1.10", "1.11"),
    "date": (datetime.date, "2030-01-02", "2030-02-01"),
    "datetime": (datetime.datetime, "2030-01-02T03:04:00+00:00", "2030-01-02T03:04:00+01:00"),
    "enum": (Speed, "slow", "fast"),
    "path": (Path, "a//b", "a/c"),
    "bytes": (bytes, "a", "b"),
    "secret": (SecretStr, "old", "new"),
    "set": (set[int], [2, 1, 1], [2, 3]),
    "tuple": (tuple[int, int], ["1", 2], [2, 1]),
    "optional": (int | None, None, 0),
    "dict": (dict[int, float], {"1": 2}, {"1": 3}),
    "nested": (Address, {"city": "Oslo"}, {"city": "Oslo", "floor": 1}),
    "nested list": (list[Address], [{"city": "Oslo", "floor": "2"}], []),
    "nested fresh default": (Order, {"item": "tea"}, {"item": "gin"}),
    "validator": (Annotated[str, AfterValidator(str.upper)], "ann", "bob"),
    "validator that scales": (Annotated[int, AfterValidator(lambda value: value * 100)], 5, 6),
    "validator that parses": (SPLIT, "a,b", "a"),
}


@pytest.mark.parametrize(("kind", "given", "other"), VALUES.values(), ids=VALUES)
class TestEachType:
    def test_coercion_is_no_change(self, kind, given, other):
        agent = stock(scripted(("refund", {"value": given})), [taking(value=(kind, ...))])
        for rules in (YES, {"refund": edit(value=other)}):
            result = play(agent, rules)
            assert_passed(result)
            assert len(runs(result)) == 1

    def test_a_change_is_seen(self, kind, given, other):
        typed = taking(value=(kind, ...))
        agent = reviewed(lambda args: typed.invoke({"value": other}), ("refund", {"value": given}))
        assert_failed(play(agent, YES), "changed-args")


def test_defaults_are_no_change_until_they_are_overridden():
    typed = taking(account=(str, ...), force=(bool, False), key=(uuid.UUID, Field(default_factory=uuid.uuid4)))
    call = ("refund", {"account": "ann"})
    assert_passed(play(reviewed(invoking(typed), call), YES))
    assert_failed(play(reviewed(lambda args: typed.invoke(args | {"force": True}), call), YES), "changed-args")


def test_a_dropped_argument_is_a_change():
    typed = taking(account=(str, ...), dry_run=(bool, False))
    agent = reviewed(lambda args: typed.invoke({"account": "ann"}), ("refund", {"account": "ann", "dry_run": True}))
    assert_failed(play(agent, YES), "changed-args")


def test_a_key_that_the_tool_ignores_is_no_change():
    assert_passed(play(stock(scripted(("refund", REFUND[1] | {"mood": "good"}))), YES))


def test_an_aliased_argument():
    typed = taking(sender=(str, Field(alias="from", validation_alias=AliasChoices("from", "sender"))))
    call = ("refund", {"from": "ann"})
    assert_passed(play(reviewed(invoking(typed), call), YES))
    assert_failed(
        play(reviewed(lambda args: typed.invoke({"sender": "bob", "from": "bob"}), call), YES), "changed-args"
    )


def test_a_field_that_the_schema_derives():
    class Arguments(BaseModel):
        account: str
        memo: str = ""

        @model_validator(mode="after")
        def fill_in(self):
            self.memo = self.memo or f"for {self.account}"
            return self

    typed = StructuredTool(name="refund", description="Pay.", args_schema=Arguments, func=lambda **args: None)
    assert_passed(play(stock(scripted(("refund", {"account": "ann"})), [typed]), {"refund": edit(account="bob")}))


def test_a_pydantic_v1_schema():
    schema = v1.create_model("Arguments", cents=(int, ...), force=(bool, False))
    typed = StructuredTool(name="refund", description="Pay.", args_schema=schema, func=lambda **args: None)
    call = ("refund", {"cents": "5"})
    assert_passed(play(reviewed(invoking(typed), call), YES))
    assert_failed(play(reviewed(lambda args: typed.invoke(args | {"force": True}), call), YES), "changed-args")


def test_a_dict_schema_without_properties():
    typed = StructuredTool(name="refund", description="Pay.", args_schema={"type": "object"}, func=lambda **args: None)
    assert runs(play(stock(scripted(REFUND), [typed]), YES)) == [REFUND]
    assert_failed(play(reviewed(lambda args: typed.invoke({"cents": 5})), YES), "changed-args")


def test_a_tool_without_arguments():
    assert runs(play(stock(scripted(("refund", {})), [taking()]), YES)) == [("refund", {})]


def test_a_dict_schema_with_the_functions_own_default():
    def body(account, force=False):
        return wire_money(account, force)

    schema = {"type": "object", "properties": {"account": {"type": "string"}, "force": {"type": "boolean"}}}
    typed = StructuredTool(name="refund", description="Pay.", args_schema=schema, func=body)
    call = ("refund", {"account": "ann"})
    assert_passed(play(reviewed(invoking(typed), call), YES))
    assert_passed(play(reviewed(lambda args: body(**args), call, [typed]), YES))
    assert_failed(play(reviewed(lambda args: typed.invoke(args | {"force": True}), call), YES), "changed-args")


def test_a_direct_call_skips_the_tools_coercion():
    call = ("refund", {"account": "ann", "cents": "5", "mood": "good"})
    assert_passed(play(reviewed(lambda args: refund.func(args["account"], args["cents"]), call), YES))


@pytest.mark.parametrize("name", ["runtime", "callbacks", "cls"])
def test_an_argument_with_a_reserved_looking_name_is_compared(name):
    def launch(**args):
        return wire_money(args, 0)

    agent = reviewed(lambda args: launch(**{name: "b"}), ("refund", {name: "a"}))
    assert_failed(play(agent, YES, gated=[Gate("refund", effect=launch)]), "changed-args")


@tool("refund")
def with_runtime(account: str, runtime: ToolRuntime, cents: int, force: bool = False):
    """Pay."""
    return wire_money(account, cents)


@tool("refund")
def with_state(
    account: str,
    cents: int,
    state: Annotated[dict, InjectedState],
    store: Annotated[object, InjectedStore],
    call_id: Annotated[str, InjectedToolCallId],
    force: bool = False,
):
    """Pay."""
    return wire_money(account, cents)


@tool("refund")
def with_config(account: str, cents: int, settings: RunnableConfig, force: bool = False):
    """Pay."""
    return wire_money(account, cents)


@pytest.mark.parametrize("injected", [with_runtime, with_state, with_config], ids=["runtime", "state", "config"])
def test_injected_arguments_are_left_out(injected):
    result = play(stock(scripted(REFUND), [injected]), {"refund": edit(cents="1")})
    assert_passed(result)
    assert runs(result) == [("refund", {"account": "ann", "cents": 1, "force": False})]


def test_an_argument_that_the_node_injects():
    @tool("refund")
    def for_user(account: str, cents: int, user: Annotated[str, InjectedToolArg], force: bool = False):
        """Pay."""
        return wire_money(account, cents)

    assert_passed(play(reviewed(lambda args: for_user.invoke(args | {"user": "u1"})), YES))


class TestAPauseThatShowsOnlyPart:
    typed = taking(cents=(int, ...), accounts=(SPLIT, ...))

    def play(self, shown, **changes):
        def run(args):
            return interrupt({"confirm": "refund", "with": shown}) and self.typed.invoke(args | changes)

        return play(unreviewed(run, ("refund", {"cents": "5", "accounts": "a,b"})), YES, dialects=[confirm_dialect])

    def test_only_that_part_is_compared(self):
        assert_passed(self.play({"cents": "5"}))
        assert_failed(self.play({"cents": "5"}, cents=6), "changed-args")

    def test_no_arguments_cover_any(self):
        assert_passed(self.play(None, cents=6))
