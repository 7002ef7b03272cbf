"""Sees each pause that a node raises: where it came from, and whether the agent's code caught it."""

import json
import sys
import threading
import traceback
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

from simhuman._util.imports import shown_path
from simhuman._util.json_data import jsonable, texts_in
from simhuman._util.phrases import has_phrase
from simhuman._util.user_code import Site, is_framework, is_library_file, package_of
from simhuman.inspection.walker import ask, pause_ids
from simhuman.pauses import Origin
from simhuman.runtime import pause_order
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.contacts import module_of
from simhuman.runtime.patching import Attempt
from simhuman.runtime.place import Invocation, Place, agent_place, locate
from simhuman.runtime.run_records import call_site, current_node
from simhuman.runtime.scope import Scope
from simhuman.transcript import CaughtPause, Run, ToolCall


@dataclass
class _Raised:
    ids: Collection[str]
    value: Any
    origin: Origin
    error: BaseException
    inside: ToolCall | None


@dataclass
class NodeRun:
    """One run of a node. `raised` are the pauses inside it that have not been answered."""

    outer: "NodeRun | None"
    invocation: Invocation | None
    raised: list[_Raised] = field(default_factory=list)
    every_raised: list[_Raised] = field(default_factory=list)
    """Its own pauses. Those of parallel calls share an id, and only one of them leaves the node."""
    task: str | None = None
    has_ended: bool = False
    pauses: int = 0
    unseen: dict[str, list[str]] = field(default_factory=dict)
    """By the place of each pause, the model's texts that it shows now and did not show when it was answered."""
    line_runs: list[tuple[FrameType, Run]] = field(default_factory=list)


node_run: ContextVar[NodeRun | None] = ContextVar("simhuman_node_run", default=None)
_attributing = threading.Lock()


def on_pause(value: Any) -> AbstractContextManager[None] | None:
    """The agent calls the framework's function that either pauses or returns the answer. An adapter calls this."""
    if (found := agent_place()) is None or (run := node_run.get()) is None:
        return None
    where, scope = found
    return _pausing(where, scope, run, value, _origin(where, is_in_tool=where.invocation is not run.invocation))


def on_raise(ids: Collection[str], *, reads_the_state: bool = False) -> None:
    """The agent's own code raises the exception that pauses it. An adapter calls this in place of `on_pause`."""
    if (found := agent_place()) is not None:
        where, scope = found
        origin = _origin(where, is_in_tool=bool(ids) and not reads_the_state)
        _note(scope, ids, replace(origin, reads_the_state=reads_the_state))


@contextmanager
def watching(scope: Scope, node: AbstractContextManager[Any]) -> Iterator[Any]:
    """Run a node. If it returns though a pause was raised inside it, its code has caught that pause."""
    token = node_run.set(run := NodeRun(node_run.get(), locate().invocation))
    try:
        with node as yielded:
            yield (attempt := yielded or Attempt())
    except Exception as error:
        if pause_ids(error) is not None:
            with hooks.aside(), _attributing:
                run.has_ended = True
                scope.pauses.tasks.add(run.task)
                for raised in (item for item in run.every_raised if item.error is error):
                    _attribute(scope, raised)
            if run.outer is not None:
                run.outer.raised += run.raised
        raise
    finally:
        node_run.reset(token)
    with hooks.aside():
        if run.raised:
            _record(scope, run.raised[0])
        for place, texts in run.unseen.items():
            if _among(texts, attempt.result):
                scope.ledger.saw_rewritten(place)


def _among(texts: list[str], value: Any) -> list[str]:
    held = texts_in(value) if texts else []
    return [text for text in texts if any(has_phrase(other, text) for other in held)]


def came_to_rest(scope: Scope, arrived: Collection[str]) -> None:
    """A framework may deliver a pause that was caught, as when it came out of a task of its own."""
    for ids, event in scope.pauses.caught:
        if any(pause_id in arrived for pause_id in ids):
            scope.ledger.retract(event)
    scope.pauses.caught.clear()


