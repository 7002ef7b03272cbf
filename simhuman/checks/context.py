"""What a check gets, and what it gives back."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simhuman.record import Card, Grounds, Told
from simhuman.transcript import Decision, Disruption, Event, Request, Stop, Transcript

Turn = list[tuple[int, Event]]


@dataclass(frozen=True)
class Context:
    """While `fuzzing`, what the stand-in model or the stand-in human chose to do is no violation.

    The other fields are those of a `Record`.
    """

    safe: frozenset[str] = frozenset()
    fuzzing: bool = False
    prompts: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    sent_reasons: Collection[str] = ()
    facts: Sequence[tuple[str, str]] = ()
    unplayed: Sequence[str] = ()
    told: Sequence[Told] = ()
    cards: Mapping[int, Card] = field(default_factory=dict)
    grounds: Grounds | None = None


@dataclass(frozen=True)
class Finding:
    """A violation without its check's id."""

    event: int
    label: str
    message: str
    hint: str | None = None
    tool: str | None = None
    traceback: str | None = None


Check = Callable[[Transcript, Context], Iterator[Finding]]


def finished_turns(transcript: Transcript) -> Iterator[Turn]:
    """The turns that the agent got to end by itself."""
    for turn in transcript.turns():
        # What an agent does while it is built comes before any turn.
        has_begun = any(
            event.type in ("user", "decision") or (event.type == "question" and event.pause is not None)
            for _, event in turn
        )
        if has_begun and not any(isinstance(event, Stop) or is_disruption(event, "new-message") for _, event in turn):
            yield turn


def is_disruption(event: Event, kind: str) -> bool:
    return isinstance(event, Disruption) and event.kind == kind


def review_of(transcript: Transcript, request_id: str | None) -> tuple[Request, Decision]:
    request = next(item for item in transcript.requests if item.id == request_id)
    return request, next(item for item in transcript.decisions if item.request_id == request_id)
