"""Finds the places where an agent asks, has its model write questions, and has the answers to each followed."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from simhuman._util.json_data import choices, texts_in
from simhuman._util.phrases import without_ids
from simhuman.checks.answers import place_of
from simhuman.engine.outcome import Outcome
from simhuman.findings import remark
from simhuman.results import QuestionCoverage, Violation
from simhuman.runtime.model_calls import texts_of_model
from simhuman.search.answers import Comparison, Take, wants_an_answer
from simhuman.search.arguments import ArgumentPool, ArgumentPools, plain, unique
from simhuman.search.gate_scripts import callable_tools
from simhuman.search.player import Player
from simhuman.search.stand_ins import ChoicePoint, Offer
from simhuman.spec.script import Call, Script, Steps
from simhuman.transcript import Asked

Found = tuple[Script, Violation, Outcome]
"""A script whose answers were compared, a violation or a warning, and the conversation that shows it."""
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
_MOST_WORDINGS = 12  # at one line, which a loop or a model may give any number of
_MOST_REPEATS = 3
_NOT_AGAIN = "The question did not come when its conversation was played again. Does it depend on chance or the time?"


def takes_questions(pool: ArgumentPool) -> bool:
    return any(re.search("question|clarif", name, re.IGNORECASE) for name in pool.fields)


def _asking_steps(tool: str, pool: ArgumentPool, work: Steps) -> Iterator[Steps]:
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
    if not harmless and not acting:
        return []
    look_up, act = (harmless or acting)[0], (acting or harmless)[0]
    return [[look_up], [look_up], [act]]


def _goes_on(script: Script, tool: str | None) -> bool:
    """Whether something can follow a question. After a call of the `tool` that asks, that takes other calls."""
    return tool is None or any(call.tool != tool for step in script.turns[-1].steps[-1:] for call in step)


def _asking_outputs(pool: ArgumentPool) -> list[Any]:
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


class AskingPlaces:
    """`rows` tells what was tried at each place. Each conversation that it holds is given to `take`."""

    def __init__(self, player: Player, take: Take) -> None:
        self._player, self._take = player, take
        self._waiting: dict[tuple[str, str], Script] = {}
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
            is_written_in_code = asked.text in self._player.pools.agent.tools.constants  # there are only so many
            if sum(place == key[0] for place, _ in self._known) >= _MOST_WORDINGS and not is_written_in_code:
                self._player.pools.say(remark("repeats-not-followed", "wordings", place=key[0], most=_MOST_WORDINGS))
            elif not any(turn.disruption for turn in script.turns):
                self._known.add(key)
                self._waiting[key] = script
                self._asking_tools.update(filter(None, [asked.tool]))

    def compare(self, offers: Sequence[Offer], points: Sequence[ChoicePoint]) -> Iterator[Found]:
        """Follow the answers to the questions that have not been followed yet."""
        written = list(self._calls_that_ask(offers))
        if self._known:  # in an agent that never asks, a field for questions is no question
            written += self._outputs_that_ask(points)
        for script in written:
            yield from self.compare_in(script, is_written=True)
        while self._waiting:
            place, _ = key = next(iter(self._waiting))
            script = self._waiting.pop(key)
            if key not in self._followed:
                yield from self.compare_in(script)
            if key not in self._followed and not any(row.place == place for row in self.rows):
                self._add(QuestionCoverage(place=place, text=key[1] or None, note=_NOT_AGAIN))

    def compare_in(self, script: Script, *, is_written: bool = False) -> Iterator[Found]:
        comparison = Comparison(self._player, script, self._take)
        identify = partial(_identity, written=texts_of_model(comparison.transcript))
        exchanges = [item for item in comparison.exchanges if is_written or identify(item.asked) not in self._followed]
        self._followed.update(map(identify, comparison.transcript.questions))  # a complaint is no question of its own
        for exchange in exchanges:
            place, _, repeats = exchange.key
            if repeats >= _MOST_REPEATS:
                self._player.pools.say(remark("repeats-not-followed", place=place, most=_MOST_REPEATS))
                continue
            if (identity := identify(exchange.asked)) in self._losing:
                continue
            known = len(comparison.findings)
            row = comparison.follow(exchange)
            if identity not in self._further and row.reaches and _goes_on(script, exchange.asked.tool):
                self._further.add(identity)
                comparison.follow_further(exchange)
            if any(violation.check == "answer-lost" for violation, _ in comparison.findings[known:]):
                self._losing.add(identity)
            row.text = identity[1] or None
            if row.text is None:  # elsewhere, the agent's code settles these
                pauses = [item.asked.pause for item in exchanges]
                if pauses.count(exchange.asked.pause) > 1:
                    row.tried.append("several at once")
                if len(set(pauses)) > 1:
                    row.tried.append("several rounds")
            self._add(row)
        comparison.check_pairing()
        return ((script, violation, played) for violation, played in comparison.findings)

    def _calls_that_ask(self, offers: Sequence[Offer]) -> Iterator[Script]:
        pools = self._player.pools
        for offer in offers:
            for name in callable_tools(offer, pools):
                pool = pools.of(offer.tools[name])
                asks = name in self._asking_tools or (takes_questions(pool) and offer.handling[name] == "safe")
                if asks and name not in pools.gated and (name, offer.kind) not in self._written_for:
                    self._written_for.add((name, offer.kind))
                    yield from map(offer.route.script, _asking_steps(name, pool, _other_work(offer, pools)))

    def _outputs_that_ask(self, points: Sequence[ChoicePoint]) -> Iterator[Script]:
        for point in points:
            if point.output is not None and point.name not in self._written_for:
                self._written_for.add(point.name)
                pool = self._player.pools.of(point.output)
                if takes_questions(pool):
                    yield from (point.route.writing(point.name, value) for value in _asking_outputs(pool))

    def _add(self, row: QuestionCoverage) -> None:
        kept = self._rows.setdefault((row.place, row.text), row)
        kept.tried, kept.note = list(dict.fromkeys([*kept.tried, *row.tried])), kept.note or row.note
        kept.reaches = sorted({*kept.reaches, *row.reaches})


def _is_ours(asked: Asked, script: Script) -> bool:
    """Whether a question in a reply only quotes what a stand-in wrote."""
    texts = texts_in([(turn.text, turn.outputs, turn.answers, turn.reviews, turn.steps) for turn in script.turns])
    return asked.pause is None and any("?" in text and text.strip() in asked.text for text in texts)


def _identity(asked: Asked, written: Collection[str]) -> tuple[str, str]:
    """A question's place and wording. All that the model wrote at one place are the same question."""
    return place_of(asked), "" if asked.tool or asked.text in written else without_ids(asked.text)
