"""The parts of the pytest plugin that need the rest of simhuman: a suite's tests, and the `simulate` fixture."""

import asyncio
import hashlib
import inspect
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from simhuman.checks.coverage import unreached
from simhuman.checks.judge import sort_out
from simhuman.errors import UsageError, listed
from simhuman.pytest_results import FOUND, nothing_found, wants_files
from simhuman.pytest_shards import PIECES, SHARD
from simhuman.reports.ci import failure_text
from simhuman.reports.story import distinct_warnings, explained, inert, redacted, shown
from simhuman.results import Report, Result
from simhuman.runner import Runner
from simhuman.spec.crowd import Crowd
from simhuman.spec.plan import Job, Options
from simhuman.spec.scenarios import Fuzz, Scenario
from simhuman.suite import Suite, load_plan
from simhuman.transcript import Transcript

if TYPE_CHECKING:
    from simhuman.crowd.run import Hold


class SimhumanWarning(UserWarning):
    """A finding that may be intended. Its text starts with its id."""


def options_of(config: pytest.Config) -> Options:
    names = ("model", "seed", "repeat", "jobs", "record", "playback", "record_missing", "strict")
    return Options(**{name: config.getoption(f"simhuman_{name}") for name in names})


def _hand_in(runner: Runner, report: Report, test: pytest.Item, *, scenarios: int = 0, is_own: bool = False) -> None:
    """Keep a run's part of the whole report. A run that `is_own` has a suite of its own, and is not the file's."""
    found, is_wanted = test.stash[FOUND], wants_files(test.config)
    found["scenarios"] = scenarios
    found["has_failed"] |= report.verdict != "passed"
    if is_wanted or scenarios:
        part = runner.part(with_gaps=is_wanted and not is_own)
        [suite] = part.suites
        if is_own:
            suite.settings.ignore.append("coverage-not-judged")  # its test has judged that
        # Within a file, parts with one key are joined as one suite.
        suite.settings.key = f"::{suite.settings!r}" if is_own else ""
        if not is_wanted:  # the counts are enough to judge coverage
            suite.results, suite.seconds = [], []
        found["parts"].append(part.to_json())


def conclude(report: Report, test: pytest.Item) -> None:
    """Give the warnings, and fail the test unless the run passed. Inconclusive is never green."""
    __tracebackhide__ = True
    if report.verdict == "passed" and not any(result.warnings for result in report.results):
        return
    report = redacted(report)
    try:
        for warning, _ in distinct_warnings(report.results):
            line = (test.location[1] or 0) + 1
            warnings.warn_explicit(inert(explained(warning)), SimhumanWarning, str(test.path), line)
    finally:  # under -W error, a warning must not stand in for a failure
        if report.verdict != "passed":
            pytest.fail(failure_text(report), pytrace=False)


def _numbered(name: str, number: int) -> str:
    return f"{name} {number}" if number > 1 else name


class SuiteFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            jobs = list(load_plan(self.path).jobs())
        except UsageError as error:
            raise self.CollectError(shown(str(error))) from None
        scenarios = sum(job.scenario is not None for job in jobs)
        seen: Counter[str] = Counter()
        for job in jobs:
            title = job.entry.name + (f"[{job.persona.name}]" if job.persona else "")
            name = shown(title).replace("\n", " ").replace("::", ":")
            seen[name] += 1
            name = _numbered(name, seen[name])
            # With an id that it has not parsed itself, pytest 9 cannot match a name with brackets for --lf.
            nodeid = f"{self.nodeid}::{name}"
            yield Conversation.from_parent(self, name=name, nodeid=nodeid, job=job, scenarios=scenarios)


