"""Turns an exported thread into what the user said, was asked and decided, in order."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from simhuman.adapters.langchain.messages import as_message
from simhuman.adapters.langgraph import exports
from simhuman.adapters.langgraph.dialects import agent_inbox, ask_user, batched, per_call
from simhuman.adapters.langgraph.exports import HOW_TO_EXPORT, ExportedInterrupt, ExportedState, ExportedTask
from simhuman.dialects import first_meaning, questions
from simhuman.dialects.payloads import ARGS_KEYS, first_of, has_keys, walk
from simhuman.dialects.questions import question_in_reply
from simhuman.errors import UsageError
from simhuman.human.policy import approve, edit, reject, respond
from simhuman.pauses import Approval, Batch, Pause, Question
from simhuman.protocol.adapter import PastCall, PastMessage, PastPause, PastQuestion, PastThread
from simhuman.transcript import Args

_DIALECTS = (batched, per_call, agent_inbox, ask_user, questions.plain)
_REJECTION = re.compile(r"User rejected the tool call for `([^`]*)` with (?:reason: (.*)|id .*)", re.DOTALL)
_EDIT_NOTICE = re.compile(r"Executed instead: (\S+) with arguments (\{.*\})\.(?:\s+Tool response:\n?|$)")
_LISTED_ANSWER = re.compile(r"^A: (.*?)(?=\n+Q: |\Z)", re.DOTALL | re.MULTILINE)
_EDITS_KEY = "hitl_edited_tool_calls"
_NAME_KEYS = ("name", "tool", "tool_name", "action")
_EXPORT = "Export the whole history, as docs/users.md shows,"


@dataclass
class _Entry:
    """A message as it was `first` and `last` saved, and the number of the checkpoint that first held it."""

    first: BaseMessage
    last: BaseMessage
    state: int


def read_thread(data: Any, subject: str) -> PastThread:
    if not isinstance(data, dict | list):
        raise UsageError(f"{subject} holds no thread, state or list of messages. {HOW_TO_EXPORT}")
    states = exports.states_in(data, subject) if exports.is_export(data) else [ExportedState(values=data)]
    thread = _Timeline(states, subject).read()
    if not any(isinstance(event, PastMessage) for event in thread.events):
        raise UsageError(f'{subject} shows no message of the user\'s, under "messages" or as an input. {HOW_TO_EXPORT}')
    return thread


class _Timeline:
    def __init__(self, states: list[ExportedState], subject: str) -> None:
        self._states, self._entries = states, _merged(states, subject)
        names = (state.metadata.get("graph_id") for state in reversed(states))
        self._thread = PastThread(next((name for name in names if isinstance(name, str)), None))
        self._results = _results(self._entries)
        self._batch: dict[str, PastCall] = {}
        """The calls of the model's latest message, by id. `_answered` has their results."""
        self._answered: dict[str, _Entry] = {}
        self._typed_at_pauses: list[str] = []
        self._passed_on: list[PastCall] = []
        """The reviews that the batch's results tell of, until a pause is found for each."""
        self._in_nodes: list[PastCall] = []
        """The calls that only a pause has shown. A subgraph hands over its messages once it ends."""

    def read(self) -> PastThread:
        has_user = any(entry.first.type == "human" for entry in self._entries)
        new = defaultdict(list)
        for place, entry in enumerate(self._entries):
            new[entry.state].append(place)
        for number, state in enumerate(self._states):
            for place in new[number]:
                self._read_message(place)
            for task in state.all_tasks:
                if task.name == "__start__" and not has_user:
                    self._read_input(task.result)
                for interrupt in task.interrupts:
                    self._read_pause(interrupt, task, number)
            self._read_edits([state.values, *(task.result for task in state.tasks)])
        for key, call in self._batch.items():
            call.is_waiting = key not in self._answered
        self._thread.gaps += (gaps := list(self._gaps()))
        self._thread.shows_pauses = not gaps
        return self._thread

    def _read_message(self, place: int) -> None:
        message, thread = self._entries[place].first, self._thread
        text = str(message.text)
        if message.type == "human" and text in self._typed_at_pauses:
            self._typed_at_pauses.remove(text)
        elif message.type == "human":
            if any(isinstance(part, dict) and part.get("type") != "text" for part in message.content):
                thread.gaps.append("A message of the user's held more than text. Only its text is sent.")
            thread.events.append(PastMessage(text, thread.ends_on_a_question))
            thread.ends_on_a_question, self._batch, self._passed_on, self._in_nodes = False, {}, [], []
        elif isinstance(message, AIMessage):
            thread.ends_on_a_question = not message.tool_calls and question_in_reply(text) is not None
            self._read_calls(message, self._entries[place], self._results[place])

    def _read_calls(self, message: AIMessage, entry: _Entry, results: dict[str, _Entry]) -> None:
        rewritten = {item["id"]: item for item in getattr(entry.last, "tool_calls", ())}
        self._batch, self._answered, self._passed_on = {}, results, []
        for number, item in enumerate(message.tool_calls):
            key = item["id"] or str(number)
            self._thread.events.append(call := PastCall(item["name"], item["args"]))
            self._batch[key] = call
            if (result := results.get(key)) is not None and isinstance(result.first, ToolMessage):
                _read_result(call, result.first, is_from_the_review=self._is_from_a_review(result))
                if call.ruling is None and self._is_one_run(entry.state, result.state):
                    call.was_reviewed = False
                if (inner := _inner_review(call, result.first)) is not None:
                    self._thread.events.append(inner)
                    self._passed_on.append(inner)
            if shown := next((old for old in self._in_nodes if (old.tool, old.args) == (call.tool, call.args)), None):
                self._in_nodes.remove(shown)
                self._thread.events = [event for event in self._thread.events if event is not shown]
                call.was_reviewed = True
            if (last := rewritten.get(key, item)) != item:
                _note_edit(call, last["name"], last["args"])

    def _is_from_a_review(self, result: _Entry) -> bool:
        tasks = self._states[result.state - 1].tasks if result.state else []
        own = (task for task in tasks if task.name.endswith(".after_model"))  # a subagent's pause is in another node
        return any(_is_batched(interrupt) for task in own for interrupt in task.interrupts)

    def _is_one_run(self, first: int, last: int) -> bool:
        """A pause ends a run of the server's, so within one run nobody was asked."""
        runs = [self._states[number].metadata.get("run_id") for number in (first, last)]
        return first < last and runs[0] is not None and runs[0] == runs[1]

    def _read_input(self, given: Any) -> None:
        if (text := next(iter(_texts(given)), None)) is not None:
            self._thread.events.append(PastMessage(text))
            self._thread.gaps.append(f"The thread has no messages, so say= has the first text of the input {given}.")

    def _read_pause(self, interrupt: ExportedInterrupt, task: ExportedTask, number: int) -> None:
        meaning = first_meaning(Pause(interrupt.value, interrupt.response_schema), _DIALECTS)
        if meaning is None:
            payload = json.dumps(interrupt.value, ensure_ascii=False, default=str, skipkeys=True)
            self._thread.events.append(PastPause(task.name, payload, _tools_shown(interrupt.value)))
            self._thread.gaps.append(f"What was sent to a pause in the agent's own format is not shown: {payload}")
            return
        items = meaning.items if isinstance(meaning, Batch) else [meaning]
        is_waiting = number == len(self._states) - 1
        is_middleware = _is_batched(interrupt) or has_keys(interrupt.value, "type", "tool_call_id")
        unmatched = self._calls_in(task)
        for review in (item for item in items if isinstance(item, Approval)):
            named = [call for call in unmatched if call.tool == review.tool]
            call = next((call for call in named if call.args == review.args), next(iter(named), None))
            call = call or self._call_inside(review, is_waiting=is_waiting)
            unmatched = [other for other in unmatched if other is not call]
            call.was_reviewed = True
            if is_middleware and call.result is not None and call.ruling is None:
                call.ruling = approve()  # its other decisions all leave a trace
        if _is_batched(interrupt) and task.name != "tools":
            for call in unmatched:  # such a pause shows every call that needs a review
                call.was_reviewed = bool(call.was_reviewed)
        if asked := [item for item in items if isinstance(item, Question)]:
            self._read_questions(asked, task, is_waiting=is_waiting)

    def _calls_in(self, task: ExportedTask) -> list[PastCall]:
        """A pause in a tool's task is not about the calls beside it, even if a subagent has a tool of that name."""
        written = _messages_of(task) if task.name == "tools" else []
        keys = {message.tool_call_id for message in written if isinstance(message, ToolMessage)}
        return [call for key, call in self._batch.items() if key in keys or not keys]

    def _call_inside(self, review: Approval, *, is_waiting: bool) -> PastCall:
        """A subagent's call, or a node's own."""
        args = dict(review.args or {})
        if call := next((call for call in self._passed_on if call.tool == review.tool), None):
            self._passed_on.remove(call)
            _note_proposal(call, args)
        else:
            self._thread.events.append(call := PastCall(review.tool, args, is_waiting=is_waiting, is_inside=True))
            self._in_nodes.append(call)
        return call

    def _read_questions(self, asked: list[Question], task: ExportedTask, *, is_waiting: bool) -> None:
        past = [PastQuestion(item.text, task.name, list(item.options)) for item in asked]
        self._thread.events += past
        written = _messages_of(task)
        typed = [str(message.text) for message in written if message.type == "human"]
        results = [item for item in written if isinstance(item, ToolMessage) and item.tool_call_id in self._batch]
        if is_waiting:
            for question in past:
                question.doubt = "The thread still waits for this answer."
        elif typed:
            self._typed_at_pauses += typed
            _fill_answers(past, typed[-1], source="the message that the node saved")
        elif results:
            is_one_each = len(results) == len(past)
            for group in [[question] for question in past] if is_one_each else [past]:
                holders = (item for item in results if group[0].text in self._batch[item.tool_call_id].args.values())
                results.remove(result := next(holders, results[0]))
                call = self._batch[result.tool_call_id]
                _fill_answers(group, str(result.text), source=f'the result of "{call.tool}"')
                if call.ruling is not None and call.ruling.kind == "respond":  # a review that can only be answered
                    call.was_reviewed, call.ruling = False, None
                for question in group:
                    question.tool = call.tool
        elif len(texts := _texts(task.result)) == 1:
            _fill_answers(past, texts[0], source=f'what the node "{task.name}" saved')

    def _read_edits(self, updates: list[Any]) -> None:
        """Without its notice in the result, the middleware's edit shows only in the state."""
        for edits in (update[_EDITS_KEY] for update in updates if has_keys(update, _EDITS_KEY)):
            for key, call in self._batch.items():
                if has_keys(edits, key) and has_keys(edits[key], "name", "args") and has_keys(edits[key]["args"]):
                    call.ruling = None if call.ruling == approve() else call.ruling
                    _note_edit(call, edits[key]["name"], edits[key]["args"])

    def _gaps(self) -> Iterator[str]:
        if len(self._states) == 1:
            yield f"This is one state, which does not show the pauses that were answered. {_EXPORT} for those."
        elif self._states[0].parent_id is not None:
            yield f"The history is cut off, so its earlier pauses are not shown. {_EXPORT} for all of it."


