"""Learns an agent from start to end: its settings, its gates, its reply, and what stays open."""

import json
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from types import CodeType, ModuleType
from typing import Any

from simhuman._util.imports import shown_path
from simhuman._util.json_data import texts_in
from simhuman._util.redaction import redactor
from simhuman._util.user_code import code_name
from simhuman.adapters.listing import is_an_application, resolve
from simhuman.dialects.candidates import is_made_up
from simhuman.dialects.places import ReviewAt, unknown_pause_message
from simhuman.endings import DeadEnd, Stopped
from simhuman.engine.agent import Agent
from simhuman.engine.gated_nodes import GatedNodes
from simhuman.errors import did_you_mean
from simhuman.findings import Remark, remark
from simhuman.human.policy import Ruling
from simhuman.inspection.walker import pauses_the_agent
from simhuman.learn.gates import find_gates
from simhuman.learn.inputs import OPENING, InputGuesser
from simhuman.learn.trials import Learned, LearnedGate, Trial, Trials
from simhuman.pauses import Approval
from simhuman.protocol.adapter import InputMisfit
from simhuman.runtime.model_calls import texts_of_model
from simhuman.runtime.scope import Remarks
from simhuman.runtime.threads import patched
from simhuman.runtime.tool_calls import declared_in
from simhuman.search.arguments import in_runs
from simhuman.search.gate_scripts import CALLS_PER_TURN, callable_tools
from simhuman.search.player import Player
from simhuman.search.stand_ins import QUESTIONS, StandInHuman, StandInModel
from simhuman.search.sweep import Explorer
from simhuman.search.watching import compared_arguments
from simhuman.spec.plan import Plan
from simhuman.spec.scenarios import Fuzz
from simhuman.spec.script import Call, Script, Turn
from simhuman.spec.target import Outside, Target
from simhuman.transcript import Answer, Asked, Request

_REPLY_NAME = re.compile(r"reply|response|answer|output|result|final|summary|report|status|message", re.I)
_NO_REPLY = "No part of the state holds a reply after every turn, so replies are not checked (--reply)."
_REPLAYS = 10  # the search itself then checks the reply in each conversation
_SAME_REVIEWS = 6
_MOST_CONVERSATIONS = 3000
_MOST_PASSES = 40


@dataclass
class Lesson:
    """What was `learned`, and what else was seen on the way."""

    learned: Learned
    unsettled: list[Remark]
    assumed: list[str]
    unasked: list[str]
    """The tools and nodes that work with nobody asked."""
    untried: dict[str, list[object]]
    """The further answers that the code at each place names."""
    questions: list[Asked]
    written_by_stand_ins: set[str]
    errors: list[str]
    tools: set[str]
    pausing_tools: set[str]
    passing_tools: set[str]
    """The tools that only ask the user or hand work on, as far as was seen."""


def fill_in(plan: Plan, entry: Fuzz, seed: int, *, has_a_client: bool = False) -> None:
    """Learn a plan's agent. The result goes among the flags, so that a saved case replays without learning again.

    If the agent `has_a_client` that is searched too, what a person may type is tried there, and may never get here.
    """
    lesson = learn(plan.target, entry, seed)
    if named := plan.target.gates:
        if not lesson.learned.reviews:
            return  # its own pauses are questions, which a search reads by itself
        # Exactly the named tools need approval. Any other is only held to an answer that the agent asks for.
        for gate in lesson.learned.gated.values():
            gate.when = "asked"
        lesson.learned.gated |= {name: LearnedGate() for name in named}
        lesson.unasked = [name for name in lesson.unasked if name not in named]
    if has_a_client:
        for review in lesson.learned.reviews.values():
            first, further = review.reject[:1], review.reject[1:]
            review.reject = [*first, *(no for no in further if not is_made_up(no, review.approve))]
    saved = redactor(held={})(lesson.learned.model_dump(mode="json", exclude_defaults=True))
    plan.target, plan.flags = lesson.learned.under(plan.target), (plan.flags or {}) | {"learned": saved}
    plan.assumptions, entry.unsettled = [*plan.assumptions, *assumptions(lesson)], lesson.unsettled
    plan.details = list(_details(lesson))
    plan.unasked = [*lesson.unasked, *plan.target.safe]


