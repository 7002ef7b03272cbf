"""What dotenv files and pydantic's secret types hold. This module is light, since the pytest plugin loads it.

Each value has a mark, such as [redacted:PARTNER]. A file that is played again holds the mark in its place, so that the
value can be put back.
"""

import gc
import os
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache, wraps
from io import StringIO
from pathlib import Path
from typing import Any

from dotenv.main import DotEnv
from dotenv.parser import parse_stream

from simhuman._util.files import DOTENV, PROJECT, read_json, read_limited
from simhuman._util.secret_values import held_forms
from simhuman._util.user_code import is_library_file
from simhuman.errors import UsageError

MARK = re.compile(r"\[redacted(?::(?P<name>[\w-]+)(?:\.(?P<form>\d{1,6}))?(?P<has_spaces>\.\.\.)?)?\]")
NAMELESS = "[redacted:secret-"
_DOTENV_NAME = re.compile(r"(?!.*(?:example|sample|template))(?:\.env.*|.*\.env|\.flaskenv)")
_held: set[tuple[str, str, bool]] = set()  # the name, the value, and whether its type says that it is a secret


def marks() -> dict[str, str]:
    """Each text to hide, with its mark."""
    _look_around(os.getcwd(), len(sys.modules))
    return _marks(frozenset(_held))


def private_marks() -> dict[str, str]:
    """Without what the user's source spells out, such as an enum's value. A case gives nothing away by naming that."""
    held = marks()
    sources = b"\0".join(map(_source, _own_files())) if held else b""
    return {text: mark for text, mark in held.items() if text.encode(errors="replace") not in sources}


def nameless_marks() -> dict[str, str]:
    """The secrets that a search must not send, since its saved case could not say where to get them."""
    return {text: mark for text, mark in private_marks().items() if NAMELESS in mark}


def restorer(seen: Mapping[str, str]) -> Callable[[str], str]:
    """A function that replaces each mark in a text with what was `seen` in its place, or with the value it has here."""
    values = {mark: text for text, mark in marks().items()}

    def known(mark: re.Match[str]) -> str:
        value = os.environ.get(mark["name"] or "")
        forms = dict(enumerate(held_forms("", value, True))) | {0: value} if value else {}
        return values.get(mark[0]) or forms.get(int(mark["form"] or 0), mark[0])

    return lambda text: MARK.sub(known, MARK.sub(lambda mark: seen.get(mark[0], mark[0]), text))


@cache
def watch_dotenv() -> None:
    """pydantic-settings reads through python-dotenv too."""
    read = DotEnv.dict

    @wraps(read)
    def noting(self: DotEnv) -> dict[str, str | None]:
        values = read(self)
        _held.update((name, value, False) for name, value in values.items() if value)
        return values

    DotEnv.dict = noting  # type: ignore[method-assign]


@cache
def watch_settings() -> None:
    """Note each secret that is made from now on, and those of an agent that was imported before simhuman."""
    from pydantic import SecretBytes, SecretStr

    def noting(build: Any) -> Any:
        @wraps(build)
        def built(self: Any, secret_value: Any) -> None:
            build(self, secret_value)
            _note_secret(secret_value)

        return built

    watch_dotenv()
    kinds = [*_family(SecretStr), *_family(SecretBytes)]
    for secret in (item for item in gc.get_referrers(*kinds) if type(item) in kinds):
        _note_secret(vars(secret).get("_secret_value"))
    for kind in (SecretStr, SecretBytes):
        kind.__init__ = noting(kind.__init__)  # type: ignore[method-assign]
    for settings in _family(getattr(sys.modules.get("pydantic_settings"), "BaseSettings", None)):
        given = settings.model_config.get("env_file") or []
        for file in [given] if isinstance(given, str | os.PathLike) else given:
            _note_file(Path(os.path.expanduser(file)))


def _family(kind: Any) -> list[Any]:
    return [] if kind is None else [kind, *(item for child in kind.__subclasses__() for item in _family(child))]


def _note_secret(value: Any) -> None:
    if isinstance(value, str | bytes) and value:
        text = value if isinstance(value, str) else value.decode(errors="replace")
        # The checksum tells a few secrets apart, and is too short to check a guess against.
        nameless = f"secret-{zlib.crc32(text.encode(errors='replace')) % 256:02x}"
        _held.add((next((name for name in os.environ if os.getenv(name) == text), nameless), text, True))


def _note_file(path: Path) -> None:
    """The agent may never read this file, so a fault in it is no error. Reading a pipe would use it up."""
    with suppress(UsageError):
        if os.path.isfile(path):
            lines = parse_stream(StringIO(read_limited(path, DOTENV).decode("utf-8-sig", errors="replace")))
            _held.update((line.key, line.value, False) for line in lines if line.key and line.value)


@lru_cache(maxsize=1)
def _look_around(working_folder: str, modules: int) -> None:
    """It looks again after an import, which may have brought in another folder of the user's."""
    for folder in map(Path, {working_folder, *map(os.path.dirname, _own_files())}):
        for path in _dotenv_files(folder):
            _note_file(path)


def _dotenv_files(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        yield from (folder / name for name in os.listdir(folder) if _DOTENV_NAME.fullmatch(name))
    yield from (above / ".env" for above in folder.parents)  # load_dotenv() looks there too
    with suppress(UsageError, LookupError, TypeError):
        if os.path.isfile(project := folder / "langgraph.json"):
            yield folder / read_json(project, PROJECT)["env"]


def _own_files() -> list[str]:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return [file for file in files if isinstance(file, str) and "-packages" not in file and not is_library_file(file)]


@cache
def _source(file: str) -> bytes:
    with suppress(OSError):
        return Path(file).read_bytes() if file.endswith(".py") else b""
    return b""


@lru_cache(maxsize=1)
def _marks(held: frozenset[tuple[str, str, bool]]) -> dict[str, str]:
    names = {value: name for name, value, is_typed in sorted(held) if not is_typed}
    forms: dict[str, dict[str, None]] = defaultdict(dict)
    for name, value, is_typed in sorted(held):
        label = re.sub(r"[^\w-]", "_", names.get(value, name) if is_typed else name)
        forms[label] |= dict.fromkeys(held_forms(name, value, is_typed))
    return {
        text: f"[redacted:{label}{f'.{number}' if number else ''}{'...' if len(text.split()) > 1 else ''}]"
        for label, texts in forms.items()
        for number, text in enumerate(texts)
    }
