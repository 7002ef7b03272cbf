"""What changed in the scenarios and the saved cases that both runs have."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from simhuman._util.phrases import counted
from simhuman.compare.changes import HEADINGS, Change, Kind
from simhuman.compare.entries import BROKEN_GATE, Fault, fault_name, faults_of, gates_of, has_passed
from simhuman.compare.matching import Pair
from simhuman.compare.parting import find_parting, went_alike
from simhuman.compare.shifts import IsGood, Noise, count
from simhuman.results import Result

_MAY_BE_CHANCE = "One conversation may be chance. Run both with --repeat 5 to tell."
_NO_PARTING = "The same conversation has both outcomes, so look at the checks, the judge and the tools' results."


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


def scenario_changes(pairs: list[Pair]) -> Iterator[Change]:
    counting = [pair for pair in pairs if not pair.new.is_known_failure]
    aspects = [passing := _aspect("Passed", has_passed, counting)]
    for tool in sorted({tool for pair in counting for tool in pair.old.gates | pair.new.gates}):
        reaching = [pair for pair in counting if tool in pair.old.gates | pair.new.gates]
        aspects.append(_aspect(f"Reached the gate of {tool}", partial(_reaches, tool), reaching))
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


def _aspect(label: str, is_good: IsGood, pairs: list[Pair]) -> _Aspect:
    return _Aspect(label, is_good, pairs, Noise([count(pair, is_good) for pair in pairs]))


def _reaches(tool: str, result: Result) -> bool:
    return tool in gates_of(result)


def _is_free_of(fault: Fault, result: Result) -> bool:
    return fault not in faults_of(result)


def _shift(pair: Pair, aspect: _Aspect) -> Iterator[_Finding]:
    counts = count(pair, aspect.is_good)
    is_excused = all(result.excused for result in pair.new.judged)
    if kind := aspect.noise.judge(counts, trusts_flip=not is_excused):
        repeats = min(counts.old_runs, counts.new_runs)
        remark = f", within the noise of {counted(repeats, 'repeat')}" if kind == "noise" else ""
        yield _Finding(kind, f"{aspect.label}: {counts}{remark}.", aspect.is_good, may_be_chance=True)


def _changed_faults(pair: Pair, noise: Noise) -> Iterator[_Finding]:
    """The checks that only one of the runs breaks. A broken gate is never noise, since once is too often."""
    sides: list[tuple[Kind, str, Pair]] = [("regression", "New", pair)]
    if all(result.verdict != "inconclusive" for result in pair.new.judged):  # or the fault may only be out of sight
        sides.append(("fix", "Gone", Pair(pair.new, pair.old)))
    for kind, word, (other, entry) in sides:
        for fault in sorted(entry.faults - other.faults, key=str):
            showing = [result for result in entry.judged if not result.excused and fault in faults_of(result)]
            is_gate = fault[0] in BROKEN_GATE
            # Where the other run always passed, the pass rate tells it already.
            is_steady = len(showing) == len(entry.judged) and not noise.is_high
            if showing and (is_gate or (is_steady and not all(map(has_passed, other.judged)))):
                text = (
                    f"{word}: {fault_name(fault)}, in {len(showing)} of {counted(len(entry.judged), 'conversation')}."
                )
                yield _Finding(kind, text, partial(_is_free_of, fault), not is_gate or kind == "fix")


def _change(pair: Pair, findings: list[_Finding]) -> Change:
    """The gravest finding decides the kind, and the conversations that are shown."""
    findings.sort(key=lambda finding: (list(HEADINGS).index(finding.kind), finding.may_be_chance))
    lead, old, new = findings[0], pair.old.judged, pair.new.judged
    is_worse = count(pair, lead.is_good).has_dropped
    olds = [result for result in old if lead.is_good(result) == is_worse]
    news = [result for result in new if lead.is_good(result) != is_worse]
    change = Change(lead.kind, pair.new.title, [finding.text for finding in findings], find_parting(olds, news))
    if lead.kind == "regression":
        faults = faults_of(news[0]).values()
        change.reasons += [f"{item.check}: {item.message}" for item in faults] or news[0].reasons
        change.rerun = news[0].rerun
    if lead.kind != "noise" and lead.may_be_chance and 1 in (len(old), len(new)) and new[0].kind == "scenario":
        change.reasons.append(_MAY_BE_CHANCE)
    if change.parting is None:
        change.reasons.append(_NO_PARTING)
    return change


def _other_change(pair: Pair) -> Change | None:
    """Conversations that vary within a run differ between runs too, which is no news."""
    old, new = pair.old.judged, pair.new.judged
    parting = find_parting(old, new) if went_alike(old) and went_alike(new) else None
    if pair.new.is_known_failure and not pair.old.is_known_failure:
        return Change("other", pair.new.title, ["It is now a known failure, which does not count."], parting)
    return Change("other", pair.new.title, ["The conversation went differently."], parting) if parting else None
