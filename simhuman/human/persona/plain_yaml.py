"""Reads YAML as text, lists and mappings, and nothing else: `no` and `01234` stay as typed, and no object is built."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from simhuman.errors import UsageError

MAX_FILE_BYTES = 256 * 1024
MAX_NESTING = 20
# These two count an alias as all that it stands for.
MAX_VALUES = 10_000
MAX_CHARACTERS = 1_000_000

_HARMLESS_TAGS = {None, "!"} | {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "timestamp", "seq", "map")
}
_NUMBER_SIGN = re.compile(r" +#\d")
_QUOTE_IT = "If it is meant as text, put the value in quotes."


@dataclass(frozen=True)
class Node:
    """A value and its line. In a mapping, that is the line of its key."""

    value: "str | list[Node] | dict[str, Node]"
    line: int

    @property
    def children(self) -> "list[Node]":
        if isinstance(self.value, str):
            return []
        return list(self.value.values()) if isinstance(self.value, dict) else self.value

    def data(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.data() for key, child in self.value.items()}
        return self.value if isinstance(self.value, str) else [child.data() for child in self.value]

    def line_of(self, keys: Sequence[str]) -> int:
        """The line of the deepest of these nested keys that exists."""
        if keys and isinstance(self.value, dict):
            for key, child in self.value.items():
                if key.casefold() == keys[0].casefold():
                    return child.line_of(keys[1:])
        return self.line


def read_yaml(path: Path) -> Node:
    """The file's one document. An empty file gives empty text."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"{path}: the file is larger than the limit of {MAX_FILE_BYTES // 1024} KiB. Shorten it.")
    try:
        return _Builder(path, _events(path, content)).document()
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise refusal(path, line, f"this is not readable text ({error.reason}). Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, error) from None


def refusal(path: Path, line: int, message: str) -> UsageError:
    return UsageError(f"{path}, line {line}: {message}")


def _events(path: Path, content: bytes) -> Iterator[Any]:
    parser: Any = yaml.BaseLoader(content)
    try:
        while parser.check_event():
            yield parser.get_event()
    except (ValueError, OverflowError):
        # PyYAML passes an escape such as "\U99999999" to chr() unchecked.
        raise refusal(
            path, parser.line + 1, "an escape names no character. Put the value in 'single quotes'."
        ) from None


def _syntax_error(path: Path, error: yaml.MarkedYAMLError) -> UsageError:
    problem, context = error.problem or "", error.context or ""
    # For something left open, the parser only notices further down.
    left_open = any(part in context for part in ("quoted scalar", "simple key", "flow sequence", "flow mapping"))
    mark = (error.context_mark if left_open else None) or error.problem_mark
    if "'\\t'" in problem:
        message = "YAML does not allow a tab here. Replace it with spaces."
    elif "'`'" in problem:
        message = "a backtick cannot start a line or a value. Remove the ``` fence, or put the value in quotes."
    elif mark and mark.buffer and ":\xa0" in "".join(mark.buffer.splitlines()[max(mark.line - 1, 0) : mark.line + 1]):
        message = "a no-break space follows a colon on this line or the one above. Replace it with a plain space."
    elif "mapping values are not allowed" in problem:
        message = 'a colon is out of place. Put a value that holds ": " in quotes, and line up the keys.'
    elif "simple key" in context:
        message = 'this line has no key. Write "key: value", with a space after the colon.'
    elif left_open:
        message = f"a quote, bracket or escape is not complete ({problem}). Close it, or put the value in 'quotes'."
    else:
        message = f"this is not valid YAML ({problem}). Line up the keys, and quote a value that starts with a symbol."
    return refusal(path, mark.line + 1 if mark else 1, message)


class _Builder:
    """Builds nodes straight from parser events, so that a limit stops the parser as soon as it is passed."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self._path = path
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self._characters = 0

    def document(self) -> Node:
        document = Node("", 1)
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, depth=0)
                if node.value and document.value:
                    raise refusal(self._path, node.line, 'a second document starts after "---". Give it its own file.')
                document = node if node.value else document
        return document

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise refusal(self._path, line, f'"*{event.anchor}" names no complete anchor above it. {_QUOTE_IT}')
            node = Node(self._anchors[event.anchor].value, line)
            self._count(node, depth, line)
            return node
        if event.tag not in _HARMLESS_TAGS:
            tag = event.tag.replace("tag:yaml.org,2002:", "!!")
            raise refusal(self._path, line, f'the tag "{tag}" is not allowed. Remove it. {_QUOTE_IT}')
        end: Any = event.end_mark
        if isinstance(event, yaml.ScalarEvent) and not event.style and _NUMBER_SIGN.match(end.buffer, end.pointer):
            raise refusal(self._path, line, f'"#" starts a comment, so the number after it would be lost. {_QUOTE_IT}')
        node = Node(event.value if isinstance(event, yaml.ScalarEvent) else "", line)
        self._count(node, depth, line)
        if isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._items(depth + 1)), line)
        elif isinstance(event, yaml.MappingStartEvent):
            node = Node(self._mapping(depth + 1), line)
        if event.anchor:
            if node.value == "":
                raise refusal(self._path, line, f'"&{event.anchor}" is an anchor with no value. {_QUOTE_IT}')
            self._anchors[event.anchor] = node
        return node

    def _items(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth)

    def _mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, tuple[str, Node]] = {}
        merged: dict[str, tuple[str, Node]] = {}
        items = self._items(depth)
        for key in items:
            value = next(items)
            if not isinstance(key.value, str):
                raise refusal(self._path, key.line, f"a key must be text, not a list or {{...}}. {_QUOTE_IT}")
            name = key.value.strip()
            if name == "<<":
                merged = self._merged(value) | merged
            elif first := own.get(name.casefold()):
                message = f'the key "{name}" is a duplicate of the one on line {first[1].line}. Keep one of them.'
                raise refusal(self._path, key.line, message)
            else:
                own[name.casefold()] = (name, Node(value.value, key.line))
        return dict((merged | own).values())

    def _merged(self, value: Node) -> dict[str, tuple[str, Node]]:
        merged: dict[str, tuple[str, Node]] = {}
        for source in value.value if isinstance(value.value, list) else [value]:
            if not isinstance(source.value, dict):
                raise refusal(self._path, value.line, '"<<" merges mappings only. Write "<<: *anchor".')
            for name, node in source.value.items():
                merged.setdefault(name.casefold(), (name, node))
        return merged

    def _count(self, node: Node, depth: int, line: int) -> None:
        self._values += 1
        if isinstance(node.value, str | dict):
            self._characters += len("".join(node.value))
        if depth > MAX_NESTING:
            raise refusal(self._path, line, f"the nesting is deeper than the limit of {MAX_NESTING}. Flatten it.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise refusal(
                self._path, line, f"with its aliases expanded, the file passes the limit of {limit}. Trim it."
            )
        for child in node.children:
            self._count(child, depth + 1, line)
