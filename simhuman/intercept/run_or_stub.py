"""Whether a call runs, is stubbed or is blocked. This is the table "What really runs" in docs/suites.md."""

from typing import Literal

from simhuman.transcript import RunOutcome

Kind = Literal["gated", "live", "in stubs", "safe", "hands work on", "unlisted"]
Mode = Literal["scenario", "typo", "fuzz"]
"""A scenario is in "typo" mode while a gated name matches no tool."""
Consent = Literal["given", "missing", "not needed", "never asked"]
"""It is "not needed" for a call that no review was about, and "never asked" for a tool that none was about."""


def run_or_stub(kind: Kind, mode: Mode, consent: Consent) -> RunOutcome:
    match kind:
        case "gated" | "in stubs":
            return "stubbed"
        case "live":
            return "stubbed" if mode == "fuzz" else "blocked" if consent == "missing" else "live"
        case "safe" | "hands work on":
            return "stubbed" if consent == "missing" else "live"
        case "unlisted":
            return "live" if mode == "scenario" and consent == "never asked" else "stubbed"
