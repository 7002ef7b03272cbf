"""Judges each suite's gate coverage once all of its tests have reported, on whichever workers they ran."""

from collections import defaultdict
from collections.abc import Generator
from typing import Any

import pytest


class SuiteCoverage:
    def __init__(self) -> None:
        self._suites: dict[str, dict[str, Any]] = defaultdict(dict)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (counts := getattr(report, "simhuman_counts", None)) is not None:
            self._suites[report.nodeid.partition("::")[0]][report.nodeid] = counts

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        outcome = yield
        for file, tests in list(self._suites.items()):
            counts = list(tests.values())
            if len(counts) == counts[0]["of"] and not any(count["is_explained"] for count in counts):
                _report(session, file, _gaps(counts))
        return outcome


def _gaps(counts: list[dict[str, Any]]) -> list[str]:
    from simhuman.checks import coverage
    from simhuman.reports.safety import shown
    from simhuman.results import GateCoverage

    gates = [GateCoverage.model_validate(gate) for count in counts for gate in count["gates"]]
    return list(map(shown, coverage.unreached(coverage.add_up(gates, (gate.tool for gate in gates)))))


def _report(session: pytest.Session, file: str, gaps: list[str]) -> None:
    """A gap is reported as a failed test of its own, so that the exit code and JUnit XML both show it."""
    nodeid, location = f"{file}::gate coverage", (file, 0, "gate coverage")
    if not gaps:
        last_failed = getattr(session.config.pluginmanager.get_plugin("lfplugin"), "lastfailed", {})
        for stale in [key for key in last_failed if str(key) == nodeid]:
            del last_failed[stale]
        return
    message = "INCONCLUSIVE  " + "\n".join(gaps)
    session.testscollected += 1
    hook = session.config.hook
    hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "failed", message, "call"))
    hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "passed", None, "teardown"))