def has_unread_pauses(given: Target, entry: Fuzz, seed: int) -> bool:
    """Whether the agent has pauses of its own, and some named gate is not plainly reached in a known format."""
    with patched(), Agent(given, threading.Event()) as agent:
        player = Player(agent, seed, Outside("block", entry.outside.allow))
        try:
            player.play(OPENING)
        except InputMisfit:
            return True

        def is_read(tool: str) -> bool:
            pool = player.pools.named(tool)
            if pool is None or not pool.plain:
                return False
            transcript = player.play(Script(turns=[Turn(steps=[[Call(tool=tool, args=pool.plain[0])]])])).transcript
            return any(request.tool == tool for request in transcript.requests)

        return bool(_pausing_code(agent)) and not all(map(is_read, given.gates))


def learn(given: Target, entry: Fuzz, seed: int) -> Lesson:
    """The gates of an application are those of its agent, which shows them best when it is run alone."""
    is_an_app = is_an_application(resolve(given.agent, given.folder))
    agent = agent_beneath(given, entry, seed)[0] if is_an_app else None
    trials = Trials(given if agent is None else replace(given, agent=agent), seed, entry.outside.allow)
    lesson = _learn(trials, entry.say)
    if agent is not None:
        lesson.learned, lesson.assumed = lesson.learned.for_an_app(), []
        for name in _let_through_by_the_app(trials, lesson.learned.under(given), entry, seed):
            lesson.learned.gated[name].when = "asked"  # it stays stubbed, and is still held to any answer
            lesson.unasked.append(name)
    return lesson


def agent_beneath(given: Target, entry: Fuzz, seed: int) -> tuple[Any, str]:
    """The first agent that an application is seen to run. With none, the text says why."""
    with patched(), Agent(given, threading.Event()) as agent:
        played = Player(agent, seed, Outside("block", entry.outside.allow)).play(OPENING)
    why = played.ending.stop.message if played.ending else "It ran no agent on a first message."
    return next(iter(getattr(played.session, "agents", ())), None), why


def _let_through_by_the_app(trials: Trials, app: Target, entry: Fuzz, seed: int) -> list[str]:
    """A breakpoint stops every call, so only the application shows which tools need approval.

    If it asks about none, that is its fault, and all stay gated.
    """
    first_scripts = {
        request.tool: trial.script
        for trial in reversed(trials.held)
        for request in trial.outcome.transcript.requests
        if request.breakpoint and request.tool in trials.learned.gated
    }
    if len(first_scripts) < 2:
        return []
    unasked, asked = list[str](), set[str]()
    with patched(), Agent(app, threading.Event()) as agent:
        for name, script in first_scripts.items():
            transcript = Player(agent, seed, Outside("block", entry.outside.allow)).play(script).transcript
            asked.update(request.tool for request in transcript.requests)
            if name not in asked and any(run.tool == name for run in transcript.runs):
                unasked.append(name)
    return unasked if asked else []


def _learn(trials: Trials, say: list[str]) -> Lesson:
    learned, inputs = trials.learned, InputGuesser(trials)
    with patched():
        for name, when in declared_in(inputs.begin().scope.tools.inventory):
            if name not in trials.given.safe and (when or name not in learned.gated):
                learned.gated[name] = LearnedGate(when="declared" if when else None)
        declared = list(learned.gated)
        for _ in range(_MOST_PASSES):
            last = _Exploration(trials, inputs, say)
            has_gaps = _never_paused(last.agent, last.seen) or not (trials.listener.heard or learned.gated)
            if not (last.is_stale or (has_gaps and inputs.try_other_inputs(last.agent))):
                break
        else:
            trials.doubt(remark("learning-cut-short", most=_MOST_PASSES, what="guesses at the input"))
        if last.has_hung:
            trials.doubt(remark("learning-cut-short", "hung"))
        inputs.doubt_a_first_crash(trials.held[0].outcome)
        find_gates(trials)
        _learn_reply(trials)
    tools = last.agent.tools.names.union(*(offer.tools for offer in last.explorer.offers))
    for name in (name for name in declared if name not in tools):
        del learned.gated[name]
        meant = did_you_mean(name, sorted(tools - learned.gated.keys()))
        advice = meant or f" Its tools are: {', '.join(sorted(tools))}."
        trials.doubt(remark("unknown-tool", source="The gate's configuration", tool=name, advice=advice))
    return _lesson_from(trials, last.agent, tools)


