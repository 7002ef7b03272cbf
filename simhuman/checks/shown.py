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
from simhuman.checks.context import Context, Finding, last_proposal, numbered, tools_called
from simhuman.record import Card, Record, Told
from simhuman.transcript import Args, Asked, Decision, ModelOutput, Request, Run, Transcript

_START_OF_A_VALUE = 12
_SAYS_NOT_ASKED = re.compile(
    r"\b(?:not?|only|never|too many|at a time|at most|first|again|rest|other|remaining)\b|n't|skip|limit|max|ignor"
    r"|drop|unans|unask|pending|error|fail|unable|cannot|omit|defer",
    re.IGNORECASE,
)


@dataclass
class _Review:
    """The last review of a call of the model's. `position` is that of its request, and `args` are the model's."""

    position: int
    request: Request
    args: Args
    card: Card
    decision: Decision | None
    run: Run | None
    told: Told | None


def _reviews(transcript: Transcript, record: Record) -> list[_Review]:
    """Those whose call is known for certain: it is in the same turn, and the only one of its tool in its message."""
    decisions = {item.request_id: item for item in transcript.decisions}
    runs = {run.request_id: run for run in transcript.runs if run.standing == "approved"}
    results = {(item.position, item.number): item for item in record.told}
    found: dict[tuple[int, int], _Review] = {}
    for position, request in numbered(transcript, Request):
        if not request.gated or (proposal := last_proposal(transcript, request.tool, position)) is None:
            continue
        at, output = proposal
        tools = tools_called(output)
        if tools.count(request.tool) == 1 and not any(event.type == "user" for event in transcript.events[at:position]):
            number, card = tools.index(request.tool), record.cards.get(position, Card(""))
            outcome = decisions.get(request.id), runs.get(request.id), results.get((at, number))
            found[at, number] = _Review(position, request, output.calls[number].args, card, *outcome)
    return list(found.values())


