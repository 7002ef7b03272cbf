"""The pytest plugin. It loads in every project that has simhuman installed, so it imports nothing heavy."""

import re
from collections.abc import Generator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from simhuman._util.imports import holds_suite, legible_text
from simhuman._util.secrets import watch_dotenv
from simhuman._util.user_code import exits_refused
from simhuman.pytest_results import FORMATS, FOUND, POSITION, Results, nothing_found
from simhuman.pytest_shards import CHANNEL, PIECES, Board, Pieces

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
    group.addoption("--simhuman-jobs", metavar="N", type=int, help="processes for each search")
    for name in FORMATS:
        group.addoption(f"--simhuman-{name}", metavar="FILE", help=f"write simhuman's {name} report")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Results(config), "simhuman-results")
        config.pluginmanager.register(Board(), "simhuman-shards")
    elif (channel := config.workerinput.pop(CHANNEL, None)) is not None:
        config.stash[PIECES] = Pieces(channel)


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Generator[None, Any, Any]:
    collectors = yield
    if file_path.suffix != ".py" or not holds_suite(file_path):
        return collectors
    from simhuman.pytest_support import SuiteFile

    # pytest imports any file that is named on the command line, and would do so without a suite's import path.
    has_tests = re.search(rb"def test|class Test|TestCase", file_path.read_bytes())
    others = [collector for collector in collectors if has_tests or not isinstance(collector, pytest.Module)]
    return [*others, SuiteFile.from_parent(parent, path=file_path)]


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    """A test file may import the agent itself."""
    source = legible_text(collector.path) if isinstance(collector, pytest.Module) else ""
    with exits_refused() if re.search(r"simhuman|def test.*\bsimulate\b", source) else nullcontext():
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    """Shards are added once the tests have been selected, so they run if and only if their crowd does."""
    workers = session.config.workerinput["workercount"] if PIECES in session.config.stash else 1  # type: ignore[attr-defined]
    if workers > 1:
        tests = [item for item in session.items if hasattr(item, "simhuman_shard")]
        # They come last, for the workers that have nothing else to do. One is spare: it may fall to the crowd's own.
        for number in range(1, workers + 1):
            session.items += filter(None, (test.simhuman_shard(number) for test in tests))
    for position, item in enumerate(session.items):
        item.stash[POSITION] = position


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if FOUND in item.stash:
        report.simhuman_found = item.stash[FOUND]  # pytest-xdist carries a report's attributes to the controller
        item.stash[FOUND] = nothing_found(item)
    return report


@pytest.fixture
def simulate(request: pytest.FixtureRequest) -> "Simulator":
    """Holds one conversation and returns its transcript: `simulate(agent, say=...)` or `await simulate.arun(...)`."""
    from simhuman.pytest_support import Simulator

    return Simulator(request)
