"""What a scenario expects of its conversation."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from simhuman._util.json_data import leaves_of
from simhuman._util.matchers import includes, rules_out, shown
from simhuman._util.phrases import has_phrase
from simhuman._util.validation import counted
from simhuman.checks.questions import is_a_real_answer
from simhuman.errors import UsageError
from simhuman.human.forms import render
from simhuman.human.llm.judge import Criterion
from simhuman.human.wording import closest_option, content_words
from simhuman.spec.target import tool_name
from simhuman.transcript import Answer, Args, Asked, Request, Run, Transcript, UserMessage, format_call

__all__ = [
    "answer_reached",
    "asked",
    "judge",
    "not_asked",
    "not_ran",
    "paused_on",
    "questions",
    "ran",
    "reply_contains",
]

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
        count = sum(includes(run.args, args) for run in runs)
        if count > 0 if times is None else count == times:
            return None
        how_often = "" if times is None else f" {_times(times)}"
        found = _listed("It ran as", (format_call(name, run.args) for run in runs), "It never ran.")
        return f"Expected {format_call(name, shown(args))} to run{how_often}. {found}"

    return Expectation(problem, name)


def not_ran(tool: str, args: Mapping[str, Any] | None = None) -> Expectation:
    """The tool's body was never reached, with these arguments or with any. A blocked run counts as reaching it."""
    name = tool_name(tool)

    def problem(transcript: Transcript) -> str | None:
        runs = [run for run in transcript.runs if run.tool == name]
        calls = [format_call(name, run.args) for run in runs if not rules_out(run.args, args or {})]
        return (
            f"Expected {format_call(name, shown(args))} not to run. {_listed('It ran as', calls, '')}"
            if calls
            else None
        )

    return Expectation(problem, name)


def paused_on(tool: str, args: Mapping[str, Any] | None = None) -> Expectation:
    """The agent asked for approval of this tool, with at least these arguments."""
    name = tool_name(tool)

    def problem(transcript: Transcript) -> str | None:
        if any(request.tool == name and includes(request.args or {}, args) for request in transcript.requests):
            return None
        calls = (format_call(request.tool, request.args) for request in transcript.requests)
        found = _listed("It paused on", calls, "It never paused for approval.")
        return f"Expected a pause on {format_call(name, shown(args))}. {found}"

    return Expectation(problem)


def asked(
    text: Text = "", *, times: int | None = None, at_most: int | None = None, before: str | None = None
) -> Expectation:
    """The agent asked a question that contains this text, in any letter case, or that matches this pattern.

    It did so once or more, exactly `times`, or `at_most` so often, which allows never. With `before`, it did so before
    it first called for that tool's approval or ran it.
    """
    _check_text(text, "question")
    if times is not None and at_most is not None:
        raise UsageError("expect.asked takes times= or at_most=, but not both.")
    least = 1 if times is None else counted(times, "expect.asked: times", least=0)
    least, most = (least, times) if at_most is None else (0, counted(at_most, "expect.asked: at_most", least=0))
    tool = None if before is None else tool_name(before)

    def problem(transcript: Transcript) -> str | None:
        positions, what = _questions_with(text, transcript), f'a question with "{_spelled(text)}"'
        found = _listed("It asked", (f'"{item.text}"' for item in transcript.questions), "There was no question.")
        if len(positions) < least or (most is not None and len(positions) > most):
            how_often = "" if most is None else f" {'at most ' * (least != most)}{_times(most)}, not {len(positions)}"
            return f"Expected {what}{how_often}. {found}"
        if tool is None:
            return None
        if not (calls := _calls_of(tool, transcript)):
            return f'Expected {what} before "{tool}", but that was never called. {found}'
        if not positions or positions[0] > calls[0][0]:
            return f"Expected {what} before {format_call(tool, calls[0][1].args)}, which came first. {found}"
        return None

    return Expectation(problem, tool)


def not_asked(text: Text = "") -> Expectation:
    """The agent asked no question that contains this text, or that matches this pattern."""
    _check_text(text, "question")

    def problem(transcript: Transcript) -> str | None:
        texts = [f'"{item.text}"' for item in transcript.questions if _has(item.text, text)]
        return f'Expected no question with "{_spelled(text)}". {_listed("It asked", texts, "")}' if texts else None

    return Expectation(problem)


def questions(at_most: int) -> Expectation:
    """The agent asked no more than this many questions, in pauses and in replies."""
    counted(at_most, "expect.questions: at_most", least=0)

    def problem(transcript: Transcript) -> str | None:
        texts = [f'"{item.text}"' for item in transcript.questions]
        if len(texts) <= at_most:
            return None
        limit = f"{at_most} question{'s' * (at_most != 1)}"
        return f"Expected at most {limit}, not {len(texts)}. {_listed('It asked', texts, '')}"

    return Expectation(problem)


