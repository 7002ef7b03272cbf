"""Reading and writing files, and finding those that ship with simhuman."""

import json
import os
import threading
from pathlib import Path
from typing import Any

from simhuman.errors import UsageError


def shipped(folder: str) -> Path:
    """A folder of the repository, which a wheel carries inside the package."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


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
        raise UsageError(f"The {kind} {path} has format version {data['version']}, from a later simhuman. Upgrade it.")
    return data


def write_atomically(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never half of it."""
    if path.exists() and not path.is_file() and not path.is_dir():
        path.write_text(text, encoding="utf-8")  # a pipe or a device, such as /dev/stdout
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(text, encoding="utf-8", newline="\n")
        partial.replace(path)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise UsageError(f"{path} cannot be written: {error.strerror}. Choose another path.") from error
