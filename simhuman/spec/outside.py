"""What the agent's own code may reach outside its process."""

import os
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal

from simhuman._util.validation import listed
from simhuman.errors import UsageError

OutsideMode = Literal["report", "block"]


@dataclass(frozen=True)
class Outside:
    """A search's own settings. With no `mode` the suite's holds. `allow` adds to the suite's."""

    mode: OutsideMode | None = None
    allow: tuple[str, ...] = ()


def outside_from(mode: Any, allow: Any, subject: str) -> Outside:
    if mode not in ("report", "block", None):
        raise UsageError(f'{subject}: outside is {mode!r}. It takes "report" or "block".')
    names = tuple(map(os.fspath, listed(allow, str | PathLike, f"{subject}: allow")))
    if not all(map(str.strip, names)):
        raise UsageError(f"{subject}: allow holds an empty name. Name a host, a path or a package.")
    return Outside(mode, names)