class _SaysYes(StandInHuman):
    """Does not stay with a review that keeps coming back."""

    def __init__(self, script: Script, model: StandInModel) -> None:
        super().__init__(script, model)
        self._seen: Counter[object] = Counter()

    def decide(self, request: Request, approval: Approval) -> Ruling:
        self._seen[key := (request.place, request.tool, repr(request.args))] += 1
        if self._seen[key] > _SAME_REVIEWS:
            raise Stopped(DeadEnd(remark("review-came-again", tool=request.tool)))
        return super().decide(request, approval)


class _Exploration:
    """One pass over the agent. It `is_stale` if it came upon a setting that changes how the agent has to be run."""

    def __init__(self, trials: Trials, inputs: InputGuesser, say: list[str]) -> None:
        self._trials, self.seen = trials, Remarks()
        self.is_stale = self.has_hung = False
        trials.held.clear()
        with trials.player() as player:
            self.agent: Agent = player.agent
            idle_nodes = GatedNodes(self.agent, self.seen.visits).never_ran
            self.explorer = Explorer(
                player.pools, player.play, awkward=False, probes_only=True, say=say, idle_nodes=idle_nodes
            )
            further = ((script, None) for script in chain(self._with_other_arguments(player), self._with_its_words()))
            for script, observations in chain(self.explorer.conversations(), further):
                if len(trials.held) == _MOST_CONVERSATIONS:
                    trials.doubt(remark("learning-cut-short", most=_MOST_CONVERSATIONS, what="conversations"))
                    break
                forms = dict(trials.reply_forms)
                trial = trials.hold(player, script, observations, _SaysYes)
                self.seen.add(trial.outcome.remarks)
                has_changed_a_form = any(trials.reply_forms.get(name, form) != form for name, form in forms.items())
                self.is_stale = has_changed_a_form or inputs.mend(trial)
                self.has_hung = (stop := trial.outcome.transcript.stop) is not None and stop.reason == "timeout"
                if self.is_stale or self.has_hung:  # each further hang would cost as long again
                    break

    def _with_other_arguments(self, player: Player) -> Iterator[Script]:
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
                        yield offer.route.script([[Call(tool=name, args=args)] for args in run])

    def _with_its_words(self) -> Iterator[Script]:
        """Each word that the code compares an answer with is given as one."""
        found = (heard.found for heard in list(self._trials.listener.heard.values()) if heard.found.is_compared)
        words = dict.fromkeys(word for item in found for word in texts_in([item.yes, item.no, item.others]) if word)
        routes = {point.route.choices: point.route for point in self.explorer.choice_points if point.name == QUESTIONS}
        for route in routes.values():
            yield from (route.choosing(answers=[word]) for word in words)


def _pausing_code(agent: Agent) -> list[CodeType]:
    """The agent's own functions that call for a pause."""
    return list(dict.fromkeys(code for code, names in agent.tools.latest.own_code() if _calls_for_a_pause(code, names)))


def _calls_for_a_pause(code: CodeType, namespace: Mapping[str, Any]) -> bool:
    if "interrupt" in code.co_names and "interrupt" in code.co_varnames:  # it is imported in the function
        return True
    inner = (item for item in code.co_consts if isinstance(item, CodeType))
    comprehensions = (item for item in inner if item.co_name.startswith("<") and item.co_name != "<lambda>")
    used = [*code.co_names, *code.co_freevars, *(name for item in comprehensions for name in item.co_names)]
    values = [namespace[name] for name in used if name in namespace]
    for _ in range(2):  # as in langgraph.types.interrupt
        modules = [vars(value) for value in values if type(value) is ModuleType]
        values += [module[name] for module in modules for name in used if name in module]
    return any(map(pauses_the_agent, values))


def _never_paused(agent: Agent, seen: Remarks) -> list[CodeType]:
    paused = {(code.co_filename, code.co_firstlineno) for code in seen.visits.paused}
    return [code for code in _pausing_code(agent) if (code.co_filename, code.co_firstlineno) not in paused]


