"""The entries of two runs in pairs, what may differ between them, and how likely that is by chance."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from math import comb, isclose
from random import Random
from statistics import fmean
from typing import Literal, NamedTuple

from simhuman._util.phrases import counted
from simhuman.reports.figures import scenario_title
from simhuman.reports.story import grouped
from simhuman.results import EXIT_CODES, Report, Result, Verdict, Violation

Kind = Literal["regression", "uncompared", "fix", "noise", "other", "added", "removed"]
HEADINGS: dict[Kind, str] = {
    "regression": "Regressions",
    "uncompared": "Could not be compared",
    "fix": "Fixed",
    "noise": "Within the noise",
    "other": "Other changes",
    "added": "Added",
    "removed": "Removed",
}
BROKEN_GATE = frozenset({"unapproved-run", "rejected-run", "changed-args", "double-run"})
Fault = tuple[str, str | None, str | int | None]
"""A check, the tool that broke it, and which expectation it is."""
_EXPECTED = re.compile(r'(?:Expected|The judge failed) (?:"[^"]*"|\([^)]*\)|[^.,:])*|\w+(?= returned )')
ONE_SIDED = 0.025
_SHUFFLES = 1000
Samples = tuple[list[float], list[float]]
"""One scenario's values in the old run and in the new."""


@dataclass
class Difference:
    """Where two conversations first differ. `common` is None if they do so at once."""

    common: str | None
    old: str
    new: str

    @property
    def rows(self) -> list[tuple[str, str]]:
        sides = [("old", self.old), ("new", self.new)]
        return [("both", self.common), *sides] if self.common else sides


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
    changes: list[Change] = field(default_factory=list)
    measures: list[Measure] = field(default_factory=list)
    threshold: Fraction | None = None

    def of(self, kind: Kind) -> list[Change]:
        return [change for change in self.changes if change.kind == kind]

    @property
    def sections(self) -> list[tuple[Kind, str, list[Change]]]:
        headings = HEADINGS.copy()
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


@dataclass(eq=False)
class Entry:
    """The repeats of a scenario, or the findings of a search. `number` tells namesakes of one suite apart."""

    results: list[Result]
    number: int

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def title(self) -> str:
        number = f" ({self.number})" if self.number > 1 else ""
        return scenario_title(self.first) + number + (f" in {self.first.suite}" if self.first.suite else "")

    @cached_property
    def judged(self) -> list[Result]:
        """A simulator's error says nothing about the agent."""
        return [result for result in self.results if result.verdict != "error"]

    @cached_property
    def faults(self) -> set[Fault]:
        return {fault for result in self.results for fault in faults_of(result)}

    @cached_property
    def gates(self) -> set[str]:
        return {tool for result in self.judged for tool in gates_of(result)}

    @property
    def is_known_failure(self) -> bool:
        return any((result.excused or "").startswith("known failure") for result in self.results)


def entries_of(report: Report) -> list[Entry]:
    entries: list[Entry] = []
    latest: dict[object, Entry] = {}
    for result in report.results:
        earlier = latest.get(key := (result.suite, result.kind, result.name, result.persona))
        if earlier and _continues(earlier.results[-1], result):
            earlier.results.append(result)
        else:
            latest[key] = Entry([result], earlier.number + 1 if earlier else 1)
            entries.append(latest[key])
    return entries


def faults_of(result: Result) -> dict[Fault, Violation]:
    """A known failure that passes is failed for its stale mark, which is no fault of the agent's.

    An expectation is known by what its message says was expected. The rest of a message may change in any run, so
    those that do not say it are only numbered.
    """
    faults: dict[Fault, Violation] = {}
    for item in result.violations:
        if item.check == "expectation":
            expected, unnamed = _EXPECTED.match(item.message), sum(isinstance(which, int) for *_, which in faults)
            faults.setdefault((item.check, item.tool, expected[0] if expected else unnamed), item)
        elif item.check != "known-failure":
            faults.setdefault((item.check, item.tool, None), item)
    return faults


def fault_name(fault: Fault) -> str:
    check, tool, which = fault
    name = f"{check} of {tool}" if tool else check
    return f"{name} ({which})" if isinstance(which, str) else name


def gates_of(result: Result) -> set[str]:
    return {gate.tool for gate in result.gates if gate.reached}


def has_passed(result: Result) -> bool:
    return result.verdict == "passed" or (result.verdict == "failed" and not faults_of(result))


def _continues(last: Result, result: Result) -> bool:
    if result.kind == "crowd":
        return result.crowd is None
    if result.kind != "fuzz":
        return result.repeat > last.repeat
    # The findings of one search share its counts.
    has_same_counts = (last.conversations, last.gates) == (result.conversations, result.gates)
    return bool(last.violations and result.violations) and has_same_counts


