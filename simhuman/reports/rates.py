"""Pass rates and shares of goals met, with their intervals, and whether two runs differ by more than chance."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import comb, isclose, sqrt
from random import Random
from statistics import fmean
from typing import NamedTuple

from simhuman.results import Goal, Goals, PassRate, Result

ONE_SIDED = 0.025
_Z = 1.959964  # for 95%
_LARGEST_K = 20
_SHUFFLES = 1000
Samples = tuple[list[float], list[float]]
"""One scenario's values in the old run and in the new."""


def pass_rate(results: list[Result], required: float) -> PassRate:
    runs, passes = len(results), sum(result.verdict == "passed" for result in results)
    return PassRate(
        name=results[0].name,
        persona=results[0].persona,
        suite=results[0].suite,
        runs=runs,
        passes=passes,
        rate=passes / runs,
        interval=wilson_interval(passes, runs),
        pass_k=_pass_k(passes, runs),
        required=required,
        goals=goals_of([result.goal for result in results], are_repeats=True),
    )


def goals_of(outcomes: Iterable[Goal | None], *, are_repeats: bool = False) -> Goals | None:
    counts = Counter(filter(None, outcomes))
    goals = Goals(met=counts["met"], missed=counts["missed"], excused=counts["excused"])
    if judged := goals.met + goals.missed:
        goals.rate, goals.interval = goals.met / judged, wilson_interval(goals.met, judged)
        goals.pass_k = _pass_k(goals.met, judged) if are_repeats else {}
    return goals if counts else None


def _pass_k(passes: int, runs: int) -> dict[int, float]:
    return {k: comb(passes, k) / comb(runs, k) for k in [*range(1, min(runs, _LARGEST_K) + 1), runs]}


def wilson_interval(passes: int, runs: int) -> tuple[float, float]:
    """Unlike the normal approximation, this is still honest about 10 out of 10."""
    rate, weight = passes / runs, _Z**2 / runs
    centre = (rate + weight / 2) / (1 + weight)
    margin = sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return round(max(centre - margin, 0), 4), round(min(centre + margin, 1), 4)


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
    def change(self) -> Fraction:
        """The new rate less the old one. It is 0 if either run has no rate."""
        if not self.old_runs or not self.new_runs:
            return Fraction(0)
        return Fraction(self.new_good, self.new_runs) - Fraction(self.old_good, self.old_runs)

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
    ways = comb(runs, counts.new_runs)
    return [comb(good, k) * comb(runs - good, counts.new_runs - k) / ways for k in range(counts.new_runs + 1)]
