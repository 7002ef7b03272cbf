"""The pytest plugin. It loads in every project that has simhuman installed, so it imports nothing heavy."""

import re
from collections import defaultdict
from collections.abc import Generator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from simhuman._util.imports import holds_suite, legible_text
from simhuman._util.secrets import watch_dotenv
from simhuman._util.user_code import exits_refused

if TYPE_CHECKING:
    from simhuman.pytest_support import Simulator


watch_dotenv()  # before a conftest.py or a test imports the agent


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("simhuman")
    group.addoption("--simhuman-model", metavar="NAME", help="the persona's and the judge's model")
    group.addoption("--simhuman-seed", metavar="N", type=int, default=0, help="the seed of searches and shuffles")
    group.addoption("--simhuman-repeat", metavar="N", type=int, help="repeats of each scenario")
    group.addoption("--simhuman-record", metavar="DIR", help="save every model call")
    group.addoption("--simhuman-playback", metavar="DIR", help="answer model calls from a recording")
    group.addoption("--simhuman-record-missing", metavar="DIR", help="play back, and record what is missing")
    group.addoption("--simhuman-strict", action="store_true", help="make each of simhuman's warnings a violation")


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(SuiteCoverage(), "simhuman-coverage")


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Generator[None, Any, Any]:
    collectors = yield
    if file_path.suffix != ".py" or not holds_suite(file_path):
        return collectors
    from simhuman.pytest_support import SuiteFile

    # pytest imports any file that is named on the command line, and would do so without a suite's import path.
    has_tests = b"def test" in file_path.read_bytes()
    others = [collector for collector in collectors if has_tests or not isinstance(collector, pytest.Module)]
    return [*others, SuiteFile.from_parent(parent, path=file_path)]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    """A test file may import the agent itself."""
    source = legible_text(collector.path) if isinstance(collector, pytest.Module) else ""
    with exits_refused() if re.search(r"simhuman|def test.*\bsimulate\b", source) else nullcontext():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if call.when == "call" and (counts := getattr(item, "simhuman_counts", None)) is not None:
        report.simhuman_counts = counts  # pytest-xdist carries a report's attributes to the controller
    return report


@pytest.fixture
def simulate(request: pytest.FixtureRequest) -> "Simulator":
    """Holds one conversation and returns its transcript: `simulate(agent, say=...)` or `await simulate.arun(...)`."""
    from simhuman.pytest_support import Simulator

    return Simulator(request)


class SuiteCoverage:
    """Adds up what each suite's tests reached, also across workers, to find the gates that none of them did."""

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
                from simhuman.pytest_support import coverage_failure

                _report(session, file, coverage_failure([gate for count in counts for gate in count["gates"]]))
        return outcome


def _report(session: pytest.Session, file: str, message: str | None) -> None:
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
