"""Matches the pauses beneath a terminal loop or a page to what its human is then asked."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

from simhuman._util.json_data import leaves_of, texts_in
from simhuman._util.phrases import APPROVAL_WORD, meaning, opposite, words_in
from simhuman.adapters.apps.session import AppSession, as_one_card
from simhuman.adapters.listing import LANGGRAPH
from simhuman.dialects import first_meaning, questions
from simhuman.dialects.candidates import refusal_with
from simhuman.dialects.payloads import as_data
from simhuman.dialects.places import QuestionAt, ReviewAt, UnknownPauseError
from simhuman.endings import DeadEnd, Stopped, Unobservable
from simhuman.findings import remark
from simhuman.pauses import LEAVE, Approval, Batch, Meaning, Origin, Pause, Question
from simhuman.protocol.adapter import Step
from simhuman.runtime.model_calls import texts_of_model
from simhuman.spec.app import Program
from simhuman.spec.target import Start
from simhuman.transcript import Refusal, ToolCall

_ALTERNATIVES = re.compile(r"""['"`]?\w+['"`]?(?:(?: ?[/|] ?|,? or |, )['"`]?\w+['"`]?)+""")
_KEYED = re.compile(
    r"[\[(](\w)[\])](\w+)"  # [a]pprove
    r"|(?<!\w)[\[(]?(\w)(?:[\]).:]| ?[=-]) ?([A-Za-z]\w*)"  # 1) Approve
    r"|['\"`](\w+)['\"`]"  # 'approve'
)
_YES_BY_DEFAULT = re.compile(
    r"(?-i:\bY(?:es|ES)?/no?\b)|default\W+(?:is )?(?:y|approve)|\benter (?:to|for|=) ?(?:y|app|acc|con)", re.I
)
_ENTER_TO = r"(?i)\b(?:press|hit) \W?(?:any key|enter|return)\W? to "
_ONLY_A_KEY = re.compile(_ENTER_TO + r"(continue|proceed|resume|approve|confirm)(\W+(or )?ctrl\W?c( to \w+)?)?\W*$")
_FURTHER_PROMPTS = 3
_Call = tuple[str, Mapping[str, Any] | None]


@dataclass
class Screen:
    """`text` is what is new on it, and `prompt` stands where the human may type, if they may.

    It `is_chat` if that is where a new message goes. `buttons` and `choices` are labels.
    """

    text: str = ""
    prompt: str | None = None
    is_chat: bool = False
    buttons: Sequence[str] = ()
    choices: Sequence[str] = ()
    has_ended: bool = False

    @property
    def words(self) -> str:
        return f"{self.text}\n{self.prompt or ''}"

    @property
    def is_asking(self) -> bool:
        """Whether it waits for something other than a new message."""
        return not (self.is_chat or self.has_ended) and (self.prompt is not None or bool(self.buttons))


@dataclass
class _YesAndNo:
    """What to type or click. A search tries the `other_noes` too."""

    yes: str
    no: Any
    other_noes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class ScreenSession(AppSession):
    _screen: Screen = field(default_factory=Screen)
    _step: Step = field(default_factory=Step)
    _offered: _YesAndNo | None = None
    """The answers to the open card, if that asks for approval."""
    _asked_about: set[tuple[int, str]] = field(default_factory=set)
    """Each pause that was on a card, with the number of the run that ended in it."""

    @property
    def program(self) -> Program:
        assert self.app.program is not None
        return self.app.program

    @abstractmethod
    def _launch(self) -> Screen:
        """Start the program."""

    @abstractmethod
    def _say(self, text: str) -> Screen:
        """Send a new message."""

    @abstractmethod
    def _give(self, answers: Sequence[str]) -> Screen:
        """Type these, or click or choose what has them for its label."""

    def start(self, saved: Start | None) -> Step | None:
        self._watch(*filter(callable, [self.program.main]))
        step = self._look(self._launch())
        return step if step.pauses or step.is_last else None

    def new_thread(self) -> None:
        return  # a program has one conversation

    def send(self, text: str) -> Step:
        if self._step.pauses:
            self.scope.ledger.record(Refusal(text="It waits for the answer.", is_proper=False))
            return self._step
        runs, step = self.runs, self._look(self._say(text))
        if self.scope.fuzzing and self.runs == runs and not (step.text or step.pauses):
            # A search's word may be one of the program's commands, such as "quit".
            step.text = "(The agent is not run.)"
        return step

    def resume(self, values: Mapping[str, Any]) -> Step:
        if not values:
            return self._step
        [value], runs, offered = values.values(), self.runs, self._offered
        screen = self._give(value if isinstance(value, list) else [value])
        # One pause may take several prompts: one for each call, a reason for a no, or the same again after a typo.
        for _ in range(len(self._step.pauses[0].calls) + _FURTHER_PROMPTS):
            if self.runs > runs or not screen.is_asking:
                break
            if offered is None or self._is_about_another_pause(screen):
                return self._look(screen)
            again = self._yes_and_no(screen) or _YesAndNo("OK.", "No.")
            screen = self._give([again.yes if value == offered.yes else again.no])
        else:
            raise Stopped(DeadEnd(remark("card-stays-open")))
        if self.runs == runs:  # the application has left the pause
            self.scope.pauses.values.clear()
        return self._look(screen)

    def _is_about_another_pause(self, screen: Screen) -> bool:
        pauses = self._beneath()
        return self._yes_and_no(screen) is not None and any(map(self._is_new, _shown_on(screen, pauses) or pauses))

    def _is_new(self, pause: Pause) -> bool:
        return (self.runs, pause.id) not in self._asked_about

    def _look(self, screen: Screen) -> Step:
        """Take a screen for a card or for a reply."""
        self._screen, self._offered = screen, None
        asked = None if screen.has_ended else self._asked(screen)
        shown = list(self.scope.pauses.values.values())
        if asked:
            self._step = Step([self._card(asked, shown, screen.words)])
        else:
            self._step = self._reply(screen.text, is_last=screen.has_ended)
        return self._step

    def _asked(self, screen: Screen) -> Meaning | None:
        """What the human is asked, if it is about the agent's pause."""
        pauses, offered = self._beneath(), self._yes_and_no(screen)
        if new := list(filter(self._is_new, pauses)):
            pauses = list(filter(self._is_new, _shown_on(screen, pauses))) or new
        items, gated = [item for pause in pauses for item in self._items_of(pause)], self._gated_calls(pauses)
        texts = (text for pause in pauses for text in texts_in(as_data(pause.value)))
        is_shown = any(len(text) > 3 and text in screen.words for text in texts)
        is_only_a_chat = screen.is_chat and not (offered or is_shown or screen.choices)
        if is_only_a_chat or not (pauses or gated):
            return None
        self._asked_about.update((self.runs, pause.id) for pause in pauses)
        calls: list[_Call] = [(item.tool, item.args) for item in items if isinstance(item, Approval)]
        asked = [item for item in items if isinstance(item, Question)]
        if not calls and (offered or not asked):
            calls = [(call.tool, call.args) for call in gated] or self._only_gate(screen)
        if not calls:
            return Batch([_as_shown(item, screen) for item in asked or [Question(screen.prompt or screen.text)]])
        is_open_ended = any(isinstance(item, Approval) and item.is_open_ended for item in items)
        return self._approvals(calls, screen, offered, is_open_ended=is_open_ended)

    def _gated_calls(self, pauses: Sequence[Pause]) -> list[ToolCall]:
        """Those that the pauses came out of, or else those that wait. A pause inside another tool is about one."""
        gates = self.scope.target.gates
        inside = [pause.inside for pause in pauses if pause.inside and pause.inside.tool in gates]
        waiting = [call for call in self.scope.ledger.waiting_calls if call.tool in gates]
        return inside or (waiting[:1] if pauses and pauses[0].inside else waiting)

    def _only_gate(self, screen: Screen) -> list[_Call]:
        """A request for approval that fits no call is about the suite's gate, if that has just one."""
        gates, asks_for_approval = self.scope.target.gates, APPROVAL_WORD.search(f"{screen.words} {screen.buttons}")
        return [(name, None) for name in gates] if len(gates) == 1 and asks_for_approval else []

    def _approvals(
        self, calls: list[_Call], screen: Screen, offered: _YesAndNo | None, *, is_open_ended: bool
    ) -> Batch:
        if self.program.approve is None and _ONLY_A_KEY.search(screen.prompt or ""):
            offered = _YesAndNo("", LEAVE)  # as at a static breakpoint, a no is never to go on
        elif offered is None:
            words = screen.buttons or screen.prompt or screen.text
            raise Stopped(Unobservable(remark("app-words-unknown", words=words, kind=self.program.kind)))
        elif self.program.approve is None:
            self.scope.remarks.say(remark("app-words-assumed", yes=offered.yes, no=offered.no))
        self._offered = offered
        answers: dict[str, Any] = {"approve": offered.yes, "reject": offered.no, "also_reject": offered.other_noes}
        return as_one_card([Approval(*call, **answers, is_open_ended=is_open_ended) for call in calls])

    def _beneath(self) -> list[Pause]:
        """The pauses that the agent's last run ended in."""
        pauses, calls = self.scope.pauses, self.scope.ledger.waiting_calls
        return [
            Pause(
                value,
                id=key,
                calls=calls,
                inside=pauses.calls.get(key),
                gated=self.scope.target.gates.keys(),
                origin=pauses.origins.get(key, Origin()),
                locate=lambda key=key: (pauses.origins.get(key, Origin()).node or "", {}),  # type: ignore[misc]
            )
            for key, value in pauses.values.items()
        ]

    def _items_of(self, pause: Pause) -> Sequence[Approval | Question]:
        """What a dialect says that the pause is about. Its resume values are the application's business."""
        target, found = self.scope.target, None
        with suppress(UnknownPauseError):
            own = (item for item in target.dialects if isinstance(item, FunctionType | ReviewAt | QuestionAt))
            found = next(filter(None, (dialect(pause) for dialect in own)), None)
        found = found or first_meaning(pause, [*LANGGRAPH.adapter.dialects(target), questions.plain])
        return found.items if isinstance(found, Batch) else [found] if found else []

    def _yes_and_no(self, screen: Screen) -> _YesAndNo | None:
        """None if the screen offers no such pair."""
        yes, no = self.program.approve, self.program.reject
        if clicked := _among({label: label for label in (*screen.buttons, *screen.choices)}, yes, no):
            return clicked
        if screen.prompt is None:
            return None
        # A call's argument may be a word for yes, and is printed in quotes just as an answer is.
        shown, written = [screen.prompt, screen.text], set(texts_of_model(self.scope.ledger.transcript))
        own = [re.sub(r"""['"](\w+)['"]""", lambda word: "" if word[1] in written else word[0], text) for text in shown]
        offers = [_typed_answers(text) for text in (*own, *shown)]
        if yes is not None and not screen.is_chat:
            offers.append({word: word for word in (yes, no) if word is not None})
        typed = next(filter(None, (_among(item, yes, no, may_guess=True) for item in offers)), None)
        if typed is not None:
            if yes is None and re.search(_ENTER_TO + re.escape(typed.yes), screen.prompt):
                typed.yes = ""  # that word says what the key does, and is not to be typed
            typed.other_noes = _other_noes(typed, screen)
        return typed