class Conversation(pytest.Item):
    """One job of a suite. Under pytest-xdist a crowd also gets shards, which hold some of its conversations for it."""

    def __init__(self, *, job: Job, scenarios: int, shard_of: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._job, self._scenarios, self._shard_of = job, scenarios, shard_of

    def simhuman_shard(self, number: int) -> "Conversation | None":
        if not isinstance(self._job.entry, Crowd) or self.get_closest_marker("xdist_group"):
            return None
        suffix = f"[shard {number}]"
        names = {"name": self.name + suffix, "nodeid": self.nodeid + suffix, "shard_of": self.nodeid}
        assert self.parent is not None
        shard = Conversation.from_parent(self.parent, job=self._job, scenarios=0, **names)
        shard.own_markers += [mark for mark in self.own_markers if mark.name != "xfail"]
        shard.keywords[SHARD] = True
        return shard

    def runtest(self) -> None:
        self.stash[FOUND] = nothing_found(self)
        job, options = self._job, options_of(self.config)
        if isinstance(job.entry, Fuzz) and options.jobs is None:
            from simhuman.search.workers import share_of_cores  # a suite of scenarios needs none of it

            jobs = (item._job for item in self.session.items if isinstance(item, Conversation))
            options = replace(options, jobs=share_of_cores(sum(isinstance(other.entry, Fuzz) for other in jobs)))
        runner = Runner([job.plan], options, jobs=[job], share=self._share if PIECES in self.config.stash else None)
        report = runner.run()
        _hand_in(runner, report, self, scenarios=0 if job.scenario is None else self._scenarios)
        conclude(report, self)
        if isinstance(job.entry, Scenario) and job.entry.known_failure:
            checks = sorted({violation.check for result in report.results for violation in result.violations})
            pytest.xfail(shown(f"{', '.join(job.entry.known_failure)} ({', '.join(checks)})"))

    def _share(self, hold: "Hold", conversations: Sequence[tuple[Job, int]]) -> "Hold | None":
        """Hold each conversation that no other worker has begun. Only the crowd's own test goes on to judge them."""
        pieces = self.config.stash[PIECES]

        def key_of(job: Job, repeat: int) -> str:
            return hashlib.sha256(ascii((self._shard_of or self.nodeid, job.title, repeat)).encode()).hexdigest()

        def hold_redacted(job: Job, repeat: int) -> Result | None:
            """A result from another worker is redacted. So is this one, or one failure would have two wordings."""
            result = hold(job, repeat)
            return result and redacted(result)

        def take(job: Job, repeat: int) -> Result | None:
            text = pieces.take(key_of(job, repeat))
            return Result.model_validate_json(text) if text else hold_redacted(job, repeat)

        for conversation in conversations:
            if pieces.claim(key := key_of(*conversation)):
                text = None
                try:
                    result = hold_redacted(*conversation)
                    text = result.model_dump_json() if result else None
                finally:
                    pieces.give(key, text)
        return None if self._shard_of else take

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return shown(str(excinfo.value)) if excinfo.errisinstance(UsageError) else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class Simulator:
    """Takes an agent or a `Suite`, and the keyword arguments of `Scenario` and `Suite`.

    The test fails unless the conversation passes every check.
    """

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._request = request
        self._conversations = 0
        request.node.stash[FOUND] = nothing_found(request.node)
        self._worlds = ExitStack()  # the test's own assertions need them open
        request.addfinalizer(self._worlds.close)

    def __call__(self, agent: Any, **arguments: Any) -> Transcript:
        __tracebackhide__ = True
        runner = self._runner(agent, arguments, None)
        return self._transcript(runner, runner.run(), agent, arguments)

    async def arun(self, agent: Any, **arguments: Any) -> Transcript:
        """The same without blocking. An async agent runs on the test's own event loop."""
        __tracebackhide__ = True
        runner = self._runner(agent, arguments, asyncio.get_running_loop())
        return self._transcript(runner, await runner.arun(), agent, arguments)

    def _runner(self, agent: Any, arguments: dict[str, Any], loop: asyncio.AbstractEventLoop | None) -> Runner:
        self._conversations += 1
        parameters = inspect.signature(Scenario).parameters
        for_scenario = {name: arguments.pop(name) for name in parameters if name in arguments}
        if isinstance(agent, Suite) and arguments:
            raise UsageError(f"simulate() got a Suite, which has its own settings. Leave out {next(iter(arguments))}=.")
        for_scenario.setdefault("name", _numbered(self._request.node.name, self._conversations))
        suite = agent if isinstance(agent, Suite) else Suite(agent, **arguments)
        plan = replace(suite.plan, entries=[Scenario(**for_scenario)], file=self._request.path)
        if len(jobs := list(plan.jobs())) > 1:
            raise UsageError("simulate() holds one conversation. Parametrize the test over its personas.")
        options = replace(options_of(self._request.config), repeat=1)
        return Runner([plan], options, jobs=jobs, loop=loop, open_worlds=self._worlds)

    def _transcript(self, runner: Runner, report: Report, agent: Any, arguments: dict[str, Any]) -> Transcript:
        __tracebackhide__ = True
        [result] = report.results
        result.rerun = None
        # A Suite's gates are covered by its own scenarios. Gates that were listed just for this test are not.
        gaps = [] if isinstance(agent, Suite) else unreached(report.gates)
        doubts, _ = sort_out(gaps, listed(arguments.get("ignore"), str, "ignore="))
        if report.verdict == "passed" and doubts and len(doubts) == len(report.gates):
            report.verdict = result.verdict = "inconclusive"
            result.reasons += [doubt.message for doubt in doubts]
            result.doubts += doubts
        _hand_in(runner, report, self._request.node, is_own=True)
        conclude(report, self._request.node)
        return result.transcript
