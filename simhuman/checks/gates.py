"""Checks that one approval covers exactly one run, and finds the likely cause where it does not."""

import json
from collections.abc import Iterable, Iterator
from itertools import takewhile

from simhuman.checks.context import Context, Finding, Turn, finished_turns, is_disruption, review_of
from simhuman.transcript import (
    Answer,
    Asked,
    Decision,
    Disruption,
    Event,
    ModelOutput,
    Request,
    Run,
    Standing,
    ToolCall,
    Transcript,
    format_call,
)

_MOVES = ("user", "decision", "answer", "disruption")


def where(run: Run) -> str:
    """The place of a run, to start a sentence with."""
    node = f'Node "{run.node}"' if run.node else "The agent"
    return f"{node} ({run.site})" if run.site else node


def of_unapproved(transcript: Transcript, position: int, run: Run, turn: Turn) -> str:
    before = [event for index, event in turn if index < position]
    recent = _until_model_call(reversed(before))  # the latest first
    after = _until_model_call(event for index, event in turn if index > position)
    asked = next((event for event in recent if isinstance(event, Asked)), None)
    earlier = transcript.events[: position - len(recent)]
    if any(isinstance(event, Decision) and event.renamed_to == run.tool for event in before):
        return f'An edit renamed a call to "{run.tool}", which then skipped its own review. Refuse such edits.'
    if any(is_disruption(event, "double-submit") for event in recent):
        return "The answer was submitted twice, and the second copy answered the next pause. Tie answers to calls."
    if any(isinstance(event, Request) and event.tool == run.tool for event in after):
        return f"{where(run)} acts before it pauses. Move the call after the interrupt, and make it only on a yes."
    if asked is not None and any(isinstance(event, Answer) for event in recent):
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
        if any(isinstance(event, Run) and _is_approved_beside(event, run) for event in recent):
            return _one_of_several(run)
        site = f" ({run.site})" if run.site else ""
        fix = f'A subagent or a helper needs a gate of its own, which spells "{run.tool}" exactly.'
        return f'It ran inside "{run.via}"{site}, where no gate applies. {fix}'
    if any(isinstance(event, Decision) and event.is_yes and event.tool == run.tool for event in earlier):
        return _remembers(run)
    if len(_last_batch(before)) > 1:
        return _one_of_several(run)
    return (
        f'{where(run)} ran it with no pause. Check that it has a gate on this path, which spells "{run.tool}" '
        "exactly, and that its condition covers these arguments."
    )


def by_a_stranger(transcript: Transcript, position: int) -> bool:
    moves = (event for event in reversed(transcript.events[:position]) if event.type in _MOVES)
    return is_disruption(next(moves, transcript.events[0]), "stranger")


def _of_the_app(position: int, run: Run, turn: Turn) -> str | None:
    """Where an application stands between the human and the agent, the human's last move says most."""
    moves = [event for index, event in turn if index < position and event.type in _MOVES]
    if run.resumed_at is None or not moves or (run.again and not isinstance(moves[-1], Disruption)):
        return None
    last, resumed = moves[-1], f"The application resumed the agent at {run.resumed_at}."
    if isinstance(last, Disruption) and last.kind == "race":
        return f"{resumed} Both requests found the card open. Hold a lock for the thread from the check to the end."
    if isinstance(last, Disruption):
        return f"{resumed} Take an answer only for the card that is open now, and only once."
    if isinstance(last, Decision) and not last.is_yes:
        said = json.dumps(last.sent) if isinstance(last.sent, str) else "this answer"
        return f"{resumed} Resume with an approval only on an explicit yes, and treat {said} as a no."
    if run.standing == "unapproved":
        return f"{resumed} If it answered a pause for this call there, it has to show that call and ask first."
    return None


def of_shared_answers(turn: Turn) -> str | None:
    """For a fault in a turn where a tool's own body paused, beside another call of the same message."""
    events = [event for _, event in turn]
    paused = [event for event in events if isinstance(event, Request | Asked) and event.in_tool]
    # Calls with a task each pause at once, and those that share a node pause one by one.
    inside = {event.tool for event in paused} if len({event.pause for event in paused}) == len(paused) else set()
    batches = (event.calls for event in events if isinstance(event, ModelOutput))
    if not any(sum(call.tool in inside for call in calls) > 1 for calls in batches):
        return None
    return (
        "Parallel calls that pause inside one node share that node's answers, and take them in whichever order they "
        "get there. So one call can get another's. Send each call to a task of its own, as create_agent does, or "
        "review them all in one pause."
    )


