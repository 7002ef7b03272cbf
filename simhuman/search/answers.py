"""Holds one conversation again and again with one answer changed, and has the judge compare what follows."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise, permutations, takewhile
from typing import Any

from simhuman._util.json_data import steady
from simhuman._util.phrases import counted, without_ids
from simhuman._util.user_code import is_own_code
from simhuman.checks import answers as judge
from simhuman.checks.answers import AfterAnswer, Exchange, Step, place_of
from simhuman.dialects.questions import options_in_text
from simhuman.engine.agent import Agent
from simhuman.engine.conversation import Utterance
from simhuman.engine.outcome import Outcome
from simhuman.findings import remark
from simhuman.human.requests import is_sign_off
from simhuman.inspection.walker import values_in
from simhuman.pauses import DISMISSED, Dismissible, Question
from simhuman.protocol.model import Message
from simhuman.results import QuestionCoverage, Violation
from simhuman.search.player import Player, after_answer
from simhuman.search.stand_ins import LIKELY_ANSWERS, StandInHuman, StandInModel, form_values
from simhuman.spec.script import Script, Turn
from simhuman.transcript import Answer, Asked, Request, Run, Transcript

Take = Callable[[Script, Outcome], None]
Choice = int | str
"""An option's number, a form's number or free text, as in a script."""
Key = tuple[str, str, int]
"""A question's place, its wording, and how often it had been asked there."""
_INSISTENCE = 3
_MOST_CHAT_ANSWERS = 20
_MOST_OPTIONS = 250
_REPLAYS = 2
_VALUES_OF_A_FIELD = 4  # a mix-up of two fields shows with any of them
_DEEPEST = 5
_TYPED = ("marzipan", "I'd like some figs")
_DONT_KNOW = "I don't know"
_PARSEABLE = (*LIKELY_ANSWERS, "2", "37", "y", "n", "2031-06-15", "b@example.org", "14:30")
_WORDS = ("quince", "walnut", "saffron", "juniper", "radish", "papaya", "fennel", "lychee", "sorrel", "nutmeg")
_REFUSAL = re.compile(r"\b(?:invalid|valid|again|sorry|must|not a|didn't|couldn't|unknown|unrecogni[sz]ed)\b", re.I)
_NEVER_ACCEPTED = (
    "The agent kept asking, whatever the answer. If it wants one that the search cannot guess, give that in a "
    "Scenario(answers=[...])."
)
_PROMPTS_AGAIN = (
    "The node that pauses calls the model again on resume, and may then ask something else. Move that call to an "
    "earlier node."
)


@dataclass(kw_only=True)
class Given(Exchange):
    """An exchange, with what it takes to give another answer in its place."""

    key: Key
    question: Question
    choice: Choice


def wants_an_answer(asked: Asked) -> bool:
    return asked.pause is not None or bool(asked.options) or not is_sign_off(asked.text)


def _without_our_words(asked: Asked) -> tuple[str, str]:
    """A question that only quotes another of the answers is the same question."""
    return place_of(asked), re.sub(rf"\W*(?:{'|'.join(_WORDS)})s*", "", without_ids(asked.text), flags=re.IGNORECASE)


