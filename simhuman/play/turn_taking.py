"""Drives one conversation to its end, or two users' conversations in turns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, cycle

from simhuman.intercept import threads
from simhuman.intercept.attribution import Place, at, live_conversations
from simhuman.intercept.scope import Scope

User = tuple[Scope, Iterator[bool]]
"""A conversation, and its rests."""


@dataclass
class TurnTaking:
    """`moves` has each move's user, 0 or 1, and the length of that user's transcript after it."""

    moves: list[tuple[int, int]] = field(default_factory=list)
    both_paused: bool = False
    obstacle: str | None = None


def play_alone(scope: Scope, rests: Iterator[bool]) -> None:
    with at(Place(scope, "persona")):
        for _ in rests:
            pass


def take_turns(first: User, second: User, *, second_resumes_first: bool) -> TurnTaking:
    """Each goes on until the agent waits for them again. The second begins once the first has come to a rest."""
    users, taken, is_paused = (first, second), TurnTaking(), {0: False, 1: False}
    for who in chain((0, 1), cycle((1, 0) if second_resumes_first else (0, 1))):
        if not is_paused:
            break
        if who not in is_paused:
            continue
        scope, rests = users[who]
        with live_conversations.in_place_of(first[0], scope), at(Place(scope, "persona")):
            rest = next(rests, None)
        taken.moves.append((who, len(scope.ledger.transcript.events)))
        if rest is None:
            del is_paused[who]
        else:
            is_paused[who] = rest
        taken.both_paused |= is_paused == {0: True, 1: True}
        if threads.is_busy(scope.life):
            # A thread's calls count for the user who started it, and it may now serve the other.
            taken.obstacle = "The agent's own threads outlive a pause, so their calls cannot be tied to one user."
        if taken.obstacle or (rest is None and len(taken.moves) == 1):
            break
    return taken
