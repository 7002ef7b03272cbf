"""The manual's table of what really runs, held against the function that decides it."""

import re
from typing import get_args

import pytest
from kit import ROOT

from simhuman.runtime.run_records import Consent, Kind, run_or_stub

ROWS = {
    "Gated": "gated",
    "Gated, with `live=True`": "live",
    "In `stubs`": "in stubs",
    "Safe": "safe",
    "Unlisted": "unlisted",
}
# What each wording promises when consent is given, missing, not needed and never asked.
CELLS = {
    "Stubbed": ["stubbed"] * 4,
    "Runs if approved, and is blocked if not": ["live", "blocked", "live", "live"],
    "Runs, unless the reviewer said no": ["live", "stubbed", "live", "live"],
    "Guarded, or stubbed if reviewed": ["stubbed", "stubbed", "guarded", "guarded"],
}


def table():
    section = (ROOT / "docs/guard.md").read_text(encoding="utf-8").partition("## Tools")[2]
    rows = re.findall(r"(?m)^\| (.+) \| (.+) \| (.+) \|$", section.partition("\n## ")[0])[1:]
    return {ROWS[tool]: {"scenario": CELLS[scenario], "fuzz": CELLS[fuzz]} for tool, scenario, fuzz in rows}


@pytest.mark.parametrize("mode", ["scenario", "fuzz"])
@pytest.mark.parametrize("kind", get_args(Kind))
def test_the_table_in_the_manual_is_what_happens(kind, mode):
    assert [run_or_stub(kind, mode, consent) for consent in get_args(Consent)] == table()[kind][mode]


def test_without_the_guard_an_unlisted_tool_runs_only_if_it_was_never_reviewed():
    outcomes = [run_or_stub("unlisted", "unguarded", consent) for consent in get_args(Consent)]
    assert outcomes == ["stubbed", "stubbed", "guarded", "live"]
