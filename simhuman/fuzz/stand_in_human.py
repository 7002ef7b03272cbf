"""The stand-in for the human. It follows a script, and keeps the conversation going where the script is silent."""

import json
from collections import Counter
from typing import Any

from simhuman.conversation import Utterance
from simhuman.errors import SimulatorError
from simhuman.fuzz.agent_map import ChoicePoint, Offer, Route
from simhuman.fuzz.arguments.described_formats import described
from simhuman.fuzz.arguments.pool import ArgumentPools
from simhuman.fuzz.stand_in_model import StandInModel
from simhuman.human.policy import Ruling
from simhuman.pauses import Approval, Question
from simhuman.protocol.model import ToolSpec
from simhuman.spec.script import Review, Script
from simhuman.transcript import Answer, Args, DecisionKind, DisruptionKind, Request, Transcript

QUESTIONS = "questions"
_NEAREST: dict[DecisionKind, tuple[DecisionKind, ...]] = {
    "approve": ("approve", "edit", "reject", "respond"),
    "edit": ("edit", "approve", "reject", "respond"),
    "reject": ("reject", "respond", "approve", "edit"),
    "respond": ("respond", "reject", "approve", "edit"),
}
LIKELY_ANSWERS = ("1", "yes", "2030-01-01", "a@example.com", "no")  # for an agent that asks until it can parse one


class StandInHuman:
    def __init__(self, script: Script, model: StandInModel) -> None:
        self._turns, self._model, self._pools, self._observations = script.turns, model, model.pools, model.observations
        self._spoken = 0
        self._begin(Route(turn=self._turns[0]))

    def _begin(self, route: Route) -> None:
        self._turn = route.turn
        self._pauses = self._answers = self._unprompted = 0
        self._asked: Counter[str] = Counter()
        self._reviewed: Counter[int] = Counter()
        self._model.begin(route)

    def speak(self, question: Question | None, transcript: Transcript) -> Utterance | None:
        if self._spoken == 0 and self._pauses:
            self._spoken = 1  # the first turn went to a start that was paused
        if self._spoken == len(self._turns):
            return None
        turn = self._turns[self._spoken]
        self._begin(Route(tuple(self._turns[: self._spoken]), turn))
        self._spoken += 1
        if turn.is_answer and question is not None:
            option = turn.text if turn.text in question.options else None
            return Utterance(turn.text, Answer(text=turn.text, option=option, source="generated"))
        return Utterance(turn.text, new_thread=turn.new_thread, restart=turn.restart, failure=turn.failure)

    def disruption(self) -> DisruptionKind | None:
        self._pauses += 1
        return self._turn.disruption if self._pauses - 1 == self._turn.disrupt_at else None

    def answer(self, question: Question, transcript: Transcript) -> Answer:
        scripted, repeats = self._turn.answers, self._asked[question.text]
        is_scripted = self._answers < len(scripted) or (bool(scripted) and not repeats)
        choice = scripted[min(self._answers, len(scripted) - 1)] if is_scripted else repeats
        if repeats == 1 and not is_scripted and not question.options and question.schema is None:
            choice = described(question.text, 0) or choice  # it may have named the form that it wants
        self._answers += 1
        self._asked[question.text] += 1
        return self.answer_with(question, choice)

    def answer_with(self, question: Question, choice: int | str) -> Answer:
        if question.schema is not None:
            return self._filled(question, choice if isinstance(choice, int) else len(choice))
        self._observe_question(len(question.options))
        if isinstance(choice, str) or not question.options:
            texts = (*LIKELY_ANSWERS, *self._pools.literals.words)
            return Answer(text=choice if isinstance(choice, str) else texts[choice % len(texts)], source="generated")
        option = question.options[choice % len(question.options)]
        if not question.multiple:
            return Answer(text=option, option=option, source="generated")
        chosen = list(question.options) if choice >= len(question.options) else [option]
        return Answer(text=", ".join(chosen), chosen=chosen, source="generated")

    def decide(self, request: Request, approval: Approval) -> Ruling:
        review = self._review_of(request)
        kind = next((kind for kind in _NEAREST[review.kind] if kind in request.allowed), review.kind)
        if kind != "edit":
            message = "No." if kind == "respond" and review.message is None else review.message
            return Ruling(kind, None if kind == "approve" else message, variant=review.variant)
        if review.rename is not None and approval.rename is not None:
            return Ruling(kind, changes=review.changes, rename=review.rename)
        scripted = review.changes if review.rename is None else {}
        return Ruling(kind, changes=scripted or self._small_edit(request))

    def _review_of(self, request: Request) -> Review:
        calls = [(number, call) for number, call in enumerate(self._model.made) if call.tool == request.tool]
        if calls:
            number, call = min(calls, key=lambda pair: (pair[1].args != request.args, self._reviewed[pair[0]]))
            self._reviewed[number] += 1
            if self._reviewed[number] == 1:
                return call.review
        elif self._observations is not None:
            self._observations.offers.append(Offer(self._model.route_so_far(), asks_about=request.tool))
        self._unprompted += 1
        reviews = self._turn.reviews
        return reviews[self._unprompted - 1] if self._unprompted <= len(reviews) else Review()

    def _small_edit(self, request: Request) -> Args:
        args = request.args or {}
        if (pool := self._pools.named(request.tool)) is not None:
            return pool.edit_of(args) if pool.is_valid(args) else {}
        # With no schema to go by, a number is the safest thing to change.
        numbers = [{name: value + 1} for name, value in args.items() if type(value) in (int, float)]
        texts = [{name: f"{value}x"} for name, value in args.items() if isinstance(value, str)]
        return next(iter(numbers + texts[::-1]), {})

    def _filled(self, question: Question, choice: int) -> Answer:
        pool = self._pools.of(ToolSpec("", "", question.schema))
        self._observe_question(len(pool.routes))
        values = pool.routes if choice < len(pool.routes) else form_values(self._pools, question)
        if not values:
            raise SimulatorError(f'No valid answer to "{question.text}" could be generated. Give it a dialect.')
        value = values[choice % len(values)]
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return Answer(text=text, option=text if text in question.options else None, value=value, source="generated")

    def _observe_question(self, options: int) -> None:
        if self._observations is not None:
            self._observations.choice_points.append(ChoicePoint(self._model.route_so_far(), QUESTIONS, options=options))


def form_values(pools: ArgumentPools, question: Question) -> list[Any]:
    """The filled-in forms that a script's numbers stand for."""
    pool = pools.of(ToolSpec("", "", question.schema))
    return pool.routes + pool.variants
