"""Learns an agent from start to end: its settings, its gates, its reply, and what stays open."""

import json
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from types import CodeType
from typing import Any

from simhuman._util.imports import shown_path
from simhuman._util.json_data import texts_in
from simhuman._util.redaction import redactor
from simhuman._util.user_code import code_name
from simhuman.adapters.listing import is_an_application, resolve
from simhuman.dialects.candidates import is_made_up
from simhuman.dialects.places import unknown_pause_message
from simhuman.endings import DeadEnd, Stopped
from simhuman.engine.agent import Agent
from simhuman.engine.gated_nodes import GatedNodes
from simhuman.errors import did_you_mean
from simhuman.findings import Remark, remark
from simhuman.human.policy import Ruling
from simhuman.inspection.inventory import Inventory
from simhuman.inspection.walker import in_use
from simhuman.learn import inputs
from simhuman.learn.gates import GateFinder
from simhuman.learn.inputs import InputGuesser
from simhuman.learn.trials import Learned, LearnedGate, Trial, Trials
from simhuman.pauses import Approval
from simhuman.protocol.adapter import Tool
from simhuman.runtime.model_calls import texts_of_model
from simhuman.runtime.scope import Remarks, Scope
from simhuman.runtime.threads import patched
from simhuman.runtime.tool_calls import declared_in
from simhuman.search.arguments import in_runs
from simhuman.search.gate_scripts import CALLS_PER_TURN, callable_tools
from simhuman.search.player import Player
from simhuman.search.stand_ins import QUESTIONS, Observations, StandInHuman, StandInModel
from simhuman.search.sweep import Explorer
from simhuman.search.watching import compared_arguments
from simhuman.spec.plan import Plan
from simhuman.spec.scenarios import Fuzz
from simhuman.spec.script import Call, Script
from simhuman.spec.target import Outside, Target
from simhuman.transcript import Answer, Asked, Request, Transcript

_REPLY_NAME = re.compile(r"reply|response|answer|output|result|final|summary|report|status|message", re.I)
_NO_REPLY = "No part of the state holds a reply after every turn, so replies are not checked (--reply)."
_REPLAYS = 10  # the search itself then checks the reply in each conversation
_SAME_REVIEWS = 6
_MOST_CONVERSATIONS = 3000
_MOST_PASSES = 40


def _pausing_code(agent: Agent) -> list[CodeType]:
    """The agent's own functions that call for a pause."""
    found = []
    for code, names in agent.tools.latest.own_code():
        used = [*code.co_names, *code.co_freevars, *(name for inner in _inlined(code) for name in inner.co_names)]
        values = [names[name] for name in used if name in names]
        can_pause = any(adapter.pauses(value) for adapter in in_use for value in values)
        is_imported_inside = "interrupt" in code.co_names and "interrupt" in code.co_varnames
        found += [code] if can_pause or is_imported_inside else []
    return list(dict.fromkeys(found))


def _never_paused(agent: Agent, seen: Remarks) -> list[CodeType]:
    paused = {(code.co_filename, code.co_firstlineno) for code in seen.visits.paused}
    return [code for code in _pausing_code(agent) if (code.co_filename, code.co_firstlineno) not in paused]


def _pauses_not_reached(agent: Agent, seen: Remarks) -> Iterator[Remark]:
    stops = [(item.subject, item) for item in seen.contacts if item.fate == "stopped"]
    stops += [(f'"{run.tool}"', run.stopped_at) for run in seen.guarded if run.stopped_at]
    for code in _never_paused(agent, seen):
        subject, contact = next(
            (stop for stop in stops if code_name(code) in stop[1].stack), next(iter(stops), (None, None))
        )
        function = f"{code.co_name}() ({shown_path(code.co_filename)}:{code.co_firstlineno})"
        if contact is None:
            yield remark("pause-not-reached", function=function)
        else:
            form, advice = "own" if code_name(code) in contact.stack else "stopped", contact.allow_advice
            yield remark("pause-not-reached", form, function=function, subject=subject, did=contact, advice=advice)


def _unknown_reviews(trials: Trials) -> Iterator[Remark]:
    for place in (place for place, review in trials.learned.reviews.items() if review.approve is None):
        heard = trials.listener.heard[place]
        yield remark(
            "setting-not-learned", why=unknown_pause_message(heard.pause, list(trials.learned.gated), heard.found)
        )


