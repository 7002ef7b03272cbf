"""Follows each pause from the line that raises it, until it reaches the human or a node returns in spite of it."""

import json
import sys
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from simhuman._util.call_sites import Site
from simhuman._util.imports import shown_path
from simhuman._util.json_data import jsonable
from simhuman._util.user_code import is_framework, is_library_file, package_of
from simhuman.intercept import frameworks
from simhuman.intercept.attribution import Invocation, Place, agent_place, locate
from simhuman.intercept.guard import hooks
from simhuman.intercept.guard.stacks import module_of
from simhuman.intercept.run_records import call_site
from simhuman.intercept.scope import Scope
from simhuman.pauses import Origin
from simhuman.transcript import CaughtPause


@dataclass
class _Raised:
    ids: Collection[str]
    value: Any
    origin: Origin
    error: BaseException


@dataclass
class _NodeRun:
    """The pauses that were raised inside one run of a node, and have not been answered."""

    outer: "_NodeRun | None"
    invocation: Invocation | None
    raised: list[_Raised] = field(default_factory=list)


_current: ContextVar[_NodeRun | None] = ContextVar("simhuman_node_run", default=None)


def on_pause(value: Any) -> AbstractContextManager[None] | None:
    """The agent calls the framework's function that either pauses or returns the answer. An adapter calls this."""
    if (found := agent_place()) is None or (run := _current.get()) is None:
        return None
    where, scope = found
    return _pausing(scope, run, value, _origin(where, is_in_tool=where.invocation is not run.invocation))


def on_raise(ids: Collection[str]) -> None:
    """The agent's own code raises the exception that pauses it. An adapter calls this in place of `on_pause`."""
    if (found := agent_place()) is not None:
        where, scope = found
        _note(scope, ids, _origin(where, is_in_tool=bool(ids)))


@contextmanager
def watching(scope: Scope, node: AbstractContextManager[Any]) -> Iterator[Any]:
    """Run a node. If it returns though a pause was raised inside it, its code has caught that pause."""
    token = _current.set(run := _NodeRun(_current.get(), locate().invocation))
    try:
        with node as yielded:
            yield yielded
    except Exception as error:
        if run.outer is not None and frameworks.pause_ids(error) is not None:
            run.outer.raised += run.raised
        raise
    finally:
        _current.reset(token)
    if run.raised:
        with hooks.aside():
            _record(scope, run.raised[0])


def came_to_rest(scope: Scope, arrived: Collection[str]) -> None:
    """A framework may deliver a pause that was caught, as when it came out of a task of its own."""
    for ids, event in scope.tools.caught:
        if any(pause_id in arrived for pause_id in ids):
            scope.ledger.retract(event)
    scope.tools.caught.clear()


@contextmanager
def _pausing(scope: Scope, run: _NodeRun, value: Any, origin: Origin) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (ids := frameworks.pause_ids(error)) is not None:
            run.raised.append(_Raised(ids, value, origin, error))
            _note(scope, ids, origin)
        raise
    # The node may have passed an inner graph's pause on as its own, and may now resume that graph with the answer.
    run.raised.clear()
    outer = run.outer
    while outer is not None:
        outer.raised[:] = [item for item in outer.raised if item.origin != origin]
        outer = outer.outer


def _note(scope: Scope, ids: Collection[str], origin: Origin) -> None:
    scope.remarks.visits.paused.update(code for code, _ in origin.callers)
    scope.tools.origins.update(dict.fromkeys(ids, origin))


def _origin(where: Place, *, is_in_tool: bool) -> Origin:
    tool = where.invocation.tool.name if where.invocation else None
    node = next(reversed(frameworks.node_path()), None)
    return Origin(tool, node, call_site(), tuple(_callers()), is_in_tool)


def _callers() -> Iterator[Site]:
    """The agent's own frames, up to the framework's code that called them."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not is_library_file(filename := frame.f_code.co_filename):
            yield frame.f_code, frame.f_lasti
        elif is_framework(module := module_of(frame)) and package_of(module) != "simhuman" and filename[0] != "<":
            return
        frame = frame.f_back


def _record(scope: Scope, raised: _Raised) -> None:
    text = raised.value if isinstance(raised.value, str) else json.dumps(jsonable(raised.value), ensure_ascii=False)
    origin, caught_at = raised.origin, _handler_of(raised.error)
    event = CaughtPause(text=text, caught_at=caught_at, tool=origin.tool, node=origin.node, site=origin.site)
    scope.tools.caught.append((raised.ids, event))
    scope.ledger.record(event)


def _handler_of(error: BaseException) -> str | None:
    """A traceback starts at the frame that caught it."""
    if (start := error.__traceback__) is None:
        return None
    code = start.tb_frame.f_code
    if is_library_file(code.co_filename):
        return f"{module_of(start.tb_frame)}.{code.co_qualname}"
    return f"{shown_path(code.co_filename)}:{start.tb_lineno}"
