"""Collects the places where an agent asks, and has the answers of each compared."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from simhuman._util.json_data import choices, texts_in
from simhuman._util.phrases import without_ids
from simhuman.engine.outcome import Outcome
from simhuman.results import QuestionCoverage
from simhuman.runtime.model_calls import texts_of_model
from simhuman.search.answers import Finding, place_of, wants_an_answer
from simhuman.search.arguments import ArgumentPool, plain, unique
from simhuman.search.comparison import Comparison, Take
from simhuman.search.player import Player
from simhuman.search.stand_ins import ChoicePoint, Offer
from simhuman.search.sweep import callable_tools
from simhuman.spec.script import Call, Script, Steps
from simhuman.transcript import Asked

_TOPICS = (
    ("city", ("Oslo", "Lima", "Cairo")),
    ("weekday", ("Monday", "Thursday", "Sunday")),
    ("colour", ("amber", "violet", "teal")),
)
_QUESTION = re.compile(r"question|clarif|prompt|query|message|text|ask", re.IGNORECASE)
_OPTIONS = re.compile(r"option|choice|suggest|answers|alternative", re.IGNORECASE)
_MOST_KINDS = 4
_MOST_ROUTES = 6
_MOST_WORDINGS = 12  # at one line, which a loop or a model may give any number of
_MOST_PER_SCRIPT = 12
_MOST_REPEATS = 3
_NOT_AGAIN = "The question did not come when its conversation was played again. Does it depend on chance or the time?"


def takes_questions(pool: ArgumentPool) -> bool:
    return any(re.search("question|clarif", name, re.IGNORECASE) for name in pool.fields)


def asking_steps(tool: str, pool: ArgumentPool) -> Iterator[Steps]:
    """Several questions at once, with options and without, and then two rounds of one question."""
    for args in _written(pool, 0, 1, 2):
        yield [[Call(tool=tool, args=args)]]
    for first, second in zip(_written(pool, 0)[-1:], _written(pool, 1)[-1:], strict=False):
        yield [[Call(tool=tool, args=first)], [Call(tool=tool, args=second)]]


def asking_outputs(pool: ArgumentPool) -> list[Any]:
    """Structured outputs with several questions, on each route, since another field may say whether to ask."""
    written = (value for value in _written(pool, 0, 1, 2) if isinstance(value, dict))
    worded = [
        {name: item for name, item in value.items() if isinstance(item, list) or "?" in str(item)} for value in written
    ]
    routes = (route for route in pool.routes[:_MOST_ROUTES] if isinstance(route, dict))
    return unique(filter(pool.is_valid, (route | value for route in routes for value in worded)))


def _written(pool: ArgumentPool, *topics: int) -> list[Any]:
    styles = product((True, False), range(_MOST_KINDS))
    written = (_Writer(has_options, kind).value(pool.schema, "", topics) for has_options, kind in styles)
    return unique(filter(pool.is_valid, written))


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
    """`rows` tells what was tried at each place."""

    def __init__(self, player: Player, take: Take) -> None:
        self._player, self._take = player, take
        self._waiting: dict[tuple[str, str], Script] = {}
        self._wordings: Counter[str] = Counter()
        self._known: set[tuple[str, str]] = set()
        self._followed: set[object] = set()
        self._losing: set[object] = set()  # to show a loss takes many conversations, so once is enough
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
            if (
                (key := _identity(asked, written)) in self._known
                or not wants_an_answer(asked)
                or _is_ours(asked, script)
            ):
                continue
            if self._wordings[key[0]] < _MOST_WORDINGS and not any(turn.disruption for turn in script.turns):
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
        for exchange in [item for item in exchanges if item.key[2] < _MOST_REPEATS][:_MOST_PER_SCRIPT]:
            if (identity := identify(exchange.asked)) in self._losing:
                continue
            known = len(comparison.findings)
            row = comparison.follow(exchange)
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
                    yield from map(offer.route.script, asking_steps(name, pool))

    def _outputs_that_ask(self, points: Sequence[ChoicePoint]) -> Iterator[Script]:
        for point in points if self._known else ():
            if point.output is not None and point.name not in self._written_for:
                self._written_for.add(point.name)
                pool, outputs = self._player.pools.of(point.output), point.route.turn.outputs
                for value in asking_outputs(pool) if takes_questions(pool) else ():
                    yield point.route.choosing(outputs=outputs | {point.name: [value]})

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
