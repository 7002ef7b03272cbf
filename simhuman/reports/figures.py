"""A report's counts as lines and tables of plain text: totals, gate coverage, personas, pass rates and metrics."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from math import ceil
from statistics import fmean

from simhuman._util.phrases import counted
from simhuman.human.requests import is_a_question, is_sign_off
from simhuman.reports.story import broken_checks, distinct_warnings, grouped, one_line
from simhuman.results import (
    STATE,
    VERDICTS,
    ConditionCoverage,
    ConversationEnd,
    CrowdFigures,
    GateCoverage,
    Goals,
    PassRate,
    QuestionCoverage,
    Report,
    Result,
)
from simhuman.transcript import DECISION_KINDS, Answer, Asked, Event

Table = list[list[str]]
"""A header row, and then the others."""
_MOST_PERSONAS_ABREAST = 5
_BAR_WIDTH = 20
_GOALS = {"met": "goal met", "missed": "goal missed", "excused": "goal not counted"}
_ENDINGS = {None: "cut short", "gave-up": "gave up", "question-open": "left a question open"}


@dataclass
class PersonaCell:
    """How a scenario went for one persona, over its repeats. `worst` is the conversation to read first."""

    worst: Result
    verdict: str
    endings: str
    effort: str
    has_fallen_short: bool


def status(result: Result) -> str:
    return "excused" if result.excused else result.verdict


def status_counts(report: Report) -> dict[str, int]:
    counts = Counter(map(status, report.results))
    return {name: counts[name] for name in (*VERDICTS, "excused") if counts[name]}


def fell_short(result: Result) -> bool:
    """The user left without what they came for, whatever the checks say."""
    return result.goal != "met" if result.goal else result.ending in ("gave-up", "question-open")


def unfinished(report: Report) -> list[tuple[str, int, Result]]:
    """How many users gave up, and how many left a question open, each with the first result that has any."""
    found = []
    for ending in ("gave-up", "question-open"):
        counts = [(_users_with(ending, result), result) for result in report.results]
        if total := sum(count for count, _ in counts):
            found.append((_ENDINGS[ending], total, next(result for count, result in counts if count)))
    return found


def _users_with(ending: ConversationEnd, result: Result) -> int:
    return result.crowd.endings.get(ending, 0) if result.crowd else result.ending == ending


def questions_in(events: list[Event]) -> list[Asked]:
    """A conversation records all that an agent waits on, and that includes statements. These are left out."""
    pairs = zip_longest(events, events[1:])
    return [event for event, following in pairs if isinstance(event, Asked) and _asks(event, following)]


def _asks(asked: Asked, following: Event | None) -> bool:
    answer = following if isinstance(following, Answer) else None
    was_answered = answer is not None and answer.source not in ("unknown", "gave-up")
    has_a_form = bool(asked.options) or (answer is not None and isinstance(answer.value, dict))
    if has_a_form or is_a_question(f"{asked.preface}\n{asked.text}", was_answered=was_answered):
        return True
    is_a_label = not asked.text.rstrip().endswith((".", "!", "。"))  # such as "Destination city"
    drew_a_fact = answer is not None and answer.source == "fact"  # such as an order in another language
    return asked.pause is not None and (is_a_label or drew_a_fact) and not is_sign_off(asked.text)


def suite_names(report: Report) -> list[str]:
    return list(dict.fromkeys(result.suite for result in report.results if result.suite))


def excuses(report: Report) -> list[tuple[str, list[Result]]]:
    """What was excused and why, with the results that each line stands for."""
    excused = (result for result in report.results if result.excused)
    return list(grouped(excused, _excuse).items())


def _excuse(result: Result) -> str:
    return f'{broken_checks(result) or "a failure"} in "{result.name}" ({result.excused})'


def significant(value: float) -> str:
    """Three significant digits, and every digit of a larger whole number."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def scenario_title(item: Result | PassRate) -> str:
    return f"{item.name} [{item.persona}]" if item.persona else item.name


