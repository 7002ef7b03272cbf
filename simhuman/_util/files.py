"""Reading and writing files, and finding those that ship with simhuman."""

import errno
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from uuid import uuid4

from simhuman.errors import UsageError

_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")


def shipped(folder: str) -> Path:
    """A folder of the repository, which a wheel carries inside the package."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def python_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        is_wanted = (name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS)
        folders[:] = sorted(name for name in is_wanted if not Path(parent, name, "pyvenv.cfg").exists())
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(".py") and not name.startswith("."))


def read_json(path: Path, kind: str, *, version: int) -> dict[str, Any]:
    """One of simhuman's own files, in a format up to `version`."""
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"The {kind} {path} cannot be read: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The {kind} {path} is not valid JSON: {error}. Restore it, or make it again.") from error
    if not isinstance(data, dict) or not isinstance(data.get("version"), int):
        raise UsageError(f'{path} is not a {kind}: it has no "version". Name a file that simhuman wrote.')
    if data["version"] > version:
        raise UsageError(too_new(f"The {kind} {path}", data["version"], version))
    return data


def too_new(subject: str, found: object, version: int) -> str:
    return (
        f"{subject} was written by a newer simhuman: its format is version {found}, and this one reads up to "
        f"version {version}. Upgrade simhuman."
    )


def check_writable(path: Path, subject: str) -> None:
    """Raise now what `write_atomically` would raise later, as far as that can be known. Nothing is left behind."""
    with _explaining_failure(subject):
        stream = _stream(path)
        if os.path.exists(path) and not isinstance(stream, int) and not os.access(path, os.W_OK):
            raise _os_error(errno.EACCES)
        if stream is None:
            target = Path(os.path.realpath(path))
            folder = next(folder for folder in target.parents if folder.exists())
            for name in target.relative_to(folder).parts:
                with suppress(FileNotFoundError):
                    (folder / name).stat()  # fails if the name is too long for this file system
            TemporaryFile(dir=folder).close()


def write_atomically(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never half of it. A link is followed, and stays."""
    with _explaining_failure(str(path)):
        content = text.encode(errors="replace")
        if (stream := _stream(path)) is not None:
            with open(stream, "wb", closefd=not isinstance(stream, int)) as file:
                file.write(content)
            return
        target = Path(os.path.realpath(path))
        # Not named after the target, whose name may be as long as a name can be.
        partial = target.with_name(f".simhuman-{uuid4().hex[:12]}.tmp")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def _stream(path: Path) -> Path | int | None:
    """What to open for a path that cannot be replaced: a pipe, a device, or this process's own output."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise _os_error(errno.EISDIR)
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None if stat.S_ISREG(status.st_mode) else path


def _os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


@contextmanager
def _explaining_failure(subject: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{subject} cannot be written: {cause}. Choose another path.") from error
