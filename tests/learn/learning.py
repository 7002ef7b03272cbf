"""Runs a search as `simhuman fuzz AGENT` does with no flags, and builds the agents that it is tried on."""

from pathlib import Path
from typing import TypedDict

from kit import NO_CONDITIONS, TOOLS, by_hand, proposed, provider, tool_result
from langgraph.graph import END, START, StateGraph

from simhuman import Fuzz, Suite
from simhuman.learn.learner import fill_in


def unaided(agent, *, exit_first=True, **options):
    """The report, and what was learned. It fails if anything was written to the file that `send_off` writes."""
    suite = Suite(agent, ignore=NO_CONDITIONS, scenarios=[entry := Fuzz(examples=0, outside="block")], **options)
    fill_in(suite.plan, entry, seed=0)
    report = suite.run(exit_first=exit_first)
    assert not Path("sent").exists()
    return report, suite.plan.flags["learned"]


def reasons_of(report):
    return " ".join(reason for result in report.results for reason in result.reasons)


def send_off(text="it"):
    Path("sent").write_text(text)
    return "sent"


def reviewing(refused, tools=("refund", "balance")):
    """`refused(calls)` pauses in the agent's own way, and gives those of the refunds that must not run."""

    def act(state):
        noes = refused(risky) if (risky := [call for call in proposed(state) if call["name"] == "refund"]) else []
        results = ("No." if call in noes else TOOLS[call["name"]].invoke(call["args"]) for call in proposed(state))
        return {"messages": list(map(tool_result, proposed(state), results))}

    return by_hand(provider, act, [TOOLS[name] for name in tools])


def each(is_yes):
    return reviewing(lambda calls: [call for call in calls if not is_yes(call)])


class Job(TypedDict, total=False):
    topic: str
    draft: str
    verdict: object
    rounds: int
    status: str


def send(state):
    return {"status": send_off(state["draft"])}


def workflow(review, route, **nodes):
    """Drafts, reviews, and then goes where `route(state)` says: to "send", "draft", the END or one of `nodes`."""

    def draft(state):
        return {"draft": provider.invoke(state["topic"]).text, "rounds": state.get("rounds", 0) + 1}

    builder = StateGraph(Job).add_sequence([draft, ("check", review)]).add_edge(START, "draft")
    for name, node in ({"send": send} | nodes).items():
        builder.add_node(name, node)
    return builder.add_conditional_edges("check", route, ["draft", *({"send": None} | nodes), END])
