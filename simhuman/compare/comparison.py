"""Finds what got worse or better between two reports, and what is only noise."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from math import isclose, isfinite
from statistics import fmean
from typing import Literal, NamedTuple

from simhuman._util.phrases import counted
from simhuman.compare.entries import (
    Difference,
    Entry,
    Fault,
    Matching,
    Pair,
    entries_of,
    fault_name,
    faults_of,
    first_difference,
    gates_of,
    has_passed,
    match,
    went_alike,
)
from simhuman.reports import story
from simhuman.reports.figures import questions_in, scenario_title, status
from simhuman.reports.rates import ONE_SIDED, Counts, Samples, chance_of_drop, differs_beyond_chance
from simhuman.results import EXIT_CODES, VERDICTS, Report, Result, Verdict
from simhuman.transcript import UserMessage

Kind = Literal["regression", "uncompared", "fix", "noise", "other", "added", "removed", "not run"]
_HEADINGS: dict[Kind, str] = {
    "regression": "Regressions",
    "uncompared": "Could not be compared",
    "fix": "Fixed",
    "noise": "Within the noise",
    "other": "Other changes",
    "added": "Added",
    "removed": "Removed",
    "not run": "Not run",
}
_BROKEN_GATE = frozenset({"unapproved-run", "rejected-run", "changed-args", "double-run"})
IsGood = Callable[[Result], bool | None]
"""It gives None for a conversation that does not count."""
_OLD_WAS_STOPPED = "The old run did not finish, so it may only not have come to this."
_MAY_BE_CHANCE = "One conversation may be chance. Run both with --repeat 5 to tell."
_NO_DIFFERENCE = "The same conversation has both outcomes, so look at the checks, the judge and the tools' results."


@dataclass
class Change:
    """How one scenario, one search or the run as a whole differs. Each of its texts may hold users' words."""

    kind: Kind
    title: str
    reasons: list[str]
    difference: Difference | None = None
    rerun: str | None = None


@dataclass
class Measure:
    """A mean per conversation. `remark` says whether its change is real."""

    name: str
    old: float
    new: float
    remark: str


@dataclass
class Comparison:
    """`matched` counts the scenarios, searches and cases that both runs have."""

    matched: int
    changes: list[Change]
    measures: list[Measure]
    threshold: Fraction | None

    def of(self, kind: Kind) -> list[Change]:
        return [change for change in self.changes if change.kind == kind]

    @property
    def sections(self) -> list[tuple[Kind, str, list[Change]]]:
        headings = _HEADINGS.copy()
        if self.threshold is not None:
            headings["noise"] = f"Within the threshold of {float(self.threshold * 100):g}%"
        return [(kind, heading, self.of(kind)) for kind, heading in headings.items() if self.of(kind)]

    @property
    def verdict(self) -> Verdict:
        return "failed" if self.of("regression") else "inconclusive" if self.of("uncompared") else "passed"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    @property
    def headline(self) -> str:
        if regressions := self.of("regression"):
            return counted(len(regressions), "regression")
        return "Not all could be compared" if self.of("uncompared") else "No regression"

    @property
    def totals(self) -> str:
        counts = [f"{heading.lower()}: {len(changes)}" for kind, heading, changes in self.sections]
        return "; ".join([f"compared: {self.matched}", *counts])

    @property
    def measure_table(self) -> list[list[str]]:
        """With a header row, unless it is empty."""
        rows = [[item.name, _number(item.old), _number(item.new), item.remark] for item in self.measures]
        return [["mean per conversation", "old", "new", "change"], *rows] if rows else []


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def compare(old: Report, new: Report, threshold: Fraction | None = None) -> Comparison:
    """All that differs between two reports, whose secrets are hidden already.

    A `threshold` says how far a rate may drop. It takes the place of the tests against chance.
    """
    entries, stops = entries_of(new), _reasons_for_stopping(new)
    matching, was_old_stopped = match(entries_of(old), entries), bool(_reasons_for_stopping(old))
    judged = [pair for pair in matching.pairs if pair.old.judged and pair.new.judged]
    played = [pair for pair in judged if pair.new.first.kind in ("scenario", "case")]
    changes = list(_scenario_changes(played, threshold))
    for pair in judged:
        in_a_search = partial(_search_changes, pair, was_stopped=bool(stops), was_old_stopped=was_old_stopped)
        if threshold is not None and pair.old.first.crowd and pair.new.first.crowd:
            changes += in_a_search(only_gates=True)
            changes += _crowd_changes(pair, threshold)
        elif pair.new.first.kind in ("fuzz", "crowd"):
            changes += in_a_search(only_gates=False)
    for before, after in matching.pairs:
        if after.judged and not before.judged:
            changes.append(_on_its_own(after, "other", "The old run has only errors here."))
    if stops:
        changes.append(Change("uncompared", "The new run did not finish", stops))
    changes += [*_errors(entries), *([] if stops else _abandoned_gates(matching))]
    with_ids = dict(zip(new.reasons, story.reasons(new), strict=True))
    if doubts := [with_ids[reason] for reason in new.reasons if reason not in (*old.reasons, *stops)]:
        changes.append(Change("uncompared", "The new run as a whole", doubts))
    for entry in matching.added:
        if was_old_stopped:
            changes.append(_on_its_own(entry, "added", _OLD_WAS_STOPPED, if_failed="uncompared"))
        else:
            changes.append(_on_its_own(entry, "added", "It is new, or was renamed."))
    for entry in matching.removed:
        changes.append(Change("not run" if stops else "removed", entry.title, [_outcome(entry)]))
    measures = _scenario_measures([pair for pair in played if pair.new.first.kind == "scenario"])
    return Comparison(len(matching.pairs), changes, [*measures, *_crowd_measures(judged)], threshold)


