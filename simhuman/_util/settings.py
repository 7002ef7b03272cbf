"""Gives a placeholder to each setting that the agent needs, and that has no value.

Nothing is set up front, since that would hide a value in the agent's own .env file, or turn on an optional feature.
A variable gets one only after code has failed, and keeps it only if that failure then changes.
"""

import getpass
import inspect
import json
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from types import FrameType
from typing import Any, TypeVar
from unittest import mock

from pydantic import AliasChoices, ValidationError
from pydantic_core import to_jsonable_python

from simhuman._util.made_up import PLACEHOLDER_PREFIX, SECRET, note_given, texts_for, type_of, value_for
from simhuman._util.user_code import is_library_file, is_own_code
from simhuman.errors import SimhumanError

T = TypeVar("T")
Values = dict[str, str]
_KEY_NAME = re.compile(r"\b[A-Z][A-Z0-9_]*_API_KEY\b")
_ASKS_FOR_A_KEY = re.compile(r"(?i)api.?key|_key|token|secret|password")
_SWITCH = re.compile(r"(?i)(^|_)(enabled?|disabled?|skip|auto|use|mock|fake|dry|debug|bypass|tracing|proxy)(_|$)")
_OF_A_MISSING_VALUE = re.compile(r"(?i)\bNone|api.?key|credential|environment|not set")


@dataclass(frozen=True)
class Miss:
    """A variable that was looked up with no default, and not found. `line` is in the agent's own code, if that did."""

    name: str
    line: tuple[str, int] | None

    @property
    def kept_as(self) -> str | None:
        """The name that the result was assigned to."""
        assigned = re.match(r"\s*(?:self\.)?(\w+)\s*(?::[^=]+)?=", linecache.getline(*self.line)) if self.line else None
        return assigned[1] if assigned else None


_misses: ContextVar[dict[Miss, None] | None] = ContextVar("misses", default=None)
_is_loading = ContextVar("is_loading", default=False)
_missed_on_import: dict[Miss, None] = {}
_lent: set[tuple[str, str]] = set()


def missing_key(error: BaseException) -> str | None:
    """The unset API key that an error complains of, if any."""
    return next((name for name in _KEY_NAME.findall(str(error)) if not os.environ.get(name)), None)


def missing_key_message(name: str, role: str = "agent") -> str:
    return (
        f"The {role}'s model needs {name}, which is not set. Set it, rerun a recording with --playback, "
        "or use `simhuman fuzz`, which needs no key."
    )


@contextmanager
def watching(misses: dict[Miss, None]) -> Iterator[None]:
    """Collect the variables that this code looks up in vain."""
    _patch_lookups()
    token = _misses.set(misses)
    try:
        yield
    finally:
        _misses.reset(token)


@cache
def _patch_lookups() -> None:
    """Patch `os.environ` and `getpass` for good, since a module may keep them. Both act only for the agent's code."""
    environment: Any = type(os.environ)
    read, ask = environment.__getitem__, getpass.getpass

    def watched(self: Any, name: Any) -> Any:
        if (misses := _misses.get()) is None or self is not os.environ:
            return read(self, name)
        value = None
        try:
            value = read(self, name)
        finally:
            if not value and (miss := _miss(name, sys._getframe(1))):
                misses[miss] = None
        if (name, value) in _lent and _caller(sys._getframe(1)).f_globals.get("__package__") == "dotenv":
            raise KeyError(name)  # so that the value in a .env file replaces it
        return value

    def unasked(prompt: str = "Password: ", stream: Any = None, **options: Any) -> str:
        return _typed_key(prompt) if _is_loading.get() else ask(prompt, stream, **options)

    environment.__getitem__, getpass.getpass = watched, unasked


