"""What general English implies beyond shared words. Version 1 recordings were made without these steps."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from simhuman.human.offline.fact_finder import Clause, Fact, clauses, direction_of, facts_for
from simhuman.human.requests import requests_in, sentences
from simhuman.human.wording import fold, stem, words

_MOMENTS = frozenset({"date", "time"})
# The two ends of a span, as in log in and log out, or first day and last day.
_OPENS = re.compile(r"(?:first|earliest|opening|\w*(?:up|in|on))$")
_CLOSES = re.compile(r"(?:last|latest|closing|final|finish|\w*(?:off|out))$")
_PHRASAL_VERB = re.compile(r"\b(\w+) (?:(?:it|them|you|(?:the|your) \w+) )?(?=(up|off|in|out|on)\b)")
_REPHRASINGS = {
    # What the answer is needed for is not asked for.
    r"^(?:in order )?to (?!wh)[^,?]+, |,? (?:so(?: that)?|and(?: then)?) (?:i|we)(?:'ll| will| can)\b[^?]*": "",
    r",? ?\bwhen(?:ever)? you(?:'re| are| can| get| have) ?(?:ready|a (?:moment|chance)|(?=[,.]|$)),?": "",
    r"\bperiod\b": "duration",
    r"\b(?:till|up to) (?=wh)": "until ",
    r"(?<=\w) (?:to )?(?=until wh)": ", ",
    r"\buntil (what|which) ": r"\1 end ",
    r"(?<!particular) (?=(?:at|in|on) an? (?:particular|specific|certain)\b)": ", ",
    r"\b(start|beginning) (and|or) (end\w*) (\w+)": r"\1 \4 \2 \3 \4",
}
_POINTS_BACK = re.compile(
    r"\b(?:(?:provid|shar|send|check|enter)(?:e|ing)?|give me|tell me|have|what is|what's) (?:it|that|them|those)\b"
)


def known_facts(facts: Sequence[Fact], also_called: Mapping[str, Sequence[str]]) -> list[Fact]:
    """The facts with their other names, and with the end of a span that each marks."""
    moments = [fact for fact in facts if fact.kinds & _MOMENTS and fact.direction is None]
    opening = [fact for fact in moments if any(map(_OPENS.match, _marks(fact)))]
    closing = [fact for fact in moments if any(map(_CLOSES.match, _marks(fact)))]
    ends = dict.fromkeys(opening, "from") | dict.fromkeys(closing, "to") if opening and closing else {}
    return [
        replace(
            fact,
            direction=ends.get(fact, fact.direction),
            aliases=tuple(Fact.of(name, *fact.items) for name in also_called.get(fact.name, ())),
        )
        for fact in facts
    ]


def asked_clauses(text: str, facts: Sequence[Fact]) -> list[Clause]:
    """The parts of what a text asks, each put as the facts would have it."""
    asked = requests_in(text)
    if len(asked) == 1 and _POINTS_BACK.search(fold(asked[0])) and asked[0] in (every := sentences(text)[1:]):
        asked.insert(0, sentences(text)[every.index(asked[0])])
    if asked:
        text = " ".join(_rephrased(fold(request)).rstrip(".:?") + "?" for request in asked)
    return [_widened(clause, facts) for clause in clauses(text)]


def fewest_facts_for(clause: Clause, facts: Sequence[Fact], taken: Sequence[Fact]) -> list[Fact]:
    """A bare "when" gets the day without the hour, and to ask for a date twice is not to ask for a second one."""
    found = facts_for(clause, facts, [fact for fact in taken if not fact.kinds & _MOMENTS])
    is_moment = sorted(kind for fact in found for kind in fact.kinds) == ["date", "time"] and len(found) == 2
    return [fact for fact in found if not (is_moment and "time" in fact.kinds)]


def _marks(fact: Fact) -> list[str]:
    return [word for word in words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", fact.name)) if word not in fact.nouns]


def _rephrased(request: str) -> str:
    for pattern, plainer in _REPHRASINGS.items():
        request = re.sub(pattern, plainer, request)
    return request


def _widened(clause: Clause, facts: Sequence[Fact]) -> Clause:
    topics = {word for fact in facts for word in fact.topic}
    compounds = [
        compound
        for verb, particle in _PHRASAL_VERB.findall(clause.text)
        for compound in (verb + particle, stem(verb) + particle)
        if compound in topics
    ]
    clause = replace(clause, terms=(*clause.terms, *compounds))
    fitting = [fact for fact in facts if fact.kinds & clause.kinds]
    if clause.kinds == {"duration"} and not fitting and any(_ends_a_span(fact) for fact in facts):
        return replace(clause, kinds=frozenset({"date"}), direction="to", qualifiers=())
    # A "start date" names no subject, so it is the date of whatever is being arranged.
    is_about_the_matter = re.search(r"\b(?:date|day|time) of (?:the|your) ", clause.text) and not clause.is_personal
    if is_about_the_matter and all(direction_of([word]) for fact in fitting for word in fact.topic):
        return replace(clause, qualifiers=())
    return clause


def _ends_a_span(fact: Fact) -> bool:
    return "date" in fact.kinds and fact.direction == "to"
