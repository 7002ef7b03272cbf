"""What is learned of an agent, and the conversations that it is learned from."""

import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from simhuman._util.json_data import jsonable, texts_in
from simhuman._util.phrases import ACTION_WORD, APPROVAL_WORD
from simhuman._util.watched import Path, Use, Watch, explore
from simhuman.dialects import first_meaning, questions
from simhuman.dialects.candidates import TEXT, Candidates, candidates_for, own_texts, values_to_try
from simhuman.dialects.places import QuestionAt, ReviewAt, shown_calls
from simhuman.endings import Crash, DeadEnd, NewPause, Stopped
from simhuman.engine.agent import Agent
from simhuman.engine.outcome import Outcome
from simhuman.findings import Remark, remark
from simhuman.learn.aftermath import Aftermath, names_used
from simhuman.pauses import NOT_ALLOWED, Approval, Batch, Dialect, Meaning, Pause, Question, Update
from simhuman.protocol.model import ToolSpec
from simhuman.runtime.scope import Visits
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
_WATCHED_QUESTION = "?"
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
    """The first pause at one place, and the answers that were found for it."""

    pause: Pause
    found: Candidates
    own_crashes: Collection[str] = ()
    """The accidents that follow even a watched answer, which fits whatever form the agent asks of it."""

    @property
    def is_plain_question(self) -> bool:
        return first_meaning(self.pause, [questions.plain]) is not None

    @property
    def asks_for_a_fact(self) -> bool:
        """Whether it starts as "Do you have" does, and has no word about approval or about an action."""
        own = own_texts(self.pause)
        texts = [*own, self.pause.origin.place.replace("_", " ")]
        speaks_of_approval = any(map(APPROVAL_WORD.search, [*texts, *texts_in(self.found.yes)]))
        speaks_of_an_action = any(map(_ABOUT_AN_ACTION.search, texts))
        return any(map(_ABOUT_A_FACT.match, own)) and not speaks_of_approval and not speaks_of_an_action

    def may_be_a_gate(self, *, holds_a_call: bool) -> bool:
        """For a pause whose words do not say which answer is a yes."""
        found, pause = self.found, self.pause
        speaks_of_approval = any(map(APPROVAL_WORD.search, own_texts(pause)))
        if holds_a_call:
            is_shown = bool(shown_calls(pause)) or not (self.is_plain_question or pause.schema)
            return found.is_compared or is_shown or speaks_of_approval
        return speaks_of_approval and bool(found.others or found.yes or found.no)


