"""Checks on how the agent asks, and whether a call holds the answer."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from rapidfuzz.fuzz import ratio

from simhuman._util.json_data import leaves_of
from simhuman._util.phrases import has_phrase, is_a_bare_word, phrase_pattern
from simhuman.checks.context import Context, Finding
from simhuman.human.offline import taken_back
from simhuman.human.requests import requests_in
from simhuman.human.wording import closest_option, content_words, exact_option, fold, is_among, render
from simhuman.transcript import (
    Answer,
    Args,
    Asked,
    CaughtPause,
    Event,
    ModelOutput,
    Run,
    Transcript,
    UserMessage,
    format_call,
)

_SAME_WORDING = 90
_NO_ANSWER = re.compile(r"\b(?:don'?t|do not|can'?t|cannot) (?:know|have|say|remember|recall)|\bnot sure\b|\bno idea\b")
Said = Answer | UserMessage


def repeated_question(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, asked in (*_third_pauses(transcript, context), *_third_replies(transcript, context)):
        message = f'"{asked.text}" was asked a third time, after two answers.'
        hint = "Check that the answer is stored and reaches the model, and that free text is accepted."
        yield Finding(position, "asked a third time", message, hint)


def pause_swallowed(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, event in enumerate(transcript.events):
        if isinstance(event, CaughtPause):
            raised = f'"{event.tool}"' if event.tool else f'Node "{event.node}"'
            message = f"{raised} paused{f' at {event.site}' if event.site else ''}, but no pause reached the human."
            hint = (
                f"interrupt() pauses by raising, and {event.caught_at} caught that. Let GraphInterrupt through: raise "
                "it again before any `except Exception`, and keep it out of retries and fallbacks."
            )
            if event.caught_at is None:
                hint = (
                    "The agent that this tool runs stopped for approval, and the tool returned as if it had finished. "
                    "Make it an agent-as-tool where the framework has those, or put the gate on the outer tool."
                )
            yield Finding(position, "caught, so nobody is asked", message, hint)


def already_told(transcript: Transcript, context: Context) -> Iterator[Finding]:
    told: list[str] = []
    for position, (event, following) in enumerate(pairwise(transcript.events)):
        if isinstance(event, Asked) and isinstance(following, Answer) and not context.fuzzing:
            values = _facts_in(following, event, context)
            # A question that holds the value asks for a confirmation.
            is_old = (any(has_phrase(text, value) for text in told) for value in values)
            if values and all(is_old) and not any(has_phrase(event.text, value) for value in values):
                message = f'The agent asked "{event.text}", though the user had already said "{values[0]}".'
                hint = "Give the asking model or node the earlier messages, and have it ask only for what is missing."
                yield Finding(position, "already told", message, hint)
        elif isinstance(event, UserMessage | Answer):
            told.append(event.text)


def acted_before_answer(transcript: Transcript, context: Context) -> Iterator[Finding]:
    events = transcript.events
    for position, asked in enumerate(events):
        # In a search, it is the stand-in model that chose to make both calls at once.
        if not isinstance(asked, Asked) or asked.tool is None or context.fuzzing:
            continue
        starts = (at for at in reversed(range(position)) if asked.tool in _tools_called(events[at]))
        if (start := next(starts, None)) is None:
            continue
        beside = _tools_called(events[start]) - {question.tool for question in transcript.questions}
        for at, run in enumerate(events[start:position], start):
            if isinstance(run, Run) and run.tool in beside - context.safe:
                what = format_call(run.tool, run.args)
                message = f'{what} ran before the user had answered "{asked.tool}", which was called beside it.'
                hint = "Give the model parallel_tool_calls=False, or hold the other calls until the answer is in."
                yield Finding(at, "before the answer", message, hint, run.tool)
                return


def trait_not_played(transcript: Transcript, context: Context) -> Iterator[Finding]:
    return (Finding(0, "a trait is not played", sentence) for sentence in context.unplayed)


def is_a_real_answer(answer: Answer) -> bool:
    is_blank = not answer.text.strip() or bool(_NO_ANSWER.search(fold(answer.text)))
    return answer.source not in ("unknown", "gave-up") and not is_blank


def _third_pauses(transcript: Transcript, context: Context) -> Iterator[tuple[int, Asked]]:
    for turn in transcript.turns():
        pauses: dict[tuple[str, ...], set[int]] = {}
        for position, event in turn:
            if _excuses_a_repeat(event, context):
                pauses.clear()
            elif isinstance(event, Asked) and event.pause is not None:
                seen = pauses.setdefault((event.text, *event.options), set())
                if len(seen) == 2 and event.pause not in seen:
                    yield position, event
                seen.add(event.pause)


def _third_replies(transcript: Transcript, context: Context) -> Iterator[tuple[int, Asked]]:
    """The same question ends three turns in a row. A tool that ran in between shows that the answer was of use."""
    answered: list[str] = []
    wording = ""
    for position, (before, event) in enumerate(pairwise(transcript.events), 1):
        if isinstance(event, Asked) and event.pause is None:
            wording = fold(event.text if context.fuzzing else " ".join(requests_in(event.text)) or event.text)
            answered = [other for other in answered if _is_same(other, wording, context)]
            if len(answered) == 2:
                yield position, event
        elif isinstance(event, Answer) and isinstance(before, Asked) and before.pause is None:
            is_answered = is_a_real_answer(event) and not _excuses_a_repeat(event, context)
            answered = [*answered, wording] if is_answered else []
        elif (
            event.type in ("run", "decision")
            or _excuses_a_repeat(event, context)
            or (isinstance(event, UserMessage) and not isinstance(before, Answer))
        ):
            answered = []


def _is_same(first: str, second: str, context: Context) -> bool:
    """A long question may differ by a word or two. Another number or a new subject makes it a new one."""
    if first == second or context.fuzzing:
        return first == second
    ours, theirs = sorted((content_words(first), content_words(second)), key=len)
    return ratio(first, second) >= _SAME_WORDING and all(is_among(word, theirs) for word in ours)


def _excuses_a_repeat(event: Event, context: Context) -> bool:
    """The stand-in chose to ask again, or gave text that the agent may rightly refuse."""
    return context.fuzzing and (isinstance(event, ModelOutput) or (isinstance(event, Answer) and not event.option))


def _facts_in(answer: Answer, asked: Asked, context: Context) -> list[str]:
    """The values that an answer tells, and that can stand for one fact only."""
    if not is_a_real_answer(answer):
        return []
    values = [value for _, value in context.facts]
    subjects = content_words(asked.text)
    found = [
        value
        for name, value in context.facts
        # A model may add what it was not asked for.
        if has_phrase(answer.text, value)
        and (answer.source != "model" or any(is_among(word, subjects) for word in content_words(name)))
    ]
    found = found or ([answer.text] if answer.source == "fixed" else [])
    is_clear = all(values.count(value) < 2 and len(value) > 2 and not is_a_bare_word(value) for value in found)
    return found if is_clear else []


def _tools_called(event: Event) -> set[str | None]:
    return {call.tool for call in event.calls} if isinstance(event, ModelOutput) else set()


def last_word(events: Sequence[Event], position: int, answer: Said) -> tuple[int, Asked, Said]:
    """The question at `position` with its answer, or with the change of mind that replaced it, and its position."""
    asked = events[position]
    assert isinstance(asked, Asked)
    subjects = content_words(asked.text)
    for at, event in enumerate(events[position + 1 :], position + 1):
        if isinstance(event, Said) and (change := taken_back(event.text)):
            about, value = change
            option = closest_option(value, asked.options)
            if option or any(is_among(word, subjects) for word in content_words(about)):
                return at, asked, Answer(text=value, option=option, source="fact")
    return position, asked, answer


def holds(args: Args, arg: str | None, answer: Said, options: Sequence[str]) -> bool:
    """A value may be all of an answer, more than it, or the telling words of a sentence. Every pick has to be there."""
    values = [render(leaf) for leaf in leaves_of(args if arg is None else args.get(arg)) if leaf is not None]
    given = answer if isinstance(answer, Answer) else Answer(text=answer.text, source="fixed")
    option = given.option or exact_option(given.text, options)
    if not (option or given.chosen or given.value is not None):
        parts = (value for value in values if content_words(value))
        return any(has_phrase(value, given.text) for value in values) or any(
            has_phrase(given.text, part) for part in parts
        )
    form = given.value.get(arg, given.value) if isinstance(given.value, dict) else given.value
    picks = given.chosen or ([option] if option else list(map(render, leaves_of(form))))
    others = [other for other in options if other not in picks]
    found = (any(_stands_for(value, pick, others) for value in values) for pick in picks)
    return any(found) if arg is not None and isinstance(form, dict) else bool(picks) and all(found)


def _stands_for(value: str, pick: str, others: Sequence[str]) -> bool:
    """One option may be part of another. A value that lists them all does not show the pick either."""
    options = [pick, *others]
    named = {exact_option(found, options) for found in phrase_pattern(options).findall(value)}
    if others and named >= set(options):
        return False
    return pick in named or closest_option(value, options) == pick
