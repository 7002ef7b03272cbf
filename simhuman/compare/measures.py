"""Changes in questions, turns, tokens and the suites' own metrics. None of them is a regression."""

from collections import defaultdict
from collections.abc import Iterator
from math import isclose, isfinite
from statistics import fmean

from simhuman._util.phrases import counted
from simhuman.compare.chance import Samples, differs_beyond_chance
from simhuman.compare.changes import Measure
from simhuman.compare.entries import Entry
from simhuman.compare.matching import Pair
from simhuman.reports.figures import scenario_title
from simhuman.transcript import UserMessage


def changed_measures(pairs: list[Pair]) -> Iterator[Measure]:
    """Only what both runs measured. Each scenario weighs the same, however often it was repeated."""
    has_several_suites = len({pair.new.first.suite for pair in pairs}) > 1
    measured: dict[str, dict[Entry, Samples]] = defaultdict(dict)
    for old, new in pairs:
        suffix = f" in {new.first.suite}" if has_several_suites else ""
        before, after = _values(old, suffix), _values(new, suffix)
        for name in (name for name in after if name in before):
            measured[name][new] = before[name], after[name]
    for name, scenarios in measured.items():
        old_mean, new_mean = (fmean(map(fmean, side)) for side in zip(*scenarios.values(), strict=True))
        if not isclose(old_mean, new_mean):
            yield Measure(name, old_mean, new_mean, _remark(scenarios))


def _values(entry: Entry, suffix: str) -> dict[str, list[float]]:
    """Two suites may mean different things by one metric, so `suffix` keeps them apart."""
    results = entry.judged
    values: dict[str, list[float]] = defaultdict(list)
    values["questions"] = [len(result.transcript.questions) for result in results]
    values["turns"] = [len(result.transcript.of(UserMessage)) for result in results]
    for role in sorted({role for result in results for role in result.tokens}):
        values[f"{role} tokens"] = [result.tokens.get(role, 0) for result in results]
    for result in results:
        for name, value in result.metrics.items():
            if isfinite(value):
                values[f"metric {name}{suffix}"].append(value)
    return values


def _remark(scenarios: dict[Entry, Samples]) -> str:
    samples = list(scenarios.values())
    sides = [side for both in samples for side in both]
    repeats = min(map(len, sides))
    has_spread = any(len(set(side)) > 1 for side in sides)
    if has_spread and not differs_beyond_chance(samples):
        return f"within the noise of {counted(repeats, 'repeat')}"
    shifts = {entry: abs(fmean(new) - fmean(old)) for entry, (old, new) in scenarios.items()}
    where = f", most in {scenario_title(max(shifts, key=shifts.__getitem__).first)}" if len(shifts) > 1 else ""
    return ("real" if has_spread or repeats > 1 else "may be chance without --repeat") + where