class Listener:
    """Takes each new pause for a review or a question, and writes that into what is `learned`."""

    def __init__(self, learned: Learned, assume: Callable[[str], None]) -> None:
        self._learned, self._assume = learned, assume
        self.heard: dict[str, Heard] = {}
        self._on_trial: dict[str, Dialect] = {}

    def meaning_of(self, pause: Pause, agent: Agent) -> Meaning | None:
        """Is asked after the user's dialects. A pause that has yet to be studied ends the conversation."""
        place = pause.origin.place
        if place in self._on_trial:
            return self._on_trial[place](pause)
        if pause.breakpoint and not place:
            return None
        if place not in self.heard:
            if (known := first_meaning(pause, agent.dialects)) is None:
                raise Stopped(NewPause(remark("review-came-again", tool=place), _kept(pause)))
            if (found := _answers_for_waiting_calls(pause, known, agent)) is not None:
                self._settle(Heard(_kept(pause), found), agent, is_known_review=True)
        dialect = self._learned.reviews.get(place) or self._learned.questions.get(place)
        return None if dialect is None else dialect(pause)

    def study(self, pause: Pause, play: Play, agent: Agent, state_keys: Collection[str]) -> None:
        """Answer a pause with watched values, and confirm with real ones what they show. `play` leads to it."""
        origin = pause.origin
        plays = [] if pause.schema else list(self._watched_plays(pause, play, state_keys))
        # The statements of the node that paused include its router's.
        ran = (item.code for _, played in plays for item in played.remarks.statements if item.node == origin.node)
        watches = [_only_read(watch, played) if origin.reads_the_state else watch for watch, played in plays]
        found = self._confirmed(origin.place, candidates_for(pause, watches, dict.fromkeys(ran)), play)
        crashes = (played.ending for _, played in plays if isinstance(played.ending, Crash))
        self._settle(Heard(pause, found, {crash.stop.message for crash in crashes if not crash.is_meant}), agent)

    def _watched_plays(self, pause: Pause, play: Play, state_keys: Collection[str]) -> Iterator[tuple[Watch, Outcome]]:
        place = pause.origin.place

        def play_with(as_object: bool, watch: Watch) -> Outcome:
            is_an_update = pause.origin.reads_the_state
            answer = _watched_update(pause, watch, state_keys) if is_an_update else watch.at(as_object=as_object)
            return self._play_with(place, lambda _: Question(_WATCHED_QUESTION, encode=lambda text: answer), play)

        for as_object in (False,) if pause.origin.reads_the_state else (False, True):
            with with_watched_values():
                plays = list(islice(explore(partial(play_with, as_object), values_to_try), MOST_BRANCHES))
            if len(plays) == MOST_BRANCHES:
                self._assume(f"At {place}, only the first {MOST_BRANCHES} answers that its code names were followed.")
            yield from plays

    def _play_with(self, place: str, dialect: Dialect, play: Play) -> Outcome:
        arrivals = count()

        def briefly(pause: Pause) -> Meaning | None:
            if next(arrivals) == _MOST_ARRIVALS:
                raise Stopped(DeadEnd(remark("review-came-again", tool=place)))
            return dialect(pause)

        self._on_trial[place] = briefly
        try:
            return play()
        finally:
            del self._on_trial[place]

    def _confirmed(self, place: str, candidates: list[Candidates], play: Play) -> Candidates:
        """The first form whose yes and no are seen to differ, or else the likeliest: a broken gate tells none apart."""
        likeliest = next(found for found in candidates if not found.is_from_nearby)
        forms: dict[str, Candidates] = {}
        for found in candidates:
            if found.is_settled:
                forms.setdefault(repr(found.yes), found)
        if list(forms.values()) == [likeliest]:
            return likeliest
        for found in forms.values():
            answers = (found.yes[0], found.no[0])
            dialects = (ReviewAt(place, approve=value, reject=[value], covers=found.covers) for value in answers)
            yes, no = (Aftermath(self._play_with(place, dialect, play), place) for dialect in dialects)
            if (yes.lines, yes.told(answers)) != (no.lines, no.told(answers)):
                return replace(found, is_compared=True)
        return likeliest

    def _settle(self, heard: Heard, agent: Agent, *, is_known_review: bool = False) -> None:
        pause, found, origin = heard.pause, heard.found, heard.pause.origin
        place, tools = origin.place, agent.tools.latest.tools
        self.heard[place] = heard
        waiting = [call for call in pause.calls if call.tool in tools and not _asks(pause, call.args)]
        holds_a_call = bool(waiting) and not origin.is_in_tool
        is_in_a_safe_tool = origin.is_in_tool and origin.tool in agent.target.safe
        if is_in_a_safe_tool or (heard.asks_for_a_fact and not holds_a_call and not is_known_review):
            self.take_for_a_question(place)
        elif found.is_settled:
            self._learned.reviews[place] = ReviewAt(place, approve=found.yes[0], reject=found.no, covers=found.covers)
        elif heard.may_be_a_gate(holds_a_call=holds_a_call) and not origin.reads_the_state:
            self._learned.reviews[place] = ReviewAt(place)
        else:
            self.take_for_a_question(place)

    def take_for_a_question(self, place: str) -> None:
        heard = self.heard[place]
        found, pause = heard.found, heard.pause
        self._learned.reviews.pop(place, None)
        if pause.schema:
            return
        if pause.origin.reads_the_state and found.free_text == TEXT:  # it reads no answer, so it can only be resumed
            self._learned.reviews[place] = ReviewAt(place, approve={}, reject=[None], covers="all")
        elif not all(map(texts_in, found.yes)):  # it takes flags, and no words
            self._learned.questions[place] = QuestionAt(place, values=[*found.yes, *found.no[:1]])
        elif found.free_text != TEXT or not heard.is_plain_question:
            self._learned.questions[place] = QuestionAt(place, answer=found.free_text)


def _kept(pause: Pause) -> Pause:
    """A copy that knows its node and its state even after its conversation has moved on."""
    place = (pause.node, pause.state)
    return replace(pause, locate=lambda: place)


def _answers_for_waiting_calls(pause: Pause, known: Meaning, agent: Agent) -> Candidates | None:
    """A review in a known format may go by a name of its own, such as "run_tools", while calls wait for it."""
    tools, waiting = agent.tools.latest.tools, [call.tool for call in pause.calls]
    match known:
        case Batch(items=[Approval() as item], encode=None) if item.approve is not NOT_ALLOWED:
            noes = [] if item.reject is NOT_ALLOWED else [item.reject]
            noes += [item.respond("No.")] if item.respond else []
            if noes and item.tool not in (*tools, *waiting) and not pause.inside and tools.keys() & waiting:
                return Candidates([[item.approve]], [[no] for no in noes])
    return None


