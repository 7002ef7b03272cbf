"""Keeps the secrets in the flags of `simhuman fuzz AGENT` out of its saved cases and reports."""

import json
import re
from typing import Any

from simhuman._util.redaction import REDACTED, redactor, remember_secret
from simhuman._util.secret_shapes import looks_random
from simhuman._util.secret_values import names_a_password, secrets_in

_KEY_NAME = re.compile(r"(?i)(?:(?:api|access|secret|private)[-_]?key|[-_]token)$")


def without_secrets(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags as a case may keep them. Their secrets are hidden in every report from now on, too."""
    data = {name: json.loads(text) for name, text in flags.items() if is_json(text) and name != "agent"}
    by_name = {name: _hidden_by_name("", value) for name, value in data.items()}
    redact = redactor(held={})  # those get their marks when the case is saved
    kept: dict[str, Any] = redact(flags)
    for name, value in redact(by_name).items():
        kept[name] = flags[name] if value == data[name] else json.dumps(value, ensure_ascii=False)
    return kept


def is_json(flag: Any) -> bool:
    return isinstance(flag, str) and flag.lstrip().startswith(("{", "["))


def _hidden_by_name(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _hidden_by_name(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_hidden_by_name(name, item) for item in value]
    if not isinstance(value, str) or not value or "{text}" in value:
        return value
    is_named = names_a_password(name) or _KEY_NAME.search(name)
    # A replay needs such plain settings as "sort_key": "customer".
    secrets = [secret for secret in secrets_in(name, value) if secret != value or looks_random(secret)]
    for secret in [*secrets, value] if is_named else secrets:
        remember_secret(secret)
    return REDACTED if is_named else value
