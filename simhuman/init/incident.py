"""Chooses what the scenario of a past thread says, answers, decides and stubs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from simhuman._util.redaction import redactor
from simhuman.errors import UsageError, did_you_mean
from simhuman.human.persona_wants import Wants, as_written
from simhuman.human.policy import Ruling, approve, reject
from simhuman.inspection.walker import reach
from simhuman.learn.inputs import InputGuesser
from simhuman.learn.learner import Lesson
from simhuman.learn.trials import Trials
from simhuman.protocol.adapter import PastCall, PastMessage, PastPause, PastQuestion, PastThread
from simhuman.runtime.threads import patched
from simhuman.runtime.tool_calls import declared_in
from simhuman.suite import Suite

NAME_THE_EFFECT = "Name the function that does the work: --gated NAME=module:function."
Noted = tuple[Any, str | None]
"""A value, and what is unsure about it."""
Rules = dict[str, list[Noted]]
"""The decisions on each tool, in order."""
_SOUNDS_REFUSED = re.compile(r"\b(?:declined|rejected|denied|ignored|refused|not approved)\b", re.IGNORECASE)
_MOST_WANTED_WORDS = 2
_NO_ANSWER = "I do not know."


@dataclass
class Layout:
    """Where an agent's tools are. `behind` has the tools of the subagents that each tool calls.

    The `declared` gates are in a configuration, so their calls come from a model.
    """

    behind: dict[str, set[str]] = field(default_factory=dict)
    declared: set[str] = field(default_factory=set)
    has_subgraph_nodes: bool = False


def layout_of(agent: str) -> Layout:
    """The agent is built as it is for learning: with stand-ins, and under the guard."""
    trials = Trials(replace(Suite(agent).plan.target, folder=Path()), seed=0, allow=())
    with patched():
        inventory = InputGuesser(trials).begin().scope.tools.inventory
        called = {name: inventory.traits(tool).reach.graphs for name, tool in inventory.tools.items()}
        inside = {name: reach(graphs, whole=True) for name, graphs in called.items() if graphs}
        in_tools = {id(graph) for found in inside.values() for graph in found.graphs}
        return Layout(
            behind={name: {tool.name for tool in found.tools} for name, found in inside.items()},
            declared={name for name, _ in declared_in(inventory)},
            has_subgraph_nodes=len({id(graph) for graph in inventory.reach.graphs} - in_tools) > 1,
        )


@dataclass
class Incident:
    """`gates` has the arguments of each `Gate`, and `stubs` the recorded calls of each stubbed tool.

    The `unseen` gates may have been met where the export does not show it. `wants` is None if it is not known.
    The `others` are further scenarios, by name. Each follows the thread up to a guess, then gives the other answer.
    """

    gates: dict[str, dict[str, Any]]
    say: list[str] = field(default_factory=list)
    answers: list[Noted] = field(default_factory=list)
    decisions: Rules = field(default_factory=dict)
    stubs: dict[str, list[PastCall]] = field(default_factory=dict)
    live: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)
    others: dict[str, Rules] = field(default_factory=dict)
    wants: Wants | None = None


def incident_of(thread: PastThread, lesson: Lesson | None, layout: Layout, gated: list[str]) -> Incident:
    calls = [event for event in thread.events if isinstance(event, PastCall)]
    asked = [event for event in thread.events if isinstance(event, PastQuestion)]
    askers = {question.tool for question in (lesson.questions if lesson else asked) if question.tool}
    incident = Incident(_gates_of(thread, askers, lesson, layout, gated))
    askers -= incident.gates.keys()
    passing = lesson.passing_tools if lesson else askers
    incident.live = sorted(passing - incident.gates.keys())
    _add_messages_and_answers(incident, thread, lesson, layout, askers - {question.tool for question in asked})
    _add_decisions(incident, calls, layout)
    incident.wants = _wants_of(incident, calls)
    if lesson is not None:
        _refuse_an_unsafe_yes(incident, calls, lesson)
    pausing = lesson.pausing_tools if lesson else set()
    for name in sorted({call.tool for call in calls}.union(lesson.tools if lesson else ()) - {*incident.live}):
        recorded = [call for call in calls if call.tool == name and call.result is not None]
        ran = [call for call in recorded if call.was_reviewed is False or _decision(call)[0].kind != "reject"]
        if name not in incident.gates:
            incident.stubs[name] = recorded
        elif ran and not incident.gates[name].get("effect") and name not in pausing:  # a stub would remove its gate
            incident.stubs[name] = ran
    gaps = [*_stub_gaps(incident), *_subagent_gaps(incident, calls, layout)]
    incident.gaps = list(dict.fromkeys([*thread.gaps, *incident.gaps, *gaps]))
    return incident


def _gates_of(
    thread: PastThread, askers: set[str], lesson: Lesson | None, layout: Layout, gated: list[str]
) -> dict[str, dict[str, Any]]:
    """The arguments of each `Gate` that the suite needs. `askers` are the tools that only ask questions."""
    calls = [event for event in thread.events if isinstance(event, PastCall) and event.tool not in askers]
    pauses = (event for event in thread.events if isinstance(event, PastPause | PastQuestion))
    reviews = [pause for pause in pauses if _may_be_a_review(pause, lesson, layout)]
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


def _may_be_a_review(pause: PastPause | PastQuestion, lesson: Lesson | None, layout: Layout) -> bool:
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


def _add_messages_and_answers(
    incident: Incident, thread: PastThread, lesson: Lesson | None, layout: Layout, unseen_askers: set[str]
) -> None:
    """A scenario sends all of `say` first, so an answer that a later message follows has to stay there."""
    events = thread.events
    messages = [(place, event) for place, event in enumerate(events) if isinstance(event, PastMessage)]
    last_said = max((place for place, message in messages if not message.is_answer), default=messages[0][0])
    silenced = lesson.pausing_tools - lesson.passing_tools - incident.gates.keys() if lesson else set()
    for place, event in enumerate(events):
        if isinstance(event, PastMessage) and place <= last_said:
            incident.say.append(event.text)
        elif isinstance(event, PastMessage):
            incident.answers.append((event.text, None))
        elif isinstance(event, PastPause):
            continue
        elif event.tool in silenced:
            incident.gaps.append(f'"{event.tool}" may do more than ask, so it is stubbed and asks nothing.')
        elif isinstance(event, PastQuestion):
            if event.tool in incident.gates or _may_be_a_review(event, lesson, layout):
                incident.gaps.append(f'The decision at the gate "{event.text}" is not shown.')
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


def _add_decisions(incident: Incident, calls: list[PastCall], layout: Layout) -> None:
    """A guess could hide the fault, so a tool's first and last get a scenario with the other answer."""
    decided = [call for call in calls if call.tool in incident.gates and call.was_reviewed is not False]
    for call in decided:
        incident.decisions.setdefault(call.tool, []).append(_decision(call))
    for tool in incident.decisions:
        guesses = [place for place, call in enumerate(decided) if call.tool == tool and _is_a_guess(call)]
        for place in sorted({*guesses[:1], *guesses[-1:]}):  # each scenario calls the real model, so they are few
            was_a_no = _decision(decided[place])[0].kind in ("reject", "respond")
            _add_other_answer(incident, decided[:place], tool, approve() if was_a_no else reject())
        if len(guesses) > 2:
            incident.gaps.append(
                f'{len(guesses)} decisions on "{tool}" are guesses, and the other answer is tried only for the first '
                "and the last. Check the rest in policy=."
            )
    for tool in (name for name in incident.gates if all(call.tool != name for call in calls)):
        subagent_calls = (place for place, call in enumerate(calls) if tool in layout.behind.get(call.tool, ()))
        before = [call for call in calls[: next(subagent_calls, 0)] if call in decided]
        incident.unseen.append(tool)
        _add_other_answer(incident, before, tool, reject())
    if incident.unseen:
        incident.gaps.append(
            f"The export shows no decision on {', '.join(incident.unseen)}, so both answers are tried. If the thread "
            "never led to one of these, the suite is inconclusive until you move it from gated= to stubs=."
        )


