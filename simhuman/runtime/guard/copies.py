"""Throwaway copies of the files that guarded code writes, so that it can go on as if it had written them.

Each path has a twin in a temporary folder. A path reads as its twin once that exists, or once it was removed.
"""

import atexit
import os
import shutil
import sqlite3
import stat
import tempfile
import threading
import weakref
from contextlib import closing, suppress
from functools import cache

LARGEST_COPY = 64 * 2**20
"""In bytes. A search makes each copy again for every conversation."""


@cache
def root() -> str:
    folder = os.path.realpath(tempfile.mkdtemp(prefix="simhuman-copies-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder + os.sep


def is_copy(path: str) -> bool:
    return bool(root.cache_info().currsize) and os.path.abspath(path).startswith(root())


def is_open_copy(descriptor: int) -> bool:
    """Whether an open file is a copy, or has no name on disk at all."""
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return False
    folders = os.walk(root()) if root.cache_info().currsize else ()
    for path in (os.path.join(folder, name) for folder, _, names in folders for name in names):
        with suppress(OSError):  # its conversation may be ending
            if os.path.samestat(status, os.stat(path)):
                return True
    return status.st_nlink == 0


class Folder:
    """It is deleted once nothing holds it. A database connection that the agent keeps does."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(dir=root())
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Copies:
    """One conversation's. Its methods take absolute paths with no links in them, and are called beside the guard."""

    def __init__(self) -> None:
        self.folder: Folder | None = None
        self.written: set[str] = set()
        self.has_databases = False
        self._removed: set[str] = set()
        self._database_stamps: dict[str, object] = {}
        self._lock = threading.RLock()

    def to_read(self, path: str) -> str:
        """Where to find what the agent believes to be at a path."""
        twin = self._twin(path)
        if self._is_removed(path):
            return twin
        return twin if os.path.lexists(twin) and not os.path.isdir(path) else path

    def entries(self, path: str) -> list[os.DirEntry[str]]:
        """What the agent believes to be in a folder."""
        with os.scandir(self.to_read(path)) as listed:
            found = {item.name: item for item in listed if os.path.join(path, item.name) not in self._removed}
        with suppress(OSError), os.scandir(self._twin(path)) as listed:
            found |= {item.name: item for item in listed if item.is_file() or item.name not in found}
        return list(found.values())

    def can_copy(self, path: str, *, with_content: bool) -> bool:
        """A device, a pipe, a huge file and all that is in a folder cannot be copied."""
        if is_copy(path) or self.to_read(path) != path or not os.path.exists(path):
            return True
        if os.path.isdir(path):
            return not with_content
        return os.path.isfile(path) and not (with_content and os.path.getsize(path) > LARGEST_COPY)

    def to_write(self, path: str, *, with_content: bool) -> str:
        """The twin, made so that a call on it succeeds or fails as it would on the real path."""
        with self._lock:
            self.folder = self.folder or Folder()
            self.written.add(path)
            twin = self._twin(path)
            if os.path.isdir(self.to_read(os.path.dirname(path))):
                os.makedirs(os.path.dirname(twin), exist_ok=True)
            if os.path.lexists(path) and not os.path.lexists(twin) and not self._is_removed(path):
                if os.path.isdir(path) and not os.path.islink(path):
                    os.mkdir(twin)
                elif with_content:
                    shutil.copy2(path, twin)
                else:
                    open(twin, "x").close()
            return twin

    def database(self, path: str) -> str:
        """Like `to_write`. A copy that was only read follows the real database, which a safe tool may change."""
        with self._lock:
            self.has_databases = True
            is_real = os.path.isfile(path) and self.to_read(path) == path
            twin = self.to_write(path, with_content=False)
            is_outdated = path in self._database_stamps and self._database_stamps[path] != _stamp(path)
            if is_real or (is_outdated and _is_as_copied(twin)):
                self._database_stamps[path] = _stamp(path)
                with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(twin)) as target:
                    source.backup(target)
                os.utime(twin, (0, 0))
            return twin

    def hide(self, path: str) -> None:
        """Note that the agent has removed a path."""
        self._removed.add(path)

    def forget(self, path: str) -> None:
        """The real file is about to change, so its copy no longer counts."""
        if self.folder is not None and not os.path.isdir(path):
            self._removed.discard(path)
            with suppress(OSError):
                os.remove(self._twin(path))

    def _twin(self, path: str) -> str:
        if self.folder is None:
            return path
        drive, rest = os.path.splitdrive(path)
        return os.path.join(self.folder.path, "_" + "".join(filter(str.isalnum, drive)), rest.lstrip(os.sep))

    def _is_removed(self, path: str) -> bool:
        return any(path == gone or path.startswith(gone + os.sep) for gone in self._removed.copy())


def _stamp(database: str) -> object:
    files = (os.stat(path) for path in (database, f"{database}-wal") if os.path.exists(path))
    return [(status.st_mtime_ns, status.st_size) for status in files]


def _is_as_copied(twin: str) -> bool:
    has_log = os.path.exists(f"{twin}-wal") and os.path.getsize(f"{twin}-wal") > 0
    return os.path.exists(twin) and os.path.getmtime(twin) == 0 and not has_log
