"""Checks that each tool call ends once, and has one result."""

from collections.abc import Iterator

from simhuman.checks import causes
from simhuman.checks.context import Context, Finding
from simhuman.transcript import ModelOutput, Run, StrayResult, Transcript, format_call

_TRIM = (
    "A trim or a filter has probably cut the call from the history and kept its result. Cut only before a user's "
    'message, as trim_messages(start_on="human") does.'
)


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
                f"{causes.where(event)} starts again from its top on every resume. Pause before any tool runs, or "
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
