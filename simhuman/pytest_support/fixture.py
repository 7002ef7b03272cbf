"""The `simulate` fixture."""

import asyncio
import inspect
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pytest

from simhuman.checks import coverage
from simhuman.errors import UsageError
from simhuman.pytest_support.outcomes import conclude, options_of
from simhuman.results import Report
from simhuman.run.runner import Runner
from simhuman.spec.scenarios import Scenario
from simhuman.suite import Suite
from simhuman.transcript import Transcript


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
    gaps = coverage.unreached(report.gates)
    if report.verdict == "passed" and not isinstance(agent, Suite) and len(gaps) == len(report.gates) > 0:
        report.verdict = result.verdict = "inconclusive"
        result.reasons += gaps
    conclude(report, test)
    return result.transcript
