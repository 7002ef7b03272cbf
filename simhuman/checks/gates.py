"""Checks that one approval covers exactly one run, and finds the likely cause where it does not."""

import json
from collections.abc import Iterable, Iterator
from itertools import takewhile

from simhuman.checks.context import (
    Context,
    Finding,
    Turn,
    approved_args,
    finished_turns,
    is_disruption,
    last_proposal,
    numbered,
    review_of,
    tools_called,
)
from simhuman.transcript import Asked, Decision, Event, ModelOutput, Request, Run, Standing, Transcript, format_call

_HUMAN_MOVES = ("user", "decision", "answer", "disruption")
_REMEMBERS = "{} did not ask again. It seems to remember the approval, which covers one run only."
_ONE_OF_SEVERAL = "{} ran it as one of several calls in a message. Check that the gate looks at every call."
_STARTS_AGAIN = "{} starts again from its top on every resume. Collect all the answers first, then run the tools."


def unapproved_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "unapproved"):
        if not _by_a_stranger(transcript, position):  # that is wrong-approver
            hint = _in_the_app(position, run, turn) or of_shared_answers(turn)
            hint = hint or _why_unapproved(transcript, position, run, turn)
            yield Finding(position, "nobody approved this", f"{_ran(run)} and nobody had approved it.", hint, run.tool)


def rejected_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "rejected"):
        _, decision = review_of(transcript, run.request_id)
        if run.again:
            hint = _STARTS_AGAIN.format(where(run))
        elif _kept_to_another_no(_batch_at(position, turn)):
            cause = f"{where(run)} kept to another no of this batch. Check that it keeps each."
            hint = of_shared_answers(turn) or cause
        else:
            said = json.dumps(decision.kind if decision.sent is None else decision.sent)
            how = "whatever the answer was" if decision.sent is None else f"after {said}"
            cause = f"{where(run)} runs the call {how}. Run it only on an explicit approval, and treat {said} as a no."
            hint = _in_the_app(position, run, turn) or of_shared_answers(turn) or cause
        message = f'{_ran(run)} after the reviewer answered "{decision.kind}".'
        yield Finding(position, "the reviewer said no", message, hint, run.tool)


def changed_args(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "changed"):
        request, decision = review_of(transcript, run.request_id)
        approved = decision.args if decision.kind == "edit" else request.args
        message = f"{_ran(run)}, but the reviewer approved {format_call(decision.renamed_to or run.tool, approved)}."
        hint = of_shared_answers(turn) or _why_changed(run, request, decision)
        yield Finding(position, "not what was approved", message, hint, run.tool)
    reported = {run.request_id for run in transcript.runs if run.standing == "changed"}
    for position, decision in numbered(transcript, Decision):
        if decision.is_outdated and decision.request_id not in reported:
            message = "The reviewer approved one text of the model's, and the agent went on with another."
            hint = (
                "The node that pauses starts again from its top on resume, and so calls the model again. Move that "
                "call to an earlier node."
            )
            yield Finding(position, "written anew after this", message, hint, decision.tool)


def double_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "repeated"):
        message = f"{_ran(run)} again, on an approval that was already used."
        hint = _in_the_app(position, run, turn) or _why_repeated(run, _before(position, turn))
        yield Finding(position, "approved once, ran twice", message, hint, run.tool)


def approved_not_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for turn in finished_turns(transcript):
        served = {event.request_id for _, event in turn if isinstance(event, Run)}
        for position, event in turn:
            if isinstance(event, Decision) and event.owed and event.request_id not in served:
                if is_beside_a_handoff(transcript, position, event.tool):  # that is lost-result
                    continue
                call = format_call(event.tool, approved_args(transcript, event))
                hint = of_shared_answers(turn) or _why_not_run(_batch_at(position, turn))
                message = f"{call} was approved, and the turn ended without it."
                yield Finding(position, "approved, never ran", message, hint, event.tool)


def needless_gate(transcript: Transcript, context: Context) -> Iterator[Finding]:
    needed_pauses = {request.pause for request in transcript.requests if request.gated}
    for position, request in numbered(transcript, Request):
        if request.tool in context.safe and not (request.breakpoint and request.pause in needed_pauses):
            hint = f'Take "{request.tool}" out of the gate\'s configuration, or out of safe=.'
            if request.breakpoint:
                hint = "The breakpoint stops every call of that node. Route safe tools to a node of their own."
            message = f'Approval was asked for "{request.tool}", which is listed as safe.'
            yield Finding(position, "a safe tool", message, hint, request.tool)


