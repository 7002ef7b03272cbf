"""The judge: pure functions from records to findings. A check is one from a transcript to its violations."""

from pkgutil import resolve_name

from simhuman.checks.context import Check, Context
from simhuman.findings import catalogue
from simhuman.results import Violation
from simhuman.transcript import Transcript

__all__ = ["CHECKS", "CHECK_IDS", "COMPARED_CHECKS", "COMPARED_WARNINGS", "WARNINGS", "Context", "run_checks"]


def _function(reference: str) -> Check:
    check: Check = resolve_name(f"{__name__}.{reference.replace('.', ':')}")
    return check


CHECKS = {name: _function(entry.fails) for name, entry in catalogue().items() if entry.fails}
WARNINGS = {name: _function(entry.warns) for name, entry in catalogue().items() if entry.warns}
"""These find what may be intended, and fail a run only when it is strict."""
COMPARED_CHECKS = ("answer-lost", "answer-mixed-up", "answer-invented")
COMPARED_WARNINGS = ("free-text-ignored", "pause-only-waits")
"""These compare several conversations, so only a search has them: see `answers.py`."""
CHECK_IDS = (*(CHECKS | WARNINGS), *COMPARED_CHECKS, *COMPARED_WARNINGS, "model-changed", "expectation")


def run_checks(
    transcript: Transcript, context: Context, ignore: frozenset[str], checks: dict[str, Check] = CHECKS
) -> list[Violation]:
    return [
        Violation(check=check_id, **vars(finding))
        for check_id, check in checks.items()
        if check_id not in ignore
        for finding in check(transcript, context)
    ]
