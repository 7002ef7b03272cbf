"""A conversation with an application through the suite's `send`, `resume` and `read`."""

import asyncio
import inspect
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from langgraph._internal._runnable import RunnableSeq

from simhuman._util.user_code import is_library_file, plain
from simhuman.adapters.apps.session import AppSession, as_one_card
from simhuman.adapters.langgraph import storage
from simhuman.endings import Crash, CutByCondition, DeadEnd, Stopped
from simhuman.errors import HarnessError, UsageError, describe
from simhuman.findings import remark
from simhuman.pauses import AppCard, Approval, Batch, Question
from simhuman.protocol.adapter import Step
from simhuman.runtime import patching
from simhuman.runtime.place import Place, at, locate
from simhuman.runtime.scope import Scope
from simhuman.runtime.watchdog import in_daemon_thread, run_on
from simhuman.spec.target import Start
from simhuman.transcript import Refusal

_SHOWN_OF_A_RESPONSE = 600
_POLL_SECONDS = 0.002
_QUIET_POLLS = 10
_LONGEST_HOLD = 5
Shown = str | Approval | Question | Batch | None


@dataclass(eq=False)
class FunctionsSession(AppSession):
    """`_last` is the latest response that was not refused, and `_screen` is what it shows."""

    _last: Any = None
    _screen: Step = field(default_factory=Step)
    _cards: dict[str, AppCard] = field(default_factory=dict)
    _answered: set[str] = field(default_factory=set)

    def start(self, saved: Start | None) -> None:
        self._user = self.app.stranger if self.beside else self.app.user
        if self.beside:
            storage.share(self.beside.scope, self.scope)
        self._watch(*filter(None, [self.app.send, self.app.resume]))

    def new_thread(self) -> None:
        self._last, self._screen = None, Step()

    def send(self, text: str) -> Step:
        response = self._request(self.app.send, self._user, text, self._last)
        self._check_that_it_is_here()
        if (shown := self._read(response)) is not None:
            return self._show(response, shown)
        if self.beside and self._last is None:
            why = "The application takes no message from the stranger, so there is no second user."
            raise Stopped(CutByCondition(remark("cut-by-condition", why=why), "two-users"))
        self.scope.ledger.record(Refusal(text=_text_of(response), is_proper=not self._screen.pauses))
        return self._screen if self._screen.pauses else Step()

    def resume(self, values: Mapping[str, Any]) -> Step:
        if not values:
            return self._screen
        [(card, value)] = values.items()
        if card in self._answered:
            return self._try(self._who_answers(card), value)
        return self._answer(card, [self._resume(self._who_answers(card), value)])

    def resume_twice(self, values: Mapping[str, Any]) -> Step:
        [(card, value)] = values.items()
        return self._answer(card, _race(partial(self._resume, self._who_answers(card), value), self.scope))

    def resume_as_stranger(self, values: Mapping[str, Any]) -> Step:
        [value] = values.values()
        return self._try(self.app.stranger, value)

    def _who_answers(self, card: str) -> Any:
        is_a_question = all(isinstance(item, Question) for item in _items(self._cards[card].meaning))
        return self._user if is_a_question or self.app.reviewer is None else self.app.reviewer

    def _answer(self, card: str, responses: list[Any]) -> Step:
        """One of the responses to a first, proper answer has to take it."""
        self._answered.add(card)
        taken = [(response, shown) for response in responses if (shown := self._read(response)) is not None]
        if taken:
            with_a_card = [(response, shown) for response, shown in taken if not isinstance(shown, str)]
            return self._show(*(with_a_card or taken)[-1])
        has_timed_out = self.scope.stubs.has_timed_out  # to report that as an error is right
        self.scope.ledger.record(Refusal(text=_text_of(responses[0]), is_proper=not has_timed_out))
        if has_timed_out:
            raise Stopped(CutByCondition(remark("cut-by-condition", "time-out"), "tool-failure"))
        raise Stopped(DeadEnd(remark("card-stays-open")))

    def _try(self, user: Any, value: Any) -> Step:
        """Send an answer that should be refused. The screen changes only if something came of it."""
        before = len(self.scope.ledger.transcript.events)
        response = self._resume(user, value)
        has_effect = len(self.scope.ledger.transcript.events) > before
        if (shown := self._read(response)) is None:
            self.scope.ledger.record(Refusal(text=_text_of(response), is_proper=False))
        elif has_effect:
            return self._show(response, shown)
        return self._screen

    def _resume(self, user: Any, value: Any) -> Any:
        if self.app.resume is None:
            raise HarnessError(
                "The application shows a card, and the App has no resume. Write App(send, resume, read)."
            )
        return self._request(self.app.resume, user, value)

    def _request(self, function: Callable[..., Any], *args: Any) -> Any:
        """The whole response. One that is streamed is read into a list."""

        async def finished(made: Any, where: Place) -> Any:
            with at(where):
                response = await made if inspect.isawaitable(made) else made
                return [part async for part in response] if inspect.isasyncgen(response) else response

        try:
            with self._guarded():
                response = function(*args)
                if inspect.isawaitable(response) or inspect.isasyncgen(response):
                    response = run_on(self.loop, finished(response, locate()))
                elif inspect.isgenerator(response):
                    response = list(response)
        except Exception as error:
            if self.app.read is not None and _is_raised_by(function, error):
                name = "send" if function is self.app.send else "resume"
                raise HarnessError(f"The App's {name} raised {describe(error)}. Fix that function.") from error
            raise
        if isinstance(status := getattr(response, "status_code", None), int) and status >= 500:
            raise Stopped(Crash(f"HTTP {status}", f"an error, and answered {_text_of(response)}", None, ""))
        return response

    def _check_that_it_is_here(self) -> None:
        """A server in another process runs its own model and its own tools."""
        scope = self.scope
        if self.runs or scope.models.prompts or scope.remarks.last_allowed_contact < 0:
            return
        if scope.models.stand_in is not None:
            raise UsageError(
                "An application in another process cannot be fuzzed or played back: its model cannot be replaced and "
                "its tools cannot be stubbed from here. Give the App a test client, such as TestClient(api)."
            )
        scope.remarks.unwatched.update(scope.target.gates)
        scope.tools.known.hosted.update(scope.target.gates)  # so that a yes is sent only with live=True
        scope.remarks.say(remark("app-elsewhere"))

    def _read(self, response: Any) -> Shown:
        advice = f"\nThe response: {_text_of(response)}"
        try:
            with at(Place(self.scope, "persona")):  # it is the suite's code
                shown = response if self.app.read is None else self.app.read(response)
            shown = run_on(self.loop, shown) if inspect.iscoroutine(shown) else shown
        except Exception as error:
            raise HarnessError(f"The App's read raised {describe(error)}.{advice}") from error
        if isinstance(shown, list) and shown and all(isinstance(item, Approval) for item in shown):
            return as_one_card(shown)
        if self.app.read is None and isinstance(shown, list) and all(isinstance(item, str) for item in shown):
            return "".join(shown)
        if not isinstance(shown, Shown):
            kinds = "a text, an Approval, a list of those, a Question, a Batch or None"
            name = "send" if self.app.read is None else "read"
            raise HarnessError(f"The App's {name} returned {shown!r:.200}. It has to return {kinds}.{advice}")
        return shown

    def _show(self, response: Any, shown: Shown) -> Step:
        self._last = response
        if isinstance(shown, str | None):
            self._screen = self._reply(shown or "")
            return self._screen
        words = [
            [item.tool, item.args] if isinstance(item, Approval) else [item.text, item.options]
            for item in _items(shown)
        ]
        card = self._card(shown, words)
        self._cards[card.id], self._screen = card, Step([card])
        return self._screen


