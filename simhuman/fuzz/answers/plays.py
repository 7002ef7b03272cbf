"""One conversation as seen from one of its answers, and what may keep that answer from being followed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from simhuman.fuzz.answers.human import INSISTENCE, Exchange
from simhuman.fuzz.answers.sequel import Sequel
from simhuman.play.outcome import Outcome
from simhuman.protocol.model import Message
from simhuman.results import Violation

_NEVER_ACCEPTED = (
    "The agent kept asking, whatever the answer. If it wants one that the search cannot guess, give that in a "
    "Scenario(answers=[...])."
)
_PROMPTS_AGAIN = (
    "The node that pauses calls the model again on resume, and may then ask something else. Move that call to an "
    "earlier node."
)
_LABELS = {
    "answer-lost": "changes nothing",
    "answer-mixed-up": "arrives as another",
    "repeated-question": "never accepted",
    "free-text-ignored": "any text ends the same",
    "pause-only-waits": "changes nothing",
}


@dataclass
class Finding:
    """A check's or a warning's violation, and the conversation that shows it."""

    violation: Violation
    played: Outcome


@dataclass
class Play:
    """One conversation, as seen from one of its answers."""

    played: Outcome
    exchanges: list[Exchange]
    exchange: Exchange

    @cached_property
    def sequel(self) -> Sequel:
        later = [item.asked for item in self.exchanges if item.position > self.exchange.position]
        return Sequel(self.played, self.exchange.position, later)

    @property
    def way_out(self) -> str | None:
        """How the answer may have left the process."""
        remarks, position = self.played.remarks, self.exchange.position
        if contacts := [item for item in remarks.contacts if item.position >= position]:
            return f"{contacts[0].subject} {contacts[0].contact}, and may pass the answer on there."
        if remarks.last_allowed_contact >= position:
            return "The agent then makes a contact that you allowed, and may pass the answer on there."
        return None

    @property
    def obstacle(self) -> str | None:
        """Why it may hide what the answer does."""
        if self.way_out:
            return self.way_out
        if self.exchange.refusals or comes_round(self.exchange, self.exchanges):
            return _NEVER_ACCEPTED
        if self._prompts_again():
            return _PROMPTS_AGAIN
        ending = self.played.ending
        return None if ending is None else f"The conversation was cut short. {ending.stop.message}"

    def _prompts_again(self) -> bool:
        """Whether the node that asks sent a prompt before the answer, and again after it, and got another output."""
        models, earlier = (
            self.played.scope.models,
            set(map(id, self.played.transcript.events[: self.exchange.position])),
        )
        calls = [
            call for call, node in zip(models.prompts, models.callers, strict=False) if node == self.exchange.asked.node
        ]
        return any(
            id(first) in earlier and id(second) not in earlier and first != second and _said(ours) == _said(theirs)
            for (first, ours), (second, theirs) in pairwise(calls)
        )

    def finding(self, check: str, message: str, hint: str) -> Finding:
        violation = Violation(
            check=check, message=message, hint=hint, event=self.exchange.position, label=_LABELS[check]
        )
        return Finding(violation, self.played)


def _said(messages: Sequence[Message]) -> list[object]:
    return [message.content for message in messages]


def comes_round(exchange: Exchange, exchanges: list[Exchange]) -> bool:
    return sum(item.key[:2] == exchange.key[:2] for item in exchanges) > 2 * INSISTENCE