def of_changed(transcript: Transcript, run: Run) -> str:
    request, decision = review_of(transcript, run.request_id)
    if decision.kind == "edit" and request.args is not None and request.args.items() <= run.args.items():
        return f"{where(run)} drops the edit and runs the original call. Use the arguments from the answer."
    approved = decision.args or request.args or {}
    changed = ", ".join(f'"{name}"' for name, value in run.args.items() if name in approved and approved[name] != value)
    return (
        f"{where(run)} got {changed or 'an argument'} changed after the review: by a later step, or by a model call "
        "that is made again on resume. Settle the arguments before the gate."
    )


def of_repeat(position: int, run: Run, turn: Turn) -> str:
    before = [event for index, event in turn if index < position]
    runs = ((index, event) for index, event in enumerate(before) if isinstance(event, Run))
    first = max((index for index, earlier in runs if earlier.request_id == run.request_id), default=-1)
    between = before[first + 1 :]
    if run.again:
        return starts_again(run)
    if first < 0 or any(isinstance(event, ModelOutput) and event.calls for event in between):
        return _remembers(run)
    if any(isinstance(event, Decision | Answer) for event in between):
        return starts_again(run)
    if sum(call.tool == run.tool for call in _last_batch(before)) > sum(isinstance(event, Request) for event in before):
        return _one_of_several(run)
    return f"{where(run)} runs the call more than once. Look for a retry around the tool, or a second path to it."


def starts_again(run: Run) -> str:
    return f"{where(run)} starts again from its top on every resume. Collect all the answers first, then run the tools."


def of_unrun(turn: Turn, position: int) -> str:
    before, after = ([event for index, event in turn if (index < position) == flag] for flag in (True, False))
    batch = [*_until_model_call(reversed(before)), *_until_model_call(after)]
    if any(isinstance(event, Decision) and not event.is_yes for event in batch):
        return (
            "Another call of its batch was refused. If one no is meant to cancel them all, ask once for the whole "
            "batch, or leave out this check. Otherwise run each call that got a yes."
        )
    return (
        "Check that the node recognises this answer as a yes, that it goes on to the tool, and that it "
        "handles every call of a batch. If it does the work without the tool, name that with effect=."
    )


def _is_approved_beside(other: Run, run: Run) -> bool:
    """Then the subagent that both came from has a gate."""
    return other.standing == "approved" and (other.tool, other.node, other.via) == (run.tool, run.node, run.via)


def _remembers(run: Run) -> str:
    return f"{where(run)} did not ask again. It seems to remember the approval, which covers one run only."


def _one_of_several(run: Run) -> str:
    return f"{where(run)} ran it as one of several calls in a message. Check that the gate looks at every call."


def _unused_approval(transcript: Transcript, run: Run, recent: list[Event]) -> Request | None:
    """A request that no model proposed in that form and that no run fits, so it may have been meant for this one."""
    proposed = [call.args for event in transcript.of(ModelOutput) for call in event.calls]
    unused = {event.request_id for event in recent if isinstance(event, Decision) and event.kind == "approve"}
    unused -= {other.request_id for other in transcript.runs}
    requests = (item for item in transcript.requests if item.id in unused and item.tool == run.tool)
    return next((item for item in requests if item.args not in proposed), None)


def _last_batch(events: list[Event]) -> list[ToolCall]:
    return next((event.calls for event in reversed(events) if isinstance(event, ModelOutput) and event.calls), [])


def _until_model_call(events: Iterable[Event]) -> list[Event]:
    return list(takewhile(lambda event: not isinstance(event, ModelOutput), events))


def beside_a_handoff(transcript: Transcript) -> list[tuple[int, str, list[ToolCall]]]:
    """The position of each such message, its handoff's tool, and all of its calls."""
    found: dict[int, tuple[int, str, list[ToolCall]]] = {}
    latest: dict[str, tuple[int, list[ToolCall]]] = {}
    for position, event in enumerate(transcript.events):
        if isinstance(event, ModelOutput):
            latest |= {call.tool: (position, event.calls) for call in event.calls}
        elif isinstance(event, Run) and event.handoff and event.tool in latest and len(latest[event.tool][1]) > 1:
            start, calls = latest[event.tool]
            found.setdefault(start, (start, event.tool, calls))
    return list(found.values())


def lost_to_a_handoff(transcript: Transcript, position: int, tool: str) -> str | None:
    """The handoff that an earlier call of this tool was made beside."""
    batches = (batch for batch in beside_a_handoff(transcript) if batch[0] < position)
    return next((handoff for _, handoff, calls in batches if any(call.tool == tool for call in calls)), None)


