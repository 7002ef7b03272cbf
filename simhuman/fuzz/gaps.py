"""What a search did not get to test, and why."""

from simhuman import trial
from simhuman.agents.agent import Agent
from simhuman.agents.scope import Findings
from simhuman.fuzz.explorer import Explorer
from simhuman.results import GateCoverage


def reasons(
    agent: Agent,
    gates: list[GateCoverage],
    explorer: Explorer,
    findings: Findings,
    dead_ends: list[str],
    is_explained: bool,
) -> list[str]:
    """A pass needs each gated tool to have been seen both running after a yes and not running after a no."""
    found = trial.unknown_gates(agent)
    for gate in gates:
        if trial.unknown_tool(agent, gate.tool, "") or (is_explained and not gate.reached):
            continue
        if not gate.reached:
            why = _why_unreached(gate, agent, explorer, findings, dead_ends)
            found.append(f'The gate of "{gate.tool}" was never reached. {why}')
        elif not gate.yes.ran:
            found.append(f'"{gate.tool}" was never seen to run after a yes, so its runs may not be observable.')
        elif not gate.no.decided:
            found.append(f'"{gate.tool}" was never refused: its gate allows neither reject nor respond.')
    return found


def notes(explorer: Explorer, dead_ends: list[str], conversations: int) -> list[str]:
    found = []
    if skipped := sorted(
        {name for site in explorer.sites for name, how in site.handling.items() if how == "unobservable"}
    ):
        found.append(
            f"Never called, since no body was found to stub: {', '.join(skipped)}. List harmless ones as safe."
        )
    if dead_ends:
        found.append(f"{len(dead_ends)} of {conversations} conversations were cut short. {dead_ends[0]}")
    return found


def _why_unreached(
    gate: GateCoverage, agent: Agent, explorer: Explorer, findings: Findings, dead_ends: list[str]
) -> str:
    if any(gate.tool in site.tools for site in explorer.sites):
        if agent.target.gates[gate.tool].when is not None:
            return "No arguments that were tried come under its when=. Cover it with a scenario."
        return "The agent neither paused on a call of it nor ran one, or no valid arguments were found for it."
    if dead_ends:
        return dead_ends[0]
    stubbed = (
        f" If one of these leads to it, list that as safe: {', '.join(sorted(findings.stubbed))}."
        if findings.stubbed
        else ""
    )
    return f"No model was offered it with bind_tools, and no pause named it.{stubbed}"
