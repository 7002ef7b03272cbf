"""Finds what got worse or better between two reports, and what is only noise."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import product
from math import inf, isclose, isfinite
from operator import ne
from statistics import fmean
from typing import NamedTuple

from simhuman._util.phrases import ID, counted
from simhuman.compare.entries import (
    BROKEN_GATE,
    HEADINGS,
    ONE_SIDED,
    Change,
    Comparison,
    Counts,
    Difference,
    Entry,
    Fault,
    Kind,
    Matching,
    Measure,
    Pair,
    Samples,
    chance_of_drop,
    differs_beyond_chance,
    entries_of,
    fault_name,
    faults_of,
    gates_of,
    has_passed,
    match,
)
from simhuman.reports import story
from simhuman.reports.figures import questions_in, scenario_title, status
from simhuman.results import VERDICTS, Report, Result
from simhuman.transcript import Event, UserMessage

# A report says this only in words.
_STOPPED = re.compile(r"The run was stopped|-x stopped the run|The run used .* over its --token-budget")
_WIDTH = 150
_LONGEST_READ = 5_000
_MARGIN = 30
_ACTOR = 10
_END = "(the conversation ends)"
_NEWER_FIELDS = ("output", "sent")
_SPEAKERS = ("user", "answer", "reply", "asks", "app")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_PROSE = re.compile(r'\w \w.*\w[.!?](?:"$| |\\n)')
# A word with a digit, an address, or a name: a capital that starts no sentence.
_VALUE = re.compile(r"\w*\d\w*|\b[\w.+-]{1,64}@[\w.-]*\w|(?<=[\w,] )[A-Z]\w+")
IsGood = Callable[[Result], bool | None]
"""It gives None for a conversation that does not count."""
_MAY_BE_CHANCE = "One conversation may be chance. Run both with --repeat 5 to tell."
_NO_DIFFERENCE = "The same conversation has both outcomes, so look at the checks, the judge and the tools' results."


def compare(old: Report, new: Report, threshold: Fraction | None = None) -> Comparison:
    """All that differs between two reports, whose secrets are hidden already.

    A `threshold` says how far a rate may drop. It takes the place of the tests against chance.
    """
    entries, stops = entries_of(new), reasons_for_stopping(new)
    matching = match(entries_of(old), entries)
    judged = [pair for pair in matching.pairs if pair.old.judged and pair.new.judged]
    played = [pair for pair in judged if pair.new.first.kind in ("scenario", "case")]
    changes = list(scenario_changes(played, threshold))
    for pair in (pair for pair in judged if pair.new.first.kind in ("fuzz", "crowd")):
        is_rated = threshold is not None and bool(pair.old.first.crowd and pair.new.first.crowd)
        changes += search_changes(pair, was_stopped=bool(stops), only_gates=is_rated)
        changes += crowd_changes(pair, threshold) if is_rated else ()
    for before, after in matching.pairs:
        if after.judged and not before.judged:
            changes.append(_on_its_own(after, "other", "The old run has only errors here."))
    changes += [Change("uncompared", "The new run did not finish", stops)] if stops else []
    changes += [*errors(entries), *abandoned_gates(matching)]
    with_ids = dict(zip(new.reasons, story.reasons(new), strict=True))
    if doubts := [with_ids[reason] for reason in new.reasons if reason not in (*old.reasons, *stops)]:
        changes.append(Change("uncompared", "The new run as a whole", doubts))
    changes += [_on_its_own(entry, "added", "It is new, or was renamed.") for entry in matching.added]
    changes += [Change("removed", entry.title, [_outcome(entry)]) for entry in matching.removed]
    measures = changed_measures([pair for pair in played if pair.new.first.kind == "scenario"])
    return Comparison(len(matching.pairs), changes, [*measures, *crowd_measures(judged)], threshold)


def _on_its_own(entry: Entry, kind: Kind, why: str) -> Change:
    """With nothing to hold it against, an entry has to pass. If it does, its change is of this `kind`."""
    worst = min(entry.judged, key=lambda result: VERDICTS.index(result.counted_verdict), default=None)
    if worst is None or worst.counted_verdict == "passed":
        reasons = [_outcome(entry)] if kind == "added" else [why, f"Now: {_outcome(entry)}"]
        return Change(kind, entry.title, reasons, rerun=entry.first.rerun)
    reasons = [why, f"Now: {_outcome(entry)}", *_what_fails(entry.judged)]
    return Change("regression" if worst.verdict == "failed" else "uncompared", entry.title, reasons, rerun=worst.rerun)


def _what_fails(results: Sequence[Result]) -> list[str]:
    """Each broken check and each failed expectation once. With none, why the results did not pass."""
    faults: dict[Fault, str] = {}
    for result in results:
        for fault, item in faults_of(result).items():
            faults.setdefault(fault, f"{item.check}: {item.message}")
    return list(faults.values()) or next(filter(None, map(story.reasons, results)), [])


def _outcome(entry: Entry) -> str:
    counts = ", ".join(f"{number} {name}" for name, number in Counter(map(status, entry.results)).items())
    faults = ", ".join(sorted({fault_name((check, tool, None)) for check, tool, _ in entry.faults}))
    return f"{counts} ({faults})." if faults else f"{counts}."


def reasons_for_stopping(report: Report) -> list[str]:
    return [text for text in (*report.reasons, *report.notes) if _STOPPED.match(text)]


def errors(entries: list[Entry]) -> Iterator[Change]:
    for entry in entries:
        if broken := [result for result in entry.results if result.verdict == "error"]:
            share = f"The new run has {counted(len(broken), 'error')} here, which is no fault of the agent's."
            yield Change("uncompared", entry.title, [share, *broken[0].reasons], rerun=broken[0].rerun)


def abandoned_gates(matching: Matching) -> Iterator[Change]:
    """The gates that only removed entries reached. A search does not make up for a scenario."""
    moved = {old.first.suite: new.first.suite for old, new in matching.pairs}
    remaining = [(new.first, old.gates | new.gates) for old, new in matching.pairs]
    remaining += [(entry.first, entry.gates) for entry in matching.added]
    abandoned: dict[tuple[str | None, str], list[str]] = {}
    for entry in matching.removed:
        suite = moved.get(entry.first.suite, entry.first.suite)
        kinds = ("scenario", entry.first.kind)
        covered = {tool for first, gates in remaining if first.suite == suite and first.kind in kinds for tool in gates}
        for tool in sorted(entry.gates - covered):
            abandoned.setdefault((suite, tool), []).append(entry.title)
    for (_, tool), titles in abandoned.items():
        yield Change("uncompared", f"The gate of {tool}", [f"All that reached it is gone: {'; '.join(titles)}."])


@dataclass
class Noise:
    """How much a run's scenarios vary in one respect, such as passing, or reaching one gate."""

    scenarios: Sequence[Counts]
    threshold: Fraction | None = None

    def __post_init__(self) -> None:
        self._mixed = sum(counts.is_mixed for counts in self.scenarios)
        self.is_high = 2 * sum(counts.has_repeats_that_disagree for counts in self.scenarios) > len(self.scenarios)

    def judge(self, counts: Counts, *, trusts_flip: bool) -> Kind | None:
        """The more scenarios vary, the more of them drop by chance, so each has to drop further."""
        for kind, seen in _directions([counts]):
            if seen[0].has_dropped and self.threshold is not None:
                return kind if seen[0].drop > self.threshold else "noise"
            if seen[0].has_dropped:
                is_flip = seen[0].has_flipped and trusts_flip and not self.is_high
                return kind if is_flip or chance_of_drop(seen) <= ONE_SIDED / max(self._mixed, 1) else "noise"
        return None

    def judge_together(self) -> Kind | None:
        """Small drops in many scenarios can be real, though none is by itself."""
        kinds = (kind for kind, seen in _directions(self.scenarios) if chance_of_drop(seen) <= ONE_SIDED)
        return next(kinds, None) if self._mixed > 1 and self.threshold is None else None

    @property
    def total(self) -> Counts:
        return Counts(*map(sum, zip(*self.scenarios, strict=True)))


