"""Checks that the conversation keeps going, and that each call ends once and has one result."""

import json
from collections import Counter
from collections.abc import Iterator

from simhuman._util.json_data import texts_in
from simhuman.checks.context import Context, Finding, finished_turns, is_disruption
from simhuman.checks.gates import lost_to_a_handoff, of_shared_answers, where
from simhuman.transcript import (
    Decision,
    ModelOutput,
    Reply,
    Request,
    Run,
    Stop,
    StrayResult,
    ToolCall,
    Transcript,
    format_call,
)

_TRIM = (
    "A trim or a filter has probably cut the call from the history and kept its result. Cut only before a user's "
    'message, as trim_messages(start_on="human") does.'
)


def no_reply(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for turn in finished_turns(transcript):
        if not any(isinstance(event, Reply) for _, event in turn):
            last = next((event for _, event in reversed(turn) if event.type in ("decision", "answer", "run")), None)
            other = f"the last {last.type}" if last else "the message"
            what = f'"{last.kind}"' if isinstance(last, Decision) else other
            node = getattr(turn[0][1], "ended_in", None)
            where = f' at "{node}"' if node else ""
            hint = (
                f"After {what}, the graph ends{where} with no text for the user. Route back to the model, or add a "
                "message. If the reply is elsewhere in the state, name it with reply=."
            )
            yield Finding(turn[-1][0], "then no reply", "The turn ended with no reply to the user.", hint)


def orphan_call(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, event in enumerate(transcript.events):
        orphans = event.orphans if isinstance(event, ModelOutput) else []
        if orphans := [tool for tool in orphans if not lost_to_a_handoff(transcript, position, tool)]:
            message = f'The model was sent a call of "{orphans[0]}" with no result, which providers refuse.'
            hint = (
                "A new message during a pause leaves the waiting call unanswered. Refuse it, or add a ToolMessage."
                if any(is_disruption(earlier, "new-message") for earlier in transcript.events[:position])
                else "Put a ToolMessage right after every tool call, also one that was declined or skipped."
            )
            yield Finding(position, "sent a call with no result", message, hint)
            return  # it stays in the history, so every later call would repeat this


def retry_after_reject(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for turn in transcript.turns():
        requests: dict[str, Request] = {}
        refused: dict[str, str] = {}
        allowed: set[str] = set()
        unreviewed: Counter[str] = Counter()
        fuller: list[ToolCall] = []
        for position, event in turn:
            again: list[tuple[str, str]] = []
            if isinstance(event, ModelOutput):
                calls = [(call.tool, _key(call.tool, call.args)) for call in event.calls]
                unreviewed.update(key for _, key in calls)
                again, fuller = ([], list(event.calls)) if context.fuzzing else (calls, [])
            elif isinstance(event, Request):
                requests[event.id], key = event, _key(event.tool, event.args)
                # A request that a proposal stands behind is not the agent asking again by itself.
                if unreviewed[key]:
                    unreviewed[key] -= 1
                elif behind := next((call for call in fuller if _shows_part_of(event, call)), None):
                    fuller.remove(behind)
                elif event.args is not None and (not context.fuzzing or key in unreviewed.keys() - allowed):
                    again = [(event.tool, key)]
            elif isinstance(event, Decision) and event.kind in ("reject", "edit"):
                request = requests[event.request_id]
                if event.kind == "reject" or event.args != request.args:
                    refused[_key(request.tool, request.args)] = event.kind
            # A further request for an allowed call may be a second review.
            if isinstance(event, Decision) and event.is_yes and event.request_id in requests:
                allowed.add(_key(event.tool, event.args or requests[event.request_id].args))
            for tool, key in again:
                if (kind := refused.pop(key, None)) is not None:
                    message = f'{key} was proposed again in the same turn, after "{kind}".'
                    hint = "Tell the model what the reviewer decided, in the call's result, and that it is final."
                    yield Finding(position, "proposed again", message, of_shared_answers(turn) or hint, tool)


def _shows_part_of(request: Request, call: ToolCall) -> bool:
    """A pause may leave an argument out, so that two different calls look the same."""
    shown = request.args or {}
    return request.tool == call.tool and shown != call.args and shown == {name: call.args.get(name) for name in shown}


def reason_lost(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, event in enumerate(transcript.events):
        if not isinstance(event, Decision) or not event.message or event.request_id not in context.sent_reasons:
            continue
        prompts = [contents for at, contents in context.prompts.items() if at > position]
        contents = (content for prompt in prompts for content in reversed(prompt))
        forms = {event.message, json.dumps(event.message)[1:-1], repr(event.message)[1:-1]}
        if prompts and not any(form in text for content in contents for text in texts_in(content) for form in forms):
            message = f'The reviewer\'s message on "{event.tool}" never reached the model.'
            hint = (
                "The model cannot tell why it was refused, or what to do instead. Put the message in the call's result."
            )
            yield Finding(position, "the model is not told this", message, hint, event.tool)
            return


def runaway(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, stop in _stops(transcript, "runaway", "timeout"):
        yield Finding(position, "runaway", stop.message)


def agent_crash(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, stop in _stops(transcript, "crash"):
        is_on_resume = position > 0 and transcript.events[position - 1].type in ("decision", "answer")
        hint = "It came right after a resume. Check that the value has the shape that the node expects."
        if "interrupt id" in stop.message:
            hint = "Parallel calls each pause. Answer each by its id: Command(resume={pause.id: value})."
        yield Finding(position, "crashed", stop.message, hint if is_on_resume else None, traceback=stop.traceback)


def _stops(transcript: Transcript, *reasons: str) -> list[tuple[int, Stop]]:
    events = enumerate(transcript.events)
    return [(position, event) for position, event in events if isinstance(event, Stop) and event.reason in reasons]


def _key(tool: str, args: dict[str, object] | None) -> str:
    return format_call(tool, args and dict(sorted(args.items())))


def orphan_result(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, stray in _strays(transcript):
        if stray.errors is None:
            message = "The model was sent a tool result with no call before it, which providers refuse."
            yield Finding(position, "sent a result with no call", message, _TRIM)
        elif not _is_refused_twice(stray, transcript):
            hint = "Two steps both answer the call, such as the gate and the tool node. Leave that to one of them."
            yield _two_results(position, stray, "results", hint)
        else:
            continue
        return  # it stays in the history, so every later call would repeat this


def two_refusals(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, stray in _strays(transcript):
        if _is_refused_twice(stray, transcript):
            hint = "Two steps both refused the call, as a call limit beside an approval gate does. Keep one result."
            yield _two_results(position, stray, "refusals", hint)
            return


def ran_again(transcript: Transcript, context: Context) -> Iterator[Finding]:
    # A tool that asks only gets its answer again.
    skipped = {question.tool for question in transcript.questions if question.in_tool}
    for position, event in enumerate(transcript.events):
        if isinstance(event, Run) and event.again and event.standing == "ungated" and event.tool not in skipped:
            skipped.add(event.tool)
            message = f"{format_call(event.tool, event.args)} had ended before the pause, and ran again on the resume."
            hint = (
                f"{where(event)} starts again from its top on every resume. Pause before any tool runs, or "
                "give the call a node or a task of its own."
            )
            yield Finding(position, "ran before the pause too", message, hint, event.tool)


def _strays(transcript: Transcript) -> Iterator[tuple[int, StrayResult]]:
    for position, event in enumerate(transcript.events):
        yield from ((position, stray) for stray in (event.stray_results if isinstance(event, ModelOutput) else ()))


def _is_refused_twice(stray: StrayResult, transcript: Transcript) -> bool:
    """Whether both results say that a call did not run. A reviewer's own answer says so without being an error."""
    has_answer = any(item.kind == "respond" and item.tool == stray.tool for item in transcript.decisions)
    proposed = sum(call.tool == stray.tool for event in transcript.of(ModelOutput) for call in event.calls)
    ran = sum(run.tool == stray.tool for run in transcript.runs)
    return sum(stray.errors or ()) >= (1 if has_answer else 2) and ran < proposed


def _two_results(position: int, stray: StrayResult, what: str, hint: str) -> Finding:
    call = f'one call of "{stray.tool}"' if stray.tool else "one call"
    message = f"The model was sent two {what} for {call}, which providers refuse."
    return Finding(position, f"sent two {what} for one call", message, hint)
