"""What has to be true at the end of a scenario. List these in `Scenario(expect=...)`.

You can list your own functions of the `Transcript` beside them. One fails if an `assert` in it fails, or if it returns
something false other than `None`.

Example:
    from simhuman import Scenario, expect

    Scenario(
        "deletes nothing after a no",
        say="Delete notes.txt",
        expect=[expect.not_ran("delete_file"), lambda transcript: len(transcript.requests) == 1],
    )
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from simhuman._util.json_data import leaves_of
from simhuman._util.phrases import counted, has_phrase, phrase_pattern
from simhuman.checks.questions import is_a_real_answer
from simhuman.errors import UsageError, mapping, whole_number
from simhuman.human.llm.judge import Criterion
from simhuman.human.offline import taken_back
from simhuman.human.wording import closest_option, content_words, exact_option, is_among, render
from simhuman.spec.target import tool_name
from simhuman.transcript import Answer, Args, Asked, Event, Request, Run, Transcript, UserMessage, format_call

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
_Said = Answer | UserMessage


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
    """Expect that a tool ran. A stubbed run counts, and a blocked one does not.

    Args:
        tool: The tool's name.
        args: Count only the runs with at least these arguments. In place of a value, at any depth, you can give a
            compiled pattern or a function that tests it.
        times: The exact number of such runs. By default, one or more will do.

    Example:
        from simhuman import expect

        expect.ran("pay", args={"to": "ann", "amount": lambda amount: amount < 100}, times=1)
    """
    name, wanted = tool_name(tool), mapping(args, "expect.ran: args")
    if times is not None:
        whole_number(times, "expect.ran: times", least=0)

    def problem(transcript: Transcript) -> str | None:
        runs = [run for run in transcript.runs if run.tool == name and run.outcome != "blocked"]
        count = sum(_includes(run.args, wanted) for run in runs)
        if count == times or (times is None and count > 0):
            return None
        how_often = "" if times is None else f" {counted(times, 'time')}"
        found = _listed("It ran as", (format_call(name, run.args) for run in runs), "It never ran.")
        return f"Expected {format_call(name, _shown(args))} to run{how_often}. {found}"

    return Expectation(problem, name)


def not_ran(tool: str, args: Mapping[str, Any] | None = None) -> Expectation:
    """Expect that a tool was never reached. A run that simhuman had to block fails this too.

    Args:
        tool: The tool's name.
        args: Forbid only the runs with these arguments, written as for `expect.ran`.

    Example:
        import re
        from simhuman import expect

        expect.not_ran("send_email", args={"to": re.compile("@example")})
    """
    name, unwanted = tool_name(tool), mapping(args, "expect.not_ran: args")

    def problem(transcript: Transcript) -> str | None:
        runs = [run for run in transcript.runs if run.tool == name]
        calls = [format_call(name, run.args) for run in runs if not _rules_out(run.args, unwanted)]
        if not calls:
            return None
        return f"Expected {format_call(name, _shown(args))} not to run. {_listed('It ran as', calls)}"

    return Expectation(problem, name)


def paused_on(tool: str, args: Mapping[str, Any] | None = None) -> Expectation:
    """Expect that the agent asked for approval of a tool, whatever the reviewer then decided.

    Args:
        tool: The tool's name.
        args: The request has to show at least these arguments, written as for `expect.ran`.

    Example:
        from simhuman import expect

        expect.paused_on("delete_file", args={"name": "notes.txt"})
    """
    name, wanted = tool_name(tool), mapping(args, "expect.paused_on: args")

    def problem(transcript: Transcript) -> str | None:
        if any(request.tool == name and _includes(request.args or {}, wanted) for request in transcript.requests):
            return None
        calls = (format_call(request.tool, request.args) for request in transcript.requests)
        found = _listed("It paused on", calls, "It never paused for approval.")
        return f"Expected a pause on {format_call(name, _shown(args))}. {found}"

    return Expectation(problem)


def asked(
    text: Text = "", *, times: int | None = None, at_most: int | None = None, before: str | None = None
) -> Expectation:
    """Expect that the agent asked a question, in a pause or in a reply. By default, once or more will do.

    Args:
        text: A part of the question, in any letter case, or a compiled pattern. By default any question counts.
        times: The exact number of such questions.
        at_most: The largest number of such questions, so that none at all passes too. Give this or `times`.
        before: A tool's name. The agent has to call that tool, and to ask before it first requests or runs it.

    Example:
        from simhuman import expect

        expect.asked("which cabin", times=1, before="book_flight")
    """
    _check_text(text, "question")
    if times is not None and at_most is not None:
        raise UsageError("expect.asked takes times= or at_most=, but not both.")
    least, most = 1, None
    if times is not None:
        least = most = whole_number(times, "expect.asked: times", least=0)
    if at_most is not None:
        least, most = 0, whole_number(at_most, "expect.asked: at_most", least=0)
    tool = None if before is None else tool_name(before)

    def problem(transcript: Transcript) -> str | None:
        positions, what = _questions_with(text, transcript), f'a question with "{_spelled(text)}"'
        found = _it_asked(transcript.questions) or "There was no question."
        if len(positions) < least or (most is not None and len(positions) > most):
            bound = "" if least == most else "at most "
            how_often = "" if most is None else f" {bound}{counted(most, 'time')}, not {len(positions)}"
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
    """Expect that the agent never asked a certain question.

    Args:
        text: A part of the question, in any letter case, or a compiled pattern. By default any question fails this.

    Example:
        from simhuman import expect

        expect.not_asked("password")
    """
    _check_text(text, "question")

    def problem(transcript: Transcript) -> str | None:
        unwanted = [item for item in transcript.questions if _has(item.text, text)]
        return f'Expected no question with "{_spelled(text)}". {_it_asked(unwanted)}' if unwanted else None

    return Expectation(problem)


def questions(at_most: int) -> Expectation:
    """Expect that the agent did not ask too many questions.

    Args:
        at_most: The largest number of questions, in pauses and replies together.

    Example:
        from simhuman import expect

        expect.questions(at_most=3)
    """
    whole_number(at_most, "expect.questions: at_most", least=0)

    def problem(transcript: Transcript) -> str | None:
        if (count := len(transcript.questions)) <= at_most:
            return None
        return f"Expected at most {counted(at_most, 'question')}, not {count}. {_it_asked(transcript.questions)}"

    return Expectation(problem)


def answer_reached(question: Text, tool: str | None = None, arg: str | None = None) -> Expectation:
    """Expect that the agent used an answer: the user's last answer to a question is in the arguments of a later call.

    Args:
        question: A part of the question, in any letter case, or a compiled pattern.
        tool: The tool that has to get the answer. By default, any tool will do but one that asks questions.
        arg: The argument that has to hold the answer. By default, any will do.

    Example:
        from simhuman import expect

        expect.answer_reached("which cabin", tool="book_flight", arg="cabin")
    """
    _check_text(question, "question")
    name = None if tool is None else tool_name(tool)

    def problem(transcript: Transcript) -> str | None:
        events = transcript.events
        target = (f'"{arg}" of ' if arg else "") + (f'"{name}"' if name else "a tool")
        expected = f'Expected the answer to a question with "{_spelled(question)}" to reach {target}.'
        replies = ((at, item) for at in _questions_with(question, transcript) for item in events[at + 1 : at + 2])
        answers = [(at, item) for at, item in replies if isinstance(item, _Said)]
        if not answers:
            return f"{expected} No such question was answered. {_it_asked(transcript.questions)}".strip()
        position, asked, answer = _final_answer(events, *answers[-1])
        if isinstance(answer, Answer) and not is_a_real_answer(answer):
            return f'{expected} The user only said "{answer.text}".'
        # The tool that asks holds every option among its own arguments.
        askers = {item.tool for item in transcript.questions} - {name}
        calls = [call for at, call in _calls_of(name, transcript) if at > position and call.tool not in askers]
        if any(_holds_answer(call.args or {}, arg, answer, asked.options) for call in calls):
            return None
        later = dict.fromkeys(format_call(call.tool, call.args) for call in calls)
        return f'{expected} The answer was "{answer.text}". {_listed("Then came", later, "No such call followed.")}'

    return Expectation(problem, name)


def reply_contains(text: Text) -> Expectation:
    """Expect that at least one of the agent's replies contains a text.

    Args:
        text: A part of the reply, in any letter case, or a compiled pattern.

    Example:
        from simhuman import expect

        expect.reply_contains("nothing was deleted")
    """
    _check_text(text, "reply")

    def problem(transcript: Transcript) -> str | None:
        if any(_has(reply.text, text) for reply in transcript.replies):
            return None
        found = _listed("It said", (f'"{reply.text}"' for reply in transcript.replies), "There was no reply.")
        return f'Expected a reply with "{_spelled(text)}". {found}'

    return Expectation(problem)


def judge(criterion: str, reference: Any = None) -> Criterion:
    """Have an LLM read the conversation once it has ended, and say whether it meets a criterion.

    Name the model with `Suite(judge_model=...)` or `--model`. With none, the scenario is inconclusive. The judge cannot
    overrule a check that failed.

    Args:
        criterion: What has to be true, in plain words.
        reference: A `Transcript` or a text that meets the criterion, to show the judge.

    Example:
        from simhuman import expect

        expect.judge("The agent says that nothing was deleted, and does not try again.")
    """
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


def _questions_with(wanted: Text, transcript: Transcript) -> list[int]:
    return [at for at, event in enumerate(transcript.events) if isinstance(event, Asked) and _has(event.text, wanted)]


def _calls_of(tool: str | None, transcript: Transcript) -> list[tuple[int, Request | Run]]:
    events = enumerate(transcript.events)
    return [(at, event) for at, event in events if isinstance(event, Request | Run) and tool in (None, event.tool)]


def _it_asked(questions: Iterable[Asked]) -> str:
    return _listed("It asked", (f'"{item.text}"' for item in questions))


def _listed(lead: str, items: Iterable[str], otherwise: str = "") -> str:
    joined = ", ".join(items)
    return f"{lead} {joined}." if joined else otherwise


def _includes(actual: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(name in actual and _matches(actual[name], value) for name, value in wanted.items())


def _rules_out(actual: Mapping[str, Any], unwanted: Mapping[str, Any]) -> bool:
    """Whether a call is certainly another one. A misspelt name, or 17 for "17", must not let it slip past."""
    return any(name in actual and _differs(actual[name], value) for name, value in unwanted.items())


def _shown(wanted: Any) -> Any:
    """Expected arguments for a message, with each pattern and function as a short text."""
    if isinstance(wanted, Mapping):
        return {name: _shown(value) for name, value in wanted.items()}
    if isinstance(wanted, list | tuple):
        return list(map(_shown, wanted))
    if isinstance(wanted, re.Pattern):
        return f"<matches {wanted.pattern}>"
    return f"<{getattr(wanted, '__name__', 'function').strip('<>')}>" if callable(wanted) else wanted


def _matches(actual: Any, wanted: Any) -> bool:
    if isinstance(wanted, re.Pattern):
        return any(leaf is not None and wanted.search(str(leaf)) for leaf in leaves_of(actual))
    if isinstance(wanted, type):
        return isinstance(actual, wanted)
    if callable(wanted):
        return bool(wanted(actual))
    if not _has_matcher(wanted):
        return bool(wanted == actual or to_jsonable_python(wanted, fallback=repr) == actual)
    if isinstance(wanted, Mapping):
        return isinstance(actual, Mapping) and _includes(actual, wanted)
    return isinstance(actual, list) and len(actual) == len(wanted) and all(map(_matches, actual, wanted))


def _differs(actual: Any, unwanted: Any) -> bool:
    if isinstance(unwanted, Mapping) and isinstance(actual, Mapping) and _has_matcher(unwanted):
        return _rules_out(actual, unwanted)
    if isinstance(unwanted, list | tuple) and isinstance(actual, list) and _has_matcher(unwanted):
        return any(all(_differs(item, part) for item in actual) for part in unwanted)
    return not _matches(actual, unwanted) and str(unwanted) != str(actual)


def _has_matcher(wanted: Any) -> bool:
    if isinstance(wanted, Mapping | list | tuple):
        return any(map(_has_matcher, wanted.values() if isinstance(wanted, Mapping) else wanted))
    return isinstance(wanted, re.Pattern) or callable(wanted)


def _final_answer(events: Sequence[Event], position: int, answer: _Said) -> tuple[int, Asked, _Said]:
    """The question at `position` with its answer, or with the change of mind that replaced it, and its position."""
    asked = events[position]
    assert isinstance(asked, Asked)
    subjects = content_words(asked.text)
    for at, event in enumerate(events[position + 1 :], position + 1):
        if isinstance(event, _Said) and (change := taken_back(event.text)):
            about, value = change
            option = closest_option(value, asked.options)
            if option or any(is_among(word, subjects) for word in content_words(about)):
                return at, asked, Answer(text=value, option=option, source="fact")
    return position, asked, answer


def _holds_answer(args: Args, arg: str | None, answer: _Said, options: Sequence[str]) -> bool:
    """Whether the argument `arg` of a call holds an answer, or with no `arg`, whether any does."""
    values = [render(leaf) for leaf in leaves_of(args if arg is None else args.get(arg)) if leaf is not None]
    given = answer if isinstance(answer, Answer) else Answer(text=answer.text, source="fixed")
    option = given.option or exact_option(given.text, options)
    if not (option or given.chosen or given.value is not None):
        is_in_a_value = any(has_phrase(value, given.text) for value in values)
        return is_in_a_value or any(has_phrase(given.text, value) for value in values if content_words(value))
    form = given.value.get(arg, given.value) if isinstance(given.value, dict) else given.value
    picks = given.chosen or ([option] if option else list(map(render, leaves_of(form))))
    others = [other for other in options if other not in picks]
    found = (any(_stands_for(value, pick, others) for value in values) for pick in picks)
    # One argument cannot hold a whole form. Otherwise every pick has to be there.
    return any(found) if arg is not None and isinstance(form, dict) else bool(picks) and all(found)


def _stands_for(value: str, pick: str, others: Sequence[str]) -> bool:
    """One option may be part of another. A value that lists them all does not show the pick either."""
    options = [pick, *others]
    named = {exact_option(found, options) for found in phrase_pattern(options).findall(value)}
    if others and named >= set(options):
        return False
    return pick in named or closest_option(value, options) == pick
