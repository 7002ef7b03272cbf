"""Works out what a human decided or answered. An export holds no resume values, only what came of them."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import ToolMessage

from simhuman.human.policy import edit, reject, respond
from simhuman.protocol.past_thread import PastCall, PastQuestion
from simhuman.transcript import Args

_REJECTION = re.compile(r"User rejected the tool call for `([^`]*)` with (?:reason: (.*)|id .*)", re.DOTALL)
_EDIT_NOTICE = re.compile(r"Executed instead: (\S+) with arguments (\{.*\})\.(?:\s+Tool response:\n?|$)")
_LISTED_ANSWER = re.compile(r"^A: (.*?)(?=\n+Q: |\Z)", re.DOTALL | re.MULTILINE)


def settle(call: PastCall, result: ToolMessage, *, is_from_the_review: bool) -> None:
    """Read a call's result. One that `is_from_the_review` was written by the gate, and no tool ran."""
    text = str(result.text)
    if (refusal := _REJECTION.fullmatch(text)) and refusal[1] == call.tool:
        call.was_reviewed, call.ruling = True, reject(refusal[2])
    elif is_from_the_review or _is_marked_as_a_decision(result):
        call.was_reviewed, call.ruling = True, reject(text) if result.status == "error" else respond(text)
    else:
        if (notice := _EDIT_NOTICE.search(text)) and not _is_passed_on(notice, call, result):
            with suppress(ValueError):
                note_edit(call, notice[1], json.loads(notice[2]))
                text = text[notice.end() :]
        call.result = text if result.artifact is None else (text, result.artifact)
        call.is_error = result.status == "error"


def passed_on(call: PastCall, result: ToolMessage) -> PastCall | None:
    """The review of another tool that a result tells of. A subagent may end with its own tool's result."""
    text, doubt = str(result.text), f'This decision is read from the result of "{call.tool}".'
    if (refusal := _REJECTION.fullmatch(text)) and refusal[1] != call.tool:
        return PastCall(refusal[1], {}, was_reviewed=True, ruling=reject(refusal[2]), doubt=doubt, is_inside=True)
    if (notice := _EDIT_NOTICE.search(text)) and _is_passed_on(notice, call, result):
        with suppress(ValueError):
            note_edit(inner := PastCall(notice[1], {}, doubt=doubt, is_inside=True), inner.tool, json.loads(notice[2]))
            return inner
    return None


def note_proposal(call: PastCall, args: Args) -> None:
    """The arguments that a pause showed for a call that was `passed_on`. An edit is only what differs from them."""
    edited, call.args = call.args, args
    if call.ruling is not None and call.ruling.kind == "edit":
        call.ruling = None
        note_edit(call, call.tool, edited)


def note_edit(call: PastCall, tool: str, args: Args) -> None:
    if call.ruling is not None:
        return
    changes = {name: value for name, value in args.items() if name not in call.args or call.args[name] != value}
    if tool != call.tool:
        call.doubt = f'The reviewer changed the tool to "{tool}", which edit() cannot do.'
        changes = {name: value for name, value in changes.items() if name in call.args}
    elif dropped := sorted(call.args.keys() - args.keys()):
        call.doubt = f"The reviewer also removed {', '.join(dropped)}, which edit() cannot do."
    call.was_reviewed, call.ruling, call.args = True, edit(**changes), args


def fill_answers(questions: Sequence[PastQuestion], text: str, *, source: str) -> None:
    """`text` is what the agent made of the answers to one pause."""
    answers: Any = [text] if len(questions) == 1 else None
    if len(listed := _LISTED_ANSWER.findall(text)) == len(questions) and text.startswith("Q: "):
        answers = listed
    elif answers is None:
        with suppress(ValueError):
            answers = json.loads(text)
    if not isinstance(answers, list) or len(answers) != len(questions):
        return
    for question, answer in zip(questions, answers, strict=True):
        question.answer = answer
        if answer not in question.options:
            question.doubt = f"This is {source}, which may differ from what the user typed."


def _is_passed_on(notice: re.Match[str], call: PastCall, result: ToolMessage) -> bool:
    """If the reviewer had changed the tool, the result would bear the new name."""
    return notice[1] != call.tool and result.name == call.tool


def _is_marked_as_a_decision(result: ToolMessage) -> bool:
    source, data = (result.additional_kwargs.get(key) for key in ("lc_source", "lc_data"))
    return source == "hitl_interrupt_decision" and data in ({"decision": "reject"}, {"decision": "respond"})
