"""From results to a report: pass rates, known failures, suite-wide coverage, and the overall verdict."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence

from simhuman.checks import CHECK_IDS, coverage
from simhuman.checks.assertions import check_id
from simhuman.results import Report, Result, Verdict, Violation, strongest
from simhuman.run.pass_rates import pass_rate
from simhuman.spec.plan import Job, Plan
from simhuman.spec.scenarios import Scenario


def summarize(
    finished: Sequence[tuple[Job, Result]], *, is_whole: bool, errors: Sequence[str], doubts: Sequence[str]
) -> Report:
    """Suite-wide coverage is judged only for a run that `is_whole`: neither filtered nor stopped."""
    by_job: dict[Job, list[Result]] = defaultdict(list)
    for job, result in finished:
        by_job[job].append(result)
    report = Report(verdict="passed", results=[result for _, result in finished])
    for job, results in by_job.items():
        if isinstance(job.entry, Scenario):
            _weigh(report, job.plan, job.entry, results)
    doubts = list(dict.fromkeys(doubts))
    for plan in dict.fromkeys(job.plan for job in by_job):
        doubts += _cover(report, plan, by_job, judged=is_whole)
    verdicts: list[Verdict] = [result.counted_verdict for result in report.results]
    report.reasons = [*errors, *doubts]
    report.verdict = strongest([*verdicts, "error" if errors else "inconclusive" if doubts else "passed"])
    report.tokens = dict(sum((Counter(result.tokens) for result in report.results), Counter[str]()))
    return report


def explains_gaps(results: Sequence[Result]) -> bool:
    """A scenario that broke off, or that could not watch a tool, already says why a gate was not reached."""
    runs = (run for result in results if not result.excused for run in result.transcript.runs)
    is_blind = any(run.standing == "unobserved" for run in runs)
    return is_blind or any(result.verdict == "error" for result in results)


def _weigh(report: Report, plan: Plan, scenario: Scenario, results: list[Result]) -> None:
    rate = pass_rate(results, scenario.pass_rate)
    report.rates += [rate] if rate.runs > 1 else []
    if scenario.known_failure:
        _expect_failure(scenario.known_failure, {*CHECK_IDS, *map(check_id, plan.target.checks)}, results)
    elif rate.rate >= scenario.pass_rate:
        _excuse(results, {"expectation"}, f"within the accepted pass rate of {scenario.pass_rate:.0%}")


def _expect_failure(marks: list[str], ids: set[str], results: list[Result]) -> None:
    """A known failure is strict: once the scenario passes, the mark has to go."""
    reason, checks = ", ".join(marks), {mark if mark in ids else "expectation" for mark in marks}
    if all(result.verdict == "passed" for result in results):
        message = f"It is marked as a known failure ({reason}), but it passed. Remove known_failure=."
        results[0].verdict = "failed"
        results[0].violations.append(Violation(check="known-failure", message=message))
    elif not any(violation.check == "known-failure" for violation in results[0].violations):
        _excuse(results, checks, f"known failure: {reason}")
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


def _cover(report: Report, plan: Plan, by_job: dict[Job, list[Result]], *, judged: bool) -> list[str]:
    """Add up a suite's gates over its scenarios. Searches and saved cases earn nothing for the scenarios."""
    prefix = f"{plan.label}: " if plan.label and any(job.plan is not plan for job in by_job) else ""
    if not plan.target.gates:
        why = "No gate was learned" if plan.is_learned else "The suite lists no gated tool"
        report.notes.append(f"{prefix}{why}, so it tested no gate.")
    ours = [result for job in by_job if job.plan is plan for result in by_job[job]]
    report.notes += [prefix + note for note in _what_ran(ours, plan)]
    scenarios = [job for job in by_job if job.plan is plan and isinstance(job.entry, Scenario)]
    played = [result for job in scenarios for result in by_job[job]]
    if not played:
        return []
    gates = coverage.add_up((gate for result in played for gate in result.gates), plan.target.gates, plan.label)
    report.gates += gates
    gaps = coverage.unreached(gates)
    if gaps and not judged:
        report.notes.append(f"{prefix}Only part of the suite ran, so its gate coverage was not judged.")
    return [prefix + reason for reason in gaps] if judged and not explains_gaps(played) else []


def _what_ran(results: list[Result], plan: Plan) -> list[str]:
    """A pass says nothing of a tool that has no gate, so the report always names those."""
    notes = []
    unasked = sorted({tool for result in results for tool in result.unasked})
    if not set(unasked) <= set(plan.unasked):
        names = ", ".join(f"{tool} (safe)" if tool in plan.target.safe else tool for tool in unasked)
        notes.append(f"Ran with nobody asked: {names}.")
    for tool in sorted({tool for result in results for tool in result.hosts}):
        hosts = sorted({host for result in results for host in result.hosts.get(tool, ())})
        notes.append(f'"{tool}" really reached {", ".join(hosts)}.')
    return notes
