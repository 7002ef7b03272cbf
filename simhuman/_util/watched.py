"""A value that notes what the agent does to it: the keys that it asks for, and what it compares each part with.

Its text is JSON that names it. So it is found again after a checkpoint, a validator or a JSON parser has copied it.
"""

import dis
import json
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import wraps
from traceback import walk_stack
from types import FrameType
from typing import Any, Self, TypeVar
from unittest import mock

from pydantic import BaseModel, PydanticUserError

from simhuman._util.json_data import Schema, branches, choices, inline
from simhuman._util.user_code import is_library_file, is_own_code, package_of

T = TypeVar("T")
Path = tuple[str | int, ...]
"""The keys that lead to a part of a value. `EACH` stands for every item of a list, and `JSON` for a text's content."""
EACH, JSON = "*", "{json}"
_TEXT, _OBJECT = "simhuman_text", "simhuman_object"
_AS_TEXT = re.compile(rf'\{{"{_TEXT}": (\d+)\}}')
_KINDS = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
_DEEPEST = 6
_MOST_NAMED = 50
_lock = threading.RLock()
_handed_out: list[tuple["Watch", Path]] = []


@dataclass
class Use:
    """What the code did with one part of a value."""

    constants: list[Any] = field(default_factory=list)
    """The texts and flags that it was compared with."""
    is_tested: bool = False
    """It was taken for true or false."""
    is_required: bool = False
    kind: str | None = None
    """Its JSON type, where a method or a default has shown it."""
    schema: Schema | None = None
    """That of the class which validated it. A part that was given to a class has its field's name as the title."""


@dataclass(eq=False)
class Watch:
    """One value, for one conversation. The parts in `fixed` have real values, so that other branches are taken."""

    fixed: Mapping[Path, Any] = field(default_factory=dict)
    uses: dict[Path, Use] = field(default_factory=dict)

    def at(self, path: Path = (), *, as_object: bool = False) -> Any:
        """The value to hand out for a part."""
        self.use(path)
        if path in self.fixed:
            return self.fixed[path]
        _handed_out.append((self, path))
        number = len(_handed_out) - 1
        made = _Object({_OBJECT: number}) if as_object else _Text(json.dumps({_TEXT: number}))
        made.watch, made.path, made.number = self, path, number
        return made

    def use(self, path: Path) -> Use:
        return self.uses.setdefault(path, Use())

    def is_quoted(self, path: Path, text: str) -> bool:
        return any(_handed_out[int(number)] == (self, path) for number in re.findall(rf"{_TEXT}\W+(\d+)", text))

    def compared(self, path: Path, values: Sequence[Any]) -> None:
        use = self.use(path)
        for value in (item.value if issubclass(type(item), Enum) else item for item in values):
            is_a_word = type(value) is str and not value.startswith(("__", "{"))
            if (is_a_word or type(value) is bool) and value not in use.constants:
                use.constants.append(value)

    def validated(self, path: Path, schema: Schema) -> None:
        use, first = self.use(path), branches(schema)[0]
        use.schema, use.kind = schema, first.get("type")
        self.compared(path, [True] if use.kind == "boolean" else choices(schema))
        for name, part in first.get("properties", {}).items():
            self.use((*path, name)).is_required |= name in first.get("required", ())
            self.validated((*path, name), part)
        if isinstance(first.get("items"), dict):
            self.validated((*path, EACH), first["items"])


def merged(watches: Sequence[Watch]) -> dict[Path, Use]:
    """All that was done to each part, in any of some conversations."""
    whole = Watch()
    for path, use in (item for watch in watches for item in watch.uses.items()):
        whole.compared(path, use.constants)
        known = whole.use(path)
        known.is_tested, known.is_required = known.is_tested or use.is_tested, known.is_required or use.is_required
        known.kind, known.schema = known.kind or use.kind, known.schema or use.schema
    return whole.uses


def parts_of(uses: Mapping[Path, Use], path: Path) -> list[str | int]:
    return [other[-1] for other in uses if other and other[:-1] == path]


