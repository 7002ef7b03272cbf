"""Where a conversation starts, when that is not at the beginning."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from simhuman._util.files import START, read_json
from simhuman._util.imports import beside_caller


@dataclass(frozen=True)
class Start:
    """What was `given` to start=, for the adapter to read, and whether anything is said after it."""

    given: Any
    has_script: bool
    has_persona: bool


def start_from(given: Any, *, has_script: bool, has_persona: bool) -> Start | None:
    if isinstance(given, str | PathLike):
        data = read_json(beside_caller(given), START, "Name a JSON file of messages or a state.")
        return Start(data, has_script, has_persona)
    return None if given is None else Start(given, has_script, has_persona)