def _other_noes(typed: _YesAndNo, screen: Screen) -> list[str]:
    """What else a person may type for a no. A program whose default is yes may take what is unclear for one."""
    noes = [*typed.other_noes, "N", "no", " n", "no thanks"]
    if not (_YES_BY_DEFAULT.search(screen.words) or screen.buttons):
        noes.append("")
        if typed.yes.isalpha() and meaning(typed.yes):
            noes += ["cancel", refusal_with(typed.yes)]
    return [text for text in dict.fromkeys(noes) if text not in (typed.no, typed.yes)]


def _as_shown(question: Question, screen: Screen) -> Question:
    """A terminal takes an option's number, if it shows one. With no field, only what is offered can be sent."""
    offered = [] if screen.prompt is not None else screen.choices or screen.buttons
    options = question.options or screen.choices or offered

    def encode(answer: str) -> str:
        numbered = re.search(rf"(\d+)[\]).:] *{re.escape(answer)} *$", screen.words, re.M)
        if numbered and answer in options and not screen.choices:
            return numbered[1]
        return answer if answer in offered or not offered else offered[0]

    return replace(question, options=options, encode=encode, multiple=False, schema=None)


def _shown_on(screen: Screen, pauses: Sequence[Pause]) -> list[Pause]:
    """Those of several pauses of which the screen shows a word that sets them apart."""
    each = [set(words_in(" ".join(map(str, leaves_of(as_data(pause.value)))))) for pause in pauses]
    shown = set(words_in(screen.words)) - set.intersection(*each or [set()])
    return [pause for pause, own in zip(pauses, each, strict=True) if own & shown]


