"""Whether a call runs, runs under the guard, is stubbed or is blocked: the table "What really runs" in the manual."""

from typing import Literal

from simhuman.transcript import RunOutcome

Kind = Literal["gated", "live", "in stubs", "safe", "unlisted"]
Mode = Literal["scenario", "fuzz", "unguarded"]
"""A scenario is "unguarded" under outside="report", unless a gated name matches no tool."""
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
        case "unlisted" if consent in ("given", "missing"):
            return "stubbed"
        case "unlisted":
            return "live" if mode == "unguarded" and consent == "never asked" else "guarded"