def totals(report: Report) -> str:
    results = ", ".join(f"{count} {name}" for name, count in status_counts(report).items())
    if warnings := distinct_warnings(report.results):
        results += f", {counted(len(warnings), 'warning')}"
    parts = [results or "no results"]
    if report.goals:
        parts.append(goal_line(report.goals))
    parts.append(f"seed {report.seed}")
    if tokens := [f"{one_line(role)} {count:,}" for role, count in sorted(report.tokens.items())]:
        parts.append(f"tokens: {', '.join(tokens)}")
    return "; ".join([*parts, f"{report.seconds:.1f} s"])


def goal_line(goals: Goals) -> str:
    if goals.rate is None:
        return f"{counted(goals.excused, 'goal')} not counted"
    share = f"{goals.met} of {counted(goals.met + goals.missed, 'goal')} met ({goals.rate:.0%})"
    return share + (f", {goals.excused} not counted" if goals.excused else "")


def crowds(report: Report) -> Iterator[tuple[str, list[str], dict[str, Goals]]]:
    """For each crowd, a caption, its figures as lines, and the goals met by trait with the worst first."""
    for result in report.results:
        if crowd := result.crowd:
            caption = f"{result.name}: {counted(crowd.users, 'user')}, {counted(result.conversations, 'conversation')}"
            judged = [(trait, goals) for trait, goals in crowd.by_trait.items() if goals.rate is not None]
            by_trait = dict(sorted(judged, key=lambda pair: (pair[1].rate, pair[0])))
            yield named(report.results, result.suite, caption), list(_crowd_lines(result, crowd)), by_trait


def _crowd_lines(result: Result, crowd: CrowdFigures) -> Iterator[str]:
    if goals := crowd.goals:
        yield goal_line(goals) + (f"; {_interval(*goals.interval)}" if goals.interval else "")
    if gave_up := crowd.endings.get("gave-up"):
        yield f"{gave_up} of {counted(crowd.users, 'user')} gave up"
    asking = f"{_mean_of(crowd.questions, 'question')} per user"
    if crowd.ask_f1 is not None:
        asking += f"; Ask-F1 {crowd.ask_f1:.2f} ({crowd.recall:.0%} of the needed facts were asked for, "
        asking += f"and {crowd.precision:.0%} of the questions were needed)"
    yield asking
    costs = [
        f"{role}: {counted(result.calls.get(role, 0), 'call')}, {result.tokens.get(role, 0):,} tokens"
        for role in sorted({*result.calls, *result.tokens})
    ]
    if costs:
        yield one_line("; ".join(costs))


def _interval(low: float, high: float) -> str:
    return f"95% interval {low:.0%} to {high:.0%}"


def _mean_of(mean: float, noun: str) -> str:
    return f"1 {noun}" if significant(mean) == "1" else f"{significant(mean)} {noun}s"


def trait_chart(by_trait: dict[str, Goals]) -> Table:
    bars = {trait: round(_BAR_WIDTH * (goals.rate or 0)) for trait, goals in by_trait.items()}
    return [
        [one_line(trait), ("#" * bars[trait]).ljust(_BAR_WIDTH, "."), f"{goals.met} of {goals.met + goals.missed} met"]
        for trait, goals in by_trait.items()
    ]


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


def gate_table(gates: list[GateCoverage]) -> Table:
    """Gated tool by decision."""
    rows = [["gate", *DECISION_KINDS, "unasked"]]
    for gate in gates:
        tallies = (gate.decisions.get(kind) for kind in DECISION_KINDS)
        cells = [f"{tally.decided}, ran {tally.ran}" if tally else "-" for tally in tallies]
        rows.append([one_line(gate.tool), *cells, f"ran {gate.unasked}"])
    return rows


def gate_groups(report: Report) -> list[tuple[str, list[GateCoverage]]]:
    """Captioned coverage: of each suite's scenarios, of each search, and of each replayed case."""
    groups = grouped(report.gates, lambda gate: (gate.suite, "scenarios"))
    for result in report.results:
        if result.kind in ("fuzz", "case") and result.gates:
            # The findings of one search share its counts.
            groups[result.suite, f"{result.name}, {extent(result)}"] = result.gates
    return [(f"{suite}: {caption}" if suite else caption, gates) for (suite, caption), gates in groups.items()]


