"""Lets the workers of pytest-xdist divide some work, through its controller. Only text travels.

A worker claims one piece at a time. Whoever needs all pieces takes them, and has to do each itself that was claimed
and never given. So a shard that is lost, or that never runs, costs only time.
"""

import threading
import time
from functools import partial
from typing import Any

import pytest

CHANNEL = "simhuman_channel"
SHARD = "simhuman_shard"
"""The keyword of a test that only does some pieces for another."""
_POLL_SECONDS = 0.05


class Board:
    """On the controller: who has claimed each piece, and what came of it. The channels' own threads call it."""

    def __init__(self) -> None:
        self._pieces: dict[str, Any] = {}
        """The channel of the worker that is at it, then its text, and None once it is taken or lost."""
        self._lock = threading.Lock()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        # The other modes keep a file on one worker, or run all of it on each.
        if node.config.getoption("dist") in ("load", "loadgroup", "worksteal"):
            channel = node.workerinput[CHANNEL] = node.gateway.newchannel()
            channel.setcallback(partial(self._hear, channel), endmarker=("gone", "", None))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodeready(self, node: Any) -> None:
        node.workerinput.pop(CHANNEL, None)  # other plugins expect plain data there

    def pytest_report_teststatus(
        self, report: pytest.TestReport
    ) -> tuple[str, str, tuple[str, dict[str, bool]]] | None:
        """A shard judges nothing, so it is neither shown nor counted as passed. One that breaks still fails."""
        if report.when == "call" and report.passed and SHARD in report.keywords:
            return "", "-", ("SHARD DONE", {})
        return None

    def _hear(self, channel: Any, message: tuple[str, str, str | None]) -> None:
        verb, key, text = message
        with self._lock:
            if verb == "gone":
                self._pieces = {key: None if piece is channel else piece for key, piece in self._pieces.items()}
                return
            reply: str | bool | None = None
            if verb == "claim":
                reply = self._pieces.setdefault(key, channel) is channel
            elif verb == "give":
                self._pieces[key] = text
            elif isinstance(piece := self._pieces.get(key), str | None):
                reply, self._pieces[key] = piece, None
            else:
                reply = False
        channel.send(reply)


class Pieces:
    """On a worker: its way to the `Board`."""

    def __init__(self, channel: Any) -> None:
        self._channel, self._lock = channel, threading.Lock()

    def claim(self, key: str) -> bool:
        return bool(self._ask("claim", key))

    def give(self, key: str, text: str | None) -> None:
        """None says that nothing came of it."""
        self._ask("give", key, text)

    def take(self, key: str) -> str | None:
        """Waits while another worker is at it."""
        while (reply := self._ask("take", key)) is False:
            time.sleep(_POLL_SECONDS)
        return reply if isinstance(reply, str) else None

    def _ask(self, verb: str, key: str, text: str | None = None) -> object:
        with self._lock:
            self._channel.send((verb, key, text))
            return self._channel.receive()


PIECES = pytest.StashKey[Pieces]()
