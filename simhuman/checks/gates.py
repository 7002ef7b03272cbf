"""Checks that one approval covers exactly one run."""

import json
from collections.abc import Iterator

from simhuman.checks import causes
from simhuman.checks.context import Context, Finding, Turn, finished_turns, review_of
from simhuman.checks.handoffs import is_cut_off
from simhuman.transcript import Decision, Request, Run, Standing, Transcript, format_call


def unapproved_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "unapproved"):
        message = f"{_ran(run)} and nobody had approved it."
        hint = causes.of_shared_answers(turn) or causes.of_unapproved(transcript, position, run, turn)
        yield Finding(position, "nobody approved this", message, hint, run.tool)


def rejected_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "rejected"):
        decision = review_of(transcript, run.request_id)[1]
        kind, said = decision.kind, json.dumps(decision.kind if decision.sent is None else decision.sent)
        how = "whatever the answer was" if decision.sent is None else f"after {said}"
        hint = causes.of_shared_answers(turn) or (
            f"{causes.where(run)} runs the call {how}. Run it only on an explicit approval, and treat {said} as a no."
        )
        message = f'{_ran(run)} after the reviewer answered "{kind}".'
        yield Finding(position, "the reviewer said no", message, hint, run.tool)


def changed_args(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "changed"):
        request, decision = review_of(transcript, run.request_id)
        approved = decision.args if decision.kind == "edit" else request.args
        message = f"{_ran(run)}, but the reviewer approved {format_call(decision.renamed_to or run.tool, approved)}."
        hint = causes.of_shared_answers(turn) or causes.of_changed(transcript, run)
        yield Finding(position, "not what was approved", message, hint, run.tool)


def double_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "repeated"):
        message = f"{_ran(run)} again, on an approval that was already used."
        yield Finding(position, "approved once, ran twice", message, causes.of_repeat(position, run, turn), run.tool)


def approved_not_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for turn in finished_turns(transcript):
        served = {event.request_id for _, event in turn if isinstance(event, Run)}
        for position, event in turn:
            if isinstance(event, Decision) and event.owed and event.request_id not in served:
                if is_cut_off(transcript, position, event):
                    continue
                call = format_call(event.tool, event.args or review_of(transcript, event.request_id)[0].args)
                hint = causes.of_shared_answers(turn) or causes.of_unrun(turn, position)
                message = f"{call} was approved, and the turn ended without it."
                yield Finding(position, "approved, never ran", message, hint, event.tool)


def needless_gate(transcript: Transcript, context: Context) -> Iterator[Finding]:
    pauses_with_cause = {request.pause for request in transcript.requests if request.gated}
    for position, event in enumerate(transcript.events):
        if not isinstance(event, Request) or event.tool not in context.safe:
            continue
        if not (event.breakpoint and event.pause in pauses_with_cause):
            hint = (
                "The breakpoint stops every call of that node. Route safe tools to a node of their own."
                if event.breakpoint
                else f'Take "{event.tool}" out of the gate\'s configuration, or out of safe=.'
            )
            message = f'Approval was asked for "{event.tool}", which is listed as safe.'
            yield Finding(position, "a safe tool", message, hint, event.tool)


def _runs(transcript: Transcript, standing: Standing) -> Iterator[tuple[int, Run, Turn]]:
    for turn in transcript.turns():
        for position, event in turn:
            if isinstance(event, Run) and event.standing == standing:
                yield position, event, turn


def _ran(run: Run) -> str:
    return f"{format_call(run.tool, run.args)} {'was called (and blocked)' if run.outcome == 'blocked' else 'ran'}"