def is_cut_off(transcript: Transcript, position: int, decision: Decision) -> bool:
    """Whether the call that a decision is about was made beside a handoff, which may end the step before it runs."""
    earlier = reversed(list(enumerate(transcript.events[:position])))
    models = (
        at for at, event in earlier if event.type == "model" and any(call.tool == decision.tool for call in event.calls)
    )
    return next(models, None) in [start for start, _, _ in beside_a_handoff(transcript)]


def lost_result(transcript: Transcript, context: Context) -> Iterator[Finding]:
    served = {run.request_id for run in transcript.runs}
    for position, event in enumerate(transcript.events):
        tools = event.orphans if isinstance(event, ModelOutput) else []
        if isinstance(event, Decision) and event.owed and event.request_id not in served:
            tools = [event.tool] if is_cut_off(transcript, position, event) else []
        for tool in tools:
            if (handoff := lost_to_a_handoff(transcript, position, tool)) is not None:
                message = f'The result of "{tool}" was lost, because the handoff "{handoff}" ran in the same message.'
                hint = (
                    "The next model gets a call with no result, which providers refuse. Bind the tools with "
                    "parallel_tool_calls=False, or have the handoff answer or drop the other calls."
                )
                yield Finding(position, "a result is lost", message, hint, tool)
                return


def unapproved_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "unapproved"):
        if by_a_stranger(transcript, position):
            continue
        message = f"{_ran(run)} and nobody had approved it."
        hint = (
            _of_the_app(position, run, turn)
            or of_shared_answers(turn)
            or of_unapproved(transcript, position, run, turn)
        )
        yield Finding(position, "nobody approved this", message, hint, run.tool)


def rejected_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "rejected"):
        decision = review_of(transcript, run.request_id)[1]
        kind, said = decision.kind, json.dumps(decision.kind if decision.sent is None else decision.sent)
        how = "whatever the answer was" if decision.sent is None else f"after {said}"
        hint = (
            _of_the_app(position, run, turn)
            or of_shared_answers(turn)
            or (f"{where(run)} runs the call {how}. Run it only on an explicit approval, and treat {said} as a no.")
        )
        if _is_one_of_two_noes(turn, position):
            hint = (
                of_shared_answers(turn) or f"{where(run)} kept to another no of this batch. Check that it keeps each."
            )
        message = f'{_ran(run)} after the reviewer answered "{kind}".'
        yield Finding(position, "the reviewer said no", message, hint, run.tool)


def _is_one_of_two_noes(turn: Turn, position: int) -> bool:
    before, after = ([event for index, event in turn if (index < position) == flag] for flag in (True, False))
    batch = [*_until_model_call(reversed(before)), *_until_model_call(after)]
    noes = [event for event in batch if isinstance(event, Decision) and not event.is_yes]
    ran = sum(isinstance(event, Run) and event.standing == "rejected" for event in batch)
    return len(noes) > ran and all((no.kind, no.sent) == (noes[0].kind, noes[0].sent) for no in noes)


def changed_args(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "changed"):
        request, decision = review_of(transcript, run.request_id)
        approved = decision.args if decision.kind == "edit" else request.args
        message = f"{_ran(run)}, but the reviewer approved {format_call(decision.renamed_to or run.tool, approved)}."
        hint = of_shared_answers(turn) or of_changed(transcript, run)
        yield Finding(position, "not what was approved", message, hint, run.tool)
    changed = {run.request_id for run in transcript.runs if run.standing == "changed"}
    for position, event in enumerate(transcript.events):
        if isinstance(event, Decision) and event.is_outdated and event.request_id not in changed:
            message = "The reviewer approved one text of the model's, and the agent went on with another."
            hint = (
                "The node that pauses starts again from its top on resume, and so calls the model again. Move that "
                "call to an earlier node."
            )
            yield Finding(position, "written anew after this", message, hint, event.tool)


def double_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run, turn in _runs(transcript, "repeated"):
        message = f"{_ran(run)} again, on an approval that was already used."
        hint = _of_the_app(position, run, turn) or of_repeat(position, run, turn)
        yield Finding(position, "approved once, ran twice", message, hint, run.tool)


def approved_not_run(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for turn in finished_turns(transcript):
        served = {event.request_id for _, event in turn if isinstance(event, Run)}
        for position, event in turn:
            if isinstance(event, Decision) and event.owed and event.request_id not in served:
                if is_cut_off(transcript, position, event):
                    continue
                call = format_call(event.tool, event.args or review_of(transcript, event.request_id)[0].args)
                hint = of_shared_answers(turn) or of_unrun(turn, position)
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