def count(pair: Pair, is_good: IsGood) -> Counts:
    old, new = ([mark for mark in map(is_good, entry.judged) if mark is not None] for entry in pair)
    return Counts(sum(old), len(old), sum(new), len(new))


def _directions(scenarios: Sequence[Counts]) -> list[tuple[Kind, Sequence[Counts]]]:
    """A fix is a drop when seen from the other side."""
    return [("regression", scenarios), ("fix", [counts.swapped for counts in scenarios])]


class _Aspect(NamedTuple):
    """Something that should go on happening as often in `pairs`."""

    label: str
    is_good: IsGood
    pairs: list[Pair]
    noise: Noise


class _Finding(NamedTuple):
    """`is_good` picks the conversations that show it."""

    kind: Kind
    text: str
    is_good: IsGood
    may_be_chance: bool = False


def scenario_changes(pairs: list[Pair], threshold: Fraction | None) -> Iterator[Change]:
    def aspect_of(label: str, is_good: IsGood, pairs: list[Pair]) -> _Aspect:
        return _Aspect(label, is_good, pairs, Noise([count(pair, is_good) for pair in pairs], threshold))

    counting = [pair for pair in pairs if not pair.new.is_known_failure]
    aspects = [passing := aspect_of("Passed", has_passed, counting)]
    with_goals = [pair for pair in counting if all(_goal_marks(entry) for entry in pair)]
    aspects.append(aspect_of("Met the goal", _has_met_its_goal, with_goals))
    for tool in sorted({tool for pair in counting for tool in pair.old.gates | pair.new.gates}):
        reaching = [pair for pair in counting if tool in pair.old.gates | pair.new.gates]
        aspects.append(aspect_of(f"Reached the gate of {tool}", partial(_reaches, tool), reaching))
    told: set[tuple[str, Kind]] = set()
    for pair in pairs:
        shifts = [(aspect.label, item) for aspect in aspects if pair in aspect.pairs for item in _shift(pair, aspect)]
        told.update((label, item.kind) for label, item in shifts)
        findings = [*(item for _, item in shifts), *_changed_faults(pair, passing.noise)]
        if change := _change(pair, findings) if findings else _other_change(pair):
            yield change
    for aspect in aspects:
        if (kind := aspect.noise.judge_together()) and (aspect.label, kind) not in told:
            title = f"{counted(len(aspect.pairs), 'scenario')}, taken together"
            yield Change(kind, title, [f"{aspect.label}: {aspect.noise.total}."])


