"""The code that is running, with that which started its thread or task."""

import traceback
from types import CodeType, FrameType
from typing import NamedTuple

REDIRECTS = "simhuman.intercept.guard.redirects"


class Caller(NamedTuple):
    module: str
    code: CodeType
    line: int


def stack_at(frame: FrameType) -> tuple[Caller, ...]:
    """The innermost caller comes first."""
    return tuple(Caller(module_of(item), item.f_code, line) for item, line in traceback.walk_stack(frame))


def module_of(frame: FrameType | None) -> str:
    return "" if frame is None else str(frame.f_globals.get("__name__", ""))


def caller_of_patch(frame: FrameType) -> FrameType:
    """The frame that called a function on files, which may be patched."""
    while frame.f_back is not None and module_of(frame) == REDIRECTS:
        frame = frame.f_back
    return frame
