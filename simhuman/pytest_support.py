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

from simhuman.checks.coverage import add_up, unreached
from simhuman.errors import UsageError, listed
from simhuman.reports import figures, story
from simhuman.reports.story import inert, printable, redacted, shortened, shown
from simhuman.results import Doubt, GateCoverage, Report
from simhuman.runner import Runner, explains_gaps
from simhuman.spec.plan import Job, Options
from simhuman.spec.scenarios import Scenario
from simhuman.suite import Suite, load_plan
from simhuman.transcript import Transcript

_GATE_UNREACHED = "gate-unreached-by-scenarios"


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
        + (f"\n\n  {story.same_cause(others)}" if others and result.cause else "")
        for result, *others in story.by_cause(report.results)
    ]
    rates = [figures.rate_line(rate) for rate in report.rates]
    blocks = [*stories, *rates, *map(shortened, story.reasons(report)), story.what_now(report)]
    return inert(printable("\n\n".join(filter(None, blocks))))


def coverage_failure(counts: list[dict[str, Any]]) -> str | None:
    """What to say if a suite's tests, which gave these counts for their gates, left some gate unreached."""
    gates = list(map(GateCoverage.model_validate, counts))
    if not (doubts := _unreached_gates(add_up(gates, (gate.tool for gate in gates)))):
        return None
    report = Report(verdict="inconclusive", results=[], reasons=[doubt.message for doubt in doubts], doubts=doubts)
    return f"INCONCLUSIVE  {_failure(redacted(report))}"


def _unreached_gates(gates: list[GateCoverage]) -> list[Doubt]:
    return [Doubt(id=_GATE_UNREACHED, message=str(gap)) for gap in unreached(gates)]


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
    def __init__(self, *, job: Job, scenarios: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._job, self._scenarios = job, scenarios
        self.simhuman_counts: dict[str, Any] | None = None

    def runtest(self) -> None:
        job = self._job
        report = Runner([job.plan], options_of(self.config), jobs=[job]).run()
        if job.scenario is not None:
            gates = [gate.model_dump() for gate in report.gates]
            is_explained = explains_gaps(report.results) or _GATE_UNREACHED in job.plan.target.ignore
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
        return self._transcript(self._runner(agent, arguments, None).run(), agent, arguments)

    async def arun(self, agent: Any, **arguments: Any) -> Transcript:
        """The same without blocking. An async agent runs on the test's own event loop."""
        __tracebackhide__ = True
        report = await self._runner(agent, arguments, asyncio.get_running_loop()).arun()
        return self._transcript(report, agent, arguments)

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
        return Runner(
            [plan], replace(options_of(self._request.config), repeat=1), jobs=jobs, loop=loop, open_worlds=self._worlds
        )

    def _transcript(self, report: Report, agent: Any, arguments: dict[str, Any]) -> Transcript:
        __tracebackhide__ = True
        [result] = report.results
        result.rerun = None
        # A Suite's gates are covered by its own scenarios. Gates that were listed just for this test are not.
        is_ignored = _GATE_UNREACHED in listed(arguments.get("ignore"), str, "ignore=")
        doubts = [] if isinstance(agent, Suite) or is_ignored else _unreached_gates(report.gates)
        if report.verdict == "passed" and doubts and len(doubts) == len(report.gates):
            report.verdict = result.verdict = "inconclusive"
            result.reasons += [doubt.message for doubt in doubts]
            result.doubts += doubts
        conclude(report, self._request.node)
        return result.transcript
