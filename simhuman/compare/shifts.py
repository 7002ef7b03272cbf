"""Decides whether a change in how often something goes well is real."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from simhuman.compare.chance import ONE_SIDED, Counts, chance_of_drop
from simhuman.compare.changes import Kind
from simhuman.compare.matching import Pair
from simhuman.results import Result

IsGood = Callable[[Result], bool]


@dataclass
class Noise:
    """How much a run's scenarios vary in one respect, such as passing, or reaching one gate."""

    scenarios: Sequence[Counts]

    def __post_init__(self) -> None:
        self._mixed = sum(counts.is_mixed for counts in self.scenarios)
        self.is_high = 2 * sum(counts.has_repeats_that_disagree for counts in self.scenarios) > len(self.scenarios)

    def judge(self, counts: Counts, *, trusts_flip: bool) -> Kind | None:
        """The more scenarios vary, the more of them drop by chance, so each has to drop further."""
        for kind, seen in _directions([counts]):
            if seen[0].has_dropped:
                is_flip = seen[0].has_flipped and trusts_flip and not self.is_high
                return kind if is_flip or chance_of_drop(seen) <= ONE_SIDED / max(self._mixed, 1) else "noise"
        return None

    def judge_together(self) -> Kind | None:
        """Small drops in many scenarios can be real, though none is by itself."""
        kinds = (kind for kind, seen in _directions(self.scenarios) if chance_of_drop(seen) <= ONE_SIDED)
        return next(kinds, None) if self._mixed > 1 else None

    @property
    def total(self) -> Counts:
        return Counts(*map(sum, zip(*self.scenarios, strict=True)))


def count(pair: Pair, is_good: IsGood) -> Counts:
    old, new = pair.old.judged, pair.new.judged
    return Counts(sum(map(is_good, old)), len(old), sum(map(is_good, new)), len(new))


def _directions(scenarios: Sequence[Counts]) -> list[tuple[Kind, Sequence[Counts]]]:
    """A fix is a drop when seen from the other side."""
    return [("regression", scenarios), ("fix", [counts.swapped for counts in scenarios])]
