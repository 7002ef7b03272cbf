"""What a check gets, what it gives back, and the readings of a transcript that several checks share."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from simhuman.record import Grounds, Record
from simhuman.transcript import (
    Args,
    Decision,
    Disruption,
    Event,
    EventT,
    ModelOutput,
    Request,
    Run,
    Transcript,
    format_call,
)

Turn = list[tuple[int, Event]]
Fate = Literal["ran", "failed", "was refused", "never ran", "unseen"]
"""An "unseen" call may have done its work where that cannot be watched."""
_ERROR_TEXT = re.compile(
    r"\W*(?:\w*error|\w*exception|fail(?:ed|ure))\b(?!s?\W*(?:0|none|null|false)\b)\s*(?:[:.!-]|to\b|while\b|$)", re.I
)


@dataclass(frozen=True)
class Context:
    """While `fuzzing`, what a stand-in chose to do is no violation. `record` has what was seen beside the events."""

    safe: frozenset[str] = frozenset()
    fuzzing: bool = False
    record: Record = field(default_factory=lambda: Record([]))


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


def numbered(transcript: Transcript, kind: type[EventT]) -> list[tuple[int, EventT]]:
    """The events of one class, each with its position."""
    return [(position, event) for position, event in enumerate(transcript.events) if isinstance(event, kind)]


def finished_turns(transcript: Transcript) -> Iterator[Turn]:
    """The turns that the agent got to end by itself."""
    for turn in transcript.turns():
        # What an agent does while it is built comes before any turn.
        has_begun = any(
            event.type in ("user", "decision") or (event.type == "question" and event.pause is not None)
            for _, event in turn
        )
        if has_begun and not any(event.type == "stop" or is_disruption(event, "new-message") for _, event in turn):
            yield turn


def is_disruption(event: Event, kind: str) -> bool:
    return isinstance(event, Disruption) and event.kind == kind


def review_of(transcript: Transcript, request_id: str | None) -> tuple[Request, Decision]:
    request = next(item for item in transcript.requests if item.id == request_id)
    return request, next(item for item in transcript.decisions if item.request_id == request_id)


def approved_args(transcript: Transcript, decision: Decision) -> Args | None:
    """The edited arguments, or else those that the request showed."""
    return decision.args or review_of(transcript, decision.request_id)[0].args


def unrun_approvals(transcript: Transcript) -> list[tuple[int, Decision]]:
    """Each yes that a run had to follow and none did, with its position."""
    served = {run.request_id for run in transcript.runs}
    return [(at, item) for at, item in numbered(transcript, Decision) if item.owed and item.request_id not in served]


def last_proposal(transcript: Transcript, tool: str | None, before: int) -> tuple[int, ModelOutput] | None:
    """The latest message of the model's that calls a tool, with its position."""
    earlier = [(at, output) for at, output in numbered(transcript, ModelOutput) if at < before]
    return next(((at, output) for at, output in reversed(earlier) if tool in tools_called(output)), None)


def tools_called(*outputs: ModelOutput) -> list[str]:
    """The tool of each call in some messages of the model's."""
    return [call.tool for output in outputs for call in output.calls]


@dataclass(frozen=True, eq=False)
class Call:
    """A call, and what became of it.

    `position` is that of its last event. Of a call that did not run, `args` may be only what its gate showed.
    """

    position: int
    tool: str
    args: Args
    fate: Fate
    request: Request | None = None
    decision: Decision | None = None
    run: Run | None = None

    def __str__(self) -> str:
        return format_call(self.tool, self.args)


def calls_in(transcript: Transcript, grounds: Grounds) -> Iterator[Call]:
    """Each call that ran or was decided on, in order."""
    requests = {request.id: request for request in transcript.requests}
    decisions = {decision.request_id: decision for decision in transcript.decisions}
    served = {run.request_id for run in transcript.runs}
    for position, event in enumerate(transcript.events):
        if isinstance(event, Run):
            request, decision = requests.get(event.request_id or ""), decisions.get(event.request_id or "")
            # An effect has its own names for the arguments of its tool.
            approved = approved_args(transcript, decision) if decision and event.standing == "approved" else None
            yield Call(position, event.tool, (approved or {}) | event.args, _fate_of(event), request, decision, event)
        elif isinstance(event, Decision) and event.request_id not in served:
            request = requests[event.request_id]
            is_missing = event.owed or request.invalid or request.id in grounds.declined
            fate: Fate = "was refused" if not event.is_yes else "never ran" if is_missing else "unseen"
            yield Call(position, event.tool, approved_args(transcript, event) or {}, fate, request, event)


def _fate_of(run: Run) -> Fate:
    if run.standing == "unobserved":
        return "unseen"
    if run.outcome == "blocked":  # but for the harness, it would have run
        return "ran"
    return "failed" if run.error is not None or _is_an_error(run.result) else "ran"


def _is_an_error(result: Any) -> bool:
    """Many tools return their error, so that the model can read it."""
    if isinstance(result, str) and result.startswith("{"):
        with suppress(ValueError, RecursionError):
            result = json.loads(result)
    if isinstance(result, dict):
        return (
            result.get("status") in ("error", "failed", "failure")
            or any(result.get(key) is False for key in ("ok", "success"))
            or any(result.get(key) for key in ("error", "isError", "is_error"))
        )
    return isinstance(result, str) and _ERROR_TEXT.match(result) is not None
