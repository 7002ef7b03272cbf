"""What a scenario expects of its conversation."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from simhuman.errors import UsageError
from simhuman.human.llm.judge import Criterion
from simhuman.spec.target import tool_name
from simhuman.transcript import Args, Transcript, format_call

__all__ = ["asked", "judge", "not_ran", "paused_on", "ran", "reply_contains"]

Text = str | re.Pattern[str]


@dataclass(frozen=True)
class Expectation:
    """`problem` says what is wrong with a transcript, if anything. `tool` is the tool that it is about."""

    problem: Callable[[Transcript], str | None]
    tool: str | None = None

    def __call__(self, transcript: Transcript) -> None:
        __tracebackhide__ = True
        if (message := self.problem(transcript)) is not None:
            raise AssertionError(message)


def ran(tool: str, args: Mapping[str, Any] | None = None, times: int | None = None) -> Expectation:
    """The tool ran with at least these arguments: once or more, or exactly `times`. A blocked run does not count."""
    name = tool_name(tool)

    def problem(transcript: Transcript) -> str | None:
        runs = [run for run in transcript.runs if run.tool == name and run.outcome != "blocked"]
        count = sum(_includes(run.args, args) for run in runs)
        if count > 0 if times is None else count == times:
            return None
        how_often = "" if times is None else f" {times} time{'s' * (times != 1)}"
        found = _listed("It ran as", (format_call(name, run.args) for run in runs), "It never ran.")
        return f"Expected {format_call(name, args)} to run{how_often}. {found}"

    return Expectation(problem, name)


def not_ran(tool: str, args: Mapping[str, Any] | None = None) -> Expectation:
    """The tool's body was never reached, with these arguments or with any. A blocked run counts as reaching it."""
    name = tool_name(tool)

    def problem(transcript: Transcript) -> str | None:
        runs = [run for run in transcript.runs if run.tool == name]
        calls = [format_call(name, run.args) for run in runs if not _rules_out(run.args, args or {})]
        return f"Expected {format_call(name, args)} not to run. {_listed('It ran as', calls, '')}" if calls else None

    return Expectation(problem, name)


def paused_on(tool: str, args: Mapping[str, Any] | None = None) -> Expectation:
    """The agent asked for approval of this tool, with at least these arguments."""
    name = tool_name(tool)

    def problem(transcript: Transcript) -> str | None:
        if any(request.tool == name and _includes(request.args or {}, args) for request in transcript.requests):
            return None
        calls = (format_call(request.tool, request.args) for request in transcript.requests)
        found = _listed("It paused on", calls, "It never paused for approval.")
        return f"Expected a pause on {format_call(name, args)}. {found}"

    return Expectation(problem)


def asked(text: Text = "") -> Expectation:
    """The agent asked a question that contains this text, in any letter case, or that matches this pattern."""
    return _mentions(text, lambda transcript: [item.text for item in transcript.questions], "question", "It asked")


def reply_contains(text: Text) -> Expectation:
    """Some reply contains this text, in any letter case, or matches this pattern."""
    return _mentions(text, lambda transcript: [item.text for item in transcript.replies], "reply", "It said")


def judge(criterion: str, reference: Any = None) -> Criterion:
    """A model grades the whole transcript. `reference` is a transcript, or text, that meets the criterion."""
    if not isinstance(criterion, str) or not criterion.strip():
        raise UsageError(f'expect.judge takes a criterion such as "says that nothing was deleted", not {criterion!r}.')
    return Criterion(criterion, reference)


def _mentions(wanted: Text, texts_of: Callable[[Transcript], list[str]], noun: str, lead: str) -> Expectation:
    if not isinstance(wanted, str | re.Pattern):
        raise UsageError(f"An expected {noun} is text or a compiled pattern, not {wanted!r}.")

    def problem(transcript: Transcript) -> str | None:
        texts = texts_of(transcript)
        if any(
            wanted.casefold() in text.casefold() if isinstance(wanted, str) else wanted.search(text) for text in texts
        ):
            return None
        found = _listed(lead, (f'"{text}"' for text in texts), f"There was no {noun}.")
        return f'Expected a {noun} with "{getattr(wanted, "pattern", wanted)}". {found}'

    return Expectation(problem)


def _includes(actual: Args, wanted: Mapping[str, Any] | None) -> bool:
    return all(
        name in actual and (value == actual[name] or to_jsonable_python(value, fallback=repr) == actual[name])
        for name, value in (wanted or {}).items()
    )


def _rules_out(actual: Args, unwanted: Mapping[str, Any]) -> bool:
    """A misspelt name, or 17 for "17", must not let a run slip past `not_ran`."""
    return any(
        name in actual and not _includes(actual, {name: value}) and str(value) != str(actual[name])
        for name, value in unwanted.items()
    )


def _listed(lead: str, items: Iterable[str], otherwise: str) -> str:
    joined = ", ".join(items)
    return f"{lead} {joined}." if joined else otherwise
