"""Dialects say what a pause means. The suite's own are tried first, and an unknown pause is never guessed at."""

from collections.abc import Callable
from dataclasses import replace

from simhuman.adapters.langgraph.dialects import ask_user, breakpoints, inbox, middleware
from simhuman.dialects import forms, questions
from simhuman.dialects.payloads import as_data
from simhuman.dialects.unknown import unknown_pause_message
from simhuman.errors import HarnessError, describe
from simhuman.pauses import Dialect, Meaning, Pause
from simhuman.spec.target import Target

__all__ = ["BUILT_IN", "interpret"]

BUILT_IN: tuple[Dialect, ...] = (
    breakpoints.before_tools,
    middleware.batched,
    middleware.per_call,
    inbox.agent_inbox,
    ask_user.ask_user,
)


def interpret(pause: Pause, target: Target, gates_near: Callable[[], list[str]]) -> Meaning:
    for dialect in target.dialects:
        if (meaning := _ask(dialect, pause)) is not None:
            return meaning
    plain = replace(pause, value=as_data(pause.value))
    by_schema = forms.Forms(target, gates_near)
    last_resort = by_schema.response_schema if pause.schema else questions.plain
    for dialect in (*BUILT_IN, by_schema.mcp_elicitation, last_resort):
        try:
            meaning = dialect(plain)
        except (LookupError, TypeError, AttributeError, ValueError):
            break  # the payload looks like this dialect's, but is not
        if meaning is not None:
            return meaning
    raise HarnessError(unknown_pause_message(pause, list(target.gates)))


def _ask(dialect: Dialect, pause: Pause) -> Meaning | None:
    name = getattr(dialect, "__name__", repr(dialect))
    try:
        meaning = dialect(pause)
    except Exception as error:
        fix = "It sees every pause, and has to return None for those that are not its own."
        raise HarnessError(f"The dialect {name} raised {describe(error)} on {pause.value!r}. {fix}") from error
    if not isinstance(meaning, Meaning | None):
        raise HarnessError(f"The dialect {name} returned {meaning!r}. Return an Approval, a Question, a Batch or None.")
    return meaning
