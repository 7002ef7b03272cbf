"""The conditions of production that a search brings about, such as a restart or a second user, and what each showed."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from shlex import quote

from simhuman._util.phrases import counted
from simhuman.checks.coverage import SearchRecord
from simhuman.checks.gates import of_shared_answers
from simhuman.endings import Crash, CutByCondition, HarnessFault, OverLimit
from simhuman.engine.agent import Agent
from simhuman.engine.outcome import Outcome
from simhuman.findings import remark
from simhuman.inspection.walker import framework_words
from simhuman.results import ConditionCoverage, Violation
from simhuman.search.arguments import ArgumentPools, in_runs
from simhuman.search.stand_ins import FURTHER, PAIRS, ChoicePoint, Ranked, Route
from simhuman.spec.script import Call, Failure, Review, Script, Turn
from simhuman.transcript import (
    CONDITIONS,
    Condition,
    ConditionName,
    DecisionKind,
    Event,
    ModelOutput,
    Transcript,
    UserMessage,
)

OWN_WORDS = ("tamarind", "persimmon")
"""Free text for each of two users, which nothing else in a conversation holds."""
LARGE = 12
_SMALL = 2
_CALLS_PER_TURN = 6
_MOST_COUNTS = 4
MakeCall = Callable[[DecisionKind, int], Call]
"""The nth plain call of one gated tool, with its decision."""
_SYNC_ONLY = re.compile(r"^NotImplementedError|event loop is (?:already )?running|running event loop|same thread", re.I)
_OF_THE_WHOLE: tuple[ConditionName, ...] = ("async", "size")
_CAUSES: dict[ConditionName, str] = {
    "tool-failure": "It happens after a tool has timed out. Check the code that handles that error.",
    "two-users": (
        "It happens while two users wait at once, so the agent keeps something of a waiting call where both share it: "
        "in a variable, an object, a cache or the store. Keep it in the graph's state, or under the thread's id."
    ),
    "restart": (
        "It happens after a restart, or when another worker resumes the thread. Something that the resume needs "
        "lives in memory. Keep it in the graph's state."
    ),
    "async": (
        "It happens only through the async API. Give the async path the same code as the sync one, as with "
        "awrap_tool_call beside wrap_tool_call."
    ),
}
_RETRY = (
    "A retry runs it again after a time-out, though the first run may have had its effect. Leave this tool out of the "
    'retry. If a repeat is harmless, say so: Gate("{0}", idempotent=True), or --idempotent {1}.'
)
_NO_OCCASION: dict[ConditionName, str] = {
    "async": "No gate or pause was found to try it on.",
    "tool-failure": "No approved call ran on a stub.",
    "restart": "No pause was answered.",
    "two-users": "Two users were never paused at once.",
    "size": "No gate was found to try it on.",
}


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


def at_size(route: Route, call: MakeCall, pools: ArgumentPools) -> Iterator[Ranked]:
    """A gate may look at only so many calls, or stop asking after so many."""
    counts, limits = pools.literals.counts, pools.literals.limits
    yield PAIRS, route.script([[call("reject", n) for n in range(LARGE)]])
    wide = sorted({count for count in counts if count > 2}, key=lambda count: (count not in limits, -count))
    for count in pools.capped(wide, _MOST_COUNTS, remark("mixes-not-tried", "sizes", most=_MOST_COUNTS)):
        yield FURTHER, route.script([[call("reject", n) for n in range(count + 1)]])
    yield FURTHER, route.script([[call("approve", n) for n in range(LARGE)]])
    for limit in limits:
        yield FURTHER, route.script([*([call("approve", n)] for n in range(limit)), [call("reject", limit)]])
    if (largest := max(counts, default=0)) >= LARGE - 1:
        steps = [[call("approve", n)] for n in range(largest + 2)]
        yield FURTHER, route.script(*in_runs(steps, _CALLS_PER_TURN))
        idle_turns, refusal = [route.turn.but(steps=[])] * largest, [[call("reject", 0)]]
        yield FURTHER, route.script(*idle_turns, refusal, refusal)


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
    route = point.route
    choices = (0, 1) if point.options > 1 else OWN_WORDS
    ours, theirs = (route.turn_with([]).but(answers=[choice]) for choice in choices)
    yield FURTHER, route.script(ours).but(is_async=True)
    yield FURTHER, route.script(ours.but(restart=True))
    yield from ((FURTHER, _two_users(route, ours, theirs, other_resumes_first=flag)) for flag in (False, True))


def _two_users(route: Route, ours: Turn, theirs: Turn, *, other_resumes_first: bool = False) -> Script:
    return route.script(ours).but(other_user=route.script(theirs).turns, other_resumes_first=other_resumes_first)


def _reworded(turn: Turn) -> Turn:
    """What is reviewed often comes of the user's words. Words that lead there have to stay."""
    return turn.but(text="hello") if turn.text == Turn().text else turn