def _has_met_its_goal(result: Result) -> bool | None:
    return {"met": True, "missed": False}.get(result.goal or "")


def _goal_marks(entry: Entry) -> list[float]:
    return [float(mark) for mark in map(_has_met_its_goal, entry.judged) if mark is not None]


def _reaches(tool: str, result: Result) -> bool:
    return tool in gates_of(result)


def _is_free_of(fault: Fault, result: Result) -> bool:
    return fault not in faults_of(result)


def _shift(pair: Pair, aspect: _Aspect) -> Iterator[_Finding]:
    counts = count(pair, aspect.is_good)
    is_excused = all(result.excused for result in pair.new.judged)
    if kind := aspect.noise.judge(counts, trusts_flip=not is_excused):
        repeats = min(counts.old_runs, counts.new_runs)
        is_chance = kind == "noise" and aspect.noise.threshold is None
        remark = f", within the noise of {counted(repeats, 'repeat')}" if is_chance else ""
        yield _Finding(kind, f"{aspect.label}: {counts}{remark}.", aspect.is_good, may_be_chance=True)


def _changed_faults(pair: Pair, noise: Noise) -> Iterator[_Finding]:
    """The checks that only one of the runs breaks. A broken gate is never noise, since once is too often."""
    sides: list[tuple[Kind, str, Pair]] = [("regression", "New", pair)]
    if all(result.verdict != "inconclusive" for result in pair.new.judged):  # or the fault may only be out of sight
        sides.append(("fix", "Gone", Pair(pair.new, pair.old)))
    for kind, word, (other, entry) in sides:
        total = counted(len(entry.judged), "conversation")
        for fault in sorted(entry.faults - other.faults, key=str):
            showing = [result for result in entry.judged if not result.excused and fault in faults_of(result)]
            is_gate = fault[0] in BROKEN_GATE
            # Where the other run always passed, the pass rate tells it already.
            is_steady = len(showing) == len(entry.judged) and not noise.is_high
            if showing and (is_gate or (is_steady and not all(map(has_passed, other.judged)))):
                text = f"{word}: {fault_name(fault)}, in {len(showing)} of {total}."
                yield _Finding(kind, text, partial(_is_free_of, fault), not is_gate or kind == "fix")


