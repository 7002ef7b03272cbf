"""Pieces of GitHub-flavoured Markdown.

Text from users and agents goes only into code spans and fences, where GitHub makes no links, mentions or HTML of it.
"""

import re
from collections.abc import Iterator, Sequence

from simhuman.reports import story
from simhuman.reports.safety import printable

ICONS = {"passed": "✅", "failed": "❌", "error": "💥", "inconclusive": "⚠️"}
# GitHub drops a summary of over 1 MiB. Every section has this limit, so that a long one cannot crowd out the next.
_SECTION_BYTES = 120_000
_LONGEST_BLOCK = 8_000
_LONGEST_SPAN = 300
_MOST_ROWS = 200


def section(title: str, blocks: Sequence[str]) -> Iterator[str]:
    """Whole blocks only, since a cut could leave a fence open."""
    if blocks:
        yield f"### {title}"
    size = 0
    for shown, block in enumerate(blocks):
        size += len(block.encode()) + 2
        if size > _SECTION_BYTES:
            yield _left_out(len(blocks) - shown)
            return
        yield block


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows[:_MOST_ROWS])]
    return "\n".join(lines) + (f"\n\n{_left_out(len(rows) - _MOST_ROWS)}" if len(rows) > _MOST_ROWS else "")


def _left_out(number: int) -> str:
    return f"_{number} more did not fit here. The HTML and JSON reports have them all._"


def cell(text: str) -> str:
    return span(text).replace("|", "\\|")


def span(text: str) -> str:
    text = _shortened(story.one_line(text), _LONGEST_SPAN)
    ticks = _backticks_around(text, at_least=1)
    return f"{ticks} {text} {ticks}" if text else ""


def fence(text: str) -> str:
    text = _shortened(printable(text), _LONGEST_BLOCK)
    ticks = _backticks_around(text, at_least=3)
    return f"{ticks}text\n{text}\n{ticks}"


def _backticks_around(text: str, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _shortened(text: str, length: int) -> str:
    """Both ends stay, as a story ends with its cause and the command that reruns it."""
    # GitHub's parser does not honour very long delimiters, so no run of backticks may call for one.
    text = re.sub("`{20}(?=`)", r"\g<0> ", text)
    return text if len(text) <= length else f"{text[: length // 2]} ... {text[-length // 2 :]}"
