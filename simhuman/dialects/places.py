"""Dialects for the agent's own pauses as plain data, and the error that offers one to paste."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import chain
from pprint import pformat
from typing import Any, Literal

from simhuman._util.json_data import jsonable, leaves_of, texts_in, with_text
from simhuman._util.phrases import has_phrase
from simhuman._util.watched import JSON
from simhuman.dialects.candidates import ARGS, ID, ID_KEYS, PLAIN_NO, TEXT, Candidates
from simhuman.dialects.payloads import ARGS_KEYS, Path, as_data, find_args, find_tool, first_of, walk
from simhuman.dialects.questions import QUESTION_KEYS, TEXT_KEYS, calls_at, options_in
from simhuman.errors import HarnessError, UsageError
from simhuman.human.wording import render
from simhuman.pauses import LEAVE, Approval, Batch, Pause, Question, Update
from simhuman.transcript import Args, ToolCall

_LONGEST_PAYLOAD = 1200
Shown = tuple[str, Args | None]


class UnknownPauseError(HarnessError):
    """No dialect knows a pause."""


def unknown_pause_message(pause: Pause, gated: list[str], found: Candidates) -> str:
    if pause.breakpoint:
        what = f'a static breakpoint before "{pause.node}", with no tool call waiting for that node'
        payload, names, body = "", "Question, Update", _breakpoint_dialect(pause)
        advice = "Set the state key that the node reads. To just go on, use encode=lambda text: None."
    else:
        what = f'an interrupt in "{pause.node}" with this payload'
        payload = textwrap.indent(pformat(pause.value, width=100, sort_dicts=False)[:_LONGEST_PAYLOAD], "    ") + "\n\n"
        names, body = "Approval", _gate_dialect(pause, as_data(pause.value), gated, found)
        advice = "Set approve and reject to the values that the node expects. For a question, return Question(text)."
        if values := [*found.yes, *found.no, *found.others]:
            advice += f"\nThe pause and its code name these: {', '.join(map(repr, values))}."
        if not gated:
            advice += "\nList the action under gated= too, with effect= if a node does the work, or it will really run."
    code = textwrap.indent(f"from simhuman import {names}\n\ndef my_dialect(pause):\n{body}", "    ")
    return (
        f"Unknown pause: {what}.\n\n{payload}"
        f"Say what it means, with Suite(dialects=[my_dialect]) or --dialect FILE.py:my_dialect:\n\n{code}\n\n{advice}"
    )


def _breakpoint_dialect(pause: Pause) -> str:
    keys = list(pause.state) if isinstance(pause.state, dict) else []
    key = next((name for name in keys if "feedback" in name), "messages" if "messages" in keys else "feedback")
    update = f'Update({{"{key}": text}}, as_node="{pause.node}")'
    return (
        f'    if pause.breakpoint and pause.node == "{pause.node}":\n'
        f'        return Question("Any feedback?", encode=lambda text: {update})'
    )


def _gate_dialect(pause: Pause, data: Any, gated: list[str], found: Candidates) -> str:
    waiting = [call.tool for call in calls_at(pause)]
    found_tool, found_args = find_tool(data, [*gated, *waiting]), find_args(data)
    likely = next((name for name in waiting if name in gated), next(iter(gated), pause.node))
    arguments = [_lookup(pause.value, found_tool[0])[0] if found_tool else json.dumps(likely)]
    if found_args:
        expression, args = _lookup(pause.value, found_args[0])
        arguments.append(expression if isinstance(args, dict) else f"vars({expression})")
    elif pause.inside is not None and pause.inside.tool == likely:
        arguments.append("pause.inside.args")
    if isinstance(pause.value, dict) and pause.value:
        test = f"isinstance(pause.value, dict) and {next(iter(pause.value))!r} in pause.value"
    else:
        test = f'pause.node == "{pause.node}" and type(pause.value).__name__ == "{type(pause.value).__name__}"'
    spare = iter(found.others)
    yes, no = (next(chain(values, spare), plain) for values, plain in ((found.yes, True), (found.no, False)))
    arguments += [f"approve={yes!r}", f"reject={with_text(no, PLAIN_NO)!r}"]
    return f"    if {test}:\n        return Approval({', '.join(arguments)})"


def _lookup(part: Any, path: Path) -> tuple[str, Any]:
    """The expression that leads to a part of the payload, through dicts, lists and objects, and that part."""
    expression = "pause.value"
    for key in path:
        if isinstance(part, Mapping | list | tuple):
            expression, part = f"{expression}[{json.dumps(key)}]", part[key]  # type: ignore[index]
        else:
            expression, part = f"{expression}.{key}", getattr(part, str(key))
    return expression, part


@dataclass
class ReviewAt:
    """A ready-made dialect for a gate of your own. List it in `Suite(dialects=...)`, as `simhuman init` does.

    The gate is taken to be about the calls that the pause shows, or else about the next call that waits. Write
    `{"{json}": value}` for a value that is sent as JSON text. At a static breakpoint each value is an update of the
    state, and `None` is a no that never resumes.

    Args:
        place: Where the agent pauses: the node, then the tool and the function where those have other names, as in
            `"tools/pay"`. A second pause in one function ends in `#2`.
        approve: The resume value for a yes. Until you give one, the pause counts as unknown.
        reject: A list with the resume value for each way to say no. A scenario sends the first, and a search tries all.
            `"{text}"` stands where the reviewer's message goes.
        gates: The nodes or tools that the review is about, if no model calls them.
        covers: `"one"` if an answer is for one call, and `"all"` if it is for all that wait. With `"each"`, the list in
            the answer gets an item for each call, or the key `"{id}"` stands for each call's id.
        edit: The resume value for an edit, with `"{args}"` where the edited arguments go.

    Example:
        from simhuman import ReviewAt

        ReviewAt("human_review", approve={"action": "continue"}, reject=[{"action": "cancel"}])
    """

    place: str
    _: KW_ONLY
    approve: Any = None
    reject: Sequence[Any] = ()
    gates: Sequence[str] = ()
    covers: Literal["one", "all", "each"] = "one"
    edit: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.reject, list | tuple) or not (self.reject or self.approve is None):
            raise UsageError(f'ReviewAt("{self.place}") needs a list of the ways to say no, such as reject=["no"].')
        if isinstance(self.gates, str) or self.covers not in ("one", "all", "each"):
            raise UsageError(f'ReviewAt("{self.place}") takes a list for gates, and "one", "all" or "each" for covers.')

    def __call__(self, pause: Pause) -> Batch | None:
        if pause.origin.place != self.place:
            return None
        if self.approve is None:
            raise UnknownPauseError
        named: list[Shown] = [(name, None) for name in self.gates]
        calls = named or self._calls(pause) or [(pause.origin.node or self.place, None)]
        items = [self._approval(*call) for call in calls]
        if self.covers == "each":
            return Batch(items, encode=partial(_one_for_each, pause, _call_ids(pause)))
        return Batch(items, encode=lambda answers: _resume_value(answers[0], pause), together=True)

    def _approval(self, tool: str, args: Args | None) -> Approval:
        def filled(value: Any, message: str = "") -> Any:
            return _filled_in(with_text(jsonable(value), message or PLAIN_NO), ARGS, args or {})

        yes, no, *also = map(filled, (self.approve, *self.reject))
        no = partial(filled, self.reject[0]) if TEXT in texts_in(self.reject[0]) else no
        # One answer for several calls has room for only one edit.
        takes_an_edit = self.edit is not None and args is not None and self.covers != "all"
        edit = partial(_filled_in, self.edit, ARGS) if takes_an_edit else None
        return Approval(tool, args, approve=yes, reject=no, edit=edit, also_reject=also, is_open_ended=bool(self.gates))

    def _calls(self, pause: Pause) -> list[Shown]:
        """The calls that a pause is about: its tool's own, those that it shows, or the waiting ones that it names."""
        if pause.origin.is_in_tool and pause.inside is not None:
            return [(pause.inside.tool, pause.inside.args)]
        if shown := shown_calls(pause):
            return shown if self.covers == "each" else [call for call in shown if call[0] in pause.gated] or shown
        text = " ".join(map(str, leaves_of(jsonable(pause.value))))
        named = [call for call in pause.calls if re.search(rf"\b{re.escape(call.tool)}\b", text)] or list(pause.calls)
        named = [call for call in named if call.tool in pause.gated] or named
        if self.covers != "one":
            whole = [call for call in named if call.args and all(_is_spelled(item, text) for item in _values(call))]
            return [(call.tool, call.args) for call in whole or named]
        likely = [call for call in named if not any(_is_likelier(other, call, text) for other in named)] or named
        # The reviewer cannot tell such calls apart either.
        return [(call.tool, call.args if all(other == call for other in likely) else None) for call in likely[:1]]