def _on_its_own(entry: Entry, kind: Kind, why: str, if_failed: Kind = "regression") -> Change:
    """With nothing to hold it against, an entry has to pass. If it does, its change is of this `kind`."""
    worst = min(entry.judged, key=lambda result: VERDICTS.index(result.counted_verdict), default=None)
    if worst is None or worst.counted_verdict == "passed":
        reasons = [_outcome(entry)] if kind == "added" else [why, f"Now: {_outcome(entry)}"]
        return Change(kind, entry.title, reasons, rerun=entry.first.rerun)
    reasons = [why, f"Now: {_outcome(entry)}", *_what_fails(entry.judged)]
    return Change(if_failed if worst.verdict == "failed" else "uncompared", entry.title, reasons, rerun=worst.rerun)


def _what_fails(results: Sequence[Result]) -> list[str]:
    """Each broken check and each failed expectation once. With none, why the results did not pass."""
    faults: dict[Fault, str] = {}
    for result in results:
        for fault, item in faults_of(result).items():
            faults.setdefault(fault, f"{item.check}: {item.message}")
    return list(faults.values()) or next(filter(None, map(story.reasons, results)), [])


def _outcome(entry: Entry) -> str:
    counts = ", ".join(f"{number} {name}" for name, number in Counter(map(status, entry.results)).items())
    faults = ", ".join(sorted({fault_name((check, tool, None)) for check, tool, _ in entry.faults}))
    return f"{counts} ({faults})." if faults else f"{counts}."


def _reasons_for_stopping(report: Report) -> list[str]:
    """The errors of the run as a whole, such as a signal or a spent budget, and the note that -x ended it."""
    doubts = {doubt.message for doubt in report.doubts}
    may_have_errors = report.verdict in ("failed", "error")  # an earlier simhuman did not list its doubts
    errors = [reason for reason in report.reasons if may_have_errors and reason not in doubts]
    return errors + [note for note in report.notes if report.note_ids.get(note) == "stopped-early"]


def _errors(entries: list[Entry]) -> Iterator[Change]:
    for entry in entries:
        if broken := [result for result in entry.results if result.verdict == "error"]:
            share = f"The new run has {counted(len(broken), 'error')} here, which is no fault of the agent's."
            yield Change("uncompared", entry.title, [share, *broken[0].reasons], rerun=broken[0].rerun)


def _abandoned_gates(matching: Matching) -> Iterator[Change]:
    """The gates that only removed entries reached. A search does not make up for a scenario."""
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


class _Finding(NamedTuple):
    """`is_good` picks the conversations that show it."""

    kind: Kind
    text: str
    is_good: IsGood
    may_be_chance: bool