def _work_after_questions(trials: Trials) -> Iterator[Remark]:
    """A pause whose words did not show it to be a gate may still be one."""
    told: set[str] = set()
    for played in (trial.outcome for trial in trials.held):
        events = played.transcript.events
        answers = [position for position, event in enumerate(events) if isinstance(event, Answer)]
        asked = next((event for event in reversed(events) if isinstance(event, Asked) and event.pause), None)
        if not answers or asked is None or any(event.type == "request" for event in events[answers[-1] :]):
            continue
        stops = [(item.subject, item) for item in played.remarks.contacts if item.position > answers[-1]]
        stops += [(item.subject, item) for item in played.remarks.tool_contacts if item.tool == asked.tool]
        for place, heard in trials.listener.heard.items():
            if stops and heard.pause.origin.site == asked.site and place not in told | trials.learned.reviews.keys():
                told.add(place)
                subject, contact = stops[0]
                dialect = unknown_pause_message(heard.pause, [], heard.found)
                advice = contact.allow_advice
                yield remark(
                    "work-after-question", subject=subject, did=contact, place=place, advice=advice, dialect=dialect
                )


def _inlined(code: CodeType) -> list[CodeType]:
    """Its comprehensions."""
    inner = (item for item in code.co_consts if isinstance(item, CodeType))
    return [item for item in inner if item.co_name.startswith("<") and item.co_name != "<lambda>"]


class _Brief(StandInHuman):
    """Says yes, but does not stay with a review that keeps coming back."""

    def __init__(self, script: Script, model: StandInModel) -> None:
        super().__init__(script, model)
        self._seen: Counter[object] = Counter()

    def decide(self, request: Request, approval: Approval) -> Ruling:
        self._seen[key := (request.place, request.tool, repr(request.args))] += 1
        if self._seen[key] > _SAME_REVIEWS:
            raise Stopped(DeadEnd(remark("review-came-again", tool=request.tool)))
        return super().decide(request, approval)


class Exploration:
    """One pass over the agent. It `is_stale` if it came upon a setting that changes how the agent has to be run."""

    def __init__(self, trials: Trials, inputs: InputGuesser, say: list[str]) -> None:
        self._trials, self.seen = trials, Remarks()
        self.is_stale = False
        trials.held.clear()
        with trials.player() as player:
            self.agent: Agent = player.agent
            idle_nodes = GatedNodes(self.agent, self.seen.visits).never_ran
            self.explorer = Explorer(
                player.pools, player.play, awkward=False, probes_only=True, say=say, idle_nodes=idle_nodes
            )
            scripts = chain(self.explorer.conversations(), self._with_other_arguments(player), self._with_its_words())
            for script, observations in scripts:
                if len(trials.held) == _MOST_CONVERSATIONS:
                    trials.doubt(remark("learning-cut-short", most=_MOST_CONVERSATIONS, what="conversations"))
                    break
                forms = dict(trials.reply_forms)
                trial = trials.hold(player, script, observations, _Brief)
                self.seen.add(trial.outcome.remarks)
                self.is_stale = any(trials.reply_forms.get(name, form) != form for name, form in forms.items())
                self.is_stale = self.is_stale or inputs.mend(trial)
                trials.listener.agent = self.agent
                if self.is_stale or ((stop := trial.outcome.transcript.stop) and stop.reason == "timeout"):
                    break

    def _with_other_arguments(self, player: Player) -> Iterator[tuple[Script, Observations | None]]:
        """A gate of the agent's own may stop only some calls of a tool."""
        if not (self._trials.listener.heard or _pausing_code(self.agent) or self.agent.tools.conditional):
            return
        reviewed = {request.tool for trial in self._trials.held for request in trial.outcome.transcript.requests}
        reviewed |= self._trials.learned.gated.keys()
        for offer in self.explorer.offers:
            for name in callable_tools(offer, player.pools):
                if name not in reviewed and not offer.hands_work_on(name) and offer.handling[name] != "safe":
                    reviewed.add(name)
                    pool = player.pools.of(offer.tools[name])
                    compared = compared_arguments(offer.route, name, pool, player.play)
                    for run in in_runs([*pool.variants[1:], *pool.further_variants, *compared], CALLS_PER_TURN):
                        yield offer.route.script([[Call(tool=name, args=args)] for args in run]), None

    def _with_its_words(self) -> Iterator[tuple[Script, Observations | None]]:
        """Each word that the code compares an answer with is given as one."""
        found = (heard.found for heard in list(self._trials.listener.heard.values()) if heard.found.is_compared)
        words = dict.fromkeys(word for item in found for word in texts_in([item.yes, item.no, item.others]) if word)
        routes = {point.route.choices: point.route for point in self.explorer.choice_points if point.name == QUESTIONS}
        for route in routes.values():
            yield from ((route.choosing(answers=[word]), None) for word in words)


