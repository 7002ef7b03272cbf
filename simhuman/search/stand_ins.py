"""The stand-ins for the agent's model and for the human. They follow a script, and then try to end the turn."""

import json
import re
import threading
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import takewhile
from string import ascii_lowercase
from typing import Any

from simhuman._util.json_data import map_texts, steady, texts_in
from simhuman.dialects.questions import options_in_text
from simhuman.endings import DeadEnd, OverLimit, Stopped
from simhuman.engine.conversation import Utterance
from simhuman.errors import HarnessError, SimulatorError
from simhuman.findings import remark
from simhuman.human.policy import Ruling
from simhuman.inspection.walker import ask, node_path
from simhuman.pauses import Approval, Question
from simhuman.protocol.model import ModelReply, ModelRequest, ProposedCall, ToolSpec
from simhuman.record import ToolCode
from simhuman.runtime import tool_calls
from simhuman.runtime.place import locate
from simhuman.runtime.tool_calls import Handling
from simhuman.search.arguments import ArgumentPools, described, plain
from simhuman.spec.script import FREE_TEXT, PREFACE, Call, Review, Script, Steps, Turn
from simhuman.transcript import Answer, Args, DecisionKind, DisruptionKind, Request, Transcript

Ranked = tuple[int, Script]
"""A script and its urgency. The lowest rank is played first."""
SINGLES, PAIRS, PROBES, FURTHER, VALUES = range(5)
"""A script of the rank `VALUES` tries many values in one conversation, on a route that is known."""
_PATIENCE = 30  # replies beyond the script, in one turn
_MOST_CHAT_ROUNDS = 5
_PLAIN_REPLIES = 3  # before it starts to try the agent's own words, such as "APPROVED"
_FINISHING_NAME = re.compile(r"done|finish|final|complete|respon|answer|reply|result|output|stop|end\b", re.IGNORECASE)
_ASKS_FOR_JSON = re.compile(r'json|\{\s*"\w+"\s*:', re.IGNORECASE)
QUESTIONS = "questions"
_NEAREST: dict[DecisionKind, tuple[DecisionKind, ...]] = {
    "approve": ("approve", "edit", "reject", "respond"),
    "edit": ("edit", "approve", "reject", "respond"),
    "reject": ("reject", "respond", "approve", "edit"),
    "respond": ("respond", "reject", "approve", "edit"),
}
LIKELY_ANSWERS = ("1", "yes", "2030-01-01", "a@example.com", "no")  # for an agent that asks until it can parse one


@dataclass(frozen=True)
class Hop:
    """A call on a route. What follows happens inside it, if the route `enters` it, or else after it."""

    call: Call
    enters: bool


@dataclass(frozen=True)
class Route:
    """A conversation up to some point: whole `earlier` turns, then `turn` with the steps in `hops`."""

    earlier: tuple[Turn, ...] = ()
    turn: Turn = field(default_factory=Turn)
    hops: tuple[Hop, ...] = ()

    def turn_with(self, steps: Steps) -> Turn:
        for hop in reversed(self.hops):
            steps = [[hop.call.but(inside=steps)]] if hop.enters else [[hop.call], *steps]
        return self.turn.but(steps=steps)

    def script(self, *turns: Steps | Turn) -> Script:
        """A conversation that goes this way in each of its turns, and then takes that turn's steps."""
        own = (turn if isinstance(turn, Turn) else self.turn_with(turn) for turn in turns)
        return Script(turns=[*self.earlier, *own])

    def choosing(self, **choices: object) -> Script:
        """A conversation that goes this way and no further, with some fields of its turn changed."""
        return self.script(self.turn_with([]).but(**choices))

    def turn_writing(self, name: str, value: object) -> Turn:
        """A turn that goes this way, in which the model gives this value for its output of that name."""
        return self.turn_with([]).but(outputs=self.turn.outputs | {name: [value]})

    def writing(self, name: str, value: object) -> Script:
        return self.script(self.turn_writing(name, value))

    @property
    def subagents(self) -> tuple[str, ...]:
        return tuple(f"{hop.call.tool}{hop.call.args}" for hop in self.hops if hop.enters)

    @property
    def choices(self) -> str:
        return repr((self.turn.text, self.turn.outputs, self.turn.answers))


