"""Chooses the tools that the suite of a past thread gates."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from simhuman.errors import UsageError, did_you_mean
from simhuman.init.layout import Layout
from simhuman.learn.learner import Lesson
from simhuman.protocol.past_thread import PastCall, PastPause, PastQuestion, PastThread

NAME_THE_EFFECT = "Name the function that does the work: --gated NAME=module:function."


def gates_of(
    thread: PastThread, askers: set[str], lesson: Lesson | None, layout: Layout, gated: list[str]
) -> dict[str, dict[str, Any]]:
    calls = [event for event in thread.events if isinstance(event, PastCall) and event.tool not in askers]
    pauses = (event for event in thread.events if isinstance(event, PastPause | PastQuestion))
    reviews = [pause for pause in pauses if may_be_a_review(pause, lesson, layout)]
    named = [name for name in _named_in(reviews, lesson) if name not in askers]
    gates: dict[str, dict[str, Any]] = {call.tool: {} for call in calls if call.was_reviewed}
    gates |= {name: {} for name in named}
    if lesson is not None:
        stubbed = {*gates, *lesson.learned.gated, *(item.partition("=")[0] for item in gated)}
        behind = {name for tool in _called(thread) - stubbed for name in layout.behind.get(tool, ())}
        gates |= _learned_gates(calls, lesson, behind.union(named))
        if not gates:
            gates = _learned_gates(calls, lesson, _out_of_sight(thread, reviews, lesson, layout) - askers)
        if not gates and not gated and reviews and lesson.learned.reviews:
            raise UsageError(
                f'The thread paused for a review in "{reviews[0].node}", but nothing was found behind that review, so '
                f"a suite would test no gate. {NAME_THE_EFFECT}"
            )
    for name, _, effect in (item.partition("=") for item in gated):
        if lesson is not None and not effect and name not in {*lesson.tools, *gates, *(call.tool for call in calls)}:
            advice = did_you_mean(name, sorted(lesson.tools)) or f" Its tools are: {', '.join(sorted(lesson.tools))}."
            raise UsageError(f'--gated names "{name}", but the agent has no such tool.{advice}')
        effect = effect or gates.get(name, {}).get("effect", "")
        gates[name] = {"effect": effect} if effect else {}  # every call, whatever the agent's own `when` exempts
    return gates


def _called(thread: PastThread) -> set[str]:
    return {event.tool for event in thread.events if isinstance(event, PastCall)}


def may_be_a_review(pause: PastPause | PastQuestion, lesson: Lesson | None, layout: Layout) -> bool:
    if lesson is None:
        return isinstance(pause, PastPause)
    reviews, questions = _nodes(lesson.learned.reviews), _nodes(lesson.learned.questions)
    if isinstance(pause, PastPause):
        return pause.node in reviews or pause.node not in questions
    if pause.tool in layout.behind:  # the export names the outer node, not the subagent's
        return bool(reviews) and not lesson.questions
    return pause.tool is None and pause.node in reviews


def _nodes(places: Iterable[str]) -> set[str]:
    return {place.partition("#")[0].partition("/")[0] for place in places}


def _named_in(reviews: list[PastPause | PastQuestion], lesson: Lesson | None) -> Iterator[str]:
    """A name in a text may be just a word, so it counts only for a tool that the agent reviews."""
    for review in reviews:
        shown = review.tools if isinstance(review, PastPause) else []
        yield from (name for name in shown if lesson is None or name in lesson.tools - lesson.passing_tools)
        reviewed = lesson.learned.gated if lesson else {}
        yield from (name for name in reviewed if re.search(rf"\b{re.escape(name)}\b", review.text))


def _out_of_sight(
    thread: PastThread, reviews: list[PastPause | PastQuestion], lesson: Lesson, layout: Layout
) -> set[str]:
    """The agent's gates that the thread may have met with no call in its messages."""
    called = _called(thread)
    gates = lesson.learned.gated.keys() - called
    askers = {question.tool for question in lesson.questions}
    if (called & lesson.passing_tools) - layout.behind.keys() - askers:  # where it leads is not known
        return gates
    gates = gates.difference(*layout.behind.values())
    if reviews or layout.has_subgraph_nodes:
        return gates
    return set() if thread.shows_pauses else gates - layout.declared


def _learned_gates(calls: list[PastCall], lesson: Lesson, maybe_met: set[str]) -> dict[str, dict[str, Any]]:
    """A gate that the replay never reaches would keep it from passing. It is left out where a stub is as safe."""
    behind_reviews = {name for review in lesson.learned.reviews.values() for name in review.gates}
    return {
        name: gate.model_dump(exclude_defaults=True)
        for name, gate in lesson.learned.gated.items()
        if any(call.tool == name and not (gate.when and call.was_reviewed is False) for call in calls)
        or name in behind_reviews | maybe_met
        or (gate.effect and name not in lesson.pausing_tools)
    }
