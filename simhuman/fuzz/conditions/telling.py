"""Shows a conversation's conditions to the reader: in its events, and in the likely cause of a finding."""

from dataclasses import replace
from shlex import quote

from simhuman.checks.causes import of_shared_answers
from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import Crash
from simhuman.results import Violation
from simhuman.spec.script import Script
from simhuman.transcript import Condition, ConditionName, Event, ModelOutput, Transcript, UserMessage

_OF_THE_WHOLE: tuple[ConditionName, ...] = ("async", "size")
_CAUSES: dict[ConditionName, str] = {
    "tool-failure": "It happens after a tool has timed out. Check the code that handles that error.",
    "two-users": (
        "It happens while two users wait at once, so the agent keeps something of a waiting call where both share it: "
        "in a variable, on an object or in the store. Keep it in the graph's state, or under the thread's id."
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


def as_one(first: Outcome, script: Script) -> Outcome:
    """A checked outcome whose transcript shows the API, the size, and both users' events in their order."""
    users = [first, *([first.other] if first.other is not None and first.other.transcript.events else [])]
    events: list[Event] = [Condition(kind=kind) for kind in _OF_THE_WHOLE if kind in script.conditions]
    if len(users) == 1 and not events:
        return first
    moves = first.turns.moves if first.turns and len(users) > 1 else [(0, len(first.transcript.events))]
    told, speaker = [0, 0], None if len(users) > 1 else 0
    for who, length in moves:
        if new := users[who].transcript.events[told[who] : length]:
            events += [Condition(kind="two-users", user="B" if who else "A")] * (who != speaker) + new
            told[who], speaker = length, who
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
        whole.errors, whole.doubts = whole.errors + user.errors, whole.doubts + user.doubts
        whole.remarks.add(user.remarks)
        whole.scope.ledger.declined |= user.scope.ledger.declined
    return whole


def with_cause(violation: Violation, transcript: Transcript) -> Violation:
    """For a shrunk conversation, which has only the conditions that its fault needs."""
    hint, conditions = violation.hint, transcript.conditions
    if violation.check in ("answer-lost", "answer-mixed-up", "repeated-question"):
        hint = next(filter(None, map(of_shared_answers, transcript.turns())), hint)
    if (condition := next((name for name in _CAUSES if name in conditions), None)) is not None:
        is_retry = (condition, violation.check) == ("tool-failure", "double-run")
        hint = _RETRY.format(violation.tool, quote(violation.tool or "")) if is_retry else _CAUSES[condition]
        hint += " It happens only through the async API." if "async" in conditions - {condition} else ""
    elif "size" in conditions:
        calls = max((len(event.calls) for event in transcript.of(ModelOutput)), default=0)
        turns = len(transcript.of(UserMessage))
        size = f"{calls} calls in one message" if calls > turns else f"{turns} turns"
        hint = f"{hint or ''} It takes {size}, so look for a count or a slice.".strip()
    return violation.model_copy(update={"hint": hint})
