"""Finds the facts that a question asks for, from shared words and general English. It knows no domain.

`Fact.of`, `clauses` and `facts_for` also answer in recordings of version 1, so what they give must not change.
Improve `known_facts`, `asked_clauses` and `fewest_facts_for`, which build on them.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from rapidfuzz.distance import Prefix

from simhuman._util.phrases import TRUTH
from simhuman.human.requests import requests_in, sentences
from simhuman.human.wording import (
    FUNCTION_WORDS,
    NUMBER_WORDS,
    content_words,
    fold,
    is_among,
    is_unspaced,
    name_words,
    stem,
    vocabulary,
    words,
)

# Nouns that name a kind of value. They count for the kind, and only weakly as shared words.
_KIND_NOUNS = {
    "place": vocabulary("place location city town area region country address destination origin"),
    "date": vocabulary("date day"),
    "time": vocabulary("time"),
    "count": vocabulary("number count quantity size"),
    "amount": vocabulary("amount price cost budget"),
    "duration": vocabulary("duration length"),
    "name": vocabulary("name"),
    "sort": vocabulary("kind type sort category style"),
    "email": vocabulary("email"),
}
_KIND_OF_NOUN = {noun: kind for kind, nouns in _KIND_NOUNS.items() for noun in nouns}
_PLURAL_NOUNS = {re.sub("y$", "ie", noun) + "s": noun for noun in _KIND_OF_NOUN if noun != "day"}
_UNITS = r"(?:minute|hour|day|night|week|month|year)s?"
_QUESTION_WORDS = {
    rf"\bhow (?:long|many {_UNITS})\b|\bnumber of {_UNITS}\b": {"duration"},
    r"\bhow many\b": {"count"},
    r"\bhow much\b": {"amount"},
    r"\bwhere\b": {"place"},
    r"\bwhen\b": {"date", "time"},
    r"\bwhom?\b": {"name"},
}
_NUMBER = rf"(?:\d+|{'|'.join(NUMBER_WORDS)})"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|(?:nov|dec)(?:ember)?)"
)
_LOOKS = {
    "email": r"\w@[\w-]+\.\w",
    "date": rf"\b(?:(?:mon|tues|wednes|thurs|fri|satur|sun|to|yester)day|tomorrow|(?:next|this) (?:week|month)\w*"
    rf"|{_MONTH} \d\w*|\d\w* (?:of )?{_MONTH}|\d{{4}}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{{2,4}})\b|\b\d\d?(?:st|nd|rd|th)$",
    "time": rf"\b(?:\d\d?:\d\d|{_NUMBER} ?[ap]\.?m|o.clock|noon|midnight|morning|afternoon|evening)\b",
    "amount": r"[$€£¥₹]|\b(?:dollars?|euros?|pounds?|bucks|usd|eur|gbp)\b",
    "duration": rf"^{_NUMBER} {_UNITS}$",
    "count": rf"^(?:\d{{1,3}}|{'|'.join(NUMBER_WORDS)})$",
    "flag": rf"^(?:{'|'.join(TRUTH)})$",
}
_DIRECTIONS = {
    "from": vocabulary("from origin source start begin leave depart departure"),
    "to": vocabulary("destination target end arrive arrival return until"),
}
_MOVING_TO = re.compile(r"\b(?:go|going|headed|heading)\b|\bto$|\bto (?:where|what|which|whom)\b")
_PEOPLE = vocabulary("people person persons")
_VAGUE = vocabulary("exact specific particular certain desired ideal full current other new best good")
_MERE_MODIFIERS = vocabulary("favourite favorite home work main first last usual maximum minimum max min")
_PERSONAL = vocabulary("birth birthday billing expiry expiration")
_ASKS = re.compile(r"[?؟]|^(?:wh(?:at|ich|ere|en|o)|how)\b|\b(?:please|tell me|let me know|need|provide|specify)\b")
_CLAUSE_BREAK = re.compile(r"[,;、]|\b(?:and|as well as)\b|(?<!\bfrom)(?<!\bto) (?=(?:what|which|how many)\b)")
_ENOUGH = 1.0
_MOMENTS = frozenset({"date", "time"})
# The two ends of a span, as in log in and log out, or first day and last day.
_OPENS = re.compile(r"(?:first|earliest|opening|\w*(?:up|in|on))$")
_CLOSES = re.compile(r"(?:last|latest|closing|final|finish|\w*(?:off|out))$")
_PHRASAL_VERB = re.compile(r"\b(\w+) (?=(?:(?:it|them|you|(?:the|your) \w+) )?(up|off|in|out|on)\b)")
_REPHRASINGS = {
    # What the answer is needed for is not asked for.
    r"^(?:in order )?to (?!wh)[^,?]+, |,? (?:so(?: that)?|and(?: then)?) (?:i|we)(?:'ll| will| can)\b[^?]*": "",
    r",? ?\bwhen(?:ever)? you(?:'re| are| can| get| have) ?(?:ready|a (?:moment|chance)|(?=[,.]|$)),?": "",
    r"^(?:[\w ]+, )?i(?:'ll| will| can) (?!need)[^?]*, but ": "",
    r"\bwhere(?:'d|abouts?)\b": "where",
    r"\byou name the\b": "you tell the",
    r"\bhow (?:big|large) is (?:the|your) (?:group|party)\b": "how many people",
    r"\b(what|which) days\b": r"\1 dates",
    r" of (?:your )?(?:choice|interest|preference)\b|\b(?:intended|planned|expected|suitable|convenient) ": "",
    r"\bperiod\b": "duration",
    r"\b(?:com|go|gett?|head|fly|travell?|be)(?:e|ing)? (?:back|home)\b(?: to \w+)?": "return",
    r"(?<!check )(?<!checking )\bout of\b": "from",
    r"\b(?:amount|no\W?) of (?=\w+s\b)": "number of ",
    r"\bwhat (?:\w+ ){1,4}(?:call|name) (?=it\b|th)": "what name for ",
    r"\bfrom where to where\b|\bfrom and to\b|\bto and from\b": "from where, to where",
    r"\b(?:till?|up to) (?=wh)|(?<!\w)'?till?$": "until ",
    r"(?<=\w) (?:to )?(?=until wh)": ", ",
    r"\buntil (what|which) ": r"\1 end ",
    r"(?<!particular) (?=(?:at|in|on) an? (?:particular|specific|certain)\b)": ", ",
    r"\b(start\w*|beginning|departure|arrival) (and|or) (end\w*|arrival|departure|return) (\w+)": r"\1 \4 \2 \3 \4",
    r"\b(date|day|time|place|location) or (?=(?:date|time|place|city|location)\b)": r"\1, ",
    r"\b(particular|specific|certain) (\w+) or (?=(?:date|time|place|city|location)\b)": r"\1 \2, ",
    r"\b(what|which|and) hour\b": r"\1 time",
    r"\bpoint (?=of (?:departure|origin))|(?<=ing )point\b|(?<=departure )point\b": "place ",
}
# Narrower words for a kind noun. Such a word is read as that noun where no fact is named by it.
_NARROWER = {
    "place": vocabulary("airport station port terminal venue branch metropolis locality neighborhood neighbourhood"),
    "type": vocabulary("genre cuisine variety"),
    "name": vocabulary("title"),
}
_BROADER = {word: noun for noun, narrower in _NARROWER.items() for word in narrower}
_ASKED_BY = {"where": "place", "when": "date", "who": "name"}
# A count of any of these is a count of people.
_HEADS = _PEOPLE | vocabulary(
    "adults individuals guests members passengers travellers riders visitors attendees party group seats tickets"
)
_RECEIVERS = vocabulary("recipient receiver payee addressee")
_ENDS_UNFINISHED = re.compile(r"(?:up|in|off|out)$")  # as in "pickup and drop-off dates"
_HERE_AND_NOW = vocabulary("current currently present")
_OF_THE_MATTER = re.compile(
    r"\b(?:date|day|time) of (?:the|your|travel)\b|\b(?:travel\w*|trip|journey) (?:date|day|time)"
)
_LEGS = {"outbound": "from", "outward": "from", "inbound": "to"}
_WHICH_ONE = re.compile(r"\b(?:what(?: is)? the|which|what|particular|specific|certain|preferred|any|an?) (?=(\w+))")
_POINTS_BACK = re.compile(
    r"\b(?:(?:provid|shar|send|check|enter)(?:e|ing)?|give me|tell me|have|what is|what's) (?:it|that|them|those)\b"
)


@dataclass(frozen=True)
class Fact:
    """A fact, with what its name and its value say about it. `topic` is its name without the kind nouns."""

    name: str
    items: tuple[str, ...]
    nouns: frozenset[str]
    topic: tuple[str, ...]
    kinds: frozenset[str]
    direction: str | None
    aliases: tuple["Fact", ...] = ()

    @classmethod
    def of(cls, name: str, *items: str) -> "Fact":
        named = name_words(name)
        telling = [word for word in named if word not in FUNCTION_WORDS] or named
        # Short words of other languages ("de", "la") are mostly function words.
        telling = [word for word in telling if len(word) > 2 or word.isdigit() or is_unspaced(word)] or telling
        nouns = frozenset(word for word in telling if word in _KIND_OF_NOUN)
        topic = tuple(word for word in telling if word not in nouns)
        direction = "to" if named[:1] == ["to"] else direction_of(named)
        return cls(name, items, nouns, topic, _kinds(named, fold(", ".join(items))), direction)

    @property
    def text(self) -> str:
        return ", ".join(self.items)


@dataclass(frozen=True)
class Clause:
    """One thing that a question asks for. `qualifiers` are words such as "passport" in "passport number"."""

    text: str
    terms: tuple[str, ...]
    kinds: frozenset[str]
    qualifiers: tuple[str, ...]
    direction: str | None

    @classmethod
    def of(cls, text: str) -> "Clause":
        every = [_PLURAL_NOUNS.get(word, word) for word in words(text)]
        plain = " ".join(every)
        nouns = [word for word in every if word in _KIND_OF_NOUN]
        asked = next((kinds for pattern, kinds in _QUESTION_WORDS.items() if re.search(pattern, plain)), None)
        kinds = asked or {_KIND_OF_NOUN[noun] for noun in nouns[:1]}
        noun = nouns[0] if nouns and not asked else "many"
        beside = re.findall(rf"\b(\w+) (?={noun}\b)|{noun} of (?:the |your )?(\w+)|\bmany (\w+)", plain)
        qualifiers = [word for word in content_words(" ".join(map("".join, beside))) if word not in _VAGUE]
        points_to = _MOVING_TO.search(plain) and not kinds & {"date", "time"}
        direction = "from" if "from" in every else direction_of(every) or ("to" if points_to else None)
        return cls(plain, tuple(content_words(text)), frozenset(kinds), tuple(qualifiers), direction)

    @property
    def is_open(self) -> bool:
        """Whether it clearly asks for a value."""
        return bool(re.search(r"\b(?:what|which|where|when|whom?|how)\b", self.text))

    @property
    def is_personal(self) -> bool:
        return not _PERSONAL.isdisjoint(self.qualifiers)

    def opposes(self, fact: Fact) -> bool:
        return "place" in fact.kinds and {self.direction, fact.direction} == {"from", "to"}


def clauses(question: str) -> list[Clause]:
    """The parts of a question, without the statements around it."""
    sentences = re.split(r"(?<=[.!?؟])\s+|(?<=[?。])", "\n".join(map(fold, question.splitlines())).replace("\n", ". "))
    asking = [sentence for sentence in sentences if _ASKS.search(sentence)] or sentences
    found: list[Clause] = []
    for sentence in asking:
        parts = [clause for part in _CLAUSE_BREAK.split(sentence) if (clause := Clause.of(part)).text]
        found += [_completed(clause, parts[:at], parts[at + 1 :]) for at, clause in enumerate(parts)]
    return found


def _completed(clause: Clause, before: Sequence[Clause], after: Sequence[Clause]) -> Clause:
    """Joined clauses share words: "where and when do you start", "where do you start and end"."""
    if clause.direction and not clause.kinds and before:
        return replace(clause, kinds=before[-1].kinds)
    if clause.kinds and not clause.direction and after and set(clause.terms) <= set(_KIND_OF_NOUN):
        return replace(clause, direction=after[0].direction)
    return clause


def facts_for(clause: Clause, facts: Sequence[Fact], taken: Sequence[Fact] = ()) -> list[Fact]:
    """The facts that a clause asks for. Of two that fit equally well it gives neither, since that would be a guess."""
    scores = {fact: max(_score(clause, named) for named in (fact, *fact.aliases)) for fact in facts}
    top = max(scores.values(), default=0)
    best = [fact for fact, score in scores.items() if score == top >= _ENOUGH]
    best = [fact for fact in best if fact not in taken] or best
    # A bare "where" mostly means where to, and a bare "when" means from when.
    best = [fact for fact in best if fact.direction == ("to" if "place" in fact.kinds else "from")] or best
    is_group = len(best) > 1 and any(all(word in words(fact.name)[:1] for fact in best) for word in clause.terms)
    return best if len(best) == 1 or is_group or _are_date_and_time(best) else []


def _are_date_and_time(facts: Sequence[Fact]) -> bool:
    return sorted(kind for fact in facts for kind in fact.kinds) == ["date", "time"]


def _score(clause: Clause, fact: Fact) -> float:
    shared = [word for word in fact.topic if _mentioned(word, clause.terms)]
    nouns = [noun for noun in fact.nouns if is_among(noun, clause.terms)]
    coverage = (len(shared) + len(nouns)) / (len(fact.topic) + len(fact.nouns) or 1)
    fits = bool(clause.kinds & fact.kinds)
    if clause.opposes(fact) and coverage < 1:
        return 0
    if coverage < 1 and shared and _has_another_modifier(clause, fact, shared[0]):
        return 0
    if coverage < 1 and not fits and _MERE_MODIFIERS.issuperset(shared) and not nouns:
        return 0
    if not shared and _is_about_something_else(clause, fact):
        return 0
    if clause.kinds and not fits and _cannot_be(clause, fact, coverage):
        return 0
    score = (1.5 if fits else 0) + 0.5 * len(nouns) + (1 if shared else 0) + coverage
    if score and clause.direction and clause.direction == fact.direction:
        score += 0.75
    if "count" in fact.kinds and _PEOPLE.intersection(clause.terms) and _counts_people(fact):
        score += 0.75
    return score


def _is_about_something_else(clause: Clause, fact: Fact) -> bool:
    """Whether it asks for another thing of the fact's kind, such as a passport number for a loyalty number."""
    qualifiers = [word for word in clause.qualifiers if word not in _PEOPLE and word not in _KIND_OF_NOUN]
    if not qualifiers or clause.kinds & {"sort", "duration"}:
        return False
    if direction := direction_of(qualifiers):
        return fact.direction not in (direction, None)
    if fact.topic or clause.is_personal:
        return True
    if fact.nouns & set(clause.terms) and not clause.kinds & {"name", "count"}:
        return False  # a fact called just "date" is the date that this conversation is about
    return not _MERE_MODIFIERS.issuperset(qualifiers) and ("name" in clause.kinds or "your" in clause.text.split())