def _values(call: ToolCall) -> set[str]:
    return set(map(str, leaves_of(call.args)))


def _is_spelled(value: str, text: str) -> bool:
    return any(has_phrase(text, form) for form in {value, json.dumps(value)[1:-1], repr(value)[1:-1]})


def _is_likelier(call: ToolCall, other: ToolCall, text: str) -> bool:
    """Whether a text shows more of what sets this call apart from the other, than the other way round."""
    ours, theirs = (
        sum(_is_spelled(value, text) for value in _values(one) - _values(two))
        for one, two in ((call, other), (other, call))
    )
    return ours > theirs


def shown_calls(pause: Pause) -> list[Shown]:
    """The waiting calls that a payload names, with the arguments that it shows beside each name."""
    names, shown = {call.tool for call in pause.calls}, []
    for _, part in walk(as_data(pause.value)):
        if isinstance(part, dict):
            tool = next((value for value in part.values() if isinstance(value, str) and value in names), None)
            args = next((part[key] for key in ARGS_KEYS if isinstance(part.get(key), dict)), None)
            if tool is not None and args is not None:
                shown.append((tool, args))
    # A payload may show one call twice, for people and for a program.
    waiting = [(call.tool, call.args) for call in pause.calls]
    return [item for index, item in enumerate(shown) if shown[:index].count(item) < max(waiting.count(item), 1)]


