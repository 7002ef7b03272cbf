"""Writes the tables of docs/checks.md and docs/inconclusive.md from simhuman/catalogue/.

Run it as `python scripts/tables.py`. It replaces what stands between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # this checkout, even if another is installed

from simhuman.findings import catalogue  # noqa: E402

PAGES = [ROOT / "docs" / "checks.md", ROOT / "docs" / "inconclusive.md"]
PLACE = re.compile(r"(?s)<!-- table: (?P<name>[\w ]+)\b.*?<!-- end -->")
NOTICE = "Do not edit. Change simhuman/catalogue/, and run `python scripts/tables.py`."


def row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def table(first_column: str, level: str, topic: str | None = None) -> str:
    """The entries of one level, from every file or only from that of `topic`. With none, it is empty."""
    rows = [
        row(f"`{name}`", entry.cause, entry.fix)
        for name, entry in catalogue().items()
        if entry.level == level and topic in (None, entry.topic)
    ]
    return "\n".join([row(first_column, "Cause", "Fix"), "|---|---|---|", *rows]) if rows else ""


def heading(topic: str) -> str:
    """The comment in the first line of a catalogue file, or else its name."""
    first_line = (ROOT / "simhuman" / "catalogue" / f"{topic}.toml").read_text(encoding="utf-8").partition("\n")[0]
    if first_line.startswith("#"):
        return first_line.lstrip("# ").rstrip(". ")
    return re.sub("[-_]", " ", topic).capitalize()


def doubts_and_notes() -> str:
    blocks = []
    for topic in dict.fromkeys(entry.topic for entry in catalogue().values()):
        if tables := list(filter(None, [table("Doubt", "doubt", topic), table("Note", "note", topic)])):
            blocks += [f"## {heading(topic)}", *tables]
    return "\n\n".join(blocks)


def page(path: Path) -> str:
    """The page with its tables up to date."""
    tables = {
        "violations": table("Violation", "violation"),
        "warnings": table("Warning", "warning"),
        "doubts and notes": doubts_and_notes(),
    }

    def filled(place: re.Match[str]) -> str:
        return f"<!-- table: {place['name']}. {NOTICE} -->\n\n{tables[place['name']]}\n\n<!-- end -->"

    return PLACE.sub(filled, path.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(page(path), encoding="utf-8")