def _has_another_modifier(clause: Clause, fact: Fact, shared: str) -> bool:
    """Whether they qualify a shared word differently: work and home phone, or "número de vuelo" and "de socio"."""
    asked, named = clause.text.split(), words(fact.name)
    if shared not in asked or shared not in named:
        return False
    here, there = asked.index(shared), named.index(shared)
    link = named[there + 1 : there + 2]
    is_linked = link == asked[here + 1 : here + 2] and any(len(word) <= 3 and not is_unspaced(word) for word in link)
    step = 2 if is_linked else -1
    if not (0 <= here + step < len(asked) and 0 <= there + step < len(named)):
        return False
    theirs, ours = asked[here + step], named[there + step]
    is_telling = theirs not in FUNCTION_WORDS | _VAGUE and ours in fact.topic
    return is_telling and not _mentioned(ours, clause.terms)


def _cannot_be(clause: Clause, fact: Fact, coverage: float) -> bool:
    """Whether the fact cannot be of the asked kind. A place, a name or a sort can be any text of no other kind."""
    if clause.kinds & {"place", "name", "sort"}:
        return coverage < 1 and bool(fact.kinds)
    return coverage < 1 or (bool(fact.kinds) and not any(_mentioned(word, clause.qualifiers) for word in fact.topic))


