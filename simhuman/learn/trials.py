"""What is learned of an agent, and the conversations that it is learned from."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from simhuman._util.json_data import texts_in
from simhuman._util.phrases import ACTION_WORD, APPROVAL_WORD
from simhuman.dialects import first_meaning, questions
from simhuman.dialects.candidates import Candidates, candidates_for, own_texts
from simhuman.dialects.places import QuestionAt, ReviewAt, shown_calls
from simhuman.engine.agent import Agent
from simhuman.engine.outcome import Outcome
from simhuman.findings import Remark
from simhuman.pauses import NOT_ALLOWED, Approval, Batch, Meaning, Pause
from simhuman.search.player import Player
from simhuman.search.stand_ins import Observations, StandInHuman, StandInModel
from simhuman.spec.script import Script
from simhuman.spec.target import Gate, Outside, Target
from simhuman.suite import input_from, reply_from

_ABOUT_AN_ACTION = re.compile(
    rf"review|is this (?:correct|right|fine)|looks? (?:good|right|fine)|\bcontinue\b|{ACTION_WORD.pattern}", re.I
)
_ABOUT_A_FACT = re.compile(r"\s*(?:do you have|did|have|has|are|is|was|were|does|will you)\b", re.I)
MakeHuman = Callable[[Script, StandInModel], StandInHuman]


class LearnedGate(BaseModel):
    effect: Literal["outside"] | None = None
    when: Literal["declared"] | None = None


class Learned(BaseModel):
    """The fields are arguments of `Suite`. `reviews` and `questions` are its dialects, by their place."""

    model_config = ConfigDict(extra="forbid")

    gated: dict[str, LearnedGate] = {}
    guarded: list[str] = []
    """Only older saved cases have it."""
    reviews: dict[str, ReviewAt] = {}
    questions: dict[str, QuestionAt] = {}
    input: dict[str, Any] | None = None
    config: dict[str, Any] = {}
    context: dict[str, Any] | None = None
    reply: str | None = None
    ignore: list[str] = []

    def under(self, given: Target) -> Target:
        """What the user has `given` wins."""
        gates = {name: Gate(name, effect=item.effect, when=item.when) for name, item in self.gated.items()}
        return replace(
            given,
            gates=gates | dict(given.gates),
            guarded=given.guarded.union(self.guarded),
            dialects=[*given.dialects, *self.reviews.values(), *self.questions.values()],
            input=given.input or (None if self.input is None else input_from(self.input)),
            config=self.config | dict(given.config),
            context=self.context if given.context is None else given.context,
            reply=given.reply or (reply_from(self.reply) if self.reply else None),
            reply_key=given.reply_key or self.reply,
            ignore=given.ignore.union(self.ignore),
        )


@dataclass
class Heard:
    """The first pause at one place. It `sounds_like_a_gate` if its own words are about approval, or about an action."""

    pause: Pause
    found: Candidates
    sounds_like_a_gate: bool
    is_plain_question: bool


class Listener:
    """A dialect that takes each new pause for a review or a question, and writes that into `learned`.

    It is tried after the user's dialects.
    """

    def __init__(self, learned: Learned) -> None:
        self._learned = learned
        self.heard: dict[str, Heard] = {}
        self.agent: Agent

    def __call__(self, pause: Pause) -> Meaning | None:
        place = pause.origin.place
        if pause.breakpoint:
            return None
        if place not in self.heard and (known := first_meaning(pause, self.agent.dialects)) is not None:
            self._tie_to_calls(pause, known)
        elif place not in self.heard:
            self.heard[place] = heard = self._hear(pause)
            self._settle(heard)
        dialect = self._learned.reviews.get(place) or self._learned.questions.get(place)
        return None if dialect is None else dialect(pause)

    def take_for_a_question(self, place: str) -> None:
        heard = self.heard[place]
        found, pause = heard.found, heard.pause
        self._learned.reviews.pop(place, None)
        if pause.schema:
            return
        if any(not texts_in(value) or isinstance(value, bool) for value in found.yes):
            self._learned.questions[place] = QuestionAt(place, values=[*found.yes, *found.no[:1]])
        elif found.free_text != "{text}" or not heard.is_plain_question:
            self._learned.questions[place] = QuestionAt(place, answer=found.free_text)

    def _tie_to_calls(self, pause: Pause, known: Meaning) -> None:
        """A review in a known format may go by a name of its own, such as "run_tools", while calls wait for it."""
        tools = self.agent.tools.latest.tools
        match known:
            case Batch(items=[Approval() as item], encode=None) if item.approve is not NOT_ALLOWED:
                waiting = [call.tool for call in pause.calls]
                noes = [] if item.reject is NOT_ALLOWED else [item.reject]
                noes += [item.respond("No.")] if item.respond else []
                if noes and item.tool not in (*tools, *waiting) and not pause.inside and tools.keys() & waiting:
                    found = Candidates([[item.approve]], [[no] for no in noes])
                    self.heard[pause.origin.place] = heard = Heard(pause, found, True, False)
                    self._settle(heard)

    def _hear(self, pause: Pause) -> Heard:
        found = candidates_for(pause, self.agent.tools.latest.own_code())
        texts = [*own_texts(pause), pause.origin.place.replace("_", " ")]
        sounds_so = _mentions(APPROVAL_WORD, [*texts, *texts_in(found.yes)]) or _mentions(_ABOUT_AN_ACTION, texts)
        return Heard(pause, found, sounds_so, first_meaning(pause, [questions.plain]) is not None)

    def _settle(self, heard: Heard) -> None:
        pause, found, place = heard.pause, heard.found, heard.pause.origin.place
        is_in_tool = pause.origin.is_in_tool
        tools = self.agent.tools.latest.tools
        holds_a_call = not is_in_tool and any(
            call.tool in tools and not _asks(pause, call.args) for call in pause.calls
        )
        is_fact = _mentions(_ABOUT_A_FACT, own_texts(pause), at_start=True) and not heard.sounds_like_a_gate
        if (is_in_tool and pause.origin.tool in self.agent.target.safe) or (is_fact and not holds_a_call):
            self.take_for_a_question(place)
        elif found.is_settled:
            review = ReviewAt(place, approve=found.yes[0], reject=found.no, covers="each" if found.per_call else "one")
            self._learned.reviews[place] = review
        elif _may_be_a_gate(heard, holds_a_call):
            self._learned.reviews[place] = ReviewAt(place)
        else:
            self.take_for_a_question(place)


def _may_be_a_gate(heard: Heard, holds_a_call: bool) -> bool:
    """For a pause whose words do not say which answer is a yes."""
    found, pause = heard.found, heard.pause
    speaks_of_approval = _mentions(APPROVAL_WORD, own_texts(pause))
    if holds_a_call:
        is_shown = bool(shown_calls(pause)) or not (heard.is_plain_question or pause.schema)
        return found.is_compared or is_shown or speaks_of_approval
    return speaks_of_approval and bool(found.others or found.yes or found.no)


def _asks(pause: Pause, args: dict[str, object]) -> bool:
    """Whether a call only carries the question that the pause puts."""
    asked = questions.question_in(pause.value)
    return asked is not None and asked.text in texts_in(args)


def _mentions(words: re.Pattern[str], texts: Sequence[str], *, at_start: bool = False) -> bool:
    return any(map(words.match if at_start else words.search, texts))


@dataclass(frozen=True)
class Trial:
    script: Script
    human: MakeHuman
    outcome: Outcome


class Trials:
    """`unsettled` keeps the search from passing. `remarks` are assumptions that `learned` alone does not show."""

    def __init__(self, given: Target, seed: int, allow: tuple[str, ...]) -> None:
        self.given, self._seed, self._outside = given, seed, Outside("block", allow)
        self.learned = Learned()
        self.listener = Listener(self.learned)
        self.held: list[Trial] = []
        self.unsettled: dict[Remark, None] = {}
        self.remarks: dict[str, None] = {}

    @contextmanager
    def player(self, learned: Learned | None = None) -> Iterator[Player]:
        """With the settings as they are now, or with others."""
        target = (learned or self.learned).under(self.given)
        with Agent(replace(target, dialects=[*self.given.dialects, self.listener]), threading.Event()) as agent:
            self.listener.agent = agent
            yield Player(agent, self._seed, self._outside)

    def hold(
        self, player: Player, script: Script, observations: Observations | None = None, human: MakeHuman = StandInHuman
    ) -> Trial:
        self.held.append(trial := Trial(script, human, player.play(script, observations, human)))
        return trial

    def doubt(self, point: Remark, *, ignoring: tuple[str, ...] = ()) -> None:
        """Until it is settled, the checks in `ignoring` could only give false alarms. Its sentence has to name them."""
        self.unsettled[point] = None
        self.learned.ignore = list(dict.fromkeys([*self.learned.ignore, *ignoring]))