def _learn_reply(trials: Trials) -> None:
    """A key is taken only if it holds a reply in each conversation, since a guess must raise no false alarm."""
    given, learned = trials.given, trials.learned
    finished = [trial for trial in trials.held if trial.outcome.ending is None]
    if given.reply is not None or "no-reply" in given.ignore:
        return
    is_chat = learned.input is None or "messages" in learned.input
    replied = [bool(trial.outcome.transcript.replies) for trial in finished]
    if (any(replied) or not finished) if is_chat else (all(replied) and finished):
        return
    telling = sorted(finished, key=lambda trial: all(item.is_yes for item in trial.outcome.transcript.decisions))
    for key in _text_keys(finished, but=learned.input or {}):
        with trials.player(learned.model_copy(update={"reply": key, "ignore": []})) as player:
            replays = (player.play(trial.script, human=trial.human) for trial in telling[:_REPLAYS])
            if not any(item.check == "no-reply" for played in replays for item in played.violations):
                learned.reply = key
                return
    learned.ignore = list(dict.fromkeys([*learned.ignore, "no-reply"]))
    trials.remarks[_NO_REPLY] = None


def _text_keys(finished: list[Trial], but: Mapping[str, object]) -> list[str]:
    """Those that are named like a reply, and hold a text at the end of each conversation."""
    states = [state if isinstance(state := trial.outcome.transcript.state, Mapping) else {} for trial in finished]
    named = [key for state in states[:1] for key in reversed(list(state)) if _REPLY_NAME.search(str(key))]
    return [key for key in named if key not in but and all(isinstance(state.get(key), str) for state in states)]


@dataclass
class Lesson:
    """`unasked` are the tools and nodes that work with nobody asked. `untried` are further answers, by place.

    Of all its `tools`, the `passing_tools` only ask the user or hand work on, as far as was seen.
    """

    learned: Learned
    unsettled: list[Remark]
    remarks: list[str]
    unasked: list[str]
    untried: dict[str, list[object]]
    questions: list[Asked]
    written_by_stand_ins: set[str]
    errors: list[str]
    tools: set[str]
    pausing_tools: set[str]
    passing_tools: set[str]
    at_breakpoints: dict[str, Script]
    """For each gated tool that was reviewed at a static breakpoint, the first conversation that led there."""


def agent_beneath(given: Target, entry: Fuzz, seed: int) -> tuple[Any, str]:
    """The first agent that an application is seen to run. With none, the text says why."""
    with patched(), Agent(given, threading.Event()) as agent:
        played = Player(agent, seed, Outside("block", entry.outside.allow)).play(inputs.OPENING)
    why = played.ending.stop.message if played.ending else "It ran no agent on a first message."
    return next(iter(getattr(played.session, "agents", ())), None), why


def learn(given: Target, entry: Fuzz, seed: int) -> Lesson:
    """The gates of an application are those of its agent, which shows them best when it is run alone."""
    is_an_app = is_an_application(resolve(given.agent, given.folder))
    if not is_an_app or (agent := agent_beneath(given, entry, seed)[0]) is None:
        return _learn(given, entry, seed)
    lesson = _learn(replace(given, agent=agent), entry, seed)
    lesson.learned, lesson.remarks = lesson.learned.for_an_app(), []
    _leave_to_the_app(given, entry, seed, lesson)
    return lesson


def _leave_to_the_app(given: Target, entry: Fuzz, seed: int, lesson: Lesson) -> None:
    """A breakpoint stops every call, so only the application shows which tools need approval.

    One that it lets through stays stubbed, and is still held to any answer. If it asks about none, that is its fault.
    """
    outside, unasked, asked = Outside("block", entry.outside.allow), list[str](), list[str]()
    if len(lesson.at_breakpoints) > 1:
        with patched(), Agent(lesson.learned.under(given), threading.Event()) as agent:
            for name, script in lesson.at_breakpoints.items():
                transcript = Player(agent, seed, outside).play(script).transcript
                asked += [request.tool for request in transcript.requests]
                unasked += [name] if any(run.tool == name for run in transcript.runs) and name not in asked else []
    for name in unasked if asked else ():
        lesson.learned.gated[name].when = "asked"
        lesson.unasked.append(name)


