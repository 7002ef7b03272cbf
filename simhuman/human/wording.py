"""Matches the user's words to options and form fields, despite case, accents, word endings and typing slips."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rapidfuzz.distance import OSA

from simhuman._util.json_data import Schema, branches, choices, inline, problem
from simhuman._util.phrases import TRUTH
from simhuman.errors import SimulatorError
from simhuman.pauses import Question
from simhuman.transcript import Answer, AnswerSource, Event, Transcript, UserMessage

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul do not set each word off with spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "’": "'"})
_ENDING = re.compile(r"(?<=\w{3})(?:ings?|iest|est|ies|ied|ily|ly|ed|es|(?<!s)s|e|y)$")
_COUNTING = "zero one two three four five six seven eight nine ten eleven twelve"
NUMBER_WORDS = {word: str(number) for number, word in enumerate(_COUNTING.split())}
_SAME_MEANING = NUMBER_WORDS | {word: "yes" if is_yes else "no" for word, is_yes in TRUTH.items()}
NO_VALUE: Any = object()


def vocabulary(text: str) -> frozenset[str]:
    """A set of words, written with spaces between them."""
    return frozenset(text.split())


NEGATIONS = vocabulary("no non not never without except dont cant wont")
FUNCTION_WORDS = vocabulary(
    """a about also am an and any are as at be been by can could did do does for from get give had has have how i id
    if ill im in is it its just kindly know let like may me mind much many my need of on or our please prefer
    preference preferred provide shall should so some tell that the their them there these they this to us want was we
    were what whats when where which who whom whose why will wish with would you youd your youre"""
) - {"id", "may"}


def fold(text: str) -> str:
    """The text without case, accents or odd spacing."""
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_PLAIN_LETTERS)
    return " ".join(unicodedata.normalize("NFC", bare).split())


def words(text: str) -> list[str]:
    """The folded words. A script without spaces gives overlapping pairs of characters."""
    folded = re.sub(r"'s\b|'", "", fold(text))
    # Not \w, which would cut Indic words at each vowel sign.
    spaced = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in folded)
    found: list[str] = []
    for word in _UNSPACED_RUN.sub(r" \1 ", spaced).split():
        found += [word[at : at + 2] for at in range(max(len(word) - 1, 1))] if is_unspaced(word) else [word]
    return found


def name_words(name: str) -> list[str]:
    """The words of a fact's or a field's name, which may be in camel case."""
    return words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def is_yes_or_no(text: str) -> bool:
    return " ".join(words(text)) in TRUTH


def is_unspaced(word: str) -> bool:
    return bool(_UNSPACED_RUN.match(word))


def content_words(text: str) -> list[str]:
    return [word for word in words(text) if word not in FUNCTION_WORDS]


def contains(text: str, part: str) -> bool:
    """Whether `part` occurs in `text` from the start of a word, so that "age" is not found in "message"."""
    start = "" if is_unspaced(part) else r"(?<![^\W_])"
    return bool(re.search(start + re.escape(fold(part)), fold(text)))


def stem(word: str) -> str:
    return re.sub(r"(?<=\w\w)([^\W\d])\1$", r"\1", _ENDING.sub("", word))


def same_word(first: str, second: str) -> bool:
    """Equal but for an ending or one slip. A changed inner letter makes another word: Iceland, Ireland."""
    first, second = _SAME_MEANING.get(first, first), _SAME_MEANING.get(second, second)
    if not (first + second).isalpha():
        return first == second
    if stem(first) == stem(second):
        return True
    if max(len(first), len(second)) < 6 or first[0] != second[0] or OSA.distance(first, second) > 1:
        return False
    return len(first) != len(second) or first[:-1] == second[:-1] or sorted(first) == sorted(second)


def is_among(word: str, others: Iterable[str]) -> bool:
    return any(same_word(word, other) for other in others)


def exact_option(text: str, options: Sequence[str]) -> str | None:
    """The option that the text spells out, give or take case, accents and a full stop."""
    if text in options:
        return text
    spelled = [option for option in options if fold(option).rstrip(".!") == fold(text).rstrip(".!")]
    return spelled[0] if len(spelled) == 1 else None


def closest_option(text: str, options: Sequence[str]) -> str | None:
    """The one option that means the same as the text, or None when none or several do."""
    if (exact := exact_option(text, options)) is not None:
        return exact
    likeness = {option: _likeness(text, option) for option in options}
    best = [option for option, score in likeness.items() if score and score == max(likeness.values())]
    return best[0] if len(best) == 1 else None


def list_items(text: str) -> list[str]:
    """The items of "a, b and c"."""
    return [item for part in re.split(r"[,;、，]\s*(?:and )?| and ", text) if (item := part.strip())]


def _likeness(text: str, option: str) -> int:
    """2 for the same words, 1 when one only adds detail to the other, else 0."""
    if not _symbols_agree(text, option):
        return 0
    ours, theirs = _terms(text), _terms(option)
    if not ours or not theirs:
        return 0
    if "".join(ours) == "".join(theirs) and not "".join(ours).isdigit():
        return 2
    return _is_within(ours, option) + _is_within(theirs, text)


def _symbols_agree(text: str, option: str) -> bool:
    """Some words differ only in what `words` drops: C and C++, 5 and -5, 1.5 and 5.1."""
    ours, theirs = (set(re.findall(r"(?<!\w)-\d+|\d+(?:[.:/-]\d+)+|\w[+#]+", side)) for side in (text, option))
    if ours and theirs:
        return ours <= theirs or theirs <= ours
    plain, marked = (option, ours) if ours else (text, theirs)
    return not set(words(plain)) & set(words(" ".join(marked)))


def _terms(text: str) -> list[str]:
    return content_words(text) or words(text)


def _is_within(terms: list[str], text: str) -> bool:
    """A word in front changes the thing: "economy" is within "economy class", but not "premium economy"."""
    whole = words(text)
    if not all(is_among(term, whole) for term in terms):
        return False
    for phrase in map(words, re.split(r"[,;(]|: | - ", text)):
        for at, word in enumerate(phrase):
            if is_among(word, terms):
                before = phrase[:at]
                unqualified = not before or before[-1] in FUNCTION_WORDS or is_unspaced(before[-1])
                return unqualified and not NEGATIONS.intersection(before)
    return False


def said_by_user(transcript: Transcript) -> list[str]:
    return [event.text for event in transcript.events if isinstance(event, UserMessage | Answer)]


def last_turn(transcript: Transcript) -> list[Event]:
    turns = list(transcript.turns())
    return [event for _, event in turns[-1]] if turns else []


def picked_answer(question: Question, picks: list[str], source: AnswerSource) -> Answer:
    """The answer that picks these options. A question that takes only one gets the first."""
    if question.multiple:
        return Answer(text=", ".join(picks), chosen=picks, source=source)
    return Answer(text=picks[0], option=picks[0], source=source)


def render(value: Any) -> str:
    """A filled-in value as a person would read it."""
    if isinstance(value, dict):
        return "; ".join(f"{name}: {render(item)}" for name, item in value.items()) or "(nothing)"
    if isinstance(value, list):
        return ", ".join(render(item) for item in value) or "(nothing)"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "(nothing)" if value is None else str(value)


def form_answer(question: Question, value: Any, source: AnswerSource) -> Answer:
    """The answer for a valid value, tied to the question's options where it is among them."""

    def option_for(item: Any) -> str | None:
        spellings = (str(item), render(item), json.dumps(item))
        return next((spelling for spelling in spellings if spelling in question.options), None)

    if isinstance(value, list):
        chosen = [option for item in value if (option := option_for(item)) is not None]
        return Answer(text=render(value), chosen=chosen, value=value, source=source)
    option = option_for(value)
    return Answer(text=render(value) if option is None else option, option=option, value=value, source=source)