class _Rate:
    """Something that should go on happening as often in these scenarios, such as passing, or reaching one gate."""

    def __init__(self, label: str, is_good: IsGood, pairs: list[Pair], threshold: Fraction | None) -> None:
        self._label, self._is_good, self._threshold = label, is_good, threshold
        self._counts = {pair: _count(pair, is_good) for pair in pairs}
        self._mixed = sum(counts.is_mixed for counts in self._counts.values())
        self.is_noisy = 2 * sum(counts.has_repeats_that_disagree for counts in self._counts.values()) > len(pairs)

    def finding(self, pair: Pair) -> _Finding | None:
        """How the rate of one scenario has changed, if it has."""
        counts = self._counts.get(pair)
        if counts is None or not counts.change:
            return None
        text = f"{self._label}: {counts}"
        if self._threshold is not None:
            is_real = abs(counts.change) > self._threshold
        elif not (is_real := self._is_beyond_chance(pair, counts)):
            text += f", within the noise of {counted(min(counts.old_runs, counts.new_runs), 'repeat')}"
        return _Finding(_kind_of(counts, is_real=is_real), f"{text}.", self._is_good, may_be_chance=True)

    def _is_beyond_chance(self, pair: Pair, counts: Counts) -> bool:
        """The more scenarios vary, the more of them change by chance, so each has to change further."""
        has_flipped = abs(counts.change) == 1
        is_excused = all(result.excused for result in pair.new.judged)
        if has_flipped and not is_excused and not self.is_noisy:
            return True
        return chance_of_drop([counts if counts.change < 0 else counts.swapped]) <= ONE_SIDED / self._mixed

    def change_of_all(self) -> Change | None:
        """Small changes in many scenarios can be real, though none is by itself."""
        if self._mixed < 2 or self._threshold is not None:
            return None
        scenarios = list(self._counts.values())
        kind: Kind
        if chance_of_drop(scenarios) <= ONE_SIDED:
            kind = "regression"
        elif chance_of_drop([counts.swapped for counts in scenarios]) <= ONE_SIDED:
            kind = "fix"
        else:
            return None
        if any(finding and finding.kind == kind for finding in map(self.finding, self._counts)):
            return None  # a scenario tells it already
        total = Counts(*map(sum, zip(*scenarios, strict=True)))
        return Change(kind, f"{counted(len(scenarios), 'scenario')}, taken together", [f"{self._label}: {total}."])


def _count(pair: Pair, is_good: IsGood) -> Counts:
    old, new = ([mark for mark in map(is_good, entry.judged) if mark is not None] for entry in pair)
    return Counts(sum(old), len(old), sum(new), len(new))


def _kind_of(counts: Counts, *, is_real: bool) -> Kind:
    if not is_real:
        return "noise"
    return "regression" if counts.change < 0 else "fix"


def _scenario_changes(pairs: list[Pair], threshold: Fraction | None) -> Iterator[Change]:
    counting = [pair for pair in pairs if not pair.new.is_known_failure]
    with_goals = [pair for pair in counting if all(_goal_marks(entry.judged) for entry in pair)]
    passing = _Rate("Passed", has_passed, counting, threshold)
    rates = [passing, _Rate("Met the goal", _has_met_its_goal, with_goals, threshold)]
    for tool in sorted({tool for pair in counting for tool in pair.old.gates | pair.new.gates}):
        reaching = [pair for pair in counting if tool in pair.old.gates | pair.new.gates]
        rates.append(_Rate(f"Reached the gate of {tool}", partial(_reaches, tool), reaching, threshold))
    for pair in pairs:
        findings = [finding for rate in rates if (finding := rate.finding(pair))]
        findings += _changed_faults(pair, is_noisy=passing.is_noisy)
        if change := _change(pair, findings) if findings else _other_change(pair):
            yield change
    yield from filter(None, (rate.change_of_all() for rate in rates))


def _has_met_its_goal(result: Result) -> bool | None:
    return {"met": True, "missed": False}.get(result.goal or "")


def _goal_marks(results: Sequence[Result]) -> list[float]:
    """A 1 for each goal that was met, and a 0 for each that was missed."""
    return [float(goal == "met") for result in results for goal in result.goals if goal != "excused"]


def _reaches(tool: str, result: Result) -> bool:
    return tool in gates_of(result)


def _is_free_of(fault: Fault, result: Result) -> bool:
    return fault not in faults_of(result)


