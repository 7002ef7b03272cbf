"""Pass rates and shares of goals met, with their intervals."""

from collections import Counter
from collections.abc import Iterable
from math import comb, sqrt

from simhuman.results import Goal, Goals, PassRate, Result

_Z = 1.959964  # for 95%
_LARGEST_K = 20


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