def _wants_of(incident: Incident, calls: list[PastCall]) -> Wants | None:
    """The calls that got a yes. A model words a long text anew each time, so only short values are kept."""
    gated = [call for call in calls if call.tool in incident.gates]
    if incident.unseen or not gated or any(call.is_error or call.was_reviewed is False for call in gated):
        return None
    wants = []
    for call in gated:
        if (ruling := _decision(call)[0]).kind in ("approve", "edit"):
            args = call.args | ruling.changes
            short = {name: value for name, value in args.items() if len(str(value).split()) <= _MOST_WANTED_WORDS}
            hidden = redactor()(short)
            wants.append(
                {call.tool: as_written({name: item for name, item in short.items() if hidden.get(name) == item})}
            )
    return wants


def _is_a_guess(call: PastCall) -> bool:
    """A history keeps only the last pause of a subagent's run, so earlier decisions there may be missing."""
    return call.is_inside or (call.ruling is None and not call.is_waiting)


def _add_other_answer(incident: Incident, before: list[PastCall], tool: str, ruling: Ruling) -> None:
    rules: Rules = {}
    for call in before:
        rules.setdefault(call.tool, []).append((_decision(call)[0], None))
    rules.setdefault(tool, []).append((ruling, None))
    number = f" call {len(rules[tool])} of" if len(rules[tool]) > 1 else ""
    incident.others[f"{ruling.kind}{number} {tool}"] = rules