class ComparingHuman(StandInHuman):
    """`words` has the free text for each question, and is shared by the conversations that are compared."""

    def __init__(
        self,
        script: Script,
        model: StandInModel,
        words: dict[Key, str],
        change: tuple[Key, Choice] | None,
        echoes: bool,
    ) -> None:
        super().__init__(script, model)
        model.echoes = echoes
        self._words, self._change, self._last_turn = words, change, len(script.turns) + _MOST_CHAT_ANSWERS
        self._seen: Counter[tuple[str, str]] = Counter()
        self._given: list[list[Choice]] = [[] for _ in script.turns]
        self.exchanges: list[Given] = []

    @property
    def turns(self) -> list[Turn]:
        return [turn.but(answers=given) for turn, given in zip(self._turns, self._given, strict=True)]

    def speak(self, question: Question | None, transcript: Transcript) -> Utterance | None:
        """When the script is over, go on while the agent's replies ask something."""
        if (scripted := super().speak(question, transcript)) is not None or question is None:
            return scripted
        asked = transcript.questions[-1]
        if self._is_a_repeat(asked, transcript):
            if self.exchanges[-1].refusals + 1 == _INSISTENCE:
                self.exchanges[-1].refusals += 1
                return None
        elif any(_without_our_words(item.asked) == _without_our_words(asked) for item in self.exchanges):
            return None
        if not wants_an_answer(asked):
            return None
        if len(self._turns) == self._last_turn:
            if self._change is None:  # the questions that only another answer leads to get their own comparison
                self._pools.say(remark("too-many-questions", most=_MOST_CHAT_ANSWERS))
            return None
        answer = self._give(question, transcript, [])
        self._turns = [*self._turns, Turn(text=answer.text, is_answer=True)]
        self._given.append([])
        super().speak(None, transcript)
        return Utterance(answer.text, answer)

    def _answer(self, question: Question, transcript: Transcript) -> Answer:
        return self._give(question, transcript, self._given[max(self._spoken - 1, 0)])

    def _give(self, question: Question, transcript: Transcript, given: list[Choice]) -> Answer:
        asked = transcript.questions[-1]
        if self._is_a_repeat(asked, transcript):
            last = self.exchanges[-1]
            last.refusals += 1
            insists = self._change == (last.key, last.choice) and last.refusals < _INSISTENCE
            given.append(last.choice if insists else last.refusals - 1)
            return self.answer_with(question, given[-1])
        wording = (place_of(asked), without_ids(asked.text))
        key = (*wording, self._seen[wording])
        self._seen[wording] += 1
        given.append(self._choice(key, question, len(given)))
        answer = self.answer_with(question, given[-1])
        position, is_form = len(transcript.events), question.schema is not None
        self.exchanges.append(Given(asked, answer, position, is_form, key=key, question=question, choice=given[-1]))
        return answer

    def _choice(self, key: Key, question: Question, number: int) -> Choice:
        if self._change is not None and self._change[0] == key:
            return self._change[1]
        if scripted := self._turn.answers:  # they may be what leads to this question
            return scripted[min(number, len(scripted) - 1)]
        if question.options or question.schema is not None:
            return 0
        if named := options_in_text(question.text):
            return named[0]
        rounds, word = divmod(len(self._words), len(_WORDS))
        return self._words.setdefault(key, _WORDS[word] + "s" * rounds)

    def _is_a_repeat(self, asked: Asked, transcript: Transcript) -> bool:
        """Whether the agent's own code asks again, in a new pause or reply, with nothing done in between."""
        if not self.exchanges:
            return False
        last = self.exchanges[-1]
        between = takewhile(lambda event: event is not last.asked, reversed(transcript.events))
        talk = ("question", "answer", "user", "reply") if asked.pause is None else ("question", "answer")
        if any(event.type not in talk for event in between) or asked.node != last.asked.node:
            return False
        if asked.pause is not None and asked.pause == last.asked.pause:
            return False
        is_complaint = bool(_REFUSAL.search(asked.text)) and not _REFUSAL.search(last.asked.text)
        is_same = asked.text == last.asked.text or (len(last.asked.text) > 8 and last.asked.text in asked.text)
        return is_complaint or (is_same and asked.options == last.asked.options)


