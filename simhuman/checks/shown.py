"""Checks that the human is shown what the model asks for, and that the model is told what the human said."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import isclose
from typing import Any

from simhuman._util.json_data import leaves_of, texts_in
from simhuman._util.phrases import has_phrase
from simhuman.checks.context import Context, Finding
from simhuman.record import Card, Told
from simhuman.transcript import Asked, Decision, ModelOutput, Request, Run, ToolCall, Transcript

_START_OF_A_VALUE = 12
_SAYS_NOT_ASKED = re.compile(
    r"\b(?:not?|only|never|too many|at a time|at most|first|again|rest|other|remaining)\b|n't|skip|limit|max|ignor"
    r"|drop|unans|unask|pending|error|fail|unable|cannot|omit|defer",
    re.IGNORECASE,
)


@dataclass
class _Call:
    """A call of the model's, with the last review of it. `position` is that of its request."""

    call: ToolCall
    told: Told | None
    position: int
    request: Request
    decision: Decision | None
    run: Run | None


def _reviewed_calls(transcript: Transcript, context: Context) -> list[_Call]:
    """Those that a request can be tied to for certain: each is the only call of its tool in its message."""
    decisions = {item.request_id: item for item in transcript.decisions}
    runs = {run.request_id: run for run in transcript.runs if run.standing == "approved"}
    results = {(item.position, item.number): item for item in context.told}
    latest: dict[str, tuple[int, int, ToolCall] | None] = {}
    found: dict[int, _Call] = {}
    for position, event in enumerate(transcript.events):
        if event.type == "user":
            latest = {}
        elif isinstance(event, ModelOutput):
            tools = [call.tool for call in event.calls]
            latest |= {
                call.tool: (position, number, call) if tools.count(call.tool) == 1 else None
                for number, call in enumerate(event.calls)
            }
        elif isinstance(event, Request) and event.gated and (made := latest.get(event.tool)):
            at, number, call = made
            told = results.get((at, number))
            found[id(call)] = _Call(call, told, position, event, decisions.get(event.id), runs.get(event.id))
    return list(found.values())


