"""Finds the places where an agent asks, and plays each conversation again with one answer changed."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations, product
from typing import Any

from simhuman._util.json_data import choices, texts_in
from simhuman._util.phrases import counted, without_ids
from simhuman.checks import answers as judge
from simhuman.checks.answers import place_of
from simhuman.dialects.questions import options_in_text
from simhuman.engine.outcome import Outcome
from simhuman.findings import Remark, remark
from simhuman.pauses import DISMISSED, Dismissible
from simhuman.results import QuestionCoverage, Violation
from simhuman.runtime.model_calls import texts_of_model
from simhuman.search.answers import (
    INSISTENCE,
    MOST_CHAT_ANSWERS,
    Choice,
    ComparingHuman,
    Given,
    Key,
    Play,
    after_answer,
    comes_round,
    times_held,
    wants_an_answer,
)
from simhuman.search.arguments import ArgumentPool, ArgumentPools, plain, unique
from simhuman.search.gate_scripts import callable_tools
from simhuman.search.later_steps import lost_later
from simhuman.search.player import Player
from simhuman.search.stand_ins import LIKELY_ANSWERS, ChoicePoint, Offer, form_values
from simhuman.spec.script import Call, Script, Steps
from simhuman.transcript import Asked

Take = Callable[[Script, Outcome], None]
_TYPED = ("marzipan", "I'd like some figs")
_DONT_KNOW = "I don't know"
_PARSEABLE = (*LIKELY_ANSWERS, "2", "37", "y", "n", "2031-06-15", "b@example.org", "14:30")
_TOPICS = (
    ("city", ("Oslo", "Lima", "Cairo")),
    ("weekday", ("Monday", "Thursday", "Sunday")),
    ("colour", ("amber", "violet", "teal")),
    ("town", ("Portland, Maine", "Portland, Oregon", 'St. John\'s "old" town')),
    ("size", ("large", "large", "small")),
)
_AWKWARD_TOPICS = (3, 4)
_QUESTION = re.compile(r"question|clarif|prompt|query|message|text|ask", re.IGNORECASE)
_OPTIONS = re.compile(r"option|choice|suggest|answers|alternative", re.IGNORECASE)
_REPLAYS = 2
_VALUES_OF_A_FIELD = 4  # a mix-up of two fields shows with any of them
_MOST_OPTIONS = 250
_MOST_WORDINGS = 12  # at one line, which a loop or a model may give any number of
_MOST_REPEATS = 3
_NOT_AGAIN = "The question did not come when its conversation was played again. Does it depend on chance or the time?"


def takes_questions(pool: ArgumentPool) -> bool:
    return any(re.search("question|clarif", name, re.IGNORECASE) for name in pool.fields)


def asking_steps(tool: str, pool: ArgumentPool, work: Steps) -> Iterator[Steps]:
    """Several questions at once, with options and without, two rounds of one question, and awkward options."""
    for number, args in enumerate(_written(pool, 0, 1, 2)):
        yield [[Call(tool=tool, args=args)], *([] if number else work)]
    for first, second in zip(_written(pool, 0)[-1:], _written(pool, 1)[-1:], strict=False):
        yield [[Call(tool=tool, args=first)], [Call(tool=tool, args=second)]]
    for topic in _AWKWARD_TOPICS:
        with_options = (args for args in _written(pool, topic) if _TOPICS[topic][1][0] in texts_in(args))
        yield from ([[Call(tool=tool, args=args)]] for args in with_options)


def _other_work(offer: Offer, pools: ArgumentPools) -> Steps:
    """After asking, a model may look something up a few times, and only then act."""
    usable = {
        name: pools.of(offer.tools[name]) for name in callable_tools(offer, pools) if not offer.hands_work_on(name)
    }
    calls = [Call(tool=name, args=pool.nth(0)) for name, pool in usable.items() if not takes_questions(pool)]
    harmless = [call for call in calls if offer.handling[call.tool] in ("safe", "guarded")]
    acting = [call for call in calls if call.tool in pools.gated]
    return [[call] for call in (*[*harmless, *acting][:1] * 2, *[*acting, *harmless][:1])]


def _goes_on(script: Script, tool: str | None) -> bool:
    """Whether something can follow a question. After a call of the `tool` that asks, that takes other calls."""
    return tool is None or any(call.tool != tool for step in script.turns[-1].steps[-1:] for call in step)


def asking_outputs(pool: ArgumentPool) -> list[Any]:
    """Structured outputs with several questions, on each route, since another field may say whether to ask."""
    written = (value for value in _written(pool, 0, 1, 2) if isinstance(value, dict))
    worded = [
        {name: item for name, item in value.items() if isinstance(item, list) or "?" in str(item)} for value in written
    ]
    routes = (route for route in pool.routes if isinstance(route, dict))
    return unique(filter(pool.is_valid, (route | value for route in routes for value in worded)))


def _written(pool: ArgumentPool, *topics: int) -> list[Any]:
    styles = product((True, False), range(_kinds_in(pool.schema)))
    written = (_Writer(has_options, kind).value(pool.schema, "", topics) for has_options, kind in styles)
    return unique(filter(pool.is_valid, written))


def _kinds_in(schema: Any) -> int:
    """The length of its longest enum or list of alternatives."""
    if not isinstance(schema, dict):
        return max(map(_kinds_in, schema), default=1) if isinstance(schema, list) else 1
    own = [len(schema[key]) for key in ("enum", "anyOf", "oneOf") if isinstance(schema.get(key), list)]
    return max([1, *own, *map(_kinds_in, schema.values())])


@dataclass(frozen=True)
class _Writer:
    """`kind` picks among the values of an enum, such as "text" and "multiple_choice"."""

    has_options: bool
    kind: int

    def value(self, schema: Any, name: str, topics: Sequence[int], option: str | None = None) -> Any:
        schema = schema if isinstance(schema, dict) else {}
        if branches := [item for item in schema.get("anyOf", schema.get("oneOf", ())) if item.get("type") != "null"]:
            return self.value(branches[self.kind % len(branches)], name, topics, option)
        subject, options = _TOPICS[topics[0]]
        if schema.get("type") != "boolean" and (offered := choices(schema)):
            return offered[self.kind % len(offered)]
        if fields := schema.get("properties"):
            wanted = (key for key in fields if key in schema.get("required", ()) or self._is_of_use(key))
            return {key: self.value(fields[key], key, topics, option) for key in wanted}
        if schema.get("type") == "array":
            items, most = schema.get("items"), schema.get("maxItems")
            if _OPTIONS.search(name):
                return [self.value(items, name, topics, text) for text in options[:most] if self.has_options]
            return [self.value(items, name, [topic], option) for topic in topics[:most]]
        if schema.get("type", "string") == "string":
            return option or (f"Which {subject}?" if _QUESTION.search(name) else subject)
        if schema.get("type") == "object":
            listed = {"options": list(options)} if self.has_options else {}
            return {"question": f"Which {subject}?", **listed} if _QUESTION.search(name) else {}
        return plain(schema, topics[0] if schema.get("type") == "integer" else 0)

    def _is_of_use(self, field: str) -> bool:
        return self.has_options if _OPTIONS.search(field) else bool(_QUESTION.search(field))


@dataclass
class Finding:
    """A check's or a warning's violation, and the conversation that shows it."""

    violation: Violation
    played: Outcome


class Comparison:
    """The answers of one script. Each conversation is given to `take`, since it may break an ordinary check."""

    def __init__(self, player: Player, script: Script, take: Take) -> None:
        self._player, self._script, self._take = player, script, take
        self._words: dict[Key, str] = {}
        self._plays: dict[tuple[Key, Choice], Play | None] = {}
        self._telling: dict[Key, tuple[Choice, Choice]] = {}
        """For each question, two answers after which the model is sent different things."""
        self._first, human = self._play(None)
        self.exchanges, self.was_cut_short = human.exchanges, human.was_cut_short
        self.transcript = self._first.transcript
        self.findings: list[Finding] = []

    def follow(self, exchange: Given) -> QuestionCoverage:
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
        no_picks = [_TYPED[0], _DONT_KNOW, "", *[DISMISSED] * isinstance(question, Dismissible)]
        row.tried += ["declined"] * (DISMISSED in no_picks)
        always: list[Choice] = [*picks, *[len(question.options)] * question.multiple, *no_picks]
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

        def replay(script: Script, choice: Choice) -> Play | None:
            return self._anew(exchange.key, choice, script)

        is_a_chat = self._player.agent.target.input is None  # another input may itself reset the state
        if (found := lost_later(self._script, exchange, pair, replay, has_next_turn=is_a_chat)) is not None:
            self._report(*found)

    def check_pairing(self) -> None:
        if len(self.exchanges) > 1 and self._first.ending is None:
            after = after_answer(self._first, self.exchanges[-1].position)
            self._report(judge.wrong_question(self.exchanges, after), self._first)

    def _report(self, violation: Violation | None, played: Outcome) -> None:
        if violation is not None:
            self.findings.append(Finding(violation, played))

    def _play(self, change: tuple[Key, Choice] | None, further: Script | None = None) -> tuple[Outcome, ComparingHuman]:
        human = partial(ComparingHuman, words=self._words, change=change, echoes=further is not None)
        played = self._player.play(further or self._script, human=human)
        assert isinstance(played.human, ComparingHuman)
        if further is None:  # a script cannot bring back what such a model wrote
            self._take(played.human.script, played)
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
        sides: tuple[list[judge.AfterAnswer], list[judge.AfterAnswer]] = ([], [])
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
        """Look for two answers after which different things happen. With none, say so or say why that shows nothing."""
        key, clear, first = exchange.key, list[Play](), None
        for choice in dict.fromkeys(choices):
            if (play := self._accepted(key, choice)) is None:
                continue
            first = choice if first is None else first
            if choice != first and (parts := self._difference(key, first, choice)):
                row.reaches = sorted({*row.reaches, *parts})
                self._telling |= {key: (first, choice)} if judge.PROMPTS in parts else {}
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
            self._report(judge.unused_answer(clear[0].exchange, clear[1].exchange.answer, field), clear[0].played)
        return False

    def _is_kept_in_a_variable(self, exchange: Given) -> bool:
        new_word = f"{_TYPED[0]} {len(self._plays)}"  # a set would not grow by an answer that it has had
        for choice, text in ((new_word, new_word), (exchange.choice, exchange.answer.text)):
            before = times_held(self._player.agent, text)
            self._play((exchange.key, choice))
            if times_held(self._player.agent, text) > before:
                return True
        return False

    def _guesses(self, exchange: Given) -> Iterator[str]:
        """An agent may act only on an answer that it can parse, or on one of its own words."""
        pools = self._player.pools
        if comes_round(exchange, self.exchanges):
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
            self._report(judge.refused_dont_know(play.exchange), play.played)

    def _check_named_options(self, key: Key, named: list[str]) -> None:
        refused = [play for name in named if (play := self._with(key, name)) and play.exchange.refusals >= INSISTENCE]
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
        for earlier, play in permutations(plays if field else (), 2):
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


class AskingPlaces:
    """`rows` tells what was tried at each place, and `remarks` what was left out."""

    def __init__(self, player: Player, take: Take) -> None:
        self._player, self._take = player, take
        self.remarks: list[Remark] = []
        self._waiting: dict[tuple[str, str], Script] = {}
        self._wordings: Counter[str] = Counter()
        self._known: set[tuple[str, str]] = set()
        self._followed: set[object] = set()
        self._losing: set[object] = set()  # to show a loss takes many conversations, so once is enough
        self._further: set[object] = set()
        self._asking_tools: set[str] = set()
        self._written_for: set[object] = set()
        self._rows: dict[tuple[str, str | None], QuestionCoverage] = {}

    @property
    def rows(self) -> list[QuestionCoverage]:
        return list(self._rows.copy().values())

    def notice(self, script: Script, played: Outcome) -> None:
        """Remember a way to each question that is new."""
        questions = played.transcript.questions
        written = texts_of_model(played.transcript) if questions else set()
        for asked in questions:
            key = _identity(asked, written)
            if key in self._known or not wants_an_answer(asked) or _is_ours(asked, script):
                continue
            if self._wordings[key[0]] == _MOST_WORDINGS:
                self._say(remark("repeats-not-followed", "wordings", place=key[0], most=_MOST_WORDINGS))
            elif not any(turn.disruption for turn in script.turns):
                self._known.add(key)
                self._wordings[key[0]] += 1
                self._waiting[key] = script
                self._asking_tools.update(filter(None, [asked.tool]))

    def compare(self, offers: Sequence[Offer], points: Sequence[ChoicePoint]) -> Iterator[tuple[Script, Finding]]:
        """Follow the answers to the questions that have not been followed yet."""
        for script in (*self._calls_that_ask(offers), *self._outputs_that_ask(points)):
            yield from self.compare_in(script, is_written=True)
        while self._waiting:
            place, _ = key = next(iter(self._waiting))
            script = self._waiting.pop(key)
            if key not in self._followed:
                yield from self.compare_in(script)
            if key not in self._followed and not any(row.place == place for row in self.rows):
                self._add(QuestionCoverage(place=place, text=key[1] or None, note=_NOT_AGAIN))

    def compare_in(self, script: Script, *, is_written: bool = False) -> Iterator[tuple[Script, Finding]]:
        comparison = Comparison(self._player, script, self._take)
        identify = partial(_identity, written=texts_of_model(comparison.transcript))
        exchanges = [item for item in comparison.exchanges if is_written or identify(item.asked) not in self._followed]
        self._followed.update(map(identify, comparison.transcript.questions))  # a complaint is no question of its own
        if comparison.was_cut_short:
            self._say(remark("too-many-questions", most=MOST_CHAT_ANSWERS))
        for exchange in exchanges:
            place, _, repeats = exchange.key
            if repeats >= _MOST_REPEATS:
                self._say(remark("repeats-not-followed", place=place, most=_MOST_REPEATS))
                continue
            if len(exchange.question.options) > _MOST_OPTIONS:
                self._say(remark("too-many-options", place=place, most=_MOST_OPTIONS))
            if (identity := identify(exchange.asked)) in self._losing:
                continue
            known = len(comparison.findings)
            row = comparison.follow(exchange)
            if identity not in self._further and row.reaches and _goes_on(script, exchange.asked.tool):
                self._further.add(identity)
                comparison.follow_further(exchange)
            if any(finding.violation.check == "answer-lost" for finding in comparison.findings[known:]):
                self._losing.add(identity)
            row.text = identity[1] or None
            if row.text is None:  # elsewhere, the agent's code settles these
                pauses = [item.asked.pause for item in exchanges]
                row.tried += ["several at once"] * (pauses.count(exchange.asked.pause) > 1)
                row.tried += ["several rounds"] * (len(set(pauses)) > 1)
            self._add(row)
        comparison.check_pairing()
        return ((script, finding) for finding in comparison.findings)

    def _calls_that_ask(self, offers: Sequence[Offer]) -> Iterator[Script]:
        pools = self._player.pools
        for offer in offers:
            for name in callable_tools(offer, pools):
                pool = pools.of(offer.tools[name])
                asks = name in self._asking_tools or (takes_questions(pool) and offer.handling[name] == "safe")
                if asks and name not in pools.gated and (name, offer.kind) not in self._written_for:
                    self._written_for.add((name, offer.kind))
                    yield from map(offer.route.script, asking_steps(name, pool, _other_work(offer, pools)))

    def _outputs_that_ask(self, points: Sequence[ChoicePoint]) -> Iterator[Script]:
        for point in points if self._known else ():
            if point.output is not None and point.name not in self._written_for:
                self._written_for.add(point.name)
                pool = self._player.pools.of(point.output)
                for value in asking_outputs(pool) if takes_questions(pool) else ():
                    yield point.route.writing(point.name, value)

    def _say(self, said: Remark) -> None:
        if said not in self.remarks:
            self.remarks.append(said)

    def _add(self, row: QuestionCoverage) -> None:
        kept = self._rows.setdefault((row.place, row.text), row)
        kept.tried, kept.note = list(dict.fromkeys([*kept.tried, *row.tried])), kept.note or row.note
        kept.reaches = sorted({*kept.reaches, *row.reaches})


def _is_ours(asked: Asked, script: Script) -> bool:
    """A reply may only quote what a stand-in wrote."""
    texts = texts_in([(turn.text, turn.outputs, turn.answers, turn.reviews, turn.steps) for turn in script.turns])
    return asked.pause is None and any("?" in text and text.strip() in asked.text for text in texts)


def _identity(asked: Asked, written: Collection[str]) -> tuple[str, str]:
    """The wording of a question that the model wrote tells nothing."""
    return place_of(asked), "" if asked.tool or asked.text in written else without_ids(asked.text)
