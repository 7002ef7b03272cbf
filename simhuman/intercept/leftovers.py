"""What to make of the work that a conversation left running, once the run is over."""

import linecache
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from types import CellType, FrameType, FunctionType
from typing import Any

from simhuman._util.user_code import is_own_code
from simhuman.intercept import threads
from simhuman.intercept.analysis.reachability import reach
from simhuman.intercept.guard.stacks import module_of
from simhuman.intercept.scope import Scope

_TAKES_FROM_A_QUEUE = re.compile(r"\.get(?:\(\)|\((?:timeout|block)=|,)")


def describe_leftovers(scope: Scope) -> Iterator[tuple[str, bool]]:
    """A sentence on each, and whether it may yet call a gated tool. A worker that waits on its queue has no work."""
    for work, parts in threads.running(scope.life).items():
        frames = _own_frames(work, parts[0])
        if scope.life.status == "abandoned" or (frames and _TAKES_FROM_A_QUEUE.search(_line(frames[0]))):
            continue
        held = [value for frame in frames for value in _held_by(frame)]
        found = reach([*parts, *held], whole=False)
        gates = [*scope.ways.gates_held(found), *scope.ways.gates_held(reach(found.graphs, whole=True))]
        gates += [helper.gate for helper in scope.ways.helpers(found).values() if helper.does_work]
        name = getattr(parts[0], "__name__", type(parts[0]).__name__)
        what = f"A turn left {name}() running in the background, and it had not ended when the run did."
        if gates:
            yield f'{what} It can reach "{gates[0]}", and may call it later. Wait for it within the turn.', True
        else:
            yield f"{what} What it does later was not seen.", False


def _own_frames(work: Any, function: Any) -> list[FrameType]:
    """Where a thread or a task is in the user's code, the innermost place first."""
    frames: list[FrameType] = []
    if isinstance(work, threading.Thread) and (top := sys._current_frames().get(work.ident or 0)):
        frames = [frame for frame, _ in traceback.walk_stack(top)]
    while (frame := getattr(function, "cr_frame", None)) is not None:
        frames, function = [frame, *frames], function.cr_await
    return [frame for frame in frames if is_own_code(module_of(frame))]


def _line(frame: FrameType) -> str:
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno)


def _held_by(frame: FrameType) -> list[Any]:
    """Its variables, and its code as a function, so that a walk follows what that mentions."""
    cells = tuple(CellType(frame.f_locals.get(name)) for name in frame.f_code.co_freevars)
    return [*frame.f_locals.values(), FunctionType(frame.f_code, frame.f_globals, closure=cells)]