def _changed_faults(pair: Pair, *, is_noisy: bool) -> Iterator[_Finding]:
    """The checks that only one of the runs breaks. A broken gate is never noise, since once is too often."""
    sides: list[tuple[Kind, str, Pair]] = [("regression", "New", pair)]
    if all(result.verdict != "inconclusive" for result in pair.new.judged):  # or the fault may only be out of sight
        sides.append(("fix", "Gone", Pair(pair.new, pair.old)))
    for kind, word, (other, entry) in sides:
        total = counted(len(entry.judged), "conversation")
        for fault in sorted(entry.faults - other.faults, key=str):
            showing = [result for result in entry.judged if not result.excused and fault in faults_of(result)]
            is_gate = fault[0] in _BROKEN_GATE
            # Where the other run always passed, the pass rate tells it already.
            is_steady = len(showing) == len(entry.judged) and not is_noisy
            if showing and (is_gate or (is_steady and not all(map(has_passed, other.judged)))):
                text = f"{word}: {fault_name(fault)}, in {len(showing)} of {total}."
                yield _Finding(kind, text, partial(_is_free_of, fault), may_be_chance=not is_gate or kind == "fix")


def _change(pair: Pair, findings: list[_Finding]) -> Change:
    """The gravest finding decides the kind, and the conversations that are shown."""
    findings.sort(key=lambda finding: (list(_HEADINGS).index(finding.kind), finding.may_be_chance))
    gravest, old, new = findings[0], pair.old.judged, pair.new.judged
    is_worse = _count(pair, gravest.is_good).change < 0
    olds = [result for result in old if gravest.is_good(result) == is_worse]
    news = [result for result in new if gravest.is_good(result) == (not is_worse)]
    reasons = [*(finding.text for finding in findings), *_what_fails([*news, *new])]
    change = Change(gravest.kind, pair.new.title, reasons, first_difference(olds, news, or_wording=True), news[0].rerun)
    if gravest.kind != "noise" and gravest.may_be_chance and 1 in (len(old), len(new)) and new[0].kind == "scenario":
        change.reasons.append(_MAY_BE_CHANCE)
    if change.difference is None:
        change.reasons.append(_NO_DIFFERENCE)
    return change


def _other_change(pair: Pair) -> Change | None:
    """Conversations that vary within a run differ between runs too, which is no news."""
    old, new = pair.old.judged, pair.new.judged
    difference = first_difference(old, new) if went_alike(old) and went_alike(new) else None
    is_newly_known = pair.new.is_known_failure and not pair.old.is_known_failure
    if not (is_newly_known or difference):
        return None
    why = "It is now a known failure, which does not count." if is_newly_known else "The conversation went differently."
    return Change("other", pair.new.title, [why, *_what_fails(new)], difference, new[0].rerun)


def _search_changes(pair: Pair, *, was_stopped: bool, was_old_stopped: bool, only_gates: bool) -> Iterator[Change]:
    """Two searches hold different conversations, so only what they found is compared."""
    old, new = pair
    left_out = {fault for fault in old.faults | new.faults if only_gates and fault[0] not in _BROKEN_GATE}
    seen = old.faults | left_out
    for result in new.results:
        if found := [item for fault, item in faults_of(result).items() if fault not in seen]:
            reasons = [f"New finding, {item.check}: {item.message}" for item in found]
            if was_old_stopped and old.faults:  # one with no finding was not what stopped it
                yield Change("uncompared", new.title, [*reasons, _OLD_WAS_STOPPED], rerun=result.rerun)
            else:
                yield Change("regression", new.title, reasons, rerun=result.rerun)
        seen.update(faults_of(result))
    before, after, rerun = old.first.verdict, new.first.verdict, new.first.rerun
    if (before, after) == ("passed", "inconclusive"):
        reasons = ["It passed, and is now inconclusive.", *story.reasons(new.first)]
        yield Change("regression", new.title, reasons, rerun=rerun)
    elif (before, after) == ("inconclusive", "passed"):
        yield Change("fix", new.title, ["It was inconclusive, and now passes."], rerun=rerun)
    elif new.faults <= left_out and (lost := sorted(old.gates - new.gates)):
        reasons = [f"It no longer reaches the gate of {tool}." for tool in lost]
        yield Change("regression", new.title, reasons, rerun=rerun)
    if missing := sorted(old.faults - new.faults - left_out, key=str):
        gone = [f"No longer found: {fault_name(fault)}." for fault in missing]
        if was_stopped or after == "inconclusive":
            yield Change(
                "other", new.title, [*gone, "The new search is not complete, so that shows no fix."], rerun=rerun
            )
        else:
            yield Change("fix", new.title, gone, rerun=rerun)


