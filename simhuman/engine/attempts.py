"""Plays one conversation, and again if it has to be played another way, or to find the cause of its crash."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from simhuman.adapters.listing import OtherFramework
from simhuman.endings import Crash, DeadEnd, Ending, MisfitPlaceholder, Unobservable
from simhuman.engine.agent import Agent, World
from simhuman.engine.conversation import Conversation, Human, take_turns
from simhuman.engine.outcome import Outcome
from simhuman.errors import HarnessError
from simhuman.findings import remark
from simhuman.protocol.model import ModelReply, ModelRequest
from simhuman.runtime.crashes import CrashPoint, texts_near
from simhuman.runtime.guard.copies import Copies
from simhuman.runtime.scope import Models, Order
from simhuman.runtime.stubs import misfit_message, other_shapes, stub_advice
from simhuman.runtime.watchdog import Watchdog
from simhuman.spec.target import Outside, Start, Target

Players = tuple[Human, Models]
MakePlayers = Callable[[], Players]
"""Makes the players afresh, since a conversation may have to be played again."""


@dataclass(frozen=True)
class OtherUser:
    make_players: MakePlayers
    resumes_first: bool


class _Moves:
    """What the human and the agent's model did in a conversation, so that it can be held again with neither."""

    def __init__(self) -> None:
        self._made: defaultdict[Hashable, list[Any]] = defaultdict(list)

    def noting(self, human: Human, models: Models) -> Players:
        def move(name: str, *args: Any) -> Any:
            self._made[name].append(made := getattr(human, name)(*args))
            return made

        def hear(request: ModelRequest, reply: ModelReply | Exception) -> None:
            if request.role == "agent" and isinstance(reply, ModelReply):
                self._made[request.node, *request.inside].append(reply)

        models.listeners = [*models.listeners, hear]
        return _human_of(move), models

    def again(self) -> Players:
        left = {key: list(made) for key, made in self._made.items()}

        def move(key: Hashable, *args: Any) -> Any:
            if not left.get(key):
                raise HarnessError("The conversation went on for longer than it did before.")
            return left[key].pop(0)

        return _human_of(move), Models(lambda request: move((request.node, *request.inside)))


def _human_of(move: Callable[..., Any]) -> Human:
    methods = {name: partial(move, name) for name in ("speak", "answer", "decide", "disruption")}
    return cast(Human, SimpleNamespace(**methods))


@dataclass(eq=False)
class _User:
    """One user's side of an attempt."""

    outcome: Outcome
    watchdog: Watchdog
    moves: _Moves

    @property
    def length(self) -> int:
        return sum(event.type != "stop" for event in self.outcome.transcript.events)

    @property
    def crash_point(self) -> CrashPoint | None:
        error = self.watchdog.error
        return CrashPoint.of(error) if error is not None and isinstance(self.outcome.ending, Crash) else None


@dataclass(frozen=True)
class _SetUp:
    """How a conversation is held. `other_results` are what some stubbed tools return in place of a placeholder."""

    agent: Agent
    outside: Outside | None
    start: Start | None
    second_resumes_first: bool
    is_async: bool
    at_console: bool
    order: Order
    other_results: Mapping[str, Any] = field(default_factory=dict)

    def hold(self, players: Sequence[Players], world: World) -> list[_User]:
        agent, users, conversations = self.agent, list[_User](), list[Conversation]()
        world.enter()
        with ExitStack() as stack:
            for human, models in players:
                noted_human, models = (moves := _Moves()).noting(human, models)
                beside = (users[0].outcome.scope, users[0].outcome.session) if users else None
                opened = agent.conversation(models, self.outside, world, is_async=self.is_async, beside=beside)
                scope, session, watchdog = stack.enter_context(opened)
                scope.stubs.other_results, scope.pauses.order = self.other_results, self.order
                scope.remarks.is_a_repeat = scope.fuzzing and self.order != "first first"
                outcome = Outcome(agent, scope, scope.ledger.transcript, None, session, human)
                users.append(_User(outcome, watchdog, moves))
                conversations.append(Conversation(session, watchdog, noted_human, scope, agent.dialects))
            if len(users) == 1:
                conversations[0].play_alone(self.start, at_console=self.at_console)
            else:
                pairs = zip(users, conversations, strict=True)
                rests = [(user.outcome.scope, talk.rests(self.start)) for user, talk in pairs]
                users[0].outcome.other = users[1].outcome
                users[0].outcome.turns = take_turns(*rests, second_resumes_first=self.second_resumes_first)
        for user, conversation in zip(users, conversations, strict=True):
            user.outcome.ending = conversation.ending
        return users


