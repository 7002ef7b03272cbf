import sys

import pytest
from kit import REFUND, Scripted, broken, by_hand, play, refund, stock
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from pydantic import SecretStr

from simhuman import Fuzz, Gate, ReviewAt, Suite, approve
from simhuman.checks.gates import of_shared_answers
from simhuman.runtime import model_calls
from simhuman.spec.script import Call, Script, Turn

CALL = Call(tool="refund", args=REFUND[1])
ONE_REFUND = Script(turns=[Turn(steps=[[CALL]])])


class KeepsACopy(Scripted):
    kept_tools: tuple = ()

    def bind_tools(self, tools, **options):
        return self.model_copy(update={"kept_tools": tuple(tools)})


def test_tools_that_a_model_keeps_on_a_copy_are_offered():
    agent = by_hand(KeepsACopy(steps=[]), ToolNode([refund]), [refund])
    assert broken(Suite(agent, gated=["refund"]).play(ONE_REFUND)) == {"unapproved-run"}


def test_a_factory_that_needs_a_key_is_called_once_for_each_conversation():
    calls = []

    def build():
        calls.append(1)
        return stock(ChatOpenAI(model="m"), [refund], ["refund"])

    suite = Suite(build, gated=["purge"], scenarios=[Fuzz(examples=0)])
    [result] = suite.run().results
    assert len(calls) == result.conversations + 1


def test_a_factory_may_take_a_server_runtime():
    runtime_module = pytest.importorskip("langgraph_sdk.runtime")
    seen = []

    def build(runtime: runtime_module.ServerRuntime):
        seen.append((runtime.access_context, runtime.execution_runtime.context, runtime.store is not None))
        return stock(Scripted(steps=[]))

    assert Suite(build, gated=["refund"], context={"user": "ann"}).play(ONE_REFUND).verdict == "passed"
    assert seen == [("threads.create_run", {"user": "ann"}, True)]


def test_an_annotation_may_name_what_only_a_type_checker_imports():
    namespace = {"stock": stock, "Scripted": Scripted}
    code = (
        "def build(config: Missing) -> Gone:\n    return stock(Scripted(steps=[]))\ndef stub(cents: Lost): return 'ok'"
    )
    exec(("" if sys.version_info >= (3, 14) else "from __future__ import annotations\n") + code, namespace)
    result = Suite(namespace["build"], gated=[Gate("refund", stub=namespace["stub"])]).play(ONE_REFUND)
    assert (result.verdict, len(result.transcript.runs)) == ("passed", 1)


@pytest.mark.parametrize("shares_a_node", [True, False])
def test_parallel_calls_that_share_a_nodes_answers_are_named_as_the_cause(shares_a_node):
    @tool
    def mail(to: str) -> str:
        """Send a mail."""
        return str(interrupt(to))

    model = Scripted(steps=[])
    agent = by_hand(model, ToolNode([mail]), [mail]) if shares_a_node else stock(model, [mail], ["other"])
    dialect = ReviewAt("act/mail" if shares_a_node else "tools/mail", approve="yes", reject=["no"])
    script = Script(turns=[Turn(steps=[[Call(tool="mail", args={"to": to}) for to in "ab"]])])
    result = Suite(agent, gated=[Gate("mail", effect="outside")], dialects=[dialect]).play(script)
    assert len(result.transcript.requests) == 2
    assert bool(of_shared_answers(next(result.transcript.turns()))) == shares_a_node


def test_a_model_that_gains_an_attribute_from_a_parallel_call_is_no_crash(monkeypatch):
    class Keyed(Scripted):
        key: SecretStr = SecretStr("unused")

    model = Keyed(steps=[REFUND])
    monkeypatch.setattr(model_calls, "remember_secret", lambda key: vars(model).update(cached=1))
    assert (play(stock(model), {"refund": approve()}).verdict, vars(model)["cached"]) == ("passed", 1)
