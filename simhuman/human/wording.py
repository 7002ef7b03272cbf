"""Compares texts despite case, accents, word endings and typing slips, in any script."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from rapidfuzz.distance import OSA

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul do not set each word off with spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "’": "'"})
_ENDING = re.compile(r"(?<=\w{3})(?:ings?|iest|est|ies|ied|ily|ly|ed|es|(?<!s)s|e|y)$")


def vocabulary(text: str) -> frozenset[str]:
    """A set of words, written with spaces between them."""
    return frozenset(text.split())


_COUNTING = "zero one two three four five six seven eight nine ten eleven twelve"
NUMBER_WORDS = {word: str(number) for number, word in enumerate(_COUNTING.split())}
_SAME_MEANING = NUMBER_WORDS | {"true": "yes", "false": "no"}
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