def _counts_people(fact: Fact) -> bool:
    return any(word in _PEOPLE or re.search(r"(?:er|or|ant|ee|ist)s$", word) for word in fact.topic)


def _kinds(named: list[str], value: str) -> frozenset[str]:
    by_name = {_KIND_OF_NOUN[word] for word in named if word in _KIND_OF_NOUN}
    by_look = {kind for kind, pattern in _LOOKS.items() if re.search(pattern, value)}
    if named in (["from"], ["to"]) and not by_look:
        return frozenset({"place"})
    if "email" in by_name | by_look:
        return frozenset({"email"})
    if "count" in by_look and any(re.fullmatch(_UNITS, word) and word.endswith("s") for word in named):
        return frozenset({"duration"})
    if "count" in by_name and "count" not in by_look:
        by_name.remove("count")  # an order number counts nothing
    if "date" in by_name and "time" in by_look:
        by_name.add("time")
    return frozenset(by_name or by_look)


def direction_of(among: Iterable[str]) -> str | None:
    for word in among:
        for direction, cues in _DIRECTIONS.items():
            if any(stem(word) == stem(cue) for cue in cues):
                return direction
    return None


def _mentioned(word: str, terms: Sequence[str]) -> bool:
    return is_among(word, terms) or any(_share_a_root(stem(word), stem(term)) for term in terms)


