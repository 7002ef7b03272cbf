"""Each call of a conversation, with what became of it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from simhuman.record import Grounds
from simhuman.transcript import Args, Decision, Request, Run, Transcript, format_call

Fate = Literal["ran", "failed", "was refused", "never ran", "unseen"]
"""An "unseen" call may have done its work where that cannot be watched."""
_ERROR_TEXT = re.compile(
    r"\W*(?:\w*error|\w*exception|fail(?:ed|ure))\b(?!s?\W*(?:0|none|null|false)\b)\s*(?:[:.!-]|to\b|while\b|$)", re.I
)


@dataclass(frozen=True, eq=False)
class Call:
    """`position` is that of its last event. Of a call that did not run, `args` may be only what its gate showed."""

    position: int
    tool: str
    args: Args
    fate: Fate
    request: Request | None = None
    decision: Decision | None = None
    run: Run | None = None

    def __str__(self) -> str:
        return format_call(self.tool, self.args)


def calls_in(transcript: Transcript, grounds: Grounds) -> list[Call]:
    return sorted(_calls(transcript, grounds), key=lambda call: call.position)


def _calls(transcript: Transcript, grounds: Grounds) -> Iterator[Call]:
    requests = {request.id: request for request in transcript.requests}
    decisions = {decision.request_id: decision for decision in transcript.decisions}
    served = {run.request_id for run in transcript.runs}
    for position, event in enumerate(transcript.events):
        if isinstance(event, Run):
            request, decision = requests.get(event.request_id or ""), decisions.get(event.request_id or "")
            # An effect has its own names for the arguments of its tool.
            approved = _reviewed_args(request, decision) if event.standing == "approved" else {}
            yield Call(position, event.tool, approved | event.args, _fate_of(event), request, decision, event)
        elif isinstance(event, Decision) and event.request_id not in served:
            request = requests[event.request_id]
            is_missing = event.owed or request.invalid or request.id in grounds.declined
            fate: Fate = "was refused" if not event.is_yes else "never ran" if is_missing else "unseen"
            yield Call(position, event.tool, _reviewed_args(request, event), fate, request, event)


def _reviewed_args(request: Request | None, decision: Decision | None) -> Args:
    return (decision and decision.args) or (request and request.args) or {}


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
        has_failed = result.get("status") in ("error", "failed", "failure") or any(
            result.get(key) is False for key in ("ok", "success")
        )
        return has_failed or any(result.get(key) for key in ("error", "isError", "is_error"))
    return isinstance(result, str) and _ERROR_TEXT.match(result) is not None
