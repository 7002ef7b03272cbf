"""Joins the parts of a run into its report. The command line has one part, and pytest has one for each test.

A part is plain data, so it may come from another machine.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Self

from pydantic import BaseModel

from simhuman._util.redaction import redactor
from simhuman.checks import CHECK_IDS
from simhuman.checks.coverage import add_up, unreached
from simhuman.checks.judge import sort_out, verdict_of
from simhuman.engine.outcome import check_id
from simhuman.findings import Remark, remark
from simhuman.reports.rates import goals_of, pass_rate
from simhuman.reports.story import grouped
from simhuman.results import KNOWN_FAILURE, GateCoverage, PassRate, Report, Result, Violation, add_notes, strongest
from simhuman.spec.plan import Job, Plan
from simhuman.spec.scenarios import Scenario


class Settings(BaseModel):
    """What a summary needs of a suite. `key` tells it from the others, and `name` does so for a reader."""

    key: str
    label: str | None
    name: str | None
    gated: list[str]
    safe: list[str]
    ignore: list[str]
    is_learned: bool
    unasked: list[str]
    assumptions: list[str]


class SuitePart(BaseModel):
    """`gates` is None if no scenario was played. `said` has the doubts and notes that belong to no result.

    What is `untried` or `unused` here is so for the suite only if it is in each part that has looked.
    """

    settings: Settings
    results: list[Result]
    seconds: list[float]
    """Those of the results, whose JSON leaves them out."""
    rates: list[PassRate]
    gates: list[GateCoverage] | None
    explained: list[str]
    """The gated tools for which a result already says why their gate may not have been reached."""
    said: list[Remark] = []
    untried: dict[str, Remark] | None = None
    unused: list[str] | None = None


class Part(BaseModel):
    suites: list[SuitePart] = []
    errors: list[str] = []
    notes: list[Remark] = []
    placeholders: list[str] = []
    spent: dict[str, int] = {}

    def to_json(self) -> str:
        """Secrets are hidden first, since only this process may know them."""
        hidden: Part = redactor()(self)
        return hidden.model_dump_json(warnings=False)  # each `Remark` is a dict by now

    @classmethod
    def from_json(cls, text: str, *, file: str) -> Self:
        """Its keys, which held within one file, now start with that."""
        part = cls.model_validate_json(text)
        for suite in part.suites:
            suite.settings.key = file + suite.settings.key
            for result, seconds in zip(suite.results, suite.seconds, strict=True):
                result.seconds = seconds
        return part


def suite_part(key: str, plan: Plan, by_job: Mapping[Job, list[Result]]) -> SuitePart:
    """Searches and saved cases earn nothing for the scenarios' gates."""
    target = plan.target
    results = [result for own in by_job.values() for result in own]
    rates = [_weigh(plan, job.entry, own) for job, own in by_job.items() if own and isinstance(job.entry, Scenario)]
    played = [result for job, own in by_job.items() if job.scenario is not None for result in own]
    settings = Settings(
        key=key,
        label=plan.label,
        name=plan.label or (plan.flags or {}).get("agent"),
        gated=list(target.gates),
        safe=sorted(target.safe),
        ignore=sorted(target.ignore),
        is_learned=plan.is_learned,
        unasked=list(plan.unasked),
        assumptions=list(plan.assumptions),
    )
    return SuitePart(
        settings=settings,
        results=results,
        seconds=[result.seconds for result in results],
        rates=[rate for rate in rates if rate.runs > 1],
        gates=add_up((gate for result in played for gate in result.gates), target.gates) if played else None,
        explained=_explained_gaps(played, target.gates),
    )


def summarize(parts: Sequence[Part], *, whole: Collection[str]) -> Report:
    """Coverage is judged only for the suites whose keys are in `whole`: neither filtered nor stopped."""
    of_suites = [suite for part in parts for suite in part.suites]
    results = [result for suite in of_suites for result in suite.results]
    report = Report(verdict="passed", results=results, rates=[rate for suite in of_suites for rate in suite.rates])
    by_suite = grouped(of_suites, lambda suite: suite.settings.key)

    of_the_run = [note for part in parts for note in part.notes]
    if names := dict.fromkeys(name for part in parts for name in part.placeholders):
        of_the_run.append(remark("placeholders-given", names=", ".join(names)))
    unused = {path for key, own in by_suite.items() if key in whole for path in _in_all(part.unused for part in own)}
    if unused and all(result.verdict != "error" for result in results):
        of_the_run.append(remark("recordings-unused", paths=", ".join(sorted(unused))))
    _, notes = sort_out(of_the_run, {name for suite in of_suites for name in suite.settings.ignore})
    add_notes(report, notes)
    for key, own in by_suite.items():
        _add_suite(report, own, is_whole=key in whole, is_one_of_several=len(by_suite) > 1)

    errors = [error for part in parts for error in part.errors]
    report.reasons = [*errors, *(doubt.message for doubt in report.doubts)]
    verdicts = [result.counted_verdict for result in results]
    report.verdict = strongest([*verdicts, verdict_of([], errors, report.doubts)])
    report.goals = goals_of(goal for result in results for goal in result.goals)
    counted = sum((Counter(result.tokens) for result in results), Counter[str]())
    spent = sum((Counter(part.spent) for part in parts), Counter[str]())
    report.tokens = dict(counted | spent)  # unfinished conversations cost tokens too
    return report