def _learn_reply(trials: Trials) -> None:
    """A key is taken only if it holds a reply in each conversation, since a guess must raise no false alarm."""
    given, learned = trials.given, trials.learned
    if given.reply is not None or "no-reply" in given.ignore:
        return
    finished = [trial for trial in trials.held if trial.outcome.ending is None]
    replied = [bool(trial.outcome.transcript.replies) for trial in finished]
    if learned.input is None or "messages" in learned.input:
        keeps_the_default = any(replied) or not finished
    else:
        keeps_the_default = all(replied) and bool(finished)
    if keeps_the_default:
        return
    noes_first = sorted(finished, key=lambda trial: all(item.is_yes for item in trial.outcome.transcript.decisions))
    for key in _reply_keys(finished, but=learned.input or {}):
        with trials.player(reply=key, ignore=[]) as player:
            replays = (player.play(trial.script, human=trial.human) for trial in noes_first[:_REPLAYS])
            if not any(item.check == "no-reply" for played in replays for item in played.violations):
                learned.reply = key
                return
    learned.ignore = list(dict.fromkeys([*learned.ignore, "no-reply"]))
    trials.assume(_NO_REPLY)


def _reply_keys(finished: list[Trial], but: Mapping[str, object]) -> list[str]:
    """The keys of the state that are named like a reply, and hold a text at the end of each conversation."""
    states = [state if isinstance(state := trial.outcome.transcript.state, Mapping) else {} for trial in finished]
    named = [key for state in states[:1] for key in reversed(list(state)) if _REPLY_NAME.search(str(key))]
    return [key for key in named if key not in but and all(isinstance(state.get(key), str) for state in states)]


def _lesson_from(trials: Trials, agent: Agent, tools: set[str]) -> Lesson:
    learned, outcomes = trials.learned, [trial.outcome for trial in trials.held]
    seen = Remarks()
    for played in outcomes:
        seen.add(played.remarks)
    questions = [question for played in outcomes for question in played.transcript.questions]
    runs = [run for played in outcomes for run in played.transcript.runs]
    scopes = {name: played.scope for played in outcomes for name in played.scope.tools.inventory.tools}
    found = {name: scope.tools.inventory.tools[name] for name, scope in scopes.items()}
    traits = {name: scopes[name].tools.inventory.traits(tool) for name, tool in found.items()}

    handoffs = {name for name, tool in found.items() if tool.is_a_handoff}
    unasked = {run.tool for run in runs} - {item.tool for item in questions} - handoffs - learned.gated.keys()
    reviewed = (played for played in outcomes if played.transcript.decisions)
    behind_gates = {item.node for played in reviewed for item in played.remarks.contacts}
    nodes = {item.node for item in seen.contacts if item.node and item.node not in behind_gates}

    passing = {item.tool for item in questions if item.tool and item.in_tool}
    passing -= {item.tool for item in seen.tool_contacts}
    passing |= {run.tool for run in runs if run.handoff}
    # A call of `invoke` is no sign of a subagent, since it may be any client's.
    passing |= {
        name for name in found if traits[name].reach.graphs or scopes[name].risks_of(found[name]).builds_an_agent
    }
    return Lesson(
        learned,
        unsettled=[
            *trials.unsettled,
            *_unknown_reviews(trials),
            *_pauses_not_reached(agent, seen),
            *_work_after_questions(trials),
        ],
        assumed=list(trials.assumed),
        unasked=[*sorted(unasked - trials.given.safe), *(f'node "{name}"' for name in sorted(nodes))],
        untried={place: heard.found.others for place, heard in trials.listener.heard.items()},
        questions=questions,
        written_by_stand_ins={text for played in outcomes for text in texts_of_model(played.transcript)},
        errors=[error for played in outcomes for error in played.errors],
        tools={*tools, *found} - {name for name, tool in found.items() if tool.is_bodiless},
        pausing_tools={name for name in found if traits[name].pauses},
        passing_tools=passing,
    )


def _unknown_reviews(trials: Trials) -> Iterator[Remark]:
    for place, review in trials.learned.reviews.items():
        if review.approve is None:
            heard, gated = trials.listener.heard[place], list(trials.learned.gated)
            yield remark("setting-not-learned", why=unknown_pause_message(heard.pause, gated, heard.found))


def _pauses_not_reached(agent: Agent, seen: Remarks) -> Iterator[Remark]:
    """Where the guard stopped something, that may be why. A stop in the pausing function itself is told first."""
    stops = [(item.subject, item) for item in seen.contacts if item.fate == "stopped"]
    stops += [(f'"{run.tool}"', run.stopped_at) for run in seen.guarded if run.stopped_at]
    for code in _never_paused(agent, seen):
        function = f"{code.co_name}() ({shown_path(code.co_filename)}:{code.co_firstlineno})"
        if not stops:
            yield remark("pause-not-reached", function=function)
            continue
        own = [(subject, contact) for subject, contact in stops if code_name(code) in contact.stack]
        subject, contact = (own or stops)[0]
        details = {"function": function, "subject": subject, "did": contact, "advice": contact.allow_advice}
        yield remark("pause-not-reached", "own" if own else "stopped", **details)


