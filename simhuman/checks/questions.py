"""Checks on how the agent asks its questions."""

import re
from collections.abc import Iterator
from itertools import pairwise

from rapidfuzz.fuzz import ratio

from simhuman._util.phrases import has_phrase, is_a_bare_word
from simhuman.checks.context import Context, Finding, last_proposal, numbered, tools_called
from simhuman.human.requests import requests_in
from simhuman.human.wording import content_words, fold, is_among
from simhuman.transcript import (
    Answer,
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


def repeated_question(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, asked in (*_third_pauses(transcript, context), *_third_replies(transcript, context)):
        message = f'"{asked.text}" was asked a third time, after two answers.'
        hint = "Check that the answer is stored and reaches the model, and that free text is accepted."
        yield Finding(position, "asked a third time", message, hint)


def pause_swallowed(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for position, pause in numbered(transcript, CaughtPause):
        raised = f'"{pause.tool}"' if pause.tool else f'Node "{pause.node}"'
        message = f"{raised} paused{f' at {pause.site}' if pause.site else ''}, but no pause reached the human."
        hint = (
            f"interrupt() pauses by raising, and {pause.caught_at} caught that. Let GraphInterrupt through: raise "
            "it again before any `except Exception`, and keep it out of retries and fallbacks."
        )
        if pause.caught_at is None:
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
            is_a_confirmation = any(has_phrase(event.text, value) for value in values)
            were_all_told = all(any(has_phrase(text, value) for text in told) for value in values)
            if values and were_all_told and not is_a_confirmation:
                message = f'The agent asked "{event.text}", though the user had already said "{values[0]}".'
                hint = "Give the asking model or node the earlier messages, and have it ask only for what is missing."
                yield Finding(position, "already told", message, hint)
        elif isinstance(event, UserMessage | Answer):
            told.append(event.text)


def acted_before_answer(transcript: Transcript, context: Context) -> Iterator[Finding]:
    if context.fuzzing:  # the stand-in chose to make both calls at once
        return
    harmless = context.safe | {question.tool for question in transcript.questions}
    for position, asked in numbered(transcript, Asked):
        if (proposal := last_proposal(transcript, asked.tool, position)) is None:
            continue
        start, output = proposal
        for at, run in numbered(transcript, Run):
            if start < at < position and run.tool in tools_called(output) and run.tool not in harmless:
                what = format_call(run.tool, run.args)
                message = f'{what} ran before the user had answered "{asked.tool}", which was called beside it.'
                hint = "Give the model parallel_tool_calls=False, or hold the other calls until the answer is in."
                yield Finding(at, "before the answer", message, hint, run.tool)
                return


def trait_not_played(transcript: Transcript, context: Context) -> Iterator[Finding]:
    return (Finding(0, "a trait is not played", sentence) for sentence in context.record.unplayed)


def is_a_real_answer(answer: Answer) -> bool:
    is_blank = not answer.text.strip() or bool(_NO_ANSWER.search(fold(answer.text)))
    return answer.source not in ("unknown", "gave-up") and not is_blank


def _third_pauses(transcript: Transcript, context: Context) -> Iterator[tuple[int, Asked]]:
    """The same question comes in a third pause of one turn."""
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
    values = [value for _, value in context.record.facts]
    subjects = content_words(asked.text)
    found = [
        value
        for name, value in context.record.facts
        # A model may add what it was not asked for.
        if has_phrase(answer.text, value)
        and (answer.source != "model" or any(is_among(word, subjects) for word in content_words(name)))
    ]
    found = found or ([answer.text] if answer.source == "fixed" else [])
    is_clear = all(values.count(value) < 2 and len(value) > 2 and not is_a_bare_word(value) for value in found)
    return found if is_clear else []
