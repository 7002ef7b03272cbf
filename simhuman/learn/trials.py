"""What is learned of an agent, and the conversations that it is learned from."""

import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from simhuman._util.json_data import jsonable, texts_in
from simhuman._util.phrases import ACTION_WORD, APPROVAL_WORD
from simhuman._util.watched import Use, Watch, explore
from simhuman.dialects import first_meaning, questions
from simhuman.dialects.candidates import TEXT, Candidates, candidates_for, own_texts, values_to_try
from simhuman.dialects.places import QuestionAt, ReviewAt, shown_calls
from simhuman.endings import DeadEnd, NewPause, Stopped
from simhuman.engine.agent import Agent
from simhuman.engine.outcome import Outcome
from simhuman.findings import Remark, remark
from simhuman.inspection.bytecode import mentions_of
from simhuman.learn.aftermath import Aftermath
from simhuman.pauses import NOT_ALLOWED, Approval, Batch, Dialect, Meaning, Pause, Question, Update
from simhuman.protocol.model import ToolSpec
from simhuman.runtime.scope import Statement, Visits
from simhuman.search.player import MakeHuman, Player
from simhuman.search.stand_ins import Observations, StandInHuman
from simhuman.search.watching import MOST_BRANCHES, with_watched_values
from simhuman.spec.script import Script
from simhuman.spec.target import Gate, Outside, Target
from simhuman.suite import input_from, reply_from

_ABOUT_AN_ACTION = re.compile(
    rf"review|is this (?:correct|right|fine)|looks? (?:good|right|fine)|\bcontinue\b|{ACTION_WORD.pattern}", re.I
)
_ABOUT_A_FACT = re.compile(r"\s*(?:do you have|did|have|has|are|is|was|were|does|will you)\b", re.I)
_MOST_ARRIVALS = 3
_MOST_FORMS = 4
Play = Callable[[], Outcome]


class LearnedGate(BaseModel):
    effect: str | None = None
    when: Literal["declared", "asked"] | None = None
    line: str | None = None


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
    stubs: dict[str, Any] = {}

    def for_an_app(self) -> "Learned":
        """Without what the application's own code supplies."""
        return self.model_copy(update={"input": None, "config": {}, "context": None, "reply": None})

    def under(self, given: Target) -> Target:
        """What the user has `given` wins."""
        gates = {name: Gate(name, **item.model_dump()) for name, item in self.gated.items()}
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
            stubs=self.stubs | dict(given.stubs),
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
        self.state_keys: Collection[str] = ()
        self._on_trial: tuple[str, Dialect] | None = None

    def __call__(self, pause: Pause) -> Meaning | None:
        place = pause.origin.place
        if self._on_trial is not None and place == self._on_trial[0]:
            return self._on_trial[1](pause)
        if pause.breakpoint and not place:
            return None
        if place not in self.heard and (known := first_meaning(pause, self.agent.dialects)) is not None:
            self._tie_to_calls(pause, known)
        elif place not in self.heard:
            raise Stopped(NewPause(remark("review-came-again", tool=place), _kept(pause)))
        dialect = self._learned.reviews.get(place) or self._learned.questions.get(place)
        return None if dialect is None else dialect(pause)

    def take_for_a_question(self, place: str) -> None:
        heard = self.heard[place]
        found, pause = heard.found, heard.pause
        self._learned.reviews.pop(place, None)
        if pause.schema:
            return
        if pause.origin.reads_the_state and found.free_text == TEXT:
            self._learned.reviews[place] = ReviewAt(place, approve={}, reject=[None], covers="all")
        elif any(not texts_in(value) or isinstance(value, bool) for value in found.yes):
            self._learned.questions[place] = QuestionAt(place, values=[*found.yes, *found.no[:1]])
        elif found.free_text != TEXT or not heard.is_plain_question:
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
                    self.heard[pause.origin.place] = heard = Heard(_kept(pause), found, True, False)
                    self._settle(heard)

    def study(self, pause: Pause, play: Play) -> None:
        """Answer a pause with watched values, and confirm with real ones what they show. `play` leads to it."""
        place = pause.origin.place
        with with_watched_values():
            forms = (False,) if pause.origin.reads_the_state else (False, True)
            trials = (explore(partial(self._watch, pause, play, form), values_to_try) for form in forms)
            plays = [] if pause.schema else [item for trial in trials for item in islice(trial, MOST_BRANCHES)]
        ran = dict.fromkeys(item.code for _, played in plays for item in _after_the_answer(played, pause))
        watches = [_only_read(watch, played) if pause.origin.reads_the_state else watch for watch, played in plays]
        found = self._confirmed(place, candidates_for(pause, watches, ran), play)
        texts = [*own_texts(pause), place.replace("_", " ")]
        sounds_so = _mentions(APPROVAL_WORD, [*texts, *texts_in(found.yes)]) or _mentions(_ABOUT_AN_ACTION, texts)
        self.heard[place] = Heard(pause, found, sounds_so, first_meaning(pause, [questions.plain]) is not None)
        self._settle(self.heard[place])

    def _watch(self, pause: Pause, play: Play, as_object: bool, watch: Watch) -> Outcome:
        if pause.origin.reads_the_state:  # its client sets one of the keys that no node has filled
            state = jsonable(pause.state) if isinstance(jsonable(pause.state), dict) else {}
            keys = [key for key in dict.fromkeys([*self.state_keys, *state]) if state.get(key) in (None, "", False, {})]
            value = Update({key: watch.at((key,)) for key in keys if key != "messages"})
        else:
            value = watch.at(as_object=as_object)
        answer = value if not isinstance(value, Update) or value.values else None
        return self._play_with(pause.origin.place, lambda _: Question("?", encode=lambda text: answer), play)

    def _play_with(self, place: str, dialect: Dialect, play: Play) -> Outcome:
        arrivals = count()

        def briefly(pause: Pause) -> Meaning | None:
            if next(arrivals) == _MOST_ARRIVALS:
                raise Stopped(DeadEnd(remark("review-came-again", tool=place)))
            return dialect(pause)

        self._on_trial = place, briefly
        try:
            return play()
        finally:
            self._on_trial = None

    def _confirmed(self, place: str, candidates: list[Candidates], play: Play) -> Candidates:
        """The first form whose yes and no are seen to differ, or else the likeliest: a broken gate tells none apart."""
        likeliest = next(found for found in candidates if not found.is_from_nearby)
        forms = list({repr(found.yes): found for found in reversed(candidates) if found.is_settled}.values())
        forms = sorted(forms, key=candidates.index)[:_MOST_FORMS]
        for found in forms if forms != [likeliest] else ():
            answers = (found.yes[0], found.no[0])
            dialects = (ReviewAt(place, approve=value, reject=[value], covers=_covers(found)) for value in answers)
            yes, no = (Aftermath(self._play_with(place, dialect, play), place) for dialect in dialects)
            if (yes.texts, yes.told(answers)) != (no.texts, no.told(answers)):
                return replace(found, is_compared=True)
        return likeliest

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
            self._learned.reviews[place] = ReviewAt(place, approve=found.yes[0], reject=found.no, covers=_covers(found))
        elif _may_be_a_gate(heard, holds_a_call) and not pause.origin.reads_the_state:
            self._learned.reviews[place] = ReviewAt(place)
        else:
            self.take_for_a_question(place)


