"""Doubts a contact in a batch with a yes and a no, where the code has only the refused call in hand."""

import sys
import traceback
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic import BaseModel

from simhuman._util.json_data import texts_in
from simhuman._util.user_code import is_library_file
from simhuman.intercept.scope import Scope
from simhuman.spec.target import effect_advice

_DEPTH = 5
_MOST_ITEMS = 50


def doubt_a_refused_call(scope: Scope, name: str) -> None:
    """Such a contact fits any approval, so the ledger cannot tell whose it is."""
    *_, turn = scope.ledger.transcript.turns()
    shown = {event.id: event.args for _, event in turn if event.type == "request" and event.tool == name}
    decided = [event for _, event in turn if event.type == "decision" and event.request_id in shown]
    yeses = {text for item in decided if item.is_yes for text in texts_in([item.args, shown[item.request_id]])}
    noes = {text for item in decided if not item.is_yes for text in texts_in(shown[item.request_id])}
    yeses, noes = yeses - noes, noes - yeses
    if not yeses or not noes:
        return
    frames = (
        frame for frame, _ in traceback.walk_stack(sys._getframe()) if not is_library_file(frame.f_code.co_filename)
    )
    held = (set(_texts(value)) for frame in frames for value in frame.f_locals.values())
    sides = {(bool(texts & yeses), bool(texts & noes)) for texts in held}
    if (False, True) in sides and (True, False) not in sides:
        scope.remarks.doubts[f"refused {name}"] = (
            f'In a batch with a yes and a no, the code behind "{name}" reached the outside while it held only the '
            f"refused call. It may be running that one. {effect_advice(name)}"
        )


def _texts(value: Any, depth: int = _DEPTH) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif depth and issubclass(type(value), dict | list | tuple | BaseModel):
        parts = (
            vars(value).values()
            if isinstance(value, BaseModel)
            else value.values()
            if isinstance(value, dict)
            else value
        )
        yield from (text for part in islice(parts, _MOST_ITEMS) for text in _texts(part, depth - 1))
