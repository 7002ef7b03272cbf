"""A dialect for a gate of the agent's own, as plain data. A search learns these, and `init` writes them."""

import json
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from simhuman._util.json_data import jsonable, leaves_of
from simhuman._util.phrases import has_phrase
from simhuman.dialects.payloads import ARGS_KEYS, as_data, first_of, walk
from simhuman.dialects.unknown import UnknownPauseError
from simhuman.errors import UsageError
from simhuman.pauses import Approval, Batch, Pause
from simhuman.transcript import Args

Shown = tuple[str, Args | None]


@dataclass
class ReviewAt:
    """A ready-made dialect for a gate of your own. List it in `Suite(dialects=...)`, as `simhuman init` does.

    The gate is taken to be about the calls that the pause shows, or else about the next call that waits.

    Args:
        place: Where the agent pauses: the node, then the tool and the function where those have other names, as in
            `"tools/pay"`. A second pause in one function ends in `#2`.
        approve: The resume value for a yes. Until you give one, the pause counts as unknown.
        reject: A list with the resume value for each way to say no. A scenario sends the first, and a search tries all.
        gates: The nodes or tools that the review is about, if no model calls them.
        covers: `"one"` if an answer is for one call, and `"all"` if it is for all that wait. With `"each"`, the list in
            the answer gets an item for each call, or the key `"{id}"` stands for each call's id.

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

    def __post_init__(self) -> None:
        if not isinstance(self.reject, list | tuple) or not (self.reject or self.approve is None):
            raise UsageError(f'ReviewAt("{self.place}") needs a list of the ways to say no, such as reject=["no"].')
        if isinstance(self.gates, str) or self.covers not in ("one", "all", "each"):
            raise UsageError(f'ReviewAt("{self.place}") takes a list for gates, and "one", "all" or "each" for covers.')

    def __call__(self, pause: Pause) -> Batch | None:
        if pause.breakpoint or pause.origin.place != self.place:
            return None
        if self.approve is None:
            raise UnknownPauseError
        named: list[Shown] = [(name, None) for name in self.gates]
        calls = named or self._calls(pause) or [(pause.origin.node or self.place, None)]
        yes, (no, *also) = jsonable(self.approve), jsonable(self.reject)
        items = [Approval(*call, approve=yes, reject=no, also_reject=also, is_open_ended=bool(named)) for call in calls]
        if self.covers == "each":
            return Batch(items, encode=lambda answers: _joined(_under_ids(answers, pause)))
        return Batch(items, encode=lambda answers: answers[0], together=True)

    def _calls(self, pause: Pause) -> list[Shown]:
        if pause.origin.is_in_tool and pause.inside is not None:
            return [(pause.inside.tool, pause.inside.args)]
        if shown := shown_calls(pause):
            return shown if self.covers == "each" else [call for call in shown if call[0] in pause.gated] or shown
        text = " ".join(map(str, leaves_of(jsonable(pause.value))))
        named = [call for call in pause.calls if re.search(rf"\b{re.escape(call.tool)}\b", text)] or list(pause.calls)
        named = [call for call in named if call.tool in pause.gated] or named
        likely = [call for call in named if _is_spelled(call.args, text)] or named
        if self.covers != "one":
            return [(call.tool, call.args) for call in likely]
        # The reviewer cannot tell such calls apart either.
        return [(call.tool, call.args if all(other == call for other in likely) else None) for call in likely[:1]]


def _is_spelled(args: Args, text: str) -> bool:
    return bool(args) and all(has_phrase(text, str(item)) for item in leaves_of(args))


def shown_calls(pause: Pause) -> list[Shown]:
    """The waiting calls that a payload names, with the arguments that it shows beside each name."""
    names, shown = {call.tool for call in pause.calls}, []
    for _, part in walk(as_data(pause.value)):
        if isinstance(part, dict):
            tool = next((value for value in part.values() if isinstance(value, str) and value in names), None)
            args = next((part[key] for key in ARGS_KEYS if isinstance(part.get(key), dict)), None)
            shown += [(tool, args)] if tool is not None and args is not None else []
    # A payload may show one call twice, for people and for a program.
    waiting = [(call.tool, call.args) for call in pause.calls]
    return [item for index, item in enumerate(shown) if shown[:index].count(item) < max(waiting.count(item), 1)]


def _under_ids(answers: list[Any], pause: Pause) -> list[Any]:
    """Each answer, with the id that the pause shows for its call in the place of "{id}"."""
    names, parts = {call.tool for call in pause.calls}, (part for _, part in walk(as_data(pause.value)))
    calls = (part for part in parts if isinstance(part, dict) and not names.isdisjoint(map(str, part.values())))
    ids = list(dict.fromkeys(filter(None, (first_of(call, ("id", "tool_call_id", "call_id")) for call in calls))))
    if len(ids) != len(answers):
        return answers
    texts = map(json.dumps, answers)
    return [json.loads(text.replace('"{id}"', json.dumps(str(key)))) for text, key in zip(texts, ids, strict=True)]


def _joined(answers: list[Any]) -> Any:
    """One answer, whose list or object has the items of all."""
    first = answers[0]
    if isinstance(first, dict):
        keys = dict.fromkeys(key for answer in answers for key in answer)
        return {key: _joined([answer[key] for answer in answers if key in answer]) for key in keys}
    return [item for answer in answers for item in answer] if isinstance(first, list) else first