def _share_a_root(first: str, second: str) -> bool:
    """As in depart and departure, or key and keyboard, but not car and card."""
    short, long = sorted((first, second), key=len)
    if is_unspaced(short):
        return len(short) == 1 and short in long
    if not short.isalpha():
        return False
    root = Prefix.similarity(short, long)
    return root >= max(5, len(short) - 1) or (root == len(short) >= 3 and len(long) - root >= 3)


def known_facts(facts: Sequence[Fact], also_called: Mapping[str, Sequence[str]]) -> list[Fact]:
    """The facts with their other names, and with the end of a span that each marks."""
    moments = [fact for fact in facts if fact.kinds & _MOMENTS and fact.direction is None]
    opening = [fact for fact in moments if any(map(_OPENS.match, _marks(fact)))]
    closing = [fact for fact in moments if any(map(_CLOSES.match, _marks(fact)))]
    ends = dict.fromkeys(opening, "from") | dict.fromkeys(closing, "to") if opening and closing else {}
    ends |= {fact: _LEGS[word] for fact in facts for word in fact.topic if word in _LEGS}
    known = []
    for fact in facts:
        plainer = _with_kind_noun(fact)
        others = [Fact.of(name, *fact.items) for name in also_called.get(fact.name, ())]
        aliases = tuple(others if plainer is fact else [plainer, *others])
        known.append(replace(fact, kinds=plainer.kinds, direction=ends.get(fact, plainer.direction), aliases=aliases))
    return known


