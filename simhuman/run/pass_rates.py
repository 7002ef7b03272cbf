"""Pass rates over repeats."""

from math import comb, sqrt

from simhuman.results import PassRate, Result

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
        pass_k={k: comb(passes, k) / comb(runs, k) for k in [*range(1, min(runs, _LARGEST_K) + 1), runs]},
        required=required,
    )


def wilson_interval(passes: int, runs: int) -> tuple[float, float]:
    """Unlike the normal approximation, this is still honest about 10 out of 10."""
    rate, weight = passes / runs, _Z**2 / runs
    centre = (rate + weight / 2) / (1 + weight)
    margin = sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return round(max(centre - margin, 0), 4), round(min(centre + margin, 1), 4)
