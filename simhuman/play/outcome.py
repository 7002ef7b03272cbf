"""Holds one conversation with an agent, and checks it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from simhuman.checks import Context, run_checks
from simhuman.checks.assertions import Assertion, check_id, violation_of
from simhuman.checks.coverage import count_gates
from simhuman.conversation import Conversation, Human
from simhuman.errors import HarnessError, did_you_mean
from simhuman.intercept.scope import Findings, Models, Place, Scope, at
from simhuman.play.agent import Agent
from simhuman.results import Result, Verdict, Violation
from simhuman.spec.start import Start
from simhuman.transcript import Transcript

Cast = Callable[[], tuple[Human, Models]]
"""Makes the players afresh, since a conversation may have to be held again."""


@dataclass
class Trial:
    """A finished conversation, the limit on its `steps`, and what has been found in it so far."""

    agent: Agent
    scope: Scope
    transcript: Transcript
    steps: int
    violations: list[Violation] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    @property
    def findings(self) -> Findings:
        return self.scope.findings

    @property
    def is_faithful(self) -> bool:
        """Whether the harness let the agent do all that it would have done."""
        stop = self.transcript.stop
        was_cut = stop is not None and stop.reason in ("error", "unobservable", "dead-end")
        return not was_cut and not any(run.standing == "unobserved" for run in self.transcript.runs)

    def check(self) -> None:
        """Apply the built-in checks and the suite's own."""
        target, stop = self.agent.target, self.transcript.stop
        ignore = target.ignore | ({"no-reply"} & self.findings.doubts.keys())
        self.violations += run_checks(self.transcript, Context(target.safe, self.scope.fuzzing), ignore)
        self.doubts += self.findings.doubts.values()
        if stop is not None and stop.reason in ("error", "unobservable"):
            (self.errors if stop.reason == "error" else self.doubts).append(stop.message)
        for check in target.checks:
            self.assert_all([check], check_id(check))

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
                self.violations += [violation] if violation else []

    def result(self, name: str, **fields: Any) -> Result:
        return Result(
            name=name,
            verdict=verdict_of(self.violations, self.errors, self.doubts),
            violations=self.violations,
            events=self.transcript.events,
            reasons=self.errors + self.doubts,
            notes=notes_on(self.findings),
            gates=count_gates(self.transcript, self.agent.target.gates),
            tokens=+self.findings.tokens,
            state=self.transcript.state,
            has_error=bool(self.errors),
            **fields,
        )


def hold(agent: Agent, cast: Cast, *, fuzzing: bool = False, start: Start | None = None) -> Trial:
    """Hold a conversation, and again if it turns out to need the async API or the process to itself."""

    def attempt(is_async: bool) -> tuple[Trial, bool]:
        human, models = cast()
        with agent.conversation(models, fuzzing=fuzzing, is_async=is_async) as session:
            scope = session.scope
            with at(Place(scope, "persona")):
                transcript = Conversation(session, human, scope.ledger, agent.target).run(start)
        if session.missing_key is not None and models.stand_in is not None:
            agent.lend_key(session.missing_key)
            return attempt(is_async)
        return Trial(agent, scope, transcript, session.steps), session.may_need_async

    trial, may_need_async = attempt(agent.is_async)
    if trial.scope.crowded:
        agent.runs_alone = True
        if _is_repeatable(trial):
            trial, may_need_async = attempt(agent.is_async)
    if may_need_async and not agent.is_async and _is_repeatable(trial):
        second, still_fails = attempt(True)
        if not still_fails:
            agent.is_async, trial = True, second
    return trial


def verdict_of(violations: Sequence[Violation], errors: Sequence[str], doubts: Sequence[str]) -> Verdict:
    return "failed" if violations else "error" if errors else "inconclusive" if doubts else "passed"


def unknown_tool(agent: Agent, name: str, source: str) -> str | None:
    """Why a tool's name in the suite proves nothing, if the agent has no such tool."""
    if name in agent.tools.names or name in agent.effects:
        return None
    known = sorted(agent.tools.names)
    advice = did_you_mean(name, known) or (f" Its tools are: {', '.join(known)}." if known else "")
    return f'{source} names "{name}", but the agent has no tool of that name.{advice}'


def unknown_gates(agent: Agent, but: Sequence[str] = ()) -> list[str]:
    fix = ' If a node does the work itself, name that function: Gate("{}", effect="module:function").'
    problems = ((name, unknown_tool(agent, name, "gated=")) for name in agent.target.gates if name not in but)
    return [problem + fix.format(name) for name, problem in problems if problem]


def notes_on(findings: Findings) -> list[str]:
    notes = list(findings.notes)
    if findings.stubbed:
        names = (name + " (would have paused)" * pauses for name, pauses in sorted(findings.stubbed.items()))
        notes.append(f"Stubbed, since not listed as safe: {', '.join(names)}.")
    return notes


def _is_repeatable(trial: Trial) -> bool:
    """A live gated tool must not fire a second time just because of the harness."""
    return not any(run.outcome == "live" and run.tool in trial.agent.target.gates for run in trial.transcript.runs)
