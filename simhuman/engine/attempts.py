"""Plays one conversation, and again if the first attempt shows that it has to be played another way."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from simhuman.adapters.listing import OtherFramework
from simhuman.engine.agent import Agent, World
from simhuman.engine.conversation import Conversation, Human, play_alone, take_turns
from simhuman.engine.outcome import Outcome
from simhuman.record import Unobservable
from simhuman.runtime.guard.copies import Copies
from simhuman.runtime.scope import Models
from simhuman.runtime.watchdog import Watchdog
from simhuman.spec.target import Outside, Start

MakePlayers = Callable[[], tuple[Human, Models]]
"""Makes the players afresh, since a conversation may have to be played again."""


@dataclass(frozen=True)
class OtherUser:
    make_players: MakePlayers
    resumes_first: bool


def play(
    agent: Agent,
    make_players: MakePlayers,
    world: World,
    *,
    outside: Outside | None = None,
    start: Start | None = None,
    is_async: bool = False,
    other: OtherUser | None = None,
) -> Outcome:
    """Play a conversation, and again if it turns out to need the async API or the process to itself.

    A search gives `outside`, and a scenario does not.
    """

    def attempt(is_async: bool) -> tuple[Outcome, bool]:
        outcomes: list[Outcome] = []
        conversations: list[tuple[Conversation, Watchdog]] = []
        earlier = agent.first_writers.copy()
        world.enter()
        with ExitStack() as stack:
            for human, models in [make_players(), *([other.make_players()] if other else [])]:
                beside = (outcomes[0].scope, outcomes[0].session) if outcomes else None
                opened = agent.conversation(models, outside, world, is_async=is_async, beside=beside)
                scope, session, watchdog = stack.enter_context(opened)
                outcomes.append(Outcome(agent, scope, scope.ledger.transcript, None, session, human))
                conversations.append((Conversation(session, watchdog, human, scope, agent.dialects), watchdog))
            users = [(item.scope, talk.rests(start)) for item, (talk, _) in zip(outcomes, conversations, strict=True)]
            if other is None:
                play_alone(*users[0])
            else:
                outcomes[0].other = outcomes[1]
                outcomes[0].turns = take_turns(*users, second_resumes_first=other.resumes_first)
        for outcome, (conversation, watchdog) in zip(outcomes, conversations, strict=True):
            outcome.ending = conversation.ending
            if watchdog.missing_key is not None and outcome.scope.models.stand_in is not None:
                agent.lend_key(watchdog.missing_key)
                if _is_repeatable(outcome):
                    return attempt(is_async)
            if agent.needs.copies is None and (kept := _copies_missed(watchdog.error, earlier)) is not None:
                agent.needs.copies = kept
                if _is_repeatable(outcome):
                    return attempt(is_async)
                _excuse(
                    outcome, "The agent missed a file that it had made in an earlier conversation's throwaway copy."
                )
        return outcomes[0], not is_async and any(watchdog.may_need_async for _, watchdog in conversations)

    try:
        outcome, may_need_async = attempt(is_async or agent.needs.async_api)
    except OtherFramework:
        agent.load()
        outcome, may_need_async = attempt(is_async or agent.needs.async_api)
    if any(item.scope.life.must_rerun_alone for item in (outcome, outcome.other) if item):
        agent.needs.solitude = True
        if _is_repeatable(outcome):
            outcome, may_need_async = attempt(is_async or agent.needs.async_api)
    if may_need_async and _is_repeatable(outcome):
        second, still_fails = attempt(True)
        agent.needs.async_api |= not still_fails
        if not still_fails or agent.target.world is not None:  # the first attempt's world is closed by now
            outcome = second
    elif may_need_async:
        agent.needs.async_api = True
        _excuse(outcome, "The agent turned out to have only an async path.")
    return outcome


def _is_repeatable(outcome: Outcome) -> bool:
    """Nothing real may happen a second time just because of the harness. A search runs safe tools often anyway."""
    return outcome.scope.fuzzing or not outcome.remarks.has_real_effect


def _excuse(outcome: Outcome, cause: str) -> None:
    """The crash came of how the harness ran the agent, which it now knows better."""
    why = "Something real had run by then, so the conversation was not held again."
    outcome.ending = ending = Unobservable(f"{cause} {why} Stub the safe tools that come before that point.")
    outcome.transcript.events[:] = [ending.stop if item.type == "stop" else item for item in outcome.transcript.events]


def _copies_missed(error: BaseException | None, earlier: dict[str, Copies]) -> Copies | None:
    """An agent may make a folder or a table once, and remember that it has. The next conversation then lacks it."""
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str | PathLike):
        path = Path(error.filename).resolve()
        return earlier.get(str(path)) or earlier.get(str(path.parent))
    if error is not None and re.search("no such (?:table|column)|unable to open database", str(error)):
        return next((copies for copies in earlier.values() if copies.has_databases), None)
    return None
