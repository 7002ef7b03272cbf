"""Enters a conversation's world, and leaves it once the expectations have seen it."""

import asyncio
import inspect
import os
import threading
from collections import defaultdict
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from typing import Any, Self

from simhuman.errors import HarnessError, describe
from simhuman.intercept.attribution import Place, at
from simhuman.intercept.executors import entered
from simhuman.intercept.guard import hooks
from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Contact
from simhuman.intercept.guard.hooks import Guard
from simhuman.spec.world import NO_WORLD, is_manager

_in_use: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)
"""By the id of a context manager. One object cannot be two conversations' worlds at once."""


class World:
    """One conversation's. If it is to stay open for a test's own assertions, `outlives` gets the job of closing it."""

    def __init__(self, given: Any, loop: asyncio.AbstractEventLoop | None, outlives: ExitStack | None = None) -> None:
        self._given, self._loop, self._outlives = given, loop, outlives
        self._open = ExitStack()
        self.value: Any = NO_WORLD
        self.files: list[str] = []
        """The files and folders that were made for it."""
        is_one_object = is_manager(given) and not hasattr(given, "_recreate_cm")
        self._turn: AbstractContextManager[Any] = _in_use[id(given)] if is_one_object else ExitStack()

    def __enter__(self) -> Self:
        self._turn.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        try:
            self._open.close()
        finally:
            self._turn.__exit__(None, None, None)

    def enter(self) -> None:
        """A new one. A conversation that is played again must not find what its first attempt did."""
        if self._given is None:
            return
        try:
            with at(Place()):  # it is the suite's code, so no tool is stubbed for it
                self._open.close()
                self.files = []
                with hooks.under(Guard(self._note_new_file, Allowed(), is_full=False)):
                    self.value = self._made()
        except Exception as error:
            raise HarnessError(f"world= raised {describe(error)}. It is called with no arguments.") from error

    def leave(self) -> list[str]:
        """What went wrong, if anything."""
        if self._outlives is not None:
            self._outlives.push(self._open.pop_all())
        try:
            with at(Place()):
                self._open.close()
        except Exception as error:
            return [f"world= raised {describe(error)} as it was closed. Check the end state with expect=."]
        return []

    def _note_new_file(self, contact: Contact) -> None:
        """What was there before may be real data, which it only copies."""
        path = contact.touch.allow
        if contact.touch.kind == "file" and path is not None and not os.path.lexists(path):
            self.files.append(os.path.abspath(path))

    def _made(self) -> Any:
        given = self._given
        if is_manager(given):
            # What @contextmanager returns is used up by one `with`, and this is how it makes another.
            made = given._recreate_cm() if hasattr(given, "_recreate_cm") else given
        elif inspect.isgenerator(made := given()):
            made = contextmanager(lambda: made)()
        elif inspect.isasyncgen(made):
            made = asynccontextmanager(lambda: made)()
        elif hasattr(made, "cursor") and hasattr(made, "close"):
            self._open.callback(made.close)  # `with` would begin a transaction on a connection, and not close it
            return made
        value = entered(made, self._open, self._loop)
        return made if value is None and not hasattr(made, "gen") and is_manager(made) else value
