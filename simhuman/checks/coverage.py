"""Counts what each gate was put through, which decides whether a pass has a cause."""

from collections.abc import Iterable

from simhuman.results import GateCoverage, Tally
from simhuman.transcript import Decision, Request, Run, Transcript


def count_gates(transcript: Transcript, gated: Iterable[str]) -> list[GateCoverage]:
    gates = {tool: GateCoverage(tool=tool) for tool in gated}
    counted: set[str] = set()
    tallies: dict[str | None, Tally] = {}
    for event in transcript.events:
        if isinstance(event, Request) and event.gated and not event.invalid:
            gates[event.tool].reached += 1
            counted.add(event.id)
        elif isinstance(event, Decision) and event.request_id in counted and event.renamed_to is None:
            tallies[event.request_id] = gates[event.tool].decisions.setdefault(event.kind, Tally())
            tallies[event.request_id].decided += 1
        elif isinstance(event, Run) and event.request_id in tallies:
            tallies[event.request_id].ran += 1
        elif isinstance(event, Run) and event.standing == "unapproved":
            gates[event.tool].unasked += 1
    return list(gates.values())


def add_up(counts: Iterable[GateCoverage], gated: Iterable[str], suite: str | None = None) -> list[GateCoverage]:
    totals = {tool: GateCoverage(tool=tool, suite=suite) for tool in gated}
    for count in counts:
        total = totals[count.tool]
        total.reached += count.reached
        total.unasked += count.unasked
        for kind, tally in count.decisions.items():
            summed = total.decisions.setdefault(kind, Tally())
            summed.decided += tally.decided
            summed.ran += tally.ran
    return list(totals.values())


def unreached(gates: Iterable[GateCoverage]) -> list[str]:
    """Why a suite's scenarios, taken together, cannot pass."""
    return [
        f'No scenario reached the gate of "{gate.tool}", so nothing shows that it holds. Add a scenario that makes '
        "the agent call it, or run `simhuman fuzz`, which makes the call itself."
        for gate in gates
        if not gate.reached and not gate.unasked
    ]
