"""Joins what pytest's tests found, also across workers: for each suite's gate coverage, and for the report files.

The plugin always loads this, so the rest of simhuman is imported only where it is needed.
"""

import time
from collections import Counter
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypedDict

import pytest

if TYPE_CHECKING:
    from simhuman.results import Report

FORMATS = ("json", "junit", "html")


class Found(TypedDict):
    """What one phase of a test adds, as pytest-xdist can carry it. Each of its `parts` is a redacted `Part` as JSON.

    For a suite's scenario, `scenarios` is how many the suite has. `has_failed` says that the parts hold no pass.
    """

    parts: list[str]
    position: int
    scenarios: int
    has_failed: bool


FOUND = pytest.StashKey[Found]()
POSITION = pytest.StashKey[int]()


def nothing_found(test: pytest.Item) -> Found:
    return Found(parts=[], position=test.stash.get(POSITION, 0), scenarios=0, has_failed=False)


def wants_files(config: pytest.Config) -> bool:
    return any(config.getoption(f"simhuman_{name}") is not None for name in FORMATS)


class Results:
    """Runs on the controller, which never imports an agent."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._started = config, time.perf_counter()
        self._found: dict[tuple[str, str, str], Found] = {}
        """By test, worker and phase. `--dist each` runs a test on all workers, and a fixture may call `simulate`."""
        self._errors: list[str] = []
        self._finished: set[str] = set()
        self._failures: list[str] = []
        self._outputs = None
        if wants_files(config):
            from simhuman.errors import UsageError
            from simhuman.reports.outputs import Outputs
            from simhuman.reports.story import shown

            paths = (config.getoption(f"simhuman_{name}") for name in FORMATS)
            junitxml = config.getoption("xmlpath", None)
            taken = {"--junitxml": config.invocation_params.dir / junitxml} if junitxml else {}
            try:
                self._outputs = Outputs(*paths, prefix="--simhuman-", taken=taken)
            except UsageError as error:
                raise pytest.UsageError(shown(str(error))) from None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors.append(f"pytest could not collect {report.nodeid}. Its output says why.")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        found: Found | None = getattr(report, "simhuman_found", None)
        has_crashed = report.when not in ("setup", "call", "teardown")  # and its worker has told nothing
        if found is not None and found["parts"]:
            self._found[report.nodeid, getattr(report, "worker_id", ""), report.when] = found
        if report.failed and (has_crashed or (found is not None and not found["has_failed"])):
            self._errors.append(f"The test {report.nodeid} failed with no result that says why. See pytest's output.")
        if report.when == "teardown" or has_crashed:
            self._finished.add(report.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        outcome = yield
        for file in self._whole():
            _report_coverage(session, file, _coverage_failure(self._joined(file)))
        return outcome

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._outputs is None or session.config.getoption("collectonly"):
            return
        from simhuman.reports.story import redacted, shown

        tests = session.testscollected
        if (unfinished := tests - len(self._finished)) > 0:
            self._errors.append(f"The run was stopped with {unfinished} of its {tests} tests unfinished.")
        elif not self._found and not self._errors:
            self._errors.append("No test ran a suite or called `simulate`.")
        self._failures = list(map(shown, self._outputs.write(redacted(self._joined()))))
        if self._failures and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for failure in self._failures:
            terminalreporter.line(f"error: {failure}", red=True)

    def _whole(self) -> list[str]:
        """The files of the suites whose scenarios all ran."""
        wanted = {test: found["scenarios"] for (test, *_), found in self._found.items()}
        ran = Counter((_file_of(test), count) for test, count in wanted.items() if count)
        return sorted(file for (file, count), seen in ran.items() if seen == count)

    def _joined(self, only_file: str | None = None) -> "Report":
        from simhuman.summary import Part, summarize

        parts = [Part(errors=[] if only_file else list(dict.fromkeys(self._errors)))]
        for (test, *_), found in sorted(self._found.items(), key=lambda pair: (pair[1]["position"], pair[0][1])):
            if only_file is None or (_file_of(test) == only_file and found["scenarios"]):
                parts += (Part.from_json(text, file=_file_of(test)) for text in found["parts"])
        report = summarize(parts, whole=self._whole())
        report.seed, report.seconds = self._config.getoption("simhuman_seed"), time.perf_counter() - self._started
        return report


def _coverage_failure(joined: "Report") -> str | None:
    """What to say if a suite's scenarios left some gate unreached. Each test has told the other doubts itself."""
    from simhuman.reports.ci import failure_text

    if not (doubts := [doubt for doubt in joined.doubts if doubt.id == "gate-unreached-by-scenarios"]):
        return None
    only_those = {"results": [], "rates": [], "reasons": [doubt.message for doubt in doubts], "doubts": doubts}
    return f"INCONCLUSIVE  {failure_text(joined.model_copy(update=only_those))}"


def _file_of(nodeid: str) -> str:
    return nodeid.partition("::")[0]


def _report_coverage(session: pytest.Session, file: str, message: str | None) -> None:
    """An unreached gate is a failed test of its own, so that the exit code and JUnit XML both show it."""
    nodeid, location = f"{file}::gate coverage", (file, 0, "gate coverage")
    if message is None:
        last_failed = getattr(session.config.pluginmanager.get_plugin("lfplugin"), "lastfailed", {})
        for stale in [key for key in last_failed if str(key) == nodeid]:
            del last_failed[stale]
        return
    session.testscollected += 1
    hook = session.config.hook
    hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "failed", message, "call"))
    hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "passed", None, "teardown"))
