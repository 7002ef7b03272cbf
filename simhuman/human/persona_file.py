"""Reads YAML as text, lists and mappings, and nothing else: `no` and `01234` stay as typed, and no object is built."""

import re
from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

import yaml
from yaml.composer import ComposerError
from yaml.constructor import BaseConstructor

from simhuman._util.files import PERSONA, read_limited
from simhuman.errors import UsageError

MAX_NESTING = 20
# These two count an alias as all that it stands for.
MAX_VALUES = 10_000
MAX_CHARACTERS = 1_000_000
NULLS = ("~", "null", "Null", "NULL")

_HARMLESS_TAGS = {None, "!"} | {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "timestamp", "seq", "map")
}
_NUMBER_SIGN = re.compile(r" +#\d")
_QUOTE_IT = "If it is meant as text, put the value in quotes."
_Pairs = dict[str, tuple[yaml.Node, yaml.Node]]  # by key, in lower case


class BadField(UsageError):
    """A bad persona field. `keys` lead to it, so that a file can name its line."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


def data_of(root: yaml.Node) -> Any:
    return BaseConstructor().construct_document(root)


def read_yaml(path: Path) -> yaml.Node:
    """The file's one document. An empty file gives empty text."""
    content = read_limited(path, PERSONA)
    try:
        return _Loader(content).only_document()
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise refusal(path, line, f"this is not readable text ({error.reason}). Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, error) from None


def line_of(node: yaml.Node, keys: Sequence[str]) -> int:
    """The line of the deepest of these nested keys that exists."""
    deepest = node
    for name in keys:
        if isinstance(node, yaml.SequenceNode) and name.isdigit() and int(name) < len(node.value):
            deepest = node = node.value[int(name)]
            continue
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        if not (pair := next((pair for pair in pairs if pair[0].value.casefold() == name.casefold()), None)):
            break
        deepest, node = pair
    return deepest.start_mark.line + 1


def refusal(path: Path, line: int, message: str) -> UsageError:
    return UsageError(f"{path}, line {line}: {message}")


def _syntax_error(path: Path, error: yaml.MarkedYAMLError) -> UsageError:
    problem, context = error.problem or "", error.context or ""
    # For something left open, the parser only notices further down.
    left_open = any(part in context for part in ("quoted scalar", "simple key", "flow sequence", "flow mapping"))
    mark = (error.context_mark if left_open else None) or error.problem_mark
    if isinstance(error, ComposerError):
        message = problem
    elif "'\\t'" in problem:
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


def _error(at: Any, message: str) -> ComposerError:
    return ComposerError(problem=message, problem_mark=at.start_mark)


class _Loader(yaml.BaseLoader):
    """Checks each node as it is composed, so that a limit stops the parser as soon as it is passed."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._values = self._characters = 0
        self._open: list[tuple[_Pairs, _Pairs]] = []  # the own and the merged pairs of each unfinished node

    def only_document(self) -> yaml.Node:
        root: yaml.Node = yaml.ScalarNode("", "")
        try:
            # Not get_node(): it forgets the anchors at "---", and reads on before a second document can be refused.
            while self.check_event():
                if not self.check_event(yaml.NodeEvent):
                    self.get_event()  # type: ignore[no-untyped-call]
                elif (node := self.compose_node(None, None)).value:
                    if root.value:
                        raise _error(node, 'a second document starts after "---". Give it its own file.')
                    root = node
        except (ValueError, OverflowError):
            # PyYAML passes an escape such as "\U99999999" to chr() unchecked.
            message = "an escape names no character. Put the value in 'single quotes'."
            raise ComposerError(problem=message, problem_mark=self.get_mark()) from None
        return root

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if not self.check_event(yaml.AliasEvent):
            node = self._compose_value(event, parent, index)
        elif event.anchor in self.anchors:
            node = copy(super().compose_node(parent, index))
            node.start_mark = event.start_mark  # an error points at the alias, not at its anchor
            self._count(event, node.value, len(self._open))
        else:
            raise _error(event, f'"*{event.anchor}" names no complete anchor above it. {_QUOTE_IT}')
        if isinstance(index, yaml.Node):  # the key, when this node is a value in a mapping
            self._add_pair(index, node)
        return node

    def _compose_value(self, event: Any, parent: Any, index: Any) -> yaml.Node:
        if event.tag not in _HARMLESS_TAGS:
            tag = event.tag.replace("tag:yaml.org,2002:", "!!")
            raise _error(event, f'the tag "{tag}" is not allowed. Remove it. {_QUOTE_IT}')
        end = event.end_mark
        if isinstance(event, yaml.ScalarEvent) and not event.style and _NUMBER_SIGN.match(end.buffer, end.pointer):
            raise _error(event, f'"#" starts a comment, so the number after it would be lost. {_QUOTE_IT}')
        self._count(event, getattr(event, "value", ""), len(self._open))
        # PyYAML would name the node before it is complete, which allows a cycle, and would refuse a reused name.
        anchor, event.anchor = event.anchor, None
        self._open.append(({}, {}))
        node = super().compose_node(parent, index)
        own, merged = self._open.pop()
        if isinstance(node, yaml.MappingNode):
            node.value = list((merged | own).values())
        if anchor:
            if node.value == "":
                raise _error(node, f'"&{anchor}" is an anchor with no value. {_QUOTE_IT}')
            self.anchors[anchor] = node
        return node

    def _add_pair(self, key: yaml.Node, value: yaml.Node) -> None:
        own, merged = self._open[-1]
        if not isinstance(key, yaml.ScalarNode):
            raise _error(key, f"a key must be text, not a list or {{...}}. {_QUOTE_IT}")
        name = key.value.strip()
        if name == "<<":
            # PyYAML's own merge would reorder the facts of "<<: [*a, *b]", and would keep both "Tea" and "tea".
            added: _Pairs = {}
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(source, yaml.MappingNode):
                    raise _error(value, '"<<" merges mappings only. Write "<<: *anchor".')
                for pair in source.value:
                    added.setdefault(pair[0].value.casefold(), pair)
            self._open[-1] = own, added | merged
        elif first := own.get(name.casefold()):
            line = first[0].start_mark.line + 1
            raise _error(key, f'the key "{name}" is a duplicate of the one on line {line}. Keep one of them.')
        else:
            own[name.casefold()] = yaml.ScalarNode(key.tag, name, key.start_mark), value

    def _count(self, event: yaml.Event, value: str | list[Any], depth: int) -> None:
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if depth > MAX_NESTING:
            raise _error(event, f"the nesting is deeper than the limit of {MAX_NESTING}. Flatten it.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise _error(event, f"with its aliases expanded, the file passes the limit of {limit}. Trim it.")
        for item in value if isinstance(value, list) else []:
            if isinstance(item, tuple):
                key, item = item
                self._characters += len(key.value)
            self._count(event, item.value, depth + 1)