@dataclass
class Play:
    """One conversation, as seen from one of its answers."""

    played: Outcome
    exchanges: list[Given]
    exchange: Given

    @cached_property
    def after(self) -> AfterAnswer:
        later = [item.asked for item in self.exchanges if item.position > self.exchange.position]
        return after_answer(self.played, self.exchange.position, later)

    @property
    def steps(self) -> Iterator[Step]:
        """What came after the answer."""
        models = self.played.scope.models
        prompts = {id(call): (node, sent) for (call, sent), node in zip(models.prompts, models.callers, strict=False)}
        for position, event in enumerate(self.played.transcript.events):
            if position <= self.exchange.position:
                continue
            if event.type == "model" and id(event) in prompts:
                node, sent = prompts[id(event)]
                yield Step("calls" if event.calls else "writes", position, node, steady(_contents(sent)))
            elif isinstance(event, Run):
                yield Step("run", position, event.tool, steady(event.args))
            elif event.type in ("question", "user"):
                yield Step(event.type, position, None, steady(event.text) if event.type == "question" else "")

    @property
    def sent(self) -> Any:
        """What the dialect made of the answer."""
        return self.played.remarks.sent_answers.get(id(self.exchange.answer), self.exchange.answer.text)

    @property
    def card(self) -> str:
        cards = (card.text for event, card in self.played.remarks.cards if event is self.exchange.asked)
        return next(cards, self.exchange.asked.text)

    @property
    def way_out(self) -> str | None:
        """How the answer may have left the process."""
        remarks, position = self.played.remarks, self.exchange.position
        if contacts := [item for item in remarks.contacts if item.position >= position]:
            return f"{contacts[0].subject} {contacts[0]}, and may pass the answer on there."
        if remarks.last_allowed_contact >= position:
            return "The agent then makes a contact that you allowed, and may pass the answer on there."
        return None

    @property
    def obstacle(self) -> str | None:
        """Why this conversation may not show what the answer does."""
        if self.way_out:
            return self.way_out
        if self.exchange.refusals or _keeps_coming(self.exchange, self.exchanges):
            return _NEVER_ACCEPTED
        if self._prompts_again():
            return _PROMPTS_AGAIN
        ending = self.played.ending
        return None if ending is None else f"The conversation was cut short. {ending.stop.message}"

    def _prompts_again(self) -> bool:
        """Whether the node that asks sent a prompt before the answer, and again after it, and got another output."""
        models, node = self.played.scope.models, self.exchange.asked.node
        earlier = set(map(id, self.played.transcript.events[: self.exchange.position]))
        calls = [call for call, caller in zip(models.prompts, models.callers, strict=False) if caller == node]
        for (first, ours), (second, theirs) in pairwise(calls):
            is_around_the_answer = id(first) in earlier and id(second) not in earlier
            if is_around_the_answer and first != second and _contents(ours) == _contents(theirs):
                return True
        return False