def _learn(given: Target, entry: Fuzz, seed: int) -> Lesson:
    trials = Trials(given, seed, entry.outside.allow)
    learned, inputs = trials.learned, InputGuesser(trials)
    with patched():
        declared = _read(inputs.begin().scope.tools.inventory, trials)
        for _ in range(_MOST_PASSES):
            last = Exploration(trials, inputs, entry.say)
            has_gaps = _never_paused(last.agent, last.seen) or not (trials.listener.heard or learned.gated)
            if not (last.is_stale or (has_gaps and inputs.try_other_inputs(trials.visits.ran))):
                break
        else:
            trials.doubt(remark("learning-cut-short", most=_MOST_PASSES, what="guesses at the input"))
        inputs.doubt_a_first_crash(trials.held[0].outcome)
        GateFinder(trials).find()
        _learn_reply(trials)
    seen = Remarks()
    for trial in trials.held:
        seen.add(trial.outcome.remarks)
    tools = last.agent.tools.names.union(*(offer.tools for offer in last.explorer.offers))
    for name in (name for name in declared if name not in tools):
        del learned.gated[name]
        meant = did_you_mean(name, sorted(tools - learned.gated.keys()))
        advice = meant or f" Its tools are: {', '.join(sorted(tools))}."
        trials.doubt(remark("unknown-tool", source="The gate's configuration", tool=name, advice=advice))
    transcripts = [trial.outcome.transcript for trial in trials.held]
    asked = [question for transcript in transcripts for question in transcript.questions]
    ran = {run.tool for transcript in transcripts for run in transcript.runs} - {question.tool for question in asked}
    nodes = {item.nodes[0].name for item in seen.contacts if item.nodes} - _behind_gates(trials)
    scopes = (trial.outcome.scope for trial in trials.held)
    found = {name: (scope, tool) for scope in scopes for name, tool in scope.tools.inventory.tools.items()}
    ran -= {name for name, (_, tool) in found.items() if tool.is_a_handoff}
    return Lesson(
        learned,
        unsettled=[
            *trials.unsettled,
            *_unknown_reviews(trials),
            *_pauses_not_reached(last.agent, seen),
            *_work_after_questions(trials),
        ],
        remarks=list(trials.remarks),
        unasked=[*sorted(ran - learned.gated.keys() - given.safe), *(f'node "{name}"' for name in sorted(nodes))],
        untried={place: heard.found.others for place, heard in trials.listener.heard.items()},
        questions=asked,
        written_by_stand_ins={text for transcript in transcripts for text in texts_of_model(transcript)},
        errors=[error for trial in trials.held for error in trial.outcome.errors],
        tools={*tools, *found} - {name for name, (_, tool) in found.items() if tool.is_bodiless},
        pausing_tools={name for name, (scope, tool) in found.items() if scope.tools.inventory.traits(tool).pauses},
        passing_tools=_passing_tools(found, transcripts, seen),
        at_breakpoints={
            request.tool: trial.script
            for trial in reversed(trials.held)
            for request in trial.outcome.transcript.requests
            if request.breakpoint and request.tool in learned.gated
        },
    )


def _passing_tools(found: dict[str, tuple[Scope, Tool]], transcripts: list[Transcript], seen: Remarks) -> set[str]:
    """A call of `invoke` is no sign of a subagent, since it may be any client's."""
    asking = {item.tool for transcript in transcripts for item in transcript.questions if item.tool and item.in_tool}
    delegating = {
        name
        for name, (scope, tool) in found.items()
        if scope.tools.inventory.traits(tool).reach.graphs or scope.risks_of(tool).builds_an_agent
    }
    stopped = {item.tool for item in seen.tool_contacts}
    handing_over = {run.tool for transcript in transcripts for run in transcript.runs if run.handoff}
    return (asking - stopped) | delegating | handing_over