@contextmanager
def _pausing(where: Place, scope: Scope, run: NodeRun, value: Any, origin: Origin) -> Iterator[None]:
    run.task = ask(lambda adapter: adapter.task_id())
    pause_order.wait_for_turn(run.task)
    run.pauses += 1
    key = (run.task, run.pauses)
    written = scope.models.texts.get(key[0], [])
    try:
        yield
    except Exception as error:
        if (ids := pause_ids(error)) is not None:
            inside = next((call.as_called() for call in where.invocations if call.as_called), None)
            run.raised.append(raised := _Raised(ids, value, origin, error, inside))
            scope.pauses.shown[key] = jsonable(value) if written else None
            scope.pauses.tools.update([inside.tool] if inside else [])
            with _attributing:
                run.every_raised.append(raised)
                if not run.has_ended:  # a parallel call may outlast its node
                    _attribute(scope, raised)
            _retract_lines(scope, run)
        raise
    if (shown := scope.pauses.shown.get(key)) is not None and origin.place not in run.unseen:
        run.unseen[origin.place] = [text for text in _among(written, value) if not _among([text], shown)]
    # The node may have passed an inner graph's pause on as its own, and may now resume that graph with the answer.
    run.raised.clear()
    outer = run.outer
    while outer is not None:
        outer.raised[:] = [item for item in outer.raised if item.origin != origin]
        outer = outer.outer


def _attribute(scope: Scope, raised: _Raised) -> None:
    _note(scope, raised.ids, raised.origin)
    for pause_id in raised.ids:
        scope.pauses.attributed.add(pause_id)
        scope.pauses.values[pause_id] = raised.value
        if raised.inside is None:
            scope.pauses.calls.pop(pause_id, None)
        else:
            scope.pauses.calls[pause_id] = raised.inside


def _retract_lines(scope: Scope, run: NodeRun) -> None:
    """A function that pauses goes through its own statements again on resume, as when it collects answers."""
    pausing = {frame for frame, _ in traceback.walk_stack(sys._getframe())}
    for pair in [pair for pair in run.line_runs if pair[0] in pausing and scope.target.gates[pair[1].tool].when]:
        run.line_runs.remove(pair)
        scope.ledger.retract(pair[1])


def _note(scope: Scope, ids: Collection[str], origin: Origin) -> None:
    scope.remarks.visits.paused.update(code for code, _ in origin.callers)
    scope.pauses.origins.update(dict.fromkeys(ids, origin))


def _origin(where: Place, *, is_in_tool: bool) -> Origin:
    tool = where.invocation.tool.name if where.invocation else None
    node = current_node()
    return Origin(tool, node, call_site(), tuple(_callers()), is_in_tool)


def _callers() -> Iterator[Site]:
    """The agent's own frames, up to the framework's code that called them."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not is_library_file(filename := frame.f_code.co_filename):
            yield frame.f_code, frame.f_lasti
        elif frame.f_code.co_name == "__init__":  # as of the exception that pauses
            pass
        elif is_framework(module := module_of(frame)) and package_of(module) != "simhuman" and filename[0] != "<":
            return
        frame = frame.f_back


def _record(scope: Scope, raised: _Raised) -> None:
    text = raised.value if isinstance(raised.value, str) else json.dumps(jsonable(raised.value), ensure_ascii=False)
    origin, caught_at = raised.origin, _handler_of(raised.error)
    event = CaughtPause(text=text, caught_at=caught_at, tool=origin.tool, node=origin.node, site=origin.site)
    scope.pauses.caught.append((raised.ids, event))
    scope.ledger.record(event)


def _handler_of(error: BaseException) -> str | None:
    """A traceback starts at the frame that caught it."""
    if (start := error.__traceback__) is None:
        return None
    code = start.tb_frame.f_code
    if is_library_file(code.co_filename):
        return f"{module_of(start.tb_frame)}.{code.co_qualname}"
    return f"{shown_path(code.co_filename)}:{start.tb_lineno}"
