"""Keeps what the agent prints and logs in a search off the terminal."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from simhuman.intercept.attribution import Place, place
from simhuman.protocol.endings import Stopped

_LONGEST_OUTPUT = 20_000


class _Quiet:
    """Keeps what is written in a search's conversation with that conversation."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        scope = (place.get() or Place()).scope
        if scope is None or not scope.fuzzing:
            return self._stream.write(text)
        output = scope.remarks.output + text
        # A cut inside a line could leave a part of a secret, which would not be recognised.
        scope.remarks.output = (
            output if len(output) <= _LONGEST_OUTPUT else output[-_LONGEST_OUTPUT:].partition("\n")[2]
        )
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def quieted(quiet: bool = True) -> Iterator[None]:
    out, err = (_Quiet(stream) if quiet else stream for stream in (sys.stdout, sys.stderr))
    logging.getLogger("concurrent.futures").addFilter(_is_not_about_a_stop)
    with redirect_stdout(cast(TextIO, out)), redirect_stderr(cast(TextIO, err)):
        yield


def _is_not_about_a_stop(record: logging.LogRecord) -> bool:
    """A pool logs what its callbacks raise once one of several parallel nodes has been stopped."""
    error = record.exc_info[1] if record.exc_info else None
    while error is not None and not isinstance(error, Stopped):
        error = error.__context__
    return error is None
