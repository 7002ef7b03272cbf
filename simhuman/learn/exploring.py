"""Calls each of an agent's tools by itself, and takes each branch, to come to all of its pauses."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from simhuman._util.json_data import texts_in
from simhuman.fuzz.agent_map import Observations
from simhuman.fuzz.explorer import Explorer
from simhuman.fuzz.player import Player
from simhuman.fuzz.stand_in_human import QUESTIONS, StandInHuman
from simhuman.fuzz.stand_in_model import StandInModel
from simhuman.fuzz.sweep import callable_tools
from simhuman.human.policy import Ruling
from simhuman.intercept.remarks import Remarks
from simhuman.learn.gaps import pausing_code
from simhuman.learn.inputs import InputGuesser
from simhuman.learn.trials import Trials
from simhuman.pauses import Approval
from simhuman.play.agent import Agent
from simhuman.play.holders import Holders
from simhuman.protocol.endings import DeadEnd, Stopped
from simhuman.spec.script import Call, Script
from simhuman.transcript import Request

_MOST_CONVERSATIONS = 200
_MOST_VARIANTS = 18
_MOST_ROUTES = 3
_CALLS_PER_TURN = 6


class _Brief(StandInHuman):
    """Says yes, but does not stay with a review that keeps coming back."""

    def __init__(self, script: Script, model: StandInModel) -> None:
        super().__init__(script, model)
        self._seen: Counter[object] = Counter()

    def decide(self, request: Request, approval: Approval) -> Ruling:
        self._seen[key := (request.place, request.tool, repr(request.args))] += 1
        if self._seen[key] > _CALLS_PER_TURN:
            raise Stopped(DeadEnd("The same review came again and again."))
        return super().decide(request, approval)


class Exploration:
    """One pass over the agent. It `is_stale` if it came upon a setting that changes how the agent has to be run."""

    def __init__(self, trials: Trials, inputs: InputGuesser, say: list[str]) -> None:
        self._trials, self.seen = trials, Remarks()
        self.is_stale = False
        trials.held.clear()
        with trials.player() as player:
            self.agent: Agent = player.agent
            idle_nodes = Holders(self.agent, self.seen.visits).never_ran
            self.explorer = Explorer(player.pools, awkward=False, probes_only=True, say=say, idle_nodes=idle_nodes)
            scripts = chain(self.explorer.conversations(), self._with_other_arguments(player), self._with_its_words())
            for script, observations in islice(scripts, _MOST_CONVERSATIONS):
                trial = trials.hold(player, script, observations, _Brief)
                self.seen.add(trial.outcome.remarks)
                self.is_stale = inputs.mend(trial)
                trials.listener.agent = self.agent
                if self.is_stale or ((stop := trial.outcome.transcript.stop) and stop.reason == "timeout"):
                    break

    def _with_other_arguments(self, player: Player) -> Iterator[tuple[Script, Observations | None]]:
        """A gate of the agent's own may stop only some calls of a tool."""
        if not (self._trials.listener.heard or pausing_code(self.agent) or self.agent.tools.conditional):
            return
        reviewed = {request.tool for trial in self._trials.held for request in trial.outcome.transcript.requests}
        reviewed |= self._trials.learned.gated.keys()
        for offer in self.explorer.offers:
            for name in callable_tools(offer, player.pools):
                if name not in reviewed and not offer.hands_work_on(name) and offer.handling[name] != "safe":
                    reviewed.add(name)
                    variants = player.pools.of(offer.tools[name]).variants[1:_MOST_VARIANTS]
                    for start in range(0, len(variants), _CALLS_PER_TURN):
                        steps = [[Call(tool=name, args=args)] for args in variants[start:][:_CALLS_PER_TURN]]
                        yield offer.route.script(steps), None

    def _with_its_words(self) -> Iterator[tuple[Script, Observations | None]]:
        """Each word that the code compares an answer with is given as one."""
        found = (heard.found for heard in list(self._trials.listener.heard.values()) if heard.found.is_compared)
        words = dict.fromkeys(word for item in found for word in texts_in([item.yes, item.no, item.others]) if word)
        routes = {point.route.choices: point.route for point in self.explorer.choice_points if point.name == QUESTIONS}
        for route in list(routes.values())[:_MOST_ROUTES]:
            yield from ((route.choosing(answers=[word]), None) for word in list(words)[:_MOST_VARIANTS])
