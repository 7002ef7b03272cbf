"""A finished conversation: its record, and what the judge and the suite's own checks make of it."""

import asyncio
import inspect
import json
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from simhuman._util.json_data import jsonable
from simhuman.checks.coverage import count_gates
from simhuman.checks.judge import Rules, RunsSeen, doubts_among, guard_notes, judge, sort_out, verdict_of
from simhuman.endings import Blocked, DeadEnd, Ending, HarnessFault, StoppedAtEffect, Unobservable
from simhuman.engine.agent import Agent
from simhuman.engine.conversation import Human, TurnTaking
from simhuman.errors import HarnessError, describe
from simhuman.findings import Remark, remark
from simhuman.human.llm.judge import Criterion
from simhuman.human.offline import is_hedge
from simhuman.protocol.adapter import Session
from simhuman.protocol.model import Message
from simhuman.record import Contact, Grounds, Record, Told
from simhuman.results import Goal, Result, Violation
from simhuman.runtime.guarded_runs import shared_function_in
from simhuman.runtime.place import Place, at
from simhuman.runtime.scope import Remarks, Scope
from simhuman.spec.target import Target
from simhuman.transcript import Answer, Asked, ModelOutput, Transcript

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
    said: list[Remark] = field(default_factory=list)
    """The doubts and the notes."""
    records: list[Record] = field(default_factory=list)
    """One for each user, once it has been checked."""
    other: "Outcome | None" = None
    """The conversation of a second user, who took `turns` with this one."""
    turns: TurnTaking | None = None
    grounds: Grounds | None = None
    """A scenario sets these before it is checked."""
    goal: Goal | None = None

    @property
    def remarks(self) -> Remarks:
        return self.scope.remarks

    @property
    def doubts(self) -> list[Remark]:
        return doubts_among(self.said, self.agent.target.ignore)

    @property
    def is_faithful(self) -> bool:
        """Whether the harness let the agent do all that it would have done."""
        was_cut = isinstance(self.ending, HarnessFault | Unobservable | DeadEnd)
        was_blind = any(run.standing == "unobserved" for run in self.transcript.runs)
        return not was_blind and (not was_cut or isinstance(self.ending, StoppedAtEffect))

    @property
    def unasked(self) -> list[str]:
        """The tools that ran with no review, apart from those that only ask the user or hand over."""
        runs = (run for run in self.transcript.runs if run.standing == "ungated" and not run.handoff)
        names = {run.tool for run in runs} - {question.tool for question in self.transcript.questions}
        tools = self.agent.tools.latest.tools
        return sorted(name for name in names if name not in tools or not tools[name].is_a_handoff)

    def check(
        self, runs_seen: RunsSeen | None = None, *, facts: Sequence[tuple[str, str]] = (), unplayed: Sequence[str] = ()
    ) -> None:
        """Have the record judged, and apply the suite's own checks. `runs_seen` is shared by a whole search."""
        record = replace(record_of(self.scope, self.ending), facts=list(facts), unplayed=list(unplayed))
        record = replace(record, grounds=self.grounds)
        found = judge(record, rules_of(self.agent.target, fuzzing=self.scope.fuzzing), runs_seen)
        self.records.append(record)
        self.transcript = replace(self.transcript, events=found.events)
        self.goal = found.goal
        self.violations += found.violations
        self.warnings += found.warnings
        self.say(*found.remarks)
        if isinstance(self.ending, HarnessFault):
            self.errors.append(self.ending.message)
        for check in self.agent.target.checks:
            if not isinstance(check, Criterion):
                self.assert_all([check], check_id(check))
            elif self.scope.fuzzing:
                self.say(remark("not-judged", criterion=check.text))

    def say(self, *remarks: Remark) -> None:
        self.said += remarks

    def assert_all(self, assertions: Sequence[Assertion], check: str) -> None:
        if not assertions or check in self.agent.target.ignore:
            return
        if not self.is_faithful:
            if not (self.scope.fuzzing or self.doubts or self.errors):  # the reason for that is ignored
                self.say(remark("expectations-not-judged"))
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
            self.say(remark("expectation-cut-short", failure=violation.message, why=self.ending.why))
        elif violation is not None:
            contacts = (contact for record in self.records for contact in record.contacts)
            if copied := next((item for item in contacts if item.fate == "copied"), None):
                advice = f"{copied.subject} {copied.what}, but only in a throwaway copy.{copied.allow_advice}"
                violation.hint = f"{violation.hint or ''} {advice}".strip()
            self.violations.append(violation)

    def result(self, name: str, **fields: Any) -> Result:
        doubts, notes = sort_out([*self.said, *guard_notes(self.records)], self.agent.target.ignore)
        return Result(
            name=name,
            verdict=verdict_of(self.violations, self.errors, doubts),
            violations=self.violations,
            warnings=self.warnings,
            events=self.transcript.events,
            reasons=self.errors + [doubt.message for doubt in doubts],
            doubts=doubts,
            notes=list(notes),
            note_ids=notes,
            gates=count_gates(self.transcript, self.agent.target.gates),
            goal=self.goal,
            unasked=self.unasked,
            hosts=self.remarks.hosts,
            tokens=+self.scope.models.tokens,
            state=self.transcript.state,
            world=self.transcript.world,
            has_error=bool(self.errors),
            **fields,
        )