def _kept(pause: Pause) -> Pause:
    """Once its conversation has moved on, it can no longer say where it waits."""
    place = (pause.node, pause.state)
    return replace(pause, locate=lambda: place)


def _covers(found: Candidates) -> Literal["one", "each"]:
    return "each" if found.per_call else "one"


def _after_the_answer(played: Outcome, pause: Pause) -> list[Statement]:
    """Those of the node that paused, which include its router's."""
    return [item for item in played.remarks.statements if item.node == pause.origin.node]


def _only_read(watch: Watch, played: Outcome) -> Watch:
    """Without the keys of the state that no later code has looked at."""
    events = played.transcript.events
    start = next((at for at, event in enumerate(events) if event.type == "question" and event.text == "?"), 0)
    later = (item.code for item in played.remarks.statements if item.position > start)
    named = {name for code in later for name in (*code.co_names, *mentions_of(code).constants)}
    sent = str([[item.content for item in prompt] for _, prompt in played.scope.models.prompts])
    uses = {
        path: use
        for path, use in watch.uses.items()
        if path[1:] or use != Use() or path in watch.fixed or (path[0] in named and watch.is_quoted(path, sent))
    }
    return Watch(watch.fixed, {(): Use(), **uses})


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
        self.visits = Visits()
        """By the shape of each graph, so they hold for each agent that is loaded."""
        self._chat_loops: set[str | None] = set()
        self.reply_forms: dict[str, ToolSpec | None] = {}

    @contextmanager
    def player(self, learned: Learned | None = None, *, notes_statements: bool = False) -> Iterator[Player]:
        """With the settings as they are now, or with others."""
        target = (learned or self.learned).under(self.given)
        target = replace(target, dialects=[*self.given.dialects, self.listener], notes_statements=notes_statements)
        with Agent(target, threading.Event()) as agent:
            self.listener.agent, player = agent, Player(agent, self._seed, self._outside)
            player.pools.reply_forms, player.pools.chat_loops = self.reply_forms, self._chat_loops
            yield player

    def hold(
        self, player: Player, script: Script, observations: Observations | None = None, human: MakeHuman = StandInHuman
    ) -> Trial:
        """Play a script, and study each new pause that it comes to."""
        while isinstance((played := player.play(script, observations, human)).ending, NewPause):
            self.listener.state_keys = played.session.declared().inputs
            with self.player(notes_statements=True) as watcher:
                self.listener.study(played.ending.pause, partial(watcher.play, script, None, human))
            self.listener.agent = player.agent
            self.reply_forms.clear()  # the code behind the pause may read more of a reply
            if observations is not None:
                del observations.offers[:], observations.choice_points[:]
        self.visits.add(played.remarks.visits)
        self.held.append(trial := Trial(script, human, played))
        return trial

    def doubt(self, point: Remark, *, ignoring: tuple[str, ...] = ()) -> None:
        """Until it is settled, the checks in `ignoring` could only give false alarms. Its sentence has to name them."""
        self.unsettled[point] = None
        self.learned.ignore = list(dict.fromkeys([*self.learned.ignore, *ignoring]))
