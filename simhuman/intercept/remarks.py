"""What the patches learn on the side."""

from dataclasses import dataclass, field


@dataclass
class Remarks:
    """`doubts` keep a verdict from being a pass, and `notes` do not."""

    doubts: dict[str, str] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    stubbed: dict[str, bool] = field(default_factory=dict)
    """Each unlisted tool that was stubbed, and whether it would have paused."""

    def note(self, text: str) -> None:
        self.notes[text] = None

    def all_notes(self) -> list[str]:
        names = [name + " (would have paused)" * pauses for name, pauses in sorted(self.stubbed.items())]
        return [*self.notes, *([f"Stubbed, since not listed as safe: {', '.join(names)}."] if names else [])]
