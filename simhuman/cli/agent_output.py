"""Keeps what the agent prints and logs from driving the terminal and, in a search, off it."""

import io
import logging
import sys
from typing import Any, TextIO

from simhuman.intercept.attribution import Place, place
from simhuman.protocol.endings import Stopped
from simhuman.reports.safety import inert, printable

_LONGEST_OUTPUT = 20_000


class _Screen(io.BufferedIOBase):
    """It lies under a text stream, so that it also gets what is written to `sys.stdout.buffer`."""

    name = "<terminal>"

    def __init__(self, stream: TextIO, quiet: bool) -> None:
        self._stream, self._quiet = stream, quiet

    def write(self, data: Any) -> int:
        text, scope = str(data, "utf-8", "backslashreplace"), (place.get() or Place()).scope
        if self._quiet and scope is not None and scope.fuzzing:
            output = scope.remarks.output + text
            # A cut inside a line could leave a part of a secret, which would not be recognised.
            scope.remarks.output = (
                output if len(output) <= _LONGEST_OUTPUT else output[-_LONGEST_OUTPUT:].partition("\n")[2]
            )
        else:
            self._stream.write(inert(printable(text)))
        return len(data)

    def writable(self) -> bool:
        return True

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        """A text stream closes this when it is collected, while the agent may have put another over it."""

    def fileno(self) -> int:
        return self._stream.fileno()


def screen_output(*, quiet: bool = True) -> None:
    """This lasts until the process ends, since the agent's threads and exit handlers print too.

    With `quiet`, what is written in a search's conversation is kept with that conversation.
    """
    logging.getLogger("concurrent.futures").addFilter(_is_not_about_a_stop)
    for name in ("stdout", "stderr"):
        screen: Any = _Screen(getattr(sys, name), quiet)
        stream = io.TextIOWrapper(screen, "utf-8", "backslashreplace", newline="", write_through=True)
        vars(sys).update({name: stream, f"__{name}__": stream})


def _is_not_about_a_stop(record: logging.LogRecord) -> bool:
    """A pool logs what its callbacks raise once one of several parallel nodes has been stopped."""
    error = record.exc_info[1] if record.exc_info else None
    while error is not None and not isinstance(error, Stopped):
        error = error.__context__
    return error is None