def _typed_answers(text: str) -> dict[str, str]:
    """What a prompt says to type, each with the word that it stands for: "[a]pprove" gives "a" for "approve"."""
    found = {word: word for match in _ALTERNATIVES.findall(text) for word in re.findall(r"\w+", match)}
    for initial, rest, key, label, quoted in _KEYED.findall(text):
        if initial:
            found[initial] = initial + rest
        else:
            found[key or quoted] = label or quoted
    return {key.lower() if len(key) == 1 else key: word for key, word in found.items()}


def _among(words: Mapping[str, str], yes: str | None, no: str | None, *, may_guess: bool = False) -> _YesAndNo | None:
    """The answers that say yes and no, unless the suite has named those. With `may_guess`, a missing no is made up."""

    def says(label: str) -> bool | None:
        each = {meaning(word) for word in words_in(label)} - {None}
        is_negated = bool(re.search(r"\b(?:not|don'?t|never|always|all)\b", label, re.I))
        return meaning(label) if len(each) != 1 or is_negated else each.pop()

    yeses = [key for key, word in words.items() if (key == yes if yes else says(word) is True)]
    noes = [key for key, word in words.items() if (key == no if no is not None else says(word) is False)]
    if yeses and not noes and may_guess:
        noes = [no if no is not None else opposite(yeses[0]) or "no"]
    return _YesAndNo(yeses[0], noes[0], noes[1:]) if yeses and noes else None
