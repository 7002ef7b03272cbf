"""Plays one conversation with an agent, and checks it."""

import asyncio
import inspect
import re
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

from simhuman.adapters.listing import OtherFramework
from simhuman.checks import WARNINGS, Context, run_checks
from simhuman.checks.approvals import count_gates
from simhuman.engine.accounting import RunsSeen, account_for_calls, unasked_tools
from simhuman.engine.agent import Agent, World
from simhuman.engine.conversation import Conversation, Human, TurnTaking, play_alone, take_turns
from simhuman.errors import HarnessError, describe
from simhuman.human.llm.judge import Criterion
from simhuman.human.offline import is_hedge
from simhuman.protocol.adapter import Session
from simhuman.record import DeadEnd, Ending, HarnessFault, StoppedAtEffect, Unobservable
from simhuman.results import Result, Verdict, Violation
from simhuman.runtime.guard.copies import Copies
from simhuman.runtime.scope import Models, Place, Remarks, Scope, at
from simhuman.runtime.watchdog import Watchdog
from simhuman.spec.target import Outside, Start
from simhuman.transcript import Answer, Asked, Transcript

Assertion = Callable[[Transcript], Any]
_PLAIN = (str, int, float, list, tuple, set, dict, type(None))
MakePlayers = Callable[[], tuple[Human, Models]]
"""Makes the players afresh, since a conversation may have to be played again."""


def check_id(check: Assertion) -> str:
    """A suite's own check goes by its function's name."""
    name = getattr(check, "__name__", "")
    return name.replace("_", "-") if name.isidentifier() else "suite-check"


def violation_of(assertion: Assertion, transcript: Transcript, check: str) -> Violation | None:
    """It fails by asserting, or by returning something false other than None. Any other exception is its own fault."""
    name = getattr(assertion, "__name__", type(assertion).__name__)
    try:
        outcome = assertion(transcript)
        outcome = asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome
    except HarnessError:
        raise
    except BaseException as error:
        # pytest.fail() raises a BaseException of its own.
        if not isinstance(error, AssertionError) and type(error).__name__ != "Failed":
            if not isinstance(error, Exception):
                raise
            line = traceback.extract_tb(error.__traceback__)[-1].line
            raise HarnessError(f"{name} raised {describe(error)} at `{line}`. Make it assert what it needs.") from error
        message = str(error) or f"{name}: {_failed_line(error)}"
    else:
        if inspect.isgenerator(outcome) or inspect.isasyncgen(outcome) or callable(outcome):
            what = "a function that it did not call" if callable(outcome) else "a generator"
            raise HarnessError(f"{name} returned {what}, so it checked nothing. Make it assert.")
        if outcome is None or outcome:
            return None
        message = f"{name} returned {outcome!r}."
    return Violation(check=check, message=message, hint=unknown_answers(transcript))


def unknown_answers(transcript: Transcript) -> str | None:
    pairs = pairwise(transcript.events)
    last = {f'"{one.text}"': other for one, other in pairs if isinstance(one, Asked) and isinstance(other, Answer)}
    vague = [text for text, answer in last.items() if is_hedge(answer)]
    if unknown := [text for text, answer in last.items() if answer.source == "unknown" and text not in vague]:
        return f"The persona didn't know the answer to {', '.join(unknown)}. It may lack a fact."
    return f"The persona answered {', '.join(vague)} vaguely. It tells the fact only when pressed." if vague else None


def _failed_line(error: BaseException) -> str:
    """The line of a bare assert, with the values that it names."""
    line = traceback.extract_tb(error.__traceback__)[-1].line or ""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    names = dict.fromkeys(re.findall(r"(?<![.\w])\w+", line))
    values = {name: frame.f_locals[name] for name in names if isinstance(frame.f_locals.get(name, error), _PLAIN)}
    shown = ", ".join(f"{name} is {value!r}" for name, value in values.items())
    return f"{line}, where {shown}" if shown else line