def _with_kind_noun(fact: Fact) -> Fact:
    """The fact "from station" as "from place", and "where to" as "to place"."""
    named = _marks(fact)
    if fact.kinds or not named:
        return fact
    if named[0] in _ASKED_BY:
        return Fact.of(" ".join([*named[1:], _ASKED_BY[named[0]]]), *fact.items)
    return Fact.of(" ".join([*named[:-1], _BROADER[named[-1]]]), *fact.items) if named[-1] in _BROADER else fact


def asked_clauses(text: str, facts: Sequence[Fact]) -> list[Clause]:
    """The parts of what a text asks, each put as the facts would have it."""
    asked = requests_in(text)
    if len(asked) == 1 and _POINTS_BACK.search(fold(asked[0])):  # as "Could you provide it?" does
        before = [earlier for earlier, sentence in pairwise(sentences(text)) if sentence == asked[0]]
        asked = [*before[:1], *asked]
    if asked:
        text = " ".join(_rephrased(fold(request)).rstrip(".:?") + "?" for request in asked)
    found = clauses(text)
    for at, (clause, following) in enumerate(pairwise(found)):
        # In "when and where are you going", only the place is one to go to.
        if clause.kinds & _MOMENTS and not direction_of(f"{clause.text} {following.text}".split()):
            found[at] = replace(clause, direction=None)
        if not clause.kinds and "dates" in following.text.split() and _ENDS_UNFINISHED.search(clause.text):
            found[at] = Clause.of(f"{clause.text} date")
    return [_widened(clause, facts) for clause in found]


