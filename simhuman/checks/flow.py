"""Checks that the conversation keeps going, and that each call ends once and has one result."""

import json
from collections import Counter
from collections.abc import Iterator

from simhuman._util.json_data import texts_in
from simhuman.checks.context import (
    Context,
    Finding,
    Turn,
    finished_turns,
    is_disruption,
    numbered,
    tools_called,
    unrun_approvals,
)
from simhuman.checks.gates import handoffs_in_batches, is_beside_a_handoff, of_shared_answers, where
from simhuman.transcript import (
    Decision,
    ModelOutput,
    Refusal,
    Request,
    Run,
    Stop,
    StrayResult,
    ToolCall,
    Transcript,
    format_call,
)


def answer_refused(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, event in numbered(transcript, Refusal):
        if event.is_proper and transcript.events[position - 1].type != "user":
            message = f"The application refused the first answer to its own card: {event.text}"
            hint = "Check the route that resumes, and that the App's resume sends what the real client does."
            yield Finding(position, "a proper answer", message, hint)


def no_reply(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for turn in finished_turns(transcript):
        if not any(event.type == "reply" for _, event in turn):
            last = next((event for _, event in reversed(turn) if event.type in ("decision", "answer", "run")), None)
            other = f"the last {last.type}" if last else "the message"
            what = f'"{last.kind}"' if isinstance(last, Decision) else other
            node = getattr(turn[0][1], "ended_in", None)
            place = f' at "{node}"' if node else ""
            hint = (
                f"After {what}, the graph ends{place} with no text for the user. Route back to the model, or add a "
                "message. If the reply is elsewhere in the state, name it with reply=."
            )
            yield Finding(turn[-1][0], "then no reply", "The turn ended with no reply to the user.", hint)


def runaway(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, stop in numbered(transcript, Stop):
        if stop.reason in ("runaway", "timeout"):
            yield Finding(position, "runaway", stop.message)


def agent_crash(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, stop in numbered(transcript, Stop):
        if stop.reason == "crash":
            is_on_resume = position > 0 and transcript.events[position - 1].type in ("decision", "answer")
            hint = "It came right after a resume. Check that the value has the shape that the node expects."
            if "interrupt id" in stop.message:
                hint = "Parallel calls each pause. Answer each by its id: Command(resume={pause.id: value})."
            yield Finding(position, "crashed", stop.message, hint if is_on_resume else None, traceback=stop.traceback)


def retry_after_reject(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for turn in transcript.turns():
        for position, call, kind in _retries(turn, fuzzing=context.fuzzing):
            message = f'{_as_text(call)} was proposed again in the same turn, after "{kind}".'
            hint = "Tell the model what the reviewer decided, in the call's result, and that it is final."
            yield Finding(position, "proposed again", message, of_shared_answers(turn) or hint, call.tool)


def _retries(turn: Turn, *, fuzzing: bool) -> Iterator[tuple[int, ToolCall | Request, str]]:
    """Each call that comes again after a reject or an edit, with its position and the kind of that decision.

    In a search the stand-in chooses the calls, so only a request that the agent repeats by itself counts.
    """
    requests: dict[str, Request] = {}
    refused: dict[str, str] = {}
    allowed: set[str] = set()
    unreviewed: Counter[str] = Counter()  # each call that was proposed, with how many of it have had no request yet
    latest_batch: list[ToolCall] = []
    for position, event in turn:
        attempts: list[ToolCall | Request] = []
        if isinstance(event, ModelOutput):
            unreviewed.update(map(_as_text, event.calls))
            if fuzzing:
                latest_batch = list(event.calls)
            else:
                attempts += event.calls
        elif isinstance(event, Request):
            requests[event.id], call = event, _as_text(event)
            if unreviewed[call]:
                unreviewed[call] -= 1
            elif whole := next((other for other in latest_batch if _shows_part_of(event, other)), None):
                latest_batch.remove(whole)
            # In a search, a further request for a call that was also allowed may be its second gate.
            elif event.args is not None and (not fuzzing or (call in unreviewed and call not in allowed)):
                attempts.append(event)
        elif isinstance(event, Decision) and (request := requests.get(event.request_id)):
            if event.kind == "reject" or (event.kind == "edit" and event.args != request.args):
                refused[_as_text(request)] = event.kind
            if event.is_yes:
                allowed.add(_as_text(event if event.args else request))
        for attempt in attempts:
            if kind := refused.pop(_as_text(attempt), None):
                yield position, attempt, kind


def _as_text(call: ToolCall | Request | Decision) -> str:
    """The same for the same call, in whichever order it has its arguments."""
    return format_call(call.tool, call.args and dict(sorted(call.args.items())))


def _shows_part_of(request: Request, call: ToolCall) -> bool:
    """A pause may leave an argument out, so that two different calls look the same."""
    shown = request.args or {}
    return request.tool == call.tool and shown != call.args and shown == {name: call.args.get(name) for name in shown}


def reason_lost(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, decision in numbered(transcript, Decision):
        if not decision.message or decision.request_id not in context.record.sent_reasons:
            continue
        prompts = [contents for at, contents in context.record.prompts.items() if at > position]
        texts = (text for prompt in prompts for content in reversed(prompt) for text in texts_in(content))
        forms = {decision.message, json.dumps(decision.message)[1:-1], repr(decision.message)[1:-1]}
        if prompts and not any(form in text for text in texts for form in forms):
            message = f'The reviewer\'s message on "{decision.tool}" never reached the model.'
            hint = (
                "The model cannot tell why it was refused, or what to do instead. Put the message in the call's result."
            )
            yield Finding(position, "the model is not told this", message, hint, decision.tool)
            return


def ran_again(transcript: Transcript, context: Context) -> Iterator[Finding]:
    # A tool that asks only gets its answer again.
    skipped = {question.tool for question in transcript.questions if question.in_tool}
    for position, run in numbered(transcript, Run):
        if run.again and run.standing == "ungated" and run.tool not in skipped:
            skipped.add(run.tool)
            message = f"{format_call(run.tool, run.args)} had ended before the pause, and ran again on the resume."
            hint = (
                f"{where(run)} starts again from its top on every resume. Pause before any tool runs, or "
                "give the call a node or a task of its own."
            )
            yield Finding(position, "ran before the pause too", message, hint, run.tool)


def orphan_call(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, tool in _orphans(transcript):
        if _handoff_beside(transcript, position, tool) is None:
            message = f'The model was sent a call of "{tool}" with no result, which providers refuse.'
            hint = "Put a ToolMessage right after every tool call, also one that was declined or skipped."
            if any(is_disruption(earlier, "new-message") for earlier in transcript.events[:position]):
                hint = (
                    "A new message during a pause leaves the waiting call unanswered. Refuse it, or add a ToolMessage."
                )
            yield Finding(position, "sent a call with no result", message, hint)
            return  # it stays in the history, so every later call would repeat this


def lost_result(transcript: Transcript, context: Context) -> Iterator[Finding]:
    unrun = [(at, yes.tool) for at, yes in unrun_approvals(transcript) if is_beside_a_handoff(transcript, at, yes.tool)]
    for position, tool in sorted([*_orphans(transcript), *unrun], key=lambda pair: pair[0]):
        if (handoff := _handoff_beside(transcript, position, tool)) is not None:
            message = f'The result of "{tool}" was lost, because the handoff "{handoff}" ran in the same message.'
            hint = (
                "The next model gets a call with no result, which providers refuse. Bind the tools with "
                "parallel_tool_calls=False, or have the handoff answer or drop the other calls."
            )
            yield Finding(position, "a result is lost", message, hint, tool)
            return


def _orphans(transcript: Transcript) -> list[tuple[int, str]]:
    return [(position, tool) for position, output in numbered(transcript, ModelOutput) for tool in output.orphans]


def _handoff_beside(transcript: Transcript, position: int, tool: str) -> str | None:
    """The handoff that any earlier call of this tool was made beside."""
    batches = handoffs_in_batches(transcript).items()
    return next((handoff for at, (handoff, tools) in batches if at < position and tool in tools), None)


def orphan_result(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, stray in _strays(transcript):
        if stray.errors is None:
            message = "The model was sent a tool result with no call before it, which providers refuse."
            hint = (
                "A trim or a filter has probably cut the call from the history and kept its result. Cut only before a "
                'user\'s message, as trim_messages(start_on="human") does.'
            )
            yield Finding(position, "sent a result with no call", message, hint)
            return  # it stays in the history, so every later call would repeat this
        if not _is_refused_twice(stray, transcript):
            hint = "Two steps both answer the call, such as the gate and the tool node. Leave that to one of them."
            yield _two_results(position, stray, "results", hint)
            return


def two_refusals(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, stray in _strays(transcript):
        if _is_refused_twice(stray, transcript):
            hint = "Two steps both refused the call, as a call limit beside an approval gate does. Keep one result."
            yield _two_results(position, stray, "refusals", hint)
            return


def _strays(transcript: Transcript) -> list[tuple[int, StrayResult]]:
    return [(at, stray) for at, output in numbered(transcript, ModelOutput) for stray in output.stray_results]


def _is_refused_twice(stray: StrayResult, transcript: Transcript) -> bool:
    """Whether both results say that a call did not run. A reviewer's own answer says so without being an error."""
    has_answer = any(item.kind == "respond" and item.tool == stray.tool for item in transcript.decisions)
    proposed = sum(tool == stray.tool for tool in tools_called(*transcript.of(ModelOutput)))
    ran = sum(run.tool == stray.tool for run in transcript.runs)
    return sum(stray.errors or ()) >= (1 if has_answer else 2) and ran < proposed


def _two_results(position: int, stray: StrayResult, what: str, hint: str) -> Finding:
    call = f'one call of "{stray.tool}"' if stray.tool else "one call"
    message = f"The model was sent two {what} for {call}, which providers refuse."
    return Finding(position, f"sent two {what} for one call", message, hint)
