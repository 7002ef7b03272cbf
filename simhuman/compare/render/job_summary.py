"""A comparison as GitHub-flavoured Markdown, for a job summary."""

from simhuman.compare.changes import Change, Comparison
from simhuman.compare.render.text import details
from simhuman.reports.markdown import ICONS, cell, fence, section, span, table


def render(comparison: Comparison, old: str, new: str) -> str:
    blocks = [
        f"## {ICONS[comparison.verdict]} simhuman compare: {comparison.headline.lower()}",
        f"From {span(old)} to {span(new)}; {comparison.totals}",
    ]
    for _, heading, changes in comparison.sections:
        blocks += section(heading, list(map(_block, changes)))
    if rows := comparison.measure_table:
        blocks += section("Measures", [table(rows[0], [list(map(cell, row)) for row in rows[1:]])])
    return "\n\n".join(blocks) + "\n"


def _block(change: Change) -> str:
    return f"#### {span(change.title)}\n\n" + fence("\n".join(details(change)))