def _add_suite(report: Report, parts: list[SuitePart], *, is_whole: bool, is_one_of_several: bool) -> None:
    """Add a suite's gates, summed over its scenarios, and the doubts and notes that belong to none of its results."""
    settings = parts[0].settings
    remarks = list(_what_ran([result for part in parts for result in part.results], settings))
    if any(part.gates is not None for part in parts):
        gates = add_up((gate for part in parts for gate in part.gates or ()), settings.gated, settings.label)
        report.gates += gates
        if is_whole:
            remarks += unreached(gate for gate in gates if not any(gate.tool in part.explained for part in parts))
        elif unreached(gates):
            remarks.append(remark("coverage-not-judged"))
    remarks += (item for part in parts for item in part.said)
    if is_whole:
        for node in _in_all(part.untried for part in parts):
            said = (part.untried[node] for part in parts if part.untried)
            remarks.append(max(said, key=lambda note: dict(note.details)["has_run"]))

    doubts, notes = sort_out(remarks, settings.ignore)
    prefix = f"{settings.name}: " if settings.name and is_one_of_several else ""
    report.doubts += [doubt.model_copy(update={"message": prefix + doubt.message}) for doubt in doubts]
    add_notes(report, {prefix + text: name for text, name in notes.items()})
    report.assumptions += settings.assumptions


def _in_all(found: Iterable[Collection[str] | None]) -> list[str]:
    """What was found by each part that has looked."""
    looked = [names for names in found if names is not None]
    return [name for name in looked[0] if all(name in names for names in looked)] if looked else []


def _what_ran(results: list[Result], settings: Settings) -> Iterator[Remark]:
    if results and not settings.gated:
        yield remark("no-gate", "learned" if settings.is_learned else None)
    unasked = sorted({tool for result in results for tool in result.unasked} - set(settings.gated))
    if not set(unasked) <= set(settings.unasked):
        names = ", ".join(f"{tool} (safe)" if tool in settings.safe else tool for tool in unasked)
        yield remark("ran-unasked", tools=names)
    for tool in sorted({tool for result in results for tool in result.hosts}):
        hosts = sorted({host for result in results for host in result.hosts.get(tool, ())})
        yield remark("hosts-reached", tool=tool, hosts=", ".join(hosts))


def _explained_gaps(results: Sequence[Result], gated: Collection[str]) -> list[str]:
    """A scenario that broke off explains any gate. A tool that could not be watched explains only its own."""
    if any(result.verdict == "error" for result in results):
        return list(gated)
    runs = (run for result in results if not result.excused for run in result.transcript.runs)
    return sorted({run.tool for run in runs if run.standing == "unobserved"})


def _weigh(plan: Plan, scenario: Scenario, results: list[Result]) -> PassRate:
    """Excuse the failures that the scenario allows, and return its pass rate."""
    rate = pass_rate(results, scenario.pass_rate)
    if scenario.known_failure:
        _expect_failure(scenario.known_failure, {*CHECK_IDS, *map(check_id, plan.target.checks)}, results)
    elif rate.rate >= scenario.pass_rate:
        _excuse(results, {"expectation", "goal-missed"}, f"within the accepted pass rate of {scenario.pass_rate:.0%}")
    return rate


def _expect_failure(marks: list[str], ids: set[str], results: list[Result]) -> None:
    """A known failure is strict: once the scenario passes, the mark has to go."""
    reason = ", ".join(marks)
    checks = {mark if mark in ids else "expectation" for mark in marks}
    if all(result.verdict == "passed" for result in results):
        message = f"It is marked as a known failure ({reason}), but it passed. Remove known_failure=."
        results[0].verdict = "failed"
        results[0].violations.append(Violation(check="known-failure", message=message))
    elif not any(violation.check == "known-failure" for violation in results[0].violations):
        _excuse(results, checks, KNOWN_FAILURE + reason)
        _say_how_to_excuse([item for result in results for item in result.violations], checks)


def _say_how_to_excuse(violations: list[Violation], excused: set[str]) -> None:
    broken = sorted({item.check for item in violations})
    advice = (
        f"Its known_failure excuses only {', '.join(sorted(excused))}, and any other check needs its id. "
        f"To excuse this too, write known_failure={json.dumps(broken if len(broken) > 1 else ''.join(broken))}."
    )
    for item in violations:
        if item.check not in excused and advice not in (item.hint or ""):  # a run may be summed up twice
            item.hint = f"{item.hint or ''} {advice}".lstrip()


def _excuse(results: list[Result], checks: set[str], why: str) -> None:
    for result in results:
        is_covered = all(item.check in checks for item in result.violations)
        if result.violations and is_covered and not result.has_error:
            result.excused = why
