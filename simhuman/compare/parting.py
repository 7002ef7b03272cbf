"""Finds the first place where two conversations part."""

from collections.abc import Sequence
from itertools import product

from simhuman._util.phrases import ID
from simhuman.compare.changes import Parting
from simhuman.reports import story
from simhuman.results import Result
from simhuman.transcript import Event

_WIDTH = 150
_LEAD = 30
_ACTOR = 10
_END = "(the conversation ends)"
_NEWER_FIELDS = ("output", "sent")

Lines = tuple[str, ...]


def find_parting(old: Sequence[Result], new: Sequence[Result]) -> Parting | None:
    """Of the two conversations that stay together longest. None if those never part."""
    # An earlier simhuman did not write these, so that a side without them is no difference.
    unknown = {name: None for name in _NEWER_FIELDS if not (_has(old, name) and _has(new, name))}
    olds, news = ({_masked(lines := _lines(result, unknown)): lines for result in side} for side in (old, new))
    if olds.keys() & news.keys():
        return None
    before, after = max(product(olds, news), key=lambda pair: _common_length(*pair))
    line = _common_length(before, after)
    column = _common_length(before[line], after[line])
    common = _window(news[after][line - 1], 0) if line else None
    return Parting(common, _window(olds[before][line], column), _window(news[after][line], column))


def went_alike(results: Sequence[Result]) -> bool:
    return len({_masked(_lines(result, {})) for result in results}) == 1


def _has(results: Sequence[Result], field: str) -> bool:
    return any(getattr(event, field, None) is not None for result in results for event in result.events)


def _lines(result: Result, blanks: dict[str, None]) -> Lines:
    requests = {request.id: request for request in result.transcript.requests}
    events: list[Event] = [event.model_copy(update=blanks) for event in result.events]
    # A question in a reply is told by that reply.
    told = (event for event in events if event.type != "question" or event.pause is not None)
    described = filter(None, (story.describe_event(event, requests) for event in told))
    return (*(actor.ljust(_ACTOR) + story.one_line(text) for actor, text in described), _END)


def _masked(lines: Lines) -> Lines:
    """Ids differ in every run. Their length stays, so that a column is the same with and without the mask."""
    return tuple(ID.sub(lambda found: "0" * len(found[0]), line) for line in lines)


def _common_length(first: Sequence[str], second: Sequence[str]) -> int:
    differences = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


def _window(line: str, column: int) -> str:
    """As much of a line as fits, with `column` in sight."""
    if column > _WIDTH - 2 * _LEAD:
        line = f"{line[:_ACTOR]}... {line[column - _LEAD :]}"
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 4]} ..."