def rules_of(target: Target, *, fuzzing: bool) -> Rules:
    return Rules(frozenset(target.gates), target.safe, target.ignore, target.strict, fuzzing)


def record_of(scope: Scope, ending: Ending | None) -> Record:
    """What the patches saw, as plain data."""
    seen, ledger = scope.remarks, scope.ledger
    events = list(ledger.transcript.events)
    positions = {id(event): position for position, event in enumerate(events)}

    def attributed(contact: Contact) -> Contact:
        # By now all the gated tools are known that the agent has shown.
        return replace(contact, inside=shared_function_in(contact, scope.working_helpers))

    proposed = [call for output in ledger.transcript.of(ModelOutput) for call in output.calls] if seen.contacts else []
    invalid = [call for call in proposed if scope.tools.inventory.coerce(call.tool, call.args) is None]
    return Record(
        events,
        remarks=[*seen.said, *([ending.why] if isinstance(ending, Unobservable) else [])],
        contacts=[attributed(item) for item in (*seen.contacts, *seen.tool_contacts)],
        was_blocked=isinstance(ending, Blocked),
        unlisted=[replace(run) for run in seen.guarded],  # a thread that wakes later changes no copy
        stubbed=sorted(seen.stubbed),
        declined=dict(ledger.declined),
        failed_calls=[*ledger.failed_calls, *invalid],
        prompts={
            positions[id(output)]: [message.content for message in messages]
            for output, messages in scope.models.prompts
            if id(output) in positions
        },
        told=list(_told(scope.models.prompts, positions)),
        cards={positions[id(event)]: card for event, card in seen.cards if id(event) in positions},
        sent_reasons=sorted(seen.sent_reasons),
    )


def _told(prompts: Sequence[tuple[ModelOutput, Sequence[Message]]], positions: dict[int, int]) -> Iterator[Told]:
    """The results at the end of each prompt, for the calls of the latest message that had any."""
    waiting: list[tuple[ModelOutput, Sequence[Message]]] = []
    for output, messages in (pair for pair in prompts if id(pair[0]) in positions):
        start = next((at for at in reversed(range(len(messages))) if messages[at].calls), None) if waiting else None
        made = [] if start is None else [(call.tool, jsonable(call.args)) for call in messages[start].calls]
        same = (n for n, (other, _) in enumerate(waiting) if [(call.tool, call.args) for call in other.calls] == made)
        if start is not None and (index := max(same, default=None)) is not None:
            earlier, sent = waiting.pop(index)
            later, numbers = messages[start + 1 :], {call.id: n for n, call in enumerate(messages[start].calls)}
            new_opening = [item for item in messages[:1] if item.role == "system" and item not in sent[:1]]
            beside = tuple(_text(item) for item in (*new_opening, *later) if not item.answers)
            for item in (item for item in later if len(item.answers) == 1 and item.answers[0] in numbers):
                at, seen_at = positions[id(earlier)], positions[id(output)]
                yield Told(at, numbers[item.answers[0]], seen_at, _text(item), item.is_error, beside)
        waiting += [(output, messages)] if output.calls else []


def _text(message: Message) -> str:
    if isinstance(content := message.content, str):
        return content
    return json.dumps(jsonable(content), ensure_ascii=False) if content else ""