def hidden_args(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for tool, calls in _cards_by_tool(transcript, context).items():
        for first, second, name in _look_alikes(calls):
            if not _shows_arguments(calls):
                break
            values = (str(item.call.args.get(name)) for item in (first, second))
            is_cut = any(value[:_START_OF_A_VALUE] in context.cards[second.position].text for value in values)
            is_cut &= len(str(second.call.args.get(name))) > _START_OF_A_VALUE
            message = f'Two calls of "{tool}" differ in "{name}", and the reviewer was shown the same card for both.'
            hint = (
                f'The card {"cuts" if is_cut else "leaves out"} "{name}", so a yes covers what nobody saw. Show all of '
                "it. If it is hidden on purpose, give the suite a dialect that leaves it out of Approval(args=...)."
            )
            yield Finding(second.position, "looks the same as an earlier card", message, hint, tool)
            break


def card_without_args(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for tool, calls in _cards_by_tool(transcript, context).items():
        is_bare = len({card.text for _, card in calls}) == 1 and not any(_values_on(*pair) for pair in calls)
        if is_bare and (pair := next(_look_alikes(calls), None)):
            message = f'The card for "{tool}" shows none of its arguments.'
            hint = "Put them in the pause, unless your application reads them from the graph's state."
            yield Finding(pair[1].position, "shows no arguments", message, hint, tool)


def _cards_by_tool(transcript: Transcript, context: Context) -> dict[str, list[tuple[_Call, Card]]]:
    """The calls that ran on a plain yes, each with all that its reviews showed."""
    by_tool = defaultdict(list)
    for item in _reviewed_calls(transcript, context) if context.cards else ():
        is_plain_yes = item.decision is not None and item.decision.kind == "approve"
        if is_plain_yes and item.run is not None and item.position in context.cards:
            by_tool[item.call.tool].append((item, context.cards[item.position]))
    requests = [request.tool for request in transcript.requests]
    proposed = [call.tool for output in transcript.of(ModelOutput) for call in output.calls]
    # Where a call has two reviews, the other one may show the rest.
    return {
        tool: calls for tool, calls in by_tool.items() if calls[1:] and requests.count(tool) <= proposed.count(tool)
    }


def _values_on(item: _Call, card: Card) -> set[str]:
    starts = {str(leaf)[:_START_OF_A_VALUE] for leaf in leaves_of(item.call.args)}
    return {text for text in starts if has_phrase(card.text, text) or (text[3:] and text in card.text)}


def _shows_arguments(calls: list[tuple[_Call, Card]]) -> bool:
    """Whether a value stands on its own call's card, and not on every card anyway."""
    values = {text for item, card in calls for text in _values_on(item, card)}
    return any(not has_phrase(card.text, text) for text in values for _, card in calls)


def _look_alikes(calls: list[tuple[_Call, Card]]) -> Iterator[tuple[_Call, _Call, str]]:
    """Two calls with the same card, and an argument in which they differ."""
    for (first, ours), (second, theirs) in combinations(calls, 2):
        assert first.run is not None and second.run is not None
        # A run that does not show the argument, as a gated node's, gives no reason to doubt the call.
        if ours.text != theirs.text or first.run.args == second.run.args:
            continue
        for name in first.call.args | second.call.args:
            is_left_out_on_purpose = ours.is_read_by_the_suite and name not in (first.request.args or {})
            if not is_left_out_on_purpose and _differ(first.call.args.get(name), second.call.args.get(name)):
                yield first, second, name


def _differ(first: Any, second: Any) -> bool:
    """In more than a card may round, trim or escape."""
    if isinstance(first, dict) and isinstance(second, dict):
        return any(_differ(first.get(key), second.get(key)) for key in first | second)
    if type(first) in (int, float) and type(second) in (int, float):
        return not isclose(first, second, rel_tol=0.001, abs_tol=0.99)
    ours, theirs = (re.findall("[a-z0-9]", str(leaves_of(value) if value else "").lower()) for value in (first, second))
    return ours != theirs


def refusal_hidden(transcript: Transcript, context: Context) -> Iterator[Finding]:
    if all(decision.is_yes for decision in transcript.decisions) or "tool-failure" in transcript.conditions:
        return
    calls = [item for item in _reviewed_calls(transcript, context) if item.told and item.told.seen_at > item.position]
    broken = {run.tool for run in transcript.runs if run.standing not in ("approved", "ungated")}  # another fault
    after_a_run = {(item.call.tool, item.told.all) for item in calls if item.run and item.told}
    for item in calls:
        decision, told, tool = item.decision, item.told, item.call.tool
        if decision is None or told is None or decision.is_yes or told.is_error or tool in broken:
            continue
        said = (decision.message or "").strip()
        if said in told.text and (said or decision.kind == "respond"):  # the reviewer's own words, even if blank
            continue
        if not "".join(told.all).strip():
            message = f'The reviewer refused "{tool}", and the model was sent only a blank as its result.'
        elif (tool, told.all) in after_a_run:
            message = f'The reviewer refused "{tool}", and the model was told "{told.text}", just as after a run.'
        else:
            continue
        hint = (
            "The model will tell the user that it is done. Say in the call's result that it was refused, and not run."
        )
        yield Finding(told.seen_at, "is not told of the no", message, hint, tool)
        return


def question_unseen(transcript: Transcript, context: Context) -> Iterator[Finding]:
    asking = {question.tool for question in transcript.questions}
    shown = "\n".join([*(card.text for card in context.cards.values()), *(item.text for item in transcript.questions)])
    answered: set[str] = set()
    for told in context.told if asking - {None} else ():
        output = transcript.events[told.position]
        assert isinstance(output, ModelOutput)
        call = output.calls[told.number]
        if call.tool not in asking or told.is_error:
            continue
        questions = [text.strip() for text in texts_in(call.args) if text.strip().endswith("?")]
        unseen = [text for text in questions if text.casefold() not in shown.casefold()]
        between = transcript.events[told.position : told.seen_at]
        pauses = sum(isinstance(event, Asked) and event.tool == call.tool for event in between)
        calls = sum(other.tool == call.tool for other in output.calls)
        result = _without(told.text, questions)
        if not unseen:
            answered.add(result)
        elif len(unseen) < len(questions) and pauses < len(questions):
            quoted = [*questions, *(answer.text for answer in transcript.answers), *texts_in(call.args)]
            if not _SAYS_NOT_ASKED.search(_without(" ".join(told.all), quoted)):
                yield _unseen(told, call, unseen[0])
                return
        elif pauses < calls and not told.beside and (not result or result in answered):
            yield _unseen(told, call, unseen[0])
            return


def _without(text: str, parts: list[str]) -> str:
    for part in parts:
        text = text.replace(part, "")
    return text.strip()


def _unseen(told: Told, call: ToolCall, question: str) -> Finding:
    message = f'The model asked "{question}", and no human was shown it. The model was told "{told.text}".'
    hint = f'Pause for each question of each call of "{call.tool}", or say in its result that this one was not asked.'
    return Finding(told.position, "nobody sees this question", message, hint)
