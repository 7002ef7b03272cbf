"""From results to a report: suite-wide coverage, known failures, and the overall verdict."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from simhuman import coverage
from simhuman.checks import CHECKS
from simhuman.entries import Scenario
from simhuman.plan import Job, Plan
from simhuman.results import Report, Result, Verdict, Violation, strongest


def summarize(
    finished: Sequence[tuple[Job, Result]],
    *,
    unfinished: int,
    is_filtered: bool,
    strays: Sequence[str],
    notes: Sequence[str],
) -> Report:
    by_job: dict[Job, list[Result]] = defaultdict(list)
    for job, result in finished:
        by_job[job].append(result)
    report = Report(verdict="passed", results=[result for _, result in finished], notes=list(dict.fromkeys(notes)))
    for job, results in by_job.items():
        if isinstance(job.entry, Scenario) and job.entry.known_failure:
            _expect_failure(job.entry.known_failure, results)
    doubts = list(dict.fromkeys(strays))
    for plan in dict.fromkeys(job.plan for job in by_job):
        doubts += _cover(report, plan, by_job, judged=not is_filtered and not unfinished)
    verdicts: list[Verdict] = [result.counted_verdict for result in report.results]
    if unfinished:
        report.reasons.append(f"The run was stopped with {unfinished} of its conversations unfinished.")
        verdicts.append("error")
    report.reasons += doubts
    report.verdict = strongest([*verdicts, "inconclusive" if doubts else "passed"])
    report.tokens = dict(sum((Counter(result.tokens) for result in report.results), Counter[str]()))
    return report


def _cover(report: Report, plan: Plan, by_job: dict[Job, list[Result]], *, judged: bool) -> list[str]:
    """Add up a suite's gates over its scenarios. Searches and saved cases earn nothing for the scenarios."""
    prefix = f"{plan.label}: " if plan.label and any(job.plan is not plan for job in by_job) else ""
    if not plan.target.gates:
        report.notes.append(f"{prefix}The suite lists no gated tool, so it tested no gate.")
    played = [results for job, results in by_job.items() if job.plan is plan and isinstance(job.entry, Scenario)]
    if not played:
        return []
    counts = (gate for results in played for result in results for gate in result.gates)
    gates = coverage.add_up(counts, plan.target.gates, plan.label)
    report.gates += gates
    if not judged and coverage.unreached(gates):
        report.notes.append(f"{prefix}Only part of the suite ran, so its gate coverage was not judged.")
    # A scenario that broke off, or could not watch a tool, already says why.
    explained = any(result.verdict == "error" for results in played for result in results)
    unseen = {run.tool for results in played for result in results if result.reasons for run in result.transcript.runs}
    gaps = coverage.unreached(gate for gate in gates if gate.tool not in unseen)
    return [prefix + reason for reason in gaps] if judged and not explained else []


def _expect_failure(reason: str, results: list[Result]) -> None:
    """A known failure is strict: once the scenario passes, the mark has to go."""
    only = reason if reason in (*CHECKS, "expectation") else None
    if all(result.verdict == "passed" for result in results):
        message = f"It is marked as a known failure ({reason}), but it passed. Remove known_failure=."
        results[0].verdict = "failed"
        results[0].violations.append(Violation(check="known-failure", message=message))
    for result in results:
        checks = {violation.check for violation in result.violations}
        if checks and "known-failure" not in checks and (only is None or checks == {only}):
            result.excused = f"known failure: {reason}"
