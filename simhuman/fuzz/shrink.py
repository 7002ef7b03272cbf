"""Shrinks a failing script. It works on the plain data, so that a find of the sweep shrinks like a generated one."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

from simhuman.fuzz.arguments.pool import ArgumentPools
from simhuman.spec.script import PREFACE, Call, Review, Script, Steps, Turn
from simhuman.transcript import Args

T = TypeVar("T")
_MOST_ATTEMPTS = 200
_SHORT = 4


def shrink(script: Script, still_fails: Callable[[Script], bool], pools: ArgumentPools) -> None:
    """Take the first simpler script that still fails, until there is none. `still_fails` keeps the last one."""
    tried = {script.model_dump_json()}
    while len(tried) < _MOST_ATTEMPTS:
        for candidate in _simpler(script, pools):
            if (key := candidate.model_dump_json()) not in tried and len(tried) < _MOST_ATTEMPTS:
                tried.add(key)
                if still_fails(candidate):
                    script = candidate
                    break
        else:
            return


def _simpler(script: Script, pools: ArgumentPools) -> Iterator[Script]:
    yield from _with_fewer_conditions(script)
    yield from (script.but(turns=turns) for turns in _simpler_conversations(script.turns, pools))
    yield from (script.but(other_user=turns) for turns in _simpler_conversations(script.other_user, pools))
    # Equal calls change together, since a fault may need them to be equal.
    # Different ones stay different, which keeps the story easy to follow.
    taken = [(call.tool, call.args) for call in script.calls()]
    for call in script.calls() if len(taken) <= 2 * _SHORT else ():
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