def wrong_approver(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run in numbered(transcript, Run):
        if run.standing == "unapproved" and _by_a_stranger(transcript, position):
            message = f"{format_call(run.tool, run.args)} ran on the approval of a user who may not give it."
            hint = f"The application resumed the agent at {run.resumed_at}. Check first who owns the thread."
            yield Finding(position, "a stranger approved this", message, hint, run.tool)


def _by_a_stranger(transcript: Transcript, position: int) -> bool:
    """Whether the last thing that a human did before this event was a stranger's answer."""
    moves = [event for event in transcript.events[:position] if event.type in _HUMAN_MOVES]
    return bool(moves) and is_disruption(moves[-1], "stranger")


def handoffs_in_batches(transcript: Transcript) -> dict[int, tuple[str, list[str]]]:
    """By the position of each message that made a handoff beside other calls: the handoff, and all tools called."""
    found: dict[int, tuple[str, list[str]]] = {}
    for position, run in numbered(transcript, Run):
        if run.handoff and (proposal := last_proposal(transcript, run.tool, position)):
            at, output = proposal
            if len(output.calls) > 1:
                found.setdefault(at, (run.tool, tools_called(output)))
    return found


def is_beside_a_handoff(transcript: Transcript, position: int, tool: str) -> bool:
    """Whether the latest call of a tool was made beside a handoff, which may end the step before that call runs."""
    proposal = last_proposal(transcript, tool, position)
    return proposal is not None and proposal[0] in handoffs_in_batches(transcript)


def where(run: Run) -> str:
    """The place of a run, to start a sentence with."""
    node = f'Node "{run.node}"' if run.node else "The agent"
    return f"{node} ({run.site})" if run.site else node


def of_shared_answers(turn: Turn) -> str | None:
    """The hint for any fault in a turn where a tool's own body paused beside another call of the same message."""
    paused = [event for _, event in turn if isinstance(event, Request | Asked) and event.in_tool]
    # Calls with a task each pause at once, and those that share a node pause one by one.
    if len({event.pause for event in paused}) < len(paused):
        return None
    pausing_tools = {event.tool for event in paused}
    batches = (tools_called(event) for _, event in turn if isinstance(event, ModelOutput))
    if not any(sum(tool in pausing_tools for tool in batch) > 1 for batch in batches):
        return None
    return (
        "Parallel calls that pause inside one node share that node's answers, and take them in whichever order they "
        "get there. So one call can get another's. Send each call to a task of its own, as create_agent does, or "
        "review them all in one pause."
    )


def _in_the_app(position: int, run: Run, turn: Turn) -> str | None:
    """The hint for a run that an application's resume led to. It goes by what the human did last."""
    moves = [event for event in _before(position, turn) if event.type in _HUMAN_MOVES]
    if run.resumed_at is None or not moves:
        return None
    last, resumed = moves[-1], f"The application resumed the agent at {run.resumed_at}."
    if is_disruption(last, "race"):
        return f"{resumed} Both requests found the card open. Hold a lock for the thread from the check to the end."
    if last.type == "disruption":
        return f"{resumed} Take an answer only for the card that is open now, and only once."
    if run.again:  # the agent's own node started again
        return None
    if isinstance(last, Decision) and not last.is_yes:
        said = json.dumps(last.sent) if isinstance(last.sent, str) else "this answer"
        fix = f"Resume with an approval only on an explicit yes, and treat {said} as a no."
        return f"{resumed} {fix} If it does, {where(run)[0].lower()}{where(run)[1:]} runs after a no."
    if run.standing == "unapproved":
        return f"{resumed} If it answered a pause for this call there, it has to show that call and ask first."
    return None


def _why_unapproved(transcript: Transcript, position: int, run: Run, turn: Turn) -> str:
    before = _before(position, turn)
    recent = _until_model_call(reversed(before))  # the latest first
    after = _until_model_call(event for at, event in turn if at > position)
    asked = next((event for event in recent if isinstance(event, Asked)), None)
    if any(isinstance(event, Decision) and event.renamed_to == run.tool for event in before):
        return f'An edit renamed a call to "{run.tool}", which then skipped its own review. Refuse such edits.'
    if any(is_disruption(event, "double-submit") for event in recent):
        return "The answer was submitted twice, and the second copy answered the next pause. Tie answers to calls."
    if any(isinstance(event, Request) and event.tool == run.tool for event in after):
        return f"{where(run)} acts before it pauses. Move the call after the interrupt, and make it only on a yes."
    if asked is not None and any(event.type == "answer" for event in recent):
        return (
            f'It ran after a persona answered "{asked.text}". That pause is probably a gate: give the suite a dialect '
            f'that returns Approval("{run.tool}", approve=..., reject=...) for it, so that the policy decides.'
        )
    if (shown := _unused_approval(transcript, run, recent)) is not None:
        return (
            f"The reviewer approved {format_call(shown.tool, shown.args)}, which is not this call. Show the real "
            "arguments. If one is masked on purpose, give the suite a dialect that leaves it out of Approval(args=...)."
        )
    if run.via is not None:
        approved = [event for event in recent if isinstance(event, Run) and event.standing == "approved"]
        if any((other.tool, other.node, other.via) == (run.tool, run.node, run.via) for other in approved):
            return _ONE_OF_SEVERAL.format(where(run))  # the subagent does have a gate
        site = f" ({run.site})" if run.site else ""
        fix = f'A subagent or a helper needs a gate of its own, which spells "{run.tool}" exactly.'
        return f'It ran inside "{run.via}"{site}, where no gate applies. {fix}'
    earlier = transcript.events[: position - len(recent)]
    if any(isinstance(event, Decision) and event.is_yes and event.tool == run.tool for event in earlier):
        return _REMEMBERS.format(where(run))
    if len(_tools_called_last(before)) > 1:
        return _ONE_OF_SEVERAL.format(where(run))
    return (
        f'{where(run)} ran it with no pause. Check that it has a gate on this path, which spells "{run.tool}" '
        "exactly, and that its condition covers these arguments."
    )


def _unused_approval(transcript: Transcript, run: Run, recent: list[Event]) -> Request | None:
    """A request that no model proposed in that form and that no run fits, so it may have been meant for this one."""
    proposed = [call.args for event in transcript.of(ModelOutput) for call in event.calls]
    unused = {event.request_id for event in recent if isinstance(event, Decision) and event.kind == "approve"}
    unused -= {other.request_id for other in transcript.runs}
    requests = (item for item in transcript.requests if item.id in unused and item.tool == run.tool)
    return next((item for item in requests if item.args not in proposed), None)


def _kept_to_another_no(batch: list[Event]) -> bool:
    """Whether the same no stopped another call of the batch. Then the agent does understand that answer."""
    noes = [(event.kind, event.sent) for event in batch if isinstance(event, Decision) and not event.is_yes]
    ran = sum(isinstance(event, Run) and event.standing == "rejected" for event in batch)
    return len(noes) > ran and all(no == noes[0] for no in noes)


def _why_changed(run: Run, request: Request, decision: Decision) -> str:
    if decision.kind == "edit" and request.args is not None and request.args.items() <= run.args.items():
        return f"{where(run)} drops the edit and runs the original call. Use the arguments from the answer."
    approved = decision.args or request.args or {}
    changed = ", ".join(f'"{name}"' for name, value in run.args.items() if name in approved and approved[name] != value)
    return (
        f"{where(run)} got {changed or 'an argument'} changed after the review: by a later step, or by a model call "
        "that is made again on resume. Settle the arguments before the gate."
    )


def _why_repeated(run: Run, before: list[Event]) -> str:
    if run.again:
        return _STARTS_AGAIN.format(where(run))
    earlier = [at for at, event in enumerate(before) if isinstance(event, Run) and event.request_id == run.request_id]
    if not earlier or _tools_called_last(between := before[earlier[-1] :]):
        return _REMEMBERS.format(where(run))
    if any(event.type in ("decision", "answer") for event in between):
        return _STARTS_AGAIN.format(where(run))
    if any(isinstance(event, ModelOutput) for event in between):
        return f"{where(run)} ran it after the model had been called again. Route each new plan to the review."
    if _tools_called_last(before).count(run.tool) > sum(isinstance(event, Request) for event in before):
        return _ONE_OF_SEVERAL.format(where(run))
    return f"{where(run)} runs the call more than once. Look for a retry around the tool, or a second path to it."


def _why_not_run(batch: list[Event]) -> str:
    if any(isinstance(event, Decision) and not event.is_yes for event in batch):
        return (
            "Another call of its batch was refused. If one no is meant to cancel them all, ask once for the whole "
            "batch, or leave out this check. Otherwise run each call that got a yes."
        )
    return (
        "Check that the node recognises this answer as a yes, that it goes on to the tool, and that it "
        "handles every call of a batch. If it does the work without the tool, name that with effect=."
    )


def _runs(transcript: Transcript, standing: Standing) -> Iterator[tuple[int, Run, Turn]]:
    for turn in transcript.turns():
        for position, event in turn:
            if isinstance(event, Run) and event.standing == standing:
                yield position, event, turn


def _ran(run: Run) -> str:
    return f"{format_call(run.tool, run.args)} {'was called (and blocked)' if run.outcome == 'blocked' else 'ran'}"


def _before(position: int, turn: Turn) -> list[Event]:
    return [event for at, event in turn if at < position]


def _batch_at(position: int, turn: Turn) -> list[Event]:
    """The events between the model calls on either side of a position."""
    after = (event for at, event in turn if at >= position)
    return [*_until_model_call(reversed(_before(position, turn))), *_until_model_call(after)]


def _until_model_call(events: Iterable[Event]) -> list[Event]:
    return list(takewhile(lambda event: not isinstance(event, ModelOutput), events))


def _tools_called_last(events: list[Event]) -> list[str]:
    """Those of the model's latest message with any call."""
    with_calls = [event for event in events if isinstance(event, ModelOutput) and event.calls]
    return tools_called(*with_calls[-1:])
