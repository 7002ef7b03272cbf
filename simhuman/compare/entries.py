"""A report's results, gathered by the scenario, search or case that they came from."""

from dataclasses import dataclass
from functools import cached_property

from simhuman.reports.figures import scenario_title
from simhuman.results import Report, Result, Violation

BROKEN_GATE = frozenset({"unapproved-run", "rejected-run", "changed-args", "double-run"})
Fault = tuple[str, str | None]
"""A check, and the tool that broke it."""


@dataclass(eq=False)
class Entry:
    """The repeats of a scenario, or the findings of a search. `number` tells namesakes of one suite apart."""

    results: list[Result]
    number: int

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def title(self) -> str:
        number = f" ({self.number})" if self.number > 1 else ""
        return scenario_title(self.first) + number + (f" in {self.first.suite}" if self.first.suite else "")

    @cached_property
    def judged(self) -> list[Result]:
        """A simulator's error says nothing about the agent."""
        return [result for result in self.results if result.verdict != "error"]

    @cached_property
    def faults(self) -> set[Fault]:
        return {fault for result in self.results for fault in faults_of(result)}

    @cached_property
    def gates(self) -> set[str]:
        return {tool for result in self.judged for tool in gates_of(result)}

    @property
    def is_known_failure(self) -> bool:
        return any((result.excused or "").startswith("known failure") for result in self.results)


def entries_of(report: Report) -> list[Entry]:
    entries: list[Entry] = []
    latest: dict[object, Entry] = {}
    for result in report.results:
        earlier = latest.get(key := (result.suite, result.kind, result.name, result.persona))
        if earlier and _continues(earlier.results[-1], result):
            earlier.results.append(result)
        else:
            latest[key] = Entry([result], earlier.number + 1 if earlier else 1)
            entries.append(latest[key])
    return entries


def faults_of(result: Result) -> dict[Fault, Violation]:
    """A known failure that passes is failed for its stale mark, which is no fault of the agent's."""
    return {(item.check, item.tool): item for item in reversed(result.violations) if item.check != "known-failure"}


def fault_name(fault: Fault) -> str:
    check, tool = fault
    return f"{check} of {tool}" if tool else check


def gates_of(result: Result) -> set[str]:
    return {gate.tool for gate in result.gates if gate.reached}


def has_passed(result: Result) -> bool:
    return result.verdict == "passed" or (result.verdict == "failed" and not faults_of(result))


def _continues(last: Result, result: Result) -> bool:
    if result.kind != "fuzz":
        return result.repeat > last.repeat
    # The findings of one search share its counts.
    has_same_counts = (last.conversations, last.gates) == (result.conversations, result.gates)
    return bool(last.violations and result.violations) and has_same_counts