def fewest_facts_for(clause: Clause, facts: Sequence[Fact], taken: Sequence[Fact]) -> list[Fact]:
    """The facts that a clause asks for, and no more. Earlier clauses of the question have `taken` some."""
    facts = [fact for fact in facts if not _rules_out(clause, fact)]
    if ends := _both_ends(clause, facts):
        return ends
    taken = [fact for fact in taken if not fact.kinds & _MOMENTS]  # a date that is asked twice is the same date
    found = _named_thing(clause, facts) or _receiver(clause, facts) or facts_for(clause, facts, taken)
    asks_for_all = len(clause.terms) == 1 or re.search(r"\b(?:your|details|info\w*)\b", clause.text)
    if len(found) > 1 and not clause.kinds and not asks_for_all:
        return []  # to mention an event is not to ask for its date, its time and its place
    found = found or _head_count(clause, facts)
    if len(found) == 2 and _are_date_and_time(found):
        return [fact for fact in found if "time" not in fact.kinds]  # a bare "when" gets the day without the hour
    return found


def open_candidates(clause: Clause, facts: Sequence[Fact]) -> tuple[str, dict[Fact, str]]:
    """What a clause is about, and the same for each fact that may be that in other words.

    A shared word would make a passport number seem like a member number, and a work phone like a home phone.
    """
    subject = " ".join(term for term in clause.terms if term not in _KIND_OF_NOUN)
    if not subject or clause.is_personal:
        return subject, {}
    return subject, {
        fact: " ".join(fact.topic or sorted(fact.nouns))
        for fact in facts
        if (fact.kinds & clause.kinds or not fact.kinds or (not clause.kinds and fact.kinds <= {"sort", "name"}))
        and not (clause.opposes(fact) or _rules_out(clause, fact))
        and not any(is_among(word, clause.terms) for word in fact.topic)
    }


def _rules_out(clause: Clause, fact: Fact) -> bool:
    """Whether the fact is a number or a date for a "where", or the other end of a span."""
    if re.search(r"\bwhere\b", clause.text):
        return bool(fact.kinds & {"count", *_MOMENTS})
    is_other_end = bool(fact.kinds & _MOMENTS) and {clause.direction, fact.direction} == {"from", "to"}
    return is_other_end and not any(_mentioned(word, clause.terms) for word in fact.topic if direction_of([word]))


def _both_ends(clause: Clause, facts: Sequence[Fact]) -> list[Fact]:
    if "dates" not in clause.terms or clause.direction or clause.qualifiers:
        return []
    ends = [[fact for fact in facts if "date" in fact.kinds and fact.direction == end] for end in ("from", "to")]
    is_one_named = any(_mentioned(word, clause.terms) for end in ends for fact in end for word in fact.topic)
    return [fact for (fact,) in ends] if all(len(end) == 1 for end in ends) and not is_one_named else []


def _named_thing(clause: Clause, facts: Sequence[Fact]) -> list[Fact]:
    """A question such as "Which course?" asks for the course's name, and not for its date."""
    if clause.kinds:
        return []
    things = _WHICH_ONE.findall(clause.text)[:2]
    named = [fact for fact in facts if fact.nouns == {"name"} and fact.topic]
    found = [fact for fact in named if all(is_among(word, things) for word in fact.topic)]
    others = [word for fact in facts for word in fact.topic if not is_among(word, things)]
    return found if len(found) == 1 and not any(_mentioned(word, clause.terms) for word in others) else []


