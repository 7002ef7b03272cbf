"""Writing files, and finding those that ship with simhuman."""

import os
import threading
from pathlib import Path

from simhuman.errors import UsageError


def shipped(folder: str) -> Path:
    """A folder of the repository, which a wheel carries inside the package."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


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