def cut_by_condition(script: Script, played: Outcome) -> CutByCondition | None:
    """The ending of a conversation that one of its conditions brought to a stop, if one did."""
    ending = played.ending
    is_async_by_choice = script.is_async and not played.agent.needs.async_api
    if isinstance(ending, Crash) and is_async_by_choice and _SYNC_ONLY.search(ending.summary):
        return CutByCondition(remark("cut-by-condition", "async", error=ending.summary.partition(". ")[0]), "async")
    if isinstance(ending, Crash | OverLimit | HarnessFault) and played.scope.stubs.has_timed_out:
        return CutByCondition(remark("cut-by-condition", "time-out"), "tool-failure")
    if isinstance(ending, OverLimit) and "size" in script.conditions and ending.limit in ("steps", "pauses", "calls"):
        return CutByCondition(remark("cut-by-condition", why=ending.stop.message), "size")
    if not isinstance(ending, Crash):
        return None
    size, error = max(len(script.turns), len(list(script.calls()))), ending.summary.rstrip(".")
    if size > 1 and ending.error_type in framework_words("limit_errors"):
        return CutByCondition(remark("cut-by-condition", "limit", error=error), "size")
    # If the same error comes in a smaller conversation too, that one fails.
    if size > _SMALL and ending.is_meant:
        site = f" at {ending.site}" if ending.site else ""
        return CutByCondition(remark("crash-at-size", error=error, site=site), "size")
    return None


def as_one(first: Outcome, script: Script) -> Outcome:
    """A checked outcome whose transcript shows the API, the size, and both users' events in their order."""
    events: list[Event] = [Condition(kind=kind) for kind in _OF_THE_WHOLE if kind in script.conditions]
    if first.other is not None and first.turns is not None and first.other.transcript.events:
        users, told, speaker = [first, first.other], [0, 0], None
        for who, length in first.turns.moves:
            if new := users[who].transcript.events[told[who] : length]:
                if who != speaker:
                    events.append(Condition(kind="two-users", user="B" if who else "A"))
                events += new
                told[who], speaker = length, who
    elif events:
        users, events = [first], events + first.transcript.events
    else:
        return first
    positions = {id(event): position for position, event in enumerate(events)}
    endings = sorted(filter(None, (user.ending for user in users)), key=lambda ending: not isinstance(ending, Crash))
    whole = replace(first, transcript=replace(first.transcript, events=events), ending=next(iter(endings), None))
    whole.violations, whole.warnings = [], []
    for user in users:
        for violation in (item for item in (*user.violations, *user.warnings) if item.event is not None):
            violation.event = positions[id(user.transcript.events[violation.event or 0])]
        whole.violations += user.violations
        whole.warnings += user.warnings
    for user in users[1:]:
        whole.errors, whole.said = whole.errors + user.errors, whole.said + user.said
        whole.records = whole.records + user.records
        whole.remarks.add(user.remarks)
        whole.scope.ledger.declined |= user.scope.ledger.declined
    return whole


