"""Where a conversation starts, when that is not at the beginning."""

import json
from dataclasses import dataclass
from os import PathLike
from typing import Any

from simhuman._util.imports import beside_caller
from simhuman.errors import UsageError


@dataclass(frozen=True)
class Start:
    """What was `given` to start=, for the adapter to read, and whether anything is said after it."""

    given: Any
    has_script: bool
    has_persona: bool


def start_from(given: Any, *, has_script: bool, has_persona: bool) -> Start | None:
    if isinstance(given, str | PathLike):
        path = beside_caller(given)
        try:
            return Start(json.loads(path.read_bytes()), has_script, has_persona)
        except (OSError, ValueError) as error:
            raise UsageError(f"start= cannot read {path}: {error}. Name a JSON file of messages or a state.") from error
    return None if given is None else Start(given, has_script, has_persona)