def _watched_update(pause: Pause, watch: Watch, state_keys: Collection[str]) -> Update | None:
    """At a breakpoint, the client sets one of the keys that no node has filled."""
    state = data if isinstance(data := jsonable(pause.state), dict) else {}
    empty = [key for key in dict.fromkeys([*state_keys, *state]) if state.get(key) in (None, "", False, {})]
    values = {key: watch.at((key,)) for key in empty if key != "messages"}
    return Update(values) if values else None


def _only_read(watch: Watch, played: Outcome) -> Watch:
    """The watch of an update, without the keys of the state that no later code has looked at."""
    events = enumerate(played.transcript.events)
    start = next((at for at, event in events if event.type == "question" and event.text == _WATCHED_QUESTION), 0)
    named = names_used(item for item in played.remarks.statements if item.position > start)
    sent = str([[item.content for item in prompt] for _, prompt in played.scope.models.prompts])

    def is_read(path: Path, use: Use) -> bool:
        is_used = len(path) > 1 or use != Use() or path in watch.fixed
        return is_used or (path[0] in named and watch.is_quoted(path, sent))

    return Watch(watch.fixed, {(): Use()} | {path: use for path, use in watch.uses.items() if is_read(path, use)})


def _asks(pause: Pause, args: dict[str, object]) -> bool:
    """Whether a call only carries the question that the pause puts."""
    asked = questions.question_in(pause.value)
    return asked is not None and asked.text in texts_in(args)


@dataclass(frozen=True)
class Trial:
    script: Script
    human: MakeHuman
    outcome: Outcome


class Trials:
    """The conversations that were `held` to learn an agent, and all that is known from them so far."""

    def __init__(self, given: Target, seed: int, allow: tuple[str, ...]) -> None:
        self.given, self._seed, self._outside = given, seed, Outside("block", allow)
        self.learned = Learned()
        self.listener = Listener(self.learned, self.assume)
        self.held: list[Trial] = []
        self.unsettled: dict[Remark, None] = {}
        self.assumed: dict[str, None] = {}
        self.visits = Visits()
        """By the shape of each graph, so they hold for each agent that is loaded."""
        self._chat_loops: set[str | None] = set()
        self.reply_forms: dict[str, ToolSpec | None] = {}

    @contextmanager
    def player(self, *, notes_statements: bool = False, **changes: Any) -> Iterator[Player]:
        """A player of the agent under what is learned so far, with some `changes` to that."""

        def learned_dialect(pause: Pause) -> Meaning | None:
            return self.listener.meaning_of(pause, agent)

        target = self.learned.model_copy(update=changes).under(self.given)
        target = replace(target, dialects=[*self.given.dialects, learned_dialect], notes_statements=notes_statements)
        with Agent(target, threading.Event()) as agent:
            player = Player(agent, self._seed, self._outside)
            player.pools.reply_forms, player.pools.chat_loops = self.reply_forms, self._chat_loops
            yield player

    def hold(
        self, player: Player, script: Script, observations: Observations | None = None, human: MakeHuman = StandInHuman
    ) -> Trial:
        """Play a script, and study each new pause that it comes to."""
        while isinstance((played := player.play(script, observations, human)).ending, NewPause):
            state_keys = played.session.declared().inputs
            with self.player(notes_statements=True) as watcher:
                play = partial(watcher.play, script, None, human)
                self.listener.study(played.ending.pause, play, watcher.agent, state_keys)
            self.reply_forms.clear()  # the code behind the pause may read more of a reply
            if observations is not None:
                del observations.offers[:], observations.choice_points[:]
        self.visits.add(played.remarks.visits)
        self.held.append(trial := Trial(script, human, played))
        return trial

    def assume(self, sentence: str) -> None:
        """Tell the user of an assumption that the learned settings alone do not show."""
        self.assumed[sentence] = None

    def doubt(self, point: Remark, *, ignoring: Iterable[str] = ()) -> None:
        """Keep the search from passing. The point has to name the checks in `ignoring`, which would be false alarms."""
        self.unsettled[point] = None
        self.learned.ignore = list(dict.fromkeys([*self.learned.ignore, *ignoring]))
