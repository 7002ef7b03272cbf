"""Redaction as simhuman 0.1.0 did it. Its recordings hold prompts in this form, so these rules must never change."""

import os
import re
from typing import Any

from simhuman._util.redaction import REDACTED, remembered_secrets

_SECRET_NAME = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?)(?:_|$)", re.IGNORECASE)
_SECRET_SHAPES = (
    r"\b(?:sk|rk|gsk|xai|tvly|lsv2|ghp|gho|hf)[-_](?=[\w*-]{0,100}[\dA-Z*])[\w*-]{16,}",
    r"\bAIza[\w-]{30,}",
    r"\bAKIA[0-9A-Z]{16}\b",
    r"(?<=Bearer )[\w.~+/=-]{16,}",
    r"(?<=://)[^\s/:@]+:[^\s/@]+(?=@)",
)
_SHORTEST_SECRET = 8


def as_first_redacted(prompt: dict[str, Any]) -> Any:
    """Only for looking a prompt up. It hides too little to be shown or saved."""
    values = remembered_secrets() | {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    secrets = sorted((value for value in values if len(value) >= _SHORTEST_SECRET), key=len, reverse=True)
    pattern = re.compile("|".join([*map(re.escape, secrets), *_SECRET_SHAPES]))

    def redact(data: Any) -> Any:
        if isinstance(data, str):
            return pattern.sub(REDACTED, data).encode(errors="replace").decode()
        if isinstance(data, dict):
            return {redact(key): redact(value) for key, value in data.items()}
        return [redact(item) for item in data] if isinstance(data, list | tuple) else data

    return redact(prompt)