def extent(search: Result) -> str:
    """How many conversations a search or a saved case held. A reader must not take its counts of runs for real."""
    conversations = counted(search.conversations, "conversation")
    gated = {gate.tool for gate in search.gates}
    has_live_run = any(run.tool in gated and run.outcome == "live" for run in search.transcript.runs)  # by Gate(line=)
    return (
        f"{conversations}, with the real work of gated tools skipped" if gated and not has_live_run else conversations
    )


def condition_lines(rows: list[ConditionCoverage]) -> list[str]:
    """The conditions that were tried, and then what there is to say of each."""
    tried = ", ".join(f"{row.condition} ({row.conversations})" for row in rows if row.conversations)
    lines = [f"Conditions tried: {tried}."] if tried else []
    by_note = grouped((row for row in rows if row.note), lambda row: (bool(row.conversations), row.note))
    for (is_tried, note), alike in by_note.items():
        names = ", ".join(row.condition for row in alike)
        lines.append(f"{names}: {note}" if is_tried else f"Not tried: {names}. {note}")
    return list(map(one_line, lines))


def search_lines(result: Result) -> list[str]:
    """A search in brief: what each gate was put through, and what was not tried."""
    width = max((len(gate.tool) for gate in result.gates), default=0)
    lines = [f"{gate.tool:<{width}}  {gate_line(gate)}" for gate in result.gates]
    followed = [row for row in result.questions if not row.note]
    if used := [row.place for row in followed if row.reaches not in ([], [STATE])]:
        lines.append(f"Answers were followed at: {', '.join(used)}.")
    if stored := [row.place for row in followed if row.reaches == [STATE]]:
        lines.append(f"Answers reached only the state, and nothing was seen to read them, at: {', '.join(stored)}.")
    if lost := [row.place for row in followed if not row.reaches]:
        lines.append(f"Answers reached nothing at: {', '.join(lost)}.")
    if result.questions and not result.gates and any(event.type == "model" for event in result.events):
        lines.append("Not tried: questions that your model writes into a reply. A scenario can test those.")
    lines += [f"An answer at {row.place} was not followed. {row.note}" for row in result.questions if row.note]
    if untried := [row.condition for row in result.conditions if not row.conversations]:
        lines.append(f"Conditions not tried: {', '.join(untried)}. -v says why.")
    return list(map(one_line, lines))


def condition_groups(report: Report) -> list[tuple[str, Table]]:
    header = ["condition", "conversations", "note"]
    return _tables_of_searches(report, header, lambda result: list(map(_condition_row, result.conditions)))


def question_groups(report: Report) -> list[tuple[str, Table]]:
    header = ["asks", "question", "tried", "answers reach"]
    return _tables_of_searches(report, header, lambda result: list(map(_question_row, result.questions)))


def _tables_of_searches(
    report: Report, header: list[str], rows_of: Callable[[Result], list[list[str]]]
) -> list[tuple[str, Table]]:
    """A caption and a table for each search that has any rows. The findings of one search share them."""
    searches = {(result.suite, result.name): rows for result in report.results if (rows := rows_of(result))}
    return [(named(report.results, *search), [header, *rows]) for search, rows in searches.items()]


def _condition_row(row: ConditionCoverage) -> list[str]:
    return [row.condition, str(row.conversations), one_line(row.note or "")]


def _question_row(row: QuestionCoverage) -> list[str]:
    reaches = "; ".join(filter(None, [", ".join(row.reaches), row.note and f"not followed: {row.note}"]))
    text = "(the model's)" if row.text is None else textwrap.shorten(row.text, 40, placeholder="...")
    return [one_line(cell) for cell in (row.place, text, ", ".join(row.tried), reaches or "nothing")]


