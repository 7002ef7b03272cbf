"""The calls that share a model message with a handoff, whose results the next agent may never get."""

from collections.abc import Iterator

from simhuman.checks.context import Context, Finding
from simhuman.transcript import Decision, ModelOutput, Run, ToolCall, Transcript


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