def _items(meaning: Any) -> list[Approval | Question]:
    return list(meaning.items) if isinstance(meaning, Batch) else [meaning]


def _is_raised_by(function: Callable[..., Any], error: Exception) -> bool:
    """Whether the suite's function failed before the application's code was reached."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [frame.f_code for frame in frames if not is_library_file(frame.f_code.co_filename)]
    is_served = any(frame.f_code.co_name in ("handle_request", "handle_async_request", "invoke") for frame in frames)
    return not is_served and own == [getattr(plain(function), "__code__", None)]


def _text_of(response: Any) -> str:
    try:
        text = f"{response.status_code} {response.text}"
    except Exception:  # it is no HTTP response, or its stream was not read
        text = repr(response)
    return text[:_SHOWN_OF_A_RESPONSE]


def _race(request: Callable[[], Any], scope: Scope) -> list[Any]:
    """Send one request twice at the same moment, and return the responses in the order in which they came.

    Each is held where the agent takes up its work again, until the other has got there too, ended or is blocked.
    """
    patching.replace(RunnableSeq, "ainvoke", _held_without_blocking)
    release, where, ended = threading.Event(), locate(), list[Future[Any]]()

    def begin() -> Future[Any]:
        arrived = threading.Event()

        def hold() -> None:
            arrived.set()
            release.wait()

        def send() -> Any:
            with at(replace(where, before_work=hold)):
                return request()

        outcome = in_daemon_thread(send)
        outcome.add_done_callback(ended.append)
        _wait_until(lambda: arrived.is_set() or outcome.done(), scope)
        return outcome

    try:
        outcomes = [begin(), begin()]
    finally:
        release.set()
    wait(outcomes)
    return [outcome.result() for outcome in dict.fromkeys([*ended, *outcomes])]


def _held_without_blocking(run_node: Callable[..., Any]) -> Callable[..., Any]:
    """Both requests may be served by one event loop."""

    async def run(*args: Any, **kwargs: Any) -> Any:
        if (hold := locate().before_work) is not None:
            await asyncio.to_thread(hold)
        return await run_node(*args, **kwargs)

    return run


def _wait_until(has_happened: Callable[[], bool], scope: Scope) -> None:
    """Wait for that, or until no thread moves any more, as when a request waits for a lock."""
    deadline, quiet, earlier = time.monotonic() + _LONGEST_HOLD, 0, None
    while not has_happened() and quiet < _QUIET_POLLS:
        if time.monotonic() > deadline:
            scope.remarks.say(remark("race-not-held", seconds=_LONGEST_HOLD))
            return
        time.sleep(_POLL_SECONDS)
        frames = sys._current_frames().items()
        now = [(thread, frame, frame.f_lasti) for thread, frame in frames if thread != threading.get_ident()]
        quiet = quiet + 1 if now == earlier and not _is_any_runnable() else 0
        earlier = now
        scope.life.note_progress()


def _is_any_runnable() -> bool:
    """On a busy machine, a thread may stand still only because it waits for a core. Linux tells which."""
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it has just ended
            state = (task / "stat").read_text().rpartition(") ")[2][0]
            if state in "RD" and int(task.name) != threading.get_native_id():
                return True
    return False