def play(
    agent: Agent,
    make_players: MakePlayers,
    world: World,
    *,
    outside: Outside | None = None,
    start: Start | None = None,
    is_async: bool = False,
    other: OtherUser | None = None,
    at_console: bool = False,
    order: Order = "any",
) -> Outcome:
    """Play a conversation, and again if it turns out to need the async API or the process to itself.

    A search gives `outside`, and a scenario does not.
    """

    def set_up() -> _SetUp:
        second_resumes_first = other is not None and other.resumes_first
        return _SetUp(agent, outside, start, second_resumes_first, is_async or agent.needs.async_api, at_console, order)

    def attempt(how: _SetUp) -> list[_User]:
        earlier = agent.first_writers.copy()
        users = how.hold([make_players(), *([other.make_players()] if other else [])], world)
        first = next((user for user in users if user.watchdog.error is not None), users[0])
        if first.outcome.scope.models.stand_in is not None and agent.lend_settings(first.watchdog):
            return attempt(how)
        for user in users:
            outcome, watchdog = user.outcome, user.watchdog
            if agent.needs.copies is None and (kept := _copies_missed(watchdog.error, earlier)) is not None:
                agent.needs.copies = kept
                if _is_repeatable(outcome):
                    return attempt(how)
                _end_with(outcome, Unobservable(remark("not-held-again", "file")))
        return users

    try:
        users = attempt(how := set_up())
    except OtherFramework:
        agent.load()
        users = attempt(how := set_up())
    if any(user.outcome.scope.life.must_rerun_alone for user in users):
        agent.needs.solitude = True
        if _is_repeatable(users[0].outcome):
            users = attempt(how := set_up())
    needs_async = not how.is_async and any(user.watchdog.may_need_async for user in users)
    if needs_async and _is_repeatable(users[0].outcome):
        users = attempt(how := replace(how, is_async=True))
    elif needs_async:
        _end_with(users[0].outcome, Unobservable(remark("not-held-again", "async")))
    agent.needs.async_api |= needs_async
    for user in users:
        stubs = user.outcome.scope.stubs
        if stubs.placeholders and not stubs.has_timed_out and (point := user.crash_point) is not None:
            _PlaceholderTrial(how, users, user, point).settle(world)
    return users[0].outcome


def _is_repeatable(outcome: Outcome) -> bool:
    """Nothing real may happen a second time just because of the harness. A search runs safe tools often anyway."""
    return outcome.scope.fuzzing or not outcome.remarks.has_real_effect


def _end_with(outcome: Outcome, ending: Ending) -> None:
    """The crash came of how the harness ran the agent."""
    outcome.ending = ending
    outcome.transcript.events[:] = [ending.stop if item.type == "stop" else item for item in outcome.transcript.events]


@dataclass
class _PlaceholderTrial:
    """Finds out whether a crash came of a placeholder, by holding the same conversation with other results.

    The crash is the agent's own unless it comes again with the placeholder, and goes away with another result.
    """

    how: _SetUp
    users: list[_User]
    crashed: _User
    point: CrashPoint

    def settle(self, world: World) -> None:
        outcome, known = self.crashed.outcome, self.how.agent.misfits
        crash, placeholders = outcome.ending, outcome.scope.stubs.placeholders
        assert isinstance(crash, Crash)
        names, advice = " or ".join(f'"{name}"' for name in placeholders), stub_advice(placeholders)
        if (key := (self.point, frozenset(placeholders))) not in known:
            same = None if world.is_one_object else self._again({})
            if same is None or isinstance(same.outcome.ending, Unobservable | DeadEnd):
                why = remark("crash-cause-unknown", crash=crash.stop.message, tools=names, stubs=advice)
                _end_with(outcome, Unobservable(why))
                return
            known[key] = self._tool_at_fault() if same.crash_point == self.point else None
        if (name := known[key]) is not None:
            _end_with(outcome, MisfitPlaceholder(misfit_message(name, placeholders[name], crash), (name,)))
        else:
            outcome.remarks.say(remark("crash-after-placeholder", tools=names, stubs=advice))

    def _tool_at_fault(self) -> str | None:
        assert self.crashed.watchdog.error is not None
        texts = texts_near(self.crashed.watchdog.error)
        for name, body in reversed(self.crashed.outcome.scope.stubs.placeholders.items()):
            for result in other_shapes(body, texts):
                if self._gets_further({name: result}):
                    # A crash that comes only now and then may have stayed away by chance.
                    is_steady = self._again({}).crash_point == self.point and self._gets_further({name: result})
                    return name if is_steady else None
        return None

    def _gets_further(self, results: Mapping[str, Any]) -> bool:
        again = self._again(results)
        if again.length != self.crashed.length:
            return again.length > self.crashed.length
        return again.crash_point is None or again.crash_point.is_beyond(self.point)

    def _again(self, results: Mapping[str, Any]) -> _User:
        agent = self.how.agent
        target = agent.target if self.how.outside else _with_nothing_real(agent.target, self.crashed.outcome)
        how = replace(self.how, agent=agent.for_a_trial(target), other_results=results)
        with World(target.world, agent.loop) as world:
            users = how.hold([user.moves.again() for user in self.users], world)
            world.leave()
        return users[self.users.index(self.crashed)]


def _with_nothing_real(target: Target, played: Outcome) -> Target:
    """Settings under which all is guarded, and each tool that really ran only returns what it did then."""
    runs, results = played.transcript.runs, defaultdict[str, list[Any]](list)
    # A tool that raised, or that called others, has to run again. The guard holds for it.
    must_run = {run.via for run in runs} | {run.tool for run in runs if run.result is None or run.handoff}
    for run in runs:
        is_listed = run.tool in target.safe or run.tool in target.gates
        if run.outcome == "live" and is_listed and run.tool not in must_run:
            results[run.tool].append(run.result)

    def in_turn(values: list[Any]) -> Callable[[Any], Any]:
        return lambda args: values.pop(0) if len(values) > 1 else values[0]

    same_results = {name: in_turn(values) for name, values in results.items()}
    gates = {name: replace(gate, live=False) for name, gate in target.gates.items()}
    return replace(
        target, gates=gates, stubs={**target.stubs, **same_results}, safe=frozenset(), allow=(), outside="block"
    )


def _copies_missed(error: BaseException | None, earlier: dict[str, Copies]) -> Copies | None:
    """An agent may make a folder or a table once, and remember that it has. The next conversation then lacks it."""
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str | PathLike):
        path = Path(error.filename).resolve()
        return earlier.get(str(path)) or earlier.get(str(path.parent))
    if error is not None and re.search("no such (?:table|column)|unable to open database", str(error)):
        return next((copies for copies in earlier.values() if copies.has_databases), None)
    return None
