"""A suite file as a pytest collector, with one test for each scenario and persona."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from simhuman.discovery import load_plan
from simhuman.errors import UsageError
from simhuman.pytest_support.outcomes import conclude, options_of
from simhuman.reports.safety import shown
from simhuman.run import summary
from simhuman.run.runner import Runner
from simhuman.spec.plan import Job
from simhuman.spec.scenarios import Scenario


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
            is_explained = summary.explains_gaps(report.results)
            self.simhuman_counts = {"of": self._scenarios, "gates": gates, "is_explained": is_explained}
        conclude(report, self)
        if isinstance(job.entry, Scenario) and job.entry.known_failure:
            checks = sorted({violation.check for result in report.results for violation in result.violations})
            pytest.xfail(shown(f"{', '.join(job.entry.known_failure)} ({', '.join(checks)})"))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return shown(str(excinfo.value)) if excinfo.errisinstance(UsageError) else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