@dataclass
class Offer:
    """A model that is offered tools. Or, with no tools, a place where the agent asks for approval by itself."""

    route: Route
    tools: dict[str, ToolSpec] = field(default_factory=dict)
    handling: dict[str, Handling] = field(default_factory=dict)
    node: object = None
    risks: dict[str, ToolCode] = field(default_factory=dict)
    """For each tool that would run."""
    asks_about: str | None = None
    finishers: set[str] = field(default_factory=set)

    @property
    def kind(self) -> object:
        """What offers share when they differ only in the choices that lead to them."""
        entered = tuple(hop.call.tool for hop in self.route.hops if hop.enters)
        return frozenset(self.tools), self.node, self.route.subagents if self.asks_about else entered, self.asks_about

    def hands_work_on(self, tool: str) -> bool:
        return tool in self.risks and self.risks[tool].hands_work_on


@dataclass
class ChoicePoint:
    """A choice that may change the agent's way: a structured or free-text output, or the answer to a question."""

    route: Route
    name: str
    output: ToolSpec | None = None
    options: int = 0
    question: str = ""

    def is_chosen_in(self, turn: Turn) -> bool:
        return bool(turn.answers) if self.name == QUESTIONS else self.name in turn.outputs


@dataclass
class Observations:
    """What one conversation came across."""

    offers: list[Offer] = field(default_factory=list)
    choice_points: list[ChoicePoint] = field(default_factory=list)
    finishers: dict[object, str] = field(default_factory=dict)
    """For each model that has to call a tool, the one that it ended its turn with."""


@dataclass
class _Lane:
    """The steps that are left for one agent or subagent. Parallel subagents must not take each other's."""

    steps: Steps
    hops: tuple[Hop, ...] = ()
    tool: str = ""
    endings: int = 0
    outputs: Counter[str] = field(default_factory=Counter)


