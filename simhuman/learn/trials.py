"""The conversations that an agent is learned from. Each blocks the outside, and is held on what is known so far."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from simhuman.fuzz.agent_map import Observations
from simhuman.fuzz.player import Player
from simhuman.fuzz.stand_in_human import StandInHuman
from simhuman.fuzz.stand_in_model import StandInModel
from simhuman.learn.learned import Learned
from simhuman.learn.listener import Listener
from simhuman.play.agent import Agent
from simhuman.play.outcome import Outcome
from simhuman.spec.outside import Outside
from simhuman.spec.script import Script
from simhuman.spec.target import Target

MakeHuman = Callable[[Script, StandInModel], StandInHuman]


@dataclass(frozen=True)
class Trial:
    script: Script
    human: MakeHuman
    outcome: Outcome


class Trials:
    """`unsettled` keeps the search from passing. `remarks` are assumptions that `learned` alone does not show."""

    def __init__(self, given: Target, seed: int, allow: tuple[str, ...]) -> None:
        self.given, self._seed, self._outside = given, seed, Outside("block", allow)
        self.learned = Learned()
        self.listener = Listener(self.learned)
        self.held: list[Trial] = []
        self.unsettled: dict[str, None] = {}
        self.remarks: dict[str, None] = {}

    @contextmanager
    def player(self, learned: Learned | None = None) -> Iterator[Player]:
        """With the settings as they are now, or with others."""
        target = (learned or self.learned).under(self.given)
        with Agent(replace(target, dialects=[*self.given.dialects, self.listener]), threading.Event()) as agent:
            self.listener.agent = agent
            yield Player(agent, self._seed, self._outside)

    def hold(
        self, player: Player, script: Script, observations: Observations | None = None, human: MakeHuman = StandInHuman
    ) -> Trial:
        self.held.append(trial := Trial(script, human, player.play(script, observations, human)))
        return trial

    def doubt(self, text: str, *, ignoring: tuple[str, ...] = ()) -> None:
        """The checks that are left out could only give false alarms until it is settled."""
        self.unsettled[text + (f" Until then, {', '.join(ignoring)} is left out." if ignoring else "")] = None
        self.learned.ignore = list(dict.fromkeys([*self.learned.ignore, *ignoring]))