class Pair(NamedTuple):
    old: Entry
    new: Entry


class Matching(NamedTuple):
    pairs: list[Pair]
    removed: list[Entry]
    added: list[Entry]


def match(old: list[Entry], new: list[Entry]) -> Matching:
    """Each key is looser than the one before, and pairs only what is still free and unique by it."""
    keys: list[Callable[[Entry], Hashable]] = [
        lambda entry: (entry.first.suite, _name(entry), _opening(entry)),  # namesakes may have changed places
        lambda entry: (entry.first.suite, _name(entry), entry.number),
        lambda entry: (_name(entry), entry.number),  # a suite's path depends on where it was run from
        # A search that could not start is reported as a scenario.
        lambda entry: (entry.first.suite, entry.first.name, entry.first.persona, entry.number),
    ]
    partners: dict[Entry, Entry] = {}
    for key in keys:
        olds = _unique(old, key)
        news = _unique([entry for entry in new if entry not in partners], key)
        for value in olds.keys() & news.keys():
            before, after = olds[value], news[value]
            if before.first.kind == after.first.kind or not (before.judged and after.judged):
                partners[after] = before
        taken = set(partners.values())
        old = [entry for entry in old if entry not in taken]
    pairs = [Pair(partners[entry], entry) for entry in new if entry in partners]
    return Matching(pairs, removed=old, added=[entry for entry in new if entry not in partners])


def _name(entry: Entry) -> Hashable:
    return entry.first.kind, entry.first.name, entry.first.persona


def _opening(entry: Entry) -> str | None:
    texts = (event.text for event in entry.first.events if event.type == "user")
    return None if entry.first.kind in ("fuzz", "crowd") else next(texts, None)


def _unique(entries: list[Entry], key: Callable[[Entry], Hashable]) -> dict[Hashable, Entry]:
    return {value: group[0] for value, group in grouped(entries, key).items() if len(group) == 1}


class Counts(NamedTuple):
    """How many of one scenario's conversations went well, in each run."""

    old_good: int
    old_runs: int
    new_good: int
    new_runs: int

    @property
    def swapped(self) -> "Counts":
        return Counts(self.new_good, self.new_runs, self.old_good, self.old_runs)

    @property
    def has_dropped(self) -> bool:
        return self.new_good * self.old_runs < self.old_good * self.new_runs

    @property
    def drop(self) -> Fraction:
        return Fraction(self.old_good, self.old_runs) - Fraction(self.new_good, self.new_runs)

    @property
    def has_flipped(self) -> bool:
        return self.old_good == self.old_runs and not self.new_good

    @property
    def is_mixed(self) -> bool:
        return 0 < self.old_good + self.new_good < self.old_runs + self.new_runs

    @property
    def has_repeats_that_disagree(self) -> bool:
        return 0 < self.old_good < self.old_runs or 0 < self.new_good < self.new_runs

    def __str__(self) -> str:
        return f"{self.old_good}/{self.old_runs} before, {self.new_good}/{self.new_runs} now"


def chance_of_drop(scenarios: Sequence[Counts]) -> float:
    """The one-sided p of the stratified exact test. For one scenario, that is Fisher's."""
    mixed = [counts for counts in scenarios if counts.is_mixed]
    observed = sum(counts.new_good for counts in mixed)
    chances = [1.0] + [0.0] * observed  # of each total of good new conversations, up to the observed one
    for counts in mixed:
        shares = _hypergeometric(counts)
        chances = [
            sum(share * chances[total - good] for good, share in enumerate(shares[: total + 1]))
            for total in range(observed + 1)
        ]
    return sum(chances)


def differs_beyond_chance(scenarios: Sequence[Samples]) -> bool:
    """A two-sided permutation test within each scenario. It is seeded, so the same files give the same answer."""
    random, observed = Random(0), abs(sum(fmean(new) - fmean(old) for old, new in scenarios))
    pools = [(old + new, len(old)) for old, new in scenarios if len({*old, *new}) > 1]
    as_large = 1  # the observed order is one of the possible ones
    for _ in range(_SHUFFLES - 1):
        for pool, _size in pools:
            random.shuffle(pool)
        shift = abs(sum(fmean(pool[size:]) - fmean(pool[:size]) for pool, size in pools))
        as_large += shift > observed or isclose(shift, observed)
        if as_large > 2 * ONE_SIDED * _SHUFFLES:
            return False
    return True


def _hypergeometric(counts: Counts) -> list[float]:
    good, runs = counts.old_good + counts.new_good, counts.old_runs + counts.new_runs
    gate_finder = comb(runs, counts.new_runs)
    return [comb(good, k) * comb(runs - good, counts.new_runs - k) / gate_finder for k in range(counts.new_runs + 1)]
