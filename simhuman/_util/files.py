"""Reading and writing files, and finding those that ship with simhuman."""

import errno
import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any
from uuid import uuid4

from simhuman.errors import UsageError

_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")
MAX_NESTING = 100
SCRATCH = Path(".simhuman")
_MIB = 1024 * 1024
# How JUnit XML and the HTML pages have begun since the first release.
_REPORT_START = re.compile(
    rb'<\?xml [^>]*>\s*<testsuites name="simhuman" '
    rb'|\s*<!doctype html>.*"Content-Security-Policy".*<title>[^<]* simhuman(?: compare)?</title>',
    re.DOTALL,
)


@dataclass(frozen=True)
class Kind:
    """A kind of file, with what to do about one that is too large. One that simhuman wrote has these `keys`."""

    name: str
    max_bytes: int
    to_shrink: str = "Check that this is the right file."
    keys: tuple[str, ...] = ()


REPORT = Kind("report", 128 * _MIB, "Run fewer suites or repeats at a time.", ("version", "verdict", "results"))
RECORDING = Kind("recording", 128 * _MIB, "Split the scenario.", ("version", "conversation", "seed"))
CASE = Kind("saved case", 32 * _MIB, keys=("version", "check", "script"))
THREAD = Kind("exported thread", 128 * _MIB, "Export fewer steps, or only the thread's state.")
START = Kind("start= file", 128 * _MIB, "Keep only the last state, or its messages.")
PROJECT = Kind("project file", _MIB)
DOTENV = Kind("dotenv file", _MIB)
PERSONA = Kind("persona file", _MIB // 4, "Shorten it.")


def shipped(folder: str) -> Path:
    """A folder of the repository, which a wheel carries inside the package."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def python_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        is_wanted = (name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS)
        folders[:] = sorted(name for name in is_wanted if not Path(parent, name, "pyvenv.cfg").exists())
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(".py") and not name.startswith("."))


def read_limited(path: Path, kind: Kind) -> bytes:
    """The bytes of a file that is not too large. A pipe or a device has no size, and is read up to the limit."""
    subject = f"The {kind.name} {path}"
    try:
        with path.open("rb") as file:
            _check_size(os.fstat(file.fileno()).st_size, kind, subject)
            content = file.read(kind.max_bytes + 1)
    except OSError as error:
        raise UsageError(f"{subject} cannot be read: {error.strerror}. Check the path.") from error
    _check_size(len(content), kind, subject)
    return content


def read_json(path: Path, kind: Kind, fix: str = "Fix that place.") -> Any:
    return _parsed(read_limited(path, kind), f"The {kind.name} {path}", fix)


def read_versioned(path: Path, kind: Kind, *, version: int) -> dict[str, Any]:
    """One of simhuman's own files, in a format up to `version`."""
    data = read_json(path, kind, "Restore it, or delete it and make it again.")
    if not isinstance(data, dict) or not isinstance(data.get("version"), int):
        raise UsageError(f'{path} is not a {kind.name}: it has no "version". Name a file that simhuman wrote.')
    if data["version"] > version:
        raise UsageError(too_new(f"The {kind.name} {path}", data["version"], version))
    return data


def _check_size(size: int, kind: Kind, subject: str) -> None:
    if size > kind.max_bytes:
        limit = f"{kind.max_bytes // _MIB} MiB" if kind.max_bytes >= _MIB else f"{kind.max_bytes // 1024} KiB"
        raise UsageError(f"{subject} is larger than the limit of {limit}. {kind.to_shrink}")


def _parsed(content: bytes, subject: str, fix: str = "") -> Any:
    too_deep = UsageError(f"{subject} is nested deeper than the limit of {MAX_NESTING} levels. Flatten that data.")
    try:
        data = json.loads(content)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise UsageError(f"{subject} is not valid JSON: {error}. {fix}") from error
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(MAX_NESTING):
        inside = (item for part in level for item in (part.values() if isinstance(part, dict) else part))
        level = [item for item in inside if isinstance(item, (dict, list))]
    if level:
        raise too_deep
    return data


def too_new(subject: str, found: object, version: int) -> str:
    return (
        f"{subject} was written by a newer simhuman: its format is version {found}, and this one reads up to "
        f"version {version}. Upgrade simhuman."
    )


def check_writable(path: Path, subject: str, kind: Kind | None = None) -> None:
    """Raise now what writing a file of this kind would raise later, as far as is known. Nothing is left behind."""
    with _explaining_failure(subject):
        stream = _stream(path)
        if os.path.exists(path) and not isinstance(stream, int) and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if stream is None:
            target = Path(os.path.realpath(path))
            folder = next(folder for folder in target.parents if folder.exists())
            for name in target.relative_to(folder).parts:
                with suppress(FileNotFoundError):
                    (folder / name).stat()  # fails if the name is too long for this file system
            TemporaryFile(dir=folder).close()
            if kind is not None:
                _check_replaceable(target, kind)


def save_scratch(name: Path, text: str) -> Path:
    """Keep a persona under `SCRATCH`. Its name holds a hash of the text, so one that exists is left as it is."""
    if not (path := SCRATCH / name).exists():
        write_atomically(path, text, PERSONA)
    ignore_scratch()
    return path


def is_output(status: os.stat_result) -> bool:
    """Whether this process prints to that file, or did when it began. pytest puts its own files in their place."""
    return any(os.path.samestat(status, other) for _, other in (*_FIRST_OUTPUTS, *_outputs()))


def _outputs() -> Iterator[tuple[int, os.stat_result]]:
    """The descriptor and the status of stdout and stderr, where they are open."""
    for descriptor in (1, 2):
        with suppress(OSError):
            yield descriptor, os.fstat(descriptor)


_FIRST_OUTPUTS = list(_outputs())


def ignore_scratch() -> None:
    with suppress(OSError), (SCRATCH / ".gitignore").open("x", encoding="utf-8") as file:
        file.write("# Move a file out of this folder to commit it.\n*\n")


def write_json(path: Path, text: str, kind: Kind) -> None:
    """Write nothing that `read_json` would refuse."""
    content, subject = text.encode(errors="replace"), f"{path} was not written: the {kind.name}"
    _check_size(len(content), kind, subject)
    _parsed(content, subject)
    write_atomically(path, text, kind)


def write_atomically(path: Path, text: str, kind: Kind) -> None:
    """Write so that a reader sees the old file or the new one, never half of it. A link is followed."""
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
            _check_replaceable(target, kind)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def _check_replaceable(path: Path, kind: Kind) -> None:
    if not path.exists() or not path.stat().st_size:
        return
    with path.open("rb") as file:
        if kind is REPORT and _REPORT_START.match(file.read(2048)):
            return
    with suppress(UsageError):
        if isinstance(data := read_json(path, kind), dict) and all(key in data for key in kind.keys):
            return
    raise ValueError(f"it holds something other than a {kind.name} of simhuman's, which would be lost")


def _stream(path: Path) -> Path | int | None:
    """What to open for a path that cannot be replaced: a pipe, a device, or this process's own output."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    for descriptor, output in _outputs():
        if os.path.samestat(status, output):
            return descriptor
    return None if stat.S_ISREG(status.st_mode) else path


@contextmanager
def _explaining_failure(subject: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{subject} cannot be written: {cause}. Choose another path.") from error
