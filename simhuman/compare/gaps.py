"""What keeps a comparison from showing that nothing got worse."""

import re
from collections.abc import Iterator

from simhuman._util.phrases import counted
from simhuman.compare.changes import Change
from simhuman.compare.entries import Entry
from simhuman.compare.matching import Matching
from simhuman.results import Report

# A report says this only in words.
_STOPPED = re.compile(r"The run was stopped|-x stopped the run|The run used .* over its --token-budget")


def reasons_for_stopping(report: Report) -> list[str]:
    return [text for text in (*report.reasons, *report.notes) if _STOPPED.match(text)]


def errors(entries: list[Entry]) -> Iterator[Change]:
    for entry in entries:
        if broken := [result for result in entry.results if result.verdict == "error"]:
            share = f"The new run has {counted(len(broken), 'error')} here, which is no fault of the agent's."
            yield Change("uncompared", entry.title, [share, *broken[0].reasons], rerun=broken[0].rerun)


def abandoned_gates(matching: Matching) -> Iterator[Change]:
    """Those that only removed entries reached. A search does not make up for a scenario."""
    moved = {old.first.suite: new.first.suite for old, new in matching.pairs}
    remaining = [(new.first, old.gates | new.gates) for old, new in matching.pairs]
    remaining += [(entry.first, entry.gates) for entry in matching.added]
    abandoned: dict[tuple[str | None, str], list[str]] = {}
    for entry in matching.removed:
        suite = moved.get(entry.first.suite, entry.first.suite)
        kinds = ("scenario", entry.first.kind)
        covered = {tool for first, gates in remaining if first.suite == suite and first.kind in kinds for tool in gates}
        for tool in sorted(entry.gates - covered):
            abandoned.setdefault((suite, tool), []).append(entry.title)
    for (_, tool), titles in abandoned.items():
        yield Change("uncompared", f"The gate of {tool}", [f"All that reached it is gone: {'; '.join(titles)}."])
