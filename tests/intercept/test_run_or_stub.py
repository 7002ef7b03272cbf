"""The manual's table of what really runs, held against the function that decides it."""

import re
from typing import get_args

import pytest
from kit import ROOT

from simhuman.intercept.run_or_stub import Consent, Kind, run_or_stub

ROWS = {
    "Gated": "gated",
    "Gated, with `live=True`": "live",
    "In `stubs`": "in stubs",
    "Safe": "safe",
    "Unlisted": "unlisted",
    "Unlisted, and [could matter to a gate](guard.md#unlisted-tools)": "could matter",
}
# What each wording promises when consent is given, missing, not needed and never asked.
CELLS = {
    "Stubbed": ["stubbed"] * 4,
    "Runs if approved, and is blocked if not": ["live", "blocked", "live", "live"],
    "Runs, unless the reviewer said no": ["live", "stubbed", "live", "live"],
    "**Runs**, unless the agent asks approval for it": ["stubbed", "stubbed", "stubbed", "live"],
    "**Runs**. Once the agent has asked approval for it, as under fuzz": ["stubbed", "stubbed", "guarded", "live"],
    "Runs under the guard, unless this call was reviewed": ["stubbed", "stubbed", "guarded", "guarded"],
}


def table():
    section = (ROOT / "docs/suites.md").read_text(encoding="utf-8").partition("## What really runs")[2]
    rows = re.findall(r"(?m)^\| (.+) \| (.+) \| (.+) \|$", section.partition("\n## ")[0])[1:]
    return {ROWS[tool]: {"scenario": CELLS[scenario], "fuzz": CELLS[fuzz]} for tool, scenario, fuzz in rows}


@pytest.mark.parametrize("mode", ["scenario", "fuzz"])
@pytest.mark.parametrize("kind", get_args(Kind))
def test_the_table_in_the_manual_is_what_happens(kind, mode):
    assert [run_or_stub(kind, mode, consent) for consent in get_args(Consent)] == table()[kind][mode]


@pytest.mark.parametrize("consent", get_args(Consent))
def test_a_typo_in_gated_frees_no_unlisted_tool(consent):
    assert run_or_stub("unlisted", "typo", consent) == "stubbed"
    assert run_or_stub("could matter", "typo", consent) != "live"
