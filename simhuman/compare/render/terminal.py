"""A comparison in a terminal."""

from rich.console import Console
from rich.text import Text

from simhuman.compare.changes import Comparison
from simhuman.compare.render.text import details, line
from simhuman.reports.safety import inert

_STYLES = {"passed": "green", "failed": "bold red", "inconclusive": "bold yellow"}
_MOST_MINOR_CHANGES = 8


def show(comparison: Comparison) -> None:
    """Every regression is shown, and the verdict comes last, where it stays on screen."""
    console = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)

    def write(text: str = "", style: str = "") -> None:
        console.print(Text(inert(text), style))

    for kind, heading, changes in comparison.sections:
        write(heading, "bold")
        shown = changes if kind == "regression" else changes[:_MOST_MINOR_CHANGES]
        for change in shown:
            write("\n    ".join([f"  {line(change.title)}", *details(change)]))
        if rest := len(changes) - len(shown):
            write(f"  ... and {rest} more. --html FILE has them all.")
        write()
    if rows := [list(map(line, row)) for row in comparison.measure_table]:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            write("  ".join(map(str.ljust, row, widths)).rstrip(), "bold" if row is rows[0] else "")
        write()
    console.print(Text.assemble((comparison.headline.upper(), _STYLES[comparison.verdict]), "  ", comparison.totals))
