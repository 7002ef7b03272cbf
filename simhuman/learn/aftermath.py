"""What followed one answer at a review, in a form that can be compared with what followed another."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from simhuman._util.json_data import jsonable, leaves_of, steady, with_text
from simhuman._util.phrases import phrase_pattern
from simhuman.dialects.candidates import PLAIN_NO
from simhuman.endings import Crash
from simhuman.engine.outcome import Outcome
from simhuman.inspection.bytecode import mentions_of
from simhuman.record import Contact
from simhuman.runtime.scope import Statement
from simhuman.transcript import Decision, Event, ModelOutput, Request, Run


def names_used(statements: Iterable[Statement]) -> set[object]:
    """The names and constants of their functions. A key of the state that is not among them is not read there."""
    return {name for item in statements for name in (*item.code.co_names, *mentions_of(item.code).constants)}


@dataclass
class Aftermath:
    """What came between the first answer at a `place` and the next review or turn."""

    outcome: Outcome
    place: str | None

    @property
    def node(self) -> str:
        """The node that paused."""
        return re.split("[/#]", self.place or "")[0]

    @cached_property
    def requests(self) -> list[Request]:
        return [item for item in self.outcome.transcript.requests if item.place == self.place]

    @cached_property
    def _start(self) -> int:
        events, ours = self.outcome.transcript.events, {item.id for item in self.requests}
        decided = (n for n, event in enumerate(events) if isinstance(event, Decision) and event.request_id in ours)
        return next(decided, len(events))

    def _until(self, *types: str) -> list[Event]:
        """The events from the answer on, up to the first of one of these types."""
        return list(takewhile(lambda event: event.type not in types, self.outcome.transcript.events[self._start :]))

    @cached_property
    def _events(self) -> list[Event]:
        return self._until("request", "user")

    def _is_within(self, position: int) -> bool:
        return 0 < position - self._start <= len(self._events)

    @property
    def _runs(self) -> list[Run]:
        return [event for event in self._events if isinstance(event, Run)]

    @property
    def own_run(self) -> Run | None:
        """The run of the reviewed tool."""
        return next((run for run in self._runs if run.tool == self.requests[0].tool), None)

    @cached_property
    def direct_tools(self) -> set[str]:
        """The tools that ran with no model calling them."""
        played = self.outcome
        proposed = {call.tool for event in played.transcript.of(ModelOutput) for call in event.calls}
        pausing = {call.tool for call in played.scope.pauses.calls.values()}
        return {run.tool for run in self._runs} - proposed - pausing - played.agent.target.safe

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

    @property
    def did_work(self) -> bool:
        return bool(self.own_run or self.direct_tools or self.contacts)

    @cached_property
    def statements(self) -> list[Statement]:
        """The statements that ran, and had not run before the answer."""
        every = self.outcome.remarks.statements
        earlier = {item.text for item in every if item.position <= self._start}
        return [item for item in every if self._is_within(item.position) and item.text not in earlier]

    @cached_property
    def lines(self) -> list[str]:
        """Those statements, each as `Gate(line=)` takes it."""
        return [item.text for item in self.statements]

    @property
    def nodes(self) -> set[str | None]:
        return {item.node for item in self.outcome.remarks.statements if self._is_within(item.position)}

    @property
    def comes_back(self) -> bool:
        """Whether the same review came again."""
        return len({item.pause for item in self.requests}) > 1

    @property
    def leads_to_a_review(self) -> bool:
        return any(isinstance(event, Request) and event.place != self.place for event in self._until())

    @property
    def asks_again_at_once(self) -> bool:
        """Whether the same review came again, with no model and no other node in between."""
        is_back = any(isinstance(item, Request) and item.place == self.place for item in self._until("model", "user"))
        return is_back and all(item.node == self.node for item in self.statements)

    @property
    def raises_at_once(self) -> bool:
        """Whether the node that paused did no work, and the last statement that it ran is a `raise` of its own."""
        is_a_raise = bool(self.lines) and self.lines[-1].partition(": ")[2].startswith("raise ")
        return isinstance(self.outcome.ending, Crash) and is_a_raise and not self.did_work and self.nodes <= {self.node}

    @cached_property
    def passed_on(self) -> str:
        """What the model was then sent, and what the tools got."""
        ours, prompts = set(map(id, self._events)), self.outcome.scope.models.prompts
        sent = [[item.content for item in prompt] for call, prompt in prompts if id(call) in ours]
        return steady([sent, [(run.tool, run.args) for run in self._runs]])

    def told(self, answers: Iterable[Any]) -> str:
        """What was passed on and replied, without the words of the answers themselves."""
        words = leaves_of(with_text(jsonable(list(answers)), PLAIN_NO))
        replies = steady([event.text for event in self._events if event.type == "reply"])
        return phrase_pattern(map(str, words)).sub("", self.passed_on + replies)

    def keys_that_differ(self, other: "Aftermath") -> set[str]:
        """The keys under which the two final states differ."""
        ours, theirs = (jsonable(item.outcome.transcript.state) for item in (self, other))
        if not isinstance(ours, dict) or not isinstance(theirs, dict):
            return set() if steady(ours) == steady(theirs) else {""}
        return {key for key in ours.keys() | theirs.keys() if steady(ours.get(key)) != steady(theirs.get(key))}
