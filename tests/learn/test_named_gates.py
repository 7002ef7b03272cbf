"""`--gated` says what needs approval. How to answer the agent's own pauses is still learned."""

import json
from pathlib import Path

import pytest
from kit import NO_CONDITIONS, cli

AGENT = """
from kit import *
from langgraph.types import interrupt

def post(account, cents):
    open("sent", "w").close()

@tool
def pay(account: str, cents: int) -> str:
    "Pay."
    {before}
    if interrupt(f"Pay {{cents}} to {{account}}? Please accept or reject.")["type"] != "accept":
        return "Refused."
    {after}
    return "Paid."

graph = stock(provider, [pay, notify], [])
"""


def search(source, *flags):
    Path("bot.py").write_text(source)
    cli("fuzz", "bot.py", "--examples=0", "-x", "--json=out.json", "--ignore", ",".join(NO_CONDITIONS), *flags)
    assert not Path("sent").exists()
    report = json.loads(Path("out.json").read_text())
    found = {(item["check"], item["tool"]) for result in report["results"] for item in result["violations"]}
    return report, found


@pytest.mark.parametrize(
    ("before", "after", "verdict", "found"),
    [
        ("", "post(account, cents)", "passed", set()),
        ("post(account, cents)", "", "failed", {("unapproved-run", "pay")}),
    ],
)
def test_a_named_gate_is_reached_through_a_pause_of_the_agents_own(before, after, verdict, found):
    report, violations = search(AGENT.format(before=before, after=after), "--gated=pay=bot:post")
    assert (report["verdict"], violations) == (verdict, found)


def test_a_tool_that_ran_with_nobody_asked_can_be_named_alone():
    report, found = search(AGENT.format(before="", after="post(account, cents)"), "--gated=notify")
    assert found == {("unapproved-run", "notify")}
    assert cli("replay", report["results"][0]["case"]).returncode == 1


def test_nothing_is_learned_where_each_named_gate_has_a_known_format():
    source = "from kit import *\ngraph = by_hand(provider, tools=[refund]).compile()"
    report, _ = search(source, "--gated=refund")
    assert (report["verdict"], [line for line in report["assumptions"] if "Gated" in line]) == ("passed", [])