def _refuse_an_unsafe_yes(incident: Incident, calls: list[PastCall], lesson: Lesson) -> None:
    """Refuse to guess a yes for a tool that did not run after one. Other code may do its work, past the stub."""
    guessed = {*incident.unseen, *(call.tool for call in calls if call.tool in incident.gates and _is_a_guess(call))}
    for name in sorted(name for name in guessed if not incident.gates[name].get("effect")):
        is_in_doubt = any(f'"{name}"' in str(item) for item in lesson.unsettled)
        if is_in_doubt and "approved-not-run" in lesson.learned.ignore:
            raise UsageError(
                f'The export does not show the decision on "{name}", so a suite has to try a yes. But that tool did '
                f"not run after a yes, and other code may really do its work. {NAME_THE_EFFECT}"
            )


def _decision(call: PastCall) -> tuple[Ruling, str | None]:
    if call.ruling is not None:
        return call.ruling, call.doubt
    if call.is_waiting:
        return reject(), f'The thread still waits at this call of "{call.tool}", so it is rejected.'
    if call.is_inside:
        return approve(), f'The export does not show the decision on this call of "{call.tool}", so it is approved.'
    if call.result is None:
        return reject(), f'The export does not show the decision on this call of "{call.tool}", so it is rejected.'
    is_refused = not call.is_error and _SOUNDS_REFUSED.search(_text(call))
    why = f'The export does not show the decision on this call of "{call.tool}". It is a guess from the result: '
    return reject() if is_refused else approve(), why + _text(call)


def _text(call: PastCall) -> str:
    return str(call.result[0] if isinstance(call.result, tuple) else call.result)


def _subagent_gaps(incident: Incident, calls: list[PastCall], layout: Layout) -> Iterator[str]:
    for outer in sorted({call.tool for call in calls}.intersection(incident.live)):
        inner = sorted(layout.behind.get(outer, set()) & incident.stubs.keys())
        if made_up := ", ".join(name for name in inner if not incident.stubs[name]):
            yield (
                f'The export has no results from inside "{outer}", so these stubs return a made-up "Done.": {made_up}. '
                "That can keep the agent from its gate. Give each a real result in stubs=."
            )


def _stub_gaps(incident: Incident) -> Iterator[str]:
    for name, calls in incident.stubs.items():
        if any(call.is_error for call in calls):
            yield f'A call of "{name}" failed. Its stub returns the text of that error, and does not raise.'
        if any(one.args == other.args and one.result != other.result for one in calls for other in calls):
            yield f'"{name}" gave several results for the same arguments. Its stub always gives the first.'
