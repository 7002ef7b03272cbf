"""Placeholder values that fit a name or a type, and the list of all that got one."""

import dataclasses
import importlib
import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import BaseModel, PydanticUserError, TypeAdapter

PLACEHOLDER_PREFIX = "simhuman-placeholder-for-"
HOST = "simhuman-placeholder.invalid"
SECRET = re.compile(r"(?i)(key|token|secret|password|passwd|pwd|credentials?)$")
PATH = re.compile(r"(?i)(^|_)(path|file|filename|dir|directory|folder|root|workspace|db)$")
_ADDRESS = r"(url|uri|dsn|endpoint|api_base|conn(ection)?_str(ing)?)$"
_NUMBER = r"(^|_)(port|limit|timeout|seconds|size|count|retries|threshold|max|min|num|tokens)(_|$)"
_SCHEMES = {"redis": "redis", "mongo": "mongodb", "postgres|pg_|database|db_|dsn|conn": "postgresql"}
_BY_NAME = {
    r"host(name)?$|server$": [HOST],
    r"e?mail(_address)?$": [f"user@{HOST}"],
    r"api_version$": ["2024-10-21"],
    r"region(_name)?$": ["us-east-1"],
    r"provider$": ["openai"],
    r"level$": ["INFO"],
    r"temperature$": ["0"],
    # LangChain tells the provider from the start of the name.
    r"(model|llm)(_name|_id)?$": ["gpt-simhuman-placeholder", "openai:simhuman-placeholder"],
    _NUMBER: ["10"],
}
_OF_ANY_TYPE = ("10", "1", "0.5", "10000", "false", "[]", "{}", "2030-01-15", "00000000-0000-4000-8000-000000000001")
_given: defaultdict[str, dict[str, None]] = defaultdict(dict)


def note_given(*names: str) -> None:
    _given[os.getcwd()].update(dict.fromkeys(names))


def given() -> list[str]:
    """All that got a placeholder in this project. A module is imported only once, however many runs use it."""
    return list(_given[os.getcwd()])


@cache
def scratch() -> tempfile.TemporaryDirectory[str]:
    """A folder that lasts as long as the process."""
    return tempfile.TemporaryDirectory(prefix="simhuman-", ignore_cleanup_errors=True)


def texts_for(name: str, folder: str | None = None) -> Iterator[str]:
    """What a setting of this name might hold, the likeliest first. No host in them can be reached."""
    if re.search(r"(?i)service_account(_key)?_(path|file)$|application_credentials", name):
        with suppress(ImportError):
            yield _service_account()
    if SECRET.search(name):
        yield PLACEHOLDER_PREFIX + name  # and nothing else, since a provider is never sent a key that starts so
        return
    if re.search(_ADDRESS, name, re.I):
        scheme = next((scheme for sign, scheme in _SCHEMES.items() if re.search(sign, name, re.I)), "https")
        yield f"{scheme}://{HOST}/"
    if PATH.search(name):
        yield _path_for(name, folder)
    yield from (text for sign, texts in _BY_NAME.items() if re.search(sign, name, re.I) for text in texts)
    yield PLACEHOLDER_PREFIX + name
    yield from _OF_ANY_TYPE
    yield from (f"{scheme}://{HOST}/" for scheme in ("https", "amqp", *_SCHEMES.values()))


@cache
def _service_account() -> str:
    """A file that Google's clients accept. Its key is new, and belongs to no account."""
    rsa = importlib.import_module("cryptography.hazmat.primitives.asymmetric.rsa")
    forms = importlib.import_module("cryptography.hazmat.primitives.serialization")
    key = rsa.generate_private_key(65537, 2048)
    text = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()).decode()
    account = {"type": "service_account", "project_id": "simhuman-placeholder", "client_email": f"user@{HOST}"}
    path = Path(scratch().name, "service-account.json")
    path.write_text(json.dumps(account | {"private_key": text, "token_uri": f"https://{HOST}/"}), encoding="utf-8")
    return str(path)


def _path_for(name: str, folder: str | None) -> str:
    path = Path(folder or scratch().name, name.lower())
    if re.search(r"(?i)dir|folder|root|workspace", name):
        path.mkdir(exist_ok=True)
    return str(path)


def value_for(name: str, kind: Any, folder: str | None = None) -> Any:
    """A value that the type accepts. Raises a LookupError if there is none."""
    plain = get_args(kind)[0] if hasattr(kind, "__metadata__") else kind
    if isinstance(plain, type) and (issubclass(plain, BaseModel) or dataclasses.is_dataclass(plain)):
        is_read_from_outside = hasattr(plain, "settings_customise_sources")
        return plain() if is_read_from_outside else plain(**fields_for(plain, folder))
    if hasattr(plain, "__required_keys__"):  # a TypedDict
        hints = get_type_hints(plain)
        return {key: value_for(key, hints[key], folder) for key in hints if key in plain.__required_keys__}
    choices = [item.value for item in plain] if isinstance(plain, type) and issubclass(plain, Enum) else get_args(plain)
    paths = [_path_for(name, folder), folder or scratch().name] if "Path" in str(kind) else []
    others: list[Any] = [*(item for item in choices if isinstance(item, str | int)), *_OF_ANY_TYPE, [], {}]
    with suppress(PydanticUserError):
        adapter = TypeAdapter(kind)
        for candidate in (*paths, *texts_for(name, folder), *others):
            with suppress(ValueError):
                return adapter.validate_python(candidate)
    raise LookupError(name)


def fields_for(kind: Any, folder: str | None = None) -> dict[str, Any]:
    """The required fields of a pydantic model or a dataclass."""
    if issubclass(kind, BaseModel):
        required = {field.alias or name: field for name, field in kind.model_fields.items() if field.is_required()}
        return {name: value_for(name, type_of(field), folder) for name, field in required.items()}
    hints, missing = get_type_hints(kind), dataclasses.MISSING
    fields = (item for item in dataclasses.fields(kind) if item.default is item.default_factory is missing)
    return {item.name: value_for(item.name, hints[item.name], folder) for item in fields if item.init}


def type_of(field: Any) -> Any:
    """That of a pydantic field, with its constraints."""
    return Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
