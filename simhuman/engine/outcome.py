"""A finished conversation: its record, and what the judge and the suite's own checks make of it."""

import asyncio
import inspect
import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from simhuman.checks import WARNINGS, Context, run_checks
from simhuman.checks.approvals import count_gates
from simhuman.engine.accounting import RunsSeen, account_for_calls, unasked_tools
from simhuman.engine.agent import Agent
from simhuman.engine.conversation import Human, TurnTaking
from simhuman.errors import HarnessError, describe
from simhuman.findings import Remark
from simhuman.human.llm.judge import Criterion
from simhuman.human.offline import is_hedge
from simhuman.protocol.adapter import Session
from simhuman.record import DeadEnd, Ending, HarnessFault, StoppedAtEffect, Unobservable
from simhuman.results import Result, Verdict, Violation
from simhuman.runtime.scope import Place, Remarks, Scope, at
from simhuman.transcript import Answer, Asked, Transcript

Assertion = Callable[[Transcript], Any]
_PLAIN = (str, int, float, list, tuple, set, dict, type(None))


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

    def say(self, *remarks: Remark | str) -> None:
        for item in remarks:
            self.doubts.append(item) if isinstance(item, str) else self.remarks.note(
                str(item)
            ) if item.level == "note" else self.doubts.append(str(item))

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


def verdict_of(violations: Sequence[Violation], errors: Sequence[str], doubts: Sequence[str]) -> Verdict:
    return "failed" if violations else "error" if errors else "inconclusive" if doubts else "passed"
