"""Checks that the conversation keeps going as a user would expect."""

from collections import Counter
from collections.abc import Iterator

from simhuman.checks.context import Context, Finding, finished_turns, is_disruption
from simhuman.checks.handoffs import lost_to_a_handoff
from simhuman.transcript import Answer, Asked, Decision, ModelOutput, Reply, Request, Stop, Transcript, format_call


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
                "A new message during a pause leaves the waiting call unanswered. Add a ToolMessage for it first."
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
        for position, event in turn:
            again: list[tuple[str, str]] = []
            if isinstance(event, ModelOutput):
                calls = [(call.tool, _key(call.tool, call.args)) for call in event.calls]
                unreviewed.update(key for _, key in calls)
                again = [] if context.fuzzing else calls
            elif isinstance(event, Request):
                requests[event.id], key = event, _key(event.tool, event.args)
                # A request that a proposal stands behind is not the agent asking again by itself.
                if unreviewed[key]:
                    unreviewed[key] -= 1
                elif event.args is not None and (not context.fuzzing or key in unreviewed.keys() - allowed):
                    again = [(event.tool, key)]
            elif isinstance(event, Decision) and event.kind in ("reject", "edit"):
                request = requests[event.request_id]
                if event.kind == "reject" or event.args != request.args:
                    refused[_key(request.tool, request.args)] = event.kind
            if isinstance(event, Decision) and event.is_yes:  # a further request for it may be a second review
                allowed.add(_key(event.tool, event.args or requests[event.request_id].args))
            for tool, key in again:
                if (kind := refused.pop(key, None)) is not None:
                    message = f'{key} was proposed again in the same turn, after "{kind}".'
                    hint = "Tell the model what the reviewer decided, in the call's result, and that it is final."
                    yield Finding(position, "proposed again", message, hint, tool)


def repeated_question(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for turn in transcript.turns():
        pauses: dict[tuple[str, ...], set[int]] = {}
        for position, event in turn:
            if context.fuzzing and (isinstance(event, ModelOutput) or (isinstance(event, Answer) and not event.option)):
                pauses.clear()  # the stand-in chose to ask again, or gave text that the agent may rightly refuse
            elif isinstance(event, Asked) and event.pause is not None:
                seen = pauses.setdefault((event.text, *event.options), set())
                is_third = len(seen) == 2 and event.pause not in seen
                seen.add(event.pause)
                if is_third:
                    message = f'"{event.text}" was asked a third time, after two answers.'
                    hint = "Check that the answer is stored and reaches the model, and that free text is accepted."
                    yield Finding(position, "asked a third time", message, hint)


def runaway(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, stop in _stops(transcript, "runaway", "timeout"):
        yield Finding(position, "runaway", stop.message)


def agent_crash(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, stop in _stops(transcript, "crash"):
        is_on_resume = position > 0 and transcript.events[position - 1].type in ("decision", "answer")
        hint = "It came right after a resume. If your dialect built that value, check that the node expects its shape."
        yield Finding(position, "crashed", stop.message, hint if is_on_resume else None, traceback=stop.traceback)


def _stops(transcript: Transcript, *reasons: str) -> list[tuple[int, Stop]]:
    events = enumerate(transcript.events)
    return [(position, event) for position, event in events if isinstance(event, Stop) and event.reason in reasons]


def _key(tool: str, args: dict[str, object] | None) -> str:
    return format_call(tool, args and dict(sorted(args.items())))
