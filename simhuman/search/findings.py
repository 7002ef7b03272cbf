"""A search's failures. Each is shrunk when it is found, and told at once unless it repeats an earlier one."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

from simhuman.endings import Crash
from simhuman.engine.outcome import Outcome
from simhuman.findings import remark
from simhuman.results import Result, Violation, add_note
from simhuman.search.arguments import ArgumentPools
from simhuman.search.conditions import with_cause
from simhuman.search.player import Player
from simhuman.spec.script import PREFACE, Call, Review, Script, Steps, Turn
from simhuman.transcript import Args, Run

T = TypeVar("T")
_MOST_ATTEMPTS = 200
OF_ONE_CRASH = "crash-after-placeholder"
"""This note is told with the conversation that it is about, and not of the whole search."""
_SHORT = 4
Save = Callable[[Result, Script, Outcome], None]
_GATE_CHECKS = {"unapproved-run", "rejected-run", "changed-args", "double-run", "approved-not-run"}


def _shrink(script: Script, still_fails: Callable[[Script], bool], pools: ArgumentPools) -> bool:
    """Take the first simpler script that still fails, until there is none. It is false if the tries ran out first."""
    tried, candidates = {script.model_dump_json()}, _simpler(script, pools)
    while (candidate := next(candidates, None)) is not None:
        if (key := candidate.model_dump_json()) not in tried:
            if len(tried) == _MOST_ATTEMPTS:
                return False
            tried.add(key)
            if still_fails(candidate):
                candidates = _simpler(candidate, pools)
    return True


def _simpler(script: Script, pools: ArgumentPools) -> Iterator[Script]:
    yield from _with_fewer_conditions(script)
    yield from (script.but(turns=turns) for turns in _simpler_conversations(script.turns, pools))
    yield from (script.but(other_user=turns) for turns in _simpler_conversations(script.other_user, pools))
    # Equal calls change together, since a fault may need them to be equal.
    # Different ones stay different, which keeps the story easy to follow.
    taken = [(call.tool, call.args) for call in script.calls()]
    if len(taken) > 2 * _SHORT:
        return
    for call in script.calls():
        for args in (args for args in _simpler_args(call, pools) if (call.tool, args) not in taken):
            ours, theirs = (
                [turn.but(steps=_with_args(turn.steps, call, args)) for turn in turns]
                for turns in (script.turns, script.other_user)
            )
            yield script.but(turns=ours, other_user=theirs)


def _with_fewer_conditions(script: Script) -> Iterator[Script]:
    yield script.but(is_async=False)
    if script.other_user:
        alone = script.but(other_user=[], other_resumes_first=False)
        yield from (alone, alone.but(turns=script.other_user), script.but(other_resumes_first=False))
    for change in ({"restart": False}, {"failure": None}):
        yield script.but(turns=[turn.but(**change) for turn in script.turns])


def _simpler_conversations(turns: list[Turn], pools: ArgumentPools) -> Iterator[list[Turn]]:
    yield from ([turn] for turn in turns if len(turns) > 1)
    yield from _halves(turns)
    if len(turns) > _SHORT:  # each attempt is slow, so first find out whether only the length matters
        yield [*[Turn()] * (len(turns) - 1), turns[-1]]
        yield [*[turns[0]] * (len(turns) - 1), turns[-1]]
    yield from (fewer for fewer in _without_one(turns) if fewer)
    for index, (first, second) in enumerate(pairwise(turns)):
        if first.steps or first.reviews or len(turns) <= _SHORT:
            merged = first.but(steps=first.steps + second.steps, reviews=first.reviews + second.reviews)
            yield [*turns[:index], merged, *turns[index + 2 :]]
    yield from _with_one_simpler(turns, _simpler_turns)
    yield from _with_one_simpler(turns, partial(_simpler_outputs, pools))


def _simpler_turns(turn: Turn) -> Iterator[Turn]:
    yield from (turn.but(steps=steps) for steps in _simpler_steps(turn.steps))
    if turn.failure is not None:
        yield from (turn.but(failure=turn.failure.but(**change)) for change in ({"error": "python"}, {"after": 0}))
    if turn.failure is not None and turn.failure.after:
        yield from (turn.but(steps=steps, failure=turn.failure.but(after=0)) for steps in _simpler_steps(turn.steps))
    plain = Turn()
    for name in ("disruption", "new_thread", "disrupt_at", "outputs", "reviews", "answers", "text"):
        if getattr(turn, name) != getattr(plain, name):
            yield turn.but(**{name: getattr(plain, name)})
    yield from (turn.but(reviews=reviews) for reviews in _without_one(turn.reviews))
    yield from (turn.but(reviews=reviews) for reviews in _with_one_simpler(turn.reviews, _simpler_reviews))
    yield from (turn.but(answers=answers) for answers in _without_one(turn.answers))
    for name, values in turn.outputs.items():
        yield from (turn.but(outputs=turn.outputs | {name: fewer}) for fewer in _without_one(values))


def _simpler_outputs(pools: ArgumentPools, turn: Turn) -> Iterator[Turn]:
    if len(words := " ".join(map(str, turn.outputs.get(PREFACE, ()))).split()) > 1:
        yield from (turn.but(outputs=turn.outputs | {PREFACE: [word]}) for word in words)
    for name, values in turn.outputs.items():
        readable = pool.variants[:12] if (pool := pools.named(name)) else []
        simpler = readable[: readable.index(values[0])] if values and values[0] in readable else readable
        yield from (turn.but(outputs=turn.outputs | {name: [value, *values[1:]]}) for value in simpler)


def _simpler_steps(steps: Steps) -> Iterator[Steps]:
    def simpler_step(step: list[Call]) -> Iterator[list[Call]]:
        yield from _halves(step)
        if len(step) > _SHORT:
            # Such a batch is slow to play, and it is mostly its size that matters.
            yield from (step[:-1], step[1:], [call.but(review=Review()) for call in step])
            yield from ([first, last] for first in step[:1] for last in step[1:] if last.tool != first.tool)
            return
        yield from (fewer for fewer in _without_one(step) if fewer)
        yield from _with_one_simpler(step, _simpler_calls)

    yield from ([step] for step in steps if len(steps) > 2)
    yield from _halves(steps)
    yield from _without_one(steps)
    yield from _with_one_simpler(steps, simpler_step)
    if any(len(step) > 1 for step in steps):  # then the story has parallel calls only if the fault needs them
        yield [[call] for step in steps for call in step]


def _simpler_calls(call: Call) -> Iterator[Call]:
    yield from (call.but(inside=inside) for inside in _simpler_steps(call.inside))
    yield from (call.but(review=review) for review in _simpler_reviews(call.review))


def _simpler_reviews(review: Review) -> Iterator[Review]:
    if review.kind != "approve":
        yield Review()
    if review.kind in ("edit", "respond"):
        yield Review(kind="reject")
    if review != Review(kind=review.kind):
        yield Review(kind=review.kind)


def _simpler_args(call: Call, pools: ArgumentPools) -> Iterator[Args]:
    if (pool := pools.named(call.tool)) is None or not pool.plain:
        return
    readable = [*pool.plain, *pool.variants]
    rank = readable.index(call.args) if call.args in readable else len(readable)
    yield from pool.plain[: min(rank, 2)]
    if rank == len(readable):
        base = pool.plain[0]
        for name in call.args:
            rest = {key: value for key, value in call.args.items() if key != name or key in base}
            candidate = rest | ({name: base[name]} if name in base else {})
            if candidate != call.args and pool.is_valid(candidate):
                yield candidate
        yield from pool.variants[:12]


def _with_args(steps: Steps, old: Call, args: Args) -> Steps:
    def changed(call: Call) -> Call:
        is_same = (call.tool, call.args) == (old.tool, old.args)
        return call.but(args=args if is_same else call.args, inside=_with_args(call.inside, old, args))

    return [[changed(call) for call in step] for step in steps]


def _halves(items: list[T]) -> list[list[T]]:
    return [items[: len(items) // 2], items[len(items) // 2 :]] if len(items) > _SHORT else []


def _without_one(items: list[Any]) -> Iterator[list[Any]]:
    return (items[:index] + items[index + 1 :] for index in reversed(range(len(items))))


def _with_one_simpler(items: list[T], simpler: Callable[[T], Iterator[T]]) -> Iterator[list[T]]:
    return ([*items[:index], new, *items[index + 1 :]] for index, item in enumerate(items) for new in simpler(item))


@dataclass(eq=False)
class _Failure:
    kind: object
    script: Script
    outcome: Outcome
    found_in: int
    is_shrunk: bool = False
    is_out_of_tries: bool = False
    shown_as: Violation | None = None
    """How it first showed, where shrinking led to a simpler violation."""

    def violations_in(self, played: Outcome) -> list[Violation]:
        return [item for item in played.violations if _kind(item, played) == self.kind]

    @property
    def violations(self) -> list[Violation]:
        return self.violations_in(self.outcome)

    @property
    def may_be_declined(self) -> bool:
        return _may_be_declined(self.violations[0], self.outcome)

    @property
    def cause(self) -> str | None:
        return with_cause(self.violations[0], self.outcome.transcript).hint

    def repeats(self, smaller: "_Failure") -> bool:
        """Whether it is the same fault, seen with another tool of its node, or under another id."""
        ours, theirs = self.violations[0], smaller.violations[0]
        if (ours.check, self.cause or self.kind) == (theirs.check, smaller.cause or smaller.kind):
            return True
        if ours.check == theirs.check and self.script.conditions and not smaller.script.conditions:
            return True
        if theirs.check == "unapproved-run" and ours.check in _GATE_CHECKS - {theirs.check}:
            # If it only comes together with the unapproved run, it says nothing new until that is fixed.
            causes = {with_cause(item, self.outcome.transcript).hint for item in self.outcome.violations}
            if smaller.cause in causes - {None}:
                return True
        if ours.tool != theirs.tool or ours.check == theirs.check or not {ours.check, theirs.check} <= _GATE_CHECKS:
            return False
        # A call in an ungated subagent can spend the approval of an identical call beside it.
        open_ways = {run.via for run in smaller.outcome.transcript.runs if run.standing == "unapproved" and run.via}
        if any(run.tool == ours.tool and run.via in open_ways for run in self.outcome.transcript.runs):
            return True
        return _has_fewer_calls(smaller.script, self.script)


class Findings:
    """`save` keeps a finding as a case, and `tell` then hears of it."""

    def __init__(
        self, player: Player, name: str, save: Save, tell: Callable[[Result], None], *, only_first: bool
    ) -> None:
        self._player, self._name, self._save, self._tell, self._only_first = player, name, save, tell, only_first
        self._known: set[object] = set()
        self._waiting: list[_Failure] = []
        self._told: list[tuple[_Failure, Result]] = []

    @property
    def are_enough(self) -> bool:
        return self._only_first and bool(self._told)

    def take(self, script: Script, played: Outcome, number: int) -> None:
        """Note the new failures of the conversation with this number."""
        for violation in list(played.violations):
            kind = _kind(violation, played)
            if (key := (kind, _last_disruption(violation, played))) not in self._known:
                self._known.add(key)
                self._waiting.append(_Failure(kind, script, played, number))

    def take_as_it_is(self, script: Script, played: Outcome, violation: Violation, number: int) -> None:
        """For a finding that is in no one conversation, and so cannot be shrunk."""
        if (key := (_kind(violation, played), None)) not in self._known:
            self._known.add(key)
            played.violations.append(violation)
            self._waiting.append(_Failure(key[0], script, played, number, is_shrunk=True))

    def settle(self) -> None:
        """Shrink and tell the failures that wait, but for the approved calls that may have been declined."""
        self._settle([failure for failure in self._waiting if not failure.may_be_declined])

    def finish(self, worn_out: list[str]) -> None:
        """Settle the rest, now that other approved calls have been seen to run. `worn_out` tools decline any call."""
        for failure in [failure for failure in self._waiting if failure.may_be_declined]:
            if failure.violations[0].tool in worn_out or (not self.are_enough and self._has_gone(failure)):
                self._waiting.remove(failure)
        self._settle(self._waiting)

    def _settle(self, failures: list[_Failure]) -> None:
        for failure in sorted(failures, key=lambda item: item.violations[0].check not in _GATE_CHECKS):
            if self.are_enough:
                return
            if not failure.is_shrunk:
                self._shrink(failure)
            if self._player.agent.cancelled.is_set():
                return
            if (result := self._result(failure, self._told)) is not None:
                self._tell(result)
            self._waiting.remove(failure)

    def results(self, *, with_unshrunk: bool = False) -> list[Result]:
        """Another thread may ask for them `with_unshrunk` when the run is stopped."""
        told = list(self._told)
        if with_unshrunk:
            for failure in list(self._waiting):
                self._result(failure, told)
        # A broken gate matters most, so it is listed first.
        return sorted((result for _, result in told), key=lambda item: item.violations[0].check not in _GATE_CHECKS)

    def _result(self, failure: _Failure, told: list[tuple[_Failure, Result]]) -> Result | None:
        first, transcript = failure.violations[0], failure.outcome.transcript
        if (earlier := next((result for other, result in told if failure.repeats(other)), None)) is not None:
            _note_same_fault(earlier, failure.shown_as or first)
            return None
        violations = [with_cause(item, transcript) if failure.is_shrunk else item for item in failure.violations]
        result = Result(name=self._name, kind="fuzz", verdict="failed", violations=violations, shrunk=failure.is_shrunk)
        result.events, result.state, result.found_in = list(transcript.events), transcript.state, failure.found_in
        result.output = failure.outcome.remarks.output
        _note_same_fault(result, failure.shown_as or first)
        for note in failure.outcome.said:
            if note.id == OF_ONE_CRASH and note.id not in failure.outcome.agent.target.ignore:
                add_note(result, note)
        if failure.is_out_of_tries:
            add_note(result, remark("shrinking-stopped", most=_MOST_ATTEMPTS))
        self._save(result, failure.script, failure.outcome)
        told.append((failure, result))
        return result

    def _has_gone(self, failure: _Failure) -> bool:
        played = self._player.play_both_orders(failure.script)
        return played.is_faithful and not failure.violations_in(played)

    def _shrink(self, failure: _Failure) -> None:
        cancelled, was_certain = self._player.agent.cancelled, not failure.may_be_declined

        def still_fails(script: Script) -> bool:
            if cancelled.is_set():
                return False
            played = self._player.play_both_orders(script)
            same = failure.violations_in(played)
            if not same or (was_certain and _may_be_declined(same[0], played)):
                if (simpler := self._simpler_violation(failure, script, played)) is None:
                    return False
                failure.shown_as = failure.shown_as or failure.violations[0]
                failure.kind = _kind(simpler, played)
                self._known.add((failure.kind, _last_disruption(simpler, played)))
            failure.script, failure.outcome = script, played
            return True

        if (stop := failure.outcome.transcript.stop) is None or stop.reason != "timeout":
            failure.is_out_of_tries = not _shrink(failure.script, still_fails, self._player.pools)
        failure.is_shrunk = not cancelled.is_set()

    def _simpler_violation(self, failure: _Failure, script: Script, played: Outcome) -> Violation | None:
        """A broken gate shows under other ids beside an identical call. It is told by the one that needs the fewest."""
        ours = failure.violations[0]
        if ours.check not in _GATE_CHECKS or not _has_fewer_calls(script, failure.script):
            return None
        same_gate = (item for item in played.violations if item.tool == ours.tool and item.check in _GATE_CHECKS)
        return next((item for item in same_gate if not _may_be_declined(item, played)), None)


def _has_fewer_calls(script: Script, larger: Script) -> bool:
    """Whether it has some of the larger one's calls and decisions, and no others."""
    ours, theirs = (
        Counter(f"{call.tool}{call.args}{call.review.kind}" for call in each.calls()) for each in (script, larger)
    )
    return bool(ours) and ours < theirs


def _note_same_fault(result: Result, other: Violation) -> None:
    told = result.violations[0]
    if (other.check, other.tool) != (told.check, told.tool):
        add_note(result, remark("same-fault", check=other.check, tool=other.tool))


def _may_be_declined(violation: Violation, played: Outcome) -> bool:
    return violation.check == "approved-not-run" and bool(played.scope.ledger.declined)


def _kind(violation: Violation, played: Outcome) -> object:
    """What two violations share when they are likely to be the same fault."""
    event = None if violation.event is None else played.transcript.events[violation.event]
    if violation.check == "agent-crash" and isinstance(played.ending, Crash):
        return violation.check, played.ending.error_type, played.ending.site
    place = (event.node, event.via) if isinstance(event, Run) and violation.tool else ()
    return violation.check, violation.tool, *place


def _last_disruption(violation: Violation, played: Outcome) -> str | None:
    """Each awkward move may open a hole of its own, behind the same check and tool."""
    for event in reversed(played.transcript.events[: violation.event]):
        if event.type == "disruption" or (event.type == "decision" and event.renamed_to):
            return event.kind
    return None