def _receiver(clause: Clause, facts: Sequence[Fact]) -> list[Fact]:
    found = [fact for fact in facts if fact.kinds <= {"name"} and _RECEIVERS.issuperset(fact.topic or [""])]
    return found if len(found) == 1 and re.search(r"\bto whom?\b|\bwhom? .*\bto$", clause.text) else []


def _head_count(clause: Clause, facts: Sequence[Fact]) -> list[Fact]:
    """The one fact that counts people, for a question that counts them in other words, such as tickets."""
    found = [fact for fact in facts if "count" in fact.kinds and _is_head_count(words(fact.name))]
    return found if len(found) == 1 and clause.kinds == {"count"} and _is_head_count(clause.qualifiers) else []


def _is_head_count(named: Iterable[str]) -> bool:
    return any(is_among(word, _HEADS) for word in named)


def _marks(fact: Fact) -> list[str]:
    """The words of its name but for the kind nouns. Unlike `topic`, they include small ones such as "in"."""
    return [word for word in name_words(fact.name) if word not in fact.nouns]


def _rephrased(request: str) -> str:
    for pattern, plainer in _REPHRASINGS.items():
        request = re.sub(pattern, plainer, request)
    return request


def _in_their_words(clause: Clause, facts: Sequence[Fact]) -> Clause:
    """With the kind nouns and the compounds that the facts' names have."""
    topics = {word for fact in facts for word in fact.topic}
    plainer = [word if word in topics else _BROADER.get(word, word) for word in clause.text.split()]
    if plainer != clause.text.split():
        clause = Clause.of(" ".join(plainer))
    phrasal = _PHRASAL_VERB.findall(clause.text)
    joined = [form + particle for verb, particle in phrasal for form in (verb, stem(verb))]
    compounds = [compound for compound in joined if compound in topics]
    # "Check in" and "check out" differ only in a word that is too small to count.
    ends = {fact.direction for fact in facts if "".join(_marks(fact)) in (*joined, *clause.terms) and _is_an_end(fact)}
    if len(ends) == 1:
        clause = replace(clause, direction=ends.pop())
    terms = [term for term in clause.terms if not term.startswith("particular")]  # it shares a root with too much
    return replace(clause, terms=(*terms, *compounds))


def _directed(clause: Clause, facts: Sequence[Fact]) -> Clause:
    """With the end of a journey or a stay that it only implies."""
    if clause.kinds == {"place"} and not clause.direction:
        if is_among("visit", clause.terms):
            return replace(clause, direction="to")
        if _HERE_AND_NOW.intersection(clause.terms):
            return replace(clause, direction="from", qualifiers=())
    if clause.kinds & _MOMENTS and any("".join(_marks(fact)).endswith("out") and _ends_a_span(fact) for fact in facts):
        # A stay begins with an arrival and ends with leaving, the other way round from a journey.
        for verbs, end in ((r"\barriv", "from"), (r"\b(?:leav|depart)", "to")):
            if re.search(verbs, clause.text):
                return replace(clause, direction=end, qualifiers=())
    if not clause.kinds and clause.text.endswith(" from") and direction_of(clause.terms):
        return replace(clause, kinds=frozenset({"place"}))
    return clause


def _widened(clause: Clause, facts: Sequence[Fact]) -> Clause:
    clause = _directed(_in_their_words(clause, facts), facts)
    fitting = [fact for fact in facts if fact.kinds & clause.kinds]
    if clause.kinds == {"duration"} and not fitting and any(_ends_a_span(fact) for fact in facts):
        return replace(clause, kinds=frozenset({"date"}), direction="to", qualifiers=())
    # A "start date" names no subject, so it is the date of whatever is being arranged.
    is_about_the_matter = _OF_THE_MATTER.search(clause.text) and not clause.is_personal
    if is_about_the_matter and all(direction_of([word]) for fact in fitting for word in fact.topic):
        return replace(clause, qualifiers=())
    return clause


def _is_an_end(fact: Fact) -> bool:
    return bool(fact.kinds & _MOMENTS and fact.direction) and not direction_of(fact.topic)


def _ends_a_span(fact: Fact) -> bool:
    return "date" in fact.kinds and fact.direction == "to"
