"""A change as plain text, for the terminal and the job summary."""

from simhuman.compare.changes import Change
from simhuman.reports.safety import shortened
from simhuman.reports.story import one_line

_LONGEST_LINE = 800


def line(text: str) -> str:
    return one_line(shortened(text, _LONGEST_LINE))


def details(change: Change) -> list[str]:
    parting = [f"  {side:<4}  {text}" for side, text in change.parting.rows] if change.parting else []
    return list(map(line, [*change.reasons, *parting, *filter(None, [change.rerun])]))
