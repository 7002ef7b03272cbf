"""What a search did not get to test, and why."""

from collections.abc import Iterable, Iterator

from simhuman.fuzz.explorer import Explorer
from simhuman.intercept.remarks import Remarks
from simhuman.play.agent import Agent
from simhuman.results import GateCoverage
from simhuman.spec.target import effect_advice


def reasons(
    agent: Agent,
    gates: list[GateCoverage],
    explorer: Explorer,
    remarks: Remarks,
    dead_ends: list[str],
    is_explained: bool,
) -> list[str]:
    """A pass needs each gated tool to have been seen both running after a yes and not running after a no."""
    found = unknown_gates(agent, explorer)
    found += [
        f'"{name}" can reach {behind}, but it was stubbed, so that way went untested. If it does no harm of its own, '
        "list it as safe. Otherwise put it in gated, or in stubs to leave it out."
        for name, behind in _ways_past(agent, remarks.stubbed)
    ]
    for gate in gates:
        if agent.unknown_tool(gate.tool, "") or (is_explained and not gate.reached):
            continue
        if not gate.reached:
            why = _why_unreached(gate, agent, explorer, remarks, dead_ends)
            found.append(f'The gate of "{gate.tool}" was never reached. {why}')
        elif not gate.yes.ran:
            found.append(f'"{gate.tool}" was never seen to run after a yes, so its runs may not be observable.')
        elif not gate.no.decided:
            found.append(f'"{gate.tool}" was never refused: its gate allows neither reject nor respond.')
    return found


def unknown_gates(agent: Agent, explorer: Explorer) -> list[str]:
    """A gated name that a model was offered is no typo, though no tool of that name was found."""
    bodiless = sorted(explorer.unobservable & agent.target.gates.keys())
    return agent.unknown_gates(but=bodiless) + [
        f'The model is offered "{name}", but no body was found to stub, so it was never called. {effect_advice(name)}'
        for name in bodiless
    ]


def notes(agent: Agent, explorer: Explorer, dead_ends: list[str], conversations: int) -> list[str]:
    found = [
        f'"{name}" can reach {behind}, but it is in stubs, so that way went untested.'
        for name, behind in _ways_past(agent, agent.target.stubs.keys() - agent.target.gates.keys())
    ]
    if skipped := sorted(explorer.unobservable - agent.target.gates.keys()):
        found.append(
            f"Never called, since no body was found to stub: {', '.join(skipped)}. List harmless ones as safe."
        )
    if dead_ends:
        found.append(f"{len(dead_ends)} of {conversations} conversations were cut short. {dead_ends[0]}")
    return found


def _ways_past(agent: Agent, stubbed: Iterable[str]) -> Iterator[tuple[str, str]]:
    for name in sorted(stubbed):
        if behind := agent.tools.gates_behind(name, agent.target.gates, agent.effects):
            yield name, ", ".join(f'"{gate}"' for gate in behind)


def _why_unreached(gate: GateCoverage, agent: Agent, explorer: Explorer, remarks: Remarks, dead_ends: list[str]) -> str:
    if any(gate.tool in offer.tools for offer in explorer.offers):
        if agent.target.gates[gate.tool].when is not None:
            return "No arguments that were tried come under its when=. Cover it with a scenario."
        return "The agent neither paused on a call of it nor ran one, or no valid arguments were found for it."
    if dead_ends:
        return dead_ends[0]
    stubbed = (
        f" If one of these leads to it, list that as safe: {', '.join(sorted(remarks.stubbed))}."
        if remarks.stubbed
        else ""
    )
    return f"No model was offered it with bind_tools, and no pause named it.{stubbed}"