def _is_plumbing(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc")


def _caller(frame: FrameType) -> FrameType:
    while _is_plumbing(frame) and frame.f_back:
        frame = frame.f_back
    return frame


def _miss(name: str, frame: FrameType) -> Miss | None:
    if _is_plumbing(frame) and (frame.f_locals.get("default") or frame.f_code.co_name == "setdefault"):
        return None
    caller = _caller(frame)
    is_own = not is_library_file(file := caller.f_code.co_filename)
    return Miss(name, (file, caller.f_lineno) if is_own else None)


def _typed_key(prompt: str) -> str:
    """The placeholder to type at a prompt. It is named after the variable in the prompt, or the last one missed."""
    latest = [miss.name for miss in _misses.get() or () if miss.line and SECRET.search(miss.name)][-1:]
    name = next(iter(re.findall(r"\b[A-Z0-9]+_[A-Z0-9_]+\b", prompt) or latest), "a typed key")
    note_given(name)
    return PLACEHOLDER_PREFIX + name


@contextmanager
def keys_typed() -> Iterator[None]:
    """Answer an `input()` that asks for a key."""
    ask = input

    def answered(prompt: object = "") -> str:
        return _typed_key(str(prompt)) if _ASKS_FOR_A_KEY.search(str(prompt)) else ask(prompt)

    with mock.patch("builtins.input", answered):
        yield


class Placeholders:
    """The placeholders that some code has been found to need. Unless they `are_told`, no report names them."""

    def __init__(self, *, are_told: bool = True) -> None:
        self._are_told = are_told
        self._kept: Values = {}
        self._guess: Values = {}
        self._guesses: Iterator[Values] = iter(())
        self._failures: list[object] = []
        self._copies: list[tuple[str, Any, str]] = []
        """A variable, and an object and its attribute that hold the None that an import got for it."""

    @property
    def is_guessing(self) -> bool:
        return bool(self._guess)

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Set the placeholders in the environment for as long as this is open."""
        values = {name: value for name, value in (self._kept | self._guess).items() if not os.environ.get(name)}
        before = set(os.environ) - values.keys()
        os.environ.update(values)
        _lent.update(values.items())
        try:
            with ExitStack() as copies:
                for name, holder, attribute in self._copies:
                    if name in values:
                        copies.enter_context(mock.patch.object(holder, attribute, values[name]))
                yield
        finally:
            _lent.difference_update(values.items())
            for name in set(os.environ) - before:  # the agent may have copied one to another variable
                if (value := os.environ.get(name, "")) == values.get(name) or value.startswith(PLACEHOLDER_PREFIX):
                    os.environ.pop(name, None)

    def load(self, load: Callable[[], T], reset: Callable[[], None] = lambda: None) -> T:
        """Call `load` until it works, or no placeholder is left to try. `reset` is called between two tries."""
        token = _is_loading.set(True)
        try:
            while True:
                misses: dict[Miss, None] = {}
                try:
                    with self.lent(), watching(misses):
                        loaded = load()
                except (Exception, SystemExit) as error:
                    if not self.learn(error, misses):
                        raise
                    reset()
                except BaseException:  # it was stopped, so it got further than before
                    self.learn(None, misses)
                    raise
                else:
                    self.learn(None, misses)
                    return loaded
                finally:
                    _missed_on_import.update(dict.fromkeys(miss for miss in misses if miss.line))
        finally:
            _is_loading.reset(token)

    def learn(self, error: BaseException | None, misses: dict[Miss, None]) -> bool:
        """Take in how a try ended, and say whether there are other placeholders to try it with."""
        failure = error and (type(error), str(error), [(frame.f_code, line) for frame, line in _frames(error)])
        if self._guess and failure != self._failures[-1]:
            self._kept |= self._guess
            note_given(*self._guess if self._are_told else ())
            self._guesses = iter(())
        self._guess = {}
        if error is None or isinstance(error, SimhumanError | ImportError | SyntaxError | NameError):
            return False
        if failure not in self._failures and (guesses := list(self._guesses_for(error, list(misses)))):
            self._failures.append(failure)
            self._guesses = iter(guesses)
        self._guess = next(self._guesses, {})
        return bool(self._guess)

    def _guesses_for(self, error: BaseException, misses: list[Miss]) -> Iterator[Values]:
        """The placeholders that may get past an error, the likeliest first."""
        if fields := {name: value for name, value in _required_fields(error) if name not in self._kept}:
            yield fields
        text = str(error)
        for name, value in self._kept.items():
            if "simhuman-" in value and value in text and not isinstance(error, OSError):  # it is of the wrong type
                texts = dict.fromkeys(texts_for(name))
                yield from ({name: following} for tried, following in pairwise(texts) if tried == value)
        misses = [*self._copies_used(error), *misses]
        unset = [miss for miss in misses if miss.name not in self._kept and not os.environ.get(miss.name)]
        named = [word for word in re.findall(r"\w+", text) if any(word == miss.name for miss in unset)]
        if (key := missing_key(error)) and key not in self._kept:
            named.append(key)
        likely = [miss.name for miss in reversed(unset) if _may_explain(miss, error)]
        names = list(dict.fromkeys([*named, *likely]))
        yield from ({name: next(texts_for(name))} for name in names)
        for count in range(2, len(names) + 1):  # one test may ask for several
            yield {name: next(texts_for(name)) for name in names[:count]}

    def _copies_used(self, error: BaseException) -> Iterator[Miss]:
        """The variables that a module missed on import, and whose None the code that failed may have used."""
        frames = [frame for frame, _ in _frames(error) if not is_library_file(frame.f_code.co_filename)]
        for miss in list(_missed_on_import) if frames else ():
            name = miss.kept_as or ""
            for frame in (frame for frame in frames if name in frame.f_code.co_names):
                module = sys.modules.get(frame.f_globals.get("__name__", ""))
                for holder in (module, *frame.f_globals.values(), *frame.f_locals.values()):
                    is_own = inspect.ismodule(holder) or is_own_code(getattr(holder, "__module__", None))
                    if is_own and inspect.getattr_static(holder, name, "") is None:
                        self._copies.append((miss.name, holder, name))
                        yield miss


def _frames(error: BaseException) -> list[tuple[FrameType, int]]:
    return list(traceback.walk_tb(error.__traceback__))


def _may_explain(miss: Miss, error: BaseException) -> bool:
    """Whether the lack of a variable may have caused an error that does not name it."""
    if miss.line is None:
        is_a_key = SECRET.search(miss.name) and not miss.name.startswith(("LANGSMITH", "LANGCHAIN"))
        return bool(is_a_key and _OF_A_MISSING_VALUE.search(str(error)))
    frame, line = _frames(error)[-1]
    is_deliberate = re.search(r"\b(raise|assert)\b", linecache.getline(frame.f_code.co_filename, line))
    is_refusal = isinstance(error, SystemExit) or (is_deliberate and frame.f_code.co_filename == miss.line[0])
    is_on_that_line = any((frame.f_code.co_filename, line) == miss.line for frame, line in _frames(error))
    is_likely = is_refusal or is_on_that_line or _OF_A_MISSING_VALUE.search(str(error))
    return bool(is_likely) and not _SWITCH.search(miss.name)


def _required_fields(error: BaseException | None) -> Iterator[tuple[str, str]]:
    """The variables that a class of pydantic-settings lacks. It reads a copy of the environment, so it is not seen."""
    seen = set()  # an error that is raised again from its own handler is its own cause
    while error is not None and not isinstance(error, ValidationError) and id(error) not in seen:
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    if not isinstance(error, ValidationError):
        return
    places = [item["loc"] for item in error.errors() if item["type"] == "missing"]
    kinds: list[Any] = [type(value) for frame, _ in _frames(error) for value in frame.f_locals.values()]
    for kind in [kind for kind in kinds if hasattr(kind, "settings_customise_sources")][-1:]:
        for name, field in kind.model_fields.items():
            alias = field.validation_alias
            alias = alias.choices[0] if isinstance(alias, AliasChoices) else alias
            variable = alias if isinstance(alias, str) else kind.model_config.get("env_prefix", "") + name
            variable = variable if kind.model_config.get("case_sensitive") else variable.upper()
            if any(place[0] in (name, alias) for place in places):
                with suppress(LookupError, ValueError):
                    yield variable, _as_text(value_for(variable, type_of(field)))


def _as_text(value: Any) -> str:
    data = to_jsonable_python(value.get_secret_value() if hasattr(value, "get_secret_value") else value)
    return data if isinstance(data, str) else json.dumps(data)