def rate_line(rate: PassRate) -> str:
    passes = f"{rate.passes}/{rate.runs} passed, {rate.rate:.0%} ({_interval(*rate.interval)})"
    line = ", ".join([passes, *_pass_k(rate.pass_k)])
    return f"{line}; {', '.join([goal_line(rate.goals), *_pass_k(rate.goals.pass_k)])}" if rate.goals else line


def _pass_k(chances: dict[int, float]) -> list[str]:
    shown = {1, 2, 5, max(chances, default=1)} & chances.keys()
    return [f"pass^{k} {chances[k]:.2f}" for k in sorted(shown)]


def persona_tables(results: list[Result]) -> list[tuple[str, list[str], dict[str, list[PersonaCell | None]]]]:
    """Scenario by persona, for each suite with several: a caption, the personas, and each scenario's cells.

    A suite with too many personas for one table gets several.
    """
    tables = []
    for suite, played in _by_suite([result for result in results if result.persona]).items():
        repeats = grouped(played, lambda result: (result.name, str(result.persona)))
        cells = {key: _persona_cell(group) for key, group in repeats.items()}
        personas = list(dict.fromkeys(persona for _, persona in cells))
        if len(personas) < 2:
            continue
        width = ceil(len(personas) / ceil(len(personas) / _MOST_PERSONAS_ABREAST))
        for start in range(0, len(personas), width):
            columns = personas[start : start + width]
            names = dict.fromkeys(name for name, persona in cells if persona in columns)
            rows = {name: [cells.get((name, persona)) for persona in columns] for name in names}
            tables.append((f"{suite}, continued" if suite and start else suite or "", columns, rows))
    return tables


def _persona_cell(repeats: list[Result]) -> PersonaCell:
    worst = min(
        repeats, key=lambda item: (VERDICTS.index(item.counted_verdict), not item.excused, not fell_short(item))
    )
    passes = sum(result.verdict == "passed" for result in repeats)
    endings = Counter(map(_ending, repeats))
    questions = fmean(len(questions_in(result.events)) for result in repeats)
    turns = fmean(sum(event.type == "user" for event in result.events) for result in repeats)
    return PersonaCell(
        worst=worst,
        verdict=f"{passes}/{len(repeats)} passed" if len(repeats) > 1 else status(worst),
        endings=", ".join(f"{count} {name}" if len(endings) > 1 else name for name, count in endings.items()),
        effort=f"{_mean_of(questions, 'question')}, {_mean_of(turns, 'turn')}",
        has_fallen_short=any(map(fell_short, repeats)),
    )


def _ending(result: Result) -> str:
    return _GOALS[result.goal] if result.goal else _ENDINGS.get(result.ending, "ran to its end")


def metric_groups(results: list[Result]) -> list[tuple[str, Table]]:
    """A caption and a table for each suite with metrics."""
    tables = [(one_line(suite or ""), metric_table(group)) for suite, group in _by_suite(results).items()]
    return [(caption, rows) for caption, rows in tables if rows]


def metric_table(results: list[Result]) -> Table:
    """The mean of each metric for each scenario and persona, and for each suite. With no metrics, it is empty."""
    measured = [result for result in results if result.metrics]
    names = list(dict.fromkeys(name for result in measured for name in result.metrics))

    def mean(group: list[Result], name: str) -> str:
        values = [result.metrics[name] for result in group if name in result.metrics]
        return significant(fmean(values)) if values else "-"

    rows = []
    for suite, whole in _by_suite(measured).items():
        for title, group in [*grouped(whole, scenario_title).items(), ("all", whole)]:
            rows.append([named(results, suite, title), *(mean(group, name) for name in names)])
    return [["mean per conversation", *map(one_line, names)], *rows] if measured else []


def _by_suite(results: list[Result]) -> dict[str | None, list[Result]]:
    return grouped(results, lambda result: result.suite)


def named(results: list[Result], suite: str | None, title: str) -> str:
    """The title, after its suite where the results have several."""
    return one_line(f"{suite}: {title}" if suite and any(result.suite != suite for result in results) else title)
