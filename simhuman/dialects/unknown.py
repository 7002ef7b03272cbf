"""The error for a pause that no dialect knows, with a dialect for it that is ready to paste."""

import json
import textwrap
from collections.abc import Mapping
from itertools import chain
from pprint import pformat
from typing import Any

from simhuman.dialects.payloads import Path, as_data, find_args, find_tool
from simhuman.dialects.reading.candidates import Candidates
from simhuman.errors import HarnessError
from simhuman.pauses import Pause

_LONGEST_PAYLOAD = 1200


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
    waiting = [call.tool for call in (*filter(None, [pause.inside]), *pause.calls)]
    found_tool, found_args = find_tool(data, [*gated, *waiting]), find_args(data)
    likely = next((name for name in waiting if name in gated), next(iter(gated), pause.node))
    arguments = [_lookup(pause.value, found_tool[0]) if found_tool else json.dumps(likely)]
    if found_args:
        lookup = _lookup(pause.value, found_args[0])
        arguments.append(lookup if isinstance(_follow(pause.value, found_args[0]), dict) else f"vars({lookup})")
    elif pause.inside is not None and pause.inside.tool == likely:
        arguments.append("pause.inside.args")
    if isinstance(pause.value, dict) and pause.value:
        test = f"isinstance(pause.value, dict) and {next(iter(pause.value))!r} in pause.value"
    else:
        test = f'pause.node == "{pause.node}" and type(pause.value).__name__ == "{type(pause.value).__name__}"'
    spare = iter(found.others)
    yes, no = (next(chain(values, spare), plain) for values, plain in ((found.yes, True), (found.no, False)))
    return f"    if {test}:\n        return Approval({', '.join(arguments)}, approve={yes!r}, reject={no!r})"


def _lookup(payload: Any, path: Path) -> str:
    """The expression that leads to a part of the payload, through dicts, lists and objects."""
    expression = "pause.value"
    for depth, key in enumerate(path):
        expression += f"[{json.dumps(key)}]" if _is_indexed(_follow(payload, path[:depth])) else f".{key}"
    return expression


def _follow(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key] if _is_indexed(value) else getattr(value, str(key))
    return value


def _is_indexed(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple)
