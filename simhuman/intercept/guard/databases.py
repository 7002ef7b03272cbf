"""Tells an SQLite statement that changes a file from one that reads, by asking SQLite itself."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qs, urlsplit
from urllib.request import url2pathname

from simhuman.intercept.guard.allowed import Allowed
from simhuman.intercept.guard.contacts import Touch, file_touch
from simhuman.intercept.guard.copies import is_copy, original_of

Judge = Callable[[Callable[[Allowed], Touch | None]], bool]
"""Hears of what a statement would do, and says whether it may."""

_ROWS = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)
_UPKEEP = (sqlite3.SQLITE_REINDEX, sqlite3.SQLITE_ANALYZE, sqlite3.SQLITE_ALTER_TABLE)
_WRITING_PRAGMAS = ("journal_mode", "user_version", "application_id", "schema_version", "auto_vacuum")
_OWN_TABLES = "sqlite_"


def path_of(database: Any) -> str | None:
    """The file that `connect` would open, or None for a database in memory."""
    name = os.fsdecode(database)
    if name.startswith("file:"):
        address = urlsplit(name)
        name = "" if parse_qs(address.query).get("mode") == ["memory"] else url2pathname(address.path)
    return None if name in ("", ":memory:") else name


def files_of(connection: sqlite3.Connection) -> dict[str, str]:
    """The file of each database of a connection, by its name there. It is "" for one in memory."""
    with suppress(sqlite3.Error):  # it is closed, or is another thread's, so the agent's call fails too
        cursor = sqlite3.Cursor(connection)
        return {os.fsdecode(row[1]): os.fsdecode(row[2]) for row in cursor.execute("pragma database_list")}
    return {}


def watch(connection: sqlite3.Connection, judge: Judge) -> bool:
    """Have each further statement judged. That is refused where it would replace the agent's own authorizer."""
    try:
        sqlite3.Cursor(connection).execute("explain create table simhuman_probe(n)").close()
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_AUTH:
            return False
    if not (files := files_of(connection)):
        return True

    def authorize(action: int, first: str | None, second: str | None, database: str | None, _: Any) -> int:
        if action == sqlite3.SQLITE_ATTACH:
            may = judge(lambda allowed: _attaching(files, first, allowed))
        elif action in _ROWS:
            may = judge(lambda allowed: _writing(files, database, first, allowed))
        elif action in _UPKEEP or (
            action == sqlite3.SQLITE_PRAGMA and second and str(first).lower() in _WRITING_PRAGMAS
        ):
            name = first if action == sqlite3.SQLITE_ALTER_TABLE else database
            may = judge(lambda allowed: _writing(files, name, _OWN_TABLES, allowed))
        else:
            may = True
        return sqlite3.SQLITE_OK if may else sqlite3.SQLITE_DENY

    # This also makes SQLite prepare its cached statements again, which is when it asks.
    sqlite3.Connection.set_authorizer(connection, authorize)
    return True


def any_use(connection: sqlite3.Connection, allowed: Allowed) -> Touch | None:
    """For a call that cannot be judged statement by statement."""
    touches = (file_touch("uses the database", path, allowed) for path in files_of(connection).values() if path)
    return None if allowed.has_name("sqlite3") else next(filter(None, touches), None)


def _is_allowed(files: dict[str, str], allowed: Allowed) -> bool:
    return allowed.has_name("sqlite3") or (bool(files["main"]) and allowed.has_path(files["main"]))


def _attaching(files: dict[str, str], name: str | None, allowed: Allowed) -> Touch | None:
    """To attach a file makes it. VACUUM attaches a database with no name, and then rewrites the main one."""
    if _is_allowed(files, allowed):
        return None
    if name is None:
        return Touch("attaches a database", "sqlite3")
    if name == "":
        files["vacuum_db"] = ""
        return _writing(files, "main", _OWN_TABLES, allowed)
    path = path_of(name)
    return None if path is None or os.path.exists(path) else file_touch("makes the database", path, allowed)


def _writing(files: dict[str, str], database: str | None, table: str | None, allowed: Allowed) -> Touch | None:
    path = "" if database == "temp" else files.get(database or "main")
    if path == "" or _is_allowed(files, allowed):
        return None
    if path is None:
        return Touch("writes to an attached database", "sqlite3")
    is_schema = str(table).startswith(_OWN_TABLES)
    verb = "changes the database" if is_schema else f"writes the table {table} of"
    if not is_copy(path):
        return file_touch(verb, path, allowed)
    # Code that only reads often begins with CREATE TABLE IF NOT EXISTS.
    touch = None if is_schema else file_touch(verb, original_of(path), Allowed())
    return touch and replace(touch, is_copied=True)
