"""Gives one answer at a review, and tells what followed it."""

import linecache
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from simhuman._util.json_data import jsonable, leaves_of, steady, with_text
from simhuman._util.phrases import phrase_pattern
from simhuman.dialects.candidates import PLAIN_NO
from simhuman.endings import Crash, DeadEnd, Stopped
from simhuman.engine.outcome import Outcome
from simhuman.findings import remark
from simhuman.human.policy import Ruling
from simhuman.pauses import Approval
from simhuman.record import Contact
from simhuman.runtime.scope import Statement
from simhuman.search.stand_ins import StandInHuman, StandInModel
from simhuman.spec.script import Script
from simhuman.transcript import Decision, Event, ModelOutput, Request, Run


class Answering(StandInHuman):
    """Says yes everywhere else. It ends the conversation where the same review comes again."""

    def __init__(self, place: str | None, ruling: Ruling, script: Script, model: StandInModel) -> None:
        super().__init__(script, model)
        self._place, self._ruling = place, ruling
        self._pause: int | None = None

    def decide(self, request: Request, approval: Approval) -> Ruling:
        if request.place != self._place:
            return super().decide(request, approval)
        if self._pause not in (None, request.pause):
            raise Stopped(DeadEnd(remark("review-came-again", tool=request.tool)))
        self._pause = request.pause
        return Ruling("edit", changes=self._small_edit(request)) if self._ruling.kind == "edit" else self._ruling


@dataclass
class Aftermath:
    """What came between the answer at a `place` and the next review."""

    outcome: Outcome
    place: str | None

    @cached_property
    def requests(self) -> list[Request]:
        return [item for item in self.outcome.transcript.requests if item.place == self.place]

    @cached_property
    def _start(self) -> int:
        events, ours = self.outcome.transcript.events, {item.id for item in self.requests}
        decided = (n for n, event in enumerate(events) if isinstance(event, Decision) and event.request_id in ours)
        return next(decided, len(events))

    @cached_property
    def events(self) -> list[Event]:
        later = self.outcome.transcript.events[self._start :]
        return list(takewhile(lambda event: event.type not in ("request", "user"), later))

    def _is_within(self, position: int) -> bool:
        return 0 < position - self._start <= len(self.events)

    @property
    def own_run(self) -> Run | None:
        """That of the reviewed tool."""
        tools = [item.tool for item in self.requests[:1]]
        return next((event for event in self.events if isinstance(event, Run) and event.tool in tools), None)

    @cached_property
    def direct(self) -> set[str]:
        """The tools that ran with no model calling them."""
        played = self.outcome
        proposed = {call.tool for event in played.transcript.of(ModelOutput) for call in event.calls}
        pausing = {call.tool for call in played.scope.pauses.calls.values()}
        ran = {event.tool for event in self.events if isinstance(event, Run)}
        return ran - proposed - pausing - played.agent.target.safe

    @property
    def contacts(self) -> list[Contact]:
        return [item for item in self.outcome.remarks.contacts if self._is_within(item.position)]

    @property
    def later_contacts(self) -> dict[object, Contact]:
        """By their identity, with those that follow the further reviews."""
        return {item.identity: item for item in self.outcome.remarks.contacts if item.position > self._start}

    @property
    def earlier_contacts(self) -> list[Contact]:
        return [item for item in self.outcome.remarks.contacts if item.position <= self._start]

    @cached_property
    def statements(self) -> list[Statement]:
        """Those that had not run before the answer."""
        every = self.outcome.remarks.statements
        earlier = {item.text for item in every if item.position <= self._start}
        return [item for item in every if self._is_within(item.position) and item.text not in earlier]

    @cached_property
    def texts(self) -> list[str]:
        return [item.text for item in self.statements]

    @property
    def nodes(self) -> set[str | None]:
        return {item.node for item in self.outcome.remarks.statements if self._is_within(item.position)}

    @property
    def comes_back(self) -> bool:
        return len({item.pause for item in self.requests}) > 1

    @property
    def leads_to_a_review(self) -> bool:
        later = self.outcome.transcript.events[self._start :]
        return any(isinstance(event, Request) and event.place != self.place for event in later)

    @property
    def asks_again_at_once(self) -> bool:
        """It comes back with nothing done in between."""
        later = self.outcome.transcript.events[self._start :]
        before_the_model = takewhile(lambda event: event.type not in ("model", "user"), later)
        is_back = any(isinstance(event, Request) and event.place == self.place for event in before_the_model)
        return is_back and all(item.node == self.node for item in self.statements)

    @property
    def raises_at_once(self) -> bool:
        """The node that paused ends in a `raise` of its own, with nothing done in between."""
        if not isinstance(crash := self.outcome.ending, Crash) or self.own_run or self.direct or self.contacts:
            return False
        file, _, line = (crash.site or ":0").rpartition(":")
        return self.nodes <= {self.node} and linecache.getline(file, int(line)).lstrip().startswith("raise ")

    @property
    def node(self) -> str:
        """The one that paused."""
        return re.split("[/#]", self.place or "")[0]

    @cached_property
    def passed_on(self) -> str:
        """What the model was then sent, and what the tools got."""
        ours = set(map(id, self.events))
        sent = [
            [item.content for item in prompt] for call, prompt in self.outcome.scope.models.prompts if id(call) in ours
        ]
        return steady([sent, [(event.tool, event.args) for event in self.events if isinstance(event, Run)]])

    def told(self, answers: Iterable[Any]) -> str:
        """That, and the replies, apart from the answers' own words."""
        words = phrase_pattern(
            str(leaf) for answer in answers for leaf in leaves_of(with_text(jsonable(answer), PLAIN_NO))
        )
        return words.sub("", self.passed_on + steady([event.text for event in self.events if event.type == "reply"]))

    def keys_that_differ(self, other: "Aftermath") -> set[str]:
        """Of the final state."""
        ours, theirs = (jsonable(item.outcome.transcript.state) for item in (self, other))
        if not isinstance(ours, dict) or not isinstance(theirs, dict):
            return set() if steady(ours) == steady(theirs) else {""}
        return {key for key in ours.keys() | theirs.keys() if steady(ours.get(key)) != steady(theirs.get(key))}