class Comparison:
    """The answers of one script. Each conversation is given to `take`, since it may break an ordinary check."""

    def __init__(self, player: Player, script: Script, take: Take) -> None:
        self._player, self._script, self._take = player, script, take
        self._words: dict[Key, str] = {}
        self._plays: dict[tuple[Key, Choice], Play | None] = {}
        self._telling: dict[Key, tuple[Choice, Choice]] = {}
        """For each question, two answers after which the model is sent different things."""
        self._first, human = self._play(None)
        self.exchanges, self.transcript = human.exchanges, self._first.transcript
        self.findings: list[tuple[Violation, Outcome]] = []
        """Each violation or warning, with the conversation that shows it."""

    def follow(self, exchange: Given) -> QuestionCoverage:
        """Try the other answers to one question."""
        key, question, asked = exchange.key, exchange.question, exchange.asked
        self._plays[key, exchange.choice] = Play(self._first, self.exchanges, exchange)
        row = QuestionCoverage(place=place_of(asked))
        if question.schema is not None:
            row.tried = ["each field"]
            for field, forms in self._form_changes(exchange).items():
                if self._follow_one(exchange, row, forms, field) and field:
                    self._check_field(key, field, forms)
            return row
        too_many = remark("too-many-options", place=row.place, most=_MOST_OPTIONS)
        picks = self._player.pools.capped(range(len(question.options)), _MOST_OPTIONS, too_many)
        no_picks, row.tried = [_TYPED[0], _DONT_KNOW, ""], ["free text", _DONT_KNOW, "empty"]
        if picks:
            row.tried.insert(0, counted(len(picks), "option"))
        if isinstance(question, Dismissible):
            no_picks.append(DISMISSED)
            row.tried.append("declined")
        all_together = [len(question.options)] if question.multiple else []
        always: list[Choice] = [*picks, *all_together, *no_picks]
        for choice in always:
            self._with(key, choice)
        self._check_dont_know(key)
        named = [] if picks else options_in_text(asked.text)
        if self._follow_one(exchange, row, [*picks, *named, *_TYPED, *self._guesses(exchange)]) and picks:
            self._check_picks(exchange, picks, no_picks)
            self._check_free_text(exchange, picks)
            if question.multiple:
                row.tried.append("all options together")
        self._check_named_options(key, named)
        return row

    def follow_further(self, exchange: Given) -> None:
        """Follow an answer that has reached a model through the rest of the script, and one more turn."""
        if (pair := self._telling.get(exchange.key)) is None:
            return
        script, is_asked_by_code = self._script, exchange.asked.tool is None
        if is_asked_by_code and self._player.agent.target.input is None:  # another input may itself reset the state
            script = script.but(turns=[*script.turns, script.turns[-1].but(text=Turn().text, is_answer=False)])
        ours, theirs = (self._anew(exchange.key, choice, script) for choice in pair)
        if ours is None or theirs is None or ours.obstacle or theirs.obstacle:
            return
        steps = judge.steps_after(list(ours.steps), list(theirs.steps))
        violation = judge.lost_before_acting(ours.exchange, steps)
        if violation is None and is_asked_by_code:
            if (last := judge.unaware_last_step(steps)) and (key := self._erased_key(ours, script, pair)) is not None:
                violation = judge.erased_answer(ours.exchange, last, key)
            else:
                violation = judge.lost_by_next_turn(ours.exchange, steps)
        self._report(violation, ours.played)

    def _erased_key(self, ours: Play, script: Script, pair: tuple[Choice, Choice]) -> str | None:
        """Holds the turn up to its next pause and to its end, with each of two answers, and compares the states."""
        *earlier, turn = Transcript(ours.played.transcript.events[: ours.exchange.position]).turns()
        pauses = len({event.pause for _, event in turn if isinstance(event, Asked | Request)})
        turns = script.turns[: len(earlier) + 1]
        whole = script.but(turns=turns)
        left = script.but(turns=[*turns[:-1], turns[-1].but(disruption="new-message", disrupt_at=pauses)])
        plays = [self._anew(ours.exchange.key, choice, each) for each in (left, whole) for choice in pair]
        states = [play.played.transcript.state for play in plays if play is not None]
        return judge.erased_key(states[:2], states[2:]) if len(states) == len(plays) else None

    def check_pairing(self) -> None:
        if len(self.exchanges) > 1 and self._first.ending is None:
            after = after_answer(self._first, self.exchanges[-1].position)
            self._report(judge.wrong_question(self.exchanges, after), self._first)

    def _report(self, violation: Violation | None, played: Outcome) -> None:
        if violation is not None:
            self.findings.append((violation, played))

    def _play(self, change: tuple[Key, Choice] | None, further: Script | None = None) -> tuple[Outcome, ComparingHuman]:
        """In a `further` script, what the stand-in model writes depends on its prompt."""
        human = partial(ComparingHuman, words=self._words, change=change, echoes=further is not None)
        played = self._player.play(further or self._script, human=human)
        assert isinstance(played.human, ComparingHuman)
        if further is None:  # a script cannot bring back what such a model wrote
            self._take(Script(turns=played.human.turns), played)
        return played, played.human

    def _anew(self, key: Key, choice: Choice, further: Script | None = None) -> Play | None:
        """None if the question did not come this time."""
        if self._player.agent.cancelled.is_set():
            return None
        played, human = self._play((key, choice), further)
        return next((Play(played, human.exchanges, item) for item in human.exchanges if item.key == key), None)

    def _with(self, key: Key, choice: Choice) -> Play | None:
        if (key, choice) not in self._plays:
            self._plays[key, choice] = self._anew(key, choice)
        return self._plays[key, choice]

    def _accepted(self, key: Key, choice: Choice) -> Play | None:
        play = self._with(key, choice)
        return play if play is not None and not play.exchange.refusals else None

    def _difference(self, key: Key, first: Choice, second: Choice) -> set[str]:
        """The parts of what follows that depend on which of two answers is given."""
        sides: tuple[list[AfterAnswer], list[AfterAnswer]] = ([], [])
        parts: set[str] = set()
        # The two take turns, so that a clock or a counter cannot tell them apart.
        for play in (self._with, *[self._anew] * _REPLAYS):
            ours, theirs = play(key, first), play(key, second)
            if ours is None or theirs is None:
                break
            sides[0].append(ours.after)
            sides[1].append(theirs.after)
            if quoted := judge.parts_that_quote(theirs.exchange.answer.text, theirs.after, ours.after):
                return quoted
            if not (parts := judge.parts_that_differ(*sides)):
                break
        return parts

    def _follow_one(self, exchange: Given, row: QuestionCoverage, choices: list[Choice], field: str = "") -> bool:
        """Look for two answers that lead to different things. With none, the answer is lost, or `row` says why not."""
        key, clear, first = exchange.key, list[Play](), None
        for choice in dict.fromkeys(choices):
            if (play := self._accepted(key, choice)) is None:
                continue
            first = choice if first is None else first
            if choice != first and (parts := self._difference(key, first, choice)):
                row.reaches = sorted({*row.reaches, *parts})
                if judge.PROMPTS in parts:
                    self._telling[key] = first, choice
                return True
            if play.obstacle is None:
                clear.append(play)
        plays = [play for (of, _), play in self._plays.items() if of == key and play is not None]
        may_be_sent = any(play.way_out or (play.obstacle and play.played.remarks.contacts) for play in plays)
        if len(clear) < 2 or may_be_sent:
            row.note = next(filter(None, (play.obstacle for play in plays)), "No second answer could be given.")
        elif self._player.agent.cancelled.is_set():
            row.note = "The search was stopped."
        elif self._is_kept_in_a_variable(clear[1].exchange):
            row.note = "The agent keeps it in a Python variable, and nothing was seen to depend on it."
        else:
            self._report(judge.unused_answer(clear[0].exchange, clear[1].exchange.answer, field), clear[0].played)
        return False

    def _is_kept_in_a_variable(self, exchange: Given) -> bool:
        new_word = f"{_TYPED[0]} {len(self._plays)}"  # a set would not grow by an answer that it has had
        for choice, text in ((new_word, new_word), (exchange.choice, exchange.answer.text)):
            before = _times_held(self._player.agent, text)
            self._play((exchange.key, choice))
            if _times_held(self._player.agent, text) > before:
                return True
        return False

    def _guesses(self, exchange: Given) -> Iterator[str]:
        """An agent may act only on an answer that it can parse, or on one of its own words."""
        pools = self._player.pools
        if _keeps_coming(exchange, self.exchanges):
            return  # each play would be long, and show nothing
        numbers = (f"{number + step:g}" for number in pools.literals.numbers for step in (0, 1))
        words = [*re.findall(r"\w+", exchange.asked.text), *pools.matches, *numbers, *pools.literals.texts]
        yield from (*_PARSEABLE, *words, _DONT_KNOW, "")

    def _form_changes(self, exchange: Given) -> dict[str, list[Choice]]:
        """For each field, the numbers of forms that differ in that field alone."""
        forms = form_values(self._player.pools, exchange.question)
        if not forms or not all(isinstance(form, dict) for form in forms):
            return {"": list(range(len(forms)))}
        changes: dict[str, list[Choice]] = {}
        for field in dict.fromkeys(name for form in forms for name in form):
            by_the_rest = defaultdict[str, dict[str, int]](dict)
            for number, form in enumerate(forms):
                rest = json.dumps({name: value for name, value in form.items() if name != field}, sort_keys=True)
                by_the_rest[rest][repr(form.get(field))] = number
            if len(numbers := max(by_the_rest.values(), key=len)) > 1:
                changes[field] = list(numbers.values())
        return changes

    def _check_dont_know(self, key: Key) -> None:
        play = self._with(key, _DONT_KNOW)
        if play is not None and play.exchange.refusals >= _INSISTENCE and all(self._accepted(key, t) for t in _TYPED):
            self._report(judge.refused_dont_know(play.exchange), play.played)

    def _check_named_options(self, key: Key, named: list[str]) -> None:
        refused = [play for name in named if (play := self._with(key, name)) and play.exchange.refusals >= _INSISTENCE]
        if refused and len(refused) == len(named) and all(play.played.ending is not None for play in refused):
            self._report(judge.refused_options(refused[0].exchange), refused[0].played)

    def _check_picks(self, exchange: Given, picks: list[int], no_picks: list[str]) -> None:
        options = exchange.question.options
        plays = {options[pick]: play for pick in picks if (play := self._accepted(exchange.key, pick)) is not None}
        finished = {name: (play.exchange, play.after) for name, play in plays.items() if play.played.ending is None}
        if wrong := judge.wrong_option(exchange.asked.text, finished) or judge.broken_option(finished):
            self._report(wrong[1], plays[wrong[0]].played)
        for play in filter(None, (self._accepted(exchange.key, choice) for choice in no_picks)):
            # A dialect may itself have to send one of the options.
            if not play.obstacle and play.sent not in [other.sent for other in plays.values()]:
                picked = {name: after for name, (_, after) in finished.items()}
                self._report(judge.invented_pick(play.exchange, play.after, picked, play.card), play.played)
        together = self._accepted(exchange.key, len(options)) if exchange.question.multiple else None
        if together is not None and not together.obstacle:
            alone = {name: play.after for name, play in plays.items()}
            self._report(judge.lost_pick(together.exchange, together.after, alone), together.played)

    def _check_field(self, key: Key, field: str, choices: list[Choice]) -> None:
        plays = [play for choice in choices[:_VALUES_OF_A_FIELD] if (play := self._accepted(key, choice)) is not None]
        for earlier, play in permutations(plays, 2):
            if violation := judge.wrong_field(play.exchange, field, earlier.after, play.after):
                self._report(violation, play.played)
                return

    def _check_free_text(self, exchange: Given, picks: list[int]) -> None:
        key = exchange.key
        typed = [play for text in _TYPED if (play := self._accepted(key, text)) is not None and not play.obstacle]
        picked = [play for pick in picks if (play := self._with(key, pick)) is not None]
        is_asked_on = any(
            len(play.exchanges) > max(len(other.exchanges) for other in picked) for play in typed if picked
        )
        if len(typed) == len(_TYPED) and not is_asked_on and not self._difference(key, *_TYPED):
            self._report(judge.ignored_free_text(typed[0].exchange), typed[0].played)


def _contents(messages: Sequence[Message]) -> list[object]:
    return [message.content for message in messages]


def _keeps_coming(exchange: Given, exchanges: list[Given]) -> bool:
    """Whether the same question comes back so often that no answer seems to be accepted."""
    return sum(item.key[:2] == exchange.key[:2] for item in exchanges) > 2 * _INSISTENCE


def _times_held(agent: Agent, text: str) -> int:
    """How many values in the variables of the agent's own code hold a text."""
    found = agent.tools.latest.reach
    roots = list(found.instances)
    for function in found.functions:
        if is_own_code(function.__globals__.get("__name__")):
            roots += [function.__globals__.get(name) for name in function.__code__.co_names]
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # not assigned yet
                    roots.append(cell.cell_contents)
    return sum(text in value for value in values_in(roots, _DEEPEST) if type(value) is str)