def _merged(states: list[ExportedState], subject: str) -> list[_Entry]:
    """Every message that any checkpoint held, since a later one may have trimmed or rewritten it."""
    entries: dict[object, _Entry] = {}
    for number, state in enumerate(states):
        held = state.values.get("messages", []) if isinstance(state.values, Mapping) else state.values
        is_plain_value = len(states) > 1 and not isinstance(held, list)
        if isinstance(held, list) and len(held) > 1 and all(isinstance(item, str) for item in held):
            exports.read_messages(held, subject)  # it knows a printed message
            raise UsageError(f"{subject} holds messages that are bare texts, with no roles. {HOW_TO_EXPORT}")
        for place, message in enumerate([] if is_plain_value else exports.read_messages(held, subject)):
            # The id of a message may be given only after it was first saved.
            unnamed = (place, message.type, str(message.content))
            entry = entries.get(message.id) or entries.get(unnamed) or _Entry(message, message, number)
            entry.last, entries[message.id or unnamed] = message, entry
    distinct = {id(entry): entry for entry in entries.values()}.values()
    return [entry for entry in distinct if entry.first.additional_kwargs.get("lc_source") != "summarization"]


def _results(entries: list[_Entry]) -> dict[int, dict[str, _Entry]]:
    """The results that follow each of the model's messages. Some models use a call's id again."""
    results: dict[int, dict[str, _Entry]] = defaultdict(dict)
    latest = -1
    for place, entry in enumerate(entries):
        if getattr(entry.first, "tool_calls", None):
            latest = place
        elif isinstance(entry.first, ToolMessage):
            results[latest].setdefault(entry.first.tool_call_id, entry)
    return results