class StandInModel:
    """Answers one conversation's model calls. `observations`, if given, collects what they show of the agent."""

    def __init__(self, pools: ArgumentPools, observations: Observations | None, id_prefix: str) -> None:
        self.pools, self._gated, self.observations = pools, pools.gated, observations
        self._lock = threading.Lock()
        self._id_prefix, self._ids = id_prefix, 0
        self._clashing: dict[str | None, Call] = {}
        self.refused: list[Call] = []
        """Parallel calls on one thing that the agent answered with an error, as it may two writes to a file."""
        self.unread: set[str] = set()
        """The names of the replies that were to be JSON, and whose form is not known yet."""
        self.has_guessed_json = False
        self.echoes = False
        """If set, what it writes of its own accord depends on its prompt, as a real model's words do."""
        self._earlier: dict[object, str] = {}
        self.begin(Route())

    def begin(self, route: Route) -> None:
        """Start the turn that `route.turn` describes."""
        self._route = route
        self._root = _Lane([list(step) for step in route.turn.steps])
        self._lanes: dict[str | None, _Lane] = {}
        self._unscripted: list[bool] = []
        """For each reply beyond the script, whether the model was free to call a tool or not to."""
        self.made: list[Call] = []
        self.calls = self._restated_after = 0
        self.last_was_bare_text = False

    @property
    def endings(self) -> int:
        """How often it has tried to end this turn."""
        return len(self._unscripted)

    @property
    def steps_left(self) -> int:
        return len(self._root.steps)

    def route_so_far(self, lane: _Lane | None = None) -> Route:
        """The way to the calls that a subagent, or else the root agent, has made in this turn."""
        return Route(self._route.earlier, self._route.turn, (lane or self._root).hops)

    def __call__(self, request: ModelRequest) -> ModelReply:
        if request.role != "agent":
            raise HarnessError(
                "One of the suite's checks calls a model, and a search calls none. Make it an expectation."
            )
        with self._lock:
            self.calls += 1
            self._note_refusals(request)
            lane = self._lane_of(request)
            offered = request.offered
            self._observe(request, lane, offered)
            self.last_was_bare_text = False
            return self._scripted(request, lane, offered) or self._ending(request, lane, offered)

    def _echoed(self, text: str, request: ModelRequest) -> str:
        """A word that stands for the prompt is added to a text that is only a filler."""
        if not self.echoes or text not in ("OK.", plain({})):
            return text
        digest = sha256(steady([message.content for message in request.messages]).encode(errors="replace")).digest()
        return f"{text} {''.join(ascii_lowercase[byte % 26] for byte in digest[:6])}"

    def _note_refusals(self, request: ModelRequest) -> None:
        for message in takewhile(lambda message: message.role != "ai", reversed(request.messages)):
            if message.is_error and message.answers[0] in self._clashing:
                self.refused.append(self._clashing.pop(message.answers[0]))

    def _lane_of(self, request: ModelRequest) -> _Lane:
        for tool, call_id in request.inside:
            if call_id in self._lanes:
                return self._lanes[call_id]
            # A tool that was invoked with plain arguments has no call id.
            if lanes := [lane for lane in self._lanes.values() if lane.tool == tool]:
                return next((lane for lane in lanes if not lane.endings), lanes[-1])
        return self._root

    def _observe(self, request: ModelRequest, lane: _Lane, offered: Sequence[ToolSpec]) -> None:
        if self.observations is None:
            return
        route = self.route_so_far(lane)
        output = self._json_in_text(request)
        if offered and not self._is_output_format(request):
            tools = {tool.name: tool for tool in offered}
            offer = Offer(route, tools, node=request.node)
            if offer.kind not in self.pools.handling:
                self.pools.handling[offer.kind] = {name: tool_calls.handling(name) for name in tools}
            offer.handling = self.pools.handling[offer.kind]
            offer.risks = tool_calls.risks_of(name for name in tools if offer.handling[name] in ("safe", "guarded"))
            self.observations.offers.append(offer)
            output = output or request.output  # one of its forms may run a function
        else:
            output = output or (offered[0] if offered else request.output)
        if output is not None or not offered:
            self.observations.choice_points.append(ChoicePoint(route, output.name if output else FREE_TEXT, output))

    def _is_output_format(self, request: ModelRequest) -> bool:
        """Structured output often comes as a tool that has to be called, and that has no body."""
        name, is_only_choice = request.offered[0].name, request.is_forced and len(request.offered) == 1
        return is_only_choice and name not in self._gated and tool_calls.handling(name) in ("schema", "unobservable")

    def _scripted(self, request: ModelRequest, lane: _Lane, offered: Sequence[ToolSpec]) -> ModelReply | None:
        names = {tool.name for tool in offered}
        # An agent that took over in an earlier turn still has the conversation, so the way to it is not needed again.
        while lane.steps[1:] and all(
            item.tool not in names and tool_calls.is_a_handoff(item.tool) for item in lane.steps[0]
        ):
            lane.steps.pop(0)
        step = lane.steps[0] if lane.steps else []
        ready = [item for item in step if item.tool in names and tool_calls.handling(item.tool) != "unobservable"]
        if not ready:
            return None
        ready = ready if request.parallel else ready[:1]
        for item in ready:
            step.remove(item)
        if not step:
            lane.steps.pop(0)
        calls = [self._tool_call(item.tool, item.args) for item in ready]
        for item, made in zip(ready, calls, strict=True):
            if item.review.kind in ("approve", "edit") and _clashes(item, ready):
                self._clashing[made.id] = item
            inside = [list(step) for step in item.inside]
            self._lanes[made.id] = _Lane(inside, (*lane.hops, Hop(item.but(inside=[]), True)), item.tool)
        lane.hops += tuple(Hop(item, False) for item in ready)
        self.made += ready
        # A call may be the agent's way to end a turn, and the silence would then be the stand-in's own.
        text = "" if self._gated & {item.tool for item in ready} else "OK."
        return ModelReply(str(next(iter(self._route.turn.outputs.get(PREFACE, ())), text)), calls=calls)

    def _ending(self, request: ModelRequest, lane: _Lane, offered: Sequence[ToolSpec]) -> ModelReply:
        self._unscripted.append(bool(offered) and not request.is_forced and request.output is None)
        if self.endings > _PATIENCE + 2 * len(self._lanes):
            if all(self._unscripted[-_PATIENCE:]):
                raise Stopped(OverLimit("replies", _PATIENCE))
            raise Stopped(DeadEnd(remark("turn-never-ends")))
        lane.endings += bool(offered)
        if offered and request.is_forced:
            if (again := self._restated(offered)) is not None:
                return again
            tool = offered[0] if self._is_output_format(request) else self._finishing_tool(request, offered, lane)
            text = "" if self._is_output_format(request) else "OK."
            if self.observations is not None:
                self.observations.finishers[frozenset(item.name for item in offered)] = tool.name
            return ModelReply(text, calls=[self._tool_call(tool.name, self._output(tool, lane, request))])
        if (watched := self.pools.watched_replies.get(_json_name(request))) is not None:
            return ModelReply(watched("\n".join(texts_in([message.content for message in request.messages]))))
        if (output := self._json_in_text(request)) is not None:
            self.last_was_bare_text = self.has_guessed_json = "title" not in output.parameters
        if (output := output or request.output) is not None:
            return ModelReply(json.dumps(self._output(output, lane, request)))
        self.last_was_bare_text = not offered
        words = ["OK."] * _PLAIN_REPLIES + list(self.pools.literals.words)
        text = self._next(FREE_TEXT if not offered else "", words, lane)
        if self._is_a_repeat(request, text) and text == "OK.":
            return ModelReply("OK, again.")
        return ModelReply(self._echoed(text, request))

    def _restated(self, offered: Sequence[ToolSpec]) -> ModelReply | None:
        """A model that has to make a gated call while one still waits is asked to check that one. It keeps it."""
        scope, names = locate().scope, {tool.name for tool in offered}
        waiting = [call for call in scope.ledger.waiting_calls if call.tool in names] if scope else []
        if not waiting or not self._gated.issuperset(names) or self._restated_after == len(self.made):
            return None
        self._restated_after = len(self.made)
        return ModelReply("", calls=[self._tool_call(waiting[-1].tool, waiting[-1].args)])

    def _json_in_text(self, request: ModelRequest) -> ToolSpec | None:
        """The form that the agent was seen to read from this reply."""
        if (name := _json_name(request)) is not None and name not in self.pools.reply_forms:
            self.unread.add(name)
        return self.pools.reply_forms.get(name or "")

    def _is_a_repeat(self, request: ModelRequest, reply: Any) -> bool:
        """A node that is resumed may send its prompt again. A real model then words its reply anew."""
        task = ask(lambda adapter: adapter.task_id())
        key = (task, repr([message.content for message in request.messages[-1:]]))
        is_same, self._earlier[key] = self._earlier.get(key) == repr(reply), repr(reply)
        return is_same and task is not None

    def _finishing_tool(self, request: ModelRequest, offered: Sequence[ToolSpec], lane: _Lane) -> ToolSpec:
        """When a tool has to be called, try first those that look like a way to finish."""
        finishing = {tool.name for tool in offered if _FINISHING_NAME.search(tool.name)}
        harmless = [
            tool
            for tool in reversed(offered)  # an agent's response format is bound last
            if tool.name not in self._gated
            and (tool_calls.handling(tool.name) != "unobservable" or tool.name in finishing)
        ]
        if not harmless:
            raise Stopped(DeadEnd(remark("only-gated-tools", tools=", ".join(tool.name for tool in offered))))
        harmless.sort(key=lambda tool: (tool.name not in finishing, not tool.name[0].isupper()))
        return harmless[(lane.endings - 1) % len(harmless)]

    def _output(self, spec: ToolSpec, lane: _Lane, request: ModelRequest) -> Any:
        pool = self.pools.of(spec)
        if not pool.routes:
            raise Stopped(DeadEnd(remark("no-valid-output", name=spec.name)))
        value = self._next(spec.name, pool.routes, lane)
        if spec.name in self.pools.reply_forms and not pool.is_valid(value):  # more is known of its form by now
            scripted, value = value if isinstance(value, dict) else {}, pool.routes[0]
            for name, item in scripted.items():
                if pool.is_valid(value | {name: item}):
                    value = value | {name: item}
        if self.echoes and pool.is_valid(echoed := map_texts(value, lambda text: self._echoed(text, request))):
            value = echoed
        return pool.reworded(value) if self._is_a_repeat(request, value) else value

    def _next(self, name: str, fallbacks: list[Any], lane: _Lane) -> Any:
        """The script's outputs in order. The last repeats while steps wait, and then each fallback gets a try."""
        scripted, number = self._route.turn.outputs.get(name, []), lane.outputs[name]
        lane.outputs[name] += 1
        if number < len(scripted):
            return scripted[number]
        if lane.steps and lane.hops and number <= self.calls - self.endings + len(scripted):
            return scripted[-1] if scripted else fallbacks[0]
        return fallbacks[(number - len(scripted)) % len(fallbacks)]

    def _tool_call(self, name: str, args: Any) -> ProposedCall:
        self._ids += 1
        return ProposedCall(name, deepcopy(args), f"{self._id_prefix}{self._ids}")


