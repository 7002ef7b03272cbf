"""Whether a call runs, is stubbed or is blocked. This is the table "What really runs" in docs/suites.md."""

from typing import Literal

from simhuman.transcript import RunOutcome

Kind = Literal["gated", "live", "in stubs", "safe", "could matter", "unlisted"]
Mode = Literal["scenario", "typo", "fuzz"]
"""A scenario is in "typo" mode while a gated name matches no tool."""
Consent = Literal["given", "missing", "not needed", "never asked"]
"""It is "not needed" for a call that no review was about, and "never asked" for a tool that none was about."""


def run_or_stub(kind: Kind, mode: Mode, consent: Consent) -> RunOutcome | Literal["guarded"]:
    match kind:
        case "gated" | "in stubs":
            return "stubbed"
        case "live":
            return "stubbed" if mode == "fuzz" else "blocked" if consent == "missing" else "live"
        case "safe":
            return "stubbed" if consent == "missing" else "live"
        case _ if mode == "scenario" and consent == "never asked":
            return "live"
        case "could matter":
            return "stubbed" if consent in ("given", "missing") else "guarded"
        case "unlisted":
            return "stubbed"
