"""The flags of `simhuman fuzz` that change a `Fuzz` entry, whether it searches an agent or a suite."""

import os
from dataclasses import dataclass

from simhuman.cli.agent_flags import comma_separated
from simhuman.spec.outside import outside_from
from simhuman.spec.scenarios import Fuzz


@dataclass(kw_only=True)
class SearchFlags:
    """`allow` and `say` add to an entry's own settings, and the others override them."""

    examples: int | None
    awkward: bool
    outside: str | None
    allow: list[str]
    say: list[str]

    def __post_init__(self) -> None:
        self.allow = list(map(_anchored, comma_separated(self.allow)))

    def apply(self, entry: Fuzz) -> None:
        entry.examples = entry.examples if self.examples is None else self.examples
        entry.awkward = entry.awkward or self.awkward
        entry.say = list(dict.fromkeys([*entry.say, *self.say]))
        allow = list(dict.fromkeys([*entry.outside.allow, *self.allow]))
        entry.outside = outside_from(self.outside or entry.outside.mode, allow, "simhuman fuzz")

    def spelled(self) -> tuple[str, ...]:
        """As they are typed."""
        pairs = [("--examples", self.examples), ("--outside", self.outside)]
        pairs += [*(("--allow", name) for name in self.allow), *(("--say", text) for text in self.say)]
        words = (word for flag, value in pairs if value is not None for word in (flag, str(value)))
        return (*words, *["--awkward"] * self.awkward)


def _anchored(name: str) -> str:
    """A path is made absolute, since a suite's relative paths start at the suite's folder and not here."""
    is_path = ("/" in name and "://" not in name) or name.startswith((".", "~")) or os.path.exists(name)
    return os.path.abspath(os.path.expanduser(name)) if is_path else name
