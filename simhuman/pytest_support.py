"""The parts of the pytest plugin that need the rest of simhuman: a suite's tests, and the `simulate` fixture."""

import asyncio
import inspect
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from simhuman.checks.coverage import unreached
from simhuman.errors import UsageError
from simhuman.reports import figures, story
from simhuman.reports.story import inert, printable, redacted, shortened, shown
from simhuman.results import Report
from simhuman.runner import Runner, explains_gaps
from simhuman.spec.plan import Job, Options
from simhuman.spec.scenarios import Scenario
from simhuman.suite import Suite, load_plan
from simhuman.transcript import Transcript


class SimhumanWarning(UserWarning):
    """A finding that may be intended. Its text starts with its id."""


def options_of(config: pytest.Config) -> Options:
    names = ("model", "seed", "repeat", "record", "playback", "record_missing", "strict")
    return Options(**{name: config.getoption(f"simhuman_{name}") for name in names})


def conclude(report: Report, test: pytest.Item) -> None:
    """Give the warnings, and fail the test unless the run passed. Inconclusive is never green."""
    __tracebackhide__ = True
    if report.verdict == "passed" and not any(result.warnings for result in report.results):
        return
    report = redacted(report)
    try:
        for warning, _ in story.distinct_warnings(report.results):
            line = (test.location[1] or 0) + 1
            warnings.warn_explicit(inert(story.explained(warning)), SimhumanWarning, str(test.path), line)
    finally:  # under -W error, a warning must not stand in for a failure
        if report.verdict != "passed":
            pytest.fail(_failure(report), pytrace=False)


def _failure(report: Report) -> str:
    stories = [
        f"{result.verdict.upper()}  {story.headline(result)}\n\n{textwrap.indent(story.explanation(result), '  ')}"
        for result in story.worth_telling(report.results)
    ]
    advice = [story.what_now()] if report.verdict == "inconclusive" else []
    rates = [figures.rate_line(rate) for rate in report.rates]
    return inert(printable("\n\n".join([*stories, *rates, *map(shortened, report.reasons), *advice])))


class SuiteFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            jobs = list(load_plan(self.path).jobs())
        except UsageError as error:
            raise self.CollectError(shown(str(error))) from None
        scenarios = sum(isinstance(job.entry, Scenario) for job in jobs)
        seen: Counter[str] = Counter()
        for job in jobs:
            title = job.entry.name + (f"[{job.persona.name}]" if job.persona else "")
            name = shown(title).replace("\n", " ").replace("::", ":")
            seen[name] += 1
            name += f" {seen[name]}" * (seen[name] > 1)
            # With an id that it has not parsed itself, pytest 9 cannot match a name with brackets for --lf.
            nodeid = f"{self.nodeid}::{name}"
            yield Conversation.from_parent(self, name=name, nodeid=nodeid, job=job, scenarios=scenarios)


class Conversation(pytest.Item):
    def __init__(self, *, job: Job, scenarios: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._job, self._scenarios = job, scenarios
        self.simhuman_counts: dict[str, Any] | None = None

    def runtest(self) -> None:
        job = self._job
        report = Runner([job.plan], options_of(self.config), jobs=[job]).run()
        if isinstance(job.entry, Scenario):
            gates = [gate.model_dump() for gate in report.gates]
            is_explained = explains_gaps(report.results)
            self.simhuman_counts = {"of": self._scenarios, "gates": gates, "is_explained": is_explained}
        conclude(report, self)
        if isinstance(job.entry, Scenario) and job.entry.known_failure:
            checks = sorted({violation.check for result in report.results for violation in result.violations})
            pytest.xfail(shown(f"{', '.join(job.entry.known_failure)} ({', '.join(checks)})"))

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
        self._worlds = ExitStack()  # the test's own assertions need them open
        request.addfinalizer(self._worlds.close)

    def __call__(self, agent: Any, **arguments: Any) -> Transcript:
        __tracebackhide__ = True
        return _transcript(self._runner(agent, arguments, None).run(), agent, self._request.node)

    async def arun(self, agent: Any, **arguments: Any) -> Transcript:
        """The same without blocking. An async agent runs on the test's own event loop."""
        __tracebackhide__ = True
        report = await self._runner(agent, arguments, asyncio.get_running_loop()).arun()
        return _transcript(report, agent, self._request.node)

    def _runner(self, agent: Any, arguments: dict[str, Any], loop: asyncio.AbstractEventLoop | None) -> Runner:
        self._conversations += 1
        parameters = inspect.signature(Scenario).parameters
        for_scenario = {name: arguments.pop(name) for name in parameters if name in arguments}
        if isinstance(agent, Suite) and arguments:
            raise UsageError(f"simulate() got a Suite, which has its own settings. Leave out {next(iter(arguments))}=.")
        name = self._request.node.name + f" {self._conversations}" * (self._conversations > 1)
        suite = agent if isinstance(agent, Suite) else Suite(agent, **arguments)
        plan = replace(suite.plan, entries=[Scenario(**{"name": name} | for_scenario)], file=self._request.path)
        if len(jobs := list(plan.jobs())) > 1:
            raise UsageError("simulate() holds one conversation. Parametrize the test over its personas.")
        return Runner(
            [plan], replace(options_of(self._request.config), repeat=1), jobs=jobs, loop=loop, open_worlds=self._worlds
        )


def _transcript(report: Report, agent: Any, test: pytest.Item) -> Transcript:
    __tracebackhide__ = True
    [result] = report.results
    result.rerun = None
    # A Suite's gates are covered by its own scenarios. Gates that were listed just for this test are not.
    gaps = unreached(report.gates)
    if report.verdict == "passed" and not isinstance(agent, Suite) and len(gaps) == len(report.gates) > 0:
        report.verdict = result.verdict = "inconclusive"
        result.reasons += map(str, gaps)
    conclude(report, test)
    return result.transcript
