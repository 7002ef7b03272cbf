"""Connects an agent's MCP servers, as its application would, and keeps them for the next conversation."""

import asyncio
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from simhuman.errors import HarnessError, describe
from simhuman.intercept.attribution import Place, at
from simhuman.intercept.executors import entered
from simhuman.intercept.scope import Scope
from simhuman.protocol.endings import Stopped, Unobservable


class Servers:
    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        self._loop, self._lock = loop, threading.Lock()
        self._open: dict[int, ExitStack] = {}
        self._users: Counter[int] = Counter()

    def holds(self, server: object) -> bool:
        return id(server) in self._open

    @contextmanager
    def connected(self, servers: Sequence[tuple[Any, str | None]], scope: Scope) -> Iterator[None]:
        """Each comes with its URL, if it has one."""
        ids = [id(server) for server, _ in servers]
        with self._lock, at(Place()):
            for key in [key for key in self._open if key not in ids and not self._users[key]]:
                self._open.pop(key).close()  # a factory made it for an earlier conversation
            for server, url in (pair for pair in servers if not self.holds(pair[0])):
                _check_local(url, scope)
                try:
                    entered(server, stack := ExitStack(), self._loop)
                except Exception as error:
                    raise HarnessError(f"An MCP server of the agent's did not start: {describe(error)}") from error
                self._open[id(server)] = stack
            self._users.update(ids)
        try:
            yield
        finally:
            with self._lock:
                self._users.subtract(ids)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


def _check_local(url: str | None, scope: Scope) -> None:
    address = urlsplit(url or "//localhost")
    host, port = address.hostname or "", address.port or (80 if address.scheme == "http" else 443)
    is_local = host == "localhost" or (
        host[:1] in "0123456789:" and host[-1:].isdigit() and ip_address(host).is_loopback
    )
    if scope.models.stand_in is not None and not is_local and not scope.allowed.has_address((host, port)):
        what = f"The agent's MCP server at {host} is on another machine, and was not contacted."
        raise Stopped(Unobservable(f'{what} To let it list its tools, add allow=["{host}"] (--allow).'))
