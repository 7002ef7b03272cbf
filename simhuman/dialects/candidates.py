"""The answers that a pause invites, and which of them say yes and no. What then happens has no say in that."""

import json
import linecache
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any, Literal

from simhuman._util.json_data import inline
from simhuman._util.phrases import ACTION_WORD, APPROVAL_WORD, ASKS_FOR_CHANGES, meaning, opposite, words_in
from simhuman._util.watched import EACH, JSON, Path, Use, Watch, branch_values, merged, parts_of
from simhuman.dialects.payloads import ARGS_KEYS, as_data, walk
from simhuman.dialects.questions import options_in, yes_no
from simhuman.pauses import Pause

TEXT, ARGS, ID = "{text}", "{args}", "{id}"
"""In a resume value, these stand for the user's words, a call's arguments, and the id of a call or a question."""
PLAIN_NO = "No."
"""The words of a reviewer who gives no reason."""
ID_KEYS = ("id", "tool_call_id", "call_id", "question_id", "key", "field", "name", "question")
_OFFERING_KEY = re.compile(r"options|choices|actions|decisions|responses|answers|allowed|valid|buttons", re.I)
_OFFERED_IN_TEXT = re.compile(r"(\w+(?:(?: ?[/|] ?|,? or )\w+)+)|(?<!\w)[\"'`*](\w+)[\"'`*]", re.I)
_DESCRIBING_KEY = re.compile(r"format|expect|schema|example|respon|resume|reply|answer", re.I)
_DESCRIBED_FIELD = re.compile(r"""[{,]\s*["']?(\w+)["']?\s*:\s*([^,{}]+)""")
_DECIDING_KEY = re.compile(r"action|decision|type|choice|answer|response|status|approv|verdict", re.I)
_COMMENT_KEY = re.compile(r"comment|reason|message|feedback|note|^data$", re.I)
_EDIT_WORD = re.compile(r"edit|modif|updat|amend|change", re.I)
_ARGS_KEY = re.compile(rf"arg|param|input|data|{_EDIT_WORD.pattern}", re.I)
_NEGATED_NAME = re.compile(r"not|dis|un(?=ap|au)|no_", re.I)
_ASKS_FOR_CONSENT = re.compile(
    rf"(?i:{APPROVAL_WORD.pattern}|\b(?:shall|should|may|can) i\b|\bdo you want\b)"
    rf"|(?:^|\s)(?=[A-Z])(?i:{ACTION_WORD.pattern})[^.]*\?"
)
_PLAINEST = {"number": 1, "integer": 1, "boolean": False, "array": [], "object": {}}
_TYPED_NOES = ("no", "cancel")


@dataclass
class Candidates:
    """The resume values of one form, as `ReviewAt` takes them. The words of `others` say neither yes nor no."""

    yes: list[Any] = field(default_factory=list)
    no: list[Any] = field(default_factory=list)
    others: list[Any] = field(default_factory=list)
    edit: Any = None
    covers: Literal["one", "each"] = "one"
    is_compared: bool = False
    """The code takes another way for some answers."""
    has_guessed_no: bool = False
    is_from_nearby: bool = False
    """Its words only stand in the code nearby, so they count only if they are seen to matter."""
    free_text: Any = TEXT
    """The form in which the code reads an answer that is plain words."""

    @property
    def is_settled(self) -> bool:
        return bool(self.yes and self.no)


def values_to_try(path: Path, use: Use) -> list[Any]:
    """The real values to put at a watched part. A flag that is compared with `is` shows only by its name."""
    is_a_flag = bool(path) and not use.constants and use.kind is None and _is_named_like_a_flag(str(path[-1]))
    return [True, False] if is_a_flag else branch_values(path, use)