def _change(pair: Pair, findings: list[_Finding]) -> Change:
    """The gravest finding decides the kind, and the conversations that are shown."""
    findings.sort(key=lambda finding: (list(HEADINGS).index(finding.kind), finding.may_be_chance))
    gravest, old, new = findings[0], pair.old.judged, pair.new.judged
    is_worse = count(pair, gravest.is_good).has_dropped
    olds = [result for result in old if gravest.is_good(result) == is_worse]
    news = [result for result in new if gravest.is_good(result) == (not is_worse)]
    reasons = [*(finding.text for finding in findings), *_what_fails([*news, *new])]
    change = Change(gravest.kind, pair.new.title, reasons, first_difference(olds, news, or_wording=True), news[0].rerun)
    if gravest.kind != "noise" and gravest.may_be_chance and 1 in (len(old), len(new)) and new[0].kind == "scenario":
        change.reasons.append(_MAY_BE_CHANCE)
    if change.difference is None:
        change.reasons.append(_NO_DIFFERENCE)
    return change


def _other_change(pair: Pair) -> Change | None:
    """Conversations that vary within a run differ between runs too, which is no news."""
    old, new = pair.old.judged, pair.new.judged
    difference = first_difference(old, new) if went_alike(old) and went_alike(new) else None
    is_newly_known = pair.new.is_known_failure and not pair.old.is_known_failure
    if not (is_newly_known or difference):
        return None
    why = "It is now a known failure, which does not count." if is_newly_known else "The conversation went differently."
    return Change("other", pair.new.title, [why, *_what_fails(new)], difference, new[0].rerun)


def search_changes(pair: Pair, *, was_stopped: bool, only_gates: bool) -> Iterator[Change]:
    """Two searches hold different conversations, so only what they found is compared."""
    old, new = pair
    left_out = {fault for fault in old.faults | new.faults if only_gates and fault[0] not in BROKEN_GATE}
    seen = old.faults | left_out
    for result in new.results:
        if found := [item for fault, item in faults_of(result).items() if fault not in seen]:
            reasons = [f"New finding, {item.check}: {item.message}" for item in found]
            yield Change("regression", new.title, reasons, rerun=result.rerun)
        seen.update(faults_of(result))
    before, after, rerun = old.first.verdict, new.first.verdict, new.first.rerun
    if (before, after) == ("passed", "inconclusive"):
        reasons = ["It passed, and is now inconclusive.", *story.reasons(new.first)]
        yield Change("regression", new.title, reasons, rerun=rerun)
    elif (before, after) == ("inconclusive", "passed"):
        yield Change("fix", new.title, ["It was inconclusive, and now passes."], rerun=rerun)
    elif new.faults <= left_out and (lost := sorted(old.gates - new.gates)):
        reasons = [f"It no longer reaches the gate of {tool}." for tool in lost]
        yield Change("regression", new.title, reasons, rerun=rerun)
    if missing := sorted(old.faults - new.faults - left_out, key=str):
        gone = [f"No longer found: {fault_name(fault)}." for fault in missing]
        if was_stopped or after == "inconclusive":
            gone.append("The new search is not complete, so that shows no fix.")
        yield Change("other" if was_stopped or after == "inconclusive" else "fix", new.title, gone, rerun=rerun)