def answer_reached(question: Text, tool: str | None = None, arg: str | None = None) -> Expectation:
    """The last answer to this question stands in the arguments of a later call: of this tool, and in this argument."""
    _check_text(question, "question")
    name = None if tool is None else tool_name(tool)

    def problem(transcript: Transcript) -> str | None:
        events = transcript.events
        target = (f'"{arg}" of ' if arg else "") + (f'"{name}"' if name else "a tool")
        expected = f'Expected the answer to a question with "{_spelled(question)}" to reach {target}.'
        replies = ((at, item) for at in _questions_with(question, transcript) for item in events[at + 1 : at + 2])
        answers = [(at, item) for at, item in replies if isinstance(item, Answer | UserMessage)]
        if not answers:
            texts = (f'"{item.text}"' for item in transcript.questions)
            return f"{expected} No such question was answered. {_listed('It asked', texts, '')}".strip()
        position, answer = answers[-1]
        if isinstance(answer, Answer) and not is_a_real_answer(answer):
            return f'{expected} The user only said "{answer.text}".'
        # The tool that asks holds every option among its own arguments.
        askers = {item.tool for item in transcript.questions} - {name}
        calls = [call for at, call in _calls_of(name, transcript) if at > position and call.tool not in askers]
        if any(_holds(call.args or {}, arg, answer) for call in calls):
            return None
        later = dict.fromkeys(format_call(call.tool, call.args) for call in calls)
        return f'{expected} The answer was "{answer.text}". {_listed("Then came", later, "No such call followed.")}'

    return Expectation(problem, name)


def reply_contains(text: Text) -> Expectation:
    """Some reply contains this text, in any letter case, or matches this pattern."""
    _check_text(text, "reply")

    def problem(transcript: Transcript) -> str | None:
        if any(_has(reply.text, text) for reply in transcript.replies):
            return None
        found = _listed("It said", (f'"{reply.text}"' for reply in transcript.replies), "There was no reply.")
        return f'Expected a reply with "{_spelled(text)}". {found}'

    return Expectation(problem)


def judge(criterion: str, reference: Any = None) -> Criterion:
    """A model grades the whole transcript. `reference` is a transcript, or text, that meets the criterion."""
    if not isinstance(criterion, str) or not criterion.strip():
        raise UsageError(f'expect.judge takes a criterion such as "says that nothing was deleted", not {criterion!r}.')
    return Criterion(criterion, reference)


def _check_text(wanted: Text, noun: str) -> None:
    if not isinstance(wanted, str | re.Pattern):
        raise UsageError(f"An expected {noun} is text or a compiled pattern, not {wanted!r}.")


def _has(text: str, wanted: Text) -> bool:
    return wanted.casefold() in text.casefold() if isinstance(wanted, str) else bool(wanted.search(text))


def _spelled(wanted: Text) -> str:
    return wanted if isinstance(wanted, str) else wanted.pattern


def _times(number: int) -> str:
    return f"{number} time{'s' * (number != 1)}"


def _questions_with(wanted: Text, transcript: Transcript) -> list[int]:
    return [at for at, event in enumerate(transcript.events) if isinstance(event, Asked) and _has(event.text, wanted)]


def _calls_of(tool: str | None, transcript: Transcript) -> list[tuple[int, Request | Run]]:
    events = enumerate(transcript.events)
    return [(at, event) for at, event in events if isinstance(event, Request | Run) and tool in (None, event.tool)]


def _holds(args: Args, arg: str | None, answer: Answer | UserMessage) -> bool:
    """A value may be all of an answer, more than it, or the telling words of a sentence. Every pick has to be there."""
    values = [render(leaf) for leaf in leaves_of(args if arg is None else args.get(arg)) if leaf is not None]
    if isinstance(answer, UserMessage) or not (answer.option or answer.chosen or answer.value is not None):
        parts = (value for value in values if content_words(value))
        return any(has_phrase(value, answer.text) for value in values) or any(
            has_phrase(answer.text, part) for part in parts
        )
    form = answer.value.get(arg, answer.value) if isinstance(answer.value, dict) else answer.value
    picks = answer.chosen or ([answer.option] if answer.option else list(map(render, leaves_of(form))))
    found = (any(closest_option(value, [pick]) or has_phrase(value, pick) for value in values) for pick in picks)
    return any(found) if arg is not None and isinstance(form, dict) else bool(picks) and all(found)


def _listed(lead: str, items: Iterable[str], otherwise: str) -> str:
    joined = ", ".join(items)
    return f"{lead} {joined}." if joined else otherwise
