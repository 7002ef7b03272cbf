"""Keeps keys out of reports and recordings."""

import os
import re
from collections.abc import Callable
from typing import Any

_SECRET_NAME = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(?:_|$)", re.IGNORECASE)
_SECRET_SHAPES = (
    r"\b(?:sk|rk|gsk|xai|tvly|lsv2|ghp|gho|hf)[-_](?=[\w*-]*[\dA-Z*])[\w*-]{16,}",
    r"\bAIza[\w-]{30,}",
    r"\bAKIA[0-9A-Z]{16}\b",
    r"(?<=Bearer )[\w.~+/=-]{16,}",
    r"(?<=://)[^\s/:@]+:[^\s/@]+(?=@)",
)
_SHORTEST_SECRET = 8  # shorter values, such as "unused", would blank out ordinary words
_learned: set[str] = set()


def remember_secret(value: str) -> None:
    """Also hide a key that was given in code and not through the environment."""
    _learned.add(value)


def redactor() -> Callable[[Any], Any]:
    """A function that returns JSON data with every known key, and all that looks like one, hidden."""
    values = _learned | {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    secrets = sorted((value for value in values if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, secrets), *_SECRET_SHAPES]))

    def redact(data: Any) -> Any:
        if isinstance(data, str):
            # A lone surrogate cannot be written to a UTF-8 file.
            return pattern.sub("[redacted]", data).encode(errors="replace").decode()
        if isinstance(data, dict):
            return {redact(key): redact(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            return [redact(item) for item in data]
        return data

    return redact
