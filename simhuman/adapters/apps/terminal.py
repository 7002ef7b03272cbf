"""Runs a program that talks through `input()` and `print()`, on a console of its own."""

import asyncio
import inspect
import io
import runpy
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TextIO
from unittest import mock

from simhuman.adapters.apps.screens import Screen, ScreenSession
from simhuman.record import Contact
from simhuman.runtime.guard import hooks
from simhuman.runtime.guard.calls import READS_THE_CONSOLE
from simhuman.runtime.place import at, locate, place, thread_origins
from simhuman.runtime.scope import Scope
from simhuman.runtime.watchdog import in_daemon_thread


class _Closed(BaseException):
    """Ends a program that reads on after the end of its input."""


class _Console(io.TextIOBase):
    """Stands for both streams. What other code prints goes on to the real one."""

    encoding = "utf-8"

    def __init__(self, scope: Scope, stdout: TextIO) -> None:
        self._scope, self._stdout, self._printed = scope, stdout, list[str]()
        self.typed = SimpleQueue[str | None]()
        self.waits = SimpleQueue[BaseException | bool]()
        """True when the program waits for a line, and False or its error when it has ended."""
        self.is_closed = False

    def write(self, text: str) -> int:
        where = place.get() or thread_origins.get(threading.current_thread())
        if where is not None and where.scope is self._scope and where.role == "agent":
            self._printed.append(text)
        return self._stdout.write(text)

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        if self.is_closed:
            raise _Closed
        with hooks.under(None):
            self.waits.put(True)
            line = self.typed.get()
        self.is_closed = line is None
        return "" if line is None else " ".join(line.splitlines()) + "\n"

    def take_printed(self) -> str:
        text, self._printed = "".join(self._printed), []
        return text


class TerminalSession(ScreenSession):
    def _launch(self) -> Screen:
        self._console, self._chat_prompts = _Console(self.scope, sys.stdout), set[str]()
        self.cleanup.enter_context(redirect_stdout(self._console))
        self.cleanup.enter_context(mock.patch.multiple(sys, stdin=self._console, argv=[str(self.program.main)]))
        self.cleanup.enter_context(mock.patch.object(signal, "signal"))  # only the main thread may call it
        self._is_running = True
        self.cleanup.callback(self._end_input)
        in_daemon_thread(self._run)
        return self._wait()

    def _end_input(self) -> None:
        while self._is_running and self.scope.life.status == "live":
            self._console.typed.put(None)
            self._is_running = self._console.waits.get() is True

    def _run(self) -> None:
        main = self.program.main
        try:
            with self._guarded():
                where = locate()
                guard = where.guard
                assert guard is not None

                def on_contact(contact: Contact) -> None:
                    if contact.touch is not READS_THE_CONSOLE:
                        guard.on_contact(contact)

                with at(replace(where, guard=replace(guard, on_contact=on_contact))):
                    made: Any = runpy.run_path(str(main), run_name="__main__") if isinstance(main, Path) else main()
                    if inspect.iscoroutine(made):
                        asyncio.run(made)
        except BaseException as error:
            self._console.waits.put(False if isinstance(error, SystemExit) and not error.code else error)
        else:
            self._console.waits.put(False)

    def _wait(self) -> Screen:
        outcome = self._console.waits.get()
        self._is_running = outcome is True
        if isinstance(outcome, BaseException):
            raise outcome
        if not self._is_running:
            return Screen(self._console.take_printed(), has_ended=True)
        text, _, prompt = self._console.take_printed().rpartition("\n")
        return Screen(text, prompt, is_chat=prompt in self._chat_prompts)

    def _say(self, text: str) -> Screen:
        self._chat_prompts.add(self._screen.prompt or "")
        return self._give([text])

    def _give(self, answers: Sequence[str]) -> Screen:
        runs = self.runs
        for answer in answers:
            self._console.typed.put(answer)
            if (screen := self._wait()).has_ended or self.runs > runs:
                break
        return screen