def _is_batched(interrupt: ExportedInterrupt) -> bool:
    return has_keys(interrupt.value, "action_requests", "review_configs")


def _tools_shown(payload: Any) -> list[str]:
    calls = (part for _, part in walk(payload) if isinstance(part, dict) and not part.keys().isdisjoint(ARGS_KEYS))
    return [name for call in calls if isinstance(name := first_of(call, _NAME_KEYS), str)]


def _messages_of(task: ExportedTask) -> list[BaseMessage]:
    held = task.result.get("messages", []) if isinstance(task.result, dict) else []
    return list(filter(None, map(as_message, held if isinstance(held, list) else [held])))


def _texts(update: Any) -> list[str]:
    return [value for value in (update.values() if isinstance(update, dict) else [update]) if isinstance(value, str)]


def _read_result(call: PastCall, result: ToolMessage, *, is_from_the_review: bool) -> None:
    """Read a call's result. One that `is_from_the_review` was written by the gate, and no tool ran."""
    text = str(result.text)
    if (refusal := _REJECTION.fullmatch(text)) and refusal[1] == call.tool:
        call.was_reviewed, call.ruling = True, reject(refusal[2])
    elif is_from_the_review or _is_marked_as_a_decision(result):
        call.was_reviewed, call.ruling = True, reject(text) if result.status == "error" else respond(text)
    else:
        if (notice := _EDIT_NOTICE.search(text)) and not _is_passed_on(notice, call, result):
            with suppress(ValueError):
                _note_edit(call, notice[1], json.loads(notice[2]))
                text = text[notice.end() :]
        call.result = text if result.artifact is None else (text, result.artifact)
        call.is_error = result.status == "error"


