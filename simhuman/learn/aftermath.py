"""Gives one answer at one review, and tells what followed it."""

from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from simhuman.fuzz.player import Player
from simhuman.fuzz.stand_in_human import StandInHuman
from simhuman.fuzz.stand_in_model import StandInModel
from simhuman.human.policy import Ruling
from simhuman.intercept.remarks import NodeContact
from simhuman.learn.trials import Trials
from simhuman.pauses import Approval
from simhuman.play.outcome import Outcome
from simhuman.protocol.endings import DeadEnd, Stopped
from simhuman.spec.script import Script
from simhuman.transcript import Decision, ModelOutput, Request, Run


@dataclass
class Aftermath:
    """What came between the answer and the next review. `direct` are the tools that ran with no model calling them."""

    outcome: Outcome
    own_run: Run | None
    direct: set[str]
    contact: NodeContact | None
    leads_to_a_review: bool
    comes_back: bool
    asks_again_at_once: bool
    """It comes back with no call of the model between."""
    side_by_side: int
    """How many requests waited at that place at once."""

    @property
    def node(self) -> str | None:
        """The node that reached the outside."""
        return self.contact.nodes[0].name if self.contact and self.contact.nodes else None

    @property
    def effects(self) -> set[str]:
        return self.direct | ({self.node} if self.node else set())


class _Answering(StandInHuman):
    """Says yes everywhere else. It ends the conversation where the same review comes again."""

    def __init__(self, place: str | None, ruling: Ruling, script: Script, model: StandInModel) -> None:
        super().__init__(script, model)
        self._place, self._ruling = place, ruling
        self._pause: int | None = None

    def decide(self, request: Request, approval: Approval) -> Ruling:
        if request.place != self._place:
            return super().decide(request, approval)
        if self._pause not in (None, request.pause):
            raise Stopped(DeadEnd("The same review came again."))
        self._pause = request.pause
        return self._ruling


def after(trials: Trials, player: Player, script: Script, request: Request, ruling: Ruling) -> Aftermath:
    played = trials.hold(player, script, human=partial(_Answering, request.place, ruling)).outcome
    events = played.transcript.events
    here = [item for item in played.transcript.requests if item.place == request.place]
    ours = {item.id for item in here}
    decided = (n for n, event in enumerate(events) if isinstance(event, Decision) and event.request_id in ours)
    start = next(decided, len(events))
    following = list(takewhile(lambda event: event.type not in ("request", "user"), events[start:]))
    proposed = {call.tool for event in played.transcript.of(ModelOutput) for call in event.calls}
    runs = [event for event in following if isinstance(event, Run)]
    contacts = (item for item in played.remarks.contacts if 0 < item.position - start <= len(following))
    before_the_model = takewhile(lambda event: event.type not in ("model", "user"), events[start:])
    return Aftermath(
        played,
        own_run=next((run for run in runs if run.tool == request.tool), None),
        direct={run.tool for run in runs}
        - proposed
        - played.agent.target.safe
        - {call.tool for call in played.scope.tools.paused_in.values()},
        comes_back=len({item.pause for item in here}) > 1,
        asks_again_at_once=any(isinstance(event, Request) and event.id in ours for event in before_the_model),
        side_by_side=sum(item.tool == request.tool and item.pause == here[0].pause for item in here),
        contact=next(contacts, None),
        leads_to_a_review=any(isinstance(event, Request) and event.id not in ours for event in events[start:]),
    )