def value_from(text: str, schema: Schema) -> Any:
    """The valid value that a text stands for, or NO_VALUE."""
    readings = (value for branch in branches(inline(schema)) for value in _readings(text, branch))
    return next((value for value in readings if problem(value, schema) is None), NO_VALUE)


def has_fields(schema: Schema) -> bool:
    return _fields_branch(inline(schema)) is not None


def fill(question: Question, answer: Callable[[Question], Answer]) -> Answer:
    """Fills in the question's schema by asking for one field at a time."""
    sources: list[AnswerSource] = []

    def value_of(schema: Schema, path: tuple[str, ...], required: bool) -> Any:
        if branch := _fields_branch(schema):
            return fields_of(branch, path, required)
        replies = [answer(wording) for wording in _wordings(question, schema, path)]
        known = next((reply for reply in replies if reply.source != "unknown"), None)
        if known is not None and (value := value_from(known.text, schema)) is not NO_VALUE:
            sources.append(known.source)
            return value
        if known is None and not required:
            return NO_VALUE
        if known is None:
            for fallback in (schema.get("default", NO_VALUE), None, replies[0].text):
                if fallback is not NO_VALUE and problem(fallback, schema) is None:
                    sources.append("unknown")
                    return fallback
        raise SimulatorError(_cannot_fill(question, schema, path, known))

    def fields_of(branch: Schema, path: tuple[str, ...], required: bool) -> Any:
        properties = {name: field if isinstance(field, dict) else {} for name, field in branch["properties"].items()}
        needed = branch.get("required", ())
        filled = {
            name: value
            for name, field in properties.items()
            if (value := value_of(field, (*path, name), required and name in needed)) is not NO_VALUE
        }
        return filled if required or (filled and set(needed) <= set(filled)) else NO_VALUE

    value = value_of(inline(question.schema), (), required=True)
    if reason := problem(value, question.schema):
        raise SimulatorError(
            f'The offline persona\'s facts do not fit the form of "{question.text}": {reason}. '
            "Add or change a fact, or set --model."
        )
    if not sources or "unknown" in sources:
        return form_answer(question, value, "unknown")
    return form_answer(question, value, "fact" if "fact" in sources else "fixed")


