"""From two reports to all that differs between them."""

from collections import Counter

from simhuman.compare import gaps
from simhuman.compare.changes import Change, Comparison, Kind
from simhuman.compare.entries import Entry, entries_of, fault_name
from simhuman.compare.matching import match
from simhuman.compare.measures import changed_measures
from simhuman.compare.scenarios import scenario_changes
from simhuman.compare.searches import search_changes
from simhuman.reports.figures import status
from simhuman.results import VERDICTS, Report


def compare(old: Report, new: Report) -> Comparison:
    """Both reports have their secrets hidden already."""
    entries, stops = entries_of(new), gaps.reasons_for_stopping(new)
    matching = match(entries_of(old), entries)
    judged = [pair for pair in matching.pairs if pair.old.judged and pair.new.judged]
    played = [pair for pair in judged if pair.new.first.kind != "fuzz"]
    changes = list(scenario_changes(played))
    for pair in (pair for pair in judged if pair.new.first.kind == "fuzz"):
        changes += search_changes(pair, was_stopped=bool(stops))
    for before, after in matching.pairs:
        if after.judged and not before.judged:
            changes.append(_on_its_own(after, "other", "The old run has only errors here."))
    changes += [Change("uncompared", "The new run did not finish", stops)] if stops else []
    changes += [*gaps.errors(entries), *gaps.abandoned_gates(matching)]
    if doubts := [reason for reason in new.reasons if reason not in (*old.reasons, *stops)]:
        changes.append(Change("uncompared", "The new run as a whole", doubts))
    changes += [_on_its_own(entry, "added", "It is new, or was renamed.") for entry in matching.added]
    changes += [Change("removed", entry.title, [_outcome(entry)]) for entry in matching.removed]
    measures = changed_measures([pair for pair in played if pair.new.first.kind == "scenario"])
    return Comparison(len(matching.pairs), changes, list(measures))


def _on_its_own(entry: Entry, kind: Kind, why: str) -> Change:
    """With nothing to hold it against, an entry has to pass. If it does, its change is of this `kind`."""
    worst = min(entry.judged, key=lambda result: VERDICTS.index(result.counted_verdict), default=None)
    if worst is None or worst.counted_verdict == "passed":
        return Change(kind, entry.title, [_outcome(entry)] if kind == "added" else [why, f"Now: {_outcome(entry)}"])
    faults = [f"{item.check}: {item.message}" for item in worst.violations[:1]]
    reasons = [why, f"Now: {_outcome(entry)}", *(faults or worst.reasons)]
    return Change("regression" if worst.verdict == "failed" else "uncompared", entry.title, reasons, rerun=worst.rerun)


def _outcome(entry: Entry) -> str:
    counts = ", ".join(f"{number} {name}" for name, number in Counter(map(status, entry.results)).items())
    faults = ", ".join(sorted(map(fault_name, entry.faults)))
    return f"{counts} ({faults})." if faults else f"{counts}."