def _crowd_changes(pair: Pair, threshold: Fraction) -> Iterator[Change]:
    """The share of users who meet their goal, and of those who are spared each fault."""
    old, new = pair
    rates: list[tuple[str, Counts, list[Result]]] = []
    rates.append(("Met the goal", Counts(*_goals_met(old.first), *_goals_met(new.first)), []))
    for fault in sorted(old.faults | new.faults, key=str):
        showing = [result for result in new.results if fault in faults_of(result)]
        if fault[0] not in _BROKEN_GATE or (fault in old.faults and showing):  # or it is told as a finding
            counts = Counts(*_users_spared(old, fault), *_users_spared(new, fault))
            rates.append((f"Users with no {fault_name(fault)}", counts, showing))
    changes: dict[Kind, Change] = {}
    for label, counts, showing in rates:
        if counts.change:
            kind = _kind_of(counts, is_real=abs(counts.change) > threshold)
            change = changes.setdefault(kind, Change(kind, new.title, [], rerun=[*showing, new.first][0].rerun))
            change.reasons += [f"{label}: {counts}.", *_what_fails(showing)]
    yield from changes.values()


def _goals_met(crowd: Result) -> tuple[int, int]:
    marks = _goal_marks([crowd])
    return marks.count(1), len(marks)


def _users_spared(crowd: Entry, fault: Fault) -> tuple[int, int]:
    users = crowd.first.crowd.users if crowd.first.crowd else 0
    failed = sum(result.cause.users for result in crowd.results if result.cause and fault in faults_of(result))
    return max(users - failed, 0), users


def _scenario_measures(pairs: list[Pair]) -> Iterator[Measure]:
    """The means that both runs measured, and that changed. Each scenario weighs the same, whatever its repeats."""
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
            yield Measure(name, old_mean, new_mean, _noise_remark(scenarios))


def _crowd_measures(pairs: list[Pair]) -> Iterator[Measure]:
    for old, new in pairs:
        before, after = _crowd_values(old.first), _crowd_values(new.first)
        for name in (name for name in after if name in before and not isclose(before[name], after[name])):
            remark = "of one run each"
            if name == "goals met":
                is_real = differs_beyond_chance([(_goal_marks([old.first]), _goal_marks([new.first]))])
                remark = "real" if is_real else "within the noise"
            yield Measure(f"{name} in {new.title}", before[name], after[name], remark)


def _crowd_values(result: Result) -> dict[str, float]:
    if (crowd := result.crowd) is None:
        return {}
    met = crowd.goals.rate if crowd.goals else None
    values = {"goals met": met, "questions": crowd.questions, "Ask-F1": crowd.ask_f1}
    values |= {f"{role} tokens": count / result.conversations for role, count in result.tokens.items()}
    values |= {f"metric {name}": value for name, value in result.metrics.items()}
    return {name: value for name, value in values.items() if value is not None}


def _values(entry: Entry, suffix: str) -> dict[str, list[float]]:
    """Two suites may mean different things by one metric, so `suffix` keeps them apart."""
    results = entry.judged
    values: dict[str, list[float]] = defaultdict(list)
    if marks := _goal_marks(results):
        values["goals met"] = marks
    values["questions"] = [len(questions_in(result.events)) for result in results]
    values["turns"] = [len(result.transcript.of(UserMessage)) for result in results]
    for role in sorted({role for result in results for role in result.tokens}):
        values[f"{role} tokens"] = [result.tokens.get(role, 0) for result in results]
    for result in results:
        for name, value in result.metrics.items():
            if isfinite(value):
                values[f"metric {name}{suffix}"].append(value)
    return values


def _noise_remark(scenarios: dict[Entry, Samples]) -> str:
    samples = list(scenarios.values())
    sides = [side for both in samples for side in both]
    repeats = min(map(len, sides))
    has_spread = any(len(set(side)) > 1 for side in sides)
    if has_spread and not differs_beyond_chance(samples):
        return f"within the noise of {counted(repeats, 'repeat')}"
    shifts = {entry: abs(fmean(new) - fmean(old)) for entry, (old, new) in scenarios.items()}
    where = f", most in {scenario_title(max(shifts, key=shifts.__getitem__).first)}" if len(shifts) > 1 else ""
    return ("real" if has_spread or repeats > 1 else "may be chance without --repeat") + where