def _json_name(request: ModelRequest) -> str | None:
    """The name in `Turn.outputs` of a reply that has no schema, and that is to be JSON all the same."""
    if request.is_forced or (request.output is not None and request.output.parameters != {"type": "object"}):
        return None
    texts = (message.content for message in request.messages if message.role not in ("ai", "tool"))
    if request.output is None and not any(map(_ASKS_FOR_JSON.search, map(str, texts))):
        return None
    return f"JSON in {'/'.join(node_path()) or 'text'}"


def _clashes(call: Call, batch: list[Call]) -> bool:
    """Whether another call of the same message names the same thing."""
    texts = [(name, value) for name, value in call.args.items() if isinstance(value, str)]
    return sum(other == call or any(pair in other.args.items() for pair in texts) for other in batch) > 1


class StandInHuman:
    """Says, answers and decides what one user's script has. Beyond that it approves, and tries likely answers."""

    def __init__(self, script: Script, model: StandInModel) -> None:
        self._turns, self.model, self._pools, self._observations = script.turns, model, model.pools, model.observations
        self._spoken = 0
        self._begin(Route(turn=self._turns[0]))

    @property
    def turns(self) -> list[Turn]:
        """The turns with which a plain stand-in holds this same conversation."""
        return self._turns

    def _begin(self, route: Route) -> None:
        self._turn = route.turn
        self._pauses = self._answers = self._unprompted = self._chat_rounds = 0
        self._asked: Counter[str] = Counter()
        self._reviewed: Counter[int] = Counter()
        self.model.begin(route)

    def speak(self, question: Question | None, transcript: Transcript) -> Utterance | None:
        if self._spoken == 0 and self._pauses:
            self._spoken = 1  # the first turn went to a start that was paused
        if self._spoken == len(self._turns):
            return None
        turn = self._turns[self._spoken]
        self._begin(Route(tuple(self._turns[: self._spoken]), turn))
        self._spoken += 1
        if turn.is_answer and question is not None:
            option = turn.text if turn.text in question.options else None
            return Utterance(turn.text, Answer(text=turn.text, option=option, source="generated"))
        return Utterance(turn.text, new_thread=turn.new_thread, restart=turn.restart, failure=turn.failure)

    def disruption(self) -> DisruptionKind | None:
        self._pauses += 1
        if self._chat_rounds > len(self._turn.answers) + 1 and self._is_script_over:
            return "new-message"
        return self._turn.disruption if self._pauses - 1 == self._turn.disrupt_at else None

    @property
    def _is_script_over(self) -> bool:
        calls_are_over = not self.model.steps_left and len(self._reviewed) >= len(self.model.made)
        return (calls_are_over and self._unprompted >= len(self._turn.reviews)) or self._chat_rounds > _MOST_CHAT_ROUNDS

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        if transcript.questions[-1].site in self._pools.chat_loops:
            self._chat_rounds += 1
        return self._answer(question, transcript)

    def _answer(self, question: Question, transcript: Transcript) -> Answer:
        scripted, repeats = self._turn.answers, self._asked[question.text]
        is_scripted = self._answers < len(scripted) or (bool(scripted) and not repeats)
        choice = scripted[min(self._answers, len(scripted) - 1)] if is_scripted else repeats
        if repeats == 1 and not is_scripted and not question.options and question.schema is None:
            # It may have named its options, or the form that it wants.
            choice = next(iter(options_in_text(question.text)), None) or described(question.text, 0) or choice
        self._answers += 1
        self._asked[question.text] += 1
        return self.answer_with(question, choice)

    def answer_with(self, question: Question, choice: int | str) -> Answer:
        if question.schema is not None:
            return self._filled(question, choice if isinstance(choice, int) else len(choice))
        self._observe_question(question, len(question.options))
        if isinstance(choice, str) or not question.options:
            texts = (*LIKELY_ANSWERS, *self._pools.literals.words)
            return Answer(text=choice if isinstance(choice, str) else texts[choice % len(texts)], source="generated")
        option = question.options[choice % len(question.options)]
        if not question.multiple:
            return Answer(text=option, option=option, source="generated")
        chosen = list(question.options) if choice >= len(question.options) else [option]
        return Answer(text=", ".join(chosen), chosen=chosen, source="generated")

    def decide(self, request: Request, approval: Approval) -> Ruling:
        review = self._review_of(request)
        kind = next((kind for kind in _NEAREST[review.kind] if kind in request.allowed), review.kind)
        if kind != "edit":
            message = "No." if kind == "respond" and review.message is None else review.message
            return Ruling(kind, None if kind == "approve" else message, variant=review.variant)
        if review.rename is not None and approval.rename is not None:
            return Ruling(kind, changes=review.changes, rename=review.rename)
        scripted = review.changes if review.rename is None else {}
        return Ruling(kind, changes=scripted or self._small_edit(request))

    def _review_of(self, request: Request) -> Review:
        calls = [(number, call) for number, call in enumerate(self.model.made) if call.tool == request.tool]
        if calls:
            number, call = min(calls, key=lambda pair: (pair[1].args != request.args, self._reviewed[pair[0]]))
            self._reviewed[number] += 1
            if self._reviewed[number] == 1:
                return call.review
        elif self._observations is not None and not any(turn.disruption for turn in self._turns):
            self._observations.offers.append(Offer(self.model.route_so_far(), asks_about=request.tool))
        self._unprompted += 1
        reviews = self._turn.reviews
        return reviews[self._unprompted - 1] if self._unprompted <= len(reviews) else Review()

    def _small_edit(self, request: Request) -> Args:
        args = request.args or {}
        if (pool := self._pools.named(request.tool)) is not None:
            return pool.edit_of(args) if pool.is_valid(args) else {}
        # With no schema to go by, a number is the safest thing to change.
        numbers = [{name: value + 1} for name, value in args.items() if type(value) in (int, float)]
        texts = [{name: f"{value}x"} for name, value in args.items() if isinstance(value, str)]
        return next(iter(numbers + texts[::-1]), {})

    def _filled(self, question: Question, choice: int) -> Answer:
        pool = self._pools.of(ToolSpec("", "", question.schema))
        self._observe_question(question, len(pool.routes))
        values = pool.routes if choice < len(pool.routes) else form_values(self._pools, question)
        if not values:
            raise SimulatorError(f'No valid answer to "{question.text}" could be generated. Give it a dialect.')
        value = values[choice % len(values)]
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return Answer(text=text, option=text if text in question.options else None, value=value, source="generated")

    def _observe_question(self, question: Question, options: int) -> None:
        if self._observations is not None:
            point = ChoicePoint(self.model.route_so_far(), QUESTIONS, options=options, question=question.text)
            self._observations.choice_points.append(point)


def form_values(pools: ArgumentPools, question: Question) -> list[Any]:
    """The filled-in forms that a script's numbers stand for."""
    pool = pools.of(ToolSpec("", "", question.schema))
    return pool.routes + pool.uncapped_variants