def _inner_review(call: PastCall, result: ToolMessage) -> PastCall | None:
    """The review of another tool that a result tells of. A subagent may end with its own tool's result."""
    text, doubt = str(result.text), f'This decision is read from the result of "{call.tool}".'
    if (refusal := _REJECTION.fullmatch(text)) and refusal[1] != call.tool:
        return PastCall(refusal[1], {}, was_reviewed=True, ruling=reject(refusal[2]), doubt=doubt, is_inside=True)
    if (notice := _EDIT_NOTICE.search(text)) and _is_passed_on(notice, call, result):
        with suppress(ValueError):
            _note_edit(inner := PastCall(notice[1], {}, doubt=doubt, is_inside=True), inner.tool, json.loads(notice[2]))
            return inner
    return None


def _note_proposal(call: PastCall, args: Args) -> None:
    """The arguments that a pause showed for a subagent's call. An edit is only what differs from them."""
    edited, call.args = call.args, args
    if call.ruling is not None and call.ruling.kind == "edit":
        call.ruling = None
        _note_edit(call, call.tool, edited)


def _note_edit(call: PastCall, tool: str, args: Args) -> None:
    if call.ruling is not None:
        return
    changes = {name: value for name, value in args.items() if name not in call.args or call.args[name] != value}
    if tool != call.tool:
        call.doubt = f'The reviewer changed the tool to "{tool}", which edit() cannot do.'
        changes = {name: value for name, value in changes.items() if name in call.args}
    elif dropped := sorted(call.args.keys() - args.keys()):
        call.doubt = f"The reviewer also removed {', '.join(dropped)}, which edit() cannot do."
    call.was_reviewed, call.ruling, call.args = True, edit(**changes), args


def _fill_answers(questions: Sequence[PastQuestion], text: str, *, source: str) -> None:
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
