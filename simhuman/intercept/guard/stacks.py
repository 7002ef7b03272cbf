"""The code that is running, with that which started its thread or task."""

import traceback
from types import CodeType, FrameType
from typing import NamedTuple


class Caller(NamedTuple):
    module: str
    code: CodeType
    line: int


def stack_at(frame: FrameType) -> tuple[Caller, ...]:
    """The innermost caller comes first."""
    return tuple(Caller(module_of(item), item.f_code, line) for item, line in traceback.walk_stack(frame))


def module_of(frame: FrameType | None) -> str:
    return "" if frame is None else str(frame.f_globals.get("__name__", ""))
