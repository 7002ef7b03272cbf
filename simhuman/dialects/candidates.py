"""The answers that a pause invites, and which of them say yes and no. What then happens has no say in that."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from simhuman._util.json_data import inline
from simhuman._util.phrases import ACTION_WORD, APPROVAL_WORD, ASKS_FOR_CHANGES, meaning, opposite, words_in
from simhuman.dialects.payloads import ARGS_KEYS, as_data, walk
from simhuman.dialects.questions import options_in, yes_no
from simhuman.dialects.reading import CALL_ID, EACH, OwnCode, Path, Use, uses_of
from simhuman.pauses import Pause

_OFFERING_KEY = re.compile(r"options|choices|actions|decisions|responses|answers|allowed|valid|buttons", re.I)
_OFFERED_IN_TEXT = re.compile(r"(\w+(?: ?[/|] ?\w+)+)|\b(y(?:es)? or no?)\b|(?<!\w)[\"'`*](\w+)[\"'`*]", re.I)
_COMMENT_KEY = re.compile(r"comment|reason|message|feedback|note|^data$", re.I)
_TYPED_NOES = ("no", "cancel")
_MOST_NOES = 5


@dataclass
class Candidates:
    """Whole resume values. The words of `others` settle nothing. With `per_call`, each call gets a list item."""

    yes: list[Any] = field(default_factory=list)
    no: list[Any] = field(default_factory=list)
    others: list[Any] = field(default_factory=list)
    per_call: bool = False
    is_compared: bool = False
    """The code takes another way for some answers."""
    has_guessed_no: bool = False
    free_text: Any = "{text}"
    """The form in which the code reads an answer that is plain words."""

    @property
    def is_settled(self) -> bool:
        return bool(self.yes and self.no)


def candidates_for(pause: Pause, own_code: OwnCode) -> Candidates:
    if pause.schema and (declared := yes_no(inline(pause.schema))) is not None:
        return Candidates([declared.yes], [declared.no("")], is_compared=True)
    texts, offered = own_texts(pause), list(_offered(pause))
    calls = [pause.inside] if pause.inside and pause.origin.is_in_tool else pause.calls
    action = {word for name in (*(call.tool for call in calls), pause.origin.node or "") for word in words_in(name)}
    # Such a word in a name is about the review, and is not what is reviewed.
    action = {word for word in action if not APPROVAL_WORD.search(word) or word.startswith(("confirm", "accept"))}
    action -= {"confirm", "accept"} if not calls else set()
    uses = uses_of(pause.origin.callers, own_code) or {(): Use()}
    found = []
    for path, use in uses.items():
        is_whole = any(other[: len(path)] == path and other != path for other in uses)
        if use.constants or not is_whole:
            values = _values(path, use, offered, " ".join(texts), action)
            yes, no, others = (
                [_built(path, value, uses) for value in group] for group in (values.yes, values.no, values.others)
            )
            telling = sum(meaning(item, action) is not None for item in use.constants)
            rank = (values.is_settled, bool(telling), len(path), telling, len(values.others))
            whole = replace(values, yes=yes, no=no, others=others, per_call=EACH in path or CALL_ID in path)
            found.append((rank, replace(whole, is_compared=bool(use.constants) or use.is_tested)))
    best = max(found, key=lambda pair: pair[0])[1] if found else Candidates()
    return replace(best, free_text=_free_text(uses))


def _free_text(uses: dict[Path, Use], at: Path = ()) -> Any:
    keys = dict.fromkeys(path[len(at)] for path in uses if len(path) > len(at) and path[: len(at)] == at)
    named = {key: _free_text(uses, (*at, key)) for key in keys if isinstance(key, str) and key != EACH}
    return named if named and not uses.get(at, Use()).is_typed else "{text}"


def own_texts(pause: Pause) -> list[str]:
    """The texts and keys of a payload, less those that the model wrote."""
    written, parts = set(pause.model_texts()), walk(as_data(pause.value))
    items = (item for path, part in parts if set(ARGS_KEYS).isdisjoint(path[:-1]) for item in (*path[-1:], part))
    return [item for item in items if isinstance(item, str) and item not in written]


def _offered(pause: Pause) -> Iterator[Any]:
    written = set(pause.model_texts())
    for path, part in walk(as_data(pause.value)):
        if path and _OFFERING_KEY.search(str(path[-1])) and isinstance(part, list | dict):
            values = options_in({"options": part}).values()
            yield from (item for item in values if isinstance(item, str | bool) and item not in written)
    for text in own_texts(pause):
        for found in _OFFERED_IN_TEXT.finditer(text):
            words = re.split(r" ?[/|] ?| or ", next(filter(None, found.groups())))
            yield from (word for word in words if meaning(word) is not None)


def _values(path: Path, use: Use, offered: list[Any], text: str, action: set[str]) -> Candidates:
    """The candidates for one part of the answer."""
    key = next((key for key in reversed(path) if isinstance(key, str) and key not in (EACH, CALL_ID)), "")
    words = [item for item in use.constants if isinstance(item, str)]
    flags = [item for item in use.constants if isinstance(item, bool)]
    knows_words = any(meaning(word, action) is not None or word in offered for word in words)
    # A flag under a key is a boolean, whatever the text beside it says that people may type.
    is_named_so = bool(APPROVAL_WORD.search(key)) or meaning(key, action) is not None
    is_a_flag = (is_named_so or (use.is_tested and (key or not offered))) and not words and not use.is_typed
    if not knows_words and (flags or is_a_flag):
        return _flag(key, use, text, action)
    if not words and key and not re.search(r"action|decision|type|choice|answer|response|status|approv", key, re.I):
        return Candidates()
    both = [item for item in offered if item in words]
    ranked = list(dict.fromkeys([*both, *offered, *sorted(words, key=lambda word: len(word) < 2)]))
    yes, no, others = ([item for item in ranked if meaning(item, action) is kind] for kind in (True, False, None))
    yes = sorted(yes, key=lambda item: item not in words)
    no = sorted(no, key=_asks_for_changes)
    has_guessed_no = bool(yes and not no)
    if has_guessed_no:
        no = list(filter(None, [opposite(yes[0], action)]))
    elif no and not yes and not any(set(words_in(str(item))) & action for item in others):
        yes = list(filter(None, [opposite(no[0], action)])) if not others else []
    is_typed = not path and (use.is_typed or any(str(item).lower() in ("yes", "y") for item in offered))
    if no and is_typed and isinstance(no[0], str):
        no += [word for word in _TYPED_NOES if word not in action and word not in map(str.lower, map(str, no))]
    return Candidates(yes[:1], no[:_MOST_NOES], others, has_guessed_no=has_guessed_no)


def _flag(key: str, use: Use, text: str, action: set[str]) -> Candidates:
    """True says what its key or its variable says. With no such name, it answers the question."""
    for name in [key] if key else sorted(use.names):
        if (says := meaning(name, action)) is not None:
            return Candidates([says], [not says])
        if APPROVAL_WORD.search(name) and not re.search(r"not|dis|un(?=ap|au)|no_", name, re.I):
            return Candidates([True], [False])
    is_asked = APPROVAL_WORD.search(text) or re.search(r"\b(?:shall|should|may|can) i\b|\bdo you want\b", text, re.I)
    is_asked = is_asked or re.search(rf"(?:^|\s)(?=[A-Z])(?i:{ACTION_WORD.pattern})[^.]*\?", text)
    is_plain = not key or re.fullmatch(r"answer|decision|value|result|response", key)
    if is_plain and (is_asked or True in use.constants):
        return Candidates([True], [False])
    return Candidates(others=[True, False] if is_plain else [])


def _built(path: Path, value: Any, uses: dict[Path, Use], at: Path = ()) -> Any:
    """A whole answer with the value at the path, and with the other keys that the code cannot do without."""
    if at == path:
        return value
    inner = _built(path, value, uses, path[: len(at) + 1])
    if path[len(at)] == EACH or isinstance(path[len(at)], int):
        return [inner]
    beside = {
        other[-1]: use for other, use in uses.items() if other and other[:-1] == at and other[-1] != path[len(at)]
    }
    blanks = {key: "" for key, use in beside.items() if use.is_required}
    comments = blanks if not _asks_for_changes(value) else beside
    blanks |= {key: "No." for key in comments if meaning(value) is False and _COMMENT_KEY.search(str(key))}
    return {path[len(at)]: inner} | blanks


def _asks_for_changes(value: Any) -> bool:
    return not ASKS_FOR_CHANGES.isdisjoint(words_in(str(value)))
