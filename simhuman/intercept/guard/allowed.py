"""The hosts, paths and packages that guarded code may reach."""

import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit


class Allowed:
    """Each name is tried as all three. A relative path starts at `folder` or at the working directory."""

    def __init__(self, names: Sequence[str] = (), folder: Path = Path()) -> None:
        self.names = frozenset(names)
        self._paths = [(start / os.path.expanduser(name)).resolve() for name in names for start in (folder, Path())]
        self._hosts = [found for name in names if (found := _host_and_port(name))]
        self._addresses: dict[str, set[str]] = {}
        self._on_use: Callable[[], None] = lambda: None

    def watched(self, on_use: Callable[[], None]) -> "Allowed":
        """The same, but `on_use` is called whenever it lets something through."""
        if not self.names:  # the usual case, and this is called for every node that runs
            return self
        twin = copy(self)
        twin._on_use = on_use
        return twin

    def has_name(self, name: str) -> bool:
        return self._lets(name in self.names)

    def has_path(self, path: Any) -> bool:
        if not self._paths or not isinstance(path, str | bytes | PathLike):
            return False
        return self._lets(any(map(Path(os.fsdecode(path)).resolve().is_relative_to, self._paths)))

    def has_address(self, address: Any) -> bool:
        """An address is a host with a port, or the path of a local socket."""
        if not isinstance(address, tuple):
            return self.has_path(address)
        host, port = os.fsdecode(address[0] or "").lower(), address[1]
        names = [name for name, only in self._hosts if only is None or not port or str(only) == str(port)]
        if any(fnmatchcase(host, name) for name in names):
            self._resolve(host)  # the connection that follows shows only the number
            return self._lets(True)
        for name in names:
            if name == "localhost" or ("." in name and "*" not in name):
                self._resolve(name)
        hosts = (known for known, found in self._addresses.copy().items() if host in found)
        return self._lets(any(fnmatchcase(known, name) for known in hosts for name in names))

    def _lets(self, is_allowed: bool) -> bool:
        if is_allowed:
            self._on_use()
        return is_allowed

    def _resolve(self, host: str) -> None:
        if host not in self._addresses:
            found: set[str] = set()
            with suppress(OSError, UnicodeError):
                found = {str(entry[4][0]) for entry in socket.getaddrinfo(host, None)}
            self._addresses[host] = found


def _host_and_port(name: str) -> tuple[str, int | None] | None:
    if "://" not in name and ("/" in name or Path(name).exists()):
        return None
    try:
        parts = urlsplit(name if "://" in name else f"//{name}")
        return (parts.hostname, parts.port) if parts.hostname else None
    except ValueError:
        return name, None  # an IPv6 address with no brackets
