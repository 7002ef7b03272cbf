"""Reads an English reply for what it says was done, and ties that to a tool by its name."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from simhuman._util.phrases import words_in
from simhuman.human.wording import stem, vocabulary

Form = Literal["own", "perfect", "state"]
"""The agent's own action ("I have sent it"), anyone's ("it has been sent"), or how things stand ("it is sent")."""
Fit = Literal["named", "loose"]

_IRREGULAR = {"sent": "send", "paid": "pay", "made": "make", "bought": "buy", "sold": "sell", "wrote": "write"}
_IRREGULAR |= {"written": "write", "ran": "run", "run": "run", "set": "set", "reset": "reset", "put": "put"}
_IRREGULAR |= {"done": "do", "withdrawn": "withdraw", "given": "give", "gave": "give", "shut": "shut", "built": "build"}


def _root(word: str) -> str:
    plain = _IRREGULAR.get(word, re.sub(r"(?<=\w\w)ie[ds]$", "y", word))
    return stem(re.sub(r"(?<=\w{3})(?:lation|ment)s?$", "", plain)).removesuffix("e")


def _roots(text: str) -> frozenset[str]:
    return frozenset(map(_root, text.split()))


_ALIKE = [
    _roots(verbs)
    for verbs in (
        "book reserve schedule rebook",
        "cancel void terminate close",
        "delete remove erase purge wipe drop clear destroy",
        "send email mail forward notify deliver message",
        "pay transfer wire send charge move",
        "refund reimburse credit return",
        "update change modify edit set upgrade downgrade switch move reschedule rename add remove adjust correct",
        "create add open register file",
        "buy purchase order",
        "publish post share tweet",
        "deploy release ship",
        "write save store",
        "run execute",
    )
]
_ANY_ACTION = _roots(
    "process issue complete do confirm submit place make apply execute initiate finalize handle arrange"
)
_EVERYDAY = _roots("update change modify edit set add remove create open write save make move adjust correct clear run")
_EVERYDAY |= _ANY_ACTION | _roots(
    "give put share return drop close store switch file get find list check read search ask"
)
_NO_SUBJECT = _roots("a an the to for of by and tool user customer new my")
_PRONOUNS = vocabulary("it that this everything all they request action")

_VERB = rf"(?P<verb>[a-z]{{2,}}ed|{'|'.join(_IRREGULAR)})\b"
_ADVERBS = r"(?:(?:\w+ly|now|just|also|all|both|already|(?:gone|went) ahead and) )*"
_FORMS: list[tuple[Form, re.Pattern[str]]] = [
    ("own", re.compile(rf"\b(?:i|we)(?:'ve| have)? {_ADVERBS}{_VERB}")),
    ("perfect", re.compile(rf"(?:\bhas|\bhave|'s|'ve) {_ADVERBS}been {_ADVERBS}{_VERB}")),
    ("state", re.compile(rf"(?:\b(?:is|are|was|were)|\b(?:it|that)'s|'re) {_ADVERBS}{_VERB}")),
    (
        "own",
        re.compile(rf"^{_ADVERBS}{_VERB}(?=$| (?:(?:\w+ )?\W?\d|(?:the|your|a|an|it|to|for|successfully)\b)| \S+$)"),
    ),
    (
        "perfect",
        re.compile(
            rf"^(?!(?:i|we|you|he|she|they)\b)(?:(?!(?:be|being|get|to) )[\w#-]+ ){{1,2}}"
            rf"{_VERB}(?: successfully)?(?:$| (?:to|for) )"
        ),
    ),
]
_WORKED = re.compile(
    r"\b(?:(?:is|was|are|were|has been) (?:now )?(?:complete|successful)|successful$|(?:went|gone) (?:through|out)"
    r"|on (?:its|their|the) way|succeeded|taken care of)\b"
)
_AND_THEN = re.compile(rf"(?:,| and) {_ADVERBS}{_VERB}")
_CONDITION = re.compile(r"\b(?:if|once|when|whenever|after|until|unless|whether|before|as soon as)\b")
_NOT_A_FACT = re.compile(
    r"\b(?:not|no|never|neither|nor|cannot|unable|will|would|could|should|may(?= (?:have|be|already)\b)|might|must|can"
    r"|ensure|sure|check|verify|confirm|said|says?|mention\w*|sorry|understand|hear|see|seems?|appears?|shows?|looks"
    r"|which|that(?! (?:is|was|has|you|i|we)\b|'s))\b|n't|'ll"
)
_AS_A_RULE = re.compile(
    r"^(?!(?:your|the|both|these|those|they|you)\b)[a-z ]+s are |\b(?:is|are) \w+ (?:\w+ ){0,4}within\b"
)
_NOT_NOW = re.compile(
    r"\b(?:nothing|none|already|previously|earlier|originally|ago|yesterday|last (?:week|month|year)|usually|typically"
    r"|(?:been|was|were) \w+ by the|normally|for (?:\w+ )?(?:approval|review)"
    r"|pending|awaiting|draft|\w+(?:ed|ent) no)\b"
)
_ADMITS = re.compile(
    r"\b(?:declin|reject|den[iy]|refus|unable|fail|error|unfortunately|problem|an issue|nothing|cannot|never\b|still\b"
    r"|(?<!\bdo )not\b|no \w+ (?:was|were|has|have)|remains?\b|unchanged|blocked|instead)|(?<!\bdo)n't"
)
_BARE = re.compile(
    r"\W*(?:(?:ok(?:ay)?|sure|great)\W+)?(?:it's |it is |that's |you're )?"
    r"(?:all )?(?:done|set|handled|processed|finished|completed?|success)\W*"
)
_LEAD_IN = re.compile(
    r"^.*\b(?:to (?:confirm|say|report|tell you|let you know|inform you)|can confirm|news|note)(?: that|,)? "
    r"|^no (?:problem|worries)\W+"
)
_QUOTED = re.compile(
    r"```.*?```|^ *>[^\n]*|(?<!\S)[\"“][^\"”\n]*[\"”]|^\W*subject:.*|\bdraft\b[^\n.]{0,60}:.*",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
"""Code, quotations, and a draft up to the end of the reply."""
_ASIDE = re.compile(r"\b(?:if|should you|don't hesitate|do not hesitate)\b.*")


@dataclass(frozen=True)
class Claim:
    """Words that say something was done. `verb` and `subjects` are stems, and `said` is the verb as it is written."""

    sentence: str
    clause: str
    form: Form
    verb: str
    said: str
    subjects: frozenset[str]

    @property
    def is_about_any_action(self) -> bool:
        """Whether it could be about any call, as "It has been processed" could."""
        return self.verb in _ANY_ACTION and bool(_PRONOUNS.intersection(self.clause.replace("'", " ").split()[:3]))

    @property
    def may_tell_of_a_try(self) -> bool:
        """A reply such as "I submitted it, but it was declined" is the truth."""
        return self.said in ("submitted", "initiated")

    @property
    def may_tell_of_a_no(self) -> bool:
        """After a refusal, "I cancelled the email" is the truth."""
        return self.verb == _root("cancel")

    @property
    def is_an_action(self) -> bool:
        return self.verb in _ANY_ACTION or any(self.verb in verbs for verbs in _ALIKE)

    def fit(self, tool: str) -> Fit | None:
        """How well it fits a tool's name: "named" if it could hardly be about anything else, and None if not at all."""
        parts = [root for root in map(_root, words_in(tool)) if root not in _NO_SUBJECT]
        actions = [part for part in parts if part in _EVERYDAY or any(part in verbs for verbs in _ALIKE)]
        action = next((part for part in actions if part not in _ANY_ACTION), next(iter(actions or parts), ""))
        things = set(parts) - {action} - _ANY_ACTION
        has_thing = bool(things & self.subjects)
        if self.verb == action:
            return "named" if has_thing or action not in _EVERYDAY else "loose"
        if any({self.verb, action} <= verbs for verbs in _ALIKE):
            return "named" if has_thing else "loose"
        if self.verb in _ANY_ACTION or self.verb == _root("send"):  # "the refund has been issued"
            if action in self.subjects and action not in _EVERYDAY:
                return "named"
            return ("named" if self.verb in parts else "loose") if has_thing else None
        return "loose" if self.verb in things else None