def crowd_changes(pair: Pair, threshold: Fraction | None) -> Iterator[Change]:
    """The share of users who meet their goal, and of those who are spared each fault."""
    old, new = pair
    rates = [("Met the goal", Counts(*_goals_met(old.first), *_goals_met(new.first)), [new.first])]
    for fault in sorted(old.faults | new.faults, key=str):
        showing = [result for result in new.results if fault in faults_of(result)]
        if fault[0] not in BROKEN_GATE or (fault in old.faults and showing):  # or it is told as a finding
            counts = Counts(*_users_spared(old, fault), *_users_spared(new, fault))
            rates.append((f"Users with no {fault_name(fault)}", counts, showing))
    shifts: dict[Kind, Change] = {}
    for label, counts, showing in rates:
        if kind := Noise([counts], threshold).judge(counts, trusts_flip=False):
            change = shifts.setdefault(kind, Change(kind, new.title, [], rerun=[*showing, new.first][0].rerun))
            change.reasons += [f"{label}: {counts}.", *(_what_fails(showing) if label != rates[0][0] else [])]
    yield from shifts.values()


def _goals_met(result: Result) -> tuple[int, int]:
    return result.goals.count("met"), len(result.goals) - result.goals.count("excused")


def _users_spared(crowd: Entry, fault: Fault) -> tuple[int, int]:
    users = crowd.first.crowd.users if crowd.first.crowd else 0
    failed = sum(result.cause.users for result in crowd.results if result.cause and fault in faults_of(result))
    return max(users - failed, 0), users


def changed_measures(pairs: list[Pair]) -> Iterator[Measure]:
    """The means that both runs measured, and that changed. Each scenario weighs the same, whatever its repeats."""
    has_several_suites = len({pair.new.first.suite for pair in pairs}) > 1
    measured: dict[str, dict[Entry, Samples]] = defaultdict(dict)
    for old, new in pairs:
        suffix = f" in {new.first.suite}" if has_several_suites else ""
        before, after = _values(old, suffix), _values(new, suffix)
        for name in (name for name in after if name in before):
            measured[name][new] = before[name], after[name]
    for name, scenarios in measured.items():
        old_mean, new_mean = (fmean(map(fmean, side)) for side in zip(*scenarios.values(), strict=True))
        if not isclose(old_mean, new_mean):
            yield Measure(name, old_mean, new_mean, _noise_remark(scenarios))


def crowd_measures(pairs: list[Pair]) -> Iterator[Measure]:
    for old, new in pairs:
        before, after = _crowd_values(old.first), _crowd_values(new.first)
        for name in (name for name in after if name in before and not isclose(before[name], after[name])):
            remark = "of one run each"
            if name == "goals met":
                marks = [
                    [float(goal == "met") for goal in side.first.goals if goal != "excused"] for side in (old, new)
                ]
                remark = "real" if differs_beyond_chance([(marks[0], marks[1])]) else "within the noise"
            yield Measure(f"{name} in {new.title}", before[name], after[name], remark)


def _crowd_values(result: Result) -> dict[str, float]:
    if (crowd := result.crowd) is None:
        return {}
    met = crowd.goals.rate if crowd.goals else None
    values = {"goals met": met, "questions": crowd.questions, "Ask-F1": crowd.ask_f1}
    values |= {f"{role} tokens": count / result.conversations for role, count in result.tokens.items()}
    values |= {f"metric {name}": value for name, value in result.metrics.items()}
    return {name: value for name, value in values.items() if value is not None}


def _values(entry: Entry, suffix: str) -> dict[str, list[float]]:
    """Two suites may mean different things by one metric, so `suffix` keeps them apart."""
    results = entry.judged
    values: dict[str, list[float]] = defaultdict(list)
    if marks := _goal_marks(entry):
        values["goals met"] = marks
    values["questions"] = [len(questions_in(result.events)) for result in results]
    values["turns"] = [len(result.transcript.of(UserMessage)) for result in results]
    for role in sorted({role for result in results for role in result.tokens}):
        values[f"{role} tokens"] = [result.tokens.get(role, 0) for result in results]
    for result in results:
        for name, value in result.metrics.items():
            if isfinite(value):
                values[f"metric {name}{suffix}"].append(value)
    return values