def candidates_for(pause: Pause, watches: Sequence[Watch] = (), ran: Iterable[CodeType] = ()) -> list[Candidates]:
    """The likeliest first. The `watches` were given as the answer, and that code then `ran`."""
    if pause.schema and (declared := yes_no(inline(pause.schema))) is not None:
        return [Candidates([declared.yes], [declared.no("")], is_compared=True)]
    form = _Form(pause, [_with_ids(watch, pause) for watch in watches])
    constants = [item for code in (*(code for code, _ in pause.origin.callers), *ran) for item in _constants(code)]
    # Code that compares with `is`, or through a pattern, shows nothing to a watched value.
    guesses: list[list[Any]] = [[word for word in _words_among(constants) if meaning(word, form.action) is not None]]
    if any(isinstance(item, bool) for item in constants):
        guesses.append([True])
    ranked = []
    for path, use in form.uses.items():
        if parts_of(form.uses, path) and not use.constants:
            continue  # one of its parts holds the decision
        clear_words = sum(meaning(item, form.action) is not None for item in use.constants)
        depth = len(path) - 2 * path.count(JSON)
        for tried in [use] if use.constants else [use, *(replace(use, constants=guess) for guess in guesses)]:
            found = form.candidates(path, tried)
            found.is_from_nearby, found.is_compared = tried is not use, bool(use.constants) or use.is_tested
            rank = (found.is_settled, tried is use, clear_words > 0, depth, clear_words, len(found.others))
            ranked.append((rank, found))
    return [found for _, found in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def own_texts(pause: Pause) -> list[str]:
    """The texts and keys of a payload, less those that the model wrote."""
    written, parts = set(pause.model_texts()), walk(as_data(pause.value))
    items = (item for path, part in parts if set(ARGS_KEYS).isdisjoint(path[:-1]) for item in (*path[-1:], part))
    return [item for item in items if isinstance(item, str) and item not in written]


class _Form:
    """What the code was seen to ask of an answer, and what the pause says of one."""

    def __init__(self, pause: Pause, watches: Sequence[Watch]) -> None:
        self._pause, self._watches, self.uses = pause, watches, merged(watches) or {(): Use()}
        self._text, self._offered = " ".join(own_texts(pause)), list(_offered(pause))
        self._calls = [pause.inside] if pause.inside and pause.origin.is_in_tool else pause.calls
        names = (*(call.tool for call in self._calls), pause.origin.node or "")
        # Such a word in a name is about the review, and is not what is reviewed.
        may_be_the_action = ("confirm", "accept") if self._calls else ()
        words = (word for name in names for word in words_in(name))
        self.action = {word for word in words if not APPROVAL_WORD.search(word) or word.startswith(may_be_the_action)}
        # Some keys are read only beside a certain word, as "args" is beside "type": "response".
        fullest = max(watches, key=lambda watch: len(watch.uses.keys() - watch.fixed.keys()), default=Watch())
        self._free_text = _free_text(fullest) if fullest.uses else TEXT

    def candidates(self, path: Path, use: Use) -> Candidates:
        """The whole answers, if the part at this path holds the decision."""
        parts = self._parts(path, use)
        yes, no, others = ([self._answer(path, part) for part in kind] for kind in (parts.yes, parts.no, parts.others))
        found = replace(parts, yes=yes, no=no, others=others, free_text=self._free_text)
        found.covers = "each" if EACH in path or ID in path else "one"
        if path:
            for part in (*filter(_EDIT_WORD.search, map(str, parts.others)), *parts.yes):
                found.edit = found.edit or self._edit(path, part, is_yes=part in parts.yes)
        elif not use.constants and use.kind is None and (described := self._described()) is not None:
            found.yes, found.no = [described[0]], [described[1], *no]
        return found

    def _parts(self, path: Path, use: Use) -> Candidates:
        """The values of the part that holds the decision."""
        key = next((key for key in reversed(path) if isinstance(key, str) and key not in (EACH, ID, JSON)), "")
        words = [item for item in use.constants if isinstance(item, str) and item]
        knows_words = any(meaning(word, self.action) is not None or word in self._offered for word in words)
        # A flag under a key is a boolean, whatever the text beside it says that people may type.
        seems_a_flag = _is_named_like_a_flag(key, self.action) or (use.is_tested and (key or not self._offered))
        is_a_flag = True in use.constants or False in use.constants or use.kind == "boolean"
        if not knows_words and (is_a_flag or (seems_a_flag and not words and use.kind is None)):
            flag = self._flag(key, use)
            if flag.no == [False]:  # a form may send its choice as a text
                flag.no += [item for item in _listed(self._pause) if item in ("false", "False")][:1]
            return flag
        if not words and key and not _DECIDING_KEY.search(key):
            return Candidates()
        offers_a_yes = any(str(item).lower() in ("yes", "y") for item in self._offered)
        return self._words(words, is_typed=not path and (use.kind == "string" or offers_a_yes))

    def _words(self, compared: list[str], *, is_typed: bool) -> Candidates:
        """Sort the offered and the compared words by their meaning, and guess a yes or a no that is missing."""
        offered, action = self._offered, self.action
        both = [item for item in offered if item in compared]
        ranked = list(dict.fromkeys([*both, *offered, *sorted(compared, key=lambda word: len(word) < 2)]))
        yes, no, others = ([item for item in ranked if meaning(item, action) is kind] for kind in (True, False, None))
        yes.sort(key=lambda item: item not in compared)
        no.sort(key=_asks_for_changes)
        has_guessed_no = bool(yes and not no)
        if has_guessed_no:
            no = [*filter(None, [opposite(yes[0], action)]), *filter(_is_responding, others)]
        elif no and not yes:
            rest = [item for item in others if not _EDIT_WORD.search(str(item))]
            if not rest:
                yes = list(filter(None, [opposite(no[0], action)]))
            elif len(rest) == 1 and ACTION_WORD.fullmatch(str(rest[0])):
                yes = rest  # beside a no, the name of an action is the yes to it
        if is_typed and no and isinstance(no[0], str):
            no += [word for word in _TYPED_NOES if word not in action and word not in map(str.lower, map(str, no))]
            if yes and not any(_listed(self._pause)):
                no.append(refusal_with(yes[0]))
        others = [item for item in others if item not in (*yes, *no)]
        return Candidates(yes[:1], no, others, has_guessed_no=has_guessed_no)

    def _flag(self, key: str, use: Use) -> Candidates:
        """True says what its key or its variable says. With no such name, it answers the question."""
        name = key or _variable_at(self._pause.origin.site)
        if (says := meaning(name, self.action)) is not None:
            return Candidates([says], [not says])
        if APPROVAL_WORD.search(name) and not _NEGATED_NAME.search(name):
            return Candidates([True], [False])
        if key not in ("", "answer", "decision", "value", "result", "response"):
            return Candidates()
        if _ASKS_FOR_CONSENT.search(self._text) or True in use.constants:
            return Candidates([True], [False])
        return Candidates(others=[True, False])

    def _described(self) -> tuple[Any, Any] | None:
        """The yes and the no of an object that the pause asks for, as in `Reply with {"approved": true}`."""
        parts = walk(as_data(self._pause.value))
        examples = (part for path, part in parts if path and _DESCRIBING_KEY.search(str(path[-1])))
        text = " ".join([self._text, *(json.dumps(part, default=str) for part in examples if isinstance(part, dict))])
        pairs = _DESCRIBED_FIELD.findall(text)
        for key in dict.fromkeys(key for key, _ in pairs):
            words = [word for other, values in pairs if other == key for word in re.findall(r"\w+", values)]
            is_a_flag = any(re.fullmatch("true|false|bool|boolean", word, re.I) for word in words)
            found = self._flag(key, Use([True])) if is_a_flag else self._parts((key,), Use(list(words)))
            if found.is_settled and (is_a_flag or any(meaning(word) is not None for word in words)):
                return {key: found.yes[0]}, {key: found.no[0]}
        return None

    def _branch(self, path: Path, value: Any) -> dict[Path, Use]:
        """What the code asks of an answer that has this value at that path."""
        chosen = [watch for watch in self._watches if path in watch.fixed and watch.fixed[path] == value]
        return merged(chosen or [watch for watch in self._watches if path not in watch.fixed])

    def _answer(self, path: Path, value: Any, more: Mapping[Path, Any] = {}) -> Any:
        is_yes = False if _is_responding(value) else meaning(value, self.action)
        return _built({path: value, **more}, self._branch(path, value), is_yes)

    def _edit(self, path: Path, value: Any, *, is_yes: bool) -> Any:
        """The answer with a place for all of a call's arguments, if the code takes them all."""
        uses, names = self._branch(path, value), {name for call in self._calls for name in call.args}
        named = [at for at, use in uses.items() if at and at != path and _ARGS_KEY.search(str(at[-1]))]
        for at in sorted(named, key=len, reverse=True):
            if uses[at].kind in (None, "object") and names <= set(parts_of(uses, at) or names):
                return self._answer(path, value, {at: ARGS})
        reads_nothing_else = all(at == path[: len(at)] for at in uses)
        return self._answer(path, value, {(*path[:-1], "args"): ARGS}) if reads_nothing_else and not is_yes else None


def _is_named_like_a_flag(key: str, action: Collection[str] = ()) -> bool:
    return (bool(APPROVAL_WORD.search(key)) or meaning(key, action) is not None) and not _COMMENT_KEY.search(key)


def _is_responding(answer: Any) -> bool:
    """Beside a yes, such an answer sends the model some words in the place of a run."""
    return str(answer).lower() in ("respond", "response")


def is_made_up(no: Any, yes: Any) -> bool:
    """Whether it is one of the noes that are added since a person might type them."""
    return isinstance(yes, str) and no in (*_TYPED_NOES, refusal_with(yes))


def refusal_with(yes: str) -> str:
    """A no that holds the word for yes."""
    if yes.lower() in ("y", "yes"):
        return "I can't say yes"
    return f"not {yes}" if yes.lower().endswith(("ok", "okay", "ed")) else f"don't {yes}"


def _listed(pause: Pause) -> Iterator[Any]:
    """The answers that a payload lists, as for buttons."""
    written = set(pause.model_texts())
    for path, part in walk(as_data(pause.value)):
        if path and _OFFERING_KEY.search(str(path[-1])) and isinstance(part, list | dict):
            values = options_in({"options": part}).values()
            yield from (item for item in values if isinstance(item, str | bool) and item not in written)


def _offered(pause: Pause) -> Iterator[Any]:
    """The listed answers, and those that a text offers, as in "(yes/no)"."""
    yield from _listed(pause)
    for text in own_texts(pause):
        for found in _OFFERED_IN_TEXT.finditer(text):
            words = re.split(r" ?[/|] ?|,? or ", next(filter(None, found.groups())))
            yield from (word for word in words if meaning(word) is not None)


def _constants(code: CodeType) -> list[Any]:
    groups = (item if isinstance(item, tuple | frozenset) else [item] for item in code.co_consts)
    return [item for group in groups for item in sorted(group, key=repr)]


def _words_among(constants: list[Any]) -> list[str]:
    """Each text that is one word, and the words of each pattern such as "yes|ok"."""
    texts = (item for item in constants if isinstance(item, str) and " " not in item)
    return list(dict.fromkeys(word for text in texts for word in (re.findall(r"\w+", text) if "|" in text else [text])))


def _variable_at(site: str | None) -> str:
    """The name that a line assigns to, or an empty text."""
    file, _, line = (site or ":0").rpartition(":")
    found = re.search(r"(\w+)\W*[=:]", linecache.getline(file, int(line)))
    return found[1] if found else ""


def _with_ids(watch: Watch, pause: Pause) -> Watch:
    """The same, with `ID` in the place of each key that names one of the pause's calls or questions."""
    items = (part for _, part in walk(as_data(pause.value)) if isinstance(part, dict))
    ids = {item[key] for item in items for key in ID_KEYS if isinstance(item.get(key), str) and not meaning(item[key])}

    def general(path: Path) -> Path:
        return tuple(ID if key in ids else key for key in path)

    fixed = {general(path): value for path, value in watch.fixed.items()}
    return Watch(fixed, merged([Watch(uses={general(path): use}) for path, use in watch.uses.items()]))


def _built(given: Mapping[Path, Any], uses: Mapping[Path, Use], is_yes: bool | None, at: Path = ()) -> Any:
    """A whole answer with the `given` parts, a comment for a no, and the parts that the code cannot do without."""
    if at in given:
        return given[at]
    keys = [path[len(at)] for path in given if path[: len(at)] == at]
    for key in parts_of(uses, at):
        is_comment = is_yes is False and _COMMENT_KEY.search(str(key)) and uses[*at, key].kind in (None, "string")
        if (uses[*at, key].is_required or is_comment) and key != JSON:
            keys.append(key)
    if keys and (keys[0] == EACH or isinstance(keys[0], int)):
        return [_built(given, uses, is_yes, (*at, keys[0]))]
    if keys:
        return {key: _built(given, uses, is_yes, (*at, key)) for key in keys if key != EACH}
    use = uses[at]
    alike = [item for item in use.constants if meaning(item) is is_yes] or use.constants
    if use.kind in (None, "boolean") and not alike and _is_named_like_a_flag(str(at[-1])):
        refuses = is_yes is False
        return refuses if meaning(at[-1]) is False else not refuses
    is_a_response = use.kind is None and any(map(_is_responding, given.values()))
    if use.kind in (None, "object") and at[-1] in ARGS_KEYS and not is_a_response:
        return ARGS
    return alike[0] if alike else _PLAINEST.get(use.kind or "", TEXT if is_yes is False else "OK.")


def _free_text(watch: Watch, at: Path = ()) -> Any:
    """An answer with `TEXT` in each part where the code reads words."""
    uses = watch.uses
    keys = [key for key in parts_of(uses, at) if key != JSON] or parts_of(uses, at)
    if at in watch.fixed:
        return watch.fixed[at]
    if not keys or (uses[at].kind == "string" and not any(uses[*at, key].is_required for key in keys)):
        if uses[at].schema is not None and uses[at].constants:
            return uses[at].constants[0]
        return _PLAINEST.get(uses[at].kind or "", TEXT) if at and uses[at].kind != "number" else TEXT
    if keys[0] == EACH or isinstance(keys[0], int):
        return [_free_text(watch, (*at, keys[0]))]
    # A key that only steers, such as "cancelled", is left out where the code can do without it.
    needed = [key for key in keys if uses[*at, key].is_required or not _steers(str(key), uses[*at, key])]
    return {key: _free_text(watch, (*at, key)) for key in needed or keys}


def _steers(key: str, use: Use) -> bool:
    return use.kind == "boolean" or _is_named_like_a_flag(key)


def _asks_for_changes(value: Any) -> bool:
    return not ASKS_FOR_CHANGES.isdisjoint(words_in(str(value)))