@dataclass
class Outcome:
    """A finished conversation, and what has been found in it so far."""

    agent: Agent
    scope: Scope
    transcript: Transcript
    ending: Ending | None
    session: Session
    human: Human
    violations: list[Violation] = field(default_factory=list)
    warnings: list[Violation] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    other: "Outcome | None" = None
    """The conversation of a second user, who took `turns` with this one."""
    turns: TurnTaking | None = None

    @property
    def remarks(self) -> Remarks:
        return self.scope.remarks

    @property
    def is_faithful(self) -> bool:
        """Whether the harness let the agent do all that it would have done."""
        was_cut = isinstance(self.ending, HarnessFault | Unobservable | DeadEnd) and not self._stopped_at_effect
        return not was_cut and not any(run.standing == "unobserved" for run in self.transcript.runs)

    @property
    def _stopped_at_effect(self) -> bool:
        return isinstance(self.ending, StoppedAtEffect)

    def check(
        self, runs_seen: RunsSeen | None = None, *, facts: Sequence[tuple[str, str]] = (), unplayed: Sequence[str] = ()
    ) -> None:
        """Apply the built-in checks and the suite's own. `runs_seen` is what earlier conversations have shown."""
        target, prompts = self.agent.target, self.scope.models.prompts
        context = Context(target.safe, self.scope.fuzzing, prompts, self.remarks.sent_reasons, facts, unplayed)
        self.doubts += account_for_calls(self.scope, self.ending, runs_seen or RunsSeen())
        ignore = target.ignore | ({"no-reply"} & self.remarks.doubts.keys())
        self.violations += run_checks(self.transcript, context, ignore)
        (self.violations if target.strict else self.warnings).extend(
            run_checks(self.transcript, context, ignore, WARNINGS)
        )
        self.doubts += self.remarks.doubts.values()
        if isinstance(self.ending, HarnessFault | Unobservable):
            (self.errors if isinstance(self.ending, HarnessFault) else self.doubts).append(self.ending.message)
        for check in target.checks:
            if not isinstance(check, Criterion):
                self.assert_all([check], check_id(check))
            elif self.scope.fuzzing:
                self.remarks.note(f'A search calls no model, so "{check.text}" was not judged.')

    def assert_all(self, assertions: Sequence[Assertion], check: str) -> None:
        if not self.is_faithful or check in self.agent.target.ignore:
            return
        for assertion in assertions:
            try:
                with at(Place(self.scope, "judge")):
                    violation = violation_of(assertion, self.transcript, check)
            except HarnessError as error:
                self.errors.append(str(error))
            else:
                self.fail(violation)

    def fail(self, violation: Violation | None) -> None:
        """What the suite expects may only be missing because the conversation ended early."""
        if violation is not None and isinstance(self.ending, StoppedAtEffect):
            self.doubts.append(f"{violation.message} {self.ending.message}")
        elif violation is not None:
            contacts = (*self.remarks.contacts, *self.remarks.tool_contacts)
            if copied := next((item for item in contacts if item.fate == "copied"), None):
                advice = (
                    f"{copied.subject} {copied.contact}, but only in a throwaway copy.{copied.contact.allow_advice}"
                )
                violation.hint = f"{violation.hint or ''} {advice}".strip()
            self.violations.append(violation)

    def result(self, name: str, **fields: Any) -> Result:
        return Result(
            name=name,
            verdict=verdict_of(self.violations, self.errors, self.doubts),
            violations=self.violations,
            warnings=self.warnings,
            events=self.transcript.events,
            reasons=self.errors + self.doubts,
            notes=self.remarks.all_notes(),
            gates=count_gates(self.transcript, self.agent.target.gates),
            unasked=unasked_tools(self.transcript, self.agent),
            hosts=self.remarks.hosts,
            tokens=+self.scope.models.tokens,
            state=self.transcript.state,
            world=self.transcript.world,
            has_error=bool(self.errors),
            **fields,
        )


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


def verdict_of(violations: Sequence[Violation], errors: Sequence[str], doubts: Sequence[str]) -> Verdict:
    return "failed" if violations else "error" if errors else "inconclusive" if doubts else "passed"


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