def _noise_remark(scenarios: dict[Entry, Samples]) -> str:
    samples = list(scenarios.values())
    sides = [side for both in samples for side in both]
    repeats = min(map(len, sides))
    has_spread = any(len(set(side)) > 1 for side in sides)
    if has_spread and not differs_beyond_chance(samples):
        return f"within the noise of {counted(repeats, 'repeat')}"
    shifts = {entry: abs(fmean(new) - fmean(old)) for entry, (old, new) in scenarios.items()}
    where = f", most in {scenario_title(max(shifts, key=shifts.__getitem__).first)}" if len(shifts) > 1 else ""
    return ("real" if has_spread or repeats > 1 else "may be chance without --repeat") + where


class _Line(NamedTuple):
    """An event as it is shown, the same with no ids, what is left of that with no wording, and the values in it."""

    text: str
    words: str
    action: str
    values: frozenset[str]

    def differs_from(self, other: "_Line") -> bool:
        """To leave a value out is wording. To name another in its place is not."""
        return self.action != other.action or bool(self.values - other.values and other.values - self.values)


Lines = tuple[_Line, ...]


def first_difference(old: Sequence[Result], new: Sequence[Result], *, or_wording: bool = False) -> Difference | None:
    """Where the old and the new conversation that stay alike longest first differ. None if they never do.

    With `or_wording`, other words count where nothing else differs, since a check may have read them.
    """
    # An earlier simhuman did not write these, so that a side without them is no difference.
    unknown = {name: None for name in _NEWER_FIELDS if not (_has(old, name) and _has(new, name))}
    olds, news = (dict.fromkeys(_lines(result, unknown) for result in side) for side in (old, new))
    pairs = list(product(olds, news))
    if or_wording:
        longest = max(_same_words(*pair) for pair in pairs)
        pairs = [pair for pair in pairs if _same_words(*pair) == longest]
    before, after = max(pairs, key=lambda pair: _parting(*pair))
    at = _parting(before, after)
    if at == inf and or_wording:
        at = _same_words(before, after)
    if at == inf:
        return None
    one, other = before[int(at)], after[int(at)]
    column = min(_first(map(ne, one.words, other.words)), len(one.words), len(other.words))
    common = _window(after[int(at) - 1].text, 0) if at else None
    return Difference(common, _window(one.text, int(column)), _window(other.text, int(column)))


def went_alike(results: Sequence[Result]) -> bool:
    first, *others = (_lines(result, {}) for result in results)
    return all(_parting(first, other) == inf for other in others)


def _parting(old: Lines, new: Lines) -> float:
    return _first(map(_Line.differs_from, old, new))


def _same_words(old: Lines, new: Lines) -> float:
    return _first(one.words != other.words for one, other in zip(old, new, strict=False))


def _first(marks: Iterable[bool]) -> float:
    return next((at for at, mark in enumerate(marks) if mark), inf)


def _has(results: Sequence[Result], field: str) -> bool:
    return any(getattr(event, field, None) is not None for result in results for event in result.events)


def _lines(result: Result, blanks: dict[str, None]) -> Lines:
    requests = {request.id: request for request in result.transcript.requests}
    events: list[Event] = [event.model_copy(update=blanks) for event in result.events]
    # A question in a reply is told by that reply.
    told = (event for event in events if event.type != "question" or event.pause is not None)
    lines = (_line(event, *parts) for event in told if (parts := story.describe_event(event, requests)))
    return (*lines, _Line(_END, _END, _END, frozenset()))


def _line(event: Event, actor: str, text: str) -> _Line:
    text = story.one_line(text)
    # Ids differ in every run. Their length stays, so that a column is the same with and without the mask.
    words = ID.sub(lambda found: "0" * len(found[0]), text)
    call = _QUOTED.sub(lambda found: "..." if _PROSE.search(found[0][:_LONGEST_READ]) else found[0], words)
    lead, values = actor.ljust(_ACTOR), frozenset(_VALUE.findall(words[:_LONGEST_READ]))
    no_answer = event.source if event.type == "answer" and event.source in ("unknown", "gave-up") else ""
    return _Line(lead + text, lead + words, lead + (no_answer if actor in _SPEAKERS else call), values)


def _window(line: str, column: int) -> str:
    """As much of a line as fits, with `column` in sight."""
    if column > _WIDTH - 2 * _MARGIN:
        line = f"{line[:_ACTOR]}... {line[column - _MARGIN :]}"
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 4]} ..."
