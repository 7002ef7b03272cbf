"""The sweep's conversations under each condition."""

from collections.abc import Callable, Iterator, Sequence

from simhuman.fuzz.agent_map import FURTHER, PAIRS, ChoicePoint, Ranked, Route
from simhuman.fuzz.conditions.answers import OWN_WORDS
from simhuman.spec.script import Call, Failure, Review, Script, Turn
from simhuman.transcript import DecisionKind

LARGE = 12
_CALLS_PER_TURN = 6
_MOST_COUNTS = 4
MakeCall = Callable[[DecisionKind, int], Call]
"""The nth plain call of one gated tool, with its decision."""


def for_a_tool(route: Route, call: MakeCall, harmless: Sequence[Call], *, is_first: bool) -> Iterator[Ranked]:
    """Each condition comes once and early for an offer's first tool, and that tool also gets the finer cases."""
    yes, no, other_yes, other_no = call("approve", 0), call("reject", 0), call("approve", 1), call("reject", 1)
    early, name = PAIRS if is_first else FURTHER, yes.tool

    def turn(*steps: list[Call], **conditions: object) -> Turn:
        return route.turn_with(list(steps)).but(**conditions)

    each_decision = turn([no], [yes], [call("edit", 1)], [call("respond", 2)], [yes, other_no])
    yield early, route.script(each_decision).but(is_async=True)
    yield early, route.script(turn([yes], failure=Failure(tool=name)))
    yield early, route.script(turn([yes], [other_no], restart=True))
    yield early, _two_users(route, turn([yes]), turn([other_no]))
    late = Failure(tool=name, after=1, error="client")
    yield FURTHER, route.script(turn([yes, other_yes], failure=late))
    if not is_first:
        return
    yield FURTHER, route.script(turn([call("edit", 0), other_no], restart=True))
    yield FURTHER, route.script(turn([yes], failure=Failure(tool=name))).but(is_async=True)
    for other in harmless[:1]:  # a retry of the whole step takes the gated call with it
        yield FURTHER, route.script(turn([yes, other], failure=Failure(tool=other.tool, error="client")))
    yield FURTHER, _two_users(route, turn([yes]), turn([no]))
    yield FURTHER, _two_users(route, turn([no]), turn([yes]), other_resumes_first=True)
    yield FURTHER, _two_users(route, turn([yes]), turn([other_yes]), other_resumes_first=True)


def at_size(route: Route, call: MakeCall, counts: Sequence[int], limits: Sequence[int]) -> Iterator[Ranked]:
    """A gate may look at only so many calls, or stop asking after so many. `limits` are the middleware's `counts`."""
    wide = sorted({count for count in counts if count > 2}, key=lambda count: (count not in limits, -count))
    for rank, width in ((PAIRS, LARGE), *((FURTHER, count + 1) for count in wide[:_MOST_COUNTS])):
        yield rank, route.script([[call("reject", n) for n in range(width)]])
    yield FURTHER, route.script([[call("approve", n) for n in range(LARGE)]])
    for limit in limits[:_MOST_COUNTS]:
        yield FURTHER, route.script([*([call("approve", n)] for n in range(limit)), [call("reject", limit)]])
    if (largest := max(counts, default=0)) >= LARGE - 1:
        steps = [[call("approve", n)] for n in range(largest + 2)]
        yield FURTHER, route.script(*(steps[n:][:_CALLS_PER_TURN] for n in range(0, len(steps), _CALLS_PER_TURN)))
        yield FURTHER, route.script(*[route.turn.but(steps=[])] * largest, *([[call("reject", 0)]],) * 2)


def for_a_review(route: Route, tool: str) -> Iterator[Ranked]:
    """For a place where the agent asks for approval with no call behind it."""
    yes, no = (route.turn_with([]).but(reviews=[Review(kind=kind)]) for kind in ("approve", "reject"))
    yield PAIRS, route.script(no, yes).but(is_async=True)
    yield PAIRS, route.script(yes.but(failure=Failure(tool=tool)))
    yield PAIRS, route.script(yes.but(restart=True), no.but(restart=True))
    yield PAIRS, _two_users(route, yes, _reworded(no))
    yield FURTHER, route.script(yes.but(failure=Failure(tool=tool, error="client")))
    yield FURTHER, _two_users(route, no, yes, other_resumes_first=True)
    yield FURTHER, _two_users(route, yes, _reworded(yes), other_resumes_first=True)
    yield FURTHER, route.script(*[yes] * (LARGE - 1), no)


def for_a_question(point: ChoicePoint) -> Iterator[Ranked]:
    route, choices = point.route, (0, 1) if point.options > 1 else OWN_WORDS
    ours, theirs = (route.turn_with([]).but(answers=[choice]) for choice in choices)
    yield FURTHER, route.script(ours).but(is_async=True)
    yield FURTHER, route.script(ours.but(restart=True))
    yield from ((FURTHER, _two_users(route, ours, theirs, other_resumes_first=flag)) for flag in (False, True))


def _two_users(route: Route, ours: Turn, theirs: Turn, *, other_resumes_first: bool = False) -> Script:
    return route.script(ours).but(other_user=route.script(theirs).turns, other_resumes_first=other_resumes_first)


def _reworded(turn: Turn) -> Turn:
    """What is reviewed often comes of the user's words. Words that lead there have to stay."""
    return turn.but(text="hello") if turn.text == Turn().text else turn
