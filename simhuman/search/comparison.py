"""Plays one script again and again, each time with one answer changed, and judges what follows."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, permutations
from typing import Any

from simhuman._util.phrases import counted
from simhuman._util.user_code import is_own_code
from simhuman.engine.agent import Agent
from simhuman.engine.outcome import Outcome
from simhuman.human.requests import requests_in
from simhuman.results import QuestionCoverage
from simhuman.search.answers import (
    INSISTENCE,
    Choice,
    ComparingHuman,
    Exchange,
    Finding,
    Key,
    Play,
    comes_round,
    place_of,
    wrong_field,
    wrong_option,
    wrong_question,
)
from simhuman.search.conditions import Sequel, parts_that_differ
from simhuman.search.player import Player
from simhuman.search.stand_ins import LIKELY_ANSWERS, form_values
from simhuman.spec.script import Script

_DEEPEST = 5
_MOST_VARIABLES = 200_000
Take = Callable[[Script, Outcome], None]
_TYPED = ("marzipan", "I'd like some figs")
_DONT_KNOW = "I don't know"
_PARSEABLE = (*LIKELY_ANSWERS, "2", "37", "y", "n", "2031-06-15", "b@example.org", "14:30")
_MOST_OPTIONS = 12
_MOST_GUESSES = 60
_MOST_VALUES = 4
_REPLAYS = 2
_WAITS = re.compile(
    r"\b(?:press|hit|click)\b|\bto (?:continue|proceed|go on)\W*$|\bwhen (?:you|ready|done)|\bready\b", re.I
)


def times_held(agent: Agent, text: str) -> int:
    found = agent.tools.latest.reach
    roots = list(found.instances)
    for function in found.functions:
        if is_own_code(function.__globals__.get("__name__")):
            roots += [function.__globals__.get(name) for name in function.__code__.co_names]
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # not assigned yet
                    roots.append(cell.cell_contents)
    return sum(
        text in value for value in islice(_values(roots, _DEEPEST, set()), _MOST_VARIABLES) if type(value) is str
    )


def _values(value: Any, depth: int, seen: set[int]) -> Iterator[Any]:
    yield value
    if depth and type(value) is not str and id(value) not in seen:
        seen.add(id(value))
        for part in _parts(value):
            yield from _values(part, depth - 1, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    return list(getattr(value, "__dict__", {}).values()) if is_own_code(type(value).__module__) else []


class Comparison:
    """The answers of one script. Each conversation is given to `take`, since it may break an ordinary check."""

    def __init__(self, player: Player, script: Script, take: Take) -> None:
        self._player, self._script, self._take = player, script, take
        self._words: dict[Key, str] = {}
        self._plays: dict[tuple[Key, Choice], Play | None] = {}
        self._first, self.exchanges = self._play(None)
        self.transcript = self._first.transcript
        self.findings: list[Finding] = []

    def follow(self, exchange: Exchange) -> QuestionCoverage:
        """Try the other answers to one question."""
        key, question, asked = exchange.key, exchange.question, exchange.asked
        self._plays[key, exchange.choice] = Play(self._first, self.exchanges, exchange)
        row = QuestionCoverage(place=place_of(asked))
        if question.schema is not None:
            row.tried = ["each field"]
            for field, pair in self._form_changes(exchange).items():
                if self._follow_one(exchange, row, pair, field):
                    self._check_field(key, field, pair)
            return row
        picks = list(range(min(len(question.options), _MOST_OPTIONS)))
        row.tried = [counted(len(picks), "option")] * bool(picks) + ["free text", _DONT_KNOW, "empty"]
        always: list[Choice] = [*picks, *[len(question.options)] * question.multiple, _TYPED[0], _DONT_KNOW, ""]
        for choice in always:
            self._with(key, choice)
        self._check_dont_know(key)
        if self._follow_one(exchange, row, [*picks, *_TYPED, *self._guesses(exchange)]) and picks:
            self._check_picks(exchange, picks)
            self._check_free_text(exchange, picks)
            if question.multiple:
                row.tried.append("all options together")
                self._check_all_picks(exchange, picks)
        return row

    def check_pairing(self) -> None:
        """Whether each answer of the unchanged conversation stands with its own question."""
        if len(self.exchanges) < 2 or self._first.ending is not None:
            return
        sequel = Sequel(self._first, self.exchanges[-1].position, ())
        if pair := wrong_question(self.exchanges, sequel):
            ours, theirs = pair
            message = (
                f'"{ours.answer.text}" was the answer to "{ours.asked.text}", but it arrived as the answer to '
                f'"{theirs.asked.text}".'
            )
            hint = "Keep each answer with its own question. Check the order in which the two are paired."
            self.findings.append(Play(self._first, self.exchanges, ours).finding("answer-mixed-up", message, hint))

    def _play(self, change: tuple[Key, Choice] | None) -> tuple[Outcome, list[Exchange]]:
        played = self._player.play(self._script, human=partial(ComparingHuman, words=self._words, change=change))
        assert isinstance(played.human, ComparingHuman)
        self._take(played.human.script, played)
        return played, played.human.exchanges

    def _anew(self, key: Key, choice: Choice) -> Play | None:
        """None if the question did not come this time."""
        if self._player.agent.cancelled.is_set():
            return None
        played, exchanges = self._play((key, choice))
        return next((Play(played, exchanges, item) for item in exchanges if item.key == key), None)

    def _with(self, key: Key, choice: Choice) -> Play | None:
        if (key, choice) not in self._plays:
            self._plays[key, choice] = self._anew(key, choice)
        return self._plays[key, choice]

    def _accepted(self, key: Key, choice: Choice) -> Play | None:
        play = self._with(key, choice)
        return play if play is not None and not play.exchange.refusals else None

    def _difference(self, key: Key, first: Choice, second: Choice) -> set[str]:
        """The parts of what follows that depend on which of two answers is given."""
        sides: tuple[list[Sequel], list[Sequel]] = ([], [])
        parts: set[str] = set()
        # The two take turns, so that a clock or a counter cannot tell them apart.
        for play in (self._with, *[self._anew] * _REPLAYS):
            ours, theirs = play(key, first), play(key, second)
            if ours is None or theirs is None:
                break
            sides[0].append(ours.sequel)
            sides[1].append(theirs.sequel)
            parts, text = parts_that_differ(*sides), theirs.exchange.answer.text
            is_telling = len(text) > 3 and not any(letter.isdigit() for letter in text)
            if quoted := is_telling and set(theirs.sequel.count(text) - ours.sequel.count(text)):
                return quoted
            if not parts:
                break
        return parts

    def _follow_one(self, exchange: Exchange, row: QuestionCoverage, choices: list[Choice], field: str = "") -> bool:
        """Look for two answers with different sequels. With none, say so or say why that shows nothing."""
        key, clear, first = exchange.key, list[Play](), None
        for choice in dict.fromkeys(choices):
            if (play := self._accepted(key, choice)) is None:
                continue
            first = choice if first is None else first
            if choice != first and (parts := self._difference(key, first, choice)):
                row.reaches = sorted({*row.reaches, *parts})
                return True
            clear += [play] if play.obstacle is None else []
        plays = [play for (of, _), play in self._plays.items() if of == key and play is not None]
        may_be_sent = any(play.way_out or (play.obstacle and play.played.remarks.contacts) for play in plays)
        if len(clear) < 2 or may_be_sent:
            row.note = next(filter(None, (play.obstacle for play in plays)), "No second answer could be given.")
        elif self._player.agent.cancelled.is_set():
            row.note = "The search was stopped."
        elif self._is_kept_in_a_variable(clear[1].exchange):
            row.note = "The agent keeps it in a Python variable, and nothing was seen to depend on it."
        else:
            self.findings.append(_unused(clear[0], clear[1], field))
        return False

    def _is_kept_in_a_variable(self, exchange: Exchange) -> bool:
        new_word = f"{_TYPED[0]} {len(self._plays)}"  # a set would not grow by an answer that it has had
        for choice, text in ((new_word, new_word), (exchange.choice, exchange.answer.text)):
            before = times_held(self._player.agent, text)
            self._play((exchange.key, choice))
            if times_held(self._player.agent, text) > before:
                return True
        return False

    def _guesses(self, exchange: Exchange) -> Iterator[str]:
        """An agent may act only on an answer that it can parse, or on one of its own words."""
        pools = self._player.pools
        if comes_round(exchange, self.exchanges):
            return  # each play would be long, and show nothing
        numbers = (f"{number + step:g}" for number in pools.literals.numbers[:8] for step in (0, 1))
        words = [*re.findall(r"\w+", exchange.asked.text), *pools.matches, *numbers, *pools.literals.words]
        yield from (*_PARSEABLE, *list(dict.fromkeys(words))[:_MOST_GUESSES], _DONT_KNOW, "")

    def _form_changes(self, exchange: Exchange) -> dict[str, list[Choice]]:
        """For each field, the numbers of forms that differ in that field alone."""
        forms = form_values(self._player.pools, exchange.question)
        if not forms or not all(isinstance(form, dict) for form in forms):
            return {"": list(range(min(len(forms), _MOST_OPTIONS)))}
        changes: dict[str, list[Choice]] = {}
        for field in dict.fromkeys(name for form in forms for name in form):
            rests = [{name: value for name, value in form.items() if name != field} for form in forms]
            groups = (
                {repr(forms[n].get(field)): n for n, other in enumerate(rests) if other == rest} for rest in rests
            )
            if len(numbers := max(groups, key=len)) > 1:
                changes[field] = list(numbers.values())
        return changes

    def _check_dont_know(self, key: Key) -> None:
        play = self._with(key, _DONT_KNOW)
        if play is not None and play.exchange.refusals >= INSISTENCE and all(self._accepted(key, t) for t in _TYPED):
            text = play.exchange.asked.text
            message = f'"{text}" takes other free text, but came again after "{_DONT_KNOW}" was said three times.'
            hint = "Give a user who does not know a way on: use a default, skip the question, or stop."
            self.findings.append(play.finding("repeated-question", message, hint))

    def _check_picks(self, exchange: Exchange, picks: list[int]) -> None:
        found = {exchange.question.options[pick]: self._accepted(exchange.key, pick) for pick in picks}
        plays = {option: play for option, play in found.items() if play is not None and play.played.ending is None}
        if wrong := wrong_option(exchange.asked.text, {option: play.sequel for option, play in plays.items()}):
            message = f'The user picked "{wrong[0]}" for "{exchange.asked.text}", but "{wrong[1]}" arrived.'
            hint = "Check how a pick is looked up among the options: its index may be off, or their order changed."
            self.findings.append(plays[wrong[0]].finding("answer-mixed-up", message, hint))

    def _check_all_picks(self, exchange: Exchange, picks: list[int]) -> None:
        """An option that arrives when it is picked alone has to arrive when it is picked with the others."""
        options = exchange.question.options
        alone = {options[pick]: play for pick in picks if (play := self._accepted(exchange.key, pick)) is not None}
        if (together := self._accepted(exchange.key, len(options))) is None or together.obstacle:
            return
        least = {name: min(play.sequel.count(name).total() for play in alone.values()) for name in alone}
        shown = [name for name, play in alone.items() if play.sequel.count(name).total() > least[name]]
        lost = [name for name in shown if together.sequel.count(name).total() <= least[name]]
        if lost and len(lost) < len(shown):
            message = f'The user picked every option of "{exchange.asked.text}", but "{lost[0]}" did not arrive.'
            self.findings.append(together.finding("answer-lost", message, "Pass on the whole list of picks."))

    def _check_field(self, key: Key, field: str, choices: list[Choice]) -> None:
        plays = [play for choice in choices[:_MOST_VALUES] if (play := self._accepted(key, choice)) is not None]
        for before, after in permutations(plays if field else (), 2):
            if other := wrong_field(field, after.exchange.answer.value, before.sequel, after.sequel):
                message = f'The field "{field}" of "{after.exchange.asked.text}" arrived as "{other}".'
                self.findings.append(after.finding("answer-mixed-up", message, "Check how its fields are copied."))
                return

    def _check_free_text(self, exchange: Exchange, picks: list[int]) -> None:
        key = exchange.key
        typed = [play for text in _TYPED if (play := self._accepted(key, text)) is not None and not play.obstacle]
        picked = [play for pick in picks if (play := self._with(key, pick)) is not None]
        is_asked_on = any(
            len(play.exchanges) > max(len(other.exchanges) for other in picked) for play in typed if picked
        )
        if len(typed) == len(_TYPED) and not is_asked_on and not self._difference(key, *_TYPED):
            message = f'The options of "{exchange.asked.text}" matter, but every typed answer ends the same.'
            hint = "Pass the user's own words on, or tell them that they have to pick an option."
            self.findings.append(typed[0].finding("free-text-ignored", message, hint))


def _unused(play: Play, other: Play, field: str) -> Finding:
    asked, is_form = play.exchange.asked, play.exchange.question.schema is not None
    is_statement = "?" not in asked.text and not asked.text.rstrip().endswith(":") and not requests_in(asked.text)
    if not (asked.tool or is_form) and len(asked.options) < 2 and (is_statement or _WAITS.search(asked.text)):
        message = f'The pause "{asked.text}" only waits: no answer changes what follows.'
        return play.finding("pause-only-waits", message, "If the user should be able to say no here, use the answer.")
    what = f'The field "{field}" of' if field else "The answer to"
    message = (
        f'{what} "{asked.text}" is lost: all that follows is the same with {_quoted(other)}, and with each other '
        "answer that was tried."
    )
    hint = f"Pass on what the pause in {place_of(asked)} returns, and check that no later step overwrites it."
    if asked.pause is None:
        hint = "It was asked in a reply, so the answer is the user's next message. Check that the agent reads that one."
    return play.finding("answer-lost", message, hint)


def _quoted(play: Play) -> str:
    text = play.exchange.answer.text
    return text if play.exchange.question.schema is not None else f'"{text}"'