def branch_values(path: Path, use: Use) -> list[Any]:
    """The values that may send the code another way than a watched value goes, which is true and equal to nothing."""
    if use.kind in ("number", "integer") and not use.constants:
        return [0, 1_000_000]
    if not path:
        return []
    if True in use.constants:
        return [*use.constants, True, False]
    return [*use.constants, False] if use.is_tested else [*use.constants]


def explore(
    play: Callable[[Watch], T], values: Callable[[Path, Use], list[Any]] = branch_values
) -> Iterator[tuple[Watch, T]]:
    """Play with a watched value, and again with each of the `values` that come to light in the place of its part."""
    waiting: list[dict[Path, Any]] = [{}]
    tried: set[str] = set()
    for fixed in waiting:
        result = play(watch := Watch(fixed))
        yield watch, result
        new = [(path, value) for path, use in watch.uses.items() if path not in fixed for value in values(path, use)]
        new = list({repr(pair): pair for pair in new if repr(pair) not in tried}.values())
        tried.update(map(repr, new))
        together = dict(reversed(new))  # a validator may look at several parts at once
        if len(together) > 1:
            waiting.append(fixed | together)
        waiting += [fixed | {path: value} for path, value in new]


def _by_agent(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method for the agent's own code. To a library, the value is the text or the dict that it is made of."""

    @wraps(method)
    def either(self: Any, /, *args: Any, **options: Any) -> Any:
        plain = getattr(str if issubclass(type(self), str) else dict, method.__name__, None)
        if plain is None or not is_library_file(sys._getframe(1).f_code.co_filename):
            return method(self, *args, **options)
        return plain(self, *args, **options)

    return either


class _Watched:
    watch: Watch
    path: Path
    number: int

    def _is(self, kind: str) -> Self:
        self.watch.use(self.path).kind = kind
        return self

    def _part(self, key: Any, *, is_required: bool = False) -> Any:
        path = (*self.path, key if type(key) in (str, int) else str(key))
        self.watch.use(path).is_required |= is_required
        return self.watch.at(path)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """It passes for what the agent asks `isinstance` about."""
        frame = sys._getframe(1)
        for kind in () if is_library_file(frame.f_code.co_filename) else _named_at(frame):
            if kind is bool:
                self.watch.compared(self.path, [True])
            elif kind is dict or kind is list:
                return kind
        return type(self)

    def __bool__(self) -> bool:
        self.watch.use(self.path).is_tested |= not is_library_file(sys._getframe(1).f_code.co_filename)
        return True

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @_by_agent
    def __len__(self) -> int:
        frame = sys._getframe(2)
        # A `match` asks for the length first, and gives up if there are fewer keys than its pattern has.
        return 99 if dis.opname[frame.f_code.co_code[frame.f_lasti]] == "GET_LEN" else 1

    @_by_agent
    def __iter__(self) -> Iterator[Any]:
        return iter([self._part(EACH)])

    @_by_agent
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self
        return self.number if key == _OBJECT else self._part(key, is_required=True)

    @_by_agent
    def get(self, key: Any, default: Any = None) -> Any:
        part = self._part(key)
        if issubclass(type(part), _Watched) and type(default) in _KINDS:
            part._is(_KINDS[type(default)])
        return part

    @_by_agent
    def keys(self) -> list[str]:
        self._is("object")
        return [_OBJECT]

    @_by_agent
    def items(self) -> list[tuple[str, int]]:
        self._is("object")
        return [(_OBJECT, self.number)]

    @_by_agent
    def values(self) -> list[Any]:
        return [self._is("object")._part(EACH)]

    @_by_agent
    def copy(self) -> Self:
        return self

    pop = get


class _Object(_Watched, dict[str, int]):
    @_by_agent
    def __contains__(self, key: Any) -> bool:
        return self._part(key) is not False

    def __setitem__(self, key: Any, value: Any) -> None:
        """What the agent adds tells nothing of what it has to be given."""


class _Text(_Watched, str):
    def __eq__(self, other: object) -> bool:
        if _package_at(sys._getframe(1)) != "simhuman":
            self.watch.compared(self.path, [other])
        return str.__eq__(self, other) is True

    def __ne__(self, other: object) -> bool:
        if _package_at(sys._getframe(1)) != "simhuman":
            self.watch.compared(self.path, [other])
        return str.__eq__(self, other) is not True

    def __hash__(self) -> int:
        """A set or a dict compares with nothing unless the hashes agree, so look at those that the line names."""
        frame = sys._getframe(1)
        if _package_at(frame) != "simhuman":
            for held in _named_at(frame):
                if type(held) in (set, frozenset, dict, tuple) and not _holds_a_watched(held, 3):
                    in_order = sorted(held, key=repr) if isinstance(held, set | frozenset) else held
                    self.watch.compared(self.path, in_order)
        return str.__hash__(self)

    @_by_agent
    def __str__(self) -> str:
        return self

    @_by_agent
    def __contains__(self, word: Any) -> bool:
        return self.startswith(word)  # type: ignore[no-any-return]

    def startswith(self, words: Any, *bounds: Any) -> Any:
        frame = sys._getframe(1)
        if not is_library_file(frame.f_code.co_filename) or frame.f_globals is globals():
            self._is("string").watch.compared(self.path, words if type(words) is tuple else [words])
        return False

    @_by_agent
    def split(self, sep: Any = None, maxsplit: int = -1) -> list[str]:
        return [self._is("string"), *[""] * max(maxsplit, 0)]

    @_by_agent
    def partition(self, sep: Any) -> tuple[str, str, str]:
        return self._is("string"), "", ""

    def _as_number(self, *other: Any) -> int:
        self._is("number")
        return 1

    endswith = startswith
    __int__ = __round__ = __lt__ = __le__ = __gt__ = __ge__ = __sub__ = __truediv__ = _as_number  # type: ignore[assignment]

    def __float__(self) -> float:
        return float(self._as_number())

    def __format__(self, spec: str) -> str:
        return format(self._as_number(), spec) if re.search(r"[,df%]$", spec) else str.__format__(self, spec)


def _keeping_the_watch(name: str) -> Callable[..., Any]:
    def method(self: _Text, *args: Any) -> _Text:
        return self._is("string")

    method.__name__ = name
    return _by_agent(method)


for _name in "strip lstrip rstrip lower upper casefold title capitalize replace removeprefix removesuffix".split():  # noqa: SIM905
    setattr(_Text, _name, _keeping_the_watch(_name))


def _package_at(frame: FrameType) -> str:
    return package_of(frame.f_globals.get("__name__"))


def _named_at(frame: FrameType) -> list[Any]:
    """The constants and the variables of the expression that is being worked out, with their attributes."""
    instructions = list(dis.get_instructions(frame.f_code))
    here = [item for item in instructions if item.offset <= frame.f_lasti][-1].positions
    lines = range((here and here.lineno) or 0, ((here and here.end_lineno) or 0) + 1)
    loads = [item for item in instructions if "LOAD" in item.opname and item.positions and item.positions[0] in lines]
    values = [item.argval for item in loads if item.opname == "LOAD_CONST"]
    arguments = (item.argval for item in loads if item.opname != "LOAD_CONST")
    names = [name for given in arguments for name in (given if type(given) is tuple else [given]) if type(name) is str]
    keys = [value for value in values if type(value) is str]
    spaces = [frame.f_builtins | frame.f_globals | dict(frame.f_locals)]
    for _ in range(3):
        found = [space[name] for space in spaces for name in names if name in space]
        for value in found:  # of a dict that the line looks into, only that entry counts
            entries = [value[key] for key in keys if key in value] if type(value) is dict else []
            if not entries:
                values.append(value)
            elif len(found) < _MOST_NAMED:  # a dict may hold itself
                found += entries
        owners = (owner for value in found if not issubclass(type(value), _Watched) for owner in (value, type(value)))
        spaces = [getattr(owner, "__dict__", {}) for owner in owners]
    return values


def _holds_a_watched(value: Any, depth: int) -> bool:
    parts = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return issubclass(type(value), _Watched) or (depth > 0 and any(_holds_a_watched(item, depth - 1) for item in parts))


def _source_of(value: Any) -> tuple[Watch, Path] | None:
    """The part that a value is, or is a copy of. The JSON in a watched text is a part of that text."""
    if issubclass(type(value), _Watched):
        return value.watch, value.path
    found = _AS_TEXT.fullmatch(value) if type(value) is str else None
    keys = value if type(value) is dict else {}
    number = int(found[1]) if found else keys.get(_OBJECT, keys.get(_TEXT))
    if type(number) is not int or number >= len(_handed_out):
        return None
    watch, path = _handed_out[number]
    return watch, (*path, JSON) if _TEXT in keys else path


def _revived(value: Any, depth: int = _DEEPEST) -> Any:
    """The same data, with a watched value in the place of each copy of one."""
    if issubclass(type(value), _Watched) or not depth:
        return value
    if (source := _source_of(value)) is not None and (type(value) is str or len(value) == 1):
        return source[0].at(source[1], as_object=type(value) is dict)
    held: Any = vars(value) if isinstance(value, BaseModel) else value
    if type(held) in (dict, list):
        for key in list(held) if type(held) is dict else range(len(held)):
            held[key] = _revived(held[key], depth - 1)
    return tuple(_revived(item, depth - 1) for item in value) if type(value) is tuple else value


def _note_validation(kind: type[BaseModel], data: Any, *, is_json: bool = False) -> None:
    """A class of the agent's own that is given watched data shows the schema of that data."""
    if not is_own_code(kind.__module__):
        return
    if is_json and isinstance(data, str) and (found := _AS_TEXT.search(data)):
        data = {_TEXT: int(found[1])}
    whole = _source_of(data)
    parts = {name: _source_of(item) for name, item in data.items()} if type(data) is dict and not whole else {}
    with suppress(PydanticUserError):
        schema = inline(kind.model_json_schema()) if whole or any(parts.values()) else {}
        if whole is not None:
            whole[0].validated(whole[1], schema)
        for name, source in parts.items():
            if source is not None and name in schema.get("properties", ()):
                source[0].validated(source[1], schema["properties"][name] | {"title": name})


@contextmanager
def watching(decoders: Sequence[tuple[Any, str]]) -> Iterator[None]:
    """Watched values are for use in here. `decoders` are the framework's methods that return copies of data."""
    construct, validate = BaseModel.__init__, vars(BaseModel)["model_validate"].__func__
    validate_json = vars(BaseModel)["model_validate_json"].__func__

    @wraps(construct)
    def constructing(model: BaseModel, /, **data: Any) -> None:
        _note_validation(type(model), data)
        construct(model, **data)
        if is_own_code(type(model).__module__):
            _revived(model)

    def validating(original: Any) -> Any:
        def method(kind: type[BaseModel], /, *args: Any, **options: Any) -> Any:
            _note_validation(kind, args[0] if args else None, is_json=original is validate_json)
            return original(kind, *args, **options)

        return classmethod(method)

    def reviving(decode: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(decode)
        def decoding(*args: Any, **options: Any) -> Any:
            callers = (_package_at(frame) for frame, _ in walk_stack(sys._getframe(1)))
            is_ours = next((package for package in callers if package != "json"), "") == "simhuman"
            return decode(*args, **options) if is_ours else _revived(decode(*args, **options))

        return decoding

    changes: list[tuple[Any, str, Any]] = [(BaseModel, "__init__", constructing)]
    changes += [(BaseModel, method.__name__, validating(method)) for method in (validate, validate_json)]
    for owner, name in (*decoders, (json.JSONDecoder, "raw_decode")):
        changes.append((owner, name, reviving(getattr(owner, name))))
    with _lock, ExitStack() as patches:
        is_nested = hasattr(construct, "__wrapped__")
        if not is_nested:
            for owner, name, new in changes:
                patches.enter_context(mock.patch.object(owner, name, new))
        yield
