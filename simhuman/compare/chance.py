"""How likely it is that a difference between two runs is only chance."""

from collections.abc import Sequence
from math import comb, isclose
from random import Random
from statistics import fmean
from typing import NamedTuple

ONE_SIDED = 0.025
_SHUFFLES = 1000

Samples = tuple[list[float], list[float]]
"""One scenario's values in the old run and in the new."""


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
    ways = comb(runs, counts.new_runs)
    return [comb(good, k) * comb(runs - good, counts.new_runs - k) / ways for k in range(counts.new_runs + 1)]