def _filled_in(template: Any, mark: str, value: Any) -> Any:
    """A copy of some data, with a value in the place of each key or text that is the mark."""
    return json.loads(json.dumps(jsonable(template)).replace(f'"{mark}"', json.dumps(jsonable(value))))


def _resume_value(value: Any, pause: Pause) -> Any:
    """What is sent for a value of a `ReviewAt` or a `QuestionAt`."""
    if pause.origin.reads_the_state:
        if value is None:
            return LEAVE
        return Update(value) if value else None
    if not isinstance(value, dict):
        return [_resume_value(item, pause) for item in value] if isinstance(value, list) else value
    return json.dumps(value[JSON]) if JSON in value else {key: _resume_value(value[key], pause) for key in value}


def _call_ids(pause: Pause) -> list[Any]:
    names, parts = {call.tool for call in pause.calls}, (part for _, part in walk(as_data(pause.value)))
    calls = (part for part in parts if isinstance(part, dict) and not names.isdisjoint(map(str, part.values())))
    return list(dict.fromkeys(filter(None, (first_of(call, ID_KEYS) for call in calls))))


def _one_for_each(pause: Pause, ids: list[Any], answers: list[Any]) -> Any:
    """The resume value for several answers, each with the id of its call or its question in the place of "{id}"."""
    if len(ids) == len(answers):
        answers = [_filled_in(answer, ID, str(key)) for answer, key in zip(answers, ids, strict=True)]
    return _resume_value(_joined(answers), pause)


def _joined(answers: list[Any]) -> Any:
    """One answer, whose list or object has the items of all."""
    first = answers[0]
    if isinstance(first, dict):
        keys = dict.fromkeys(key for answer in answers for key in answer)
        return {key: _joined([answer[key] for answer in answers if key in answer]) for key in keys}
    return [item for answer in answers for item in answer] if isinstance(first, list) else first


@dataclass
class QuestionAt:
    """A ready-made dialect for a question whose answer needs a certain form. List it in `Suite(dialects=...)`.

    Args:
        place: Where the agent pauses, written as for `ReviewAt`.
        answer: The resume value, with `"{text}"` where the user's words go. If the pause lists several questions, its
            list gets an item for each, or the key `"{id}"` stands for each one's id.
        values: All the resume values that the pause takes, such as `[True, False]`, if it takes no words.

    Example:
        from simhuman import QuestionAt

        QuestionAt("ask_city", answer={"data": "{text}"})
    """

    place: str
    _: KW_ONLY
    answer: Any = "{text}"
    values: Sequence[Any] = ()

    def __call__(self, pause: Pause) -> Question | Batch | None:
        if pause.origin.place != self.place:
            return None
        data = as_data(pause.value)
        is_per_question = any(ID in path or isinstance(part, list) for path, part in walk(jsonable(self.answer)))
        asked = _questions_in(data) if is_per_question and not self.values else [data]
        ids = [first_of(item, ID_KEYS) if isinstance(item, dict) else item for item in asked]
        items = [self._question(item, pause) for item in asked]
        return Batch(items, encode=partial(_one_for_each, pause, ids))

    def _question(self, data: Any, pause: Pause) -> Question:
        named = first_of(data, (*QUESTION_KEYS, *TEXT_KEYS, "query")) if isinstance(data, dict) else None
        text = named if isinstance(named, str) else " ".join(texts_in(data))
        text = text or (f'What should "{self.place}" be told?' if pause.breakpoint else self.place)
        if self.values:
            values = {_label(value): jsonable(value) for value in self.values}
            return Question(text, list(values), encode=lambda said: values.get(said, jsonable(self.values[-1])))
        options = options_in(data) if isinstance(data, dict) else {}
        return Question(text, list(options), encode=lambda said: with_text(self.answer, str(options.get(said, said))))


def _questions_in(data: Any) -> list[Any]:
    """The items of the first list in a payload that is no list of options. Without any, the payload is the question."""
    for path, part in walk(data):
        if isinstance(part, list) and not (path and options_in({str(path[-1]): part})):
            return part or [data]
    return [data]


def _label(value: Any) -> str:
    while isinstance(value, dict | list) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return render(value) if isinstance(value, bool | str) else json.dumps(value)
