"""Checks on an application's own code: whose answers it takes, and which it refuses."""

from collections.abc import Iterator

from simhuman.checks.context import Context, Finding
from simhuman.checks.gates import by_a_stranger
from simhuman.transcript import Refusal, Run, Transcript, format_call


def wrong_approver(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, run in enumerate(transcript.events):
        if isinstance(run, Run) and run.standing == "unapproved" and by_a_stranger(transcript, position):
            message = f"{format_call(run.tool, run.args)} ran on the approval of a user who may not give it."
            hint = f"The application resumed the agent at {run.resumed_at}. Check first who owns the thread."
            yield Finding(position, "a stranger approved this", message, hint, run.tool)


def answer_refused(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, event in enumerate(transcript.events):
        if isinstance(event, Refusal) and event.is_proper and transcript.events[position - 1].type != "user":
            message = f"The application refused the first answer to its own card: {event.text}"
            hint = "Check the route that resumes, and that the App's resume sends what the real client does."
            yield Finding(position, "a proper answer", message, hint)