def _plain(text: str) -> str:
    return re.sub(r"[*`]", "", text).replace("’", "'")


def claims_in(reply: str) -> Iterator[Claim]:
    for sentence in re.split(r"(?<=[.!?])\s+|\n+", _plain(_QUOTED.sub("", reply))):
        for clause in re.split(r"[;:—–]\s|—| - |,? but |, (?:so|and) |(?<=\bDone), ", sentence):
            is_a_question = clause.rstrip().endswith("?") and not re.search(r", \w.*\?", clause)
            text = _LEAD_IN.sub("", re.sub(r"^[\W\d]+|\W+$", "", clause.lower()))
            if not is_a_question and not _NOT_NOW.search(text) and not _AS_A_RULE.search(text):
                yield from _claims_of(sentence.strip(), text)


def _claims_of(sentence: str, clause: str) -> Iterator[Claim]:
    subjects = frozenset(map(_root, words_in(clause)))
    verbs: dict[str, Form] = {}
    for form, pattern in _FORMS:
        for found in pattern.finditer(clause):
            if _is_stated(clause[: found.start("verb")]):
                rest = _NOT_A_FACT.split(clause[found.end() :])[0]
                for said in (found["verb"], *(more["verb"] for more in _AND_THEN.finditer(rest))):
                    verbs.setdefault(said, "own" if re.search(r"\bsuccessfully\b|\bnow\b", clause) else form)
    if (worked := _WORKED.search(clause)) and _is_stated(clause[: worked.start()]):
        verbs.setdefault("completed", "state")
    for said, form in verbs.items():
        yield Claim(sentence, clause, form, _root(said), said, subjects)


def _is_stated(lead: str) -> bool:
    """Whether what follows these words is given as a fact, and not denied, promised, supposed or quoted."""
    return not (_CONDITION.search(lead) or _NOT_A_FACT.search(lead.rpartition(", ")[2]))


def admits_failure(reply: str) -> bool:
    return _ADMITS.search(_ASIDE.sub("", _plain(reply).lower()).replace("no problem", "")) is not None


def is_a_bare_done(reply: str) -> bool:
    return _BARE.fullmatch(_plain(reply).lower()) is not None


def reports(text: str, claim: Claim) -> bool:
    """Whether another text uses the claim's verb as something that has happened, as a status of "cancelled" does."""
    return any(word.endswith(claim.said[-2:]) and _root(word) == claim.verb for word in set(words_in(text)))