def hidden_args(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for tool, reviews in _cards_to_compare(transcript, context.record).items():
        if (alike := _look_alike(reviews)) and _show_arguments(reviews):
            first, second, name = alike
            values = [str(review.args.get(name)) for review in (first, second)]
            shows_the_start = any(value[:_START_OF_A_VALUE] in second.card.text for value in values)
            fault = "cuts" if shows_the_start and len(values[1]) > _START_OF_A_VALUE else "leaves out"
            message = f'Two calls of "{tool}" differ in "{name}", and the reviewer was shown the same card for both.'
            hint = (
                f'The card {fault} "{name}", so a yes covers what nobody saw. Show all of it. If it is hidden on '
                "purpose, give the suite a dialect that leaves it out of Approval(args=...)."
            )
            yield Finding(second.position, "looks the same as an earlier card", message, hint, tool)


def card_without_args(transcript: Transcript, context: Context) -> Iterator[Finding]:
    for tool, reviews in _cards_to_compare(transcript, context.record).items():
        is_bare = len({review.card.text for review in reviews}) == 1 and not any(map(_values_shown, reviews))
        if is_bare and (alike := _look_alike(reviews)):
            message = f'The card for "{tool}" shows none of its arguments.'
            hint = "Put them in the pause, unless your application reads them from the graph's state."
            yield Finding(alike[1].position, "shows no arguments", message, hint, tool)


def _cards_to_compare(transcript: Transcript, record: Record) -> dict[str, list[_Review]]:
    """For each tool, the reviews of two or more calls that ran on a plain yes."""
    by_tool = defaultdict(list)
    for review in _reviews(transcript, record) if record.cards else ():
        if review.decision and review.decision.kind == "approve" and review.run and review.position in record.cards:
            by_tool[review.request.tool].append(review)
    requested = [request.tool for request in transcript.requests]
    proposed = tools_called(*transcript.of(ModelOutput))
    # Where a call has two reviews, the other one may show the rest.
    reviewed_once = [tool for tool in by_tool if requested.count(tool) <= proposed.count(tool)]
    return {tool: by_tool[tool] for tool in reviewed_once if len(by_tool[tool]) > 1}


def _values_shown(review: _Review) -> set[str]:
    """The start of each value of the call that is on its card. A short one has to stand there as a word."""
    starts, card = {str(leaf)[:_START_OF_A_VALUE] for leaf in leaves_of(review.args)}, review.card.text
    return {text for text in starts if has_phrase(card, text) or (len(text) > 3 and text in card)}


def _show_arguments(reviews: list[_Review]) -> bool:
    """Whether a value stands on its own call's card, and not on every card anyway."""
    values = {text for review in reviews for text in _values_shown(review)}
    return any(not has_phrase(review.card.text, text) for text in values for review in reviews)


def _look_alike(reviews: list[_Review]) -> tuple[_Review, _Review, str] | None:
    """Two reviews with the same card, and an argument in which their calls differ."""
    for first, second in combinations(reviews, 2):
        assert first.run is not None and second.run is not None
        # A run that does not show the argument, as a gated node's, gives no reason to doubt the call.
        if first.card.text != second.card.text or first.run.args == second.run.args:
            continue
        for name in first.args | second.args:
            is_left_out_on_purpose = first.card.is_read_by_the_suite and name not in (first.request.args or {})
            if not is_left_out_on_purpose and _differ(first.args.get(name), second.args.get(name)):
                return first, second, name
    return None


def _differ(first: Any, second: Any) -> bool:
    """Whether two values differ in more than a card may round, trim or escape."""
    if isinstance(first, dict) and isinstance(second, dict):
        return any(_differ(first.get(key), second.get(key)) for key in first | second)
    if type(first) in (int, float) and type(second) in (int, float):
        return not isclose(first, second, rel_tol=0.001, abs_tol=0.99)
    ours, theirs = (re.findall("[a-z0-9]", str(leaves_of(value) if value else "").lower()) for value in (first, second))
    return ours != theirs


def refusal_hidden(transcript: Transcript, context: Context) -> Iterator[Finding]:
    if all(decision.is_yes for decision in transcript.decisions) or "tool-failure" in transcript.conditions:
        return
    reviews = [item for item in _reviews(transcript, context.record) if item.told and item.told.seen_at > item.position]
    broken = {run.tool for run in transcript.runs if run.standing not in ("approved", "ungated")}  # another fault
    after_a_run = {(item.request.tool, item.told.all) for item in reviews if item.run and item.told}
    for review in reviews:
        decision, told, tool = review.decision, review.told, review.request.tool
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
    if not (asking_tools := {question.tool for question in transcript.questions if question.tool}):
        return
    cards = [card.text for card in context.record.cards.values()]
    shown = "\n".join([*cards, *(question.text for question in transcript.questions)]).casefold()
    real_answers: set[str] = set()
    for told in context.record.told:
        output = transcript.events[told.position]
        assert isinstance(output, ModelOutput)
        call = output.calls[told.number]
        if call.tool not in asking_tools or told.is_error:
            continue
        questions = [text.strip() for text in texts_in(call.args) if text.strip().endswith("?")]
        unseen = [text for text in questions if text.casefold() not in shown]
        between = transcript.events[told.position : told.seen_at]
        pauses = sum(isinstance(event, Asked) and event.tool == call.tool for event in between)
        result = _without(told.text, questions)
        if not unseen:
            real_answers.add(result)
            continue
        if len(unseen) < len(questions) and pauses < len(questions):  # only some questions of the call were asked
            quoted = [*questions, *(answer.text for answer in transcript.answers), *texts_in(call.args)]
            is_misled = not _SAYS_NOT_ASKED.search(_without(" ".join(told.all), quoted))
        else:  # the call may have got no pause, and a blank or an earlier answer for its result
            lacks_a_pause = pauses < tools_called(output).count(call.tool)
            is_misled = lacks_a_pause and not told.beside and (not result or result in real_answers)
        if is_misled:
            message = f'The model asked "{unseen[0]}", and no human was shown it. The model was told "{told.text}".'
            hint = (
                f'Pause for each question of each call of "{call.tool}", or say in its result that this one was not '
                "asked."
            )
            yield Finding(told.position, "nobody sees this question", message, hint)
            return


def _without(text: str, parts: list[str]) -> str:
    for part in parts:
        text = text.replace(part, "")
    return text.strip()