def _read(inventory: Inventory, trials: Trials) -> list[str]:
    """Take what the built agent shows without a run. Returns the names in its gates' configurations."""
    learned, safe = trials.learned, trials.given.safe
    for name, when in declared_in(inventory):
        if name not in safe and (when or name not in learned.gated):
            learned.gated[name] = LearnedGate(when="declared" if when else None)
    return list(learned.gated)


def _behind_gates(trials: Trials) -> set[str]:
    """The nodes that reached the outside after a review."""
    outcomes = (trial.outcome for trial in trials.held if trial.outcome.transcript.decisions)
    return {item.nodes[0].name for played in outcomes for item in played.remarks.contacts if item.nodes}


def assumptions(lesson: Lesson) -> Iterator[str]:
    learned = lesson.learned
    yield from (f"The {name} is {value} (--{name})." for name, value in inputs.describe(learned))
    if learned.stubs:
        yield f"These reach the outside, and return a placeholder in place of that: {', '.join(learned.stubs)}."
    yield f"Gated: {', '.join(learned.gated) or 'nothing'}."
    if inline := [name for name, gate in learned.gated.items() if gate.effect == "outside"]:
        yield f"The first contact with the outside counts as the run of: {', '.join(inline)}."
    for name, gate in learned.gated.items():
        pretended = ", since nothing reaches the outside after a yes" if gate.when else ""
        yield from [f"The statement `{gate.line}` counts as the run of {name}{pretended}."] if gate.line else []
    if narrowed := [name for name, gate in learned.gated.items() if gate.when == "declared"]:
        yield f"The gate's own condition decides which calls need approval: {', '.join(narrowed)}."
    places: dict[str, list[str]] = defaultdict(list)
    for place, review in learned.reviews.items():
        if review.approve is not None:
            untried = [value for value in lesson.untried[place] if not _is_within(value, review.edit)]
            others = f" An edit is {_values([review.edit])}." if review.edit else ""
            others += f" Not tried: {_values(untried, ', ')}." if untried else ""
            no = "not to resume" if list(review.reject) == [None] else _values(review.reject)
            places[
                f"yes is {_values([review.approve]) if review.approve != {} else 'to resume'}, and no is {no}.{others}"
            ].append(place)
    yield from (f"At {', '.join(names)}, {answers}" for answers, names in places.items())
    yield from _details(lesson)
    yield from (line for line in lesson.remarks if line == _NO_REPLY)
    if lesson.unasked:
        fix = "If one needs approval, that is a bug, and --gated NAME shows it."
        yield f"Run with nobody asked: {', '.join(lesson.unasked)}. {fix}"


def _details(lesson: Lesson) -> Iterator[str]:
    """The assumptions that bear neither on safety nor on what a pass means."""
    learned = lesson.learned
    if learned.reply is not None:
        yield f'The reply is in "{learned.reply}" (--reply).'
    if learned.gated and all(review.approve is None for review in learned.reviews.values()):
        yield "Yes and no are said as the gate's own format, or your dialect, defines them."
    for place, question in learned.questions.items():
        yield f"At {place}, the agent asks a question, and takes {_values(question.values or [question.answer])}."
    yield from (line for line in lesson.remarks if line != _NO_REPLY)


def _is_within(value: object, edit: object) -> bool:
    return edit is not None and set(texts_in(value)) <= set(texts_in(edit))


def _values(values: Iterable[object], joint: str = " or ") -> str:
    return joint.join(json.dumps(value, ensure_ascii=False) for value in values)


def fill_in(plan: Plan, entry: Fuzz, seed: int, *, has_a_client: bool = False) -> None:
    """What was learned goes among the flags, so that a saved case replays without learning again.

    If the agent `has_a_client` that is searched too, what a person may type is tried there, and may never get here.
    """
    lesson = learn(plan.target, entry, seed)
    for review in lesson.learned.reviews.values() if has_a_client else ():
        review.reject = [*review.reject[:1], *(no for no in review.reject[1:] if not is_made_up(no, review.approve))]
    saved = redactor(held={})(lesson.learned.model_dump(mode="json", exclude_defaults=True))
    plan.target, plan.flags = lesson.learned.under(plan.target), (plan.flags or {}) | {"learned": saved}
    plan.assumptions, entry.unsettled = [*plan.assumptions, *assumptions(lesson)], lesson.unsettled
    plan.details = list(_details(lesson))
    plan.unasked = [*lesson.unasked, *plan.target.safe]
