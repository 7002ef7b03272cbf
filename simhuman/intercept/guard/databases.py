"""Tells an SQLite statement that changes a file from one that only reads.

SQLite's authorizer would know best. But it calls Python with a lock held, which hangs threads that share a connection.
"""

import os
import re
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any
from urllib.parse import parse_qs, urlsplit
from urllib.request import url2pathname

from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Touch, file_touch
from simhuman.intercept.guard.copies import is_copy

STATEMENTS = ("execute", "executemany", "executescript")
_TEXTS_AND_COMMENTS = re.compile(r"'[^']*'|--[^\n]*|/\*.*?\*/", re.DOTALL)
_OTHER_FILE = re.compile(r"(?:^|;)\s*(?:attach\b|vacuum\b[^;]*\binto\b)", re.IGNORECASE)
_WRITE = re.compile(
    r"(?:^|[;)])\s*(?:(?:insert|replace|update|delete)(?:\s+or\s+\w+)?(?:\s+into|\s+from)?|drop\s+table(?:\s+if\s+exists)?)"
    r"""\s+["`\[]?([\w.]+)""",
    re.IGNORECASE,
)
_read_only = threading.RLock()


class Watched:
    """Marks a connection that guarded code opened, to a copy or in memory. Its statements can be read."""

    simhuman_path: str | None = None
    """The real file that it stands for."""
    simhuman_folder: object = None
    """Keeps the copy for as long as the agent keeps the connection."""


def path_of(database: Any) -> str | None:
    """The file that `connect` would open, or None for a database in memory."""
    name = os.fsdecode(database)
    if name.startswith("file:"):
        address = urlsplit(name)
        name = "" if parse_qs(address.query).get("mode") == ["memory"] else url2pathname(address.path)
    return None if name in ("", ":memory:") else name


@cache
def watched_class(base: type, on_statement: Callable[[Any, str], None]) -> type:
    """A subclass of a connection's or a cursor's class that shows each statement first."""

    def showing(name: str) -> Callable[..., Any]:
        def run(self: Any, sql: Any, /, *args: Any, **options: Any) -> Any:
            on_statement(self.connection if isinstance(self, sqlite3.Cursor) else self, str(sql))
            return getattr(base, name)(self, sql, *args, **options)

        return run

    def cursor(self: Any, factory: Any = sqlite3.Cursor) -> Any:
        return base.cursor(self, watched_class(factory, on_statement) if isinstance(factory, type) else factory)  # type: ignore[attr-defined]

    methods = {name: showing(name) for name in STATEMENTS} | ({"cursor": cursor} if hasattr(base, "cursor") else {})
    return type(base.__name__, (base, Watched), methods | {"__module__": base.__module__})


def statement_touch(connection: Watched, sql: str, allowed: Allowed) -> Touch | None:
    """A table that is only made is no write, since code that reads often begins with CREATE TABLE IF NOT EXISTS."""
    bare = _TEXTS_AND_COMMENTS.sub(" ", sql)
    if _OTHER_FILE.search(bare) and ":memory:" not in sql and not allowed.has_name("sqlite3"):
        return Touch("opens another database from SQL", "sqlite3")
    if connection.simhuman_path is None or (write := _WRITE.search(bare)) is None:
        return None
    touch = file_touch(f"writes the table {write[1]} of", connection.simhuman_path, Allowed())
    return touch and replace(touch, is_copied=True)


def real_use(verb: str, connection: sqlite3.Connection, allowed: Allowed) -> Touch | None:
    """For a connection that was open already. None if it has no real file, or if its main one is allowed."""
    files = _files_of(connection)
    if allowed.has_name("sqlite3") or (files and files[0] and allowed.has_path(files[0])):
        return None
    return next(filter(None, (file_touch(verb, path, allowed) for path in files if path and not is_copy(path))), None)


def hold_read_only(connection: sqlite3.Connection) -> Callable[[], None]:
    """Make SQLite refuse each write and each further file, until the function that this returns is called."""
    _read_only.acquire()
    cursor = sqlite3.Cursor(connection)
    was_read_only = cursor.execute("pragma query_only").fetchone()[0]
    cursor.execute("pragma query_only = 1")
    most_attached = connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)

    def release() -> None:
        try:
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, most_attached)
            cursor.execute(f"pragma query_only = {int(was_read_only)}")
        finally:
            _read_only.release()

    return release


def _files_of(connection: sqlite3.Connection) -> list[str]:
    with suppress(sqlite3.Error):  # it is closed, or is another thread's, so the agent's call fails too
        return [os.fsdecode(row[2]) for row in sqlite3.Cursor(connection).execute("pragma database_list").fetchall()]
    return []
