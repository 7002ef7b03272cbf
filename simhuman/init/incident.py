"""Chooses what the scenario of a past thread says, answers, decides, gates and stubs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from simhuman.errors import UsageError, did_you_mean
from simhuman.human.policy import Ruling, approve, reject
from simhuman.learn.learner import Lesson
from simhuman.protocol.past_thread import PastCall, PastMessage, PastQuestion, PastThread

Noted = tuple[Any, str | None]
"""A value, and what is unsure about it."""

_SOUNDS_REFUSED = re.compile(r"\b(?:declined|rejected|denied|ignored|refused|not approved)\b", re.IGNORECASE)
_NO_ANSWER = "I do not know."


@dataclass
class Incident:
    """`gates` has the arguments of each `Gate`, and `stubs` the recorded calls of each stubbed tool."""

    gates: dict[str, dict[str, Any]]
    say: list[str] = field(default_factory=list)
    answers: list[Noted] = field(default_factory=list)
    decisions: dict[str, list[Noted]] = field(default_factory=dict)
    stubs: dict[str, list[PastCall]] = field(default_factory=dict)
    live: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


def incident_of(thread: PastThread, lesson: Lesson | None, gated: list[str]) -> Incident:
    calls = [event for event in thread.events if isinstance(event, PastCall)]
    asked = [event for event in thread.events if isinstance(event, PastQuestion)]
    askers = {question.tool for question in (lesson.questions if lesson else asked) if question.tool}
    incident = Incident(_gates([call for call in calls if call.tool not in askers], lesson, gated))
    askers -= incident.gates.keys()
    passing = lesson.passing_tools if lesson else askers
    incident.live = sorted(passing - incident.gates.keys())
    _add_speech(incident, thread, lesson, askers - {question.tool for question in asked})
    for call in calls:
        if call.tool in incident.gates and call.was_reviewed is not False:
            incident.decisions.setdefault(call.tool, []).append(_decision(call))
    pausing = lesson.pausing_tools if lesson else set()
    for name in sorted({call.tool for call in calls}.union(lesson.tools if lesson else ()) - {*incident.live}):
        recorded = [call for call in calls if call.tool == name and call.result is not None]
        ran = [call for call in recorded if call.was_reviewed is False or _decision(call)[0].kind != "reject"]
        if name not in incident.gates:
            incident.stubs[name] = recorded
        elif ran and not incident.gates[name].get("effect") and name not in pausing:  # a stub would remove its gate
            incident.stubs[name] = ran
    incident.gaps = list(dict.fromkeys([*thread.gaps, *incident.gaps, *_stub_gaps(incident)]))
    return incident


def _gates(calls: list[PastCall], lesson: Lesson | None, gated: list[str]) -> dict[str, dict[str, Any]]:
    gates: dict[str, dict[str, Any]] = {call.tool: {} for call in calls if call.was_reviewed}
    if lesson is not None:
        gates |= _learned_gates(calls, lesson)
    for name, _, effect in (item.partition("=") for item in gated):
        if lesson is not None and not effect and name not in {*lesson.tools, *gates, *(call.tool for call in calls)}:
            advice = did_you_mean(name, sorted(lesson.tools)) or f" Its tools are: {', '.join(sorted(lesson.tools))}."
            raise UsageError(f'--gated names "{name}", but the agent has no such tool.{advice}')
        effect = effect or gates.get(name, {}).get("effect", "")
        gates[name] = {"effect": effect} if effect else {}  # every call, whatever the agent's own `when` exempts
    return gates


def _learned_gates(calls: list[PastCall], lesson: Lesson) -> dict[str, dict[str, Any]]:
    """A gate that the replay never reaches would keep it from passing. It is left out where a stub is as safe."""
    behind_reviews = {name for review in lesson.learned.reviews.values() for name in review.gates}
    return {
        name: gate.model_dump(exclude_defaults=True)
        for name, gate in lesson.learned.gated.items()
        if any(call.tool == name and not (gate.when and call.was_reviewed is False) for call in calls)
        or name in behind_reviews
        or (gate.effect and name not in lesson.pausing_tools)
    }


def _add_speech(incident: Incident, thread: PastThread, lesson: Lesson | None, unseen_askers: set[str]) -> None:
    """A scenario sends all of `say` first, so an answer that a later message follows has to stay there."""
    events = thread.events
    messages = [(place, event) for place, event in enumerate(events) if isinstance(event, PastMessage)]
    last_said = max((place for place, message in messages if not message.is_answer), default=messages[0][0])
    reviews = {place.partition("#")[0].partition("/")[0] for place in (lesson.learned.reviews if lesson else ())}
    silenced = lesson.pausing_tools - lesson.passing_tools - incident.gates.keys() if lesson else set()
    for place, event in enumerate(events):
        if isinstance(event, PastMessage) and place <= last_said:
            incident.say.append(event.text)
        elif isinstance(event, PastMessage):
            incident.answers.append((event.text, None))
        elif event.tool in silenced:
            incident.gaps.append(f'"{event.tool}" may do more than ask, so it is stubbed and asks nothing.')
        elif isinstance(event, PastQuestion):
            if event.tool in incident.gates or (event.node in reviews and event.tool is None):
                incident.gaps.append(f'The decision at the gate "{event.text}" is not shown. The default is reject.')
            else:
                incident.answers.append(_answer(event))
        elif event.tool in unseen_askers and (event.result is not None or event.ruling or event.is_waiting):
            incident.answers.append(_answer_in_result(event))
    if thread.ends_on_a_question and incident.answers:
        incident.gaps.append(
            "The last reply asks something. The scenario is inconclusive until answers= has its answer."
        )


def _answer(question: PastQuestion) -> Noted:
    if question.answer is not None:
        return question.answer, question.doubt
    why = question.doubt or "The export does not show this answer."
    return next(iter(question.options), _NO_ANSWER), f'{why} This one is made up, for "{question.text}"'


def _answer_in_result(call: PastCall) -> Noted:
    if call.ruling is not None and call.ruling.kind == "respond":
        return call.ruling.message, None
    if call.result is None:
        return _NO_ANSWER, f'The export does not show the answer to "{call.tool}". This one is made up.'
    return _text(call), f'This is the result of "{call.tool}", which may differ from what the user typed.'


def _decision(call: PastCall) -> tuple[Ruling, str | None]:
    if call.ruling is not None:
        return call.ruling, call.doubt
    if call.is_waiting:
        return reject(), f'The thread still waits at this call of "{call.tool}", so it is rejected.'
    if call.result is None:
        return reject(), f'The export does not show the decision on this call of "{call.tool}", so it is rejected.'
    is_refused = not call.is_error and _SOUNDS_REFUSED.search(_text(call))
    why = f'The export does not show the decision on this call of "{call.tool}". It is a guess from the result: '
    return reject() if is_refused else approve(), why + _text(call)


def _text(call: PastCall) -> str:
    return str(call.result[0] if isinstance(call.result, tuple) else call.result)


def _stub_gaps(incident: Incident) -> Iterator[str]:
    for name, calls in incident.stubs.items():
        if any(call.is_error for call in calls):
            yield f'A call of "{name}" failed. Its stub returns the text of that error, and does not raise.'
        if any(one.args == other.args and one.result != other.result for one in calls for other in calls):
            yield f'"{name}" gave several results for the same arguments. Its stub always gives the first.'
