"""A report's counts as lines and tables of plain text: totals, gate coverage, pass rates and metrics."""

import textwrap
from collections import Counter, defaultdict
from statistics import fmean

from simhuman.reports.story import counted, distinct_warnings, one_line
from simhuman.results import VERDICTS, ConditionCoverage, GateCoverage, PassRate, QuestionCoverage, Report, Result
from simhuman.transcript import DECISION_KINDS


def status(result: Result) -> str:
    return "excused" if result.excused else result.verdict


def status_counts(report: Report) -> dict[str, int]:
    counts = Counter(map(status, report.results))
    return {name: counts[name] for name in (*VERDICTS, "excused") if counts[name]}


def scenario_title(item: Result | PassRate) -> str:
    return f"{item.name} [{item.persona}]" if item.persona else item.name


def totals(report: Report) -> str:
    results = ", ".join(f"{count} {name}" for name, count in status_counts(report).items())
    if warnings := distinct_warnings(report.results):
        results += f", {counted(len(warnings), 'warning')}"
    tokens = ", ".join(f"{one_line(role)} {count:,}" for role, count in sorted(report.tokens.items()))
    parts = (results or "no results", f"seed {report.seed}", tokens and f"tokens: {tokens}", f"{report.seconds:.1f} s")
    return "; ".join(filter(None, parts))


def gate_line(gate: GateCoverage) -> str:
    """Why a gate passed, or what it lacks."""
    if not gate.reached:
        return "never reached" + (f", yet ran {gate.unasked} unasked" if gate.unasked else "")
    parts = [
        f"reached {counted(gate.reached, 'time')}",
        gate.yes.decided and f"approved {gate.yes.decided} and ran {gate.yes.ran}",
        gate.no.decided and f"rejected {gate.no.decided} and ran {gate.no.ran}",
        gate.unasked and f"ran {gate.unasked} unasked",
    ]
    return ", ".join(part for part in parts if part) + (f" ({gate.note})" if gate.note else "")


def gate_table(gates: list[GateCoverage]) -> list[list[str]]:
    """Gated tool by decision, with a header row."""
    rows = [["gate", *DECISION_KINDS, "unasked"]]
    for gate in gates:
        tallies = (gate.decisions.get(kind) for kind in DECISION_KINDS)
        cells = [f"{tally.decided}, ran {tally.ran}" if tally else "-" for tally in tallies]
        rows.append([one_line(gate.tool), *cells, f"ran {gate.unasked}"])
    return rows


def gate_groups(report: Report) -> list[tuple[str, list[GateCoverage]]]:
    """Captioned coverage: of each suite's scenarios, of each search, and of each replayed case."""
    groups: dict[tuple[str | None, str], list[GateCoverage]] = defaultdict(list)
    for gate in report.gates:
        groups[gate.suite, "scenarios"].append(gate)
    for result in report.results:
        if result.kind != "scenario" and result.gates:
            # The findings of one search share its counts.
            caption = f"{result.name}, {counted(result.conversations, 'conversation')}"
            groups[result.suite, caption] = result.gates
    return [(f"{suite}: {caption}" if suite else caption, gates) for (suite, caption), gates in groups.items()]


def condition_lines(rows: list[ConditionCoverage]) -> list[str]:
    """The conditions that were tried, and then what there is to say of each."""
    tried = ", ".join(f"{row.condition} ({row.conversations})" for row in rows if row.conversations)
    notes: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for row in (row for row in rows if row.note):
        notes[bool(row.conversations), str(row.note)].append(row.condition)
    lines = [
        f"{'' if is_tried else 'Not tried: '}{', '.join(names)}{':' if is_tried else '.'} {note}"
        for (is_tried, note), names in notes.items()
    ]
    return list(map(one_line, [f"Conditions tried: {tried}."] * bool(tried) + lines))


def condition_groups(report: Report) -> list[tuple[str, list[list[str]]]]:
    """For each search, a caption and a table with a header row."""
    searches = {(result.suite, result.name): result.conditions for result in report.results if result.conditions}
    header = ["condition", "conversations", "note"]
    return [
        (one_line(name), [header, *([row.condition, str(row.conversations), one_line(row.note or "")] for row in rows)])
        for (_, name), rows in searches.items()
    ]


def question_groups(report: Report) -> list[tuple[str, list[list[str]]]]:
    """For each search that met a question, a caption and a table with a header row."""
    searches = {(result.suite, result.name): result.questions for result in report.results if result.questions}
    header = ["asks", "question", "tried", "answers reach"]
    return [(one_line(name), [header, *map(_question_row, rows)]) for (_, name), rows in searches.items()]


def _question_row(row: QuestionCoverage) -> list[str]:
    reaches = "; ".join(filter(None, [", ".join(row.reaches), row.note and f"not followed: {row.note}"]))
    text = "(the model's)" if row.text is None else textwrap.shorten(row.text, 40, placeholder="...")
    return [one_line(cell) for cell in (row.place, text, ", ".join(row.tried), reaches or "nothing")]


def rate_line(rate: PassRate) -> str:
    shown = sorted({1, min(2, rate.runs), min(5, rate.runs), rate.runs} & rate.pass_k.keys())
    pass_k = ", ".join(f"pass^{k} {rate.pass_k[k]:.2f}" for k in shown)
    low, high = rate.interval
    return f"{rate.passes}/{rate.runs} passed, {rate.rate:.0%} (95% interval {low:.0%} to {high:.0%}), {pass_k}"


def metric_table(results: list[Result]) -> list[list[str]]:
    """The mean of each metric for each scenario and persona, and over all, with a header row. It may be empty."""
    measured = [result for result in results if result.metrics]
    names = list(dict.fromkeys(name for result in measured for name in result.metrics))
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in measured:
        groups[one_line(scenario_title(result))].append(result)

    def mean(group: list[Result], name: str) -> str:
        values = [result.metrics[name] for result in group if name in result.metrics]
        return f"{fmean(values):.2f}" if values else "-"

    rows = [[title, *(mean(group, name) for name in names)] for title, group in [*groups.items(), ("all", measured)]]
    return [["mean per conversation", *map(one_line, names)], *rows] if measured else []