def _fields_branch(schema: Schema) -> Schema | None:
    return next((branch for branch in branches(schema) if branch.get("properties")), None)


def _wordings(question: Question, schema: Schema, path: Sequence[str]) -> list[Question]:
    """Ways to ask for a field, the most exact first."""
    items = next((branch["items"] for branch in branches(schema) if isinstance(branch.get("items"), dict)), None)
    options = [render(choice) for choice in choices(schema if items is None else items) if choice is not None]
    texts = [question.text]
    if path:
        name = " ".join(name_words(" ".join(path)))
        only_field = len(path) == 1 and len((_fields_branch(inline(question.schema)) or {})["properties"]) == 1
        texts = [name, schema.get("description", ""), question.text if only_field else ""]
    offered = options or (() if path else question.options)
    return [Question(text, offered, multiple=items is not None) for text in texts if text] or [Question("", offered)]


def _readings(text: str, branch: Schema) -> Iterator[Any]:
    listed = {render(choice): choice for choice in choices(branch)}
    kind = branch.get("type")
    said = words(text)
    if listed:
        if (closest := closest_option(text, list(listed))) is not None:
            yield listed[closest]
    elif kind == "boolean":
        yield from (TRUTH[word] for word in said[:1] if word in TRUTH)
    elif kind in ("integer", "number"):
        numbers = re.findall(r"(?:(?<!\w)-)?\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3}\b)", "", text))
        numbers = numbers or [NUMBER_WORDS[word] for word in said if word in NUMBER_WORDS]
        if len(numbers) == 1:
            yield float(numbers[0]) if "." in numbers[0] else int(numbers[0])
    elif kind in ("array", "object"):
        try:
            yield json.loads(text)
        except ValueError:
            items = branch.get("items")
            values = [value_from(item, items if isinstance(items, dict) else {}) for item in list_items(text)]
            if NO_VALUE not in values:
                yield values
    else:
        yield text


def _cannot_fill(question: Question, schema: Schema, path: Sequence[str], known: Answer | None) -> str:
    subject = f'the field "{".".join(path)}" of "{question.text}"' if path else f'"{question.text}"'
    shape = json.dumps({key: value for key, value in schema.items() if key != "title"}, ensure_ascii=False)
    if known is not None:
        return f'The persona\'s "{known.text}" does not fit {subject}, which takes {shape}. Change that fact or answer.'
    fix = f'Add a fact named "{" ".join(path)}"' if path else "Add a fact or a fixed answer for it"
    return f"The offline persona has no fact for {subject}, which takes {shape}. {fix}, or set --model."