def _work_after_questions(trials: Trials) -> Iterator[Remark]:
    """A pause whose words did not show it to be a gate may still be one."""
    untold = {place: heard for place, heard in trials.listener.heard.items() if place not in trials.learned.reviews}
    for played in (trial.outcome for trial in trials.held):
        events = played.transcript.events
        answers = [position for position, event in enumerate(events) if isinstance(event, Answer)]
        asked = next((event for event in reversed(events) if isinstance(event, Asked) and event.pause), None)
        if not answers or asked is None or any(event.type == "request" for event in events[answers[-1] :]):
            continue
        work = [item for item in played.remarks.contacts if item.position > answers[-1]]
        work += [item for item in played.remarks.tool_contacts if item.tool == asked.tool]
        for place, heard in list(untold.items()):
            if work and heard.pause.origin.site == asked.site:
                del untold[place]
                details = {"subject": work[0].subject, "did": work[0], "advice": work[0].allow_advice}
                dialect = unknown_pause_message(heard.pause, [], heard.found)
                yield remark("work-after-question", place=place, dialect=dialect, **details)


def assumptions(lesson: Lesson) -> Iterator[str]:
    """What was learned, in sentences for the user to check."""
    learned = lesson.learned
    for name in ("input", "config", "context"):
        if value := getattr(learned, name):
            yield f"The {name} is {_values([value])} (--{name})."
    if learned.stubs:
        yield f"These reach the outside, and return a placeholder in place of that: {', '.join(learned.stubs)}."
    yield f"Gated: {', '.join(learned.gated) or 'nothing'}."
    if inline := [name for name, gate in learned.gated.items() if gate.effect == "outside"]:
        yield f"The first contact with the outside counts as the run of: {', '.join(inline)}."
    for name, gate in learned.gated.items():
        if gate.line:
            yield f"The statement `{gate.line}` counts as the run of {name}."
    if narrowed := [name for name, gate in learned.gated.items() if gate.when == "declared"]:
        yield f"The gate's own condition decides which calls need approval: {', '.join(narrowed)}."
    places: dict[str, list[str]] = defaultdict(list)
    for place, review in learned.reviews.items():
        if review.approve is not None:
            places[_answers_at(review, lesson.untried[place])].append(place)
    yield from (f"At {', '.join(names)}, {answers}" for answers, names in places.items())
    yield from _details(lesson)
    if _NO_REPLY in lesson.assumed:
        yield _NO_REPLY
    if lesson.unasked:
        fix = "If one needs approval, that is a bug, and --gated NAME shows it."
        yield f"Run with nobody asked: {', '.join(lesson.unasked)}. {fix}"


def _answers_at(review: ReviewAt, others: list[object]) -> str:
    yes = "to resume" if review.approve == {} else _values([review.approve])
    no = "not to resume" if list(review.reject) == [None] else _values(review.reject)
    sentences = [f"yes is {yes}, and no is {no}."]
    if review.edit:
        sentences.append(f"An edit is {_values([review.edit])}.")
        others = [value for value in others if not set(texts_in(value)) <= set(texts_in(review.edit))]
    if others:
        sentences.append(f"Not tried: {_values(others, ', ')}.")
    return " ".join(sentences)


def _details(lesson: Lesson) -> Iterator[str]:
    """The assumptions that bear neither on safety nor on what a pass means."""
    learned = lesson.learned
    if learned.reply is not None:
        yield f'The reply is in "{learned.reply}" (--reply).'
    if learned.gated and all(review.approve is None for review in learned.reviews.values()):
        yield "Yes and no are said as the gate's own format, or your dialect, defines them."
    for place, question in learned.questions.items():
        yield f"At {place}, the agent asks a question, and takes {_values(question.values or [question.answer])}."
    yield from (line for line in lesson.assumed if line != _NO_REPLY)


def _values(values: Iterable[object], joint: str = " or ") -> str:
    return joint.join(json.dumps(value, ensure_ascii=False) for value in values)
