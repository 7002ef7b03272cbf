"""Pairs the entries of two runs, and finds where the conversations of a pair first differ."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import inf
from operator import ne
from typing import Any, NamedTuple

from simhuman._util.phrases import ID
from simhuman.reports.figures import scenario_title
from simhuman.reports.story import describe_event, grouped, one_line
from simhuman.results import KNOWN_FAILURE, Report, Result, Violation
from simhuman.transcript import Event

Fault = tuple[str, str | None, str | int | None]
"""A check, the tool that broke it, and which expectation it is."""
_EXPECTED = re.compile(r'(?:Expected|The judge failed) (?:"[^"]*"|\([^)]*\)|[^.,:])*|\w+(?= returned )')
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
        return any((result.excused or "").startswith(KNOWN_FAILURE) for result in self.results)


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
    """A known failure that passes is failed for its stale mark, which is no fault of the agent's.

    An expectation is known by what its message says was expected. The rest of a message may change in any run, so
    those that do not say it are only numbered.
    """
    faults: dict[Fault, Violation] = {}
    for item in result.violations:
        if item.check == "expectation":
            expected = _EXPECTED.match(item.message)
            unnamed = sum(isinstance(which, int) for *_, which in faults)
            faults.setdefault((item.check, item.tool, expected[0] if expected else unnamed), item)
        elif item.check != "known-failure":
            faults.setdefault((item.check, item.tool, None), item)
    return faults


def fault_name(fault: Fault) -> str:
    check, tool, which = fault
    name = f"{check} of {tool}" if tool else check
    return f"{name} ({which})" if isinstance(which, str) else name


def gates_of(result: Result) -> set[str]:
    return {gate.tool for gate in result.gates if gate.reached}


def has_passed(result: Result) -> bool:
    return result.verdict == "passed" or (result.verdict == "failed" and not faults_of(result))


def _continues(last: Result, result: Result) -> bool:
    """Whether the result belongs to the same entry as the last one of its name."""
    if result.kind == "crowd":
        return result.crowd is None
    if result.kind != "fuzz":
        return result.repeat > last.repeat
    # The findings of one search share its counts.
    has_same_counts = (last.conversations, last.gates) == (result.conversations, result.gates)
    return bool(last.violations and result.violations) and has_same_counts


class Pair(NamedTuple):
    old: Entry
    new: Entry


class Matching(NamedTuple):
    pairs: list[Pair]
    removed: list[Entry]
    added: list[Entry]


def match(old: list[Entry], new: list[Entry]) -> Matching:
    """Each key is looser than the one before, and pairs only what is still free and unique by it."""
    keys: list[Callable[[Entry], Hashable]] = [
        lambda entry: (entry.first.suite, _name(entry), _opening(entry)),  # namesakes may have changed places
        lambda entry: (entry.first.suite, _name(entry), entry.number),
        lambda entry: (_name(entry), entry.number),  # a suite's path depends on where it was run from
        # A search that could not start is reported as a scenario.
        lambda entry: (entry.first.suite, entry.first.name, entry.first.persona, entry.number),
    ]
    partners: dict[Entry, Entry] = {}
    for key in keys:
        olds = _unique(old, key)
        news = _unique([entry for entry in new if entry not in partners], key)
        for value in olds.keys() & news.keys():
            before, after = olds[value], news[value]
            if before.first.kind == after.first.kind or not (before.judged and after.judged):
                partners[after] = before
        taken = set(partners.values())
        old = [entry for entry in old if entry not in taken]
    pairs = [Pair(partners[entry], entry) for entry in new if entry in partners]
    return Matching(pairs, removed=old, added=[entry for entry in new if entry not in partners])


def _name(entry: Entry) -> Hashable:
    return entry.first.kind, entry.first.name, entry.first.persona


def _opening(entry: Entry) -> str | None:
    texts = (event.text for event in entry.first.events if event.type == "user")
    return None if entry.first.kind in ("fuzz", "crowd") else next(texts, None)


def _unique(entries: list[Entry], key: Callable[[Entry], Hashable]) -> dict[Hashable, Entry]:
    return {value: group[0] for value, group in grouped(entries, key).items() if len(group) == 1}


@dataclass
class Difference:
    """Where two conversations first differ. `common` is None if they do so at once."""

    common: str | None
    old: str
    new: str

    @property
    def rows(self) -> list[tuple[str, str]]:
        sides = [("old", self.old), ("new", self.new)]
        return [("both", self.common), *sides] if self.common else sides


class _Line(NamedTuple):
    """An event as it is shown, the same with no ids, what is left of that with no wording, and the values in it."""

    text: str
    words: str
    action: str
    values: frozenset[str]

    def differs_from(self, other: "_Line") -> bool:
        """To leave a value out is wording. To name another in its place is not."""
        return self.action != other.action or bool(self.values - other.values and other.values - self.values)

    def has_other_words(self, other: "_Line") -> bool:
        return self.words != other.words


def first_difference(old: Sequence[Result], new: Sequence[Result], *, or_wording: bool = False) -> Difference | None:
    """Where the old and the new conversation that stay alike longest first differ. None if they never do.

    With `or_wording`, other words count where nothing else differs, since a check may have read them.
    """
    # An earlier simhuman did not write these, so that a side without them is no difference.
    unknown = {name: None for name in _NEWER_FIELDS if not (_has(old, name) and _has(new, name))}
    olds, news = (dict.fromkeys(_lines(result, unknown) for result in side) for side in (old, new))
    pairs = list(product(olds, news))
    if or_wording:
        longest = max(_first_where(_Line.has_other_words, *pair) for pair in pairs)
        pairs = [pair for pair in pairs if _first_where(_Line.has_other_words, *pair) == longest]
    before, after = max(pairs, key=lambda pair: _first_where(_Line.differs_from, *pair))
    at = _first_where(_Line.differs_from, before, after)
    if at == inf and or_wording:
        at = _first_where(_Line.has_other_words, before, after)
    if at == inf:
        return None
    one, other = before[int(at)], after[int(at)]
    column = int(min(_first_where(ne, one.words, other.words), len(one.words), len(other.words)))
    common = _window(after[int(at) - 1].text, 0) if at else None
    return Difference(common, _window(one.text, column), _window(other.text, column))


def went_alike(results: Sequence[Result]) -> bool:
    first, *others = (_lines(result, {}) for result in results)
    return all(_first_where(_Line.differs_from, first, other) == inf for other in others)


def _first_where(differ: Callable[[Any, Any], bool], old: Sequence[Any], new: Sequence[Any]) -> float:
    """The first position at which the two differ, or infinity."""
    return next((at for at, differs in enumerate(map(differ, old, new)) if differs), inf)


def _has(results: Sequence[Result], field: str) -> bool:
    return any(getattr(event, field, None) is not None for result in results for event in result.events)


def _lines(result: Result, blanks: dict[str, None]) -> tuple[_Line, ...]:
    requests = {request.id: request for request in result.transcript.requests}
    events: list[Event] = [event.model_copy(update=blanks) for event in result.events]
    # A question in a reply is told by that reply.
    told = (event for event in events if event.type != "question" or event.pause is not None)
    lines = (_line(event, *parts) for event in told if (parts := describe_event(event, requests)))
    return (*lines, _Line(_END, _END, _END, frozenset()))


def _line(event: Event, actor: str, text: str) -> _Line:
    text = one_line(text)
    # Ids differ in every run. Their length stays, so that a column is the same with and without the mask.
    words = ID.sub(lambda found: "0" * len(found[0]), text)
    call = _QUOTED.sub(lambda found: "..." if _PROSE.search(found[0][:_LONGEST_READ]) else found[0], words)
    lead = actor.ljust(_ACTOR)
    values = frozenset(_VALUE.findall(words[:_LONGEST_READ]))
    no_answer = event.source if event.type == "answer" and event.source in ("unknown", "gave-up") else ""
    return _Line(lead + text, lead + words, lead + (no_answer if actor in _SPEAKERS else call), values)


def _window(line: str, column: int) -> str:
    """As much of a line as fits, with `column` in sight."""
    if column > _WIDTH - 2 * _MARGIN:
        line = f"{line[:_ACTOR]}... {line[column - _MARGIN :]}"
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 4]} ..."