def with_cause(violation: Violation, transcript: Transcript) -> Violation:
    """The violation with its likely cause as the hint. A shrunk conversation has only the conditions that it needs."""
    hint, conditions = violation.hint, transcript.conditions
    if violation.check in ("answer-lost", "answer-mixed-up", "repeated-question"):
        hint = next(filter(None, map(of_shared_answers, transcript.turns())), hint)
    if (condition := next((name for name in _CAUSES if name in conditions), None)) is not None:
        is_retry = (condition, violation.check) == ("tool-failure", "double-run")
        hint = _RETRY.format(violation.tool, quote(violation.tool or "")) if is_retry else _CAUSES[condition]
        if "async" in conditions and condition != "async":
            hint += " It happens only through the async API."
    elif "size" in conditions:
        calls, turns = _size_of(transcript)
        size = f"{calls} calls in one message" if calls > turns else f"{turns} turns"
        hint = f"{hint or ''} It takes {size}, so look for a count or a slice.".strip()
    return violation.model_copy(update={"hint": hint})


def _size_of(transcript: Transcript) -> tuple[int, int]:
    """The most calls in one message, and the number of turns."""
    return max((len(event.calls) for event in transcript.of(ModelOutput)), default=0), len(transcript.of(UserMessage))


class Conditions:
    """Which conditions a search can bring about with one agent, and why not the others."""

    def __init__(self, agent: Agent) -> None:
        self._ruled_out = {
            name: "You left it out (ignore=, or --ignore)." for name in CONDITIONS if name in agent.target.ignore
        }
        if not agent.source.can_restart:
            self._ruled_out.setdefault(
                "restart", "The agent is built only once. Give a function that builds it, and takes no arguments."
            )
        self._cuts: dict[ConditionName, str] = {}
        self._has_sync_api = True

    def allows(self, script: Script) -> bool:
        return self._ruled_out.keys().isdisjoint(script.conditions)

    def working(self, search: SearchRecord) -> list[ConditionName]:
        """Those that are worth drawing at random: they were seen to work, and never to be refused."""
        refused = self._cuts | self._ruled_out
        return [name for name in CONDITIONS if search.conditions[name] and name not in refused]

    def learn(self, script: Script, played: Outcome) -> set[ConditionName]:
        """Note the conditions that the agent refused, and return those that came about."""
        ending, ruled_out = played.ending, played.agent.source.ruled_out
        self._ruled_out |= {name: ruled_out[name] for name in CONDITIONS if name in ruled_out}
        seen = played.transcript.conditions | (script.conditions & {"size"})
        if played.turns is None or not played.turns.both_paused:
            seen.discard("two-users")
        if isinstance(ending, CutByCondition) and ending.condition != "tool-failure":
            is_told_elsewhere = ending.why.id == "crash-at-size"
            self._cuts.setdefault(ending.condition, "" if is_told_elsewhere else ending.message)
            if ending.condition != "size":
                seen.discard(ending.condition)
            if ending.condition == "restart":
                self._ruled_out["restart"] = ending.message
        if played.session.is_async and not script.is_async:
            self._ruled_out["async"], self._has_sync_api = "", False
            seen.add("async")
        return seen

    def rows(self, search: SearchRecord, *, is_finished: bool) -> list[ConditionCoverage]:
        rows = [ConditionCoverage(condition=name, conversations=search.conditions[name]) for name in CONDITIONS]
        for row in rows:
            if row.conversations:
                row.note = " ".join(self._how_far(row.condition, search)) or None
            else:
                why = self._ruled_out.get(row.condition) or self._cuts.get(row.condition)
                row.note = why or (_NO_OCCASION[row.condition] if is_finished else "The search ended first.")
        return rows

    def _how_far(self, name: ConditionName, search: SearchRecord) -> Iterator[str]:
        if name == "size" and search.records:
            calls, turns = zip(*(_size_of(record.transcript) for record in search.records), strict=True)
            yield f"Up to {counted(max(calls), 'call')} at once, and {counted(max(turns), 'turn')}."
        if name == "async" and not self._has_sync_api:
            yield "It always runs through the async API."
        if name in self._cuts:
            yield f"Some were cut short. {self._cuts[name]}".strip()
