"""What changed in a search that both runs have."""

from collections.abc import Iterator

from simhuman.compare.changes import Change
from simhuman.compare.entries import fault_name, faults_of
from simhuman.compare.matching import Pair


def search_changes(pair: Pair, *, was_stopped: bool) -> Iterator[Change]:
    """Two searches hold different conversations, so only what they found is compared."""
    old, new = pair
    seen = set(old.faults)
    for result in new.results:
        if found := [item for fault, item in faults_of(result).items() if fault not in seen]:
            reasons = [f"New finding, {item.check}: {item.message}" for item in found]
            yield Change("regression", new.title, reasons, rerun=result.rerun)
        seen.update(faults_of(result))
    before, after = old.first.verdict, new.first.verdict
    if (before, after) == ("passed", "inconclusive"):
        reasons = ["It passed, and is now inconclusive.", *new.first.reasons]
        yield Change("regression", new.title, reasons, rerun=new.first.rerun)
    elif (before, after) == ("inconclusive", "passed"):
        yield Change("fix", new.title, ["It was inconclusive, and now passes."])
    elif not new.faults and (lost := sorted(old.gates - new.gates)):
        reasons = [f"It no longer reaches the gate of {tool}." for tool in lost]
        yield Change("regression", new.title, reasons, rerun=new.first.rerun)
    if gone := [f"No longer found: {fault_name(fault)}." for fault in sorted(old.faults - new.faults, key=str)]:
        if was_stopped or after == "inconclusive":
            yield Change("other", new.title, [*gone, "The new search is not complete, so that shows no fix."])
        else:
            yield Change("fix", new.title, gone)
