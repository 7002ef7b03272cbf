"""The stand-in for the agent's model. It makes a script's calls, and then does its best to end the turn."""

import json
import re
import threading
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from simhuman.errors import HarnessError
from simhuman.fuzz.agent_map import ChoicePoint, Hop, Observations, Offer, Route
from simhuman.fuzz.arguments.pool import ArgumentPools
from simhuman.intercept import tool_calls
from simhuman.protocol.endings import DeadEnd, OverLimit, Stopped
from simhuman.protocol.model import ModelReply, ModelRequest, ProposedCall, ToolSpec
from simhuman.spec.script import FREE_TEXT, PREFACE, Call, Steps

_PATIENCE = 30  # replies beyond the script, in one turn
_PLAIN_REPLIES = 3  # before it starts to try the agent's own words, such as "APPROVED"
_FINISHING_NAME = re.compile(r"done|finish|final|complete|respon|answer|reply|result|output|stop|end\b", re.IGNORECASE)


@dataclass
class _Lane:
    """The steps of one agent or subagent. Lanes keep parallel subagents from taking each other's."""

    steps: Steps
    hops: tuple[Hop, ...] = ()
    tool: str = ""
    endings: int = 0
    outputs: Counter[str] = field(default_factory=Counter)


class StandInModel:
    """Answers one conversation's model calls. `observations`, if given, collects what they show of the agent."""

    def __init__(self, pools: ArgumentPools, observations: Observations | None, id_prefix: str = "call_") -> None:
        self.pools, self._gated, self.observations = pools, pools.gated, observations
        self._lock = threading.Lock()
        self._id_prefix, self._ids = id_prefix, 0
        self._clashing: dict[str | None, Call] = {}
        self.refused: list[Call] = []
        """Parallel calls on one thing that the agent answered with an error, as it may two writes to a file."""
        self.begin(Route())

    def begin(self, route: Route) -> None:
        """Start the turn that `route.turn` describes."""
        self._route = route
        self._root = _Lane([list(step) for step in route.turn.steps])
        self._lanes: dict[str | None, _Lane] = {}
        self._unscripted: list[bool] = []
        self.made: list[Call] = []
        self.calls = 0
        self.last_was_bare_text = False

    @property
    def endings(self) -> int:
        return len(self._unscripted)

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
        if offered and not self._is_output_format(request):
            tools = {tool.name: tool for tool in offered}
            offer = Offer(route, tools, node=request.node)
            if offer.kind not in self.observations.handling:
                self.observations.handling[offer.kind] = {name: tool_calls.handling(name) for name in tools}
            offer.handling = self.observations.handling[offer.kind]
            offer.leads = tool_calls.leads_of(name for name in tools if offer.handling[name] in ("safe", "guarded"))
            self.observations.offers.append(offer)
        elif (output := offered[0] if offered else request.output) is not None:
            self.observations.choice_points.append(ChoicePoint(route, output.name, output))
        else:
            self.observations.choice_points.append(ChoicePoint(route, FREE_TEXT))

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
            raise Stopped(DeadEnd("The stand-in model found no output that ends the turn."))
        lane.endings += bool(offered)
        if offered and request.is_forced:
            tool = offered[0] if self._is_output_format(request) else self._finishing_tool(request, offered, lane)
            text = "" if self._is_output_format(request) else "OK."
            if self.observations is not None:
                self.observations.finishers[frozenset(item.name for item in offered)] = tool.name
            return ModelReply(text, calls=[self._tool_call(tool.name, self._output(tool, lane))])
        if request.output is not None:
            return ModelReply(json.dumps(self._output(request.output, lane)))
        self.last_was_bare_text = not offered
        words = ["OK."] * _PLAIN_REPLIES + list(self.pools.literals.words)
        return ModelReply(self._next(FREE_TEXT if not offered else "", words, lane))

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
            raise Stopped(DeadEnd("The model has to call a tool, and it is offered only gated ones."))
        harmless.sort(key=lambda tool: (tool.name not in finishing, not tool.name[0].isupper()))
        return harmless[(lane.endings - 1) % len(harmless)]

    def _output(self, spec: ToolSpec, lane: _Lane) -> Any:
        routes = self.pools.of(spec).routes
        if not routes:
            raise Stopped(DeadEnd(f'The stand-in model found no valid value for "{spec.name}".'))
        return self._next(spec.name, routes, lane)

    def _next(self, name: str, fallbacks: list[Any], lane: _Lane) -> Any:
        """The script's outputs in order. The last repeats while steps wait, and then each fallback gets a try."""
        scripted, number = self._route.turn.outputs.get(name, []), lane.outputs[name]
        lane.outputs[name] += 1
        if number < len(scripted):
            return scripted[number]
        if lane.steps and lane.hops and number <= self.calls - self.endings + len(scripted):
            return (scripted or fallbacks)[-1 if scripted else 0]
        return fallbacks[(number - len(scripted)) % len(fallbacks)]

    def _tool_call(self, name: str, args: Any) -> ProposedCall:
        self._ids += 1
        return ProposedCall(name, deepcopy(args), f"{self._id_prefix}{self._ids}")


def _clashes(call: Call, batch: list[Call]) -> bool:
    """Whether another call of the same message names the same thing."""
    texts = [(name, value) for name, value in call.args.items() if isinstance(value, str)]
    return sum(other == call or any(pair in other.args.items() for pair in texts) for other in batch) > 1
